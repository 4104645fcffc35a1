//! Integer sums and products, with their carries.

use smallvec::SmallVec;

use super::bits::{funnel_left, part};
use super::line::{Line, Pair};
use super::packed;
use crate::frontend::arithmetic::saturated_sum;
use crate::frontend::sass::generation::Generation;
use crate::frontend::sass::operand::{Kind, Operand, following};
use crate::ir::{Expr, Flag, Output, Prim, Reg, Sign};

/// Sums are common, so their terms stay off the heap.
type Terms = SmallVec<[Expr; 5]>;

/// Terms to add. A subtracted term is its complement plus one, which decides the carry.
#[derive(Clone, Default)]
struct Sum {
    added: Terms,
    subtracted: Terms,
}

impl Sum {
    fn of(terms: impl IntoIterator<Item = Expr>) -> Sum {
        Sum { added: terms.into_iter().collect(), subtracted: Terms::new() }
    }

    /// Adds `value` under the marks of `operand`. The upper word of a difference only complements.
    fn push(&mut self, value: Expr, operand: Operand, extended: bool) {
        match (operand.negated, operand.inverted) {
            (true, _) if !extended => self.subtracted.push(value),
            (false, false) => self.added.push(value),
            _ => self.added.push(!value),
        }
    }

    fn value(&self) -> Expr {
        self.clone().into_value()
    }

    fn into_value(self) -> Expr {
        let added = self.added.into_iter().fold(Expr::ZERO, |sum, term| sum + term);
        self.subtracted.into_iter().fold(added, |sum, term| sum - term)
    }

    fn carry(&self) -> Expr {
        let mut terms: Terms = self.added.iter().filter(|term| **term != Expr::ZERO).cloned().collect();
        if let ([] | [_], [subtracted]) = (&terms[..], &self.subtracted[..]) {
            return terms.pop().unwrap_or(Expr::ZERO).less(Sign::Unsigned, subtracted.clone()).negated();
        }
        terms.extend(self.subtracted.iter().map(|term| !term.clone()));
        terms.extend((!self.subtracted.is_empty()).then_some(Expr::Const(self.subtracted.len() as u32)));
        let mut carry = Expr::ZERO;
        while terms.len() > 1 {
            let group: Terms = terms.drain(..terms.len().min(3)).collect();
            if !terms.is_empty() {
                terms.insert(0, Sum::of(group.clone()).into_value());
            }
            let padded: Vec<Expr> = group.into_iter().chain([Expr::ZERO]).take(3).collect();
            carry = carry + Expr::fold(Prim::Carry, padded);
        }
        carry
    }

    fn first_two(&self) -> [Expr; 2] {
        let mut terms = self.added.iter().cloned().chain(self.subtracted.iter().map(|term| !term.clone()));
        std::array::from_fn(|_| terms.next().unwrap_or(Expr::ZERO))
    }

    /// Whether the first two terms have one sign and the result the other.
    fn overflow(&self) -> Expr {
        let [a, b] = self.first_two().map(|term| term ^ self.value());
        (a & b).shift_right(Sign::Unsigned, 31)
    }

    fn saturated(&self) -> Expr {
        let [a, b] = self.first_two();
        saturated_sum(a, b, self.value())
    }
}

/// Where a sum and its carries go.
struct Destination {
    output: Output,
    sets_flags: bool,
    carries: [Output; 2],
}

impl Destination {
    fn read(line: &mut Line) -> Option<Destination> {
        let operand = line.operand()?;
        let Kind::Register(output) = operand.kind else { return None };
        let carries = [line.predicate_output().flatten(), line.predicate_output().flatten()];
        Some(Destination { output, sets_flags: operand.suffix == "CC", carries })
    }

    /// Adds the incoming carries of an `.X` form, and writes the results.
    fn write(self, line: &mut Line, mut sum: Sum) -> Option<()> {
        let extended = line.has("X");
        if extended && line.before(Generation::Volta) {
            sum.added.push(flag(Flag::Carry));
        }
        while let Some(carry) = line.predicate() {
            sum.added.push(carry);
        }
        match self.carries {
            [None, None] => {}
            [only, None] | [None, only] => line.set(only, sum.carry())?,
            [first, second] => {
                line.set(first, sum.carry().equals(0).negated())?;
                line.set(second, sum.carry().shift_right(Sign::Unsigned, 1))?;
            }
        }
        if self.sets_flags {
            line.set(Some(Reg::Flag(Flag::Carry)), sum.carry())?;
            set_flags(line, sum.value(), sum.overflow(), extended)?;
        }
        line.set(self.output, sum.into_value())
    }
}

