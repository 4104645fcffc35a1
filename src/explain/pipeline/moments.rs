//! What the warps of a role do one after another, told as one moment.

use std::collections::BTreeMap;

use super::roles::Cast;
use crate::explain::{Kind, Weight};
use crate::sim::{Act, Barrier, Mbarrier, SyncEvent};

#[derive(Clone, Copy, Default)]
pub struct Moment {
    events: u32,
    arrivals: u32,
    bytes: i64,
}

/// Each under the position of the event at which it is told, which is its last.
pub fn find(cast: &Cast) -> BTreeMap<usize, Moment> {
    let mut moments = rustc_hash::FxHashMap::default();
    // A barrier that is set up again counts its phases from 0 again.
    let mut lives = BTreeMap::<_, u32>::new();
    for (position, event) in cast.events.iter().enumerate() {
        let (arrivals, bytes) = match event.act {
            Act::Arrive { arrivals, bytes } => (arrivals, bytes.into()),
            Act::Land { arrivals, bytes, .. } => (arrivals, bytes.unwrap_or(0).into()),
            _ => (0, 0),
        };
        let life = lives.entry(event.barrier).or_default();
        *life += u32::from(event.act == Act::Init);
        let barrier = event.barrier.filter(|_| event.act != Act::Init);
        let instruction = matches!(event.act, Act::Arrive { .. }).then(|| event.instruction());
        let key = (
            cast.role_of(event),
            barrier,
            *life,
            event.phase,
            std::mem::discriminant(&event.act),
            instruction,
        );
        let (told_at, moment) = moments.entry(key).or_insert((position, Moment::default()));
        *told_at = position;
        *moment = Moment {
            events: moment.events + 1,
            arrivals: moment.arrivals + arrivals,
            bytes: moment.bytes + bytes,
        };
    }
    moments.into_values().collect()
}

fn counted(count: i64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl Moment {
    /// `barrier` is the name of the event's.
    pub fn tell(self, cast: &Cast, event: &SyncEvent, barrier: &str) -> (Kind, Weight, String) {
        let (role, phase) = (cast.role_of(event), event.phase);
        let doing = |one, many| role.map_or(String::new(), |role| cast.doing(role, one, many));
        let (arrivals, bytes) = (counted(self.arrivals.into(), "arrival"), counted(self.bytes.abs(), "byte"));
        match event.act {
            Act::Init => {
                let barriers = counted(self.events.into(), "mbarrier");
                (Kind::Step, Weight::Minor, format!("{} up {barriers}", doing("sets", "set")))
            }
            Act::Arrive { .. } if is_pool(event.barrier) => (
                Kind::Release,
                Weight::Major,
                format!("{} {} to {barrier}", doing("returns", "return"), self.arrivals),
            ),
            Act::Arrive { .. } => {
                let gives = doing("gives", "give");
                let text = match (self.arrivals, self.bytes) {
                    (_, 0) => format!("{gives} {arrivals} to {barrier}"),
                    (0, ..0) => format!("{gives} {bytes} to {barrier}"),
                    (0, _) => format!("{} {barrier} to expect {bytes}", doing("tells", "tell")),
                    _ => format!("{gives} {arrivals} to {barrier}, which is to expect {bytes}"),
                };
                (Kind::Release, Weight::Major, text)
            }
            Act::Start => {
                let text = format!("{} work that will signal {barrier}", doing("starts", "start"));
                (Kind::Write, Weight::Minor, text)
            }
            Act::Land { bytes: known, .. } => {
                let what = match known {
                    None => "a tensor's bytes".to_owned(),
                    Some(0) => arrivals,
                    Some(_) => bytes,
                };
                (Kind::Write, Weight::Major, format!("the work is done, and brings {what} to {barrier}"))
            }
            Act::Complete => (Kind::Barrier, Weight::Major, format!("{barrier} completes phase {phase}")),
            Act::Miss { .. } if is_pool(event.barrier) => {
                (Kind::Retry, Weight::Major, format!("{} for {barrier}", doing("waits", "wait")))
            }
            Act::Miss { .. } => (
                Kind::Retry,
                Weight::Major,
                format!("{} for phase {phase} of {barrier}", doing("waits", "wait")),
            ),
            Act::Pass { parity: Some(_) } if phase == 0 => {
                let text =
                    format!("{} {barrier} at once, on the parity before phase 0", doing("passes", "pass"));
                (Kind::Acquire, Weight::Minor, text)
            }
            Act::Pass { .. } => {
                (Kind::Acquire, Weight::Minor, format!("{} {barrier}", doing("passes", "pass")))
            }
            Act::Exit | Act::Invalidate | Act::Access { .. } => {
                (Kind::Exit, Weight::Major, doing("exits", "exit"))
            }
        }
    }
}

pub fn is_pool(barrier: Option<Barrier>) -> bool {
    matches!(barrier, Some(Barrier::Registers { .. } | Barrier::TensorMemory { .. }))
}

/// How far a barrier has come.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Count {
    pub phase: u32,
    /// Unknown for a barrier of a whole block or cluster.
    state: Option<Mbarrier>,
    arrivals: u32,
    is_pool: bool,
}

impl Count {
    pub fn apply(&mut self, event: &SyncEvent) {
        // A pool is told by the last request that it could not meet.
        if self.is_pool && !matches!(event.act, Act::Miss { .. }) {
            return;
        }
        (self.phase, self.state, self.is_pool) =
            (event.phase, event.state.or(self.state), is_pool(event.barrier));
        match event.act {
            Act::Arrive { arrivals, .. } => self.arrivals += arrivals,
            Act::Complete => {
                (self.phase, self.arrivals) = (event.phase + 1, 0);
                self.state = self.state.map(|state| Mbarrier { pending: state.expected, ..state });
            }
            _ => {}
        }
    }

    pub fn has_begun(self) -> bool {
        self.state.map_or(self.arrivals > 0, |state| state.pending != state.expected || state.bytes != 0)
    }

    pub fn describe(self) -> String {
        let Some(Mbarrier { expected, pending, bytes, .. }) = self.state else {
            return format!("phase {}: {}", self.phase, counted(self.arrivals.into(), "arrival"));
        };
        let bytes = match bytes {
            _ if self.is_pool => return format!("lacks {pending} of {expected}"),
            0 => String::new(),
            ..0 => format!(", {} too many", counted(-i64::from(bytes), "byte")),
            _ => format!(", {} to come", counted(bytes.into(), "byte")),
        };
        let arrived = expected.saturating_sub(pending);
        format!("phase {}: {arrived} of {}{bytes}", self.phase, counted(expected.into(), "arrival"))
    }
}
