//! Builds expressions, folding what is constant so that they come out minimal.

use std::ops::{Add, BitAnd, BitOr, BitXor, Mul, Not, Sub};

use smallvec::SmallVec;

use super::{Expr, Prim, Sign};

impl From<u32> for Expr {
    fn from(value: u32) -> Expr {
        Expr::Const(value)
    }
}

impl Expr {
    pub const ZERO: Expr = Expr::Const(0);

    pub fn constant(&self) -> Option<u32> {
        if let Expr::Const(value) = self { Some(*value) } else { None }
    }

    /// Like `apply`, but a constant if all the arguments are.
    pub fn fold(prim: Prim, arguments: impl Into<Box<[Expr]>>) -> Expr {
        let arguments = arguments.into();
        match arguments.iter().map(Expr::constant).collect::<Option<SmallVec<[u32; 6]>>>() {
            Some(values) => Expr::Const(prim.eval(&values)),
            None => Expr::Apply(prim, arguments),
        }
    }

    /// `prim` of two words, without identities. A constant goes last where the order is free.
    pub fn binary(prim: Prim, a: Expr, b: Expr) -> Expr {
        use Prim::{Add, And, Eq, Less, Mul, MulHigh, Or, Shl, Shr, Sub, Xor};
        match (prim, a.constant(), b.constant()) {
            (_, Some(a), Some(b)) => Expr::Const(prim.eval(&[a, b])),
            (Add | Mul | MulHigh(_) | And | Or | Xor | Eq, Some(_), None) => Expr::binary(prim, b, a),
            (Add | Sub | Or | Xor | Shl | Shr(_), _, Some(0))
            | (Mul, _, Some(1))
            | (And, _, Some(u32::MAX)) => a,
            (Mul | MulHigh(_) | And | Less(Sign::Unsigned), _, Some(0))
            | (Shl | Shr(_), Some(0), _)
            | (MulHigh(Sign::Unsigned), _, Some(1))
            | (Shl | Shr(Sign::Unsigned), _, Some(32..)) => Expr::ZERO,
            (Or, _, Some(u32::MAX)) => b,
            (Sub, _, Some(value)) => Expr::binary(Add, a, value.wrapping_neg().into()),
            (Add | Xor, _, Some(outer)) => match a {
                Expr::Apply(inner, arguments) if inner == prim && arguments[1].constant().is_some() => {
                    let merged = Expr::binary(prim, arguments[1].clone(), outer.into());
                    Expr::binary(prim, arguments[0].clone(), merged)
                }
                a => Expr::apply(prim, [a, b]),
            },
            _ => Expr::apply(prim, [a, b]),
        }
    }

    pub fn select(condition: Expr, then: Expr, otherwise: Expr) -> Expr {
        match condition.constant() {
            Some(0) => otherwise,
            Some(_) => then,
            None if then == otherwise => then,
            None => Expr::apply(Prim::Select, [condition, then, otherwise]),
        }
    }

    pub fn shift_left(self, count: impl Into<Expr>) -> Expr {
        Expr::binary(Prim::Shl, self, count.into())
    }

    pub fn shift_right(self, sign: Sign, count: impl Into<Expr>) -> Expr {
        Expr::binary(Prim::Shr(sign), self, count.into())
    }

    pub fn equals(self, other: impl Into<Expr>) -> Expr {
        Expr::binary(Prim::Eq, self, other.into())
    }

    pub fn less(self, sign: Sign, other: impl Into<Expr>) -> Expr {
        Expr::binary(Prim::Less(sign), self, other.into())
    }

    /// The opposite of a predicate.
    pub fn negated(self) -> Expr {
        self ^ 1
    }

    /// `And` of predicates.
    pub fn both(self, other: Expr) -> Expr {
        match (self, other) {
            (Expr::Const(1), only) | (only, Expr::Const(1)) => only,
            (a, b) => a & b,
        }
    }

    /// `Or` of predicates.
    pub fn either(self, other: Expr) -> Expr {
        if self == Expr::TRUE || other == Expr::TRUE { Expr::TRUE } else { self | other }
    }

    /// The `length` bits from bit `start`, extended to a word.
    pub fn field(self, sign: Sign, start: u32, length: u32) -> Expr {
        match sign {
            _ if length == 0 => Expr::ZERO,
            _ if start + length >= 32 => self.shift_right(sign, start),
            Sign::Unsigned => self.shift_right(sign, start) & ((1 << length) - 1),
            Sign::Signed => self.shift_left(32 - start - length).shift_right(sign, 32 - length),
        }
    }

    /// The high word of this value, extended to 64 bits.
    pub fn extension(self, sign: Sign) -> Expr {
        if sign == Sign::Signed { self.shift_right(sign, 31) } else { Expr::ZERO }
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $prim:ident),*) => {$(
        impl<T: Into<Expr>> $name<T> for Expr {
            type Output = Expr;
            fn $method(self, other: T) -> Expr {
                Expr::binary(Prim::$prim, self, other.into())
            }
        }
    )*};
}
operators!(Add add Add, Sub sub Sub, Mul mul Mul, BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor);

/// Flips all 32 bits; see [`Expr::negated`] for predicates.
impl Not for Expr {
    type Output = Expr;
    fn not(self) -> Expr {
        self ^ u32::MAX
    }
}
