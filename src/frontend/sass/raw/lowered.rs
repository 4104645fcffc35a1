//! The same outline of code that was read from a listing.

use super::{RawInstruction, RawKind, Registers};
use crate::ir::{
    AtomicOp, BarrierKind, BranchWhen, Callee, Coherence, Expr, Function, Instruction, Op, Prim,
    Reconvergence, Reg, Scope, Space, Special,
};

/// Nothing if an instruction is none of the [`RawKind`]s, or under the token stack, where lanes can miss a
/// barrier that no branch skips.
pub fn outline(function: &Function) -> Option<Vec<RawInstruction>> {
    let code = Some(&function.instructions).filter(|_| function.reconvergence == Reconvergence::Barriers)?;
    let has_collectives = code.iter().any(|it| matches!(it.op, Op::WarpSync { collective: Some(_), .. }));
    code.iter().map(|it| instruction(it, has_collectives)).collect()
}

fn instruction(instruction: &Instruction, has_collectives: bool) -> Option<RawInstruction> {
    let mut survey = Survey::default();
    instruction.guard.iter().for_each(|guard| survey.add(guard));
    let kind = match &instruction.op {
        Op::Compute(assignments) => {
            assignments.iter().for_each(|(_, value)| survey.add(value));
            match assignments.iter().any(|(reg, value)| steps(*reg, value)) {
                _ if survey.counts_bits => RawKind::BitCount,
                _ if survey.is_inexact => RawKind::Work,
                true => RawKind::Sum,
                false => RawKind::Arithmetic,
            }
        }
        Op::Load { access, .. } => {
            survey.add(&access.low);
            RawKind::Load
        }
        Op::Atomic { op: AtomicOp::CompareStore, .. } => RawKind::CompareStore,
        Op::Atomic { access, .. }
            if access.space == Space::Shared
                || matches!(access.coherence, Coherence::Strong(Scope::Device | Scope::System)) =>
        {
            RawKind::Atomic
        }
        Op::Barrier {
            id: Expr::Const(_),
            count: None,
            kind: BarrierKind::Sync | BarrierKind::Reduce(..),
            ..
        } => RawKind::Sync { anywhere: false },
        Op::WarpSync { collective, .. } => RawKind::Sync { anywhere: collective.is_some() },
        // This stands for the warp sync in its slow path.
        Op::Branch { when: BranchWhen::Diverged(_), .. } => RawKind::Sync { anywhere: has_collectives },
        Op::Branch { target, when: BranchWhen::Always } => RawKind::Branch(target.0 as usize),
        Op::Call(Callee::Local(target)) => RawKind::Call(target.0 as usize),
        Op::Exit | Op::Return { .. } | Op::Trap => RawKind::End,
        Op::Opaque { .. }
        | Op::Store { .. }
        | Op::Fence { .. }
        | Op::InvalidateCache
        | Op::Collective { .. }
        | Op::EndCollective
        | Op::BarrierResult { .. }
        | Op::ConvergenceSetup(_)
        | Op::ConvergenceWait(_)
        | Op::ConvergenceLeave(_)
        | Op::ConvergenceSave { .. }
        | Op::ConvergenceRestore { .. }
        | Op::Yield => RawKind::Work,
        _ => return None,
    };
    let writes = match kind {
        RawKind::Call(_) => !Registers::default(),
        _ => instruction
            .op
            .outputs()
            .into_iter()
            .fold(Registers::default(), |all, reg| all | Registers::of(reg)),
    };
    Some(RawInstruction { kind, is_guarded: instruction.guard.is_some(), reads: survey.reads, writes })
}

/// Whether `value` adds something to `reg`.
fn steps(reg: Reg, value: &Expr) -> bool {
    matches!(value, Expr::Apply(Prim::Add, sides) if sides.iter().any(|side| *side == Expr::Reg(reg) || steps(reg, side)))
}

#[derive(Default)]
struct Survey {
    reads: Registers,
    counts_bits: bool,
    /// It computes with more than integers in registers.
    is_inexact: bool,
}

impl Survey {
    fn add(&mut self, value: &Expr) {
        match value {
            Expr::Reg(reg) => self.reads = self.reads | Registers::of(*reg),
            Expr::Special(Special::Clock(_)) => self.is_inexact = true,
            Expr::Bank(_, offset) => self.add(offset),
            Expr::Apply(prim, operands) => {
                self.counts_bits |= *prim == Prim::PopCount;
                self.is_inexact |= matches!(
                    prim,
                    Prim::Float(_) | Prim::FloatCompare(..) | Prim::Select | Prim::Min(_) | Prim::Max(_)
                );
                operands.iter().for_each(|operand| self.add(operand));
            }
            Expr::Const(_) | Expr::Special(_) | Expr::Symbol(..) => {}
        }
    }
}

impl Registers {
    fn of(reg: Reg) -> Registers {
        Registers::only(match reg {
            Reg::General(index) => index.min(255) as usize,
            Reg::Uniform(index) => Registers::UNIFORM + usize::from(index.min(95)),
            Reg::Predicate(index) => Registers::PREDICATE + index.min(7) as usize,
            Reg::UniformPredicate(index) => Registers::UNIFORM_PREDICATE + usize::from(index.min(7)),
            Reg::Flag(flag) => Registers::FLAG + flag as usize,
        })
    }
}
