//! Turns the steps of a run into frames, folding each loop that only repeats itself.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::ops::Range;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::account::{Frame, Kind, Trace, WarpState, Weight};
use super::board::{Board, Path, Watched};
use super::listing::Quotes;
use super::narrate::{Event, Narrator};
use super::outcomes::{Outcome, Outcomes};
use crate::ir::Reconvergence;
use crate::launch::Shape;
use crate::sim::{Ending, Location, Run, State, Step, Wait, WarpId, Witness};

pub const MAX_WARPS: usize = 8;
/// From here on only events get a frame, and from twice as many nothing does.
pub const MAX_FRAMES: usize = 5_000;
/// How often a warp is shown in the same state, so that a reader sees the loop go round.
const SHOWN_PASSES: u32 = 2;

/// What is known of one warp's repetitions.
#[derive(Default)]
struct Repeats {
    /// How often it has been in each state since it last changed a lock or a flag.
    seen: FxHashMap<u64, u32>,
    fold: Option<Fold>,
}

/// Steps that were left out.
struct Fold {
    /// The state that they began with, and how often it came.
    state: u64,
    passes: u32,
    /// The first and last row in the outermost function that it runs in, which is `depth` calls deep.
    rows: (usize, usize),
    depth: usize,
    line: Option<usize>,
}

struct Replay<'a> {
    narrator: Narrator<'a>,
    quotes: &'a Quotes,
    shown: Vec<WarpId>,
    /// Each of those as the frames so far leave it.
    states: Vec<WarpState>,
    repeats: Vec<Repeats>,
    frames: Vec<Frame>,
}

/// The board with the words of `outcomes`, each with what was first read from it.
pub fn board(run: &Run, shape: Shape, outcomes: &Outcomes, name: impl Fn(&str) -> String) -> Board {
    let mut first = BTreeMap::new();
    for step in &run.steps {
        let touches = step.reads.iter().map(|read| (read.location, read.value));
        for (location, value) in touches.chain(step.writes.iter().map(|write| (write.location, None))) {
            if outcomes.words.contains(&location) {
                first.entry(location).or_insert(value);
            }
        }
    }
    let word = |&location: &Location| {
        let value = first.get(&location).copied().flatten();
        (location, Watched { name: name(&run.describe(location)), value, ..Watched::default() })
    };
    Board::new(shape, outcomes.words.iter().map(word).collect())
}

/// Also gives the board as the run leaves it. `ending` is the text of the last frame.
pub fn replay(
    mut narrator: Narrator,
    quotes: &Quotes,
    run: &Run,
    outcomes: &Outcomes,
    ending: String,
) -> (Trace, Board) {
    let shown = shown_warps(run);
    let start: Vec<_> = shown.iter().zip(0..).map(|(&id, at)| narrator.board.warp_state(id, at)).collect();
    let words = narrator.board.word_states(&outcomes.words, narrator.names);
    let warps = shown.iter().map(|&id| narrator.names.warp(id)).collect();
    let repeats = shown.iter().map(|_| Repeats::default()).collect();
    let mut replay = Replay { narrator, quotes, shown, states: start.clone(), repeats, frames: Vec::new() };
    run.steps.iter().zip(&outcomes.steps).for_each(|(step, &outcome)| replay.step(step, outcome));
    replay.end(run, ending);
    let has_stack =
        run.steps.first().is_some_and(|step| step.function.reconvergence == Reconvergence::TokenStack);
    (Trace { warps, start, words, frames: replay.frames, has_stack }, replay.narrator.board)
}

/// Those that a hang is about, and then the first.
fn shown_warps(run: &Run) -> Vec<WarpId> {
    let concerned: Vec<WarpId> = match &run.ending {
        Ending::Hang(Witness { words, groups, .. }) => {
            let writers = words.iter().filter_map(|word| word.writer.as_ref()).take(MAX_WARPS / 2);
            writers.chain(groups.iter().map(|group| &group.place)).map(|place| place.warp).collect()
        }
        _ => Vec::new(),
    };
    let all: BTreeSet<_> = run.steps.iter().map(|step| step.warp).collect();
    let mut shown = BTreeSet::new();
    for warp in concerned.into_iter().chain(all) {
        shown.extend((shown.len() < MAX_WARPS).then_some(warp));
    }
    shown.into_iter().collect()
}

