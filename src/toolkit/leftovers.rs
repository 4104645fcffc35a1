//! The processes and folders that tools leave when they, or warplock, end before their time.
//!
//! Tools stay in our process group, so that the terminal's signals reach them. What they start is
//! known by a variable that it inherits, which finds it even after its parent has died.

use std::process::{self, Child, Command};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, RwLock};
use std::time::UNIX_EPOCH;
use std::{env, fs, io};

use tempfile::TempDir;

const VARIABLE: &str = "WARPLOCK_TOOL";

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
    let mark = format!("{VARIABLE}={prefix}");
    let marked = |entry: fs::DirEntry| {
        let id: libc::pid_t = entry.file_name().to_str()?.parse().ok()?;
        let variables = fs::read(entry.path().join("environ")).ok()?;
        variables.split(|&byte| byte == 0).any(|it| it.starts_with(mark.as_bytes())).then_some(id)
    };
    let mut killed = Vec::new();
    loop {
        let all = fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(marked);
        let new: Vec<_> = all.filter(|id| !killed.contains(id)).collect();
        if new.is_empty() {
            return;
        }
        for id in new {
            // SAFETY: `kill` touches no memory, and the process descends from one that we started.
            unsafe { libc::kill(id, libc::SIGKILL) };
            killed.push(id);
        }
    }
}
