//! One guess, run under several schedules.

use std::cell::Cell;
use std::sync::Arc;

use rayon::prelude::*;

use super::guess::Guess;
use super::leads::Leads;
use super::probe::{Probe, Subject, cost};
use super::weigh::Doubt;
use crate::analysis::{Flow, Suspicion};
use crate::cfg::Point;
use crate::ir::{InstrIndex, WARP_SIZE};
use crate::launch::Launch;
use crate::sim::{self, BlockOrder, BranchOrder, Ending, Interleaving, Options, Place, Reads, Witness};

/// Warp instructions for each warp of a launch that is made up.
const INSTRUCTIONS_PER_WARP: u64 = 25_000;
const SHORT_RUN: u64 = 10_000;
/// Not worth waking another core for.
const BRIEF_RUN: u64 = 1_000;

/// Each with whether it takes the other branch order than the target's cards.
const SCHEDULES: [(Interleaving, bool); 6] = [
    (Interleaving::Fine, false),
    (Interleaving::Coarse, true),
    (Interleaving::Uneven, false),
    (Interleaving::Coarse, false),
    (Interleaving::Uneven, false),
    (Interleaving::Uneven, false),
];

pub const OTHER_SCHEDULES: u64 = SCHEDULES.len() as u64 - 1;

/// The suspects of one kernel, and what may still be spent on them.
pub struct Bench<'a> {
    pub subject: Subject<'a>,
    pub flow: &'a Flow<'a>,
    pub suspects: &'a [&'a Suspicion],
    pub leads: Leads,
    /// In warp instructions.
    pub effort: Cell<u64>,
    /// Whether a run may take all of that, since its shape is no guess.
    pub is_patient: bool,
    /// In a large library, other kernels keep them busy.
    pub has_cores_to_spare: bool,
}

pub struct Attempt {
    pub probe: Probe,
    pub end: End,
    /// By suspect: whether threads came there, and whether they had to try again.
    pub reached: Vec<bool>,
    pub spun: Vec<bool>,
    is_contended: bool,
    /// How many different instructions the first run executed.
    pub coverage: usize,
    /// In warp instructions, of the latest run.
    pub instructions: u64,
    pub split_barrier: Option<[Place; 2]>,
}

pub enum End {
    /// Under every schedule, if the attempt was thorough.
    Finished,
    Hang(Box<Witness>, Options),
    Stopped(Doubt),
}

impl Attempt {
    pub fn has_finished(&self) -> bool {
        matches!(self.end, End::Finished)
    }

    fn add(&mut self, subject: Subject, run: Shown, options: Options) {
        self.probe.observe(subject, &run.reads, &run.ending);
        self.coverage = self.coverage.max(run.coverage);
        for (index, [reached, spun]) in run.visits.into_iter().enumerate() {
            self.reached[index] |= reached;
            self.spun[index] |= spun;
        }
        self.is_contended |= run.is_contended;
        self.instructions = run.instructions;
        self.split_barrier = self.split_barrier.take().or(run.split_barrier);
        self.end = match run.ending {
            Ending::Finished => End::Finished,
            Ending::Hang(witness) => End::Hang(Box::new(witness), options),
            Ending::Fault(incident) => End::Stopped(Doubt::Faults(incident.reason)),
            Ending::Unsupported(incident) => {
                End::Stopped(Doubt::Unsupported(incident.place.text, incident.reason))
            }
            Ending::OutOfBudget => End::Stopped(Doubt::Budget),
        };
    }

    /// Its launch, without shared memory that nothing used.
    pub fn launch(&self, subject: Subject) -> Launch {
        let mut launch = self.probe.launch.clone();
        if !self.probe.needs_dynamic_shared && subject.stated.shared.is_none() {
            launch.shape.shared_bytes = 0;
        }
        launch
    }
}

