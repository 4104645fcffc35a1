//! Comparisons, and choices between values.

use super::add::{flag, set_flags};
use super::bits::part;
use super::float;
use super::line::Line;
use super::packed;
use crate::frontend::arithmetic::{compare_floats, joined};
use crate::frontend::sass::operand::Kind;
use crate::ir::{Expr, Flag, Format, Prim, Reg, Relation, Sign};

type Combine = fn(Expr, Expr) -> Expr;

fn combiner(line: &Line) -> Combine {
    const CHOICES: [(&str, Combine); 3] = [("AND", Expr::both), ("OR", Expr::either), ("XOR", |a, b| a ^ b)];
    line.pick(&CHOICES).unwrap_or(Expr::both)
}

/// `relation`, from the three ways in which two integers can stand.
fn ordered(relation: Relation, [less, equal, greater]: [&dyn Fn() -> Expr; 3]) -> Expr {
    match relation.ordered() {
        [false, false, false] => Expr::FALSE,
        [true, false, false] => less(),
        [false, true, false] => equal(),
        [false, false, true] => greater(),
        [false, true, true] => less().negated(),
        [true, false, true] => equal().negated(),
        [true, true, false] => greater().negated(),
        [true, true, true] => Expr::TRUE,
    }
}

fn compare(relation: Relation, sign: Sign, a: &Expr, b: &Expr) -> Expr {
    let less = |a: &Expr, b: &Expr| a.clone().less(sign, b.clone());
    ordered(relation, [&|| less(a, b), &|| a.clone().equals(b.clone()), &|| less(b, a)])
}

/// A comparison of high words, which `low` settles when they are equal.
fn compare_extended(relation: Relation, sign: Sign, a: &Expr, b: &Expr, low: Expr) -> Expr {
    let equal = a.clone().equals(b.clone());
    match relation.ordered() {
        [false, true, false] => equal.both(low),
        [true, false, true] => equal.negated().either(low),
        _ => Expr::select(equal, low, compare(relation, sign, a, b)),
    }
}

/// Reads two integer operands and the predicate that follows them.
fn integer_test(line: &mut Line) -> Option<(Expr, Expr)> {
    let relation = line.take(Relation::parse)?;
    let (sign, bits) = line.integer_type().unwrap_or((Sign::Signed, 32));
    if bits == 64 {
        let ([a_low, a], [b_low, b]) = (line.pair()?, line.pair()?);
        let low = compare(relation, Sign::Unsigned, &a_low, &b_low);
        return Some((compare_extended(relation, sign, &a, &b, low), line.predicate()?));
    }
    let (a, b, other) = (line.word()?, line.word()?, line.predicate().unwrap_or(Expr::TRUE));
    let test = if line.has("EX") {
        compare_extended(relation, sign, &a, &b, line.predicate()?)
    } else if line.has("X") {
        let (carry, zero) = (|| flag(Flag::Carry), || flag(Flag::Zero));
        let low = ordered(relation, [&|| carry().negated(), &zero, &|| carry().both(zero().negated())]);
        compare_extended(relation, sign, &a, &b, low)
    } else {
        compare(relation, sign, &a, &b)
    };
    Some((test, other))
}

fn float_test(line: &mut Line, format: Format) -> Option<(Expr, Expr)> {
    let relation = line.take(Relation::parse)?;
    let (a, b) = (float::argument(line, format)?, float::argument(line, format)?);
    let test = compare_floats(format, relation, line.has("FTZ"), [a, b].concat());
    Some((test, line.predicate().unwrap_or(Expr::TRUE)))
}

/// DSETP.MIN and MAX: whether the first operand is the one to keep, and whether both are NaN.
fn extreme_test(line: &mut Line, least: bool) -> Option<[Expr; 2]> {
    let (a, b) = (float::argument(line, Format::F64)?, float::argument(line, Format::F64)?);
    let holds =
        |relation, a: &[Expr], b: &[Expr]| compare_floats(Format::F64, relation, false, [a, b].concat());
    let [a_is_nan, b_is_nan] = [&a, &b].map(|it| holds(Relation::UNORDERED, it, it));
    // The sign tells -0 from 0.
    let wins_tie =
        holds(Relation::parse("EQ")?, &a, &b).both(a[1].clone().less(Sign::Signed, 0) ^ u32::from(!least));
    let wins = holds(Relation::parse(if least { "LTU" } else { "GTU" })?, &a, &b).either(wins_tie);
    Some([wins.both(a_is_nan.clone().negated()), a_is_nan.both(b_is_nan)])
}

