//! Waits for a write that a thread of the same warp or block cannot get to make.
//!
//! A wait starves if the word keeps the waiter in, an obstructed write would let it out, and no
//! other write does.

use std::cell::OnceCell;

use super::writers::{Waiter, Write};
use crate::analysis::{Action, Alias, Basis, Blocker, Escape, EventId, Kernel, Samples, Sources, Wait};
use crate::ir::{Space, WARP_SIZE};

/// The first warps and lanes that wait stand for the rest.
const WARPS_TRIED: usize = 4;
const LANES_TRIED: usize = 6;

#[derive(Clone, Debug)]
pub struct Starvation {
    pub write: EventId,
    pub blocker: Blocker,
    pub waiter: u32,
    pub writer: u32,
    pub needs: Needs,
}

/// What it takes, beyond an ordinary launch on zeroed memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Needs {
    Nothing,
    Data,
    /// With more, another warp makes the write.
    OneWarp,
}

impl Kernel<'_> {
    pub fn starvation(&self, wait: &Wait) -> Option<Starvation> {
        let writes = self.possible_writes(wait);
        if self.is_only_released(wait, &writes) {
            return None;
        }
        let scenarios =
            self.samples.scenarios.iter().filter(|scenario| !scenario.any_block && !writes.is_empty());
        let escapes = OnceCell::new();
        let mut warps = scenarios.flat_map(|&scenario| {
            let warps =
                self.samples.launch(scenario).flat_map(|warp| warp.passes(self.flow[wait.poll].point.block));
            warps.filter(|warp| !warp.at(wait.poll).together().is_empty()).take(WARPS_TRIED)
        });
        warps.find_map(|warp| {
            let escapes = || {
                escapes.get_or_init(|| self.escapes(wait, &warp, |event| writes.contains(&event))).as_slice()
            };
            let lanes = warp.at(wait.poll).together().iter();
            let mut lanes = lanes.clone().take(LANES_TRIED).chain(lanes.skip(LANES_TRIED).last());
            lanes.find_map(|lane| Waiter::new(self, wait, &warp, lane).starvation(&writes, &escapes))
        })
    }

    /// Whether all `writes` are made by holders of this same lock, whose fate the rules for locks decide.
    fn is_only_released(&self, wait: &Wait, writes: &[EventId]) -> bool {
        let flow = self.flow;
        wait.acquire.and_then(|acquire| self.lock_at(acquire)).is_some_and(|lock| {
            writes.iter().all(|&write| {
                lock.releases.contains(&write)
                    && flow.memory(write).place == flow.memory(wait.poll).place
                    && flow.cfg.always_precedes(flow[wait.poll].point, flow[write].point)
            })
        })
    }
}

