//! Locks taken while another is held.

use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;
use rustc_hash::FxHashSet;

use super::paths::Facts;
use super::{Alias, Basis, EventId, Kernel, Lock, Samples, Scenario, Sources, Value, ValueId, Warp};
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
type Word = (u32, Option<u32>);

struct Pair {
    outer: EventId,
    inner: EventId,
    /// The conditions on the way that say something about the two addresses.
    conditions: Vec<(ValueId, bool)>,
}

impl<'f> Kernel<'f> {
    pub(super) fn find_nestings(&self) -> Vec<Nesting> {
        let pairs: Vec<_> = self
            .locks
            .iter()
            .flat_map(|lock| lock.inner.iter().filter_map(|(inner, facts)| self.pair(lock, *inner, facts)))
            .collect();
        let mut found: Vec<Nesting> = Vec::new();
        for &scenario in
            self.samples.scenarios.iter().filter(|scenario| !scenario.any_block && !pairs.is_empty())
        {
            let mut order = DiGraphMap::<Word, Nesting>::new();
            for pair in &pairs {
                for warp in self.ring_sample(scenario, pair) {
                    self.sample_pair(pair, &warp, &mut order);
                }
            }
            for nesting in faults(&order) {
                // Taking one lock twice explains the hang; the order then matters no more.
                if found.iter().all(|known| {
                    known.inner != nesting.inner
                        && known.rival.is_none_or(|rival| {
                            rival.1 != nesting.inner || nesting.fault == NestingFault::SameWord
                        })
                        || known.inner == nesting.inner && known.fault != nesting.fault
                }) {
                    found.push(nesting);
                }
            }
        }
        found
    }

    /// Nothing if the holder does not really wait there, or the structure of the data sets the order.
    fn pair(&self, lock: &Lock, inner: EventId, facts: &Facts) -> Option<Pair> {
        let (flow, outer) = (self.flow, self.acquire_of(lock));
        let wait = self.waits.iter().find(|wait| wait.acquire == Some(inner))?;
        let backs_off = wait.events(flow).iter().any(|event| lock.releases.contains(event));
        let is_same = flow.alias(flow.memory(outer), flow.memory(inner)) == Alias::Same;
        let leaves = |roots: &[ValueId]| -> FxHashSet<ValueId> {
            let parts = flow.values.closure(roots.iter().copied(), |_| true).into_iter();
            parts
                .filter(|&id| {
                    flow.values.inputs(id).next().is_none() && flow.values.as_constant(id).is_none()
                        || matches!(flow.values[id], Value::Bank(..))
                })
                .collect()
        };
        let sources = leaves(&[flow.memory(outer).address, flow.memory(inner).address]);
        let follows_link =
            sources.iter().any(|&id| matches!(flow.values[id], Value::Read(read, _) if read > outer));
        let is_gated = !is_same
            && self.locks.iter().any(|gate| {
                let address = flow.memory(self.acquire_of(gate)).address;
                let is_one_word =
                    !flow.depends_on(address, Sources::THREAD) && !flow.depends_on(address, Sources::BLOCK);
                is_one_word
                    && [outer, inner].iter().all(|event| gate.inner.iter().any(|held| held.0 == *event))
            });
        // A word that is taken again from another value is a state machine, not a lock taken twice.
        let is_transition = is_same && wait.open != self.wait_of(lock).open;
        if backs_off
            || follows_link && !is_same
            || is_gated
            || is_transition
            || inner == outer
            || !self.is_feasible(outer, facts)
        {
            return None;
        }
        let relevant = |&(id, _): &(ValueId, bool)| {
            !leaves(&[id]).is_disjoint(&sources)
                && !wait.slice.values.contains(&id)
                && !self.wait_of(lock).slice.values.contains(&id)
        };
        let conditions = flow.facts_at(inner).predicates(&flow.values).filter(relevant).collect();
        Some(Pair { outer, inner, conditions })
    }

    fn ring_sample(&self, scenario: Scenario, pair: &Pair) -> Vec<std::rc::Rc<Warp<'f>>> {
        let by_block = [pair.outer, pair.inner]
            .iter()
            .any(|&event| self.flow.depends_on(self.flow.memory(event).address, Sources::BLOCK));
        let mut scenario = scenario;
        scenario.grid = RING_GRID;
        let blocks: Vec<_> = if by_block && scenario.warps() <= 2 {
            (0..RING_GRID).collect()
        } else {
            Samples::blocks(scenario).chain([2]).collect()
        };
        let warps = blocks.into_iter().flat_map(|block| self.samples.block(scenario, block));
        warps.flat_map(|warp| warp.passes(self.flow[pair.outer].site.block)).collect()
    }

    fn sample_pair(&self, pair: &Pair, warp: &Warp, order: &mut DiGraphMap<Word, Nesting>) {
        let (holding, wanting) = (warp.at(pair.outer), warp.at(pair.inner));
        let agrees =
            |lane| pair.conditions.iter().all(|&(id, holds)| warp.value(id).holds().contains(lane) == holds);
        let word = |event, lane| {
            (
                warp.address(event).word(lane),
                (self.flow.memory(event).space == Space::Shared).then_some(warp.block),
            )
        };
        let is_retry = |lane| {
            wanting.detours(lane) > holding.detours(lane)
                && pair.conditions.is_empty()
                && wanting.basis > Basis::Data
        };
        for lane in
            (holding.together() & wanting.possible()).iter().filter(|&lane| agrees(lane) && !is_retry(lane))
        {
            let (held, wanted) = (word(pair.outer, lane), word(pair.inner, lane));
            let basis = warp.address(pair.outer).basis.max(warp.address(pair.inner).basis);
            let is_same = self.flow.memory(pair.outer).place == self.flow.memory(pair.inner).place;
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
fn faults(order: &DiGraphMap<Word, Nesting>) -> Vec<Nesting> {
    let mut faults: Vec<_> =
        order.all_edges().filter(|(held, wanted, _)| held == wanted).map(|edge| *edge.2).collect();
    for ring in tarjan_scc(order).into_iter().filter(|ring| ring.len() > 1) {
        let ring: FxHashSet<_> = ring.into_iter().collect();
        let on_ring = |edge: &(Word, Word, &Nesting)| {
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
