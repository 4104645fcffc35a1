//! The state of a launch, block barriers, and the order in which warps take turns.

use super::execute::{Executor, Stop};
use super::flow::{Flow, Wait};
use super::memory::Words;
use super::program::Program;
use super::record::{Recorder, Site, WarpId};
use super::value::Registers;
use super::{BlockOrder, Interleaving, Lanes};
use crate::ir::{BarrierReduction, Reconvergence, WARP_SIZE};

pub const BARRIERS: usize = 16;
/// Blocks run at once as far as they would on a large card. Each has an L1 cache of its own.
const MULTIPROCESSORS: u64 = 132;
const THREADS_PER_MULTIPROCESSOR: u64 = 2048;
const BLOCKS_PER_MULTIPROCESSOR: u64 = 32;
const CYCLES_PER_ROUND: u64 = 100;
const COARSE_TURNS: u32 = 251;

#[derive(Clone)]
pub struct Machine {
    pub global: Words,
    /// Those that have started and not finished.
    pub blocks: Vec<Block>,
    pub started_blocks: u64,
    rounds: u64,
    clock: u64,
    random: u64,
}

#[derive(Clone)]
pub struct Block {
    pub common: Common,
    pub warps: Vec<Warp>,
}

/// What the warps of a block share.
#[derive(Clone, Default)]
pub struct Common {
    pub shared: Words,
    pub cache: Words,
    pub barriers: [Barrier; BARRIERS],
    /// Whether a warp arrived or lanes exited during this turn.
    pub unsettled: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Barrier {
    pub arrived_warps: u32,
    /// `None` is every warp that has not exited.
    pub expected_warps: Option<u32>,
    pub reduction: Option<BarrierReduction>,
    pub voters: u32,
    pub votes: u32,
}

#[derive(Clone)]
pub struct Warp {
    pub id: WarpId,
    pub flow: Flow,
    pub registers: Registers,
    /// The lanes' words are interleaved.
    pub local: Words,
    /// By barrier: lanes that have arrived while their warp has not yet been counted.
    pub arrivals: [Lanes; BARRIERS],
    pub barrier_result: u32,
}

/// Why a run cannot go on, and where.
pub struct Halt {
    pub stop: Stop,
    pub site: Site,
}

impl Machine {
    pub fn new(program: &Program, global: Words, seed: u64) -> Machine {
        let mut machine =
            Machine { global, blocks: Vec::new(), started_blocks: 0, rounds: 0, clock: 0, random: seed };
        machine.start_blocks(program);
        machine
    }

    fn start_blocks(&mut self, program: &Program) {
        let threads = program.shape.block.count().next_multiple_of(WARP_SIZE as u64);
        let room =
            MULTIPROCESSORS * (THREADS_PER_MULTIPROCESSOR / threads).clamp(1, BLOCKS_PER_MULTIPROCESSOR);
        let room = if program.block_order == BlockOrder::Together { room } else { 1 };
        while (self.blocks.len() as u64) < room && self.started_blocks < program.shape.grid.count() {
            let number = match program.block_order {
                BlockOrder::Falling => program.shape.grid.count() - 1 - self.started_blocks,
                BlockOrder::Together | BlockOrder::Rising => self.started_blocks,
            };
            self.blocks.push(Block::new(program, number));
            self.started_blocks += 1;
        }
    }

    pub fn warps(&self) -> impl Iterator<Item = &Warp> {
        self.blocks.iter().flat_map(|block| &block.warps)
    }

    pub fn is_stuck(&self) -> bool {
        self.warps().all(|warp| warp.flow.running().is_none())
    }

    /// Gives most warps a turn. Leaving some out keeps them from moving in step for ever.
    pub fn round<'a>(
        &mut self,
        program: &Program<'a>,
        recorder: &mut Recorder<'a>,
        interleaving: Interleaving,
    ) -> Result<(), Box<Halt>> {
        let turns = if interleaving == Interleaving::Coarse { COARSE_TURNS } else { 1 };
        for block in 0..self.blocks.len() {
            for warp in 0..self.blocks[block].warps.len() {
                self.random = self.random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
                if self.random >> 61 != 0 {
                    let clock = Some(self.clock);
                    self.blocks[block].run(warp, turns, |common, warp| {
                        let mut executor =
                            Executor { program, global: &mut self.global, common, warp, clock, recorder };
                        executor.turn().map_err(|stop| Box::new(Halt { stop, site: executor.running_site() }))
                    })?;
                }
            }
        }
        // Time speeds up as a run goes on, so that long time-outs expire within the budget.
        self.rounds += 1;
        self.clock += CYCLES_PER_ROUND + self.rounds / 256;
        self.blocks.retain(|block| block.live_warps() > 0);
        self.start_blocks(program);
        Ok(())
    }
}

impl Block {
    fn new(program: &Program, block: u64) -> Block {
        let threads = program.shape.block.count() as usize;
        let uses_tokens = program.kernel.reconvergence == Reconvergence::TokenStack;
        let warp = |index: usize| Warp {
            id: WarpId { block, warp: index as u32 },
            flow: Flow::new(Lanes::matching(|lane| index * WARP_SIZE + lane < threads), uses_tokens),
            registers: Registers::default(),
            local: Words::default(),
            arrivals: [Lanes::NONE; BARRIERS],
            barrier_result: 0,
        };
        Block { common: Common::default(), warps: (0..threads.div_ceil(WARP_SIZE)).map(warp).collect() }
    }

    pub fn live_warps(&self) -> u32 {
        self.warps.iter().filter(|warp| !warp.flow.live.is_empty()).count() as u32
    }

    /// Gives a warp up to `turns` turns.
    pub fn run<E>(
        &mut self,
        warp: usize,
        turns: u32,
        mut turn: impl FnMut(&mut Common, &mut Warp) -> Result<(), E>,
    ) -> Result<(), E> {
        for _ in 0..turns {
            if self.warps[warp].flow.running().is_none() {
                break;
            }
            turn(&mut self.common, &mut self.warps[warp])?;
            if std::mem::take(&mut self.common.unsettled) {
                (0..BARRIERS).for_each(|id| self.settle_barrier(warp, id));
            }
        }
        Ok(())
    }

    /// Counts a warp in: before Volta for any one lane, and from then on once all have come.
    fn settle_barrier(&mut self, warp: usize, id: usize) {
        let Warp { flow, arrivals, .. } = &mut self.warps[warp];
        if !arrivals[id].is_empty() && (flow.uses_tokens || (flow.live - arrivals[id]).is_empty()) {
            arrivals[id] = Lanes::NONE;
            self.common.barriers[id].arrived_warps += 1;
        }
        let Barrier { arrived_warps, expected_warps, reduction, voters, votes } = self.common.barriers[id];
        if arrived_warps == 0 || arrived_warps < expected_warps.unwrap_or_else(|| self.live_warps()) {
            return;
        }
        self.common.barriers[id] = Barrier::default();
        let wait = Wait::Barrier(id as u8);
        for warp in &mut self.warps {
            if warp.arrivals[id].is_empty() && warp.flow.paths.iter().any(|path| path.wait == wait) {
                warp.barrier_result = match reduction {
                    Some(BarrierReduction::Count) => votes,
                    Some(BarrierReduction::All) => u32::from(votes == voters),
                    Some(BarrierReduction::Any) => u32::from(votes > 0),
                    None => warp.barrier_result,
                };
                warp.flow.release(|path| path.wait == wait);
                warp.flow.settle();
            }
        }
    }
}
