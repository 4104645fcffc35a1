//! A word in each lane, and the registers that hold such values.

use super::Lanes;
use crate::ir::{Prim, Reg, Sign, WARP_SIZE};

const LOW_HALF: u32 = 0xffff;

#[derive(Clone, Copy)]
pub struct Value {
    pub words: [u32; WARP_SIZE],
    /// The lanes whose word could be anything.
    pub unknown: Lanes,
    /// Those of them whose low half is known all the same. Compilers keep a `bool` there, under stale data.
    pub low_known: Lanes,
}

impl Value {
    pub const ZERO: Value = Value::splat(0);
    pub const UNKNOWN: Value = Value { unknown: Lanes::ALL, ..Value::ZERO };

    pub const fn splat(word: u32) -> Value {
        Value { words: [word; WARP_SIZE], unknown: Lanes::NONE, low_known: Lanes::NONE }
    }

    #[inline]
    pub fn from_fn(word: impl FnMut(usize) -> u32) -> Value {
        Value { words: std::array::from_fn(word), unknown: Lanes::NONE, low_known: Lanes::NONE }
    }

    pub fn get(&self, lane: usize) -> Option<u32> {
        (!self.unknown.has(lane)).then_some(self.words[lane])
    }

    pub fn set(&mut self, lane: usize, word: Option<u32>) {
        self.words[lane] = word.unwrap_or(0);
        self.low_known -= Lanes::only(lane);
        self.unknown = (self.unknown - Lanes::only(lane)) | Lanes(u32::from(word.is_none()) << lane);
    }

    /// The lanes known not to be 0.
    pub fn truths(&self) -> Lanes {
        Lanes::matching(|lane| self.words[lane] != 0) - self.unknown
    }

    /// The lanes that may hold another word than `lane` does.
    pub fn unlike(&self, lane: usize) -> Lanes {
        match self.get(lane) {
            Some(word) => Lanes::matching(|other| self.words[other] != word) | self.unknown,
            None => Lanes::ALL - Lanes::only(lane),
        }
    }

    /// Takes the words of `lanes` from `other`.
    #[inline]
    pub fn merge(&mut self, other: &Value, lanes: Lanes) {
        if lanes == Lanes::ALL {
            self.words = other.words;
        } else {
            for (lane, (word, &new)) in self.words.iter_mut().zip(&other.words).enumerate() {
                *word ^= (*word ^ new) & u32::from(lanes.has(lane)).wrapping_neg();
            }
        }
        self.unknown = (self.unknown - lanes) | (other.unknown & lanes);
        self.low_known = (self.low_known - lanes) | (other.low_known & lanes);
    }

    /// Applies `prim` to this and `other` in all lanes.
    #[inline(always)]
    pub fn combine(&mut self, prim: Prim, other: impl Fn(usize) -> u32, unknown: Lanes) {
        use Sign::{Signed, Unsigned};
        let mut lost = self.unknown | unknown;
        if prim == Prim::And && !lost.is_empty() {
            lost -=
                Lanes::matching(|lane| self.get(lane) == Some(0) || other(lane) == 0 && !unknown.has(lane));
            lost -= (self.low_known - unknown) & Lanes::matching(|lane| other(lane) <= LOW_HALF);
        }
        (self.unknown, self.low_known) = (lost, Lanes::NONE);
        // Each arm names its primitive again, so that the compiler can vectorise it.
        macro_rules! each {
            ($prim:expr) => {
                for (lane, word) in self.words.iter_mut().enumerate() {
                    *word = $prim.eval(&[*word, other(lane)]);
                }
            };
        }
        match prim {
            Prim::Add => each!(Prim::Add),
            Prim::Sub => each!(Prim::Sub),
            Prim::Mul => each!(Prim::Mul),
            Prim::MulHigh(Unsigned) => each!(Prim::MulHigh(Unsigned)),
            Prim::And => each!(Prim::And),
            Prim::Or => each!(Prim::Or),
            Prim::Xor => each!(Prim::Xor),
            Prim::Shl => each!(Prim::Shl),
            Prim::Shr(Signed) => each!(Prim::Shr(Signed)),
            Prim::Shr(Unsigned) => each!(Prim::Shr(Unsigned)),
            Prim::Eq => each!(Prim::Eq),
            Prim::Less(Signed) => each!(Prim::Less(Signed)),
            Prim::Less(Unsigned) => each!(Prim::Less(Unsigned)),
            _ => each!(prim),
        }
    }

