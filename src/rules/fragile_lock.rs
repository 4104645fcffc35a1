//! A lock that is sound only through a YIELD, or through the layout that this compiler chose.

use super::{Definition, Draft, Page, Role, Severity, Symptom};
use crate::analysis::{Escape, Flow, Kernel, Lock, Wait};
use crate::ir::{Collective, Op};

pub(super) const RULE: Definition = Definition {
    check,
    in_run: |_| None,
    symptom: Symptom::StarvedHolder,
    repair: None,
    page: Page {
        summary: "A lock that works on this target only through a YIELD or through the layout that this compiler chose",
        what: "A lock that lanes of one warp contend for and that does not hang in this build: either its loop gives way,\n\
               or the compiler kept the release inside the loop. This is a note, hidden unless asked for.",
        why: "Neither is promised by the source. Another compiler version, another target or `-G` can drop the YIELD or\n\
              move the release after the loop, and the same code then hangs.",
        target: "sm_90",
        faulty: r"
__global__ void count(int* lock, int* total) {
    while (atomicCAS(lock, 0, 1) != 0) {}
    __threadfence();
    *total += 1;
    __threadfence();
    atomicExch(lock, 0);
}",
        fix: "Check every target that you ship, or make sure that no two lanes of a warp contend.",
        fixed: r"
__global__ void count(int* lock, int* total) {
    int lanes = __popc(__activemask());
    if (threadIdx.x % 32 != 0) return;
    while (atomicCAS(lock, 0, 1) != 0) {}
    __threadfence();
    *total += lanes;
    __threadfence();
    atomicExch(lock, 0);
}",
    },
};

const HELP: &str =
    "check every target that you ship, or use `with_lock` or `take_turns` from `warplock header`";

fn check(kernel: &Kernel) -> Vec<Draft> {
    kernel.locks.iter().filter_map(|lock| report(kernel, lock)).collect()
}

fn report(kernel: &Kernel, lock: &Lock) -> Option<Draft> {
    let (flow, wait, acquire) = (kernel.flow, kernel.wait_of(lock), lock.acquire);
    let contention = kernel.contention(acquire)?;
    let escapes = kernel.escapes(wait, &contention.warp, |event| lock.releases.contains(&event));
    let stuck = escapes.iter().find(|escape| matches!(escape, Escape::Stuck(..)));
    let (Escape::Free(release) | Escape::Stuck(release, _)) = *stuck.or(escapes.first())?;
    let (reason, gives_way) = match stuck {
        Some(_) => ("the loop gives way", Some(wait.yields?)),
        None if meets_in_each_pass(flow, wait) => return None,
        None => ("the compiler kept the release inside the loop", None),
    };
    let message = format!("lanes of one warp contend for this lock, which works here only because {reason}");
    let draft = Draft::hang(Severity::Note, message, HELP)
        .label(Role::Acquire, flow[acquire].point, "one lane wins the lock here")
        .label(Role::Yield, gives_way, "the losers let the winner run here")
        .label(Role::Release, flow[release].point, "the winner releases it here");
    Some(draft)
}

/// No compiler may move a release across a sync, of which only the vote or shuffle may be left.
/// A vote on a constant only asks which lanes are active.
fn meets_in_each_pass(flow: &Flow, wait: &Wait) -> bool {
    let blocks = wait.cycle.iter().map(|&block| &flow.cfg[block]);
    let mut code =
        blocks.flat_map(|it| it.instructions.clone().map(|index| &it.function.instructions[index as usize]));
    code.any(|instruction| match &instruction.op {
        Op::Collective { op: Collective::Vote { predicate, .. }, .. } => predicate.constant().is_none(),
        op => matches!(op, Op::Collective { .. } | Op::WarpSync { .. }),
    })
}
