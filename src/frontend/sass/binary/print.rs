//! Prints one word as the disassembler would, if the table accounts for every bit of it.

use std::fmt::Write;

use super::table::{Field, Notation, OPCODE, Piece, Register, Table, Template, Test};

/// Stalls, scoreboards and hints for the operand cache, which change no result.
pub const SCHEDULING: Field = Field::range(105, 21);
pub const WORD_BYTES: u32 = 16;
const GUARD: Register = Register { start: 12, is_predicate: true, is_uniform: false, step: 0 };
const GUARD_INVERTED: Field = Field::range(15, 1);

/// What the linker puts in the place of a number.
pub struct Relocation {
    /// Any bit of the number.
    pub bit: u8,
    pub text: String,
}

/// Where a word stands.
#[derive(Clone, Copy, Default)]
pub struct Place<'a> {
    pub address: u32,
    pub relocation: Option<&'a Relocation>,
    /// The functions that start in this code, by address.
    pub symbols: &'a [(u32, &'a str)],
}

pub struct Printed {
    /// Whether the same word reads differently elsewhere.
    pub depends_on_place: bool,
}

/// Replaces `text`. `arch` is the number of an architecture.
pub fn print(table: &Table, arch: u16, word: u128, place: Place, text: &mut String) -> Option<Printed> {
    text.clear();
    let read = OPCODE.mask | SCHEDULING.mask | GUARD_INVERTED.mask;
    let progress = Progress { read, is_uniform: false, is_relocated: false, has_target: false };
    let mut printer = Printer { table, arch, word, place, text, progress };
    printer.first_of(&table.rules[OPCODE.read(word) as usize])?;

    let is_inverted = GUARD_INVERTED.read(word) == 1;
    if is_inverted || printer.test(&Test::Constant(GUARD)).is_none() {
        let body = std::mem::replace(printer.text, if is_inverted { "@!" } else { "@" }.to_owned());
        printer.register(GUARD)?;
        printer.text.extend([" ", &body]);
    }
    let Progress { read, is_relocated, has_target, .. } = printer.progress;
    (word & !read == 0 && is_relocated == place.relocation.is_some())
        .then_some(Printed { depends_on_place: has_target || is_relocated })
}

impl Register {
    /// Its bits, and the number that stands for `RZ` or `PT`.
    pub fn field(self, is_uniform: bool, arch: u16) -> (Field, u64) {
        let width = match self.is_predicate {
            true => 3,
            false if is_uniform && arch < 100 => 6,
            false => 8,
        };
        (Field::range(self.start, width), (1 << width) - 1)
    }
}

struct Printer<'a> {
    table: &'a Table<'a>,
    arch: u16,
    word: u128,
    place: Place<'a>,
    text: &'a mut String,
    progress: Progress,
}

/// What an alternative that fails has to take back, besides its text.
#[derive(Clone, Copy)]
struct Progress {
    read: u128,
    is_uniform: bool,
    is_relocated: bool,
    has_target: bool,
}

