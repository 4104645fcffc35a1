//! Follows one thread along every path that agrees with what is known, remembering its choices.
//!
//! So `if (leader) lock(); …; if (leader) unlock();` has no path that locks and does not unlock.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::known_bits::KnownBits;

use crate::analysis::{EventId, Exchange, Flow, Value, ValueId, Values};
use crate::cfg::{BlockId, End};
use crate::ir::{Prim, Special};

/// Different sets of facts kept apart at one place, before only what they share is kept.
const MAX_VERSIONS: usize = 6;
/// Operations looked at to decide one condition.
const EVALUATION_BUDGET: u32 = 96;
/// Dominators searched for the conditions that hold at a place.
const FACT_REACH: usize = 256;

/// Sorted, since a walk copies and compares them at every step.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Facts(Vec<(ValueId, KnownBits)>);

impl Facts {
    pub fn of(value: ValueId, bits: KnownBits) -> Facts {
        Facts(vec![(value, bits)])
    }

    pub fn bind(&mut self, value: ValueId, word: u32) {
        self.insert(value, KnownBits::exact(word));
    }

    fn get(&self, value: ValueId) -> Option<KnownBits> {
        self.0.binary_search_by_key(&value, |fact| fact.0).ok().map(|position| self.0[position].1)
    }

    /// Gives what was known before.
    fn insert(&mut self, value: ValueId, bits: KnownBits) -> Option<KnownBits> {
        match self.0.binary_search_by_key(&value, |fact| fact.0) {
            Ok(position) => Some(std::mem::replace(&mut self.0[position].1, bits)),
            Err(position) => {
                self.0.insert(position, (value, bits));
                None
            }
        }
    }

    /// The values that are known in full.
    pub fn words(&self) -> impl Iterator<Item = (ValueId, u32)> {
        self.0.iter().filter(|(_, bits)| bits.is_exact()).map(|&(id, bits)| (id, bits.word))
    }

    /// The predicates that are known, with their truth.
    pub fn predicates<'a>(&'a self, values: &'a Values) -> impl Iterator<Item = (ValueId, bool)> + 'a {
        self.0
            .iter()
            .filter(|(id, _)| values.is_boolean(*id))
            .filter_map(|&(id, bits)| Some((id, bits.truth()?)))
    }

    pub fn truth(&self, values: &Values, predicate: ValueId) -> Option<bool> {
        self.bits(values, predicate).truth()
    }

    pub fn bits(&self, values: &Values, id: ValueId) -> KnownBits {
        self.eval(values, id, &mut { EVALUATION_BUDGET })
    }

    fn eval(&self, values: &Values, id: ValueId, budget: &mut u32) -> KnownBits {
        if let Some(bits) = self.get(id) {
            return bits;
        }
        *budget = budget.saturating_sub(1);
        match &values[id] {
            Value::Const(word) => KnownBits::exact(*word),
            // The leader of an aggregated atomic acts for this thread too.
            Value::Apply(Prim::Eq, sides) if is_election(values, sides) => KnownBits::exact(1),
            // Another form has one lane act for a whole warp, and each lane for itself otherwise.
            Value::Apply(Prim::Eq, sides)
                if is_everyone(values, sides[0]) && values.as_constant(sides[1]) == Some(u32::MAX) =>
            {
                KnownBits::exact(0)
            }
            value if *budget > 0 => {
                value.evaluate(|operand| self.eval(values, operand, budget)).unwrap_or(KnownBits::UNKNOWN)
            }
            _ => KnownBits::UNKNOWN,
        }
    }

    pub fn assume(&mut self, values: &Values, predicate: ValueId, holds: bool) {
        let mut pending = vec![(predicate, holds)];
        while let Some((predicate, holds)) = pending.pop() {
            let (id, positive) = values.without_negation(predicate);
            let holds = holds == positive;
            if values.as_constant(id).is_some()
                || self.insert(id, KnownBits::exact(u32::from(holds))).is_some_and(KnownBits::is_exact)
            {
                continue;
            }
            match (&values[id], holds) {
                (Value::Apply(Prim::And, parts), true) | (Value::Apply(Prim::Or, parts), false)
                    if parts.iter().all(|&part| values.as_constant(part).is_none()) =>
                {
                    pending.extend(parts.iter().map(|&part| (part, holds)));
                }
                (Value::Apply(Prim::Eq, sides), true) if let Some(word) = values.as_constant(sides[1]) => {
                    self.bind(sides[0], word)
                }
                _ => {}
            }
        }
    }

    fn implies(&self, other: &Facts) -> bool {
        other.0.len() <= self.0.len() && other.0.iter().rev().all(|&(id, bits)| self.get(id) == Some(bits))
    }

