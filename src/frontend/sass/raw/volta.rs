//! Volta to Blackwell: 128-bit words. The low nine bits are the operation, and the next three say where
//! its operands come from.

use std::ops::Range;

use super::{RawInstruction, RawKind, Registers};
use crate::ir::Arch;

const RZ: usize = 255;
const PT: usize = 7;

pub fn decode(code: &[u8], arch: Arch) -> Option<Vec<RawInstruction>> {
    let (words, []) = code.as_chunks::<16>() else { return None };
    let decode = |(position, word): (usize, &[u8; 16])| {
        Encoding { bits: u128::from_le_bytes(*word), position, arch }.decode()
    };
    words.iter().enumerate().map(decode).collect()
}

#[derive(Clone, Copy)]
struct Encoding {
    bits: u128,
    position: usize,
    arch: Arch,
}

impl Encoding {
    fn decode(self) -> Option<RawInstruction> {
        use RawKind::*;
        let none = Registers::default();
        let ([a, b, c], result) = (self.sources(), |words| self.registers(16, words, self.is_uniform()));
        let predicate = |at| self.predicate(at, self.is_uniform());
        let (verdicts, carry) = (predicate(81) | predicate(84), predicate(87));
        let (kind, reads, writes) = match self.field(0..9) {
            // MOV
            0x002 | 0x082 if self.arch.number < 100 || self.field(9..12) != 2 => (Arithmetic, b, result(1)),
            // ISETP, with the verdict on the low words if it is extended
            0x00c | 0x08c if self.field(72..73) == 1 => (Arithmetic, a | b | carry | predicate(68), verdicts),
            0x00c | 0x08c => (Arithmetic, a | b | carry, verdicts),
            // IADD3
            0x010 | 0x090 => (Sum, a | b | c | carry | predicate(77), result(1) | verdicts),
            // IMAD that multiplies by 1, or adds a product to its own result
            0x024 | 0x0a4
                if self.field(9..12) == 4 && self.field(32..64) == 1 || ((a | b) & result(1)).is_empty() =>
            {
                (Sum, a | b | c | carry, result(1) | predicate(81))
            }
            // LEA, LOP3, IMAD, then SHF
            0x011 | 0x091 | 0x012 | 0x092 | 0x024 | 0x0a4 => {
                (Arithmetic, a | b | c | carry, result(1) | predicate(81))
            }
            0x019 | 0x099 => (Arithmetic, a | b | c, result(1)),
            // IMAD.WIDE
            0x025 | 0x0a5 => (Arithmetic, a | b | c | c.upper_halves() | carry, result(2) | predicate(81)),
            // VIADD, then Blackwell's IADD
            0x036 => (Sum, a | b, result(1)),
            0x035 if self.arch.number >= 120 && self.field(73..74) == 0 => {
                (Sum, a | b | carry, result(1) | predicate(81))
            }
            0x035 if self.arch.number >= 120 => {
                (Sum, (a | b).upper_halves() | a | b | carry, result(2) | predicate(81))
            }
            // PLOP3, whose third operand may be uniform
            0x01c => {
                (Arithmetic, carry | predicate(77) | self.predicate(68, self.field(67..68) == 1), verdicts)
            }
            // Constants: LDC, ULDC and LDCU, and the special registers of S2R and S2UR
            0x182 => (Arithmetic, a, result(self.loaded_words())),
            0x0b9 => (Arithmetic, none, result(self.loaded_words())),
            0x1ac => (Arithmetic, self.registers(24, 1, true), self.registers(16, self.loaded_words(), true)),
            0x119 => (Arithmetic, none, result(1)),
            0x1c3 => (Arithmetic, none, self.registers(16, 1, true)),

            // One word: selects, bit fields, single and half precision, MUFU
            0x003 | 0x007..=0x00a | 0x013 | 0x016..=0x018 | 0x01a | 0x01b | 0x01e | 0x020..=0x023 | 0x026 => {
                (Work, none, result(1))
            }
            0x030..=0x033 | 0x035 | 0x03e | 0x045 | 0x087 | 0x096 | 0x09a | 0x09b | 0x101 | 0x108 => {
                (Work, none, result(1))
            }
            // One word and predicates: minima, IMAD.HI, FLO, SHFL
            0x00f | 0x027 | 0x046 | 0x048 | 0x0bd | 0x100 | 0x189 | 0x006 => {
                (Work, none, result(1) | verdicts)
            }
            // Predicates alone: float comparisons, UPLOP3, FCHK, QSPC
            0x00b | 0x02a | 0x034 | 0x09c | 0x102 => (Work, none, verdicts),
            0x1aa => (Work, none, result(1) | verdicts),
            // Up to two words: CS2R, double precision, conversions
            0x005 | 0x028 | 0x029 | 0x02b | 0x104..=0x107 | 0x110..=0x113 => (Work, none, result(2)),
            // VOTEU, R2UR and REDUX
            0x086 | 0x0ca | 0x1c2 | 0x1c4 => {
                (Work, none, self.registers(16, 1, true) | verdicts | self.predicate(81, false))
            }
            // LD, LDL and LDS, then LDG
            0x180 | 0x183 | 0x184 => (Load, a, result(self.loaded_words())),
            0x181 => (Load, a, result(self.loaded_words()) | predicate(81)),
            // Stores, fences, NOP, DEPBAR, ENDCOLLECTIVE, BSYNC, BREAK, BSSY, YIELD, BPT and asynchronous copies
            0x185..=0x188 | 0x18f | 0x192 | 0x1ab | 0x118 | 0x11a | 0x11b | 0x141 | 0x142 | 0x145 | 0x146 => {
                (Work, none, none)
            }
            0x15c | 0x1ae | 0x1af => (Work, none, none),
            // Whatever these write: R2P, B2R, MATCH, BMOV, LDSM and the matrix products of a warp
            0x004 | 0x11c | 0x1a1 | 0x037 | 0x03b | 0x03c | 0x03f => (Work, none, !none),
            0x155 | 0x156 => (Work, none, result(1)),
            0x109 | 0x0bf => (BitCount, none, result(1)),

            // ATOMS.CAST, whose verdict is a predicate on Blackwell
            0x18d if self.field(87..88) == 1 => {
                (CompareStore, none, if self.field(9..12) == 1 { result(1) } else { predicate(81) })
            }
            // On shared memory; then reductions and atomics elsewhere
            0x18c | 0x18d => (Atomic, none, result(4) | verdicts),
            0x18e | 0x1a6 if self.has_wide_scope() => (Atomic, none, none),
            0x18a | 0x18b | 0x1a2 | 0x1a3 | 0x1a8 | 0x1a9 if self.has_wide_scope() => {
                (Atomic, none, result(4) | verdicts)
            }
            // BAR with a fixed number and no count, and WARPSYNC
            0x11d if self.field(9..12) == 5 && self.field(42..54) == 0 => (Barrier, none, none),
            0x148 => (WarpSync, none, none),

            // BRA.DIV stands for the warp sync in its slow path.
            0x147 if self.field(32..34) == 2 => (WarpSync, none, none),
            0x147 if self.field(32..34) == 3 => return None,
            0x147 if self.field(9..12) == 2 => (Branch(self.target()?), self.predicate(24, true), none),
            0x147 => (Branch(self.target()?), predicate(87), none),
            0x144 if self.field(9..12) == 4 => (Call(self.target()?), none, !none),
            // EXIT, RET
            0x14d | 0x150 => (End, predicate(87), none),
            _ => return None,
        };
        let is_control = matches!(kind, Branch(_) | End);
        let is_guarded =
            self.field(12..16) != PT || is_control && (!reads.is_empty() || self.field(90..91) == 1);
        Some(RawInstruction { kind, is_guarded, reads: reads | predicate(12), writes })
    }

