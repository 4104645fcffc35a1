//! The state of a launch, and the order in which warps take turns and work completes.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::asynchronous::{Completion, Delivery, Device};
use super::block::{self, Block, Warp};
use super::execute::{Executor, Peers, Stop};
use super::flow::Path;
use super::memory::Words;
use super::program::Program;
use super::record::{Position, Recorder};
use super::{Hold, Interleaving};

const CYCLES_PER_ROUND: u64 = 100;
const COARSE_TURNS: u32 = 251;
/// In rounds.
const REST_LENGTHS: [u64; 2] = [7, 97];
/// Rounds that asynchronous work takes.
const LATENCY: u64 = 3;
/// A warp whose tests have failed this often in a row counts as waiting, and gets few turns.
const MISSES_OF_A_WAIT: u8 = 3;
const ROUNDS_BETWEEN_RETRIES: u64 = 64;
/// After this many rounds in which nothing synchronises, the warps that still run count as waiting too.
const QUIET_ROUNDS: u64 = 2_000;

#[derive(Clone)]
pub struct Machine {
    pub global: Words,
    /// The clusters that have started and not finished, each with its blocks by rank.
    pub blocks: Vec<Block>,
    pub device: Device,
    /// Until nothing else can move.
    hold: Option<Hold>,
    /// [`Device::syncs`] when it last changed, and the round of that.
    last_sync: (u64, u64),
    /// Whether every warp waits, and nothing is under way that could change that.
    pub is_quiet: bool,
    clock: u64,
    random: u64,
    seed: u64,
}

/// Why a run cannot go on, and where.
pub struct Halt {
    pub stop: Stop,
    pub site: Position,
}

impl Machine {
    pub fn new(program: &Program, global: Words, seed: u64, hold: Option<Hold>) -> Machine {
        let (blocks, device) = Default::default();
        let mut machine = Machine {
            global,
            blocks,
            device,
            hold,
            last_sync: (0, 0),
            is_quiet: false,
            clock: 0,
            random: seed,
            seed,
        };
        machine.start_blocks(program);
        machine
    }

    fn start_blocks(&mut self, program: &Program) {
        let size = program.cluster.count();
        while (self.blocks.is_empty() || self.blocks.len() as u64 + size <= program.resident_blocks)
            && let Some(first) = program.next_cluster(&mut self.device.started_blocks)
        {
            let block = |rank| Block::new(program, program.block_at_rank(first, rank), rank);
            self.blocks.extend((0..size as u32).map(block));
        }
    }

    pub fn warps(&self) -> impl Iterator<Item = &Warp> {
        self.blocks.iter().flat_map(|block| &block.warps)
    }

    pub fn is_stuck(&self, program: &Program) -> bool {
        self.warps().all(|warp| warp.flow.running().is_none()) && !self.has_more_to_come(program)
    }

    /// Whether it has mbarriers, and has just synchronised.
    pub fn is_pipelining(&self) -> bool {
        self.device.rounds < self.last_sync.1 + ROUNDS_BETWEEN_RETRIES
            && self.blocks.iter().any(|block| !block.common.mbarriers.is_empty())
    }

    /// Whether something will happen even if no warp does anything new.
    pub fn has_more_to_come(&self, program: &Program) -> bool {
        matches!(self.hold, Some(Hold::Warp { .. }))
            || self.device.in_flight.iter().any(|it| self.can_land(program, it))
    }

