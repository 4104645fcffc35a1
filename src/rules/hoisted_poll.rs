//! A wait that no longer reads memory.

use super::{Definition, Draft, Finding, Page, Repair, Role, Safety, Severity, Symptom, Way};
use crate::analysis::{Action, EventId, Flow, Kernel, Termination, Value, ValueId, Wait};
use crate::cfg::{End, Point};
use crate::ir::{Coherence, Prim, Scope, Space};
use crate::syntax::{Edit, Frame, Kind, Node, Sources, is_atomic};

pub(super) const RULE: Definition = Definition {
    check,
    in_run: |_| None,
    symptom: Symptom::BlindSpin,
    repair: Some(Repair {
        safety: Safety::Safe,
        ways: &[Way { summary: "read the word through a `volatile` pointer", propose }],
    }),
    page: Page {
        summary: "A wait that no longer reads memory",
        what: "Three things that become of `while (*flag == 0) {}` when the read is an ordinary one:\n\n\
               - The compiler reads the word once, before the loop, and leaves a loop that cannot end. This is\n  \
                 an error if memory that starts as zero sends a thread into it, and otherwise a warning.\n\
               - The read stays, but a stale cache line can answer it: it goes through the read-only cache (`__ldg`,\n  \
                 `const __restrict__`), or it is a plain global load with no fence in the loop.\n\
               - The compiler deletes the loop, and the kernel runs on without waiting.",
        why: "The compiler and the caches may assume that no other thread changes a word that is read in the ordinary way.\n\
              Such code often works with `-G` and hangs, or races, when it is optimised.",
        target: "sm_90",
        faulty: r"
__global__ void hand_over(int* ready, int* out) {
    if (threadIdx.x == 32) atomicExch(ready, 1);
    if (threadIdx.x != 0) return;
    while (*ready == 0) {}
    *out = 1;
}",
        fix: "Read the word through a `volatile` pointer, or with `cuda::atomic_ref::load`.",
        fixed: r"
__global__ void hand_over(int* ready, int* out) {
    if (threadIdx.x == 32) atomicExch(ready, 1);
    if (threadIdx.x != 0) return;
    while (*(volatile int*)ready == 0) {}
    *out = 1;
}",
    },
};

const HELP: &str = "read the word through a `volatile` pointer, with `cuda::atomic_ref::load`, \
                    or with `wait_for_flag` from `warplock header`";

fn check(kernel: &Kernel) -> Vec<Draft> {
    let flow = kernel.flow;
    let endless = endless_loops(kernel).map(|(load, spin)| {
        let mut edges = flow.cfg[spin.block].end.successors().filter(|&next| next <= spin.block);
        let on_zeroed_memory =
            |header| kernel.samples.zeroed().any(|warp| !warp.edge(spin.block, header).sampled().is_empty());
        let is_certain = edges.any(on_zeroed_memory);
        let when = if is_certain { "" } else { "unless it already has the awaited value, " };
        let message = format!(
            "this word is read once, before the loop that waits for it to change; {when}the loop never ends"
        );
        Draft::hang(Severity::error_if(is_certain), message, HELP)
            .label(Role::Wait, flow[load].point, "the only read")
            .label(Role::Spin, spin, "this loop never looks at memory again")
    });
    endless.chain(kernel.waits.iter().filter_map(|wait| stale(flow, wait))).collect()
}

