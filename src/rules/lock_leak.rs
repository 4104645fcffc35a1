//! A path from an acquire to the exit without its release.

use super::{Definition, Draft, Finding, Page, Repair, Role, Safety, Scene, Severity, Symptom, Way};
use crate::analysis::{Kernel, Lock};
use crate::ir::FunctionKind;
use crate::syntax::{Edit, Kind, Node, Sources, insert_before, is_atomic, replace, sections};

pub(super) const RULE: Definition = Definition {
    check,
    in_run,
    symptom: Symptom::Spin,
    repair: Some(Repair {
        safety: Safety::Unsafe,
        ways: &[Way { summary: "release the lock on the path that skipped it", propose }],
    }),
    page: Page {
        summary: "A path from an acquire to the exit without its release",
        what: "A lock that its holder releases on some paths but not on another, as after an early `return`, `break` or\n\
               `continue`; or one that nothing in the kernel ever releases. A lock that another thread releases is taken to\n\
               be handed over.",
        why: "The next thread to want the lock, in this launch or a later one, waits for ever.",
        target: "sm_90",
        faulty: r"
__global__ void raise(int* lock, int* best, int value) {
    if (threadIdx.x != 0) return;
    while (atomicCAS(lock, 0, 1) != 0) {}
    __threadfence();
    if (*best >= value) return;
    *best = value;
    __threadfence();
    atomicExch(lock, 0);
}",
        fix: "Release on every path. A guard object whose destructor releases makes that automatic.",
        fixed: r"
__global__ void raise(int* lock, int* best, int value) {
    if (threadIdx.x != 0) return;
    while (atomicCAS(lock, 0, 1) != 0) {}
    __threadfence();
    if (*best < value) *best = value;
    __threadfence();
    atomicExch(lock, 0);
}",
    },
};

const HELP: &str = "release the lock on every path, for example in the destructor of a guard object";

fn check(kernel: &Kernel) -> Vec<Draft> {
    // A device function may well return with the lock held: that is what `lock()` is for.
    let locks = kernel.locks.iter().filter(|_| kernel.flow.root().kind == FunctionKind::Kernel);
    locks.filter_map(|lock| report(kernel, lock)).collect()
}

fn report(kernel: &Kernel, lock: &Lock) -> Option<Draft> {
    let (flow, exit) = (kernel.flow, kernel.leak(lock)?);
    let release = lock.releases.first().map(|&release| flow[release].point);
    let message = match release {
        Some(_) => {
            "if the holder takes the path that skips the release, the next thread to want this lock waits for ever"
        }
        None => "nothing releases this lock, so the second thread to want it waits for ever",
    };
    let acquire = flow[lock.acquire].point;
    let skipping = release.and_then(|release| {
        flow.cfg.controllers(release.block).iter().copied().find(|&fork| fork >= acquire.block)
    });
    let draft = Draft::hang(Severity::Warning, message, HELP)
        .label(Role::Acquire, acquire, "the lock is taken here")
        .label(
            Role::Branch,
            skipping.map(|fork| flow.cfg.last(fork)),
            "one side of this branch skips the release",
        )
        .label(Role::Release, release, "it is released here only")
        .label(Role::Exit, exit, "the thread can end here, still holding it");
    Some(draft)
}

fn in_run(scene: &Scene) -> Option<Draft> {
    let holder = scene.hang.holder.as_ref().filter(|holder| holder.now.is_none())?;
    let waiting = &scene.groups()[holder.waiting].place;
    let message = format!(
        "{} this lock and never {} it, so {} for ever",
        scene.with(&holder.acquire, "takes", "take"),
        if holder.acquire.lanes.count() == 1 { "releases" } else { "release" },
        scene.with(waiting, "waits", "wait")
    );
    let (acquire, poll) = (scene.point(&holder.acquire), scene.point(waiting));
    let draft = scene.draft(&message, HELP).label(
        Role::Acquire,
        acquire,
        "the lock is taken here, and the holder exits with it",
    );
    Some(draft.label(Role::Wait, (poll != acquire).then_some(poll), "the next one to want it spins here"))
}

fn propose(finding: &Finding, sources: &Sources) -> Vec<Vec<Edit>> {
    let [acquire, release] = [Role::Acquire, Role::Release].map(|role| finding.frames(role, sources));
    let Some(&[first, last]) = sections(&acquire, &release).first() else { return Vec::new() };
    let spots = release.iter().filter_map(|frame| frame.spots(is_atomic).pop());
    let Some(unlock) = { spots }.find(|&spot| last.contains(spot)).and_then(|spot| spot.statements().next())
    else {
        return Vec::new();
    };
    at_each_exit(sources, first, unlock).into_iter().chain(on_fewer_conditions(last, unlock)).collect()
}

/// `unlock` with the fences just before it.
fn with_fences(unlock: Node) -> Vec<Node> {
    let mut statements = unlock.siblings();
    statements.truncate(statements.iter().position(|&it| it == unlock).unwrap_or(0) + 1);
    let fences =
        statements.iter().rev().skip(1).take_while(|it| it.text().starts_with("__threadfence")).count();
    statements.split_off(statements.len() - 1 - fences)
}

fn at_each_exit(sources: &Sources, acquire: Node, unlock: Node) -> Option<Vec<Edit>> {
    let code = with_fences(unlock).iter().map(|it| it.text()).collect::<Vec<_>>().join("\n");
    let section = acquire.siblings().into_iter().filter(|it| it.range().start >= acquire.range().end);
    let is_early = |exit: &Node| exit.range().start < unlock.range().start;
    let mut edits = Vec::new();
    for exit in section.flat_map(Node::exits).filter(is_early) {
        let mut earlier = exit.siblings().into_iter().take_while(|&it| it != exit);
        if earlier.any(|it| it.text() == unlock.text()) {
            continue;
        }
        edits.extend(
            match exit.children().pop().filter(|value| exit.kind() == Kind::Return && !value.is_harmless()) {
                // What it returns may be what the lock guards.
                Some(value) => {
                    let name = sources.fresh_name("result", exit);
                    let ending = exit.quoted(&[value.replaced_by(&name)])?;
                    replace(exit, exit, &format!("auto {name} = {};\n{code}\n{ending}", value.text()))
                }
                None => insert_before(exit, &code),
            },
        );
    }
    Some(edits)
}

/// Where `unlock` is in a branch of `holder`: without one part of the condition, or after the branch.
fn on_fewer_conditions(holder: Node, unlock: Node) -> Vec<Vec<Edit>> {
    let is_only_branch = holder.kind() == Kind::If && holder.otherwise().is_none();
    let Some((condition, body)) = holder.condition().zip(holder.body()).filter(|_| is_only_branch) else {
        return Vec::new();
    };
    let (moved, contents) = (with_fences(unlock), body.contents());
    if contents == moved {
        let parts = ["left", "right"].into_iter().filter(|_| condition.operator() == Some("&&"));
        return parts
            .filter_map(|side| Some(vec![condition.replaced_by(condition.field(side)?.text())]))
            .collect();
    }
    let Some(kept) = contents.strip_suffix(&moved[..]).and_then(<[_]>::last) else { return Vec::new() };
    let shortened = holder.quoted(&[unlock.edit(kept.range().end..unlock.range().end, "")]);
    let code = moved.iter().map(|it| it.text()).collect::<Vec<_>>().join("\n");
    Vec::from_iter(shortened.map(|branch| replace(holder, holder, &format!("{branch}\n{code}"))))
}
