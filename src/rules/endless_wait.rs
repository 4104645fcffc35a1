//! A wait that nothing will satisfy.

use super::{Definition, Draft, Page, Role, Scene, Symptom};
use crate::sim::{Group, State};

pub(super) const RULE: Definition = Definition {
    check: |_| Vec::new(),
    in_run,
    symptom: Symptom::Spin,
    repair: None,
    page: Page {
        summary: "A wait that nothing will satisfy, however the lanes are scheduled",
        what: "A hang that the search runs into and that no other rule describes: a flag that no live thread sets, a count\n\
               that is never reached or is reset too early, a turn that nobody takes, slots that are never given back.\n\n\
               It is an error in a launch that you state or that the file has. It is a warning if the launch is made up and\n\
               none of those tried gets through, or if the word was never written and must start as zero for the hang. A\n\
               wait for the host or for another kernel is not reported; its verdict is `unknown`.",
        why: "Every thread that could write the word has exited or is itself waiting, so the kernel never ends.",
        target: "sm_90",
        faulty: r"
__global__ void step(unsigned* arrived, int* data) {
  if (blockIdx.x == 3) return;
  data[blockIdx.x] = 1;
  __threadfence();
  atomicAdd(arrived, 1);
  while (*(volatile unsigned*)arrived < gridDim.x) {}
}
void launch(unsigned* arrived, int* data) { step<<<4, 1>>>(arrived, data); }",
        fix: "Count what really arrives, or let everyone who is counted arrive. Do not reset or overwrite a word before all\n\
              who wait for it have seen it: count on, or keep a generation beside it.",
        fixed: r"
__global__ void step(unsigned* arrived, int* data) {
  if (blockIdx.x != 3) data[blockIdx.x] = 1;
  __threadfence();
  atomicAdd(arrived, 1);
  while (*(volatile unsigned*)arrived < gridDim.x) {}
}
void launch(unsigned* arrived, int* data) { step<<<4, 1>>>(arrived, data); }",
    },
};

const HELP: &str = "make sure that some thread writes the awaited value on every path, that all who are counted arrive, \
                    and that nothing overwrites the word before each waiter has seen it";
const LOOP_HELP: &str = "give the loop a way out that these threads take";

/// Takes any hang, so it comes last among the rules that look at one.
fn in_run(scene: &Scene) -> Option<Draft> {
    let witness = &scene.hang.witness;
    let stuck =
        witness.groups.iter().min_by_key(|group| (witness.word_of(group).is_none(), !group.is_spinning()))?;
    let (place, point) = (&stuck.place, scene.point(&stuck.place));
    let Some(word) = witness.word_of(stuck) else {
        let (role, help) = if stuck.is_spinning() { (Role::Spin, LOOP_HELP) } else { (Role::Wait, HELP) };
        let message = format!("{} here for ever, {}", scene.with(place, "stays", "stay"), stuck.state);
        return Some(scene.draft(&message, help).label(role, point, "no thread gets past this"));
    };

    let (who, value) = (scene.with(place, "waits", "wait"), word.value as i32);
    let cause = match witness.unstarted_blocks {
        0 => "every other thread has exited or is waiting too".to_owned(),
        count => format!("{count} more blocks cannot start until these end"),
    };
    let draft = scene.draft(&format!("{who} for ever: {} holds {value}, and {cause}", word.location), HELP);
    let mut draft = draft.label(Role::Wait, point, format!("{} here", place.threads().with("polls", "poll")));
    if let Some(writer) = word.writer.as_ref().filter(|writer| scene.point(writer) != point) {
        draft = draft.label(
            Role::Release,
            scene.point(writer),
            format!("the last write, by {}, left {value}", scene.name(writer)),
        );
    }
    let is_held = |group: &&Group| {
        group.place.warp.block == place.warp.block && matches!(group.state, State::Barrier { .. })
    };
    let barrier = witness.groups.iter().find(is_held).and_then(|group| scene.sync(group));
    Some(draft.label(
        Role::Barrier,
        barrier.map(|it| scene.kernel.flow[it].point),
        "the rest of the block waits here",
    ))
}
