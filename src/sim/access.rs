//! Loads, stores and atomics, through the address spaces and the L1 cache.

use super::Lanes;
use super::execute::{Executor, Stop};
use super::log::Act;
use super::program::WINDOW_BYTES;
use super::record::{Event, Location};
use super::value::Value;
use crate::ir::{Access, AtomicOp, Coherence, Expr, Output, RANK_SHIFT, Scope, Space, WARP_SIZE, Width};

/// The low `bytes` of a word set.
fn byte_mask(bytes: u32) -> u32 {
    u32::MAX >> (32 - 8 * bytes.min(4))
}

/// The 64 bits that `words` hold in a lane.
fn wide(words: &[Value], lane: usize) -> Option<u64> {
    words.iter().try_rfold(0, |bits, word| Some(bits << 32 | u64::from(word.get(lane)?)))
}

/// An access whose lanes need not be located one by one.
#[derive(Clone, Copy)]
struct Bulk {
    first: Location,
    /// Where its space begins.
    base: u64,
}

impl Bulk {
    fn at(self, address: u64) -> Location {
        Location { address: address - self.base, ..self.first }
    }
}

impl Executor<'_, '_> {
    pub fn addresses(&self, access: &Access, lanes: Lanes) -> Result<[u64; WARP_SIZE], Stop> {
        let low = self.known(&access.low, lanes)?;
        let Some(high) = &access.high else {
            return Ok(low.map(|low| low.wrapping_add_signed(access.offset).into()));
        };
        let high = self.known(high, lanes)?;
        Ok(std::array::from_fn(|lane| {
            (u64::from(high[lane]) << 32 | u64::from(low[lane])).wrapping_add_signed(access.offset.into())
        }))
    }

    fn decode(&self, space: Space, address: u64) -> (Space, u64) {
        let (shared, local) = (
            address.wrapping_sub(self.program.shared_window),
            address.wrapping_sub(self.program.local_window),
        );
        match space {
            Space::Generic if shared < WINDOW_BYTES || shared >> 32 == 0 && !self.warp.flow.uses_tokens => {
                (Space::Shared, shared)
            }
            Space::Generic if local < WINDOW_BYTES => (Space::Local, local),
            Space::Generic | Space::Global => (Space::Global, address),
            // Old code leaves the bits of the window in the address.
            _ if self.warp.flow.uses_tokens => (space, address % WINDOW_BYTES),
            _ => (space, address),
        }
    }

    pub fn is_local(&self, access: &Access, lanes: Lanes) -> bool {
        let all_local = |addresses: [u64; WARP_SIZE]| {
            lanes.iter().all(|lane| self.decode(access.space, addresses[lane]).0 == Space::Local)
        };
        access.space == Space::Local
            || access.space == Space::Generic && self.addresses(access, lanes).is_ok_and(all_local)
    }

    /// Where an access goes, which the log is told.
    #[inline]
    pub fn locate(&self, access: &Access, generic: u64, is_read: bool) -> Result<Location, Stop> {
        let location = self.find(access, generic)?;
        self.program.log(|log| {
            log.access(self.running_pc(), location, [location.address], access.width.bytes(), is_read)
        });
        Ok(location)
    }

    #[inline]
    fn find(&self, access: &Access, generic: u64) -> Result<Location, Stop> {
        let ((space, mut address), bytes) =
            (self.decode(access.space, generic), u64::from(access.width.bytes()));
        let (mut block, rank) = (0, address >> RANK_SHIFT);
        if space == Space::Shared && rank < self.program.cluster.count() {
            let reaches_out =
                access.space == Space::Generic || access.coherence == Coherence::Strong(Scope::Cluster);
            let is_remote = reaches_out && rank != u64::from(self.common.rank);
            block = if is_remote {
                self.program.block_at_rank(self.warp.id.block, rank as u32)
            } else {
                self.warp.id.block
            };
            address %= WINDOW_BYTES;
        }
        let exists = match space {
            Space::Shared => address + bytes <= self.program.shared_bytes,
            Space::Local => address + bytes <= WINDOW_BYTES,
            _ => self.program.is_allocated(address, bytes),
        };
        let location = Location { space, block, address };
        if exists && address & (bytes.next_power_of_two() - 1) == 0 {
            return Ok(location);
        }
        let problem = if exists { "misaligned" } else { "out of bounds" };
        let reason =
            format!("an access to {bytes} bytes at {} is {problem}", location.describe(self.program));
        Err(Stop::Fault { reason, address: Some(generic) })
    }

