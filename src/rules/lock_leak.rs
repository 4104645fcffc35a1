//! A path from an acquire to the exit without its release.

use super::{Definition, Draft, Page, Role, Scene, Severity, Symptom};
use crate::analysis::{Kernel, Lock};
use crate::ir::FunctionKind;

pub(super) const RULE: Definition = Definition {
    check,
    in_run,
    symptom: Symptom::Spin,
    page: Page {
        summary: "A path from an acquire to the exit without its release",
        what: "A lock that its holder releases on some paths but not on another, as after an early `return`, `break` or\n\
               `continue`; or one that nothing in the kernel ever releases. A lock that another thread releases is taken to\n\
               be handed over.",
        why: "The next thread to want the lock, in this launch or a later one, waits for ever.",
        target: "sm_90",
        faulty: r"
__global__ void raise(int* lock, int* best, int value) {
    if (threadIdx.x != 0) return;
    while (atomicCAS(lock, 0, 1) != 0) {}
    __threadfence();
    if (*best >= value) return;
    *best = value;
    __threadfence();
    atomicExch(lock, 0);
}",
        fix: "Release on every path. A guard object whose destructor releases makes that automatic.",
        fixed: r"
__global__ void raise(int* lock, int* best, int value) {
    if (threadIdx.x != 0) return;
    while (atomicCAS(lock, 0, 1) != 0) {}
    __threadfence();
    if (*best < value) *best = value;
    __threadfence();
    atomicExch(lock, 0);
}",
    },
};

const HELP: &str = "release the lock on every path, for example in the destructor of a guard object";

fn check(kernel: &Kernel) -> Vec<Draft> {
    // A device function may well return with the lock held: that is what `lock()` is for.
    let locks = kernel.locks.iter().filter(|_| kernel.flow.root().kind == FunctionKind::Kernel);
    locks.filter_map(|lock| report(kernel, lock)).collect()
}

fn report(kernel: &Kernel, lock: &Lock) -> Option<Draft> {
    let (flow, exit) = (kernel.flow, kernel.leak(lock)?);
    let release = lock.releases.first().map(|&release| flow[release].point);
    let message = match release {
        Some(_) => {
            "if the holder takes the path that skips the release, the next thread to want this lock waits for ever"
        }
        None => "nothing releases this lock, so the second thread to want it waits for ever",
    };
    let acquire = flow[lock.acquire].point;
    let skipping = release.and_then(|release| {
        flow.cfg.controllers(release.block).iter().copied().find(|&fork| fork >= acquire.block)
    });
    let draft = Draft::hang(Severity::Warning, message, HELP)
        .label(Role::Acquire, acquire, "the lock is taken here")
        .label(
            Role::Branch,
            skipping.map(|fork| flow.cfg.last(fork)),
            "one side of this branch skips the release",
        )
        .label(Role::Release, release, "it is released here only")
        .label(Role::Exit, exit, "the thread can end here, still holding it");
    Some(draft)
}

fn in_run(scene: &Scene) -> Option<Draft> {
    let holder = scene.hang.holder.as_ref().filter(|holder| holder.now.is_none())?;
    let waiting = &scene.groups()[holder.waiting].place;
    let message = format!(
        "{} this lock and never {} it, so {} for ever",
        scene.with(&holder.acquire, "takes", "take"),
        if holder.acquire.lanes.count() == 1 { "releases" } else { "release" },
        scene.with(waiting, "waits", "wait")
    );
    let (acquire, poll) = (scene.point(&holder.acquire), scene.point(waiting));
    let draft = scene.draft(&message, HELP).label(
        Role::Acquire,
        acquire,
        "the lock is taken here, and the holder exits with it",
    );
    Some(draft.label(Role::Wait, (poll != acquire).then_some(poll), "the next one to want it spins here"))
}
