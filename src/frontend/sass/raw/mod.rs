//! Reads just enough of machine code to tell whether it is worth disassembling and analysing.

mod maxwell;
mod volta;

use std::ops::{BitAnd, BitOr, Not};

use crate::ir::Arch;

/// The outline of one instruction.
#[derive(Clone, Copy, Debug, Default)]
pub struct RawInstruction {
    pub kind: RawKind,
    /// Whether some lanes may skip it.
    pub is_guarded: bool,
    /// Exact for sums, arithmetic, loads and branches; not filled in for the rest.
    pub reads: Registers,
    pub writes: Registers,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RawKind {
    /// An integer addition.
    Sum,
    /// Other integer arithmetic and logic, comparisons, moves and constants.
    Arithmetic,
    Load,
    /// Any other work that involves no other thread.
    #[default]
    Work,
    /// Counts bits, as an aggregated atomic does with its lanes.
    BitCount,
    /// Of device or system scope, or on shared memory.
    Atomic,
    /// The atomic of a retry loop that the compiler made, which always gets on.
    CompareStore,
    /// Of the whole block.
    Barrier,
    WarpSync,
    /// To this position in the code.
    Branch(usize),
    Call(usize),
    /// An exit or a return.
    End,
}

/// A set of registers of all files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers([u128; 3]);

impl Registers {
    /// Where the files after the general one start.
    const UNIFORM: usize = 256;
    const PREDICATE: usize = 352;
    const UNIFORM_PREDICATE: usize = 360;
    const COUNT: usize = 384;

    fn only(number: usize) -> Registers {
        Registers(std::array::from_fn(|word| u128::from(number / 128 == word) << (number % 128)))
    }

    pub fn is_empty(self) -> bool {
        self == Registers::default()
    }

    pub fn each(self) -> impl Iterator<Item = Registers> {
        (0..Registers::COUNT).map(Registers::only).filter(move |&one| !(self & one).is_empty())
    }
}

impl BitAnd for Registers {
    type Output = Registers;

    fn bitand(self, other: Registers) -> Registers {
        Registers(std::array::from_fn(|word| self.0[word] & other.0[word]))
    }
}

impl BitOr for Registers {
    type Output = Registers;

    fn bitor(self, other: Registers) -> Registers {
        Registers(std::array::from_fn(|word| self.0[word] | other.0[word]))
    }
}

impl Not for Registers {
    type Output = Registers;

    fn not(self) -> Registers {
        Registers(self.0.map(|word| !word))
    }
}

/// Nothing for a generation whose encoding was not compared with the disassembler's, or for code with
/// an instruction that is none of the [`RawKind`]s.
pub fn decode(code: &[u8], arch: Arch) -> Option<Vec<RawInstruction>> {
    match arch.number {
        50 | 52 | 53 | 60..=62 => maxwell::decode(code),
        70 | 72 | 75 | 80 | 86..=90 | 100 | 101 | 103 | 110 | 120 | 121 => volta::decode(code, arch),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_generation_is_not_read() {
        let exit = 0x000f_ea00_0380_0000_0000_0000_0000_794d_u128.to_le_bytes();
        assert_eq!(decode(&exit, Arch::new(90)).unwrap()[0].kind, RawKind::End);
        assert!([35, 95, 130].iter().all(|&number| decode(&exit, Arch::new(number)).is_none()));
    }
}
