//! Applies one step of a run to the board, and says what happened in it.

use std::collections::BTreeSet;

use super::account::{Kind, LaneState, Listing, Weight, doing};
use super::board::{Board, Warp};
use super::graph::Graph;
use super::names::{self, Names};
use super::outcomes::Outcome;
use super::waits::Watched;
use crate::ir::{Op, Reconvergence};
use crate::rules::Role;
use crate::sim::{Lanes, Location, Step, Touch};

pub struct Narrator<'a> {
    pub board: Board,
    pub graph: &'a Graph<'a>,
    pub listing: &'a Listing,
    pub waits: &'a [Watched<'a>],
    pub names: &'a Names,
    /// The branches that close a loop which nothing can end.
    pub endless: &'a BTreeSet<usize>,
    /// The words that have changed since they were last shown.
    pub changed: BTreeSet<Location>,
}

pub struct Event {
    pub kind: Kind,
    pub weight: Weight,
    pub text: String,
}

fn lanes_of<'t>(touches: impl IntoIterator<Item = &'t Touch>) -> Lanes {
    touches.into_iter().map(|touch| Lanes::only(touch.lane)).collect()
}

fn number(value: Option<u32>) -> String {
    value.map_or("an unknown value".to_owned(), |value| (value as i32).to_string())
}

