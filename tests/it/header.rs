//! The patterns of `warplock header`: each is clean, and ends with the right result, in every build.

use std::fs;

use rayon::prelude::*;

use crate::support::{Cuda, Project, fixture};

const LAUNCH: &str = "--on sim --grid 2 --block 64 --arg zeros:4KiB --arg zeros:4KiB";
const REAL: [u16; 18] = [50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90, 100, 101, 103, 120];

fn project(cuda: Cuda) -> Project {
    let project = Project::new(cuda);
    project.write("warplock.cuh", project.warplock("header").exits(0).stdout);
    project.write("patterns.cu", fs::read(fixture("header/patterns.cu")).unwrap());
    project
}

/// Each kernel's name, with the result that the comment above it states.
fn kernels() -> Vec<(String, i32)> {
    let source = fs::read_to_string(fixture("header/patterns.cu")).unwrap();
    let parse = |rest: &str| {
        let (result, kernel) = rest.split_once("\n__global__ void ").unwrap();
        (kernel.split('(').next().unwrap().to_owned(), result.parse().unwrap())
    };
    let kernels: Vec<_> = source.split("// result ").skip(1).map(parse).collect();
    assert_eq!(kernels.len(), source.matches("__global__").count());
    kernels
}

/// What is wrong in one build. It is disassembled once, since that costs more than all of its runs.
fn failures(project: &Project, (virtual_arch, real): (u16, u16), flags: &str) -> Vec<String> {
    let name = format!("compute_{virtual_arch}-sm_{real}{flags}");
    let target = format!("-gencode arch=compute_{virtual_arch},code=sm_{real}");
    project.tool("nvcc", &format!("-cubin {target} {flags} patterns.cu -o {name}.cubin"));
    project.write(&format!("{name}.sass"), project.tool("nvdisasm", &format!("-c {name}.cubin")));
    let check = project.check(&format!("{name}.sass"));
    let mut failures = check.findings("rule kernel");
    failures.extend(check.inputs().into_iter().filter(|input| !input.ends_with(" analyzed")));
    for (kernel, expected) in kernels() {
        // The listing of a debug build takes long to read.
        for order in ["taken", "fall-through"].iter().take(if flags.is_empty() { 2 } else { 1 }) {
            let options = format!("--kernel {kernel} --branch-order {order} --dump 1={name}.bin");
            let run = project.warplock(&format!("run {name}.sass {LAUNCH} {options}"));
            if run.status != Some(0) {
                failures.push(format!("{kernel}, {order}: {}{}", run.stdout, run.stderr));
                continue;
            }
            let dump = fs::read(project.path(&format!("{name}.bin"))).unwrap();
            let result = i32::from_le_bytes(*dump.first_chunk().unwrap());
            failures.extend((result != expected).then(|| format!("{kernel}, {order}: gives {result}")));
        }
    }
    failures.into_iter().map(|failure| format!("{name}: {failure}")).collect()
}

fn assert_sound(cuda: Cuda, targets: &[(u16, u16)]) {
    let project = project(cuda);
    let builds = targets.par_iter().flat_map(|&target| [(target, ""), (target, "-G")]);
    let failures: Vec<_> = builds.flat_map(|(target, flags)| failures(&project, target, flags)).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn every_pattern_is_clean_and_right_on_every_target() {
    assert_sound(Cuda::V12, &[&REAL.map(|arch| (arch, arch))[..], &[(60, 90)]].concat());
}

#[test]
fn every_pattern_is_clean_and_right_with_cuda_13() {
    assert_sound(Cuda::V13, &[(75, 75), (90, 90), (120, 120)]);
}

#[test]
fn the_source_is_clean_and_including_the_header_adds_no_finding() {
    let project = project(Cuda::V12);
    project.write("idle.cu", "#include \"warplock.cuh\"\n__global__ void idle() {}\n");
    project
        .warplock("check patterns.cu idle.cu --notes -- -std=c++11")
        .exits(0)
        .prints("No findings in 13 kernels");
}