/// A test of the condition code such as `NEU`.
pub fn condition_code(name: &str) -> Option<Expr> {
    let (less, zero) = (|| flag(Flag::Sign) ^ flag(Flag::Overflow), || flag(Flag::Zero));
    Some(match name {
        "OFT" => flag(Flag::Overflow),
        "OFF" => flag(Flag::Overflow).negated(),
        "SFT" => flag(Flag::Sign),
        "SFF" => flag(Flag::Sign).negated(),
        "HS" => flag(Flag::Carry),
        "LO" => flag(Flag::Carry).negated(),
        "HI" => flag(Flag::Carry).both(zero().negated()),
        "LS" => flag(Flag::Carry).negated().either(zero()),
        _ => ordered(Relation::parse(name)?, [&less, &zero, &|| less().either(zero()).negated()]),
    })
}

/// What the first letter of a SET or SETP opcode compares, and the predicate to combine it with.
fn test(line: &mut Line) -> Option<(Expr, Expr)> {
    match line.name.trim_start_matches('U').as_bytes()[0] {
        b'I' => integer_test(line),
        b'F' => float_test(line, Format::F32),
        b'D' => float_test(line, Format::F64),
        b'C' => {
            line.operand()?;
            Some((line.take(condition_code)?, line.predicate()?))
        }
        _ => Some((
            combiner(line)(line.predicate()?, line.predicate()?),
            line.predicate().unwrap_or(Expr::TRUE),
        )),
    }
}

/// ISETP, FSETP, DSETP, PSETP and CSETP.
pub fn set_predicate(line: &mut Line) -> Option<()> {
    let (first, second) = (line.predicate_output()?, line.predicate_output().flatten());
    if let Some(least) = line.pick(&[("MIN", true), ("MAX", false)]) {
        let verdicts = extreme_test(line, least)?;
        let (combine, other) = (combiner(line), line.predicate()?);
        let mut outputs = [first, second].into_iter().zip(verdicts);
        return outputs.try_for_each(|(output, verdict)| line.set(output, combine(verdict, other.clone())));
    }
    let (verdict, other) = test(line)?;
    let combine = combiner(line);
    if second.is_some() {
        line.set(second, combine(verdict.clone().negated(), other.clone()))?;
    }
    line.set(first, combine(verdict, other))
}

/// ISET and its kin, which give all ones or 1.0 for true.
pub fn set_register(line: &mut Line) -> Option<()> {
    let destination = line.operand()?;
    let Kind::Register(output) = destination.kind else { return None };
    let (verdict, other) = test(line)?;
    let truth = if line.has("BF") { 1f32.to_bits() } else { u32::MAX };
    let value = Expr::select(combiner(line)(verdict, other), truth.into(), Expr::ZERO);
    if destination.suffix == "CC" {
        set_flags(line, value.clone(), Expr::FALSE, false)?;
    }
    line.set(output, value)
}

/// HSETP2: a verdict for each half, or with `H_AND` one for both and its opposite.
pub fn set_packed_predicates(line: &mut Line) -> Option<()> {
    let outputs = [line.predicate_output()?, line.predicate_output()?];
    let ((mut verdicts, other), combine) = (float::packed_test(line)?, combiner(line));
    if line.has("H_AND") {
        let both = verdicts.into_iter().reduce(Expr::both)?;
        verdicts = [both.clone(), both.negated()];
    }
    outputs
        .into_iter()
        .zip(verdicts)
        .try_for_each(|(output, verdict)| line.set(output, combine(verdict, other.clone())))
}

/// HSET2: all ones or 1.0 in each half.
pub fn set_packed_register(line: &mut Line) -> Option<()> {
    let (output, (verdicts, other), combine) = (line.output()?, float::packed_test(line)?, combiner(line));
    let truth = if line.has("BF") { float::packed_format(line).encode(1.0) as u32 } else { 0xffff };
    let half = |verdict| Expr::select(combine(verdict, other.clone()), truth.into(), Expr::ZERO);
    line.set(output, joined(verdicts.into_iter().map(half), 16))
}

/// SEL.
pub fn select(line: &mut Line) -> Option<()> {
    let count = if line.has("64") { 2 } else { 1 };
    let (output, a, b, condition) =
        (line.output()?, line.words(count)?, line.words(count)?, line.predicate()?);
    line.set_words(output, a.into_iter().zip(b).map(|(a, b)| Expr::select(condition.clone(), a, b)))
}

