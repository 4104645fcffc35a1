//! Locks: waits whose successful pass takes the word, and what the holder does until it gives it back.

use std::collections::BTreeSet;
use std::hash::Hash;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::values::paths::{Facts, Step};
use crate::analysis::{
    Action, Alias, Basis, EventId, Flow, Kernel, Memory, Operation, Sources, Value, ValueId, Wait,
};
use crate::cfg::{BlockId, Point};
use crate::ir::{AtomicOp, Coherence, Prim, Space};

#[derive(Debug)]
pub struct Lock {
    /// An index into [`Kernel::waits`].
    wait: usize,
    /// The access after which the thread holds the lock: its winning write, or the read that shows its ticket.
    pub acquire: EventId,
    /// The writes with which the holder gives the word back.
    pub releases: BTreeSet<EventId>,
    /// Those that it would come to after taking the word a second time.
    late_releases: BTreeSet<EventId>,
    /// Barriers and warp syncs that the holder comes to.
    pub syncs: BTreeSet<EventId>,
    /// The locks, by index, that the holder comes to, and what is known there.
    pub inner: Vec<(usize, Facts)>,
    /// The loop in whose next pass the holder takes another word with the same instruction.
    pub gathers_in: Option<BlockId>,
    /// Whether the holder touches anything that no wait looks at. If not, the word is a mere signal.
    guards_data: bool,
    /// The exits that the holder comes to, and what is known there.
    exits: Vec<(Point, Facts)>,
}

/// Every lock of a kernel, as seen from the holder of any.
#[derive(Default)]
pub struct LockIndex {
    by_acquire: FxHashMap<EventId, usize>,
    places: FxHashSet<ValueId>,
    /// The accesses that decide about some wait.
    deciding: FxHashSet<EventId>,
}

/// What an event means to a thread that holds a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    Releases,
    Continues,
}

/// Whether `wait` watches one word for the number that the thread drew from another.
fn waits_for_ticket(flow: &Flow, wait: &Wait) -> bool {
    let polled = flow.memory(wait.poll);
    let is_ticket = |id: ValueId| {
        let Value::Read(draw, _) = flow.values[id] else { return false };
        let counter = flow.memory(draw);
        matches!(counter.operation, Operation::Atomic { op: AtomicOp::Add | AtomicOp::Increment, .. })
            && counter.writes()
            && flow.alias(counter, polled) == Alias::Distinct
    };
    let has_ticket = |roots: Vec<ValueId>| flow.values.closure(roots, |_| true).into_iter().any(is_ticket);
    has_ticket(wait.slice.inputs.iter().copied().collect()) && !has_ticket(vec![polled.address])
}

