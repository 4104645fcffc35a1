//! Threads hold one lock and wait for another, in orders that form a ring.

use super::{Definition, Draft, Finding, Page, Repair, Role, Safety, Scene, Severity, Symptom, Way};
use crate::analysis::{Kernel, Nesting};
use crate::syntax::{Edit, Kind, Node, Sources, is_atomic, replace};

pub(super) const RULE: Definition = Definition {
    check,
    in_run,
    symptom: Symptom::Spin,
    repair: Some(Repair {
        safety: Safety::Unsafe,
        ways: &[Way { summary: "take the two locks in the order of their addresses", propose }],
    }),
    page: Page {
        summary: "Threads wait for one lock while keeping another, in both orders or in an order that depends on the thread",
        what: "Nested locks for which a launch is found where threads hold and want the words in a ring. Taking the lower\n\
               address first, walking a list hand over hand, and dropping the first lock when the second is busy are sound.",
        why: "Each thread of the ring holds what the one before it needs. Whether they overlap is a matter of timing, so\n\
              the kernel may pass every test and hang under load.",
        target: "sm_90",
        faulty: r"
__device__ void lock(int* word) { while (atomicCAS(word, 0, 1) != 0) {} __threadfence(); }
__device__ void unlock(int* word) { __threadfence(); atomicExch(word, 0); }

__global__ void pay(int* locks, int* balances) {
    if (threadIdx.x % 32 != 0) return;
    int payer = threadIdx.x / 32, payee = payer ^ 1;
    lock(&locks[payer]);
    lock(&locks[payee]);
    balances[payer] -= 10;
    balances[payee] += 10;
    unlock(&locks[payee]);
    unlock(&locks[payer]);
}",
        fix: "Take the locks in one order everywhere, such as the lower index first.",
        fixed: r"
__device__ void lock(int* word) { while (atomicCAS(word, 0, 1) != 0) {} __threadfence(); }
__device__ void unlock(int* word) { __threadfence(); atomicExch(word, 0); }

__global__ void pay(int* locks, int* balances) {
    if (threadIdx.x % 32 != 0) return;
    int payer = threadIdx.x / 32, payee = payer ^ 1;
    lock(&locks[min(payer, payee)]);
    lock(&locks[max(payer, payee)]);
    balances[payer] -= 10;
    balances[payee] += 10;
    unlock(&locks[payee]);
    unlock(&locks[payer]);
}",
    },
};

const HELP: &str = "take the locks in one order everywhere: `lock(min(a, b)); lock(max(a, b));`, \
                    or use `with_locks` from `warplock header`";

fn check(kernel: &Kernel) -> Vec<Draft> {
    let flow = kernel.flow;
    let report = |&Nesting { outer, inner, thread, rival, is_certain, .. }: &Nesting| {
        let (rival, rival_waits) = rival?;
        let name = |(id, block): (u32, u32)| {
            if thread.1 == rival.1 { format!("thread {id}") } else { format!("thread {id} of block {block}") }
        };
        let when = if is_certain { "" } else { "for some data or parameters, " };
        let message = format!(
            "{when}{} keeps one lock and waits for another that {} keeps while it waits in turn, round a ring",
            name(thread),
            name(rival)
        );
        let draft = Draft::hang(Severity::error_if(is_certain), message, HELP)
            .label(Role::Wait, flow[inner].point, "each waits here for its second lock")
            .label(Role::Acquire, flow[outer].point, "keeping the one taken here")
            .label(Role::Wait, (rival_waits != inner).then(|| flow[rival_waits].point), "the other order");
        Some(draft)
    };
    kernel.nestings().iter().filter_map(report).collect()
}

fn in_run(scene: &Scene) -> Option<Draft> {
    let holder = scene.hang.holder.as_ref()?;
    let stuck = &scene.groups()[holder.now?];
    let rival = scene.hang.witness.word_of(stuck).filter(|word| word.is_held)?.writer.as_ref()?;
    let message = format!(
        "{} keeps one lock and waits for another that {} keeps while it waits in turn, round a ring",
        scene.name(&holder.acquire),
        scene.name(rival)
    );
    let draft = scene.draft(&message, HELP).label(
        Role::Wait,
        scene.point(&stuck.place),
        "each waits here for its second lock",
    );
    Some(draft.label(Role::Acquire, scene.point(&holder.acquire), "keeping the one taken here"))
}

/// First for locks that are named by pointers, and then for those that are named as objects.
fn propose(finding: &Finding, sources: &Sources) -> Vec<Vec<Edit>> {
    let waits = finding.each(Role::Wait, sources);
    let pairs = waits.iter().map(|frames| {
        frames.iter().find_map(|frame| frame.spots(is_atomic).into_iter().rev().find_map(pair))
    });
    let Some(mut pairs) = pairs.collect::<Option<Vec<_>>>() else { return Vec::new() };
    pairs.dedup();
    let all = |prefix| pairs.iter().map(|&pair| in_order(pair, prefix)).collect::<Option<Vec<_>>>();
    ["", "&"].into_iter().filter_map(all).map(|edits| edits.concat()).collect()
}

/// A statement that takes a lock, and the part of it that names the lock.
type Taking<'s> = (Node<'s>, Node<'s>);

/// `second` with the nearest earlier call of the same function in its block, if the two differ in one operand.
fn pair(second: Node) -> Option<[Taking; 2]> {
    fn operands(call: Node) -> Vec<Node> {
        let object = call.field("function").and_then(|it| it.field("argument"));
        object.into_iter().chain(call.arguments()).collect()
    }
    let later = second
        .statements()
        .next()
        .filter(|it| second.kind() == Kind::Call && it.kind() != Kind::Declaration)?;
    let before: Vec<_> = later.siblings().into_iter().take_while(|&it| it != later).collect();
    before.into_iter().rev().find_map(|earlier| {
        let first = earlier.descendants().find(|it| it.callee() == second.callee())?;
        let (one, other) =
            operands(first).into_iter().zip(operands(second)).find(|(a, b)| a.text() != b.text())?;
        (one.is_pure() && other.is_pure()).then_some([(earlier, one), (later, other)])
    })
}

/// Both are taken where the first was, since the work between them may need either.
fn in_order([(earlier, one), (later, other)]: [Taking; 2], prefix: &str) -> Option<Vec<Edit>> {
    let is_lower = format!("{prefix}{} < {prefix}{}", one.as_operand(), other.as_operand());
    let chosen = |place: Node, a: Node, b: Node| {
        let choice = format!("{is_lower} ? {} : {}", a.text(), b.text());
        let is_object = place.parent().is_some_and(|it| it.kind() == Kind::Field);
        [place.replaced_by(if is_object { format!("({choice})") } else { choice })]
    };
    let both = [earlier.quoted(&chosen(one, one, other))?, later.quoted(&chosen(other, other, one))?];
    Some([replace(earlier, earlier, &both.join("\n")), vec![later.removed()]].concat())
}
