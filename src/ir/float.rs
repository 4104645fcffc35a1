//! Floating-point primitives.
//!
//! A double is two arguments, low word first; a 16-bit value is the low half of one.

use super::real::Real;
use super::{Format, Half, Rounding, Sign};

/// The approximate functions of the hardware are computed exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FloatOp {
    Add,
    Mul,
    Fma,
    Div,
    Min,
    Max,
    Reciprocal,
    ReciprocalSqrt,
    Sqrt,
    Exp2,
    Log2,
    Sin,
    Cos,
    Tanh,
    /// To a whole number of the same format.
    Round,
    /// Clamps to 0..=1.
    Saturate,
    /// From the named format.
    Convert(Format),
    /// To an integer of so many bits, saturating.
    ToInteger(Sign, u8),
    /// From a 64-bit integer in two arguments.
    FromInteger(Sign),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Float {
    pub op: FloatOp,
    pub format: Format,
    pub rounding: Rounding,
    /// Whether subnormal numbers count as zero. Of a conversion between two formats, only singles do.
    pub flush: bool,
    /// Which word of a 64-bit result is meant.
    pub half: Half,
}

/// The set of outcomes for which a comparison holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Relation(u8);

impl Relation {
    pub const UNORDERED: Relation = Relation(8);

    /// Reads `lt`, `neu`, `nan` and the rest, in either case.
    pub fn parse(name: &str) -> Option<Relation> {
        // The position is the set: 1 less, 2 equal, 4 greater, 8 unordered.
        const NAMES: [&str; 16] = [
            "F", "LT", "EQ", "LE", "GT", "NE", "GE", "NUM", "NAN", "LTU", "EQU", "LEU", "GTU", "NEU", "GEU",
            "T",
        ];
        NAMES.iter().position(|known| known.eq_ignore_ascii_case(name)).map(|set| Relation(set as u8))
    }

    /// Whether it holds for less, equal and greater.
    pub fn ordered(self) -> [bool; 3] {
        [1, 2, 4].map(|bit| self.0 & bit != 0)
    }

    pub(super) fn holds(self, format: Format, arguments: &[u32]) -> bool {
        let [a, b] = [0, 1].map(|index| format.decode(argument(format, arguments, index)));
        let order = a.partial_cmp(&b);
        self.0 & order.map_or(8, |order| 1 << (order as i8 + 1)) != 0
    }
}

/// The bits of one of the floats in `words`.
fn argument(format: Format, words: &[u32], index: usize) -> u64 {
    let word = |at: usize| u64::from(words.get(at).copied().unwrap_or(0));
    if format == Format::F64 { word(2 * index + 1) << 32 | word(2 * index) } else { word(index) }
}

impl Float {
    /// Rounds to nearest, keeps subnormals and gives the low word.
    pub fn new(op: FloatOp, format: Format) -> Float {
        Float { op, format, rounding: Rounding::Nearest, flush: false, half: Half::Low }
    }

    pub(super) fn eval(self, words: &[u32]) -> u32 {
        let bits = self.on_the_host(words).unwrap_or_else(|| self.in_software(words));
        if self.half == Half::High { (bits >> 32) as u32 } else { bits as u32 }
    }

    /// Ordinary arithmetic on ordinary numbers, which any processor rounds the same way.
    fn on_the_host(self, words: &[u32]) -> Option<u64> {
        macro_rules! compute {
            ($float:ty) => {{
                let [a, b, c] =
                    [0, 1, 2].map(|index| <$float>::from_bits(argument(self.format, words, index) as _));
                let result = match self.op {
                    FloatOp::Add => a + b,
                    FloatOp::Mul => a * b,
                    FloatOp::Fma => a.mul_add(b, c),
                    _ => return None,
                };
                let is_ordinary = result == 0.0 || result.abs() > <$float>::MIN_POSITIVE;
                (is_ordinary && !(self.flush && [a, b, c].iter().any(|it| it.is_subnormal())))
                    .then(|| result.to_bits().into())
            }};
        }
        match (self.format, self.rounding) {
            (Format::F32, Rounding::Nearest) => compute!(f32),
            (Format::F64, Rounding::Nearest) => compute!(f64),
            _ => None,
        }
    }

