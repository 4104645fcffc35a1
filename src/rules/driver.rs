//! Runs the rules over a module, and accounts for the code that they could not see.

use std::collections::BTreeSet;
use std::sync::Arc;

use rayon::prelude::*;

use super::{Finding, Rule, Verdict, hoisted_poll, pipeline_stall};
use crate::analysis::{Flow, Kernel, Refusal, Value};
use crate::cfg::{Point, Program};
use crate::ir::{Callee, Coherence, Expr, Function, FunctionKind, Instruction, Module, Op, Scope};
use crate::search::pipeline;

/// Runs every rule on the kernels that are `wanted`, and on such device functions as nothing calls.
pub fn check_module(module: &Module, wanted: &(dyn Fn(&Function) -> bool + Sync)) -> Verdict {
    let program = Program::new(module);
    let called: BTreeSet<&str> = module.functions.iter().flat_map(callees).collect();
    let check = |is_root: &(dyn Fn(&Function) -> bool + Sync)| -> Vec<_> {
        let roots = module
            .functions
            .par_iter()
            .enumerate()
            .filter(|(_, function)| is_root(function) && wanted(function));
        roots.map(|(index, _)| check_function(&program, index)).collect()
    };
    let mut verdicts = check(&|function| function.kind == FunctionKind::Kernel);
    let entered: BTreeSet<&str> = verdicts.iter().flat_map(|(_, entered)| entered).copied().collect();
    if !has_unresolved_calls(module) {
        let is_alone = |name: &str| !called.contains(name) && !entered.contains(name);
        verdicts.extend(check(&|function| function.kind == FunctionKind::Device && is_alone(&function.name)));
    }
    let mut all = Verdict { problems: module.problems.clone(), ..Verdict::default() };
    for (verdict, _) in verdicts {
        all.checked.extend(verdict.checked);
        all.findings.extend(verdict.findings);
        all.problems.extend(verdict.problems);
    }
    let mut mnemonics = BTreeSet::new();
    for function in
        module.functions.iter().filter(|function| wanted(function) || called.contains(&*function.name))
    {
        all.problems.extend(function.problems.iter().cloned());
        for instruction in &function.instructions {
            if let Op::Unknown { mnemonic, .. } = &instruction.op
                && mnemonics.insert(mnemonic)
            {
                let (text, name) = (&instruction.text, &function.name);
                all.problems
                    .push(format!("the instruction {mnemonic} is not understood, as in `{text}` in {name}"));
            }
        }
    }
    let mut seen = BTreeSet::new();
    all.problems.retain(|problem| seen.insert(problem.clone()));
    all
}

/// The waits of `reference`, a less optimised form of the same source, that `optimised` has lost. It
/// lacks the kernels that are known to be `without_waits`.
pub fn deleted_waits(optimised: &Module, without_waits: &[Arc<str>], reference: &Module) -> Vec<Finding> {
    let (after, before) = (Program::new(optimised), Program::new(reference));
    let kernels =
        reference.functions.iter().enumerate().filter(|(_, function)| function.kind == FunctionKind::Kernel);
    let lost = kernels.filter_map(|(index, kernel)| {
        // What cannot be analysed is reported by `check_module`.
        let after = match optimised.functions.iter().position(|function| function.name == kernel.name) {
            Some(index) => Some(Flow::new(&after, index).ok()?),
            None => without_waits.contains(&kernel.name).then_some(None)?,
        };
        let before = Flow::new(&before, index).ok()?;
        let drafts = hoisted_poll::deleted(&Kernel::new(&before), after.as_ref().map(Kernel::new).as_ref());
        Some(drafts.into_iter().map(|draft| draft.finish(Rule::HoistedPoll, &before)).collect::<Vec<_>>())
    });
    lost.flatten().collect()
}

fn callees(function: &Function) -> impl Iterator<Item = &str> {
    let callees = function.instructions.iter().flat_map(|instruction| match &instruction.op {
        Op::Call(Callee::Indirect { targets, .. }) => targets.as_slice(),
        Op::Call(callee) => std::slice::from_ref(callee),
        _ => &[],
    });
    callees
        .filter_map(|callee| if let Callee::Named(name) = callee { Some(&**name) } else { None })
        .filter(|&name| name != &*function.name)
}

/// In such a listing any device function may be a callee, so none is checked as if it stood alone.
fn has_unresolved_calls(module: &Module) -> bool {
    module
        .functions
        .iter()
        .flat_map(|function| &function.instructions)
        .any(|instruction| instruction.op == Op::Call(Callee::Unresolved))
}

