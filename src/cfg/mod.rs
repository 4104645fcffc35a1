//! The control-flow graph of a kernel, with every call expanded in place.
//!
//! A block is a run of instructions in one context: the calls that led there and, on the older
//! generations, the token stack. So returns and pops are ordinary edges, and what later passes learn
//! about a helper such as `lock()` holds for one call of it.

mod build;
mod context;

mod loops;
mod tree;

#[cfg(test)]
mod tests;

use std::ops::{Index, Range};
use std::sync::OnceLock;

use crate::ir::{ConvergenceBarrier, Function, Instruction, SourceLine};
pub use build::{ASSERTION_FAILURE, CallTargets, Program, TooLarge};
use context::{Contexts, FrameId};
use loops::Loops;
use tree::Dominance;

/// Blocks are numbered in reverse post-order: only an edge that closes a loop goes backwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BlockId(u32);

impl BlockId {
    pub const ENTRY: BlockId = BlockId(0);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// An instruction in its context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Point {
    pub block: BlockId,
    pub instruction: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum End {
    Next(BlockId),
    /// By the guard of the block's last instruction, which has no other effect here.
    Fork {
        taken: BlockId,
        skipped: BlockId,
    },
    /// An indirect branch or call.
    Switch(Vec<BlockId>),
    /// The thread ends, or the function under analysis returns.
    Exit,
    Trap,
}

impl End {
    pub fn successors(&self) -> impl Iterator<Item = BlockId> + '_ {
        let (pair, many): ([Option<BlockId>; 2], &[BlockId]) = match self {
            End::Next(next) => ([Some(*next), None], &[]),
            End::Fork { taken, skipped } => ([Some(*skipped), Some(*taken)], &[]),
            End::Switch(targets) => ([None, None], targets),
            End::Exit | End::Trap => ([None, None], &[]),
        };
        pair.into_iter().flatten().chain(many.iter().copied())
    }
}

/// A stretch of code at whose end the lanes that entered it together wait for each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Region {
    Barrier(FrameId, ConvergenceBarrier),
    /// An entry of the token stack, or a call on a generation that has one.
    Token(FrameId),
    /// In PTX: up to this post-dominator.
    Until(BlockId),
    /// In PTX: up to the start of this loop, whose later passes do not wait there.
    Before(BlockId),
}

/// Both reconvergence mechanisms, in the same terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Open(Region),
    Join(Region),
    /// Leaves the region without waiting, so that the others stop waiting for these lanes.
    Leave(Region),
}

#[derive(Debug)]
pub struct Block<'m> {
    pub function: &'m Function,
    frame: FrameId,
    /// Empty where tokens resume; it then starts at the instruction that the lanes wait for.
    pub instructions: Range<u32>,
    /// The guard of the first instruction was already tested, by the fork that led here.
    pub guard_passed: bool,
    /// In order, each with its instruction.
    pub marks: Vec<(u32, Mark)>,
    pub end: End,
    pub predecessors: Vec<BlockId>,
}

pub struct Cfg<'m> {
    blocks: Vec<Block<'m>>,
    contexts: Contexts<'m>,
    dominance: Dominance,
    loops: Loops,
    ancestors: Vec<OnceLock<Box<[u64]>>>,
    /// Calls that were not followed: recursive, external or unresolved.
    pub opaque_calls: Vec<Point>,
    /// Control flow that could not be understood.
    pub problems: Vec<String>,
}

impl<'m> Index<BlockId> for Cfg<'m> {
    type Output = Block<'m>;

    fn index(&self, block: BlockId) -> &Block<'m> {
        &self.blocks[block.index()]
    }
}

impl<'m> Cfg<'m> {
    pub fn block_count(&self) -> usize {
        self.blocks.len()
    }

    pub fn blocks(&self) -> impl DoubleEndedIterator<Item = BlockId> + use<> {
        (0..self.blocks.len() as u32).map(BlockId)
    }

    pub fn instruction(&self, point: Point) -> &'m Instruction {
        &self[point.block].function.instructions[point.instruction as usize]
    }

    /// The instruction that ends `block`.
    pub fn last(&self, block: BlockId) -> Point {
        let instructions = &self[block].instructions;
        Point { block, instruction: instructions.end.saturating_sub(1).max(instructions.start) }
    }

    /// The source line of `point`, then the lines that it was inlined at or called from.
    pub fn source(&self, point: Point) -> Vec<SourceLine> {
        let chain = std::iter::once(self.instruction(point)).chain(self.calls(point.block));
        chain.filter_map(|instruction| instruction.source.as_deref()).flatten().cloned().collect()
    }

    /// The calls that led to `block`, innermost first.
    pub fn calls(&self, block: BlockId) -> impl Iterator<Item = &'m Instruction> + '_ {
        self.contexts.calls(self[block].frame)
    }

    /// The predecessors of `block` other than those that close a loop.
    pub fn entries(&self, block: BlockId) -> impl Iterator<Item = BlockId> + '_ {
        self[block].predecessors.iter().copied().filter(move |&from| from < block)
    }

    /// The blocks that jump back to `header`.
    pub fn latches(&self, header: BlockId) -> impl Iterator<Item = BlockId> + '_ {
        self[header].predecessors.iter().copied().filter(move |&from| from >= header)
    }

    /// Whether `from` leads to `to` without going round a loop.
    pub fn leads_to(&self, from: Point, to: Point) -> bool {
        if from.block >= to.block {
            return from.block == to.block && from.instruction < to.instruction;
        }
        let index = from.block.index();
        self.dominates(from.block, to.block) || self.ancestors(to.block)[index / 64] >> (index % 64) & 1 != 0
    }

    /// A bit for each block up to `block` that leads to it without going round a loop.
    fn ancestors(&self, block: BlockId) -> &[u64] {
        self.ancestors[block.index()].get_or_init(|| {
            let (mut bits, mut pending) = (vec![0u64; block.index() / 64 + 1], vec![block]);
            while let Some(block) = pending.pop() {
                let (word, bit) = (&mut bits[block.index() / 64], 1 << (block.index() % 64));
                if *word & bit == 0 {
                    *word |= bit;
                    pending.extend(self.entries(block));
                }
            }
            bits.into()
        })
    }

    /// Whether every path to `later` passes `earlier` first.
    pub fn always_precedes(&self, earlier: Point, later: Point) -> bool {
        earlier < later && self.dominates(earlier.block, later.block)
    }
}
