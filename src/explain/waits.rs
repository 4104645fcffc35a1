//! The waits and locks that the analysis found, as rows of the listing, and why each is sound.

use std::collections::BTreeSet;

use super::graph::Graph;
use crate::analysis::{Escape, EventId, Kernel, Lock, Memory, Operation, Rivals, Wait};
use crate::cfg::{BlockId, Point};
use crate::ir::{AtomicOp, Instruction, Op, SourceLine};
use crate::rules::Role;
use crate::sim::Step;

/// An instruction with the calls that lead to it, which tell one use of `atomicCAS` from another under `-G`.
pub struct Spot<'m> {
    instruction: &'m Instruction,
    calls: Vec<&'m Instruction>,
}

impl Spot<'_> {
    pub fn is(&self, step: &Step) -> bool {
        let is_same = |a: &&Instruction, b: &&Instruction| a.address == b.address;
        std::ptr::eq(self.instruction, step.instruction())
            && self.calls.iter().zip(&step.calls).all(|(a, b)| is_same(a, b))
    }

    /// Whether `step` is a copy of this atomic, as a compiler makes of a loop's first pass.
    pub fn is_peeled_as(&self, step: &Step) -> bool {
        let (ours, theirs) = (self.instruction, step.instruction());
        match (&ours.op, &theirs.op) {
            (Op::Atomic { op: a, .. }, Op::Atomic { op: b, .. }) if a == b && step.calls.is_empty() => {
                *a == AtomicOp::CompareSwap && ours.source.is_none()
                    || ours.source.is_some() && ours.source == theirs.source
            }
            _ => false,
        }
    }
}

pub struct Watched<'m> {
    /// The reads of the word, the one that decides first. A lock may be tested before it is tried.
    pub polls: Vec<Spot<'m>>,
    pub taking: Option<Taking<'m>>,
    /// The rows of its loop.
    pub body: BTreeSet<usize>,
    /// Where the poll was written, which is the same on every target.
    pub source: Vec<SourceLine>,
    pub spin: Option<usize>,
    pub yields: Option<usize>,
    pub progress: Progress,
    /// The parts that its instructions play, the poll or acquire first.
    pub roles: Vec<(Role, Point, &'static str)>,
}

/// How a wait takes a lock.
pub enum Taking<'m> {
    /// By a write that changes the word; from `open`, where a loser's write can change it too.
    Write { spot: Spot<'m>, open: Option<u32> },
    /// By seeing its number come up.
    Ticket,
}

/// Whether the lane that others wait for can run while they spin. The numbers are rows.
#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    /// It is no lock, and no rule says that its writer is held up.
    Flag,
    /// No two lanes of a warp want one lock.
    NoRivals,
    /// The losers wait for the winner until this release is done.
    ReleaseInside(usize),
    /// The winner comes to this release only if the losers give way.
    ReleaseAfter(usize),
    Unreleased,
}

pub fn find<'m>(kernel: &'m Kernel, graph: &Graph<'m>) -> Vec<Watched<'m>> {
    kernel.waits.iter().map(|wait| watched(kernel, graph, wait)).collect()
}

