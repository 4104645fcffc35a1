//! The command line: the only place that prints or exits.

mod affected;
mod check;
mod confirm;
mod explain;
mod fix;
mod git;
mod jit;
mod output;
mod progress;
mod run;
mod signals;
mod toolkit;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::{CommandFactory, Parser, Subcommand};

use crate::report::printable;
pub use toolkit::ToolkitOptions;

/// Tells you that a CUDA kernel will deadlock before it does
#[derive(Parser)]
#[command(name = "warplock", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    toolkit: ToolkitOptions,
}

#[derive(Subcommand)]
enum Command {
    /// Check CUDA source, PTX, listings, binaries or whole folders
    Check(check::Arguments),
    /// Launch a kernel on a GPU or in the simulator, or run a whole program, and tell whether it ends
    Run(run::Arguments),
    /// Show step by step how a kernel deadlocks or why it does not, or print the page of a rule
    Explain(explain::Arguments),
    /// Run as a language server on stdin and stdout
    Server {
        /// Accepted since some clients add it; there is no other transport
        #[arg(long, hide = true)]
        stdio: bool,
    },
    /// Print warplock.cuh, a header of locks and waits that are safe on every target
    Header,
    /// Show the CUDA toolkit in use, or install one
    Toolkit(toolkit::Arguments),
    #[command(name = crate::gpu::WORKER_COMMAND, hide = true)]
    GpuWorker { device: u16 },
    #[command(hide = true)]
    JitWorker,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

/// How a command ended, best first. The numbers are the exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    Clean = 0,
    /// Findings, or a run that hung or faulted.
    Findings = 1,
    /// The tool could not do all of its job.
    Incomplete = 2,
    /// A simulated run showed neither an end nor a hang.
    Inconclusive = 3,
}

/// An error is printed and ends the command as [`Status::Incomplete`].
type Outcome<T = Status> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    // Without it, an interrupted run only leaves a temporary folder behind.
    let _ = signals::clean_up_on_them();
    let outcome = match cli.command {
        Command::Check(arguments) => check::execute(&arguments, &cli.toolkit),
        Command::Run(arguments) => run::execute(&arguments, &cli.toolkit),
        Command::Explain(arguments) => explain::execute(&arguments, &cli.toolkit),
        Command::Server { .. } => {
            crate::server::serve(Arc::new(move |compiler| cli.toolkit.find_or(compiler)))
                .map(|was_asked_to_end| if was_asked_to_end { Status::Clean } else { Status::Findings })
        }
        Command::Header => print(crate::explain::HEADER).map(|()| Status::Clean),
        Command::GpuWorker { device } => crate::gpu::serve(device),
        Command::JitWorker => jit::serve(&cli.toolkit),
        Command::Toolkit(arguments) => toolkit::execute(&arguments, &cli.toolkit),
        Command::Completions { shell } => print_completions(shell),
    };
    let status = outcome.unwrap_or_else(|error| {
        tell(&format!("error: {error}"));
        Status::Incomplete
    });
    ExitCode::from(status as u8)
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("write a number of seconds from 0.001 to 86400")
}

fn print_completions(shell: clap_complete::Shell) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "warplock", &mut script);
    print(&String::from_utf8(script)?)?;
    Ok(Status::Clean)
}

fn has_colour() -> bool {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    !is_set("NO_COLOR") && (io::stdout().is_terminal() || is_set("CLICOLOR_FORCE"))
}

/// The columns that text on stdout is wrapped to.
fn width() -> usize {
    terminal_size::terminal_size_of(io::stdout()).map_or(100, |(width, _)| width.0.clamp(40, 120).into())
}

/// Writes results to stdout. A reader that has seen enough, such as `head`, is no error.
fn print(text: &str) -> Outcome<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot write the results: {error}").into())
        }
        _ => Ok(()),
    }
}

/// Writes progress or trouble to stderr. Lines after the first are a tool's, quoting the user's code:
/// the margin keeps a CI runner from taking one for a command.
fn tell(message: &str) {
    // There is nowhere left to report a failure of this.
    let _ = writeln!(io::stderr(), "{}", printable(message).replace('\n', "\n  | "));
}
