use super::*;
use crate::ir::{ConvergenceBarrier, Data, Token, Variable};
use crate::launch::{Dim3, Launch};

/// Numbers the instructions of `code`, which `;` separates. `name:` is a label.
fn assemble(arch: u16, code: &str) -> Module {
    let mut text = format!("code for sm_{arch}\n");
    for (line, index) in code.split(';').map(str::trim).zip(0..) {
        let line = line.split_once(": ").map_or(line, |(label, rest)| {
            text += &format!("{label}:\n");
            rest
        });
        text += &format!("/*{:04x}*/ {line} ;\n", index * if arch < 70 { 8 } else { 16 });
    }
    let module = crate::frontend::sass::parse(&text).remove(0);
    assert_eq!(module.functions[0].problems, Vec::<String>::new());
    module
}

/// Runs the module's kernel on one zeroed buffer.
fn launch(module: &Module, blocks: u32, threads: u32, options: Options) -> Run<'_> {
    let shape = Shape { grid: Dim3::linear(blocks), block: Dim3::linear(threads), ..Shape::default() };
    let launch = Launch { shape, arguments: vec!["zeros:1KiB".parse().unwrap()], presets: Vec::new() };
    let setup = launch.set_up(None, &module.variables, &|_| unreachable!()).unwrap();
    run(module, &module.functions[0], shape, &setup, options)
}

fn outcome(arch: u16, code: &str, blocks: u32, threads: u32) -> Outcome {
    launch(&assemble(arch, code), blocks, threads, Options { budget: 300_000, ..Options::default() })
        .outcome()
}

fn first_word(run: &Run) -> u32 {
    assert_eq!(run.outcome(), Outcome::Finished);
    u32::from_le_bytes(*run.buffer(BufferIndex(0)).unwrap().first_chunk().unwrap())
}

