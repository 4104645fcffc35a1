//! The operands of one instruction, read from text that is in capitals outside parentheses.

use crate::ir::{Half, Reg};

#[derive(Clone, Copy, Debug)]
pub struct Operand<'a> {
    pub kind: Kind<'a>,
    /// `-`
    pub negated: bool,
    /// `~` or `!`
    pub inverted: bool,
    /// `|…|`
    pub absolute: bool,
    /// What follows a register or constant: `H1`, `CC`, `64`. Never `REUSE`.
    pub suffix: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind<'a> {
    /// `None` is `RZ` or `URZ`.
    Register(Option<Reg>),
    /// `None` is `PT` or `UPT`.
    Predicate(Option<Reg>),
    Integer(i64),
    /// Written in decimal, as floats are.
    Decimal(f64),
    /// `c[bank][offset]`
    Constant(u8, &'a str),
    /// The sum inside `[…]`.
    Memory(&'a str),
    /// `` `(name) `` or `32@lo(name)`
    Symbol(&'a str, Half),
    /// `SR_TID.X`, `B0`, `CC.NEU`, `2D` and the like.
    Name(&'a str),
}

/// Stands for the bank of `` c[`(name)] ``, which the linker chooses. No image has it.
const UNLINKED_BANK: u8 = u8::MAX;

/// What each byte adds to the depth of brackets.
const NESTING: [i32; 256] = {
    let mut steps = [0; 256];
    (steps[b'[' as usize], steps[b'(' as usize], steps[b'{' as usize]) = (1, 1, 1);
    (steps[b']' as usize], steps[b')' as usize], steps[b'}' as usize]) = (-1, -1, -1);
    steps
};

/// Splits at the `separators` that are outside all brackets.
pub fn split(text: &str, separators: [u8; 2]) -> impl Iterator<Item = &str> {
    let (mut rest, is_separator) = (text, move |byte| byte == separators[0] || byte == separators[1]);
    std::iter::from_fn(move || {
        let bytes = rest.as_bytes();
        let start = bytes.iter().position(|&byte| !is_separator(byte))?;
        let (mut end, mut depth) = (start, 0);
        while let Some(&byte) = bytes.get(end).filter(|&&byte| depth != 0 || !is_separator(byte)) {
            depth += NESTING[usize::from(byte)];
            end += 1;
        }
        let (part, after) = (&rest[start..end], &rest[end..]);
        rest = after;
        Some(part)
    })
}

/// Puts `text` in capitals and closes up `c [0x0] [0x8]`. Names in parentheses stay as they are.
pub fn normalize(text: &str, into: &mut String) {
    into.clear();
    // Nearly every line needs no more than capitals.
    let bytes = text.as_bytes();
    let is_apart = |bracket: usize| matches!(bytes[..bracket], [.., b']' | b'c' | b'C', b' ']);
    let is_irregular = |at: usize| bytes[at] != b'[' || is_apart(at);
    if text.is_ascii() && !memchr::memchr3_iter(b'(', b'\t', b'[', bytes).any(is_irregular) {
        into.push_str(text);
        return into.make_ascii_uppercase();
    }
    let mut depth = 0;
    for letter in text.chars() {
        match letter {
            '(' => depth += 1,
            ')' => depth -= 1,
            '[' if into.ends_with("] ")
                || into.ends_with(" C ")
                || into.ends_with("-C ")
                || into.ends_with("|C ") =>
            {
                into.pop();
            }
            _ => {}
        }
        if !letter.is_whitespace() {
            into.push(if depth > 0 { letter } else { letter.to_ascii_uppercase() });
        } else if !into.ends_with(' ') {
            into.push(' ');
        }
    }
}

impl<'a> Operand<'a> {
    pub fn parse(text: &'a str) -> Option<Operand<'a>> {
        let mut operand =
            Operand { kind: Kind::Name(text), negated: false, inverted: false, absolute: false, suffix: "" };
        // Most operands are a plain register.
        if let Some(kind) = register(text).or_else(|| number(text)) {
            return Some(Operand { kind, ..operand });
        }
        let body = text.trim_start_matches(|mark| {
            operand.negated |= mark == '-';
            operand.inverted |= mark == '~' || mark == '!';
            operand.absolute |= mark == '|';
            matches!(mark, '-' | '~' | '!' | '|')
        });
        let mut suffix = "";
        operand.kind =
            if let Some((head, last)) = body.strip_prefix("C[").and_then(|rest| rest.split_once("][")) {
                let offset;
                (offset, suffix) = last.rsplit_once(']')?;
                let Kind::Integer(bank) = number(head)? else { return None };
                Kind::Constant(bank.try_into().ok()?, offset)
            } else if let Some(inside) = body.strip_prefix("C[") {
                let offset;
                (offset, suffix) = inside.rsplit_once(']')?;
                Kind::Constant(UNLINKED_BANK, offset)
            } else if body.contains('[') {
                memory(body)?
            } else if let Some((head, name)) = body.split_once('(') {
                let half = if head == "32@HI" { Half::High } else { Half::Low };
                Kind::Symbol(name.strip_suffix(')')?.trim_matches(['(', ')']), half)
            } else {
                let (name, after) = body.split_at(body.find(['.', '|']).unwrap_or(body.len()));
                suffix = after;
                register(name).or_else(|| number(body)).unwrap_or(Kind::Name(body))
            };
        let mut suffixes = suffix.split(['.', '|']);
        operand.suffix = suffixes.find(|part| !matches!(*part, "" | "REUSE")).unwrap_or("");
        Some(operand)
    }
}

/// A descriptor before the brackets is no part of the address.
fn memory(text: &str) -> Option<Kind<'_>> {
    let (inside, _) = text.rsplit_once('[')?.1.split_once(']')?;
    Some(if text.starts_with(['[', 'D']) { Kind::Memory(inside) } else { Kind::Name(text) })
}

fn number(text: &str) -> Option<Kind<'static>> {
    let digits = text.trim_start_matches(['-', '+']);
    let sign = if text.starts_with('-') { -1 } else { 1 };
    if let Some(hex) = digits.strip_prefix("0X") {
        return Some(Kind::Integer((u64::from_str_radix(hex, 16).ok()? as i64).wrapping_mul(sign)));
    }
    let (digits, sign) = digits.strip_suffix(".NEG").map_or((digits, sign), |digits| (digits, -sign));
    let magnitude = match digits {
        "INF" => f64::INFINITY,
        "QNAN" | "SNAN" | "NAN" => f64::NAN,
        _ if digits.starts_with(|first: char| first.is_ascii_digit()) => digits.parse().ok()?,
        _ => return None,
    };
    Some(Kind::Decimal(magnitude.copysign(sign as f64)))
}

fn register(name: &str) -> Option<Kind<'static>> {
    let append =
        |number: u8, digit: &u8| number.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)? as u8);
    let index = |digits: &[u8]| digits.iter().try_fold(0, append).filter(|_| !digits.is_empty());
    Some(match name.as_bytes() {
        b"RZ" | b"URZ" | b"SRZ" => Kind::Register(None),
        b"PT" | b"UPT" => Kind::Predicate(None),
        [b'R', digits @ ..] => Kind::Register(Some(Reg::General(index(digits)?.into()))),
        [b'P', digits @ ..] => Kind::Predicate(Some(Reg::Predicate(index(digits)?.into()))),
        [b'U', b'R', digits @ ..] => Kind::Register(Some(Reg::Uniform(index(digits)?))),
        [b'U', b'P', digits @ ..] => Kind::Predicate(Some(Reg::UniformPredicate(index(digits)?))),
        _ => return None,
    })
}

/// The register `step` places after `first`, as wide values use them.
pub fn following(first: Option<Reg>, step: u8) -> Option<Reg> {
    match first? {
        Reg::General(index) => Some(Reg::General(index + u32::from(step))),
        Reg::Uniform(index) => index.checked_add(step).map(Reg::Uniform),
        other => Some(other),
    }
}
