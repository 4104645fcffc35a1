//! What `explain` has to say, in words and numbers that every form shows as they are.
//!
//! A `row` is a position in [`Listing::lines`], and a `warp` or `word` one in the lists of [`Trace`].

use std::ops::Range;

use serde::Serialize;

use super::graph::Edge;
use crate::ir::SourceLine;
use crate::rules::{Role, Rule};
use crate::sim::Lanes;

/// One kernel, on one target or on two.
#[derive(Serialize)]
pub struct Account {
    pub kernel: String,
    pub sides: Vec<Side>,
    /// What sets the two sides apart.
    pub comparison: Option<String>,
}

#[derive(Serialize)]
pub struct Side {
    pub target: String,
    pub scheduling: Scheduling,
    pub verdict: Conclusion,
    /// The verdict as the end of a sentence about the kernel.
    pub headline: String,
    /// What was simulated, and the options that state it.
    pub launch: String,
    pub options: String,
    pub listing: Listing,
    pub trace: Trace,
    /// Of a pipeline, whose trace then has no lanes.
    pub tracks: Vec<Track>,
    pub chain: Option<Chain>,
    /// The heading of the reasons.
    pub why: &'static str,
    pub reasons: Vec<Reason>,
    /// The edits that a rebuild has proved.
    pub repairs: Vec<Repair>,
    /// Limits of this account.
    pub remarks: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Conclusion {
    Sound,
    /// The run shows neither an end nor a hang, or some code was not understood.
    Undecided,
    /// A rule reports a fault, which this run did not show as a hang.
    Faulty,
    Deadlock,
}

/// How a build's warps share their time among their paths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Scheduling {
    #[serde(rename = "old scheduling, as before Volta")]
    Old,
    #[serde(rename = "independent thread scheduling")]
    Independent,
}

/// A finding, or why a wait is sound.
#[derive(Serialize)]
pub struct Reason {
    pub rule: Option<Rule>,
    pub text: String,
    pub fix: Option<String>,
}

/// The lines of one file, each after its number.
#[derive(PartialEq, Serialize)]
pub struct Repair {
    pub file: String,
    pub before: String,
    pub after: String,
    /// What makes the edit, and what was shown of it.
    pub text: String,
}

#[derive(Serialize)]
pub struct Listing {
    pub lines: Vec<Line>,
    pub blocks: Vec<Range<usize>>,
    pub edges: Vec<Edge>,
    /// The user's lines that have code, with some around them, in order.
    pub source: Vec<Quote>,
}

#[derive(Serialize)]
pub struct Line {
    pub function: String,
    pub address: u32,
    pub text: String,
    pub gloss: String,
    /// Positions in [`Listing::source`]: its line, then those that it was inlined at or called from.
    pub source: Vec<usize>,
    pub notes: Vec<Note>,
    /// It belongs in a short excerpt.
    pub matters: bool,
    /// How it sets this side apart from the other.
    pub difference: Option<String>,
}

#[derive(Serialize)]
pub struct Note {
    pub role: Role,
    pub text: String,
}

#[derive(Clone, Serialize)]
pub struct Quote {
    #[serde(flatten)]
    pub place: SourceLine,
    pub text: String,
}

#[derive(Default, Serialize)]
pub struct Trace {
    pub warps: Vec<String>,
    /// Before the first frame.
    pub start: Vec<WarpState>,
    /// The locks and flags, as they are at the start.
    pub words: Vec<WordState>,
    pub frames: Vec<Frame>,
    /// Whether [`WarpState::paths`] is a token stack.
    pub has_stack: bool,
}

/// One instruction, a fold of repeated ones, or the end of the run.
#[derive(Serialize)]
pub struct Frame {
    pub kind: Kind,
    pub weight: Weight,
    pub warp: usize,
    pub row: Option<usize>,
    /// For a fold, which has no one row: those that it repeats.
    pub repeated: Range<usize>,
    /// The user's line, in [`Listing::source`].
    pub line: Option<usize>,
    pub text: String,
    /// What has changed since the frame before.
    pub warps: Vec<WarpState>,
    pub words: Vec<WordState>,
}

