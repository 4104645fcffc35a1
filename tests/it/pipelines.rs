//! Pipelines: what `check` says of them, and how the simulator runs them.

use std::fs;

use serde_json::Value;

use crate::gpu::with_mock;
use crate::support::{Cuda, Project, Run, fixture, items, text};

const BUFFERS: &str = "--arg zeros:64KiB --arg zeros:64KiB";

/// A project that holds `NAME.cubin`, built from the fixture.
fn built(name: &str, flags: &str) -> Project {
    let project = Project::new(Cuda::V12);
    for file in [&format!("{name}.cu"), "mbarrier.cuh"] {
        project.write(file, fs::read(fixture(&format!("pipelines/{file}"))).unwrap());
    }
    project.tool("nvcc", &format!("-cubin {flags} {name}.cu"));
    project
}

fn simulate(project: &Project, line: &str) -> Value {
    project.warplock(&format!("run {line} --on sim --format json")).json()
}

/// The first word of the buffer of an argument, after a run that must finish.
fn result(project: &Project, line: &str, argument: usize) -> i32 {
    let report = simulate(project, &format!("{line} --dump {argument}=out.bin"));
    assert_eq!(report["outcome"], "finished", "{line}: {report:#}");
    i32::from_le_bytes(*fs::read(project.path("out.bin")).unwrap().first_chunk().unwrap())
}

fn message<'a>(report: &'a Value, kernel: &str) -> &'a str {
    let is_stall = |it: &&Value| it["kernel"] == kernel && it["rule"] == "pipeline-stall";
    text(
        &items(&report["findings"]).iter().find(is_stall).unwrap_or_else(|| panic!("{kernel}: {report:#}"))["message"],
    )
}

#[test]
fn a_message_gives_the_arithmetic() {
    let project = built("roles", "-arch=sm_90a -lineinfo");
    let source = fs::read_to_string(project.path("roles.cu")).unwrap();
    let line = |code: &str| 1 + source.lines().position(|line| line.contains(code)).unwrap();
    let report = project.warplock("check roles.cubin --format json").exits(1).json();
    let (fill, load) = (line("arrive(&scaled_full"), line("copy(raw["));
    for (kernel, phrase) in [
        (
            "three_roles_count",
            format!("expects 129 arrivals and gets 128, from warps 2-5 at roles.cu:{fill}"),
        ),
        ("three_roles_bytes", format!("expects 512 bytes and gets 256, from warp 0 at roles.cu:{load}")),
        ("three_roles_start", "nothing has signalled it".to_owned()),
        (
            "jobs_unended",
            format!("warp 0 makes 1 trip at roles.cu:{}, and this wait needs 2", line("arrive(&posted")),
        ),
        ("turns_unstarted", "on barrier 1: it expects 256 arrivals and gets 128".to_owned()),
        ("relay_early_exit", "that block has exited".to_owned()),
        ("tiles_restarted", "parity".to_owned()),
    ] {
        assert!(message(&report, kernel).contains(&phrase), "{kernel}: {}", message(&report, kernel));
    }
}

#[test]
fn a_debug_build_names_the_barrier() {
    let project = built("roles", "-arch=sm_90a -G");
    let report = project.warplock("check roles.cubin --kernel three_roles_bytes --format json").json();
    assert!(message(&report, "three_roles_bytes").contains("`raw_full[0]`"), "{report:#}");
}

#[test]
fn the_simulator_moves_the_data_of_a_pipeline() {
    let project = built("roles", "-arch=sm_90a");
    let roles = "roles.cubin --kernel three_roles_sound --grid 2 --block 192 --arg fill:i32:3:64KiB --arg zeros:4 --arg i32:9";
    for schedule in ["", "--hold copies", "--hold copy:1", "--hold 0,3,4 --interleaving coarse"] {
        assert_eq!(result(&project, &format!("{roles} {schedule}"), 1), 2 * 9 * 32 * (2 * 3 + 1));
    }
    let relay = format!("roles.cubin --kernel relay_sound --grid 8 --block 64 {BUFFERS} --arg i32:7");
    assert_eq!(result(&project, &relay, 1), 8 * 32 * 21);
    let short = roles.replace("sound", "bytes");
    project
        .warplock(&format!("run {short} --on sim"))
        .exits(1)
        .prints("lacks 0 of 1 arrivals, and 256 bytes");
    project.warplock(&format!("run {roles} --on sim --hold soon")).exits(2).tells("`copy:3`");
    project
        .warplock(&format!("run {relay} --on sim --cluster 2"))
        .exits(2)
        .tells("built for clusters of 4, not 2");
}

#[test]
fn a_hold_shows_a_stall_that_needs_timing() {
    let project = built("roles", "-arch=sm_90a");
    let outcome = |kernel: &str, hold: &str| {
        let line = format!("roles.cubin --kernel {kernel} --grid 1 --block 64 {BUFFERS} --arg i32:0 {hold}");
        simulate(&project, &line)["outcome"].clone()
    };
    assert_eq!(outcome("laps_free_running", ""), "finished");
    assert_eq!(outcome("laps_free_running", "--hold 0,1,1"), "hang");
    assert_eq!(outcome("laps_sound", "--hold 0,1,1"), "finished");
}

