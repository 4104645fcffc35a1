//! Turns a function's statements into instructions whose targets are positions, and notes what is
//! missing from it.

use std::sync::Arc;

use super::generation::Generation;
use super::listing::FunctionText;
use super::lower::{self, Context};
use crate::frontend::line_table;
use crate::ir::{
    Attributes, BranchWhen, Callee, Expr, Function, FunctionKind, InstrIndex, Instruction, Op, Special, Token,
};

pub fn function(text: &FunctionText, generation: Generation) -> Function {
    let context = Context::new(text, generation);
    // Some statements become several instructions, and growing would copy them all.
    let mut instructions = Vec::with_capacity(text.statements.len() * 9 / 8);
    let mut problems = Vec::new();
    let mut buffer = String::new();
    for statement in &text.statements {
        if lower::statement(statement, &context, &mut buffer, &mut instructions).is_none() {
            problems.push(format!("line {}: cannot read `{}`", statement.line, statement.text));
        }
    }
    resolve_targets(&mut instructions, generation, &mut problems);
    line_table::mend_peeled_waits(&mut instructions);
    if generation < Generation::Volta {
        find_indirect_calls(&mut instructions);
    }
    guess_indirect_targets(&mut instructions, &mut problems);
    mark_unaligned_barriers(text, &mut instructions);
    problems.extend(gaps(text, generation));
    if is_cut_short(text, &instructions) {
        let line = text.statements.last().map_or(0, |last| last.line);
        problems.push(format!("line {line}: the listing ends before the function does"));
    }
    let first_line = text.statements.first().map_or(0, |first| first.line);
    Function {
        name: text.name.map_or_else(|| format!("code at line {first_line}").into(), Arc::from),
        kind: text.kind.unwrap_or_else(|| infer_kind(&instructions)),
        reconvergence: generation.reconvergence(),
        instructions,
        attributes: Attributes::default(),
        problems,
    }
}

/// Lowering leaves byte addresses in these.
fn targets(op: &mut Op) -> Vec<&mut InstrIndex> {
    match op {
        Op::Branch { target, .. }
        | Op::PushToken { resume: target, .. }
        | Op::Call(Callee::Local(target))
        | Op::WarpSync { collective: Some(target), .. } => vec![target],
        Op::IndirectBranch { targets, .. } => targets.iter_mut().collect(),
        Op::Call(Callee::Indirect { targets, .. }) => (targets.iter_mut())
            .filter_map(|callee| if let Callee::Local(target) = callee { Some(target) } else { None })
            .collect(),
        _ => Vec::new(),
    }
}

fn resolve_targets(instructions: &mut [Instruction], generation: Generation, problems: &mut Vec<String>) {
    let addresses: Vec<u32> = instructions.iter().map(|instruction| instruction.address).collect();
    let position = |address: u32| {
        let position = addresses.partition_point(|&other| other < address);
        let found = *addresses.get(position)?;
        (found == address || found == generation.skip_control_word(address)).then_some(position as u32)
    };
    let has_targets = |op: &Op| {
        use Op::{Branch, Call, IndirectBranch, PushToken, WarpSync};
        matches!(op, Branch { .. } | PushToken { .. } | Call(_) | WarpSync { .. } | IndirectBranch { .. })
    };
    for instruction in instructions.iter_mut().filter(|it| has_targets(&it.op)) {
        let resolve = |target: &mut InstrIndex| position(target.0).map(|position| target.0 = position);
        if targets(instruction.op_mut()).into_iter().try_for_each(resolve).is_none() {
            let (text_line, text) = (instruction.text_line, instruction.text.clone());
            problems.push(format!("line {text_line}: the target of `{text}` is not in the listing"));
            *instruction.op_mut() = Op::Unknown { mnemonic: text, outputs: Vec::new() };
        }
    }
}

fn falls_through(instruction: &Instruction) -> bool {
    let leaves = matches!(
        instruction.op,
        Op::Branch { when: BranchWhen::Always, .. }
            | Op::IndirectBranch { .. }
            | Op::Return { .. }
            | Op::PopToken(_)
            | Op::Exit
            | Op::Trap
    );
    !leaves || instruction.guard.is_some()
}

