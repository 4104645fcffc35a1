//! Runs kernels on a card. The driver is loaded only in a child process, because leaving a process
//! is the one way to stop a kernel that spins without resetting the card.

mod driver;
mod protocol;
mod worker;

use std::ffi::OsString;
use std::io::{self, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{env, fmt, thread};

use serde::{Deserialize, Serialize};

use crate::ir::{Arch, Target};
use crate::launch::{BufferIndex, Outcome, Setup, Shape};
use protocol::{Reply, Request};
pub use worker::serve;

/// The hidden subcommand that must lead to [`serve`], with the device's number as its argument.
pub const WORKER_COMMAND: &str = "gpu-worker";

/// How long the driver may take over everything but the kernel: starting, compiling PTX, copying.
const DRIVER_ALLOWANCE: Duration = Duration::from_secs(120);

/// Which card to use.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct CardChoice {
    /// The card to use, counted among those that CUDA_VISIBLE_DEVICES leaves
    #[arg(long, value_name = "NUMBER", default_value_t = 0)]
    pub device: u16,
    /// Use a card that drives a display or cannot preempt a kernel, though a hang may freeze it
    #[arg(long)]
    pub force_gpu: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Card {
    pub name: String,
    /// The compute capability, as in `sm_90`.
    capability: u16,
    /// The driver puts a time limit on kernels only where a display needs the card.
    drives_display: bool,
    can_preempt: bool,
}

#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize)]
pub enum GpuError {
    #[error("no GPU: {0}")]
    Absent(String),
    #[error("{0}")]
    Failed(String),
}

/// One launch of one kernel.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    /// As the linker sees it.
    pub kernel: String,
    pub shape: Shape,
    pub setup: Setup,
    pub timeout: Duration,
    /// The buffers to bring back if the kernel finishes.
    pub dumps: Vec<BufferIndex>,
    /// The word to read while the kernel still spins.
    pub watch: Option<Watch>,
}

/// A word of global memory, by its byte offset.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Watch {
    InBuffer(BufferIndex, u64),
    InVariable(String, u64),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    /// `Hang` means only that the deadline passed.
    pub outcome: Outcome,
    /// What the driver called a fault, or how a program ended.
    pub detail: Option<String>,
    pub elapsed: Duration,
    pub watched: Option<u32>,
    /// In the order of [`Job::dumps`].
    #[serde(skip)]
    pub dumps: Vec<Vec<u8>>,
}

/// A card that is safe to hang, or that the user insisted on.
pub struct Gpu {
    choice: CardChoice,
    card: Card,
    /// Kept for as long as its kernels finish, since a new context takes about half a second.
    worker: Option<Worker>,
}

impl Gpu {
    pub fn open(choice: CardChoice) -> Result<Gpu, GpuError> {
        let (worker, card) = Worker::start(choice.device)?;
        if let Some(risk) = card.risk().filter(|_| !choice.force_gpu) {
            return Err(GpuError::Failed(format!(
                "{card} {risk}, so a hanging kernel may freeze it; \
                 choose another card with --device, or pass --force-gpu"
            )));
        }
        Ok(Gpu { choice, card, worker: Some(worker) })
    }

    /// The options of `warplock run` that choose this card.
    pub fn options(&self) -> Vec<String> {
        let CardChoice { device, force_gpu } = self.choice;
        let device = (device > 0).then(|| format!("--device={device}"));
        device.into_iter().chain(force_gpu.then(|| "--force-gpu".to_owned())).collect()
    }

    pub fn card(&self) -> &Card {
        &self.card
    }

    /// Lets the driver make a context while the caller builds the kernel. A failure shows in the next run.
    pub fn prepare(&mut self) {
        self.worker = self.worker.take().or_else(|| Worker::spawn(self.choice.device).ok());
        if let Some(worker) = &mut self.worker {
            let _ = protocol::send(&mut worker.requests, &Request::Prepare, &[[]; 0]);
        }
    }

    /// `image` is a cubin, a fatbin or PTX.
    pub fn run(&mut self, image: &[u8], job: &Job) -> Result<Run, GpuError> {
        self.ask(&Request::Kernel(Box::new(job.clone())), &[image], job.timeout)
    }

    /// Runs an executable that sees only this card. What it prints goes to stderr.
    pub fn run_program(
        &mut self,
        path: &Path,
        arguments: &[OsString],
        timeout: Duration,
    ) -> Result<Run, GpuError> {
        let request = Request::Program { path: path.into(), arguments: arguments.to_vec(), timeout };
        let run = self.ask(&request, &[], timeout);
        // Whatever the program left running goes with the worker's process group.
        self.worker = None;
        run
    }

    fn ask(&mut self, request: &Request, blobs: &[&[u8]], timeout: Duration) -> Result<Run, GpuError> {
        let mut worker = match self.worker.take() {
            Some(worker) => worker,
            None => Worker::start(self.choice.device)?.0,
        };
        // If the worker has left, its last reply says why.
        let _ = protocol::send(&mut worker.requests, request, blobs);
        let run = loop {
            if let (Reply::Ran(run), dumps) = worker.reply(timeout.saturating_add(DRIVER_ALLOWANCE))? {
                break Run { dumps, ..run };
            }
        };
        self.worker = (run.outcome == Outcome::Finished).then_some(worker);
        Ok(run)
    }
}

