//! What is kept about a run besides its state: coverage, notable events and the optional trace.

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::Lanes;
use super::block::Warp;
use super::flow::{Path, Wait};
use super::log::{Act, Barrier, SyncEvent, SyncLog};
use super::mbarrier::{Mbarrier, Refusal};
use super::program::{Pc, Program};
use crate::ir::{ConvergenceBarrier, Function, InstrIndex, Instruction, Space};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub struct WarpId {
    /// Counted along x, then y, then z.
    pub block: u64,
    pub warp: u32,
}

/// A byte of memory. `block` tells apart the shared memories.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Location {
    pub space: Space,
    pub block: u64,
    pub address: u64,
}

/// Lanes at an instruction.
#[derive(Clone, Debug)]
pub struct Position {
    pub warp: WarpId,
    pub lanes: Lanes,
    pub pc: Pc,
    /// The calls that they are inside, innermost first.
    pub calls: Vec<Pc>,
}

#[derive(Clone, Copy)]
pub enum Event {
    /// The lanes take a branch that the `others` do not.
    Split {
        others: Lanes,
    },
    Wait,
    /// A volatile or atomic write that changed the word.
    Write {
        location: Location,
        word: Option<u32>,
    },
    Exit,
}

/// One executed instruction, with the state of its warp afterwards.
#[derive(Clone, Debug)]
pub struct Step<'a> {
    pub warp: WarpId,
    pub function: &'a Function,
    pub instruction: InstrIndex,
    /// The lanes of the running path.
    pub active: Lanes,
    /// Those of them whose guard held.
    pub executed: Lanes,
    /// The last runs next, if it is ready. Before Volta this is the token stack. Lanes in no path
    /// have exited.
    pub paths: Vec<(Lanes, Wait, &'a Function, InstrIndex)>,
    /// The convergence barriers that have members.
    pub barriers: Vec<(ConvergenceBarrier, Lanes)>,
    /// The calls that the lanes were inside, innermost first.
    pub calls: Vec<&'a Instruction>,
    /// What each lane found in shared or global memory; of a wide access, the first word.
    pub reads: Vec<Touch>,
    /// The words of shared and global memory that changed.
    pub writes: Vec<Touch>,
}

impl<'a> Step<'a> {
    pub fn instruction(&self) -> &'a Instruction {
        &self.function.instructions[self.instruction.0 as usize]
    }
}

/// One lane's access to a word.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Touch {
    pub lane: usize,
    pub location: Location,
    pub value: Option<u32>,
}

/// A word that is read again and again.
#[derive(Clone)]
pub struct Poll {
    pub site: Position,
    pub seen: Option<u32>,
    /// Differs from `seen` where the cache is stale.
    pub held: Option<u32>,
}

/// What happens in one pass of a cycle.
#[derive(Default)]
pub struct Cycle {
    pub executed: FxHashMap<(WarpId, Pc), Lanes>,
    pub polls: FxHashMap<(WarpId, Location), Poll>,
    pub changes_memory: bool,
    /// The run has yet to synchronise before it comes to this cycle.
    pub lies_ahead: bool,
}

#[derive(Default)]
pub struct Recorder<'a> {
    pub instructions: u64,
    pub reached: Vec<bool>,
    /// Whether the guard of each instruction has failed in some lane.
    pub skipped: Vec<bool>,
    pub sync: Option<SyncLog>,
    pub steps: Vec<Step<'a>>,
    /// The last event at each instruction of a warp, with when it was.
    pub events: FxHashMap<(WarpId, Pc), (u64, Position, Event)>,
    /// The last volatile or atomic write that changed each word.
    pub writers: FxHashMap<Location, (Position, Option<u32>)>,
    /// Present only while a hang is being proved.
    pub cycle: Option<Cycle>,
    /// The first two parts of a warp that arrived at different instructions of an aligned barrier.
    pub split: Option<[Position; 2]>,
    /// For as long as no word has had atomics of two threads: whose each one is.
    pub sole_users: Option<FxHashMap<Location, (WarpId, Lanes)>>,
    traced_steps: usize,
    /// Of the step that is being traced.
    calls: Vec<Pc>,
    reads: Vec<Touch>,
    writes: Vec<Touch>,
}

/// Bounds the notes on large launches.
const MAX_NOTES: usize = 1 << 16;

impl Location {
    /// The start of the word `step` words on from the one that holds this byte.
    pub fn word(self, step: usize) -> Location {
        Location { address: (self.address & !3) + 4 * step as u64, ..self }
    }