    /// Refuses an access to a block that has exited, and gives the log of a slice the words concerned.
    fn admit(
        &mut self,
        access: &Access,
        addresses: &[u64; WARP_SIZE],
        lanes: Lanes,
        [reads, writes]: [bool; 2],
    ) -> Result<(), Stop> {
        let is_logged = self.program.is_sliced && self.recorder.sync.is_some();
        if access.space == Space::Local
            || !is_logged && (access.space != Space::Generic || self.program.cluster.count() == 1)
        {
            return Ok(());
        }
        let mut words = Vec::new();
        for (address, _) in lanes.group_by(|lane| addresses[lane]) {
            let at = self.locate(access, address, reads)?;
            if at.space == Space::Shared && self.has_exited(at.block) {
                let reason =
                    format!("an access goes to the shared memory of block {}, which has exited", at.block);
                return Err(Stop::Fault { reason, address: Some(address) });
            }
            let count = if at.space == Space::Local { 0 } else { access.width.bytes().div_ceil(4) as usize };
            words.extend((0..count).map(|index| at.word(index)));
        }
        if is_logged && !words.is_empty() {
            self.log(lanes, None, Act::Access { words, reads, writes }, None);
        }
        Ok(())
    }

    /// Nothing unless all lanes access one allocation, and nothing is being recorded about each.
    fn bulk(
        &self,
        access: &Access,
        addresses: &[u64; WARP_SIZE],
        lanes: Lanes,
        is_read: bool,
    ) -> Option<Bulk> {
        if self.recorder.is_detailed() {
            return None;
        }
        let (mut least, mut most, mut bits) = (u64::MAX, 0, 0);
        for address in lanes.iter().map(|lane| addresses[lane]) {
            (least, most, bits) = (least.min(address), most.max(address), bits | address);
        }
        let (first, last) = (self.find(access, least).ok()?, self.find(access, most).ok()?);
        // Allocations lie further apart than this.
        let is_one = most - least < WINDOW_BYTES
            && (first.space, first.block) == (last.space, last.block)
            && (first.space != Space::Shared || first.block == self.warp.id.block)
            && first.address + (most - least) == last.address;
        if !is_one || bits & u64::from(access.width.bytes() - 1) != 0 {
            return None;
        }
        let base = least - first.address;
        let all = lanes.iter().map(|lane| addresses[lane] - base);
        self.program.log(|log| log.access(self.running_pc(), last, all, access.width.bytes(), is_read));
        Some(Bulk { first, base })
    }

    /// Reads what `width` covers of the word at `at`. Only what other blocks write can be stale.
    #[inline]
    pub fn read(&mut self, at: Location, lane: usize, width: Width, cached: bool) -> Option<u32> {
        let word = match at.space {
            Space::Shared => self.common_of(at.block).shared.read(at.address),
            Space::Local => self.warp.local.read(interleaved(at.address, lane)),
            _ if cached => self.common.cache.read_through(self.global, at.address),
            _ => self.global.read(at.address),
        };
        word.map(|word| width.extend(word >> (8 * (at.address % 4))))
    }

    /// Writes what `width` covers of a word, and returns whether a known word changed.
    #[inline]
    pub fn put(&mut self, at: Location, lane: usize, width: Width, mut word: Option<u32>) -> bool {
        let whole = at.word(0);
        if width.bytes() < 4 {
            let (shift, mask) = (8 * (at.address % 4), byte_mask(width.bytes()));
            let old = self.read(whole, lane, Width::Words(1), false);
            word = word.zip(old).map(|(new, old)| old & !(mask << shift) | (new & mask) << shift);
        }
        let old = match at.space {
            Space::Shared => self.common_of(at.block).shared.write(whole.address, word),
            Space::Local => self.warp.local.write(interleaved(whole.address, lane), word),
            _ => {
                self.common.cache.refresh(whole.address, word);
                self.global.write(whole.address, word)
            }
        };
        let changed = at.space != Space::Local && old != word;
        if changed {
            self.recorder.changed(whole, lane, word);
        }
        changed
    }

