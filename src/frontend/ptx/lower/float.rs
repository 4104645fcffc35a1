//! Arithmetic on `f32` and `f64`.

use super::value::{Wide, Words};
use super::{Lowering, Parts};
use crate::frontend::ptx::syntax::{Class, Type};
use crate::ir::{Expr, Float, FloatOp, Format, Half, Op, Prim, Relation, Rounding};

const SIGN_BIT: u32 = 1 << 31;
/// With an `i` after it, each rounds to a whole number.
const ROUNDINGS: [(&str, Rounding); 4] =
    [("rn", Rounding::Nearest), ("rz", Rounding::Zero), ("rm", Rounding::Down), ("rp", Rounding::Up)];

impl<'a> Lowering<'_, 'a> {
    /// None where the result is not modelled.
    pub fn float(&mut self, parts: &Parts<'_, 'a>) -> Option<Op> {
        let (to, from, (result, sources)) =
            (parts.types[0], parts.source_type()?, parts.operands.split_first()?);
        let mut sources = self.read_each(sources, from)?;
        // The word with the sign of the last operand.
        let top = sources.len().checked_sub(1)?;
        let op = match (parts.mnemonic, sources.len() / from.words()) {
            ("neg" | "abs", 1) => {
                let signed = sources[top].clone();
                sources[top] = if parts.mnemonic == "neg" { signed ^ SIGN_BIT } else { signed & !SIGN_BIT };
                return self.assign(result, to, sources);
            }
            ("copysign", 2) => {
                sources[top] = sources[top].clone() & !SIGN_BIT | sources[top / 2].clone() & SIGN_BIT;
                return self.assign(result, to, sources.split_off(from.words()));
            }
            ("sub", 2) => {
                sources[top] = sources[top].clone() ^ SIGN_BIT;
                FloatOp::Add
            }
            ("cvt", 1) => conversion(parts, to, from, &mut sources),
            (mnemonic, count) => operation(mnemonic, count)?,
        };
        let names = |name: &str| parts.modifiers.iter().any(|word| word.trim_end_matches('i') == name);
        let rounding =
            ROUNDINGS.iter().find(|(name, _)| names(name)).map_or(Rounding::Nearest, |entry| entry.1);
        let format = format(if to.class == Class::Float { to } else { from }.words());
        let words = [Half::Low, Half::High].into_iter().take(to.words()).map(|half| {
            let float = Float { op, format, rounding, flush: parts.has("ftz"), half };
            Expr::fold(Prim::Float(float), sources.clone())
        });
        self.assign(result, to, words.collect())
    }
}

pub fn compare(relation: &str, a: &[Expr], b: &[Expr]) -> Option<Expr> {
    Some(Expr::fold(Prim::FloatCompare(format(a.len()), Relation::parse(relation)?), [a, b].concat()))
}

fn format(words: usize) -> Format {
    if words == 1 { Format::F32 } else { Format::F64 }
}

fn conversion(parts: &Parts, to: Type, from: Type, source: &mut Words) -> FloatOp {
    match (to.class, from.class) {
        (Class::Integer(sign), _) => FloatOp::ToInteger(sign, to.bits.min(64) as u8),
        (_, Class::Integer(sign)) => {
            if let [word] = source.as_slice() {
                *source = Wide::extended(word.clone(), sign).words();
            }
            FloatOp::FromInteger(sign)
        }
        _ if parts.modifiers.iter().any(|word| word.ends_with('i')) => FloatOp::Round,
        _ => FloatOp::Convert(format(from.words())),
    }
}

fn operation(mnemonic: &str, operands: usize) -> Option<FloatOp> {
    Some(match (mnemonic, operands) {
        ("add", 2) => FloatOp::Add,
        ("mul", 2) => FloatOp::Mul,
        ("fma" | "mad", 3) => FloatOp::Fma,
        ("div", 2) => FloatOp::Div,
        ("min", 2) => FloatOp::Min,
        ("max", 2) => FloatOp::Max,
        ("rcp", 1) => FloatOp::Reciprocal,
        ("rsqrt", 1) => FloatOp::ReciprocalSqrt,
        ("sqrt", 1) => FloatOp::Sqrt,
        ("ex2", 1) => FloatOp::Exp2,
        ("lg2", 1) => FloatOp::Log2,
        ("sin", 1) => FloatOp::Sin,
        ("cos", 1) => FloatOp::Cos,
        ("tanh", 1) => FloatOp::Tanh,
        _ => return None,
    })
}
