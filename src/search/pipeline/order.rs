//! Whether one run stands for every schedule: vector clocks over its log.
//!
//! A clock has a component for each warp, and one for each barrier, which counts the phases known to
//! be over. Asynchronous work has the clock of its start, and is known to be done only through its barrier.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::sim::{Act, Barrier, Hold, Location, SyncEvent, WarpId};

/// Two events whose order decides what happens, and which nothing orders.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Hazard {
    /// An arrival or a copy may count in another phase.
    WrongPhase,
    /// A wait may pass on the parity of an older phase.
    EarlyPass,
    /// The barrier may complete again before a wait has seen it.
    Lapped,
    /// The phase may complete before its bytes are expected.
    LateExpectation,
    /// The barrier may be used before it is initialised, or initialised while in use.
    Initialisation,
    /// A block may exit while its cluster still signals it.
    EarlyExit,
    /// A word that decides control is read and written in no fixed order.
    Race,
}

/// `late` is the event of the log that has to come late for the hazard to show.
pub struct Doubt {
    pub hazard: Hazard,
    pub late: usize,
}

type Clock = Vec<u32>;

/// An event, with the component and the count by which a clock knows of it.
#[derive(Clone, Copy)]
struct Stamp {
    event: usize,
    component: usize,
    count: u32,
}

fn knows(clock: &Clock, stamp: &Stamp) -> bool {
    clock[stamp.component] >= stamp.count
}

fn join(clock: &mut Clock, other: &Clock) {
    clock.iter_mut().zip(other).for_each(|(count, other)| *count = (*count).max(*other));
}

#[derive(Default)]
struct Phases {
    init: Option<Stamp>,
    /// Over the whole run, through any new initialisation.
    completed: u32,
    /// What was counted in this phase, and in the two before.
    counted: [Vec<Stamp>; 3],
    /// The joins of what this phase has counted, and of what the last one did.
    gathering: Clock,
    last: Clock,
    /// The waits that have passed since the last phase ended.
    passes: Vec<Stamp>,
    /// The `expect_tx` that no arrival has yet followed.
    expectations: Vec<Stamp>,
}

#[derive(Default)]
struct Accesses {
    reads: FxHashMap<usize, Stamp>,
    writes: FxHashMap<usize, Stamp>,
}

struct Checker<'e> {
    events: &'e [SyncEvent],
    doubts: Vec<Doubt>,
    seen: FxHashSet<(Hazard, u32, WarpId)>,
}

impl Checker<'_> {
    /// Doubts each of `earlier` that `clock` does not know of.
    fn require<'s>(&mut self, hazard: Hazard, clock: &Clock, earlier: impl IntoIterator<Item = &'s Stamp>) {
        for stamp in earlier.into_iter().filter(|stamp| !knows(clock, stamp)) {
            let event = &self.events[stamp.event];
            if self.seen.insert((hazard, event.instruction(), event.warp())) {
                self.doubts.push(Doubt { hazard, late: stamp.event });
            }
        }
    }
}

