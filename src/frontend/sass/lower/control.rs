//! Branches, calls and the two mechanisms of reconvergence.
//!
//! Targets are left as byte addresses, for `link` to resolve.

use super::compare::condition_code;
use super::line::{Line, SCRATCH_PREDICATE};
use crate::frontend::sass::generation::Generation;
use crate::frontend::sass::listing::FunctionText;
use crate::frontend::sass::operand::Kind;
use crate::ir::{
    BranchWhen, Callee, Collective, ConvergenceBarrier, Expr, InstrIndex, Op, Reg, Token, VoteMode,
};

/// No instruction has this address.
const NOWHERE: u32 = u32::MAX;

pub fn target(line: &mut Line) -> Option<InstrIndex> {
    Some(InstrIndex(match line.operand()?.kind {
        Kind::Integer(address) if line.place().1.addressed => address.try_into().unwrap_or(NOWHERE),
        Kind::Integer(_) => NOWHERE,
        Kind::Symbol(label, _) => line.address_of(label).unwrap_or(NOWHERE),
        _ => return None,
    }))
}

/// The extra predicate or test of the condition code that comes first among the operands.
fn condition(line: &mut Line) -> Option<Expr> {
    if let Some(Kind::Name(name)) = line.peek()
        && let Some(test) = name.strip_prefix("CC.")
    {
        line.operand();
        return condition_code(test);
    }
    Some(line.predicate().unwrap_or(Expr::TRUE))
}

/// An instruction that takes nothing but a condition.
pub fn conditional(line: &mut Line, op: Op) -> Option<()> {
    let condition = condition(line)?;
    line.emit_if(condition, op)
}

fn is_per_lane(value: &Expr) -> bool {
    match value {
        Expr::Apply(_, arguments) => arguments.iter().any(is_per_lane),
        other => matches!(other, Expr::Reg(Reg::Predicate(_) | Reg::Flag(_))),
    }
}

/// Asks the lanes whether `predicate` holds for any of them.
fn for_any_lane(line: &mut Line, predicate: Expr) -> Option<Expr> {
    let vote =
        Collective::Vote { mode: VoteMode::Any, predicate, ballot: None, verdict: Some(SCRATCH_PREDICATE) };
    line.emit(Op::Collective { op: vote, members: None })?;
    Some(Expr::Reg(SCRATCH_PREDICATE))
}

pub fn branch(line: &mut Line) -> Option<()> {
    let mut condition = std::mem::replace(&mut line.guard, Expr::TRUE).both(condition(line)?);
    let mask = if line.remaining() > 1 { line.word()? } else { Expr::Const(u32::MAX) };
    let target = target(line)?;
    let when = if line.has("DIV") {
        // Lanes whose guard fails count as diverged, and then all lanes jump.
        if is_per_lane(&condition) {
            let fails = for_any_lane(line, std::mem::replace(&mut condition, Expr::TRUE).negated())?;
            line.emit_if(fails, Op::Branch { target, when: BranchWhen::Always })?;
        }
        BranchWhen::Diverged(mask)
    } else if line.has("CONV") {
        BranchWhen::Converged(mask)
    } else if line.has("ANY") {
        condition = for_any_lane(line, condition)?;
        BranchWhen::Always
    } else if line.has("U") && is_per_lane(&condition) {
        BranchWhen::Unanimous
    } else {
        BranchWhen::Always
    };
    line.emit_if(condition, Op::Branch { target, when })
}

/// The names in `(*"BRANCH_TARGETS a,b"*)`.
fn annotated_targets<'a>(line: &Line<'a>) -> impl Iterator<Item = &'a str> {
    let mut words = line.annotation.split(['"', ' ', ',']).filter(|word| !word.is_empty());
    words.find(|word| word.eq_ignore_ascii_case("BRANCH_TARGETS"));
    words.take_while(|word| !word.starts_with('*'))
}

/// BRX, whose offset counts from the next instruction, and JMX.
pub fn indirect_branch(line: &mut Line) -> Option<()> {
    let condition = condition(line)?;
    let mut address = line.word()?;
    // In relocatable code the way back to the section's start is written as a formula.
    let is_from_start =
        matches!(line.peek(), Some(Kind::Symbol(formula, _)) if formula.starts_with(".text."));
    if line.remaining() > 0 && !is_from_start {
        address = address + line.word()?;
    }
    if line.name.starts_with("BRX") && !is_from_start {
        address = address + line.place().0.wrapping_add(line.generation().instruction_bytes());
    }
    let places = annotated_targets(line).map(|label| line.address_of(label).unwrap_or(NOWHERE));
    let mut targets: Vec<InstrIndex> = places.map(InstrIndex).collect();
    targets.sort();
    targets.dedup();
    line.emit_if(condition, Op::IndirectBranch { address, targets })
}

