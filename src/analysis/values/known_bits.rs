//! Words of which only some bits are certain.

use crate::ir::{Domain, Prim};

/// `word` is one possible value; its bits in `certain` are the same in every possible value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KnownBits {
    pub word: u32,
    pub certain: u32,
}

impl KnownBits {
    pub const UNKNOWN: KnownBits = KnownBits::guess(0);

    pub const fn exact(word: u32) -> KnownBits {
        KnownBits { word, certain: u32::MAX }
    }

    pub const fn guess(word: u32) -> KnownBits {
        KnownBits { word, certain: 0 }
    }

    pub fn is_exact(self) -> bool {
        self.certain == u32::MAX
    }

    /// As a predicate, of which only the lowest bit counts.
    pub fn truth(self) -> Option<bool> {
        (self.certain & 1 != 0).then_some(self.word & 1 != 0)
    }

    /// Either `self`, which stays the example, or `other`.
    pub fn or_else(self, other: KnownBits) -> KnownBits {
        KnownBits { word: self.word, certain: self.certain & other.certain & !(self.word ^ other.word) }
    }

    /// `self + factor * term`, of which the bits below any doubt are certain.
    pub fn plus(self, factor: u32, term: KnownBits) -> KnownBits {
        let scaled = factor.trailing_zeros() + term.certain.trailing_ones();
        let certain = !u32::MAX.unbounded_shl(scaled.min(self.certain.trailing_ones()));
        KnownBits { word: self.word.wrapping_add(factor.wrapping_mul(term.word)), certain }
    }
}

impl Domain for KnownBits {
    fn constant(word: u32) -> KnownBits {
        KnownBits::exact(word)
    }

    fn sum(constant: u32, terms: impl Iterator<Item = (KnownBits, u32)>) -> KnownBits {
        terms.fold(KnownBits::exact(constant), |total, (term, factor)| total.plus(factor, term))
    }

    #[inline(always)]
    fn apply(prim: Prim, operands: &[KnownBits]) -> KnownBits {
        let mut words = [0; 8];
        words.iter_mut().zip(operands).for_each(|(word, operand)| *word = operand.word);
        let word = prim.eval(&words[..operands.len().min(8)]);
        let certain = match (prim, operands) {
            _ if operands.iter().all(|operand| operand.is_exact()) => u32::MAX,
            (Prim::And, [a, b]) => a.certain & b.certain | a.certain & !a.word | b.certain & !b.word,
            (Prim::Or, [a, b]) => a.certain & b.certain | a.certain & a.word | b.certain & b.word,
            (Prim::Xor, [a, b]) => a.certain & b.certain,
            (Prim::Shl | Prim::Shr(_), [a, by]) if by.is_exact() => !prim.eval(&[!a.certain, by.word]),
            (Prim::Permute, [a, b, by]) if by.is_exact() => prim.eval(&[a.certain, b.certain, by.word]),
            (Prim::Select, [condition, yes, no]) => match condition.truth() {
                Some(true) => yes.certain,
                Some(false) if condition.word == 0 => no.certain,
                _ => yes.or_else(*no).certain,
            },
            (Prim::Eq, [a, b]) if a.certain & b.certain & (a.word ^ b.word) != 0 => u32::MAX,
            _ if prim.is_comparison() => !1,
            _ => 0,
        };
        KnownBits { word, certain }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::ir::Sign;

    proptest! {
        #[test]
        fn certain_bits_hold_whatever_the_others_are(words: [u32; 2], certain: [u32; 2], noise: [u32; 2], by in 0u32..40) {
            let bits = [0, 1].map(|index| KnownBits { word: words[index], certain: certain[index] });
            let other = [0, 1].map(|index| words[index] ^ noise[index] & !certain[index]);
            let pairs = [Prim::And, Prim::Or, Prim::Xor, Prim::Eq, Prim::Add].map(|prim| (KnownBits::apply(prim, &bits), prim.eval(&other)));
            let shifts = [Prim::Shl, Prim::Shr(Sign::Signed), Prim::Shr(Sign::Unsigned)]
                .map(|prim| (KnownBits::apply(prim, &[bits[0], KnownBits::exact(by)]), prim.eval(&[other[0], by])));
            let factor = 3u32.unbounded_shl(by);
            let sum = (bits[0].plus(factor, bits[1]), other[0].wrapping_add(factor.wrapping_mul(other[1])));
            for (claimed, actual) in pairs.into_iter().chain(shifts).chain([sum]) {
                prop_assert_eq!((claimed.word ^ actual) & claimed.certain, 0);
            }
        }
    }
}
