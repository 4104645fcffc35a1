//! The syntax of `--arg` and `--var`.

use std::fmt;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::InvalidLaunch;

/// What a kernel parameter, a field or a variable is set to.
#[derive(Clone, Debug, PartialEq)]
pub enum Argument {
    /// `i32:5`
    Value(Value),
    /// `array:i32:1:256`: that many copies, in place.
    Array(Value, u32),
    /// `struct[zeros:4KiB,12=i32:5]`, in place. What no field covers is zero.
    Struct(Vec<Field>),
    /// `zeros:1MiB`: a pointer to new memory. Fields in brackets are written over its contents.
    Buffer(Contents, Vec<Field>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Contents {
    Zeros {
        bytes: u64,
    },
    Fill {
        value: Value,
        bytes: u64,
    },
    /// The 32-bit words 0, 1, 2 and so on.
    Indices {
        bytes: u64,
    },
    /// 32-bit words below a bound, the same on every run.
    Random {
        below: NonZeroU32,
        bytes: u64,
    },
    File(PathBuf),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    /// Where none is given, the field follows the one before, aligned as in C.
    pub offset: Option<u64>,
    pub argument: Argument,
}

/// `NAME=SPEC`: what a `__device__` variable holds when the kernel starts.
#[derive(Clone, Debug, PartialEq)]
pub struct Preset {
    pub variable: String,
    pub argument: Argument,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    pub kind: ValueKind,
    /// Zero above the value's own bytes.
    pub bits: u64,
}

/// Each holds its size in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ValueKind {
    Signed(u8),
    Unsigned(u8),
    Float(u8),
}

const UNITS: [(&str, u64); 3] = [("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
const MAX_NESTING: usize = 16;

impl Value {
    pub fn i32(value: i32) -> Value {
        Value { kind: ValueKind::Signed(4), bits: u64::from(value as u32) }
    }

    pub fn size(self) -> usize {
        let (ValueKind::Signed(size) | ValueKind::Unsigned(size) | ValueKind::Float(size)) = self.kind;
        size.into()
    }

    pub fn bytes(self) -> Vec<u8> {
        self.bits.to_le_bytes()[..self.size()].to_vec()
    }

    fn parse(kind: &str, text: &str) -> Result<Value, InvalidLaunch> {
        let lower = kind.to_ascii_lowercase();
        let size = |bits: &str| bits.parse::<u8>().map_or(0, |bits| bits / 8);
        let parsed = match lower.split_at_checked(1) {
            Some(("i", bits @ ("8" | "16" | "32" | "64"))) => ValueKind::Signed(size(bits)),
            Some(("u", bits @ ("8" | "16" | "32" | "64"))) => ValueKind::Unsigned(size(bits)),
            Some(("f", bits @ ("32" | "64"))) => ValueKind::Float(size(bits)),
            _ => return invalid(format!("`{kind}` is not a type; use i8 to i64, u8 to u64, f32 or f64")),
        };
        let bits = match parsed {
            ValueKind::Float(4) => text.parse::<f32>().ok().map(|value| value.to_bits().into()),
            ValueKind::Float(_) => text.parse().ok().map(f64::to_bits),
            ValueKind::Signed(size) => integer_bits(text, size, true),
            ValueKind::Unsigned(size) => integer_bits(text, size, false),
        };
        bits.map_or_else(
            || invalid(format!("`{text}` is no {lower}")),
            |bits| Ok(Value { kind: parsed, bits }),
        )
    }
}

/// Hexadecimal gives the bits themselves, whatever the sign.
fn integer_bits(text: &str, size: u8, signed: bool) -> Option<u64> {
    let span = 1i128 << (8 * size);
    let (value, least) = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => (i128::from_str_radix(digits, 16).ok()?, 0),
        None => (text.parse().ok()?, if signed { -span / 2 } else { 0 }),
    };
    (least..least + span).contains(&value).then(|| value.rem_euclid(span) as u64)
}

/// Reads a byte count such as `512` or `4KiB`.
pub fn parse_bytes(text: &str) -> Result<u64, InvalidLaunch> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let mut units = UNITS.iter().chain(&[("B", 1), ("", 1)]);
    let scale = units.find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()));
    let bytes = digits.parse::<u64>().ok().zip(scale).and_then(|(count, unit)| count.checked_mul(unit.1));
    bytes.ok_or_else(|| InvalidLaunch(format!("`{text}` is not a size; write one like 512, 4KiB or 1MiB")))
}