/// Also gives the functions that the check went through.
fn check_function<'m>(program: &Program<'m>, root: usize) -> (Verdict, BTreeSet<&'m str>) {
    let name = &program.module.functions[root].name;
    apply_rules(program, root).unwrap_or_else(|why| {
        let problems = vec![format!("{name} was not checked: {why}")];
        (Verdict { problems, ..Verdict::default() }, BTreeSet::new())
    })
}

fn apply_rules<'m>(program: &Program<'m>, root: usize) -> Result<(Verdict, BTreeSet<&'m str>), Refusal> {
    let flow = Flow::new(program, root)?;
    let kernel = Kernel::new(&flow);
    let drafts = Rule::ALL
        .iter()
        .flat_map(|&rule| (rule.definition().check)(&kernel).into_iter().map(move |draft| (rule, draft)));
    let mut findings: Vec<_> = drafts.map(|(rule, draft)| draft.finish(rule, &flow)).collect();
    if flow.root().kind == FunctionKind::Kernel && pipeline::is_pipeline(&flow.cfg) {
        let stated =
            pipeline::Stated { options: &Default::default(), read_file: &|path| std::fs::read(path) };
        let outcome = pipeline::examine(program.module, &flow.cfg, stated);
        if let pipeline::Outcome::Stalled(stall) = outcome {
            findings.push(pipeline_stall::finding(flow.root(), &stall));
        }
    }
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    let mut places = BTreeSet::new();
    findings.retain(|finding| {
        let place = &finding.labels[0];
        places.insert((finding.rule, place.function.clone(), place.address, place.source.clone()))
    });
    let unseen = flow
        .cfg
        .opaque_calls
        .iter()
        .filter(|point| flow.is_live(point.block))
        .filter_map(|&point| unseen_call(program, &flow, point));
    let problems = flow.cfg.problems.iter().cloned().chain(unseen).collect();
    let entered = flow.cfg.blocks().map(|block| &*flow.cfg[block].function.name).collect();
    Ok((Verdict { checked: vec![flow.root().name.clone()], findings, problems }, entered))
}

/// A problem if the call at `point`, which was not followed, can hide something that a rule would report.
fn unseen_call(program: &Program, flow: &Flow, point: Point) -> Option<String> {
    let (caller, call) = (flow.cfg[point.block].function, flow.cfg.instruction(point));
    let through_register =
        flow.called.iter().find(|called| called.0 == point).map(|called| &flow.values[called.1]);
    let name = match (&call.op, through_register) {
        (Op::Call(Callee::Named(name)), _) | (_, Some(Value::Symbol(name, _))) => Some(name),
        // A recursion's body was checked in the call before.
        (Op::Call(Callee::Local(_)), _) => return None,
        _ => None,
    };
    match name {
        Some(name) if is_runtime(name) || program.function(name).is_some() && through_register.is_none() => {
            None
        }
        Some(name) if program.function(name).is_none() => Some(format!(
            "{} calls {name}, whose code is not in this input; check the linked program",
            caller.name
        )),
        _ => could_hide_synchronisation(program.module, flow, caller).then(|| {
            format!(
                "the call at {:#x} in {} was not followed, since its target is not stated",
                call.address, caller.name
            )
        }),
    }
}

/// Functions that the driver supplies. None of them waits for another thread of the kernel.
fn is_runtime(name: &str) -> bool {
    matches!(name, "vprintf" | "vfprintf" | "malloc" | "free" | "__assertfail")
        || ["cuda", "__cuda", "cnp", "__nv"].iter().any(|prefix| name.starts_with(prefix))
}

/// Whether code that an unknown call could go to has an atomic, a volatile read or a sync.
fn could_hide_synchronisation(module: &Module, flow: &Flow, caller: &Function) -> bool {
    let blocks =
        flow.cfg.blocks().map(|block| &flow.cfg[block]).filter(|block| std::ptr::eq(block.function, caller));
    let seen: BTreeSet<u32> = blocks.flat_map(|block| block.instructions.clone()).collect();
    let embedded = (0..)
        .zip(&caller.instructions)
        .filter(|(index, _)| !seen.contains(index))
        .map(|(_, instruction)| instruction);
    let others = module
        .functions
        .iter()
        .filter(|function| function.kind == FunctionKind::Device && !std::ptr::eq(*function, caller));
    let synchronises = |instruction: &Instruction| match &instruction.op {
        Op::Load { access, .. } => access.coherence == Coherence::Strong(Scope::System),
        Op::WarpSync { mask, .. } => *mask != Expr::Const(u32::MAX),
        op => matches!(op, Op::Atomic { .. } | Op::Barrier { .. }),
    };
    embedded.chain(others.flat_map(|function| &function.instructions)).any(synchronises)
}