impl Frame {
    /// At no place, and with no change.
    pub(super) fn new(kind: Kind, weight: Weight, text: String) -> Frame {
        let (warps, words) = (Vec::new(), Vec::new());
        Frame { kind, weight, warp: 0, row: None, repeated: 0..0, line: None, text, warps, words }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Step,
    Acquire,
    Release,
    Read,
    Write,
    Retry,
    Split,
    Park,
    Rejoin,
    Yield,
    Barrier,
    Exit,
    Fold,
    End,
}

/// How much a frame adds to the story.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Weight {
    Routine,
    Minor,
    Major,
}

#[derive(Clone, PartialEq, Serialize)]
pub struct WarpState {
    pub warp: usize,
    /// A [`LaneState::letter`] for each lane, in upper case if the lane holds a lock.
    pub lanes: String,
    /// The one that runs comes first.
    pub paths: Vec<PathState>,
    /// The convergence barriers, each with its members.
    pub barriers: Vec<String>,
}

#[derive(Clone, PartialEq, Serialize)]
pub struct PathState {
    pub lanes: String,
    pub state: String,
    pub row: Option<usize>,
}

#[derive(Clone, PartialEq, Serialize)]
pub struct WordState {
    pub word: usize,
    pub name: String,
    /// Unknown until the run first reads or writes it.
    pub value: Option<i32>,
    /// Who holds it, if it is a lock that is held.
    pub holders: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LaneState {
    Running,
    Spinning,
    /// At a reconvergence point.
    Parked,
    /// Could run, if the lanes that do would let it.
    Waiting,
    /// At a block barrier or a warp sync.
    Barrier,
    Exited,
}

impl LaneState {
    pub const ALL: [LaneState; 6] = [
        LaneState::Running,
        LaneState::Spinning,
        LaneState::Parked,
        LaneState::Waiting,
        LaneState::Barrier,
        LaneState::Exited,
    ];

    pub fn letter(self, holds_lock: bool) -> char {
        let [plain, holding] = match self {
            LaneState::Running => ['r', 'R'],
            LaneState::Spinning => ['s', 'S'],
            LaneState::Parked => ['p', 'P'],
            LaneState::Waiting => ['w', 'W'],
            LaneState::Barrier => ['b', 'B'],
            LaneState::Exited => ['.', 'X'],
        };
        if holds_lock { holding } else { plain }
    }

    pub fn meaning(self) -> &'static str {
        match self {
            LaneState::Running => "running",
            LaneState::Spinning => "spinning",
            LaneState::Parked => "parked",
            LaneState::Waiting => "waiting for a turn",
            LaneState::Barrier => "at a barrier",
            LaneState::Exited => "exited",
        }
    }
}

/// One row of a pipeline's timeline.
#[derive(Serialize)]
pub struct Track {
    pub kind: TrackKind,
    pub name: String,
    /// The first is at position 0.
    pub changes: Vec<Change>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum TrackKind {
    Role,
    Stage,
    Barrier,
}

/// How a track stands after `position` frames.
#[derive(Serialize)]
pub struct Change {
    pub position: usize,
    pub look: Look,
    /// A role's stage, or a barrier's phase.
    pub number: Option<u32>,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Look {
    Working,
    Waiting,
    /// A role that waits for ever, or its barrier.
    Stuck,
    Exited,
    Empty,
    Filling,
    Full,
    Draining,
    /// A barrier whose phase has had no signal yet, and one whose phase has.
    Fresh,
    Counting,
}

impl Look {
    pub fn meaning(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// Who waits for whom. Each link waits for the next.
#[derive(Serialize)]
pub struct Chain {
    pub links: Vec<Link>,
    /// Why the last waits in vain; with none, it waits for the first.
    pub dead_end: Option<String>,
    /// Threads that are stuck too, and in no link.
    pub others: u32,
}

#[derive(Serialize)]
pub struct Link {
    pub who: String,
    pub state: String,
    pub row: Option<usize>,
    /// As in [`Line::source`], through the calls that these lanes are in.
    pub source: Vec<usize>,
    /// That place in words; empty without a row.
    pub place: String,
    /// What it wants of the next.
    pub wants: String,
}

/// `lane 3 takes` or `lanes 1-31 take`, from the verb's two forms.
pub(super) fn doing(lanes: Lanes, one: &str, many: &str) -> String {
    format!("{lanes} {}", if lanes.count() == 1 { one } else { many })
}
