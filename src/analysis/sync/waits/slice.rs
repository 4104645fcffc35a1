//! The part of a loop that decides whether it ends, through data or through control.
//!
//! A spin counter or a back-off delay is not part of it, and so cannot hide that the loop is stuck.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;

use crate::analysis::values::paths::Facts;
use crate::analysis::{Action, Alias, Event, EventId, Flow, Memory, Value, ValueId};
use crate::cfg::{BlockId, End, Point};
use crate::ir::Space;

#[derive(Debug)]
pub struct Slice {
    pub header: BlockId,
    pub forks: BTreeSet<BlockId>,
    pub events: BTreeSet<EventId>,
    /// Those computed in the loop.
    pub values: FxHashSet<ValueId>,
    /// Those fixed before it.
    pub inputs: BTreeSet<ValueId>,
    /// The accesses to memory that other threads see, whose results count.
    pub reads: Vec<EventId>,
    /// Those of them that may read one word again and again.
    pub polls: Vec<EventId>,
    blocks: BTreeSet<BlockId>,
    /// The phis among `values` of which so far only some bits count.
    masked: BTreeSet<ValueId>,
}

enum Need {
    Value(ValueId),
    Event(EventId),
    Block(BlockId),
    Fork(BlockId),
}

impl Slice {
    /// What the loop's ways out depend on, without the writes that feed its reads.
    pub fn new(flow: &Flow, header: BlockId) -> Slice {
        let cfg = &flow.cfg;
        let (forks, events, values, inputs, reads, polls, blocks, masked) = Default::default();
        let mut slice = Slice { header, forks, events, values, inputs, reads, polls, blocks, masked };
        let is_check =
            |from, to: BlockId| cfg[to].end == End::Trap && flow.values.home(flow.condition(from)) < header;
        let exits = cfg.loop_exits(header).filter(|&(from, to)| flow.is_live(from) && !is_check(from, to));
        slice.include(flow, exits.map(|(from, _)| Need::Fork(from)).collect());
        flow.budget.spend(slice.values.len());
        slice
    }

    /// With those writes, and with its polls.
    pub fn completed(self, flow: &Flow) -> Slice {
        let (header, mut slice) = (self.header, self);
        loop {
            let feeds =
                |write: &Memory| slice.events.iter().any(|&other| may_feed(flow, write, flow.memory(other)));
            let writes = flow.events_in_loop(header).filter(|(id, event)| {
                !slice.events.contains(id)
                    && event.memory().is_some_and(|memory| memory.writes() && feeds(memory))
            });
            let needs: Vec<_> = writes.map(|(id, _)| Need::Event(id)).collect();
            if needs.is_empty() || !flow.budget.spend(slice.events.len() * needs.len()) {
                slice.polls =
                    slice.reads.iter().copied().filter(|&read| slice.may_reread(flow, read)).collect();
                return slice;
            }
            slice.include(flow, needs);
        }
    }

    pub fn is_input(&self, flow: &Flow, value: ValueId) -> bool {
        !flow.cfg.loop_contains(self.header, flow.values.home(value))
    }

    fn include(&mut self, flow: &Flow, mut needs: Vec<Need>) {
        let header = self.header;
        let inside = |block: BlockId| flow.cfg.loop_contains(header, block);
        while let Some(need) = needs.pop() {
            match need {
                Need::Value(id) if self.is_input(flow, id) => _ = self.inputs.insert(id),
                // A `bool` is often kept in half of a register, beside whatever was there before.
                Need::Value(id) if let Some(phi) = self.sole_phi(flow, id) => {
                    if !self.values.insert(id) {
                        continue;
                    }
                    self.masked.extend(self.values.insert(phi).then_some(phi));
                    needs.extend(flow.values[id].operands().filter(|&it| it != phi).map(Need::Value));
                    for &(from, value) in flow.values.ways(phi) {
                        let fixed = Facts::default().bits(&flow.values, value);
                        let is_masked =
                            !fixed.is_exact() && Facts::of(phi, fixed).bits(&flow.values, id).is_exact();
                        needs.push(Need::Fork(from));
                        needs.extend((!is_masked).then_some(Need::Value(value)));
                    }
                }
                Need::Value(id) if self.values.insert(id) | self.masked.remove(&id) => {
                    needs.extend(flow.values[id].operands().map(Need::Value));
                    for &(from, value) in flow.values.ways(id).iter().filter(|way| inside(way.0)) {
                        needs.extend([Need::Value(value), Need::Fork(from)]);
                    }
                    if let Value::Read(event, _) = flow.values[id] {
                        needs.push(Need::Event(event));
                        if flow.memory(event).is_visible() && !self.reads.contains(&event) {
                            self.reads.push(event);
                        }
                    }
                }
                Need::Event(id) if self.events.insert(id) => {
                    let memory = flow.memory(id);
                    needs.extend(memory.operands().chain([memory.address, flow[id].guard]).map(Need::Value));
                    needs.push(Need::Block(flow[id].point.block));
                }
                Need::Block(block) if self.blocks.insert(block) => {
                    needs.extend(
                        flow.cfg
                            .controllers(block)
                            .iter()
                            .filter(|&&fork| inside(fork))
                            .map(|&fork| Need::Fork(fork)),
                    );
                }
                Need::Fork(block) if self.forks.insert(block) => {
                    needs.extend([Need::Value(flow.condition(block)), Need::Block(block)]);
                }
                _ => {}
            }
        }
    }

