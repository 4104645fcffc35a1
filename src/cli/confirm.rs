//! `check --confirm`.

use std::time::Duration;

use clap::{Args, ValueEnum};

use super::{Status, tell};
use crate::check::InputReport;
use crate::confirm::Confirmer;
use crate::gpu::{CardChoice, Gpu, GpuError};
use crate::input::KernelFilter;
use crate::launch::StatedLaunch;
use crate::report::printable;
use crate::rules::Severity;
use crate::toolkit::Toolkit;

#[derive(Args)]
#[command(next_help_heading = "Confirmation")]
pub struct Options {
    /// Run each kernel that has an error or a warning, to see it fail
    #[arg(long, value_enum, value_name = "ENGINE", num_args = 0..=1, require_equals = true, default_missing_value = "auto")]
    confirm: Option<Choice>,
    /// A kernel's launch, whole or in part, such as 'insert --block 8,4' [default: found by a search]
    #[arg(long = "launch", value_name = "KERNEL OPTIONS")]
    pub launches: Vec<StatedLaunch>,
    /// How long a launch must run on a card before it counts as a hang
    #[arg(long, value_name = "SECONDS", default_value = "0.5", value_parser = super::parse_seconds)]
    timeout: Duration,
    #[command(flatten)]
    card: CardChoice,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Choice {
    /// A GPU where one can run the kernel, and else the simulator
    Auto,
    Gpu,
    Sim,
}

impl Options {
    /// Adds confirmations to the findings. They stand whatever happens here.
    pub fn apply(&self, inputs: &mut [InputReport], toolkit: Option<&Toolkit>) -> Status {
        self.tell_unused_launches(inputs);
        let mut findings = inputs.iter().flat_map(|input| &input.findings);
        let Some(choice) =
            self.confirm.filter(|_| findings.any(|found| found.finding.severity > Severity::Note))
        else {
            return Status::Clean;
        };
        let confirmer = Confirmer { toolkit, timeout: self.timeout };
        let why_not = match (choice != Choice::Sim).then(|| Gpu::open(self.card)) {
            Some(Ok(mut gpu)) => {
                tell(&printable(&format!("Confirming on {}.", gpu.card())));
                confirmer.on_gpu(inputs, &mut gpu, choice == Choice::Auto);
                return Status::Clean;
            }
            Some(Err(error)) if choice == Choice::Gpu => {
                tell(&format!(
                    "error: cannot confirm: {error}. The findings stand; --confirm=sim needs no card."
                ));
                confirmer.give_up(inputs, &error);
                return Status::Incomplete;
            }
            Some(Err(GpuError::Absent(_))) => ", since there is no GPU".to_owned(),
            Some(Err(error)) => format!(", since {error}"),
            None => String::new(),
        };
        tell(&format!("Confirming in the simulator{why_not}."));
        confirmer.in_simulator(inputs);
        Status::Clean
    }

    fn tell_unused_launches(&self, inputs: &[InputReport]) {
        for StatedLaunch { kernel, .. } in &self.launches {
            let filter = KernelFilter(vec![kernel.clone()]);
            if !inputs
                .iter()
                .flat_map(InputReport::verdicts)
                .any(|(_, kernel)| filter.selects(&kernel.symbol))
            {
                tell(&printable(&format!(
                    "note: a launch is stated for `{kernel}`, but no such kernel was checked"
                )));
            }
        }
    }
}
