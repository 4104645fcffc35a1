//! The primitive operations on words, each defined once.

use super::{Float, Format, Half, Relation};

/// Arguments are `a`, `b`, `c` in order. Comparisons give 0 or 1, so `And`, `Or` and `Xor` serve
/// predicates too; a predicate is negated by `Xor` with 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Prim {
    Add,
    Sub,
    Mul,
    MulHigh(Sign),
    /// What `a + b + c` carries out of 32 bits: 0, 1 or 2.
    Carry,
    Div(Sign),
    Rem(Sign),
    /// One word of the quotient of two 64-bit values, each in two arguments.
    WideDiv(Sign, Half),
    Min(Sign),
    Max(Sign),
    And,
    Or,
    Xor,
    /// Shifts by 32 or more shift everything out.
    Shl,
    Shr(Sign),
    Eq,
    Less(Sign),
    /// `b` if `a` is not 0, else `c`.
    Select,
    PopCount,
    /// The position of the highest set bit, or all ones for 0.
    HighestBit,
    ReverseBits,
    /// The bytes of `b:a` that the four nibbles of `c` pick.
    Permute,
    Float(Float),
    FloatCompare(Format, Relation),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sign {
    Unsigned,
    Signed,
}

impl Prim {
    /// The result for `arguments`; missing ones count as 0.
    #[inline(always)]
    pub fn eval(self, arguments: &[u32]) -> u32 {
        use Sign::{Signed, Unsigned};
        let argument = |index: usize| arguments.get(index).copied().unwrap_or(0);
        let (a, b, c) = (argument(0), argument(1), argument(2));
        let (signed_a, signed_b) = (a as i32, b as i32);
        match self {
            Prim::Add => a.wrapping_add(b),
            Prim::Sub => a.wrapping_sub(b),
            Prim::Mul => a.wrapping_mul(b),
            Prim::MulHigh(Unsigned) => ((u64::from(a) * u64::from(b)) >> 32) as u32,
            Prim::MulHigh(Signed) => ((i64::from(signed_a) * i64::from(signed_b)) >> 32) as u32,
            Prim::Carry => ((u64::from(a) + u64::from(b) + u64::from(c)) >> 32) as u32,
            Prim::Div(_) | Prim::Rem(_) if b == 0 => u32::MAX,
            Prim::Div(Unsigned) => a / b,
            Prim::Div(Signed) => signed_a.wrapping_div(signed_b) as u32,
            Prim::Rem(Unsigned) => a % b,
            Prim::Rem(Signed) => signed_a.wrapping_rem(signed_b) as u32,
            Prim::WideDiv(sign, half) => wide_quotient(sign, half, [a, b, c, argument(3)]),
            Prim::Min(Unsigned) => a.min(b),
            Prim::Min(Signed) => signed_a.min(signed_b) as u32,
            Prim::Max(Unsigned) => a.max(b),
            Prim::Max(Signed) => signed_a.max(signed_b) as u32,
            Prim::And => a & b,
            Prim::Or => a | b,
            Prim::Xor => a ^ b,
            Prim::Shl => a.checked_shl(b).unwrap_or(0),
            Prim::Shr(Unsigned) => a.checked_shr(b).unwrap_or(0),
            Prim::Shr(Signed) => (signed_a >> b.min(31)) as u32,
            Prim::Eq => u32::from(a == b),
            Prim::Less(Unsigned) => u32::from(a < b),
            Prim::Less(Signed) => u32::from(signed_a < signed_b),
            Prim::Select => {
                if a != 0 {
                    b
                } else {
                    c
                }
            }
            Prim::PopCount => a.count_ones(),
            Prim::HighestBit => a.checked_ilog2().unwrap_or(u32::MAX),
            Prim::ReverseBits => a.reverse_bits(),
            Prim::Permute => permute(a, b, c),
            Prim::Float(float) => float.eval(arguments),
            Prim::FloatCompare(format, relation) => u32::from(relation.holds(format, arguments)),
        }
    }

    /// Whether the result is a verdict on the arguments: 0 or 1.
    pub fn is_comparison(self) -> bool {
        matches!(self, Prim::Eq | Prim::Less(_) | Prim::FloatCompare(..))
    }
}

fn wide_quotient(sign: Sign, half: Half, words: [u32; 4]) -> u32 {
    let [a, b] = [0, 2].map(|at| u64::from(words[at + 1]) << 32 | u64::from(words[at]));
    let quotient = match sign {
        _ if b == 0 => u64::MAX,
        Sign::Unsigned => a / b,
        Sign::Signed => (a as i64).wrapping_div(b as i64) as u64,
    };
    (quotient >> if half == Half::High { 32 } else { 0 }) as u32
}

fn permute(low: u32, high: u32, selector: u32) -> u32 {
    let bytes = (u64::from(high) << 32 | u64::from(low)).to_le_bytes();
    u32::from_le_bytes(std::array::from_fn(|position| {
        let nibble = selector >> (4 * position);
        let byte = bytes[nibble as usize & 7];
        // The top bit of a nibble asks for the byte's sign instead.
        if nibble & 8 == 0 { byte } else { ((byte as i8) >> 7) as u8 }
    }))
}
