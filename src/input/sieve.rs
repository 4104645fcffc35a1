//! Tells from a kernel's outline that no rule could report on it, which saves disassembling and analysing it.
//!
//! Every finding needs one of these: a loop that might wait or never end, a sync that some lanes might
//! miss, an aggregated atomic, or an instruction that the outline does not vouch for.

use std::ops::RangeInclusive;

use crate::frontend::sass::raw::{RawInstruction, RawKind, Registers};

/// Bounds the effort; a kernel with more is simply disassembled.
const MAX_LOOPS: usize = 200;

pub fn is_harmless(code: &[RawInstruction]) -> bool {
    let Some(jumps) = reachable_jumps(code) else { return false };
    let has = |kind| code.iter().any(|instruction| instruction.kind == kind);
    let may_aggregate = has(RawKind::Atomic) && has(RawKind::BitCount);
    !may_aggregate && all_lanes_meet(code, &jumps) && all_loops_end(code, &jumps)
}

#[derive(Clone, Copy)]
struct Jump {
    from: usize,
    to: usize,
}

impl Jump {
    fn is_backward(self) -> bool {
        self.to <= self.from
    }

    /// The instructions that it skips or repeats.
    fn span(self) -> RangeInclusive<usize> {
        if self.is_backward() { self.to..=self.from } else { self.from + 1..=self.to - 1 }
    }
}

/// The branches and calls that a thread can come to. Nothing if it can run off the code.
fn reachable_jumps(code: &[RawInstruction]) -> Option<Vec<Jump>> {
    let (mut jumps, mut seen, mut pending) = (Vec::new(), vec![false; code.len()], vec![0]);
    while let Some(from) = pending.pop() {
        if std::mem::replace(seen.get_mut(from)?, true) {
            continue;
        }
        let RawInstruction { kind, is_guarded, .. } = code[from];
        if let RawKind::Branch(to) | RawKind::Call(to) = kind {
            jumps.push(Jump { from, to });
            pending.push(to);
        }
        if is_guarded || !matches!(kind, RawKind::Branch(_) | RawKind::End) {
            pending.push(from + 1);
        }
    }
    Some(jumps)
}

/// For each of `length` instructions, whether one of `jumps` skips or repeats it.
fn crossed(length: usize, jumps: impl Iterator<Item = Jump>) -> Vec<bool> {
    let mut changes = vec![0; length + 1];
    for span in jumps.map(Jump::span) {
        changes[*span.start()] += 1;
        changes[span.end() + 1] -= 1;
    }
    let depths = changes[..length].iter().scan(0, |depth: &mut isize, change| {
        *depth += change;
        Some(*depth > 0)
    });
    depths.collect()
}

/// Lanes can wait at different syncs only if one sync is optional, and one insists on its own instruction.
fn all_lanes_meet(code: &[RawInstruction], jumps: &[Jump]) -> bool {
    let syncs = || (0..code.len()).filter(|&at| matches!(code[at].kind, RawKind::Sync { .. }));
    let is_crossed = crossed(code.len(), jumps.iter().copied());
    syncs().all(|at| code[at].kind == RawKind::Sync { anywhere: true })
        || syncs().all(|at| !is_crossed[at] && !code[at].is_guarded) && !has_subroutine(code, jumps)
}

fn has_subroutine(code: &[RawInstruction], jumps: &[Jump]) -> bool {
    jumps.iter().any(|jump| matches!(code[jump.from].kind, RawKind::Call(_)))
}

fn all_loops_end(code: &[RawInstruction], jumps: &[Jump]) -> bool {
    let loops: Vec<_> = jumps.iter().copied().filter(|jump| jump.is_backward()).collect();
    let overlap = |a: &Jump, b: &Jump| a.to < b.to && b.to <= a.from && a.from < b.from;
    loops.len() <= MAX_LOOPS
        && loops.iter().all(|a| !loops.iter().any(|b| overlap(a, b)))
        && loops.iter().all(|&closing| Loop::new(code, jumps, closing).ends_by_itself())
}

/// The instructions that a backward branch repeats.
struct Loop<'a> {
    body: &'a [RawInstruction],
    /// Which of them are not executed exactly once in each pass.
    is_irregular: Vec<bool>,
    /// What the branch tests.
    condition: Registers,
    written: Registers,
}

impl<'a> Loop<'a> {
    fn new(code: &'a [RawInstruction], jumps: &[Jump], closing: Jump) -> Loop<'a> {
        let is_inside = |at| closing.span().contains(&at);
        let inner = jumps
            .iter()
            .filter(|jump| jump.from != closing.from && is_inside(jump.from) && is_inside(jump.to));
        let body = &code[closing.to..closing.from];
        let relative = inner.map(|jump| Jump { from: jump.from - closing.to, to: jump.to - closing.to });
        let is_crossed = crossed(body.len() + 1, relative);
        Loop {
            body,
            is_irregular: body
                .iter()
                .zip(is_crossed)
                .map(|(instruction, is_crossed)| is_crossed || instruction.is_guarded)
                .collect(),
            condition: code[closing.from].reads,
            written: body.iter().fold(Registers::default(), |all, instruction| all | instruction.writes),
        }
    }

    /// Whether it is neither a wait nor endless.
    fn ends_by_itself(&self) -> bool {
        let mut deciding = self.condition;
        for instruction in self.body.iter().rev() {
            match instruction.kind {
                _ if (deciding & instruction.writes).is_empty() => {}
                RawKind::CompareStore => return true,
                _ => deciding = deciding & !instruction.writes | instruction.reads,
            }
        }
        // If a counter has a say in going round, no state comes twice.
        (deciding & self.written).each().any(|register| self.is_counter(register)) || self.is_arithmetic()
    }

    fn is_counter(&self, register: Registers) -> bool {
        let mut steps = self.body.iter().filter(|instruction| !(instruction.writes & register).is_empty());
        steps.all(|step| step.kind == RawKind::Sum)
            && self.sources(register).is_some_and(|from| from & self.written == register)
    }

    /// Whether going round depends on a register that changes, and on nothing that the loop reads from memory.
    fn is_arithmetic(&self) -> bool {
        let Some(mut carried) = self.sources(self.condition) else { return false };
        loop {
            match self.sources(carried) {
                None => return false,
                Some(earlier) if (earlier & !carried).is_empty() => break,
                Some(earlier) => carried = carried | earlier,
            }
        }
        let feeds_itself =
            |register| self.sources(register).is_some_and(|from| !(from & register).is_empty());
        (carried & self.written).each().any(feeds_itself)
    }

    /// What the values of `needed` after a pass are computed from; nothing unless by arithmetic alone.
    fn sources(&self, needed: Registers) -> Option<Registers> {
        self.body.iter().zip(&self.is_irregular).rev().try_fold(
            needed,
            |needed, (instruction, is_irregular)| {
                if (needed & instruction.writes).is_empty() {
                    return Some(needed);
                }
                let is_plain =
                    matches!(instruction.kind, RawKind::Sum | RawKind::Arithmetic) && !is_irregular;
                is_plain.then(|| needed & !instruction.writes | instruction.reads)
            },
        )
    }
}
