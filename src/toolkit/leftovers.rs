//! The processes and folders that tools leave when they, or warplock, end before their time.
//!
//! Tools stay in our process group, so that the terminal's signals reach them. What they start is
//! known by a variable that it inherits, which finds it even after its parent has died.

use std::process::{self, Child, Command};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, RwLock};
use std::time::{Duration, Instant, UNIX_EPOCH};
use std::{env, fs, io};

use tempfile::TempDir;

const VARIABLE: &str = "WARPLOCK_TOOL";
const MAX_EXEC_TIME: Duration = Duration::from_secs(1);

/// Begins the names of this process's folders and families. Containers may share a folder and a process id.
static OWNER: LazyLock<String> = LazyLock::new(|| {
    format!("warplock-{}-{:x}-", process::id(), UNIX_EPOCH.elapsed().unwrap_or_default().subsec_nanos())
});

/// Held for reading to make a folder or a process, and for writing to make no more.
static MAKING: RwLock<()> = RwLock::new(());

/// A tool and all that it starts.
pub struct Family(String);

impl Family {
    pub fn start(command: &mut Command) -> io::Result<(Child, Family)> {
        static STARTED: AtomicU64 = AtomicU64::new(0);
        let name = format!("{}{}.", *OWNER, STARTED.fetch_add(1, Ordering::Relaxed));
        let _making = MAKING.read();
        Ok((command.env(VARIABLE, &name).spawn()?, Family(name)))
    }

    pub fn kill(&self) {
        // If `abandon` killed the tool, its death is not to be reported.
        let _making = MAKING.read();
        kill_marked(&self.0);
    }
}

pub fn scratch() -> io::Result<TempDir> {
    let _making = MAKING.read();
    tempfile::Builder::new().prefix(&*OWNER).tempdir()
}

/// For a process that is about to die. Any thread that wants another tool or folder waits for ever.
pub fn abandon() {
    std::mem::forget(MAKING.write());
    kill_marked(&OWNER);
    for entry in fs::read_dir(env::temp_dir()).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(OWNER.as_bytes()) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

/// Looks again until there is none, since one may have forked meanwhile.
fn kill_marked(prefix: &str) {
    let (mark, deadline) = (format!("{VARIABLE}={prefix}"), Instant::now() + MAX_EXEC_TIME);
    let mut killed = Vec::new();
    loop {
        let mut is_settled = true;
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            let id = entry.file_name().to_str().and_then(|name| name.parse::<libc::pid_t>().ok());
            let Some(id) = id.filter(|id| !killed.contains(id)) else { continue };
            let Ok(variables) = fs::read(entry.path().join("environ")) else { continue };
            if variables.split(|&byte| byte == 0).any(|it| it.starts_with(mark.as_bytes())) {
                // SAFETY: `kill` touches no memory, and the process descends from one that we started.
                unsafe { libc::kill(id, libc::SIGKILL) };
                killed.push(id);
                is_settled = false;
            } else if variables.is_empty() && Instant::now() < deadline {
                // A process shows no variables while it starts another program.
                // SAFETY: neither call touches memory.
                let is_kin = unsafe { libc::getpgid(id) == libc::getpgrp() };
                is_settled &= !(is_kin && entry.path().join("exe").exists());
            }
        }
        if is_settled {
            return;
        }
    }
}
