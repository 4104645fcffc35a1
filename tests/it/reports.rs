//! The report formats and the exit status.

use std::process::Stdio;

use crate::support::{Cuda, FAULTY, Project, Run, fixture, items};

fn faulty_project() -> Project {
    let project = Project::new(Cuda::V12);
    project.write("my lock.cu", FAULTY);
    project
}

#[test]
fn a_diagnostic_tells_the_story_on_the_users_lines() {
    let project = Project::new(Cuda::V12);
    project.write("counter.cu", std::fs::read(fixture("examples/counter.cu")).unwrap());
    let mut run = project.warplock("check counter.cu --arch sm_52,sm_60,sm_90").exits(1);
    for phrase in [
        "error[divergent-lock]",
        "counter.cu:6",
        "acquire: ",
        "release: ",
        "lock(mutex);",
        "this call leads to",
        "hangs on: sm_52 (Maxwell), sm_60 (Pascal)",
        "not on: sm_90 (Hopper)",
        "ATOM.E.CAS",
        "help: ",
        "1 error in",
    ] {
        run = run.prints(phrase);
    }
    assert!(
        !run.stdout.contains("device_atomic_functions") && !run.stdout.contains('\x1b'),
        "{}",
        run.stdout
    );
}

#[test]
fn one_fault_is_one_diagnostic_across_instantiations_and_includers() {
    let project = Project::new(Cuda::V12);
    project.write("count.cuh", FAULTY.replace("__global__", "template <int N> __global__"));
    for (name, number) in [("a.cu", 1), ("b.cu", 2)] {
        project.write(
            name,
            format!("#include \"count.cuh\"\ntemplate __global__ void count<{number}>(int*, int*);"),
        );
    }
    assert_eq!(project.check(". --arch sm_52,sm_60").findings("rule").len(), 4);
    let run = project.warplock("check . --arch sm_52,sm_60").exits(1).prints("count<1>").prints("count<2>");
    assert_eq!(run.stdout.matches("error[").count(), 1);
}

#[test]
fn waits_that_one_branch_keeps_apart_are_one_diagnostic() {
    let project = Project::new(Cuda::V12);
    let kernel = "__global__ void k(volatile int* turn) {
        if (threadIdx.x == 0) {
            turn[0] = 1;
            while (turn[1] == 0) {}
            turn[2] = 1;
        } else if (threadIdx.x == 1) {
            while (turn[0] == 0) {}
            turn[1] = 1;
            while (turn[2] == 0) {}
        }
    }";
    project.write("a.cu", kernel);
    assert!(project.check("a.cu --arch sm_60").findings("rule").len() > 1);
    project
        .warplock("check a.cu --arch sm_60")
        .exits(1)
        .prints("the same fault shows here")
        .prints("1 error in");
}

#[test]
fn labels_in_two_files_are_both_shown() {
    let project = Project::new(Cuda::V12);
    let acquire = FAULTY.lines().nth(1).unwrap();
    project.write("lock.cuh", format!("__device__ void take(int* lock) {{\n{acquire}\n}}"));
    project.write("a.cu", format!("#include \"lock.cuh\"\n{}", FAULTY.replace(acquire, "take(lock);")));
    project
        .warplock("check a.cu --arch sm_60")
        .exits(1)
        .prints("[lock.cuh:2")
        .prints("[a.cu:")
        .prints("atomicExch(lock, 0);");
}

#[test]
fn notes_are_counted_until_asked_for() {
    let project = faulty_project();
    let hidden = project.warplock("check --arch sm_90").exits(0).prints("1 note hidden");
    assert!(!hidden.stdout.contains("fragile-lock"));
    project.warplock("check --arch sm_90 --notes").exits(0).prints("note[fragile-lock]");
    project.warplock("check --arch sm_90 --fail-on note").exits(1).prints("note[fragile-lock]");
    project.warplock("check --arch sm_60 --fail-on never").exits(0).prints("error[divergent-lock]");
}

#[test]
fn formats_for_tools_name_the_line() {
    let project = faulty_project();
    let report = |format: &str| project.warplock(&format!("check --arch sm_60 --format {format}")).exits(1);
    report("concise").prints("my lock.cu:2: error[divergent-lock]: ");
    report("github").prints("::error file=my lock.cu,line=2,title=warplock (divergent-lock)::");
    let issue = &report("gitlab").json()[0];
    assert_eq!(issue["location"], serde_json::json!({ "path": "my lock.cu", "lines": { "begin": 2 } }));

    let run = &report("sarif").json()["runs"][0];
    let result = &run["results"][0];
    assert_eq!(result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"], "my%20lock.cu");
    assert_eq!(result["partialFingerprints"]["warplock/v1"], issue["fingerprint"]);
    assert!(
        items(&result["relatedLocations"])
            .iter()
            .any(|place| place["physicalLocation"]["region"]["startLine"] == 6)
    );
    assert!(run["tool"]["driver"]["rules"][0]["help"]["text"].is_string());
}

#[test]
fn colour_is_off_with_no_color() {
    let project = faulty_project();
    let mut command = project.command();
    command.args(["check", "--arch", "sm_60"]).env("CLICOLOR_FORCE", "1");
    assert!(Run::of(command.env_remove("NO_COLOR")).stdout.contains('\x1b'));
    assert!(!Run::of(command.env("NO_COLOR", "1")).stdout.contains('\x1b'));
}

#[test]
fn a_closed_pipe_keeps_the_exit_status() {
    let project = faulty_project();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let run =
        Run::of(project.command().args(["check", "--arch", "sm_60"]).stdout(Stdio::from(writer))).exits(1);
    assert_eq!(run.stderr, "");
}

#[test]
fn completions_know_the_options() {
    Project::new(Cuda::None).warplock("completions bash").exits(0).prints("--changed-since");
}
