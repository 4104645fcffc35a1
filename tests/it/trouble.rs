//! A compiler, a disk or a cache that fails costs no other file's findings, and leaves nothing behind.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::support::{BINARY, Cuda, FAULTY, Project, Run};

/// A project whose nvcc does `mischief` when it is to build `bad.cu` for the old scheduling. It has first started
/// a child, which holds the pipe `alive` open for as long as it lives.
fn project(mischief: &str) -> Project {
    let (project, real) = (Project::new(Cuda::V12), Cuda::V12.nvcc());
    project.write("bad.cu", FAULTY);
    project.write("good.cu", FAULTY);
    let start_child = "exec 3> alive; sleep 600 & echo started >&3; touch \"$TMPDIR/half-made\"";
    let script = format!(
        "#!/bin/sh\ncase \"$*\" in *bad.cu*compute_60*) {start_child}; {mischief};; esac\nexec '{}' \"$@\"\n",
        real.display()
    );
    project.write("bin/nvcc", script);
    fs::set_permissions(project.path("bin/nvcc"), fs::Permissions::from_mode(0o755)).unwrap();
    symlink(real.with_file_name("nvdisasm"), project.path("bin/nvdisasm")).unwrap();
    fs::create_dir(project.path("tmp")).unwrap();
    Run::of(Command::new("mkfifo").arg(project.path("alive"))).exits(0);
    project
}

/// Runs `check` and, once the mischief has begun, `meanwhile`. Asserts that no process or folder is left.
fn check(project: &Project, options: &str, meanwhile: impl FnOnce(u32)) -> std::process::Output {
    let mut command = Command::new(BINARY);
    project
        .enter(&mut command)
        .env("TMPDIR", project.path("tmp"))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let line = format!("--toolkit bin check --format json bad.cu good.cu {options}");
    let warplock = command.args(line.split_whitespace()).spawn().unwrap();
    let mut alive = BufReader::new(fs::File::open(project.path("alive")).unwrap());
    alive.read_line(&mut String::new()).unwrap();
    meanwhile(warplock.id());
    let output = warplock.wait_with_output().unwrap();
    let (sender, closed) = std::sync::mpsc::channel();
    std::thread::spawn(move || sender.send(alive.read_to_end(&mut Vec::new())));
    assert!(closed.recv_timeout(Duration::from_secs(60)).is_ok(), "a child of the compiler lives on");
    assert_eq!(fs::read_dir(project.path("tmp")).unwrap().count(), 0);
    output
}

#[test]
fn a_compiler_that_breaks_down_is_not_taken_for_a_target_that_does_not_build() {
    for (mischief, options, told) in [
        ("wait", "--tool-timeout 20", "was stopped after 20 s"),
        ("kill -SEGV $$", "", "SIGSEGV"),
        ("echo Killed >&2; exit 137", "", "Killed"),
        ("echo 'cc1plus: fatal error: No space left on device' >&2; exit 1", "", "No space left"),
    ] {
        let project = project(mischief);
        let run = Run::from(check(&project, options, |_| {})).exits(2).tells(told);
        assert_eq!(run.inputs(), ["bad.cu partial", "good.cu analyzed"]);
        assert_eq!(run.findings("input"), ["good.cu"]);
    }
}

#[test]
fn a_cancelled_run_leaves_nothing_behind() {
    // SAFETY: the process is our child, and not yet reaped.
    let terminate = |id| assert_eq!(unsafe { libc::kill(id as libc::pid_t, libc::SIGTERM) }, 0);
    assert_eq!(check(&project("wait"), "", terminate).status.signal(), Some(libc::SIGTERM));
}

#[test]
fn a_cache_that_cannot_be_written_changes_nothing() {
    let project = Project::new(Cuda::V12);
    project.write("a.cu", FAULTY);
    // Permissions would not stop root.
    fs::write(project.cache(), "not a folder").unwrap();
    assert_eq!(project.check("a.cu --arch sm_60").exits(1).findings("rule"), ["divergent-lock"]);
}

#[test]
fn with_no_room_for_temporary_files_listings_are_still_checked() {
    let project = Project::new(Cuda::V12);
    project.write("a.cu", FAULTY);
    project.tool("nvcc", "-cubin -arch=sm_60 a.cu");
    project.write("a.sass", project.tool("nvdisasm", "a.cubin"));
    let mut command = project.command();
    command.env("TMPDIR", project.path("a.cu")).args(["check", "--format", "json", "a.cu", "a.sass"]);
    let run = Run::of(&mut command).exits(2).tells("Could not open output file");
    assert_eq!(run.inputs(), ["a.cu failed", "a.sass analyzed"]);
    assert_eq!(run.findings("input"), ["a.sass"]);
    let full = fs::File::create("/dev/full").unwrap();
    Run::of(project.command().args(["check", "a.sass"]).stdout(full))
        .exits(2)
        .tells("cannot write the results");
}