    /// The only variable that `id` is computed from, if ways merge into it within a pass.
    fn sole_phi(&self, flow: &Flow, id: ValueId) -> Option<ValueId> {
        let mut variables = flow.values[id].operands().filter(|&it| flow.values.as_constant(it).is_none());
        let phi = variables.next().filter(|_| variables.next().is_none())?;
        let is_merged = matches!(flow.values[phi], Value::Phi(block, _) if !flow.cfg.is_header(block));
        (is_merged && !self.is_input(flow, phi)).then_some(phi)
    }

    /// The deciding variables that `header` carries from pass to pass.
    pub fn carried<'a>(&'a self, flow: &'a Flow, header: BlockId) -> impl Iterator<Item = ValueId> + 'a {
        flow.phis(header).iter().copied().filter(|phi| self.values.contains(phi))
    }

    /// Whether the loop itself computes what `read` finds, with the block meeting at a barrier in each pass.
    pub fn is_teamwork(&self, flow: &Flow, read: &Memory) -> bool {
        let is_on_every_way =
            |block| flow.cfg.latches(self.header).all(|latch| flow.cfg.dominates(block, latch));
        let events = || flow.events_in_loop(self.header).map(|(_, event)| event);
        events().any(|event| matches!(event.action, Action::Barrier(_)) && is_on_every_way(event.point.block))
            && events().filter_map(Event::memory).any(|write| write.writes() && flow.may_meet(read, write))
    }

    /// Atomic and volatile reads always might.
    fn may_reread(&self, flow: &Flow, read: EventId) -> bool {
        let memory = flow.memory(read);
        !memory.is_plain() || !self.is_teamwork(flow, memory) && self.stays(flow, read)
    }

    /// Whether `read` keeps its address, or at least keeps it on some way round and reads what this kernel
    /// writes. Otherwise the loop is a search or a parser.
    pub fn stays(&self, flow: &Flow, read: EventId) -> bool {
        let memory = flow.memory(read);
        let is_phi = |id| matches!(flow.values[id], Value::Phi(..));
        let parts = flow.values.closure([memory.address], |id| !self.is_input(flow, id) && !is_phi(id));
        let moving: Vec<_> = parts.into_iter().filter(|&id| is_phi(id) && !self.is_input(flow, id)).collect();
        let keeps = |phi, latch| keeps_after(flow, read, phi, latch);
        let is_written = || flow.writes_meeting(memory).next().is_some();
        moving.is_empty()
            || flow.cfg.latches(self.header).any(|latch| moving.iter().all(|&phi| keeps(phi, latch)))
                && is_written()
    }
}

/// Whether a pass that executes `read` can come to `latch` with `phi` as it was.
fn keeps_after(flow: &Flow, read: EventId, phi: ValueId, latch: BlockId) -> bool {
    let follows_read = |block| flow.cfg.leads_to(flow[read].point, Point { block, instruction: u32::MAX });
    let (mut pending, mut seen) = (vec![flow.values.way(phi, latch)], BTreeSet::new());
    while let Some(id) = pending.pop() {
        if id == phi {
            return true;
        }
        let ways = if seen.insert(id) { flow.values.ways(id) } else { &[] };
        let is_later = ways.iter().any(|way| way.0 < flow.values.home(id) && follows_read(way.0));
        pending.extend(ways.iter().filter(|way| !is_later || follows_read(way.0)).map(|way| way.1));
    }
    false
}

/// A thread polls what others write, but a plain read may well be of its own work.
fn may_feed(flow: &Flow, write: &Memory, read: &Memory) -> bool {
    match flow.alias(write, read) {
        Alias::Same => true,
        Alias::Maybe => read.is_plain(),
        Alias::Distinct => read.space == Space::Local && write.space == Space::Local,
    }
}
