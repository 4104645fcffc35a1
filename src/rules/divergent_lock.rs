//! Lanes of one warp contend for a lock, and the winner cannot reach its release.

use super::{Definition, Draft, Finding, Page, Repair, Role, Safety, Scene, Severity, Symptom, Way};
use crate::analysis::{Contention, Escape, Kernel, Lock, Rivals, Wait};
use crate::cfg::End;
use crate::ir::{FunctionKind, Op};
use crate::sim::{Group, State};
use crate::syntax::{Edit, Sources, taken_in_turns};

pub(super) const RULE: Definition = Definition {
    check,
    in_run,
    symptom: Symptom::StarvedHolder,
    repair: Some(Repair {
        safety: Safety::Safe,
        ways: &[Way { summary: "let the lanes of a warp enter the critical section in turn", propose }],
    }),
    page: Page {
        summary: "Lanes of one warp contend for a lock, and the winner cannot reach its release while the losers spin",
        what: "A loop that takes a word and retries until it succeeds, where two lanes of one warp can want the same\n\
               word, the release lies outside the part of the loop that the losers wait for, and a failed pass has no\n\
               YIELD or NANOSLEEP.\n\n\
               It is an error if lanes collide in any launch. It is a warning if that needs particular data or a\n\
               particular block shape, or if each lane has its own word but another warp wants the same ones.",
        why: "A warp runs one side of a branch at a time. The lane that wins the lock leaves the loop and is parked at\n\
              the reconvergence point until the others arrive. They never do, since they spin on the lock that it holds.\n\n\
              Volta and later can switch sides, but only at a YIELD or NANOSLEEP. Code built for an older virtual\n\
              architecture has none, and current compilers leave it out of some loops too. Moving the release into the\n\
              loop is no cure: the compiler may move it back out.",
        target: "sm_60",
        faulty: r"
__global__ void count(int* lock, int* total) {
    while (atomicCAS(lock, 0, 1) != 0) {}
    __threadfence();
    *total += 1;
    __threadfence();
    atomicExch(lock, 0);
}",
        fix: "Let one lane of each warp at a time take the lock. Better still, combine the lanes' work first and let a\n\
              single lane take it, or use one atomic and no lock.",
        fixed: r"
__global__ void count(int* lock, int* total) {
    for (int turn = 0; turn < 32; ++turn) {
        if (threadIdx.x % 32 == turn) {
            while (atomicCAS(lock, 0, 1) != 0) {}
            __threadfence();
            *total += 1;
            __threadfence();
            atomicExch(lock, 0);
        }
        __syncwarp();
    }
}",
    },
};

const HELP: &str = "let one lane of a warp at a time take the lock: `for (int i = 0; i < 32; ++i) { if (threadIdx.x % 32 == i) \
                    { lock; work; unlock; } __syncwarp(); }`, or use `with_lock` from `warplock header`. \
                    On sm_70 and later, `__nanosleep(32)` in the loop also lets the winner run";

fn check(kernel: &Kernel) -> Vec<Draft> {
    // A ticket lock is a wait for a write, and reported as one.
    let can_starve = |wait: &Wait| wait.yields.is_none() && wait.acquire.is_some();
    kernel
        .locks
        .iter()
        .filter(|lock| can_starve(kernel.wait_of(lock)))
        .filter_map(|lock| report(kernel, lock))
        .collect()
}

fn report(kernel: &Kernel, lock: &Lock) -> Option<Draft> {
    let (flow, wait, acquire) = (kernel.flow, kernel.wait_of(lock), lock.acquire);
    let contention = kernel.contention(acquire)?;
    let escapes = kernel.escapes(wait, &contention.warp, |event| lock.releases.contains(&event));
    let stuck = escapes.iter().find_map(|escape| match *escape {
        Escape::Stuck(release, parting) => Some((flow[release].point, parting)),
        Escape::Free(_) => None,
    });
    let draft =
        Draft::hang(Severity::error_if(contention.rivals == Rivals::Always), message(&contention), HELP)
            .label(Role::Acquire, flow[acquire].point, "one lane wins the lock here")
            .label(Role::Spin, wait.spin(flow), "the others try again, and never give way");
    if let Some((release, parting)) = stuck {
        return Some(draft.parting(parting, "the winner").label(
            Role::Release,
            release,
            "so this release is never reached",
        ));
    }
    // A lone `lock()` function leaves the release to its caller, which is further off still.
    let returns =
        flow.cfg.blocks().filter(|&block| flow.cfg[block].end == End::Exit).map(|block| flow.cfg.last(block));
    let back = { returns }.find(|&point| matches!(flow.cfg.instruction(point).op, Op::Return { .. }))?;
    (flow.root().kind == FunctionKind::Device && lock.releases.is_empty())
        .then(|| draft.label(Role::Exit, back, "so the winner cannot return to release it"))
}

fn message(contention: &Contention) -> String {
    let threads = contention.warp.threads(contention.lanes);
    let stuck = "the winner cannot reach the release while the others spin";
    match contention.rivals {
        Rivals::Always => format!("{threads} share a warp and contend for this lock; {stuck}"),
        Rivals::ForSomeData => {
            format!(
                "if data or parameters make two lanes of a warp want the same lock (say {threads}), {stuck}"
            )
        }
        Rivals::InNarrowBlocks => {
            let [x, y, z] = contention.warp.scenario.shape;
            format!(
                "in a block narrower than a warp, such as {x}×{y}×{z}, {threads} contend for this lock; {stuck}"
            )
        }
        Rivals::OtherWarps => format!(
            "with more than one warp, {threads} want the same locks as lanes of another; \
             each warp's winners wait for its losers while holding what the other's losers need"
        ),
    }
}

fn in_run(scene: &Scene) -> Option<Draft> {
    let holder = scene.hang.holder.as_ref()?;
    let (losers, winner) = (&scene.groups()[holder.waiting].place, &scene.groups()[holder.now?]);
    let role = match winner.state {
        State::Starved { .. } => Role::Branch,
        State::Reconverging { .. } => Role::Reconverge,
        _ => return None,
    };
    let spins_beside = |group: &&Group| group.place.warp == winner.place.warp && group.is_spinning();
    let siblings = &scene.groups().iter().find(spins_beside)?.place;
    let message = format!(
        "{} this lock, and cannot reach the release while {} in the same warp",
        holder.acquire.threads().with("wins", "win"),
        siblings.threads().with("spins", "spin")
    );
    let draft = scene.draft(&message, HELP).label(
        Role::Acquire,
        scene.point(losers),
        "one lane wins the lock here, and the others never give way",
    );
    Some(draft.label(role, scene.point(&winner.place), "the winner is parked here"))
}

fn propose(finding: &Finding, sources: &Sources) -> Vec<Vec<Edit>> {
    let [acquire, spin, release] =
        [Role::Acquire, Role::Spin, Role::Release].map(|role| finding.frames(role, sources));
    taken_in_turns(sources, &acquire, &spin, &release)
}
