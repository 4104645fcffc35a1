//! `warplock run`: one launch of a kernel, or a whole program.

mod program;
mod simulate;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use clap::{Args, ValueEnum};
use serde::Serialize;

use super::output::{self, Output};
use super::{Outcome, Status, ToolkitOptions, print, tell};
use crate::confirm::Subject;
use crate::gpu::{Card, CardChoice, Gpu, Job};
use crate::input::{Builder, Input, KernelFilter, demangle};
use crate::ir::Target;
use crate::launch::{self, Argument, BufferIndex, Contents, Engine, Launch, LaunchOptions, Setup};
use crate::report::printable;
use crate::toolkit::Flags;

const KERNEL_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Arguments {
    /// Source, PTX, a binary or, for the simulator, a listing
    path: PathBuf,
    /// The kernel to launch [default: build the program and run its main, on the GPU]
    #[arg(long, value_name = "NAME")]
    kernel: Option<String>,
    /// Where to run it
    #[arg(long, value_enum, value_name = "ENGINE")]
    on: Engine,
    /// The target to build for, such as sm_90 or compute_60:sm_90 [default: the card's, or sm_90]
    #[arg(long, value_name = "TARGET")]
    arch: Option<Target>,
    #[command(flatten)]
    launch: LaunchOptions,
    /// After a finished run, write the buffer of an argument, counted from 0, to a file
    #[arg(long, value_name = "INDEX=FILE", requires = "kernel")]
    dump: Vec<Dump>,
    /// How long to wait for the end [default: 2 for a kernel, 10 for a program]
    #[arg(long, value_name = "SECONDS", value_parser = super::parse_seconds)]
    timeout: Option<Duration>,
    /// An argument for the program's main
    #[arg(long, value_name = "TEXT", conflicts_with = "kernel", allow_hyphen_values = true)]
    program_arg: Vec<OsString>,
    #[command(flatten)]
    card: CardChoice,
    #[arg(long, value_enum, default_value = "human")]
    format: Format,
    /// Passed on to nvcc, such as -I, -D or -G
    #[arg(last = true, value_name = "NVCC_FLAGS")]
    flags: Vec<String>,
    #[command(flatten)]
    simulator: crate::sim::Choices,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Human,
    Json,
}

#[derive(Clone)]
struct Dump {
    argument: usize,
    file: PathBuf,
}

impl FromStr for Dump {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Dump, Self::Err> {
        let parse =
            |(index, file): (&str, &str)| Some(Dump { argument: index.parse().ok()?, file: file.into() });
        text.split_once('=').and_then(parse).ok_or("write the argument's number and a file, like 1=out.bin")
    }
}

/// How a run ended, as both formats tell it.
#[derive(Serialize)]
struct Report {
    version: u32,
    outcome: launch::Outcome,
    engine: Engine,
    /// A sentence on what ran where, and what it did.
    detail: String,
    kernel: Option<String>,
    target: Option<String>,
    /// Keys that only one engine or kind of run has.
    #[serde(flatten)]
    extra: serde_json::Value,
    /// What the human format prints below `detail`.
    #[serde(skip)]
    explanation: String,
}

/// What is common to both engines before a kernel starts.
struct Prepared {
    subject: Subject,
    launch: Launch,
    setup: Setup,
    dumps: Vec<BufferIndex>,
    /// One for each of `dumps`.
    outputs: Vec<Output>,
}

pub fn execute(arguments: &Arguments, toolkit: &ToolkitOptions) -> Outcome {
    let (toolkit, flags) = (toolkit.find()?, Flags::parse(&arguments.flags, Path::new(""))?);
    let kernels = KernelFilter(arguments.kernel.iter().cloned().collect());
    let builder = Builder::new(toolkit.as_ref(), &flags, &kernels);
    let input = Input::open(&arguments.path).map_err(|error| arguments.about_input(error))?;
    let target = arguments.arch.or(flags.targets(toolkit.as_ref())?.pop());
    let report = match (arguments.on, &arguments.kernel) {
        (Engine::Gpu, _) if arguments.simulator != crate::sim::Choices::default() => {
            return Err(
                "a card chooses its own order; --branch-order, --interleaving, --seed and --hold need --on sim"
                    .into(),
            );
        }
        (Engine::Gpu, Some(_)) => on_gpu(arguments, builder, &input, target)?,
        (Engine::Gpu, None) => program::run(arguments, builder, &input, target)?,
        (Engine::Sim, Some(_)) => simulate::run(arguments, builder, &input, target)?,
        (Engine::Sim, None) => {
            return Err("the simulator runs kernels, not programs; name one with --kernel".into());
        }
    };
    print(&match arguments.format {
        Format::Human => printable(&format!("{}: {}\n{}", report.outcome, report.detail, report.explanation)),
        Format::Json => serde_json::to_string_pretty(&report)? + "\n",
    })?;
    Ok(match report.outcome {
        launch::Outcome::Finished => Status::Clean,
        launch::Outcome::Hang | launch::Outcome::Fault => Status::Findings,
        launch::Outcome::Inconclusive => Status::Inconclusive,
    })
}

