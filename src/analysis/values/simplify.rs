//! Builds values in a normal form, so that equal things compare equal.

use super::value::{Few, Sum, Value, ValueId, Values};
use crate::ir::{Prim, Sign, Special};

/// Longer sums are accumulations of data, never addresses.
const MAX_TERMS: usize = 10;
/// How far to look for the proof that a value is 0 or 1.
const BOOLEAN_DEPTH: u32 = 6;
/// Stack frames are aligned at least this well.
const STACK_ALIGNMENT: u32 = 8;

/// One byte of a value; constants are bytes of a constant.
type Byte = (ValueId, u32);

impl Values {
    pub fn apply(&mut self, prim: Prim, operands: &[ValueId]) -> ValueId {
        if operands.iter().all(|&operand| self.as_constant(operand).is_some()) {
            let constants: Few<u32> =
                operands.iter().filter_map(|&operand| self.as_constant(operand)).collect();
            return self.constant(prim.eval(&constants));
        }
        let commutes = matches!(
            prim,
            Prim::Add | Prim::Mul | Prim::And | Prim::Or | Prim::Xor | Prim::Eq | Prim::Min(_) | Prim::Max(_)
        );
        let rank = |operand| (self.as_constant(operand).is_some(), operand);
        let operands = match *operands {
            [a, b] if commutes && rank(b) < rank(a) => &[b, a],
            _ => operands,
        };
        let simpler = match (prim, operands) {
            (Prim::Select, &[condition, yes, no]) => self.simplify_select(condition, yes, no),
            (Prim::Permute, &[low, high, selector]) => self.simplify_permute(low, high, selector),
            (_, &[a, b]) => match self.as_constant(b) {
                Some(constant) => self.simplify_with_constant(prim, a, constant),
                None => None,
            }
            .or_else(|| self.simplify_pair(prim, a, b)),
            _ => None,
        };
        simpler.unwrap_or_else(|| self.intern(Value::Apply(prim, operands.iter().copied().collect())))
    }

    pub fn not(&mut self, predicate: ValueId) -> ValueId {
        self.apply(Prim::Xor, &[predicate, ValueId::TRUE])
    }

    pub fn offset(&mut self, value: ValueId, constant: u32) -> ValueId {
        if constant == 0 {
            return value;
        }
        let mut sum = self.sum_of(value);
        sum.constant = sum.constant.wrapping_add(constant);
        self.sum(sum)
    }

    pub fn sum(&mut self, sum: Sum) -> ValueId {
        match sum.terms[..] {
            [] => self.constant(sum.constant),
            [(only, 1)] if sum.constant == 0 => only,
            _ => self.intern(Value::Sum(sum)),
        }
    }

    /// The distance of `address` from the top of the stack, if it is a fixed one.
    pub fn stack_offset(&self, address: ValueId) -> Option<i32> {
        let (base, offset) = match &self[address] {
            Value::Sum(sum) if let [(base, 1)] = sum.terms[..] => (base, sum.constant),
            _ => (address, 0),
        };
        matches!(self[base], Value::Special(Special::StackTop)).then_some(offset as i32)
    }

    /// `value` as an instruction under `guard` sees it.
    pub fn under(&self, guard: ValueId, mut value: ValueId) -> ValueId {
        let (tested, holds) = self.without_negation(guard);
        while let Value::Apply(Prim::Select, operands) = &self[value]
            && operands[0] == tested
        {
            value = operands[if holds { 1 } else { 2 }];
        }
        value
    }

    /// The predicate that `predicate` tests, and whether it must hold.
    pub fn without_negation(&self, predicate: ValueId) -> (ValueId, bool) {
        match &self[predicate] {
            Value::Apply(Prim::Xor, operands) if operands[1] == ValueId::TRUE => (operands[0], false),
            _ => (predicate, true),
        }
    }

    pub fn is_boolean(&self, id: ValueId) -> bool {
        self.is_boolean_within(id, BOOLEAN_DEPTH)
    }

    fn is_boolean_within(&self, id: ValueId, depth: u32) -> bool {
        let boolean = |operand: &ValueId| depth > 0 && self.is_boolean_within(*operand, depth - 1);
        match &self[id] {
            Value::Const(word) => *word <= 1,
            Value::Apply(Prim::And, operands) => operands.iter().any(boolean),
            Value::Apply(Prim::Or | Prim::Xor, operands) => operands.iter().all(boolean),
            Value::Apply(Prim::Select, operands) => operands[1..].iter().all(boolean),
            Value::Apply(prim, _) => prim.is_comparison(),
            _ => false,
        }
    }

