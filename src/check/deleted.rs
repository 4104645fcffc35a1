//! Waits that the compiler deleted, which only a less optimised form of the same code can show.
//!
//! The rules do the comparing. This decides cheaply whether a loop has gone missing at all, so that few
//! files pay for a second analysis and fewer for a second build.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::lines::Lines;
use crate::frontend::ptx;
use crate::input::{Builder, Definition, Image, Input, InputError, OpenLoop, paths};
use crate::ir::{Function, Instruction, Module, Op};
use crate::rules::{self, Finding};

pub fn deleted_waits(builder: Builder, input: &Input, image: &Image) -> Result<Vec<Finding>, InputError> {
    let (Some(text), Some(target), false) = (&image.ptx, image.module.target, builder.flags.is_debug())
    else {
        return Ok(Vec::new());
    };
    let before_ptxas = ptx::parse(text);
    let mut findings = if front_end_dropped_a_loop(image, &before_ptxas) {
        let debug =
            Builder { flags: &builder.flags.for_debugging(), ..builder }.compile(input.source(), target)?;
        rules::deleted_waits(&image.module, &debug.module)
    } else if ptxas_dropped_a_loop(&before_ptxas, &image.module) {
        rules::deleted_waits(&image.module, &before_ptxas)
    } else {
        Vec::new()
    };
    findings.retain(|finding| builder.kernels.selects(&finding.kernel));
    Ok(findings)
}

/// Whether a loop of the source that has no counter is no loop in the PTX. A template that nothing
/// instantiates has no code at all, and a function that only waits may have none left.
fn front_end_dropped_a_loop(image: &Image, ptx: &Module) -> bool {
    let looping = Lines::of(ptx.functions.iter().flat_map(loops).filter_map(<[_]>::last));
    let emitted = Lines::of(ptx.functions.iter().flat_map(|function| &function.instructions));
    let (outline, is_slow) = (Outline::of(&image.outline), paths::hold_a_library(&image.dependencies.files));
    let has_code = |definition: &&Definition| emitted.touch(&definition.file, &definition.lines);
    let mut names = FxHashSet::default();
    let mut reached = reach(image.outline.iter().filter(has_code).collect(), |caller| {
        let new = caller.mentions.iter().filter(|name| names.insert(name.as_str()));
        new.flat_map(|name| outline.named(name)).copied().collect()
    });
    reached.any(|definition| {
        let mut missing =
            definition.open_loops.iter().filter(|it| !looping.touch(&definition.file, &it.lines));
        // A library is full of loops that are unrolled or never instantiated, and takes minutes with -G.
        missing.any(|found| !is_slow || outline.only_polls(found, definition))
    })
}

/// `pending`, and all that `next` leads to from there.
fn reach<'a>(
    mut pending: Vec<&'a Definition>,
    mut next: impl FnMut(&'a Definition) -> Vec<&'a Definition>,
) -> impl Iterator<Item = &'a Definition> {
    let mut seen = FxHashSet::default();
    std::iter::from_fn(move || {
        let definition =
            std::iter::from_fn(|| pending.pop()).find(|&it| seen.insert(std::ptr::from_ref(it)))?;
        pending.extend(next(definition));
        Some(definition)
    })
}

/// Device functions by name, which is all that is known of a callee.
struct Outline<'a>(FxHashMap<&'a str, Vec<&'a Definition>>);

impl<'a> Outline<'a> {
    fn of(definitions: &'a [Definition]) -> Outline<'a> {
        let mut by_name: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for definition in definitions.iter().filter(|definition| !definition.is_kernel) {
            by_name.entry(&*definition.name).or_default().push(definition);
        }
        Outline(by_name)
    }

    fn named(&self, name: &str) -> &[&'a Definition] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    /// What `calls` in `caller` may mean: a function of its own file before any other of that name.
    fn callees(&self, calls: &FxHashSet<String>, caller: &Definition) -> Vec<&'a Definition> {
        let nearest = |name: &String| {
            let is_local = |callee: &&Definition| Arc::ptr_eq(&callee.file, &caller.file);
            let has_local = self.named(name).iter().any(is_local);
            self.named(name).iter().copied().filter(move |callee| !has_local || is_local(callee))
        };
        calls.iter().flat_map(nearest).collect()
    }

    /// Whether a loop of `owner` neither counts nor has an effect, in itself or in what it calls.
    fn only_polls(&self, found: &OpenLoop, owner: &Definition) -> bool {
        let called = || reach(self.callees(&found.work.calls, owner), |it| self.callees(&it.work.calls, it));
        !found.counts && !found.work.has_effect && !called().any(|callee| callee.work.has_effect)
    }
}

/// Whether a loop of the PTX that reads memory and writes none has no backward branch on its line in the SASS.
fn ptxas_dropped_a_loop(ptx: &Module, sass: &Module) -> bool {
    let line_of = |body: &[Instruction]| Some(body.last()?.source.as_ref()?.first()?.line);
    let only_reads = |body: &&[Instruction]| {
        let has = |test: fn(&Op) -> bool| body.iter().any(|instruction| test(&instruction.op));
        has(|op| matches!(op, Op::Load { .. }))
            && !has(|op| matches!(op, Op::Store { .. } | Op::Atomic { .. }))
    };
    ptx.functions.iter().any(|before| {
        let Some(after) = sass.functions.iter().find(|after| after.name == before.name) else {
            return loops(before).any(|body| only_reads(&body));
        };
        let kept: FxHashSet<_> = loops(after).filter_map(line_of).collect();
        loops(before).filter(only_reads).filter_map(line_of).any(|line| !kept.contains(&line))
    })
}

/// The instructions from each backward branch's target to the branch.
fn loops(function: &Function) -> impl Iterator<Item = &[Instruction]> {
    let code = &function.instructions;
    // SASS ends with an unreachable branch to itself, and padding.
    let is_padding = |instruction: &Instruction| matches!(&instruction.op, Op::Compute(assignments) if assignments.is_empty());
    let last = code.iter().rposition(|instruction| !is_padding(instruction));
    code.iter().enumerate().filter_map(move |(index, instruction)| match instruction.op {
        Op::Branch { target, .. } if Some(index) != last || target.0 as usize != index => {
            code.get(target.0 as usize..=index).filter(|body| !body.is_empty())
        }
        _ => None,
    })
}
