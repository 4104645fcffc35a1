//! Symbolic values. They are interned, so two spellings of one expression get one number.

use std::ops::Index;
use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use smallvec::{SmallVec, smallvec};

use crate::analysis::EventId;
use crate::cfg::{BlockId, Point};
use crate::ir::{Bank, Domain, Half, Prim, Reg, ShuffleMode, Special, VoteMode};

/// A value's operands have lower numbers than itself, except those that a loop carries back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ValueId(u32);

impl ValueId {
    pub const UNDEFINED: ValueId = ValueId(0);
    pub const FALSE: ValueId = ValueId(1);
    pub const TRUE: ValueId = ValueId(2);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Nearly all values have this few parts, which then need no allocation.
pub type Few<T> = SmallVec<[T; 3]>;

/// Values, each with its factor.
pub type Terms = Few<(ValueId, u32)>;

/// A constant plus multiples of values, modulo 2³². The terms are sorted and none is itself a sum.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Sum {
    pub constant: u32,
    pub terms: Terms,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Value {
    Undefined,
    Const(u32),
    Special(Special),
    /// The word of a constant bank at an offset.
    Bank(Bank, ValueId),
    Symbol(Arc<str>, Half),
    /// What a register holds when a device function is entered from an unknown caller.
    Argument(Reg),
    Sum(Sum),
    Apply(Prim, Few<ValueId>),
    /// One word of what a load or an atomic returned.
    Read(EventId, u8),
    /// Whatever is at an address. Only [`crate::analysis::Memory::place`] has these.
    Content(ValueId, u8),
    /// One of several values, by the way the block was entered; the number indexes [`Values::ways`].
    Phi(BlockId, u32),
    Exchange(Point, Exchange, Box<[ValueId]>),
    /// Differs each time it is computed: a clock, or the answer of an mbarrier or an unknown callee.
    Changing(Point, u32),
    /// An unmodelled function of its operands.
    Opaque(Point, u32, Box<[ValueId]>),
}

/// A value made from those of other threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Exchange {
    /// Of a predicate.
    Ballot,
    Vote(VoteMode),
    /// Of value, lane and clamp.
    Shuffle(ShuffleMode),
    /// The lanes whose operands are all equal to this lane's.
    Match,
    Reduce(Prim),
    /// Of a predicate, over the block.
    BlockVote,
}

pub struct Values {
    values: IndexSet<Value, FxBuildHasher>,
    homes: Vec<BlockId>,
    ways: Vec<Vec<(BlockId, ValueId)>>,
}

impl Index<ValueId> for Values {
    type Output = Value;

    fn index(&self, id: ValueId) -> &Value {
        &self.values[id.index()]
    }
}

impl Values {
    pub fn with_capacity(count: usize) -> Values {
        let mut values = Values {
            values: IndexSet::with_capacity_and_hasher(count, FxBuildHasher),
            homes: Vec::with_capacity(count),
            ways: Vec::new(),
        };
        for value in [Value::Undefined, Value::Const(0), Value::Const(1)] {
            values.intern(value);
        }
        values
    }

    pub fn ids(&self) -> impl Iterator<Item = ValueId> + use<> {
        (0..self.values.len() as u32).map(ValueId)
    }

    /// For a value that depends on nothing but its operands.
    pub fn intern(&mut self, value: Value) -> ValueId {
        self.intern_at(BlockId::ENTRY, value)
    }

    /// For a value that comes into being in `block`.
    pub fn intern_at(&mut self, block: BlockId, value: Value) -> ValueId {
        let (index, is_new) = self.values.insert_full(value);
        if is_new {
            let homes = self.values[index].operands().map(|operand| self.home(operand));
            self.homes.push(homes.fold(block, BlockId::max));
        }
        ValueId(index as u32)
    }

    pub fn constant(&mut self, word: u32) -> ValueId {
        match word {
            0 => ValueId::FALSE,
            1 => ValueId::TRUE,
            _ => self.intern(Value::Const(word)),
        }
    }

    pub fn as_constant(&self, id: ValueId) -> Option<u32> {
        if let Value::Const(word) = self[id] { Some(word) } else { None }
    }

    /// The last block that `id` depends on. It can change in a loop only if that is not before the header.
    pub fn home(&self, id: ValueId) -> BlockId {
        self.homes[id.index()]
    }

