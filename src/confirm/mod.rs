//! Runs kernels to see whether findings come true; `docs/confirm.md` describes the method.
//!
//! `search` varies a guess until a `trial` in the simulator hangs at the finding's `spot`. `on_sim`
//! and `on_gpu` turn that into a verdict, and `serial` does the same for wrong results.

mod builds;
mod example;
mod on_gpu;
mod on_sim;
mod search;
mod serial;
mod spot;
mod stall;
mod subject;
mod tell;
mod trial;
mod untried;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::Duration;

use rayon::prelude::*;

use crate::check::{Confirmation, InputReport, Reported};
use crate::gpu::{Gpu, GpuError};
use crate::input::{Content, Input};
use crate::launch::{Engine, LaunchOptions};
use crate::rules::{Effect, Finding, Severity, ShownBy, Symptom};
use crate::sim;
use crate::toolkit::Toolkit;
pub use builds::Builds;
use builds::Rebuild;
pub use example::Example;
use on_gpu::Bench;
use spot::Spot;
pub use subject::{Subject, SubjectError};
use trial::Case;
pub use untried::Untried;

pub struct Confirmer<'a> {
    pub toolkit: Option<&'a Toolkit>,
    /// For each launch on a card.
    pub timeout: Duration,
}

impl Confirmer<'_> {
    /// Gives every error and warning a confirmation.
    pub fn in_simulator(&self, reports: &mut [InputReport]) {
        reports
            .par_iter_mut()
            .for_each(|report| self.each(report, Engine::Sim, |builds, found| self.simulate(builds, found)));
    }

    /// The same on a card. With `may_simulate`, what the card cannot run goes to the simulator.
    pub fn on_gpu(&self, reports: &mut [InputReport], gpu: &mut Gpu, may_simulate: bool) {
        let mut bench = Bench { gpu, timeout: self.timeout };
        for report in reports {
            self.each(report, Engine::Gpu, |builds, found| match stand_in(builds, found, bench.gpu) {
                Ok(subject) => {
                    let mut case = self.case(builds, found, subject);
                    case.rebuild.take_if(
                        |it| matches!(it, Rebuild::Yielding(target) if !bench.gpu.card().runs(target.real)),
                    );
                    match found.finding.effect {
                        Effect::Hang if found.finding.rule.symptom() == Symptom::Stall => {
                            Ok(case.confirm_stall(Some(&mut bench)))
                        }
                        Effect::Hang => case.confirm_on_gpu(&mut bench),
                        Effect::WrongResult => case.compare_with_serial(Some(&mut bench)),
                    }
                }
                Err(_) if may_simulate => Ok(self
                    .simulate(builds, found)
                    .unwrap_or_else(|why| Confirmation::untried(Engine::Sim, &why))),
                Err(cause) => Err(Untried::NotOnCard(Box::new(cause))),
            });
        }
    }

    /// Records why no finding could be tried on a card.
    pub fn give_up(&self, reports: &mut [InputReport], error: &GpuError) {
        reports.iter_mut().for_each(|report| {
            self.each(report, Engine::Gpu, |_, _| Ok(Confirmation::untried(Engine::Gpu, error)))
        });
    }

    /// An error of `confirm` is why its finding stays inconclusive.
    fn each(
        &self,
        report: &mut InputReport,
        engine: Engine,
        mut confirm: impl FnMut(&Builds, &Reported) -> Result<Confirmation, Untried>,
    ) {
        let mut grave =
            report.findings.iter_mut().filter(|found| found.finding.severity > Severity::Note).peekable();
        if grave.peek().is_none() {
            return;
        }
        let builds =
            Input::open(&report.unit.path).map(|input| Builds::new(input, &report.unit, self.toolkit));
        for found in grave {
            found.confirmation = Some(match &builds {
                // A bug that one kernel runs into must not cost the findings.
                Ok(builds) => catch_unwind(AssertUnwindSafe(|| confirm(builds, found)))
                    .unwrap_or(Err(Untried::Bug))
                    .unwrap_or_else(|why| Confirmation::untried(engine, &why)),
                Err(error) => Confirmation::untried(engine, error),
            });
        }
    }

    fn simulate(&self, builds: &Builds, found: &Reported) -> Result<Confirmation, Untried> {
        let subject = builds.get(&found.finding.kernel, found.target)?;
        let case = self.case(builds, found, subject);
        match found.finding.effect {
            Effect::Hang if found.finding.rule.symptom() == Symptom::Stall => Ok(case.confirm_stall(None)),
            Effect::Hang => Ok(case.confirm_in_simulator()?),
            Effect::WrongResult => case.compare_with_serial(None),
        }
    }

    fn case<'c>(&self, builds: &'c Builds, found: &'c Reported, subject: Rc<Subject>) -> Case<'c> {
        let (mut stated, schedule) = start(builds, found);
        if found.finding.effect == Effect::WrongResult {
            stated.grid.get_or_insert(serial::CONTENDING_BLOCKS);
        }
        let rebuild = subject.target().and_then(|target| Rebuild::for_finding(found.finding.rule, target));
        Case {
            builds,
            spot: Spot::new(found, &subject),
            subject,
            stated,
            schedule,
            rebuild,
            spent: Default::default(),
        }
    }
}

/// What is fixed of the launch and the schedule: those of the run that the finding was made from, or else
/// what the user states.
fn start(builds: &Builds, found: &Reported) -> (LaunchOptions, sim::Options) {
    let origin = found.finding.shown_by.as_ref().filter(|run| run.is_origin).and_then(ShownBy::parse);
    origin.unwrap_or_else(|| {
        (builds.unit.launch_of(&found.finding.kernel).cloned().unwrap_or_default(), sim::Options::default())
    })
}

/// The build that the card runs for a finding. It must schedule lanes as the finding's own target does.
fn stand_in(builds: &Builds, found: &Reported, gpu: &mut Gpu) -> Result<Rc<Subject>, Untried> {
    if let Content::Listing(_) = builds.input.content {
        return Err(Untried::Listing);
    }
    gpu.prepare();
    let card = gpu.card();
    let (Finding { kernel, rule, .. }, target) =
        (&found.finding, found.target.map(|it| card.stand_in_for(it)));
    // A lock's control is a lone thread, but a wait's is mostly another build.
    if let Some(target) =
        target.filter(|_| matches!(rule.symptom(), Symptom::BlindSpin | Symptom::StarvedWriter))
        && let Some(rebuild) = Rebuild::for_finding(*rule, target)
    {
        builds.make_both(kernel, target, rebuild);
    }
    let subject = builds.get(kernel, target)?;
    match subject.target().zip(found.target) {
        Some((built, wanted)) if built.has_old_scheduling() != wanted.has_old_scheduling() => {
            Err(Untried::Scheduling { card: card.to_string(), wanted })
        }
        Some((built, wanted))
            if built != wanted && built.has_old_scheduling() && subject.is_relocatable() =>
        {
            Err(Untried::Relocatable { card: card.to_string(), wanted })
        }
        _ => Ok(subject),
    }
}
