//! Confirms the stall of a pipeline. Its finding comes with a launch, and a pipeline has no smaller one
//! that could serve as a control: the simulator's proof is what tells a hang on a card from a long run.

use super::on_gpu::{Bench, REPEATS};
use super::trial::Case;
use crate::check::{Confirmation, ConfirmationOutcome};
use crate::ir::{Op, Work};
use crate::launch::{Engine, InvalidLaunch, Launch, Outcome};
use crate::sim::{self, Ending};

/// What an H200 gives for too many arrivals or a block that has exited, and for counts that differ.
const REFUSALS: [&str; 2] = ["CUDA_ERROR_LAUNCH_FAILED", "CUDA_ERROR_ILLEGAL_INSTRUCTION"];

impl Case<'_> {
    /// On a card if there is a `bench`, and if a card can run the kernel.
    pub fn confirm_stall(&self, bench: Option<&mut Bench>) -> Confirmation {
        let engine = if bench.is_some() { Engine::Gpu } else { Engine::Sim };
        let confirm = || -> Result<Confirmation, InvalidLaunch> {
            let launch = self.stated.complete()?;
            let simulated = self.stall_in_simulator(&launch)?;
            Ok(match bench {
                None => simulated,
                Some(_) if self.needs_tensor_map() => {
                    let detail = format!(
                        "{} A card was not used, since the kernel needs a real tensor map.",
                        simulated.detail
                    );
                    Confirmation { detail, ..simulated }
                }
                Some(bench) => self.stall_on_card(bench, &launch, &simulated),
            })
        };
        match self.spot.found.finding.shown_by {
            Some(_) => confirm().unwrap_or_else(|error| Confirmation::inconclusive(engine, format!("it was not run: {error}."))),
            None => Confirmation::inconclusive(
                engine,
                "only the slice that decides its barriers could be run, and that stalls. State real arguments with --launch.".to_owned(),
            ),
        }
    }

    fn needs_tensor_map(&self) -> bool {
        let mut ops = self.subject.kernel().instructions.iter().map(|instruction| &instruction.op);
        ops.any(|op| matches!(op, Op::Async(started) if matches!(started.work, Work::TensorCopy { .. })))
    }

    fn stall_in_simulator(&self, launch: &Launch) -> Result<Confirmation, InvalidLaunch> {
        let (subject, options) = (&self.subject, sim::Options { logs_sync: true, ..self.schedule });
        let run =
            sim::run(subject.module(), subject.kernel(), launch.shape, &subject.set_up(launch)?, options);
        let told = format!("{} {run}", launch.shape);
        Ok(match run.ending {
            _ if matches!(run.ending, Ending::Hang(_)) || run.sync.refusal.is_some() => Confirmation {
                reproducer: self.reproducer(Engine::Sim, launch, &self.schedule.schedule()),
                ..Confirmation::new(Engine::Sim, ConfirmationOutcome::Confirmed, told + ".")
            },
            Ending::Finished => Confirmation::not_reproduced(Engine::Sim, &told),
            _ => Confirmation::inconclusive(Engine::Sim, told + "."),
        })
    }

    fn stall_on_card(&self, bench: &mut Bench, launch: &Launch, simulated: &Confirmation) -> Confirmation {
        let is_proved = simulated.outcome == ConfirmationOutcome::Confirmed;
        for _ in 0..REPEATS {
            let run = match self.run_on(bench, &self.subject, launch, |_| {}) {
                Ok(run) if run.outcome == Outcome::Finished => continue,
                Ok(run) => run,
                Err(error) => {
                    return Confirmation::inconclusive(Engine::Gpu, format!("it was not run: {error}."));
                }
            };
            let told = format!(
                "{} {run} on {}. In the simulator, {}",
                launch.shape,
                self.card_and_build(bench),
                simulated.detail
            );
            let is_stall = run.outcome == Outcome::Hang
                || run.detail.as_deref().is_some_and(|error| REFUSALS.contains(&error));
            let outcome = if is_stall && is_proved {
                ConfirmationOutcome::Confirmed
            } else {
                ConfirmationOutcome::Inconclusive
            };
            let reproducer = self.reproducer(Engine::Gpu, launch, &bench.gpu.options());
            return Confirmation { reproducer, ..Confirmation::new(Engine::Gpu, outcome, told) };
        }
        let luck = if is_proved { ", though with other timing it stalls in the simulator" } else { "" };
        let tried =
            format!("{REPEATS} runs of {} finished on {}{luck}", launch.shape, self.card_and_build(bench));
        Confirmation::not_reproduced(Engine::Gpu, &tried)
    }
}