pub fn flag(flag: Flag) -> Expr {
    Expr::Reg(Reg::Flag(flag))
}

/// Sets all of the condition code but its carry, if the function ever reads it.
pub fn set_flags(line: &mut Line, value: Expr, overflow: Expr, extended: bool) -> Option<()> {
    if !line.reads_flags() {
        return Some(());
    }
    let lower_is_zero = if extended { flag(Flag::Zero) } else { Expr::TRUE };
    line.set(Some(Reg::Flag(Flag::Zero)), value.clone().equals(0).both(lower_is_zero))?;
    line.set(Some(Reg::Flag(Flag::Sign)), value.less(Sign::Signed, 0))?;
    line.set(Some(Reg::Flag(Flag::Overflow)), overflow)
}

/// Reads one more term into `sum`.
fn term(line: &mut Line, sum: &mut Sum) -> Option<()> {
    let operand = line.operand()?;
    sum.push(part(line, operand, Sign::Unsigned, 32)?, operand, line.has("X"));
    Some(())
}

/// IADD, IADD3 and their kin.
pub fn add(line: &mut Line) -> Option<()> {
    if let Some((sign, bits)) = packed::packed_type(line) {
        return packed::add(line, sign, bits);
    }
    let destination = Destination::read(line)?;
    let count = if line.name.ends_with('3') { 3 } else { 2 };
    if line.has("64") {
        return add_wide(line, destination, count);
    }
    let mut sum = Sum::default();
    term(line, &mut sum)?;
    term(line, &mut sum)?;
    if line.has("SAT") || line.has("ISAT") && line.has("S32") {
        sum = Sum::of([sum.saturated()]);
    } else if line.has("RS") {
        sum = Sum::of([sum.value().shift_right(Sign::Unsigned, 16) | sum.carry().shift_left(16)]);
    } else if line.has("LS") {
        sum = Sum::of([sum.value().shift_left(16)]);
    }
    if count == 3 {
        term(line, &mut sum)?;
    }
    if line.has("PO") {
        sum.added.push(Expr::Const(1));
    }
    destination.write(line, sum)
}

fn add_wide(line: &mut Line, destination: Destination, count: usize) -> Option<()> {
    let (mut low, mut high) = (Sum::default(), Sum::default());
    for _ in 0..count {
        wide_term(line, &mut low, &mut high)?;
    }
    write_wide(line, destination, low, high, true)
}

fn wide_term(line: &mut Line, low: &mut Sum, high: &mut Sum) -> Option<()> {
    let operand = line.operand()?;
    low.push(line.raw(operand, 0)?, operand, line.has("X"));
    high.push(line.raw(operand, 1)?, operand, true);
    Some(())
}

/// Writes a 64-bit sum, or only its high word. Incoming carries enter the low word.
fn write_wide(
    line: &mut Line,
    mut destination: Destination,
    mut low: Sum,
    mut high: Sum,
    both: bool,
) -> Option<()> {
    while let Some(carry) = line.predicate() {
        low.added.push(carry);
    }
    high.added.push(low.carry());
    if both {
        line.set(destination.output, low.into_value())?;
        destination.output = following(destination.output, 1);
    }
    destination.write(line, high)
}

