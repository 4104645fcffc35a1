//! Reads the 128-bit machine code of Volta and later, without the disassembler.
//!
//! Each word is printed as nvdisasm would print it, and then lowered like any line of a listing. A function
//! with one word that `encodings.txt` does not account for is left to nvdisasm.

mod print;
#[cfg(test)]
mod sample;
mod table;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::sync::{Arc, LazyLock};

use rustc_hash::FxHashMap;

use super::generation::Generation;
use super::link;
use super::listing::{FunctionText, Lowered, Statement};
use crate::ir::{Arch, Function, FunctionKind, Op, SourceLine};
use print::{Place, SCHEDULING, WORD_BYTES};
use table::Table;

/// Those for which the table is held against nvdisasm.
const ARCHITECTURES: [u16; 15] = [70, 72, 75, 80, 86, 87, 88, 89, 90, 100, 101, 103, 110, 120, 121];
/// About 60 MB for each thread.
const MAX_KNOWN_WORDS: usize = 150_000;

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    Table::parse(include_str!("encodings.txt")).unwrap_or_else(|line| panic!("malformed encoding: {line}"))
});

thread_local! {
    static KNOWN: RefCell<Known> = RefCell::default();
}

/// One code section, with what the ELF file says of it. All lists are in the order of their addresses.
pub struct Code<'a> {
    pub name: &'a str,
    pub kind: FunctionKind,
    pub bytes: &'a [u8],
    /// The function itself, and the subroutines that are embedded in it.
    pub symbols: Vec<(u32, &'a str)>,
    pub relocations: Vec<Relocation<'a>>,
    /// Where each indirect branch can go.
    pub jump_tables: Vec<(u32, Vec<u32>)>,
    /// Each holds up to the next.
    pub lines: Vec<(u32, Arc<[SourceLine]>)>,
}

pub struct Relocation<'a> {
    pub address: u32,
    /// One of the `R_CUDA_…` numbers.
    pub kind: u32,
    pub symbol: &'a str,
    pub addend: i64,
}

/// Most words recur, in a kernel and between kernels, so each is printed and lowered once.
#[derive(Default)]
struct Known {
    arch: u16,
    positions: FxHashMap<u128, u32>,
    words: Vec<(Box<str>, Lowered)>,
}

/// Nothing if any of it is not covered.
pub fn decode(code: &Code, arch: Arch) -> Option<Function> {
    let (words @ [_, ..], []) = code.bytes.as_chunks() else { return None };
    if !ARCHITECTURES.contains(&arch.number) {
        return None;
    }
    let function = KNOWN.with_borrow_mut(|known| {
        if known.arch != arch.number || known.words.len() > MAX_KNOWN_WORDS {
            known.arch = arch.number;
            known.positions.clear();
            known.words.clear();
        }
        let positions = known.print(code, words)?;
        Some(link::function(&known.text(code, &positions), Generation::of(arch)))
    })?;
    // nvdisasm may know more, such as where a branch without a table goes.
    let is_unknown = |op: &Op| matches!(op, Op::Unknown { .. });
    (function.problems.is_empty() && !function.instructions.iter().any(|it| is_unknown(&it.op)))
        .then_some(function)
}

impl Known {
    /// The position in `self.words` of each of these.
    fn print(&mut self, code: &Code, words: &[[u8; 16]]) -> Option<Vec<u32>> {
        let (mut relocations, mut tables) =
            (code.relocations.iter().peekable(), code.jump_tables.iter().peekable());
        let (mut positions, mut text) = (Vec::with_capacity(words.len()), String::new());
        for (word, address) in words.iter().zip((0..).step_by(WORD_BYTES as usize)) {
            let word = u128::from_le_bytes(*word) & !SCHEDULING.mask;
            let mut relocation = None;
            while let Some(next) = relocations.next_if(|it| it.address == address) {
                if !next.is_for_the_scheduler() && relocation.replace(next.operand(code.name)?).is_some() {
                    return None;
                }
            }
            let table = tables.next_if(|table| table.0 == address).filter(|table| !table.1.is_empty());
            let is_plain = relocation.is_none() && table.is_none();
            if is_plain && let Some(&position) = self.positions.get(&word) {
                positions.push(position);
                continue;
            }
            let place = Place { address, relocation: relocation.as_ref(), symbols: &code.symbols };
            let printed = print::print(&TABLE, self.arch, word, place, &mut text)?;
            if let Some((_, targets)) = table {
                let targets: Vec<_> = targets.iter().map(|target| format!("{target:#x}")).collect();
                text += &format!(" (*\"BRANCH_TARGETS {}\"*)", targets.join(","));
            }
            if is_plain && !printed.depends_on_place {
                self.positions.insert(word, self.words.len() as u32);
            }
            positions.push(self.words.len() as u32);
            self.words.push((text.as_str().into(), Lowered::new()));
        }
        (relocations.next().is_none() && tables.next().is_none()).then_some(positions)
    }

    fn text<'a>(&'a self, code: &'a Code, positions: &[u32]) -> FunctionText<'a> {
        let (mut lines, mut source) = (code.lines.iter().peekable(), None);
        let statement = |(&position, index): (&u32, u32)| {
            let ((text, lowered), address) = (&self.words[position as usize], index * WORD_BYTES);
            while let Some((_, chain)) = lines.next_if(|row| row.0 <= address) {
                source = Some(chain);
            }
            Statement { address, text, line: index + 1, source: source.cloned(), lowered: Some(lowered) }
        };
        let label = |&(address, name): &(u32, &'a str)| (name, (address / WORD_BYTES) as usize);
        FunctionText {
            name: Some(code.name),
            kind: Some(code.kind),
            addressed: true,
            statements: positions.iter().zip(0..).map(statement).collect(),
            labels: code.symbols.iter().map(label).collect(),
            end_label: None,
        }
    }
}

impl Relocation<'_> {
    /// It lets the linker turn a YIELD into a NOP.
    fn is_for_the_scheduler(&self) -> bool {
        matches!(self.kind, 68 | 69)
    }

    /// As nvdisasm writes it in `function`.
    fn operand(&self, function: &str) -> Option<print::Relocation> {
        let (bit, prefix) = match self.kind {
            56 => (32, "32@lo"),
            57 => (32, "32@hi"),
            55 | 59 => (32, "`"),
            // Calls, constant banks and the offsets of addresses.
            58 | 75 | 114 | 64 | 66 | 115 | 74 => (40, "`"),
            _ => return None,
        };
        let text = match (self.symbol, self.addend) {
            (symbol, 0) => format!("{prefix}({symbol})"),
            (symbol, addend @ ..0) => format!("{prefix}(({symbol} + -{:#x}))", addend.unsigned_abs()),
            (symbol, addend) if symbol == function => format!("{prefix}(({symbol} + {addend:#x}@srel))"),
            (symbol, addend) => format!("{prefix}(({symbol} + {addend:#x}))"),
        };
        Some(print::Relocation { bit, text })
    }
}
