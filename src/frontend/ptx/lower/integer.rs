//! Moves, comparisons, and integer and bit arithmetic.

use super::value::*;
use super::{Lowering, Parts};
use crate::frontend::ptx::syntax::{Class, Type};
use crate::ir::Expr::{self, Const};
use crate::ir::{Flag, Op, Prim, Reg, Sign};

const CARRY: Reg = Reg::Flag(Flag::Carry);
const LOGIC: [(&str, Prim); 3] = [("and", Prim::And), ("or", Prim::Or), ("xor", Prim::Xor)];

/// Those that work on integers or floats, or on floats alone.
const NUMERIC: &str = "abs add copysign cos cvt div ex2 fma lg2 mad max min mul neg rcp rem rsqrt set setp sin \
    slct sqrt sub tanh testp";

impl<'a> Lowering<'_, 'a> {
    pub fn arithmetic(&mut self, parts: &Parts<'_, 'a>) -> Option<Op> {
        let (of, (result, sources)) = (parts.source_type()?, parts.operands.split_first()?);
        let is_numeric = NUMERIC.split(' ').any(|name| name == parts.mnemonic);
        if is_numeric && is_unmodelled(parts, of) {
            return Some(self.opaque(parts));
        }
        let uses_floats = is_numeric && parts.types.iter().any(|it| it.class == Class::Float);
        let mut words = match (parts.mnemonic, sources) {
            ("setp" | "set", _) => return self.comparison(parts),
            _ if uses_floats => return Some(self.float(parts).unwrap_or_else(|| self.opaque(parts))),
            ("mov", [source]) => self.read_raw(source, of)?,
            ("selp", [a, b, condition]) => {
                select_words(&self.predicate(condition)?, &self.read_raw(a, of)?, &self.read_raw(b, of)?)
            }
            ("cvt", [source]) => {
                let (to, value) = (parts.types[0], self.read(source, of)?);
                let words =
                    if of.bits > 32 { value } else { Wide::extended(value[0].clone(), of.sign()).words() };
                return self.assign(result, to, field(&words, 0, to)?);
            }
            ("add" | "addc" | "sub" | "subc" | "mul" | "mul24" | "mad" | "madc" | "mad24", _) => {
                return self.sum_or_product(parts, of);
            }
            ("popc" | "clz" | "bfind", [source]) => {
                let count = count_bits(parts, self.read(source, of)?, of);
                return self.assign(result, Type::U32, vec![count]);
            }
            ("lop3", _) => return self.three_input_logic(parts),
            _ => {
                // A shift count or a bit position is 32 bits wide whatever the type.
                let values = match parts.mnemonic {
                    "shl" | "shr" | "bfe" => 1,
                    "bfi" => 2,
                    _ => sources.len(),
                };
                let read = sources
                    .iter()
                    .enumerate()
                    .map(|(i, it)| self.read(it, if i < values { of } else { Type::U32 }));
                let sources: Vec<Words> = read.collect::<Option<_>>()?;
                integer_value(parts, of, &sources).or_else(|| bit_field_value(parts, of, &sources))?
            }
        };
        words.truncate(of.words());
        self.assign(result, of, words)
    }

    fn sum_or_product(&mut self, parts: &Parts<'_, 'a>, of: Type) -> Option<Op> {
        let to = if parts.has("wide") { Type { bits: 2 * of.bits, ..of } } else { of };
        let (result, a, b) = match (parts.mnemonic.get(..3)?, parts.operands) {
            ("add" | "sub", [result, a, b]) => (result, self.read_raw(a, of)?, self.read_raw(b, of)?),
            ("mul", [result, a, b]) => {
                (result, product(parts, of, self.read(a, of)?, self.read(b, of)?), vec![])
            }
            ("mad", [result, a, b, c]) => {
                (result, product(parts, of, self.read(a, of)?, self.read(b, of)?), self.read_raw(c, to)?)
            }
            _ => return None,
        };
        let (a, b, subtracts) = (Wide::of(a), Wide::of(b), parts.mnemonic.starts_with("sub"));
        let carry_in = if parts.mnemonic.ends_with('c') { Expr::Reg(CARRY) } else { Const(0) };
        let step = if subtracts { Wide::sub } else { Wide::add };
        let mut words = step(a.clone(), b.clone()).words();
        if carry_in != Const(0) {
            words = step(Wide::of(words), Wide::of(vec![carry_in.clone()])).words();
        }
        words.truncate(to.words());
        let mut assignments = self.assignments(result, to, words)?;
        if parts.has("cc") {
            // A borrow is the absence of a carry out of `a + ~b + 1`.
            let flip = |carry: Expr| if subtracts { carry.negated() } else { carry };
            let columns = a.words().into_iter().zip(b.words()).take(to.words());
            let carry = columns.fold(flip(carry_in), |carry, (a, b)| {
                Expr::fold(Prim::Carry, [a, if subtracts { !b } else { b }, carry])
            });
            assignments.push((CARRY, flip(carry)));
        }
        Some(Op::Compute(assignments))
    }

    fn comparison(&mut self, parts: &Parts<'_, 'a>) -> Option<Op> {
        let (of, [result, a, b, rest @ ..]) = (parts.source_type()?, parts.operands) else { return None };
        let (a, b, relation) = (self.read(a, of)?, self.read(b, of)?, *parts.modifiers.first()?);
        let holds = match of.class {
            Class::Float => super::float::compare(relation, &a, &b)?,
            _ => compare(relation, &a, &b, of.sign())?,
        };
        let mut verdicts = [holds.clone(), holds.negated()];
        if let Some(other) = rest.first() {
            let (prim, other) = (parts.pick(&LOGIC)?, self.predicate(other)?);
            verdicts = verdicts.map(|verdict| Expr::binary(prim, verdict, other.clone()));
        }
        if parts.mnemonic == "set" {
            let truth = if parts.types[0].class == Class::Float { 1f32.to_bits() } else { u32::MAX };
            return self.assign(
                result,
                Type::U32,
                vec![Expr::select(verdicts[0].clone(), Const(truth), Const(0))],
            );
        }
        let assignments = result.members().iter().zip(verdicts);
        let assignments =
            assignments.map(|(to, verdict)| self.assignments(to, Type::PREDICATE, vec![verdict]));
        Some(Op::Compute(assignments.collect::<Option<Vec<_>>>()?.concat()))
    }

    fn three_input_logic(&mut self, parts: &Parts<'_, 'a>) -> Option<Op> {
        let [result, a, b, c, table] = parts.operands else { return Some(self.opaque(parts)) };
        let inputs = [self.word(a)?, self.word(b)?, self.word(c)?];
        self.assign(result, Type::U32, vec![truth_table(table.bits(Type::U32)? as u32, &inputs)])
    }
}

