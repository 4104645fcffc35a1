//! Runs the rules over a module, and accounts for the code that they could not see.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use rayon::prelude::*;

use super::twins::{Digest, Twins};
use super::{Finding, KernelVerdict, Review, Rule, hoisted_poll, judge};
use crate::analysis::{Declared, Flow, Geometry, Kernel, Proofs};
use crate::cfg::Program;
use crate::ir::{Callee, Function, FunctionKind, Module, Op};
use crate::launch::LaunchOptions;
use crate::search::Depth;

/// What to check, and what the user says of it.
#[derive(Clone, Copy)]
pub struct Brief<'a> {
    pub wanted: &'a (dyn Fn(&Function) -> bool + Sync),
    pub launch_of: &'a (dyn Fn(&str) -> Option<&'a LaunchOptions> + Sync),
    /// For the files that a launch names.
    pub read_file: &'a (dyn Fn(&Path) -> io::Result<Vec<u8>> + Sync),
    pub twins: &'a Twins,
    pub depth: Depth,
}

/// Runs every rule on the kernels that are wanted, and on such device functions as nothing calls.
pub fn check_module(module: &Module, brief: Brief) -> Review {
    let wanted = brief.wanted;
    let (program, setting) = (Program::new(module), Digest::of_module(module, brief.depth));
    let called: BTreeSet<&str> = module.functions.iter().flat_map(callees).collect();
    let check = |is_root: &(dyn Fn(&Function) -> bool + Sync)| -> Vec<_> {
        let roots = module
            .functions
            .par_iter()
            .enumerate()
            .with_max_len(1)
            .filter(|(_, function)| is_root(function) && wanted(function));
        let check = |(index, function): (usize, &Function)| {
            let work = || check_function(&program, index, brief);
            match setting.of_kernel(function, (brief.launch_of)(&function.name)) {
                Some(digest) => (brief.twins.review(digest, function, || work().0), BTreeSet::new()),
                None => work(),
            }
        };
        roots.map(check).collect()
    };
    let mut reviews = check(&|function| function.kind == FunctionKind::Kernel);
    let entered: BTreeSet<&str> = reviews.iter().flat_map(|(_, entered)| entered).copied().collect();
    if !has_unresolved_calls(module) {
        let is_alone = |name: &str| !called.contains(name) && !entered.contains(name);
        reviews.extend(check(&|function| function.kind == FunctionKind::Device && is_alone(&function.name)));
    }
    let mut all = Review { problems: module.problems.clone(), ..Review::default() };
    for (review, _) in reviews {
        all.kernels.extend(review.kernels);
        all.findings.extend(review.findings);
        all.problems.extend(review.problems);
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

/// The waits of `reference`, a less optimised form of the same source, that `optimised` has lost.
pub fn deleted_waits(optimised: &Module, reference: &Module) -> Vec<Finding> {
    let (after, before) = (Program::new(optimised), Program::new(reference));
    let kernels =
        reference.functions.iter().enumerate().filter(|(_, function)| function.kind == FunctionKind::Kernel);
    let lost = kernels.filter_map(|(index, kernel)| {
        // What cannot be analysed is reported by `check_module`.
        let after =
            Flow::new(&after, optimised.functions.iter().position(|it| it.name == kernel.name)?).ok()?;
        let before = Flow::new(&before, index).ok()?;
        let prove =
            |flow: &Flow| Proofs::new(flow, &Declared::new(&flow.root().attributes, Geometry::default()));
        let (proofs, later_proofs) = (prove(&before), prove(&after));
        let later = Kernel::new(&after, &later_proofs, Geometry::default());
        let drafts = hoisted_poll::deleted(&Kernel::new(&before, &proofs, Geometry::default()), &later);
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
fn check_function<'m>(program: &Program<'m>, root: usize, brief: Brief) -> (Review, BTreeSet<&'m str>) {
    let name = &program.module.functions[root].name;
    match Flow::new(program, root) {
        Ok(flow) => {
            let entered = flow.cfg.blocks().map(|block| &*flow.cfg[block].function.name).collect();
            (judge::review(program, &flow, brief), entered)
        }
        Err(why) => {
            let problems = vec![format!("{name} was not checked: {why}")];
            let kernels = vec![KernelVerdict::unread(name.clone(), why)];
            (Review { kernels, problems, findings: Vec::new() }, BTreeSet::new())
        }
    }
}
