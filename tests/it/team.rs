//! A real CMake project in a git repository, with the real pre-commit.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{
    BINARY, Cuda, FAULTY, Project, Run, items, path_with, pip_installed, repository, sound,
};

const CMAKE_LISTS: &str = "cmake_minimum_required(VERSION 3.20)
project(tally LANGUAGES CUDA)
add_library(tally OBJECT \"my src/uses.cu\" \"my src/other.cu\" plain.cpp)
set_source_files_properties(plain.cpp PROPERTIES LANGUAGE CUDA)
target_include_directories(tally PRIVATE include)
target_compile_definitions(tally PRIVATE STEP=1)
set_target_properties(tally PROPERTIES CUDA_ARCHITECTURES \"60-real;80\")
";

struct Team {
    project: Project,
    tools: PathBuf,
}

impl Team {
    fn run(&self, line: &str) -> Run {
        let words = shlex::split(line).unwrap();
        let mut path = path_with(&self.tools.join("bin"));
        path = [Path::new(BINARY).parent().unwrap().as_os_str(), &path].join(":".as_ref());
        let mut command = Command::new(&words[0]);
        self.project.enter(&mut command).args(&words[1..]).env("PATH", path).env("PYTHONPATH", &self.tools);
        command.env("CUDA_HOME", Cuda::V12.nvcc()).env("CUDACXX", Cuda::V12.nvcc());
        command.env("PRE_COMMIT_HOME", self.project.path("../pre-commit"));
        command.env("GIT_CONFIG_GLOBAL", self.project.path("../gitconfig")).env("GIT_CONFIG_NOSYSTEM", "1");
        Run::of(&mut command)
    }

    fn commit(&self) -> Run {
        self.run("git add -A").exits(0);
        self.run("git commit -q -m change")
    }

    /// Installs the hook from a repository that holds our own definition of it. That is changed only to
    /// use the binary under test, where it would build one.
    fn install_hook(&self) {
        let hooks = fs::read_to_string(repository(".pre-commit-hooks.yaml")).unwrap();
        self.project
            .write("../hook/.pre-commit-hooks.yaml", hooks.replace("language: python", "language: system"));
        for line in ["init -q", "add -A", "commit -q -m hook", "tag v1"] {
            self.run(&format!("git -C ../hook {line}")).exits(0);
        }
        let url = self.project.path("../hook");
        let config =
            format!("repos:\n- repo: file://{}\n  rev: v1\n  hooks:\n  - id: warplock\n", url.display());
        self.project.write(".pre-commit-config.yaml", config);
        self.run("python3 -m pre_commit install").exits(0);
    }
}

fn new_team() -> Team {
    let team =
        Team { project: Project::new(Cuda::V12), tools: pip_installed(&["cmake", "ninja", "pre-commit"]) };
    for (name, content) in [
        ("../gitconfig", "[user]\nname = test\nemail = test@example.invalid\n"),
        (".gitignore", "build*/\n"),
        ("CMakeLists.txt", CMAKE_LISTS),
        ("include/count.cuh", &header(&sound())),
        ("include/host.h", "#error only host code includes this\n"),
        ("host.cpp", "#error only the host compiler builds this\n"),
        ("plain.cpp", "\n"),
        ("my src/uses.cu", "#include <count.cuh>\n"),
        ("my src/other.cu", "__global__ void other(int* a) { *a = STEP; }\n"),
    ] {
        team.project.write(name, content);
    }
    team.run("git init -q").exits(0);
    team.run("cmake -B build -G Ninja -DCMAKE_EXPORT_COMPILE_COMMANDS=ON").exits(0);
    team.install_hook();
    team
}

/// Compiles only with the project's own flags.
fn header(kernels: &str) -> String {
    kernels.replace("+= 1", "+= STEP")
}

#[test]
fn a_faulty_lock_in_a_header_is_stopped_before_the_commit_and_the_merge() {
    let team = new_team();
    let edit = |kernels: &str| team.project.write("include/count.cuh", header(kernels));
    team.commit().exits(0);
    assert_eq!(team.project.check("--changed-since HEAD").exits(0).inputs(), [""; 0]);

    edit(FAULTY);
    team.commit().exits(1).tells("divergent-lock").tells("include/count.cuh:2");
    assert_eq!(team.project.check("--changed-since HEAD").exits(1).inputs(), ["my src/uses.cu analyzed"]);
    team.run("cmake -B build-make -G 'Unix Makefiles' -DCMAKE_EXPORT_COMPILE_COMMANDS=ON").exits(0);
    for build in ["build", "build-make"] {
        let sarif = team.project.warplock(&format!("check -p {build} --format sarif")).exits(1).json();
        let [result] = items(&sarif["runs"][0]["results"]) else { panic!("{sarif}") };
        let place = &result["locations"][0]["physicalLocation"];
        assert_eq!(
            (&place["artifactLocation"]["uri"], &place["region"]["startLine"]),
            (&"include/count.cuh".into(), &2.into())
        );
        assert_eq!(result["properties"]["targets"], serde_json::json!(["sm_60"]));
    }

    team.project.warplock("check --write-baseline known.json").exits(0);
    team.project.write("warplock.toml", "baseline = \"known.json\"\n");
    edit(&format!("#pragma once\n\n{FAULTY}"));
    team.commit().exits(0);

    let second = |kernel: &str| kernel.replace("count", "recount");
    edit(&(second(FAULTY) + FAULTY));
    let refused = team.commit().exits(1).tells("recount");
    assert_eq!(refused.stderr.matches("error[").count(), 1);
    edit(&(second(&sound()) + FAULTY));
    team.commit().exits(0);
    team.project.warplock("check --changed-since no-such-branch").exits(2).tells("cannot compare with");
}

#[test]
fn the_hook_checks_cpp_that_is_built_as_cuda() {
    let team = new_team();
    team.commit().exits(0);
    team.project.write("plain.cpp", FAULTY.replace("__global__", "__attribute__((global))"));
    team.project.write("notes.txt", "no code");
    assert_eq!(team.project.check("--only-cuda notes.txt host.cpp").exits(0).inputs(), [""; 0]);
    team.commit().exits(1).tells("plain.cpp:2");
}
