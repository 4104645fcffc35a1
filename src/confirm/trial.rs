//! One guess, run in the simulator together with the controls that would make its hang evidence.

use std::cell::Cell;
use std::collections::VecDeque;
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use rustc_hash::{FxHashSet, FxHasher};

use super::Subject;
use super::builds::{Builds, Rebuild};
use super::spot::Spot;
use crate::ir::WARP_SIZE;
use crate::launch::{Dim3, InvalidLaunch, Launch, LaunchOptions, Setup, Shape};
use crate::rules::Symptom;
use crate::search::guess::Guess;
use crate::search::vary;
use crate::search::{self, Probe};
use crate::sim::{self, BranchOrder, Ending, Run, Witness};

/// Warp instructions for each warp of a guessed launch; a launch with stated arguments gets the most.
const INSTRUCTIONS_PER_WARP: u64 = 60_000;
const MAX_INSTRUCTIONS: u64 = 20_000_000;
const DATA_CONTROL_EFFORT: u64 = 3_000_000;

/// One finding in one build, and what is needed to try it.
pub struct Case<'a> {
    pub builds: &'a Builds<'a>,
    pub subject: Rc<Subject>,
    pub spot: Spot<'a>,
    pub stated: LaunchOptions,
    pub schedule: sim::Options,
    pub rebuild: Option<Rebuild>,
    /// Warp instructions so far. Limits count these, so that no result depends on the machine's load.
    pub spent: Cell<u64>,
}

pub struct Trial {
    pub probe: Probe,
    pub order: BranchOrder,
    pub end: TrialEnd,
    /// It hangs at the finding, and only a fault of its control keeps that from being evidence.
    pub is_nearly_evidence: bool,

    /// For each label of the finding, whether some run came there.
    pub reached: Vec<bool>,
    coverage: Vec<bool>,
    /// How many different instructions the rebuilt control ran.
    rebuilt_coverage: usize,
}

pub enum TrialEnd {
    Hang(Box<Evidence>),
    Finished,
    /// It faults or hangs elsewhere, so a card need not be asked.
    Spoilt(String),
    /// The simulator could not tell.
    Unknown(String),
}

pub struct Evidence {
    pub witness: Witness,
    pub control: Option<Control>,
    /// The control finished what the launch could not, on the same data.
    pub is_decisive: bool,
}

/// A run that differs from the hanging one in one respect, and ends.
#[derive(Clone)]
pub struct Control {
    pub difference: Difference,
    pub subject: Rc<Subject>,
    pub launch: Launch,
}

#[derive(Clone, Copy)]
pub enum Difference {
    FewerThreads,
    Rebuilt(Rebuild),
    OtherData,
}

impl Trial {
    pub fn evidence(&self) -> Option<&Evidence> {
        if let TrialEnd::Hang(evidence) = &self.end { Some(evidence) } else { None }
    }

    /// 0 for no hang, up to 3 for one with a decisive control.
    pub fn strength(&self) -> u8 {
        self.evidence().map_or(0, |it| 1 + u8::from(it.control.is_some()) + u8::from(it.is_decisive))
    }

    /// How near it came: greater is better.
    pub fn progress(&self) -> (usize, usize, usize, bool) {
        let is_spoilt =
            self.probe.has_faulted || matches!(self.end, TrialEnd::Spoilt(_) | TrialEnd::Unknown(_));
        (count(&self.reached), count(&self.coverage), self.rebuilt_coverage, !is_spoilt)
    }

    /// Equal for trials that behaved alike.
    pub fn signature(&self) -> u64 {
        let mut hasher = FxHasher::default();
        (&self.coverage, self.progress(), self.strength(), self.probe.has_faulted, self.probe.reads.len())
            .hash(&mut hasher);
        hasher.finish()
    }
}

fn count(flags: &[bool]) -> usize {
    flags.iter().filter(|&&flag| flag).count()
}

fn merge(flags: &mut Vec<bool>, more: &[bool]) {
    flags.resize(more.len(), false);
    flags.iter_mut().zip(more).for_each(|(flag, more)| *flag |= more);
}