    #[inline(never)]
    fn in_software(self, words: &[u32]) -> u64 {
        let source = if let FloatOp::Convert(from) = self.op { from } else { self.format };
        let flushes = |format| self.flush && (format == Format::F32 || source == self.format);
        let read = |index| {
            let bits = argument(source, words, index);
            let is_flushed = flushes(source) && bits & source.infinity() == 0;
            source.decode(if is_flushed { bits & source.sign_bit() } else { bits })
        };
        let round = |real: Real| {
            let bits = real.round(self.format, self.rounding);
            let is_flushed = flushes(self.format) && real.is_tiny(self.format, self.rounding);
            if is_flushed { bits & self.format.sign_bit() } else { bits }
        };
        match self.op {
            FloatOp::ToInteger(sign, bits) => self.to_integer(read(0), sign, bits),
            FloatOp::FromInteger(sign) => {
                let raw = argument(Format::F64, words, 0);
                round(Real::from(if sign == Sign::Signed { i128::from(raw as i64) } else { raw.into() }))
            }
            _ => self.exact(read).map_or_else(
                || {
                    let value = self.as_double(read);
                    Real::of(value).map_or_else(|| self.format.encode(value), round)
                },
                round,
            ),
        }
    }

    /// The finite result of an operation that must be rounded only once.
    fn exact(self, read: impl Fn(usize) -> f64) -> Option<Real> {
        let real = |index| Real::of(read(index));
        match self.op {
            FloatOp::Add => Some(real(0)?.plus(real(1)?, self.rounding)),
            FloatOp::Mul => Some(real(0)?.times(real(1)?)),
            FloatOp::Fma => Some(real(0)?.times(real(1)?).plus(real(2)?, self.rounding)),
            FloatOp::Div => real(0)?.over(real(1)?),
            FloatOp::Reciprocal => Real::from(1).over(real(0)?),
            FloatOp::Sqrt => real(0)?.square_root(),
            _ => None,
        }
    }

    /// The result of the other operations, and of those at infinities and NaN.
    fn as_double(self, read: impl Fn(usize) -> f64) -> f64 {
        let a = read(0);
        match self.op {
            FloatOp::Add => a + read(1),
            FloatOp::Mul => a * read(1),
            FloatOp::Fma => a.mul_add(read(1), read(2)),
            FloatOp::Div => a / read(1),
            FloatOp::Min => least(a, read(1)),
            FloatOp::Max => -least(-a, -read(1)),
            FloatOp::Reciprocal => a.recip(),
            FloatOp::ReciprocalSqrt => a.sqrt().recip(),
            FloatOp::Sqrt => a.sqrt(),
            FloatOp::Exp2 => a.exp2(),
            FloatOp::Log2 => a.log2(),
            FloatOp::Sin => a.sin(),
            FloatOp::Cos => a.cos(),
            FloatOp::Tanh => a.tanh(),
            FloatOp::Round => self.whole(a),
            FloatOp::Saturate if a > 0.0 => a.min(1.0),
            FloatOp::Saturate => 0.0,
            FloatOp::Convert(_) | FloatOp::ToInteger(..) | FloatOp::FromInteger(_) => a,
        }
    }

    fn whole(self, value: f64) -> f64 {
        match self.rounding {
            Rounding::Nearest => value.round_ties_even(),
            Rounding::Zero => value.trunc(),
            Rounding::Down => value.floor(),
            Rounding::Up => value.ceil(),
        }
    }

    fn to_integer(self, value: f64, sign: Sign, bits: u8) -> u64 {
        let top = 1i128 << (bits - 1);
        let (least, most) = if sign == Sign::Signed { (-top, top - 1) } else { (0, 2 * top - 1) };
        if value.is_nan() && (bits == 64 || self.format == Format::F64) {
            // Only the top bit is set.
            return (least + if sign == Sign::Signed { 0 } else { top }) as u64;
        }
        (self.whole(value) as i128).clamp(least, most) as u64
    }
}

/// NaN gives way to a number, and -0 is below 0.
fn least(a: f64, b: f64) -> f64 {
    if a == b && a.is_sign_negative() {
        a
    } else if a == b {
        b
    } else {
        a.min(b)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_computes_what_the_software_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut compared = 0;
        for _ in 0..200_000 {
            let edges = [
                0,
                1,
                1 << 31,
                0x0080_0000,
                0x0010_0000,
                0x3f80_0000,
                0xbf80_0000,
                0x7f80_0000,
                rng.u32(..),
                rng.u32(..),
            ];
            let words = [(); 6].map(|()| rng.choice(edges).unwrap());
            let op = rng.choice([FloatOp::Add, FloatOp::Mul, FloatOp::Fma]).unwrap();
            let float = Float {
                flush: rng.bool(),
                ..Float::new(op, rng.choice([Format::F32, Format::F64]).unwrap())
            };
            if let Some(bits) = float.on_the_host(&words) {
                assert_eq!(bits, float.in_software(&words), "{float:?} of {words:x?}");
                compared += 1;
            }
        }
        assert!(compared > 100_000);
    }
}