    /// The facts after the edge: phis take their values, and a loop that goes round forgets its own.
    fn across(mut self, flow: &Flow, from: BlockId, to: BlockId) -> Facts {
        let values = &flow.values;
        let incoming = |&phi: &ValueId| (phi, self.bits(values, values.way(phi, from)));
        let phis: Vec<_> =
            flow.steering_phis(to).iter().map(incoming).filter(|(_, bits)| bits.certain & 1 != 0).collect();
        if to <= from {
            self.0.retain(|&(id, _)| values.home(id) < to);
        }
        for (phi, bits) in phis {
            self.insert(phi, KnownBits { word: bits.word & bits.certain, ..bits });
        }
        self
    }
}

/// Whether `id` is the mask of the lanes that are active.
fn is_everyone(values: &Values, id: ValueId) -> bool {
    matches!(&values[id], Value::Exchange(_, Exchange::Ballot, voters) if voters[0] == ValueId::TRUE)
}

/// Whether comparing `sides` picks one of the lanes that are active.
fn is_election(values: &Values, sides: &[ValueId]) -> bool {
    let is_leader = |id: ValueId| matches!(&values[id], Value::Apply(Prim::HighestBit, mask) if is_everyone(values, mask[0]));
    sides.iter().any(|&id| values[id] == Value::Special(Special::LaneId))
        && sides.iter().any(|&id| is_leader(id))
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Event(EventId),
    Edge(BlockId, BlockId),
    Exit(BlockId),
}

impl Flow<'_> {
    /// What the branches that lead to `event`, and its guard, establish.
    pub fn facts_at(&self, event: EventId) -> Facts {
        let mut facts = Facts::default();
        facts.assume(&self.values, self[event].guard, true);
        for block in self.cfg.dominators(self[event].point.block).take(FACT_REACH) {
            let mut entries = self.cfg.entries(block);
            if let (Some(fork), None) = (entries.next(), entries.next())
                && let End::Fork { taken, .. } = self.cfg[fork].end
            {
                facts.assume(&self.values, self.condition(fork), taken == block);
            }
        }
        facts
    }

    /// Walks on from just after `start`. `visit` gives the state after each step, or ends that path.
    pub fn walk<S: Copy + Eq + Hash>(
        &self,
        start: EventId,
        facts: Facts,
        state: S,
        mut visit: impl FnMut(Step, S, &Facts) -> Option<S>,
    ) {
        let mut seen = FxHashMap::<(BlockId, Option<EventId>, S), Vec<Facts>>::default();
        let mut pending = vec![(self[start].point.block, Some(start), state, facts)];
        'paths: while let Some((block, after, mut state, facts)) = pending.pop() {
            let versions = seen.entry((block, after, state)).or_default();
            if !self.budget.spend((1 + versions.len()) * (1 + facts.0.len() / 4)) {
                return;
            }
            let Some(mut facts) = admit(versions, facts) else { continue };
            for (id, event) in self.events_in(block).filter(|(id, _)| Some(*id) > after) {
                match facts.truth(&self.values, event.guard) {
                    Some(false) => {}
                    Some(true) => match visit(Step::Event(id), state, &facts) {
                        Some(next) => state = next,
                        None => continue 'paths,
                    },
                    None => {
                        let mut passed = facts.clone();
                        passed.assume(&self.values, event.guard, true);
                        let next = visit(Step::Event(id), state, &passed);
                        if next != Some(state) {
                            pending.extend(next.map(|next| (block, Some(id), next, passed)));
                            facts.assume(&self.values, event.guard, false);
                        }
                    }
                }
            }
            let end = &self.cfg[block].end;
            if *end == End::Exit {
                visit(Step::Exit(block), state, &facts);
            }
            for next in end.successors().filter(|&next| self.is_live(next)) {
                let mut facts = facts.clone();
                if let End::Fork { taken, .. } = *end {
                    if facts.truth(&self.values, self.condition(block)) == Some(next != taken) {
                        continue;
                    }
                    facts.assume(&self.values, self.condition(block), next == taken);
                }
                if let Some(state) = visit(Step::Edge(block, next), state, &facts) {
                    pending.push((next, None, state, facts.across(self, block, next)));
                }
            }
        }
    }
}

/// The facts to go on with, unless a visit that knew less has already covered them.
fn admit(versions: &mut Vec<Facts>, mut facts: Facts) -> Option<Facts> {
    if versions.iter().any(|earlier| facts.implies(earlier)) {
        return None;
    }
    if versions.len() >= MAX_VERSIONS {
        for earlier in versions.iter().rev() {
            let mut theirs = earlier.0.iter().peekable();
            facts.0.retain(|fact| {
                while theirs.next_if(|other| other.0 < fact.0).is_some() {}
                theirs.peek() == Some(&fact)
            });
        }
    }
    versions.push(facts.clone());
    Some(facts)
}