    fn simplify_pair(&mut self, prim: Prim, a: ValueId, b: ValueId) -> Option<ValueId> {
        match prim {
            Prim::Add | Prim::Sub => {
                let sum = self.sum_of(a).plus(if prim == Prim::Add { 1 } else { u32::MAX }, &self.sum_of(b));
                (sum.terms.len() <= MAX_TERMS).then(|| self.sum(sum))
            }
            Prim::And | Prim::Or | Prim::Min(_) | Prim::Max(_) if a == b => Some(a),
            Prim::Xor | Prim::Less(_) if a == b => Some(ValueId::FALSE),
            Prim::Eq if a == b => Some(ValueId::TRUE),
            Prim::Eq => self.is_in_window(a, b).or_else(|| self.is_in_window(b, a)),
            _ => None,
        }
    }

    /// Answers `__isLocal` and `__isShared` where the pointer's origin shows. No lock lives in local memory.
    fn is_in_window(&self, high: ValueId, window: ValueId) -> Option<ValueId> {
        let terms = self.sum_of(high).terms;
        let has = |test: fn(&Value) -> bool| terms.iter().any(|term| test(&self[term.0]));
        let is_elsewhere = match self[window] {
            Value::Special(Special::LocalWindow(_)) => !has(|value| matches!(value, Value::Phi(..))),
            Value::Special(Special::SharedWindow(_)) => {
                has(|value| matches!(value, Value::Bank(..) | Value::Symbol(..)))
            }
            _ => return None,
        };
        if terms.iter().any(|term| term.0 == window) {
            Some(ValueId::TRUE)
        } else {
            is_elsewhere.then_some(ValueId::FALSE)
        }
    }

    fn simplify_with_constant(&mut self, prim: Prim, a: ValueId, constant: u32) -> Option<ValueId> {
        let scaled = |values: &mut Values, factor| values.sum(Sum::default().plus(factor, &values.sum_of(a)));

        let inner = |values: &Values| match &values[a] {
            Value::Apply(inner, operands) => Some((*inner, Few::from_slice(operands))),
            _ => None,
        };
        Some(match (prim, constant) {
            (Prim::Mul, _) => scaled(self, constant),
            (Prim::Shl, _) => scaled(self, Prim::Shl.eval(&[1, constant])),
            (Prim::And | Prim::MulHigh(_) | Prim::Less(Sign::Unsigned), 0) => ValueId::FALSE,
            (Prim::MulHigh(Sign::Unsigned), 1) => ValueId::FALSE,
            (Prim::And, u32::MAX) | (Prim::Or | Prim::Xor | Prim::Shr(_), 0) => a,
            (Prim::Xor, u32::MAX) => {
                self.sum(Sum { constant: u32::MAX, terms: Few::new() }.minus(&self.sum_of(a)))
            }
            (Prim::Or, ..STACK_ALIGNMENT)
                if self.stack_offset(a).is_some_and(|offset| offset as u32 & constant == 0) =>
            {
                self.offset(a, constant)
            }
            // Windows and frames are aligned by masking; the stack's own address is arbitrary.
            (Prim::And, 0x00ff_ff00..) if let Some(offset) = self.stack_offset(a) => {
                self.offset(a, (offset as u32 & (constant | 0xff00_0000)).wrapping_sub(offset as u32))
            }
            (Prim::And, _) if self.is_boolean(a) => [ValueId::FALSE, a][constant as usize & 1],
            (Prim::Or, 1) if self.is_boolean(a) => ValueId::TRUE,
            (Prim::Eq, 0) if self.is_boolean(a) => self.not(a),
            (Prim::Eq, 1) if self.is_boolean(a) => a,
            _ => match inner(self)? {
                (Prim::Xor, operands) if prim == Prim::Xor => {
                    let both = self.as_constant(operands[1])? ^ constant;
                    let both = self.constant(both);
                    self.apply(Prim::Xor, &[operands[0], both])
                }
                // A predicate that went through a register comes back as itself.
                (Prim::Select, operands) if !matches!(prim, Prim::Add | Prim::Sub) => {
                    let [yes, no] = [self.as_constant(operands[1])?, self.as_constant(operands[2])?];
                    let [yes, no] = [yes, no].map(|side| self.constant(prim.eval(&[side, constant])));
                    self.apply(Prim::Select, &[operands[0], yes, no])
                }
                (Prim::Permute, _) if prim == Prim::And => return self.mask_bytes(a, constant),
                _ => return None,
            },
        })
    }

