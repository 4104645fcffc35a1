//! Work that completes after the instruction that starts it.
//!
//! The size of a tensor copy is in a tensor map, which no launch here has. Such copies land only when
//! nothing else can move, all of a phase together, and are taken to bring the bytes that it expects.

use super::Lanes;
use super::execute::{Executor, Stop, fault};
use super::log::{Act, Barrier};
use super::mbarrier::Update;
use super::record::{Location, Position};
use crate::ir::{Access, Async, Payload, RANK_SHIFT, Signal, Space, Width, Work};

/// What a launch has beside its blocks and its memory.
#[derive(Clone, Default)]
pub struct Device {
    /// Oldest first.
    pub in_flight: Vec<Completion>,
    /// Those that were cancelled count too.
    pub started_blocks: u64,
    /// Synchronising instructions that warps have got past.
    pub syncs: u64,
    pub rounds: u64,
    completions: u32,
    /// A tensor copy has written global memory, where and what being unknown.
    pub has_unknown_writes: bool,
}

#[derive(Clone)]
pub struct Completion {
    pub site: Position,
    pub barrier: Location,
    pub delivery: Delivery,
    /// Counted over the run.
    pub number: u32,
    pub round: u64,
    /// Its event in the log.
    start: usize,
}

#[derive(Clone)]
pub enum Delivery {
    Bytes {
        target: Location,
        words: Vec<Option<u32>>,
        bytes: u32,
    },
    Tensor {
        target: Location,
    },
    /// Completions of these kinds keep their order.
    Count {
        arrivals: u32,
        bytes: u32,
    },
}

impl Completion {
    pub fn is_tensor_copy(&self) -> bool {
        matches!(self.delivery, Delivery::Tensor { .. })
    }
}

impl Device {
    pub fn has_tensor_copy_for(&self, barrier: Location) -> bool {
        self.in_flight.iter().any(|it| it.barrier == barrier && it.is_tensor_copy())
    }
}

impl Executor<'_, '_> {
    pub fn start(&mut self, Async { work, signal }: &Async, lanes: Lanes) -> Result<(), Stop> {
        // Most of these instructions are uniform: they act once, however many lanes execute them.
        let one = Lanes::only(lanes.first());
        let Some(signal) = signal else { return self.copy_at_once(work, one) };
        match work {
            Work::Copy { target, source, bytes } => {
                let bytes = self.known(bytes, one)?[one.first()];
                let (target, words) = (self.span(target, bytes, one)?, self.payload(source, bytes, one)?);
                self.send(signal, one, Delivery::Bytes { target, words, bytes })?;
            }
            Work::TensorCopy { target } => {
                let target = self.span(target.as_ref().unwrap_or(&signal.barrier), 0, one)?;
                self.send(signal, one, Delivery::Tensor { target })?;
            }
            Work::Store { target, words } => {
                for lane in lanes.iter() {
                    let (one, bytes) = (Lanes::only(lane), target.width.bytes());
                    let words = match words {
                        Some(words) => words.iter().map(|word| self.eval(word, one).get(lane)).collect(),
                        None => vec![None; bytes as usize / 4],
                    };
                    self.send(
                        signal,
                        one,
                        Delivery::Bytes { target: self.span(target, bytes, one)?, words, bytes },
                    )?;
                }
            }
            &Work::EarlierCopies { arrives } => {
                for (_, group) in self.barriers_of(&signal.barrier, lanes)? {
                    let (arrivals, bytes) = if arrives { (group.count(), 0) } else { (0, group.count()) };
                    self.send(signal, group, Delivery::Count { arrivals, bytes })?;
                }
            }
            Work::EarlierProducts => self.send(signal, one, Delivery::Count { arrivals: 1, bytes: 0 })?,
            Work::CancelCluster { answer } => {
                let (target, words) = (self.span(answer, 16, one)?, self.cancel_cluster().map(Some).into());
                self.send(signal, one, Delivery::Bytes { target, words, bytes: 16 })?;
            }
        }
        self.count_sync();
        Ok(())
    }

    /// Nothing but its own thread waits for a bulk group, so no schedule depends on when it is done.
    fn copy_at_once(&mut self, work: &Work, one: Lanes) -> Result<(), Stop> {
        let Work::Copy { target, source, bytes } = work else {
            self.device.has_unknown_writes = true;
            return Ok(());
        };
        let bytes = self.known(bytes, one)?[one.first()];
        let (target, words) = (self.span(target, bytes, one)?, self.payload(source, bytes, one)?);
        self.put_words(target, words);
        Ok(())
    }