    fn values(&self, words: &[Expr], lanes: Lanes) -> Vec<Value> {
        words.iter().map(|word| self.eval(word, lanes)).collect()
    }

    pub fn load(&mut self, outputs: &[Output], access: &Access, lanes: Lanes) -> Result<(), Stop> {
        let addresses = self.addresses(access, lanes)?;
        self.admit(access, &addresses, lanes, [true, false])?;
        let cached = self.program.shape.grid.count() > 1
            && !matches!(access.coherence, Coherence::Strong(scope) if scope > Scope::Block);
        let bulk = self.bulk(access, &addresses, lanes, true);
        for (index, &output) in outputs.iter().enumerate() {
            let mut value = Value::ZERO;
            let left = match bulk.filter(|_| access.width.bytes() >= 4) {
                Some(Bulk { first: Location { space, .. }, base }) => {
                    let address = |lane: usize| addresses[lane] - base + 4 * index as u64;
                    let missed = match space {
                        Space::Shared => self.common.shared.gather(lanes, address, &mut value),
                        Space::Local => {
                            self.warp.local.gather(lanes, |lane| interleaved(address(lane), lane), &mut value)
                        }
                        _ if cached => self.common.cache.gather(lanes, address, &mut value),
                        _ => self.global.gather(lanes, address, &mut value),
                    };
                    if cached && space == Space::Global { missed } else { Lanes::NONE }
                }
                None => lanes,
            };
            for lane in left.iter() {
                let at = bulk.map_or_else(
                    || self.locate(access, addresses[lane], true),
                    |it| Ok(it.at(addresses[lane])),
                )?;
                let at = if index == 0 { at } else { at.word(index) };
                let word = self.read(at, lane, access.width, cached);
                value.set(lane, word);
                if index == 0 {
                    self.watch(at, lane, cached);
                }
            }
            self.write(output, &value, lanes);
        }
        Ok(())
    }

    /// While a cycle or a trace is being recorded, notes that a lane reads a word.
    #[inline]
    pub fn watch(&mut self, at: Location, lane: usize, cached: bool) {
        if self.recorder.is_detailed() && at.space != Space::Local {
            let [seen, held] =
                [cached, false].map(|cached| self.read(at.word(0), lane, Width::Words(1), cached));
            let site = self.site(Lanes::only(lane));
            self.recorder.polled(site, at.word(0), seen, held);
        }
    }

    pub fn store(&mut self, access: &Access, words: &[Expr], lanes: Lanes) -> Result<(), Stop> {
        if self.program.is_sliced || access.space == Space::Generic {
            self.admit(access, &self.addresses(access, lanes)?, lanes, [false, true])?;
        }
        self.store_quietly(access, words, lanes)
    }

    /// A store that the log does not show as one.
    pub fn store_quietly(&mut self, access: &Access, words: &[Expr], lanes: Lanes) -> Result<(), Stop> {
        let addresses = self.addresses(access, lanes)?;
        let bulk = self.bulk(access, &addresses, lanes, false);
        let is_plain = access.coherence == Coherence::Plain && access.width.bytes() >= 4;
        for (index, word) in words.iter().enumerate() {
            let value = self.eval(word, lanes);
            if let Some(Bulk { first, base }) = bulk.filter(|_| is_plain) {
                let address = |lane: usize| addresses[lane] - base + 4 * index as u64;
                match first.space {
                    Space::Shared => self.common.shared.scatter(lanes, address, &value),
                    Space::Local => {
                        self.warp.local.scatter(lanes, |lane| interleaved(address(lane), lane), &value)
                    }
                    _ => {
                        let missing = self.common.cache.gather(lanes, address, &mut { Value::ZERO });
                        self.common.cache.scatter(lanes - missing, address, &value);
                        self.global.scatter(lanes, address, &value)
                    }
                }
                continue;
            }
            for lane in lanes.iter() {
                let at = bulk.map_or_else(
                    || self.locate(access, addresses[lane], false),
                    |it| Ok(it.at(addresses[lane])),
                )?;
                let at = if index == 0 { at } else { at.word(index) };
                if self.put(at, lane, access.width, value.get(lane)) && access.coherence != Coherence::Plain {
                    self.note_write(at, lane, value.get(lane));
                }
            }
        }
        Ok(())
    }

