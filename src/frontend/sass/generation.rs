//! What differs between GPU generations: the layout of constant bank 0 and of the code.

use super::listing::FunctionText;
use crate::ir::{Arch, Axis, Bank, ClusterValue, Expr, Half, Prim, Reconvergence, Special};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Generation {
    Fermi,
    Kepler,
    /// Pascal too.
    Maxwell,
    /// Through Ada.
    Volta,
    Hopper,
    Blackwell,
}

/// Byte offsets in bank 0.
struct Layout {
    block_dim: u32,
    grid_dim: u32,
    stack_top: Option<u32>,
    /// The low word, and the high word where the bank holds one.
    shared_window: (u32, Option<u32>),
    local_window: (u32, Option<u32>),
    parameters: u32,
}

impl Generation {
    pub fn of(arch: Arch) -> Generation {
        match arch.number {
            ..30 => Generation::Fermi,
            30..50 => Generation::Kepler,
            50..70 => Generation::Maxwell,
            70..90 => Generation::Volta,
            90..100 => Generation::Hopper,
            100.. => Generation::Blackwell,
        }
    }

    /// For a listing that names no architecture: the first clue that it holds decides.
    pub fn infer(functions: &[FunctionText]) -> Generation {
        use Generation::*;
        const WIDE_MARKS: &[&str] =
            &["BSSY", "BSYNC", "YIELD", "WARPSYNC", ".STRONG", "IMAD.MOV", "ULDC", "LDCU", "[UR"];
        const WIDE: &[(Generation, &[&str])] = &[
            (Blackwell, &["LDCU", ".RECONVERGENT", ".RELIABLE", "R1,C[0X0][0X37C]"]),
            (Volta, &["C[0X0][0X118]", "C[0X0][0X160]", "RED.E"]),
            (Hopper, &["DESC[", "LDCR1,", "VIADD", "C[0X0][0X210]"]),
            (Volta, &[""]),
        ];
        const NARROW: &[(Generation, &[&str])] = &[
            (Fermi, &["C[0X1][0X100]", "STSUL"]),
            (Kepler, &["R1,C[0X0][0X44]", "STSCUL"]),
            (Maxwell, &["R1,C[0X0][0X20]", "XMAD", "\nSYNC", "LDG.", "STG.", "ATOMS"]),
            (Kepler, &["C[0X0][0X140]"]),
            (Fermi, &[".S", "C[0X0][0X20]", "C[0XE]"]),
            (Maxwell, &[""]),
        ];
        let statements = || functions.iter().flat_map(|function| &function.statements);
        let mut text: String = statements().flat_map(|statement| ["\n", statement.text]).collect();
        text.retain(|letter| letter != ' ');
        text.make_ascii_uppercase();
        let holds = |clues: &[&str]| clues.iter().any(|clue| text.contains(clue));
        let wide = if functions.iter().all(|function| function.addressed) {
            statements().all(|statement| statement.address % 16 == 0)
        } else {
            holds(WIDE_MARKS) || holds(&["R1,C[0X0][0X28]"])
        };
        let clues = if wide { WIDE } else { NARROW };
        clues.iter().find(|(_, clues)| holds(clues)).map_or(Volta, |&(generation, _)| generation)
    }

    pub fn reconvergence(self) -> Reconvergence {
        if self < Generation::Volta { Reconvergence::TokenStack } else { Reconvergence::Barriers }
    }

    /// The address of the instruction at `address`, which may name a slot of scheduling data.
    pub fn skip_control_word(self, address: u32) -> u32 {
        let is_slot = match self {
            Generation::Kepler => address.is_multiple_of(0x40),
            Generation::Maxwell => address.is_multiple_of(0x20),
            _ => false,
        };
        address.saturating_add(if is_slot { 8 } else { 0 })
    }

    pub fn instruction_bytes(self) -> u32 {
        if self < Generation::Volta { 8 } else { 16 }
    }

    fn layout(self) -> Layout {
        let (block_dim, grid_dim, stack_top, shared_window, local_window, parameters) = match self {
            Generation::Fermi => (0x8, 0x14, None, (0x0, None), (0x4, None), 0x20),
            Generation::Kepler => (0x28, 0x34, Some(0x44), (0x20, None), (0x24, None), 0x140),
            Generation::Maxwell => (0x8, 0x14, Some(0x20), (0x0, Some(0x100)), (0x4, Some(0x104)), 0x140),
            Generation::Volta => (0x0, 0xc, Some(0x28), (0x18, Some(0x1c)), (0x20, Some(0x24)), 0x160),
            Generation::Hopper => (0x0, 0xc, Some(0x28), (0x18, Some(0x1c)), (0x20, Some(0x24)), 0x210),
            Generation::Blackwell => {
                (0x360, 0x370, Some(0x37c), (0x2f0, Some(0x2f4)), (0x2f8, Some(0x2fc)), 0x380)
            }
        };
        Layout { block_dim, grid_dim, stack_top, shared_window, local_window, parameters }
    }

