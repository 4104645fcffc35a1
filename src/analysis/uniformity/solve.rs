//! Solves for the uniformity of the values that some branches depend on, starting from "all agree".

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::admitted::Blocks;
use super::{Level, Node, Spread};
use crate::analysis::values::known_bits::KnownBits;
use crate::analysis::{Exchange, Flow, Value, ValueId};
use crate::cfg::BlockId;
use crate::ir::{Prim, ShuffleMode, Special};

/// Sweeps after which a loop's variable that still changes is taken to be a counter.
const PATIENCE: u32 = 2;
/// What evaluating a node costs, in the units of the budget.
const NODE_COST: usize = 2;

pub struct Uniformity<'f> {
    flow: &'f Flow<'f>,
    nodes: IndexSet<Node, FxBuildHasher>,
    dependences: Vec<Vec<usize>>,
    /// Each node after what it depends on, except round a loop.
    order: Vec<usize>,
    spreads: Vec<Option<Spread>>,
}

impl<'f> Uniformity<'f> {
    /// Gathers what `roots` depend on. Nothing is known of them before [`Uniformity::solve`].
    pub fn new(flow: &'f Flow<'f>, roots: impl IntoIterator<Item = Node>) -> Uniformity<'f> {
        let mut nodes: IndexSet<Node, FxBuildHasher> = roots.into_iter().collect();
        let (root_count, mut dependences) = (nodes.len(), Vec::new());
        while let Some(&node) = nodes.get_index(dependences.len()) {
            let needed = if flow.budget.is_spent() { Vec::new() } else { flow.dependences(node) };
            flow.budget.spend(needed.len());
            dependences.push(needed.into_iter().map(|node| nodes.insert_full(node).0).collect::<Vec<_>>());
        }