const FERMI_LOCK: &str = "MOV R2, c[0xe][0x0]; MOV R3, c[0xe][0x4]; MOV32I R5, 0x1; SSY `(.done);
    .spin: ATOM.E.CAS R0, [R2], RZ, R5; ISETP.EQ.AND P0, PT, R0, RZ, PT; INSIDE; @!P0 BRA `(.spin); NOP.S;
    .done: AFTER; EXIT";

#[test]
fn the_token_stack_parks_a_winner_until_the_losers_leave() {
    let inside = FERMI_LOCK.replace("INSIDE", "@P0 ST.E [R2], RZ").replace("AFTER", "NOP");
    assert_eq!(outcome(20, &inside, 2, 64), Outcome::Finished);
    let module = assemble(20, &FERMI_LOCK.replace("INSIDE", "NOP").replace("AFTER", "ST.E [R2], RZ"));
    let run = launch(&module, 1, 32, Options { traced_steps: 10, ..Options::default() });
    let Ending::Hang(witness) = &run.ending else { panic!("{:?}", run.ending) };
    let states: Vec<_> =
        witness.groups.iter().map(|group| (group.place.lanes, group.state.to_string())).collect();
    let parked = "waiting to reconverge with lanes 1-31".to_owned();
    assert_eq!(states, [(Lanes(!1), "spinning on byte 0 of variable 0".to_owned()), (Lanes(1), parked)]);
    assert!(witness.words[0].is_held);
    let name = &module.functions[0].name;
    assert!(run.reached(name, InstrIndex(7)) && !run.reached(name, InstrIndex(8)));
    let told = |touch: &Touch| (touch.lane, run.describe(touch.location), touch.value);
    let word = "byte 0 of variable 0".to_owned();
    assert_eq!(Vec::from_iter(run.steps[4].writes.iter().map(told)), [(0, word.clone(), Some(1))]);
    assert_eq!(told(&run.steps[4].reads[31]), (31, word, Some(1)));
    let stack: Vec<_> = run.steps[7].paths.iter().map(|path| (path.0, path.1)).collect();
    assert_eq!(
        stack,
        [(Lanes::NONE, Wait::Token(Token::Sync)), (Lanes(1), Wait::Ready), (Lanes(!1), Wait::Ready)]
    );
}

#[test]
fn only_giving_way_lets_a_winner_past_a_convergence_barrier() {
    let lock = "LDC.64 R2, c[0x0][0x210]; MOV R5, 0x1; BSSY B0, `(.done); .spin: PAUSE;
        ATOMG.E.CAS.STRONG.GPU PT, R0, [R2], R4, R5; ISETP.NE.AND P0, PT, R0, RZ, PT; @P0 BRA `(.spin); BSYNC B0;
        .done: STG.E.STRONG.GPU [R2], RZ; EXIT";
    for (pause, expected) in
        [("NOP", Outcome::Hang), ("YIELD", Outcome::Finished), ("NANOSLEEP 0x10", Outcome::Finished)]
    {
        assert_eq!(outcome(90, &lock.replace("PAUSE", pause), 2, 64), expected, "{pause}");
    }
    let module = assemble(90, &lock.replace("PAUSE", "NOP"));
    let run = launch(&module, 1, 8, Options { traced_steps: 3, ..Options::default() });
    assert_eq!(run.steps[2].barriers, [(ConvergenceBarrier(0), Lanes(0xff))]);
}

#[test]
fn a_wait_on_a_sibling_finishes_only_by_the_order_of_the_branch() {
    let module = assemble(90, "S2R R0, SR_TID.X; ISETP.EQ.AND P0, PT, R0, 0x5, PT; @P0 BRA `(.set);
        .spin: LDS R1, [RZ]; ISETP.EQ.AND P0, PT, R1, RZ, PT; @P0 BRA `(.spin); EXIT; .set: STS [RZ], R0; EXIT");
    let native = BranchOrder::native(&module, &module.functions[0]);
    for (order, expected) in [
        (native, Outcome::Finished),
        (native.opposite(), Outcome::Hang),
        (BranchOrder::Taken, Outcome::Finished),
        (BranchOrder::FallThrough, Outcome::Hang),
    ] {
        let options = Options { branch_order: Some(order), ..Options::default() };
        assert_eq!(launch(&module, 1, 32, options).outcome(), expected, "{order:?}");
    }
}

#[test]
fn barriers_count_warps_before_volta_and_threads_after() {
    let code = "S2R R0, SR_TID.X; ISETP.EQ.AND P0, PT, R0, RZ, PT; @P0 BRA `(.first);
        BAR.SYNC 0x1; EXIT; .first: BAR.SYNC 0x0; EXIT";
    assert_eq!([outcome(35, code, 1, 32), outcome(90, code, 1, 32)], [Outcome::Finished, Outcome::Hang]);
    assert_eq!(outcome(90, &code.replace("BAR.SYNC 0x1", "NOP"), 1, 64), Outcome::Finished);
}

