//! Waits for a write that a thread of the same warp or block cannot get to make.

use std::rc::Rc;

use super::solo::Thread;
use super::{
    Action, Alias, Basis, Escape, EventId, Kernel, LaneSet, Operation, Parting, Value, ValueId, Wait, Warp,
};
use crate::cfg::{BlockId, Mark, Site};
use crate::ir::{AtomicOp, Space, Special};

/// Why the writer does not get to its write while the waiter spins.
#[derive(Clone, Copy, Debug)]
pub enum Obstacle {
    /// It has parted from the waiter, which never gives way.
    Divergence(Parting),
    /// It first waits for the waiter at this warp sync or barrier.
    Sync(EventId),
}

#[derive(Clone, Debug)]
pub struct Starvation {
    pub write: EventId,
    pub obstacle: Obstacle,
    pub waiter: u32,
    pub writer: u32,
    pub needs: Needs,
}

/// What else it takes, beyond zeroed memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Needs {
    Nothing,
    Data,
    /// With more, another warp makes the write.
    OneWarp,
}

/// One lane's write to the word that another waits on.
struct Write<'f> {
    event: EventId,
    warp: Rc<Warp<'f>>,
    lane: usize,
}

/// One wait, and the writes that could end it.
struct Search<'k, 'f> {
    kernel: &'k Kernel<'f>,
    wait: &'k Wait,
    writes: Vec<EventId>,
}

/// One lane in that wait.
struct Waiter<'f> {
    warp: Rc<Warp<'f>>,
    lane: usize,
    address: u32,
    thread: Thread,
}

impl Starvation {
    /// Whether the writer is held at a barrier that the waiter would not come to even afterwards.
    pub fn skips_barrier(&self, kernel: &Kernel, wait: &Wait) -> bool {
        let flow = kernel.flow;
        matches!(self.obstacle, Obstacle::Sync(sync)
            if matches!(flow[sync].action, Action::Barrier(_)) && !flow.cfg.leads_to(flow[wait.poll].site, flow[sync].site))
    }
}

impl Kernel<'_> {
    /// A write to the polled word by a block other than the waiter's, in a kernel that knows of blocks.
    pub fn write_by_another_block(&self, wait: &Wait) -> Option<EventId> {
        let (flow, polled) = (self.flow, self.flow.memory(wait.poll));
        let knows_blocks = flow.uses(|special| matches!(special, Special::BlockId(_) | Special::GridDim(_)));
        if polled.space == Space::Shared || !knows_blocks {
            return None;
        }
        let scenario = self.samples.scenarios[1];
        let words = |event: EventId, block| -> Vec<u32> {
            let warps = self
                .samples
                .block(scenario, block)
                .map(|warp| (warp.at(event).together(), warp.address(event)));
            warps.flat_map(|(lanes, address)| lanes.iter().map(move |lane| address.word(lane))).collect()
        };
        let is_from_elsewhere = |write: EventId| {
            [(0, 1), (1, 0)].iter().any(|&(waiter, writer)| {
                words(wait.poll, waiter).iter().any(|word| words(write, writer).contains(word))
            })
        };
        let mut writes = flow.accesses().filter(|(_, write)| write.writes() && flow.may_meet(polled, write));
        writes.find(|(id, _)| is_from_elsewhere(*id)).map(|(id, _)| id)
    }

    pub(super) fn starvation(&self, wait: &Wait) -> Option<Starvation> {
        let (flow, polled) = (self.flow, self.flow.memory(wait.poll));
        let may_write = |(id, write): &(EventId, &super::Memory)| {
            write.writes()
                && write.is_visible()
                && *id != wait.poll
                && Some(*id) != wait.acquire
                && flow.may_meet(polled, write)
        };
        let search = Search {
            kernel: self,
            wait,
            writes: flow.accesses().filter(may_write).map(|access| access.0).collect(),
        };
        let scenarios =
            self.samples.scenarios.iter().filter(|scenario| !scenario.any_block && !search.writes.is_empty());
        scenarios
            .flat_map(|&scenario| {
                // The first warps that have waiters stand for the rest.
                let warps = self
                    .samples
                    .launch(scenario)
                    .flat_map(|warp| warp.passes(flow[wait.poll].site.block).take(2));
                warps.filter(|warp| !warp.at(wait.poll).together().is_empty()).take(4)
            })
            .find_map(|warp| search.in_warp(&warp))
    }
}

