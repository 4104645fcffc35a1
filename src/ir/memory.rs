//! Memory accesses and what atomics do to a word.

use super::{Expr, Float, FloatOp, Format, Sign};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Space {
    /// Global, shared or local, as the address decides.
    Generic,
    Global,
    Shared,
    Local,
}

/// The threads for which an access or a fence is ordered, narrowest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Scope {
    Block,
    Cluster,
    Device,
    System,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Coherence {
    /// An ordinary access, which L1 may answer. In SASS, volatile shared accesses look like this too.
    Plain,
    /// Through the read-only cache, which no write or fence refreshes.
    ReadOnly,
    /// Volatile, atomic, or bypassing L1.
    Strong(Scope),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Width {
    /// The sign says how a load extends the value.
    Byte(Sign),
    Short(Sign),
    Words(u8),
}

impl Width {
    pub fn bytes(self) -> u32 {
        match self {
            Width::Byte(_) => 1,
            Width::Short(_) => 2,
            Width::Words(count) => 4 * u32::from(count),
        }
    }

    /// The word that a load of this width gives for the low bytes of `raw`.
    pub fn extend(self, raw: u32) -> u32 {
        match self {
            Width::Byte(Sign::Unsigned) => raw & 0xff,
            Width::Byte(Sign::Signed) => raw as i8 as u32,
            Width::Short(Sign::Unsigned) => raw & 0xffff,
            Width::Short(Sign::Signed) => raw as i16 as u32,
            Width::Words(_) => raw,
        }
    }
}

/// The address is `high:low` plus `offset`, as one 64-bit sum; without `high` it has 32 bits.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Access {
    pub space: Space,
    pub low: Expr,
    pub high: Option<Expr>,
    pub offset: i32,
    pub width: Width,
    pub coherence: Coherence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AtomicOp {
    Add,
    Min(Sign),
    Max(Sign),
    Increment,
    Decrement,
    And,
    Or,
    Xor,
    Exchange,
    CompareSwap,
    /// `CAST.SPIN`, found only in the compiler's own loops: gives 1 if it stored, not the old value.
    CompareStore,
    /// `f32`, with subnormals flushed, or `f64`, by width.
    FloatAdd,
    /// An update of packed or narrow floats, whose result is not modelled.
    OtherFloat,
}

impl AtomicOp {
    /// The new content of a location of `width` that held `old`. The caller keeps the low bytes.
    pub fn update(self, width: Width, old: u64, operand: u64, compare: u64) -> u64 {
        let wide = width.bytes() > 4;
        let signed = |value: u64| {
            if wide { value as i64 } else { i64::from(value as i32) }
        };
        match self {
            AtomicOp::Add => old.wrapping_add(operand),
            AtomicOp::Min(Sign::Unsigned) => old.min(operand),
            AtomicOp::Max(Sign::Unsigned) => old.max(operand),
            AtomicOp::Min(Sign::Signed) => signed(old).min(signed(operand)) as u64,
            AtomicOp::Max(Sign::Signed) => signed(old).max(signed(operand)) as u64,
            AtomicOp::Increment if old >= operand => 0,
            AtomicOp::Increment => old + 1,
            AtomicOp::Decrement if old == 0 || old > operand => operand,
            AtomicOp::Decrement => old - 1,
            AtomicOp::And => old & operand,
            AtomicOp::Or => old | operand,
            AtomicOp::Xor => old ^ operand,
            AtomicOp::Exchange => operand,
            AtomicOp::CompareSwap | AtomicOp::CompareStore if old == compare => operand,
            AtomicOp::CompareSwap | AtomicOp::CompareStore | AtomicOp::OtherFloat => old,
            AtomicOp::FloatAdd if wide => (f64::from_bits(old) + f64::from_bits(operand)).to_bits(),
            AtomicOp::FloatAdd => {
                let sum = Float { flush: true, ..Float::new(FloatOp::Add, Format::F32) };
                sum.eval(&[old as u32, operand as u32]).into()
            }
        }
    }
}
