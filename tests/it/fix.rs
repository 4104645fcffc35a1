//! `--fix` and `--diff`. Each source in `fixes` has its diff beside it; `UPDATE_FIXTURES=1` rewrites those.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use serde_json::Value;

use crate::support::{Cuda, FAULTY, Project, Run, fixture, items, repository, sound, text};

/// Where `is_repaired`, the diff leaves no finding, and a second run nothing to do.
fn assert_diff(name: &str, is_repaired: bool) {
    let (project, source) = (Project::new(Cuda::V12), repository("tests/it/fixes").join(name));
    project.write(name, fs::read(&source).unwrap());
    let diff = project.warplock(&format!("check {name} --diff --unsafe-fixes")).exits(1).stdout;
    assert_eq!(fs::read(project.path(name)).unwrap(), fs::read(&source).unwrap());
    if std::env::var_os("UPDATE_FIXTURES").is_some() && is_repaired {
        fs::write(source.with_extension("diff"), &diff).unwrap();
    }
    assert_eq!(diff, fs::read_to_string(source.with_extension("diff")).unwrap_or_default());
    if is_repaired {
        project.write("the.diff", diff);
        Run::of(project.enter(&mut Command::new("git")).args(["apply", "the.diff"])).exits(0);
        assert_eq!(project.warplock(&format!("check {name} --diff --unsafe-fixes")).exits(0).stdout, "");
    }
}

#[test]
fn lanes_take_turns() {
    assert_diff("turns.cu", true);
}

#[test]
fn two_faults_are_repaired_in_the_users_style() {
    assert_diff("style.cu", true);
}

#[test]
fn polls_read_again() {
    assert_diff("polls.cu", true);
}

#[test]
fn fences_are_added_and_scopes_widened() {
    assert_diff("ordering.cu", true);
}

#[test]
fn locks_are_released_and_ordered() {
    assert_diff("guesses.cu", true);
}

#[test]
fn barriers_are_lifted_and_masks_voted() {
    assert_diff("meetings.cu", true);
}

#[test]
fn counts_are_corrected() {
    assert_diff("counts.cu", true);
}

#[test]
fn a_macro_is_left_alone() {
    assert_diff("macro.cu", false);
}

fn read(project: &Project, name: &str) -> String {
    fs::read_to_string(project.path(name)).unwrap()
}

#[test]
fn a_fix_says_how_it_was_proved_and_touches_nothing_else() {
    let project = Project::new(Cuda::V12);
    let leak = sound().replace("*total += 1;", "if (*total > 3) return;\n    *total += 1;");
    let accepted = FAULTY.replace("!= 0) {}", "!= 0) {} // warplock: ignore[divergent-lock]");
    let untouched = [("sound.cu", sound()), ("leak.cu", leak), ("accepted.cu", accepted)];
    untouched.iter().for_each(|(name, source)| project.write(name, source));
    project.write("a.cu", FAULTY);
    fs::set_permissions(project.path("a.cu"), fs::Permissions::from_mode(0o640)).unwrap();
    let run = project.warplock("check --fix").exits(1).tells("--unsafe-fixes would guess");
    run.prints("fixed: a.cu:2: divergent-lock")
        .prints("rebuilt for sm_60, sm_90")
        .prints("the launch that hung now finishes");
    assert!(untouched.iter().all(|(name, source)| read(&project, name) == *source));
    assert_eq!(project.path("a.cu").metadata().unwrap().permissions().mode() & 0o777, 0o640);
    project.warplock("check a.cu").exits(0);
}

#[test]
fn an_edit_that_does_not_end_the_hang_is_not_made() {
    let project = Project::new(Cuda::V12);
    // A volatile read would take the finding away, and nobody writes the word.
    let source = "__global__ void k(int* flag) {\n    while (*flag == 0) {}\n    flag[1] = 1;\n}\n";
    project.write("a.cu", source);
    project
        .warplock("check --fix --arch sm_90 a.cu")
        .exits(1)
        .tells("no edit was found that a rebuild proves");
    assert_eq!(read(&project, "a.cu"), source);
}

#[test]
fn an_edit_that_changes_a_result_is_not_made() {
    let project = Project::new(Cuda::V12);
    // On sm_90 the losers give up after a while, and with turns none would.
    let source = FAULTY.replace("while (atomicCAS(lock, 0, 1) != 0) {}", "for (int spins = 1; atomicCAS(lock, 0, 1) != 0; ++spins) if (spins % 1024 == 0 && ((volatile int*)lock)[1]) return;");
    project.write("a.cu", &source);
    project.warplock("check --fix a.cu").exits(1).tells("no edit was found");
    assert_eq!(read(&project, "a.cu"), source);
}