    /// What is left by a store that may or may not have happened.
    pub fn store_unknown(&mut self, access: &Access, lanes: Lanes) -> Result<(), Stop> {
        let addresses = self.addresses(access, lanes)?;
        for lane in lanes.iter() {
            let at = self.locate(access, addresses[lane], false)?;
            for index in 0..access.width.bytes().div_ceil(4) as usize {
                self.put(if index == 0 { at } else { at.word(index) }, lane, access.width, None);
            }
        }
        Ok(())
    }

    fn note_write(&mut self, at: Location, lane: usize, word: Option<u32>) {
        self.note(Event::Write { location: at.word(0), word }, Lanes::only(lane));
    }

    /// Replaces the one or two words at `at` by `update` of them, and returns what they were.
    fn modify(
        &mut self,
        at: Location,
        lane: usize,
        width: Width,
        update: impl FnOnce(Option<u64>) -> Option<u64>,
    ) -> Option<u64> {
        self.watch(at, lane, false);
        let is_wide = width.bytes() > 4;
        let low = self.read(at, lane, width, false);
        let high = if is_wide { self.read(at.word(1), lane, width, false) } else { Some(0) };
        let old = low.zip(high).map(|(low, high)| u64::from(high) << 32 | u64::from(low));
        let new = update(old);
        if new != old {
            self.put(at, lane, width, new.map(|new| new as u32));
            if is_wide {
                self.put(at.word(1), lane, width, new.map(|new| (new >> 32) as u32));
            }
            self.note_write(at, lane, new.map(|new| new as u32));
        }
        old
    }

    /// Lanes take their turns from the lowest.
    pub fn atomic(
        &mut self,
        op: AtomicOp,
        outputs: &[Output],
        access: &Access,
        inputs: [&[Expr]; 2],
        lanes: Lanes,
    ) -> Result<(), Stop> {
        if op == AtomicOp::OtherFloat || access.width.bytes() > 8 {
            return Err(Stop::Unsupported("this kind of atomic is not modelled".to_owned()));
        }
        let addresses = self.addresses(access, lanes)?;
        self.admit(access, &addresses, lanes, [outputs.iter().any(Option::is_some), true])?;
        let [operands, compares] = inputs.map(|words| self.values(words, lanes));
        let mut results = [Value::ZERO; 2];
        let mut left = lanes;
        while !left.is_empty() {
            let lane = left.first();
            let (operand, compare) = (wide(&operands, lane), wide(&compares, lane));
            let update = |old: Option<u64>| match op {
                AtomicOp::Exchange => operand,
                _ if !compares.is_empty() && old? != compare? => old,
                _ => Some(op.update(access.width, old?, operand?, compare?)),
            };
            let at = self.locate(access, addresses[lane], true)?;
            let old = self.modify(at, lane, access.width, update);
            let result = if op == AtomicOp::CompareStore {
                old.zip(compare).map(|(old, compare)| u64::from(old == compare))
            } else {
                old
            };
            let mut served = Lanes::only(lane);
            // Lanes that lose a lock all ask the same of a word that stays as it is.
            if left != served && !self.recorder.is_detailed() && update(old) == old {
                let elsewhere = Lanes::matching(|other| addresses[other] != addresses[lane]);
                let unlike = operands.iter().chain(&compares).map(|value| value.unlike(lane));
                served = left.before(left & unlike.chain([elsewhere]).collect::<Lanes>());
            }
            self.recorder.modified(at, self.warp.id, served);
            set_wide(&mut results, served, result);
            left -= served;
        }
        outputs.iter().zip(&results).for_each(|(&output, result)| self.write(output, result, lanes));
        Ok(())
    }
}

fn set_wide(halves: &mut [Value; 2], lanes: Lanes, bits: Option<u64>) {
    for (half, shift) in halves.iter_mut().zip([0, 32]) {
        let word = bits.map(|bits| (bits >> shift) as u32);
        match lanes.count() {
            1 => half.set(lanes.first(), word),
            _ => half.merge(&word.map_or(Value::UNKNOWN, Value::splat), lanes),
        }
    }
}

fn interleaved(address: u64, lane: usize) -> u64 {
    (address / 4 * WARP_SIZE as u64 + lane as u64) * 4
}
