//! The synchronisation of a run, in the order in which it happened.

use rustc_hash::FxHashMap;

use super::execute::Executor;
use super::mbarrier::{Layout, Mbarrier, Refusal};
use super::record::{Location, Position};
use super::{Lanes, WarpId};

/// Beyond this the log stops, and says so.
const MAX_EVENTS: usize = 400_000;

/// Enough to get past a peek and the tests that the compiler puts before the loop of a wait.
const SHY_TESTS: u8 = 5;

/// Anything that goes through phases, or that warps wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Barrier {
    /// An mbarrier.
    Memory(Location),
    /// `__syncthreads` is number 0, and those past 16 are the fences of warpgroups.
    Named {
        block: u64,
        id: u8,
    },
    /// Of the cluster whose first block this is.
    Cluster {
        block: u64,
    },
    Registers {
        block: u64,
    },
    TensorMemory {
        block: u64,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Act {
    Init,
    Invalidate,
    /// A thread counts once at a named barrier and at the cluster's. `bytes` more are expected, or
    /// fewer if negative. At a pool, `arrivals` is how much was returned.
    Arrive {
        arrivals: u32,
        bytes: i32,
    },
    /// Starts work that will signal the barrier.
    Start,
    /// The work that began at this earlier event is done. A tensor copy has no known `bytes`.
    Land {
        start: usize,
        arrivals: u32,
        bytes: Option<u32>,
    },
    /// The phase is over.
    Complete,
    /// A wait ends. Only an mbarrier has a parity.
    Pass {
        parity: Option<bool>,
    },
    /// A wait begins, or a test fails. Failures in a row show once.
    Miss {
        parity: Option<bool>,
    },
    /// The last lanes of the warp exit.
    Exit,
    /// An access to shared or global memory. Only the run of a slice has these.
    Access {
        words: Vec<Location>,
        reads: bool,
        writes: bool,
    },
}

#[derive(Clone, Debug)]
pub struct SyncEvent {
    /// For a landing, where its work was started.
    pub(super) site: Position,
    pub act: Act,
    /// None for an exit or an access.
    pub barrier: Option<Barrier>,
    /// How many phases of the barrier were over before.
    pub phase: u32,
    /// The barrier's counts afterwards. A named barrier and the cluster's count threads.
    pub state: Option<Mbarrier>,
    /// How many synchronising instructions the warp had got past; see [`super::Hold`].
    pub ordinal: u32,
    /// How many warp instructions the run had executed.
    pub time: u64,
}

impl SyncEvent {
    pub fn warp(&self) -> WarpId {
        self.site.warp
    }

    pub fn lanes(&self) -> Lanes {
        self.site.lanes
    }

    /// Equal for the events of one instruction; see [`super::Run::place`].
    pub fn instruction(&self) -> u32 {
        self.site.pc
    }
}

#[derive(Debug, Default)]
pub struct SyncLog {
    pub events: Vec<SyncEvent>,
    pub is_cut_short: bool,
    /// Why the last event ended the run.
    pub refusal: Option<Refusal>,
    phases: FxHashMap<Barrier, u32>,
    completions: u32,
    /// Each warp's last event, and the phases of all barriers that were over by then.
    latest: FxHashMap<WarpId, (usize, u32)>,
}

impl SyncLog {
    pub(super) fn add(&mut self, mut event: SyncEvent) {
        if let Some(barrier) = event.barrier {
            let phase = self.phases.entry(barrier).or_default();
            event.phase = if event.act == Act::Init { 0 } else { *phase };
            *phase = event.phase + u32::from(event.act == Act::Complete);
        }
        self.completions += u32::from(event.act == Act::Complete);
        let repeats = |last: &SyncEvent| {
            matches!(event.act, Act::Miss { .. } | Act::Access { writes: false, .. })
                && (&last.act, last.barrier, last.phase) == (&event.act, event.barrier, event.phase)
                && (last.site.pc == event.site.pc || event.barrier.is_some())
        };
        if self.latest.get(&event.warp()).is_some_and(|&(last, completions)| {
            repeats(&self.events[last]) && (event.barrier.is_some() || completions == self.completions)
        }) {
            return;
        }
        self.is_cut_short |= self.events.len() >= MAX_EVENTS;
        if !self.is_cut_short {
            if !matches!(event.act, Act::Land { .. } | Act::Complete) {
                self.latest.insert(event.warp(), (self.events.len(), self.completions));
            }
            self.events.push(event);
        }
    }

    /// A plain store may set an mbarrier up, and Ampere tests it with a plain load. Such a load has
    /// passed unless its warp goes on to repeat it, or never does anything else.
    pub(super) fn recognise_plain_accesses(&mut self, layout: Layout) {
        let has_inits = self.events.iter().any(|event| event.act == Act::Init);
        if layout != Layout::Ampere && has_inits {
            return;
        }
        let mut states = FxHashMap::<Location, (u32, Mbarrier, bool)>::default();
        for event in &self.events {
            if let (Some(Barrier::Memory(at)), Some(state)) = (event.barrier, event.state) {
                states.entry(at).or_insert((0, Mbarrier { pending: state.expected, ..state }, false));
            }
        }
        let mut tests = FxHashMap::<WarpId, usize>::default();
        for index in 0..if states.is_empty() { 0 } else { self.events.len() } {
            let event = &mut self.events[index];
            if let Act::Access { words, reads, writes } = &event.act
                && let at = (Location { address: words[0].address & !7, ..words[0] })
                && let Some((phase, state, is_set_up)) = states.get_mut(&at)
                && (layout == Layout::Ampere || *writes && !*is_set_up)
            {
                let parity = Some(*phase % 2 == 1);
                (event.barrier, event.phase, event.state) = (Some(Barrier::Memory(at)), *phase, Some(*state));
                event.act = match (*reads, *writes, std::mem::replace(is_set_up, true)) {
                    (true, false, _) => Act::Miss { parity },
                    (false, true, false) => Act::Init,
                    _ => Act::Arrive { arrivals: 0, bytes: 0 },
                };
            } else if let Some(Barrier::Memory(at)) = event.barrier
                && let Some(known) = states.get_mut(&at)
            {
                *known = (
                    event.phase + u32::from(event.act == Act::Complete),
                    event.state.unwrap_or(known.1),
                    true,
                );
            }
            if layout != Layout::Ampere || matches!(event.act, Act::Land { .. } | Act::Complete) {
                continue;
            }
            let (warp, tested) =
                (event.warp(), event.barrier.filter(|_| matches!(event.act, Act::Miss { parity: Some(_) })));
            if let Some(last) =
                tests.remove(&warp).map(|last| &mut self.events[last]).filter(|last| last.barrier != tested)
            {
                last.act = Act::Pass { parity: Some(last.phase % 2 == 0) };
            }
            tests.extend(tested.map(|_| (warp, index)));
        }
    }
}

impl Executor<'_, '_> {
    pub fn log(
        &mut self,
        lanes: Lanes,
        barrier: impl Into<Option<Barrier>>,
        act: Act,
        state: Option<Mbarrier>,
    ) {
        if self.recorder.sync.is_some() {
            let site = self.started_at.clone().unwrap_or_else(|| self.site(lanes));
            self.recorder.log(site, self.warp.syncs, barrier.into(), act, state);
        }
    }

    /// The warp has got past a synchronising instruction.
    pub fn count_sync(&mut self) {
        self.warp.syncs += 1;
        self.warp.misses = 0;
        self.device.syncs += 1;
    }

    /// Whether the next test is to fail whatever the truth; see [`super::Options::fails_first_tests`].
    pub fn is_shy(&self) -> bool {
        self.program.fails_first_tests && self.warp.misses < SHY_TESTS
    }

    /// The warp has asked for something in vain.
    pub fn count_miss(&mut self) {
        self.warp.changes_seen = (!self.is_shy()).then_some(self.common.changes);
        self.warp.misses = self.warp.misses.saturating_add(1);
    }
}
