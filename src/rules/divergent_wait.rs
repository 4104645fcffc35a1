//! A lane waits for a write that another lane of its warp cannot get to make.

use super::{Definition, Draft, Page, Role, Scene, Severity, Symptom};
use crate::analysis::{Action, Blocker, EventId, Kernel, Needs, Starvation, Wait};
use crate::ir::Op;
use crate::sim::{Group, Place, State};

pub(super) const RULE: Definition = Definition {
    check,
    in_run,
    symptom: Symptom::StarvedWriter,
    repair: None,
    page: Page {
        summary: "A lane waits for a write by another lane of its warp, which cannot run meanwhile",
        what: "A loop that polls a flag, a ticket or a queue, where the write that would end it is made by another lane of\n\
               the same warp, after the loop or on the other side of a branch, and a failed pass never gives way. Also,\n\
               on any target, a write that comes after a warp sync or barrier which the waiter has yet to reach.\n\n\
               Memory is taken to start as zero unless the kernel shows otherwise. It is a warning if the two lanes meet\n\
               on one word only for particular data.",
        why: "While one part of a warp spins, the rest does not run. A wait that works because the hardware happens to\n\
              run the writer's side first is reported too: that order differs between generations, and on Hopper it\n\
              depends on how many lanes are on each side.",
        target: "sm_60",
        faulty: r"
__global__ void relay(volatile int* turn, int* order) {
    while (*turn != threadIdx.x) {}
    order[threadIdx.x] = clock();
    __threadfence();
    *turn = threadIdx.x + 1;
}",
        fix: "Order the lanes of a warp with `__syncwarp()` or a shuffle, and spin only for other warps.",
        fixed: r"
__global__ void relay(volatile int* turn, int* order) {
    int warp = threadIdx.x / 32;
    while (*turn != warp) {}
    for (int lane = 0; lane < 32; ++lane) {
        if (threadIdx.x % 32 == lane) order[threadIdx.x] = clock();
        __syncwarp();
    }
    __threadfence();
    if (threadIdx.x % 32 == 0) *turn = warp + 1;
}",
    },
};

const HELP: &str = "make the write before any lane starts to wait, with `__syncwarp()` between them, or give the waiter and \
                    the writer different warps; for lanes that wait for each other, `warplock header` has `after_flag`. \
                    On sm_70 and later, `__nanosleep(32)` in the loop also lets the writer run";
const SYNC_HELP: &str = "make the write before the sync, or start waiting after it";

fn check(kernel: &Kernel) -> Vec<Draft> {
    kernel
        .starvations()
        .iter()
        .filter_map(|(wait, starvation)| report(kernel, &kernel.waits[*wait], starvation))
        .collect()
}

fn report(kernel: &Kernel, wait: &Wait, starvation: &Starvation) -> Option<Draft> {
    let (flow, &Starvation { write, blocker, waiter, writer, needs }) = (kernel.flow, starvation);
    let when = match needs {
        Needs::Nothing => "",
        Needs::Data => "for some data or parameters, ",
        Needs::OneWarp => "in a launch of one warp, ",
    };
    let start = |why: &str, help| {
        let message = format!("{when}thread {waiter} waits for a write by thread {writer}, which {why}");
        Draft::hang(Severity::error_if(needs == Needs::Nothing), message, help).label(
            Role::Wait,
            flow[wait.poll].point,
            format!("thread {waiter} polls here"),
        )
    };
    let draft = match blocker {
        Blocker::Divergence(parting) => start("shares its warp and cannot run while it spins", HELP)
            .label(Role::Spin, wait.spin(flow), "and tries again without giving way")
            .parting(parting, &format!("thread {writer}")),
        Blocker::Sync(_) if blocker.skipped_barrier(kernel, wait).is_some() => return None,
        Blocker::Sync(sync) => {
            let role =
                if matches!(flow[sync].action, Action::Barrier(_)) { Role::Barrier } else { Role::WarpSync };
            start("first waits for it at a sync", SYNC_HELP).label(
                role,
                flow[sync].point,
                format!("thread {writer} waits here for thread {waiter}"),
            )
        }
    };
    Some(draft.label(Role::Release, flow[write].point, "so this write is never made"))
}

fn in_run(scene: &Scene) -> Option<Draft> {
    let (flow, witness) = (scene.kernel.flow, &scene.hang.witness);
    let gives_way =
        |place: &Place| matches!(flow.cfg.instruction(scene.point(place)).op, Op::Yield | Op::Sleep);
    let is_parked =
        |group: &&Group| matches!(group.state, State::Starved { .. } | State::Reconverging { .. });
    let writer = scene.groups().iter().find(is_parked).filter(|_| !witness.cycle.iter().any(gives_way))?;
    let waiter = scene
        .groups()
        .iter()
        .find(|it| it.place.warp == writer.place.warp && witness.word_of(it).is_some())?;
    let (poll, parked) = (scene.event(&waiter.place)?, scene.point(&writer.place));
    // Lanes that merely wait for the spinners to come out are not what keeps those in.
    let is_ahead = |&write: &EventId| {
        let is_between = |sync: EventId| {
            flow.cfg.leads_to(parked, flow[sync].point)
                && flow.cfg.always_precedes(flow[sync].point, flow[write].point)
        };
        write != poll && flow.cfg.leads_to(parked, flow[write].point) && !flow.syncs().any(is_between)
    };
    let write = flow.writes_meeting(flow[poll].memory()?).filter(is_ahead).min()?;
    let message = format!(
        "{} for a write by {}, in the same warp, which cannot run meanwhile",
        waiter.place.threads().with("waits", "wait"),
        writer.place.threads()
    );
    let draft = scene
        .draft(&message, HELP)
        .label(Role::Wait, flow[poll].point, waiter.place.threads().with("polls here", "poll here"))
        .label(Role::Reconverge, parked, writer.place.threads().with("is parked here", "are parked here"));
    Some(draft.label(Role::Release, flow[write].point, "so this write is never made"))
}