fn watched<'m>(kernel: &'m Kernel, graph: &Graph<'m>, wait: &Wait) -> Watched<'m> {
    let (flow, cfg) = (kernel.flow, &kernel.flow.cfg);
    let row = |point: Point| graph.row_of(cfg.instruction(point));
    let spot = |event: EventId| {
        let point = flow[event].point;
        Spot { instruction: cfg.instruction(point), calls: cfg.calls(point.block).collect() }
    };
    let lock = kernel.locks.iter().find(|lock| std::ptr::eq(kernel.wait_of(lock), wait));
    let taking = match wait.acquire {
        Some(acquire) => {
            let losers_write = matches!(
                flow.memory(acquire).operation,
                Operation::Atomic { op: AtomicOp::Exchange | AtomicOp::Add | AtomicOp::Increment, .. }
            );
            Some(Taking::Write { spot: spot(acquire), open: losers_write.then_some(wait.open as u32) })
        }
        None => lock.map(|_| Taking::Ticket),
    };
    let header = wait.cycle.iter().min().and_then(|&first| cfg.loop_of(first));
    let rows_of = |&block: &BlockId| {
        cfg[block].instructions.clone().map(move |instruction| Point { block, instruction })
    };
    let body = header.map_or(&wait.cycle[..], |header| cfg.loop_body(header)).iter().flat_map(rows_of);
    let tests =
        header.into_iter().flat_map(|header| flow.events_in_loop(header)).filter_map(|(id, event)| {
            let is_test = |read: &&Memory| {
                read.operation == Operation::Load && read.place == flow.memory(wait.poll).place
            };
            event.memory().filter(is_test).map(|_| id)
        });
    let mut roles = match lock {
        Some(lock) => vec![(Role::Acquire, flow[lock.acquire].point, "the lock is taken here")],
        None => vec![(Role::Wait, flow[wait.poll].point, "the word is read again in each pass")],
    };
    roles.push((Role::Spin, wait.spin(flow), "back for another try"));
    roles.extend(wait.yields.map(|point| (Role::Yield, point, "spinning lanes let the others run here")));
    let releases = lock.iter().flat_map(|lock| &lock.releases);
    roles
        .extend(releases.map(|&release| (Role::Release, flow[release].point, "the lock is given back here")));
    Watched {
        polls: [wait.poll].into_iter().chain(wait.acquire).chain(tests).map(spot).collect(),
        taking,
        body: body.filter_map(row).collect(),
        source: cfg.source(flow[wait.poll].point),
        spin: row(wait.spin(flow)),
        yields: wait.yields.and_then(row),
        progress: lock.map_or(Progress::Flag, |lock| progress(kernel, lock, |event| row(flow[event].point))),
        roles,
    }
}

fn progress(kernel: &Kernel, lock: &Lock, row: impl Fn(EventId) -> Option<usize>) -> Progress {
    let Some(contention) = kernel.contention(lock.acquire) else { return Progress::NoRivals };
    let escapes =
        kernel.escapes(kernel.wait_of(lock), &contention.warp, |event| lock.releases.contains(&event));
    let stuck = escapes.iter().find(|escape| matches!(escape, Escape::Stuck(..)));
    let progress = match stuck.or(escapes.first()) {
        Some(&Escape::Stuck(release, _)) => row(release).map(Progress::ReleaseAfter),
        Some(&Escape::Free(release)) => row(release).map(Progress::ReleaseInside),
        None if contention.rivals == Rivals::OtherWarps => Some(Progress::NoRivals),
        None => None,
    };
    progress.unwrap_or(Progress::Unreleased)
}

impl Watched<'_> {
    /// Why it ends, given that no rule reports it. `at` names a row.
    pub fn soundness(&self, graph: &Graph, at: impl Fn(usize) -> String) -> Option<String> {
        let place = at(graph.row_of(self.polls[0].instruction)?);
        let gives_way = self.yields.map(&at);
        Some(match (self.progress, gives_way) {
            (Progress::NoRivals, _) => format!(
                "No two lanes of one warp wait for the same lock at {place}. So the holder is in another warp, \
                 and warps take turns whatever their lanes do."
            ),
            (Progress::ReleaseInside(release), _) => format!(
                "Lanes of one warp contend for the lock at {place}, but the release at {} comes before the \
                 losers try again. So each pass that takes the lock also gives it back.",
                at(release)
            ),
            (Progress::ReleaseAfter(release), Some(gives_way)) => format!(
                "Lanes of one warp contend for the lock at {place}, and the winner has to leave the losers behind \
                 to reach the release at {}. It can, because they give way at {gives_way} in each pass.",
                at(release)
            ),
            (Progress::Flag, Some(gives_way)) => format!(
                "The wait at {place} reads the word again in each pass, and gives way at {gives_way}. \
                 So its writer can run, even in the same warp."
            ),
            (Progress::Flag, None) => format!(
                "The wait at {place} reads the word again in each pass, and the analysis finds no writer of it \
                 among the lanes that it holds up."
            ),
            (Progress::ReleaseAfter(_) | Progress::Unreleased, _) => return None,
        })
    }
}
