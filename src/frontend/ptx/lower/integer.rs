//! Moves, comparisons, and integer and bit arithmetic.

use super::value::*;
use super::{Lowering, Parts, float};
use crate::frontend::arithmetic::{self, permutation_mode, selector_in_mode};
use crate::frontend::ptx::syntax::{Class, Type};
use crate::ir::Expr::{self, Const};
use crate::ir::{Flag, Half, Op, Prim, Reg, Sign};

const CARRY: Reg = Reg::Flag(Flag::Carry);
const LOGIC: [(&str, Prim); 3] = [("and", Prim::And), ("or", Prim::Or), ("xor", Prim::Xor)];

/// Those that work on integers or floats, or on floats alone.
const NUMERIC: &str = "abs add copysign cos cvt div ex2 fma lg2 mad max min mul neg rcp rem rsqrt set setp sin \
    slct sqrt sub tanh testp";

impl<'a> Lowering<'_, 'a> {
    pub fn arithmetic(&mut self, parts: &Parts<'_, 'a>) -> Option<Op> {
        let (of, (result, sources)) = (parts.source_type()?, parts.operands.split_first()?);
        let is_numeric = NUMERIC.split(' ').any(|name| name == parts.mnemonic);
        if is_numeric && parts.types.iter().any(|it| it.class == Class::Packed || it.bits > 64) {
            return Some(self.opaque(parts));
        }
        let uses_floats = is_numeric && parts.types.iter().any(|it| it.format().is_some());
        let mut words = match (parts.mnemonic, sources) {
            ("setp" | "set", _) => return self.comparison(parts),
            ("slct", [a, b, tested]) => {
                let (to, tested, zero) = (parts.types[0], self.read(tested, of)?, [Const(0)]);
                let first = relate(parts, "ge", of, &tested, &zero)?;
                let words = select_words(&first, &self.read_raw(a, to)?, &self.read_raw(b, to)?);
                return self.assign(result, to, words);
            }
            _ if uses_floats => return Some(self.float(parts).unwrap_or_else(|| self.opaque(parts))),
            ("mov", [source]) => self.read_raw(source, of)?,
            ("selp", [a, b, condition]) => {
                select_words(&self.predicate(condition)?, &self.read_raw(a, of)?, &self.read_raw(b, of)?)
            }
            _ if is_packed(parts, of) => {
                let word =
                    self.read_each(sources, Type::U32).and_then(|words| packed_value(parts, of, words));
                return word
                    .map_or(Some(self.opaque(parts)), |word| self.assign(result, Type::U32, vec![word]));
            }
            ("cvt", [source]) => {
                let (to, value) = (parts.types[0], self.read(source, of)?);
                let mut words =
                    if of.bits > 32 { value } else { Wide::extended(value[0].clone(), of.sign()).words() };
                if parts.has("sat") {
                    words = saturated(words, of.sign(), to);
                }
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
        if parts.has("sat") {
            let addend = if subtracts { !b.low.clone() } else { b.low.clone() };
            words[0] = arithmetic::saturated_sum(a.low.clone(), addend, words[0].clone());
        }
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
        let pairs = float::elements(&a, of).into_iter().zip(float::elements(&b, of));
        let mut verdicts =
            match &pairs.map(|(a, b)| relate(parts, relation, of, &a, &b)).collect::<Option<Vec<_>>>()?[..] {
                [holds] => [holds.clone(), holds.clone().negated()],
                [low, high] => [low.clone(), high.clone()],
                _ => return None,
            };
        if let Some(other) = rest.first() {
            let (prim, other) = (parts.pick(&LOGIC)?, self.predicate(other)?);
            verdicts = verdicts.map(|verdict| Expr::binary(prim, verdict, other.clone()));
        }
        if parts.mnemonic == "set" {
            let count = float::elements(&a, of).len();
            let bits = 32 / count as u32;
            let truth =
                parts.types[0].format().map_or(u32::MAX >> (32 - bits), |format| format.encode(1.0) as u32);
            let values = verdicts.map(|verdict| Expr::select(verdict, Const(truth), Const(0)));
            return self.assign(result, Type::U32, pack(values[..count].to_vec(), bits));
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

fn is_packed(parts: &Parts, of: Type) -> bool {
    matches!(of.class, Class::IntegerPair(_))
        || parts.has("pack")
        || matches!(parts.mnemonic, "dp2a" | "dp4a" | "vabsdiff2" | "vabsdiff4")
}

/// Arithmetic on the parts of words.
fn packed_value(parts: &Parts, of: Type, words: Words) -> Option<Expr> {
    let first = parts.types[0];
    if let (Class::IntegerPair(sign), [a, b]) = (of.class, &words[..]) {
        let prims = [("add", Prim::Add), ("min", Prim::Min(sign)), ("max", Prim::Max(sign))];
        let (_, prim) = prims.into_iter().find(|(name, _)| *name == parts.mnemonic && !parts.has("sat"))?;
        let halves = arithmetic::parts(a, sign, 16).zip(arithmetic::parts(b, sign, 16));
        return Some(arithmetic::joined(halves.map(|(a, b)| rectified(parts, Expr::binary(prim, a, b))), 16));
    }
    let words = [words.first()?.clone(), words.get(1)?.clone(), words.get(2).cloned().unwrap_or(Const(0))];
    match parts.mnemonic {
        "cvt" => (first.bits < 32).then(|| arithmetic::pack_saturated(words, first.sign(), first.bits)),
        "dp2a" => Some(arithmetic::dot_product(words, [first.sign(), of.sign()], 16, parts.has("hi"))),
        "vabsdiff2" | "vabsdiff4" if parts.types.iter().all(|it| *it == of) && !parts.has("sat") => {
            let bits = if parts.mnemonic.ends_with('4') { 8 } else { 16 };
            Some(arithmetic::distances(words, of.sign(), bits, parts.has("add")))
        }
        "dp4a" => Some(arithmetic::dot_product(words, [first.sign(), of.sign()], 8, false)),
        _ => None,
    }
}

fn rectified(parts: &Parts, word: Expr) -> Expr {
    if parts.has("relu") { Expr::binary(Prim::Max(Sign::Signed), word, Const(0)) } else { word }
}

/// The nearest value of type `to` to one of 64 bits.
fn saturated(mut words: Words, sign: Sign, to: Type) -> Words {
    let most = u64::MAX >> (64 - to.bits) >> u32::from(to.sign() == Sign::Signed);
    if sign == Sign::Signed {
        let least = Wide::constant(if to.sign() == sign { !most } else { 0 }).words();
        words = select_words(&less(&words, &least, sign), &least, &words);
    }
    let most = Wide::constant(if sign == Sign::Signed { most.min(i64::MAX as u64) } else { most }).words();
    select_words(&less(&most, &words, sign), &most, &words)
}

fn relate(parts: &Parts, relation: &str, of: Type, a: &[Expr], b: &[Expr]) -> Option<Expr> {
    match of.format() {
        Some(format) => float::compare(parts, relation, format, a, b),
        None => compare(relation, a, b, of.sign()),
    }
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
    let quotient = |a: &Words, b: &Words| {
        [Half::Low, Half::High]
            .map(|half| Expr::fold(Prim::WideDiv(sign, half), [&a[..], b].concat()))
            .to_vec()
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
        ("div", [a, b]) if of.bits == 64 => quotient(a, b),
        ("rem", [a, b]) if of.bits == 64 => {
            Wide::of(a.clone()).sub(Wide::of(quotient(a, b)).mul(Wide::of(b.clone()))).words()
        }
        ("div", [a, b]) => on_words(Prim::Div(sign), a, b),
        ("rem", [a, b]) => on_words(Prim::Rem(sign), a, b),
        ("min", [a, b]) if of.bits <= 32 => {
            vec![rectified(parts, Expr::binary(Prim::Min(sign), a[0].clone(), b[0].clone()))]
        }
        ("max", [a, b]) if of.bits <= 32 => {
            vec![rectified(parts, Expr::binary(Prim::Max(sign), a[0].clone(), b[0].clone()))]
        }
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

fn permutation(parts: &Parts, selector: Expr) -> Expr {
    let mode = parts.modifiers.iter().find_map(|word| permutation_mode(word));
    mode.into_iter().fold(selector, |choice, mode| selector_in_mode(mode, choice))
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
