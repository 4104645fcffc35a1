//! Logic, shifts and bit fields.

use super::add::{flag, set_flags};
use super::line::{Line, Pair};
use crate::frontend::arithmetic::{permutation_mode, saturated, selector_in_mode};
use crate::frontend::sass::generation::Generation;
use crate::frontend::sass::operand::{Kind, Operand};
use crate::ir::{Expr, Flag, Output, Prim, Sign};

pub fn magnitude(value: Expr) -> Expr {
    Expr::binary(Prim::Max(Sign::Signed), value.clone(), Expr::ZERO - value)
}

/// The `bits` of an operand that its `.H1` or `.B2` selects, without its marks.
pub fn part(line: &Line, operand: Operand, sign: Sign, bits: u32) -> Option<Expr> {
    let (start, length) = match operand.suffix.as_bytes() {
        [] => (0, bits),
        [b'H', index @ b'0'..=b'1'] => (16 * u32::from(index - b'0'), bits.min(16)),
        [b'B', index @ b'0'..=b'3'] => (8 * u32::from(index - b'0'), 8),
        _ => {
            line.give_up();
            (0, bits)
        }
    };
    Some(line.raw(operand, 0)?.field(sign, start, length))
}

/// The smallest tree found for a truth table, whose first input is its highest index bit.
/// `ones` is the value of true: 1 for predicates.
fn from_table(table: u8, inputs: &[Expr], ones: u32) -> Expr {
    let Some((first, rest)) = inputs.split_first() else {
        return Expr::Const(if table & 1 == 0 { 0 } else { ones });
    };
    let width = 1 << rest.len();
    let mask = (1 << width) - 1;
    let (off, on) = (table & mask, table >> width & mask);
    let tree = |table| from_table(table, rest, ones);
    let and = |a: Expr, b: Expr| if ones == 1 { a.both(b) } else { a & b };
    let or = |a: Expr, b: Expr| if ones == 1 { a.either(b) } else { a | b };
    let (set, clear) = (|| first.clone(), || first.clone() ^ ones);
    match first.constant() {
        Some(0) => return tree(off),
        Some(value) if value == ones => return tree(on),
        _ if off == on => return tree(off),
        _ => {}
    }
    let (when_off, when_on) = (tree(off), tree(on));
    let all = Expr::Const(ones);
    if when_off == when_on {
        when_off
    } else if when_off == Expr::ZERO {
        and(set(), when_on)
    } else if when_on == Expr::ZERO {
        and(clear(), when_off)
    } else if when_on == all {
        or(set(), when_off)
    } else if when_off == all {
        or(clear(), when_on)
    } else if tree(off ^ on) == all {
        set() ^ when_off
    } else {
        or(and(set(), when_on), and(clear(), when_off))
    }
}

fn size(tree: &Expr) -> usize {
    if let Expr::Apply(_, arguments) = tree { 1 + arguments.iter().map(size).sum::<usize>() } else { 1 }
}

/// Tries each input as the outermost, since `a & b | c` is small only when split at `c`.
fn lookup(mut table: u8, mut inputs: [Expr; 3], ones: u32) -> Expr {
    let mut best = from_table(table, &inputs, ones);
    for _ in 0..2 {
        if size(&best) <= 5 {
            break;
        }
        inputs.rotate_left(1);
        table = (0..8)
            .fold(0, |rotated, index| rotated | (table >> (index >> 1 | (index & 1) << 2) & 1) << index);
        best = std::cmp::min_by_key(best, from_table(table, &inputs, ones), size);
    }
    best
}

const LOGIC: [(&str, u8); 4] = [("AND", 0xc0), ("OR", 0xfc), ("XOR", 0x3c), ("PASS_B", 0xcc)];

