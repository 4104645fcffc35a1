//! Where values come from, which of them are pointers, and the place of each access.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use super::value::{Few, Sum, Terms};
use crate::analysis::{Action, EventId, Exchange, Flow, Memory, Value, ValueId};
use crate::ir::{Axis, Bank, Prim, Space, Special};

/// A set of the things that a value is computed from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sources(u8);

impl Sources {
    /// Anything that can differ between threads.
    pub const THREAD: Sources = Sources(1);
    pub const BLOCK: Sources = Sources(2);
    pub const MEMORY: Sources = Sources(4);
    const STACK: Sources = Sources(8);
    const SHARED_WINDOW: Sources = Sources(16);
    /// The sources that pass from an address to what is read there, or from a condition to its outcome.
    const INDIRECT: u8 = Self::THREAD.0 | Self::BLOCK.0 | Self::MEMORY.0;
}

#[derive(Default)]
pub struct Origins {
    sources: Vec<Sources>,
    pointers: FxHashSet<ValueId>,
    /// By place: the pointers that it may be counted from. None for a plain shared offset.
    pub bases: FxHashMap<ValueId, Vec<ValueId>>,
    /// The writes that other threads see: by the varying part of their place, then by its constant.
    pub writes: FxHashMap<Terms, BTreeSet<(i64, EventId)>>,
}

