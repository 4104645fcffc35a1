//! Plain accesses that nothing holds inside their critical section.

use super::{Definition, Draft, Finding, Page, Repair, Role, Safety, Severity, Symptom, Way};
use crate::analysis::{Action, Alias, EventId, Flow, Holder, Kernel, Lock, Memory, Sources};
use crate::ir::{Coherence, Scope, Space};
use crate::syntax::{self, Edit, Frame, Kind, Node, insert_after, insert_before, is_atomic};

pub(super) const RULE: Definition = Definition {
    check,
    in_run: |_| None,
    symptom: Symptom::LostUpdate,
    repair: Some(Repair {
        safety: Safety::Safe,
        ways: &[Way { summary: "put a fence after the acquire and before the release", propose }],
    }),
    page: Page {
        summary: "Plain accesses in a critical section that no fence or acquire/release ordering holds inside it",
        what: "Under a lock, a plain read of global data that the kernel also writes, with no fence since the acquire; or a\n\
               plain write of such data with no fence before the release. If several blocks share the lock, the fence\n\
               must have device scope. Volatile and atomic accesses, and shared memory, are not reported.",
        why: "`atomicCAS` and `atomicExch` order nothing but their own word. The new holder can read the old value from its\n\
              own cache, or take the lock before the last holder's write has arrived, and an update is lost.",
        target: "sm_90",
        faulty: r"
__global__ void count(int* lock, int* total) {
    if (threadIdx.x != 0) return;
    while (atomicCAS(lock, 0, 1) != 0) {}
    *total += 1;
    atomicExch(lock, 0);
}",
        fix: "Put `__threadfence()` after the acquire and before the release, or use `cuda::atomic_ref` with\n\
              `memory_order_acquire` and `memory_order_release`.",
        fixed: r"
__global__ void count(int* lock, int* total) {
    if (threadIdx.x != 0) return;
    while (atomicCAS(lock, 0, 1) != 0) {}
    __threadfence();
    *total += 1;
    __threadfence();
    atomicExch(lock, 0);
}",
    },
};

const HELP: &str =
    "call `__threadfence()` after the acquire and before the release, or use acquire and release ordering";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Section {
    reads_are_fresh: bool,
    /// The first write since the last fence.
    unpublished: Option<EventId>,
}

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
    let word = flow.memory(acquire);
    let spans_blocks =
        word.coherence != Coherence::Strong(Scope::Block) && kernel.is_shared_by_blocks(acquire);
    let needed = if spans_blocks { Scope::Device } else { Scope::Block };
    let (mut stale, mut late) = (None, None);
    // Threads of one block share a cache, so their reads need no refreshing.
    let start = Section { reads_are_fresh: !spans_blocks, unpublished: None };
    kernel.critical_section(lock, start, |id, meaning, section| match &flow[id].action {
        _ if meaning == Holder::Releases => {
            late = late.or(section.unpublished.map(|write| (write, id)));
            section
        }
        Action::Fence(scope) if *scope >= needed => Section { unpublished: None, ..section },
        Action::Barrier(_) if needed == Scope::Block => Section { unpublished: None, ..section },
        Action::InvalidateCache => Section { reads_are_fresh: true, ..section },
        Action::Memory(memory)
            if memory.writes() && section.unpublished.is_none() && is_guarded(flow, memory, word) =>
        {
            Section { unpublished: Some(id), ..section }
        }
        Action::Memory(memory)
            if !memory.writes() && !section.reads_are_fresh && is_guarded(flow, memory, word) =>
        {
            stale = stale.or(Some(id));
            section
        }
        _ => section,
    });
    let harm = match (stale, late) {
        (Some(_), _) => "can read a stale value",
        (None, Some(_)) => "can miss the last holder's write",
        (None, None) => return None,
    };
    let message = format!(
        "when several {} take this lock, the next holder {harm}",
        if spans_blocks { "blocks" } else { "warps" }
    );
    let fence = if spans_blocks { "device-wide fence" } else { "fence" };
    let draft = Draft::wrong_result(Severity::Warning, message, HELP)
        .label(Role::Acquire, flow[acquire].point, "the lock is taken here")
        .label(
            Role::Access,
            stale.map(|read| flow[read].point),
            format!("no {fence} comes between the acquire and this read"),
        )
        .label(
            Role::Access,
            late.map(|(write, _)| flow[write].point),
            format!("no {fence} comes between this write and the release"),
        )
        .label(Role::Release, late.map(|(_, release)| flow[release].point), "the lock is released here");
    Some(draft)
}

