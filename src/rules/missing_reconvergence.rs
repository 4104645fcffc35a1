//! A split warp reaches a barrier that counts warps.

use super::{Definition, Draft, Page, Role, Severity, Symptom};
use crate::analysis::{Action, Basis, EventId, Kernel, Sources, split_at};
use crate::cfg::{BlockId, End};
use crate::ir::{BranchWhen, Op, Reconvergence};

pub(super) const RULE: Definition = Definition {
    check,
    in_run: |_| None,
    symptom: Symptom::Meeting,
    repair: None,
    page: Page {
        summary: "A split warp reaches a barrier with no reconvergence before it, on a GPU whose barriers count warps",
        what: "On Fermi to Pascal: a branch that depends on the thread, after which both sides come to the same barrier\n\
               with no SSY or other token to join them first.",
        why: "Before Volta, one arriving lane counts for its whole warp. The first part of the warp opens the barrier while\n\
              the other has not done its work, and the second part then arrives at a barrier that the rest have left.\n\n\
              Old compilers did this when the condition came through an argument of a function that was not inlined.\n\
              Current ones do it when inline PTX promises, with `bra.uni`, that a branch does not split the warp.",
        target: "sm_60",
        faulty: r#"
__global__ void publish(volatile int* scratch, int* out, int rounds) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p bra.uni DONE; }" ::"r"(threadIdx.x));
    for (int i = 0; i < rounds; ++i) *scratch = i;
    asm volatile("DONE:" ::: "memory");
    __syncthreads();
    out[threadIdx.x] = *scratch;
}"#,
        fix: "Write the branch so that the compiler sees that it depends on the thread, in the same function as the barrier.",
        fixed: r"
__global__ void publish(volatile int* scratch, int* out, int rounds) {
    if (threadIdx.x == 0)
        for (int i = 0; i < rounds; ++i) *scratch = i;
    __syncthreads();
    out[threadIdx.x] = *scratch;
}",
    },
};

const HELP: &str = "test the thread id in the function that holds the barrier, with no `bra.uni`, or rebuild with a newer compiler";

fn check(kernel: &Kernel) -> Vec<Draft> {
    let flow = kernel.flow;
    if flow.root().reconvergence != Reconvergence::TokenStack {
        return Vec::new();
    }
    let can_split = |&fork: &BlockId| {
        let is_unanimous = matches!(
            flow.cfg.instruction(flow.cfg.last(fork)).op,
            Op::Branch { when: BranchWhen::Unanimous, .. }
        );
        matches!(flow.cfg[fork].end, End::Fork { .. })
            && !is_unanimous
            && flow.depends_on(flow.condition(fork), Sources::THREAD)
    };
    let report = |fork| {
        let barrier = unjoined_barrier(kernel, fork)?;
        let split = split_at(kernel, fork)?;
        let [taken, others] = split.sides.map(|side| split.warp.threads(side));
        let message = format!(
            "{taken} and {others} reach this barrier separately, and whichever comes first counts for the whole warp"
        );
        let draft = Draft::wrong_result(Severity::error_if(split.basis <= Basis::Launch), message, HELP)
            .label(Role::Barrier, flow[barrier].point, "the warp arrives here in two parts")
            .label(Role::Branch, split.point, "it splits here, and nothing joins it again");
        Some(draft)
    };
    flow.cfg.blocks().filter(can_split).filter_map(report).collect()
}

/// The barrier that both sides of `fork` come to, if it is the first place where they wait.
fn unjoined_barrier(kernel: &Kernel, fork: BlockId) -> Option<EventId> {
    let cfg = &kernel.flow.cfg;
    let onward = std::iter::successors(cfg.post_dominator(fork), |&block| cfg.post_dominator(block));
    // A join on only one side, such as the pop of a loop's token, holds that side back as well.
    let first = onward.clone().next()?;
    let between = cfg.blocks().skip(fork.index() + 1).take_while(|&block| block < first);
    let is_joined =
        between.flat_map(|block| kernel.flow.events_in(block)).any(|(id, _)| kernel.parks(id, fork));
    kernel
        .first_join(onward)
        .filter(|&event| !is_joined && matches!(kernel.flow[event].action, Action::Barrier(_)))
}
