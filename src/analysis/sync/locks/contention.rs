//! Who competes for a word.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use crate::analysis::{Basis, EventId, Kernel, Lock, Memory, Warp};
use crate::ir::{Lanes, Space};

/// Copies of one access that are looked at.
const MAX_COPIES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rivals {
    /// Lanes of one warp want the same word in any ordinary launch.
    Always,
    /// They do for some data or parameters.
    ForSomeData,
    /// They do in a block whose rows are shorter than a warp.
    InNarrowBlocks,
    /// Each lane has a word of its own, but another warp wants several of the same.
    OtherWarps,
}

pub struct Contention<'f> {
    pub rivals: Rivals,
    pub warp: Rc<Warp<'f>>,
    pub lanes: Lanes,
}

fn by_address(warp: &Warp, access: EventId) -> BTreeMap<u32, Lanes> {
    let mut groups = BTreeMap::<u32, Lanes>::new();
    let lanes = warp.acting(access);
    if !lanes.is_empty() {
        let address = warp.address(access);
        lanes.iter().for_each(|lane| groups.entry(address.word(lane)).or_default().0 |= 1 << lane);
    }
    groups
}

impl<'f> Kernel<'f> {
    /// How lanes that are at `access` together can come to wait for each other.
    pub fn contention(&self, access: EventId) -> Option<Contention<'f>> {
        self.contention_at(access).or_else(|| self.contention_at(self.first_attempt(access)?))
    }

    /// The copy of `access` that stands before its loop, if the first try is peeled off. The lane that
    /// wins there never comes to the loop.
    fn first_attempt(&self, access: EventId) -> Option<EventId> {
        let (flow, cfg, retry) = (self.flow, &self.flow.cfg, self.flow.memory(access));
        let header = cfg.loop_of(flow[access].point.block)?;
        let mut before = cfg.dominators(header).skip(1).flat_map(|block| flow.events_in(block).rev());
        let (id, event) = before.find(|(_, event)| event.memory().is_some_and(Memory::writes))?;
        let is_copy = flow.memory(id).place == retry.place && flow.memory(id).operation == retry.operation;
        (is_copy && cfg.loop_of(event.point.block) == cfg.loops_around(header).nth(1)).then_some(id)
    }

    fn contention_at(&self, access: EventId) -> Option<Contention<'f>> {
        let block = self.flow[access].point.block;
        let collision = self.samples.all().flat_map(|warp| warp.passes(block)).find_map(|warp| {
            let lanes = by_address(&warp, access).into_values().max_by_key(|lanes| lanes.count())?;
            (lanes.count() > 1).then_some((warp, lanes))
        });
        let Some((warp, lanes)) = collision else { return self.contention_between_warps(access) };
        let address = warp.value_in(self.flow.memory(access).address, block);
        let basis = address.basis.max(warp.at(access).basis);
        let rivals = match basis {
            Basis::Exact | Basis::Launch if warp.scenario.ordinary => Rivals::Always,
            Basis::Exact | Basis::Launch
                if warp.scenario.shape[0] < 32 && warp.scenario.threads() > warp.scenario.shape[0] =>
            {
                Rivals::InNarrowBlocks
            }
            _ => Rivals::ForSomeData,
        };
        Some(Contention { rivals, warp, lanes })
    }

    /// Winners wait for the losers of their own warp while holding what the other warp's losers want.
    fn contention_between_warps(&self, access: EventId) -> Option<Contention<'f>> {
        let scenario = self.samples.scenarios[0];
        let is_shared = self.flow.memory(access).space == Space::Shared;
        let warps: Vec<_> =
            self.samples.launch(scenario).map(|warp| (by_address(&warp, access), warp)).collect();
        warps.iter().find_map(|(ours, warp)| {
            // Other pairs would overlap merely because the sample's block is larger than the real one.
            let is_comparable = |other: &Warp| {
                (other.block == warp.block) != (other.index == warp.index)
                    && (other.block == warp.block || !is_shared)
            };
            warps.iter().filter(|(_, other)| is_comparable(other)).find_map(|(theirs, _)| {
                let common = ours.iter().filter(|(address, _)| theirs.contains_key(address));
                let lanes: Lanes = common.map(|(_, lanes)| *lanes).collect();
                (lanes.count() > 1).then(|| Contention {
                    rivals: Rivals::OtherWarps,
                    warp: warp.clone(),
                    lanes,
                })
            })
        })
    }

    /// Whether a holder comes to a sync, and so waits for lanes that may themselves be waiting for a word.
    pub fn may_sync_with_a_rival(&self, lock: &Lock) -> bool {
        !lock.syncs.is_empty()
            && self.samples.block(self.samples.scenarios[0], 0).any(|warp| {
                let passes = warp.passes(self.flow[lock.acquire].point.block);
                passes.map(|pass| pass.at(lock.acquire).together()).collect::<Lanes>().count() > 1
            })
    }

    /// Whether two threads of one block want the same word, and for certain.
    pub fn is_contended_in_block(&self, access: EventId) -> Option<bool> {
        self.samples.scenarios.iter().find_map(|&scenario| {
            let mut counts = BTreeMap::<u32, u32>::new();
            let mut basis = Basis::Exact;
            for warp in self.samples.block(scenario, 0) {
                by_address(&warp, access)
                    .into_iter()
                    .for_each(|(address, lanes)| *counts.entry(address).or_default() += lanes.count());
                basis = basis.max(warp.at(access).basis).max(warp.address(access).basis);
            }
            counts.values().any(|&count| count > 1).then_some(scenario.ordinary && basis <= Basis::Launch)
        })
    }

    /// Whether more than one thread comes to `access` for one word.
    pub fn is_wanted_twice(&self, access: EventId) -> bool {
        self.is_contended_in_block(access).is_some() || self.is_shared_by_blocks(access)
    }

    /// Whether the same warp of two blocks touches one word, in an ordinary launch.
    pub fn is_shared_by_blocks(&self, access: EventId) -> bool {
        let (scenario, memory) = (self.samples.scenarios[0], self.flow.memory(access));
        if matches!(memory.space, Space::Shared | Space::Local) || self.samples.geometry.has_one_block() {
            return false;
        }
        (0..scenario.warps()).any(|index| {
            let [ours, theirs] = [0, 1].map(|block| self.samples.warp(scenario, block, index));
            let has_same_way = ours.at(access).sampled().is_empty() == theirs.at(access).sampled().is_empty();
            let theirs = by_address(&theirs, access);
            has_same_way && by_address(&ours, access).keys().any(|address| theirs.contains_key(address))
        }) || self.is_shared_by_roles(access)
    }

    /// The same where blocks have different roles, each with its own copy of the code.
    fn is_shared_by_roles(&self, access: EventId) -> bool {
        let (flow, scenario, memory) = (self.flow, self.samples.scenarios[0], self.flow.memory(access));
        let is_copy = |&other: &EventId| {
            other != access
                && flow.memory(other).place == memory.place
                && flow.memory(other).operation == memory.operation
        };
        let words = |event, block| -> BTreeSet<u32> {
            let arriving =
                self.samples.block(scenario, block).filter(|warp| !warp.at(event).sampled().is_empty());
            arriving.flat_map(|warp| by_address(&warp, event).into_keys()).collect()
        };
        let mut copies = flow.writes_meeting(memory).filter(is_copy).take(MAX_COPIES);
        copies.any(|copy| {
            [(0, 1), (1, 0)]
                .into_iter()
                .any(|(ours, theirs)| !words(access, ours).is_disjoint(&words(copy, theirs)))
        })
    }
}