/// Whether `access` is a plain one of data that holders pass on to each other.
fn is_guarded(flow: &Flow, access: &Memory, lock: &Memory) -> bool {
    if access.coherence != Coherence::Plain
        || access.is_atomic()
        || matches!(access.space, Space::Shared | Space::Local)
    {
        return false;
    }
    let is_common =
        ![Sources::THREAD, Sources::BLOCK].iter().any(|&source| flow.depends_on(access.address, source));
    let is_counterpart = |other: &Memory| {
        other.writes() != access.writes()
            && flow.alias(access, other) != Alias::Distinct
            && flow.alias(lock, other) != Alias::Same
    };
    access.writes() && is_common || flow.accesses().any(|(_, other)| is_counterpart(other))
}

const FENCE: &str = "__threadfence();";

/// Beside the lock's own operations, or else beside the accesses.
fn propose(finding: &Finding, sources: &syntax::Sources) -> Vec<Vec<Edit>> {
    let [acquire, release] = [Role::Acquire, Role::Release].map(|role| finding.frames(role, sources));
    let mut accesses = finding.each(Role::Access, sources);
    let write =
        finding.labels.iter().any(|label| label.role == Role::Release).then(|| accesses.pop()).flatten();
    let read = accesses.pop();
    let at_lock = || {
        let opening = if read.is_some() { after_the_acquire(*acquire.first()?)? } else { Vec::new() };
        let closing = if write.is_some() { before_each_release(*release.first()?)? } else { Vec::new() };
        Some([opening, closing].concat())
    };
    let at_accesses = || {
        let mut edits = Vec::new();
        if let Some(read) = &read {
            edits
                .extend(fence_before(syntax::sections(&acquire, read).into_iter().find(|[a, b]| a != b)?[1]));
        }
        if let Some(write) = &write {
            edits.extend(fence_before(
                syntax::sections(write, &release).into_iter().find(|[a, b]| a != b)?[1],
            ));
        }
        Some(edits)
    };
    let is_device_code =
        |frame: &&Frame| frame.function().is_some_and(|it| !it.is_in_function_with("__host__"));
    acquire
        .first()
        .filter(is_device_code)
        .into_iter()
        .flat_map(|_| [at_lock(), at_accesses()])
        .flatten()
        .collect()
}

fn after_the_acquire(frame: Frame) -> Option<Vec<Edit>> {
    let spot = *frame.spots(is_atomic).first()?;
    let statement = spot.statements().next()?;
    // The section may lie inside the loop, in the branch of the winner.
    let work = statement
        .body()
        .filter(|_| statement.kind() == Kind::If)
        .map(Node::contents)
        .filter(|work| work.len() > 1);
    if let Some(work) = work {
        return Some(widened(work.first()).unwrap_or_else(|| insert_before(work[0], FENCE)));
    }
    let spin = spot.statements().find(|it| it.is_loop())?;
    Some(
        widened(spin.siblings().iter().skip_while(|&&it| it != spin).nth(1))
            .unwrap_or_else(|| insert_after(spin, FENCE)),
    )
}

fn before_each_release(frame: Frame) -> Option<Vec<Edit>> {
    let release = frame.spots(is_atomic).pop()?.statements().next()?;
    let copies =
        release.function()?.descendants().filter(|it| it.is_statement() && it.text() == release.text());
    Some(copies.flat_map(fence_before).collect())
}

fn fence_before(statement: Node) -> Vec<Edit> {
    let earlier = statement.siblings().into_iter().take_while(|&it| it != statement).last();
    match earlier {
        Some(earlier) if earlier.text() == FENCE => Vec::new(),
        _ => widened(earlier.as_ref()).unwrap_or_else(|| insert_before(statement, FENCE)),
    }
}

/// If `statement` is a fence for one block.
fn widened(statement: Option<&Node>) -> Option<Vec<Edit>> {
    statement.filter(|it| it.text() == "__threadfence_block();").map(|it| vec![it.replaced_by(FENCE)])
}
