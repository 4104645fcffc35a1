//! A lock's holder waits at a barrier or warp sync for threads that are waiting for the lock.

use std::mem::discriminant;

use super::{Definition, Draft, Page, Role, Scene, Severity, Symptom};
use crate::analysis::{Action, EventId, Kernel, Lock, Rivals};
use crate::ir::Lanes;
use crate::sim::Group;

pub(super) const RULE: Definition = Definition {
    check,
    in_run,
    symptom: Symptom::Meeting,
    repair: None,
    page: Page {
        summary: "A barrier or warp sync under a lock, which waits for threads that are spinning on that lock",
        what: "A barrier between an acquire and its release when two threads of the block contend for the lock, or a warp\n\
               sync there whose mask names a contending lane. Also a sync inside the spin that the winner leaves behind.",
        why: "The holder waits for the others to arrive, and they wait for the holder to release. No YIELD helps, so this\n\
              hangs on every GPU whose syncs count threads.",
        target: "sm_90",
        faulty: r"
__global__ void add(int* lock, int* sums) {
    bool leader = threadIdx.x % 32 == 0;
    if (leader) while (atomicCAS(lock, 0, 1) != 0) {}
    __threadfence();
    __syncthreads();
    sums[threadIdx.x] += 1;
    __threadfence();
    __syncthreads();
    if (leader) atomicExch(lock, 0);
}",
        fix: "Let one thread take the lock for all that sync with it, or move the sync out of the critical section.",
        fixed: r"
__global__ void add(int* lock, int* sums) {
    bool leader = threadIdx.x == 0;
    if (leader) while (atomicCAS(lock, 0, 1) != 0) {}
    __threadfence();
    __syncthreads();
    sums[threadIdx.x] += 1;
    __threadfence();
    __syncthreads();
    if (leader) atomicExch(lock, 0);
}",
    },
};

const HELP: &str = "let one thread take the lock for all that sync with it, as `with_lock_per_block` and \
                    `with_lock_per_warp` from `warplock header` do, or move the sync out of the critical section";

fn check(kernel: &Kernel) -> Vec<Draft> {
    kernel
        .locks
        .iter()
        .filter(|lock| !lock.releases.is_empty())
        .filter_map(|lock| report(kernel, lock))
        .collect()
}

fn report(kernel: &Kernel, lock: &Lock) -> Option<Draft> {
    let (flow, acquire) = (kernel.flow, lock.acquire);
    let spinning = kernel.wait_of(lock).events(flow);
    // Losers that sync in each pass keep the holder company.
    let is_joined = |sync: EventId| {
        spinning.iter().any(|&own| discriminant(&flow[own].action) == discriminant(&flow[sync].action))
    };
    let is_before_release = |sync: EventId| {
        lock.releases
            .iter()
            .any(|&release| release > sync || flow.cfg.loop_of(flow[sync].point.block).is_some())
    };
    let syncs = lock.syncs.iter().filter(|&&sync| !is_joined(sync) && is_before_release(sync));
    let (barriers, warp_syncs): (Vec<EventId>, Vec<EventId>) =
        syncs.partition(|&&sync| matches!(flow[sync].action, Action::Barrier(_)));
    let (sync, role, who, is_certain) =
        barriers.iter().chain(&warp_syncs).find_map(|&sync| match flow[sync].action {
            Action::Barrier(barrier) if barrier.waits && barrier.count.is_none() => Some((
                sync,
                Role::Barrier,
                "other threads of its block".to_owned(),
                kernel.is_contended_in_block(acquire)?,
            )),
            // A mask that is voted under the lock names only the lanes that are there.
            Action::WarpSync { mask, .. } if !flow.votes_after(mask, acquire) => {
                let contention = kernel
                    .contention(acquire)
                    .filter(|contention| contention.rivals != Rivals::OtherWarps)?;
                let (warp, holder) = (&contention.warp, contention.lanes.first());
                let losers = (contention.lanes - Lanes(1 << holder)) & Lanes(warp.value(mask).word(holder));
                (!losers.is_empty()).then(|| {
                    (
                        sync,
                        Role::WarpSync,
                        warp.threads(losers).to_string(),
                        contention.rivals == Rivals::Always,
                    )
                })
            }
            _ => None,
        })?;
    let when = if is_certain { "" } else { "if data or the launch makes them want the same lock, " };
    let message =
        format!("{when}the holder of this lock waits at a sync for {who}, which are waiting for the lock");
    let draft = Draft::hang(Severity::error_if(is_certain), message, HELP)
        .label(role, flow[sync].point, "the holder waits here for the others")
        .label(Role::Acquire, flow[acquire].point, "they spin here")
        .label(
            Role::Release,
            lock.releases.last().map(|&release| flow[release].point),
            "so this release is never reached",
        );
    Some(draft)
}

fn in_run(scene: &Scene) -> Option<Draft> {
    let (flow, holder) = (scene.kernel.flow, scene.hang.holder.as_ref()?);
    let sync = scene.sync(&scene.groups()[holder.now?])?;
    let is_beside =
        |group: &&Group| group.place.warp.block == holder.acquire.warp.block && group.is_spinning();
    let losers = &scene.groups().iter().find(is_beside)?.place;
    let role = if matches!(flow[sync].action, Action::Barrier(_)) { Role::Barrier } else { Role::WarpSync };
    let message = format!(
        "the holder of this lock waits at a sync, while {} for the lock",
        losers.threads().with("waits", "wait")
    );
    let draft =
        scene.draft(&message, HELP).label(role, flow[sync].point, "the holder waits here for the others");
    Some(draft.label(Role::Acquire, scene.point(losers), "they spin here"))
}