fn named_callee(line: &Line, name: &str) -> Callee {
    match line.address_of(name).filter(|_| line.place().1.name != Some(name)) {
        Some(address) => Callee::Local(InstrIndex(address)),
        None if name.starts_with(".L") => Callee::Local(InstrIndex(NOWHERE)),
        None => Callee::Named(name.into()),
    }
}

/// Whether one of the statements just before a call loads its return address. Without that,
/// `CALL.REL.NOINC` is only a far jump.
fn sets_return_address(line: &Line) -> bool {
    let (address, FunctionText { statements, .. }) = line.place();
    let before = &statements[..statements.partition_point(|statement| statement.address < address)];
    let ending = format!(" {:#x}", address.wrapping_add(16));
    before
        .iter()
        .rev()
        .take(64)
        .map(|statement| statement.text.to_ascii_lowercase())
        .any(|text| (text.contains("mov") || text.contains("lepc")) && text.ends_with(&ending))
}

/// CAL, JCAL and CALL.
pub fn call(line: &mut Line) -> Option<()> {
    let condition = condition(line)?;
    let is_absolute = line.has("ABS") || line.name == "JCAL";
    let (callee, may_be_jump) = match line.peek()? {
        Kind::Symbol(name, _) => (named_callee(line, name), name.starts_with(".L")),
        Kind::Integer(_) if is_absolute => (Callee::Unresolved, false),
        Kind::Integer(_) => (Callee::Local(target(line)?), true),
        _ => {
            let targets = annotated_targets(line).map(|name| named_callee(line, name)).collect();
            (Callee::Indirect { address: line.word()?, targets }, false)
        }
    };
    let op = match callee {
        Callee::Local(target)
            if may_be_jump && !line.before(Generation::Volta) && !sets_return_address(line) =>
        {
            Op::Branch { target, when: BranchWhen::Always }
        }
        callee => Op::Call(callee),
    };
    line.emit_if(condition, op)
}

pub fn return_to_caller(line: &mut Line) -> Option<()> {
    let condition = condition(line)?;
    let address = if line.remaining() > 0 { Some(line.word()?) } else { None };
    line.emit_if(condition, Op::Return { address })
}

/// BPT: a trap, or a breakpoint that does nothing without a debugger.
pub fn breakpoint(line: &mut Line) -> Option<()> {
    line.emit(if line.has("TRAP") || line.has("INT") { Op::Trap } else { Op::Compute(Vec::new()) })
}

pub fn push_token(line: &mut Line, kind: Token) -> Option<()> {
    let resume = target(line)?;
    line.emit(Op::PushToken { kind, resume })
}

fn barrier(kind: Kind) -> Option<ConvergenceBarrier> {
    let Kind::Name(name) = kind else { return None };
    name.strip_prefix('B')?.parse().ok().filter(|&index| index < 16).map(ConvergenceBarrier)
}

/// BSSY, BSYNC and BREAK.
pub fn convergence(line: &mut Line, op: fn(ConvergenceBarrier) -> Op) -> Option<()> {
    let (condition, barrier) = (condition(line)?, barrier(line.operand()?.kind)?);
    line.emit_if(condition, op(barrier))
}

/// BMOV, which can also move other state of the warp.
pub fn move_barrier(line: &mut Line) -> Option<()> {
    let (to, from) = (line.operand()?, line.operand()?);
    let op = match (to.kind, barrier(to.kind), barrier(from.kind)) {
        (Kind::Register(output), _, Some(barrier)) => {
            Op::ConvergenceSave { barrier, output, clear: line.has("CLEAR") }
        }
        (Kind::Register(output), _, None) => {
            Op::Opaque { outputs: output.into_iter().collect(), inputs: Vec::new() }
        }
        (_, Some(barrier), None) => Op::ConvergenceRestore { barrier, members: line.integer(from)? },
        // Every kernel for sm_87 begins by passing a mask through all barriers, to clear them.
        (_, Some(barrier), Some(other)) => {
            Op::ConvergenceRestore { barrier, members: u32::from(other.0).into() }
        }
        _ => return None,
    };
    line.emit(op)
}
