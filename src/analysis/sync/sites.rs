//! Every place where a thread can wait, and how far the analysis alone gets with it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::waits::slice::Slice;
use crate::analysis::{
    Action, Alias, Assumption, Attendance, Event, EventId, Kernel, Operation, Sources, Termination, Value,
    ValueId,
};
use crate::cfg::{BlockId, End, Point};
use crate::ir::{AtomicOp, BranchWhen, FunctionKind, Op, Space};

/// Writes of one word that stand for all of them.
const MAX_WRITES: usize = 16;
/// Blocks before a loop in which its first pass is looked for.
const PEEL_REACH: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SiteKind {
    Barrier,
    WarpSync,
    Poll,
    Lock,
    MbarrierWait,
    ClusterBarrier,
    /// A wait for registers or tensor memory.
    Allocation,
    /// A call that was not followed.
    Call,
    /// Code that was not analysed, and may hold any of the others.
    Code,
}

pub struct Site {
    pub kind: SiteKind,
    pub point: Point,
    pub standing: Standing,
}

pub enum Standing {
    Proved(Argument),
    Suspect(Suspicion),
    /// Part of a protocol that only a run can follow.
    Pipelined,
}

#[derive(Clone, Copy, Debug)]
pub enum Argument {
    Attended(Attendance),
    Bounded,
    LockFree,
}

/// What the search needs to know of a site that is not proved.
pub struct Suspicion {
    /// A run that executes one of these has been at the site.
    pub entries: Vec<Point>,
    /// What decides whether threads get through.
    pub conditions: Vec<ValueId>,
    pub spin: Option<Spin>,
}

/// A loop that may be a wait.
#[derive(Default)]
pub struct Spin {
    /// Its deciding reads.
    pub reads: Vec<Point>,
    /// The jumps back to try again.
    pub retries: Vec<Point>,
    pub is_in_shared_memory: bool,
    /// It tries to take a word, and whether that is the same one each time.
    pub claims: bool,
    pub takes: bool,
    /// Threads count in the upper half of a wide word, which leaves the lower one to the host.
    pub has_preset_half: bool,
    /// Some other write could give that word back.
    pub has_release: bool,
    /// The kernel's own threads are meant to end it, not the host or another kernel.
    pub is_self_served: bool,
    /// Which word it reads depends on data.
    pub follows_data: bool,
    /// Writes of different kinds race for the word, so that a few schedules do not stand for all.
    pub is_racy: bool,
    /// The lock's holder comes to a sync, at which it may wait for a thread that wants the lock.
    pub holder_may_wait: bool,
}

impl Site {
    pub fn suspicion(&self) -> Option<&Suspicion> {
        if let Standing::Suspect(suspicion) = &self.standing { Some(suspicion) } else { None }
    }
}

impl fmt::Display for Argument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Argument::Attended(Attendance::Unconditional) => {
                "every thread that it waits for comes here or exits"
            }
            Argument::Attended(Attendance::Uniform) => {
                "the threads that meet here agree at every branch on the way"
            }
            Argument::Attended(Attendance::UniformInMask) => {
                "the lanes of its mask agree at every branch on the way"
            }
            Argument::Bounded => "a counter or the clock ends the loop",
            Argument::LockFree => "an attempt fails only because another thread's succeeded",
        })
    }
}

