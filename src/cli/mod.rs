//! The command line: the only place that prints or exits.

mod check;
mod progress;
mod toolkit;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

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
    /// Show the CUDA toolkit in use, or install one
    Toolkit(toolkit::Arguments),
}

/// How a command ended, best first. The numbers are the exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    Clean = 0,
    /// Findings, or a run that did not finish.
    Findings = 1,
    /// The tool could not do all of its job.
    Incomplete = 2,
}

/// An error is printed and ends the command as [`Status::Incomplete`].
type Outcome<T = Status> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = match cli.command {
        Command::Check(arguments) => check::execute(&arguments, &cli.toolkit),
        Command::Toolkit(arguments) => toolkit::execute(&arguments, &cli.toolkit),
    };
    let status = outcome.unwrap_or_else(|error| {
        tell(&format!("error: {error}"));
        Status::Incomplete
    });
    ExitCode::from(status as u8)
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

/// Writes a line of progress or trouble to stderr.
fn tell(line: &str) {
    // There is nowhere left to report a failure of this.
    let _ = writeln!(io::stderr(), "{line}");
}