impl Flow<'_> {
    pub fn depends_on(&self, value: ValueId, source: Sources) -> bool {
        self.origins.sources.get(value.index()).is_some_and(|sources| sources.0 & source.0 != 0)
    }

    pub fn is_pointer(&self, value: ValueId) -> bool {
        self.origins.pointers.contains(&value)
    }

    pub fn uses(&self, wanted: impl Fn(Special) -> bool) -> bool {
        self.values.ids().any(|id| matches!(self.values[id], Value::Special(special) if wanted(special)))
    }

    /// Blocks count as one-dimensional unless the kernel looks at another axis.
    pub fn uses_axis(&self, axis: Axis) -> bool {
        self.uses(|special| special == Special::ThreadId(axis))
    }

    /// Settles the space and the place of every access.
    pub fn resolve_addresses(&mut self) {
        self.origins.sources = self.find_sources();
        let (mut places, mut bases_of) = (FxHashMap::default(), FxHashMap::default());
        for index in 0..self.events.len() {
            let Some(&Memory { space, address, place: high, .. }) = self.events[index].memory() else {
                continue;
            };
            // Many accesses differ only in a constant.
            let mut bases = bases_of
                .entry(self.values.sum_of(address).terms)
                .or_insert_with(|| self.bases(address))
                .clone();
            let space = match space {
                Space::Generic if self.depends_on(address, Sources::STACK) => Space::Local,
                Space::Generic if self.depends_on(high, Sources::SHARED_WINDOW) => Space::Shared,
                Space::Generic
                    if !bases.is_empty() && bases.iter().all(|&base| self.is_global_base(base)) =>
                {
                    Space::Global
                }
                other => other,
            };
            if matches!(space, Space::Shared | Space::Local) {
                bases.retain(|&base| matches!(self.values[base], Value::Symbol(..)));
            }
            self.origins.pointers.extend(&bases);
            let place = self.place(address, &mut places);
            let bases = bases.into_iter().map(|base| self.place(base, &mut places)).collect();
            self.origins.bases.insert(place, bases);
            if let Action::Memory(memory) = &mut self.events[index].action {
                (memory.space, memory.place) = (space, place);
                if memory.writes() && memory.is_visible() {
                    let Sum { constant, terms } = self.values.sum_of(place);
                    self.origins
                        .writes
                        .entry(terms)
                        .or_default()
                        .insert(((constant as i32).into(), EventId(index as u32)));
                }
            }
        }
    }

    fn is_global_base(&self, base: ValueId) -> bool {
        matches!(self.values[base], Value::Bank(..) | Value::Symbol(..))
    }

    /// The values that `address` adds offsets to.
    fn bases(&self, address: ValueId) -> Vec<ValueId> {
        let mut bases = Vec::new();
        let mut seen = FxHashSet::default();
        let mut pending = vec![address];
        while let Some(id) = pending.pop() {
            if !seen.insert(id) {
                continue;
            }
            match &self.values[id] {
                Value::Sum(sum) => {
                    pending.extend(sum.terms.iter().filter(|term| term.1 == 1).map(|term| term.0))
                }
                Value::Phi(..) | Value::Apply(Prim::Add | Prim::Min(_) | Prim::Max(_), _) => {
                    pending.extend(self.values.inputs(id));
                }
                Value::Apply(Prim::Select, operands) => pending.extend(&operands[1..]),
                Value::Apply(Prim::And, operands)
                    if self.values.as_constant(operands[1]).is_some_and(|mask| mask >> 16 == 0xffff) =>
                {
                    pending.push(operands[0]);
                }
                Value::Exchange(_, Exchange::Shuffle(_), operands) => pending.push(operands[0]),
                Value::Bank(Bank::Parameters, offset) if self.is_narrow_parameter(*offset) => {}
                Value::Bank(..) | Value::Symbol(..) | Value::Argument(_) | Value::Changing(..) => {
                    bases.push(id)
                }
                Value::Read(event, _) if self.memory(*event).width.bytes() >= 8 => bases.push(id),
                _ => {}
            }
        }
        bases.sort();
        bases
    }

    fn is_narrow_parameter(&self, offset: ValueId) -> bool {
        let mut parameters = self.root().attributes.parameters.iter().flatten();
        let offset = self.values.as_constant(offset);
        parameters.any(|parameter| Some(parameter.offset) == offset && parameter.size < 8)
    }

    fn place(&mut self, id: ValueId, known: &mut FxHashMap<ValueId, ValueId>) -> ValueId {
        if !self.depends_on(id, Sources::MEMORY) {
            return id;
        }
        if let Some(&place) = known.get(&id) {
            return place;
        }
        let place = crate::analysis::deep(|| match self.values[id].clone() {
            Value::Read(event, word) if !self.memory(event).is_atomic() => {
                let from = self.place(self.memory(event).address, known);
                self.values.intern(Value::Content(from, word))
            }
            Value::Sum(sum) => {
                let start = Sum { constant: sum.constant, terms: Few::new() };
                let sum = sum.terms.iter().fold(start, |total, &(term, factor)| {
                    let term = self.place(term, known);
                    total.plus(factor, &self.values.sum_of(term))
                });
                self.values.sum(sum)
            }
            Value::Apply(prim, operands) => {
                let operands: Vec<_> = operands.iter().map(|&operand| self.place(operand, known)).collect();
                self.values.apply(prim, &operands)
            }
            _ => id,
        });
        known.insert(id, place);
        place
    }

    fn find_sources(&self) -> Vec<Sources> {
        let mut sources: Vec<_> = self.values.ids().map(|id| self.own_sources(id)).collect();
        let phis: Vec<_> =
            self.values.ids().filter(|&id| matches!(self.values[id], Value::Phi(..))).collect();
        let mut stale = Some(ValueId::UNDEFINED);
        while let Some(first) = stale {
            for id in self.values.ids().skip(first.index()) {
                sources[id.index()] = self.inherited(id, &sources);
            }
            // Only a phi can depend on a later value.
            stale =
                phis.iter().copied().find(|&phi| self.inherited(phi, &sources).0 != sources[phi.index()].0);
        }
        sources
    }

    fn inherited(&self, id: ValueId, sources: &[Sources]) -> Sources {
        let of = |input: ValueId| sources[input.index()].0;
        let direct = self.values.inputs(id).map(of).fold(of(id), |all, one| all | one);
        Sources(match &self.values[id] {
            Value::Read(event, _) => direct | of(self.memory(*event).address) & Sources::INDIRECT,
            Value::Phi(block, _) => (self.cfg.forks_before(*block).iter())
                .fold(direct, |all, &fork| all | of(self.condition(fork)) & Sources::INDIRECT),
            Value::Apply(prim, _) if prim.is_comparison() => direct & Sources::INDIRECT,
            _ => direct,
        })
    }

    fn own_sources(&self, id: ValueId) -> Sources {
        match &self.values[id] {
            Value::Special(Special::ThreadId(_) | Special::LaneId | Special::WarpId) => Sources::THREAD,
            Value::Special(Special::BlockId(_) | Special::Other(_)) => Sources::BLOCK,
            Value::Special(Special::StackTop) => Sources::STACK,
            Value::Special(Special::SharedWindow(_)) => Sources::SHARED_WINDOW,
            Value::Changing(..) => Sources::THREAD,
            Value::Read(event, _) => {
                let memory = self.memory(*event);
                let own =
                    if memory.is_atomic() || memory.space == Space::Local { Sources::THREAD.0 } else { 0 };
                let per_block =
                    if memory.is_atomic() || memory.space == Space::Shared { Sources::BLOCK.0 } else { 0 };
                Sources(Sources::MEMORY.0 | own | per_block)
            }
            _ => Sources::default(),
        }
    }
}
