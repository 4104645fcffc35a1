//! Confirms the stall of a pipeline. Its finding comes with a launch, and a pipeline has no smaller one
//! that could serve as a control: the simulator's proof is what tells a hang on a card from a long run.

use super::on_gpu::{Bench, REPEATS};
use super::trial::Case;
use crate::cfg;
use crate::check::{Confirmation, ConfirmationOutcome};
use crate::ir::{Op, Work};
use crate::launch::{Engine, InvalidLaunch, Launch, Outcome};
use crate::search::pipeline::{self, Stated};
use crate::sim::{self, Ending};

/// What an H200 gives for too many arrivals or a block that has exited, and for counts that differ.
const REFUSALS: [&str; 2] = ["CUDA_ERROR_LAUNCH_FAILED", "CUDA_ERROR_ILLEGAL_INSTRUCTION"];

impl Case<'_> {
    /// On a card if there is a `bench`, and if a card can run the kernel.
    pub fn confirm_stall(&self, bench: Option<&mut Bench>) -> Confirmation {
        let engine = if bench.is_some() { Engine::Gpu } else { Engine::Sim };
        let confirm = || -> Result<Confirmation, InvalidLaunch> {
            let launch =
                self.spot.found.finding.shown_by.as_ref().map(|_| self.stated.complete()).transpose()?;
            let simulated = launch
                .as_ref()
                .map_or_else(|| Ok(self.stall_in_slice()), |launch| self.stall_in_simulator(launch))?;
            let lack = match (bench, launch) {
                (None, _) => return Ok(simulated),
                _ if self.needs_tensor_map() => "a real tensor map",
                (_, None) => "real arguments, which --launch can state",
                (Some(bench), Some(launch)) => return Ok(self.stall_on_card(bench, &launch, &simulated)),
            };
            let detail = format!("{} A card was not used, since the kernel needs {lack}.", simulated.detail);
            Ok(Confirmation { detail, ..simulated })
        };
        confirm().unwrap_or_else(|error| Confirmation::untried(engine, &error))
    }

    /// For a kernel that cannot be run whole on made-up arguments.
    fn stall_in_slice(&self) -> Confirmation {
        let (module, kernel) = (self.subject.module(), self.subject.kernel());
        let root = module.functions.iter().position(|function| std::ptr::eq(function, kernel));
        let cfg = root.and_then(|root| cfg::Program::new(module).cfg(root, &Default::default()).ok());
        let stated = Stated { options: &self.stated, read_file: &|path| std::fs::read(path) };
        match cfg.map(|cfg| pipeline::examine(module, &cfg, stated, crate::search::Depth::Full)) {
            Some(pipeline::Outcome::Stalled(stall)) => {
                let told = format!(
                    "the slice of the kernel that decides its barriers stalls with {}.",
                    stall.launch.shape
                );
                Confirmation::new(Engine::Sim, ConfirmationOutcome::Confirmed, told)
            }
            _ => Confirmation::inconclusive(
                Engine::Sim,
                "no launch was found that stalls this build.".to_owned(),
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
                    return Confirmation::untried(Engine::Gpu, &error);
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
