//! Arithmetic that SASS and PTX both have, built from the primitives.

use crate::ir::{Expr, Float, FloatOp, Format, Half, Prim, Relation, Sign};

/// What an instruction does to a float once it is rounded.
#[derive(Clone, Copy, Default)]
pub struct Finish {
    /// Clamps to 0..=1.
    pub saturates: bool,
    /// Makes a negative value 0.
    pub rectifies: bool,
    /// A minimum or maximum is NaN if either argument is.
    pub keeps_nan: bool,
}

/// The words of a floating-point operation's result.
pub fn float(float: Float, finish: Finish, arguments: &[Expr]) -> Vec<Expr> {
    let bits = if let FloatOp::ToInteger(_, bits) = float.op { bits.into() } else { float.format.bits() };
    let halves = [Half::Low, Half::High].into_iter().take(bits.div_ceil(32) as usize);
    let mut words: Vec<_> =
        halves.map(|half| Expr::fold(Prim::Float(Float { half, ..float }), arguments)).collect();
    let then = |op, finish, words: &[Expr]| self::float(Float::new(op, float.format), finish, words);
    if finish.keeps_nan {
        let is_nan = Expr::fold(Prim::FloatCompare(float.format, Relation::UNORDERED), arguments);
        words[0] = Expr::select(is_nan, Expr::Const(float.format.nan() as u32), words[0].clone());
    }
    match float.op {
        // An integer saturates anyway.
        FloatOp::ToInteger(..) => words,
        _ if finish.saturates => then(FloatOp::Saturate, Finish::default(), &words),
        _ if finish.rectifies => then(
            FloatOp::Max,
            Finish { keeps_nan: true, ..Finish::default() },
            &[words[0].clone(), Expr::ZERO],
        ),
        _ => words,
    }
}

/// A float of one word, or a zero of its sign if it is subnormal.
pub fn flushed(format: Format, word: Expr) -> Expr {
    Expr::fold(Prim::Float(Float { flush: true, ..Float::new(FloatOp::Convert(format), format) }), [word])
}

/// `arguments` are the words of both floats.
pub fn compare_floats(format: Format, relation: Relation, flush: bool, arguments: Vec<Expr>) -> Expr {
    let read = |word| if flush && format != Format::F64 { flushed(format, word) } else { word };
    Expr::fold(Prim::FloatCompare(format, relation), arguments.into_iter().map(read).collect::<Vec<_>>())
}

/// The nearest integer of at most 32 bits to a word.
pub fn saturated(word: Expr, from: Sign, to: Sign, bits: u32) -> Expr {
    let most = u32::MAX >> (32 - bits) >> u32::from(to == Sign::Signed);
    let least = if to == Sign::Signed { !most } else { 0 };
    match from {
        Sign::Signed => {
            let capped = Expr::binary(Prim::Min(from), word, most.min(i32::MAX as u32).into());
            Expr::binary(Prim::Max(from), capped, least.into())
        }
        Sign::Unsigned => Expr::binary(Prim::Min(from), word, most.into()),
    }
}

/// `sum`, which signed `a` and `b` make, or the end of the range where that overflowed.
pub fn saturated_sum(a: Expr, b: Expr, sum: Expr) -> Expr {
    let overflows = ((a.clone() ^ sum.clone()) & (b ^ sum.clone())).less(Sign::Signed, 0);
    Expr::select(overflows, a.extension(Sign::Signed) ^ i32::MAX as u32, sum)
}

/// Two words saturated to `bits` each, `high` above `low`, below what fits of `rest`.
pub fn pack_saturated([high, low, rest]: [Expr; 3], sign: Sign, bits: u32) -> Expr {
    let narrow = |word| saturated(word, Sign::Signed, sign, bits).field(Sign::Unsigned, 0, bits);
    rest.shift_left(2 * bits) | narrow(high).shift_left(bits) | narrow(low)
}

/// How far apart the parts of `a` and `b` are: joined, or if it `accumulates`, added to `sum`.
pub fn distances([a, b, sum]: [Expr; 3], sign: Sign, bits: u32, accumulates: bool) -> Expr {
    let distance = |(a, b): (Expr, Expr)| {
        Expr::binary(Prim::Max(sign), a.clone(), b.clone()) - Expr::binary(Prim::Min(sign), a, b)
    };
    let each = parts(&a, sign, bits).zip(parts(&b, sign, bits)).map(distance);
    if accumulates { each.fold(sum, |sum, part| sum + part) } else { joined(each, bits) }
}

/// The parts of a word, lowest first, each extended.
pub fn parts(word: &Expr, sign: Sign, bits: u32) -> impl Iterator<Item = Expr> + use<> {
    let word = word.clone();
    (0..32).step_by(bits as usize).map(move |start| word.clone().field(sign, start, bits))
}

/// The word that the low bits of `parts` make.
pub fn joined(parts: impl Iterator<Item = Expr>, bits: u32) -> Expr {
    let placed =
        parts.zip(0..).map(|(part, index)| part.field(Sign::Unsigned, 0, bits).shift_left(index * bits));
    placed.fold(Expr::ZERO, |word, part| word | part)
}

/// Adds to `sum` the products of the parts of `a` with the bytes of `b`, or with its `upper` two.
pub fn dot_product([a, b, sum]: [Expr; 3], signs: [Sign; 2], bits: u32, upper: bool) -> Expr {
    let bytes = parts(&b, signs[1], 8).skip(if upper { 2 } else { 0 });
    parts(&a, signs[0], bits).zip(bytes).fold(sum, |sum, (a, b)| sum + a * b)
}

/// The four selectors of a named mode of byte permutation.
pub fn permutation_mode(name: &str) -> Option<[u32; 4]> {
    Some(match name.to_ascii_lowercase().as_str() {
        "f4e" => [0x3210, 0x4321, 0x5432, 0x6543],
        "b4e" => [0x5670, 0x6701, 0x7012, 0x0123],
        "rc8" => [0x0000, 0x1111, 0x2222, 0x3333],
        "ecl" => [0x3210, 0x3211, 0x3222, 0x3333],
        "ecr" => [0x0000, 0x1110, 0x2210, 0x3210],
        "rc16" => [0x1010, 0x3232, 0x1010, 0x3232],
        _ => return None,
    })
}

/// The selector that the low two bits of `choice` pick from a mode's four.
pub fn selector_in_mode([a, b, c, d]: [u32; 4], choice: Expr) -> Expr {
    let pair = Expr::select(choice.clone() & 2, (d << 16 | c).into(), (b << 16 | a).into());
    pair.shift_right(Sign::Unsigned, (choice & 1).shift_left(4)) & 0xffff
}
