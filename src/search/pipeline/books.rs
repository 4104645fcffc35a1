//! Draws up the account of a stall from the log of its run.

use std::collections::{BTreeMap, BTreeSet};

use petgraph::unionfind::UnionFind;
use rustc_hash::FxHashMap;

use super::account::{Account, Cause, Name, Signal, Wait, Warps};
use crate::ir::Attributes;
use crate::launch::local_name;
use crate::sim::{Act, Barrier, Ending, Mbarrier, Place, Refusal, Run, SyncEvent, WarpId};

impl Cause {
    /// Lower explains more.
    fn rank(&self, wait: &Wait, exited: &Warps) -> u8 {
        let is_general = !matches!(&wait.on, Ok(Name { barrier: Barrier::Memory(_), .. }));
        match self {
            Cause::Refused { .. } | Cause::Uninitialised => 0,
            Cause::Bytes { .. } | Cause::UnexpectedTensorCopy | Cause::Pool { .. } => 1,
            Cause::StaleParity { .. } => 2,
            Cause::Arrivals { .. } if wait.awaits.is_empty() => 3,
            Cause::MissedPhase { .. } => 4,
            Cause::Arrivals { .. } | Cause::Trips { .. } if !exited.is_empty() => 5,
            Cause::Arrivals { .. } if !is_general => 6,
            Cause::Trips { .. } => 7,
            Cause::Deadlock if !is_general && wait.on.is_ok() => 8,
            Cause::Arrivals { .. } => 9,
            Cause::Deadlock => 10,
        }
    }
}

struct Books<'r, 'm> {
    kernel: &'r Attributes,
    run: &'r Run<'m>,
    by_barrier: BTreeMap<Barrier, Vec<&'r SyncEvent>>,
    /// The barriers of a block that the same code uses in turn, in order.
    rings: FxHashMap<Barrier, Vec<Barrier>>,
    live: Warps,
}

fn is_signal(event: &SyncEvent) -> bool {
    matches!(event.act, Act::Arrive { .. } | Act::Land { .. })
}

impl Account {
    /// Every barrier of the run.
    pub fn names(kernel: &Attributes, run: &Run) -> Vec<Name> {
        let books = Books::new(kernel, run);
        books.by_barrier.keys().map(|&barrier| books.name(barrier)).collect()
    }

    /// None if the run neither hung nor was refused.
    pub fn new(kernel: &Attributes, run: &Run) -> Option<Account> {
        let books = Books::new(kernel, run);
        let Ending::Hang(witness) = &run.ending else { return books.refusal(run.sync.refusal?) };
        let mut waits: Vec<(Wait, Option<&SyncEvent>)> = Vec::new();
        for miss in books.open_misses() {
            match waits.iter_mut().find(|(_, other)| {
                other.is_some_and(|other| {
                    (other.barrier, other.instruction()) == (miss.barrier, miss.instruction())
                })
            }) {
                Some((wait, _)) => _ = wait.warps.insert(miss.warp()),
                None => waits.push((books.wait(miss)?, Some(miss))),
            }
        }
        for group in &witness.groups {
            if waits.iter().all(|(wait, _)| !wait.warps.contains(&group.place.warp)) {
                let holders =
                    witness.words.iter().filter_map(|word| Some(word.writer.as_ref()?.warp)).collect();
                let (warps, place, on) =
                    (Warps::from([group.place.warp]), group.place.clone(), Err(group.state.clone()));
                waits.push((Wait { warps, place, on, trip: 1, phase: 0, awaits: holders }, None));
            }
        }
        let cause_of = |(wait, miss): &(Wait, Option<&SyncEvent>)| {
            miss.map_or(Cause::Deadlock, |miss| books.cause(miss, wait))
        };
        let exited = |wait: &Wait| &wait.awaits - &books.live;
        let root = (0..waits.len())
            .min_by_key(|&index| cause_of(&waits[index]).rank(&waits[index].0, &exited(&waits[index].0)))?;
        let (cause, (first, miss)) = (cause_of(&waits[root]), waits.remove(root));
        let barrier = miss.and_then(|miss| miss.barrier);
        let mut account = Account {
            cause,
            barrier: first.on.clone().ok(),
            signals: barrier.map_or_else(Vec::new, |barrier| books.signals(barrier)),
            exited: exited(&first),
            waits: vec![first],
            is_cycle: false,
            is_refused: false,
        };
        while let Some(last) = account.waits.last() {
            account.is_cycle = account.waits.len() > 1 && !last.awaits.is_disjoint(&account.waits[0].warps);
            match waits
                .iter()
                .position(|(wait, _)| !account.is_cycle && !wait.warps.is_disjoint(&last.awaits))
            {
                Some(next) => account.waits.push(waits.remove(next).0),
                None => break,
            }
        }
        Some(account)
    }
}

