//! The instructions that other threads can notice, with their operands as values.

use crate::analysis::ValueId;
use crate::cfg::{Mark, Point};
use crate::ir::{AtomicOp, Coherence, Scope, Space, Width};

/// Events are numbered in the order of their points.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct EventId(pub u32);

#[derive(Clone, Debug)]
pub struct Event {
    pub point: Point,
    pub guard: ValueId,
    pub action: Action,
}

#[derive(Clone, Debug)]
pub enum Action {
    Memory(Memory),
    /// Publishes earlier writes: the release half of a fence.
    Fence(Scope),
    /// The acquire half.
    InvalidateCache,
    /// YIELD or NANOSLEEP.
    Yield,
    /// With `anywhere`, lanes meet even at different instructions.
    WarpSync {
        mask: ValueId,
        anywhere: bool,
    },
    Barrier(Barrier),
    Mark(Mark),
    /// Synchronisation that is not followed further: an mbarrier, a cluster barrier, an unknown callee.
    Foreign,
}

#[derive(Clone, Copy, Debug)]
pub struct Barrier {
    pub id: ValueId,
    /// In threads; none means the whole block.
    pub count: Option<ValueId>,
    pub waits: bool,
    pub aligned: bool,
}

#[derive(Clone, Debug)]
pub struct Memory {
    /// Generic only if the address could be anywhere.
    pub space: Space,
    /// The low word of the address, which is enough to tell words apart.
    pub address: ValueId,
    /// The address with each load in it named by where it reads, so that a pointer that is
    /// fetched twice is one pointer.
    pub place: ValueId,
    pub width: Width,
    pub coherence: Coherence,
    pub operation: Operation,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operation {
    Load,
    Store(Vec<ValueId>),
    Atomic { op: AtomicOp, operand: Vec<ValueId>, compare: Vec<ValueId> },
}

impl Action {
    /// Whether threads wait here for each other.
    pub fn is_sync(&self) -> bool {
        matches!(self, Action::WarpSync { .. } | Action::Barrier(Barrier { waits: true, .. }))
    }
}

impl Event {
    pub fn memory(&self) -> Option<&Memory> {
        if let Action::Memory(memory) = &self.action { Some(memory) } else { None }
    }
}

impl Memory {
    /// Whether another thread can see the same word.
    pub fn is_visible(&self) -> bool {
        self.space != Space::Local
    }

    pub fn is_atomic(&self) -> bool {
        matches!(self.operation, Operation::Atomic { .. })
    }

    /// Neither atomic nor volatile, as far as the code shows.
    pub fn is_plain(&self) -> bool {
        !self.is_atomic() && !matches!(self.coherence, Coherence::Strong(_))
    }

    /// Whether it can change memory: `atomicAdd(p, 0)` and its kin only read.
    pub fn writes(&self) -> bool {
        match &self.operation {
            Operation::Load => false,
            Operation::Store(_) => true,
            Operation::Atomic { op: AtomicOp::Add | AtomicOp::Or | AtomicOp::Xor, operand, .. } => {
                operand.iter().any(|&word| word != ValueId::FALSE)
            }
            Operation::Atomic { operand, compare, .. } => operand != compare,
        }
    }

    /// The values that it stores, combines or compares with.
    pub fn operands(&self) -> impl Iterator<Item = ValueId> + '_ {
        let (first, second): (&[ValueId], &[ValueId]) = match &self.operation {
            Operation::Load => (&[], &[]),
            Operation::Store(words) => (words, &[]),
            Operation::Atomic { operand, compare, .. } => (operand, compare),
        };
        first.iter().chain(second).copied()
    }

    /// What a comparing atomic must find in order to succeed.
    pub fn expected(&self, word: impl FnMut(ValueId) -> u32) -> Option<u64> {
        match &self.operation {
            Operation::Atomic { compare, .. } if !compare.is_empty() => Some(join(compare, word)),
            _ => None,
        }
    }

    /// What the first 8 bytes hold afterwards if they held `old`, with `word` giving the operands.
    pub fn after(&self, old: u64, mut word: impl FnMut(ValueId) -> u32) -> u64 {
        let mut wide = |words: &[ValueId]| join(words, &mut word);
        let mask = u64::MAX >> (64 - 8 * self.width.bytes().clamp(1, 8));
        mask & match &self.operation {
            Operation::Load => old,
            Operation::Store(words) => wide(words),
            Operation::Atomic { op, operand, compare } => {
                op.update(self.width, old & mask, wide(operand), wide(compare) & mask)
            }
        }
    }

    /// Word `index` of what it returns if the location held `old`.
    pub fn result(&self, old: u64, index: u8, mut word: impl FnMut(ValueId) -> u32) -> u32 {
        match &self.operation {
            Operation::Atomic { op: AtomicOp::CompareStore, compare, .. } => {
                u32::from(compare.first().is_some_and(|&expected| word(expected) == old as u32))
            }
            _ => self.width.extend((old >> (32 * u32::from(index % 2))) as u32),
        }
    }
}

/// The first two of `words` as one number.
fn join(words: &[ValueId], mut word: impl FnMut(ValueId) -> u32) -> u64 {
    words.iter().take(2).rev().fold(0, |high, &id| high << 32 | u64::from(word(id)))
}