    fn simplify_select(&mut self, condition: ValueId, yes: ValueId, no: ValueId) -> Option<ValueId> {
        if let Some(constant) = self.as_constant(condition) {
            return Some(if constant != 0 { yes } else { no });
        }
        if yes == no || no == ValueId::UNDEFINED {
            return Some(yes);
        }
        if yes == ValueId::UNDEFINED {
            return Some(no);
        }
        if !self.is_boolean(condition) && !matches!(self[condition], Value::Apply(Prim::Xor, _)) {
            return None;
        }
        if let (positive, false) = self.without_negation(condition) {
            return Some(self.apply(Prim::Select, &[positive, no, yes]));
        }
        let negated = self.not(condition);
        let sides = (self.under(condition, yes), self.under(negated, no));
        match sides {
            (ValueId::TRUE, ValueId::FALSE) => Some(condition),
            (ValueId::FALSE, ValueId::TRUE) => Some(negated),
            _ => (sides != (yes, no)).then(|| self.apply(Prim::Select, &[condition, sides.0, sides.1])),
        }
    }

    /// Compilers pack two flags into one register; following the bytes keeps them independent.
    fn byte(&self, value: ValueId, position: u32) -> Byte {
        match &self[value] {
            Value::Apply(Prim::Permute, operands) if let Some(selector) = self.as_constant(operands[2]) => {
                let nibble = selector >> (4 * position) & 15;
                if nibble < 8 {
                    self.byte(operands[nibble as usize / 4], nibble % 4)
                } else {
                    (value, position)
                }
            }
            Value::Const(word) if word >> (8 * position) & 0xff == 0 => (ValueId::FALSE, 0),
            Value::Undefined => (ValueId::FALSE, 0),
            _ if position > 0 && self.is_boolean(value) => (ValueId::FALSE, 0),
            _ => (value, position),
        }
    }

    fn simplify_permute(&mut self, low: ValueId, high: ValueId, selector: ValueId) -> Option<ValueId> {
        let selector = self.as_constant(selector).filter(|selector| selector & 0x8888 == 0)?;
        let nibbles = [0, 1, 2, 3].map(|position| selector >> (4 * position) & 7);
        self.join_bytes(nibbles.map(|nibble| self.byte([low, high][nibble as usize / 4], nibble % 4)))
    }

    fn mask_bytes(&mut self, value: ValueId, mask: u32) -> Option<ValueId> {
        let kept = mask.to_le_bytes();
        if kept.iter().any(|byte| !matches!(byte, 0 | 0xff)) {
            return None;
        }
        let byte = |position: u32| {
            if kept[position as usize] == 0 { (ValueId::FALSE, 0) } else { self.byte(value, position) }
        };
        self.join_bytes([0, 1, 2, 3].map(byte))
    }

    /// The word made of `bytes`, if they come from at most two values.
    fn join_bytes(&mut self, bytes: [Byte; 4]) -> Option<ValueId> {
        let low = bytes[0].0;
        if bytes == [0, 1, 2, 3].map(|position| self.byte(low, position)) {
            return Some(low);
        }
        let high = bytes.iter().map(|byte| byte.0).find(|&source| source != low).unwrap_or(low);
        let mut selector = 0;
        for (position, &(source, byte)) in bytes.iter().enumerate() {
            let side = [low, high].iter().position(|&side| side == source)? as u32;
            selector |= (4 * side + byte) << (4 * position);
        }
        if let (Some(low), Some(high)) = (self.as_constant(low), self.as_constant(high)) {
            return Some(self.constant(Prim::Permute.eval(&[low, high, selector])));
        }
        let selector = self.constant(selector);
        Some(self.intern(Value::Apply(Prim::Permute, Few::from_slice(&[low, high, selector]))))
    }
}
