//! Integer arithmetic on the bytes and halves of words.

use super::bits::part;
use super::line::Line;
use crate::frontend::arithmetic::{self, joined, parts, saturated};
use crate::frontend::sass::generation::Generation;
use crate::ir::{Expr, Prim, Sign};

/// Takes a type such as `S16x2`, as its sign and the bits of one part.
pub fn packed_type(line: &Line) -> Option<(Sign, u32)> {
    line.take(|modifier| {
        let sign = if modifier.starts_with('S') { Sign::Signed } else { Sign::Unsigned };
        match modifier.trim_start_matches(['S', 'U']) {
            "16X2" => Some((sign, 16)),
            "8X4" => Some((sign, 8)),
            _ => None,
        }
    })
}

/// The parts of the next operand, each under its minus sign.
pub fn operand(line: &mut Line, sign: Sign, bits: u32) -> Option<Vec<Expr>> {
    let operand = line.operand()?;
    if operand.inverted || operand.absolute || !operand.suffix.is_empty() {
        line.give_up();
    }
    let marked = |part| if operand.negated { Expr::ZERO - part } else { part };
    Some(parts(&line.raw(operand, 0)?, sign, bits).map(marked).collect())
}

/// VIADD on parts.
pub fn add(line: &mut Line, sign: Sign, bits: u32) -> Option<()> {
    let (output, a, b) = (line.output()?, operand(line, sign, bits)?, operand(line, sign, bits)?);
    let saturates = line.has("ISAT");
    let sum = |(a, b)| if saturates { saturated(a + b, Sign::Signed, sign, bits) } else { a + b };
    line.set(output, joined(a.into_iter().zip(b).map(sum), bits))
}

/// VABSDIFF and VABSDIFF4.
pub fn absolute_difference(line: &mut Line) -> Option<()> {
    let (is_packed, is_maxwell) = (line.name.ends_with('4'), line.before(Generation::Volta));
    let (sign, bits) = line.integer_type().unwrap_or((Sign::Signed, if is_packed { 8 } else { 32 }));
    if line.integer_type().is_some_and(|other| other != (sign, bits))
        || bits != if is_packed { 8 } else { 32 }
    {
        line.give_up();
    }
    line.ignore(&["SD", "UD"]);
    let (output, words) = (line.output()?, [line.word()?, line.word()?, line.word()?]);
    let accumulates = line.has("ACC") || !is_packed && !is_maxwell;
    line.set(output, arithmetic::distances(words, sign, bits.min(32).into(), accumulates))
}

/// IDP.
pub fn dot_product(line: &mut Line) -> Option<()> {
    line.ignore(&["2A", "4A", "LO"]);
    let ((first, bits), (second, _)) = (line.integer_type()?, line.integer_type()?);
    let (output, words) = (line.output()?, [line.word()?, line.word()?, line.word()?]);
    line.set(output, arithmetic::dot_product(words, [first, second], bits.min(32).into(), line.has("HI")))
}

/// The last operand of I2IP or F2IP, which fills the result above the packed values.
pub fn rest(line: &mut Line) -> Option<Expr> {
    let operand = line.operand()?;
    part(line, operand, Sign::Unsigned, 32)
}

/// I2IP.
pub fn pack(line: &mut Line) -> Option<()> {
    let (sign, bits) = line.integer_type()?;
    line.ignore(&["S32", "SAT"]);
    let (output, words) = (line.output()?, [line.word()?, line.word()?, rest(line)?]);
    line.set(output, arithmetic::pack_saturated(words, sign, bits.min(16).into()))
}

/// The least of `values` if `least` holds, else the greatest; with RELU, not below zero.
pub fn extreme_of(line: &Line, sign: Sign, values: &[Expr], least: &Expr) -> Option<Expr> {
    let fold = |prim| values.iter().cloned().reduce(|a, b| Expr::binary(prim, a, b));
    let value = Expr::select(least.clone(), fold(Prim::Min(sign))?, fold(Prim::Max(sign))?);
    Some(if line.has("RELU") { Expr::binary(Prim::Max(Sign::Signed), value, Expr::ZERO) } else { value })
}