        let (mut order, mut is_seen) = (Vec::new(), vec![false; nodes.len()]);
        let mut pending: Vec<_> = (0..root_count).rev().map(|root| (root, false)).collect();
        while let Some((node, is_done)) = pending.pop() {
            if is_done {
                order.push(node);
            } else if !std::mem::replace(&mut is_seen[node], true) {
                pending.push((node, true));
                pending.extend(dependences[node].iter().map(|&needed| (needed, false)));
            }
        }
        Uniformity { flow, nodes, dependences, order, spreads: Vec::new() }
    }

    /// With `ids_fit`, sums and products of ids are not negative. False if the budget ran out.
    pub fn solve(&mut self, blocks: Blocks, ids_fit: bool, known: &FxHashMap<ValueId, KnownBits>) -> bool {
        self.spreads = vec![None; self.nodes.len()];
        let (mut evaluated, mut changed) = (vec![0; self.nodes.len()], vec![0; self.nodes.len()]);
        let mut time = 0;
        for sweep in 0.. {
            let start = time;
            for position in 0..self.order.len() {
                let index = self.order[position];
                if sweep > 0
                    && self.dependences[index].iter().all(|&needed| changed[needed] < evaluated[index])
                {
                    continue;
                }
                if !self.flow.budget.spend(NODE_COST) {
                    return false;
                }
                time += 1;
                evaluated[index] = time;
                let Some(mut spread) = self.evaluate(index, blocks) else { continue };
                if let Node::Value(id) = self.nodes[index] {
                    spread = self.refined(id, spread, ids_fit, known);
                    if let (Value::Phi(..), Some(earlier)) = (&self.flow.values[id], &self.spreads[index]) {
                        spread = spread.or_else(earlier, Level::BLOCK);
                        spread =
                            if sweep > PATIENCE * self.depth(id) { spread.widened(earlier) } else { spread };
                    }
                }
                if self.spreads[index].as_ref() != Some(&spread) {
                    (self.spreads[index], changed[index]) = (Some(spread), time);
                }
            }
            if time == start {
                break;
            }
        }
        true
    }

    fn depth(&self, phi: ValueId) -> u32 {
        1 + self.flow.cfg.loops_around(self.flow.values.home(phi)).count() as u32
    }

    pub fn spread(&self, node: Node) -> Option<&Spread> {
        self.spreads.get(self.nodes.get_index_of(&node)?)?.as_ref()
    }

    pub fn level(&self, node: Node) -> Level {
        self.spread(node).map_or(Level::NONE, Spread::level)
    }

    /// The values that `roots` depend on.
    pub fn sources(&self, roots: impl Iterator<Item = Node>) -> impl Iterator<Item = ValueId> {
        let mut found: IndexSet<_, FxBuildHasher> =
            roots.filter_map(|root| self.nodes.get_index_of(&root)).collect();
        let mut next = 0;
        while let Some(&index) = found.get_index(next) {
            found.extend(&self.dependences[index]);
            next += 1;
        }
        found
            .into_iter()
            .filter_map(|index| if let Node::Value(id) = self.nodes[index] { Some(id) } else { None })
    }

    fn refined(
        &self,
        id: ValueId,
        spread: Spread,
        ids_fit: bool,
        known: &FxHashMap<ValueId, KnownBits>,
    ) -> Spread {
        match known.get(&id) {
            _ if self.flow.maybe_overwritten.contains(&id) => Spread::agreed(Level::NONE),
            _ if spread.table.is_some() => spread,
            Some(&bits) => spread.knowing(bits),
            None if ids_fit && self.is_id(id, 4) => spread.knowing(KnownBits { word: 0, certain: 1 << 31 }),
            None => spread,
        }
    }

    /// Whether `id` counts threads or blocks.
    fn is_id(&self, id: ValueId, depth: u32) -> bool {
        use Special::{BlockDim, BlockId, GridDim, ThreadId};
        let is_id = |id| depth > 0 && self.is_id(id, depth - 1);
        match &self.flow.values[id] {
            Value::Special(special) => matches!(special, ThreadId(_) | BlockId(_) | BlockDim(_) | GridDim(_)),
            Value::Sum(sum) => {
                sum.constant == 0 && sum.terms.iter().all(|&(term, factor)| factor <= 1024 && is_id(term))
            }
            Value::Apply(Prim::Mul, operands) => operands.iter().copied().all(is_id),
            _ => false,
        }
    }

    /// Nothing while what it needs has no value yet.
    fn evaluate(&self, index: usize, blocks: Blocks) -> Option<Spread> {
        let mut inputs =
            self.dependences[index].iter().map(|&needed| (self.nodes[needed], self.spreads[needed].as_ref()));
        let weakest = |inputs: &mut dyn Iterator<Item = (Node, Option<&Spread>)>| {
            inputs.filter_map(|(_, spread)| Some(spread?.level())).fold(Level::BLOCK, Level::min)
        };
        let id = match self.nodes[index] {
            Node::Value(id) => id,
            Node::Use(..) => {
                let value = inputs.next()?.1?;
                return Some(value.or_else(value, weakest(&mut inputs)));
            }
            Node::Departure(header) if !self.is_reducible(header) => {
                return Some(Spread::agreed(Level::NONE));
            }
            _ => return Some(Spread::agreed(weakest(&mut inputs))),
        };

        let value = &self.flow.values[id];
        if let Value::Phi(block, _) = *value {
            let is_way = |input: &(Node, _)| matches!(input.0, Node::Value(_) | Node::Use(..));
            let is_regular = self.flow.cfg.loops_around(block).all(|header| self.is_reducible(header));
            let level = weakest(&mut inputs.clone().filter(|input| !is_way(input)));
            let mut ways = inputs.filter(is_way).filter_map(|input| input.1).peekable();
            let first = (*ways.peek()?).clone();
            let merged = ways.fold(first, |all, way| all.or_else(way, level));
            return Some(if is_regular { merged } else { Spread::agreed(Level::NONE) });
        }
        let operands: Vec<&Spread> = inputs.map(|input| input.1).collect::<Option<_>>()?;
        let mut next = operands.iter();
        let computed = value.evaluate(|_| (*next.next().expect("each operand is a dependence")).clone());
        Some(computed.unwrap_or_else(|| match *value {
            Value::Special(special) => blocks.special(special),
            Value::Undefined | Value::Symbol(..) | Value::Argument(_) => Spread::agreed(Level::BLOCK),
            Value::Bank(..) => Spread::agreed(operands[0].level()),
            Value::Read(event, _) => {
                let memory = self.flow.memory(event);
                let is_plain = memory.is_visible() && memory.is_plain();
                Spread::agreed(if is_plain { operands[0].level() } else { Level::NONE })
            }
            Value::Exchange(_, exchange, _) => exchanged(exchange, &operands),
            _ => Spread::agreed(Level::NONE),
        }))
    }

    fn is_reducible(&self, header: BlockId) -> bool {
        self.flow.cfg.latches(header).all(|latch| self.flow.cfg.dominates(header, latch))
    }
}

/// The last operand is the mask: lanes with different masks take part in different exchanges.
fn exchanged(exchange: Exchange, operands: &[&Spread]) -> Spread {
    let members = operands[operands.len() - 1].level().min(Level::WARP);
    let value = operands[0];
    Spread::agreed(match exchange {
        Exchange::BlockVote => Level::BLOCK,
        // Which lanes are active is the hardware's choice.
        Exchange::Ballot if value.as_constant().is_some() => Level::NONE,
        Exchange::Ballot | Exchange::Vote(_) | Exchange::Reduce(_) => members,
        Exchange::Shuffle(_) if value.level() >= Level::WARP => value.level(),
        Exchange::Shuffle(ShuffleMode::Index)
            if let Some(clamp) = operands[2].as_constant()
                && let within = !clamp >> 8 & 31
                && clamp & within == within
                && (within + 1).is_power_of_two() =>
        {
            members.min(Level::spanning(within)).min(operands[1].level_of(within))
        }
        Exchange::Shuffle(_) | Exchange::Match => Level::NONE,
    })
}
