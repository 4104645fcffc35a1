//! The child process. It never outlives its parent, nor a kernel that did not finish.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{env, thread};

use wait_timeout::ChildExt;

use super::driver::{Context, DevicePointer, Driver, Progress};
use super::protocol::{self, Reply, Request};
use super::{GpuError, Job, Run, Watch};
use crate::launch::{BufferIndex, Outcome};

const POLL_INTERVAL: Duration = Duration::from_micros(500);
const WATCH_LIMIT: Duration = Duration::from_millis(200);
const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";

/// Answers the parent's requests on stdin and stdout.
pub fn serve(device: u16) -> ! {
    if let Ok(mut replies) = take_stdout()
        && let Err(error) = answer_requests(device, &mut replies)
    {
        let _ = protocol::send(&mut replies, &Reply::Failed(error), &[[]; 0]);
    }
    leave()
}

/// Keeps stdout for replies, and sends what kernels and programs print to stderr.
fn take_stdout() -> io::Result<File> {
    let replies = io::stdout().as_fd().try_clone_to_owned()?;
    // SAFETY: both descriptors stay open for the life of the process.
    unsafe { libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO) };
    Ok(replies.into())
}

/// Ends this process and all that it started. The driver's exit handlers would wait for the kernel.
fn leave() -> ! {
    // SAFETY: the only group with this process's id is the one that the parent made for it.
    unsafe {
        libc::killpg(libc::getpid(), libc::SIGKILL);
        libc::_exit(0)
    }
}

/// Reads on a thread of its own, so that a dead parent is noticed even while a driver call blocks.
fn requests() -> Receiver<(Request, Vec<Vec<u8>>)> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        while let Ok(request) = protocol::receive(&mut io::stdin().lock()) {
            let _ = sender.send(request);
        }
        leave()
    });
    receiver
}

fn answer_requests(device: u16, replies: &mut File) -> Result<(), GpuError> {
    let mut reply = |reply: Reply, blobs: &[Vec<u8>]| {
        protocol::send(replies, &reply, blobs).map_err(|error| GpuError::Failed(error.to_string()))
    };
    let requests = requests();
    let driver = Driver::open(device)?;
    reply(Reply::Ready(driver.card()?), &[])?;
    let mut context = None;
    for (request, blobs) in requests {
        let mut run = match request {
            Request::Program { path, arguments, timeout } => run_program(device, &path, &arguments, timeout)
                .map_err(|error| GpuError::Failed(format!("cannot run {}: {error}", path.display())))?,
            Request::Kernel(job) => {
                let context =
                    context.get_or_insert_with(|| driver.context()).as_ref().map_err(Clone::clone)?;
                run_kernel(context, &blobs.concat(), &job)?
            }
            Request::Prepare => {
                context.get_or_insert_with(|| driver.context());
                continue;
            }
        };
        let (outcome, dumps) = (run.outcome, std::mem::take(&mut run.dumps));
        reply(Reply::Ran(run), &dumps)?;
        if outcome != Outcome::Finished {
            break;
        }
    }
    Ok(())
}

fn run_kernel(context: &Context, image: &[u8], job: &Job) -> Result<Run, GpuError> {
    let (module, setup) = (context.load(image)?, &job.setup);
    let buffers: Vec<DevicePointer> =
        setup.buffers.iter().map(|region| context.allocate(region.size)).collect::<Result<_, _>>()?;
    let address_of = |buffer: BufferIndex| buffers[buffer.0];
    for (region, &address) in setup.buffers.iter().zip(&buffers) {
        context.write(address, &region.bytes(address_of))?;
    }
    for (symbol, region) in &setup.variables {
        context.write(context.variable(module, symbol)?, &region.bytes(address_of))?;
    }
    let watch = job.watch.as_ref().and_then(|word| match word {
        Watch::InBuffer(buffer, offset) => Some(address_of(*buffer) + offset),
        Watch::InVariable(symbol, offset) => Some(context.variable(module, symbol).ok()? + offset),
    });

    context.launch(module, &job.kernel, job.shape, &setup.parameters.bytes(address_of), &setup.offsets)?;
    let start = Instant::now();
    let end =
        poll(job.timeout, || Some(context.kernel_progress()).filter(|now| !matches!(now, Progress::Running)));
    let mut run =
        Run { outcome: Outcome::Hang, detail: None, elapsed: start.elapsed(), watched: None, dumps: vec![] };
    match end {
        Some(Progress::Done) => {
            context.synchronize()?;
            let dump = |&buffer: &BufferIndex| context.read(address_of(buffer), setup.buffers[buffer.0].size);
            (run.outcome, run.dumps) =
                (Outcome::Finished, job.dumps.iter().map(dump).collect::<Result<_, _>>()?);
            context.release(module, &buffers)?;
        }
        Some(Progress::Faulted(error)) => (run.outcome, run.detail) = (Outcome::Fault, Some(error)),
        Some(Progress::TimedOut) => run.detail = Some("the display's watchdog ended it".to_owned()),
        Some(Progress::Running) | None => {
            let started = watch.and_then(|address| context.start_watch(address).ok());
            run.watched = started.and_then(|()| poll(WATCH_LIMIT, || context.watched()));
        }
    }
    Ok(run)
}

fn poll<T>(limit: Duration, ready: impl Fn() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        // The clock is read first, so that the last look comes after the deadline.
        let is_late = start.elapsed() >= limit;
        match ready() {
            None if !is_late => thread::sleep(POLL_INTERVAL),
            result => return result,
        }
    }
}

fn run_program(device: u16, path: &OsStr, arguments: &[OsString], timeout: Duration) -> io::Result<Run> {
    let visible = env::var(VISIBLE_DEVICES).ok();
    let listed = visible.as_deref().and_then(|list| list.split(',').nth(device.into()));
    let card = listed.map_or_else(|| device.to_string(), str::to_owned);
    let start = Instant::now();
    let mut program =
        Command::new(path).args(arguments).env(VISIBLE_DEVICES, card).stdin(Stdio::null()).spawn()?;
    let (outcome, detail) = match program.wait_timeout(timeout)? {
        Some(status) if status.success() => (Outcome::Finished, None),
        Some(status) => (Outcome::Fault, Some(status.to_string())),
        None => (Outcome::Hang, None),
    };
    let elapsed = start.elapsed();
    // Reaping it here means that the card is free by the time the parent reports.
    program.kill()?;
    program.wait()?;
    Ok(Run { outcome, detail, elapsed, watched: None, dumps: Vec::new() })
}
