//! `warplock run --on sim`.

use serde_json::json;

use super::{Arguments, KERNEL_TIMEOUT, Prepared, Report, write_dumps};
use crate::cli::Outcome;
use crate::input::{Builder, Input, demangle};
use crate::ir::Target;
use crate::launch::Engine;
use crate::report::witness;
use crate::sim::{self, Ending};

/// `--timeout` becomes a number of instructions, so that no outcome depends on the machine's load.
const INSTRUCTIONS_PER_SECOND: f64 = 25e6;

pub fn run(
    arguments: &Arguments,
    builder: Builder,
    input: &Input,
    target: Option<Target>,
) -> Outcome<Report> {
    let Prepared { subject, launch, setup, dumps, outputs } = arguments.prepare(builder, input, target)?;
    let options = sim::Options {
        budget: (arguments.timeout.unwrap_or(KERNEL_TIMEOUT).as_secs_f64() * INSTRUCTIONS_PER_SECOND) as u64,
        ..sim::Options::from(&arguments.simulator)
    };
    let started = std::time::Instant::now();
    let run = sim::run(subject.module(), subject.kernel(), launch.shape, &setup, options);
    let seconds = started.elapsed().as_secs_f64();
    if let Ending::Finished = run.ending {
        let contents: Option<Vec<_>> = dumps.iter().map(|&buffer| run.buffer(buffer)).collect();
        write_dumps(
            &outputs,
            &contents.ok_or("cannot dump a buffer that holds values which the simulator does not know")?,
        )?;
    }
    let kernel = demangle(&subject.kernel().name);
    let advice = if let Ending::OutOfBudget = run.ending { "A larger --timeout allows more.\n" } else { "" };
    Ok(Report {
        version: 1,
        outcome: run.outcome(),
        engine: Engine::Sim,
        detail: format!("in the simulator, {kernel} with {} {run}", launch.shape),
        kernel: Some(kernel),
        target: subject.target().map(|target| target.to_string()),
        extra: json!({
            "instructions": run.instructions,
            "seconds": seconds,
            "branch_order": run.branch_order,
            "witness": witness::json(&run.ending),
        }),
        explanation: witness::text(&run.ending) + advice,
    })
}
