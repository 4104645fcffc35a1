//! The state of the lanes and of the words that they wait for, while a run is replayed.

use std::collections::{BTreeMap, BTreeSet};

use super::account::{LaneState, PathState, WarpState, WordState};
use super::graph::Graph;
use super::names::{self, Names};
use crate::ir::{ConvergenceBarrier, Function, InstrIndex, Op, Token, WARP_SIZE};
use crate::launch::Shape;
use crate::sim::{Lanes, Location, Step, Wait, WarpId};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Path {
    pub lanes: Lanes,
    pub wait: Wait,
    pub row: Option<usize>,
    /// All that it has left to do before it meets the others is to say so.
    pub joins_next: bool,
    /// The warp sync at its row is the first half of a block barrier.
    pub begins_barrier: bool,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Warp {
    /// The last runs, if it is ready.
    pub paths: Vec<Path>,
    pub barriers: Vec<(ConvergenceBarrier, Lanes)>,
    /// The lanes whose last try failed, whether or not it is their turn.
    pub spinning: Lanes,
    /// The run has ended in a hang, in which all of `spinning` take turns for ever.
    pub is_hung: bool,
}

#[derive(Default)]
pub struct Watched {
    pub name: String,
    pub value: Option<u32>,
    pub holders: BTreeMap<WarpId, Lanes>,
    pub writer: Option<(WarpId, Lanes)>,
}

pub struct Board {
    shape: Shape,
    pub warps: BTreeMap<WarpId, Warp>,
    pub words: BTreeMap<Location, Watched>,
}

impl Path {
    pub fn is_ready(self) -> bool {
        matches!(self.wait, Wait::Ready | Wait::Yielded)
    }
}

impl Warp {
    pub fn live(&self) -> Lanes {
        self.paths.iter().map(|path| path.lanes).collect()
    }

    pub fn running(&self) -> Lanes {
        self.paths.last().filter(|path| path.is_ready()).map_or(Lanes::NONE, |path| path.lanes)
    }

    pub fn state(&self, lane: usize) -> LaneState {
        let Some(path) = self.paths.iter().find(|path| path.lanes.has(lane)) else {
            return LaneState::Exited;
        };
        let runs = self.running().has(lane);
        match path.wait {
            Wait::Token(_) | Wait::Convergence(_) => LaneState::Parked,
            Wait::WarpSync { .. } | Wait::Barrier(_) => LaneState::Barrier,
            _ if !runs && path.joins_next => LaneState::Parked,
            _ if self.spinning.has(lane) && (runs || self.is_hung) => LaneState::Spinning,
            _ if runs => LaneState::Running,
            _ => LaneState::Waiting,
        }
    }

    fn describe(&self, path: Path) -> String {
        let token = |kind| match kind {
            Token::Sync => "SSY",
            Token::Break => "PBK",
            Token::Continue => "PCNT",
            Token::Return => "call",
        };
        match path.wait {
            Wait::Token(kind) if path.lanes.is_empty() => format!("{} token", token(kind)),
            Wait::Token(kind) => format!("parked at the {} token", token(kind)),
            Wait::Convergence(barrier) => format!("parked at B{}", barrier.0),
            Wait::WarpSync { .. } if path.begins_barrier => "at the barrier".to_owned(),
            Wait::WarpSync { .. } => "at a warp sync".to_owned(),
            Wait::Barrier(id) => format!("at {}", names::barrier(id)),
            Wait::Yielded => "gave way".to_owned(),
            Wait::Ready if path.lanes == self.running() => {
                self.state(path.lanes.first()).meaning().to_owned()
            }
            Wait::Ready if path.joins_next => LaneState::Parked.meaning().to_owned(),
            Wait::Ready => LaneState::Waiting.meaning().to_owned(),
        }
    }
}

fn joins_next(function: &Function, index: InstrIndex) -> bool {
    let mut rest = function.instructions.iter().skip(index.0 as usize);
    let next = rest.find(|instruction| instruction.op != Op::Compute(Vec::new()));
    next.is_some_and(|it| it.guard.is_none() && matches!(it.op, Op::PopToken(_) | Op::ConvergenceWait(_)))
}

impl Board {
    pub fn new(shape: Shape, words: BTreeMap<Location, Watched>) -> Board {
        Board { shape, warps: BTreeMap::new(), words }
    }

    /// A warp that has not moved yet is at the first row.
    pub fn warp(&mut self, id: WarpId) -> &mut Warp {
        let threads = self.shape.block.count() as usize;
        self.warps.entry(id).or_insert_with(|| {
            let lanes = Lanes::matching(|lane| id.warp as usize * WARP_SIZE + lane < threads);
            Warp {
                paths: vec![Path {
                    lanes,
                    wait: Wait::Ready,
                    row: Some(0),
                    joins_next: false,
                    begins_barrier: false,
                }],
                ..Warp::default()
            }
        })
    }

    pub fn advance(&mut self, step: &Step, graph: &Graph) {
        let path = |&(lanes, wait, function, index): &(Lanes, Wait, &Function, InstrIndex)| Path {
            lanes,
            wait,
            row: graph.row_at(function, index),
            joins_next: joins_next(function, index),
            begins_barrier: graph.row_at(function, index).is_some_and(|row| graph.rows[row].begins_barrier()),
        };
        let warp = self.warp(step.warp);
        (warp.paths, warp.barriers) = (step.paths.iter().map(path).collect(), step.barriers.clone());
    }

    /// A barrier opens between steps, and shows only in that lanes run which waited at it. Returns its number.
    pub fn open_barrier(&mut self, step: &Step) -> Option<u8> {
        let waited = self.warp(step.warp).paths.iter().find(|path| path.lanes.has(step.active.first()))?;
        let Wait::Barrier(id) = waited.wait else { return None };
        let block = self.warps.iter_mut().filter(|(other, _)| other.block == step.warp.block);
        for path in block.flat_map(|(_, warp)| &mut warp.paths).filter(|path| path.wait == Wait::Barrier(id))
        {
            (path.wait, path.row) = (Wait::Ready, path.row.map(|row| row + 1));
        }
        Some(id)
    }

    pub fn holding(&self, warp: WarpId) -> Lanes {
        self.words.values().filter_map(|word| word.holders.get(&warp).copied()).collect()
    }

    /// `position` is the warp's among those that are shown.
    pub fn warp_state(&mut self, id: WarpId, position: usize) -> WarpState {
        let lanes = (self.shape.block.count() as usize - id.warp as usize * WARP_SIZE).min(WARP_SIZE);
        let (holding, warp) = (self.holding(id), &*self.warp(id));
        let path = |&path: &Path| PathState {
            lanes: if path.lanes.is_empty() { String::new() } else { path.lanes.to_string() },
            state: warp.describe(path),
            row: path.row,
        };
        WarpState {
            warp: position,
            lanes: (0..lanes).map(|lane| warp.state(lane).letter(holding.has(lane))).collect(),
            paths: warp.paths.iter().rev().map(path).collect(),
            barriers: warp.barriers.iter().map(|(name, members)| format!("B{}: {members}", name.0)).collect(),
        }
    }

    pub fn word_states(&self, wanted: &BTreeSet<Location>, names: &Names) -> Vec<WordState> {
        let words = self.words.iter().enumerate().filter(|(_, (location, _))| wanted.contains(location));
        let state = |(position, (_, word)): (usize, (_, &Watched))| WordState {
            word: position,
            name: word.name.clone(),
            value: word.value.map(|value| value as i32),
            holders: word.held_by(names),
        };
        words.map(state).collect()
    }
}

impl Watched {
    pub fn held_by(&self, names: &Names) -> Option<String> {
        let holders: Vec<_> = self.holders.iter().map(|(&warp, &lanes)| names.lanes(warp, lanes)).collect();
        (!holders.is_empty()).then(|| holders.join(" and "))
    }

    /// Takes the lock from `lanes`, and returns those of them that had it.
    pub fn release(&mut self, warp: WarpId, lanes: Lanes) -> Lanes {
        let held = self.holders.remove(&warp).unwrap_or_default();
        self.holders.extend((!(held - lanes).is_empty()).then_some((warp, held - lanes)));
        held & lanes
    }
}
