//! Verdicts on the command line: the summary, JSON, `--require`, stated launches and reproducers.

use crate::support::{Cuda, Project, Run, items, text};

const KERNELS: &str = r#"
__global__ void plain(int* out) { __syncthreads(); out[threadIdx.x] = out[threadIdx.x ^ 1]; }
__global__ void locked(int* lock, int* total) {
    if (threadIdx.x != 0) return;
    while (atomicCAS(lock, 0, 1) != 0) {}
    __threadfence(); *total += 1; __threadfence();
    atomicExch(lock, 0);
}
__global__ void served(volatile int* flag) { while (*flag == 0) {} }
"#;

const COUNTING: &str = r#"
__global__ void meet(unsigned* arrived, unsigned wanted) {
    atomicAdd(arrived, 1);
    while (*(volatile unsigned*)arrived < wanted) {}
}
"#;

fn built(source: &str) -> Project {
    let project = Project::new(Cuda::V12);
    project.write("k.cu", source);
    project.tool("nvcc", "-cubin -lineinfo -arch=sm_90 k.cu");
    project
}

#[test]
fn the_summary_counts_verdicts_and_names_what_is_unknown() {
    let run = built(KERNELS).warplock("check k.cubin").exits(0);
    run.prints("3 kernels: 1 proved, 1 checked, 1 unknown, 0 faulty")
        .prints("unknown: served at k.cu:9: it waits for a write from outside");
}

#[test]
fn json_lists_each_site_with_its_place_and_the_launches_that_were_tried() {
    let report = built(KERNELS).check("k.cubin").exits(0).json();
    let describe = |kernel: &serde_json::Value| {
        let [site] = items(&kernel["sites"]) else { panic!("{kernel}") };
        let has_launches = items(&kernel["launches"]).iter().any(|launch| text(launch).starts_with("--grid"));
        format!("{} {} {} {has_launches}", text(&kernel["verdict"]), text(&site["kind"]), site["line"])
    };
    let mut kernels: Vec<_> = items(&report["kernels"]).iter().map(describe).collect();
    kernels.sort();
    assert_eq!(kernels, ["checked lock 5 true", "proved barrier 2 false", "unknown poll 9 false"]);
}

#[test]
fn a_kernel_below_the_required_verdict_fails_the_check() {
    let project = built(KERNELS);
    project.warplock("check k.cubin --require checked").exits(1).tells("1 kernel not checked");
    project.warplock("check k.cubin --kernel locked --require checked").exits(0);
    project.write("warplock.toml", "require = \"proved\"\n");
    project.warplock("check k.cubin --kernel locked").exits(1).prints("checked: locked at k.cu:5");
    project.warplock("check k.cubin --kernel plain").exits(0);
}

#[test]
fn a_stated_launch_is_run_with_its_arguments_and_its_hang_can_be_repeated() {
    let project = built(COUNTING);
    let state = |wanted: u32| {
        let launch = format!("meet --grid 3 --block 1 --arg zeros:4 --arg u32:{wanted}");
        Run::of(project.command().args(["check", "k.cubin", "--format", "json", "--launch", &launch]))
    };
    let kernel = &state(3).exits(0).json()["kernels"][0];
    assert_eq!(kernel["verdict"], "checked");
    assert_eq!(kernel["assumptions"][0], "the launch is the stated one");

    let hung = state(4).exits(1);
    assert_eq!(hung.findings("rule severity"), ["endless-wait error"]);
    let words = shlex::split(&hung.findings("reproducer")[0]).unwrap();
    Run::of(project.command().args(&words[1..])).exits(1).prints("never ends");
}

#[test]
fn a_call_into_the_device_runtime_is_unknown_but_no_error() {
    let project = Project::new(Cuda::V12);
    project.write("k.cu", "extern \"C\" __device__ int cudaWaitForAll();\n__global__ void k(int* out) { *out = cudaWaitForAll(); }");
    let site = &project.check("k.cu --arch sm_90 -- -rdc=true").exits(0).json()["kernels"][0]["sites"][0];
    assert_eq!([&site["kind"], &site["verdict"]], ["call", "unknown"]);
}