    pub(super) fn describe(self, program: &Program) -> String {
        match self.space {
            Space::Shared => match program.shared_variable(self.address) {
                Some((name, offset)) => format!("byte {offset} of {name}"),
                None => format!("byte {} of shared memory", self.address),
            },
            Space::Local => format!("byte {} of local memory", self.address),
            _ => program.describe(self.address),
        }
    }
}

impl Position {
    pub fn new(warp: &Warp, pc: Pc, lanes: Lanes) -> Position {
        Position { warp: warp.id, lanes, pc, calls: warp.flow.call_sites(lanes.first()) }
    }
}

impl<'a> Recorder<'a> {
    pub fn new(program: &Program, traced_steps: usize) -> Recorder<'a> {
        let reached = vec![false; program.code.len()];
        Recorder { skipped: reached.clone(), reached, traced_steps, ..Recorder::default() }
    }

    pub fn log(
        &mut self,
        site: Position,
        ordinal: u32,
        barrier: Option<Barrier>,
        act: Act,
        state: Option<Mbarrier>,
    ) {
        if let Some(log) = &mut self.sync {
            log.add(SyncEvent { site, act, barrier, phase: 0, state, ordinal, time: self.instructions });
        }
    }

    pub fn refuse(&mut self, refusal: Refusal) {
        self.sync.iter_mut().for_each(|log| log.refusal = Some(refusal));
    }

    /// Whether each lane's accesses are wanted.
    pub fn is_detailed(&self) -> bool {
        self.cycle.is_some() || self.steps.len() < self.traced_steps
    }

    #[inline]
    pub fn begin_step(&mut self, warp: &Warp, pc: Pc, lanes: Lanes) {
        self.instructions += 1;
        self.reached[pc as usize] |= !lanes.is_empty();
        if let Some(cycle) = &mut self.cycle {
            *cycle.executed.entry((warp.id, pc)).or_default() |=
                warp.flow.running().map_or(lanes, |path| path.lanes);
        } else if self.steps.len() < self.traced_steps {
            self.calls = warp.flow.call_sites(warp.flow.running().map_or(lanes, |path| path.lanes).first());
        }
    }

    #[inline]
    pub fn end_step(&mut self, program: &Program<'a>, warp: &Warp, path: Path, executed: Lanes) {
        if self.steps.len() >= self.traced_steps {
            return;
        }
        let place =
            |pc: Pc| (program.code[pc as usize].function, InstrIndex(pc - program.code[pc as usize].entry));
        let (function, instruction) = place(path.pc);
        let paths = warp
            .flow
            .paths
            .iter()
            .map(|path| (path.lanes, path.wait, place(path.pc).0, place(path.pc).1))
            .collect();
        let barriers = warp.flow.barriers.clone();
        self.steps.push(Step {
            warp: warp.id,
            function,
            instruction,
            active: path.lanes,
            executed,
            paths,
            barriers,
            calls: self.calls.iter().filter_map(|&pc| program.code[pc as usize].instruction).collect(),
            reads: std::mem::take(&mut self.reads),
            writes: std::mem::take(&mut self.writes),
        });
    }

    #[inline]
    pub fn changed(&mut self, location: Location, lane: usize, value: Option<u32>) {
        if let Some(cycle) = &mut self.cycle {
            cycle.changes_memory = true;
        } else if self.steps.len() < self.traced_steps {
            self.writes.push(Touch { lane, location, value });
        }
    }

    /// Notes an atomic of `lanes` on one word.
    #[inline]
    pub fn modified(&mut self, location: Location, warp: WarpId, lanes: Lanes) {
        self.sole_users.take_if(|users| {
            let is_shared = *users.entry(location.word(0)).or_insert((warp, lanes)) != (warp, lanes);
            is_shared || lanes.count() > 1 || users.len() > MAX_NOTES
        });
    }

    pub fn polled(&mut self, site: Position, location: Location, seen: Option<u32>, held: Option<u32>) {
        if let Some(cycle) = &mut self.cycle {
            let lanes = site.lanes;
            cycle.polls.entry((site.warp, location)).or_insert(Poll { site, seen, held }).site.lanes |= lanes;
        } else {
            self.reads.push(Touch { lane: site.lanes.first(), location, value: seen });
        }
    }

    pub fn note(&mut self, site: Position, event: Event) {
        if self.events.len().max(self.writers.len()) >= MAX_NOTES {
            self.events.clear();
            self.writers.clear();
        }
        if let Event::Write { location, word } = event {
            self.writers.insert(location, (site.clone(), word));
        }
        self.events.insert((site.warp, site.pc), (self.instructions, site, event));
    }
}
