//! `--changed-since` leaves out only what surely has not changed.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::support::{Cuda, FAULTY, Project, Run, sound};

fn git(project: &Project, line: &str) {
    let mut command = Command::new("git");
    project.enter(&mut command).env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
    command.args(["-c", "user.name=test", "-c", "user.email=test@example.invalid"]);
    Run::of(command.args(["-c", "protocol.file.allow=always"]).args(line.split(' '))).exits(0);
}

fn commit(project: &Project) {
    git(project, "add -A");
    git(project, "commit -q -m change");
}

/// `a.cu` includes `kernel.cuh`, which is faulty in the folder `bad` and sound in `good`. `build` is ignored.
fn repository() -> Project {
    let project = Project::new(Cuda::V12);
    project.write("a.cu", "#include <kernel.cuh>");
    project.write("good/kernel.cuh", sound());
    project.write("bad/kernel.cuh", FAULTY);
    project.write(".gitignore", "build/\n");
    git(&project, "init -q");
    project
}

fn check(project: &Project, options: &str) -> Run {
    project.check(&format!("a.cu --changed-since HEAD --arch sm_60 {options}"))
}

#[track_caller]
fn assert_left_out(project: &Project, options: &str) {
    assert_eq!(check(project, options).exits(0).inputs(), [""; 0]);
}

#[test]
fn a_deleted_header_uncovers_another() {
    let project = repository();
    project.write("unrelated.h", "");
    commit(&project);
    fs::remove_file(project.path("unrelated.h")).unwrap();
    assert_left_out(&project, "-- -Igood -Ibad");
    fs::remove_file(project.path("good/kernel.cuh")).unwrap();
    check(&project, "-- -Igood -Ibad").exits(1);
}

#[test]
fn a_response_file_counts_whichever_tool_reads_it() {
    for options in ["-- --options-file flags.rsp", "-- -Xcompiler @flags.rsp"] {
        let project = repository();
        project.write("flags.rsp", "-Igood");
        commit(&project);
        assert_left_out(&project, options);
        project.write("flags.rsp", "-Ibad");
        check(&project, options).exits(1);
    }
}

#[test]
fn a_header_that_git_does_not_watch_may_have_changed() {
    let project = repository();
    commit(&project);
    project.write("build/kernel.cuh", FAULTY);
    check(&project, "-- -Ibuild").exits(1);
    git(&project, "update-index --assume-unchanged good/kernel.cuh");
    project.write("good/kernel.cuh", FAULTY);
    check(&project, "-- -Igood").exits(1);
}

#[test]
fn a_changed_compile_database_counts_in_the_repository_or_out() {
    for place in ["compile_commands.json", "build/compile_commands.json"] {
        let project = repository();
        let write = |folder: &str| {
            let command = format!("nvcc -I{folder} -c a.cu");
            let entry = json!({ "directory": project.path(""), "file": "a.cu", "command": command });
            project.write(place, json!([entry]).to_string());
        };
        write("good");
        commit(&project);
        project.write("README.md", "Prose changes no build.");
        assert_left_out(&project, "");
        write("bad");
        check(&project, "").exits(1);
    }
}

#[test]
fn a_finding_that_left_the_baseline_is_reported() {
    let project = repository();
    project.check("a.cu --arch sm_90 --write-baseline none.json -- -Ibad").exits(0);
    project.check("a.cu --arch sm_60 --write-baseline known.json -- -Ibad").exits(0);
    commit(&project);
    assert_left_out(&project, "--baseline known.json -- -Ibad");
    fs::copy(project.path("none.json"), project.path("known.json")).unwrap();
    check(&project, "--baseline known.json -- -Ibad").exits(1);
}

#[test]
fn a_submodule_counts_even_if_git_is_told_to_ignore_it() {
    let project = repository();
    project.write("../library/kernel.cuh", sound());
    for line in ["init -q", "add -A", "commit -q -m library"] {
        git(&project, &format!("-C ../library {line}"));
    }
    git(&project, "submodule add -q ../library library");
    git(&project, "config -f .gitmodules submodule.library.ignore all");
    commit(&project);
    assert_left_out(&project, "-- -Ilibrary");
    project.write("library/kernel.cuh", FAULTY);
    check(&project, "-- -Ilibrary").exits(1);
}

#[test]
fn a_header_that_is_checked_alone_follows_what_it_includes() {
    let project = repository();
    fs::remove_file(project.path("a.cu")).unwrap();
    project.write("choice.h", "");
    project.write("alone.cuh", format!("#include \"choice.h\"\n#ifdef CHOSEN\n{FAULTY}#endif"));
    commit(&project);
    project.write("choice.h", "#define CHOSEN");
    assert_eq!(project.check("--changed-since HEAD --arch sm_60").exits(1).findings("input"), ["alone.cuh"]);
}
