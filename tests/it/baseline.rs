//! What a baseline accepts, and what writing one keeps.

use std::fs;
use std::path::Path;

use crate::support::{Cuda, FAULTY, Project, items, text};

fn stored() -> Project {
    let (project, folder) =
        (Project::new(Cuda::V12), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/stored"));
    for file in ignore::Walk::new(&folder).map(|entry| entry.unwrap().into_path()).filter(|it| it.is_file()) {
        project.write(file.strip_prefix(&folder).unwrap().to_str().unwrap(), fs::read(&file).unwrap());
    }
    project
}

fn kernels_in(project: &Project, baseline: &str) -> Vec<String> {
    let document: serde_json::Value =
        serde_json::from_slice(&fs::read(project.path(baseline)).unwrap()).unwrap();
    let mut kernels: Vec<_> =
        items(&document["findings"]).iter().map(|it| text(&it["kernel"]).to_owned()).collect();
    kernels.sort();
    kernels
}

#[test]
fn the_files_of_the_first_release_accept_the_same_findings() {
    let project = stored();
    let run = project.warplock("check").exits(0).prints("11 accepted");
    assert!(!run.stderr.contains("warning"), "{}", run.stderr);

    // Writing for one file leaves the entries of the others in force.
    project.warplock("check kernels.cu --write-baseline baseline.json").exits(0);
    project.warplock("check").exits(0).prints("11 accepted");

    let same_line = fs::read_to_string(project.path("same_line.cu")).unwrap();
    project.write("same_line.cu", format!("// moved\n{same_line}{FAULTY}"));
    assert_eq!(project.check("").exits(1).findings("kernel severity"), ["count(int*, int*) warning"]);

    project.warplock("check --write-baseline baseline.json").exits(0).tells("Wrote 10 findings");
}

#[test]
fn writing_replaces_only_the_entries_of_what_was_checked() {
    let project = Project::new(Cuda::V12);
    project.write("warplock.toml", "targets = ['sm_60']");
    project.write("count.cuh", FAULTY.replace("count", "NAME"));
    let source = |name: &str| format!("#define NAME {name}\n#include \"count.cuh\"\n");
    ["a", "b", "c"].iter().for_each(|name| project.write(&format!("{name}.cu"), source(name)));
    let write = |paths: &str| {
        project.warplock(&format!("check {paths} --write-baseline known.json")).exits(0);
        kernels_in(&project, "known.json")
    };
    assert_eq!(write(""), ["a", "b", "c"]);
    project.write("a.cu", source("renamed"));
    fs::remove_file(project.path("c.cu")).unwrap();
    assert_eq!(write("a.cu"), ["b", "c", "renamed"]);
    assert_eq!(write(""), ["b", "renamed"]);
}

#[test]
fn an_entry_edited_by_hand_is_understood_or_named() {
    let project = Project::new(Cuda::V12);
    project.write("a.cu", FAULTY);
    project.warplock("check --arch sm_60 --write-baseline known.json").exits(0);
    let written = fs::read_to_string(project.path("known.json")).unwrap();
    let check = |from: &str, to: &str| {
        project.write("known.json", format!("\u{feff}{}", written.replace(from, to).replace('\n', "\r\n")));
        project.warplock("check --arch sm_60 --baseline known.json")
    };
    check("divergent-lock", " Divergent-Lock").exits(0);
    check("while(", "while (").exits(0);
    check("count", "COUNT").exits(1).tells("in `COUNT(int*, int*)` matches no finding");
}

#[test]
fn a_new_overload_is_new_and_a_new_instance_is_not() {
    let project = Project::new(Cuda::V12);
    let generic = |parameters: &str| {
        format!("template <class T> {}", FAULTY.replace("count", "tally").replace("int* total", parameters))
    };
    let known = format!("{FAULTY}{}template __global__ void tally(int*, int*);\n", generic("T* total"));
    project.write("a.cu", &known);
    project.warplock("check a.cu --arch sm_60 --write-baseline known.json").exits(0);
    let before = FAULTY.replace("int* total", "float* total") + &generic("T* total, int");
    let after =
        "template __global__ void tally(int*, float*);\ntemplate __global__ void tally(int*, int*, int);";
    project.write("a.cu", format!("{before}{known}{after}"));
    assert_eq!(
        project.check("a.cu --arch sm_60 --baseline known.json").exits(1).findings("kernel"),
        ["count(int*, float*)", "tally<int>(int*, int*, int)"]
    );
    let issues = project.warplock("check a.cu --arch sm_60 --format gitlab").json();
    let fingerprints: std::collections::BTreeSet<_> =
        items(&issues).iter().map(|it| text(&it["fingerprint"])).collect();
    assert_eq!(fingerprints.len(), 4);
}
