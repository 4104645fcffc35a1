//! Waits that the compiler deleted, which only a less optimised form of the same code can show.
//!
//! The rules do the comparing. This decides cheaply whether a loop has gone missing at all, so that few
//! files pay for a second analysis and fewer for a second build.

use rustc_hash::FxHashSet;

use super::lines::Lines;
use crate::frontend::ptx;
use crate::input::{Builder, Definition, Extent, Image, Input, InputError};
use crate::ir::{Function, Instruction, Module, Op};
use crate::rules::{self, Finding};

pub fn deleted_waits(builder: Builder, input: &Input, image: &Image) -> Result<Vec<Finding>, InputError> {
    let (Some(text), Some(target), false) = (&image.ptx, image.module.target, builder.flags.is_debug())
    else {
        return Ok(Vec::new());
    };
    let before_ptxas = ptx::parse(text);
    let mut findings = if front_end_dropped_a_loop(image, &before_ptxas) {
        let debug = Builder { flags: &builder.flags.for_debugging(), ..builder }.compile(
            input.source(),
            target,
            Extent::Whole,
        )?;
        rules::deleted_waits(&image.module, &image.passed_over, &debug.module)
    } else if ptxas_dropped_a_loop(&before_ptxas, &image.module) {
        rules::deleted_waits(&image.module, &image.passed_over, &before_ptxas)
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
    let has_code = |definition: &&Definition| emitted.touch(&definition.file, &definition.lines);
    let mut reached: Vec<_> = image.outline.iter().filter(has_code).collect();
    let mut position = 0;
    while let Some(caller) = reached.get(position) {
        let called =
            image.outline.iter().filter(|callee| caller.mentions.contains(&callee.name) && !callee.is_kernel);
        let unseen: Vec<_> =
            called.filter(|callee| !reached.iter().any(|seen| std::ptr::eq(*seen, *callee))).collect();
        reached.extend(unseen);
        position += 1;
    }
    reached
        .iter()
        .any(|definition| definition.open_loops.iter().any(|lines| !looping.touch(&definition.file, lines)))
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
