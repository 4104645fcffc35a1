//! Locks: waits whose successful pass takes the word, and what the holder does until it gives it back.

use std::collections::BTreeSet;
use std::hash::Hash;

use super::paths::{Facts, Step};
use super::{Action, Alias, EventId, Kernel, Memory, Operation, Wait};
use crate::cfg::Site;
use crate::ir::{Coherence, Space};

#[derive(Debug, Default)]
pub struct Lock {
    /// An index into [`Kernel::waits`].
    wait: usize,
    /// The writes with which the holder gives the word back.
    pub releases: BTreeSet<EventId>,
    /// Barriers and warp syncs that the holder comes to.
    pub syncs: BTreeSet<EventId>,
    /// Acquires that the holder comes to, and what is known there.
    pub(super) inner: Vec<(EventId, Facts)>,
    /// Exits that the holder comes to, each with the branch where it last passed up a release.
    pub(super) exits: Vec<(Site, Facts)>,
}

/// What an event means to a thread that holds a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    Releases,
    Continues,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Hold<S> {
    /// A loop has gone round since the acquire, so its address expression may name another word.
    moved: bool,
    state: S,
}

impl Kernel<'_> {
    pub fn wait_of(&self, lock: &Lock) -> &Wait {
        &self.waits[lock.wait]
    }

    pub fn acquire_of(&self, lock: &Lock) -> EventId {
        let wait = self.wait_of(lock);
        wait.acquire.unwrap_or(wait.poll)
    }

    pub(super) fn find_locks(&self) -> Vec<Lock> {
        let mut acquires = BTreeSet::new();
        let waits = self
            .waits
            .iter()
            .enumerate()
            .filter(|(_, wait)| wait.acquire.is_some_and(|acquire| acquires.insert(acquire)));
        let locks: Vec<_> = waits.map(|(wait, _)| Lock { wait, ..Lock::default() }).collect();
        locks.into_iter().map(|lock| self.follow(lock, &acquires)).collect()
    }

    fn follow(&self, mut lock: Lock, acquires: &BTreeSet<EventId>) -> Lock {
        let flow = self.flow;
        let (wait, own) = (self.wait_of(&lock), self.acquire_of(&lock));
        let address = flow.memory(own).address;
        // The state is how often the word was taken: `lock; lock; unlock; unlock` leaks nothing.
        self.hold(wait, 1u8, |step, depth, moved, facts| match step {
            Step::Event(id) if acquires.contains(&id) => {
                if depth == 1 && !moved && lock.inner.iter().all(|known| known.0 != id) {
                    lock.inner.push((id, facts.clone()));
                }
                let again = !moved && flow.memory(id).address == address;
                Some(if again { 2 } else { depth })
            }
            Step::Event(id) if self.meaning(wait, id, moved) == Holder::Releases => {
                lock.releases.extend((depth == 1).then_some(id));
                (depth > 1).then_some(1)
            }
            Step::Event(id)
                if depth == 1 && matches!(flow[id].action, Action::WarpSync { .. } | Action::Barrier(_)) =>
            {
                lock.syncs.insert(id);
                Some(depth)
            }
            Step::Exit(block) => {
                lock.exits.push((flow.cfg.last(block), facts.clone()));
                None
            }
            _ => Some(depth),
        });
        lock
    }

    /// Walks on from the acquire; `visit` also learns whether the lock's address may have moved on.
    fn hold<S: Copy + Eq + Hash>(
        &self,
        wait: &Wait,
        state: S,
        mut visit: impl FnMut(Step, S, bool, &Facts) -> Option<S>,
    ) {
        let Some(acquire) = wait.acquire else { return };
        let home = self.flow.values.home(self.flow.memory(acquire).place).max(
            self.flow
                .values
                .home(self.flow.memory(acquire).address)
                .min(self.flow.values.home(self.flow.memory(acquire).place)),
        );
        self.flow.walk(acquire, wait.success.clone(), Hold { moved: false, state }, |step, hold, facts| {
            let moved = hold.moved || matches!(step, Step::Edge(from, to) if to <= from && to <= home);
            Some(Hold { moved, state: visit(step, hold.state, moved, facts)? })
        });
    }

    /// Shows `visit` each event of the critical section in order, up to and including the release.
    pub fn critical_section<S: Copy + Eq + Hash>(
        &self,
        lock: &Lock,
        state: S,
        mut visit: impl FnMut(EventId, Holder, S) -> S,
    ) {
        let wait = self.wait_of(lock);
        self.hold(wait, state, |step, state, moved, _| match step {
            Step::Event(id) => {
                let meaning = self.meaning(wait, id, moved);
                Some(visit(id, meaning, state)).filter(|_| meaning == Holder::Continues)
            }
            _ => Some(state),
        });
    }

    fn meaning(&self, wait: &Wait, event: EventId, moved: bool) -> Holder {
        let flow = self.flow;
        let lock = flow.memory(wait.acquire.unwrap_or(wait.poll));
        let Some(write) =
            flow[event].memory().filter(|write| write.writes() && write.operation != lock.operation)
        else {
            return Holder::Continues;
        };
        let is_release = match flow.alias(lock, write) {
            Alias::Same => {
                self.waits.iter().all(|other| other.acquire != Some(event) || other.open != wait.open)
            }
            // Under another spelling, unless that spelling is another lock's.
            Alias::Maybe => self.opens(write, wait) && (moved || !self.is_lock_word(write)),
            Alias::Distinct => moved && self.opens(write, wait) && self.same_array(lock, write),
        };
        if is_release { Holder::Releases } else { Holder::Continues }
    }

    fn same_array(&self, lock: &Memory, write: &Memory) -> bool {
        let values = &self.flow.values;
        lock.space == write.space && values.sum_of(lock.place).terms == values.sum_of(write.place).terms
    }

    fn is_lock_word(&self, write: &Memory) -> bool {
        self.waits
            .iter()
            .filter_map(|wait| wait.acquire)
            .any(|acquire| self.flow.memory(acquire).place == write.place)
    }

    /// Whether `write` looks like a release of the lock, wherever it goes.
    fn opens(&self, write: &Memory, wait: &Wait) -> bool {
        let is_ordered = write.is_atomic()
            || matches!(write.coherence, Coherence::Strong(_))
            || write.space == Space::Shared;
        let constant = |id| self.flow.values.as_constant(id);
        let stores_open = write.operands().next().and_then(constant) == Some(wait.open as u32);
        match &write.operation {
            Operation::Atomic { op: crate::ir::AtomicOp::And, .. } => true,
            _ => {
                stores_open
                    && (is_ordered || self.flow.values.home(write.address) > crate::cfg::BlockId::ENTRY)
            }
        }
    }

    /// An exit that a holder can come to with the lock still held, if that is a fault.
    pub fn leak(&self, lock: &Lock) -> Option<Site> {
        let (flow, wait) = (self.flow, self.wait_of(lock));
        let word = flow.memory(self.acquire_of(lock));
        let is_exact = |&release: &EventId| flow.alias(word, flow.memory(release)) == Alias::Same;
        let writes_word = |(_, write): (EventId, &Memory)| {
            write.writes()
                && write.operation != word.operation
                && (flow.alias(word, write) == Alias::Same
                    || flow.alias(word, write) == Alias::Maybe && self.opens(write, wait))
        };
        // Where others write the word, or it is taken from anything but 0, it is handed over or consumed.
        let is_never_released = wait.open == 0
            && self.is_wanted_twice(self.acquire_of(lock))
            && !flow.accesses().any(writes_word)
            && !flow.depends_on(word.operands().last()?, super::Sources::THREAD);
        if !lock.releases.iter().any(is_exact) && !is_never_released {
            return None;
        }
        lock.exits.iter().find(|(_, facts)| self.is_feasible(self.acquire_of(lock), facts)).map(|exit| exit.0)
    }

    /// Whether some thread that executes `event` agrees with `facts` about its own id.
    pub(super) fn is_feasible(&self, event: EventId, facts: &Facts) -> bool {
        let flow = self.flow;
        let is_fixed = |id| {
            flow.cfg.loop_of(flow.values.home(id)).is_none() && flow.depends_on(id, super::Sources::THREAD)
        };
        let claims: Vec<_> = facts.predicates(&flow.values).filter(|claim| is_fixed(claim.0)).collect();
        self.samples.all().flat_map(|warp| warp.passes(flow[event].site.block)).any(|warp| {
            warp.at(event).together().iter().any(|lane| {
                claims.iter().all(|&(id, holds)| {
                    let lanes = warp.value(id);
                    lanes.basis > super::Basis::Launch || lanes.bits(lane).truth() != Some(!holds)
                })
            })
        })
    }
}
