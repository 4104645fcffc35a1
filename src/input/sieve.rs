//! Proves the simplest kernels from their outline, which saves disassembling and analysing them.
//!
//! Anything else needs one of these: a loop that does not end by arithmetic alone, a sync that a branch
//! skips or repeats, an aggregated atomic, or an instruction that the outline does not vouch for.

use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::analysis::SiteKind;
use crate::frontend::sass::raw::{RawInstruction, RawKind, Registers};

/// Bounds the effort; a kernel with more is simply disassembled.
const MAX_LOOPS: usize = 200;

/// Only the generations with instructions of this size have syncs in their outline.
const INSTRUCTION_BYTES: u32 = 16;

/// A kernel that no rule could report on, and whose sites are all proved.
#[derive(Clone, Debug)]
pub struct PassedOver {
    pub name: Arc<str>,
    /// By address.
    pub syncs: Vec<(u32, SiteKind)>,
    pub has_loops: bool,
}

pub fn pass_over(name: &str, code: &[RawInstruction]) -> Option<PassedOver> {
    let (jumps, is_reached) = reachable_jumps(code)?;
    let has = |kind| code.iter().any(|instruction| instruction.kind == kind);
    let kind = |at: usize| match code[at].kind {
        RawKind::Barrier => Some((at, SiteKind::Barrier)),
        RawKind::WarpSync => Some((at, SiteKind::WarpSync)),
        _ => None,
    };
    let syncs: Vec<_> = (0..code.len()).filter(|&at| is_reached[at]).filter_map(kind).collect();
    let is_crossed = crossed(code.len(), jumps.iter().copied());
    let all_meet =
        syncs.iter().all(|&(at, _)| !is_crossed[at] && !code[at].is_guarded && !has_subroutine(code, &jumps));
    let may_aggregate = has(RawKind::Atomic) && has(RawKind::BitCount);

    // The warp sync just before a barrier is part of it.
    let is_prelude = |at: usize| code[at + 1..].iter().take(2).any(|next| next.kind == RawKind::Barrier);
    let sites = syncs.into_iter().filter(|&(at, kind)| kind == SiteKind::Barrier || !is_prelude(at));
    (all_meet && !may_aggregate && all_loops_end(code, &jumps)).then(|| PassedOver {
        name: name.into(),
        syncs: sites.map(|(at, kind)| (at as u32 * INSTRUCTION_BYTES, kind)).collect(),
        has_loops: jumps.iter().any(|jump| jump.is_backward()),
    })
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

/// The branches and calls that a thread can come to, and which instructions. Nothing if it can run off the code.
fn reachable_jumps(code: &[RawInstruction]) -> Option<(Vec<Jump>, Vec<bool>)> {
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
    Some((jumps, seen))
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
        self.is_arithmetic()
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