impl Card {
    pub fn arch(&self) -> Arch {
        Arch::new(self.capability)
    }

    /// Whether the card executes machine code built for `arch`.
    pub fn runs(&self, arch: Arch) -> bool {
        let same_family = arch.number / 10 == self.capability / 10 && arch.number <= self.capability;
        if arch.suffix == Some('a') { arch.number == self.capability } else { same_family }
    }

    /// What to build for this card so that it schedules as `target` does. Code of a pre-Volta
    /// virtual architecture keeps the old scheduling on any card.
    pub fn stand_in_for(&self, target: Target) -> Target {
        if self.runs(target.real) {
            target
        } else if target.has_old_scheduling() && target.virtual_arch.number <= self.capability {
            Target { real: self.arch(), virtual_arch: target.virtual_arch }
        } else {
            self.arch().into()
        }
    }

    fn risk(&self) -> Option<&'static str> {
        let display = self.drives_display.then_some("drives a display");
        display.or((!self.can_preempt).then_some("is too old to preempt a kernel"))
    }
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (sm_{})", self.name, self.capability)
    }
}

/// What the run did, to follow its subject in a sentence.
impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.elapsed.as_secs_f64();
        match self.outcome {
            Outcome::Finished if seconds < 1.0 => write!(f, "finished in {:.1} ms", seconds * 1e3)?,
            Outcome::Finished => write!(f, "finished in {seconds:.1} s")?,
            Outcome::Hang => write!(f, "was still running after {seconds:.1} s")?,
            Outcome::Fault | Outcome::Inconclusive => write!(f, "failed")?,
        }
        self.detail.as_ref().map_or(Ok(()), |detail| write!(f, " ({detail})"))
    }
}

/// The child, which leads a process group of its own. It ends that group when `requests` closes,
/// which happens however this process dies.
struct Worker {
    child: Child,
    requests: ChildStdin,
    replies: Receiver<(Reply, Vec<Vec<u8>>)>,
    stopped: bool,
}

impl Worker {
    fn start(device: u16) -> Result<(Worker, Card), GpuError> {
        let mut worker = Worker::spawn(device)
            .map_err(|error| GpuError::Failed(format!("cannot start the GPU process: {error}")))?;
        match worker.reply(DRIVER_ALLOWANCE)?.0 {
            Reply::Ready(card) => Ok((worker, card)),
            _ => Err(worker.died()),
        }
    }

    fn spawn(device: u16) -> io::Result<Worker> {
        let mut child = Command::new(env::current_exe()?)
            .args([WORKER_COMMAND, &device.to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0)
            .spawn()?;
        let requests = child.stdin.take().expect("stdin is piped");
        let mut output = BufReader::new(child.stdout.take().expect("stdout is piped"));
        let (sender, replies) = mpsc::channel();
        thread::spawn(
            move || {
                while protocol::receive(&mut output).is_ok_and(|reply| sender.send(reply).is_ok()) {}
            },
        );
        Ok(Worker { child, requests, replies, stopped: false })
    }

    fn reply(&mut self, limit: Duration) -> Result<(Reply, Vec<Vec<u8>>), GpuError> {
        match self.replies.recv_timeout(limit) {
            Ok((Reply::Failed(error), _)) => Err(error),
            Ok(reply) => Ok(reply),
            Err(RecvTimeoutError::Disconnected) => Err(self.died()),
            Err(RecvTimeoutError::Timeout) => {
                Err(GpuError::Failed(format!("the CUDA driver did not answer in {} s", limit.as_secs())))
            }
        }
    }

    fn died(&mut self) -> GpuError {
        let status = self.stop().map_or_else(|error| error.to_string(), |status| status.to_string());
        GpuError::Failed(format!("the process that talks to the CUDA driver crashed ({status})"))
    }

    /// Returns once the process is gone, and with it the context and its kernel.
    fn stop(&mut self) -> io::Result<std::process::ExitStatus> {
        if !std::mem::replace(&mut self.stopped, true) {
            // SAFETY: the child is not yet reaped, so its id still names the group that it leads.
            unsafe { libc::killpg(self.child.id() as libc::pid_t, libc::SIGKILL) };
        }
        self.child.wait()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stand_in_keeps_the_scheduling_of_the_target() {
        for (capability, target, expected) in [
            (90, "sm_90", "sm_90"),
            (90, "sm_90a", "sm_90a"),
            (86, "sm_80", "sm_80"),
            (90, "sm_60", "compute_60:sm_90"),
            (120, "compute_52:sm_90", "compute_52:sm_120"),
            (86, "sm_90", "sm_86"),
            (61, "sm_60", "sm_60"),
        ] {
            let card = Card { name: String::new(), capability, drives_display: false, can_preempt: true };
            assert_eq!(card.stand_in_for(target.parse().unwrap()).to_string(), expected);
        }
    }
}
