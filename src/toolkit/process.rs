//! Runs a tool without a shell, under a time limit.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use wait_timeout::ChildExt;

use super::flags::FlagsError;
use super::leftovers::Family;
use crate::ir::Arch;

const STOP_INTERVAL: Duration = Duration::from_millis(20);
/// In lower case, what compilers say when they or the machine broke down, whatever the code.
const BREAKDOWNS: [&str; 11] = [
    "died due to",
    "internal compiler error",
    "internal error",
    "no space left",
    "quota exceeded",
    "error while writing",
    "when writing output",
    "could not open output",
    "out of memory",
    "cannot allocate memory",
    "memory allocation",
];

#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    #[error("cannot run {tool}: {cause}")]
    Start { tool: String, cause: io::Error },
    #[error("{tool} was stopped after {} s; --tool-timeout allows it longer", limit.as_secs())]
    TimedOut { tool: String, limit: Duration },
    #[error("the check was cancelled")]
    Stopped,
    /// `output` is the tool's own message.
    #[error("{tool} failed:\n{output}")]
    Failed { tool: String, output: String },
    /// Unlike a failure, this says nothing about the tool's input.
    #[error("{tool} broke down ({status}){}{output}", if output.is_empty() { "" } else { ":\n" })]
    BrokeDown { tool: String, status: ExitStatus, output: String },
    #[error(
        "{tool} is neither in {} nor on PATH; install CUDA's cuda-{tool} package, or run `warplock toolkit install`",
        bin.display()
    )]
    Missing { tool: &'static str, bin: PathBuf },
    #[error("CUDA {version} does not know sm_{arch}; {remedy}")]
    UnknownArch { version: String, arch: Arch, remedy: &'static str },
    #[error("cuobjdump extracted nothing from it")]
    NothingExtracted,
    #[error("nvcc does not build in the steps that warplock knows")]
    NoSuchStep,
    #[error(transparent)]
    Flags(#[from] FlagsError),
    #[error("cannot use a temporary file: {0}")]
    Scratch(#[from] io::Error),
}

impl ToolError {
    /// Whether the tool ran, failed, and had `phrase` in its message.
    pub fn says(&self, phrase: &str) -> bool {
        matches!(self, ToolError::Failed { output, .. } if output.contains(phrase))
    }
}

/// Tells work that its result is no longer wanted.
#[derive(Clone, Debug, Default)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    pub fn raise(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn is_raised(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// What ends a run of a tool early.
#[derive(Clone, Debug)]
pub struct Limit {
    pub time: Duration,
    pub(super) stop: Option<Stop>,
}

impl Limit {
    pub const fn of(time: Duration) -> Limit {
        Limit { time, stop: None }
    }

    pub fn is_stopped(&self) -> bool {
        self.stop.as_ref().is_some_and(Stop::is_raised)
    }

    /// None if the limit comes first.
    fn wait_for(&self, child: &mut Child) -> io::Result<Option<ExitStatus>> {
        let deadline = Instant::now() + self.time;
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            let status = child.wait_timeout(left.min(STOP_INTERVAL))?;
            if status.is_some() || left.is_zero() || self.is_stopped() {
                return Ok(status);
            }
        }
    }
}

pub struct Printed {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// Returns the text that `command` printed to stdout.
pub fn run(command: &mut Command, limit: &Limit) -> Result<String, ToolError> {
    // A listing may be large, and is not copied if it is valid.
    let text = String::from_utf8(capture(command, limit)?.stdout);
    Ok(text.unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
}

/// A path as a tool printed it, which need not be text.
pub fn printed_path(bytes: &[u8]) -> PathBuf {
    #[cfg(unix)]
    return <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into();
    #[cfg(not(unix))]
    return String::from_utf8_lossy(bytes).into_owned().into();
}

pub fn capture(command: &mut Command, limit: &Limit) -> Result<Printed, ToolError> {
    if limit.is_stopped() {
        return Err(ToolError::Stopped);
    }
    let program = Path::new(command.get_program());
    let tool = program.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    // Files never fill up as pipes do, so no thread has to drain them.
    let (stdout, stderr) = (unnamed_file()?, unnamed_file()?);
    command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    let (mut child, family) =
        Family::start(command).map_err(|cause| ToolError::Start { tool: tool.clone(), cause })?;
    let Some(status) = limit.wait_for(&mut child)? else {
        family.kill();
        child.kill()?;
        child.wait()?;
        return Err(if limit.is_stopped() {
            ToolError::Stopped
        } else {
            ToolError::TimedOut { tool, limit: limit.time }
        });
    };
    let (stdout, stderr) = (read_back(stdout)?, read_back(stderr)?);
    if status.success() {
        return Ok(Printed { stdout, stderr });
    }
    let output = String::from_utf8_lossy(&[stderr, stdout].concat()).trim_end().to_owned();
    if has_broken_down(status, &output) {
        family.kill();
        return Err(ToolError::BrokeDown { tool, status, output });
    }
    Err(ToolError::Failed { tool, output })
}

fn has_broken_down(status: ExitStatus, output: &str) -> bool {
    // nvcc runs its parts through a shell, which gives 128 plus the signal. An indented line quotes the source.
    let was_signalled = status.code().is_none_or(|code| (129..=192).contains(&code));
    let mut own_lines = output.lines().filter(|line| !line.starts_with(' ')).map(str::to_ascii_lowercase);
    was_signalled || output.is_empty() || own_lines.any(|line| BREAKDOWNS.iter().any(|it| line.contains(it)))
}

/// In memory, or a full disk would cut a listing short and swallow the message that says so.
#[cfg(target_os = "linux")]
fn unnamed_file() -> io::Result<File> {
    // SAFETY: the name is a C string, and a descriptor that comes back is ours alone.
    match unsafe { libc::memfd_create(c"output".as_ptr(), libc::MFD_CLOEXEC) } {
        -1 => tempfile::tempfile(),
        descriptor => Ok(unsafe { std::os::fd::FromRawFd::from_raw_fd(descriptor) }),
    }
}

#[cfg(not(target_os = "linux"))]
use tempfile::tempfile as unnamed_file;

fn read_back(mut file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_tool_that_overruns_is_stopped() {
        let error = run(Command::new("sleep").arg("600"), &Limit::of(Duration::from_millis(20))).unwrap_err();
        assert!(matches!(error, ToolError::TimedOut { .. }), "{error}");
    }

    #[test]
    fn a_failure_carries_the_tools_own_message() {
        let error =
            run(Command::new("ls").arg("/no/such/folder"), &Limit::of(Duration::from_secs(60))).unwrap_err();
        assert!(error.says("/no/such/folder"), "{error}");
    }
}