impl<'r, 'm> Books<'r, 'm> {
    fn new(kernel: &'r Attributes, run: &'r Run<'m>) -> Books<'r, 'm> {
        let mut by_barrier = BTreeMap::<Barrier, Vec<&SyncEvent>>::new();
        run.sync.events.iter().for_each(|event| {
            event.barrier.into_iter().for_each(|barrier| by_barrier.entry(barrier).or_default().push(event))
        });
        let barriers: Vec<Barrier> = by_barrier.keys().copied().collect();
        let (mut sets, mut users) = (UnionFind::<usize>::new(barriers.len()), FxHashMap::default());
        for (number, (barrier, events)) in by_barrier.iter().enumerate() {
            let (Barrier::Memory(crate::sim::Location { block, .. }) | Barrier::Named { block, .. }) =
                *barrier
            else {
                continue;
            };
            let uses: BTreeMap<u32, &SyncEvent> = events
                .iter()
                .filter(|it| !matches!(it.act, Act::Init | Act::Complete | Act::Invalidate))
                .map(|it| (it.instruction(), *it))
                .collect();
            for (instruction, event) in uses {
                // The copies of an unrolled loop have one source line.
                let source = if is_signal(event) { run.place(event).source } else { Vec::new() };
                let key = (
                    block,
                    std::mem::discriminant(barrier),
                    is_signal(event),
                    source.is_empty().then_some(instruction),
                    source,
                );
                sets.union(number, *users.entry(key).or_insert(number));
            }
        }
        let ring = |number| {
            (0..barriers.len())
                .filter(|&other| sets.equiv(number, other))
                .map(|other| barriers[other])
                .collect()
        };
        let live = match &run.ending {
            Ending::Hang(witness) => witness.groups.iter().map(|group| group.place.warp).collect(),
            _ => Warps::new(),
        };
        Books {
            kernel,
            run,
            rings: barriers.iter().copied().zip((0..barriers.len()).map(ring)).collect(),
            by_barrier,
            live,
        }
    }

