//! A barrier that some live threads do not reach, or reach elsewhere.

use std::rc::Rc;

use super::scene::event_at;
use super::{
    Counted, Definition, Draft, Effect, Finding, Miscount, Missed, Page, Repair, Role, Safety, Scene,
    Severity, Symptom, Way,
};
use crate::analysis::{Action, Arrival, Basis, EventId, Kernel, Needs, ValueId, Warp};
use crate::ir::{Reconvergence, WARP_SIZE};
use crate::sim::Place;
use crate::syntax::{Edit, Sources, recounted, with_barrier_lifted};

pub(super) const RULE: Definition = Definition {
    check,
    in_run,
    symptom: Symptom::Meeting,
    repair: Some(Repair {
        safety: Safety::Unsafe,
        ways: &[LIFT, Way { summary: "correct the barrier's count", propose: recount }],
    }),
    page: Page {
        summary: "A block or named barrier that some live threads do not reach, reach elsewhere, or cannot fill",
        what: "- Lanes of one warp that wait at different barriers, as after a bounds check or a loop that some lanes run\n  \
                 once more than others. The unaligned `barrier.sync` allows this and is not reported.\n\
               - A barrier that other threads skip while they wait for something that comes after it.\n\
               - A named barrier that expects more threads than can arrive.\n\n\
               A thread that exits is not waited for, and whole warps may use different barrier instructions. A branch is\n\
               reported only if a launch is found that splits a warp there; the finding names its threads.",
        why: "Since Volta a barrier waits for every live thread, and `__syncthreads()` needs all lanes of a warp at the same\n\
              instruction. Earlier GPUs counted a warp as soon as one lane arrived, so such code often ran there with a\n\
              hidden race, and hangs after an upgrade.",
        target: "sm_90",
        faulty: r"
__global__ void sum(const int* in, int* out, int n) {
    __shared__ int total;
    for (int i = threadIdx.x; i < n; i += blockDim.x) {
        atomicAdd(&total, in[i]);
        __syncthreads();
    }
    __syncthreads();
    if (threadIdx.x == 0) *out = total;
}",
        fix: "Make the condition around the barrier the same for the whole block, and guard only the work.",
        fixed: r"
__global__ void sum(const int* in, int* out, int n) {
    __shared__ int total;
    for (int base = 0; base < n; base += blockDim.x) {
        if (base + threadIdx.x < n) atomicAdd(&total, in[base + threadIdx.x]);
        __syncthreads();
    }
    __syncthreads();
    if (threadIdx.x == 0) *out = total;
}",
    },
};

pub(super) const LIFT: Way =
    Way { summary: "let every thread come to the barrier and guard only the work", propose: lift };

pub(super) const HELP: &str = "move the barrier out of the branch, or give all threads the same number of rounds and guard only the work";
const ROLE_HELP: &str =
    "let every thread call the barrier, or use a named barrier sized for those that do: `bar.sync 1, 64;`";
const COUNT_HELP: &str =
    "give the barrier the number of threads that really arrive, rounded up to whole warps";

fn check(kernel: &Kernel) -> Vec<Draft> {
    let elsewhere = kernel
        .mismatches()
        .iter()
        .filter_map(|mismatch| met_elsewhere(kernel, Missed::in_sample(kernel, mismatch)));
    let unfilled = kernel.flow.events().filter_map(|(id, _)| cannot_fill(kernel, id));
    elsewhere.chain(skipped_by_waiter(kernel)).chain(unfilled).collect()
}

fn in_run(scene: &Scene) -> Option<Draft> {
    met_elsewhere(scene.kernel, scene.missed()?)
}

/// For two parts of a warp that a run took through different barrier instructions at once.
pub(super) fn passed_split(kernel: &Kernel, places: &[Place; 2]) -> Option<Draft> {
    let side = |place| Some((event_at(kernel.flow, place)?, Place::threads(place)));
    let mut sides = [side(&places[0])?, side(&places[1])?];
    sides.sort_by_key(|side| side.0);
    let draft = met_elsewhere(
        kernel,
        Missed { sides, branch: None, condition: String::new(), severity: Severity::Error },
    )?;
    Some(draft.with_effect(Effect::WrongResult))
}

