//! A warp-aggregated atomic whose address can differ between the lanes that meet there.

use super::{Definition, Draft, Page, Role, Severity, Symptom};
use crate::analysis::{Action, Basis, EventId, Kernel, Memory, ValueId};
use crate::cfg::Point;

pub(super) const RULE: Definition = Definition {
    check,
    in_run: |_| None,
    symptom: Symptom::Meeting,
    repair: None,
    page: Page {
        summary: "A warp-aggregated atomic whose address can differ between the lanes that meet there",
        what: "One leader adds the number of active lanes at its own address, although the others may have had another:\n\n\
               - The address changes with each pass of a loop, and a lock in that loop gives way, so that lanes of\n  \
                 different passes meet. CUDA 11.1 and 11.2 made this out of a plain `atomicAdd`.\n\
               - The aggregation is written by hand, and the address comes from each lane's data.",
        why: "The total is right, but it is added to the wrong counters.",
        target: "sm_90",
        faulty: r"
__global__ void histogram(const int* keys, int* bins) {
    int key = keys[threadIdx.x];
    if (key < 0) return;
    unsigned peers = __activemask();
    if (threadIdx.x % 32 == __ffs(peers) - 1) atomicAdd(&bins[key], __popc(peers));
}",
        fix: "Group the lanes by address with `__match_any_sync`. If the compiler did the aggregating, use a newer one or\n\
              put `__syncwarp()` at the top of the loop.",
        fixed: r"
__global__ void histogram(const int* keys, int* bins) {
    int key = keys[threadIdx.x];
    if (key < 0) return;
    unsigned peers = __match_any_sync(__activemask(), key);
    if (threadIdx.x % 32 == __ffs(peers) - 1) atomicAdd(&bins[key], __popc(peers));
}",
    },
};

const HELP: &str = "group the lanes by address with `__match_any_sync`; if the compiler made this aggregation, use a newer \
                    one or put `__syncwarp()` at the top of the loop";

fn check(kernel: &Kernel) -> Vec<Draft> {
    let atomics = kernel.flow.accesses().filter(|(_, memory)| memory.is_atomic());
    atomics.filter_map(|(id, memory)| report(kernel, id, memory)).collect()
}

fn report(kernel: &Kernel, atomic: EventId, memory: &Memory) -> Option<Draft> {
    let flow = kernel.flow;
    let vote = flow.counted_vote(memory)?;
    let gives_way = drift(kernel, memory.address, vote);
    let (severity, message) = match gives_way {
        Some(_) => (
            Severity::Error,
            "lanes in different passes of the loop can meet at this aggregated atomic, and all are counted at the leader's address",
        ),
        None if differs_by_data(kernel, atomic, vote) => (
            Severity::Warning,
            "if the lanes' data give different addresses, all are still counted at the leader's",
        ),
        None => return None,
    };
    let draft = Draft::wrong_result(severity, message, HELP)
        .label(Role::Access, flow[atomic].point, "one lane adds for all that are here")
        .label(Role::Yield, gives_way, "lanes drift into different passes here");
    Some(draft)
}

/// A wait that lets some lanes get a pass ahead, in a loop that moves `address` and never syncs.
fn drift(kernel: &Kernel, address: ValueId, vote: Point) -> Option<Point> {
    let flow = kernel.flow;
    flow.cfg.loops_around(vote.block).filter(|&header| flow.values.home(address) >= header).find_map(
        |header| {
            let syncs = flow
                .events_in_loop(header)
                .any(|(_, event)| matches!(event.action, Action::WarpSync { .. } | Action::Barrier(_)));
            let mut waits = kernel
                .waits
                .iter()
                .filter(|wait| !syncs && flow.cfg.loop_contains(header, flow[wait.poll].point.block));
            waits.find_map(|wait| wait.yields.filter(|_| kernel.contention(wait.poll).is_some()))
        },
    )
}

fn differs_by_data(kernel: &Kernel, atomic: EventId, vote: Point) -> bool {
    let warp = kernel.samples.warp(kernel.samples.scenarios[0], 0, 0);
    let (voters, address) = (warp.arrival(vote.block).together(), warp.address(atomic));
    let is_elsewhere = |lane| voters.iter().any(|voter| address.word(voter) != address.word(lane));
    let leaders = warp.at(atomic).together();
    address.basis == Basis::Data
        && leaders.count() == 1
        && leaders.iter().all(is_elsewhere)
        && kernel.flow.values.home(kernel.flow.memory(atomic).address) <= vote.block
}