#[test]
fn edge_cases_end_as_they_did_on_a_card() {
    let project = built("edges", "-arch=sm_90a");
    let source = fs::read_to_string(project.path("edges.cu")).unwrap();
    let endings: Vec<&str> =
        source.lines().filter_map(|line| Some(line.split_once("// card: ")?.1)).collect();
    assert_eq!(endings.len(), 15);
    for (number, ending) in endings.into_iter().enumerate() {
        let report =
            simulate(&project, &format!("edges.cubin --kernel edge --grid 2 --block 128 --arg i32:{number}"));
        assert_eq!(report["outcome"], ending, "case {number}: {report:#}");
    }
    assert_eq!(
        simulate(&project, "edges.cubin --kernel pool --grid 2 --block 256 --arg i32:4")["outcome"],
        "hang"
    );
}

#[test]
fn launches_with_clusters_cooperation_and_much_memory_run() {
    for arch in ["sm_90", "sm_100"] {
        let project = built("launches", &format!("-arch={arch}"));
        let run = |launch: &str| {
            result(&project, &format!("launches.cubin --block 32 --arg zeros:8 --kernel {launch}"), 0)
        };
        assert_eq!(run("whole_grid --grid 5 --cooperative"), 5 * 32 * 5);
        // Four clusters of six blocks, in which `y` adds up to 6 and `rank * x` to 9.
        assert_eq!(run("any_cluster --grid 4,6 --cluster 2,3"), 24 * 6000 + 6 * 600 + 4 * (60 + 9));
        assert_eq!(run("much_shared --grid 1 --shared 200KiB"), 200 << 10);
        assert_eq!(run("long_parameters --grid 1 --arg array:i32:2:2000 --arg i32:5"), 32 * 9);
        let grid = "launches.cubin --kernel whole_grid --block 1024 --arg zeros:8";
        assert_eq!(simulate(&project, &format!("{grid} --grid 2"))["outcome"], "fault");
        let crowded = simulate(
            &project,
            &format!("{grid} --grid 132 --cooperative --shared 200KiB").replace("132", "133"),
        );
        assert!(text(&crowded["detail"]).contains("holds 132 of these blocks"), "{crowded:#}");
    }
}

#[test]
fn a_block_takes_over_those_that_have_not_started() {
    let project = built("blackwell", "-arch=sm_100a");
    let line = format!(
        "blackwell.cubin --kernel stealing_sound --grid 300 --block 64 --shared 200KiB {BUFFERS} --arg i32:0"
    );
    assert_eq!(result(&project, &line, 1), 299 * 300 / 2);
}

#[test]
fn a_sound_pipeline_is_checked_for_launches_that_run() {
    let project = built("roles", "-arch=sm_90a");
    let report = project
        .warplock("check roles.cubin --kernel *_sound --require checked --format json")
        .exits(0)
        .json();
    assert_eq!(items(&report["kernels"]).len(), 6);
    for kernel in items(&report["kernels"]) {
        let (name, launch) = (text(&kernel["kernel"]), text(&kernel["launches"][0]));
        // What a tensor copy brings is unknown, and there it decides where a result goes.
        let ending = if name == "tiles_sound" { "inconclusive" } else { "finished" };
        assert_eq!(simulate(&project, &format!("roles.cubin --kernel {name} {launch}"))["outcome"], ending);
        let assumes_bytes =
            items(&kernel["assumptions"]).iter().any(|it| text(it).starts_with("tensor copies"));
        assert_eq!(assumes_bytes, name == "tiles_sound");
    }
}

#[test]
fn what_is_made_up_or_unordered_is_unknown_until_a_launch_is_stated() {
    let project = built("unsettled", "-arch=sm_90a");
    let verdict = |line: &str| {
        let kernel = project.warplock(&format!("check unsettled.cubin --format json --kernel {line}")).json()
            ["kernels"][0]
            .clone();
        let site = items(&kernel["sites"]).iter().find(|site| site["verdict"] == kernel["verdict"]).unwrap();
        format!("{}: {}", text(&site["verdict"]), text(&site["reason"]))
    };
    let stated = |count| format!("given_count --launch 'given_count --grid 1 --block 64 --arg i32:{count}'");
    for (line, start) in [
        ("given_count".to_owned(), "unknown: it stalls with"),
        (stated(64), "checked"),
        (stated(65), "faulty"),
        ("two_counts".to_owned(), "unknown: it stalls with"),
        ("peeks".to_owned(), "unknown"),
        ("guarded".to_owned(), "checked"),
    ] {
        assert!(verdict(&line).starts_with(start), "{line}: {}", verdict(&line));
    }
}

#[test]
fn a_stall_is_confirmed_on_a_card_unless_it_needs_a_tensor_map() {
    let project = built("roles", "-arch=sm_90a");
    let confirm = |kernel: &str, settings: &[(&str, &str)]| {
        let line = format!("check roles.cubin --kernel {kernel} --confirm=gpu --timeout 0.05 --format json");
        let found = &Run::of(&mut with_mock(&project, settings, &line)).json()["findings"][0]["confirmation"];
        format!("{} {}: {}", text(&found["engine"]), text(&found["outcome"]), text(&found["detail"]))
    };
    assert!(confirm("three_roles_count", &[("MOCK_HANG_ABOVE", "0")]).starts_with("gpu confirmed"));
    assert!(confirm("three_roles_count", &[]).starts_with("gpu not-reproduced"));
    assert!(confirm("three_roles_count", &[("MOCK_FAULT", "700")]).starts_with("gpu inconclusive"));
    let tiles = confirm("tiles_restarted", &[]);
    assert!(tiles.starts_with("sim confirmed") && tiles.contains("needs a real tensor map"), "{tiles}");
}
