//! A cursor over one instruction's modifiers and operands, which collects what it does.

use std::cell::Cell;

use smallvec::SmallVec;

use super::Context;
use crate::frontend::sass::generation::Generation;
use crate::frontend::sass::listing::FunctionText;
use crate::frontend::sass::operand::{self, Kind, Operand, following};
use crate::ir::{Expr, Half, Op, Output, Reg, Sign};

/// Registers that no program can name, for an instruction that becomes several.
pub const SCRATCH: Reg = Reg::General(256);
pub const SCRATCH_UNIFORM: Reg = Reg::Uniform(255);
pub const SCRATCH_PREDICATE: Reg = Reg::Predicate(7);

/// A 64-bit value, low word first.
pub type Pair = [Expr; 2];

pub struct Line<'a> {
    context: &'a Context<'a>,
    address: u32,
    /// What follows `(*`.
    pub annotation: &'a str,
    pub guard: Expr,
    pub name: &'a str,
    pub modifiers: SmallVec<[&'a str; 6]>,
    pub operands: SmallVec<[Operand<'a>; 8]>,
    /// Each with the condition that it adds to the guard.
    pub ops: SmallVec<[(Expr, Op); 1]>,
    writes: Vec<(Reg, Expr)>,
    next: usize,
    /// A bit for each modifier that lowering took into account.
    used: Cell<u64>,
    inexact: Cell<bool>,
    depends_on_place: Cell<bool>,
}

pub fn register(reg: Option<Reg>) -> Expr {
    reg.map_or(Expr::ZERO, Expr::Reg)
}

pub fn predicate(operand: Operand) -> Option<Expr> {
    let Kind::Predicate(reg) = operand.kind else { return None };
    Some(reg.map_or(Expr::TRUE, Expr::Reg) ^ u32::from(operand.inverted))
}

impl<'a> Line<'a> {
    pub fn new(address: u32, annotation: &'a str, context: &'a Context<'a>) -> Line<'a> {
        Line {
            context,
            address,
            annotation,
            guard: Expr::TRUE,
            name: "",
            modifiers: SmallVec::new(),
            operands: SmallVec::new(),
            ops: SmallVec::new(),
            writes: Vec::new(),
            next: 0,
            used: Cell::new(0),
            inexact: Cell::new(false),
            depends_on_place: Cell::new(false),
        }
    }

    /// Its address, and the function around it.
    pub fn place(&self) -> (u32, &'a FunctionText<'a>) {
        self.depends_on_place.set(true);
        (self.address, self.context.text)
    }

    pub fn depends_on_place(&self) -> bool {
        self.depends_on_place.get()
    }

    /// The decoder writes an address where nvdisasm has a label.
    pub fn address_of(&self, label: &str) -> Option<u32> {
        let (_, function) = self.place();
        match label.strip_prefix("0x") {
            Some(digits) => u32::from_str_radix(digits, 16).ok(),
            None => Some(function.statements.get(*function.labels.get(label)?)?.address),
        }
    }

    pub fn generation(&self) -> Generation {
        self.context.generation
    }

    pub fn reads_flags(&self) -> bool {
        self.context.reads_flags
    }

    pub fn before(&self, generation: Generation) -> bool {
        self.context.generation < generation
    }

    /// Takes the first modifier not yet taken that `read` accepts.
    pub fn take<T>(&self, read: impl Fn(&str) -> Option<T>) -> Option<T> {
        let mut unused = self.modifiers.iter().zip(0..64).filter(|(_, bit)| self.used.get() >> bit & 1 == 0);
        let (value, bit) = unused.find_map(|(modifier, bit)| Some((read(modifier)?, bit)))?;
        self.used.set(self.used.get() | 1 << bit);
        Some(value)
    }

    pub fn pick<T: Copy>(&self, choices: &[(&str, T)]) -> Option<T> {
        self.take(|modifier| choices.iter().find(|(name, _)| *name == modifier).map(|&(_, value)| value))
    }

    pub fn has(&self, name: &str) -> bool {
        self.pick(&[(name, ())]);
        self.modifiers.contains(&name)
    }

    /// Accepts modifiers that change no result.
    pub fn ignore(&self, names: &[&str]) {
        for name in names {
            self.has(name);
        }
    }

    /// Takes a type such as `U32`, as its sign and bits.
    pub fn integer_type(&self) -> Option<(Sign, u8)> {
        self.take(|modifier| match modifier.split_at_checked(1)? {
            ("U", bits) => Some((Sign::Unsigned, bits.parse().ok().filter(|bits| (1..=64).contains(bits))?)),
            ("S", bits) => Some((Sign::Signed, bits.parse().ok().filter(|bits| (1..=64).contains(bits))?)),
            _ => None,
        })
    }

    /// The sign of a 32-bit operation.
    pub fn sign(&self) -> Sign {
        self.pick(&[("U32", Sign::Unsigned), ("S32", Sign::Signed)]).unwrap_or(Sign::Signed)
    }

    /// Says that the results are not modelled for this form.
    pub fn give_up(&self) {
        self.inexact.set(true);
    }

    /// Whether every modifier and operand was taken into account.
    pub fn is_exact(&self) -> bool {
        let all_used = self.used.get().count_ones() as usize == self.modifiers.len();
        all_used && self.remaining() == 0 && !self.inexact.get()
    }

    pub fn remaining(&self) -> usize {
        self.operands.len() - self.next
    }

    pub fn peek(&self) -> Option<Kind<'a>> {
        self.operands.get(self.next).map(|operand| operand.kind)
    }

    pub fn operand(&mut self) -> Option<Operand<'a>> {
        let operand = *self.operands.get(self.next)?;
        self.next += 1;
        Some(operand)
    }

    pub fn output(&mut self) -> Option<Output> {
        if let Kind::Register(reg) = self.operand()?.kind { Some(reg) } else { None }
    }

    pub fn outputs(&mut self, count: u8) -> Option<Vec<Output>> {
        let first = self.output()?;
        Some((0..count).map(|step| following(first, step)).collect())
    }

    /// Takes the next operand if it is a predicate.
    pub fn predicate_output(&mut self) -> Option<Output> {
        let Kind::Predicate(reg) = self.peek()? else { return None };
        self.next += 1;
        Some(reg)
    }

    /// Takes the next operand if it is a predicate.
    pub fn predicate(&mut self) -> Option<Expr> {
        let value = predicate(*self.operands.get(self.next)?)?;
        self.next += 1;
        Some(value)
    }

    /// Word `step` of an operand, without its marks.
    pub fn raw(&self, operand: Operand, step: u8) -> Option<Expr> {
        Some(match operand.kind {
            Kind::Register(reg) => register(following(reg, step)),
            Kind::Integer(value) if step > 0 => Expr::Const((value >> 32) as u32),
            // A negative 20-bit immediate is printed without its sign: always before Maxwell, and then in IADD3.
            Kind::Integer(value @ 0x80000..0x100000) if self.has_short_immediate() => {
                Expr::Const(value as u32 | 0xfff0_0000)
            }
            Kind::Integer(value) => Expr::Const(value as u32),
            Kind::Decimal(value) => Expr::Const((value as i64 >> (32 * step.min(1))) as u32),
            Kind::Constant(bank, offset) => {
                self.context.generation.constant(bank, self.sum(offset)? + 4 * u32::from(step))
            }
            Kind::Symbol(name, half) => self.symbol(name, if step > 0 { Half::High } else { half })?,
            Kind::Predicate(_) | Kind::Memory(_) | Kind::Name(_) => return None,
        })
    }

    fn has_short_immediate(&self) -> bool {
        self.before(Generation::Maxwell) && !self.name.ends_with("32I")
            || self.before(Generation::Volta) && self.name == "IADD3"
    }

    /// The value of `R2+0x10`.
    pub fn sum(&self, text: &str) -> Option<Expr> {
        operand::split(text, *b"+ ")
            .try_fold(Expr::ZERO, |sum, term| Some(sum + self.raw(Operand::parse(term)?, 0)?))
    }

    /// The address of `name`, `name + 0x10` or `function + .L_x_5@srel`. Code addresses count from
    /// the function's start.
    fn symbol(&self, text: &str, half: Half) -> Option<Expr> {
        let (name, addend) =
            text.split_once('+').map_or((text, ""), |(name, addend)| (name.trim(), addend.trim()));
        let label = addend.split_once('@').map_or(name.split('@').next()?, |(label, _)| label);
        if let Some(address) = self.address_of(label).filter(|_| label.starts_with(['.', '$', '0'])) {
            return Some(Expr::Const(if half == Half::Low { address } else { 0 }));
        }
        let addend = if half == Half::Low { self.sum(&addend.to_ascii_uppercase())? } else { Expr::ZERO };
        Some(Expr::Symbol(name.into(), half) + addend)
    }

    /// An integer operand, with its marks applied.
    pub fn integer(&self, operand: Operand) -> Option<Expr> {
        if !operand.suffix.is_empty() {
            self.give_up();
        }
        let mut value = self.raw(operand, 0)?;
        if operand.absolute {
            value = super::bits::magnitude(value);
        }
        Some(if operand.negated {
            Expr::ZERO - value
        } else if operand.inverted {
            !value
        } else {
            value
        })
    }

    pub fn word(&mut self) -> Option<Expr> {
        let operand = self.operand()?;
        self.integer(operand)
    }

    pub fn words(&mut self, count: u8) -> Option<Vec<Expr>> {
        let operand = self.operand()?;
        (0..count).map(|step| self.raw(operand, step)).collect()
    }

    pub fn pair(&mut self) -> Option<Pair> {
        self.words(2)?.try_into().ok()
    }

    pub fn immediate(&mut self) -> Option<u32> {
        self.word()?.constant()
    }

    pub fn set(&mut self, output: Output, value: Expr) -> Option<()> {
        // Exactly, since most instructions write one register and the list is kept.
        self.writes.reserve_exact(output.iter().len());
        self.writes.extend(output.map(|reg| (reg, value)));
        Some(())
    }

    pub fn set_words(&mut self, first: Output, words: impl IntoIterator<Item = Expr>) -> Option<()> {
        words.into_iter().zip(0..).try_for_each(|(word, step)| self.set(following(first, step), word))
    }

    pub fn emit(&mut self, op: Op) -> Option<()> {
        self.emit_if(Expr::TRUE, op)
    }

    pub fn emit_if(&mut self, condition: Expr, op: Op) -> Option<()> {
        self.ops.push((condition, op));
        Some(())
    }

    /// Emits the writes so far; unless they are `exact`, only as the registers that change.
    pub fn finish_compute(&mut self, exact: bool) {
        let writes = std::mem::take(&mut self.writes);
        let op = if exact {
            Op::Compute(writes)
        } else {
            let (outputs, mut inputs): (Vec<Reg>, Vec<Expr>) = writes.into_iter().unzip();
            inputs.extend(self.inputs(self.next));
            Op::Opaque { outputs, inputs }
        };
        self.emit(op);
    }

    /// The values of the operands from position `first`.
    pub fn inputs(&self, first: usize) -> Vec<Expr> {
        let value = |&operand: &Operand| match operand.kind {
            Kind::Memory(sum) => self.sum(sum),
            _ => predicate(operand).or_else(|| self.raw(operand, 0)),
        };
        self.operands
            .iter()
            .skip(first)
            .filter_map(value)
            .filter(|value| value.constant().is_none())
            .collect()
    }
}