fn met_elsewhere(kernel: &Kernel, missed: Missed) -> Option<Draft> {
    let (flow, Missed { sides, branch, condition, severity }) = (kernel.flow, missed);
    if !sides.iter().all(|side| matches!(flow[side.0].action, Action::Barrier(_))) {
        return None;
    }
    let [(barrier, arriving), (other, absent)] = sides;
    let whole = if arriving.warp == absent.warp { "warp" } else { "block" };
    let message = format!(
        "{condition}{} this barrier, where {} in the same {whole}",
        absent.with("never reaches", "never reach"),
        arriving.with("waits", "wait")
    );
    // One lane counts for its warp under the token stack, and where the barrier is merely predicated.
    let counts_warps = arriving.warp == absent.warp
        && (flow.root().reconvergence == Reconvergence::TokenStack || flow[barrier].guard != ValueId::TRUE);
    let draft = if counts_warps {
        Draft::wrong_result(severity, message, HELP)
    } else {
        Draft::hang(severity, message, HELP)
    };
    let branch = branch.filter(|&point| point != flow[barrier].point);
    Some(
        draft
            .label(Role::Barrier, flow[barrier].point, arriving.with("waits here", "wait here"))
            .label(Role::Branch, branch, format!("the {whole} splits here"))
            .label(Role::Barrier, flow[other].point, absent.with("waits here instead", "wait here instead")),
    )
}

fn skipped_by_waiter(kernel: &Kernel) -> Vec<Draft> {
    let flow = kernel.flow;
    let drafts = kernel.starvations().iter().filter_map(|(wait, starvation)| {
let barrier = starvation.blocker.skipped_barrier(kernel, &kernel.waits[*wait])?;
        let (waiter, writer) = (starvation.waiter, starvation.writer);
        let message = format!("thread {waiter} never reaches this barrier: it stays alive, waiting for a write that comes after it");
        let draft = Draft::hang(Severity::error_if(starvation.needs == Needs::Nothing), message, ROLE_HELP)
            .label(Role::Barrier, flow[barrier].point, format!("thread {writer} waits here for the whole block"))
            .label(Role::Wait, flow[kernel.waits[*wait].poll].point, format!("thread {waiter} polls here"))
            .label(Role::Release, flow[starvation.write].point, "so this write is never made");
        Some(draft)
    });
    drafts.collect()
}

fn cannot_fill(kernel: &Kernel, event: EventId) -> Option<Draft> {
    let flow = kernel.flow;
    let Action::Barrier(barrier) = flow[event].action else { return None };
    let count = flow.values.as_constant(barrier.count.filter(|_| barrier.waits)?)?;
    let may_be_same = |id: ValueId| {
        id == barrier.id || [id, barrier.id].iter().any(|&id| flow.values.as_constant(id).is_none())
    };
    let arrivals = flow
        .events()
        .filter(|(_, other)| matches!(other.action, Action::Barrier(other) if may_be_same(other.id)));
    let arrivals: Vec<_> = arrivals.map(|(id, _)| id).collect();
    // Other arguments or data than the sample's may bring more warps.
    let may_come = |arrival: Arrival| !arrival.possible().is_empty() || arrival.basis > Basis::Exact;
    let arrives = |warp: &Rc<Warp>, id: EventId| {
        warp.clone().passes(flow[id].point.block).any(|warp| may_come(warp.at(id)))
    };
    // A warp that arrives without waiting goes on, and can count again.
    let counts = |warp: Rc<Warp>| {
        let waits = |id: &&EventId| matches!(flow[**id].action, Action::Barrier(it) if it.waits);
        let passing = arrivals.iter().filter(|id| !waits(id) && arrives(&warp, **id)).count() as u32;
        passing + u32::from(arrivals.iter().filter(waits).any(|&id| arrives(&warp, id)))
    };
    let mut most = 0;
    for &scenario in &kernel.samples.scenarios {
        most = most.max(kernel.samples.block(scenario, 0).map(counts).sum::<u32>() * WARP_SIZE as u32);
        if most >= count {
            return None;
        }
    }
    let message = format!(
        "this barrier waits for {count} threads, but at most {most} can arrive, whatever the block size"
    );
    (most > 0).then(|| {
        Draft::hang(Severity::Error, message, COUNT_HELP)
            .with_miscount(Miscount { of: Counted::Arrivals, expected: count, got: most })
            .label(Role::Barrier, flow[event].point, "it never fills")
    })
}

fn lift(finding: &Finding, sources: &Sources) -> Vec<Vec<Edit>> {
    let (barriers, branch) = (finding.each(Role::Barrier, sources), finding.frames(Role::Branch, sources));
    let missed = barriers.iter().filter(|_| finding.miscount.is_none());
    missed.flat_map(|barrier| with_barrier_lifted(sources, barrier, &branch)).collect()
}

fn recount(finding: &Finding, sources: &Sources) -> Vec<Vec<Edit>> {
    let Some(Miscount { expected, got, .. }) = finding.miscount else { return Vec::new() };
    recounted(&finding.each(Role::Barrier, sources).concat(), expected, got, true, |_| true)
}