/// LEA and ISCADD: a shifted value plus another.
pub fn shift_add(line: &mut Line) -> Option<()> {
    // Maxwell also tells whether the sum is outside shared memory, which accesses find out anyway.
    if let Some(outside) = line.predicate_output() {
        line.set(outside, Expr::TRUE)?;
    }
    let destination = Destination::read(line)?;
    let shifted = line.operand()?;
    let low = line.raw(shifted, 0)?;
    let mut addend = Sum::default();
    term(line, &mut addend)?;
    let high = match (line.has("HI"), line.has("SX32")) {
        (false, _) => None,
        (true, true) => Some(low.clone().extension(Sign::Signed)),
        (true, false)
            if matches!(line.peek(), Some(Kind::Register(_) | Kind::Constant(..)))
                || line.remaining() > 1 =>
        {
            Some(line.word()?)
        }
        (true, false) => Some(Expr::ZERO),
    };
    let count = if matches!(line.peek(), Some(Kind::Integer(_))) { line.word()? } else { Expr::ZERO };
    let value = match high {
        Some(high) => funnel_left([low, high], count),
        None => low.shift_left(count),
    };
    let mut sum = Sum::default();
    sum.push(value, shifted, line.has("X"));
    sum.added.append(&mut addend.added);
    sum.subtracted.append(&mut addend.subtracted);
    destination.write(line, sum)
}

/// IMAD, IMUL and their kin.
pub fn multiply(line: &mut Line) -> Option<()> {
    line.ignore(&["MOV", "SHL", "IADD", "LO"]);
    let sign = line.sign();
    if line.pick(&[("U32", Sign::Unsigned), ("S32", Sign::Signed)]).is_some_and(|other| other != sign)
        && line.has("HI")
    {
        line.give_up();
    }
    let destination = Destination::read(line)?;
    let first = line.operand()?;
    let (a, b) = (line.raw(first, 0)?, line.word()?);
    let low = match b.constant() {
        Some(factor) if factor.is_power_of_two() && line.has("SHL") => a.clone().shift_left(factor.ilog2()),
        _ => a.clone() * b.clone(),
    };
    let high = || Expr::binary(Prim::MulHigh(sign), a.clone(), b.clone());
    let (wide, upper) = (line.has("WIDE"), line.has("HI"));
    let has_addend = line.name.contains("MAD");
    if wide || upper && !line.before(Generation::Volta) {
        let (mut low_sum, mut high_sum) = (Sum::default(), Sum::default());
        low_sum.push(low, first, false);
        high_sum.push(high(), first, true);
        if has_addend {
            wide_term(line, &mut low_sum, &mut high_sum)?;
        }
        return write_wide(line, destination, low_sum, high_sum, wide);
    }
    let mut sum = Sum::default();
    sum.push(if upper { high() } else { low }, first, line.has("X"));
    if has_addend {
        term(line, &mut sum)?;
    }
    destination.write(line, sum)
}

/// XMAD: the 16-bit multiply-add from which Maxwell builds wider ones.
pub fn multiply_short(line: &mut Line) -> Option<()> {
    let mut signs = [Sign::Unsigned; 2];
    signs.fill_with(|| line.integer_type().map_or(Sign::Unsigned, |(sign, _)| sign));
    let destination = Destination::read(line)?;
    let (first, second) = (line.operand()?, line.operand()?);
    let (a, b) = (part(line, first, signs[0], 16)?, part(line, second, signs[1], 16)?);
    let merged = line.raw(second, 0)?.shift_left(16);
    let mut c = line.word()?;
    if line.has("CLO") {
        c = c & 0xffff;
    } else if line.has("CHI") {
        c = c.shift_right(Sign::Unsigned, 16);
    } else if line.has("CBCC") {
        c = c + merged.clone();
    } else if line.has("CSFU") {
        // Takes back the sign extension of each negative cross product, which IADD3.RS adds as unsigned.
        let borrowed = |factor: &Expr, other: Expr| {
            Expr::select(other & 0xffff, factor.clone().extension(Sign::Signed).shift_left(16), Expr::ZERO)
        };
        c = c + borrowed(&a, line.raw(second, 0)?) + borrowed(&b, line.raw(first, 0)?);
    }
    let mut sum = Sum::of([(a * b).shift_left(if line.has("PSL") { 16 } else { 0 }), c]);
    if line.has("MRG") {
        sum = Sum::of([sum.value() & 0xffff | merged]);
    }
    destination.write(line, sum)
}

/// The 64-bit sum of two values.
pub fn add_pairs([a_low, a_high]: Pair, [b_low, b_high]: Pair) -> Pair {
    let low = Sum::of([a_low, b_low]);
    [low.value(), a_high + b_high + low.carry()]
}