    pub fn phi(&mut self, block: BlockId, ways: Vec<(BlockId, ValueId)>) -> ValueId {
        self.ways.push(ways);
        self.intern_at(block, Value::Phi(block, self.ways.len() as u32 - 1))
    }

    pub fn add_way(&mut self, phi: ValueId, from: BlockId, value: ValueId) {
        if let Value::Phi(_, index) = self[phi] {
            self.ways[index as usize].push((from, value));
        }
    }

    /// What a phi is after each predecessor; nothing for other values.
    pub fn ways(&self, id: ValueId) -> &[(BlockId, ValueId)] {
        if let Value::Phi(_, index) = self[id] { &self.ways[index as usize] } else { &[] }
    }

    pub fn way(&self, phi: ValueId, from: BlockId) -> ValueId {
        self.ways(phi).iter().find(|way| way.0 == from).map_or(ValueId::UNDEFINED, |way| way.1)
    }

    /// The operands of `id`, or the ways of a phi.
    pub fn inputs(&self, id: ValueId) -> impl Iterator<Item = ValueId> + '_ {
        self[id].operands().chain(self.ways(id).iter().map(|way| way.1))
    }

    pub fn sum_of(&self, id: ValueId) -> Sum {
        match &self[id] {
            Value::Const(constant) => Sum { constant: *constant, terms: Few::new() },
            Value::Sum(sum) => Sum { constant: sum.constant, terms: Few::from_slice(&sum.terms) },
            _ => Sum { constant: 0, terms: smallvec![(id, 1)] },
        }
    }

    /// `roots` and what they are computed from, not looking behind the values that `enter` refuses.
    pub fn closure(
        &self,
        roots: impl IntoIterator<Item = ValueId>,
        enter: impl Fn(ValueId) -> bool,
    ) -> Vec<ValueId> {
        let mut seen = rustc_hash::FxHashSet::default();
        let mut found: Vec<_> = roots.into_iter().filter(|&root| seen.insert(root)).collect();
        let mut next = 0;
        while let Some(&id) = found.get(next) {
            next += 1;
            if enter(id) {
                found.extend(self.inputs(id).filter(|&input| seen.insert(input)));
            }
        }
        found
    }
}

impl Value {
    /// Its result, if that follows from its operands alone.
    #[inline]
    pub fn evaluate<D: Domain>(&self, mut operand: impl FnMut(ValueId) -> D) -> Option<D> {
        Some(match self {
            Value::Const(word) => D::constant(*word),
            Value::Sum(sum) => {
                D::sum(sum.constant, sum.terms.iter().map(|&(term, factor)| (operand(term), factor)))
            }
            Value::Apply(prim, operands) => {
                D::apply(*prim, &operands.iter().map(|&id| operand(id)).collect::<Few<_>>())
            }
            _ => return None,
        })
    }

    pub fn operands(&self) -> impl Iterator<Item = ValueId> + '_ {
        let (plain, terms): (&[ValueId], &[(ValueId, u32)]) = match self {
            Value::Bank(_, operand) | Value::Content(operand, _) => (std::slice::from_ref(operand), &[]),
            Value::Apply(_, operands) => (operands, &[]),
            Value::Exchange(_, _, operands) | Value::Opaque(_, _, operands) => (operands, &[]),
            Value::Sum(sum) => (&[], &sum.terms),
            _ => (&[], &[]),
        };
        plain.iter().copied().chain(terms.iter().map(|term| term.0))
    }
}

impl Sum {
    /// `self + factor * other`.
    pub fn plus(mut self, factor: u32, other: &Sum) -> Sum {
        self.constant = self.constant.wrapping_add(other.constant.wrapping_mul(factor));
        for &(term, multiple) in &other.terms {
            let added = multiple.wrapping_mul(factor);
            match self.terms.binary_search_by_key(&term, |own| own.0) {
                Ok(position) if self.terms[position].1 == added.wrapping_neg() => {
                    _ = self.terms.remove(position)
                }
                Ok(position) => self.terms[position].1 = self.terms[position].1.wrapping_add(added),
                Err(_) if added == 0 => {}
                Err(position) => self.terms.insert(position, (term, added)),
            }
        }
        self
    }

    pub fn minus(self, other: &Sum) -> Sum {
        self.plus(u32::MAX, other)
    }
}
