//! Checks a pipeline with no launch given; `docs/pipelines.md` describes the method.
//!
//! `slice` cuts the kernel down to its synchronisation. For each of the `shapes`, `climb` turns the
//! `inputs` up until the rings have wrapped. `judge` then asks `order` whether those runs stand for every
//! schedule, and `books` puts a stall in figures.

mod account;
mod books;
mod climb;
mod inputs;
mod judge;
mod order;
mod origin;
mod shapes;
mod slice;
mod survey;
mod trial;

use std::collections::BTreeSet;
use std::fmt;

use super::Depth;
use crate::analysis::Assumption;
use crate::cfg::Cfg;
use crate::ir::{InstrIndex, Module, Reconvergence};
use crate::launch::{InvalidLaunch, Launch, LaunchOptions, ReadFile, Shape};
use crate::sim::{Act, Ending, Options, Place};
pub use account::{Account, Cause, Name, Signal, Wait, Warps};
use judge::Judgement;
pub use order::Hazard;
use shapes::Candidates;
use survey::Visits;
use trial::{Feat, Subject, Trial, goals};

/// How many guessed shapes are followed beyond their first run.
const MAX_CLIMBS: usize = 4;

/// What the user says of the launch, which may be nothing.
#[derive(Clone, Copy)]
pub struct Stated<'a> {
    pub options: &'a LaunchOptions,
    pub read_file: ReadFile<'a>,
}

pub enum Outcome {
    Checked(Checked),
    Stalled(Box<Stall>),
    Unknown(Obstacle),
}

/// The kernel ends under every schedule of these launches.
#[derive(Default)]
pub struct Checked {
    pub launches: Vec<Launch>,
    pub assumptions: BTreeSet<Assumption>,
    executed: Visits,
}

pub struct Stall {
    pub launch: Launch,
    /// The schedule: a hold, a branch order and an interleaving.
    pub options: Options,
    /// What sets it apart from launches that end.
    pub condition: Option<Condition>,
    /// Whether the whole kernel stalls too. It may need real arguments to get that far.
    pub is_reproduced: bool,
    pub account: Account,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Arguments,
    Memory,
    Grid,
    /// It ends with this many threads, fewer than its launch bounds allow.
    Block(u64),
    Timing,
}

/// Why there is no verdict.
#[derive(Debug, thiserror::Error)]
pub enum Obstacle {
    #[error("a pipeline is checked as machine code, and there is no toolkit to assemble this PTX")]
    Ptx,
    #[error("its launch does not fit: {0}")]
    Launch(#[from] InvalidLaunch),
    #[error("its run stopped at `{}`: {reason}", place.text)]
    Stopped { reason: String, place: Place },
    #[error("its run is too long for the budget; state a smaller launch")]
    Budget,
    #[error("no shape of block and cluster was found in which all its roles run; state one")]
    NoShape,
    #[error("no launch was found that wraps its rings twice; state one")]
    TooFewTrips,
    #[error("it stalls with `{}`, which may be no valid launch; state one", .0.to_options().join(" "))]
    MadeUpLaunch(Box<Launch>),
    #[error("it waits for {0}, which the launch does not write; state a launch that sets it")]
    WaitsForMemory(String),
    #[error("{hazard} at `{}`, though no replay hung", place.text)]
    Unordered { hazard: Hazard, place: Place },
    #[error("what it does to its barriers depends on timing, though no schedule that was tried hung")]
    Timing,
}

impl Checked {
    /// Also true of what [`Assumption::DeadDispatch`] sets aside.
    pub fn has_executed(&self, function: &std::sync::Arc<str>, instruction: InstrIndex) -> bool {
        self.executed.get(&(function.clone(), instruction)) == Some(&true)
    }
}

impl fmt::Display for Hazard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Hazard::WrongPhase => "a signal may count in the wrong phase",
            Hazard::EarlyPass => "a wait may pass on an older phase, before the signal",
            Hazard::Lapped => "a barrier may complete twice before the wait",
            Hazard::LateExpectation => "a phase may complete before its bytes are expected",
            Hazard::Initialisation => "a barrier's use and its initialisation are in no fixed order",
            Hazard::EarlyExit => "a block may exit before it is signalled",
            Hazard::Race => "control depends on a race for the word",
        })
    }
}

/// Whether the kernel whose graph this is has an instruction of a pipeline.
pub fn is_pipeline(cfg: &Cfg) -> bool {
    cfg.blocks()
        .flat_map(|block| slice::sites(cfg, block))
        .any(|site| cfg.instruction(site).op.is_pipelined())
}

/// Examines the kernel whose graph is `cfg`.
pub fn examine<'m>(module: &'m Module, cfg: &Cfg<'m>, stated: Stated<'m>, depth: Depth) -> Outcome {
    let kernel = cfg[crate::cfg::BlockId::ENTRY].function;
    if let Reconvergence::PostDominator { .. } = kernel.reconvergence {
        return Outcome::Unknown(Obstacle::Ptx);
    }
    let subject = Subject::new(module, cfg, stated, depth);
    let (mut checked, mut unknown) = (Checked::default(), None);
    checked.assumptions.extend(subject.survey.has_tensor_copies.then_some(Assumption::TensorBytes));
    for candidates in subject.candidates() {
        match subject.settle(&candidates) {
            Ok(Judgement::Stalled(stall)) => return Outcome::Stalled(stall),
            Ok(Judgement::Sound { launches, executed, .. }) => {
                checked.launches.extend(launches);
                executed
                    .into_iter()
                    .for_each(|(spot, ran)| *checked.executed.entry(spot).or_default() |= ran);
                checked.assumptions.extend(candidates.assumptions);
            }
            Err(obstacle) => _ = unknown.get_or_insert(obstacle),
        }
    }
    for (goal, tests) in &subject.survey.dispatched {
        if tests.iter().all(|test| checked.executed.contains_key(test))
            && checked.executed.insert(goal.clone(), true) != Some(true)
        {
            checked.assumptions.insert(Assumption::DeadDispatch);
        }
    }
    unknown.map_or(Outcome::Checked(checked), Outcome::Unknown)
}