#[test]
fn line_ends_and_encodings_are_kept() {
    let project = Project::new(Cuda::V12);
    let source = FAULTY.replace("+= 1;", "+= 1; // café");
    let forms: [fn(&str) -> Vec<u8>; 5] = [
        |text| text.into(),
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| text.chars().map(|letter| letter as u8).collect(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| text.trim_end().into(),
    ];
    forms.iter().enumerate().for_each(|(index, form)| project.write(&format!("{index}.cu"), form(&source)));
    project.warplock("check --fix --arch sm_60").exits(0);
    let fixed = read(&project, "0.cu");
    for (index, form) in forms.iter().enumerate() {
        assert!(fs::read(project.path(&format!("{index}.cu"))).unwrap() == form(&fixed), "form {index}");
    }
}

#[test]
fn a_header_is_fixed_for_all_that_include_it_and_only_inside_the_project() {
    let project = Project::new(Cuda::V12);
    project.write("warplock.toml", "targets = ['sm_60']\nnvcc-flags = ['-Iinclude', '-I../outside']\n");
    project.write("include/count.cuh", FAULTY);
    project.write("../outside/other.cuh", FAULTY);
    project.write("../outside/linked.cu", FAULTY);
    symlink("../outside/linked.cu", project.path("linked.cu")).unwrap();
    for (name, header) in [("a", "<count.cuh>"), ("b", "\"../include/count.cuh\""), ("c", "<other.cuh>")] {
        project.write(&format!("src/{name}.cu"), format!("#include {header}\n"));
    }
    let run = project.check("--fix").exits(1);
    assert_eq!(run.findings("input"), ["linked.cu", "src/c.cu"]);
    assert_eq!(items(&run.json()["fixed"]).len(), 1);
    assert_eq!([read(&project, "../outside/other.cuh"), read(&project, "linked.cu")], [FAULTY; 2]);
}

/// `edits` are each a first line, the line after the last, and the new text.
fn applied(source: &str, edits: impl DoubleEndedIterator<Item = [Value; 3]>) -> String {
    let mut lines: Vec<_> = source.split_inclusive('\n').map(str::to_owned).collect();
    for [start, end, new] in edits.rev() {
        let [start, end] = [start, end].map(|line| line.as_u64().unwrap() as usize - 1);
        lines.splice(start..end, [text(&new).to_owned()]);
    }
    lines.concat()
}

#[test]
fn json_sarif_and_explain_show_the_edit_that_fix_makes() {
    let project = Project::new(Cuda::V12);
    project.write("a.cu", FAULTY);
    assert_eq!(project.check("a.cu --arch sm_60").exits(1).json()["findings"][0].get("fix"), None);
    let json = project.check("a.cu --arch sm_60 --diff").exits(1).json();
    let sarif = project.warplock("check a.cu --arch sm_60 --diff --format sarif").exits(1).json();
    project
        .warplock("explain a.cu --arch sm_60")
        .exits(0)
        .prints("Before, in a.cu")
        .prints("__syncwarp(lanes);");
    project.warplock("check a.cu --arch sm_60 --fix").exits(0);

    let edits = items(&json["findings"][0]["fix"]["edits"]).iter();
    let edits = edits.map(|it| [&it["start"]["line"], &it["end"]["line"], &it["text"]].map(Value::clone));
    assert_eq!(applied(FAULTY, edits), read(&project, "a.cu"));
    let edits =
        items(&sarif["runs"][0]["results"][0]["fixes"][0]["artifactChanges"][0]["replacements"]).iter();
    let edits = edits.map(|it| {
        [&it["deletedRegion"]["startLine"], &it["deletedRegion"]["endLine"], &it["insertedContent"]["text"]]
            .map(Value::clone)
    });
    assert_eq!(applied(FAULTY, edits), read(&project, "a.cu"));
}

#[test]
fn a_note_on_one_target_does_not_keep_the_error_on_another_from_its_fix() {
    let project = Project::new(Cuda::V12);
    project.write("a.cu", fs::read(fixture("measured/meetings/m3_071.cu")).unwrap());
    assert_eq!(project.check("a.cu").exits(1).findings("target"), ["sm_90"]);
    project.warplock("check a.cu --fix --unsafe-fixes").exits(0);
}

#[test]
fn a_lock_of_each_block_is_not_passed_off_as_fixed_by_a_wider_scope() {
    let project = Project::new(Cuda::V12);
    let source = sound()
        .replace("CAS(lock", "CAS_block(lock + blockIdx.x")
        .replace("Exch(lock", "Exch_block(lock + blockIdx.x");
    project.write("a.cu", &source);
    assert_eq!(project.check("a.cu --arch sm_90 --fix").exits(1).findings("rule"), ["narrow-scope"]);
    assert_eq!(read(&project, "a.cu"), source);
}

#[test]
fn the_advice_is_about_whichever_sync_is_in_the_branch() {
    let project = Project::new(Cuda::V12);
    for (inner, outer, advice) in [
        ("__syncthreads", "__syncwarp", "move the barrier out of the branch"),
        ("__syncwarp", "__syncthreads", "vote for the mask"),
    ] {
        let body =
            format!("if (threadIdx.x < 8) {{ atomicAdd(out, 1); {inner}(); out[threadIdx.x] /= out[9]; }}");
        project
            .write("k.cu", format!("__global__ void k(int* out) {{\n{body}\n{outer}();\nout[64] = 1;\n}}\n"));
        let report = project.warplock("check k.cu --arch sm_90 --format json").exits(1).json();
        assert!(text(&report["findings"][0]["help"]).starts_with(advice), "{report:#}");
    }
}
