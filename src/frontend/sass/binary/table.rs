//! Reads `encodings.txt`, whose head explains the notation.

use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;

/// The low bits of a word, which say what it does.
pub const OPCODE: Field = Field::range(0, 9);

pub struct Table<'t> {
    /// The alternatives of each rule. The first rules are the opcodes.
    pub rules: Vec<Vec<Template<'t>>>,
}

pub type Template<'t> = Vec<Piece<'t>>;

pub enum Piece<'t> {
    Text(&'t str),
    Rule(usize),
    FirstOf(Vec<Template<'t>>),
    /// By the field's value.
    Choice(Field, Vec<Template<'t>>),
    Register(Register),
    Number(Field, Notation),
    /// From here on, and in the guard, registers and predicates are the uniform ones.
    Uniform,
    Test(Test),
}

pub enum Test {
    Never,
    Is(Field, u64),
    IsNot(Field, u64),
    /// Bits that change nothing.
    Ignored(Field),
    OneBitSet(Field),
    /// `RZ`, `PT` and their uniform forms.
    Constant(Register),
    Architecture(RangeInclusive<u16>),
    Relocated,
}

#[derive(Clone, Copy)]
pub struct Register {
    pub start: u8,
    pub is_predicate: bool,
    pub is_uniform: bool,
    /// Added to the number.
    pub step: u8,
}

#[derive(Clone, Copy)]
pub enum Notation {
    Unsigned {
        scale: u8,
    },
    Signed {
        scale: u8,
    },
    Decimal,
    /// In units of this many bytes from the next instruction.
    Target {
        scale: u8,
    },
    Float {
        exponent_bits: u8,
    },
}

/// Up to three runs of bits, least significant first.
#[derive(Clone, Copy, Default)]
pub struct Field {
    runs: [(u8, u8); 3],
    pub mask: u128,
}

impl Field {
    pub const fn range(start: u8, length: u8) -> Field {
        Field { runs: [(start, length), (0, 0), (0, 0)], mask: ((1 << length) - 1) << start }
    }

    pub fn width(&self) -> u32 {
        self.mask.count_ones()
    }

    pub fn read(&self, word: u128) -> u64 {
        let run = |(start, length): (u8, u8)| (word >> start) & ((1 << length) - 1);
        if self.runs[1].1 == 0 {
            return ((word & self.mask) >> self.runs[0].0) as u64;
        }
        self.runs.iter().rev().fold(0, |high, &low| high << low.1 | run(low)) as u64
    }

    #[cfg(test)]
    pub fn write(&self, word: u128, mut value: u64) -> u128 {
        self.runs.iter().fold(word & !self.mask, |word, &(start, length)| {
            let bits = u128::from(value) & ((1 << length) - 1);
            value = value.unbounded_shr(length.into());
            word | bits << start
        })
    }

    fn parse(text: &str) -> Option<Field> {
        let mut field = Field::default();
        for (index, run) in text.split('+').enumerate() {
            let (first, last) = run.split_once('-').unwrap_or((run, run));
            let (first, last): (u8, u8) = (first.parse().ok()?, last.parse().ok()?);
            let run = Field::range(first, last.checked_sub(first)? + 1);
            (*field.runs.get_mut(index)?, field.mask) = (run.runs[0], field.mask | run.mask);
        }
        Some(field)
    }
}

impl<'t> Table<'t> {
    /// Gives the line that is malformed, if any. A rule must be complete before it is used.
    pub fn parse(text: &'t str) -> Result<Table<'t>, &'t str> {
        let mut table = Table { rules: (0..1 << OPCODE.width()).map(|_| Vec::new()).collect() };
        let mut names = FxHashMap::default();
        for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let (name, template) = line.split_once(' ').ok_or(line)?;
            let mut parser = Parser { rest: template.trim_start(), names: &names };
            let template = parser.template().filter(|_| parser.rest.is_empty()).ok_or(line)?;
            let rule = *names.entry(name).or_insert_with(|| {
                let opcode = name.strip_prefix("0x").and_then(|hex| usize::from_str_radix(hex, 16).ok());
                opcode.unwrap_or(table.rules.len())
            });
            table.rules.resize_with(table.rules.len().max(rule + 1), Vec::new);
            table.rules[rule].push(template);
        }
        Ok(table)
    }
}

struct Parser<'t, 'n> {
    rest: &'t str,
    names: &'n FxHashMap<&'t str, usize>,
}

impl<'t> Parser<'t, '_> {
    fn template(&mut self) -> Option<Template<'t>> {
        let mut pieces = Vec::new();
        loop {
            let text = self.until(b"{}()<>/?");
            pieces.extend((!text.is_empty()).then_some(Piece::Text(text)));
            pieces.push(match () {
                () if self.skip('?') => Piece::Test(Test::Never),
                () if self.skip('<') => Piece::Text("{"),
                () if self.skip('>') => Piece::Text("}"),
                () if self.skip('(') => Piece::FirstOf(self.alternatives(')')?),
                () if self.skip('{') => match self.until(b":}") {
                    head if self.skip('}') => self.simple(head)?,
                    head if self.skip(':') => Piece::Choice(Field::parse(head)?, self.alternatives('}')?),
                    _ => return None,
                },
                () => return Some(pieces),
            });
        }
    }

    fn alternatives(&mut self, closing: char) -> Option<Vec<Template<'t>>> {
        let mut alternatives = vec![self.template()?];
        while self.skip('/') {
            alternatives.push(self.template()?);
        }
        self.skip(closing).then_some(alternatives)
    }

    fn until(&mut self, stops: &[u8]) -> &'t str {
        let length = self.rest.bytes().position(|byte| stops.contains(&byte)).unwrap_or(self.rest.len());
        let taken;
        (taken, self.rest) = self.rest.split_at(length);
        taken
    }

    fn skip(&mut self, mark: char) -> bool {
        self.rest.strip_prefix(mark).map(|rest| self.rest = rest).is_some()
    }

    /// What stands in braces and has no parts.
    fn simple(&self, text: &str) -> Option<Piece<'t>> {
        let test = |test| Some(Piece::Test(test));
        if let Some((word, argument)) = text.split_once(' ') {
            let (bits, scale) = argument.split_once('*').unwrap_or((argument, "1"));
            let (number, scale) =
                (|notation| Some(Piece::Number(Field::parse(bits)?, notation)), scale.parse().ok()?);
            return match word {
                "hex" => number(Notation::Unsigned { scale }),
                "int" => number(Notation::Signed { scale }),
                "dec" => number(Notation::Decimal),
                "to" => number(Notation::Target { scale }),
                "f16" => number(Notation::Float { exponent_bits: 5 }),
                "f32" | "bf16" => number(Notation::Float { exponent_bits: 8 }),
                "f64" => number(Notation::Float { exponent_bits: 11 }),
                "onebit" => test(Test::OneBitSet(Field::parse(bits)?)),
                "none" => test(Test::Constant(register(bits)?)),
                "sm" => {
                    let (oldest, newest) = bits.split_once('-').unwrap_or((bits, bits));
                    test(Test::Architecture(oldest.parse().unwrap_or(0)..=newest.parse().unwrap_or(u16::MAX)))
                }
                _ => None,
            };
        }
        match (text.split_once('='), text.split_once('!')) {
            (Some((bits, "*")), _) => test(Test::Ignored(Field::parse(bits)?)),
            (Some((bits, value)), _) => test(Test::Is(Field::parse(bits)?, value.parse().ok()?)),
            (_, Some((bits, value))) => test(Test::IsNot(Field::parse(bits)?, value.parse().ok()?)),
            _ if text == "uniform" => Some(Piece::Uniform),
            _ if text == "relocated" => test(Test::Relocated),
            _ => register(text).map(Piece::Register).or(self.names.get(text).copied().map(Piece::Rule)),
        }
    }
}

fn register(text: &str) -> Option<Register> {
    let (text, step) = text.strip_suffix("+1").map_or((text, 0), |text| (text, 1));
    let plain = text.trim_start_matches('U');
    let start = plain.strip_prefix(['R', 'P'])?.parse().ok()?;
    Some(Register { start, is_predicate: plain.starts_with('P'), is_uniform: plain != text, step })
}