fn invalid<T>(message: String) -> Result<T, InvalidLaunch> {
    Err(InvalidLaunch(message))
}

impl Contents {
    /// None if it does not have the form of a buffer.
    fn parse(kind: &str, parts: &[&str]) -> Result<Option<Contents>, InvalidLaunch> {
        Ok(Some(match (kind, parts) {
            ("zeros", [size]) => Contents::Zeros { bytes: parse_bytes(size)? },
            ("fill", [kind, value, size]) => {
                Contents::Fill { value: Value::parse(kind, value)?, bytes: parse_bytes(size)? }
            }
            ("indices", [size]) => Contents::Indices { bytes: parse_bytes(size)? },
            ("random", [below, size]) => match below.parse() {
                Ok(below) => Contents::Random { below, bytes: parse_bytes(size)? },
                Err(_) => return invalid(format!("`{below}` is not a bound; write a number from 1")),
            },
            _ => return Ok(None),
        }))
    }
}

impl Argument {
    /// Makes relative `file:` paths start from `folder`.
    pub fn anchor(&mut self, folder: &Path) {
        match self {
            Argument::Buffer(Contents::File(path), _) => *path = folder.join(&*path),
            Argument::Buffer(_, fields) | Argument::Struct(fields) => {
                fields.iter_mut().for_each(|field| field.argument.anchor(folder))
            }
            Argument::Value(_) | Argument::Array(..) => {}
        }
    }
}

impl FromStr for Argument {
    type Err = InvalidLaunch;

    fn from_str(text: &str) -> Result<Argument, InvalidLaunch> {
        let text = text.trim();
        // A path may hold any character, so it takes no fields.
        if let Some((_, path)) = text.split_once(':').filter(|(head, _)| head.eq_ignore_ascii_case("file")) {
            return Ok(Argument::Buffer(Contents::File(path.into()), Vec::new()));
        }
        let (head, fields) = match text.split_once('[') {
            Some((head, rest)) => (head, Some(parse_fields(rest, text)?)),
            None => (text, None),
        };
        let parts: Vec<&str> = head.split(':').map(str::trim).collect();
        let kind = parts[0].to_ascii_lowercase();
        if let Some(contents) = Contents::parse(&kind, &parts[1..])? {
            return Ok(Argument::Buffer(contents, fields.unwrap_or_default()));
        }
        match (kind.as_str(), &parts[1..], fields) {
            ("struct", [], Some(fields)) => Ok(Argument::Struct(fields)),
            ("array", [kind, value, count], None) => match count.parse() {
                Ok(count) => Ok(Argument::Array(Value::parse(kind, value)?, count)),
                Err(_) => invalid(format!("`{count}` is not a number of elements")),
            },
            (kind, [value], None) if kind.ends_with(|c: char| c.is_ascii_digit()) => {
                Value::parse(kind, value).map(Argument::Value)
            }
            _ => invalid(format!(
                "`{text}` is not an argument; write a buffer (zeros:1MiB, fill:i32:-1:4KiB, file:PATH), \
                 a value (i32:5, f32:0.5) or a struct (struct[zeros:4KiB,i32:5])"
            )),
        }
    }
}

/// Reads what follows the first `[` of `whole`.
fn parse_fields(rest: &str, whole: &str) -> Result<Vec<Field>, InvalidLaunch> {
    let unbalanced = || InvalidLaunch(format!("the brackets of `{whole}` do not match"));
    let inner = rest.strip_suffix(']').ok_or_else(unbalanced)?;
    let (mut depth, mut start, mut texts) = (0usize, 0, Vec::new());
    for (position, character) in inner.char_indices() {
        match character {
            '[' if depth == MAX_NESTING => return invalid(format!("`{whole}` is nested too deeply")),
            '[' => depth += 1,
            ']' => depth = depth.checked_sub(1).ok_or_else(unbalanced)?,
            ',' if depth == 0 => texts.push(&inner[std::mem::replace(&mut start, position + 1)..position]),
            _ => {}
        }
    }
    texts.extend((!inner.trim().is_empty()).then(|| &inner[start..]));
    texts.into_iter().map(|text| parse_field(text.trim())).collect()
}