/// Saturating and packed arithmetic, `slct` and 64-bit division become opaque.
fn is_unmodelled(parts: &Parts, of: Type) -> bool {
    let divides_wide = matches!(parts.mnemonic, "div" | "rem") && of.bits == 64 && of.class != Class::Float;
    let is_packed = parts.types.iter().any(|it| it.class == Class::Packed);
    let mixes_formats = parts.types.len() > 2 || parts.types.iter().any(|it| it.bits > 64);
    divides_wide
        || is_packed
        || mixes_formats
        || parts.mnemonic == "slct"
        || ["sat", "relu", "pack"].iter().any(|modifier| parts.has(modifier))
}

fn compare(relation: &str, a: &[Expr], b: &[Expr], sign: Sign) -> Option<Expr> {
    let sign = if matches!(relation, "lo" | "ls" | "hi" | "hs") { Sign::Unsigned } else { sign };
    Some(match relation {
        "eq" => equal(a, b),
        "ne" => equal(a, b).negated(),
        "lt" | "lo" => less(a, b, sign),
        "gt" | "hi" => less(b, a, sign),
        "le" | "ls" => less(b, a, sign).negated(),
        "ge" | "hs" => less(a, b, sign).negated(),
        _ => return None,
    })
}

fn product(parts: &Parts, of: Type, a: Words, b: Words) -> Words {
    let (a, b, sign) = (Wide::of(a), Wide::of(b), of.sign());
    if of.bits == 64 {
        return if parts.has("hi") { a.mul_high(b, sign) } else { a.mul(b) }.words();
    }
    let (bits, upper) = if parts.mnemonic.ends_with("24") { (24, 16) } else { (32, of.bits) };
    let narrowed = |word| if bits < 32 { extend_bits(word, Const(bits), sign) } else { word };
    let full = Wide::product(narrowed(a.low), narrowed(b.low), sign);
    if parts.has("hi") { full.shr(Const(upper), sign) } else { full }.words()
}

/// May give more words than the type has.
fn integer_value(parts: &Parts, of: Type, sources: &[Words]) -> Option<Words> {
    let sign = of.sign();
    let negated = |a: &Words| Wide::constant(0).sub(Wide::of(a.clone())).words();
    let on_words = |prim, a: &Words, b: &Words| {
        a.iter().zip(b).map(|(a, b)| Expr::binary(prim, a.clone(), b.clone())).collect()
    };
    Some(match (parts.mnemonic, sources) {
        ("and", [a, b]) => on_words(Prim::And, a, b),
        ("or", [a, b]) => on_words(Prim::Or, a, b),
        ("xor", [a, b]) => on_words(Prim::Xor, a, b),
        ("not", [a]) if of.class == Class::Predicate => vec![a[0].clone().negated()],
        ("not", [a]) => a.iter().map(|word| !word.clone()).collect(),
        ("cnot", [a]) => vec![equal(a, &Wide::constant(0).words()), Const(0)],
        ("neg", [a]) => negated(a),
        ("abs", [a]) => select_words(&a.last()?.clone().less(sign, 0), &negated(a), a),
        ("div", [a, b]) => on_words(Prim::Div(sign), a, b),
        ("rem", [a, b]) => on_words(Prim::Rem(sign), a, b),
        ("min", [a, b]) if of.bits <= 32 => on_words(Prim::Min(sign), a, b),
        ("max", [a, b]) if of.bits <= 32 => on_words(Prim::Max(sign), a, b),
        ("min", [a, b]) => select_words(&less(a, b, sign), a, b),
        ("max", [a, b]) => select_words(&less(a, b, sign), b, a),
        ("sad", [a, b, c]) => {
            let difference = |a: &Words, b: &Words| Wide::of(a.clone()).sub(Wide::of(b.clone())).words();
            let distance = select_words(&less(a, b, sign), &difference(b, a), &difference(a, b));
            Wide::of(distance).add(Wide::of(c.clone())).words()
        }
        ("shl", [a, count]) => Wide::of(a.clone()).shl(count[0].clone()).words(),
        ("shr", [a, count]) if of.bits <= 32 => on_words(Prim::Shr(sign), a, count),
        ("shr", [a, count]) => Wide::of(a.clone()).shr(count[0].clone(), sign).words(),
        _ => return None,
    })
}

