//! Wall time and memory of a command.

use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

const RUNS: usize = 7;

pub struct Cost {
    pub seconds: f64,
    /// The peak of the process itself, without its children.
    pub mebibytes: f64,
}

/// The command may report findings, but must do all of its job.
pub fn measure(command: &mut Command) -> Cost {
    measure_into(command, Stdio::null(), &[0, 1])
}

pub fn measure_into(command: &mut Command, stdout: Stdio, allowed: &[i32]) -> Cost {
    let (start, has_ended) = (Instant::now(), AtomicBool::new(false));
    let mut child = command.stdout(stdout).stderr(Stdio::null()).spawn().unwrap();
    let status_file = format!("/proc/{}/status", child.id());
    let peak = || -> Option<f64> {
        let status = std::fs::read_to_string(&status_file).ok()?;
        status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()
    };
    std::thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let mut kibibytes = 0.0;
            while !has_ended.load(Ordering::Relaxed) {
                kibibytes = peak().unwrap_or(kibibytes);
                std::thread::sleep(Duration::from_millis(10));
            }
            kibibytes
        });
        let (status, seconds) = (child.wait().unwrap(), start.elapsed().as_secs_f64());
        has_ended.store(true, Ordering::Relaxed);
        assert!(status.code().is_some_and(|code| allowed.contains(&code)), "{command:?}: {status}");
        Cost { seconds, mebibytes: watcher.join().unwrap() / 1024.0 }
    })
}

/// The medians of two measurements, which take turns so that both meet the same noise.
pub fn median(first: impl Fn() -> f64, second: impl Fn() -> f64) -> (f64, f64) {
    let (mut firsts, mut seconds): (Vec<_>, Vec<_>) = (0..RUNS).map(|_| (first(), second())).unzip();
    firsts.sort_by(f64::total_cmp);
    seconds.sort_by(f64::total_cmp);
    (firsts[RUNS / 2], seconds[RUNS / 2])
}

pub fn compare(what: &str, limit: f64, (ours, theirs): (f64, f64)) {
    println!("{what}: {ours:.3} / {theirs:.3} = {:.2} (at most {limit})", ours / theirs);
}

/// Children inherit this.
pub fn keep_to_cores(count: usize) {
    // SAFETY: an all-zero `cpu_set_t` is the empty set, and the call only reads it.
    let result = unsafe {
        let mut cores: libc::cpu_set_t = std::mem::zeroed();
        (0..count).for_each(|core| libc::CPU_SET(core, &mut cores));
        libc::sched_setaffinity(0, size_of_val(&cores), &cores)
    };
    assert_eq!(result, 0, "cannot keep to the first {count} cores");
}