    /// What bank 0 says of clusters, dynamic shared memory and the workspace of a cooperative launch.
    fn launch_value(self, offset: u32) -> Option<Special> {
        use ClusterValue::{Blocks, Count, IsExplicit, Reciprocal, Size};
        use Generation::{Blackwell, Hopper, Maxwell, Volta};
        let axis = |first: u32| [Axis::X, Axis::Y, Axis::Z][(offset - first) as usize / 4];
        Some(match (self, offset) {
            (Maxwell, 0x34) | (Volta, 0x8c) | (Hopper, 0x44) | (Blackwell, 0x254) => {
                Special::GridWorkspace(Half::High)
            }
            (Maxwell, 0x38) | (Volta, 0x90) | (Hopper, 0x48) | (Blackwell, 0x258) => {
                Special::GridWorkspace(Half::Low)
            }
            (Volta | Hopper, 0x2c) | (Blackwell, 0x2ac) => Special::DynamicSharedBytes,
            (Hopper, 0x140) | (Blackwell, 0x36c) => Special::Cluster(IsExplicit),
            (Hopper, 0x188) | (Blackwell, 0x2cc) => Special::Cluster(Blocks),
            (Hopper, 0x144..0x150) => Special::Cluster(Size(axis(0x144))),
            (Hopper, 0x150..0x15c) => Special::Cluster(Reciprocal(axis(0x150))),
            (Hopper, 0x15c..0x168) => Special::Cluster(Count(axis(0x15c))),
            (Blackwell, 0x2a0..0x2ac) => Special::Cluster(Size(axis(0x2a0))),
            (Blackwell, 0x2b0..0x2bc) => Special::Cluster(Reciprocal(axis(0x2b0))),
            (Blackwell, 0x2c0..0x2cc) => Special::Cluster(Count(axis(0x2c0))),
            _ => return None,
        })
    }

    /// The word `c[bank][offset]`.
    pub fn constant(self, bank: u8, offset: Expr) -> Expr {
        let layout = self.layout();
        match (bank, offset.constant()) {
            (1, Some(0x100)) if self == Generation::Fermi => Expr::Special(Special::StackTop),
            // The descriptor that accesses name is no part of any address.
            (0, Some(offset))
                if matches!(
                    (self, offset & !4),
                    (Self::Volta, 0x118) | (Self::Hopper, 0x208) | (Self::Blackwell, 0x358)
                ) =>
            {
                Expr::ZERO
            }
            (0, Some(offset)) if offset < layout.parameters => {
                Expr::Special(self.launch_value(offset).unwrap_or_else(|| layout.special(offset)))
            }
            // Blackwell keeps these once for each cluster shape, and indexes them.
            (0, None)
                if self == Generation::Blackwell
                    && let Expr::Apply(Prim::Add, terms) = &offset
                    && let Some(start @ 0x240..0x2e0) = terms[1].constant() =>
            {
                self.constant(0, start.into())
            }
            // Otherwise only parameters are indexed.
            (0, _) => Expr::Bank(Bank::Parameters, Box::new(offset - layout.parameters)),
            _ => Expr::Bank(Bank::Numbered(bank), Box::new(offset)),
        }
    }
}

impl Layout {
    fn special(&self, offset: u32) -> Special {
        let axis = |base: u32| {
            [(0, Axis::X), (4, Axis::Y), (8, Axis::Z)].into_iter().find(|(step, _)| base + step == offset)
        };
        let half = |(low, high): (u32, Option<u32>)| {
            (low == offset).then_some(Half::Low).or((high == Some(offset)).then_some(Half::High))
        };
        (axis(self.block_dim).map(|(_, axis)| Special::BlockDim(axis)))
            .or(axis(self.grid_dim).map(|(_, axis)| Special::GridDim(axis)))
            .or(half(self.shared_window).map(Special::SharedWindow))
            .or(half(self.local_window).map(Special::LocalWindow))
            .or((self.stack_top == Some(offset)).then_some(Special::StackTop))
            .unwrap_or(Special::Other(offset))
    }
}
