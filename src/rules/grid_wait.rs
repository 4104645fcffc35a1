//! A wait on another block, which needs that block to be resident.

use super::{Definition, Draft, Page, Role, Severity, Symptom};
use crate::analysis::{Kernel, Wait};

pub(super) const RULE: Definition = Definition {
    check,
    in_run: |_| None,
    symptom: Symptom::Spin,
    repair: None,
    page: Page {
        summary: "A wait on another block, which needs all blocks resident",
        what: "A wait on a global word that another block writes, such as a hand-made grid barrier or a chained scan. Locks\n\
               are not reported, since their holder is already running. This is a note, hidden unless asked for.",
        why: "A block is not preempted to make room for another. If the grid does not fit on the GPU at once, the running\n\
              blocks can wait for one that cannot start until they finish.",
        target: "sm_90",
        faulty: r"
__global__ void two_steps(int* arrived, int* data) {
    data[blockIdx.x] = 1;
    if (threadIdx.x == 0) {
        __threadfence();
        atomicAdd(arrived, 1);
        while (*(volatile int*)arrived < gridDim.x) {}
    }
    __syncthreads();
    data[gridDim.x + blockIdx.x] = data[0];
}",
        fix: "Split the kernel in two. If it must stay one, launch it with `cudaLaunchCooperativeKernel`, which refuses a\n\
              grid that does not fit, or number the blocks by an atomic counter and wait only for lower numbers.",
        fixed: r"
__global__ void first_step(int* data) { data[blockIdx.x] = 1; }
__global__ void second_step(int* data) { data[gridDim.x + blockIdx.x] = data[0]; }",
    },
};

const HELP: &str = "launch with `cudaLaunchCooperativeKernel`, wait only for blocks that are known to have started, or split the kernel";

fn check(kernel: &Kernel) -> Vec<Draft> {
    let flow = kernel.flow;
    let report = |wait: &Wait| {
        let write = kernel.write_by_another_block(wait)?;
        let draft = Draft::hang(
            Severity::Note,
            "this waits for another block, and hangs if that block cannot start while this one runs",
            HELP,
        )
        .label(Role::Wait, flow[wait.poll].point, "one block polls here")
        .label(Role::Release, flow[write].point, "another writes the word here");
        Some(draft)
    };
    kernel
        .waits
        .iter()
        .filter(|wait| wait.acquire.is_none() && kernel.lock_at(wait.poll).is_none())
        .filter_map(report)
        .collect()
}
