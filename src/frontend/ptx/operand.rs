//! Operands and initialisers, with their constant expressions worked out.

use super::lexer::Cursor;
use super::syntax::{Class, Type};
use crate::ir::Format;

#[derive(Clone, Debug, PartialEq)]
pub enum Operand<'a> {
    /// A register, variable, function or label, plus a byte offset.
    Name(&'a str, i64),
    /// `!p`
    Not(&'a str),
    Integer(i64),
    Double(f64),
    /// `0f3F800000`, kept as bits so that a NaN stays the same one.
    Single(u32),
    /// `{a, b}`, `(a, b)` or `a|b`.
    List(Vec<Operand<'a>>),
    /// `[a]`; textures have more than one part.
    Address(Vec<Operand<'a>>),
}

const MAX_NESTING: usize = 32;
/// Binary operators, loosest first.
const PRECEDENCE: [&[&str]; 6] = [&["|"], &["^"], &["&"], &["<<", ">>"], &["+", "-"], &["*", "/", "%"]];

impl<'a> Operand<'a> {
    pub fn name(&self) -> Option<&'a str> {
        if let Operand::Name(name, 0) = self { Some(name) } else { None }
    }

    /// The members of a list; anything else is a list of one.
    pub fn members(&self) -> &[Operand<'a>] {
        if let Operand::List(members) = self { members } else { std::slice::from_ref(self) }
    }

    /// Every name in it, at any depth.
    pub fn names(&self) -> Vec<&'a str> {
        match self {
            Operand::Name(name, _) | Operand::Not(name) => vec![name],
            Operand::List(parts) | Operand::Address(parts) => parts.iter().flat_map(Operand::names).collect(),
            Operand::Integer(_) | Operand::Double(_) | Operand::Single(_) => Vec::new(),
        }
    }

    /// A literal as a value of type `of`.
    pub fn bits(&self, of: Type) -> Option<u64> {
        Some(match (self, of.class, of.bits) {
            (&Operand::Integer(value), Class::Predicate, _) => u64::from(value != 0),
            (&Operand::Integer(value), Class::Float(_), _) => Operand::Double(value as f64).bits(of)?,
            (&Operand::Integer(value), ..) => value as u64,
            (&Operand::Single(bits), Class::Float(Format::F64), _) => {
                f64::from(f32::from_bits(bits)).to_bits()
            }
            (&Operand::Single(bits), ..) => bits.into(),
            (&Operand::Double(value), _, 64) => value.to_bits(),
            (&Operand::Double(value), ..) => (value as f32).to_bits().into(),
            _ => return None,
        })
    }
}

impl<'a> Cursor<'a> {
    /// Reads operands up to and including `close`.
    pub fn operands(&mut self, close: &str) -> Option<Vec<Operand<'a>>> {
        self.list(close, 0)
    }

    pub fn operand(&mut self) -> Option<Operand<'a>> {
        self.nested_operand(0)
    }

    /// A literal without sign.
    pub fn integer(&mut self) -> Option<i64> {
        let value = parse_integer(self.peek())?;
        self.take();
        Some(value)
    }

    fn list(&mut self, close: &str, depth: usize) -> Option<Vec<Operand<'a>>> {
        let mut operands = Vec::new();
        while !self.eat(close) {
            if !operands.is_empty() {
                self.expect(",")?;
            }
            let operand = self.nested_operand(depth)?;
            operands.push(match self.eat("|") {
                true => Operand::List(vec![operand, self.nested_operand(depth)?]),
                false => operand,
            });
        }
        Some(operands)
    }

    fn nested_operand(&mut self, depth: usize) -> Option<Operand<'a>> {
        if depth > MAX_NESTING {
            return None;
        }
        let start = self.position;
        if let Some(value) = self.constant(0, depth) {
            // In an initialiser, `0xFF(name)` is the first byte of an address and `0xFF00(name)` the next.
            if self.eat("(") {
                let address = self.list(")", depth + 1)?.pop()?;
                return Some(if value == 0xff { address } else { Operand::Integer(0) });
            }
            return Some(Operand::Integer(value));
        }
        self.position = start;
        match self.peek() {
            open @ ("{" | "(") => {
                self.take();
                self.list(if open == "{" { "}" } else { ")" }, depth + 1).map(Operand::List)
            }
            "[" => {
                self.take();
                let address = self.list("]", depth + 1).map(Operand::Address);
                self.eat(".unified");
                address
            }
            "!" => self.expect("!").and_then(|()| self.name()).map(Operand::Not),
            _ => self.named(depth).or_else(|| self.float()),
        }
    }

    fn named(&mut self, depth: usize) -> Option<Operand<'a>> {
        let mut name = self.name()?;
        if name == "generic" && self.eat("(") {
            name = self.name()?;
            self.expect(")")?;
        }
        let offset = if matches!(self.peek(), "+" | "-") { self.constant(4, depth)? } else { 0 };
        Some(Operand::Name(name, offset))
    }

    fn float(&mut self) -> Option<Operand<'a>> {
        let negative = self.eat("-");
        let text = self.take_if(|text| text.starts_with(|c: char| c.is_ascii_digit() || c == '.'))?;
        let value = match text.split_at_checked(2) {
            Some(("0f" | "0F", digits)) => {
                return Some(Operand::Single(
                    u32::from_str_radix(digits, 16).ok()? ^ u32::from(negative) << 31,
                ));
            }
            Some(("0d" | "0D", digits)) => f64::from_bits(u64::from_str_radix(digits, 16).ok()?),
            _ => text.parse().ok()?,
        };
        Some(Operand::Double(if negative { -value } else { value }))
    }

    /// An integer expression whose operators bind at least as tightly as those of `level`.
    fn constant(&mut self, level: usize, depth: usize) -> Option<i64> {
        let Some(operators) = PRECEDENCE.get(level) else { return self.unary(depth) };
        let mut value = self.constant(level + 1, depth)?;
        while let Some(operator) = self.take_if(|text| operators.contains(&text)) {
            let right = self.constant(level + 1, depth)?;
            value = match operator {
                "|" => value | right,
                "^" => value ^ right,
                "&" => value & right,
                "<<" => value.wrapping_shl(right as u32),
                ">>" => value.wrapping_shr(right as u32),
                "+" => value.wrapping_add(right),
                "-" => value.wrapping_sub(right),
                "*" => value.wrapping_mul(right),
                "/" => value.checked_div(right)?,
                _ => value.checked_rem(right)?,
            };
        }
        Some(value)
    }

    fn unary(&mut self, depth: usize) -> Option<i64> {
        if depth > MAX_NESTING {
            return None;
        }
        match self.take() {
            "+" => self.unary(depth + 1),
            "-" => self.unary(depth + 1).map(i64::wrapping_neg),
            "~" => self.unary(depth + 1).map(|value| !value),
            "(" => self.constant(0, depth + 1).filter(|_| self.eat(")")),
            "WARP_SZ" => Some(32),
            text => parse_integer(text),
        }
    }
}

fn parse_integer(text: &str) -> Option<i64> {
    let text = text.strip_suffix('U').unwrap_or(text);
    let (digits, radix) = match text.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (digits, 16),
        Some(("0b" | "0B", digits)) => (digits, 2),
        _ => (text, if text.starts_with('0') { 8 } else { 10 }),
    };
    u64::from_str_radix(digits, radix).ok().map(|value| value as i64)
}