impl Bench<'_> {
    pub fn is_spent(&self) -> bool {
        self.effort.get() == 0
    }

    /// Under the first schedule only.
    pub fn glance(&self, guess: Guess, block_order: BlockOrder) -> Result<Attempt, Doubt> {
        let probe = self.subject.probe(guess).map_err(|error| Doubt::Unfit(error.0))?;
        let none = vec![false; self.suspects.len()];
        let mut attempt = Attempt {
            probe,
            end: End::Finished,
            reached: none.clone(),
            spun: none,
            is_contended: false,
            coverage: 0,
            instructions: 0,
            split_barrier: None,
        };
        self.run(&mut attempt, &[Options { logs_reads: true, block_order, ..Options::default() }]);
        Ok(attempt)
    }

    /// Goes on through the other schedules, for as long as they finish.
    pub fn complete(&self, mut attempt: Attempt) -> Attempt {
        let shape = attempt.probe.launch.shape;
        let is_one_warp = shape.grid.count() == 1 && shape.block.count() <= WARP_SIZE as u64;
        // Timing may decide whether a suspect is reached at all, but short runs show that as well as long ones.
        // Nor can it matter to a lock that only one thread wants.
        let is_at_stake = |(index, suspect): (usize, &&Suspicion)| {
            let is_lock = suspect.spin.as_ref().is_some_and(|spin| spin.takes);
            attempt.reached[index] && (!is_lock || attempt.is_contended || attempt.spun[index])
        };
        let is_idle = !self.suspects.iter().enumerate().any(is_at_stake) && attempt.instructions > SHORT_RUN;
        let count = if self.leads.has_spins && !is_one_warp && !is_idle { SCHEDULES.len() } else { 2 };
        let other = BranchOrder::native(self.subject.module, self.subject.kernel).opposite();
        // A hang that takes the other order counts for less, so that schedule comes last.
        let mut schedules: Vec<_> = (0..).zip(SCHEDULES).take(count).skip(1).collect();
        schedules.rotate_left(1);
        let options = schedules.into_iter().map(|(seed, (interleaving, is_other))| Options {
            interleaving,
            branch_order: is_other.then_some(other),
            seed,
            ..Options::default()
        });
        let options: Vec<_> = options.collect();
        // Side by side, each run has the whole budget. That does not depend on how many cores there are.
        let is_worth_it = self.has_cores_to_spare
            && attempt.instructions > BRIEF_RUN
            && attempt.instructions * count as u64 <= self.effort.get();
        for some in options.chunks(if is_worth_it { count } else { 1 }) {
            if attempt.has_finished() {
                self.run(&mut attempt, some);
            }
        }
        attempt
    }

    /// The runs count up to the first that does not finish.
    fn run(&self, attempt: &mut Attempt, schedules: &[Options]) {
        let (Subject { module, kernel, .. }, Probe { launch, setup, .. }) = (self.subject, &attempt.probe);
        let warps =
            launch.shape.grid.count().saturating_mul(launch.shape.block.count().div_ceil(WARP_SIZE as u64));
        let share = warps.clamp(4, 16) * INSTRUCTIONS_PER_WARP;
        let budget = if self.is_patient { self.effort.get() } else { self.effort.get().min(share) };
        let spots = |points: &[Point]| {
            Vec::from_iter(
                points
                    .iter()
                    .map(|point| (&self.flow.cfg[point.block].function.name, InstrIndex(point.instruction))),
            )
        };
        let retries = |suspect: &Suspicion| spots(suspect.spin.as_ref().map_or(&[], |spin| &spin.retries));
        let watched: Vec<_> = self.suspects.iter().map(|it| [spots(&it.entries), retries(it)]).collect();
        let simulate = |&options: &Options| {
            let run = sim::run(module, kernel, launch.shape, setup, Options { budget, ..options });
            let has_run = |spots: &Vec<(&Arc<str>, InstrIndex)>| {
                spots.iter().any(|&(function, index)| run.reached(function, index))
            };
            Shown {
                cost: cost(&run, setup),
                coverage: run.coverage().iter().filter(|&&ran| ran).count(),
                visits: watched.iter().map(|spots| spots.each_ref().map(has_run)).collect(),
                is_contended: run.is_contended,
                instructions: run.instructions,
                split_barrier: run.split_barrier,
                reads: run.reads,
                ending: run.ending,
            }
        };
        let runs: Vec<_> = schedules.par_iter().map(simulate).collect();
        for (run, &options) in runs.into_iter().zip(schedules) {
            if attempt.has_finished() {
                self.effort.set(self.effort.get().saturating_sub(run.cost));
                attempt.add(self.subject, run, options);
            }
        }
    }
}

/// What is kept of a run, which cannot itself leave its thread.
struct Shown {
    cost: u64,
    coverage: usize,
    /// By suspect: whether threads came there, and whether they tried again.
    visits: Vec<[bool; 2]>,
    is_contended: bool,
    instructions: u64,
    split_barrier: Option<[Place; 2]>,
    reads: Reads,
    ending: Ending,
}
