//! What an expression can be evaluated to: a word, or whatever stands for several.

use super::Prim;

pub trait Domain: Sized {
    fn constant(word: u32) -> Self;

    fn apply(prim: Prim, operands: &[Self]) -> Self;

    /// `constant` plus each term times its factor.
    fn sum(constant: u32, terms: impl Iterator<Item = (Self, u32)>) -> Self {
        terms.fold(Self::constant(constant), |total, (term, factor)| {
            Self::apply(Prim::Add, &[total, Self::apply(Prim::Mul, &[term, Self::constant(factor)])])
        })
    }
}

impl Domain for u32 {
    fn constant(word: u32) -> u32 {
        word
    }

    fn apply(prim: Prim, operands: &[u32]) -> u32 {
        prim.eval(operands)
    }
}
