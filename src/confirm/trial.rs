//! One guess, run in the simulator together with the controls that would make its hang evidence.

use std::cell::Cell;
use std::collections::{BTreeSet, VecDeque};
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use rustc_hash::{FxHashSet, FxHasher};

use super::builds::{Builds, Rebuild};
use super::guess::{Guess, Route};
use super::site::Site;
use super::{Subject, vary};
use crate::ir::{Axis, Special, WARP_SIZE};
use crate::launch::{Dim3, Launch, LaunchOptions, Setup, Shape};
use crate::rules::Rule;
use crate::sim::{self, BranchOrder, Ending, Run, Source, Witness};

/// Warp instructions for each warp of a guessed launch; a launch with stated arguments gets the most.
const INSTRUCTIONS_PER_WARP: u64 = 60_000;
const MAX_INSTRUCTIONS: u64 = 20_000_000;
/// What setting a run up costs, in warp instructions.
const COST_OF_A_RUN: u64 = 2_000;
const DATA_CONTROL_EFFORT: u64 = 3_000_000;

/// One finding in one build, and what is needed to try it.
pub struct Case<'a> {
    pub builds: &'a Builds<'a>,
    pub subject: Rc<Subject>,
    pub site: Site<'a>,
    pub stated: LaunchOptions,
    pub rebuild: Option<Rebuild>,
    /// Warp instructions so far. Limits count these, so that no result depends on the machine's load.
    pub spent: Cell<u64>,
}

/// The words that one instruction read. Never empty.
pub type Words = Vec<(Route, u64)>;

pub struct Trial {
    pub guess: Guess,
    pub launch: Launch,
    pub setup: Setup,
    pub order: BranchOrder,
    pub verdict: Verdict,
    /// What the launch and its controls read, latest first.
    pub reads: Vec<Words>,
    /// The words that lanes spun on, if the run hung.
    pub polled: Option<Words>,
    pub touched: BTreeSet<Source>,
    pub has_faulted: bool,
    /// It hangs at the finding, and only a fault of its control keeps that from being evidence.
    pub is_nearly_evidence: bool,
    pub is_spatial: bool,
    pub needs_dynamic_shared: bool,
    /// For each label of the finding, whether some run came there.
    pub reached: Vec<bool>,
    coverage: Vec<bool>,
    /// How many different instructions the rebuilt control ran.
    rebuilt_coverage: usize,
}

