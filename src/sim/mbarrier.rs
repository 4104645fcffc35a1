//! Mbarriers: the two words in shared memory, and the instructions that use them.

use serde::Serialize;

use super::Lanes;
use super::execute::{Executor, Stop, fault};
use super::log::{Act, Barrier};
use super::record::Location;
use super::value::Value;
use crate::ir::{Access, Expr, MbarrierOp, Output};

const COUNT_MASK: u64 = (1 << 20) - 1;
const BYTES_MASK: u64 = (1 << 21) - 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Mbarrier {
    /// The arrivals that each phase starts with.
    pub expected: u32,
    pub pending: u32,
    /// Expected and not yet come; negative if more have come.
    pub bytes: i32,
    pub parity: bool,
}

/// How the two words are laid out. Both keep their counts negated, and the parity in the top bit.
#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    /// A count in each word.
    Ampere,
    /// The expected count from bit 1, the bytes from bit 21, and the pending count from bit 43.
    Hopper,
}

impl Layout {
    pub fn read(self, bits: u64) -> Mbarrier {
        let field = |shift: u32, mask: u64| ((bits >> shift).wrapping_neg() & mask) as u32;
        let parity = bits >> 63 != 0;
        match self {
            Layout::Ampere => {
                Mbarrier { expected: field(0, COUNT_MASK), pending: field(32, COUNT_MASK), bytes: 0, parity }
            }
            Layout::Hopper => Mbarrier {
                expected: field(1, COUNT_MASK),
                pending: field(43, COUNT_MASK),
                bytes: (field(21, BYTES_MASK) << 11) as i32 >> 11,
                parity,
            },
        }
    }

    pub fn write(self, Mbarrier { expected, pending, bytes, parity }: Mbarrier) -> u64 {
        let field = |value: u32, mask: u64, shift: u32| (u64::from(value.wrapping_neg()) & mask) << shift;
        u64::from(parity) << 63
            | match self {
                Layout::Ampere => field(expected, (1 << 30) - 1, 0) | field(pending, (1 << 31) - 1, 32),
                Layout::Hopper => {
                    field(expected, COUNT_MASK, 1)
                        | field(bytes as u32, BYTES_MASK, 21)
                        | field(pending, COUNT_MASK, 43)
                }
            }
    }
}

/// What one operation does to an mbarrier.
#[derive(Clone, Copy, Default)]
pub struct Update {
    pub arrivals: u32,
    /// Added to the bytes that are outstanding.
    pub bytes: i32,
    pub drops: bool,
}

impl Executor<'_, '_> {
    pub fn mbarrier(&mut self, op: &MbarrierOp, access: &Access, lanes: Lanes) -> Result<(), Stop> {
        match op {
            MbarrierOp::Init { state } => {
                self.store_quietly(access, state, lanes)?;
                for (at, lanes) in self.barriers_of(access, lanes)? {
                    let state = self.mbarrier_at(at)?;
                    self.common.changes += 1;
                    self.common.mbarriers.insert(at.address);
                    self.log(lanes, Barrier::Memory(at), Act::Init, Some(state));
                }
            }
            MbarrierOp::Invalidate => {
                for (at, lanes) in self.barriers_of(access, lanes)? {
                    self.log(lanes, Barrier::Memory(at), Act::Invalidate, None);
                }
            }
            MbarrierOp::Arrive { count, bytes, drops, token } => {
                self.arrive(access, [count, bytes], *drops, token, lanes)?
            }
            MbarrierOp::Test { phase, output } => return self.test(access, phase, *output, lanes),
        }
        self.count_sync();
        Ok(())
    }

    /// The lanes that name each mbarrier.
    pub fn barriers_of(&self, access: &Access, lanes: Lanes) -> Result<Vec<(Location, Lanes)>, Stop> {
        let addresses = self.addresses(access, lanes)?;
        let locate = |(address, lanes)| Ok((self.locate(access, address, true)?, lanes));
        lanes.group_by(|lane| addresses[lane]).into_iter().map(locate).collect()
    }

    pub fn mbarrier_at(&mut self, at: Location) -> Result<Mbarrier, Stop> {
        let layout = self.program.mbarrier_layout;
        self.common_of(at.block).mbarrier(layout, at.address).ok_or(Stop::Undecided)
    }