impl Narrator<'_> {
    pub fn apply(&mut self, step: &Step, row: usize, outcome: Outcome) -> Option<Event> {
        let opened = self.board.open_barrier(step);
        let before = self.board.warp(step.warp).clone();
        self.board.advance(step, self.graph);
        let is_in_wait = self.waits.iter().any(|wait| wait.body.contains(&row));
        let (loops_for_ever, warp) = (self.endless.contains(&row), self.board.warp(step.warp));
        if loops_for_ever {
            warp.spinning |= step.executed;
        } else if outcome.wait.is_some() {
            warp.spinning = (warp.spinning - step.executed) | outcome.losers;
        } else if !is_in_wait && self.endless.is_empty() {
            warp.spinning -= step.active;
        }
        warp.spinning -= outcome.winners;
        let after = warp.clone();

        if loops_for_ever && !(step.executed - before.spinning).is_empty() {
            let who = doing(step.executed, "enters", "enter");
            let text = format!("{who} a loop that never reads the word again");
            return Some(Event { kind: Kind::Retry, weight: Weight::Major, text });
        }
        let is_news = !outcome.winners.is_empty()
            || outcome.losers.is_empty()
            || !(outcome.losers - before.spinning).is_empty();
        let weighed =
            |(kind, text)| Event { kind, weight: if is_news { Weight::Major } else { Weight::Minor }, text };
        let event = self.access(step, row, outcome, &before).map(weighed).or_else(|| {
            let (kind, text) = self.control(step, row, &before, &after)?;
            let is_involved = !(self.board.holding(step.warp) | after.spinning).is_empty();
            let is_major = is_involved || !self.listing.lines[row].notes.is_empty();
            Some(Event { kind, weight: if is_major { Weight::Major } else { Weight::Minor }, text })
        });
        let opening = |id| Event {
            kind: Kind::Barrier,
            weight: Weight::Minor,
            text: format!("{} has opened", names::barrier(id)),
        };
        event.or(opened.map(opening))
    }

    fn access(&mut self, step: &Step, row: usize, outcome: Outcome, before: &Warp) -> Option<(Kind, String)> {
        let watched = |touches: &[Touch]| -> Vec<Touch> {
            touches.iter().copied().filter(|touch| self.board.words.contains_key(&touch.location)).collect()
        };
        let (reads, writes) = (watched(&step.reads), watched(&step.writes));
        let released = self.update_words(step, row, outcome, &reads, &writes);
        let of = |touches: &[Touch], lanes: Lanes| {
            Vec::from_iter(touches.iter().copied().filter(|it| lanes.has(it.lane)))
        };
        let (winners, losers) = (outcome.winners, outcome.losers);
        if !winners.is_empty() {
            let locks = self.words(&of(if writes.is_empty() { &reads } else { &writes }, winners), "locks");
            let rest = (!losers.is_empty()).then(|| format!("; {} too late", doing(losers, "is", "are")));
            return Some((
                Kind::Acquire,
                format!("{} {locks}{}", doing(winners, "takes", "take"), rest.unwrap_or_default()),
            ));
        }
        if !released.is_empty() {
            let locks = self.words(&of(&writes, released), "locks");
            return Some((Kind::Release, format!("{} {locks}", doing(released, "releases", "release"))));
        }
        if !losers.is_empty() {
            let again = if (losers - before.spinning).is_empty() { "still " } else { "" };
            let seen = self.seen(&of(&reads, losers), again, true);
            return Some((
                Kind::Retry,
                format!("{} {seen}, and must try again", doing(losers, "finds", "find")),
            ));
        }
        if let Some(last) = writes.last() {
            let is_one = writes.iter().all(|write| write.location == last.location);
            let change = if is_one { format!(" to {}", number(last.value)) } else { String::new() };
            let who = doing(lanes_of(&writes), "sets", "set");
            return Some((Kind::Write, format!("{who} {}{change}", self.words(&writes, "words"))));
        }
        let is_telling = outcome.wait.is_some() || !self.listing.lines[row].notes.is_empty();
        let onward = if outcome.wait.is_some() { ", and can go on" } else { "" };
        (is_telling && !reads.is_empty()).then(|| {
            (
                Kind::Read,
                format!(
                    "{} {}{onward}",
                    doing(lanes_of(&reads), "finds", "find"),
                    self.seen(&reads, "", false)
                ),
            )
        })
    }

    /// Returns the lanes that gave a lock back.
    fn update_words(
        &mut self,
        step: &Step,
        row: usize,
        outcome: Outcome,
        reads: &[Touch],
        writes: &[Touch],
    ) -> Lanes {
        let is_release = self.listing.lines[row].notes.iter().any(|note| note.role == Role::Release);
        let mut released = Lanes::NONE;
        for (touch, is_write) in reads.iter().map(|it| (it, false)).chain(writes.iter().map(|it| (it, true)))
        {
            let (lane, Some(word)) = (Lanes::only(touch.lane), self.board.words.get_mut(&touch.location))
            else {
                continue;
            };
            if outcome.winners.has(touch.lane) {
                *word.holders.entry(step.warp).or_default() |= lane;
                self.changed.insert(touch.location);
            } else if is_write && outcome.wait.is_none() && !word.holders.is_empty() {
                let own = word.release(step.warp, lane);
                // A lock may be handed to another thread, which then gives it back.
                if own.is_empty() && is_release {
                    word.holders.pop_first();
                    released |= lane;
                }
                released |= own;
            }
            if is_write {
                (word.value, word.writer) = (touch.value, Some((step.warp, lane)));
                self.changed.insert(touch.location);
            }
        }
        released
    }

    fn words(&self, touches: &[Touch], plural: &str) -> String {
        let locations: BTreeSet<_> = touches.iter().map(|touch| touch.location).collect();
        let name = locations.first().map_or("a word", |first| &self.board.words[first].name);
        match (locations.len(), plural) {
            (..=1, "locks") => names::lock(name),
            (..=1, _) => name.to_owned(),
            (count, _) => format!("{count} {plural} (the first is {name})"),
        }
    }

    /// What some reads found, such as `a[0] still held by lane 0`.
    fn seen(&self, reads: &[Touch], again: &str, is_refused: bool) -> String {
        let Some(first) = reads.first() else { return "the word unchanged".to_owned() };
        let word = &self.board.words[&first.location];
        let is_scattered = reads.iter().any(|read| read.location != first.location);
        match word.held_by(self.names).filter(|_| is_refused) {
            Some(_) if is_scattered => format!("{} {again}held", self.words(reads, "locks")),
            None if is_scattered => format!("what is {again}in {}", self.words(reads, "words")),
            Some(holders) => format!("{} {again}held by {holders}", word.name),
            None if first.value != word.value => {
                format!(
                    "a stale {} in the cache, while {} is {}",
                    number(first.value),
                    word.name,
                    number(word.value)
                )
            }
            None => format!("that {} is {again}{}", word.name, number(first.value)),
        }
    }

    fn control(&self, step: &Step, row: usize, before: &Warp, after: &Warp) -> Option<(Kind, String)> {
        let (lanes, running) = (step.executed, after.running());
        let op = &step.instruction().op;
        let holds = |lanes: Lanes| match self.board.holding(step.warp) & lanes {
            holders if holders.is_empty() => String::new(),
            holders if holders == lanes => ", with the lock still held".to_owned(),
            holders => format!("; {} a lock", doing(holders, "holds", "hold")),
        };
        let next = match running {
            _ if running.is_empty() || running == step.active - lanes => String::new(),
            _ => format!("; {}", doing(running, "runs", "run")),
        };
        let is_merged = before.paths.iter().filter(|path| !(path.lanes & running).is_empty()).count() > 1;
        Some(match op {
            _ if lanes.is_empty() => return None,
            Op::Exit => (Kind::Exit, format!("{}{}", doing(lanes, "exits", "exit"), holds(lanes))),
            Op::Barrier { .. } if after.state(lanes.first()) == LaneState::Barrier => {
                let (absent, who) = (after.live() - step.active, doing(lanes, "arrives", "arrive"));
                let rest = match step.function.reconvergence {
                    Reconvergence::TokenStack if !absent.is_empty() => {
                        format!(" without {absent}, but the barrier counts the whole warp")
                    }
                    _ => String::new(),
                };
                (Kind::Barrier, format!("{who} at the barrier{rest}{}", holds(lanes)))
            }
            _ if is_merged && matches!(op, Op::Yield | Op::Sleep) => {
                (Kind::Yield, format!("{} way{next}", doing(lanes, "gives", "give")))
            }
            _ if is_merged => (Kind::Rejoin, format!("{running} go on together")),
            Op::WarpSync { .. } if after.state(lanes.first()) == LaneState::Barrier => {
                let is_barrier = self.graph.rows[row].begins_barrier();
                let place = if is_barrier { "barrier for the rest of the warp" } else { "warp sync" };
                (
                    Kind::Barrier,
                    format!("{} at the {place}{}{next}", doing(lanes, "waits", "wait"), holds(lanes)),
                )
            }
            Op::PopToken(_) | Op::ConvergenceWait(_) if after.state(lanes.first()) == LaneState::Parked => (
                Kind::Park,
                format!("{} parked until the others come{}{next}", doing(lanes, "is", "are"), holds(lanes)),
            ),
            Op::ConvergenceWait(_) if !after.spinning.is_empty() && (after.spinning & lanes).is_empty() => {
                let spinners = after.spinning;
                (
                    Kind::Yield,
                    format!("{} not wait for {spinners}, which gave way", doing(lanes, "does", "do")),
                )
            }
            Op::Yield | Op::Sleep if running != step.active => {
                (Kind::Yield, format!("{} way{next}", doing(lanes, "gives", "give")))
            }
            Op::Branch { .. } | Op::IndirectBranch { .. } => (Kind::Split, self.split(step, row, after)?),
            _ => return None,
        })
    }

    fn split(&self, step: &Step, row: usize, after: &Warp) -> Option<String> {
        let sides: Vec<_> =
            after.paths.iter().rev().filter(|path| !(path.lanes & step.active).is_empty()).collect();
        let [first, second, more @ ..] = &sides[..] else { return None };
        let line = |row: usize| self.listing.extent(row..row + 1);
        // Only their addresses tell two places of one line apart.
        let is_one_line = first.row.map(line) == second.row.map(line);
        let name = |row| format!(" {}", if is_one_line { self.listing.place(row) } else { line(row) });
        let address = |row: Option<usize>| row.map_or(String::new(), name);
        let way = if first.row.is_some_and(|target| target <= row) { "back to" } else { "on at" };
        let others: Lanes = more.iter().map(|path| path.lanes).collect::<Lanes>() | second.lanes;
        let left = match after.state(others.first()) {
            _ if !more.is_empty() => doing(others, "waits", "wait"),
            LaneState::Parked => format!("{} parked at{}", doing(others, "is", "are"), address(second.row)),
            _ => format!("{} for a turn at{}", doing(others, "waits", "wait"), address(second.row)),
        };
        Some(format!(
            "the warp splits: {} {way}{}; {left}",
            doing(first.lanes, "goes", "go"),
            address(first.row)
        ))
    }
}
