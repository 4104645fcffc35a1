//! The graph of small listings, with blocks named by the address of their first instruction.

use super::{BlockId, CallTargets, Cfg, End, Mark, Program};
use crate::ir::Module;

/// `lines` are instructions 16 bytes apart for sm_90, or 8 for sm_20.
fn module(arch: u32, lines: &str) -> Module {
    let size = if arch < 70 { 8 } else { 16 };
    let numbered = lines
        .split(';')
        .enumerate()
        .map(|(index, line)| format!("/*{:04x}*/ {} ;\n", size * index, line.trim()));
    let listing = format!("code for sm_{arch}\nFunction : k\n{}..........\n", numbered.collect::<String>());
    crate::frontend::sass::parse(&listing).remove(0)
}

fn graph(module: &Module) -> Cfg<'_> {
    Program::new(module).cfg(0, &CallTargets::default()).unwrap()
}

fn address(cfg: &Cfg, block: BlockId) -> u32 {
    cfg[block].function.instructions[cfg[block].instructions.start as usize].address
}

/// The blocks with code that start at `wanted`: one for each context.
fn at(cfg: &Cfg, wanted: u32) -> Vec<BlockId> {
    cfg.blocks()
        .filter(|&block| !cfg[block].instructions.is_empty() && address(cfg, block) == wanted)
        .collect()
}

fn headers(cfg: &Cfg) -> Vec<u32> {
    cfg.blocks().filter(|&block| cfg.is_header(block)).map(|block| address(cfg, block)).collect()
}

#[test]
fn a_subroutine_is_expanded_for_each_call_and_returns_to_it() {
    let module = module(
        90,
        "MOV R2, 0x20; CALL.REL.NOINC 0x50; MOV R2, 0x40; CALL.REL.NOINC 0x50; EXIT; RET.REL.NODEC R2 0x0",
    );
    let cfg = graph(&module);
    let returns = at(&cfg, 0x50).into_iter().flat_map(|block| cfg[block].end.successors());
    assert_eq!(returns.map(|block| address(&cfg, block)).collect::<Vec<_>>(), [0x20, 0x40]);
    assert!(headers(&cfg).is_empty());
}

#[test]
fn recursion_is_cut_at_the_repeated_call() {
    let module = module(
        90,
        "MOV R2, 0x20; CALL.REL.NOINC 0x30; EXIT; MOV R2, 0x50; @P0 CALL.REL.NOINC 0x30; RET.REL.NODEC R2 0x0",
    );
    let cfg = graph(&module);
    assert_eq!(cfg.opaque_calls.len(), 1);
    assert!(cfg.blocks().any(|block| cfg[block].end == End::Exit));
}

#[test]
fn a_break_drops_the_tokens_above_its_own() {
    let module = module(20, "PBK 0x30; SSY 0x20; @P0 BRK; NOP.S; @P1 BRA 0x8; BRK; EXIT");
    let cfg = graph(&module);
    let marks = |wanted: fn(&Mark) -> bool| -> Vec<u32> {
        cfg.blocks()
            .filter(|&block| cfg[block].marks.iter().any(|(_, mark)| wanted(mark)))
            .map(|block| address(&cfg, block))
            .collect()
    };
    assert_eq!(marks(|mark| matches!(mark, Mark::Leave(_))), [0x10]);
    assert_eq!(marks(|mark| matches!(mark, Mark::Join(_))), [0x20, 0x30]);
    assert_eq!(headers(&cfg), [0x8]);
}

#[test]
fn a_pop_without_a_token_is_a_problem() {
    let module = module(20, "BRK; EXIT");
    assert!(graph(&module).problems[0].contains("never pushed"));
}

#[test]
fn nested_and_irreducible_loops_are_found() {
    let nested = module(90, "NOP; NOP; @P0 BRA 0x10; @P1 BRA 0x0; EXIT");
    let cfg = graph(&nested);
    assert_eq!(
        cfg.loops_around(at(&cfg, 0x10)[0]).map(|header| address(&cfg, header)).collect::<Vec<_>>(),
        [0x10, 0]
    );

    let irreducible = module(90, "@P0 BRA 0x20; NOP; @P1 BRA 0x10; EXIT");
    let cfg = graph(&irreducible);
    let [first, second] = [0x10, 0x20].map(|start| at(&cfg, start)[0]);
    assert!(cfg.loop_of(first).is_some() && cfg.loop_of(first) == cfg.loop_of(second));
    assert!(!cfg.dominates(first, second) && !cfg.dominates(second, first));
}

#[test]
fn a_trap_changes_no_post_dominator_but_an_endless_loop_does() {
    let asserting = module(90, "@P0 BRA 0x20; BPT.TRAP 0x1; EXIT");
    let cfg = graph(&asserting);
    assert_eq!(cfg.post_dominator(at(&cfg, 0)[0]), Some(at(&cfg, 0x20)[0]));

    let endless = module(90, "@P0 BRA 0x20; BRA 0x10; EXIT");
    let cfg = graph(&endless);
    assert_eq!(cfg.post_dominator(at(&cfg, 0)[0]), None);
    assert_eq!(cfg.controllers(at(&cfg, 0x10)[0]), [at(&cfg, 0)[0]]);
}
