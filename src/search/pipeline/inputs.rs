//! Made-up arguments: a number for each word that the slice reads, and a buffer for each pointer.

use std::collections::{BTreeMap, BTreeSet};

use super::slice::Needs;
use crate::ir::{Attributes, Parameter};
use crate::launch::{Argument, Contents, Field, Value, ValueKind};
use crate::search::guess::{has_room_for_pointer, impose_seen};

/// Something that can be turned up to make a pipeline go further.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Knob {
    /// The word at this offset of the parameters.
    Word(u32),
    /// Every word that is not 0, for sizes that must rise together.
    AllWords,
    /// Whether the pointer at this offset is null.
    Pointer(u32),
    /// What every word of every buffer holds.
    Fill,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Inputs {
    /// By offset. Every other word is 0.
    pub words: BTreeMap<u32, u32>,
    pointers: BTreeSet<u32>,
    pub fill: u32,
}

/// A listing does not say what its kernel takes, so it gets one struct that holds what is read.
fn parameters(kernel: &Attributes, offsets: impl Iterator<Item = u32>) -> Vec<Parameter> {
    let whole =
        || Vec::from_iter(offsets.max().map(|last| Parameter { offset: 0, size: last.saturating_add(8) }));
    kernel.parameters.clone().unwrap_or_else(whole)
}

impl Inputs {
    /// The smallest problem: every size is 1.
    pub fn first(kernel: &Attributes, needs: &Needs) -> Inputs {
        let all = parameters(kernel, needs.words.iter().chain(&needs.pointers).copied());
        let holder = |offset: u32| all.iter().find(|it| offset.wrapping_sub(it.offset) < it.size);
        let is_whole = |&offset: &u32| has_room_for_pointer(&all, offset.into());
        let mut pointers: BTreeSet<u32> = needs.pointers.iter().copied().filter(is_whole).collect();
        // A pointer may get to its access by ways that are not followed, such as the stack.
        let wide: Vec<u32> = match kernel.parameters {
            Some(_) => all.iter().filter(|it| it.size == 8).map(|it| it.offset).collect(),
            None => needs.words.iter().copied().collect(),
        };
        pointers.extend(wide.into_iter().filter(|offset| offset % 8 == 0).filter(|offset| {
            !needs.words.contains(offset) || needs.follows_lost_pointer && needs.words.contains(&(offset + 4))
        }));
        let is_high_half = |offset: u32| offset % 8 == 4 && holder(offset).is_some_and(|it| it.size == 8);
        let numbers = needs
            .words
            .iter()
            .filter(|&&offset| holder(offset).is_some() && !pointers.contains(&(offset & !7)))
            .filter(|&&offset| !kernel.has_seen(offset.into()));
        Inputs {
            words: numbers.map(|&offset| (offset, u32::from(!is_high_half(offset)))).collect(),
            pointers,
            fill: 0,
        }
    }

    pub fn knobs(&self, needs: &Needs) -> Vec<Knob> {
        let tested = self.pointers.iter().filter(|offset| needs.words.contains(offset));
        let mut knobs: Vec<Knob> = tested.map(|&offset| Knob::Pointer(offset)).collect();
        knobs.extend(self.words.keys().map(|&offset| Knob::Word(offset)));
        knobs.extend((self.words.len() > 1).then_some(Knob::AllWords));
        // Locks and counters start at 0.
        knobs.extend((needs.reads_global && !needs.shares_global).then_some(Knob::Fill));
        knobs
    }

    pub fn with(&self, knob: Knob, value: u32) -> Inputs {
        let mut inputs = self.clone();
        match knob {
            Knob::Word(offset) => _ = inputs.words.insert(offset, value),
            Knob::AllWords => {
                inputs.words.values_mut().filter(|word| **word != 0).for_each(|word| *word = value)
            }
            Knob::Pointer(offset) => _ = inputs.pointers.remove(&offset),
            Knob::Fill => inputs.fill = value,
        }
        inputs
    }

    pub fn arguments(&self, kernel: &Attributes, bytes: u64) -> Vec<Argument> {
        let contents = match self.fill {
            0 => Contents::Zeros { bytes },
            word => Contents::Fill { value: Value::i32(word as i32), bytes },
        };
        let argument = |Parameter { offset, size }| {
            let range = offset..offset.saturating_add(size);
            let number = |bits: u64| Argument::Value(Value { kind: ValueKind::Signed(size as u8), bits });
            let word = |at: u32| u64::from(self.words.get(&at).copied().unwrap_or(0));
            match size {
                8 if self.pointers.contains(&offset) => Argument::Buffer(contents.clone(), Vec::new()),
                8 => number(word(offset + 4) << 32 | word(offset)),
                1 | 2 | 4 => number(word(offset & !3) & u64::MAX >> (64 - 8 * size)),
                _ => {
                    let buffers = self
                        .pointers
                        .range(range.clone())
                        .map(|&at| (at, Argument::Buffer(contents.clone(), Vec::new())));
                    let numbers = self
                        .words
                        .range(range.clone())
                        .filter(|&(at, &word)| word != 0 && at + 4 <= range.end);
                    let numbers = numbers.map(|(&at, &word)| (at, Argument::Value(Value::i32(word as i32))));
                    let fields: BTreeMap<u32, Argument> = buffers.chain(numbers).collect();
                    let field = |(at, argument): (u32, Argument)| Field {
                        offset: Some((at - offset).into()),
                        argument,
                    };
                    Argument::Struct(fields.into_iter().map(field).collect())
                }
            }
        };
        let all = parameters(kernel, self.words.keys().chain(&self.pointers).copied());
        let mut arguments: Vec<_> = all.into_iter().map(argument).collect();
        impose_seen(&mut arguments, kernel);
        arguments
    }
}