    fn arrive(
        &mut self,
        access: &Access,
        [count, bytes]: [&Expr; 2],
        drops: bool,
        token: &[Output],
        lanes: Lanes,
    ) -> Result<(), Stop> {
        let (counts, bytes) = (self.known(count, lanes)?, self.known(bytes, lanes)?);
        let layout = self.program.mbarrier_layout;
        let mut tokens = [Value::ZERO; 2];
        for (at, group) in self.barriers_of(access, lanes)? {
            // Hopper adds up the lanes of an instruction.
            for (_, together) in group.group_by(|lane| (layout == Layout::Ampere).then_some(lane)) {
                let sum =
                    |words: &[u32]| together.iter().fold(0u32, |sum, lane| sum.wrapping_add(words[lane]));
                let update = Update { arrivals: sum(&counts), bytes: sum(&bytes) as i32, drops };
                let before = layout.write(self.mbarrier_at(at)?);
                tokens[0].merge(
                    &Value::splat(if layout == Layout::Hopper { together.0 } else { before as u32 }),
                    together,
                );
                tokens[1].merge(&Value::splat((before >> 32) as u32), together);
                let act = Act::Arrive { arrivals: update.arrivals, bytes: update.bytes };
                self.update_mbarrier(at, update, together, act)?;
            }
        }
        token.iter().zip(&tokens).for_each(|(&output, word)| self.write(output, word, lanes));
        Ok(())
    }

    /// Applies `update`, which the log is to show as `act`, and completes the phase if that is all it lacked.
    pub fn update_mbarrier(
        &mut self,
        at: Location,
        update: Update,
        lanes: Lanes,
        act: Act,
    ) -> Result<(), Stop> {
        let (mut state, barrier) = (self.mbarrier_at(at)?, Barrier::Memory(at));
        let has_exited = self.has_exited(at.block);
        if has_exited || update.arrivals > state.pending {
            self.log(lanes, barrier, act, Some(state));
            let (name, (arrivals, pending)) = (at.describe(self.program), (update.arrivals, state.pending));
            self.recorder.refuse(if has_exited { Refusal::BlockExited } else { Refusal::TooManyArrivals });
            return fault(match state.expected {
                _ if has_exited => {
                    format!("the mbarrier at {name} belongs to block {}, which has exited", at.block)
                }
                0 => format!("the mbarrier at {name} was never initialised"),
                _ => format!("the mbarrier at {name} lacks {pending} of its arrivals, and gets {arrivals}"),
            });
        }
        state.pending -= update.arrivals;
        state.bytes = state.bytes.wrapping_add(update.bytes);
        state.expected -= if update.drops { update.arrivals.min(state.expected) } else { 0 };
        self.log(lanes, barrier, act, Some(state));
        // A tensor copy that is under way may as well have landed, and then the bytes do not balance.
        if state.pending == 0 && state.bytes == 0 && !self.device.has_tensor_copy_for(at) {
            (state.pending, state.parity) = (state.expected, !state.parity);
            self.common_of(at.block).changes += 1;
            self.log(lanes, barrier, Act::Complete, Some(state));
        }
        let bits = self.program.mbarrier_layout.write(state);
        for (index, word) in [bits as u32, (bits >> 32) as u32].into_iter().enumerate() {
            if self.common_of(at.block).shared.write(at.word(index).address, Some(word)) != Some(word) {
                self.recorder.changed(at.word(index), lanes.first(), Some(word));
            }
        }
        Ok(())
    }

    fn test(&mut self, access: &Access, phase: &Expr, output: Output, lanes: Lanes) -> Result<(), Stop> {
        let phases = self.known(phase, lanes)?;
        let mut passed = Lanes::NONE;
        let is_shy = self.is_shy();
        for (at, group) in self.barriers_of(access, lanes)? {
            let state = self.mbarrier_at(at)?;
            if self.recorder.is_detailed() {
                group.iter().for_each(|lane| self.watch(at, lane, false));
            }
            for (parity, lanes) in group.group_by(|lane| phases[lane] >> 31 != 0) {
                let is_over = parity != state.parity && !is_shy;
                passed |= if is_over { lanes } else { Lanes::NONE };
                let act = if is_over {
                    Act::Pass { parity: Some(parity) }
                } else {
                    Act::Miss { parity: Some(parity) }
                };
                self.log(lanes, Barrier::Memory(at), act, Some(state));
            }
        }
        self.write(output, &Value::from_fn(|lane| passed.has(lane).into()), lanes);
        if passed == lanes {
            self.count_sync()
        } else {
            self.count_miss()
        }
        Ok(())
    }
}

/// Why a card refuses an operation on a barrier, and ends the kernel with an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// More than the phase lacks. One that was never initialised lacks none.
    TooManyArrivals,
    BlockExited,
    /// Warps state different counts for one phase of a named barrier.
    CountsDiffer,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_layout_gives_the_words_that_an_h200_showed() {
        let fresh = Mbarrier { expected: 2, pending: 2, ..Mbarrier::default() };
        assert_eq!(Layout::Hopper.read(0x7fff_f000_001f_fffc), fresh);
        assert_eq!(Layout::Hopper.write(fresh), 0x7fff_f000_001f_fffc);
        // A token shows the high word, apart from a lock in bit 42.
        let waiting = Mbarrier { expected: 5, pending: 5, bytes: 48, parity: false };
        assert_eq!(Layout::Hopper.write(waiting) >> 32, 0x7fff_dbff);
        for state in [waiting, Mbarrier { pending: 0, bytes: -16, parity: true, ..waiting }] {
            assert_eq!(Layout::Hopper.read(Layout::Hopper.write(state)), state);
        }
    }
}
