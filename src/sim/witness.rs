//! The evidence for a hang or a fault, in terms that need no simulator to read.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use super::block::{self, Block, CLUSTER_BARRIER, Warp};
use super::execute::Stop;
use super::flow::{Path, Wait};
use super::machine::{Halt, Machine};
use super::mbarrier::Mbarrier;
use super::program::Program;
use super::record::{Cycle, Event, Location, Poll, Position, Recorder};
use super::{Lanes, Source, WarpId};
use crate::ir::{AtomicOp, Op, SourceLine, Space, Threads};

const TRACE_EVENTS: usize = 12;

#[derive(Debug)]
pub struct Witness {
    /// Whether lanes go round a cycle; otherwise nothing can run at all.
    pub spins: bool,
    /// Every lane that has not exited.
    pub groups: Vec<Group>,
    /// Each instruction of the cycle, with the lanes of one warp that execute it.
    pub cycle: Vec<Place>,
    /// The words that the spinning lanes read.
    pub words: Vec<PolledWord>,
    /// The last things that happened in the warps most concerned, oldest first.
    pub trace: Vec<(Place, String)>,
    /// Blocks that cannot start until others finish.
    pub unstarted_blocks: u64,
}

/// Lanes at an instruction.
#[derive(Clone, Debug)]
pub struct Place {
    pub warp: WarpId,
    pub lanes: Lanes,
    pub function: Arc<str>,
    pub address: u32,
    pub text: Arc<str>,
    /// The line of the parsed text, from 1.
    pub text_line: u32,
    /// Innermost first, through inlining and through calls.
    pub source: Vec<SourceLine>,
}

#[derive(Debug)]
pub struct Group {
    pub place: Place,
    pub state: State,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "state", rename_all = "kebab-case")]
pub enum State {
    /// `on` names a word that they read in each pass, if there is any.
    Spinning {
        on: Option<String>,
    },
    /// Ready, but the lanes that run never give way.
    Starved {
        by: Lanes,
    },
    Reconverging {
        waits_for: Lanes,
    },
    WarpSync {
        waits_for: Lanes,
    },
    /// `waits_for` is the lanes of their own warp that have not arrived.
    Barrier {
        id: u8,
        waits_for: Lanes,
        arrived_warps: u32,
        expected_warps: u32,
    },
}

#[derive(Debug)]
pub struct PolledWord {
    pub at: Location,
    /// The same in the user's terms.
    pub location: String,
    /// For a word of global memory: what holds it, and at which offset.
    pub source: Option<(Source, u64)>,
    pub value: u32,
    /// What the lanes get instead, from a stale cache line.
    pub stale_value: Option<u32>,
    /// The last volatile or atomic write that changed it.
    pub writer: Option<Place>,
    /// Whether that write took a lock.
    pub is_held: bool,
    /// What it holds, if it is the first word of an mbarrier.
    pub mbarrier: Option<Mbarrier>,
}

/// A fault, or something that is not modelled.
#[derive(Debug)]
pub struct Incident {
    pub reason: String,
    pub place: Place,
    /// The address of a wild access, as the kernel computed it.
    pub address: Option<u64>,
}

impl Group {
    pub fn is_spinning(&self) -> bool {
        matches!(self.state, State::Spinning { .. })
    }
}

impl Incident {
    pub(super) fn new(program: &Program, halt: &Halt) -> Incident {
        let (reason, address) = match &halt.stop {
            Stop::Fault { reason, address } => (reason.as_str(), *address),
            Stop::Unsupported(reason) => (reason.as_str(), None),
            Stop::Undecided => (
                "this depends on a value that is not known: a missing argument or constant, or one that the driver supplies",
                None,
            ),
        };
        Incident { reason: reason.to_owned(), place: Place::new(program, &halt.site), address }
    }
}

impl Place {
    pub fn threads(&self) -> Threads {
        Threads { warp: self.warp.warp, lanes: self.lanes }
    }

    pub(super) fn new(program: &Program, site: &Position) -> Place {
        let located = program.code[site.pc as usize];
        let instruction = located.instruction.or(located.function.instructions.last());
        let callers = site.calls.iter().map(|&pc| program.code[pc as usize].instruction);
        let chains =
            [instruction].into_iter().chain(callers).filter_map(|instruction| instruction?.source.as_deref());
        Place {
            warp: site.warp,
            lanes: site.lanes,
            function: located.function.name.clone(),
            address: instruction.map_or(0, |instruction| instruction.address),
            text: instruction.map_or_else(|| "".into(), |instruction| instruction.text.clone()),
            text_line: instruction.map_or(0, |instruction| instruction.text_line),
            source: chains.flatten().cloned().collect(),
        }
    }
}

