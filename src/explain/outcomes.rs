//! What each step of a run meant for the locks and waits: who won, who lost, and who gave a lock back.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::graph::Graph;
use super::waits::{Taking, Watched};
use crate::ir::{Op, WARP_SIZE};
use crate::sim::{Ending, Lanes, Location, Run, State, Step, Touch, WarpId};

#[derive(Clone, Copy, Default)]
pub struct Outcome {
    /// The wait whose read this is.
    pub wait: Option<usize>,
    pub winners: Lanes,
    /// Lanes that have to try again.
    pub losers: Lanes,
}

pub struct Outcomes {
    /// One for each step.
    pub steps: Vec<Outcome>,
    /// Every word that a wait reads.
    pub words: BTreeSet<Location>,
}

/// `lone_reads` is the rows that read a flag outside any loop.
pub fn judge(run: &Run, graph: &Graph, waits: &[Watched], lone_reads: &BTreeSet<usize>) -> Outcomes {
    let row = |step: &Step| graph.row_of(step.instruction());
    let mut steps = vec![Outcome::default(); run.steps.len()];
    let (mut words, mut locks) = (BTreeSet::new(), BTreeMap::new());
    for (step, outcome) in run.steps.iter().zip(&mut steps).filter(|(step, _)| !step.reads.is_empty()) {
        outcome.wait = waits.iter().position(|wait| wait.polls.iter().any(|poll| poll.is(step)));
        let locations = step.reads.iter().map(|read| read.location);
        if let Some(Some(Taking::Write { open, .. })) = outcome.wait.map(|wait| &waits[wait].taking) {
            let opens = step.reads.iter().map(|read| (read.location, *open));
            locks.extend(opens);
        }
        if outcome.wait.is_some() || row(step).is_some_and(|row| lone_reads.contains(&row)) {
            words.extend(locations);
        }
    }
    for (step, outcome) in run.steps.iter().zip(&mut steps).filter(|(step, _)| !step.writes.is_empty()) {
        let takes = |wait: &Watched| match &wait.taking {
            Some(Taking::Write { spot, .. }) => spot.is(step) || spot.is_peeled_as(step),
            _ => false,
        };
        let wins = |write: &&Touch| {
            let found = step.reads.iter().find(|read| read.lane == write.lane).and_then(|read| read.value);
            locks.get(&write.location).is_some_and(|open| open.is_none() || *open == found)
        };
        if waits.iter().any(takes) {
            outcome.winners = step.writes.iter().filter(wins).map(|write| Lanes::only(write.lane)).collect();
        }
    }
    if let Ending::Hang(witness) = &run.ending
        && run.is_traced_in_part()
    {
        words.extend(witness.words.iter().map(|word| word.at));
    }
    let mut outcomes = Outcomes { steps, words };
    outcomes.find_losers(run, graph, waits);
    outcomes
}

impl Outcomes {
    pub fn has_losers(&self) -> bool {
        self.steps.iter().any(|outcome| !outcome.losers.is_empty())
    }

    /// A read fails if the lane makes it again without having left the loop or written such a word.
    /// Only what follows can tell, so this goes backwards.
    fn find_losers(&mut self, run: &Run, graph: &Graph, waits: &[Watched]) {
        // For each lane, the waits to whose read it comes next.
        let mut ahead = FxHashMap::<WarpId, [Vec<usize>; WARP_SIZE]>::default();
        if let Ending::Hang(witness) = &run.ending {
            for group in witness.groups.iter().filter(|group| matches!(group.state, State::Spinning { .. })) {
                let lanes = ahead.entry(group.place.warp).or_default();
                group.place.lanes.iter().for_each(|lane| lanes[lane] = (0..waits.len()).collect());
            }
        }
        for (step, outcome) in run.steps.iter().zip(&mut self.steps).rev() {
            let (lanes, row) = (ahead.entry(step.warp).or_default(), graph.row_of(step.instruction()));
            let writes = step
                .writes
                .iter()
                .filter(|write| outcome.wait.is_none() && self.words.contains(&write.location));
            let progressing =
                writes.map(|write| Lanes::only(write.lane)).collect::<Lanes>() | outcome.winners;
            let exits = matches!(step.instruction().op, Op::Exit);
            for lane in step.active.iter() {
                let stays = !(progressing.has(lane) || exits && step.executed.has(lane));
                lanes[lane].retain(|&wait| stays && row.is_none_or(|row| waits[wait].body.contains(&row)));
            }
            let Some(wait) = outcome.wait else { continue };
            let decides = matches!(&waits[wait].taking, Some(Taking::Write { spot, .. }) if spot.is(step));
            outcome.losers = (step.executed - outcome.winners)
                & Lanes::matching(|lane| decides || lanes[lane].contains(&wait));
            if matches!(waits[wait].taking, Some(Taking::Ticket)) {
                outcome.winners = step.executed - outcome.losers;
            }
            for lane in step.executed.iter() {
                lanes[lane].retain(|&other| other != wait);
                // A test of a lock that leads on to the attempt has not failed, even if that does.
                lanes[lane].extend((!decides).then_some(wait));
            }
        }
    }
}