fn parse_field(text: &str) -> Result<Field, InvalidLaunch> {
    match text.split_once('=').filter(|_| text.starts_with(|c: char| c.is_ascii_digit())) {
        Some((offset, spec)) => Ok(Field { offset: Some(parse_bytes(offset)?), argument: spec.parse()? }),
        None => Ok(Field { offset: None, argument: text.parse()? }),
    }
}

impl FromStr for Preset {
    type Err = InvalidLaunch;

    fn from_str(text: &str) -> Result<Preset, InvalidLaunch> {
        match text.split_once('=') {
            Some((name, spec)) => Ok(Preset { variable: name.trim().to_owned(), argument: spec.parse()? }),
            None => invalid(format!("`{text}` sets no variable; write NAME=SPEC, like lock=i32:1")),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = 8 * self.size();
        match self.kind {
            ValueKind::Signed(_) => {
                write!(f, "i{width}:{}", (self.bits << (64 - width)) as i64 >> (64 - width))
            }
            ValueKind::Unsigned(_) => write!(f, "u{width}:{}", self.bits),
            ValueKind::Float(4) => write!(f, "f32:{}", f32::from_bits(self.bits as u32)),
            ValueKind::Float(_) => write!(f, "f64:{}", f64::from_bits(self.bits)),
        }
    }
}

fn format_bytes(bytes: u64) -> String {
    let unit = UNITS.iter().find(|(_, scale)| bytes > 0 && bytes.is_multiple_of(*scale));
    unit.map_or_else(|| bytes.to_string(), |(name, scale)| format!("{}{name}", bytes / scale))
}

fn format_fields(fields: &[Field]) -> String {
    let texts = fields.iter().map(|Field { offset, argument }| match offset {
        Some(offset) => format!("{offset}={argument}"),
        None => argument.to_string(),
    });
    format!("[{}]", texts.collect::<Vec<_>>().join(","))
}

impl fmt::Display for Argument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Argument::Value(value) => write!(f, "{value}"),
            Argument::Array(value, count) => write!(f, "array:{value}:{count}"),
            Argument::Struct(fields) => write!(f, "struct{}", format_fields(fields)),
            Argument::Buffer(contents, fields) => {
                match contents {
                    Contents::Zeros { bytes } => write!(f, "zeros:{}", format_bytes(*bytes))?,
                    Contents::Fill { value, bytes } => write!(f, "fill:{value}:{}", format_bytes(*bytes))?,
                    Contents::Indices { bytes } => write!(f, "indices:{}", format_bytes(*bytes))?,
                    Contents::Random { below, bytes } => {
                        write!(f, "random:{below}:{}", format_bytes(*bytes))?
                    }
                    Contents::File(path) => write!(f, "file:{}", path.display())?,
                }
                if fields.is_empty() { Ok(()) } else { f.write_str(&format_fields(fields)) }
            }
        }
    }
}

impl fmt::Display for Preset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.variable, self.argument)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_print_as_they_are_written() {
        for text in [
            "zeros:1MiB",
            "fill:i32:-1:4KiB",
            "file:a[1],b=c:d",
            "indices:64",
            "random:4:1KiB",
            "i8:-128",
            "u64:18446744073709551615",
            "f32:0.1",
            "array:i32:1:256",
            "struct[]",
            "struct[zeros:4KiB[8=fill:f64:1.5:100,i16:2],12=i32:5]",
        ] {
            assert_eq!(text.parse::<Argument>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn case_spaces_and_hexadecimal_are_accepted() {
        let parsed: Argument = " Struct[ ZEROS:1 mib , I32:0xFFFFFFFF ]".parse().unwrap();
        assert_eq!(parsed.to_string(), "struct[zeros:1MiB,i32:-1]");
    }

    #[test]
    fn errors_name_the_part_at_fault() {
        for (text, cause) in [
            ("i32:2147483648", "is no i32"),
            ("u8:-1", "is no u8"),
            ("i24:1", "`i24` is not a type"),
            ("zeros:1MB", "`1MB` is not a size"),
            ("struct[i32:1", "brackets"),
            ("struct[i32:1]]", "brackets"),
            ("5", "is not an argument"),
            (&format!("{}{}", "struct[".repeat(99), "]".repeat(99)), "nested too deeply"),
        ] {
            let error = text.parse::<Argument>().unwrap_err().0;
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