pub enum Verdict {
    Hang(Evidence),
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
        if let Verdict::Hang(evidence) = &self.verdict { Some(evidence) } else { None }
    }

    /// 0 for no hang, up to 3 for one with a decisive control.
    pub fn strength(&self) -> u8 {
        self.evidence().map_or(0, |it| 1 + u8::from(it.control.is_some()) + u8::from(it.is_decisive))
    }

    /// How near it came: greater is better.
    pub fn progress(&self) -> (usize, usize, usize, bool) {
        let is_spoilt = self.has_faulted || matches!(self.verdict, Verdict::Spoilt(_) | Verdict::Unknown(_));
        (count(&self.reached), count(&self.coverage), self.rebuilt_coverage, !is_spoilt)
    }

    /// Whether it has a pointer that `earlier` lacks and that nothing follows. The word is then
    /// something else, and a card would give it another value.
    pub fn has_idle_pointer(&self, earlier: &Trial) -> bool {
        self.setup.buffers.len() > earlier.setup.buffers.len() && self.touched.len() <= earlier.touched.len()
    }

    /// Equal for trials that behaved alike.
    pub fn signature(&self) -> u64 {
        let mut hasher = FxHasher::default();
        (&self.coverage, self.progress(), self.strength(), self.has_faulted, self.reads.len())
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

    pub fn launch(&self, guess: &Guess) -> Launch {
        guess.launch(self.subject.module(), &self.subject.kernel().attributes, &self.stated)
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
        let filled: u64 = setup.buffers.iter().map(|buffer| buffer.size >> 10).sum();
        self.spent.set(self.spent.get() + run.instructions + COST_OF_A_RUN + filled);
        run
    }

    /// The error is why the guess does not fit the kernel.
    pub fn try_guess(&self, guess: Guess, order: BranchOrder) -> Result<Trial, String> {
        let launch = self.launch(&guess);
        let setup = self.subject.set_up(&launch).map_err(|error| error.0)?;
        let mut trial = Trial {
            guess,
            setup,
            order,
            launch,
            verdict: Verdict::Finished,
            reads: Vec::new(),
            polled: None,
            touched: BTreeSet::new(),
            has_faulted: false,
            is_nearly_evidence: false,
            is_spatial: false,
            needs_dynamic_shared: false,
            reached: Vec::new(),
            coverage: Vec::new(),
            rebuilt_coverage: 0,
        };
        let run = self.observe(&self.subject, trial.launch.shape, &mut trial);
        let told = format!("with {} it {run}", trial.launch.shape);
        trial.verdict = match run.ending {
            Ending::Finished => Verdict::Finished,
            Ending::Fault(_) => Verdict::Spoilt(told),
            Ending::Unsupported(_) | Ending::OutOfBudget => Verdict::Unknown(told),
            Ending::Hang(witness) => self.weigh(witness, &mut trial),
        };
        Ok(trial)
    }

    /// Runs the trial's data with any build and shape, and adds what that shows to the trial.
    fn observe<'s>(&self, subject: &'s Subject, shape: Shape, trial: &mut Trial) -> Run<'s> {
        let is_own = std::ptr::eq(subject, &*self.subject);
        let branch_order = is_own.then_some(trial.order);
        let options = sim::Options { branch_order, logs_reads: true, ..sim::Options::default() };
        let run = self.simulate(subject, shape, &trial.setup, options);
        if is_own {
            merge(&mut trial.coverage, run.coverage());
            merge(&mut trial.reached, &self.site.reached(subject, &run));
        } else {
            trial.rebuilt_coverage = count(run.coverage());
        }
        let mut reads = self.resolve(trial, &run.reads.words);
        reads.append(&mut trial.reads);
        let mut seen = FxHashSet::default();
        reads.retain(|words| seen.insert(words.clone()));
        trial.reads = reads;
        trial.touched.extend(run.reads.touched.iter().cloned());
        trial.has_faulted |= matches!(run.ending, Ending::Fault(_));
        trial.is_spatial |= run.reads.specials.iter().any(|special| {
            matches!(special, Special::ThreadId(Axis::Y | Axis::Z) | Special::BlockId(Axis::Y | Axis::Z))
        });
        let own_shared = subject.kernel().attributes.static_shared_bytes.unwrap_or(u32::MAX);
        trial.needs_dynamic_shared |= run.reads.shared_end > own_shared.into();
        run
    }

    /// Keeps the words that a guess may set: not those that the user or an initialiser did.
    fn resolve(&self, trial: &Trial, reads: &[Vec<(Source, u64)>]) -> Vec<Words> {
        let routes = trial.guess.routes(&trial.setup);
        let route = |source: &Source| {
            let is_free = match source {
                Source::Buffer(_) => return routes.get(source).cloned(),
                Source::Parameters => self.stated.arguments.is_empty(),
                Source::Variable(name) => self.subject.module().variables.get(name).is_some_and(|variable| {
                    variable.initial.relocations.is_empty()
                        && variable.initial.bytes.iter().all(|&byte| byte == 0)
                }),
            };
            is_free.then(|| Route { root: source.clone(), through: Vec::new() })
        };
        let resolve = |words: &Vec<(Source, u64)>| -> Words {
            words.iter().filter_map(|(source, offset)| Some((route(source)?, *offset))).collect()
        };
        reads.iter().map(resolve).filter(|words| !words.is_empty()).collect()
    }

    fn weigh(&self, witness: Witness, trial: &mut Trial) -> Verdict {
        let polled = witness.words.iter().filter_map(|word| word.source.clone()).collect();
        trial.polled = self.resolve(trial, &[polled]).pop();
        let elsewhere = || {
            let stuck = witness.groups.first().map(|it| format!(" ({} {})", it.place.lanes, it.state));
            Verdict::Spoilt(format!("it hangs for another reason{}", stuck.unwrap_or_default()))
        };
        if self.site.stuck(&witness).is_none() {
            return elsewhere();
        }
        let is_self_made = self.site.is_self_made(&witness);
        let (control, is_decisive) = match self.controls(trial) {
            (control @ Some(_), true) => (control, true),
            // The search goes on to mend the fault.
            _ if trial.has_faulted => {
                trial.is_nearly_evidence = true;
                return Verdict::Spoilt("its control launch faults".to_owned());
            }
            (control, _) if is_self_made => (control, false),
            // What a wait is for has not been written, by its nature.
            (control @ Some(_), _) if self.site.found.finding.rule == Rule::DivergentWait => (control, false),
            _ => return elsewhere(),
        };
        Verdict::Hang(Evidence { witness, control, is_decisive })
    }

    /// A control that finishes on the same data, and whether it had to pass the finding for that.
    fn controls(&self, trial: &mut Trial) -> (Option<Control>, bool) {
        let (launch, mut passing_by) = (trial.launch.clone(), None);
        // Nobody gets past a poll that reads nothing; they can only skip it.
        let can_be_passed = self.site.found.finding.rule != Rule::HoistedPoll;
        for control in self.with_fewer_threads(&launch) {
            let run = self.observe(&self.subject, control.launch.shape, trial);
            match run.ending {
                Ending::Finished if can_be_passed && self.site.reached(&self.subject, &run)[0] => {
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
        let rebuilt = rebuilt.filter(|(_, subject)| subject.set_up(&launch).as_ref() == Ok(&trial.setup));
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
        let mended = self.try_guess(trial.guess.with_pointers_of(&passing.guess), trial.order);
        if let Some(mended) = mended.ok().filter(|mended| mended.evidence().is_some()) {
            *trial = mended;
        }
        if let Verdict::Hang(evidence) = &mut trial.verdict {
            let (subject, launch) = (self.subject.clone(), passing.launch);
            evidence.control.get_or_insert(Control { difference: Difference::OtherData, subject, launch });
        }
    }

    /// For a hang that needs no second thread: data on which the same threads pass the finding and end.
    fn data_control(&self, trial: &Trial) -> Option<Trial> {
        let limit = self.spent.get() + DATA_CONTROL_EFFORT;
        let mut pending = VecDeque::from([vary::other_data(trial), vary::other_words(trial, &[])].concat());
        while let Some(guess) = pending.pop_front().filter(|_| self.spent.get() < limit) {
            let Ok(other) = self.try_guess(guess, trial.order) else { continue };
            match other.verdict {
                _ if other.has_idle_pointer(trial) => {}
                Verdict::Finished if other.reached[0] => return Some(other),
                // It came further than the hang, to a pointer that nothing had followed.
                Verdict::Spoilt(_) if other.has_faulted => {
                    vary::with_pointers(&other)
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
