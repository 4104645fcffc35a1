//! Floating-point arithmetic, on one value or on a packed pair.

use super::value::{Wide, Words, field, less, pack};
use super::{Lowering, Parts};
use crate::frontend::arithmetic::{self, Finish, compare_floats, flushed};
use crate::frontend::ptx::syntax::{Class, Type};
use crate::ir::{Expr, Float, FloatOp, Format, Op, Relation, Rounding, Sign};

/// With an `i` after it, each rounds to a whole number.
const ROUNDINGS: [(&str, Rounding); 4] =
    [("rn", Rounding::Nearest), ("rz", Rounding::Zero), ("rm", Rounding::Down), ("rp", Rounding::Up)];
/// Any other modifier but a type makes the result one that is not modelled.
const MODELLED: &str = "rn rz rm rp rni rzi rmi rpi ftz sat relu NaN approx full";

impl<'a> Lowering<'_, 'a> {
    /// None where the result is not modelled.
    pub fn float(&mut self, parts: &Parts<'_, 'a>) -> Option<Op> {
        let (to, from, (result, sources)) =
            (parts.types[0], parts.source_type()?, parts.operands.split_first()?);
        let sources = sources.iter().map(|source| self.read(source, from)).collect::<Option<Vec<_>>>()?;
        if parts.mnemonic == "testp" {
            return self.assign(
                result,
                Type::PREDICATE,
                vec![classify(parts, from.format()?, sources.first()?)?],
            );
        }
        let is_modelled =
            |word: &&str| MODELLED.split(' ').any(|it| it == *word) || Type::parse(word).is_some();
        if !parts.modifiers.iter().all(is_modelled) {
            return None;
        }
        let values: Vec<Words> = if parts.mnemonic == "cvt" {
            // Of two sources, the first goes to the upper half.
            let floats = sources.iter().rev().flat_map(|source| elements(source, from));
            floats.map(|source| conversion(parts, to, from, source)).collect::<Option<_>>()?
        } else {
            let (format, sources) =
                (to.format().filter(|_| to == from)?, sources.iter().map(|it| elements(it, from)));
            let sources: Vec<_> = sources.collect();
            let of_element =
                |at: usize| value(parts, format, sources.iter().map(|it| it[at].clone()).collect());
            (0..sources.first()?.len()).map(of_element).collect::<Option<_>>()?
        };
        self.assign(result, to, pack(values.concat(), to.format().map_or(32, Format::bits).min(32)))
    }
}

/// The floats in a value, lowest first. Any other value is its own only element.
pub fn elements(words: &Words, of: Type) -> Vec<Words> {
    let bits = of.format().map_or(of.bits, Format::bits);
    match bits < of.bits {
        true => {
            (0..of.bits / bits).filter_map(|index| field(words, index * bits, Type::unsigned(bits))).collect()
        }
        false => vec![words.clone()],
    }
}

fn apply(parts: &Parts, op: FloatOp, format: Format, arguments: &[Expr]) -> Words {
    let names = |name: &str| parts.modifiers.iter().any(|word| word.trim_end_matches('i') == name);
    let rounding = ROUNDINGS.iter().find(|(name, _)| names(name)).map_or(Rounding::Nearest, |entry| entry.1);
    let finish =
        Finish { saturates: parts.has("sat"), rectifies: parts.has("relu"), keeps_nan: parts.has("NaN") };
    arithmetic::float(
        Float { rounding, flush: parts.has("ftz"), ..Float::new(op, format) },
        finish,
        arguments,
    )
}

fn value(parts: &Parts, format: Format, sources: Vec<Words>) -> Option<Words> {
    let (count, mut words) = (sources.len(), sources.concat());
    // The word with the sign of the last operand.
    let (top, sign_bit) = (words.len().checked_sub(1)?, 1 << ((format.bits() - 1) % 32));
    let op = match (parts.mnemonic, count) {
        ("neg" | "abs", 1) => {
            let signed =
                if parts.has("ftz") { flushed(format, words[top].clone()) } else { words[top].clone() };
            words[top] = if parts.mnemonic == "neg" { signed ^ sign_bit } else { signed & !sign_bit };
            return Some(words);
        }
        ("copysign", 2) => {
            words[top] = words[top].clone() & !sign_bit | words[top / 2].clone() & sign_bit;
            return Some(words.split_off(top / 2 + 1));
        }
        ("min" | "max", 3) => {
            let first = value(parts, format, sources[..2].to_vec())?;
            return value(parts, format, vec![first, sources[2].clone()]);
        }
        ("sub", 2) => {
            words[top] = words[top].clone() ^ sign_bit;
            FloatOp::Add
        }
        (mnemonic, count) => operation(mnemonic, count)?,
    };
    Some(apply(parts, op, format, &words))
}

pub fn compare(parts: &Parts, relation: &str, format: Format, a: &[Expr], b: &[Expr]) -> Option<Expr> {
    Some(compare_floats(format, Relation::parse(relation)?, parts.has("ftz"), [a, b].concat()))
}

/// `testp`, for which zero is normal.
fn classify(parts: &Parts, format: Format, words: &Words) -> Option<Expr> {
    let size = Wide::of(words.clone()).words().into_iter().zip(Wide::constant(format.nan()).words());
    let size: Words = size.map(|(word, mask)| word & mask).collect();
    let below = |bits| less(&size, &Wide::constant(bits).words(), Sign::Unsigned);
    let (finite, number) = (below(format.infinity()), below(format.infinity() + 1));
    let subnormal = below(format.least_normal()).both(below(1).negated());
    Some(match *parts.modifiers.first()? {
        "finite" => finite,
        "infinite" => number.both(finite.negated()),
        "number" => number,
        "notanumber" => number.negated(),
        "normal" => finite.both(subnormal.negated()),
        "subnormal" => subnormal,
        _ => return None,
    })
}

fn conversion(parts: &Parts, to: Type, from: Type, source: Words) -> Option<Words> {
    Some(match (to.class, from.class) {
        (Class::Integer(sign), Class::Float(format)) => {
            apply(parts, FloatOp::ToInteger(sign, to.bits.min(64) as u8), format, &source)
        }
        (Class::Float(format), Class::Integer(sign)) => {
            let words = if from.bits > 32 { source } else { Wide::extended(source[0].clone(), sign).words() };
            apply(parts, FloatOp::FromInteger(sign), format, &words)
        }
        (Class::Float(format), _) if parts.modifiers.iter().any(|word| word.ends_with('i')) => {
            apply(parts, FloatOp::Round, format, &source)
        }
        _ => apply(parts, FloatOp::Convert(from.format()?), to.format()?, &source),
    })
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