/// Loops that nothing can end once a load has sent a thread into them, with that load.
fn endless_loops<'k>(kernel: &'k Kernel) -> impl Iterator<Item = (EventId, Point)> + 'k {
    let (flow, cfg) = (kernel.flow, &kernel.flow.cfg);
    let endless =
        kernel.proofs.loops.iter().filter(|(_, termination)| matches!(termination, Termination::Never));
    endless.rev().filter_map(move |&(header, _)| {
        let exits = cfg
            .loop_exits(header)
            .filter(|&(from, to)| flow.is_live(to) && flow.is_live(from) && cfg[to].end != End::Trap);
        let mut conditions: Vec<_> = exits.map(|(from, _)| flow.condition(from)).collect();
        // A kernel that serves requests for ever talks to somebody.
        let communicates = flow.events_in_loop(header).any(|(_, event)| match &event.action {
            Action::Memory(memory) => {
                memory.coherence == Coherence::Strong(Scope::System) && !memory.writes()
            }
            action => matches!(action, Action::Foreign),
        });
        if communicates {
            return None;
        }
        conditions.extend(
            cfg.controllers(header).iter().filter(|&&fork| fork < header).map(|&fork| flow.condition(fork)),
        );
        let latch = cfg.latches(header).last()?;
        // Compilers also leave such a loop where they emptied a branch that no thread can take. A poll
        // compares the word as it was read, or else some thread must be seen to get there.
        let is_as_read = |id| {
            !matches!(
                flow.values[id],
                Value::Phi(..) | Value::Apply(Prim::Min(_) | Prim::Max(_) | Prim::Select, _)
            )
        };
        let is_near = |&load: &EventId| {
            is_movable(flow, load) && cfg.loop_of(flow[load].point.block) == cfg.loops_around(header).nth(1)
        };
        let is_entered = || kernel.samples.all().any(|warp| !warp.edge(latch, header).sampled().is_empty());
        let tested = |enter: &dyn Fn(ValueId) -> bool| {
            conditions.iter().find_map(|&condition| tested_load(flow, condition, enter))
        };
        let load =
            tested(&is_as_read).filter(is_near).or_else(|| tested(&|_| true).filter(|_| is_entered()))?;
        Some((load, cfg.last(latch)))
    })
}

/// The last load that `condition` tests.
fn tested_load(flow: &Flow, condition: ValueId, enter: impl Fn(ValueId) -> bool) -> Option<EventId> {
    let reads = flow.values.closure([condition], enter).into_iter().filter_map(|id| match flow.values[id] {
        Value::Read(event, _) => Some(event),
        _ => None,
    });
    reads.filter(|&event| flow.memory(event).is_visible() && !flow.memory(event).writes()).max()
}

fn is_movable(flow: &Flow, read: EventId) -> bool {
    let memory = flow.memory(read);
    memory.is_visible() && !memory.is_atomic() && memory.coherence != Coherence::Strong(Scope::System)
}

fn stale(flow: &Flow, wait: &Wait) -> Option<Draft> {
    let (poll, events) = (flow.memory(wait.poll), wait.events(flow));
    let refreshes = |&id: &EventId| match &flow[id].action {
        Action::Memory(memory) => memory.place == poll.place && (memory.is_atomic() || memory.writes()),
        action => matches!(
            action,
            Action::Fence(Scope::Block) | Action::InvalidateCache | Action::Barrier(_) | Action::Foreign
        ),
    };
    let (severity, message) = match poll.coherence {
        Coherence::ReadOnly => (
            Severity::Error,
            "this wait reads through the read-only cache, which need never see the write that it waits for",
        ),
        Coherence::Plain if poll.space != Space::Shared && !events.iter().any(refreshes) => (
            Severity::Warning,
            "if the write comes from another block, this plain read can be answered from a stale cache line for ever",
        ),
        _ => return None,
    };
    let draft = Draft::hang(severity, message, HELP)
        .label(Role::Wait, flow[wait.poll].point, "the cache answers this read")
        .label(Role::Spin, wait.spin(flow), "and nothing in the loop refreshes it");
    Some(draft)
}

/// The waits of `before` of which no loop is left in `after`.
pub(super) fn deleted(before: &Kernel, after: &Kernel) -> Vec<Draft> {
    let spins = after.waits.iter().flat_map(|wait| [after.flow[wait.poll].point, wait.spin(after.flow)]);
    let hoisted = endless_loops(after).flat_map(|(load, spin)| [after.flow[load].point, spin]);
    let kept: Vec<_> = spins.chain(hoisted).map(|point| after.flow.cfg.source(point)).collect();
    let is_kept = |point: Point| {
        let ours = before.flow.cfg.source(point);
        // Without line numbers nothing can be matched, and so nothing is claimed.
        ours.is_empty() || kept.iter().any(|theirs| theirs.is_empty() || theirs.contains(&ours[0]))
    };
    let is_gone = |wait: &&Wait| {
        let is_idle = wait.events(before.flow).iter().all(|&id| match &before.flow[id].action {
            Action::Memory(memory) => is_movable(before.flow, id) && !memory.writes(),
            action => matches!(action, Action::Mark(_) | Action::Yield),
        });
        is_idle && !is_kept(before.flow[wait.poll].point) && !is_kept(wait.spin(before.flow))
    };
    let report = |wait: &Wait| {
        Draft::wrong_result(
            Severity::Error,
            "the compiler deleted this wait, so the kernel runs on without waiting",
            HELP,
        )
        .label(
            Role::Wait,
            before.flow[wait.poll].point,
            "this read is not volatile, so the loop counts as having no effect",
        )
    };
    before.waits.iter().filter(is_gone).map(report).collect()
}