/// Before Volta, a call through a register is a PRET and then an indirect branch.
fn find_indirect_calls(instructions: &mut [Instruction]) {
    for index in 0..instructions.len() {
        if let Op::PushToken { kind: Token::Return, resume } = instructions[index].op
            && let Some(jump) = instructions[..resume.0 as usize].last_mut()
            && let Op::IndirectBranch { address, targets } = &jump.op
        {
            let targets = targets.iter().copied().map(Callee::Local).collect();
            *jump.op_mut() = Op::Call(Callee::Indirect { address: address.clone(), targets });
            *instructions[index].op_mut() = Op::Compute(Vec::new());
        }
    }
}

/// cuobjdump does not print jump tables. Code that nothing falls into stands in for the targets.
fn guess_indirect_targets(instructions: &mut [Instruction], problems: &mut Vec<String>) {
    const MAX_GUESSES: usize = 256;
    let last =
        instructions.iter().rposition(|instruction| matches!(instruction.op, Op::Exit | Op::Return { .. }));
    for index in 0..instructions.len() {
        if !matches!(&instructions[index].op, Op::IndirectBranch { targets, .. } if targets.is_empty()) {
            continue;
        }
        let guesses = (index + 1..=last.unwrap_or(0)).filter(|&at| !falls_through(&instructions[at - 1]));
        let guesses = guesses.take(MAX_GUESSES);
        let guesses = guesses.map(|at| InstrIndex(at as u32)).collect();
        if let Op::IndirectBranch { targets, .. } = instructions[index].op_mut() {
            *targets = guesses;
        }
        let (text_line, text) = (instructions[index].text_line, &instructions[index].text);
        problems.push(format!(
            "line {text_line}: the listing does not say where `{text}` can go; nvdisasm prints that"
        ));
    }
}

/// Finds the barriers that lanes may reach at different places. Such a one is reached by a test for
/// divergence, whose slow side is a collective region or a helper of the compiler's.
fn mark_unaligned_barriers(text: &FunctionText, instructions: &mut [Instruction]) {
    let helpers = text.labels.iter().filter(|(name, _)| name.contains("__cuda_sm70_barrier"));
    let addresses = helpers.filter_map(|(_, &statement)| Some(text.statements.get(statement)?.address));
    let mut starts: Vec<usize> =
        addresses.map(|address| instructions.partition_point(|other| other.address < address)).collect();
    for (index, instruction) in instructions.iter().enumerate() {
        match instruction.op {
            Op::WarpSync { collective: Some(_), .. } | Op::Branch { when: BranchWhen::Diverged(_), .. } => {
                starts.push(index + 1)
            }
            Op::Branch { when: BranchWhen::Converged(_), target } => starts.push(target.0 as usize),
            _ => {}
        }
    }
    for start in starts {
        let is_preparation = |op: &Op| matches!(op, Op::Compute(_) | Op::WarpSync { .. });
        let next = instructions[start..].iter_mut().find(|instruction| !is_preparation(&instruction.op));
        if let Some(Op::Barrier { aligned, .. }) = next.map(Instruction::op_mut) {
            *aligned = false;
        }
    }
}

fn gaps(text: &FunctionText, generation: Generation) -> impl Iterator<Item = String> {
    let mut expected = 0;
    text.statements.iter().filter(|_| text.addressed).filter_map(move |statement| {
        let missing = statement.address > generation.skip_control_word(expected);
        let from = std::mem::replace(
            &mut expected,
            statement.address.saturating_add(generation.instruction_bytes()),
        );
        missing.then(|| {
            format!(
                "line {}: the code from {from:#x} up to {:#x} is missing",
                statement.line, statement.address
            )
        })
    })
}

fn is_cut_short(text: &FunctionText, instructions: &[Instruction]) -> bool {
    let is_padding =
        |instruction: &Instruction| matches!(&instruction.op, Op::Compute(writes) if writes.is_empty());
    instructions.iter().rfind(|instruction| !is_padding(instruction)).is_none_or(falls_through)
        || text.end_label.is_some_and(|label| !text.labels.contains_key(label))
}

/// A kernel sets up the stack pointer, and ends in EXIT before any subroutine returns.
fn infer_kind(instructions: &[Instruction]) -> FunctionKind {
    let verdict = instructions.iter().find_map(|instruction| match &instruction.op {
        Op::Compute(writes) if writes.iter().any(|(_, value)| *value == Expr::Special(Special::StackTop)) => {
            Some(FunctionKind::Kernel)
        }
        Op::Exit if instruction.guard.is_none() => Some(FunctionKind::Kernel),
        Op::Return { .. } => Some(FunctionKind::Device),
        _ => None,
    });
    verdict.unwrap_or(FunctionKind::Kernel)
}
