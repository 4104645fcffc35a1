//! Builds expressions over words, and 64-bit arithmetic out of them.

use crate::frontend::ptx::syntax::{Class, Type};
use crate::ir::Expr::{self, Const};
use crate::ir::{Prim, Sign};

/// Low word first.
pub type Words = Vec<Expr>;

/// That many low bits set.
pub fn low_bits(count: Expr) -> Expr {
    Const(1).shift_left(count) - 1
}

pub fn extend(word: Expr, from: Type) -> Expr {
    match from.class {
        Class::Predicate => word,
        _ => word.field(from.sign(), 0, from.bits),
    }
}

pub fn extend_bits(word: Expr, bits: Expr, sign: Sign) -> Expr {
    match sign {
        Sign::Unsigned => word & low_bits(bits),
        Sign::Signed => {
            let spare = Const(32) - bits;
            word.shift_left(spare.clone()).shift_right(sign, spare)
        }
    }
}

/// Joins zero-extended parts of that many bits; whole words stay as they are.
pub fn pack(parts: Words, bits: u32) -> Words {
    let join = |word: &[Expr]| {
        (0..).zip(word).fold(Const(0), |sum, (index, part)| sum | part.clone().shift_left(index * bits))
    };
    parts.chunks((32 / bits).max(1) as usize).map(join).collect()
}

/// The value of type `of` that starts at a bit of `words`.
pub fn field(words: &[Expr], bit: u32, of: Type) -> Option<Words> {
    let mut field = words.get(bit as usize / 32..)?.get(..of.words())?.to_vec();
    field[0] = extend(field[0].clone().shift_right(Sign::Unsigned, bit % 32), of);
    Some(field)
}

pub fn equal(a: &[Expr], b: &[Expr]) -> Expr {
    let words = a.iter().zip(b).map(|(a, b)| a.clone().equals(b.clone()));
    words.reduce(Expr::both).unwrap_or(Expr::TRUE)
}

pub fn less(a: &[Expr], b: &[Expr], sign: Sign) -> Expr {
    let (Some((top_a, rest_a)), Some((top_b, rest_b))) = (a.split_last(), b.split_last()) else {
        return Expr::FALSE;
    };
    let on_a_tie = top_a.clone().equals(top_b.clone()).both(less(rest_a, rest_b, Sign::Unsigned));
    top_a.clone().less(sign, top_b.clone()).either(on_a_tie)
}

pub fn select_words(condition: &Expr, then: &[Expr], otherwise: &[Expr]) -> Words {
    then.iter().zip(otherwise).map(|(a, b)| Expr::select(condition.clone(), a.clone(), b.clone())).collect()
}

/// 64 bits. The low word of a sum, product or left shift depends only on low words, so these serve
/// narrower types too.
#[derive(Clone)]
pub struct Wide {
    pub low: Expr,
    pub high: Expr,
}

impl Wide {
    pub fn of(words: Words) -> Wide {
        let mut words = words.into_iter();
        Wide { low: words.next().unwrap_or(Const(0)), high: words.next().unwrap_or(Const(0)) }
    }

    pub fn constant(bits: u64) -> Wide {
        Wide { low: Const(bits as u32), high: Const((bits >> 32) as u32) }
    }

    pub fn extended(word: Expr, sign: Sign) -> Wide {
        Wide { low: word.clone(), high: word.extension(sign) }
    }

    pub fn product(a: Expr, b: Expr, sign: Sign) -> Wide {
        Wide { low: (a.clone() * b.clone()), high: Expr::binary(Prim::MulHigh(sign), a, b) }
    }

    pub fn words(self) -> Words {
        vec![self.low, self.high]
    }

    pub fn add(self, other: Wide) -> Wide {
        let carry = match other.low {
            Const(0) => Const(0),
            _ => Expr::binary(Prim::Carry, self.low.clone(), other.low.clone()),
        };
        Wide { low: (self.low + other.low), high: ((self.high + other.high) + carry) }
    }

    pub fn sub(self, other: Wide) -> Wide {
        let borrow = self.low.clone().less(Sign::Unsigned, other.low.clone());
        Wide { low: (self.low - other.low), high: ((self.high - other.high) - borrow) }
    }

    pub fn mul(self, other: Wide) -> Wide {
        let Wide { low, high } = Wide::product(self.low.clone(), other.low.clone(), Sign::Unsigned);
        let cross = (self.low * other.high) + (self.high * other.low);
        Wide { low, high: (high + cross) }
    }

    /// The upper 64 bits of the 128-bit product.
    pub fn mul_high(self, other: Wide, sign: Sign) -> Wide {
        let product = |a: &Expr, b: &Expr| Wide::product(a.clone(), b.clone(), Sign::Unsigned);
        let (left, right) = (product(&self.low, &other.high), product(&self.high, &other.low));
        let carry = Expr::fold(Prim::Carry, [product(&self.low, &other.low).high, left.low, right.low]);
        let terms = [left.high, right.high, carry].map(|word| Wide::extended(word, Sign::Unsigned));
        let unsigned = terms.into_iter().fold(product(&self.high, &other.high), Wide::add);
        if sign == Sign::Unsigned {
            return unsigned;
        }
        let if_negative = |tested: &Wide, value: &Wide| {
            let mask = tested.high.clone().shift_right(sign, 31);
            Wide { low: (value.low.clone() & mask.clone()), high: (value.high.clone() & mask) }
        };
        unsigned.sub(if_negative(&self, &other)).sub(if_negative(&other, &self))
    }

    pub fn shl(self, count: Expr) -> Wide {
        let (back, beyond) = ((Const(32) - count.clone()), (count.clone() - 32));
        let crossing = Expr::select(
            count.clone().less(Sign::Unsigned, 32),
            self.low.clone().shift_right(Sign::Unsigned, back),
            self.low.clone().shift_left(beyond),
        );
        Wide { low: self.low.shift_left(count.clone()), high: (self.high.shift_left(count) | crossing) }
    }

    pub fn shr(self, count: Expr, sign: Sign) -> Wide {
        let crossing = self.high.clone().shift_left(Const(32) - count.clone());
        let low = Expr::select(
            count.clone().less(Sign::Unsigned, 32),
            self.low.shift_right(Sign::Unsigned, count.clone()) | crossing,
            self.high.clone().shift_right(sign, count.clone() - 32),
        );
        Wide { low, high: self.high.shift_right(sign, count) }
    }
}
