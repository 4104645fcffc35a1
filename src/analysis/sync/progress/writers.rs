//! Which threads of a sample launch write the word that a lane waits on, and to what effect.

use std::rc::Rc;

use crate::analysis::sync::waits::isolation::Thread;
use crate::analysis::{EventId, Flow, Kernel, Operation, Value, ValueId, Wait, Warp};
use crate::ir::{AtomicOp, Lanes, Space, Special, WARP_SIZE};

/// Passes of its innermost loop in which a write is looked for; a state machine needs a few to get there.
const WRITER_PASSES: usize = 5;

/// A lock whose word has more writes than this is used as a lock throughout, and is judged only as one.
const MAX_LOCK_WRITES: usize = 32;

/// One lane in a wait.
pub struct Waiter<'k, 'f> {
    pub kernel: &'k Kernel<'f>,
    pub wait: &'k Wait,
    pub warp: Rc<Warp<'f>>,
    pub lane: usize,
    pub address: u32,
    thread: Thread,
}

/// One lane's write to the word that a waiter polls.
pub struct Write<'f> {
    pub event: EventId,
    pub warp: Rc<Warp<'f>>,
    pub lane: usize,
    /// Of the innermost loop around it.
    pub pass: usize,
}

impl<'f> Kernel<'f> {
    /// The instructions with which another thread could change the word of `wait`.
    pub fn possible_writes(&self, wait: &Wait) -> Vec<EventId> {
        let writes = self.flow.writes_meeting(self.flow.memory(wait.poll));
        let others = writes.filter(|&write| write != wait.poll && Some(write) != wait.acquire);
        let limit = if wait.acquire.is_some() { MAX_LOCK_WRITES + 1 } else { usize::MAX };
        let mut writes: Vec<_> = others.take(limit).collect();
        writes.sort();
        if writes.len() == limit { Vec::new() } else { writes }
    }

    /// A write to the polled word by a block other than the waiter's, in a kernel that knows of blocks.
    pub fn write_by_another_block(&self, wait: &Wait) -> Option<EventId> {
        let knows_blocks =
            self.flow.uses(|special| matches!(special, Special::BlockId(_) | Special::GridDim(_)));
        if self.flow.memory(wait.poll).space == Space::Shared
            || !knows_blocks
            || self.samples.geometry.has_one_block()
        {
            return None;
        }
        let words = |event: EventId, block| -> Vec<u32> {
            let warps = self.samples.block(self.samples.scenarios[1], block);
            let warps = warps.map(|warp| (warp.at(event).together(), warp.address(event)));
            warps.flat_map(|(lanes, address)| lanes.iter().map(move |lane| address.word(lane))).collect()
        };
        let is_for = |waiter: u32, write| {
            let written = words(write, 1 - waiter);
            words(wait.poll, waiter).iter().any(|word| written.contains(word))
        };
        self.possible_writes(wait).into_iter().find(|&write| is_for(0, write) || is_for(1, write))
    }
}

impl<'k, 'f> Waiter<'k, 'f> {
    pub fn new(kernel: &'k Kernel<'f>, wait: &'k Wait, warp: &Rc<Warp<'f>>, lane: usize) -> Self {
        let thread = Thread::new(kernel.flow, &wait.slice, warp, lane);
        Waiter { kernel, wait, warp: warp.clone(), lane, address: warp.address(wait.poll).word(lane), thread }
    }

    /// Another lane in the same wait.
    pub fn peer(&self, warp: &Rc<Warp<'f>>, lane: usize) -> Self {
        Waiter::new(self.kernel, self.wait, warp, lane)
    }

    pub fn flow(&self) -> &'f Flow<'f> {
        self.kernel.flow
    }

    /// Whether it stays in the wait if the word starts with `content`.
    pub fn is_held_by(&self, content: u64) -> bool {
        self.wait.holds_up(self.flow(), &self.thread, content, None)
    }

    pub fn contents_to_try(&self) -> Vec<u64> {
        self.wait.contents_to_try(self.flow(), &self.thread)
    }

    pub fn shares_warp(&self, write: &Write) -> bool {
        (write.warp.block, write.warp.index) == (self.warp.block, self.warp.index)
    }