impl<'f> Search<'_, 'f> {
    fn in_warp(&self, warp: &Rc<Warp<'f>>) -> Option<Starvation> {
        let (flow, wait) = (self.kernel.flow, self.wait);
        let escapes = self.kernel.escapes(wait, warp, |event| self.writes.contains(&event));
        let lanes = warp.at(wait.poll).together();
        let some_lanes = lanes.iter().take(6).chain(lanes.iter().skip(6).last());
        some_lanes.map(|lane| self.waiter(warp, lane)).find_map(|waiter| {
            let (mut earlier, mut blocked) = (Vec::new(), Vec::new());
            for write in self.writes_to(&waiter, warp.block) {
                match self.obstacle(&waiter, &write, &escapes) {
                    Some(obstacle) => blocked.push((write, obstacle)),
                    None if self.comes_first(&waiter, &write) => earlier.push(write),
                    None => {}
                }
            }
            if blocked.is_empty() {
                return None;
            }
            // Other warps that would make the very same write are there only if the launch has them.
            let is_lone_warp = |write: &Write| {
                (warp.block, warp.index) == (0, 0)
                    && blocked.iter().any(|(own, obstacle)| {
                        own.event == write.event && matches!(obstacle, Obstacle::Divergence(_))
                    })
            };
            let (optional, earlier): (Vec<_>, Vec<_>) = earlier
                .into_iter()
                .partition(|write| !Self::is_sibling(&waiter, write) && is_lone_warp(write));
            let content = self.failing_content(&waiter, &earlier)?;
            let can_write = |write: &Write<'f>| {
                self.is_through(&waiter, write, content) && self.satisfies(&waiter, write, content)
            };
            let (write, obstacle) =
                blocked.iter().find(|(write, _)| can_write(write) && !self.is_own_row(&waiter, write))?;
            let others = super::Samples::blocks(warp.scenario)
                .filter(|&block| block != warp.block && flow.memory(wait.poll).space != Space::Shared);
            let others = others.flat_map(|block| self.writes_to(&waiter, block)).chain(optional);
            let helpers: Vec<_> = others
                .filter(|write| self.comes_first(&waiter, write) && self.satisfies(&waiter, write, content))
                .collect();
            if !helpers.iter().all(is_lone_warp) {
                return None;
            }
            let (waiting, writing) = (warp.at(wait.poll), write.warp.at(write.event));
            let basis = [
                waiting.basis,
                writing.basis,
                warp.address(wait.poll).basis,
                write.warp.address(write.event).basis,
            ];
            let is_sampled = waiting.detours(waiter.lane) == 0 && writing.detours(write.lane) == 0;
            Some(Starvation {
                write: write.event,
                obstacle: *obstacle,
                waiter: warp.first_thread() + waiter.lane as u32,
                writer: write.warp.first_thread() + write.lane as u32,
                needs: match helpers.is_empty() {
                    false => Needs::OneWarp,
                    true if warp.scenario.ordinary
                        && is_sampled
                        && basis.iter().all(|&basis| basis <= Basis::Launch) =>
                    {
                        Needs::Nothing
                    }
                    true => Needs::Data,
                },
            })
        })
    }

    fn waiter(&self, warp: &Rc<Warp<'f>>, lane: usize) -> Waiter<'f> {
        let thread = Thread::new(self.kernel.flow, &self.wait.slice, warp, lane);
        Waiter { warp: warp.clone(), lane, address: warp.address(self.wait.poll).word(lane), thread }
    }

    fn holds_up(&self, waiter: &Waiter, content: u64) -> bool {
        self.wait.holds_up(self.kernel.flow, &waiter.thread, content)
    }

    /// The writes that threads of `block` make to the waiter's word: a few lanes for each instruction.
    fn writes_to(&self, waiter: &Waiter<'f>, block: u32) -> Vec<Write<'f>> {
        let mut found = Vec::new();
        for warp in self.kernel.samples.block(waiter.warp.scenario, block) {
            let is_own = (warp.block, warp.index) == (waiter.warp.block, waiter.warp.index);
            let warp = if is_own { waiter.warp.clone() } else { warp };
            for &event in &self.writes {
                let lanes = warp.at(event).together();
                if lanes.is_empty() || is_own && !self.can_coincide(waiter, event) {
                    continue;
                }
                let address = warp.address(event);
                let lanes = lanes.filter(|lane| address.word(lane) == waiter.address);
                let near = |lane: usize| if is_own { lane.abs_diff(waiter.lane) <= 1 } else { lane == 31 };
                let chosen = lanes.iter().enumerate().filter(|&(rank, lane)| rank < 2 || near(lane));
                found.extend(chosen.map(|(_, lane)| Write { event, warp: warp.clone(), lane }));
            }
        }
        found
    }

    /// False if the wait and `write` are on opposite sides of a branch that a warp takes as one.
    fn can_coincide(&self, waiter: &Waiter, write: EventId) -> bool {
        let (flow, warp) = (self.kernel.flow, &waiter.warp);
        if !warp.at(write).sampled().is_empty() && !warp.at(self.wait.poll).sampled().is_empty() {
            return true;
        }
        let ours = flow.facts_at(self.wait.poll);
        let theirs = flow.facts_at(write);
        let mut claims = theirs.predicates(&flow.values);
        !claims.any(|(id, holds)| ours.truth(&flow.values, id) == Some(!holds) && warp.value(id).is_uniform())
    }

    fn is_sibling(waiter: &Waiter, write: &Write) -> bool {
        (write.warp.block, write.warp.index) == (waiter.warp.block, waiter.warp.index)
    }

    fn obstacle(&self, waiter: &Waiter, write: &Write, escapes: &[Escape]) -> Option<Obstacle> {
        let is_sibling = Self::is_sibling(waiter, write);
        if is_sibling && write.lane == waiter.lane {
            return None;
        }
        let divergence = (is_sibling && self.wait.yields.is_none())
            .then(|| self.parting(waiter, write, escapes))
            .flatten();
        self.sync_between(waiter, write).map(Obstacle::Sync).or(divergence.map(Obstacle::Divergence))
    }

    /// Where the writer's way leaves the waiter's, unless the write is over before the spinning starts.
    fn parting(&self, waiter: &Waiter, write: &Write, escapes: &[Escape]) -> Option<Parting> {
        let (kernel, flow, cfg) = (self.kernel, self.kernel.flow, &self.kernel.flow.cfg);
        let (poll, site) = (flow[self.wait.poll].site, flow[write.event].site);
        let stuck = escapes.iter().find_map(|escape| match *escape {
            Escape::Stuck(event, parting) if event == write.event => Some(parting),
            _ => None,
        });
        let is_inside = cfg.loop_contains(self.wait.slice.header, site.block);
        if is_inside || stuck.is_some() && write.warp.at(self.wait.poll).together().contains(write.lane) {
            return stuck;
        }
        let common = cfg.dominators(site.block).find(|&block| cfg.dominates(block, poll.block))?;
        let between = |end: Site| {
            cfg.dominators(end.block)
                .take_while(move |&block| block != common)
                .flat_map(|block| flow.events_in(block).rev())
        };
        if cfg.leads_to(site, poll) {
            let came_along = waiter.warp.arrival(site.block).together().contains(waiter.lane)
                && !self.is_delayed(write, common);
            let joins = |(id, event): &(EventId, &super::Event)| {
                let is_firm =
                    !matches!(event.action, Action::Mark(Mark::Join(_))) || !self.is_delayed(write, common);
                event.site < poll && is_firm && cfg.leads_to(site, event.site) && kernel.parks(*id, common)
            };
            if common == site.block || came_along || between(poll).any(|event| joins(&event)) {
                return None;
            }
        }
        let parked = between(site)
            .filter(|(id, event)| {
                event.site < site && cfg.leads_to(poll, event.site) && kernel.parks(*id, common)
            })
            .last();
        let branch = self.deciding_fork(waiter, write, common);
        Some(Parting { branch: cfg.last(branch), parked: parked.map(|(_, event)| event.site) })
    }

    /// The branch that sends the waiter into the wait and the writer past it.
    fn deciding_fork(&self, waiter: &Waiter, write: &Write, common: BlockId) -> BlockId {
        let (flow, cfg) = (self.kernel.flow, &self.kernel.flow.cfg);
        let is_fork = |block: &BlockId| cfg[*block].end.successors().count() > 1;
        let has_both = |&block: &BlockId| {
            [waiter.lane, write.lane].iter().all(|&lane| waiter.warp.arrival(block).together().contains(lane))
        };
        cfg.dominators(flow[self.wait.poll].site.block).filter(is_fork).find(has_both).unwrap_or(common)
    }

    /// Whether the writer first gives way in a wait of its own, which lets the others through a BSYNC.
    fn is_delayed(&self, write: &Write, common: BlockId) -> bool {
        let flow = self.kernel.flow;
        self.kernel.waits.iter().any(|other| {
            let poll = flow[other.poll].site;
            let is_on_the_way = poll.block > common
                && (flow.cfg.leads_to(poll, flow[write.event].site)
                    || flow.cfg.loop_contains(other.slice.header, flow[write.event].site.block));
            let lanes = write.warp.at(other.poll).together();
            other.yields.is_some() && is_on_the_way && lanes.contains(write.lane)
        })
    }

    /// A sync that the writer must pass first, and that needs the waiter to come to it too.
    fn sync_between(&self, waiter: &Waiter, write: &Write) -> Option<EventId> {
        let (flow, cfg) = (self.kernel.flow, &self.kernel.flow.cfg);
        let (poll, site) = (flow[self.wait.poll].site, flow[write.event].site);
        let syncs_before =
            |end: Site, other: Site, warp: &Warp, lane: usize, partner: usize| -> Vec<EventId> {
                let events = cfg
                    .dominators(end.block)
                    .take_while(|&block| {
                        block == end.block || !cfg.dominates(block, other.block) || block == other.block
                    })
                    .flat_map(|block| flow.events_in(block).rev());
                let needs_partner = |action: &Action| match *action {
                    Action::Barrier(barrier) => barrier.waits && barrier.count.is_none(),
                    Action::WarpSync { mask, .. } => {
                        let is_stated = flow.values.home(mask) < poll.block.min(site.block)
                            || flow.values.as_constant(mask).is_some();
                        Self::is_sibling(waiter, write)
                            && is_stated
                            && LaneSet(warp.value(mask).word(lane)).contains(partner)
                    }
                    _ => false,
                };
                let own =
                    events.filter(|(_, event)| event.site < end && !cfg.always_precedes(event.site, other));
                own.filter(|(id, event)| {
                    needs_partner(&event.action) && warp.at(*id).together().contains(lane)
                })
                .map(|(id, _)| id)
                .collect()
            };
        let ahead = syncs_before(site, poll, &write.warp, write.lane, waiter.lane);
        let spinning = self.wait.events(flow);
        let keeps_syncing = spinning.iter().any(|&id| {
            matches!(flow[id].action, Action::Barrier(_) | Action::WarpSync { .. })
                && ahead.iter().any(|&other| {
                    std::mem::discriminant(&flow[other].action) == std::mem::discriminant(&flow[id].action)
                })
        });
        if ahead.is_empty()
            || keeps_syncing
            || ahead.iter().any(|&sync| {
                cfg.leads_to(flow[sync].site, poll) && waiter.warp.at(sync).together().contains(waiter.lane)
            })
        {
            return None;
        }
        let passed = syncs_before(poll, site, &waiter.warp, waiter.lane, write.lane).len();
        let unmatched = &ahead[..ahead.len().saturating_sub(passed)];
        unmatched
            .iter()
            .rev()
            .copied()
            .find(|&id| matches!(flow[id].action, Action::Barrier(_)))
            .or(unmatched.last().copied())
    }

    /// Whether an unobstructed write is made while the waiter still spins, or before.
    fn comes_first(&self, waiter: &Waiter, write: &Write<'f>) -> bool {
        let (flow, wait) = (self.kernel.flow, self.wait);
        let (poll, site) = (flow[wait.poll].site, flow[write.event].site);
        if flow.cfg.leads_to(site, poll) {
            return true;
        }
        if Self::is_sibling(waiter, write) {
            return write.lane != waiter.lane;
        }
        // Another warp is no help if it is stuck in the same way.
        let behind_barrier =
            flow.cfg.dominators(site.block).flat_map(|block| flow.events_in(block)).any(|(_, event)| {
                matches!(event.action, Action::Barrier(barrier) if barrier.waits)
                    && flow.cfg.leads_to(poll, event.site)
                    && event.site < site
            });
        let company: Vec<_> = if behind_barrier {
            self.kernel.samples.block(write.warp.scenario, write.warp.block).collect()
        } else {
            vec![write.warp.clone()]
        };
        !company.iter().any(|warp| {
            let lanes = warp.at(wait.poll).together();
            let lanes = if wait.yields.is_some() && !behind_barrier {
                lanes.filter(|lane| lane == write.lane)
            } else {
                lanes
            };
            lanes.iter().take(2).any(|lane| self.holds_up(&self.waiter(warp, lane), 0))
        })
    }

    /// What the word holds while the waiter is stuck; nothing if an unobstructed write lets it out.
    fn failing_content(&self, waiter: &Waiter<'f>, earlier: &[Write]) -> Option<u64> {
        let (flow, wait) = (self.kernel.flow, self.wait);
        let fails_on_zero = self.holds_up(waiter, 0);
        let contents = wait.contents_to_try(flow, &waiter.thread);
        let any_failing = contents.into_iter().find(|&content| self.holds_up(waiter, content))?;
        let (helping, hindering): (Vec<_>, Vec<_>) =
            earlier.iter().partition(|write| self.satisfies(waiter, write, any_failing));
        let hindering: Vec<_> = hindering
            .into_iter()
            .filter(|write| flow.cfg.leads_to(flow[write.event].site, flow[wait.poll].site))
            .collect();
        let is_undone = |help: &Write| {
            hindering.iter().any(|other| {
                other.event == help.event || flow.cfg.leads_to(flow[help.event].site, flow[other.event].site)
            })
        };
        if helping.iter().any(|help| !is_undone(help)) {
            return None;
        }
        let written =
            hindering.iter().max_by_key(|write| write.event).map(|write| self.written(write, wait.open));
        if let Some(content) = written.filter(|&content| self.holds_up(waiter, content)) {
            return Some(content);
        }
        if fails_on_zero {
            return Some(0);
        }
        // Zero lets it through. The word starts as something else only if nothing here would ever
        // make the loop spin: no write of the kernel's own, and no other lane that waits on zero.
        let spins_anyway = wait.acquire.is_some()
            || self.writes.iter().any(|&event| {
                let write = Write { event, warp: waiter.warp.clone(), lane: waiter.lane };
                self.holds_up(waiter, self.written(&write, 0))
            })
            || self.kernel.samples.launch(waiter.warp.scenario).any(|warp| {
                warp.at(wait.poll)
                    .together()
                    .iter()
                    .take(2)
                    .any(|lane| self.holds_up(&self.waiter(&warp, lane), 0))
            });
        (!spins_anyway).then_some(any_failing)
    }

    /// What `write` leaves in a word that held `old`, if it succeeds.
    fn written(&self, write: &Write, old: u64) -> u64 {
        let memory = self.kernel.flow.memory(write.event);
        let word = |id| write.warp.value(id).word(write.lane);
        match &memory.operation {
            Operation::Atomic { compare, .. } if !compare.is_empty() => {
                memory.after(compare.iter().rev().fold(0, |high, &id| high << 32 | u64::from(word(id))), word)
            }
            _ => memory.after(old, word),
        }
    }

    /// Whether `write` can let the waiter out. Counting and unknown values might.
    fn satisfies(&self, waiter: &Waiter, write: &Write, content: u64) -> bool {
        let (flow, memory) = (self.kernel.flow, self.kernel.flow.memory(write.event));
        let counts = matches!(
            memory.operation,
            Operation::Atomic {
                op: AtomicOp::Add
                    | AtomicOp::Increment
                    | AtomicOp::Decrement
                    | AtomicOp::Or
                    | AtomicOp::And
                    | AtomicOp::Xor,
                ..
            }
        );
        let reads = |roots: Vec<ValueId>| {
            let parts = flow.values.closure(roots, |_| true).into_iter();
            parts.filter(|&id| matches!(flow.values[id], Value::Read(..))).collect::<Vec<_>>()
        };
        // The sample is good for data that the wait's own condition is made from too.
        let shared = reads(self.wait.slice.inputs.iter().copied().collect());
        let is_unknown = reads(memory.operands().collect()).iter().any(|read| !shared.contains(read));
        counts || is_unknown || !self.holds_up(waiter, self.written(write, content))
    }

    /// Whether the writer gets through this same wait, if it is in it, where the waiter does not.
    fn is_through(&self, waiter: &Waiter, write: &Write<'f>, content: u64) -> bool {
        let flow = self.kernel.flow;
        if !write.warp.at(self.wait.poll).together().contains(write.lane)
            || flow.cfg.leads_to(flow[write.event].site, flow[self.wait.poll].site)
        {
            return true;
        }
        let writer = self.waiter(&write.warp, write.lane);
        let contents = std::iter::once(content).chain(self.wait.contents_to_try(flow, &writer.thread));
        writer.address != waiter.address
            || self.wait.acquire.is_none() && { contents }
                .any(|content| !self.holds_up(&writer, content) && self.holds_up(waiter, content))
    }

    /// A warp that owns one word does not wait for that word, whatever a sampled index says.
    fn is_own_row(&self, waiter: &Waiter, write: &Write) -> bool {
        let flow = self.kernel.flow;
        let polled = flow.memory(self.wait.poll);
        let address = write.warp.address(write.event);
        let is_one_word =
            (0..32).all(|lane| address.word(lane) == address.word(0)) && address.basis <= Basis::Launch;
        let is_looked_up = waiter.warp.address(self.wait.poll).basis >= Basis::Data
            || flow.depends_on(polled.address, super::Sources::MEMORY);
        is_one_word && is_looked_up && flow.alias(polled, flow.memory(write.event)) != Alias::Same
    }
}