impl Witness {
    /// The word that `group` spins on.
    pub fn word_of(&self, group: &Group) -> Option<&PolledWord> {
        let State::Spinning { on: Some(location) } = &group.state else { return None };
        let is_own =
            |word: &&PolledWord| word.at.space != Space::Shared || word.at.block == group.place.warp.block;
        self.words.iter().filter(is_own).find(|word| word.location == *location)
    }

    pub(super) fn new(
        program: &Program,
        machine: &Machine,
        recorder: &Recorder,
        cycle: Option<&Cycle>,
    ) -> Witness {
        let mut spinners = BTreeMap::<WarpId, Spinners>::new();
        let mut passed = BTreeMap::new();
        for (&(warp, pc), &lanes) in cycle.iter().flat_map(|cycle| &cycle.executed) {
            spinners.entry(warp).or_default().lanes |= lanes;
            passed.entry(pc).or_insert(Position { warp, pc, lanes, calls: Default::default() });
        }
        // A word that could be anything decides nothing, so nobody waits for it.
        for (&(warp, location), poll) in
            cycle.iter().flat_map(|cycle| &cycle.polls).filter(|(_, poll)| poll.seen.is_some())
        {
            spinners.entry(warp).or_default().polls.insert(location, poll);
        }
        let nobody = Spinners::default();
        let mut all = Vec::new();
        for cluster in machine.blocks.chunks(program.cluster.count() as usize) {
            for warp in cluster.iter().flat_map(|block| block.warps.iter().map(move |warp| (block, warp))) {
                all.extend(groups(program, cluster, warp, spinners.get(&warp.1.id).unwrap_or(&nobody)));
            }
        }
        let groups = all;
        let polls: BTreeMap<Location, &Poll> =
            spinners.into_values().flat_map(|spinners| spinners.polls).collect();
        let words: Vec<PolledWord> = polls
            .into_iter()
            .filter_map(|(location, poll)| word(program, machine, recorder, location, poll))
            .collect();
        let holders = words.iter().filter_map(|word| word.writer.as_ref());
        let concerned: Vec<WarpId> =
            holders.take(2).chain(groups.first().map(|group| &group.place)).map(|place| place.warp).collect();
        Witness {
            spins: cycle.is_some(),
            cycle: passed.values().map(|site| Place::new(program, site)).collect(),
            trace: trace(program, recorder, &concerned),
            groups,
            words,
            unstarted_blocks: program.shape.grid.count().saturating_sub(machine.device.started_blocks),
        }
    }
}

/// The lanes of one warp that run during the cycle, and what they read.
#[derive(Default)]
struct Spinners<'c> {
    lanes: Lanes,
    polls: BTreeMap<Location, &'c Poll>,
}

fn groups(
    program: &Program,
    cluster: &[Block],
    (block, warp): (&Block, &Warp),
    spinners: &Spinners,
) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    let mut add = |site: Position, state: State| {
        let place = Place::new(program, &site);
        let is_like = |group: &&mut Group| {
            (&group.place.function, group.place.address) == (&place.function, place.address)
                && group.state == state
        };
        match groups.iter_mut().find(is_like) {
            Some(group) => group.place.lanes |= place.lanes,
            None => groups.extend((!place.lanes.is_empty()).then_some(Group { place, state })),
        }
    };
    let mut placed = Lanes::NONE;
    for (location, poll) in &spinners.polls {
        let site = Position { lanes: poll.site.lanes - placed, ..poll.site.clone() };
        placed |= site.lanes;
        add(site, State::Spinning { on: Some(location.describe(program)) });
    }
    for (position, path) in warp.flow.paths.iter().enumerate().rev() {
        add(
            Position::new(warp, path.pc, (path.lanes & spinners.lanes) - placed),
            State::Spinning { on: None },
        );
        let above = warp.flow.paths[position + 1..].iter().map(|path| path.lanes).collect();
        let ahead = if warp.flow.uses_tokens { above } else { spinners.lanes };
        add(
            Position::new(warp, path.pc, path.lanes - spinners.lanes),
            waiting(program, cluster, block, warp, path, ahead),
        );
    }
    groups
}

