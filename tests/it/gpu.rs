//! `run --on gpu` against a mock driver, since the machines that run these tests have no card.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use crate::support::{Cuda, Project, Run};

const KERNEL: &str = ".version 8.0\n.target sm_90\n.address_size 64\n\
                      .entry store(.param .u64 to, .param .u32 value) { ret; }\n";
const RUN: &str = "run k.ptx --kernel store --on gpu --grid 1 --block 32 --arg fill:u8:9:6 --arg i32:258";

/// warplock with the mock in place of the driver, and the mock's `settings`.
pub fn with_mock(project: &Project, settings: &[(&str, &str)], line: &str) -> Command {
    static BUILT: OnceLock<()> = OnceLock::new();
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("mock-driver");
    BUILT.get_or_init(|| {
        fs::create_dir_all(&folder).unwrap();
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/mock_driver.c");
        Run::of(
            Command::new("cc").args(["-shared", "-fPIC", "-o"]).arg(folder.join("libcuda.so.1")).arg(source),
        )
        .exits(0);
    });
    let mut command = project.command();
    command.env("LD_LIBRARY_PATH", folder).envs(settings.iter().copied()).args(shlex::split(line).unwrap());
    command
}

fn project() -> Project {
    let project = Project::new(Cuda::None);
    project.write("k.ptx", KERNEL);
    project
}

fn run(settings: &[(&str, &str)], options: &str) -> Run {
    Run::of(&mut with_mock(&project(), settings, &format!("{RUN} {options}")))
}

#[test]
fn a_finished_run_dumps_its_buffer_and_keeps_the_kernels_output_off_stdout() {
    let project = project();
    let run = Run::of(&mut with_mock(
        &project,
        &[("MOCK_STORES", "1")],
        &format!("{RUN} --dump 0=out --device 1 --format json"),
    ));
    let report = run.exits(0).tells("launched by").json();
    assert_eq!((&report["outcome"], &report["card"]), (&"finished".into(), &"Mock 1".into()));
    assert_eq!(fs::read(project.path("out")).unwrap(), [2, 1, 0, 0, 9, 9]);
}

#[test]
fn clusters_and_cooperative_grids_reach_the_driver() {
    run(&[], "--cooperative").exits(0).tells("launched cooperatively");
    let line = RUN.replace("--grid 1", "--grid 4,3 --cluster 2,3 --cooperative");
    Run::of(&mut with_mock(&project(), &[], &line))
        .exits(0)
        .tells("attribute 4 is 2,3,1\nattribute 2 is 1,0,0");
    run(&[], "--cluster 2").exits(2).tells("a grid of 1 is not a whole number of clusters of 2");
}

#[test]
fn a_run_that_does_not_finish_says_why() {
    run(&[("MOCK_HANG_ABOVE", "0")], "--timeout 0.05")
        .exits(1)
        .prints("hang: store with 1 block of 32 threads");
    run(&[("MOCK_FAULT", "700")], "").exits(1).prints("fault: ").prints("CUDA_ERROR_ILLEGAL_ADDRESS");
}

#[test]
fn driver_errors_are_given_by_name() {
    run(&[("MOCK_INIT", "100")], "").exits(2).tells("no GPU").tells("CUDA_ERROR_NO_DEVICE");
    run(&[("MOCK_LOAD", "209")], "").exits(2).tells("no image for this card").tells("NO_BINARY_FOR_GPU");
    run(&[("MOCK_LOAD", "222")], "").exits(2).tells("the driver, for CUDA 11.4, is older than the toolkit");
    run(&[("MOCK_CRASH", "1")], "").exits(2).tells("crashed");
    run(&[], "--device 2").exits(2).tells("there is no device 2");
}

#[test]
fn a_card_that_a_hang_may_freeze_needs_a_flag() {
    for (setting, reason) in
        [(("MOCK_DISPLAY", "1"), "drives a display"), (("MOCK_PREEMPTS", "0"), "too old")]
    {
        assert!(!run(&[setting], "").exits(2).tells(reason).stderr.contains("launched"));
        run(&[setting], "--force-gpu").exits(0);
    }
}

#[test]
fn a_launch_that_does_not_fit_is_refused() {
    run(&[], "--arg i32:1").exits(2).tells("takes 2 arguments, of 8, 4 bytes");
    run(&[], "--dump 1=out").exits(2).tells("not a buffer");
    run(&[], "--arch sm_120").exits(2).tells("cannot run code for sm_120");
    Run::of(&mut with_mock(&project(), &[], &RUN.replace("store", "load"))).exits(2).tells("it has store");
}

/// Kills warplock once `started` is on its stderr, and returns when nothing holds that pipe open.
fn kill_and_outwait(mut command: Command, started: &str) {
    let mut parent = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut stderr = BufReader::new(parent.stderr.take().unwrap());
    assert!(stderr.by_ref().lines().any(|line| line.unwrap().contains(started)));
    parent.kill().unwrap();
    parent.wait().unwrap();
    let (sender, ended) = std::sync::mpsc::channel();
    std::thread::spawn(move || sender.send(stderr.read_to_end(&mut Vec::new())));
    assert!(ended.recv_timeout(std::time::Duration::from_secs(60)).is_ok(), "a child outlived warplock");
}

#[test]
fn a_killed_parent_leaves_no_process() {
    let project = project();
    kill_and_outwait(
        with_mock(&project, &[("MOCK_HANG_ABOVE", "0")], &format!("{RUN} --timeout 120")),
        "launched",
    );
}

/// Its `main` never calls CUDA, which the mock could not serve.
const PROGRAM: &str = r#"
#include <cstdio>
#include <cstdlib>
#include <unistd.h>
__global__ void count(int* lock, volatile int* total) {
  while (atomicCAS(lock, 0, 1) != 0) {}
  __threadfence();
  ++*total;
  __threadfence();
  atomicExch(lock, 0);
}
int main(int argc, char** argv) {
  std::fprintf(stderr, "sees card %s\n", std::getenv("CUDA_VISIBLE_DEVICES"));
  if (argc > 1) return std::atoi(argv[1]);
  fork();
  sleep(120);
}
"#;

#[test]
fn a_program_runs_on_the_chosen_card_and_its_hang_is_related_to_the_findings() {
    for cuda in [Cuda::V12, Cuda::V13] {
        let project = Project::new(cuda);
        project.write("main.cu", PROGRAM);
        let line = "run main.cu --on gpu --arch sm_60 --device 1 --timeout 1";
        (Run::of(&mut with_mock(&project, &[("CUDA_VISIBLE_DEVICES", "5,3")], line)).exits(1))
            .tells("sees card 3")
            .prints("hang: the program, built for compute_60:sm_90")
            .prints("main.cu:6: divergent-lock");
    }
}

#[test]
fn a_program_ends_with_its_status_or_with_warplock() {
    let project = Project::new(Cuda::V12);
    project.write("main.cu", PROGRAM);
    let failing = Run::of(&mut with_mock(&project, &[], "run main.cu --on gpu --program-arg 3"));
    failing.exits(1).prints("fault: ").prints("exit status: 3");
    kill_and_outwait(with_mock(&project, &[], "run main.cu --on gpu --timeout 120"), "sees card");
}
