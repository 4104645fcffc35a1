//! Locks taken while another is held.

use std::rc::Rc;

use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;
use rustc_hash::FxHashSet;

use crate::analysis::values::paths::Facts;
use crate::analysis::{
    Alias, Basis, EventId, Kernel, Lock, Samples, Scenario, Sources, Value, ValueId, Warp,
};
use crate::cfg::BlockId;
use crate::ir::Space;

/// Blocks sampled where the order depends on the block: a ring closes only if all of it is seen.
const RING_GRID: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NestingFault {
    /// The second lock is the first.
    SameWord,
    /// Threads hold and want in a ring.
    Cycle,
}

#[derive(Clone, Copy, Debug)]
pub struct Nesting {
    pub fault: NestingFault,
    pub outer: EventId,
    pub inner: EventId,
    /// A thread that does so, and its block.
    pub thread: (u32, u32),
    /// For a cycle, the thread that holds what this one wants, and where that one waits.
    pub rival: Option<((u32, u32), EventId)>,
    pub is_certain: bool,
}

/// A word, with the block that owns it if it is in shared memory.
type LockAddress = (u32, Option<u32>);

struct Pair {
    outer: EventId,
    inner: EventId,
    /// The conditions on the way that say something about the two addresses.
    conditions: Vec<(ValueId, bool)>,
    /// The loop that goes round between the two.
    round: Option<BlockId>,
}

impl<'f> Kernel<'f> {
    pub fn find_nestings(&self) -> Vec<Nesting> {
        let pairs: Vec<_> = self
            .locks
            .iter()
            .flat_map(|lock| {
                lock.inner.iter().filter_map(|(inner, facts)| self.pair(lock, &self.locks[*inner], facts))
            })
            .chain(self.locks.iter().filter_map(|lock| self.pair_of_passes(lock)))
            .collect();
        let mut found: Vec<Nesting> = Vec::new();
        for &scenario in
            self.samples.scenarios.iter().filter(|scenario| !scenario.any_block && !pairs.is_empty())
        {
            let mut order = DiGraphMap::<LockAddress, Nesting>::new();
            for pair in &pairs {
                for warp in self.ring_sample(scenario, pair) {
                    self.sample_pair(pair, &warp, &mut order);
                }
            }
            for nesting in faults(&order) {
                let names = |known: &Nesting, event| {
                    known.inner == event || known.rival.is_some_and(|rival| rival.1 == event)
                };
                if !found.iter().any(|known| known.fault == nesting.fault && names(known, nesting.inner)) {
                    found.push(nesting);
                }
            }
        }
        found
    }

    /// Nothing if the holder does not really wait there, or the structure of the data sets the order.
    fn pair(&self, held: &Lock, wanted: &Lock, facts: &Facts) -> Option<Pair> {
        let (flow, outer, inner) = (self.flow, held.acquire, wanted.acquire);
        let waits = [held, wanted].map(|lock| self.wait_of(lock));
        let sources = self.unknowns([outer, inner].map(|event| flow.memory(event).address));
        let backs_off = waits[1].events(flow).iter().any(|event| held.releases.contains(event));
        let is_ordered = match flow.alias(flow.memory(outer), flow.memory(inner)) {
            // A word that is taken again from another value is a state machine, and coming round past a release is a leak.
            Alias::Same if inner == outer => !self.is_taken_twice(held),
            Alias::Same => {
                waits[0].acquire.is_some() && waits[0].open != waits[1].open || self.is_reentrant(wanted)
            }
            _ => {
                self.is_gated([outer, inner])
                    || sources
                        .iter()
                        .any(|&id| matches!(flow.values[id], Value::Read(link, _) if link > outer))
            }
        };
        if backs_off || is_ordered || !self.is_feasible(outer, facts) {
            return None;
        }
        let is_relevant = |&(id, _): &(ValueId, bool)| {
            !self.unknowns([id]).is_disjoint(&sources)
                && waits.iter().all(|wait| !wait.slice.values.contains(&id))
        };
        let conditions = flow.facts_at(inner).predicates(&flow.values).filter(is_relevant).collect();
        Some(Pair { outer, inner, conditions, round: None })
    }

    /// A loop that takes one lock after another, unless data that may be sorted gives their order.
    fn pair_of_passes(&self, lock: &Lock) -> Option<Pair> {
        let (acquire, round) = (lock.acquire, lock.gathers_in);
        let is_computed = !self.flow.depends_on(self.flow.memory(acquire).address, Sources::MEMORY);
        (round.is_some() && is_computed && !self.is_gated([acquire; 2])).then_some(Pair {
            outer: acquire,
            inner: acquire,
            conditions: Vec::new(),
            round,
        })
    }