impl Printer<'_> {
    fn first_of(&mut self, alternatives: &[Template]) -> Option<()> {
        let (progress, length) = (self.progress, self.text.len());
        alternatives.iter().find_map(|template| {
            self.progress = progress;
            self.text.truncate(length);
            self.template(template)
        })
    }

    fn template(&mut self, template: &Template) -> Option<()> {
        for piece in template {
            match piece {
                Piece::Text(text) => self.text.push_str(text),
                Piece::Rule(rule) => self.first_of(&self.table.rules[*rule])?,
                Piece::FirstOf(alternatives) => self.first_of(alternatives)?,
                Piece::Choice(field, choices) => {
                    let chosen = choices.get(self.read(field) as usize)?;
                    self.template(chosen)?
                }
                Piece::Register(register) => self.register(*register)?,
                Piece::Number(field, notation) => self.number(field, *notation)?,
                Piece::Uniform => self.progress.is_uniform = true,
                Piece::Test(test) => self.test(test)?,
            }
        }
        Some(())
    }

    fn read(&mut self, field: &Field) -> u64 {
        self.progress.read |= field.mask;
        field.read(self.word)
    }

    fn relocation_in(&self, field: &Field) -> Option<&str> {
        self.place.relocation.filter(|it| field.mask >> it.bit & 1 == 1).map(|it| it.text.as_str())
    }

    fn test(&mut self, test: &Test) -> Option<()> {
        let holds = match test {
            Test::Never => false,
            Test::Is(field, value) => self.read(field) == *value && self.relocation_in(field).is_none(),
            Test::IsNot(field, value) => field.read(self.word) != *value,
            Test::Ignored(field) => {
                self.read(field);
                true
            }
            Test::OneBitSet(field) => field.read(self.word).is_power_of_two(),
            Test::Constant(register) => self.number_of(*register).is_none(),
            Test::Architecture(range) => range.contains(&self.arch),
            Test::Relocated => self.place.relocation.is_some(),
        };
        holds.then_some(())
    }

    fn number_of(&mut self, register: Register) -> Option<u64> {
        let (field, constant) = register.field(register.is_uniform || self.progress.is_uniform, self.arch);
        Some(self.read(&field) + u64::from(register.step)).filter(|&number| number < constant)
    }

    fn register(&mut self, register: Register) -> Option<()> {
        if register.is_uniform || self.progress.is_uniform {
            self.text.push('U');
        }
        self.text.push(if register.is_predicate { 'P' } else { 'R' });
        match self.number_of(register) {
            Some(number) => {
                let places = [100, 10, 1].into_iter().filter(|&place| number >= place || place == 1);
                self.text.extend(places.map(|place| char::from(b'0' + (number / place % 10) as u8)));
            }
            None if register.step > 0 => return None,
            None => self.text.push(if register.is_predicate { 'T' } else { 'Z' }),
        }
        Some(())
    }

    fn number(&mut self, field: &Field, notation: Notation) -> Option<()> {
        let bits = self.read(field);
        if let Some(symbol) = self.relocation_in(field).map(str::to_owned) {
            self.progress.is_relocated = true;
            return (bits == 0).then(|| self.text.push_str(&symbol));
        }
        let unused = 64 - field.width();
        let signed = |scale: u8| i128::from((bits << unused) as i64 >> unused) * i128::from(scale);
        let written = match notation {
            Notation::Unsigned { scale } => write!(self.text, "{:#x}", bits.checked_mul(scale.into())?),
            Notation::Signed { scale } => {
                write!(self.text, "{}{:#x}", if signed(scale) < 0 { "-" } else { "" }, signed(scale).abs())
            }
            Notation::Decimal => write!(self.text, "{bits}"),
            Notation::Target { scale } => {
                self.progress.has_target = true;
                let next = i128::from(self.place.address) + i128::from(WORD_BYTES);
                let target = u32::try_from(next + signed(scale)).ok()?;
                match self.place.symbols.binary_search_by_key(&target, |symbol| symbol.0) {
                    Ok(index) => write!(self.text, "`({})", self.place.symbols[index].1),
                    Err(_) => write!(self.text, "{target:#x}"),
                }
            }
            Notation::Float { exponent_bits } => {
                self.text.write_str(&decimal(float(bits, field.width(), exponent_bits.into())))
            }
        };
        written.ok()
    }
}

/// A binary float of any width. An immediate double is the upper half of one.
fn float(bits: u64, width: u32, exponent_bits: u32) -> f64 {
    let high = (bits << (32 - width)) as u32;
    match exponent_bits {
        11 => f64::from_bits(bits << (64 - width)),
        8 => f64::from(f32::from_bits(high).abs()).copysign(f64::from(high as i32)),
        _ => {
            let (exponent, fraction) = ((bits >> 10 & 31) as i32, (bits & 1023) as f64);
            let magnitude = match exponent {
                0 => fraction * 2f64.powi(-24),
                31 if fraction == 0.0 => f64::INFINITY,
                31 => f64::NAN,
                _ => (1024.0 + fraction) * 2f64.powi(exponent - 25),
            };
            magnitude.copysign(f64::from(high as i32))
        }
    }
}

/// C's `%.20g`, or `%.20e` from a thousand million on.
fn decimal(value: f64) -> String {
    let sign = if value.is_sign_negative() { '-' } else { '+' };
    if !value.is_finite() {
        return format!("{sign}{}", if value.is_nan() { "QNAN" } else { "INF" });
    }
    if value == 0.0 {
        return if sign == '-' { "-0.0" } else { "0" }.to_owned();
    }
    let is_large = value.abs() >= 1e9;
    let scientific = format!("{value:.*e}", if is_large { 20 } else { 19 });
    let (digits, exponent) = scientific.split_once('e').expect("it has an exponent");
    let trimmed = |digits: &str| digits.trim_end_matches('0').trim_end_matches('.').to_owned();
    match exponent.parse::<i32>().expect("it is a number") {
        exponent if is_large => format!("{digits}e+{exponent:02}"),
        exponent @ ..-4 => format!("{}e-{:02}", trimmed(digits), -exponent),
        exponent => trimmed(&format!("{value:.*}", (19 - exponent) as usize)),
    }
}