impl<'f> Waiter<'_, 'f> {
    fn starvation<'e>(&self, events: &[EventId], escapes: &impl Fn() -> &'e [Escape]) -> Option<Starvation> {
        let (mut free, mut blocked) = (Vec::new(), Vec::new());
        for write in self.writes_in(self.warp.block, events) {
            match self.blocker(&write, escapes) {
                Some(blocker) => blocked.push((write, blocker)),
                None => free.push(write),
            }
        }
        if blocked.is_empty() {
            return None;
        }
        let is_global = self.flow().memory(self.wait.poll).space != Space::Shared;
        let other_blocks =
            Samples::blocks(self.warp.scenario).filter(|&block| is_global && block != self.warp.block);
        let remote = other_blocks.flat_map(|block| self.writes_in(block, events));
        // Other warps that would make the very same write are there only if the launch has them.
        let is_optional = |write: &Write| {
            let is_twin = |(own, blocker): &(Write, Blocker)| {
                own.event == write.event && matches!(blocker, Blocker::Divergence(_))
            };
            (self.warp.block, self.warp.index) == (0, 0)
                && !self.shares_warp(write)
                && blocked.iter().any(is_twin)
        };
        let in_time = free.into_iter().chain(remote).filter(|write| self.is_in_time(write));
        let (optional, certain): (Vec<_>, Vec<_>) = in_time.partition(is_optional);
        let (content, is_assumed) = self.stuck_content(&certain, events)?;
        let would_help = |write| {
            self.gets_through(write, content) && self.is_freed_by(write, content) && !self.is_own_row(write)
        };
        let (write, blocker) = blocked.iter().find(|(write, _)| would_help(write))?;
        let needs = match optional.iter().any(|write| self.is_freed_by(write, content)) {
            true => Needs::OneWarp,
            false if self.is_ordinary(write) && !is_assumed => Needs::Nothing,
            false => Needs::Data,
        };
        let (waiter, writer) =
            (self.warp.first_thread() + self.lane as u32, write.warp.first_thread() + write.lane as u32);
        Some(Starvation { write: write.event, blocker: *blocker, waiter, writer, needs })
    }

    fn is_ordinary(&self, write: &Write<'f>) -> bool {
        let sides = [(&self.warp, self.wait.poll, self.lane), (&write.warp, write.event, write.lane)];
        self.warp.scenario.ordinary
            && sides
                .iter()
                .all(|&(warp, event, _)| warp.at(event).basis.max(warp.address(event).basis) <= Basis::Launch)
    }

    /// Whether an unobstructed write is made before the wait or during it.
    fn is_in_time(&self, write: &Write<'f>) -> bool {
        let (flow, poll) = (self.flow(), self.wait.poll);
        let is_own = self.shares_warp(write) && write.lane == self.lane;
        // What the waiter itself writes inside the loop is part of running that loop.
        if is_own && flow.cfg.loop_contains(self.wait.slice.header, flow[write.event].point.block) {
            return false;
        }
        if flow.cfg.leads_to(flow[write.event].point, flow[poll].point) || self.shares_warp(write) {
            return !is_own || write.event < poll;
        }
        // Another warp is no help if it is stuck in the same way.
        let mut before = flow
            .cfg
            .dominators(flow[write.event].point.block)
            .take_while(|&block| block >= flow[poll].point.block)
            .flat_map(|block| flow.events_in(block));
        let is_behind_barrier = before.any(|(id, event)| {
            matches!(event.action, Action::Barrier(barrier) if barrier.waits)
                && id < write.event
                && flow.cfg.leads_to(flow[poll].point, event.point)
        });
        let block = self.kernel.samples.block(write.warp.scenario, write.warp.block);
        !block.filter(|warp| is_behind_barrier || warp.index == write.warp.index).any(|warp| {
            let holds_writer = |lane| self.wait.yields.is_none() || is_behind_barrier || lane == write.lane;
            warp.at(poll)
                .together()
                .filter(holds_writer)
                .iter()
                .take(2)
                .any(|lane| self.peer(&warp, lane).is_held_by(0))
        })
    }

    /// What the word holds when the waiter gets stuck, and whether the host must have put it there.
    /// Nothing if one of the writes that are `made` lets it out for good.
    fn stuck_content(&self, made: &[Write<'f>], events: &[EventId]) -> Option<(u64, bool)> {
        let flow = self.flow();
        let failing = self.contents_to_try().into_iter().find(|&content| self.is_held_by(content))?;
        let is_before = |write: &Write| {
            write.warp.block == self.warp.block && flow.may_lead_to(write.event, self.wait.poll)
        };
        let helps = |write: &&Write| {
            self.is_freed_by(write, failing) && !(is_before(write) && self.undoes_on_entry(write))
        };
        let (helping, mut hindering): (Vec<_>, Vec<_>) = made.iter().partition(helps);
        hindering.retain(|write| is_before(write));
        let is_undone =
            |help: &&Write| is_before(help) && hindering.iter().any(|other| help.may_precede(flow, other));
        if !helping.iter().all(is_undone) {
            return None;
        }
        let written = hindering.iter().rev().map(|write| write.result(flow, self.wait.open));
        if let Some(content) = written.chain([0]).find(|&content| self.is_held_by(content)) {
            return Some((content, false));
        }
        // Zero lets it through. The word starts as something else only if nothing here would ever
        // make the loop spin: no write of the kernel's own, and no other lane that waits on zero.
        let closes = |&event: &EventId| {
            self.is_held_by(flow.memory(event).after(0, |id| self.warp.value(id).word(self.lane)))
        };
        let others_wait = self.kernel.samples.launch(self.warp.scenario).any(|warp| {
            warp.at(self.wait.poll).together().iter().take(2).any(|lane| self.peer(&warp, lane).is_held_by(0))
        });
        let own = [self.wait.poll]
            .into_iter()
            .chain(self.wait.acquire)
            .filter(|&event| flow.memory(event).writes());
        (!others_wait && !events.iter().copied().chain(own).any(|event| closes(&event)))
            .then_some((failing, true))
    }

    /// Whether the waiter gets stuck even though it starts from what a constant `write` left.
    fn undoes_on_entry(&self, write: &Write) -> bool {
        let flow = self.flow();
        let is_constant = flow.memory(write.event).operands().all(|id| flow.values.as_constant(id).is_some());
        is_constant
            && write.result(flow, 0) == write.result(flow, 1)
            && self.is_held_by(write.result(flow, 0))
    }

    /// Whether the writer gets through this same wait, if it is in it, where the waiter does not.
    fn gets_through(&self, write: &Write<'f>, content: u64) -> bool {
        let (flow, poll) = (self.flow(), self.wait.poll);
        if !write.warp.at(poll).together().has(write.lane)
            || flow.cfg.leads_to(flow[write.event].point, flow[poll].point)
        {
            return true;
        }
        let writer = self.peer(&write.warp, write.lane);
        let mut contents = std::iter::once(content).chain(writer.contents_to_try());
        // Lanes that contend for one lock are the business of `contention`.
        writer.address != self.address
            || self.wait.acquire.is_none()
                && contents.any(|content| !writer.is_held_by(content) && self.is_held_by(content))
    }

    /// A warp that owns one word does not wait for that word, whatever a sampled index says.
    fn is_own_row(&self, write: &Write) -> bool {
        let (flow, address) = (self.flow(), write.warp.address(write.event));
        let polled = flow.memory(self.wait.poll);
        let is_one_word = address.basis <= Basis::Launch
            && (0..WARP_SIZE).all(|lane| address.word(lane) == address.word(0));
        is_one_word
            && flow.depends_on(polled.address, Sources::MEMORY)
            && flow.alias(polled, flow.memory(write.event)) != Alias::Same
    }
}