/// All that the wait reads, and failing that, as where one of them is a struct, each read alone.
fn propose(finding: &Finding, sources: &Sources) -> Vec<Vec<Edit>> {
    // A read that was moved out of its loop may have lost its line.
    let frames = [Role::Spin, Role::Wait].map(|role| finding.frames(role, sources).first().copied());
    let all = frames
        .into_iter()
        .flatten()
        .map(|frame| Vec::from_iter(polled(frame).into_iter().filter_map(as_volatile)));
    let all: Vec<_> = all.collect();
    let singles = all.iter().flatten().map(|edit| vec![edit.clone()]);
    all.iter().cloned().chain(singles).collect()
}

/// The reads on the line, and those that the condition of its loop has or tests. An index is not waited for.
fn polled(frame: Frame) -> Vec<Node> {
    let is_read = |node: Node| {
        let mut inner =
            std::iter::successors(Some(node), |it| it.field("argument").filter(|_| it.kind() == Kind::Field));
        inner.any(|it| it.is_access() || it.kind() == Kind::Identifier && it.names_shared_memory())
            || node.callee() == Some("__ldg")
    };
    let is_value = |node: &Node| {
        node.parent().is_some_and(|parent| match parent.kind() {
            Kind::Assignment => parent.field("right") == Some(*node),
            Kind::Call | Kind::Pointer => false,
            _ => parent.field("declarator") != Some(*node),
        })
    };
    let spots = frame.spots(|_| false);
    let around = spots
        .iter()
        .find_map(|spot| spot.ancestors().find(|it| it.is_loop()))
        .or(spots.iter().copied().find(|it| it.is_loop()));
    let condition = around.and_then(Node::condition);
    // What is read on a line that merely leads to the loop is not waited for.
    let spots = if around.is_none() && spots.iter().any(|it| it.is_in_function_with("__global__")) {
        Vec::new()
    } else {
        spots
    };
    let feeds = |read: Node| {
        read.statements().next().is_some_and(|it| {
            it.kind() == Kind::Expression
                && it.children().iter().any(|it| {
                    it.field("left").is_some_and(|left| condition.is_some_and(|it| it.mentions(left.text())))
                })
        })
    };
    let is_meant = |node: &Node| {
        node.lines().contains(&frame.line) || feeds(*node) || condition.is_some_and(|it| it.contains(*node))
    };
    let scopes = around.map_or(spots, |around| vec![around]);
    let is_entered =
        |node: Node| !is_read(node) && node.kind() != Kind::Pointer && !node.callee().is_some_and(is_atomic);
    let mut reads: Vec<_> = scopes
        .into_iter()
        .flat_map(|scope| scope.search(is_entered))
        .filter(|&it| is_read(it))
        .filter(is_value)
        .filter(is_meant)
        .collect();
    reads.sort_by_key(|read| read.range().start);
    reads.dedup();
    reads
}

fn as_volatile(read: Node) -> Option<Edit> {
    let pointer = match read.kind() {
        Kind::Call => Some(*read.arguments().first()?),
        _ => read.field("argument").filter(|_| read.kind() == Kind::Pointer),
    };
    let (address, word, spelled) = match pointer {
        Some(pointer) if pointer.operator() == Some("&") && pointer.kind() == Kind::Pointer => {
            let word = pointer.field("argument")?;
            (pointer.text().to_owned(), word.text().to_owned(), word.spelled_type(0))
        }
        Some(pointer) => {
            (pointer.as_operand(), format!("*{}", pointer.as_operand()), pointer.spelled_type(1))
        }
        None => (format!("&{}", read.text()), read.text().to_owned(), read.spelled_type(0)),
    };
    let kind = spelled.map_or_else(|| format!("__typeof__({word})"), str::to_owned);
    Some(read.replaced_by(format!("*(volatile {kind}*){address}")))
}
