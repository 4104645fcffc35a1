//! What keeps a thread from making a write while another waits for it.

use std::mem::discriminant;

use super::writers::{Waiter, Write};
use crate::analysis::{Action, Escape, EventId, Kernel, Parting, Wait, Warp};
use crate::cfg::{BlockId, Mark, Point};
use crate::ir::Lanes;

#[derive(Clone, Copy, Debug)]
pub enum Blocker {
    /// It has parted from the waiter, which never gives way.
    Divergence(Parting),
    /// It first waits for the waiter at this warp sync or barrier.
    Sync(EventId),
}

impl Blocker {
    /// The barrier that holds the writer, if the waiter would not come to it even afterwards.
    pub fn skipped_barrier(self, kernel: &Kernel, wait: &Wait) -> Option<EventId> {
        let Blocker::Sync(sync) = self else { return None };
        (matches!(kernel.flow[sync].action, Action::Barrier(_)) && !kernel.flow.may_lead_to(wait.poll, sync))
            .then_some(sync)
    }
}

impl Waiter<'_, '_> {
    /// `escapes` gives the ways from a successful pass of the wait to the writes.
    pub fn blocker<'e>(&self, write: &Write, escapes: impl Fn() -> &'e [Escape]) -> Option<Blocker> {
        if self.shares_warp(write) && write.lane == self.lane {
            return None;
        }
        let can_starve = self.shares_warp(write) && self.wait.yields.is_none();
        let divergence =
            || can_starve.then(|| self.parting(write, escapes())).flatten().map(Blocker::Divergence);
        self.sync_before(write).map(Blocker::Sync).or_else(divergence)
    }

    /// Where the writer's way leaves the waiter's, unless the write is over before the spinning starts.
    fn parting(&self, write: &Write, escapes: &[Escape]) -> Option<Parting> {
        let (flow, cfg) = (self.flow(), &self.flow().cfg);
        let (poll, point) = (flow[self.wait.poll].point, flow[write.event].point);
        let stuck = escapes.iter().find_map(|escape| match *escape {
            Escape::Stuck(event, parting) if event == write.event => Some(parting),
            _ => None,
        });
        let has_waited = write.warp.at(self.wait.poll).together().has(write.lane);
        // In a loop around both, the write of the first pass comes before any wait.
        let is_first = write.pass == 0 && cfg.leads_to(point, poll);
        if cfg.loop_contains(self.wait.slice.header, point.block)
            || stuck.is_some() && has_waited && !is_first
        {
            return stuck;
        }
        let common = cfg.dominators(point.block).find(|&block| cfg.dominates(block, poll.block))?;
        if flow.may_lead_to(write.event, self.wait.poll) && self.is_over_in_time(write, common) {
            return None;
        }
        let joins = self.joins(common, point).filter(|&join| flow.may_lead_to(self.wait.poll, join));
        Some(Parting {
            branch: cfg.last(self.deciding_fork(write).unwrap_or(common)),
            parked: joins.last().map(|join| flow[join].point),
        })
    }

    /// The events on every way to `end` at which lanes that parted after `common` wait for each other; last first.
    fn joins(&self, common: BlockId, end: Point) -> impl Iterator<Item = EventId> {
        let flow = self.flow();
        let blocks = flow.cfg.dominators(end.block).take_while(move |&block| block != common);
        let events =
            blocks.flat_map(|block| flow.events_in(block).rev()).filter(move |(_, event)| event.point < end);
        events.map(|(id, _)| id).filter(move |&id| self.kernel.parks(id, common))
    }

    /// For a write on the way to the wait: whether the waiter cannot get ahead of it.
    fn is_over_in_time(&self, write: &Write, common: BlockId) -> bool {
        let flow = self.flow();
        let (poll, point) = (flow[self.wait.poll].point, flow[write.event].point);
        let came_along = write.warp.arrival(point.block).together().has(self.lane);
        let fork = if came_along { None } else { self.last_fork_together(write).or(Some(common)) };
        let Some(fork) = fork.filter(|&fork| fork != point.block) else { return true };
        // A lane that gives way no longer holds the others back at a BSYNC.
        let is_delayed = flow.events().any(|(id, event)| {
            let is_before = || {
                flow.may_lead_to(id, write.event)
                    || flow
                        .cfg
                        .loop_of(event.point.block)
                        .is_some_and(|header| flow.cfg.loop_contains(header, point.block))
            };
            let is_on_the_way =
                event.point.block > fork && matches!(event.action, Action::Yield) && is_before();
            is_on_the_way && write.warp.arrival(event.point.block).possible().has(write.lane)
        });
        let is_firm =
            |join: EventId| !is_delayed || !matches!(flow[join].action, Action::Mark(Mark::Join(_)));
        // A way that does not pass the fork need not pass its join either.
        let onward = std::iter::successors(Some(fork), |&block| flow.cfg.post_dominator(block)).skip(1);
        let ahead = onward
            .take_while(|&block| block > fork && block < poll.block)
            .flat_map(|block| flow.events_in(block));
        let ahead = ahead
            .map(|(id, _)| id)
            .filter(|&id| self.kernel.parks(id, fork) && flow.may_lead_to(id, self.wait.poll));
        self.joins(fork, poll).chain(ahead).any(|join| is_firm(join) && flow.may_lead_to(write.event, join))
    }

    fn last_fork_together(&self, write: &Write) -> Option<BlockId> {
        self.fork_above(self.flow()[write.event].point.block, write.lane)
    }

    /// The branch that sends the waiter into the wait and the writer past it.
    fn deciding_fork(&self, write: &Write) -> Option<BlockId> {
        self.fork_above(self.flow()[self.wait.poll].point.block, write.lane)
    }

    /// The last fork before `block` that both this lane and `other` come to.
    fn fork_above(&self, block: BlockId, other: usize) -> Option<BlockId> {
        let cfg = &self.flow().cfg;
        let mut forks =
            cfg.dominators(block).skip(1).filter(|&above| cfg[above].end.successors().count() > 1);
        forks
            .find(|&fork| [self.lane, other].iter().all(|&lane| self.warp.arrival(fork).together().has(lane)))
    }

    /// A sync that the writer must pass first, and that needs the waiter to come to it too.
    fn sync_before(&self, write: &Write) -> Option<EventId> {
        let (flow, poll) = (self.flow(), self.wait.poll);
        let partner = |lane| self.shares_warp(write).then_some(lane);
        let ahead = self.syncs_only_before(write.event, poll, (&write.warp, write.lane), partner(self.lane));
        let spinning = self.wait.events(flow);
        let is_attended = |&sync: &EventId| {
            let keeps_syncing = spinning
                .iter()
                .any(|&own| discriminant(&flow[own].action) == discriminant(&flow[sync].action));
            keeps_syncing || flow.may_lead_to(sync, poll) && self.warp.at(sync).together().has(self.lane)
        };
        if ahead.is_empty() || ahead.iter().any(is_attended) {
            return None;
        }
        // Warps with different roles meet through different barrier instructions.
        let passed =
            self.syncs_only_before(poll, write.event, (&self.warp, self.lane), partner(write.lane)).len();
        let unmatched = &ahead[..ahead.len().saturating_sub(passed)];
        unmatched
            .iter()
            .rfind(|&&id| matches!(flow[id].action, Action::Barrier(_)))
            .or(unmatched.last())
            .copied()
    }

    /// The syncs that a thread passes on every way to `end` but not to `other`, and that need the
    /// whole block or the `partner` lane; last first.
    fn syncs_only_before(
        &self,
        end: EventId,
        other: EventId,
        (warp, lane): (&Warp, usize),
        partner: Option<usize>,
    ) -> Vec<EventId> {
        let (flow, cfg) = (self.flow(), &self.flow().cfg);
        let events = cfg.dominators(flow[end].point.block).flat_map(|block| flow.events_in(block).rev());
        let own = events
            .filter(|(id, _)| *id < end)
            .take_while(|(_, event)| !cfg.always_precedes(event.point, flow[other].point));
        let needs_partner = |action: &Action| match *action {
            Action::Barrier(barrier) => barrier.waits && barrier.count.is_none(),
            Action::WarpSync { mask, .. } => {
                let names = |partner| Lanes(warp.value(mask).word(lane)).has(partner);
                !flow.votes_after(mask, end.min(other)) && partner.is_some_and(names)
            }
            _ => false,
        };
        own.filter(|(id, event)| needs_partner(&event.action) && warp.at(*id).together().has(lane))
            .map(|(id, _)| id)
            .collect()
    }
}
