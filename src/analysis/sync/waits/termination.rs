//! What ends each loop.

use std::cell::OnceCell;
use std::rc::Rc;

use super::slice::Slice;
use crate::analysis::{Action, Alias, EventId, Exchange, Flow, Operation, Value, ValueId};
use crate::cfg::{BlockId, End, Point};
use crate::ir::{AtomicOp, Op, Prim, Space, VoteMode};

/// How far to look into a condition.
const MAX_DEPTH: u32 = 8;

#[derive(Clone, Debug)]
pub enum Termination {
    /// It works through its own numbers, or through data that stands still.
    Alone,
    /// It polls here, but a counter or the clock ends it at the latest.
    Bounded(EventId),
    /// This compare-and-swap fails only because another thread's succeeded.
    LockFree(EventId),
    /// Nothing that it does can change whether it leaves.
    Never,
    /// What other threads write decides.
    Polls(Rc<Slice>),
    /// The answers of these instructions decide: tests of an mbarrier, or calls that were not followed.
    Asks(Vec<Point>),
}

impl Flow<'_> {
    /// For each loop that can run, inner loops first.
    pub fn terminations(&self) -> Vec<(BlockId, Termination)> {
        let barriers = OnceCell::new();
        let headers =
            self.cfg.blocks().rev().filter(|&block| self.cfg.is_header(block) && self.is_live(block));
        let headers = headers.take_while(|&header| self.budget.spend(self.cfg.loop_body(header).len()));
        headers
            .map(|header| (header, Loop { flow: self, header, barriers: &barriers }.termination()))
            .collect()
    }

    /// What each way round adds to a loop's variable, if only what the loop does not change. None
    /// inside stands for an amount that is no constant.
    pub fn step(&self, phi: ValueId, header: BlockId) -> Option<Option<i32>> {
        let values = &self.values;
        let rounds = values.ways(phi).iter().filter(|way| way.0 >= header && values.home(phi) == header);
        let steps = rounds.map(|way| {
            let step = values.sum_of(way.1).minus(&values.sum_of(phi));
            let is_fixed = step.terms.iter().all(|term| !self.cfg.loop_contains(header, values.home(term.0)));
            (way.1 != phi && is_fixed).then(|| step.terms.is_empty().then_some(step.constant as i32))
        });
        steps.reduce(|a, b| a.filter(|a| b.is_some_and(|b| a.map(i32::signum) == b.map(i32::signum))))?
    }

    /// By block: the last barrier on every way to its end.
    fn last_barriers(&self) -> Vec<Option<EventId>> {
        let mut last: Vec<Option<EventId>> = Vec::new();
        for block in self.cfg.blocks() {
            let own = self.events_in(block).rfind(|(_, event)| matches!(event.action, Action::Barrier(_)));
            last.push(own.map(|(id, _)| id).or_else(|| last[self.cfg.dominator(block)?.index()]));
        }
        last
    }
}

struct Loop<'a> {
    flow: &'a Flow<'a>,
    header: BlockId,
    barriers: &'a OnceCell<Vec<Option<EventId>>>,
}

/// Tells whether a comparison, or some other part of a condition, must come to have a truth value.
type Test<'a> = &'a dyn Fn(ValueId, bool) -> bool;

