//! Floating-point primitives.
//!
//! A double is two arguments, low word first; a 16-bit value is the low half of one.

use half::{bf16, f16};

use super::{Half, Sign};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    F16,
    BF16,
    F32,
    F64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rounding {
    Nearest,
    Zero,
    Down,
    Up,
}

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
    /// Whether subnormal singles count as zero.
    pub flush: bool,
    /// Which word of a 64-bit result is meant.
    pub half: Half,
}

/// The set of outcomes for which a comparison holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Relation(u8);

impl Relation {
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
        let order = format.argument(arguments, 0).partial_cmp(&format.argument(arguments, 1));
        self.0 & order.map_or(8, |order| 1 << (order as i8 + 1)) != 0
    }
}

impl Format {
    fn decode(self, bits: u64) -> f64 {
        match self {
            Format::F16 => f16::from_bits(bits as u16).to_f64(),
            Format::BF16 => bf16::from_bits(bits as u16).to_f64(),
            Format::F32 => f64::from(f32::from_bits(bits as u32)),
            Format::F64 => f64::from_bits(bits),
        }
    }

    /// The bits of the nearest value.
    pub fn encode(self, value: f64) -> u64 {
        match self {
            Format::F16 | Format::BF16 if value.is_nan() => 0x7fff,
            Format::F32 if value.is_nan() => 0x7fff_ffff,
            Format::F16 => f16::from_f64(value).to_bits().into(),
            Format::BF16 => bf16::from_f64(value).to_bits().into(),
            Format::F32 => (value as f32).to_bits().into(),
            Format::F64 => value.to_bits(),
        }
    }

    fn argument(self, words: &[u32], index: usize) -> f64 {
        let word = |at: usize| u64::from(words.get(at).copied().unwrap_or(0));
        self.decode(if self == Format::F64 {
            word(2 * index + 1) << 32 | word(2 * index)
        } else {
            word(index)
        })
    }
}

impl Float {
    /// Rounds to nearest, keeps subnormals and gives the low word.
    pub fn new(op: FloatOp, format: Format) -> Float {
        Float { op, format, rounding: Rounding::Nearest, flush: false, half: Half::Low }
    }

    #[inline(never)]
    pub(super) fn eval(self, words: &[u32]) -> u32 {
        let source = if let FloatOp::Convert(from) = self.op { from } else { self.format };
        let [a, b, c] = [0, 1, 2].map(|index| self.flushed(source, source.argument(words, index)));
        let bits = match self.op {
            FloatOp::ToInteger(sign, bits) => to_integer(self.whole(a), sign, bits),
            FloatOp::FromInteger(sign) => {
                let raw = Format::F64.argument(words, 0).to_bits();
                let exact = if sign == Sign::Signed { i128::from(raw as i64) } else { i128::from(raw) };
                self.round(exact as f64, (exact - exact as f64 as i128) as f64)
            }
            FloatOp::Add => self.round(a + b, sum_error(a, b)),
            FloatOp::Mul => self.round(a * b, a.mul_add(b, -(a * b))),
            FloatOp::Fma => {
                let value = a.mul_add(b, c);
                self.round(value, (a * b + c - value) + sum_error(a * b, c) + a.mul_add(b, -(a * b)))
            }
            FloatOp::Div => self.round(a / b, 0.0),
            FloatOp::Min => self.round(a.min(b), 0.0),
            FloatOp::Max => self.round(a.max(b), 0.0),
            FloatOp::Reciprocal => self.round(a.recip(), 0.0),
            FloatOp::ReciprocalSqrt => self.round(a.sqrt().recip(), 0.0),
            FloatOp::Sqrt => self.round(a.sqrt(), 0.0),
            FloatOp::Exp2 => self.round(a.exp2(), 0.0),
            FloatOp::Log2 => self.round(a.log2(), 0.0),
            FloatOp::Sin => self.round(a.sin(), 0.0),
            FloatOp::Cos => self.round(a.cos(), 0.0),
            FloatOp::Tanh => self.round(a.tanh(), 0.0),
            FloatOp::Round => self.round(self.whole(a), 0.0),
            FloatOp::Saturate => self.round(if a > 0.0 { a.min(1.0) } else { 0.0 }, 0.0),
            FloatOp::Convert(_) => self.round(a, 0.0),
        };
        if self.half == Half::High { (bits >> 32) as u32 } else { bits as u32 }
    }

    fn flushed(self, format: Format, value: f64) -> f64 {
        let tiny = self.flush && format == Format::F32 && value.abs() < f64::from(f32::MIN_POSITIVE);
        if tiny { 0f64.copysign(value) } else { value }
    }

    fn whole(self, value: f64) -> f64 {
        match self.rounding {
            Rounding::Nearest => value.round_ties_even(),
            Rounding::Zero => value.trunc(),
            Rounding::Down => value.floor(),
            Rounding::Up => value.ceil(),
        }
    }

    /// The bits for the real number `value + error`.
    fn round(self, value: f64, error: f64) -> u64 {
        let value = self.flushed(self.format, value);
        let bits = self.format.encode(value);
        let nearest = self.format.decode(bits);
        let missing = (value - nearest) + error;
        let outward = (missing > 0.0) == nearest.is_sign_positive();
        let moves = match self.rounding {
            Rounding::Nearest => false,
            Rounding::Zero => missing.abs() > 0.0 && !outward && nearest != 0.0,
            Rounding::Down => missing < 0.0,
            Rounding::Up => missing > 0.0,
        };
        match (moves, outward) {
            (false, _) => bits,
            (true, true) => bits.wrapping_add(1),
            (true, false) => bits.wrapping_sub(1),
        }
    }
}

/// What rounding `a + b` to a double loses.
fn sum_error(a: f64, b: f64) -> f64 {
    let of_b = (a + b) - a;
    (a - ((a + b) - of_b)) + (b - of_b)
}

fn to_integer(whole: f64, sign: Sign, bits: u8) -> u64 {
    let (least, most) = match sign {
        Sign::Unsigned => (0, (1i128 << bits) - 1),
        Sign::Signed => (-(1i128 << (bits - 1)), (1i128 << (bits - 1)) - 1),
    };
    (whole as i128).clamp(least, most) as u64
}
