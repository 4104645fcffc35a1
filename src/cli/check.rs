//! `warplock check`.

use std::env;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};

use super::{Outcome, Status, ToolkitOptions, print, progress, tell};
use crate::check::{Checker, InputReport, InputStatus, Unit};
use crate::input::{self, KernelFilter};
use crate::ir::Target;
use crate::report::{self, Format, Style, printable};
use crate::rules::Severity;
use crate::toolkit::Flags;

#[derive(Args)]
pub struct Arguments {
    /// Files and folders to check [default: .]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Targets, such as sm_80,sm_90 or compute_60:sm_90 [default: sm_90, and one with pre-Volta scheduling]
    #[arg(long, value_name = "TARGET", value_delimiter = ',')]
    arch: Vec<Target>,
    /// Check only kernels with this name; * and ? are wildcards
    #[arg(long, value_name = "NAME")]
    kernel: Vec<String>,
    #[arg(long, value_enum, default_value = "human")]
    format: Format,
    /// The least severity that gives exit status 1
    #[arg(long, value_enum, value_name = "SEVERITY", default_value = "warning")]
    fail_on: FailOn,
    /// Show notes too: code that is sound here, but only just
    #[arg(long)]
    notes: bool,
    /// Passed on to nvcc, such as -I, -D or -G
    #[arg(last = true, value_name = "NVCC_FLAGS")]
    flags: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum FailOn {
    Note,
    Warning,
    Error,
    Never,
}

impl FailOn {
    fn is_reached_by(self, severity: Severity) -> bool {
        match self {
            FailOn::Note => true,
            FailOn::Warning => severity >= Severity::Warning,
            FailOn::Error => severity >= Severity::Error,
            FailOn::Never => false,
        }
    }
}

pub fn execute(arguments: &Arguments, toolkit: &ToolkitOptions) -> Outcome {
    let toolkit = toolkit.find()?;
    let flags = Flags::parse(&arguments.flags, Path::new(""))?;
    let targets = if arguments.arch.is_empty() { flags.targets.clone() } else { arguments.arch.clone() };
    let unit = |path| Unit { path, flags: flags.clone(), targets: targets.clone() };
    let (mut units, mut failed) = (Vec::new(), Vec::new());
    for path in if arguments.paths.is_empty() { vec![PathBuf::from(".")] } else { arguments.paths.clone() } {
        let (files, errors) =
            if path.is_dir() { input::walk(&path) } else { (vec![path.clone()], Vec::new()) };
        units.extend(files.into_iter().map(unit));
        failed.extend(errors.into_iter().map(|error| InputReport::failed(unit(path.clone()), error)));
    }
    let kernels = KernelFilter(arguments.kernel.clone());
    let mut inputs =
        Checker { toolkit: toolkit.as_ref(), kernels: &kernels, progress: &progress::bar() }.check(units);
    inputs.extend(failed);
    inputs.iter().for_each(tell_messages);
    print(&report::render(&inputs, arguments.format, style(arguments)))?;
    Ok(status(&inputs, arguments.fail_on))
}

fn tell_messages(input: &InputReport) {
    let problems = input.problems.iter().map(|problem| ("error", problem));
    for (level, message) in problems.chain(input.notes.iter().map(|note| ("note", note))) {
        tell(&printable(&format!("{level}: {}: {message}", input.unit.name())));
    }
}

fn style(arguments: &Arguments) -> Style {
    let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
    let shows_notes = arguments.notes || arguments.fail_on == FailOn::Note;
    Style {
        color: !is_set("NO_COLOR") && (io::stdout().is_terminal() || is_set("CLICOLOR_FORCE")),
        width: terminal_size::terminal_size_of(io::stdout())
            .map_or(100, |(width, _)| width.0.clamp(40, 120).into()),
        shown_from: if shows_notes { Severity::Note } else { Severity::Warning },
    }
}

fn status(inputs: &[InputReport], fail_on: FailOn) -> Status {
    let mut findings = inputs.iter().flat_map(|input| &input.findings);
    if inputs.iter().any(|input| input.status != InputStatus::Analyzed) {
        Status::Incomplete
    } else if findings.any(|found| fail_on.is_reached_by(found.finding.severity)) {
        Status::Findings
    } else {
        Status::Clean
    }
}