    fn ring_events(&self, barrier: Barrier) -> impl Iterator<Item = &'r SyncEvent> {
        self.rings[&barrier].iter().flat_map(|stage| self.by_barrier[stage].iter().copied())
    }

    /// The events since the barrier was last initialised or completed.
    fn this_phase(&self, barrier: Barrier) -> &[&'r SyncEvent] {
        self.by_barrier[&barrier]
            .rsplit(|event| matches!(event.act, Act::Init | Act::Complete))
            .next()
            .unwrap_or_default()
    }

    fn name(&self, barrier: Barrier) -> Name {
        let ring = &self.rings[&barrier];
        let variable = match barrier {
            Barrier::Memory(at) => self.kernel.shared_variable(at.address as u32).map(|(it, offset)| {
                if it.addresses.len() > 8 {
                    format!("{}[{}]", local_name(&it.symbol), offset / 8)
                } else {
                    local_name(&it.symbol)
                }
            }),
            _ => None,
        };
        Name {
            barrier,
            variable,
            stage: ring
                .iter()
                .position(|&stage| stage == barrier)
                .filter(|_| ring.len() > 1)
                .map(|stage| (stage, ring.len())),
            init: self.by_barrier[&barrier]
                .iter()
                .rfind(|event| event.act == Act::Init)
                .map(|event| self.run.place(event)),
        }
    }

    /// The waits that never ended. A failed test is one only if its warp has done nothing else since.
    fn open_misses(&self) -> Vec<&'r SyncEvent> {
        let mut open = BTreeMap::<WarpId, BTreeMap<Barrier, &SyncEvent>>::new();
        for event in self.run.sync.events.iter().filter(|event| self.live.contains(&event.warp())) {
            let own = open.entry(event.warp()).or_default();
            let blocks =
                |barrier: &Barrier| matches!(barrier, Barrier::Named { .. } | Barrier::Cluster { .. });
            match (&event.act, event.barrier) {
                (Act::Miss { .. }, Some(barrier)) => _ = own.insert(barrier, event),
                (Act::Pass { .. }, Some(barrier)) if blocks(&barrier) => _ = own.remove(&barrier),
                (Act::Land { .. } | Act::Complete | Act::Access { .. }, _) => {}
                _ => own.retain(|barrier, _| blocks(barrier)),
            }
        }
        open.into_values().flat_map(BTreeMap::into_values).collect()
    }

    /// How many phases of a ring the events that pass `test` fall in.
    fn phases(&self, barrier: Barrier, test: impl Fn(&SyncEvent) -> bool) -> usize {
        self.ring_events(barrier)
            .filter(|event| test(event))
            .map(|event| (event.barrier, event.phase))
            .collect::<BTreeSet<_>>()
            .len()
    }

    fn wait(&self, miss: &SyncEvent) -> Option<Wait> {
        let (barrier, warp) = (miss.barrier?, miss.warp());
        let signallers = |events: &mut dyn Iterator<Item = &SyncEvent>| -> Warps {
            events.filter(|it| is_signal(it)).map(SyncEvent::warp).collect()
        };
        let everyone = |test: &dyn Fn(&WarpId) -> bool| self.live.iter().copied().filter(test).collect();
        let all: Warps = match barrier {
            Barrier::Cluster { block } => everyone(&|other| self.run.first_of_cluster(other.block) == block),
            Barrier::Named { block, .. } if miss.state.is_none() => everyone(&|other| other.block == block),
            _ => {
                let mut known = signallers(&mut self.ring_events(barrier));
                known
                    .extend(self.ring_events(barrier).filter(|it| it.act == Act::Start).map(SyncEvent::warp));
                // If nobody has signalled it yet, any other role may be meant to.
                let is_other_role = |other: &WarpId| {
                    other.block == warp.block
                        && self.by_barrier[&barrier]
                            .iter()
                            .all(|it| it.warp() != *other || it.act == Act::Init)
                };
                if known.iter().all(|&other| other == warp)
                    && self
                        .this_phase(barrier)
                        .iter()
                        .all(|it| !is_signal(it) || !matches!(barrier, Barrier::Memory(_)))
                {
                    known.extend(everyone(&is_other_role) as Warps);
                }
                known
            }
        };
        let awaits = &all - &signallers(&mut self.this_phase(barrier).iter().copied());
        let trip =
            1 + self.phases(barrier, |event| event.warp() == warp && matches!(event.act, Act::Pass { .. }));
        Some(Wait {
            warps: Warps::from([warp]),
            place: self.run.place(miss),
            on: Ok(self.name(barrier)),
            trip,
            phase: miss.phase,
            awaits,
        })
    }

    fn cause(&self, miss: &SyncEvent, wait: &Wait) -> Cause {
        let Some(barrier) = miss.barrier else { return Cause::Deadlock };
        let (events, now) = (&self.by_barrier[&barrier], self.this_phase(barrier));
        let state = events.iter().rev().find_map(|event| event.state);
        let signals = self.gather(now.iter().copied());
        let total = |part: fn(&Signal) -> u32| signals.iter().map(part).fold(0, u32::wrapping_add);
        let is_own_pass =
            |event: &SyncEvent| event.warp() == miss.warp() && matches!(event.act, Act::Pass { .. });
        let Mbarrier { expected, pending, bytes, .. } = match (barrier, state) {
            (Barrier::Registers { .. } | Barrier::TensorMemory { .. }, _) => {
                let Mbarrier { expected, pending, .. } = miss.state.unwrap_or_default();
                return Cause::Pool { wanted: expected, lacking: pending };
            }
            (Barrier::Named { .. }, Some(state)) if miss.state.is_some() => {
                return Cause::Arrivals { expected: state.expected, got: total(|it| it.arrivals) };
            }
            (Barrier::Memory(_), Some(state)) => state,
            _ => return Cause::Deadlock,
        };
        if expected == 0 && events.iter().all(|event| !is_signal(event)) {
            return Cause::Uninitialised;
        }
        if pending == 0 {
            return if bytes == 0 {
                Cause::UnexpectedTensorCopy
            } else {
                Cause::Bytes { expected: total(|it| it.expects), got: total(|it| it.brings) }
            };
        }
        if let Some(place) = self.stale_pass(miss.warp().block) {
            return Cause::StaleParity { place };
        }
        let seen = events.iter().rfind(|event| is_own_pass(event)).map_or(0, |event| event.phase);
        let free = self.phases(barrier, |event| is_own_pass(event) && event.phase == 0);
        match miss.act {
            _ if pending < expected => Cause::Arrivals { expected, got: expected - pending },
            Act::Miss { parity: Some(parity) } if seen < miss.phase && miss.phase > 0 && wait.trip > 1 => {
                Cause::MissedPhase { parity }
            }
            _ => match self.phases(barrier, is_signal) {
                0 => Cause::Deadlock,
                made => Cause::Trips { needed: (wait.trip - free).max(made + 1), made },
            },
        }
    }

    /// A wait that lets its warp through twice on one phase, with other work in between.
    fn stale_pass(&self, block: u64) -> Option<Place> {
        let (mut passes, mut signals) = (FxHashMap::default(), FxHashMap::<WarpId, u32>::default());
        let mut events = self.run.sync.events.iter().filter(|event| event.warp().block == block);
        let stale = events.find(|event| {
            let count = signals.entry(event.warp()).or_default();
            *count += u32::from(matches!(event.act, Act::Arrive { .. } | Act::Start));
            let is_ring = event.barrier.is_some_and(|barrier| {
                self.by_barrier[&barrier].iter().filter(|it| it.act == Act::Init).take(2).count() == 1
            });
            matches!(event.act, Act::Pass { parity: Some(_) })
                && is_ring
                && passes
                    .insert(
                        (event.warp(), event.lanes(), event.instruction(), event.barrier, event.phase),
                        *count,
                    )
                    .is_some_and(|earlier| earlier < *count)
        });
        stale.map(|event| self.run.place(event))
    }

    fn signals(&self, barrier: Barrier) -> Vec<Signal> {
        let now = self.gather(self.this_phase(barrier).iter().copied());
        let last = self.ring_events(barrier).filter(|event| is_signal(event)).max_by_key(|event| event.time);
        match last.filter(|_| now.is_empty()) {
            Some(last) => self.gather(
                self.ring_events(barrier)
                    .filter(|event| (event.barrier, event.phase) == (last.barrier, last.phase)),
            ),
            None => now,
        }
    }

    /// Adds up the signals among `events` by instruction.
    fn gather(&self, events: impl Iterator<Item = &'r SyncEvent>) -> Vec<Signal> {
        let mut signals = BTreeMap::new();
        for event in events {
            let (arrivals, expects, brings) = match event.act {
                Act::Arrive { arrivals, bytes } => {
                    (arrivals, bytes.max(0) as u32, bytes.min(0).unsigned_abs())
                }
                Act::Land { arrivals, bytes, .. } => (arrivals, 0, bytes.unwrap_or(0)),
                _ => continue,
            };
            let new = || Signal {
                warps: Warps::new(),
                place: self.run.place(event),
                arrivals: 0,
                expects: 0,
                brings: 0,
            };
            let signal = signals.entry(event.instruction()).or_insert_with(new);
            signal.warps.insert(event.warp());
            for (sum, more) in [
                (&mut signal.arrivals, arrivals),
                (&mut signal.expects, expects),
                (&mut signal.brings, brings),
            ] {
                *sum = sum.wrapping_add(more);
            }
        }
        signals.into_values().collect()
    }

    fn refusal(&self, refusal: Refusal) -> Option<Account> {
        let last = self.run.sync.events.last()?;
        let Mbarrier { expected, pending, .. } = last.state.unwrap_or_default();
        let (Act::Arrive { arrivals, .. } | Act::Land { arrivals, .. }) = last.act else { return None };
        let (barrier, name) = (last.barrier?, self.name(last.barrier?));
        let (_, earlier) = self.this_phase(barrier).split_last()?;
        let cause = match refusal {
            Refusal::TooManyArrivals if expected == 0 && name.init.is_none() => Cause::Uninitialised,
            Refusal::CountsDiffer => Cause::Refused {
                refusal,
                expected: earlier.iter().find_map(|it| it.state)?.expected,
                pending: expected,
                arrivals,
            },
            _ => match self.stale_pass(last.warp().block).filter(|_| refusal == Refusal::TooManyArrivals) {
                Some(place) => Cause::StaleParity { place },
                None => Cause::Refused { refusal, expected, pending, arrivals },
            },
        };
        let (warps, place) = (Warps::from([last.warp()]), self.run.place(last));
        let trip = self.phases(barrier, |event| event.warp() == last.warp() && is_signal(event));
        Some(Account {
            cause,
            barrier: Some(name.clone()),
            waits: vec![Wait { warps, place, on: Ok(name), trip, phase: last.phase, awaits: Warps::new() }],
            is_cycle: false,
            is_refused: true,
            signals: self.gather(earlier.iter().copied()),
            exited: Warps::new(),
        })
    }
}
