//! Looks for any hang of a kernel, and for launches that take each suspect to its end.

use std::collections::BinaryHeap;

use rustc_hash::FxHashSet;

use super::attempt::{Attempt, Bench, End, OTHER_SCHEDULES};
use super::depth::Depth;
use super::guess::Guess;
use super::leads::{Leads, first_guess};
use super::probe::Subject;
use super::shapes::{ORDINARY_THREADS, Size, cut_down};
use super::vary::{self, LARGE_NUMBER};
use super::weigh::{Credence, Doubt, Holder, ROUND_NUMBERS};
use crate::analysis::{Declared, Flow, Geometry, Suspicion};
use crate::ir::WARP_SIZE;
use crate::launch::{Launch, Value};
use crate::sim::{BlockOrder, Options, Place, Witness};

/// In warp instructions, for a launch that is made up, that the code declares, and that the user states.
const EFFORTS: [u64; 3] = [1_000_000, 4_000_000, 40_000_000];
/// What a quick search starts with, and earns again with each suspect that it comes to.
const QUICK_EFFORT: u64 = 25_000;
/// The latest reads, whose words a quick search varies.
const QUICK_READS: usize = 8;
/// For reaching what plain launches do not.
const CLIMBING_EFFORT: u64 = 1_000_000;
/// Each try costs a guess one part in this many of its lead, so that a dead end does not take all the effort.
const LEAD_LOST: usize = 128;
/// A declared grid with more is run only at its ends, and in a corner.
const MAX_WARPS: u64 = 1024;
const MAX_GEOMETRIES: usize = 8;
/// Pointers and larger buffers that are added in turn to a guess that faults.
const MAX_REPAIRS: usize = 6;

pub struct Hunt {
    /// Those that finished under every schedule.
    pub launches: Vec<Launch>,
    /// By suspect: why it does not count as checked.
    pub doubts: Vec<Option<Doubt>>,
    pub hangs: Vec<Hang>,
    /// Parts of a warp that got through a barrier at different instructions, in an ordinary launch.
    pub split: Option<[Place; 2]>,
}

pub struct Hang {
    pub launch: Launch,
    pub schedule: Options,
    pub witness: Witness,
    pub credence: Credence,
    /// Who has the lock that threads spin on, if they do.
    pub holder: Option<Holder>,
}

/// `is_explained` tells of a hang whether it is known already, and is all there is to look for.
pub fn hunt(
    subject: Subject,
    flow: &Flow,
    declared: &Declared,
    suspects: &[&Suspicion],
    depth: Depth,
    mut is_explained: impl FnMut(&Witness) -> bool,
) -> Hunt {
    let mut hunt =
        Hunt { launches: Vec::new(), doubts: vec![None; suspects.len()], hangs: Vec::new(), split: None };
    let mut is_reached = vec![false; suspects.len()];
    let mut obstacle = None;
    for &geometry in declared.geometries.iter().take(MAX_GEOMETRIES) {
        let is_whole = geometry.grid.is_some() && geometry.block.is_some();
        let effort = EFFORTS[if *subject.stated != Default::default() { 2 } else { usize::from(is_whole) }];
        let leads = Leads::new(flow, suspects);
        let bench = Bench {
            subject,
            flow,
            suspects,
            leads,
            effort: depth.effort(effort, QUICK_EFFORT).into(),
            is_patient: is_whole,
            has_cores_to_spare: depth == Depth::Full,
        };
        let mut round = Round {
            bench,
            geometry,
            depth,
            attempts: Vec::new(),
            obstacle: None,
            overran: FxHashSet::default(),
            is_swept: false,
            rewarded: FxHashSet::default(),
        };
        match depth {
            Depth::Full => round.explore(&mut is_explained),
            Depth::Quick => round.skim(),
        }

        for (index, doubt) in round.conclude(&mut hunt, &mut is_reached) {
            hunt.doubts[index].get_or_insert(doubt);
        }
        obstacle = obstacle.or(round.obstacle);
    }
    for (doubt, is_reached) in hunt.doubts.iter_mut().zip(is_reached) {
        if declared.geometries.len() > MAX_GEOMETRIES {
            doubt.get_or_insert(Doubt::Budget);
        } else if !is_reached {
            doubt.get_or_insert_with(|| obstacle.clone().unwrap_or(Doubt::Unreached));
        }
    }
    hunt
}

/// The search within one declared launch.
pub(super) struct Round<'a> {
    pub bench: Bench<'a>,
    pub geometry: Geometry,
    depth: Depth,
    /// The suspects for which a quick search was given more to spend.
    rewarded: FxHashSet<usize>,
    /// Those that finished under every schedule, and those that hung.
    pub attempts: Vec<Attempt>,
    /// What first kept a launch from its end.
    obstacle: Option<Doubt>,
    /// The suspects that threads went round in a plain launch that did not end in time.
    overran: FxHashSet<usize>,
    /// Whether every size was tried.
    pub is_swept: bool,
}