    /// Where `bytes` from the address of `access` begin, all of which must exist.
    fn span(&self, access: &Access, bytes: u32, one: Lanes) -> Result<Location, Stop> {
        // A slice that reads no copied data does not work out where it goes.
        if !self.program.moves_data {
            return Ok(Location { space: Space::Shared, block: self.warp.id.block, address: 0 });
        }
        let address = self.addresses(access, one)?[one.first()];
        let word = Access { width: Width::Words(1), ..access.clone() };
        self.locate(&word, address.wrapping_add(bytes.saturating_sub(4).into()), false)?;
        self.locate(access, address, false)
    }

    fn payload(&mut self, source: &Payload, bytes: u32, one: Lanes) -> Result<Vec<Option<u32>>, Stop> {
        let words = 0..bytes as usize / 4;
        Ok(match source {
            _ if !self.program.moves_data => Vec::new(),
            Payload::Memory(access) => {
                let first = self.span(access, bytes, one)?;
                words.map(|index| self.read(first.word(index), 0, Width::Words(1), false)).collect()
            }
            Payload::Zeros => vec![Some(0); words.len()],
            Payload::Unknown => vec![None; words.len()],
        })
    }

    fn put_words(&mut self, first: Location, words: impl IntoIterator<Item = Option<u32>>) {
        for (index, word) in words.into_iter().enumerate() {
            self.put(first.word(index), 0, Width::Words(1), word);
        }
    }

    /// The answer: the first block's x, its y and z, and whether there was a cluster left.
    fn cancel_cluster(&mut self) -> [u32; 4] {
        let Some(block) = self.program.next_cluster(&mut self.device.started_blocks) else { return [0; 4] };
        let [x, y, z] = self.program.shape.grid.coordinates(block);
        [x, y | z << 16, 1, 0]
    }

    /// Puts `delivery` on its way to each block that `signal` names.
    fn send(&mut self, signal: &Signal, lanes: Lanes, delivery: Delivery) -> Result<(), Stop> {
        let (lane, program) = (lanes.first(), self.program);
        let address = self.addresses(&signal.barrier, lanes)?[lane];
        let barrier = self.locate(&signal.barrier, address, false)?;
        let Some(mask) = &signal.multicast else { return self.queue(barrier, lanes, delivery) };
        let (mask, blocks) = (self.known(mask, lanes)?[lane], program.cluster.count() as u32);
        if mask != u32::MAX && mask >> blocks != 0 {
            return fault(format!(
                "the multicast mask {mask:#x} names a block outside the cluster of {blocks}"
            ));
        }
        for rank in (0..blocks).filter(|rank| mask >> rank & 1 != 0) {
            let block = |rank| program.block_at_rank(barrier.block, rank);
            let mut delivery = delivery.clone();
            if let Delivery::Bytes { target, .. } | Delivery::Tensor { target } = &mut delivery {
                target.block = block(rank);
            }
            let signalled =
                if signal.is_paired { rank & !1 | (address >> RANK_SHIFT) as u32 & 1 } else { rank };
            self.queue(Location { block: block(signalled.min(blocks - 1)), ..barrier }, lanes, delivery)?;
        }
        Ok(())
    }

    fn queue(&mut self, barrier: Location, lanes: Lanes, delivery: Delivery) -> Result<(), Stop> {
        let start = self.recorder.sync.as_ref().map_or(0, |log| log.events.len());
        let (number, round) = (self.device.completions, self.device.rounds);
        self.log(lanes, Barrier::Memory(barrier), Act::Start, None);
        self.device.completions += 1;
        let site = self.site(lanes);
        self.device.in_flight.push(Completion { site, barrier, delivery, number, round, start });
        Ok(())
    }

    /// Completes work. `sharers` is how many tensor copies of its phase are left, with this one.
    pub fn land(
        &mut self,
        Completion { site, barrier, delivery, start, .. }: Completion,
        sharers: u32,
    ) -> Result<(), Stop> {
        let lanes = site.lanes;
        self.started_at = Some(site);
        let (arrivals, bytes, is_known) = match delivery {
            Delivery::Count { arrivals, bytes } => (arrivals, bytes, true),
            Delivery::Bytes { target, words, bytes } => {
                self.put_words(target, words);
                (0, bytes, true)
            }
            Delivery::Tensor { target } => {
                let bytes = self.mbarrier_at(barrier)?.bytes as u32 / sharers;
                // Its share is a guess, which must not cost a barrier that lies behind its buffer.
                let room = self.common_of(target.block).room_before_mbarrier(target.address);
                if self.program.moves_data && target.space == Space::Shared {
                    self.common_of(target.block).shared.forget(target.address, room.min(bytes.into()));
                }
                (0, bytes, false)
            }
        };
        let act = Act::Land { start, arrivals, bytes: is_known.then_some(bytes) };
        self.device.syncs += 1;
        self.update_mbarrier(barrier, Update { arrivals, bytes: -(bytes as i32), drops: false }, lanes, act)
    }
}
