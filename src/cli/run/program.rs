//! `warplock run` with no `--kernel`: the user's own `main`, under a deadline.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Arguments, Report, target_for};
use crate::check::{Checker, InputReport, Unit};
use crate::cli::{Outcome, progress};
use crate::gpu::Gpu;
use crate::input::{Builder, Content, Input, demangle};
use crate::ir::Target;
use crate::launch::{self, Engine, LaunchOptions};
use crate::rules::{Effect, Severity};

/// Longer than a kernel's, since it includes the start of the CUDA runtime.
const PROGRAM_TIMEOUT: Duration = Duration::from_secs(10);

pub fn run(
    arguments: &Arguments,
    builder: Builder,
    input: &Input,
    target: Option<Target>,
) -> Outcome<Report> {
    if !matches!(input.content, Content::Source { .. }) {
        return Err(arguments
            .about_input("only source can be built and run whole; name a kernel with --kernel")
            .into());
    }
    if arguments.launch != LaunchOptions::default() {
        return Err("a program makes its own launches; to state one, name the kernel with --kernel".into());
    }
    let mut gpu = Gpu::open(arguments.card)?;
    let target = target_for(gpu.card(), target)?;
    let program =
        builder.toolkit()?.build_program(input.source(), target, builder.flags).map_err(|error| {
            let lacks_main = error.says("undefined reference to `main'");
            if lacks_main {
                arguments.about_input("it has no main; name a kernel with --kernel")
            } else {
                error.to_string()
            }
        })?;
    let run =
        gpu.run_program(&program.path, &arguments.program_arg, arguments.timeout.unwrap_or(PROGRAM_TIMEOUT))?;
    let (mut explanation, mut findings) = (String::new(), Vec::new());
    if run.outcome == launch::Outcome::Hang {
        let mut unit = Unit { flags: builder.flags.clone(), ..Unit::bare(&input.path) };
        unit.flags.aim_at(&[target]);
        let progress = progress::bar();
        let checker = Checker::new(builder.toolkit, builder.kernels, None, &progress);
        (explanation, findings) = suspects(&checker.check(vec![unit])[0]);
    }
    Ok(Report {
        version: 1,
        outcome: run.outcome,
        engine: Engine::Gpu,
        detail: format!("the program, built for {target}, {run} on {}", gpu.card()),
        kernel: None,
        target: Some(target.to_string()),
        extra: json!({ "card": gpu.card().name, "seconds": run.elapsed.as_secs_f64(), "findings": findings }),
        explanation,
    })
}

/// The findings that can explain a hang, for people and as JSON.
fn suspects(report: &InputReport) -> (String, Vec<Value>) {
    let (mut lines, mut findings) = (String::new(), Vec::new());
    for found in &report.findings {
        let (finding, place) = (&found.finding, found.place());
        if finding.effect == Effect::Hang && finding.severity > Severity::Note {
            let (rule, kernel, message) = (finding.rule, demangle(&finding.kernel), &finding.message);
            let at = place.map_or(String::new(), |place| format!("{}:{}: ", place.file, place.line));
            lines += &format!("  {at}{rule} in {kernel}: {message}\n");
            let (file, line) = place.map(|place| (&*place.file, place.line)).unzip();
            findings.push(
                json!({ "rule": rule, "kernel": kernel, "file": file, "line": line, "message": message }),
            );
        }
    }
    let explanation = match report.problems.first() {
        _ if !findings.is_empty() => {
            format!(
                "These findings can explain it; `warplock check --confirm` tries each by itself:\n{lines}"
            )
        }
        Some(problem) => format!("Its kernels could not all be checked: {problem}\n"),
        None => "No finding explains it. It may only be slow (--timeout), or wait in host code.\n".to_owned(),
    };
    (explanation, findings)
}