impl Kernel<'_> {
    pub fn wait_of(&self, lock: &Lock) -> &Wait {
        &self.waits[lock.wait]
    }

    pub fn lock_at(&self, acquire: EventId) -> Option<&Lock> {
        self.lock_index.by_acquire.get(&acquire).map(|&index| &self.locks[index])
    }

    pub fn find_locks(&mut self) {
        for (index, wait) in self.waits.iter().enumerate() {
            self.lock_index.deciding.extend(&wait.slice.events);
            let acquire = wait.acquire.or_else(|| waits_for_ticket(self.flow, wait).then_some(wait.poll));
            if let Some(acquire) = acquire.filter(|acquire| !self.lock_index.by_acquire.contains_key(acquire))
            {
                self.lock_index.by_acquire.insert(acquire, self.locks.len());
                self.lock_index.places.insert(self.flow.memory(acquire).place);
                let (releases, late_releases, syncs, inner, gathers_in, guards_data, exits) =
                    Default::default();
                self.locks.push(Lock {
                    wait: index,
                    acquire,
                    releases,
                    late_releases,
                    syncs,
                    inner,
                    gathers_in,
                    guards_data,
                    exits,
                });
            }
        }
        self.locks = self.locks.iter().map(|lock| self.follow(lock)).collect();
    }

    fn follow(&self, lock: &Lock) -> Lock {
        let flow = self.flow;
        let [mut releases, mut late_releases, mut syncs] = [const { BTreeSet::new() }; 3];
        let (mut inner, mut exits) = (Vec::<(usize, Facts)>::new(), Vec::new());
        let (mut gathers, mut guards_data) = (false, false);
        // The state is whether the word was taken a second time: `lock; lock; unlock; unlock` leaks nothing.
        self.hold(lock, false, |step, is_retaken, has_moved, facts| match step {
            Step::Event(id) if self.meaning(lock, id, has_moved) == Holder::Releases => {
                if is_retaken { &mut late_releases } else { &mut releases }.insert(id);
                is_retaken.then_some(false)
            }
            Step::Event(id) if !has_moved && let Some(&other) = self.lock_index.by_acquire.get(&id) => {
                if !is_retaken && inner.iter().all(|known| known.0 != other) {
                    inner.push((other, facts.clone()));
                }
                Some(is_retaken || flow.memory(id).place == flow.memory(lock.acquire).place)
            }
            Step::Event(id) if flow[id].memory().is_some_and(Memory::is_visible) => {
                gathers |= id == lock.acquire;
                guards_data |= !self.lock_index.deciding.contains(&id);
                Some(is_retaken)
            }
            Step::Event(id) if matches!(flow[id].action, Action::WarpSync { .. } | Action::Barrier(_)) => {
                syncs.extend((!is_retaken).then_some(id));
                Some(is_retaken)
            }
            Step::Exit(block) => {
                exits.push((flow.cfg.last(block), facts.clone()));
                None
            }
            _ => Some(is_retaken),
        });
        let gathers_in =
            flow.cfg.loop_of(flow.values.home(flow.memory(lock.acquire).place)).filter(|_| gathers);
        Lock { releases, late_releases, syncs, inner, gathers_in, guards_data, exits, ..*lock }
    }

    /// Walks on from the acquire. `visit` also learns whether a loop has gone round since, so that
    /// the lock's address expression may name another word.
    fn hold<S: Copy + Eq + Hash>(
        &self,
        lock: &Lock,
        state: S,
        mut visit: impl FnMut(Step, S, bool, &Facts) -> Option<S>,
    ) {
        let home = self.flow.values.home(self.flow.memory(lock.acquire).place);
        let wait = self.wait_of(lock);
        // A ticket's turn may be tested only after the loop has gone round; to read it again is to have missed it.
        let start = (wait.acquire.is_none(), false, state);
        self.flow.walk(
            lock.acquire,
            wait.success.clone(),
            start,
            |step, (is_waiting, has_moved, state), facts| {
                let (is_waiting, has_moved) = match step {
                    Step::Event(id) if is_waiting && id == lock.acquire => return None,
                    Step::Edge(from, to) => (
                        is_waiting && self.flow.cfg.loop_contains(wait.slice.header, to),
                        has_moved || to <= from && to <= home,
                    ),
                    _ => (is_waiting, has_moved),
                };
                Some((is_waiting, has_moved, visit(step, state, has_moved, facts)?))
            },
        );
    }

    /// Shows `visit` each event of the critical section in order, up to and including the release.
    pub fn critical_section<S: Copy + Eq + Hash>(
        &self,
        lock: &Lock,
        state: S,
        mut visit: impl FnMut(EventId, Holder, S) -> S,
    ) {
        self.hold(lock, state, |step, state, has_moved, _| match step {
            Step::Event(id) => {
                let meaning = self.meaning(lock, id, has_moved);
                Some(visit(id, meaning, state)).filter(|_| meaning == Holder::Continues)
            }
            _ => Some(state),
        });
    }

    fn meaning(&self, lock: &Lock, event: EventId, has_moved: bool) -> Holder {
        let (flow, word) = (self.flow, self.flow.memory(lock.acquire));
        let is_release = flow[event].memory().is_some_and(|write| {
            write.writes()
                && write.operation != word.operation
                && match flow.alias(word, write) {
                    // Taking the word on from its held state is a step of a protocol, and ends this hold.
                    Alias::Same => self.lock_index.by_acquire.get(&event).is_none_or(|&other| {
                        self.wait_of(&self.locks[other]).open != self.wait_of(lock).open
                    }),
                    // The word may be spelt in another way, unless that spelling is another lock's.
                    Alias::Maybe if !has_moved => {
                        self.opens(lock, write) && !self.lock_index.places.contains(&write.place)
                    }
                    _ => has_moved && flow.may_meet(word, write) && self.opens(lock, write),
                }
        });
        if is_release { Holder::Releases } else { Holder::Continues }
    }

    /// Whether `write` looks like a release of such a lock, wherever it goes.
    fn opens(&self, lock: &Lock, write: &Memory) -> bool {
        let values = &self.flow.values;
        let is_ordered = write.is_atomic()
            || matches!(write.coherence, Coherence::Strong(_))
            || write.space == Space::Shared;
        let stores_open = write.operands().next().and_then(|id| values.as_constant(id))
            == Some(self.wait_of(lock).open as u32);
        let is_ticket = self.wait_of(lock).acquire.is_none();
        matches!(write.operation, Operation::Atomic { op: AtomicOp::And, .. })
            || is_ticket && is_ordered
            || stores_open && (is_ordered || values.home(write.address) > BlockId::ENTRY)
    }

    /// An exit that a holder can come to with the lock still held, if that is a fault.
    pub fn leak(&self, lock: &Lock) -> Option<Point> {
        let (flow, word) = (self.flow, self.flow.memory(lock.acquire));
        let has_release =
            lock.releases.iter().any(|&release| flow.alias(word, flow.memory(release)) == Alias::Same);
        if lock.exits.is_empty() || !lock.guards_data || self.is_reentrant(lock) || self.is_taken_twice(lock)
        {
            return None;
        }
        let mut exits = lock.exits.iter().take_while(|_| has_release || self.is_never_released(lock));
        exits.find(|(_, facts)| self.is_feasible(lock.acquire, facts)).map(|exit| exit.0)
    }

    /// Whether the holder takes its word again without having gone past a release, and not to try anew
    /// after some other atomic failed.
    pub fn is_taken_twice(&self, lock: &Lock) -> bool {
        let (flow, cfg, wait) = (self.flow, &self.flow.cfg, self.wait_of(lock));
        let around = cfg.loops_around(wait.slice.header).nth(1);
        let retries = |header| {
            let conditions = cfg.loop_exits(header).map(|(from, _)| flow.condition(from));
            flow.values.closure(conditions, |id| flow.values.home(id) >= header).into_iter().any(|id| {
                matches!(flow.values[id], Value::Read(read, _) if read > lock.acquire && flow.memory(read).is_atomic())
            })
        };
        let is_skipped = |release: EventId, again: EventId| match around {
            _ if again > lock.acquire => release < again,
            Some(header) => cfg.loop_contains(header, flow[release].point.block) || retries(header),
            None => cfg.loop_contains(wait.slice.header, flow[release].point.block),
        };
        let mut inner = lock.inner.iter().map(|inner| self.locks[inner.0].acquire);
        let releases = if lock.releases.is_empty() { &lock.late_releases } else { &lock.releases };
        lock.guards_data
            && !releases.is_empty()
            && inner.any(|again| {
                flow.memory(again).place == flow.memory(lock.acquire).place
                    && !releases.iter().any(|&release| is_skipped(release, again))
            })
    }

    /// Whether a thread skips the acquire if a word names it as the owner. It then counts its holds in memory.
    pub fn is_reentrant(&self, lock: &Lock) -> bool {
        let (flow, values) = (self.flow, &self.flow.values);
        let is_id = |id| flow.depends_on(id, Sources::THREAD) || flow.depends_on(id, Sources::BLOCK);
        let names_owner = |found: ValueId, own: ValueId| {
            matches!(values[found], Value::Read(read, _) if is_id(own) && !self.wait_of(lock).slice.events.contains(&read)
                && flow.writes_meeting(flow.memory(read)).any(|write| flow.memory(write).operands().any(|id| id == own)))
        };
        let facts = flow.facts_at(lock.acquire);
        facts.predicates(values).any(|(id, holds)| match &values[id] {
            Value::Apply(Prim::Eq, sides) if !holds => {
                names_owner(sides[0], sides[1]) || names_owner(sides[1], sides[0])
            }
            _ => false,
        })
    }

    /// A word that others write is handed over, one taken from anything but 0 is a signal that is
    /// consumed, and one that gets the thread's own value is a slot that is claimed.
    fn is_never_released(&self, lock: &Lock) -> bool {
        let (flow, word, wait) = (self.flow, self.flow.memory(lock.acquire), self.wait_of(lock));
        let may_release = |write: &Memory| {
            write.operation != word.operation
                && (flow.alias(word, write) == Alias::Same || self.opens(lock, write))
        };
        let is_claim = word.operands().any(|operand| flow.depends_on(operand, Sources::THREAD));
        wait.acquire.is_some()
            && wait.open == 0
            && !is_claim
            && !flow.writes_meeting(word).any(|write| may_release(flow.memory(write)))
            && self.is_wanted_twice(lock.acquire)
    }

    /// Whether some thread that executes `event` agrees with `facts` about its own id.
    pub fn is_feasible(&self, event: EventId, facts: &Facts) -> bool {
        let flow = self.flow;
        let is_fixed =
            |id| flow.cfg.loop_of(flow.values.home(id)).is_none() && flow.depends_on(id, Sources::THREAD);
        let claims: Vec<_> = facts.predicates(&flow.values).filter(|claim| is_fixed(claim.0)).collect();
        self.samples.all().flat_map(|warp| warp.passes(flow[event].point.block)).any(|warp| {
            warp.at(event).together().iter().any(|lane| {
                claims.iter().all(|&(id, holds)| {
                    let lanes = warp.value(id);
                    lanes.basis > Basis::Launch || lanes.bits(lane).truth() != Some(!holds)
                })
            })
        })
    }
}
