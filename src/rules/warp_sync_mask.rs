//! A `*_sync` whose mask names live lanes that do not come.

use super::{
    Definition, Draft, Finding, Missed, Page, Repair, Role, Safety, Scene, Symptom, Way, divergent_barrier,
};
use crate::analysis::{Action, EventId, Kernel};
use crate::cfg::Point;
use crate::ir::Op;
use crate::syntax::{Edit, Sources, with_voted_masks};

pub(super) const RULE: Definition = Definition {
    check,
    in_run,
    symptom: Symptom::Meeting,
    repair: Some(Repair {
        safety: Safety::Unsafe,
        ways: &[Way { summary: "vote for the mask before the lanes part", propose }, divergent_barrier::LIFT],
    }),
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
        fix: "Vote for the mask before the branch, or move the intrinsic out of it. Where it is the barrier that only some lanes\n\
              come to, move that.",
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

const WHOLE_WARP_HELP: &str =
    "this instruction needs the whole warp and takes no mask: move it out of the branch, or branch by warp";

fn check(kernel: &Kernel) -> Vec<Draft> {
    kernel
        .mismatches()
        .iter()
        .filter_map(|mismatch| report(kernel, Missed::in_sample(kernel, mismatch)))
        .collect()
}

fn in_run(scene: &Scene) -> Option<Draft> {
    report(scene.kernel, scene.missed()?)
}

fn report(kernel: &Kernel, missed: Missed) -> Option<Draft> {
    let (flow, Missed { mut sides, branch, condition, severity }) = (kernel.flow, missed);
    let is_barrier = |event| matches!(flow[event].action, Action::Barrier(_));

    sides.sort_by_key(|side| is_barrier(side.0));
    let [(sync, arriving), (other, absent)] = sides;
    if is_barrier(sync) {
        return None;
    }
    let message = format!(
        "{condition}the mask of this warp sync names lanes that never come: {} elsewhere",
        absent.with("waits", "wait")
    );

    let is_decided = |event: EventId, branch: Point| {
        flow.cfg.deciders([flow[event].point.block], |_| true).contains(&branch.block)
    };
    let is_barrier_astray = is_barrier(other)
        && branch.map_or(flow.cfg.leads_to(flow[other].point, flow[sync].point), |branch| {
            is_decided(other, branch) && !is_decided(sync, branch)
        });
    let help = if is_barrier_astray {
        divergent_barrier::HELP
    } else if takes_no_mask(kernel, sync) {
        WHOLE_WARP_HELP
    } else {
        HELP
    };
    let draft = Draft::hang(severity, message, help)
        .label(Role::WarpSync, flow[sync].point, arriving.with("waits here", "wait here"))
        .label(Role::Branch, branch, "the warp splits here")
        .label(
            if is_barrier(other) { Role::Barrier } else { Role::WarpSync },
            flow[other].point,
            absent.with("waits here instead", "wait here instead"),
        );
    Some(draft)
}

/// Whether the compiler put the sync before an instruction of the whole warp, such as a matrix product.
fn takes_no_mask(kernel: &Kernel, sync: EventId) -> bool {
    let (point, cfg) = (kernel.flow[sync].point, &kernel.flow.cfg);
    let (block, own) = (&cfg[point.block], cfg.instruction(point));
    let code = &block.function.instructions[point.instruction as usize + 1..block.instructions.end as usize];
    let mut same_line = code.iter().filter(|next| own.source.is_some() && next.source == own.source);
    same_line.any(|next| {
        matches!(
            next.op,
            Op::Opaque { .. } | Op::Async(_) | Op::Pool(_) | Op::ClusterBarrier { .. } | Op::WarpgroupSync
        )
    })
}

/// For either sync, since the one that is reported may be the one that all lanes should come to.
fn propose(finding: &Finding, sources: &Sources) -> Vec<Vec<Edit>> {
    let branch = finding.frames(Role::Branch, sources);
    finding
        .each(Role::WarpSync, sources)
        .iter()
        .flat_map(|sync| with_voted_masks(sources, sync, &branch))
        .collect()
}