impl Loop<'_> {
    fn termination(&self) -> Termination {
        let (flow, cfg) = (self.flow, &self.flow.cfg);
        let mut exits = self.exits().filter(|&(_, to)| cfg[to].end != End::Trap);
        if cfg.latches(self.header).all(|latch| !flow.is_live(latch) || self.never_repeats(latch)) {
            return Termination::Alone;
        }
        let is_counted = self.is_forced_out(&|id, holds| self.is_counted(id, holds));
        if !is_counted && exits.all(|(from, _)| !self.is_inside(flow.condition(from))) {
            return Termination::Never;
        }
        if is_counted
            && flow
                .events_in_loop(self.header)
                .all(|(_, event)| event.memory().is_none_or(|it| it.is_plain()))
        {
            return Termination::Alone;
        }

        let slice = Slice::new(flow, self.header);
        let strong = slice.reads.iter().copied().filter(|&read| !flow.memory(read).is_plain()).min();
        if is_counted {
            let is_poll = |&read: &EventId| {
                cfg.loop_of(flow[read].point.block) == Some(self.header)
                    && !self.is_inside(flow.memory(read).address)
            };
            return strong.filter(is_poll).map_or(Termination::Alone, Termination::Bounded);
        }
        let asked = slice.values.iter().filter_map(|&id| match flow.values[id] {
            Value::Changing(point, _) => Some(point),
            _ => None,
        });
        let is_foreign = |&point: &Point| {
            !matches!(cfg.instruction(point).op, Op::Compute(_) | Op::Load { .. } | Op::Store { .. })
        };
        let asked: Vec<_> = asked.filter(is_foreign).collect();
        if !asked.is_empty() {
            return Termination::Asks(asked);
        }
        if self.is_compilers_retry(&slice) || slice.reads.iter().all(|&read| self.stands_still(&slice, read))
        {
            return Termination::Alone;
        }
        let is_swap = |&read: &EventId| {
            matches!(flow.memory(read).operation, Operation::Atomic { op: AtomicOp::CompareSwap, .. })
        };
        match slice.reads.iter().copied().find(is_swap) {
            Some(swap) if self.is_forced_out(&|id, holds| holds && self.is_success(id)) => {
                Termination::LockFree(swap)
            }
            _ => Termination::Polls(Rc::new(slice.completed(flow))),
        }
    }

    fn exits(&self) -> impl Iterator<Item = (BlockId, BlockId)> {
        self.flow
            .cfg
            .loop_exits(self.header)
            .filter(|&(from, to)| self.flow.is_live(from) && self.flow.is_live(to))
    }

    /// As with `do { … } while (0)` in a build that is not optimised.
    fn never_repeats(&self, latch: BlockId) -> bool {
        let word = self.flow.values.as_constant(self.flow.condition(latch));
        matches!(self.flow.cfg[latch].end, End::Fork { taken, .. } if word.is_some_and(|word| (word != 0) != (taken == self.header)))
    }

    fn is_inside(&self, id: ValueId) -> bool {
        self.flow.cfg.loop_contains(self.header, self.flow.values.home(id))
    }

    /// Whether every way round passes a way out that it must take sooner or later.
    fn is_forced_out(&self, test: Test) -> bool {
        let (flow, cfg) = (self.flow, &self.flow.cfg);
        let is_forced = |&(from, to): &(BlockId, BlockId)| matches!(cfg[from].end, End::Fork { taken, .. } if self.comes_to(flow.condition(from), taken == to, test, MAX_DEPTH));
        let forced: Vec<_> = self.exits().filter(is_forced).collect();
        let mut latches = cfg.latches(self.header).filter(|&latch| flow.is_live(latch));
        latches.all(|latch| forced.iter().any(|&(from, _)| cfg.dominates(from, latch)))
    }

    /// Whether `condition` must come to be `holds`.
    fn comes_to(&self, condition: ValueId, holds: bool, test: Test, depth: u32) -> bool {
        let values = &self.flow.values;
        let (id, is_positive) = values.without_negation(condition);
        let holds = holds == is_positive;
        let part = |id: ValueId, holds| depth > 0 && self.comes_to(id, holds, test, depth - 1);
        let is_tally =
            |id| matches!(values[id], Value::Exchange(_, Exchange::Ballot | Exchange::BlockVote, _));
        test(id, holds)
            || match &values[id] {
                Value::Apply(prim @ (Prim::And | Prim::Or), parts)
                    if parts.iter().all(|&it| {
                        values.is_boolean(it) || matches!(values[it], Value::Exchange(..) | Value::Phi(..))
                    }) =>
                {
                    let mut each = parts.iter().map(|&id| part(id, holds));
                    if holds == (*prim == Prim::And) { each.all(|it| it) } else { each.any(|it| it) }
                }
                // Each thread gets there, and so the vote does.
                Value::Exchange(
                    _,
                    Exchange::Vote(VoteMode::Any | VoteMode::All) | Exchange::BlockVote,
                    voters,
                ) => part(voters[0], holds),
                Value::Exchange(_, Exchange::Ballot, voters) => !holds && part(voters[0], false),
                Value::Apply(Prim::Eq, sides) if sides[1] == ValueId::FALSE && is_tally(sides[0]) => {
                    part(sides[0], !holds)
                }
                _ => false,
            }
    }

    /// Whether a counter that moves in every pass makes `id` come to be `holds`, whatever it is compared with.
    fn is_counted(&self, id: ValueId, holds: bool) -> bool {
        let values = &self.flow.values;
        if let Value::Apply(prim @ (Prim::Less(_) | Prim::Eq), sides) = &values[id] {
            let gap = values.sum_of(sides[0]).minus(&values.sum_of(sides[1]));
            let moving = gap.terms.iter().filter(|term| self.is_inside(term.0));
            let (counters, bounds): (Vec<_>, Vec<_>) =
                moving.map(|term| (term, self.rise(term.0))).partition(|it| it.1.is_some());
            let is_reloaded = |id| match values[id] {
                Value::Read(read, _) => {
                    self.flow.memory(read).is_plain() && !self.is_inside(self.flow.memory(read).address)
                }
                _ => false,
            };
            if let [(&(counter, factor), Some(step))] = counters[..]
                && bounds.iter().all(|bound| is_reloaded(bound.0.0))
            {
                return match prim {
                    // Other threads draw numbers too, so the one that is waited for can be skipped.
                    Prim::Eq => holds && matches!(values[counter], Value::Phi(..)),
                    _ => step.is_none_or(|step| (step.signum() == (factor as i32).signum()) != holds),
                };
            }
        }
        self.is_private_count(id)
    }

    /// As [`Flow::step`], and also for a number drawn from a word that is only ever raised.
    fn rise(&self, id: ValueId) -> Option<Option<i32>> {
        let flow = self.flow;
        let Value::Read(draw, 0) = flow.values[id] else { return flow.step(id, self.header) };
        let amount = |event| match &flow.memory(event).operation {
            Operation::Atomic { op: AtomicOp::Add, operand, .. } => {
                flow.values.as_constant(operand[0]).map(|it| it as i32).filter(|&it| it > 0)
            }
            _ => None,
        };
        let is_same_word =
            |&write: &EventId| flow.alias(flow.memory(draw), flow.memory(write)) == Alias::Same;
        let step = amount(draw)?;
        let mut others = flow
            .writes_meeting(flow.memory(draw))
            .filter(is_same_word)
            .filter(|&write| !self.is_set_up(write));
        others.all(|write| amount(write).is_some()).then_some(Some(step))
    }

    /// Whether `id` is computed from nothing but the clock or counters, such as the two words of a long one.
    fn is_private_count(&self, id: ValueId) -> bool {
        let (flow, values) = (self.flow, &self.flow.values);
        let parts =
            values.closure([id], |id| self.is_inside(id) && !matches!(values[id], Value::Changing(..)));
        let is_counter = |id: ValueId| match values[id] {
            Value::Changing(point, _) => matches!(flow.cfg.instruction(point).op, Op::Compute(_)),
            Value::Phi(block, _) => {
                let mut rounds = values.ways(id).iter().filter(|way| way.0 >= block);
                block == self.header
                    && rounds.all(|way| way.1 != id && values.sum_of(way.1).terms.contains(&(id, 1)))
            }
            _ => false,
        };
        let is_arithmetic = |id: ValueId| match &values[id] {
            // These could keep a counter from ever getting there.
            Value::Apply(Prim::And, parts) => values.as_constant(parts[1]).is_none(),
            Value::Apply(Prim::Min(_) | Prim::Max(_) | Prim::Rem(_), _) => false,
            value => matches!(value, Value::Apply(..) | Value::Sum(_)),
        };
        let mut inside = parts.into_iter().filter(|&id| self.is_inside(id)).peekable();
        inside.peek().is_some() && inside.all(|id| is_counter(id) || is_arithmetic(id))
    }

    /// Whether `id` asks if a compare-and-swap found what this thread last saw in the word.
    fn is_success(&self, id: ValueId) -> bool {
        let (flow, values) = (self.flow, &self.flow.values);
        let Value::Apply(Prim::Eq, sides) = &values[id] else { return false };
        let succeeds = |found: ValueId, expected: ValueId| {
            let Value::Read(swap, word) = values[found] else { return false };
            let Operation::Atomic { op: AtomicOp::CompareSwap, compare, .. } = &flow.memory(swap).operation
            else {
                return false;
            };
            let is_fresh = |id: ValueId| {
                matches!(values[id], Value::Read(read, own) if own == word && self.is_inside(id) && flow.memory(read).place == flow.memory(swap).place
                    && (!flow.memory(read).is_plain() || flow.memory(read).space == Space::Shared))
            };
            let mut rounds = values.ways(expected).iter().filter(|way| way.0 >= self.header);
            let is_carried = matches!(values[expected], Value::Phi(block, _) if block == self.header);
            compare.get(usize::from(word)) == Some(&expected)
                && (is_fresh(expected) || is_carried && rounds.all(|way| is_fresh(way.1)))
        };
        succeeds(sides[0], sides[1]) || succeeds(sides[1], sides[0])
    }

    /// A loop round `CAST.SPIN` is one atomic of the source.
    fn is_compilers_retry(&self, slice: &Slice) -> bool {
        let reads = || slice.reads.iter().map(|&read| (self.flow[read].point.block, self.flow.memory(read)));
        reads().any(|(block, store)| {
            matches!(store.operation, Operation::Atomic { op: AtomicOp::CompareStore, .. })
                && self.flow.cfg.loop_of(block) == Some(self.header)
                && reads().all(|(_, read)| read.place == store.place)
        })
    }

    /// Whether `read` is of data, and not of a word that the loop waits for.
    fn stands_still(&self, slice: &Slice, read: EventId) -> bool {
        let (flow, memory) = (self.flow, self.flow.memory(read));
        let mut racing =
            flow.writes_meeting(memory).filter(|&write| !self.is_set_up(write) && !self.is_afterwards(write));
        // In shared memory a volatile read looks like a plain one.
        let may_be_volatile = memory.space != Space::Global;
        let evolves = |phi: ValueId| {
            let rounds = flow.values.ways(phi).iter().filter(|way| way.0 >= self.header).map(|way| way.1);
            flow.values.closure(rounds, |id| self.is_inside(id)).contains(&phi)
        };
        memory.is_plain()
            && match slice.stays(flow, read) {
                true => {
                    !may_be_volatile
                        && racing.next().is_none()
                        && slice.carried(flow, self.header).any(evolves)
                }
                false if slice.is_teamwork(flow, memory) => false,
                false => !may_be_volatile || racing.next().is_none() || self.never_returns_to(memory.address),
            }
    }

    /// Whether an address moves one way, or lies between two bounds that end the loop when they meet. Such a
    /// scan or bisection does not come round to a word again, as the probe of a ring does.
    fn never_returns_to(&self, address: ValueId) -> bool {
        let (flow, values) = (self.flow, &self.flow.values);
        let sum = values.sum_of(address);
        let mut moving = sum.terms.iter().filter(|term| self.is_inside(term.0));
        if let (Some(&(index, _)), None) = (moving.next(), moving.next())
            && matches!(flow.step(index, self.header), Some(Some(step)) if step != 0)
        {
            return true;
        }
        let is_carried = |id| matches!(values[id], Value::Phi(block, _) if block == self.header);
        let parts = values.closure([address], |id| self.is_inside(id) && !is_carried(id));
        let is_bound = |side: &ValueId| {
            let mut bounds = parts.iter().filter(|&&id| is_carried(id));
            bounds.any(|bound| {
                bound == side || values.ways(*bound).iter().any(|way| way.0 >= self.header && way.1 == *side)
            })
        };
        self.is_forced_out(
            &|id, _| matches!(&values[id], Value::Apply(Prim::Less(_), sides) if sides.iter().all(is_bound)),
        )
    }

    fn barrier_before(&self, block: BlockId) -> Option<EventId> {
        self.barriers.get_or_init(|| self.flow.last_barriers())[self.flow.cfg.dominator(block)?.index()]
    }

    /// Whether a barrier keeps `write` before the loop.
    fn is_set_up(&self, write: EventId) -> bool {
        self.barrier_before(self.header).is_some_and(|barrier| write < barrier)
    }

    fn is_afterwards(&self, write: EventId) -> bool {
        let (flow, block) = (self.flow, self.flow[write].point.block);
        let own = flow
            .events_in(block)
            .find(|(id, event)| *id < write && matches!(event.action, Action::Barrier(_)));
        let barrier =
            own.map(|(id, _)| id).or_else(|| self.barrier_before(block)).map(|id| flow[id].point.block);
        barrier.is_some_and(|at| at > self.header && !flow.cfg.loop_contains(self.header, at))
    }
}