    /// The bytes of `high:low` that `selector` picks, known wherever those bytes are.
    pub fn permuted(low: &Value, high: &Value, selector: u32) -> Value {
        let unknown_in = |nibbles: std::ops::Range<u32>| -> Lanes {
            let byte = |byte: u32| {
                let source = if byte < 4 { low } else { high };
                if byte % 4 < 2 { source.unknown - source.low_known } else { source.unknown }
            };
            nibbles.map(|nibble| byte(selector >> (4 * nibble) & 7)).collect()
        };
        let words =
            std::array::from_fn(|lane| Prim::Permute.eval(&[low.words[lane], high.words[lane], selector]));
        Value { words, unknown: unknown_in(0..4), low_known: unknown_in(2..4) - unknown_in(0..2) }
    }

    /// The lanes in which `earlier` knew a word that this does not hold.
    fn departures(&self, earlier: &Value) -> Lanes {
        let differ = |mask: u32| Lanes::matching(|lane| (self.words[lane] ^ earlier.words[lane]) & mask != 0);
        let halves = match earlier.low_known {
            Lanes::NONE => Lanes::NONE,
            known => (differ(LOW_HALF) | (self.unknown - self.low_known)) & known,
        };
        ((differ(u32::MAX) | self.unknown) - earlier.unknown) | halves
    }
}

/// One file for each kind of register. A register never written holds 0.
#[derive(Clone, Default)]
pub struct Registers([Vec<Value>; 5]);

fn slot(reg: Reg) -> (usize, usize) {
    match reg {
        Reg::General(index) => (0, index as usize),
        Reg::Predicate(index) => (1, index as usize),
        Reg::Uniform(index) => (2, index.into()),
        Reg::UniformPredicate(index) => (3, index.into()),
        Reg::Flag(flag) => (4, flag as usize),
    }
}

impl Registers {
    #[inline]
    pub fn read(&self, reg: Reg) -> &Value {
        let (file, index) = slot(reg);
        self.0[file].get(index).unwrap_or(&Value::ZERO)
    }

    /// A uniform register takes the word of the first of `lanes`, for the whole warp.
    pub fn write(&mut self, reg: Reg, value: &Value, lanes: Lanes) {
        let (file, index) = slot(reg);
        let file = &mut self.0[file];
        if file.len() <= index {
            file.resize(index + 1, Value::ZERO);
        }
        match reg {
            _ if lanes.is_empty() => {}
            Reg::Uniform(_) | Reg::UniformPredicate(_) => {
                let (lane, all_if) = (lanes.first(), |holds| if holds { Lanes::ALL } else { Lanes::NONE });
                let (unknown, low_known) =
                    (all_if(value.unknown.has(lane)), all_if(value.low_known.has(lane)));
                file[index] = Value { unknown, low_known, ..Value::splat(value.words[lane]) };
            }
            _ => file[index].merge(value, lanes),
        }
    }

    /// How many words that `earlier` knew are no longer so.
    pub fn departures(&self, earlier: &Registers) -> usize {
        let count = |(now, then): (&Vec<Value>, &Vec<Value>)| {
            let at = |file: &[Value], index| *file.get(index).unwrap_or(&Value::ZERO);
            (0..now.len().max(then.len()))
                .map(|index| at(now, index).departures(&at(then, index)).count())
                .sum::<u32>()
        };
        self.0.iter().zip(&earlier.0).map(count).sum::<u32>() as usize
    }

    /// Forgets every word on which the two do not agree.
    pub fn widen(&mut self, earlier: &Registers) {
        for (now, then) in self.0.iter_mut().zip(&earlier.0) {
            now.resize(now.len().max(then.len()), Value::ZERO);
            for (index, value) in now.iter_mut().enumerate() {
                let then = then.get(index).unwrap_or(&Value::ZERO);
                let departures = value.departures(then);
                value.unknown |= departures | then.unknown;
                value.low_known = (value.low_known & then.low_known) - departures;
            }
        }
    }
}