    /// The ids, parameters and loads that `roots` are computed from.
    fn unknowns(&self, roots: impl IntoIterator<Item = ValueId>) -> FxHashSet<ValueId> {
        let values = &self.flow.values;
        let is_unknown = |&id: &ValueId| {
            matches!(values[id], Value::Special(_) | Value::Bank(..) | Value::Read(..) | Value::Argument(_))
        };
        values.closure(roots, |_| true).into_iter().filter(is_unknown).collect()
    }

    /// Whether both are taken under a third lock that is one word for the whole grid.
    fn is_gated(&self, acquires: [EventId; 2]) -> bool {
        self.locks.iter().any(|gate| {
            let address = self.flow.memory(gate.acquire).address;
            let is_one_word = [Sources::THREAD, Sources::BLOCK]
                .iter()
                .all(|&source| !self.flow.depends_on(address, source));
            is_one_word
                && acquires
                    .iter()
                    .all(|&event| gate.inner.iter().any(|inner| self.locks[inner.0].acquire == event))
        })
    }

    fn ring_sample(&self, scenario: Scenario, pair: &Pair) -> Vec<Rc<Warp<'f>>> {
        let by_block = [pair.outer, pair.inner]
            .iter()
            .any(|&event| self.flow.depends_on(self.flow.memory(event).address, Sources::BLOCK));
        let mut scenario = scenario;
        if self.samples.geometry.grid.is_none() {
            scenario.grid = RING_GRID;
        }
        let blocks: Vec<_> = if by_block && scenario.warps() <= 2 {
            (0..scenario.grid.min(RING_GRID)).collect()
        } else {
            Samples::blocks(scenario).chain((scenario.grid > 3).then_some(2)).collect()
        };
        let warps = blocks.into_iter().flat_map(|block| self.samples.block(scenario, block));
        warps.flat_map(|warp| warp.passes(self.flow[pair.outer].point.block)).collect()
    }

    fn sample_pair(&self, pair: &Pair, warp: &Rc<Warp<'f>>, order: &mut DiGraphMap<LockAddress, Nesting>) {
        let later = &pair.round.map_or_else(|| warp.clone(), |header| warp.next_pass(header));
        let (holding, wanting) = (warp.at(pair.outer), later.at(pair.inner));
        let wanting_lanes = if pair.round.is_some() { wanting.sampled() } else { wanting.possible() };
        let agrees =
            |lane| pair.conditions.iter().all(|&(id, holds)| warp.value(id).holds().has(lane) == holds);
        let word = |warp: &Warp, event, lane| {
            (
                warp.address(event).word(lane),
                (self.flow.memory(event).space == Space::Shared).then_some(warp.block),
            )
        };

        for lane in (holding.together() & wanting_lanes).iter().filter(|&lane| agrees(lane)) {
            let (held, wanted) = (word(warp, pair.outer, lane), word(later, pair.inner, lane));
            if pair.round.is_some() && held == wanted {
                continue;
            }
            let basis = warp.address(pair.outer).basis.max(warp.address(pair.inner).basis);
            let is_same = pair.round.is_none()
                && self.flow.memory(pair.outer).place == self.flow.memory(pair.inner).place;
            let nesting = Nesting {
                fault: if held == wanted { NestingFault::SameWord } else { NestingFault::Cycle },
                outer: pair.outer,
                inner: pair.inner,
                thread: (warp.first_thread() + lane as u32, warp.block),
                rival: None,
                is_certain: wanting.detours(lane) == 0
                    && (is_same || warp.scenario.ordinary && basis <= Basis::Launch),
            };
            if !order.contains_edge(held, wanted) {
                order.add_edge(held, wanted, nesting);
            }
        }
    }
}

/// The edges that lie on a cycle of "holds this, wants that".
fn faults(order: &DiGraphMap<LockAddress, Nesting>) -> Vec<Nesting> {
    let mut faults: Vec<_> =
        order.all_edges().filter(|(held, wanted, _)| held == wanted).map(|edge| *edge.2).collect();
    for ring in tarjan_scc(order).into_iter().filter(|ring| ring.len() > 1) {
        let ring: FxHashSet<_> = ring.into_iter().collect();
        let on_ring = |edge: &(LockAddress, LockAddress, &Nesting)| {
            edge.0 != edge.1 && ring.contains(&edge.0) && ring.contains(&edge.1)
        };
        let first = order.all_edges().find(on_ring);
        faults.extend(first.and_then(|(_, wanted, nesting)| {
            let rival = order.edges(wanted).find(on_ring)?.2;
            Some(Nesting {
                rival: Some((rival.thread, rival.inner)),
                is_certain: nesting.is_certain && rival.is_certain,
                ..*nesting
            })
        }));
    }
    faults
}