impl Case<'_> {
    pub fn native_order(&self) -> BranchOrder {
        BranchOrder::native(self.subject.module(), self.subject.kernel())
    }

    pub fn searched(&self) -> search::Subject<'_> {
        self.subject.with_stated(&self.stated)
    }

    pub fn simulate<'s>(
        &self,
        subject: &'s Subject,
        shape: Shape,
        setup: &Setup,
        options: sim::Options,
    ) -> Run<'s> {
        let warps = shape.grid.count().saturating_mul(shape.block.count().div_ceil(WARP_SIZE as u64));
        let budget = match self.stated.arguments.is_empty() {
            true => warps.max(4).saturating_mul(INSTRUCTIONS_PER_WARP).min(MAX_INSTRUCTIONS),
            false => MAX_INSTRUCTIONS,
        };
        let run =
            sim::run(subject.module(), subject.kernel(), shape, setup, sim::Options { budget, ..options });
        self.spent.set(self.spent.get() + search::cost(&run, setup));
        run
    }

    /// The error is why the guess does not fit the kernel.
    pub fn try_guess(&self, guess: Guess, order: BranchOrder) -> Result<Trial, InvalidLaunch> {
        let mut trial = Trial {
            probe: self.searched().probe(guess)?,
            order,
            end: TrialEnd::Finished,
            is_nearly_evidence: false,
            reached: Vec::new(),
            coverage: Vec::new(),
            rebuilt_coverage: 0,
        };
        let run = self.observe(&self.subject, trial.probe.launch.shape, &mut trial);
        let told = format!("with {} it {run}", trial.probe.launch.shape);
        trial.end = match run.ending {
            Ending::Finished => TrialEnd::Finished,
            Ending::Fault(_) => TrialEnd::Spoilt(told),
            Ending::Unsupported(_) | Ending::OutOfBudget => TrialEnd::Unknown(told),
            Ending::Hang(witness) => self.weigh(witness, &mut trial),
        };
        Ok(trial)
    }

    /// Runs the trial's data with any build and shape, and adds what that shows to the trial.
    fn observe<'s>(&self, subject: &'s Subject, shape: Shape, trial: &mut Trial) -> Run<'s> {
        let is_own = std::ptr::eq(subject, &*self.subject);
        let branch_order = is_own.then_some(trial.order);
        let options = sim::Options { branch_order, logs_reads: true, ..self.schedule };
        let run = self.simulate(subject, shape, &trial.probe.setup, options);
        if is_own {
            merge(&mut trial.coverage, run.coverage());
            merge(&mut trial.reached, &self.spot.reached(subject, &run));
        } else {
            trial.rebuilt_coverage = count(run.coverage());
        }
        trial.probe.observe(subject.with_stated(&self.stated), &run.reads, &run.ending);
        run
    }

    fn weigh(&self, witness: Witness, trial: &mut Trial) -> TrialEnd {
        let elsewhere = || {
            let stuck = witness.groups.first().map(|it| format!(" ({} {})", it.place.lanes, it.state));
            TrialEnd::Spoilt(format!("it hangs for another reason{}", stuck.unwrap_or_default()))
        };
        if self.spot.stuck(&witness).is_none() {
            return elsewhere();
        }
        let is_self_made = self.spot.is_self_made(&witness);
        let (control, is_decisive) = match self.controls(trial) {
            (control @ Some(_), true) => (control, true),
            // The search goes on to mend the fault.
            _ if trial.probe.has_faulted => {
                trial.is_nearly_evidence = true;
                return TrialEnd::Spoilt("its control launch faults".to_owned());
            }
            (control, _) if is_self_made => (control, false),
            // What a wait is for has not been written, by its nature.
            (control @ Some(_), _) if self.spot.symptom() == Symptom::StarvedWriter => (control, false),
            _ => return elsewhere(),
        };
        TrialEnd::Hang(Box::new(Evidence { witness, control, is_decisive }))
    }

    /// A control that finishes on the same data, and whether it had to pass the finding for that.
    fn controls(&self, trial: &mut Trial) -> (Option<Control>, bool) {
        let (launch, mut passing_by) = (trial.probe.launch.clone(), None);
        // Nobody gets past a poll that reads nothing; they can only skip it.
        let can_be_passed = self.spot.symptom() != Symptom::BlindSpin;
        for control in self.with_fewer_threads(&launch) {
            let run = self.observe(&self.subject, control.launch.shape, trial);
            match run.ending {
                Ending::Finished if can_be_passed && self.spot.reached(&self.subject, &run)[0] => {
                    return (Some(control), true);
                }
                Ending::Finished => _ = passing_by.get_or_insert(control),
                Ending::Fault(_) => return (None, false),
                _ => {}
            }
        }
        let rebuilt =
            self.rebuild.and_then(|rebuild| Some((rebuild, self.builds.rebuilt(&self.subject, rebuild)?)));
        // Both builds must agree on the layout, since they share one set-up.
        let rebuilt =
            rebuilt.filter(|(_, subject)| subject.set_up(&launch).as_ref() == Ok(&trial.probe.setup));
        if let Some((rebuild, subject)) = rebuilt
            && matches!(self.observe(&subject, launch.shape, trial).ending, Ending::Finished)
        {
            return (Some(Control { difference: Difference::Rebuilt(rebuild), subject, launch }), true);
        }
        (passing_by, false)
    }

    /// Fewest first.
    pub fn with_fewer_threads(&self, launch: &Launch) -> Vec<Control> {
        let (Shape { grid, block, .. }, one) = (launch.shape, Dim3::linear(1));
        let blocks = match self.subject.kernel().attributes.block_shape {
            Some(_) => vec![block],
            None => vec![one, Dim3::linear(WARP_SIZE as u32), block],
        };
        let shapes = blocks.into_iter().flat_map(|block| {
            [launch.shape.cluster_of(&self.subject.kernel().attributes).unwrap_or(one), grid]
                .map(|grid| Shape { grid, block, ..launch.shape })
        });
        let mut seen = FxHashSet::default();
        let fewer = shapes.filter(|&shape| shape.threads() < launch.shape.threads() && seen.insert(shape));
        let controls = fewer.map(|shape| Control {
            difference: Difference::FewerThreads,
            subject: self.subject.clone(),
            launch: Launch { shape, ..launch.clone() },
        });
        controls.collect()
    }

    /// The last resort, which is too dear to try for every guess.
    pub fn add_data_control(&self, trial: &mut Trial) {
        let lacks_one = trial.evidence().is_some_and(|evidence| evidence.control.is_none());
        let Some(passing) = lacks_one.then(|| self.data_control(trial)).flatten() else { return };
        // A card whose timing gets it past the finding must not fault on what comes after.
        let mended = self.try_guess(trial.probe.guess.with_pointers_of(&passing.probe.guess), trial.order);
        if let Some(mended) = mended.ok().filter(|mended| mended.evidence().is_some()) {
            *trial = mended;
        }
        if let TrialEnd::Hang(evidence) = &mut trial.end {
            let (subject, launch) = (self.subject.clone(), passing.probe.launch);
            evidence.control.get_or_insert(Control { difference: Difference::OtherData, subject, launch });
        }
    }

    /// For a hang that needs no second thread: data on which the same threads pass the finding and end.
    fn data_control(&self, trial: &Trial) -> Option<Trial> {
        let limit = self.spent.get() + DATA_CONTROL_EFFORT;
        let mut pending =
            VecDeque::from([vary::other_data(&trial.probe), vary::other_words(&trial.probe, &[])].concat());
        while let Some(guess) = pending.pop_front().filter(|_| self.spent.get() < limit) {
            let Ok(other) = self.try_guess(guess, trial.order) else { continue };
            match other.end {
                _ if other.probe.has_idle_pointer(&trial.probe) => {}
                TrialEnd::Finished if other.reached[0] => return Some(other),
                // It came further than the hang, to a pointer that nothing had followed.
                TrialEnd::Spoilt(_) if other.probe.has_faulted => {
                    vary::with_pointers(&other.probe)
                        .into_iter()
                        .take(3)
                        .rev()
                        .for_each(|it| pending.push_front(it));
                }
                _ => {}
            }
        }
        None
    }
}
