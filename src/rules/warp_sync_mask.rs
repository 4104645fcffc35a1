//! A `*_sync` whose mask names live lanes that do not come.

use super::{Definition, Draft, Page, Role, Severity};
use crate::analysis::{Action, Kernel, Mismatch};

pub(super) const RULE: Definition = Definition {
    check,
    page: Page {
        summary: "A `*_sync` whose mask names live lanes that do not come",
        what: "A shuffle, vote, match or `__syncwarp` that only part of a warp executes, while other lanes in its mask go\n\
               on to wait at a barrier or at another sync. Lanes that exit are not waited for and are not reported.",
        why: "Since Volta these intrinsics wait for every live lane in their mask. Before, the mask was ignored, so code that\n\
              was ported by adding `0xffffffff` everywhere hangs on a newer GPU.",
        target: "sm_90",
        faulty: r"
__global__ void sum(const int* in, int* out) {
    __shared__ int total;
    if (threadIdx.x < 16) {
        int value = in[threadIdx.x];
        for (int step = 8; step > 0; step /= 2) value += __shfl_xor_sync(0xffffffff, value, step);
        total = value;
    }
    __syncthreads();
    out[threadIdx.x] = total;
}",
        fix: "Vote for the mask before the branch, or move the intrinsic out of it.",
        fixed: r"
__global__ void sum(const int* in, int* out) {
    __shared__ int total;
    unsigned mask = __ballot_sync(0xffffffff, threadIdx.x < 16);
    if (threadIdx.x < 16) {
        int value = in[threadIdx.x];
        for (int step = 8; step > 0; step /= 2) value += __shfl_xor_sync(mask, value, step);
        total = value;
    }
    __syncthreads();
    out[threadIdx.x] = total;
}",
    },
};

const HELP: &str = "vote for the mask before the branch, as in `unsigned mask = __ballot_sync(0xffffffff, condition);`, \
                    or let all lanes make the call";

fn check(kernel: &Kernel) -> Vec<Draft> {
    kernel.mismatches().iter().filter_map(|mismatch| report(kernel, mismatch)).collect()
}

fn report(kernel: &Kernel, mismatch: &Mismatch) -> Option<Draft> {
    let (flow, split) = (kernel.flow, &mismatch.split);
    let is_barrier = |event| matches!(flow[event].action, Action::Barrier(_));
    let mut sides = mismatch.sides(flow);
    sides.sort_by_key(|side| is_barrier(side.0));
    let [(sync, arriving), (other, absent)] = sides;
    if is_barrier(sync) {
        return None;
    }
    let message = format!(
        "{}the mask of this warp sync names lanes that never come: {} elsewhere",
        split.condition(),
        absent.with("waits", "wait")
    );
    let draft = Draft::hang(Severity::error_if(split.is_certain()), message, HELP)
        .label(Role::WarpSync, flow[sync].point, arriving.with("waits here", "wait here"))
        .label(Role::Branch, split.point, "the warp splits here")
        .label(
            if is_barrier(other) { Role::Barrier } else { Role::WarpSync },
            flow[other].point,
            absent.with("waits here instead", "wait here instead"),
        );
    Some(draft)
}