    /// Those of `events` with which threads of `block` write the word: a few lanes for each.
    pub fn writes_in(&self, block: u32, events: &[EventId]) -> Vec<Write<'f>> {
        let mut found = Vec::new();
        let warps = self.kernel.samples.block(self.warp.scenario, block);
        for warp in warps.take_while(|_| self.flow().budget.spend(WRITER_PASSES * events.len())) {
            let is_own = (warp.block, warp.index) == (self.warp.block, self.warp.index);
            let warp = if is_own { &self.warp } else { &warp };
            for &event in events {
                let Some((pass, warp)) = self.first_pass_at(warp, event) else { continue };
                let address = warp.address(event);
                let mut lanes = Lanes::matching(|lane| address.word(lane) == self.address);
                if !lanes.is_empty() {
                    lanes = lanes & warp.acting(event);
                }
                if lanes.is_empty() || is_own && !self.can_coincide(&warp, event) {
                    continue;
                }
                let is_near =
                    |lane: usize| if is_own { lane.abs_diff(self.lane) <= 1 } else { lane == WARP_SIZE - 1 };
                let chosen = lanes.iter().enumerate().filter(|&(rank, lane)| rank < 2 || is_near(lane));
                found.extend(chosen.map(|(_, lane)| Write { event, warp: warp.clone(), lane, pass }));
            }
        }
        found
    }

    fn first_pass_at(&self, warp: &Rc<Warp<'f>>, event: EventId) -> Option<(usize, Rc<Warp<'f>>)> {
        let header = self.flow().cfg.loop_of(self.flow()[event].point.block);
        let next = |warp: &Rc<Warp<'f>>| {
            header
                .filter(|&header| !warp.arrival(header).possible().is_empty())
                .map(|header| warp.next_pass(header))
        };
        let passes = std::iter::successors(Some(warp.clone()), next).take(WRITER_PASSES);
        passes.enumerate().find(|(_, warp)| !warp.at(event).together().is_empty())
    }

    /// False if the wait and `write` are on opposite sides of a branch that a warp takes as one.
    fn can_coincide(&self, writing: &Warp, write: EventId) -> bool {
        let flow = self.flow();
        if !writing.at(write).sampled().is_empty() && !self.warp.at(self.wait.poll).sampled().is_empty() {
            return true;
        }
        let (ours, theirs) = (flow.facts_at(self.wait.poll), flow.facts_at(write));
        let contradicts = |(id, holds): (ValueId, bool)| {
            ours.truth(&flow.values, id) == Some(!holds) && self.warp.value(id).is_uniform()
        };
        !theirs.predicates(&flow.values).any(contradicts)
    }

    /// Whether `write` can let it out once it is stuck on `content`. Counting and unknown values might.
    pub fn is_freed_by(&self, write: &Write, content: u64) -> bool {
        use AtomicOp::{Add, And, Decrement, Increment, Or, Xor};
        let (flow, memory) = (self.flow(), self.flow().memory(write.event));
        let counts = matches!(
            memory.operation,
            Operation::Atomic { op: Add | Increment | Decrement | Or | And | Xor, .. }
        );
        let reads = |roots: Vec<ValueId>| -> Vec<ValueId> {
            let parts = flow.values.closure(roots, |_| true).into_iter();
            parts.filter(|&id| matches!(flow.values[id], Value::Read(..))).collect()
        };
        // The sample is good for data that the wait's own condition is made from too.
        let shared = reads(self.wait.slice.inputs.iter().copied().collect());
        let is_unknown = reads(memory.operands().collect()).iter().any(|read| !shared.contains(read));
        // Whatever a ticket lock is set up with, it serves one ticket, and the others need a release.
        let sets_up = || {
            self.kernel.lock_at(self.wait.poll).is_some_and(|_| self.wait.acquire.is_none())
                && !flow.may_lead_to(self.wait.poll, write.event)
                && flow.may_lead_to(write.event, self.wait.poll)
        };
        counts
            || is_unknown && !sets_up()
            || !self.wait.holds_up(flow, &self.thread, content, Some(write.result(flow, content)))
    }
}

impl Write<'_> {
    /// What it leaves in a word that held `old`, if it succeeds.
    pub fn result(&self, flow: &Flow, old: u64) -> u64 {
        let memory = flow.memory(self.event);
        let word = |id| self.warp.value(id).word(self.lane);
        memory.after(memory.expected(word).unwrap_or(old), word)
    }

    /// Whether `other` can come after it.
    pub fn may_precede(&self, flow: &Flow, other: &Write) -> bool {
        let (ours, theirs) = (flow[self.event].point, flow[other.event].point);
        if flow.cfg.loop_of(ours.block) == flow.cfg.loop_of(theirs.block) && self.pass != other.pass {
            return self.pass < other.pass;
        }
        self.event == other.event || flow.may_lead_to(self.event, other.event)
    }
}