/// Why `path` does not run. `ahead` is the lanes that have precedence over it.
fn waiting(
    program: &Program,
    cluster: &[Block],
    block: &Block,
    warp: &Warp,
    path: &Path,
    ahead: Lanes,
) -> State {
    let next = (path.pc..).map_while(|pc| program.op(pc)).find(|op| **op != Op::Compute(Vec::new()));
    let joins_next = matches!(next, Some(Op::PopToken(_) | Op::ConvergenceWait(_)));
    match path.wait {
        Wait::Ready if joins_next => State::Reconverging { waits_for: ahead },
        Wait::Ready | Wait::Yielded => State::Starved { by: ahead },
        Wait::Token(_) => State::Reconverging { waits_for: ahead },
        Wait::Convergence(_) => State::Reconverging { waits_for: warp.flow.awaited(path) },
        Wait::WarpSync { .. } => State::WarpSync { waits_for: warp.flow.awaited(path) },
        Wait::Barrier(id @ CLUSTER_BARRIER) => {
            let (arrived_warps, expected_warps) = block::cluster_arrivals(cluster);
            State::Barrier {
                id,
                waits_for: warp.flow.live - warp.arrivals[usize::from(id)],
                arrived_warps,
                expected_warps,
            }
        }
        Wait::Barrier(id) => {
            let (barrier, arrivals) =
                (block.common.barriers[usize::from(id)], warp.arrivals[usize::from(id)]);
            State::Barrier {
                id,
                waits_for: if arrivals.is_empty() { Lanes::NONE } else { warp.flow.live - arrivals },
                arrived_warps: barrier.arrived_warps,
                expected_warps: barrier.expected_warps.unwrap_or(block.live_warps()),
            }
        }
    }
}

fn word(
    program: &Program,
    machine: &Machine,
    recorder: &Recorder,
    location: Location,
    poll: &Poll,
) -> Option<PolledWord> {
    use AtomicOp::{CompareSwap, Exchange, Or};
    let atomic = |site: &Position| match program.op(site.pc)? {
        Op::Atomic { op, .. } => Some(*op),
        _ => None,
    };
    // A plain store may have come since.
    let writer = recorder.writers.get(&location).filter(|(_, word)| *word == poll.held).map(|(site, _)| site);
    let claims = |writer: &Position| {
        writer.pc == poll.site.pc
            || matches!(atomic(writer), Some(CompareSwap | Exchange | Or)) && poll.held != Some(0)
    };
    Some(PolledWord {
        at: location,
        location: location.describe(program),
        source: program.source_of(location.address).filter(|_| location.space == Space::Global),
        value: poll.held?,
        stale_value: poll.seen.filter(|_| poll.seen != poll.held),
        writer: writer.map(|site| Place::new(program, site)),
        is_held: writer.is_some_and(claims),
        mbarrier: (machine.blocks.iter().find(|block| block.number() == location.block))
            .filter(|_| matches!(program.op(poll.site.pc), Some(Op::Mbarrier { .. })))
            .and_then(|block| block.common.mbarrier(program.mbarrier_layout, location.address)),
    })
}

fn trace(program: &Program, recorder: &Recorder, warps: &[WarpId]) -> Vec<(Place, String)> {
    let mut events: Vec<_> =
        recorder.events.values().filter(|(_, site, _)| warps.contains(&site.warp)).collect();
    events.sort_by_key(|(time, ..)| *time);
    let tell = |(_, site, event): &&(u64, Position, Event)| {
        let what = match *event {
            Event::Split { others } => format!("branched away from {others}"),
            Event::Wait => "stopped to wait".to_owned(),
            Event::Write { location, word: Some(word) } => {
                format!("wrote {} to {}", word as i32, location.describe(program))
            }
            Event::Write { location, word: None } => format!("wrote to {}", location.describe(program)),
            Event::Exit => "exited".to_owned(),
        };
        (Place::new(program, site), what)
    };
    events[events.len().saturating_sub(TRACE_EVENTS)..].iter().map(tell).collect()
}

impl fmt::Display for WarpId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "block {}, warp {}", self.block, self.warp)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            State::Spinning { on: Some(word) } => write!(f, "spinning on {word}"),
            State::Spinning { on: None } => write!(f, "spinning, without reading memory"),
            State::Starved { by } => write!(f, "ready, but never given a turn by {by}"),
            State::Reconverging { waits_for } => write!(f, "waiting to reconverge with {waits_for}"),
            State::WarpSync { waits_for } => write!(f, "waiting at a warp sync for {waits_for}"),
            State::Barrier { id, waits_for, arrived_warps, expected_warps } => {
                match *id {
                    CLUSTER_BARRIER => write!(f, "waiting at the cluster's barrier")?,
                    block::FIRST_WARPGROUP_BARRIER.. => write!(f, "waiting at their warpgroup's fence")?,
                    id => write!(f, "waiting at barrier {id}")?,
                }
                match waits_for.is_empty() {
                    true => write!(f, ", which {arrived_warps} of {expected_warps} warps have reached"),
                    false => write!(f, " for {waits_for}"),
                }
            }
        }
    }
}