impl Replay<'_> {
    fn step(&mut self, step: &Step, outcome: Outcome) {
        let instruction = step.instruction();
        let Some(row) = self.narrator.graph.row_of(instruction) else { return };
        let event = self.narrator.apply(step, row, outcome);
        let Ok(warp) = self.shown.binary_search(&step.warp) else { return };
        let is_last_part =
            self.narrator.graph.rows[row].parts.last().is_some_and(|it| std::ptr::eq(it, instruction));
        if event.is_none() && !is_last_part {
            return;
        }
        let line = match step.calls[..] {
            [] => self.narrator.listing.lines[row].source.first().copied(),
            _ => self
                .quotes
                .through([instruction].into_iter().chain(step.calls.iter().copied()))
                .first()
                .copied(),
        };
        let Some(passes) = self.count_pass(warp, step, row, event.as_ref(), line) else { return };
        let event = match event {
            Some(event) if passes > 1 => Event { weight: Weight::Routine, ..event },
            Some(event) => event,
            None => Event { kind: Kind::Step, weight: Weight::Routine, text: self.routine(step, row) },
        };
        if matches!(event.kind, Kind::Write | Kind::Release) {
            // What the spinners repeated, they did before this.
            let spins = |&other: &usize| {
                self.narrator.board.warps.get(&self.shown[other]).is_some_and(|it| !it.spinning.is_empty())
            };
            Vec::from_iter((0..self.shown.len()).filter(spins))
                .into_iter()
                .for_each(|other| self.close_fold(other));
        }
        let limit = if event.weight == Weight::Routine { MAX_FRAMES } else { 2 * MAX_FRAMES };
        if self.frames.len() < limit {
            self.push(event, warp, Some(row), line, 0..0);
        }
    }

    /// How often the warp has been in this state, unless the step goes into a fold.
    fn count_pass(
        &mut self,
        warp: usize,
        step: &Step,
        row: usize,
        event: Option<&Event>,
        line: Option<usize>,
    ) -> Option<u32> {
        let calls: Vec<_> = step.calls.iter().map(|call| call.address).collect();
        let now = &self.narrator.board.warps[&step.warp];
        let state =
            FxBuildHasher.hash_one((row, calls, step.active, step.executed, now, event.map(|it| &it.text)));
        let repeats = &mut self.repeats[warp];
        if event.is_some_and(|event| matches!(event.kind, Kind::Acquire | Kind::Release)) {
            repeats.seen.clear();
        }
        let count = repeats.seen.entry(state).or_default();
        *count += 1;
        let passes = *count;
        if passes <= SHOWN_PASSES {
            self.close_fold(warp);
            return Some(passes);
        }
        let fold =
            repeats.fold.get_or_insert(Fold { state, passes: 0, rows: (row, row), depth: usize::MAX, line });
        fold.passes += u32::from(fold.state == state);
        if step.calls.len() < fold.depth {
            (fold.rows, fold.depth) = ((row, row), step.calls.len());
        } else if step.calls.len() == fold.depth {
            fold.rows = (fold.rows.0.min(row), fold.rows.1.max(row));
        }
        None
    }

    fn close_fold(&mut self, warp: usize) {
        let Some(Fold { passes, rows, line, .. }) = self.repeats[warp].fold.take() else { return };
        let repeated = rows.0..rows.1 + 1;
        let code = self.narrator.listing.extent(repeated.clone());
        let times = if passes == 1 { "once more".to_owned() } else { format!("{passes} more times") };
        let weight = if passes > SHOWN_PASSES { Weight::Minor } else { Weight::Routine };
        if self.frames.len() < MAX_FRAMES {
            self.push(
                Event { kind: Kind::Fold, weight, text: format!("the warp repeats {code}, {times}") },
                warp,
                None,
                line,
                repeated,
            );
        }
    }

    fn routine(&self, step: &Step, row: usize) -> String {
        let gloss = &self.narrator.listing.lines[row].gloss;
        let has_guard = step.instruction().guard.is_some();
        match step.executed {
            _ if !has_guard => format!("{}: {gloss}", step.active),
            lanes if lanes.is_empty() => format!("{gloss}. That is so in none of the running lanes"),
            lanes => format!("{gloss}. That is so in {lanes}"),
        }
    }

    fn push(
        &mut self,
        Event { kind, weight, text }: Event,
        warp: usize,
        row: Option<usize>,
        line: Option<usize>,
        repeated: Range<usize>,
    ) {
        let Narrator { board, changed, names, .. } = &mut self.narrator;
        let mut warps = Vec::new();
        // The step that ends a fold has been applied already, and has a frame of its own.
        for (position, shown) in self.states.iter_mut().enumerate().filter(|_| kind != Kind::Fold) {
            let state = board.warp_state(self.shown[position], position);
            if state != *shown {
                warps.push(state.clone());
                *shown = state;
            }
        }
        let words =
            if kind == Kind::Fold { Vec::new() } else { board.word_states(&std::mem::take(changed), names) };
        self.frames.push(Frame { kind, weight, warp, row, repeated, line, text, warps, words });
    }

    /// How long a spin went on before the proof is of no interest, so its fold is dropped.
    fn end(&mut self, run: &Run, text: String) {
        let is_cut = run.is_traced_in_part();
        match &run.ending {
            Ending::Hang(witness) => self.settle(witness, is_cut),
            Ending::Finished => {
                (0..self.shown.len()).for_each(|warp| self.close_fold(warp));
                self.narrator.board.warps.values_mut().for_each(|warp| warp.paths.clear());
                self.forget_words_if(is_cut);
            }
            _ => (0..self.shown.len()).for_each(|warp| self.close_fold(warp)),
        }
        self.push(Event { kind: Kind::End, weight: Weight::Major, text }, 0, None, None, 0..0);
    }

    fn forget_words_if(&mut self, is_cut: bool) {
        for (&location, word) in self.narrator.board.words.iter_mut().filter(|_| is_cut) {
            *word = Watched { name: std::mem::take(&mut word.name), ..Watched::default() };
            self.narrator.changed.insert(location);
        }
    }

    /// Puts the lanes where the witness has them. Where the steps stop short of it, the words as well.
    fn settle(&mut self, witness: &Witness, is_cut: bool) {
        self.forget_words_if(is_cut);
        let Narrator { board, graph, .. } = &mut self.narrator;
        if is_cut {
            board.warps.values_mut().for_each(|warp| *warp = Default::default());
            for (&location, word) in &mut board.words {
                let Some(known) = witness.words.iter().find(|it| it.at == location) else {
                    continue;
                };
                (word.value, word.writer) =
                    (Some(known.value), known.writer.as_ref().map(|it| (it.warp, it.lanes)));
                word.holders.extend(word.writer.filter(|_| known.is_held));
            }
        }
        board.warps.values_mut().for_each(|warp| warp.spinning = Default::default());
        for group in witness.groups.iter().rev() {
            let (place, warp) = (&group.place, board.warps.entry(group.place.warp).or_default());
            let (row, is_spinning) =
                (graph.find(&place.function, place.address), matches!(group.state, State::Spinning { .. }));
            if is_spinning {
                (warp.spinning, warp.is_hung) = (warp.spinning | place.lanes, true);
                // The proof may have found them anywhere in their loop.
                let own = warp.paths.iter_mut().filter(|path| path.lanes == place.lanes && path.is_ready());
                own.for_each(|path| path.row = row);
            }
            let wait = match group.state {
                State::Barrier { id, .. } => Wait::Barrier(id),
                State::WarpSync { waits_for } => Wait::WarpSync { mask: waits_for, anywhere: false },
                _ => Wait::Ready,
            };
            let joins_next = matches!(group.state, State::Reconverging { .. });
            let begins_barrier = row.is_some_and(|row| graph.rows[row].begins_barrier());
            warp.paths.extend(is_cut.then_some(Path {
                lanes: place.lanes,
                wait,
                row,
                joins_next,
                begins_barrier,
            }));
        }
    }
}