    fn field(self, bits: Range<u32>) -> usize {
        (self.bits >> bits.start) as usize & ((1 << bits.len()) - 1)
    }

    /// Whether it works on the uniform registers.
    fn is_uniform(self) -> bool {
        self.field(7..9) == 1
    }

    /// `words` registers from the one that the field `at` names.
    fn registers(self, at: u32, words: usize, is_uniform: bool) -> Registers {
        let uniform_zero =
            if self.arch.number < 100 { 63 } else { Registers::PREDICATE - Registers::UNIFORM };
        let (file, zero) = if is_uniform { (Registers::UNIFORM, uniform_zero) } else { (0, RZ) };
        let first = self.field(at..at + 8);
        (first..zero.min(first + words))
            .fold(Registers::default(), |set, number| set | Registers::only(file + number))
    }

    fn predicate(self, at: u32, is_uniform: bool) -> Registers {
        match self.field(at..at + 3) {
            PT => Registers::default(),
            number => Registers::only(
                number + if is_uniform { Registers::UNIFORM_PREDICATE } else { Registers::PREDICATE },
            ),
        }
    }

    /// The registers among the three operands. The others are immediates or constants.
    fn sources(self) -> [Registers; 3] {
        let register = |at| self.registers(at, 1, self.is_uniform());
        let (uniform, none) = (self.registers(32, 1, true), Registers::default());
        let (b, c) = match self.field(9..12) {
            1 => (register(32), register(64)),
            2 | 3 => (register(64), none),
            6 => (uniform, register(64)),
            7 => (register(64), uniform),
            _ => (none, register(64)),
        };
        [register(24), b, c]
    }

    fn loaded_words(self) -> usize {
        match self.field(73..76) {
            ..5 => 1,
            5 => 2,
            6 => 4,
            _ => 8,
        }
    }

    fn has_wide_scope(self) -> bool {
        if self.arch.number < 80 { self.field(77..79) >= 2 } else { matches!(self.field(77..81), 0x7 | 0xa) }
    }

    fn target(self) -> Option<usize> {
        let high = ((self.bits << 46) as i128 >> 80) as isize;
        let quads = if self.arch.number < 90 { high } else { high << 8 | self.field(16..24) as isize };
        (self.position + 1).checked_add_signed(quads / 4)
    }
}

impl Registers {
    /// Pairs are aligned, so none straddles two words of the set.
    fn upper_halves(self) -> Registers {
        Registers(self.0.map(|word| word << 1))
    }
}