impl Round<'_> {
    fn explore(&mut self, is_explained: &mut impl FnMut(&Witness) -> bool) {
        let bound = self.bench.subject.kernel.attributes.max_threads;
        let mut guess = first_guess(self.bench.flow);
        guess.shape.shared_bytes = self.geometry.shared_bytes.unwrap_or(guess.shape.shared_bytes);
        let sizes = self.bench.leads.sizes(self.geometry, bound);
        let mut start = None;
        for (position, &size) in sizes.iter().enumerate() {
            let Some(first) = self.try_size(&mut guess, size) else { continue };
            let (is_finished, numbers) = (first.has_finished(), self.numbers_read(&first));
            let is_last = matches!(&first.end, End::Hang(witness, _) if is_explained(witness) || !witness.spins && self.geometry.block.is_some() && numbers.is_empty());
            // An argument may have to match the launch, or to be larger than a warp's share.
            let shape = first.probe.launch.shape;
            let others = match first.end {
                End::Hang(ref witness, _) if witness.spins => {
                    vec![shape.grid.count() as i32, shape.threads() as i32, 1, 2, 0]
                }
                // The kernel may refuse a number that splits a warp.
                End::Stopped(Doubt::Faults(_)) => vec![vary::SMALL_NUMBER, ROUND_NUMBERS[0]],
                End::Stopped(_) => vec![vary::SMALL_NUMBER],
                _ => Vec::from_iter((position == 0).then_some(LARGE_NUMBER)),
            };
            let resized = first.probe.guess.clone();
            start = start.or_else(|| Some(resized.clone()));
            self.keep(first);
            if is_last {
                return;
            }
            for number in others.into_iter().filter(|_| !numbers.is_empty()) {
                let other = self.attempt(resized.with(|guess| guess.number = number));
                // Where the usual number leads nowhere, this one is used from now on.
                if !is_finished
                    && other.as_ref().is_some_and(|it| it.has_finished() && it.reached.contains(&true))
                {
                    guess.number = number;
                }
                other.into_iter().for_each(|other| self.keep(other));
            }
            if matches!(self.obstacle, Some(Doubt::Unsupported(..) | Doubt::Unfit(_)))
                && self.attempts.is_empty()
            {
                break;
            }
            self.is_swept = position + 1 == sizes.len() && !self.bench.is_spent() && self.obstacle.is_none();
        }

        self.bench.effort.set(self.bench.effort.get().max(CLIMBING_EFFORT));
        for size in self.bench.leads.narrow_sizes(self.geometry, bound) {
            let attempt = self.try_size(&mut guess, size);
            attempt.into_iter().for_each(|attempt| self.keep(attempt));
        }
        if let Some(start) = start.filter(|_| self.bench.subject.stated.arguments.is_empty()) {
            self.bench.effort.set(CLIMBING_EFFORT);
            self.bench.is_patient = false;
            if !self.open_suspects().is_empty() {
                let start = self.cheapened(start);
                self.climb(start);
            }
        }
    }

    /// Takes each suspect to its end once, and pays only for the launches that do so.
    fn skim(&mut self) {
        let bound = self.bench.subject.kernel.attributes.max_threads;
        let (grid, block) = self.bench.leads.sizes(self.geometry, bound)[0];
        let first =
            first_guess(self.bench.flow).with(|guess| (guess.shape.grid, guess.shape.block) = (grid, block));
        let Some(attempt) = self.repaired(first) else { return };
        let start = attempt.probe.guess.clone();
        if attempt.has_finished() {
            self.settle(attempt, &self.open_suspects())
        } else {
            self.keep(attempt)
        }
        self.climb(start);
    }

    /// Keeps a launch that finished, if it came to one of the `open` suspects and gets through the other schedules.
    fn settle(&mut self, attempt: Attempt, open: &[usize]) {
        if attempt.has_finished() && open.iter().any(|&index| attempt.reached[index]) {
            let is_news = |&index: &usize| attempt.reached[index] && self.rewarded.insert(index);
            if self.depth == Depth::Quick && open.iter().copied().filter(is_news).count() > 0 {
                let earned = OTHER_SCHEDULES * attempt.instructions.min(QUICK_EFFORT) + QUICK_EFFORT;
                self.bench.effort.set(self.bench.effort.get() + earned);
            }
            let attempt = self.bench.complete(attempt);
            self.keep(attempt);
        }
    }

    /// `guess` keeps the repairs that it needed.
    fn try_size(&mut self, guess: &mut Guess, (grid, block): Size) -> Option<Attempt> {
        let resized =
            |guess: &Guess, grid| guess.with(|guess| (guess.shape.grid, guess.shape.block) = (grid, block));
        let is_stated = self.bench.subject.stated.grid.is_some();
        let is_large =
            !is_stated && grid.count().saturating_mul(block.count().div_ceil(WARP_SIZE as u64)) > MAX_WARPS;
        let is_declared = self.geometry.grid.is_some();
        let effort = self.bench.effort.get();
        // Half is kept for a corner of the grid, should the whole take too long.
        let kept = if is_declared && !is_stated && cut_down(grid) != grid { effort / 2 } else { 0 };
        self.bench.effort.set(effort - kept);
        let mut attempt =
            self.attempt(resized(guess, if is_large && is_declared { cut_down(grid) } else { grid }));
        self.bench.effort.set(self.bench.effort.get() + kept);
        if kept > 0 && matches!(attempt, Some(Attempt { end: End::Stopped(Doubt::Budget), .. })) {
            attempt = self.attempt(resized(guess, cut_down(grid)));
        }
        guess.clone_from(&attempt.as_ref()?.probe.guess);

        // Blocks that wait for no other block can be run one at a time, from either end of the grid.
        if is_large && is_declared && !self.bench.leads.has_spins {
            for (order, share) in [(BlockOrder::Falling, 4), (BlockOrder::Rising, 2)] {
                let kept = self.bench.effort.get() - self.bench.effort.get() / share;
                self.bench.effort.set(self.bench.effort.get() - kept);
                let edge = self.bench.glance(resized(guess, grid), order);
                self.bench.effort.set(self.bench.effort.get() + kept);
                if let Ok(edge @ Attempt { end: End::Hang(..), .. }) = edge {
                    return Some(edge);
                }
            }
        }
        attempt
    }

    fn attempt(&mut self, guess: Guess) -> Option<Attempt> {
        self.repaired(guess).map(|attempt| self.bench.complete(attempt))
    }

    /// With what it takes to get past its faults.
    fn repaired(&mut self, guess: Guess) -> Option<Attempt> {
        let mut attempt = self.glance(guess)?;
        for _ in 0..MAX_REPAIRS {
            if !attempt.probe.has_faulted {
                break;
            }
            let larger = vary::with_larger_buffers(&attempt.probe.guess);
            let pointing = vary::with_pointers(&attempt.probe).into_iter().take(3);
            let repairs = [larger].into_iter().filter(|it| *it != attempt.probe.guess).chain(pointing);
            let helps = |other: &Attempt| {
                (other.coverage > attempt.coverage || !other.probe.has_faulted)
                    && !other.probe.has_idle_pointer(&attempt.probe)
            };
            let Some(repaired) = repairs.filter_map(|guess| self.glance(guess)).find(helps) else { break };
            attempt = repaired;
        }
        Some(attempt)
    }

    fn glance(&mut self, guess: Guess) -> Option<Attempt> {
        let attempt = if self.bench.is_spent() {
            Err(Doubt::Budget)
        } else {
            self.bench.glance(guess, BlockOrder::Together)
        };
        attempt.map_err(|doubt| self.obstacle.get_or_insert(doubt)).ok()
    }

    fn keep(&mut self, attempt: Attempt) {
        match attempt.end {
            End::Stopped(doubt) => {
                let may_hang = matches!(doubt, Doubt::Budget) && attempt.probe.guess.is_plain();
                self.overran.extend((0..attempt.spun.len()).filter(|&index| may_hang && attempt.spun[index]));
                self.obstacle.get_or_insert(doubt);
            }
            _ => self.attempts.push(attempt),
        }
    }

    /// The suspects that no launch has taken to its end yet, or not so that the wait was needed.
    fn open_suspects(&self) -> Vec<usize> {
        let has_hung = self.attempts.iter().any(|attempt| !attempt.has_finished());
        let is_done = |index: usize| match has_hung && self.bench.suspects[index].spin.is_some() {
            true => self.attempts.iter().any(|attempt| self.works(attempt, index)),
            false => self.attempts.iter().any(|attempt| attempt.has_finished() && attempt.reached[index]),
        };
        (0..self.bench.suspects.len()).filter(|&index| !is_done(index)).collect()
    }

    /// `guess` with small numbers, if that does nearly as much for far less.
    fn cheapened(&mut self, guess: Guess) -> Guess {
        let mut measure = |guess: &Guess| self.glance(guess.clone()).map(|it| (it.coverage, it.instructions));
        let small = guess.with(|guess| guess.number = vary::SMALL_NUMBER);
        match (measure(&guess), measure(&small)) {
            (Some((coverage, cost)), Some((reached, less)))
                if 4 * reached >= 3 * coverage && 2 * less <= cost =>
            {
                small
            }
            _ => guess,
        }
    }

    /// Changes data, arguments and pointers, going on from whichever guess has come furthest.
    fn climb(&mut self, start: Guess) {
        let mut open = self.open_suspects();
        let leads = &self.bench.leads;
        let constants: Vec<_> =
            leads.by_block.iter().chain(&leads.by_thread).map(|&it| Value::i32(it as i32)).collect();
        let (mut tried, mut behaviours) = (FxHashSet::default(), FxHashSet::default());
        let mut pending = vec![vec![start].into_iter()];
        let mut queue = BinaryHeap::from([((0, false), 0)]);
        while let Some(&((lead, has_finished), position)) =
            queue.peek().filter(|_| !open.is_empty() && !self.bench.is_spent())
        {
            queue.pop();
            let Some(guess) = pending[position].next() else { continue };
            queue.push(((lead - lead / LEAD_LOST, has_finished), position));
            let Some(mut attempt) = tried.insert(guess.clone()).then(|| self.glance(guess)).flatten() else {
                continue;
            };
            let progress = (attempt.coverage, attempt.has_finished());
            if behaviours.insert((progress, attempt.probe.reads.len(), attempt.reached.clone())) {
                attempt.probe.reads.truncate(if self.depth == Depth::Quick {
                    QUICK_READS
                } else {
                    usize::MAX
                });
                let mut neighbours = vary::neighbours(&attempt.probe, &constants, false);
                neighbours.retain(|other| other.shape == attempt.probe.guess.shape);
                queue.push((progress, pending.len()));
                pending.push(neighbours.into_iter());
            }
            self.settle(attempt, &open);
            open = self.open_suspects();
        }
    }

    /// Adds what it found to `hunt`, and gives the suspects that a hang puts in doubt.
    fn conclude(&mut self, hunt: &mut Hunt, is_reached: &mut [bool]) -> Vec<(usize, Doubt)> {
        let subject = self.bench.subject;
        let is_ordinary = |attempt: &&Attempt| {
            let block = attempt.probe.launch.shape.block;
            let is_usual = self.geometry.block.is_some()
                || block.0[0] >= WARP_SIZE as u32 && block.count() >= ORDINARY_THREADS.into();
            is_usual
                && attempt.has_finished()
                && attempt.probe.guess.is_plain()
                && self.numbers_read(attempt).is_empty()
        };
        hunt.split = hunt
            .split
            .take()
            .or_else(|| self.attempts.iter().filter(is_ordinary).find_map(|it| it.split_barrier.clone()));
        let has_ended = |index: usize| {
            self.attempts.iter().any(|it| it.has_finished() && it.spun[index] && it.probe.guess.is_plain())
        };
        let mut doubts: Vec<_> = self
            .overran
            .iter()
            .filter(|&&index| !has_ended(index))
            .map(|&index| (index, Doubt::Budget))
            .collect();
        let mut settled = FxHashSet::default();
        let weighed: Vec<_> = (self.attempts.iter())
            .map(|attempt| {
                let End::Hang(witness, _) = &attempt.end else { return None };
                let stuck = self.stuck_suspects(witness);
                // One credible hang of a kind is enough.
                let credence =
                    if settled.contains(&stuck) { return None } else { self.weigh(attempt, &stuck) };
                let all = || (0..self.bench.suspects.len()).collect();
                let doubted = if stuck.is_empty() { all() } else { stuck.clone() };
                match &credence {
                    Credence::Doubtful(_) if self.lacks_threads(attempt, &stuck) => {}
                    Credence::Doubtful(doubt) => {
                        doubts.extend(doubted.into_iter().map(|index| (index, doubt.clone())))
                    }
                    _ => {
                        doubts.extend(doubted.into_iter().map(|index| (index, Doubt::Held)));
                        settled.insert(stuck.clone());
                    }
                }
                Some((credence, self.holder(witness, &stuck)))
            })
            .collect();

        for (attempt, weighed) in std::mem::take(&mut self.attempts).into_iter().zip(weighed) {
            let launch = attempt.launch(subject);
            match (attempt.end, weighed) {
                (End::Hang(witness, schedule), Some((credence, holder))) => {
                    self.obstacle.get_or_insert(Doubt::Held);
                    hunt.hangs.push(Hang { launch, schedule, witness: *witness, credence, holder });
                }
                (End::Finished, _) if attempt.reached.contains(&true) && !hunt.launches.contains(&launch) => {
                    is_reached.iter_mut().zip(attempt.reached).for_each(|(all, one)| *all |= one);
                    hunt.launches.push(launch);
                }
                _ => {}
            }
        }
        doubts
    }
}
