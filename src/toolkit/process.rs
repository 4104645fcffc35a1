//! Runs a tool without a shell, under a time limit.

use std::io::{self, Read, Seek};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use wait_timeout::ChildExt;

#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    #[error("cannot run {tool}: {cause}")]
    Start { tool: String, cause: io::Error },
    #[error("{tool} was stopped after {} s; --tool-timeout allows it longer", limit.as_secs())]
    TimedOut { tool: String, limit: Duration },
    /// `output` is the tool's own message.
    #[error("{tool} failed:\n{output}")]
    Failed { tool: String, output: String },
    #[error("{0}")]
    Unsupported(String),
    #[error("cannot use a temporary file: {0}")]
    Scratch(#[from] io::Error),
}

impl ToolError {
    /// Whether the tool ran, failed, and had `phrase` in its message.
    pub fn says(&self, phrase: &str) -> bool {
        matches!(self, ToolError::Failed { output, .. } if output.contains(phrase))
    }
}

/// Returns what `command` printed to stdout.
pub fn run(command: &mut Command, limit: Duration) -> Result<String, ToolError> {
    let program = Path::new(command.get_program());
    let tool = program.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    // Files never fill up as pipes do, so no thread has to drain them.
    let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
    command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    let mut child = command.spawn().map_err(|cause| ToolError::Start { tool: tool.clone(), cause })?;
    let Some(status) = child.wait_timeout(limit)? else {
        kill_descendants(child.id());
        child.kill()?;
        child.wait()?;
        return Err(ToolError::TimedOut { tool, limit });
    };
    if status.success() {
        return Ok(read_back(stdout)?);
    }
    let output = (read_back(stderr)? + &read_back(stdout)?).trim_end().to_owned();
    Err(ToolError::Failed { tool, output: if output.is_empty() { status.to_string() } else { output } })
}

fn read_back(mut file: std::fs::File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8(bytes)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
}

/// nvcc does its work in child processes. They stay in our process group, so that Ctrl-C reaches them.
#[cfg(target_os = "linux")]
fn kill_descendants(parent: u32) {
    let children = std::fs::read_to_string(format!("/proc/{parent}/task/{parent}/children"));
    for child in children.unwrap_or_default().split_whitespace().filter_map(|id| id.parse::<u32>().ok()) {
        kill_descendants(child);
        // SAFETY: `kill` touches no memory, and the id is that of a process which our child started.
        unsafe { libc::kill(child as libc::pid_t, libc::SIGKILL) };
    }
}

#[cfg(not(target_os = "linux"))]
fn kill_descendants(_parent: u32) {}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_tool_that_overruns_is_stopped() {
        let error = run(Command::new("sleep").arg("600"), Duration::from_millis(20)).unwrap_err();
        assert!(matches!(error, ToolError::TimedOut { .. }), "{error}");
    }

    #[test]
    fn a_failure_carries_the_tools_own_message() {
        let error = run(Command::new("ls").arg("/no/such/folder"), Duration::from_secs(60)).unwrap_err();
        assert!(error.says("/no/such/folder"), "{error}");
    }
}
