//! Confirms a hang on a card, with the launch that the simulator found and a control that must finish.

use std::rc::Rc;
use std::time::Duration;

use super::Subject;
use super::Untried;
use super::on_sim::Explored;
use super::trial::{Case, Control, Trial, TrialEnd};
use crate::check::{Confirmation, ConfirmationOutcome};
use crate::gpu::{self, Gpu, Job, Run};
use crate::launch::{Engine, Launch, Outcome};
use crate::search::vary;
use crate::sim::Source;

/// A race may need several launches, and one that finishes takes a millisecond.
pub const REPEATS: usize = 10;
/// How much longer than its control a launch must run, where the simulator proved that it hangs.
const MARGIN: u32 = 20;
/// Where it did not, the launch must outlast its threads run one by one, for at most this many deadlines.
const MAX_DEADLINES: u32 = 20;

pub struct Bench<'a> {
    pub gpu: &'a mut Gpu,
    pub timeout: Duration,
}

/// How one launch did on the card.
enum Attempt {
    Settled(Confirmation),
    Finished,
    /// It shows nothing, for this reason.
    Void(String),
}

impl Case<'_> {
    pub fn confirm_on_gpu(&self, bench: &mut Bench) -> Result<Confirmation, Untried> {
        let Explored { native, unlucky } = self.explore()?;
        let first = Rc::new(self.tidied(&unlucky.as_ref().unwrap_or(&native).best)?);
        if let (TrialEnd::Spoilt(_) | TrialEnd::Finished, Some(obstacle)) =
            (&first.end, self.obstacle(&first))
        {
            return Ok(Confirmation::inconclusive(Engine::Gpu, format!("it was not run, since {obstacle}")));
        }
        let larger = vary::larger(&first.probe)
            .into_iter()
            .filter_map(|guess| self.try_guess(guess, first.order).ok());
        let usable = larger.filter(|trial| {
            trial.strength() >= first.strength().min(2) && !matches!(trial.end, TrialEnd::Spoilt(_))
        });
        let (mut finished, mut void) = (Vec::<Launch>::new(), None);
        for trial in [first.clone()].into_iter().chain(usable.map(Rc::new)) {
            if finished.contains(&trial.probe.launch) {
                continue;
            }
            match self.attempt(bench, &trial)? {
                Attempt::Settled(confirmation) => return Ok(confirmation),
                Attempt::Finished => finished.push(trial.probe.launch.clone()),
                // Each of these costs a deadline and a new context.
                Attempt::Void(reason) if void.is_some() => {
                    return Ok(Confirmation::inconclusive(Engine::Gpu, reason));
                }
                Attempt::Void(reason) => void = Some(reason),
            }
        }
        let Some(largest) = finished.iter().map(|launch| launch.shape).max_by_key(|shape| shape.threads())
        else {
            return Ok(Confirmation::inconclusive(Engine::Gpu, void.unwrap_or_default()));
        };
        let runs = finished.len() * REPEATS;
        let mut tried = format!("{runs} runs of up to {largest} finished on {}", self.card_and_build(bench));
        if unlucky.is_some() {
            tried +=
                ", but only by the luck of the branch order: under the other one it hangs in the simulator";
        } else if first.evidence().is_some() {
            tried += ", though with other timing it hangs in the simulator";
        }
        Ok(Confirmation::not_reproduced(Engine::Gpu, &tried))
    }

    fn attempt(&self, bench: &mut Bench, trial: &Trial) -> Result<Attempt, Untried> {
        let (launch, evidence) = (&trial.probe.launch, trial.evidence());
        let control = match evidence {
            Some(evidence) => evidence.control.clone(),
            None => self.with_fewer_threads(launch).into_iter().next(),
        };
        // The control goes first, since its context can be kept.
        let (mut timeout, mut passed) = (bench.timeout, None);
        if let Some(control) = &control {
            let run = self.run_on(bench, &control.subject, &control.launch, |_| {})?;
            if run.outcome != Outcome::Finished {
                return Ok(Attempt::Void(format!(
                    "the control shows nothing: {} {run}.",
                    control.describe()
                )));
            }
            let Some(needed) = deadline(bench, trial, control, &run) else {
                let (control, shape) = (control.describe(), launch.shape);
                return Ok(Attempt::Void(format!(
                    "{control} {run}, so {shape} could be just slow; raise --timeout."
                )));
            };
            (timeout, passed) = (needed, Some(format!("{} {run}", control.describe())));
        }
        let word = evidence.and_then(|evidence| self.word(evidence));
        let watch = word.and_then(|word| match word.source.clone()? {
            (Source::Buffer(buffer), offset) => Some(gpu::Watch::InBuffer(buffer, offset)),
            (Source::Variable(name), offset) => Some(gpu::Watch::InVariable(name.to_string(), offset)),
            (Source::Parameters, _) => None,
        });
        for _ in 0..REPEATS {
            let run = self.run_on(bench, &self.subject, launch, |job| {
                (job.timeout, job.watch) = (timeout, watch.clone())
            })?;
            let mut told = format!("{} {run} on {}", launch.shape, self.card_and_build(bench));
            if let Some((word, value)) = word.zip(run.watched) {
                told += &format!(", and {} held {} meanwhile", word.location, value as i32);
            }
            let (outcome, verdict) = match (run.outcome, &passed) {
                (Outcome::Finished, _) => continue,
                (Outcome::Hang, Some(passed)) => {
                    (ConfirmationOutcome::Confirmed, format!("As a control, {passed}"))
                }
                (Outcome::Hang, None) => (
                    ConfirmationOutcome::Inconclusive,
                    "No control launch finishes, so it could be just slow".to_owned(),
                ),
                _ => return Ok(Attempt::Void(told + ".")),
            };
            let confirmation = Confirmation::new(Engine::Gpu, outcome, format!("{told}. {verdict}."));
            let reproducer = self.reproducer(Engine::Gpu, launch, &bench.gpu.options());
            return Ok(Attempt::Settled(Confirmation { reproducer, ..confirmation }));
        }
        Ok(Attempt::Finished)
    }

    pub fn run_on(
        &self,
        bench: &mut Bench,
        subject: &Subject,
        launch: &Launch,
        adjust: impl FnOnce(&mut Job),
    ) -> Result<Run, Untried> {
        let mut job = Job {
            kernel: subject.kernel().name.to_string(),
            shape: launch.shape,
            setup: subject.set_up(launch)?,
            timeout: bench.timeout,
            dumps: Vec::new(),
            watch: None,
        };
        adjust(&mut job);
        let image =
            subject.executable(&self.builds.input, self.builds.toolkit).map_err(std::sync::Arc::new)?;
        Ok(bench.gpu.run(image, &job)?)
    }

    /// Says so where the card ran another build than the finding is about.
    pub fn card_and_build(&self, bench: &Bench) -> String {
        let card = bench.gpu.card();
        match self.subject.target().zip(self.spot.found.target).filter(|(built, wanted)| built != wanted) {
            Some((built, wanted)) if built.has_old_scheduling() => {
                format!("{card}, built as {built} to get the old scheduling of {wanted}")
            }
            Some((built, wanted)) => format!("{card}, built for {built} in place of {wanted}"),
            None => card.to_string(),
        }
    }
}

/// How long the launch must run before it is more than slow. None if that is too long to wait.
fn deadline(bench: &Bench, trial: &Trial, control: &Control, run: &Run) -> Option<Duration> {
    let factor = match trial.end {
        TrialEnd::Unknown(_) => 2 * trial.probe.launch.shape.threads() / control.launch.shape.threads(),
        _ => MARGIN.into(),
    };
    let needed = run.elapsed.saturating_mul(factor.try_into().unwrap_or(u32::MAX)).max(bench.timeout);
    (needed <= bench.timeout * MAX_DEADLINES).then_some(needed)
}