impl Arguments {
    fn about_input(&self, error: impl std::fmt::Display) -> String {
        format!("{}: {error}", self.path.display())
    }

    fn prepare(&self, builder: Builder, input: &Input, target: Option<Target>) -> Outcome<Prepared> {
        let launch = self.launch.complete()?;
        let subject = Subject::load(builder, input, target).map_err(|error| self.about_input(error))?;
        let setup = subject.set_up(&launch)?;
        let buffer = |Dump { argument, .. }: &Dump| {
            setup.buffer_of(*argument).ok_or(format!("cannot dump argument {argument}: it is not a buffer"))
        };
        let dumps: Vec<_> = self.dump.iter().map(buffer).collect::<Result<_, _>>()?;
        let mut in_use = vec![self.path.as_path()];
        let presets = launch.presets.iter().map(|preset| &preset.argument);
        launch.arguments.iter().chain(presets).for_each(|argument| add_files(argument, &mut in_use));
        let mut outputs = Vec::new();
        for (Dump { file, .. }, buffer) in self.dump.iter().zip(&dumps) {
            outputs.push(Output::claim(
                file,
                output::Kind::Dump(setup.buffers[buffer.0].size),
                in_use.clone(),
            )?);
            in_use.push(file);
        }
        Ok(Prepared { subject, launch, setup, dumps, outputs })
    }
}

fn add_files<'a>(argument: &'a Argument, files: &mut Vec<&'a Path>) {
    if let Argument::Buffer(Contents::File(file), _) = argument {
        files.push(file);
    }
    if let Argument::Buffer(_, fields) | Argument::Struct(fields) = argument {
        fields.iter().for_each(|field| add_files(&field.argument, files));
    }
}

fn write_dumps(outputs: &[Output], contents: &[Vec<u8>]) -> Outcome<()> {
    Ok(outputs.iter().zip(contents).try_for_each(|(output, bytes)| output.write(bytes))?)
}

/// What to build so that `card` can run it. The user is told where that is not what was asked for.
fn target_for(card: &Card, asked: Option<Target>) -> Outcome<Target> {
    let Some(asked) = asked else { return Ok(card.arch().into()) };
    let built = card.stand_in_for(asked);
    if built.virtual_arch != asked.virtual_arch {
        return Err(format!("{card} cannot run code for {asked}; leave --arch out, or use --on sim").into());
    }
    if built != asked {
        tell(&format!(
            "note: {card} cannot run {asked}, so {built} stands in: it has the same old scheduling"
        ));
    }
    Ok(built)
}

fn on_gpu(arguments: &Arguments, builder: Builder, input: &Input, target: Option<Target>) -> Outcome<Report> {
    let mut gpu = Gpu::open(arguments.card)?;
    let target = target_for(gpu.card(), target)?;
    gpu.prepare();
    let Prepared { subject, launch, setup, dumps, outputs } =
        arguments.prepare(builder, input, Some(target))?;
    let (kernel, timeout) = (subject.kernel().name.to_string(), arguments.timeout.unwrap_or(KERNEL_TIMEOUT));
    let job = Job { kernel, shape: launch.shape, setup, timeout, dumps, watch: None };
    let run = gpu.run(
        subject.executable(input, builder.toolkit).map_err(|error| arguments.about_input(error))?,
        &job,
    )?;
    write_dumps(&outputs, &run.dumps)?;
    let (kernel, card) = (demangle(&job.kernel), gpu.card());
    Ok(Report {
        version: 1,
        outcome: run.outcome,
        engine: Engine::Gpu,
        detail: format!("{kernel} with {} {run} on {card}", launch.shape),
        kernel: Some(kernel),
        target: subject.target().map(|target| target.to_string()),
        extra: serde_json::json!({ "card": card.name, "seconds": run.elapsed.as_secs_f64() }),
        explanation: String::new(),
    })
}