fn bit_field_value(parts: &Parts, of: Type, sources: &[Words]) -> Option<Words> {
    let word = |index: usize| sources[index][0].clone();
    let wide = |index: usize| Wide::of(sources[index].clone());
    let byte = |index| word(index) & 0xff;
    let count = |index| match parts.has("wrap") {
        true => word(index) & 31,
        false => Expr::binary(Prim::Min(Sign::Unsigned), word(index), Const(32)),
    };
    Some(match (parts.mnemonic, sources.len()) {
        ("brev", 1) => {
            sources[0].iter().rev().map(|word| Expr::fold(Prim::ReverseBits, [word.clone()])).collect()
        }
        ("prmt", 3) => vec![Expr::fold(Prim::Permute, [word(0), word(1), permutation(parts, word(2))])],
        ("shf", 3) if parts.has("l") => vec![Wide { low: word(0), high: word(1) }.shl(count(2)).high],
        ("shf", 3) => vec![Wide { low: word(0), high: word(1) }.shr(count(2), Sign::Unsigned).low],
        ("bmsk", 2) => vec![low_bits(count(1)).shift_left(count(0))],
        ("szext", 2) => vec![extend_bits(word(0), count(1), of.sign())],
        ("bfe", 3) => {
            let length = Expr::binary(Prim::Min(Sign::Unsigned), byte(2), Const(of.bits));
            if of.bits == 32 {
                return Some(vec![extend_bits(word(0).shift_right(of.sign(), byte(1)), length, of.sign())]);
            }
            let spare = Const(64) - length;
            wide(0).shr(byte(1), of.sign()).shl(spare.clone()).shr(spare, of.sign()).words()
        }
        ("bfi", 4) => {
            let mask = Wide::constant(1).shl(byte(3)).sub(Wide::constant(1)).shl(byte(2)).words();
            let merged = mask.into_iter().zip(wide(0).shl(byte(2)).words()).zip(&sources[1]);
            merged.map(|((mask, new), old)| (new & mask.clone()) | (old.clone() & (!mask))).collect()
        }
        _ => return None,
    })
}

/// The selector of `prmt`. In a named mode, two bits choose one of four.
fn permutation(parts: &Parts, selector: Expr) -> Expr {
    let modes = [
        ("f4e", 0x6543_5432_4321_3210),
        ("b4e", 0x0123_7012_6701_5670),
        ("rc8", 0x3333_2222_1111_0000),
        ("ecl", 0x3333_3222_3211_3210),
        ("ecr", 0x3210_2210_1110_0000),
        ("rc16", 0x3232_1010_3232_1010),
    ];
    match parts.pick(&modes) {
        Some(table) => Wide::constant(table).shr((selector & 3).shift_left(4), Sign::Unsigned).low,
        None => selector,
    }
}

fn count_bits(parts: &Parts, words: Words, of: Type) -> Expr {
    if parts.mnemonic == "popc" {
        return words
            .into_iter()
            .map(|word| Expr::fold(Prim::PopCount, [word]))
            .fold(Const(0), |sum, count| sum + count);
    }
    // For a signed value, `bfind` looks for the highest bit that differs from the sign.
    let signs = Wide::extended(words[words.len() - 1].clone(), of.sign()).high;
    let Wide { low, high } =
        Wide::of(words.into_iter().map(|word| Expr::binary(Prim::Xor, word, signs.clone())).collect());
    let highest = |word| Expr::fold(Prim::HighestBit, [word]);
    let position = Expr::select(high.clone(), highest(high.clone()) + 32, highest(low.clone()));
    let from_top = Const(of.bits - 1) - position.clone();
    match parts.mnemonic {
        "clz" => from_top,
        _ if parts.has("shiftamt") => Expr::select(low | high, from_top, Const(u32::MAX)),
        _ => position,
    }
}

/// The first input picks the upper or the lower half of the table.
fn truth_table(table: u32, inputs: &[Expr]) -> Expr {
    let Some((first, rest)) = inputs.split_first() else { return Const((table & 1).wrapping_neg()) };
    let (set, clear) = (truth_table(table >> (1 << rest.len()), rest), truth_table(table, rest));
    if set == clear { set } else { (first.clone() & set) | ((!first.clone()) & clear) }
}
