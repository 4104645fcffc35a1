//! Configuration, compile databases, suppressions, baselines and shards.

use serde_json::json;

use crate::support::{Cuda, FAULTY, Project, Run, sound};

#[test]
fn the_configuration_is_found_upward_and_paths_start_from_it() {
    let project = Project::new(Cuda::V12);
    let settings = "targets = [\"sm_61\"]\nnvcc-flags = [\"-Iinclude\"]\nexclude = [\"old/\"]\n";
    project.write(
        "warplock.toml",
        format!("\u{feff}{settings}[rules]\ndivergent-lock = \"warning\"\n").replace('\n', "\r\n"),
    );
    project.write("include/count.cuh", FAULTY);
    project.write("src/a.cu", "#include <count.cuh>");
    project.write("src/old/b.cu", "not even code");
    let run = Run::of(project.command().current_dir(project.path("src")).args(["check", "--format", "json"]))
        .exits(1);
    assert_eq!(run.findings("input severity target"), ["a.cu warning sm_61"]);
    project.check("src --fail-on error").exits(0);
    project.check("src --arch sm_90").exits(0);
}

#[test]
fn a_mistake_in_the_configuration_gets_a_suggestion() {
    let project = Project::new(Cuda::None);
    for (settings, message) in [
        ("\ntarget = [\"sm_90\"]", "warplock.toml:2: `target` is unknown; did you mean `targets`?"),
        ("[rules]\ndivergent_lock = \"off\"", "did you mean `divergent-lock`?"),
        ("[rules]\nlock-leak = \"warn\"", "did you mean `warning`?"),
        ("targets = [\"90\"]", "`90` is not a target"),
        ("version = 2", "format version 2"),
    ] {
        project.write("warplock.toml", settings);
        project.warplock("check").exits(2).tells(message);
    }
}

#[test]
fn a_compile_database_gives_the_flags_and_targets() {
    let project = Project::new(Cuda::V12);
    project.write("my src/a.cpp", "#ifdef USED\n#include <count.cuh>\n#endif");
    project.write("include/count.cuh", FAULTY);
    project.write("unbuilt.cu", "not even code");
    project.write("build/includes.rsp", "-I../include");
    let command = "ccache nvcc -DUSED --options-file includes.rsp -gencode arch=compute_61,code=sm_61 -x cu -MD -MF a.d \
                   -c '../my src/a.cpp' -o a.o";
    let entry = json!({ "directory": project.path("build"), "file": "../my src/a.cpp", "command": command });
    project.write("build/compile_commands.json", json!([entry]).to_string());
    for arguments in ["", "-p build", "include/count.cuh"] {
        let findings = project.check(arguments).exits(1).findings("input file target");
        assert_eq!(findings, ["my src/a.cpp include/count.cuh sm_61"], "{arguments}");
    }
    assert_eq!(std::fs::read_dir(project.path("build")).unwrap().count(), 2);
    project.warplock("check -p include").exits(2).tells("CMAKE_EXPORT_COMPILE_COMMANDS");
}

#[test]
fn a_comment_accepts_a_finding_and_is_reported_when_idle() {
    let project = Project::new(Cuda::V12);
    let comment = "// warplock: ignore[divergent-lock] launched with one thread";
    let check = |source: String| {
        project.write("a.cu", source);
        project.warplock("check a.cu --arch sm_60")
    };
    let above =
        check(FAULTY.replace("    while", &format!("{comment}\n    while"))).exits(0).prints("1 accepted");
    assert_eq!(above.stderr, "");
    check(FAULTY.replace("(lock, 0);", &format!("(lock, 0); {comment}"))).exits(0);
    check(format!("{FAULTY}\n{comment}")).exits(1).tells("a.cu:9: unused suppression");
    check(FAULTY.replace("{}", "{} // warplock: ignore[divergent-locks]"))
        .exits(1)
        .tells("did you mean `divergent-lock`");
}

#[test]
fn a_baseline_outlives_moved_lines_and_another_toolkit() {
    let mut project = Project::new(Cuda::V12);
    project.write("a.cu", FAULTY);
    project.warplock("check --write-baseline known.json").exits(0).tells("Wrote 1 finding");
    project.write("a.cu", format!("// moved\n\n{}", FAULTY.replace("    ", "\t")));
    project.cuda = Cuda::V13;
    project.warplock("check --baseline known.json").exits(0).prints("1 accepted");
    project.write("a.cu", FAULTY.replace("count", "recount") + FAULTY);
    assert_eq!(project.check("--baseline known.json").exits(1).findings("kernel"), ["recount(int*, int*)"]);
}

#[test]
fn a_baseline_is_neither_misread_nor_overwritten_with_less() {
    let project = Project::new(Cuda::None);
    project.write("known.json", "{\"version\": 2}");
    project.write("a.cu", FAULTY);
    project.warplock("check --baseline known.json").exits(2).tells("format version 2");
    project.warplock("check --write-baseline known.json").exits(2).tells("was not written");
    assert_eq!(std::fs::read(project.path("known.json")).unwrap(), b"{\"version\": 2}");
}

#[test]
fn shards_cover_each_file_once() {
    let project = Project::new(Cuda::V12);
    project.write("count.cuh", sound());
    for name in ["a.cu", "b.cu", "c.cu"] {
        project.write(name, "#include \"count.cuh\"");
    }
    let shard = |index| project.check(&format!("--arch sm_60 --shard {index}/2")).exits(0).inputs();
    assert_eq!([1, 2].map(shard).concat(), ["a.cu analyzed", "c.cu analyzed", "b.cu analyzed"]);
    project.warplock("check --shard 3/2").exits(2).tells("from 1 to N");
}