/// ICMP: chooses by comparing a third operand with zero.
pub fn select_by_sign(line: &mut Line) -> Option<()> {
    let (relation, sign) = (line.take(Relation::parse)?, line.sign());
    let (output, a, b, c) = (line.output()?, line.word()?, line.word()?, line.word()?);
    line.set(output, Expr::select(compare(relation, sign, &c, &Expr::ZERO), a, b))
}

/// IMNMX, VIMNMX, VIMNMX3 and VIADDMNMX: the least if the predicate holds, else the greatest.
pub fn extreme(line: &mut Line) -> Option<()> {
    let (sign, bits) = line.integer_type().unwrap_or((Sign::Signed, 32));
    while let Some(which) = line.predicate_output() {
        if which.is_some() {
            line.give_up();
            line.set(which, Expr::FALSE)?;
        }
    }
    let output = line.output()?;
    while line.predicate_output().is_some_and(|which| which.is_none()) {}
    if bits == 64 {
        let (a, b, least) = (line.pair()?, line.pair()?, line.predicate()?);
        line.predicate();
        let relation = Relation::parse("GT")?;
        let greater =
            compare_extended(relation, sign, &a[1], &b[1], compare(relation, Sign::Unsigned, &a[0], &b[0]));
        let takes_first = greater ^ least;
        return line
            .set_words(output, a.into_iter().zip(b).map(|(a, b)| Expr::select(takes_first.clone(), a, b)));
    }
    let count = if line.name == "VIADDMNMX" || line.name.ends_with('3') { 3 } else { 2 };
    if let Some((sign, bits)) = packed::packed_type(line) {
        let operands = (0..count).map(|_| packed::operand(line, sign, bits)).collect::<Option<Vec<_>>>()?;
        let least = line.predicate()?;
        let part = |at: usize| {
            let mut values: Vec<_> = operands.iter().map(|parts| parts[at].clone()).collect();
            if line.name == "VIADDMNMX" {
                values = vec![values[0].clone() + values[1].clone(), values[2].clone()];
            }
            let values: Vec<_> = values.into_iter().map(|value| value.field(sign, 0, bits)).collect();
            packed::extreme_of(line, sign, &values, &least)
        };
        let parts = (0..operands[0].len()).map(part).collect::<Option<Vec<_>>>()?;
        return line.set(output, joined(parts.into_iter(), bits));
    }
    let mut values = (0..count).map(|_| line.word()).collect::<Option<Vec<_>>>()?;
    if line.name == "VIADDMNMX" {
        values = vec![values[0].clone() + values[1].clone(), values[2].clone()];
    }
    let least = line.predicate()?;
    let sign = if line.has("XLO") { Sign::Unsigned } else { sign };
    let mut value = packed::extreme_of(line, sign, &values, &least)?;
    line.predicate();
    // On 64 bits, the high words leave their order in the condition code for the low words.
    if line.has("XHI") {
        line.set(Some(Reg::Flag(Flag::Zero)), values[0].clone().equals(values[1].clone()))?;
        line.set(Some(Reg::Flag(Flag::Sign)), values[0].clone().less(sign, values[1].clone()))?;
    } else if line.has("XLO") {
        let decided = Expr::select(flag(Flag::Sign) ^ least, values[1].clone(), values[0].clone());
        value = Expr::select(flag(Flag::Zero), value, decided);
    }
    line.set(output, value)
}

/// VMNMX: the least or greatest of two, combined with a third.
pub fn video_extreme(line: &mut Line) -> Option<()> {
    let [first, second] = [(); 2].map(|()| line.integer_type().unwrap_or((Sign::Signed, 32)));
    let sign = first.0;
    if second.0 != sign {
        line.give_up();
    }
    line.ignore(&["UD", "MN"]);
    let output = line.output()?;
    let mut read = |(sign, bits): (Sign, u8)| line.operand().and_then(|it| part(line, it, sign, bits.into()));
    let (a, b, c) = (read(first)?, read(second)?, line.word()?);
    let value = Expr::binary(if line.has("MX") { Prim::Max(sign) } else { Prim::Min(sign) }, a, b);
    let second = line.pick(&[("MIN", Prim::Min(sign)), ("MAX", Prim::Max(sign)), ("ACC", Prim::Add)]);
    line.set(output, second.into_iter().fold(value, |value, prim| Expr::binary(prim, value, c.clone())))
}