#[test]
fn lanes_at_different_collective_regions_vote_together() {
    let module = assemble(90, "LDC.64 R2, c[0x0][0x210]; S2R R0, SR_TID.X; ISETP.LT.AND P0, PT, R0, 0x4, PT;
        MOV R4, 0xff; @P0 BRA `(.low);
        WARPSYNC.COLLECTIVE R4, `(.end); VOTE.ANY R5, PT, !P0; ENDCOLLECTIVE; .end: EXIT;
        .low: WARPSYNC.COLLECTIVE R4, `(.store); VOTE.ANY R6, PT, !PT; ENDCOLLECTIVE; .store: STG.E [R2], R6; EXIT");
    assert_eq!(first_word(&launch(&module, 1, 8, Options::default())), 0xf0);
}

#[test]
fn a_poll_through_a_stale_line_hangs() {
    let code = "LDC.64 R2, c[0x0][0x210]; S2R R0, SR_CTAID.X; ISETP.NE.AND P0, PT, R0, RZ, PT; @P0 BRA `(.set);
        .spin: REFRESH; LDG.E R1, [R2]; STG.E.STRONG.GPU [R2+0x80], R2; ISETP.EQ.AND P0, PT, R1, RZ, PT; @P0 BRA `(.spin); EXIT;
        .set: LDG.E.STRONG.GPU R1, [R2+0x80]; ISETP.EQ.AND P0, PT, R1, RZ, PT; @P0 BRA `(.set); STG.E.STRONG.GPU [R2], R0; EXIT";
    assert_eq!(outcome(90, &code.replace("REFRESH", "CCTL.IVALL"), 2, 1), Outcome::Finished);
    let module = assemble(90, &code.replace("REFRESH", "NOP"));
    let Ending::Hang(witness) = launch(&module, 2, 1, Options::default()).ending else { panic!() };
    assert_eq!((witness.words[0].value, witness.words[0].stale_value), (1, Some(0)));
}

#[test]
fn a_counter_hides_no_hang_and_a_long_count_is_none() {
    let code = ".spin: IADD3 R0, R0, 0x1, RZ; STS [0x4], R0; LDS R1, [RZ]; ISETP.NE.AND P0, PT, TEST, PT; @P0 BRA `(.spin); EXIT";
    assert_eq!(outcome(90, &code.replace("TEST", "R1, 0x1"), 1, 32), Outcome::Hang);
    assert_eq!(outcome(90, &code.replace("TEST", "R0, 0x4000"), 1, 32), Outcome::Finished);
    assert_eq!(outcome(90, &code.replace("TEST", "R0, 0x40000000"), 1, 32), Outcome::Inconclusive);
}

#[test]
fn interleavings_differ_and_each_is_repeatable() {
    let module = assemble(
        90,
        "LDC.64 R2, c[0x0][0x210]; LDG.E.STRONG.GPU R0, [R2]; IADD3 R0, R0, 0x1, RZ; STG.E.STRONG.GPU [R2], R0; EXIT",
    );
    let total =
        |interleaving| first_word(&launch(&module, 16, 1, Options { interleaving, ..Options::default() }));
    assert_eq!(total(Interleaving::Coarse), 16);
    assert!(total(Interleaving::Fine) < 16);
    assert_eq!(total(Interleaving::Fine), total(Interleaving::Fine));
}

#[test]
fn blocks_that_do_not_fit_start_later_or_never() {
    let count = "LDC.64 R2, c[0x0][0x210]; MOV R0, 0x1; RED.E.ADD.STRONG.GPU [R2], R0; WAIT; EXIT";
    assert_eq!(
        first_word(&launch(&assemble(90, &count.replace("WAIT;", "")), 5000, 1, Options::default())),
        5000
    );
    let wait = ".spin: LDG.E.STRONG.GPU R1, [R2]; ISETP.LT.AND P0, PT, R1, 0x1388, PT; @P0 BRA `(.spin)";
    let module = assemble(90, &count.replace("WAIT", wait));
    let Ending::Hang(witness) = launch(&module, 5000, 1, Options::default()).ending else { panic!() };
    assert_eq!(witness.unstarted_blocks, 5000 - 132 * 32);
}

#[test]
fn keplers_shared_lock_admits_one_lane_at_a_time() {
    let module = assemble(
        35,
        "MOV R2, c[0x0][0x140]; MOV R3, c[0x0][0x144]; SSY `(.done);
        .retry: LDSLK P0, R0, [RZ]; @P0 IADD R0, R0, 0x1; @P0 STSCUL P1, [RZ], R0; @!P1 BRA `(.retry); NOP.S;
        .done: BAR.SYNC 0x0; LDS R0, [RZ]; ST.E [R2], R0; EXIT",
    );
    assert_eq!(first_word(&launch(&module, 1, 96, Options::default())), 96);
}

#[test]
fn wild_accesses_fault_and_unmodelled_code_is_inconclusive() {
    let module = assemble(90, "MOV R2, 0x10; LDG.E R0, [R2]; EXIT");
    let Ending::Fault(incident) = launch(&module, 1, 1, Options::default()).ending else { panic!() };
    assert_eq!((incident.address, incident.place.address), (Some(0x10), 0x10));
    for (code, expected) in [
        ("LDS R0, [0x2]; EXIT", Outcome::Fault),
        ("BPT.TRAP 0x1", Outcome::Fault),
        (".again: MOV R4, 0x20; CALL.REL.NOINC `(.again); EXIT", Outcome::Fault),
        ("FROB R0; EXIT", Outcome::Inconclusive),
        ("HMMA.1688.F32 R0, R4, R6, R0; EXIT", Outcome::Finished),
        ("HMMA.1688.F32 R0, R4, R6, R0; LDS R0, [R0]; EXIT", Outcome::Inconclusive),
        ("LDC R2, c[0x3][0x0]; LDS R0, [R2]; EXIT", Outcome::Inconclusive),
    ] {
        assert_eq!(outcome(90, code, 1, 32), expected, "{code}");
    }
}

#[test]
fn a_variable_ends_with_its_last_word_whatever_its_size() {
    let outcome = |size, offset: u32| {
        let code = "MOV R2, 32@lo(table); MOV R3, 32@hi(table); LDG.E R0, [R2+OFFSET]; EXIT";
        let mut module = assemble(90, &code.replace("OFFSET", &format!("{offset:#x}")));
        module.variables.insert("table".into(), Variable { size, initial: Data::default(), in_bank: None });
        launch(&module, 1, 1, Options::default()).outcome()
    };
    assert_eq!(outcome(5, 4), Outcome::Finished);
    assert_eq!(outcome(5, 8), Outcome::Fault);
    assert_eq!(outcome(u64::MAX, 8), Outcome::Finished);
}

#[test]
fn a_listing_with_lines_missing_is_not_run() {
    let module = crate::frontend::sass::parse("/*0000*/ MOV R0, RZ ;\n/*0030*/ EXIT ;").remove(0);
    let run = launch(&module, 1, 1, Options::default());
    assert!(run.outcome() == Outcome::Inconclusive && run.to_string().contains("is missing"), "{run}");
}

#[test]
fn lanes_that_ask_alike_share_an_answer_only_up_to_one_that_changes_the_word() {
    // All but lane 8 expect the word to be 8, which it is only after that lane's turn.
    let module = assemble(
        90,
        "LDC.64 R2, c[0x0][0x210]; S2R R0, SR_TID.X; ISETP.EQ.AND P0, PT, R0, 0x8, PT; MOV R4, 0x8; MOV R5, 0x63;
        @P0 MOV R4, RZ; @P0 MOV R5, 0x8; ATOMG.E.CAS.STRONG.GPU PT, R1, [R2], R4, R5;
        ISETP.EQ.AND P0, PT, R1, 0x8, PT; @P0 STG.E [R2], R0; EXIT",
    );
    assert_eq!(first_word(&launch(&module, 1, 32, Options::default())), 9);
}

#[test]
fn a_word_is_contended_once_two_threads_apply_atomics_to_it() {
    let code = "LDC.64 R2, c[0x0][0x210]; S2R R0, SR_TID.X; IMAD.WIDE.U32 R2, R0, STRIDE, R2;
        ATOMG.E.CAS.STRONG.GPU PT, R1, [R2], R4, R5; ATOMG.E.EXCH.STRONG.GPU PT, RZ, [R2], RZ; EXIT";
    for (stride, blocks, threads, expected) in
        [("0x4", 1, 64, false), ("0x4", 2, 1, true), ("0x0", 1, 2, true), ("0x0", 1, 1, false)]
    {
        let module = assemble(90, &code.replace("STRIDE", stride));
        let run = launch(&module, blocks, threads, Options::default());
        assert_eq!((run.outcome(), run.is_contended), (Outcome::Finished, expected), "{stride} {blocks}");
    }
}
