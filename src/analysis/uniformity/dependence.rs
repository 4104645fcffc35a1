//! What the uniformity of a value or a branch depends on, through data and through control.

use std::collections::BTreeSet;

use crate::analysis::{Action, Flow, Value, ValueId};
use crate::cfg::{BlockId, End, Point};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    Value(ValueId),
    /// A value as a block sees it: what a loop left behind differs if threads left in different passes.
    Use(ValueId, BlockId),
    /// By which way threads enter a block, not counting those that close a loop.
    Entry(BlockId),
    /// By which way they come round to a loop's header.
    Return(BlockId),
    /// In which pass they leave a loop.
    Departure(BlockId),
}

impl Node {
    pub fn value(self) -> Option<ValueId> {
        if let Node::Value(id) | Node::Use(id, _) = self { Some(id) } else { None }
    }
}

impl Flow<'_> {
    /// Which way threads go on from a block.
    pub fn branch(&self, fork: BlockId) -> Node {
        self.use_of(self.condition(fork), fork)
    }

    pub fn use_of(&self, value: ValueId, block: BlockId) -> Node {
        if self.outlives_loop(value, block) { Node::Use(value, block) } else { Node::Value(value) }
    }

    /// In the order in which the solver reads them.
    pub(super) fn dependences(&self, node: Node) -> Vec<Node> {
        let cfg = &self.cfg;
        match node {
            Node::Value(id) => self.value_dependences(id),
            Node::Use(id, block) => {
                let left =
                    cfg.loops_around(self.values.home(id)).take_while(|&it| !cfg.loop_contains(it, block));
                std::iter::once(Node::Value(id)).chain(left.map(Node::Departure)).collect()
            }
            Node::Entry(block) => self.choices(cfg.forks_before(block).iter().copied()),
            Node::Return(header) => self.choices_in(header, cfg.latches(header)),
            Node::Departure(header) => {
                let exits = cfg.loop_exits(header).filter(|&(_, to)| !self.only_ends(to));
                self.choices_in(header, exits.map(|(from, _)| from))
            }
        }
    }

    fn value_dependences(&self, id: ValueId) -> Vec<Node> {
        let home = self.values.home(id);
        let operands = self.values[id].operands().map(|operand| self.use_of(operand, home));
        match self.values[id] {
            Value::Phi(block, _) => {
                let ways = self.values.ways(id);
                let differ = |is_round: bool| {
                    let values = ways.iter().filter(|way| (way.0 >= block) == is_round).map(|way| way.1);
                    values.filter(|&value| value != ValueId::UNDEFINED).collect::<BTreeSet<_>>().len() > 1
                };
                let choices = [(differ(false), Node::Entry(block)), (differ(true), Node::Return(block))];
                let values = ways
                    .iter()
                    .filter(|way| way.1 != ValueId::UNDEFINED)
                    .map(|way| self.use_of(way.1, block));
                values.chain(choices.into_iter().filter(|it| it.0).map(|it| it.1)).collect()
            }
            Value::Read(event, _) => vec![self.use_of(self.memory(event).address, home)],
            Value::Exchange(point, ..) => {
                operands.chain([self.use_of(self.members_at(point), point.block)]).collect()
            }
            _ => operands.collect(),
        }
    }

    /// The mask of the warp sync that gathers the lanes for an exchange, or else a constant.
    fn members_at(&self, exchange: Point) -> ValueId {
        let mut before = self.events_in(exchange.block).rev().filter(|(_, event)| event.point <= exchange);
        let mask = before.find_map(|(_, event)| match event.action {
            Action::WarpSync { mask, .. } => Some(mask),
            _ => None,
        });
        mask.unwrap_or(ValueId::TRUE)
    }

    /// Whether threads do nothing in `block` but exit or trap.
    fn only_ends(&self, block: BlockId) -> bool {
        matches!(self.cfg[block].end, End::Exit | End::Trap) && self.cfg[block].instructions.len() <= 1
    }

    /// The branches of those `blocks` that have several ways to go on.
    fn choices(&self, blocks: impl Iterator<Item = BlockId>) -> Vec<Node> {
        let is_choice = |&block: &BlockId| {
            self.is_live(block)
                && self.cfg[block].end.successors().filter(|&next| !self.only_ends(next)).count() > 1
        };
        blocks.filter(is_choice).map(|block| self.branch(block)).collect()
    }

    /// Those of `blocks` and of the forks in the loop that decide whether they run.
    fn choices_in(&self, header: BlockId, blocks: impl Iterator<Item = BlockId>) -> Vec<Node> {
        let blocks: Vec<_> = blocks.collect();
        let mut all = self.cfg.deciders(blocks.iter().copied(), |fork| self.cfg.loop_contains(header, fork));
        all.extend(blocks);
        self.choices(all.into_iter())
    }
}
