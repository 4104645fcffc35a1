//! Whether a lane that gets through a wait can go on while its siblings still spin.
//!
//! Unless the spinners give way, it can run only while they are parked, and they park only at a
//! join on their own cycle. That one test covers the token stack and convergence barriers alike.

use rustc_hash::FxHashMap;

use crate::analysis::values::paths::{Facts, Step};
use crate::analysis::{Action, EventId, Kernel, Value, Wait, Warp};
use crate::cfg::{BlockId, Mark, Point, Region};

/// Where the winner's way leaves that of the spinners for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Parting {
    pub branch: Point,
    /// Where it then waits for them. With none, it runs only if the hardware happens to pick it first.
    pub parked: Option<Point>,
}

/// How a lane that got through comes to one of the writes that others wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Escape {
    /// The spinners are with it, or parked until it is done.
    Free(EventId),
    Stuck(EventId, Parting),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Winner {
    WithSpinners,
    /// The spinners wait for it at this event.
    Awaited(EventId, Point),
    /// The whole warp left the loop.
    Done,
    Parted(Parting),
}

impl Kernel<'_> {
    /// The ways from a successful pass of `wait` to the first event that `is_goal`, in `warp`.
    pub fn escapes(&self, wait: &Wait, warp: &Warp, is_goal: impl Fn(EventId) -> bool) -> Vec<Escape> {
        let flow = self.flow;
        let mut onward = FxHashMap::<BlockId, Vec<BlockId>>::default();
        for (position, &block) in
            wait.cycle.iter().enumerate().filter(|(_, block)| wait.slice.forks.contains(block))
        {
            onward.entry(block).or_default().push(wait.cycle[(position + 1) % wait.cycle.len()]);
        }
        let start = wait.acquire.unwrap_or(wait.poll);
        // An acquire beyond the spinners' cycle is made by a lane that may already have parted from them.
        let first = match wait
            .cycle
            .iter()
            .rev()
            .find(|&&block| flow.cfg.dominates(block, flow[start].point.block))
        {
            Some(&fork) if !wait.cycle.contains(&flow[start].point.block) => {
                match (self.part(wait, fork, &wait.success), self.retry_join(wait)) {
                    (Winner::Parted(Parting { branch, .. }), Some(join)) => Winner::Awaited(join, branch),
                    (winner, _) => winner,
                }
            }
            _ => Winner::WithSpinners,
        };
        let mut escapes = Vec::new();
        flow.walk(start, wait.success.clone(), first, |step, winner, facts| match (step, winner) {
            (Step::Event(id), _) if id == start => None,
            (Step::Event(id), _) if is_goal(id) => {
                escapes.push(if let Winner::Parted(parting) = winner {
                    Escape::Stuck(id, parting)
                } else {
                    Escape::Free(id)
                });
                None
            }
            (Step::Event(id), Winner::Awaited(join, branch)) => {
                Some(match (&flow[id].action, &flow[join].action) {
                    _ if id == join => Winner::WithSpinners,
                    (Action::Mark(Mark::Leave(left)), Action::Mark(Mark::Join(region))) if left == region => {
                        Winner::Parted(Parting { branch, parked: None })
                    }
                    _ => winner,
                })
            }
            (Step::Event(id), Winner::Parted(Parting { branch, parked: None }))
                if self.parks(id, branch.block) =>
            {
                Some(Winner::Parted(Parting { branch, parked: Some(flow[id].point) }))
            }
            (Step::Edge(from, to), Winner::WithSpinners)
                if onward.get(&from).is_some_and(|ways| !ways.contains(&to)) =>
            {
                let is_vote = warp.value(flow.condition(from)).is_uniform() && self.is_voted(wait, from);
                Some(if is_vote { Winner::Done } else { self.part(wait, from, facts) })
            }
            _ => Some(winner),
        });
        escapes
    }

    fn is_voted(&self, wait: &Wait, fork: BlockId) -> bool {
        let values = &self.flow.values;
        let parts = values.closure([self.flow.condition(fork)], |id| !wait.slice.is_input(self.flow, id));
        parts
            .iter()
            .any(|&id| matches!(values[id], Value::Exchange(..)) && !wait.slice.is_input(self.flow, id))
    }

    /// What becomes of a lane that knows `facts`, and leaves the spinners' way at `fork`.
    fn part(&self, wait: &Wait, fork: BlockId, facts: &Facts) -> Winner {
        let (flow, branch) = (self.flow, self.flow.cfg.last(fork));
        let position = wait.cycle.iter().position(|&block| block == fork).unwrap_or(0);
        let round = wait.cycle.iter().cycle().skip(position + 1).take(wait.cycle.len());
        // A BREAK stands before the branch that it belongs to, and the spinners then do not wait for its lanes.
        let passed = wait.cycle.iter().take(position + 1).flat_map(|&block| flow.events_in(block));
        let left: Vec<_> = passed
            .filter_map(|(_, event)| match event.action {
                Action::Mark(Mark::Leave(region)) => {
                    (facts.truth(&flow.values, event.guard) == Some(true)).then_some(region)
                }
                _ => None,
            })
            .collect();
        match self.first_join_but(left, round.copied()) {
            Some(join) => Winner::Awaited(join, branch),
            None => Winner::Parted(Parting { branch, parked: None }),
        }
    }

    /// For a loop that tests in an inner loop and then acquires: where its losers wait before they test again.
    fn retry_join(&self, wait: &Wait) -> Option<EventId> {
        let (cfg, acquire) = (&self.flow.cfg, self.flow[wait.acquire?].point.block);
        let onward = std::iter::successors(cfg.post_dominator(acquire), |&block| cfg.post_dominator(block));
        let inside =
            onward.take_while(|&block| block > acquire && cfg.loop_contains(wait.slice.header, block));
        inside
            .flat_map(|block| self.flow.events_in(block))
            .map(|(id, _)| id)
            .find(|&id| self.parks(id, acquire))
    }

    /// The first event along `path` at which its lanes wait for lanes that did not come along.
    pub fn first_join(&self, path: impl Iterator<Item = BlockId>) -> Option<EventId> {
        self.first_join_but(Vec::new(), path)
    }

    /// Nobody waits for the others in the `exempt` regions, nor in those that open on the way.
    fn first_join_but(
        &self,
        mut exempt: Vec<Region>,
        path: impl Iterator<Item = BlockId>,
    ) -> Option<EventId> {
        path.flat_map(|block| self.flow.events_in(block)).find_map(|(id, event)| match event.action {
            Action::Mark(Mark::Open(region)) => {
                exempt.push(region);
                None
            }
            Action::Mark(Mark::Join(Region::Before(_))) => None,
            Action::Mark(Mark::Join(region)) => (!exempt.contains(&region)).then_some(id),
            Action::WarpSync { .. } => Some(id),
            Action::Barrier(barrier) => barrier.waits.then_some(id),
            _ => None,
        })
    }

    /// Whether lanes that were together at the end of `fork` wait for each other at `event`.
    pub fn parks(&self, event: EventId, fork: BlockId) -> bool {
        let flow = self.flow;
        match flow[event].action {
            Action::Mark(Mark::Join(region)) => {
                let above = flow
                    .cfg
                    .dominators(flow[event].point.block)
                    .flat_map(|block| flow.events_in(block).rev());
                let mut opens = above.filter(|(id, open)| {
                    *id < event && matches!(open.action, Action::Mark(Mark::Open(own)) if own == region)
                });
                opens.next().is_some_and(|(_, open)| flow.cfg.dominates(open.point.block, fork))
            }
            Action::WarpSync { .. } => true,
            Action::Barrier(barrier) => barrier.waits,
            _ => false,
        }
    }
}
