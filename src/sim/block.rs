//! The state of a block, and the barriers at which its warps and its cluster meet.

use std::collections::BTreeSet;

use super::Lanes;
use super::flow::{Flow, Wait};
use super::log::{self, Act};
use super::mbarrier::{Layout, Mbarrier};
use super::memory::Words;
use super::program::Program;
use super::record::{Position, Recorder, WarpId};
use super::value::Registers;
use crate::ir::{BarrierReduction, Reconvergence, WARP_SIZE};

pub const NAMED_BARRIERS: usize = 16;
/// The number under which lanes wait at the barrier of their cluster.
pub const CLUSTER_BARRIER: u8 = NAMED_BARRIERS as u8;
const CLUSTER: usize = NAMED_BARRIERS;
/// The numbers from this one are those of the warpgroups.
pub const FIRST_WARPGROUP_BARRIER: u8 = CLUSTER_BARRIER + 1;
pub const WARPGROUP_WARPS: u32 = 4;
const BARRIERS: usize = FIRST_WARPGROUP_BARRIER as usize + 8;

#[derive(Clone)]
pub struct Block {
    pub common: Common,
    pub warps: Vec<Warp>,
}

/// What the warps of a block share.
#[derive(Clone, Default)]
pub struct Common {
    pub rank: u32,
    pub shared: Words,
    pub cache: Words,
    pub barriers: [Barrier; BARRIERS],
    /// The addresses that were initialised as mbarriers.
    pub mbarriers: BTreeSet<u64>,
    /// For each thread of one warp.
    pub spare_registers: u32,
    pub taken_columns: u32,
    /// How often something happened that a failed test may have been waiting for.
    pub changes: u64,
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
    /// By barrier: lanes that have arrived while their warp has not yet been counted; for the cluster's,
    /// those that have arrived in this phase.
    pub arrivals: [Lanes; BARRIERS],
    pub barrier_result: u32,
    /// For each thread, in a kernel that changes the number.
    pub held_registers: Option<u32>,
    /// Synchronising instructions that it has got past.
    pub syncs: u32,
    /// Tests that have failed since, and [`Common::changes`] at the last of them.
    pub misses: u8,
    pub changes_seen: Option<u64>,
}

impl Common {
    pub fn mbarrier(&self, layout: Layout, address: u64) -> Option<Mbarrier> {
        let (low, high) = self.shared.read(address).zip(self.shared.read(address + 4))?;
        Some(layout.read(u64::from(high) << 32 | u64::from(low)))
    }

    pub fn room_before_mbarrier(&self, address: u64) -> u64 {
        self.mbarriers.range(address..).next().map_or(u64::MAX, |next| next - address)
    }
}

impl Block {
    pub fn new(program: &Program, block: u64, rank: u32) -> Block {
        let threads = program.shape.block.count() as usize;
        let uses_tokens = program.kernel.reconvergence == Reconvergence::TokenStack;
        let warp = |index: usize| Warp {
            id: WarpId { block, warp: index as u32 },
            flow: Flow::new(Lanes::matching(|lane| index * WARP_SIZE + lane < threads), uses_tokens),
            registers: Registers::default(),
            local: Words::default(),
            arrivals: [Lanes::NONE; BARRIERS],
            barrier_result: 0,
            held_registers: program.pooled_registers,
            syncs: 0,
            misses: 0,
            changes_seen: None,
        };
        let mut common = Common { rank, ..Common::default() };
        // The driver's prologue. The first of a pair starts on the parity that lets its first wait through.
        if let Some(address) = program.kernel.attributes.allocation_barrier.map(u64::from) {
            let bits = Layout::Hopper.write(Mbarrier { expected: 1, pending: 1, ..Mbarrier::default() });
            for (offset, word) in [(0, bits as u32), (4, (bits >> 32) as u32), (8, !rank & 1)] {
                common.shared.write((address & !3) + offset, Some(word));
            }
        }
        Block { common, warps: (0..threads.div_ceil(WARP_SIZE)).map(warp).collect() }
    }

    pub fn number(&self) -> u64 {
        self.warps[0].id.block
    }

    pub fn live_warps(&self) -> u32 {
        self.warps.iter().filter(|warp| !warp.flow.live.is_empty()).count() as u32
    }

    pub fn settle_barriers(&mut self, warp: usize, recorder: &mut Recorder) {
        let own_group = usize::from(FIRST_WARPGROUP_BARRIER) + warp / WARPGROUP_WARPS as usize;
        (0..NAMED_BARRIERS).chain([own_group]).for_each(|id| self.settle_barrier(warp, id, recorder));
    }

    /// Counts a warp in: before Volta for any one lane, and from then on once all have come.
    fn settle_barrier(&mut self, warp: usize, id: usize, recorder: &mut Recorder) {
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
        let barrier = log::Barrier::Named { block: self.number(), id: id as u8 };
        self.warps[warp].log_completion(barrier, recorder);
        for warp in self.warps.iter_mut().filter(|warp| warp.arrivals[id].is_empty()) {
            if warp.release(id as u8, barrier, recorder) {
                warp.barrier_result = match reduction {
                    Some(BarrierReduction::Count) => votes,
                    Some(BarrierReduction::All) => u32::from(votes == voters),
                    Some(BarrierReduction::Any) => u32::from(votes > 0),
                    None => warp.barrier_result,
                };
            }
        }
    }
}

/// Of the warps of a cluster that have not exited: how many have arrived at its barrier, and how many there are.
pub fn cluster_arrivals(cluster: &[Block]) -> (u32, u32) {
    let live = cluster.iter().flat_map(|block| &block.warps).filter(|warp| !warp.flow.live.is_empty());
    live.fold((0, 0), |(arrived, all), warp| {
        (arrived + u32::from((warp.flow.live - warp.arrivals[CLUSTER]).is_empty()), all + 1)
    })
}

/// Ends the phase of the cluster's barrier once every thread has arrived or exited.
pub fn settle_cluster(cluster: &mut [Block], recorder: &mut Recorder) {
    let mut warps = cluster.iter().flat_map(|block| &block.warps);
    let Some(some) = warps.find(|warp| !warp.arrivals[CLUSTER].is_empty()) else { return };
    let (arrived, live) = cluster_arrivals(cluster);
    if arrived == live {
        let barrier = log::Barrier::Cluster { block: cluster[0].number() };
        some.log_completion(barrier, recorder);
        for warp in cluster.iter_mut().flat_map(|block| &mut block.warps) {
            warp.arrivals[CLUSTER] = Lanes::NONE;
            warp.release(CLUSTER_BARRIER, barrier, recorder);
        }
    }
}

impl Warp {
    fn log_completion(&self, barrier: log::Barrier, recorder: &mut Recorder) {
        if recorder.sync.is_some() {
            let site = Position::new(self, self.flow.paths.last().map_or(0, |path| path.pc), Lanes::NONE);
            recorder.log(site, self.syncs, Some(barrier), Act::Complete, None);
        }
    }

    /// Lets the lanes that wait at a barrier go on, and says whether there were any.
    fn release(&mut self, id: u8, barrier: log::Barrier, recorder: &mut Recorder) -> bool {
        let wait = Wait::Barrier(id);
        let Some(path) = self.flow.paths.iter().find(|path| path.wait == wait) else { return false };
        if recorder.sync.is_some() {
            let site = Position::new(self, path.pc, self.flow.lanes_where(|path| path.wait == wait));
            recorder.log(site, self.syncs, Some(barrier), Act::Pass { parity: None }, None);
        }
        self.flow.release(|path| path.wait == wait);
        self.flow.settle();
        true
    }
}