/// The conditions that the run does not meet. With none, every schedule does the same.
pub fn doubts(events: &[SyncEvent]) -> Vec<Doubt> {
    let (mut warps, mut barriers) =
        (FxHashMap::<WarpId, usize>::default(), FxHashMap::<Barrier, usize>::default());
    for event in events {
        let next = warps.len() + barriers.len();
        let is_new = *warps.entry(event.warp()).or_insert(next) == next;
        event
            .barrier
            .into_iter()
            .for_each(|barrier| _ = barriers.entry(barrier).or_insert(next + usize::from(is_new)));
    }
    let zero: Clock = vec![0; warps.len() + barriers.len()];
    let mut checker = Checker { events, doubts: Vec::new(), seen: FxHashSet::default() };
    let mut clocks = FxHashMap::<WarpId, Clock>::default();
    let mut phases = FxHashMap::<Barrier, Phases>::default();
    let mut started = FxHashMap::<usize, Clock>::default();
    let mut words = FxHashMap::<Location, Accesses>::default();
    // By block: what others have done to it, and what its warps knew when they exited.
    let mut visits = std::collections::BTreeMap::<u64, (Vec<Stamp>, Clock)>::new();
    for (index, event) in events.iter().enumerate() {
        if matches!(event.barrier, Some(Barrier::Registers { .. } | Barrier::TensorMemory { .. })) {
            continue;
        }
        let (warp, mut landed) = (event.warp(), None);
        let clock = match event.act {
            Act::Land { start, .. } => landed.insert(started.remove(&start).unwrap_or_else(|| zero.clone())),
            _ => clocks.entry(warp).or_insert_with(|| zero.clone()),
        };
        let component = warps[&warp];
        clock[component] += u32::from(!matches!(event.act, Act::Land { .. } | Act::Complete));
        let mut stamp = Stamp { event: index, component, count: clock[component] };
        let mut visit = |block: u64, stamp: Option<Stamp>, clock: &Clock| {
            let (stamps, known) = visits.entry(block).or_insert_with(|| (Vec::new(), zero.clone()));
            match stamp {
                Some(stamp) => stamps.extend((block != warp.block).then_some(stamp)),
                None => join(known, clock),
            }
        };
        let Some(barrier) = event.barrier else {
            let Act::Access { words: touched, reads, writes } = &event.act else {
                visit(warp.block, None, clock);
                continue;
            };
            for at in touched {
                let word = words.entry(*at).or_default();
                checker.require(Hazard::Race, clock, word.writes.values().filter(|_| *reads));
                checker.require(Hazard::Race, clock, word.reads.values().filter(|_| *writes));
                word.reads.extend(reads.then_some((component, stamp)));
                word.writes.extend(writes.then_some((component, stamp)));
                if at.space == crate::ir::Space::Shared {
                    visit(at.block, Some(stamp), clock);
                }
            }
            continue;
        };
        let own = barriers[&barrier];
        let it = phases.entry(barrier).or_insert_with(|| Phases {
            gathering: zero.clone(),
            last: zero.clone(),
            ..Phases::default()
        });
        match event.act {
            Act::Init => {
                checker.require(Hazard::Initialisation, clock, it.counted.iter().flatten().chain(&it.passes));
                *it = Phases {
                    init: Some(stamp),
                    completed: it.completed,
                    gathering: zero.clone(),
                    last: zero.clone(),
                    ..Phases::default()
                };
            }
            Act::Start => _ = started.insert(index, clock.clone()),
            Act::Arrive { arrivals, .. } | Act::Land { arrivals, .. } => {
                if let Act::Land { .. } = event.act {
                    stamp = Stamp { event: index, component: own, count: it.completed + 1 };
                }
                checker.require(Hazard::Initialisation, clock, &it.init);
                checker.require(Hazard::WrongPhase, clock, &it.counted[1]);
                match event.act {
                    _ if arrivals > 0 => it.expectations.retain(|expectation| !knows(clock, expectation)),
                    Act::Arrive { bytes: 1.., .. } => it.expectations.push(stamp),
                    _ => {}
                }
                join(&mut it.gathering, clock);
                it.counted[0].push(stamp);
                if let Barrier::Memory(at) = barrier {
                    visit(at.block, Some(stamp), clock);
                }
            }
            Act::Complete => {
                checker.require(Hazard::LateExpectation, &zero, &std::mem::take(&mut it.expectations));
                checker.require(Hazard::Lapped, &it.gathering, &std::mem::take(&mut it.passes));
                it.completed += 1;
                it.gathering[own] = it.completed;
                it.last.clone_from(&it.gathering);
                it.counted.rotate_right(1);
                it.counted[0].clear();
            }
            Act::Pass { .. } => {
                if let Barrier::Memory(_) = barrier {
                    checker.require(Hazard::Initialisation, clock, &it.init);
                    checker.require(Hazard::EarlyPass, clock, &it.counted[2]);
                    it.passes.push(stamp);
                }
                join(clock, &it.last);
            }
            _ => {}
        }
    }
    for (stamps, known) in visits.values() {
        checker.require(Hazard::EarlyExit, known, stamps);
    }
    checker.doubts
}

impl Doubt {
    /// The ways to make its event come late.
    pub fn holds(&self, events: &[SyncEvent]) -> Vec<Hold> {
        let before = |event: &SyncEvent| Hold::Warp { warp: event.warp(), after: event.ordinal };
        match events[self.late].act {
            Act::Land { start, .. } => {
                let number = events[..start].iter().filter(|event| event.act == Act::Start).count();
                vec![Hold::Completion(number as u32), before(&events[start])]
            }
            _ => vec![before(&events[self.late])],
        }
    }
}

/// For each test that failed and was not repeated at once, the hold under which it may succeed.
pub fn failed_peeks(events: &[SyncEvent]) -> Vec<Hold> {
    let (mut latest, mut seen) = (FxHashMap::<WarpId, &SyncEvent>::default(), FxHashSet::default());
    let mut holds = Vec::new();
    for event in events.iter().filter(|event| !matches!(event.act, Act::Land { .. } | Act::Complete)) {
        if let Some(last) = latest.insert(event.warp(), event)
            && matches!(last.act, Act::Miss { parity: Some(_) })
            && last.barrier != event.barrier
            && last.lanes() == event.lanes()
            && seen.insert(last.instruction())
        {
            holds.push(Hold::Warp { warp: last.warp(), after: last.ordinal });
        }
    }
    holds
}