/// LOP and LOP3.
pub fn logic(line: &mut Line) -> Option<()> {
    let verdict = line.predicate_output();
    let destination = line.operand()?;
    let Kind::Register(output) = destination.kind else { return None };
    let three = line.name.ends_with('3');
    let inputs = [line.word()?, line.word()?, if three { line.word()? } else { Expr::ZERO }];
    let table = match three {
        true if line.has("LUT") => line.immediate()? as u8,
        true => line.pick(&[("AND", 0x80), ("OR", 0xfe), ("XOR", 0x96)])?,
        false => line.pick(&LOGIC)?,
    };
    let value = lookup(table, inputs, u32::MAX);
    let other = line.predicate();
    line.ignore(&["NZ"]);
    let (wants_zero, both, extended) = (line.has("Z"), line.has("PAND"), line.has("X"));
    let lower_is_zero = if extended { flag(Flag::Zero) } else { Expr::TRUE };
    if let Some(verdict @ Some(_)) = verdict {
        let test = value.clone().equals(0).both(lower_is_zero) ^ u32::from(!wants_zero);
        let other = other.unwrap_or(Expr::FALSE);
        line.set(verdict, if both { test.both(other) } else { test.either(other) })?;
    }
    if destination.suffix == "CC" {
        set_flags(line, value.clone(), Expr::FALSE, extended)?;
    }
    line.set(output, value)
}

/// PLOP3, whose inputs may also be the signs of registers.
pub fn predicate_logic(line: &mut Line) -> Option<()> {
    line.ignore(&["LUT"]);
    let outputs: [Output; 2] = [line.predicate_output()?, line.predicate_output()?];
    let mut input = || line.predicate().or_else(|| Some(line.words(1)?.pop()?.less(Sign::Signed, 0)));
    let inputs = [input()?, input()?, input()?];
    for output in outputs {
        let table = line.immediate()? as u8;
        if output.is_some() {
            line.set(output, lookup(table, inputs.clone(), 1))?;
        }
    }
    Some(())
}

/// The high word of a 64-bit value shifted left.
pub fn funnel_left([low, high]: Pair, count: Expr) -> Expr {
    let within = high.shift_left(count.clone())
        | low.clone().shift_right(Sign::Unsigned, Expr::Const(32) - count.clone());
    Expr::select(count.clone().less(Sign::Unsigned, 33), within, low.shift_left(count - 32))
}

/// The low word of a 64-bit value shifted right.
fn funnel_right([low, high]: Pair, sign: Sign, count: Expr) -> Expr {
    let within = low.shift_right(Sign::Unsigned, count.clone())
        | high.clone().shift_left(Expr::Const(32) - count.clone());
    Expr::select(count.clone().less(Sign::Unsigned, 33), within, high.shift_right(sign, count - 32))
}

/// SHF: one word of a shifted pair.
pub fn funnel_shift(line: &mut Line) -> Option<()> {
    let (sign, bits) = line.integer_type().unwrap_or((Sign::Unsigned, 32));
    let (output, low, count, high) = (line.output()?, line.word()?, line.word()?, line.word()?);
    let left = line.pick(&[("L", true), ("R", false)])?;
    // Before Volta a left shift always gives the high word.
    let upper = line.has("HI") || left && line.before(Generation::Volta);
    let count = if line.has("W") {
        count & (u32::from(bits) - 1)
    } else if bits == 32 && left == upper {
        Expr::binary(Prim::Min(Sign::Unsigned), count, Expr::Const(32))
    } else {
        count
    };
    let value = match (left, upper) {
        (true, false) => low.shift_left(count),
        (true, true) => funnel_left([low, high], count),
        (false, false) => funnel_right([low, high], sign, count),
        (false, true) => high.shift_right(sign, count),
    };
    line.set(output, value)
}

/// SHL and SHR.
pub fn shift(line: &mut Line) -> Option<()> {
    let sign = line.sign();
    let (output, value, count) = (line.output()?, line.word()?, line.word()?);
    let count = if line.has("W") { count & 31 } else { count };
    let prim = if line.name.ends_with('L') { Prim::Shl } else { Prim::Shr(sign) };
    line.set(output, Expr::binary(prim, value, count))
}

fn low_mask(length: Expr) -> Expr {
    !Expr::Const(u32::MAX).shift_left(length)
}

/// The low `length` bits, extended.
fn extend(value: Expr, sign: Sign, length: Expr) -> Expr {
    match (length.constant(), sign) {
        (Some(length), _) => value.field(sign, 0, length.min(32)),
        (None, Sign::Unsigned) => value & low_mask(length),
        (None, Sign::Signed) => {
            let spare = Expr::Const(32) - Expr::binary(Prim::Min(Sign::Unsigned), length, Expr::Const(32));
            value.shift_left(spare.clone()).shift_right(sign, spare)
        }
    }
}

