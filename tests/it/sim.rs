//! `run --on sim`, on code from the real compiler.

use std::fs;

use crate::support::{Cuda, Project, fixture, items};

const BUFFERS: &str = "--arg zeros:64KiB --arg zeros:64KiB";

/// A project that holds `kernels.cu`.
fn project() -> Project {
    let project = Project::new(Cuda::V12);
    project.write("kernels.cu", fs::read(fixture("sim/kernels.cu")).unwrap());
    project
}

#[test]
fn kernels_end_as_their_comments_say() {
    let (project, source) = (project(), fs::read_to_string(fixture("sim/kernels.cu")).unwrap());
    let runs: Vec<Vec<&str>> = source
        .lines()
        .filter_map(|line| line.strip_prefix("// run "))
        .map(|run| run.split([' ', ':']).collect())
        .collect();
    assert!(runs.len() > 10);
    for (flags, is_old) in [
        ("-arch=sm_60", true),
        ("-gencode arch=compute_60,code=sm_90", true),
        ("-arch=sm_75", false),
        ("-arch=sm_90", false),
        ("-arch=sm_90 -G", false),
        ("-arch=sm_120", false),
    ] {
        // Disassembled once, since that takes longer than all the runs.
        project.tool("nvcc", &format!("-cubin {flags} kernels.cu"));
        project.write("kernels.sass", project.tool("nvdisasm", "-c kernels.cubin"));
        for run in &runs {
            let [kernel, grid, block, _, old, new] = run[..] else { panic!("malformed: {run:?}") };
            let launch = format!("--kernel {kernel} --grid {grid} --block {block} {BUFFERS} --dump 1=b.bin");
            let report =
                project.warplock(&format!("run kernels.sass --on sim {launch} --format json")).json();
            let found = match report["outcome"].as_str().unwrap() {
                "finished" => {
                    i32::from_le_bytes(*fs::read(project.path("b.bin")).unwrap().first_chunk().unwrap())
                        .to_string()
                }
                other => other.to_owned(),
            };
            assert_eq!(found, if is_old { old } else { new }, "{kernel}, {flags}: {report:#}");
        }
    }
}

#[test]
fn a_hang_names_the_holder_and_the_lines_of_the_users_own_source() {
    let project = project();
    let line = format!(
        "run kernels.cu --on sim --arch sm_60 --kernel every_lane_locks --grid 1 --block 96 {BUFFERS}"
    );
    (project.warplock(&line).exits(1))
        .prints("lanes 1-31: spinning on byte 0 of argument 0\n      kernels.cu:8, ")
        .prints("lane 0: waiting to reconverge with lanes 1-31")
        .prints("and 1 more warp like it")
        .prints("a lock held by lane 0 of block 0");
    let witness = &project.warplock(&format!("{line} --format json")).json()["witness"];
    let parked: Vec<_> =
        items(&witness["groups"]).iter().filter(|group| group["state"] == "reconverging").collect();
    assert_eq!(
        (parked.len(), &parked[0]["lanes"], &parked[0]["waits_for"]),
        (1, &1.into(), &0xffff_fffe_u32.into())
    );
    assert_eq!(
        (&witness["words"][0]["held"], &witness["words"][0]["writer"]["line"]),
        (&true.into(), &8.into())
    );
}

#[test]
fn an_overrun_faults_and_a_short_budget_decides_nothing() {
    let project = project();
    let line = "run kernels.cu --on sim --kernel busy --grid 1 --block 256";
    project
        .warplock(&format!("{line} --arg zeros:1KiB --arg zeros:1KiB"))
        .exits(1)
        .prints("byte 1024 of argument 0 is out of bounds");
    project
        .warplock(&format!("{line} {BUFFERS} --timeout 0.001"))
        .exits(3)
        .prints("inconclusive")
        .prints("--timeout");
}

#[test]
fn mbarriers_count_arrivals_in_both_layouts() {
    let project = Project::new(Cuda::V12);
    project.write(
        "phases.cu",
        r#"#include <cuda/barrier>
        __global__ void phases(int absent) {
            __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
            if (threadIdx.x == 0) init(&barrier, blockDim.x + absent);
            __syncthreads();
            for (int phase = 0; phase < 3; ++phase) barrier.arrive_and_wait();
            if (threadIdx.x >= 40) return barrier.arrive_and_drop();
            for (int phase = 0; phase < 3; ++phase) barrier.arrive_and_wait();
        }"#,
    );
    for target in ["sm_80", "sm_90"] {
        project.tool("nvcc", &format!("-cubin -arch={target} phases.cu"));
        let line = "run phases.cubin --on sim --kernel phases --grid 1 --block 64";
        project.warplock(&format!("{line} --arg i32:0")).exits(0);
        project.warplock(&format!("{line} --arg i32:1")).exits(1).prints("hang: ");
    }
}
