//! A holder acquires a word that is or may be its own.

use super::{Definition, Draft, Page, Role, Scene, Severity, Symptom};
use crate::analysis::{Kernel, Nesting, NestingFault};

pub(super) const RULE: Definition = Definition {
    check,
    in_run,
    symptom: Symptom::Spin,
    repair: None,
    page: Page {
        summary: "A thread that holds a lock waits for a word that is, or may be, that same lock",
        what: "A second acquire under a first, where both addresses are the same (an error) or are equal for some data, as\n\
               when two keys hash to one stripe (a warning). A test that the two differ is taken into account.",
        why: "Spin locks are not re-entrant. The thread waits for a release that only it can make.",
        target: "sm_90",
        faulty: r"
__device__ void lock(int* word) { while (atomicCAS(word, 0, 1) != 0) {} __threadfence(); }
__device__ void unlock(int* word) { __threadfence(); atomicExch(word, 0); }

__global__ void move(int* stripes, int* counts, int from, int to) {
    if (threadIdx.x != 0) return;
    int low = min(from & 7, to & 7), high = max(from & 7, to & 7);
    lock(&stripes[low]);
    lock(&stripes[high]);
    counts[from] -= 1;
    counts[to] += 1;
    unlock(&stripes[high]);
    unlock(&stripes[low]);
}",
        fix: "Take the second lock only if it is another word.",
        fixed: r"
__device__ void lock(int* word) { while (atomicCAS(word, 0, 1) != 0) {} __threadfence(); }
__device__ void unlock(int* word) { __threadfence(); atomicExch(word, 0); }

__global__ void move(int* stripes, int* counts, int from, int to) {
    if (threadIdx.x != 0) return;
    int low = min(from & 7, to & 7), high = max(from & 7, to & 7);
    lock(&stripes[low]);
    if (high != low) lock(&stripes[high]);
    counts[from] -= 1;
    counts[to] += 1;
    if (high != low) unlock(&stripes[high]);
    unlock(&stripes[low]);
}",
    },
};

const HELP: &str = "take the second lock only if it is another word, as `with_locks` from `warplock header` does, \
                    or release the first one before";

fn check(kernel: &Kernel) -> Vec<Draft> {
    let flow = kernel.flow;
    // Coming round to a lock that was not released is a leak, and reported as one.
    let leaks = |outer| {
        kernel
            .locks
            .iter()
            .any(|lock| lock.acquire == outer && !lock.releases.is_empty() && kernel.leak(lock).is_some())
    };
    let report = |&Nesting { outer, inner, thread, is_certain, .. }: &Nesting| {
        let when = if is_certain { "" } else { "if data or parameters make the two addresses equal, " };
        let message = format!("{when}thread {} waits for a lock that it already holds", thread.0);
        Draft::hang(Severity::error_if(is_certain), message, HELP)
            .label(Role::Wait, flow[inner].point, "it waits for the word here")
            .label(Role::Acquire, flow[outer].point, "having taken it here")
    };
    kernel
        .nestings()
        .iter()
        .filter(|nesting| nesting.fault == NestingFault::SameWord && !leaks(nesting.outer))
        .map(report)
        .collect()
}

fn in_run(scene: &Scene) -> Option<Draft> {
    let (holder, witness) = (scene.hang.holder.as_ref()?, &scene.hang.witness);
    let stuck = &scene.groups()[holder.now?];
    let taken = witness
        .word_of(stuck)?
        .writer
        .as_ref()
        .filter(|it| (it.warp, it.lanes) == (holder.acquire.warp, holder.acquire.lanes))?;
    let message = format!("{} waits for a lock that it already holds", scene.name(taken));
    let draft = scene.draft(&message, HELP).label(
        Role::Wait,
        scene.point(&stuck.place),
        "it waits for the word here",
    );
    Some(draft.label(Role::Acquire, scene.point(taken), "having taken it here"))
}