/// The start and length that BFE and BFI pack into one operand.
fn bit_range(line: &mut Line) -> Option<(Expr, Expr)> {
    let packed = line.word()?;
    Some((packed.clone() & 0xff, packed.field(Sign::Unsigned, 8, 8)))
}

pub fn extract_field(line: &mut Line) -> Option<()> {
    let (sign, output, mut value) = (line.sign(), line.output()?, line.word()?);
    if line.has("BREV") {
        value = Expr::fold(Prim::ReverseBits, [value]);
    }
    let (start, length) = bit_range(line)?;
    line.set(output, extend(value.shift_right(sign, start), sign, length))
}

pub fn insert_field(line: &mut Line) -> Option<()> {
    let (output, value, (start, length), base) =
        (line.output()?, line.word()?, bit_range(line)?, line.word()?);
    let mask = low_mask(length).shift_left(start.clone());
    line.set(output, value.shift_left(start) & mask.clone() | base & !mask)
}

/// SGXT.
pub fn extend_bits(line: &mut Line) -> Option<()> {
    let (sign, output, value, length) = (line.sign(), line.output()?, line.word()?, line.word()?);
    let length = if line.has("W") { length & 31 } else { length };
    line.set(output, extend(value, sign, length))
}

/// BMSK.
pub fn bit_mask(line: &mut Line) -> Option<()> {
    let limit = if line.has("W") { 31 } else { u32::MAX };
    let (output, start, length) = (line.output()?, line.word()? & limit, line.word()? & limit);
    line.set(output, low_mask(length).shift_left(start))
}

/// FLO.
pub fn find_leading_one(line: &mut Line) -> Option<()> {
    let (sign, output, found, value) = (line.sign(), line.output()?, line.predicate_output(), line.word()?);
    let value = value.clone() ^ value.extension(sign);
    line.set(found.flatten(), value.clone().equals(0).negated())?;
    let position = Expr::fold(Prim::HighestBit, [value.clone()]);
    let as_shift = line.has("SH");
    line.set(
        output,
        if as_shift {
            Expr::select(value, Expr::Const(31) - position, Expr::Const(u32::MAX))
        } else {
            position
        },
    )
}

/// POPC, which before Maxwell counts the bits that two operands share.
pub fn count_bits(line: &mut Line) -> Option<()> {
    let (output, mut value) = (line.output()?, line.word()?);
    if line.remaining() > 0 {
        value = Some(line.word()?).filter(|mask| *mask != value).map_or(value.clone(), |mask| value & mask);
    }
    line.set(output, Expr::fold(Prim::PopCount, [value]))
}

pub fn reverse_bits(line: &mut Line) -> Option<()> {
    let (output, value) = (line.output()?, line.word()?);
    line.set(output, Expr::fold(Prim::ReverseBits, [value]))
}

pub fn absolute(line: &mut Line) -> Option<()> {
    let (output, value) = (line.output()?, line.word()?);
    line.set(output, magnitude(value))
}

/// PRMT.
pub fn permute(line: &mut Line) -> Option<()> {
    let (output, low, selector, high) = (line.output()?, line.word()?, line.word()?, line.word()?);
    let selector =
        line.take(permutation_mode).into_iter().fold(selector, |choice, mode| selector_in_mode(mode, choice));
    let value = match (selector.constant(), high.constant()) {
        (Some(0x3210), _) => low,
        (Some(0x7610), Some(0)) => low & 0xffff,
        _ => Expr::fold(Prim::Permute, [low, high, selector]),
    };
    line.set(output, value)
}

/// I2I.
pub fn convert_integer(line: &mut Line) -> Option<()> {
    let ((to_sign, to_bits), (sign, bits)) = (line.integer_type()?, line.integer_type()?);
    let destination = line.operand()?;
    let (Kind::Register(output), source) = (destination.kind, line.operand()?) else { return None };
    let mut value = part(line, source, sign, bits.into())?;
    if source.absolute {
        value = magnitude(value);
    }
    if source.negated {
        value = Expr::ZERO - value;
    }
    let value = match line.has("SAT") {
        true => saturated(value, sign, to_sign, to_bits.min(32).into()),
        false => value.field(to_sign, 0, to_bits.into()),
    };
    if destination.suffix == "CC" {
        set_flags(line, value.clone(), Expr::FALSE, false)?;
    }
    line.set(output, value)
}
