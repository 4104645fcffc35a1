//! A block-scope lock or atomic that guards what several blocks touch.

use super::{Definition, Draft, Finding, Page, Repair, Role, Safety, Severity, Symptom, Way};
use crate::analysis::{Alias, EventId, Holder, Kernel, Lock};
use crate::ir::{Coherence, Scope, Space, Special};
use crate::syntax::{Edit, Kind, Node, Sources, is_atomic};

pub(super) const RULE: Definition = Definition {
    check,
    in_run: |_| None,
    symptom: Symptom::LostUpdate,
    repair: Some(Repair { safety: Safety::Safe, ways: &[Way { summary: "use device scope", propose }] }),
    page: Page {
        summary: "A block-scope lock or atomic guarding what several blocks touch",
        what: "An atomic with block scope (`atomicAdd_block`, `cuda::thread_scope_block`) on a global word that does not\n\
               depend on the block. Also a lock of which each block has its own, around an update of a word that all\n\
               blocks share, in a kernel that looks at its block's id.",
        why: "Block scope promises nothing between blocks. A lock built from it admits one holder in each block, or shows the\n\
              next holder stale data. With a single block the code is right, which is why it is a warning.",
        target: "sm_90",
        faulty: r"
__global__ void count(int* total) {
    atomicAdd_block(total, 1);
}",
        fix: "Use device scope for anything that more than one block touches, or give each block its own word.",
        fixed: r"
__global__ void count(int* total) {
    atomicAdd(total, 1);
}",
    },
};

const HELP: &str = "use device scope (`atomicCAS`, `__threadfence()`, `cuda::thread_scope_device`) on a word in global memory, \
                    or give each block its own data";

fn check(kernel: &Kernel) -> Vec<Draft> {
    let flow = kernel.flow;
    let mut narrow: Vec<EventId> = Vec::new();
    for (id, memory) in flow.accesses() {
        let is_narrow = memory.is_atomic()
            && memory.coherence == Coherence::Strong(Scope::Block)
            && memory.space == Space::Global;
        if is_narrow
            && narrow.iter().all(|&known| flow.alias(flow.memory(known), memory) != Alias::Same)
            && kernel.is_shared_by_blocks(id)
        {
            narrow.push(id);
        }
    }
    let atomics = narrow.into_iter().map(|id| {
        Draft::wrong_result(
            Severity::Warning,
            "with more than one block, they all use this word, but its atomic has only block scope",
            HELP,
        )
        .label(Role::Access, flow[id].point, "ordered only among the threads of one block")
    });
    atomics.chain(kernel.locks.iter().filter_map(|lock| lock_of_one_block(kernel, lock))).collect()
}

fn lock_of_one_block(kernel: &Kernel, lock: &Lock) -> Option<Draft> {
    let (flow, acquire) = (kernel.flow, lock.acquire);
    let word = flow.memory(acquire);
    let is_narrow = word.space == Space::Shared
        || word.coherence == Coherence::Strong(Scope::Block) && !kernel.is_shared_by_blocks(acquire);
    if !is_narrow
        || lock.releases.is_empty()
        || !flow.uses(|special| matches!(special, Special::BlockId(_) | Special::GridDim(_)))
    {
        return None;
    }
    let mut accesses = Vec::new();
    kernel.critical_section(lock, (), |id, meaning, ()| {
        accesses.extend(
            flow[id]
                .memory()
                .filter(|memory| meaning == Holder::Continues && !memory.is_atomic())
                .map(|memory| (id, memory)),
        );
    });
    let is_read =
        |write| accesses.iter().any(|(_, read)| !read.writes() && flow.alias(read, write) == Alias::Same);
    let (update, _) = accesses
        .iter()
        .find(|(id, memory)| memory.writes() && is_read(memory) && kernel.is_shared_by_blocks(*id))?;
    let draft = Draft::wrong_result(
        Severity::Warning,
        "with more than one block, each has its own copy of this lock, but they all update one word under it",
        HELP,
    )
    .label(Role::Acquire, flow[acquire].point, "this keeps out only threads of the same block")
    .label(Role::Access, flow[*update].point, "every block updates this word");
    Some(draft)
}

/// The atomics on this word, then all in its function, then all in its file. A wider scope only costs time.
fn propose(finding: &Finding, sources: &Sources) -> Vec<Vec<Edit>> {
    // A lock of which each block has its own keeps out no more threads with a wider scope.
    if finding.labels[0].role != Role::Access {
        return Vec::new();
    }
    let frames = finding.frames(Role::Access, sources);
    let Some((frame, function)) = frames.first().and_then(|&it| Some((it, it.function()?))) else {
        return Vec::new();
    };
    let spots = frame.spots(is_atomic);
    let word = spots.iter().find_map(|spot| spot.arguments().first().map(|it| it.text()));
    let is_lock = spots.iter().any(|spot| spot.statements().next().is_some_and(Node::is_loop));
    let object = spots.iter().find_map(|spot| spot.field("function")?.field("argument")?.definition());
    let is_on_word = |name: &Node| match name.parent().filter(|it| it.kind() == Kind::Call) {
        Some(call) => call.arguments().first().map_or(is_lock, |it| Some(it.text()) == word),
        None => {
            name.lines().contains(&frame.line)
                || object.is_some_and(|(declaration, _)| declaration.contains(*name))
        }
    };
    vec![
        function
            .source
            .root()
            .descendants()
            .filter(|it| function.contains(*it) || object.is_some_and(|(own, _)| own.contains(*it)))
            .filter(is_on_word)
            .filter_map(widened)
            .collect(),
        function.descendants().filter_map(widened).collect(),
        function.source.root().descendants().filter_map(widened).collect(),
    ]
}

fn widened(name: Node) -> Option<Edit> {
    let narrow = name.text().strip_suffix("_block").filter(|_| name.children().is_empty())?;
    // A barrier or a pipeline of device scope would be another thing.
    let is_of_atomic =
        || name.ancestors().take(5).any(|it| it.text().contains("atomic") || it.text().contains("semaphore"));
    match narrow {
        "thread_scope" if is_of_atomic() => Some(name.replaced_by("thread_scope_device")),
        _ => (narrow == "__threadfence" || narrow.starts_with("atomic")).then(|| name.replaced_by(narrow)),
    }
}