    /// Gives most warps a turn. Leaving some out keeps them from moving in step for ever.
    pub fn round<'a>(
        &mut self,
        program: &Program<'a>,
        recorder: &mut Recorder<'a>,
        interleaving: Interleaving,
    ) -> Result<(), Box<Halt>> {
        let turns = if interleaving == Interleaving::Coarse { COARSE_TURNS } else { 1 };
        let retries = self.is_quiet || self.device.rounds.is_multiple_of(ROUNDS_BETWEEN_RETRIES);
        for block in 0..self.blocks.len() {
            for warp in 0..self.blocks[block].warps.len() {
                self.random = self.random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
                let rests =
                    interleaving == Interleaving::Uneven && self.rests(self.blocks[block].warps[warp].id);
                for turn in 0..if self.random >> 61 != 0 && !rests { turns } else { 0 } {
                    if !self.may_run(block, warp, retries && turn == 0) {
                        break;
                    }
                    self.turn(program, recorder, (block, warp), Some(self.clock), |executor| {
                        executor.turn().map_err(|stop| Box::new(Halt { stop, site: executor.running_site() }))
                    })?;
                }
            }
        }
        // Time speeds up as a run goes on, so that long time-outs expire within the budget.
        self.device.rounds += 1;
        self.clock += (CYCLES_PER_ROUND + self.device.rounds / 256) * u64::from(turns);
        self.complete_work(program, recorder)?;
        self.retire_clusters(program);
        self.start_blocks(program);
        Ok(())
    }

    /// Whether a warp sits this round out. Long and short rests fall together by chance.
    fn rests(&self, warp: super::WarpId) -> bool {
        let mixed =
            |length: u64| FxBuildHasher.hash_one((self.seed, warp, self.device.rounds / length, length));
        REST_LENGTHS.iter().any(|&length| mixed(length).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 62 == 0)
    }

    /// With `retries`, a warp runs even though nothing has changed since its tests failed.
    #[inline]
    fn may_run(&self, block: usize, warp: usize, retries: bool) -> bool {
        let (common, warp) = (&self.blocks[block].common, &self.blocks[block].warps[warp]);
        let is_held =
            matches!(self.hold, Some(Hold::Warp { warp: id, after }) if id == warp.id && warp.syncs >= after);
        let waits = || {
            warp.misses >= MISSES_OF_A_WAIT
                && warp.changes_seen == Some(common.changes)
                && warp.flow.paths.iter().filter(|path| Path::is_ready(path)).count() == 1
        };
        warp.flow.running().is_some() && !is_held && (retries || !waits())
    }

    /// Lets `act` work as one warp, and then opens the barriers that it has completed.
    #[inline]
    pub fn turn<'a, E>(
        &mut self,
        program: &Program<'a>,
        recorder: &mut Recorder<'a>,
        (block, warp): (usize, usize),
        clock: Option<u64>,
        act: impl FnOnce(&mut Executor<'_, 'a>) -> Result<(), E>,
    ) -> Result<(), E> {
        let rank = self.blocks[block].common.rank as usize;
        let cluster = &mut self.blocks[block - rank..][..program.cluster.count() as usize];
        let (lower, rest) = cluster.split_at_mut(rank);
        let (own, higher) = rest.split_first_mut().expect("a block is part of its cluster");
        act(&mut Executor {
            program,
            global: &mut self.global,
            device: &mut self.device,
            peers: Peers { lower, higher },
            common: &mut own.common,
            warp: &mut own.warps[warp],
            clock,
            recorder,
            started_at: None,
        })?;
        if std::mem::take(&mut own.common.unsettled) {
            own.settle_barriers(warp, recorder);
            block::settle_cluster(cluster, recorder);
        }
        Ok(())
    }

    fn position_of(&self, block: u64) -> Option<usize> {
        self.blocks.iter().position(|it| it.number() == block)
    }

    /// A tensor copy can land once its barrier lacks nothing but bytes.
    fn can_land(&self, program: &Program, completion: &Completion) -> bool {
        let state = || {
            let block = &self.blocks[self.position_of(completion.barrier.block)?];
            block.common.mbarrier(program.mbarrier_layout, completion.barrier.address)
        };
        !completion.is_tensor_copy() || state().is_some_and(|state| state.pending == 0 && state.bytes > 0)
    }

    fn is_late(&self, completion: &Completion) -> bool {
        match self.hold {
            _ if completion.is_tensor_copy() => true,
            Some(Hold::Completions) => true,
            Some(Hold::Completion(number)) => {
                number == completion.number && matches!(completion.delivery, Delivery::Bytes { .. })
            }
            _ => false,
        }
    }

    /// Lands what is due. What is late or held moves only when nothing else can, one thing at a time.
    fn complete_work<'a>(
        &mut self,
        program: &Program<'a>,
        recorder: &mut Recorder<'a>,
    ) -> Result<(), Box<Halt>> {
        let rounds = self.device.rounds;
        while let Some(due) =
            self.device.in_flight.iter().position(|it| !self.is_late(it) && it.round + LATENCY <= rounds)
        {
            self.land(program, recorder, due)?;
        }
        if self.last_sync.0 != self.device.syncs {
            self.last_sync = (self.device.syncs, rounds);
        }
        let runs = |(index, block): (usize, &Block)| {
            (0..block.warps.len()).any(|warp| self.may_run(index, warp, false))
        };
        let all_wait = !self.blocks.iter().enumerate().any(runs);
        self.is_quiet = false;
        if !all_wait && rounds < self.last_sync.1 + QUIET_ROUNDS
            || self.device.in_flight.iter().any(|it| !self.is_late(it))
        {
            return Ok(());
        }
        let ready = self.device.in_flight.iter().enumerate().filter(|(_, it)| self.can_land(program, it));
        // Bytes that are known go first, so that the tensor copies of their phase get the rest.
        match ready.min_by_key(|(_, it)| it.is_tensor_copy()) {
            Some((position, Completion { barrier, delivery: Delivery::Tensor { .. }, .. })) => {
                let (barrier, mut next) = (*barrier, Some(position));
                while let Some(position) = next {
                    self.land(program, recorder, position)?;
                    next = self.device.in_flight.iter().position(|it| it.barrier == barrier);
                }
            }
            Some((position, _)) => self.land(program, recorder, position)?,
            None => {
                self.is_quiet = self.hold.take_if(|it| matches!(it, Hold::Warp { .. })).is_none() && all_wait
            }
        }
        Ok(())
    }

    fn land<'a>(
        &mut self,
        program: &Program<'a>,
        recorder: &mut Recorder<'a>,
        position: usize,
    ) -> Result<(), Box<Halt>> {
        let completion = self.device.in_flight.remove(position);
        let sharers =
            1 + self.device.in_flight.iter().filter(|it| it.barrier == completion.barrier).count() as u32;
        let site = completion.site.clone();
        let Some(block) = self.position_of(site.warp.block) else { return Ok(()) };
        self.turn(program, recorder, (block, site.warp.warp as usize), None, |executor| {
            executor.land(completion, sharers)
        })
        .map_err(|stop| Box::new(Halt { stop, site }))
    }

    fn retire_clusters(&mut self, program: &Program) {
        let has_ended = |cluster: &[Block]| cluster.iter().all(|block| block.live_warps() == 0);
        let size = program.cluster.count() as usize;
        if !self.blocks.chunks(size).any(has_ended) {
            return;
        }
        let ended: Vec<bool> = self.blocks.chunks(size).map(has_ended).collect();
        let mut ended = ended.into_iter().flat_map(|ended| std::iter::repeat_n(ended, size));
        self.blocks.retain(|_| ended.next() == Some(false));
        let blocks = &self.blocks;
        self.device.in_flight.retain(|it| blocks.iter().any(|block| block.number() == it.site.warp.block));
    }
}
