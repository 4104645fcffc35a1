//! PTX as it is written, with names not yet resolved.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::operand::Operand;
use crate::ir::{Arch, Format, FunctionKind, Sign};

#[derive(Default)]
pub struct File<'a> {
    pub arch: Option<Arch>,
    /// By the number that `.file` gives them.
    pub sources: BTreeMap<i64, Arc<str>>,
    pub variables: Vec<Declaration<'a>>,
    /// Those with a body.
    pub routines: Vec<Routine<'a>>,
    /// `.alias`: a second name, and the function that it stands for.
    pub aliases: BTreeMap<&'a str, &'a str>,
    pub problems: Vec<String>,
}

pub struct Routine<'a> {
    pub name: &'a str,
    pub kind: FunctionKind,
    pub signature: Signature<'a>,
    pub max_threads: Option<u32>,
    pub block_shape: Option<[u32; 3]>,
    pub cluster_shape: Option<[u32; 3]>,
    pub body: Vec<Statement<'a>>,
    pub first_line: u32,
    /// The line of the closing brace; none if the text ends before it.
    pub last_line: Option<u32>,
}

pub struct Signature<'a> {
    pub results: Vec<Declaration<'a>>,
    pub parameters: Vec<Declaration<'a>>,
}

pub enum Statement<'a> {
    Open,
    Close,
    Label(&'a str),
    Declare(Declaration<'a>),
    /// `.branchtargets` or `.calltargets`, under its label.
    Targets(&'a str, Vec<&'a str>),
    /// `.callprototype`, under its label.
    Prototype(&'a str, Signature<'a>),
    /// `.loc`
    Location {
        at: Position,
        inlined_at: Option<Position>,
    },
    Instruction(Instruction<'a>),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Position {
    pub file: i64,
    pub line: u32,
    pub column: i64,
}

pub struct Instruction<'a> {
    pub guard: Option<Operand<'a>>,
    /// With its modifiers.
    pub opcode: &'a str,
    /// None where they could not be read.
    pub operands: Option<Vec<Operand<'a>>>,
    pub text: Arc<str>,
    pub line: u32,
}

#[derive(Clone)]
pub struct Declaration<'a> {
    pub name: &'a str,
    pub space: StateSpace,
    pub element: Type,
    /// The length of a `.v2` or `.v4` type, else 1.
    pub vector: u32,
    /// Of the whole variable; 0 for an array of unstated length.
    pub size: u64,
    pub alignment: u64,
    /// `%r<N>` declares `%r0` to `%r(N-1)`.
    pub family: Option<u32>,
    pub initial: Vec<Operand<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateSpace {
    Register,
    Parameter,
    Local,
    Shared,
    Global,
    Constant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Type {
    pub class: Class,
    pub bits: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Predicate,
    /// `.b32` and its kin count as unsigned.
    Integer(Sign),
    /// One float, or as many as fill the type.
    Float(Format),
    /// `s16x2` and `u16x2`.
    IntegerPair(Sign),
    /// Formats whose arithmetic is not modelled.
    Packed,
}

impl StateSpace {
    /// Reads a modifier such as `shared::cta`, without its dot.
    pub fn parse(word: &str) -> Option<StateSpace> {
        Some(match word.split("::").next()? {
            "reg" => StateSpace::Register,
            "param" => StateSpace::Parameter,
            "local" => StateSpace::Local,
            "shared" => StateSpace::Shared,
            "global" => StateSpace::Global,
            "const" => StateSpace::Constant,
            _ => return None,
        })
    }
}

impl Type {
    pub const PREDICATE: Type = Type { class: Class::Predicate, bits: 1 };
    pub const U32: Type = Type::unsigned(32);
    pub const U64: Type = Type::unsigned(64);

    pub const fn unsigned(bits: u32) -> Type {
        Type { class: Class::Integer(Sign::Unsigned), bits }
    }

    /// Reads a modifier such as `u32`, without its dot.
    pub fn parse(word: &str) -> Option<Type> {
        let (class, bits) = match word {
            "pred" => return Some(Type::PREDICATE),
            "texref" | "samplerref" | "surfref" => return Some(Type::U64),
            "f16" => (Class::Float(Format::F16), 16),
            "f16x2" => (Class::Float(Format::F16), 32),
            "bf16" => (Class::Float(Format::BF16), 16),
            "bf16x2" => (Class::Float(Format::BF16), 32),
            "f32" => (Class::Float(Format::F32), 32),
            "f32x2" => (Class::Float(Format::F32), 64),
            "f64" => (Class::Float(Format::F64), 64),
            "u16x2" => (Class::IntegerPair(Sign::Unsigned), 32),
            "s16x2" => (Class::IntegerPair(Sign::Signed), 32),
            "e2m1x2" => (Class::Packed, 8),
            "e4m3x2" | "e5m2x2" | "e2m3x2" | "e3m2x2" | "ue8m0x2" | "e2m1x4" => (Class::Packed, 16),
            "tf32" | "u8x4" | "s8x4" => (Class::Packed, 32),
            "e4m3x4" | "e5m2x4" | "e2m3x4" | "e3m2x4" => (Class::Packed, 32),
            _ => match word.split_at_checked(1)? {
                (letter @ ("b" | "u" | "s"), bits @ ("8" | "16" | "32" | "64" | "128")) => (
                    Class::Integer(if letter == "s" { Sign::Signed } else { Sign::Unsigned }),
                    bits.parse().ok()?,
                ),
                _ => return None,
            },
        };
        Some(Type { class, bits })
    }

    pub fn sign(self) -> Sign {
        if let Class::Integer(sign) = self.class { sign } else { Sign::Unsigned }
    }

    pub fn format(self) -> Option<Format> {
        if let Class::Float(format) = self.class { Some(format) } else { None }
    }

    pub fn bytes(self) -> u32 {
        self.bits.div_ceil(8)
    }

    pub fn words(self) -> usize {
        self.bits.div_ceil(32) as usize
    }
}
