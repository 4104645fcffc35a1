//! What a run took from its launch, from which the search for a launch learns each word's role.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::program::{Pc, WINDOW_BYTES};
use super::record::Location;
use crate::ir::{Bank, Module, Space, Special};
use crate::launch::BufferIndex;

/// An instruction that reads more words than this is remembered by its first ones.
const WORDS_PER_INSTRUCTION: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Source {
    Parameters,
    Buffer(BufferIndex),
    Variable(Arc<str>),
}

#[derive(Debug, Default)]
pub struct Reads {
    /// For each instruction, latest first, the words that it read with their byte offsets.
    pub words: Vec<Vec<(Source, u64)>>,
    /// The buffers and variables that were read or written.
    pub touched: BTreeSet<Source>,
    pub specials: FxHashSet<Special>,
    /// Where the highest access to shared memory ended.
    pub shared_end: u64,
}

/// A constant bank, or global memory.
type Address = (Option<Bank>, u64);

#[derive(Default)]
pub struct ReadLog {
    /// By instruction and word of its result: when it last ran, and what it has read.
    words: FxHashMap<(Pc, u32), (u64, Vec<Address>)>,
    time: u64,
    /// An address in each window of global memory that was accessed. No two regions share a window.
    touched: FxHashSet<u64>,
    pub specials: FxHashSet<Special>,
    shared_end: u64,
}

impl ReadLog {
    pub fn constant(&mut self, pc: Pc, bank: Bank, offset: u32) {
        self.add((pc, offset), [(Some(bank), u64::from(offset & !3))]);
    }

    /// Of `addresses` in one allocation, with the highest at `last`.
    pub fn access(
        &mut self,
        pc: Pc,
        last: Location,
        addresses: impl IntoIterator<Item = u64> + Clone,
        bytes: u32,
        is_read: bool,
    ) {
        self.touched
            .extend((last.space == Space::Global).then_some(last.address - last.address % WINDOW_BYTES));
        match last.space {
            Space::Shared => self.shared_end = self.shared_end.max(last.address + u64::from(bytes)),
            Space::Global if is_read => {
                for word in 0..bytes.div_ceil(4) {
                    let of = |address| (None, Location { address, ..last }.word(word as usize).address);
                    self.add((pc, word), addresses.clone().into_iter().map(of));
                }
            }
            _ => {}
        }
    }

    fn add(&mut self, key: (Pc, u32), addresses: impl IntoIterator<Item = Address>) {
        self.time += 1;
        let (time, known) = self.words.entry(key).or_default();
        *time = self.time;
        let mut previous = None;
        for address in addresses {
            if known.len() == WORDS_PER_INSTRUCTION {
                break;
            }
            if previous.replace(address) != Some(address) && !known.contains(&address) {
                known.push(address);
            }
        }
    }

    /// `in_memory` names a global address.
    pub fn resolve(self, module: &Module, in_memory: impl Fn(u64) -> Option<(Source, u64)>) -> Reads {
        let resolve = |(bank, offset): Address| match bank {
            None => in_memory(offset),
            Some(Bank::Parameters) => Some((Source::Parameters, offset)),
            Some(bank) => module.variables.iter().find_map(|(name, variable)| {
                let (_, start) = variable.in_bank.filter(|place| place.0 == bank)?;
                let offset = offset.checked_sub(start.into()).filter(|&offset| offset < variable.size)?;
                Some((Source::Variable(name.clone()), offset))
            }),
        };
        let mut log: Vec<_> = self.words.into_values().collect();
        log.sort_by_key(|(time, _)| std::cmp::Reverse(*time));
        let words = log.into_iter().map(|(_, addresses)| addresses.into_iter().filter_map(resolve).collect());
        let touched = self.touched.into_iter().filter_map(|address| Some(in_memory(address)?.0)).collect();
        Reads { words: words.collect(), touched, specials: self.specials, shared_end: self.shared_end }
    }
}