/// Runs a launch of an [`Outcome`] again, as [`examine`] did. `schedule` is that of a stall.
pub fn repeat<'m>(
    module: &'m Module,
    cfg: &Cfg<'m>,
    stated: Stated<'m>,
    launch: &Launch,
    schedule: Option<Options>,
) -> Result<crate::sim::Run<'m>, Obstacle> {
    let subject = Subject::new(module, cfg, stated, Depth::Full);
    let options = schedule.unwrap_or_else(|| subject.options(trial::LONG_RUN_EFFORT));
    subject.simulate(subject.survey.slice.as_ref(), launch, options)
}

impl<'m> Subject<'m> {
    fn settle(&self, candidates: &Candidates) -> Result<Judgement, Obstacle> {
        let mut reached = BTreeSet::new();
        let mut stall = match self.best_of(&candidates.likely, candidates.has_free_grid, &mut reached)? {
            Judgement::Stalled(stall) if stall.condition.is_none() => stall,
            judgement => return Ok(judgement),
        };
        if let Ok(Judgement::Sound { launches, executed, feats }) =
            self.best_of(&candidates.smaller, candidates.has_free_grid, &mut reached)
        {
            let (bound, threads) = (stall.launch.shape.block.count(), launches[0].shape.block.count());
            // A round bound is often only an upper limit.
            if bound >= 256 && bound.is_power_of_two() {
                return Ok(Judgement::Sound { launches, executed, feats });
            }
            stall.condition = Some(Condition::Block(threads));
        }
        Ok(Judgement::Stalled(stall))
    }

    /// The kernel is sound if it is for one of `shapes`, in which it does all that it was seen to do in any.
    fn best_of(
        &self,
        shapes: &[Shape],
        has_free_grid: bool,
        reached: &mut BTreeSet<Feat>,
    ) -> Result<Judgement, Obstacle> {
        let (mut firsts, mut may_settle_early) = (Vec::<Trial>::new(), shapes.len() > 1);
        for &shape in shapes.iter().take_while(|_| !self.is_spent()) {
            let trial = self.first_trial(shape, has_free_grid)?;
            let is_whole = trial.has_finished() && goals(&trial.feats).count() == self.survey.goals.len();
            reached.extend(goals(&trial.feats).filter(|_| trial.has_finished() || trial.has_stalled()));
            firsts.push(trial);
            // Most kernels are sound, and need no other shape once one has done everything.
            if is_whole
                && std::mem::take(&mut may_settle_early)
                && let Some(first) = firsts.last()
            {
                let again = self.attempt(first.shape, first.inputs.clone(), first.options)?;
                if let sound @ Ok(Judgement::Sound { .. }) = self.judge(self.climb(again, has_free_grid)?) {
                    return sound;
                }
            }
        }
        // A stall in one guessed shape means nothing while another could not be run to any end.
        let is_open =
            |trial: &&Trial| matches!(trial.run.ending, Ending::Unsupported(_) | Ending::OutOfBudget);
        let open = firsts.iter().find(is_open).map(Trial::obstacle).filter(|_| shapes.len() > 1);
        let open = open.or((firsts.len() < shapes.len()).then_some(Obstacle::Budget));
        // Of shapes that stall, the one that is meant has threads for every count, and gets through the most phases.
        let phases = |trial: &Trial| {
            trial.run.sync.events.iter().filter(|event| event.act == Act::Complete).count() as u64
                / trial.shape.grid.count()
        };
        let has_room = |trial: &Trial| {
            let threads = trial.shape.threads();
            trial
                .run
                .sync
                .events
                .iter()
                .filter_map(|event| event.state)
                .all(|state| u64::from(state.expected) <= threads)
        };
        firsts.sort_by_cached_key(|trial| {
            let is_usable = trial.has_finished() || trial.has_stalled();
            let is_hang = trial.has_stalled() && trial.run.sync.refusal.is_none();
            std::cmp::Reverse((
                is_usable,
                goals(&trial.feats).count(),
                trial.has_finished(),
                is_hang,
                is_hang && has_room(trial),
                if is_hang { phases(trial) } else { 0 },
            ))
        });
        // The shape that is meant may get further than any that stalls, and then follow a made-up pointer.
        let went_astray = |trial: &&Trial| {
            matches!(&trial.run.ending, Ending::Fault(incident) if incident.address.is_some())
                && firsts[0].has_stalled()
                && phases(trial) > phases(&firsts[0])
        };
        let open = open.or_else(|| firsts.iter().find(went_astray).map(Trial::obstacle));
        let mut first_result = None;
        for first in firsts.into_iter().take(MAX_CLIMBS) {
            // Another shape is worth a climb only if it starts better.
            if first_result.is_some() && (!first.has_finished() || self.is_spent()) {
                continue;
            }
            match self.judge(self.climb(first, has_free_grid)?) {
                Ok(Judgement::Sound { feats, .. }) if !reached.is_subset(&feats) => {}
                sound @ Ok(Judgement::Sound { .. }) => return sound,
                result => _ = first_result.get_or_insert(result),
            }
        }
        match (first_result, open) {
            (Some(Ok(_)) | None, Some(obstacle)) => Err(obstacle),
            (result, _) => result.unwrap_or(Err(Obstacle::NoShape)),
        }
    }
}