impl Kernel<'_> {
    /// In the order of the code.
    pub fn sites(&self) -> Vec<Site> {
        let (flow, cfg, meetings) = (self.flow, &self.flow.cfg, &self.proofs.meetings);
        let mut sites = BTreeMap::new();
        let mut add =
            |kind, point, standing| _ = sites.entry(point).or_insert(Site { kind, point, standing });

        for (id, event) in flow.events() {
            let kind = match (&event.action, &cfg.instruction(event.point).op) {
                (Action::Barrier(barrier), _) if barrier.waits => SiteKind::Barrier,
                (Action::WarpSync { .. }, _) if flow.preluded(id).is_none() => SiteKind::WarpSync,
                (Action::Foreign, Op::ClusterBarrier { waits: true }) => SiteKind::ClusterBarrier,
                _ => continue,
            };
            let standing = match meetings.proved.get(&id) {
                _ if cfg.instruction(event.point).op.is_pipelined() => Standing::Pipelined,
                Some(&attendance) => Standing::Proved(Argument::Attended(attendance)),
                None => Standing::Suspect(Suspicion {
                    entries: [event.point].into_iter().chain(self.fast_path(event.point.block)).collect(),
                    conditions: meetings.open.get(&id).cloned().unwrap_or_default(),
                    spin: None,
                }),
            };
            add(kind, event.point, standing);
        }

        // A loop that may hang goes first, lest the one around or inside it speak for the same read.
        for (header, termination) in &self.proofs.loops {
            match termination {
                Termination::Polls(slice) => {
                    let (kind, point, suspicion) = self.poll_site(slice);
                    add(kind, point, Standing::Suspect(suspicion));
                }
                Termination::Never => {
                    let retries = self.retries(*header);
                    let conditions =
                        cfg.controllers(*header).iter().map(|&fork| flow.condition(fork)).collect();
                    let (point, entries) = (retries[retries.len() - 1], retries.clone());
                    let spin = Some(Spin { retries, ..Spin::default() });
                    add(SiteKind::Poll, point, Standing::Suspect(Suspicion { entries, conditions, spin }));
                }
                Termination::Asks(points) => {
                    for &point in points {
                        match cfg.instruction(point).op {
                            Op::Mbarrier { .. } => add(SiteKind::MbarrierWait, point, Standing::Pipelined),
                            Op::Pool(_) => add(SiteKind::Allocation, point, Standing::Pipelined),
                            _ => {
                                let spin = Some(Spin { retries: self.retries(*header), ..Spin::default() });
                                let suspicion =
                                    Suspicion { entries: vec![point], conditions: Vec::new(), spin };
                                add(SiteKind::Poll, point, Standing::Suspect(suspicion));
                            }
                        }
                    }
                }
                Termination::Alone | Termination::Bounded(_) | Termination::LockFree(_) => {}
            }
        }
        for (_, termination) in &self.proofs.loops {
            match *termination {
                Termination::Bounded(read) => {
                    add(SiteKind::Poll, flow[read].point, Standing::Proved(Argument::Bounded))
                }
                Termination::LockFree(swap) => {
                    add(SiteKind::Poll, flow[swap].point, Standing::Proved(Argument::LockFree))
                }
                _ => {}
            }
        }
        sites.into_values().collect()
    }

    /// What the proofs of its sites take for granted.
    pub fn assumptions(&self) -> BTreeSet<Assumption> {
        let mut assumptions = self.proofs.meetings.assumptions.clone();
        let is_alone = |(_, termination): &(BlockId, Termination)| matches!(termination, Termination::Alone);
        assumptions.extend(self.proofs.loops.iter().any(is_alone).then_some(Assumption::LoopsEnd));
        let is_called =
            self.flow.root().kind == FunctionKind::Device && !self.proofs.meetings.proved.is_empty();
        assumptions.extend(is_called.then_some(Assumption::CalledTogether));
        assumptions
    }

    /// The branch at which a whole warp skips the version of the code that `block` belongs to.
    fn fast_path(&self, block: BlockId) -> Option<Point> {
        let cfg = &self.flow.cfg;
        let straight =
            cfg.dominators(block).skip(1).take_while(|&above| matches!(cfg[above].end, End::Next(_)));
        straight.map(|above| cfg.last(above)).find(|&point| {
            matches!(
                cfg.instruction(point).op,
                Op::Branch { when: BranchWhen::Diverged(_) | BranchWhen::Converged(_), .. }
            )
        })
    }

    fn retries(&self, header: BlockId) -> Vec<Point> {
        self.flow.cfg.latches(header).map(|latch| self.flow.cfg.last(latch)).collect()
    }

    fn poll_site(&self, slice: &Slice) -> (SiteKind, Point, Suspicion) {
        let (flow, cfg) = (self.flow, &self.flow.cfg);
        let polls = if slice.polls.is_empty() { &slice.reads } else { &slice.polls };
        let takes = |&poll: &EventId| {
            let is_claim = matches!(
                flow.memory(poll).operation,
                Operation::Atomic { op: AtomicOp::CompareSwap | AtomicOp::Exchange | AtomicOp::Or, .. }
            );
            is_claim && flow.memory(poll).writes()
        };
        let is_own = |poll: &&EventId| cfg.loop_of(flow[**poll].point.block) == Some(slice.header);
        let lock = polls.iter().find(|&&poll| self.lock_at(poll).is_some());
        let chosen = lock.or_else(|| polls.iter().filter(is_own).min_by_key(|poll| (!takes(poll), **poll)));
        let poll = *chosen.unwrap_or(&polls[0]);
        let word = flow.memory(poll);

        let writes: Vec<_> =
            flow.writes_meeting(word).filter(|&write| write != poll).take(MAX_WRITES).collect();
        let is_lock =
            lock.is_some() || takes(&poll) || writes.iter().any(|&write| self.lock_at(write).is_some());
        // With turns, the one thread that need not wait sets the others going.
        let is_id = |id| {
            slice.is_input(flow, id)
                && [Sources::THREAD, Sources::BLOCK].iter().any(|&it| flow.depends_on(id, it))
        };
        let is_turn = |id: ValueId| matches!(&flow.values[id], Value::Apply(prim, sides) if prim.is_comparison() && sides.iter().copied().any(is_id));
        let takes_turns = slice.values.iter().copied().any(is_turn)
            || slice.is_input(flow, word.address)
                && writes.iter().any(|&write| flow.alias(word, flow.memory(write)) == Alias::Maybe);
        let is_answer = |&write: &EventId| flow.may_lead_to(poll, write) && !flow.may_lead_to(write, poll);
        let is_data = |id| matches!(flow.values[id], Value::Read(read, _) if !flow.memory(read).is_atomic() && flow.memory(read).space == Space::Global);
        let is_set_up = |write: EventId| {
            let mut before = cfg.dominators(slice.header).flat_map(|block| flow.events_in(block).rev());
            before.any(|(id, event)| write < id && id < poll && matches!(event.action, Action::Barrier(_)))
                && cfg.loop_of(flow[write].point.block).is_none()
        };
        let mut kinds =
            writes.iter().filter(|&&write| !is_set_up(write)).map(|&write| &flow.memory(write).operation);
        let is_claim = |write| {
            matches!(flow.memory(write).operation, Operation::Atomic { op: AtomicOp::CompareSwap, .. })
                || takes(&write) && self.waits.iter().any(|wait| wait.slice.polls.contains(&write))
        };
        let comes_after = |write: EventId| {
            flow.may_lead_to(poll, write)
                || cfg
                    .loops_around(slice.header)
                    .any(|outer| cfg.loop_contains(outer, flow[write].point.block))
        };
        let adds = |write: EventId| match &flow.memory(write).operation {
            Operation::Atomic { op: AtomicOp::Add, operand, .. } => &operand[..],
            _ => &[],
        };
        let counts_in_upper_half = |&write: &EventId| matches!(adds(write), [ValueId::FALSE, _]);
        let is_found = self.waits.iter().any(|wait| wait.slice.header == slice.header);
        let mut locks = writes.iter().chain([&poll]).filter_map(|&event| self.lock_at(event));
        let holder_may_wait = is_lock && locks.any(|lock| self.may_sync_with_a_rival(lock));
        let spin = Spin {
            reads: slice.reads.iter().map(|&read| flow[read].point).collect(),
            retries: self.retries(slice.header),
            is_in_shared_memory: word.space == Space::Shared,
            claims: takes(&poll) || writes.iter().any(|&write| is_claim(write) && comes_after(write)),
            has_preset_half: word.space != Space::Shared && writes.iter().any(counts_in_upper_half),
            takes: takes(&poll) && slice.is_input(flow, word.address),
            has_release: writes.iter().any(|&write| flow.memory(write).operation != word.operation),
            is_self_served: word.space == Space::Shared
                || is_lock
                || writes.iter().any(|write| takes_turns || !is_answer(write)),
            follows_data: flow.values.closure([word.address], |_| true).into_iter().any(is_data),
            holder_may_wait,
            is_racy: is_found
                && !is_lock
                && kinds.next().is_some_and(|first| kinds.any(|other| !is_alike(first, other))),
        };
        // A first try may stand before the loop, and often nobody gets to a second.
        let is_copy = |&(_, event): &(EventId, &Event)| {
            event.memory().is_some_and(|it| {
                it.is_atomic() == word.is_atomic()
                    && it.coherence == word.coherence
                    && (it.place == word.place || it.is_atomic())
            })
        };
        let before =
            cfg.dominators(slice.header).skip(1).take(PEEL_REACH).flat_map(|block| flow.events_in(block));
        let entries =
            spin.reads.iter().copied().chain(before.filter(is_copy).map(|(_, event)| event.point)).collect();
        let conditions = slice.forks.iter().map(|&fork| flow.condition(fork)).collect();
        let kind = if lock.is_some() { SiteKind::Lock } else { SiteKind::Poll };
        (kind, flow[poll].point, Suspicion { entries, conditions, spin: Some(spin) })
    }
}

/// Whether the two do the same to a word, whatever their order.
fn is_alike(a: &Operation, b: &Operation) -> bool {
    let adds = |it: &Operation| matches!(it, Operation::Atomic { op: AtomicOp::Add, .. });
    a == b || adds(a) && adds(b)
}
