//! What a hang counts for, given how much of its launch was made up.

use std::fmt;
use std::sync::Arc;

use super::attempt::{Attempt, End};
use super::guess::{Cell, Guess, parameters};
use super::hunt::Round;
use super::shapes::{MAX_THREADS, ORDINARY_THREADS};
use crate::analysis::Spin;
use crate::cfg::Point;
use crate::ir::WARP_SIZE;
use crate::launch::{Dim3, Shape, Value};
use crate::sim::{BlockOrder, Group, Place, PolledWord, Source, State, Witness};

/// For the runs that tell what a hang depends on, in warp instructions.
const EFFORT: u64 = 2_000_000;
/// Arguments that are tried one by one.
const MAX_ARGUMENTS: usize = 4;
/// Numbers that split no warp.
pub const ROUND_NUMBERS: [i32; 2] = [64, 4096];

pub enum Credence {
    Certain,
    /// It takes something that is plain to state and likely in use.
    If(Condition),
    Doubtful(Doubt),
}

#[derive(Clone, Copy)]
pub enum Condition {
    Block(Dim3),
    Shape(Shape),
    /// By position from 1, and its value.
    Argument(usize, i32),
    ZeroedMemory,
}

/// Why a site is not settled, and what would settle it.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Doubt {
    #[error("no launch was found that comes here; state one with --launch")]
    Unreached,
    #[error("the launch does not fit: {0}")]
    Unfit(String),
    #[error("no launch was found that does not fault ({0}); state one with --launch")]
    Faults(String),
    #[error("the simulator stops at `{0}`: {1}")]
    Unsupported(Arc<str>, String),
    #[error("its runs are too long for the search's budget; state a small launch with --launch")]
    Budget,
    #[error("a hang elsewhere in the kernel keeps threads from getting through")]
    Held,
    #[error(
        "it waits for a write from outside the kernel, or for memory that the host sets up; state that with --launch"
    )]
    Outside,
    #[error("it hangs with `{0}`, which may be no launch of yours; state yours with --launch")]
    MadeUp(String),
    #[error("it hangs if a divergent branch runs its other side first, as with `{0}`")]
    OtherOrder(String),
    #[error(
        "the schedules that were tried end, but writes of several kinds race for the word, so others may not"
    )]
    Racy,
    #[error(
        "the schedules that were tried end, but the holder comes to a sync, where it may wait for a thread that wants the lock"
    )]
    HolderWaits,
    #[error("the code that it may call is too large to be run")]
    TooLarge,
    #[error("it is no kernel, so it cannot be run; check a kernel that calls it")]
    NoKernel,
    #[error("PTX cannot be run as it is; with a toolkit it is assembled first")]
    Ptx,
}

/// The thread whose write took the lock that others spin on, and what has become of it.
#[derive(Clone)]
pub struct Holder {
    pub acquire: Place,
    /// The spinners, by position among the witness's groups.
    pub waiting: usize,
    /// Likewise the holder, unless it has exited.
    pub now: Option<usize>,
}

/// The start of a sentence.
impl fmt::Display for Credence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Credence::Certain | Credence::Doubtful(_) => Ok(()),
            Credence::If(Condition::Block(block)) => write!(f, "in a block of {} threads, ", block.count()),
            Credence::If(Condition::Shape(shape)) => write!(f, "in a launch such as {shape}, "),
            Credence::If(Condition::Argument(position, value)) => {
                write!(f, "if argument {position} is no multiple of 32, such as {value}, ")
            }
            Credence::If(Condition::ZeroedMemory) => write!(f, "if memory starts as zero, "),
        }
    }
}

impl Round<'_> {
    /// The offsets of the made-up numbers that the kernel looked at.
    pub fn numbers_read(&self, attempt: &Attempt) -> Vec<u64> {
        let cells =
            attempt.probe.guess.roots.get(&Source::Parameters).into_iter().flat_map(|block| &block.cells);
        let numbers = cells.filter(|(_, cell)| **cell == Cell::Number).map(|(&offset, _)| offset);
        numbers.filter(|&offset| attempt.probe.has_read_parameter(offset)).collect()
    }

    /// Whether the attempt shows the wait to do its job: it ends although there is another thread to wait for.
    pub fn works(&self, attempt: &Attempt, suspect: usize) -> bool {
        let shape = attempt.probe.launch.shape;
        let has_company = match &self.bench.suspects[suspect].spin {
            Some(spin) if spin.is_in_shared_memory => shape.block.count() > WARP_SIZE as u64,
            // A kernel that cannot tell blocks apart may be meant for one.
            Some(spin) if !spin.takes && !self.bench.leads.knows_blocks => shape.threads() > 1,
            _ => shape.grid.count() > 1,
        };
        attempt.has_finished()
            && attempt.reached[suspect]
            && (has_company || attempt.spun[suspect] || self.is_declared(shape))
    }

    /// Whether a hang is of a launch too small for the thread that, in larger ones, ends the wait.
    pub fn lacks_threads(&self, hung: &Attempt, stuck: &[usize]) -> bool {
        let small = hung.probe.launch.shape;
        let is_larger = |attempt: &&Attempt| {
            let shape = attempt.probe.launch.shape;
            shape.grid.count() > small.grid.count() || shape.block.count() > small.block.count()
        };
        let mut spins = stuck.iter().filter(|&&index| self.bench.suspects[index].spin.is_some()).peekable();
        spins.peek().is_some()
            && spins.all(|&index| {
                let mut working =
                    self.attempts.iter().filter(|attempt| self.works(attempt, index)).peekable();
                working.peek().is_some() && working.all(|attempt| is_larger(&attempt))
            })
    }

    fn is_at(&self, point: Point, place: &Place) -> bool {
        let cfg = &self.bench.flow.cfg;
        cfg.instruction(point).address == place.address && cfg[point.block].function.name == place.function
    }

    /// The suspects at which threads spin or wait.
    pub fn stuck_suspects(&self, witness: &Witness) -> Vec<usize> {
        let mut places: Vec<_> =
            witness.groups.iter().map(|group| &group.place).chain(&witness.cycle).collect();
        places.sort_by_key(|place| place.address);
        places.dedup_by_key(|place| (place.address, place.function.clone()));
        let is_stuck = |&index: &usize| {
            let suspect = self.bench.suspects[index];
            let points = suspect.spin.as_ref().map_or(&suspect.entries, |spin| &spin.retries);
            points.iter().any(|&point| places.iter().any(|place| self.is_at(point, place)))
        };
        (0..self.bench.suspects.len()).filter(is_stuck).collect()
    }

    fn spins(&self, stuck: &[usize]) -> impl Iterator<Item = (usize, &Spin)> {
        stuck.iter().filter_map(|&index| Some((index, self.bench.suspects[index].spin.as_ref()?)))
    }

    pub fn holder(&self, witness: &Witness, stuck: &[usize]) -> Option<Holder> {
        witness.groups.iter().enumerate().find_map(|(waiting, group)| {
            let word = witness.word_of(group).filter(|word| word.is_held)?;
            let mut locks = self.spins(stuck).filter(|(_, spin)| spin.takes);
            locks.find(|(_, spin)| spin.reads.iter().any(|&read| self.is_at(read, &group.place)))?;
            let acquire = word.writer.clone()?;
            let is_holder = |group: &Group| {
                group.place.warp == acquire.warp && !(group.place.lanes & acquire.lanes).is_empty()
            };
            Some(Holder { now: witness.groups.iter().position(is_holder), acquire, waiting })
        })
    }

    fn is_declared(&self, shape: Shape) -> bool {
        (self.geometry.grid, self.geometry.block) == (Some(shape.grid.0), Some(shape.block.0))
    }

    pub fn weigh(&self, attempt: &Attempt, stuck: &[usize]) -> Credence {
        let End::Hang(witness, schedule) = &attempt.end else { return Credence::Doubtful(Doubt::Unreached) };
        let options =
            || [attempt.launch(self.bench.subject).to_options(), schedule.schedule()].concat().join(" ");
        let shape = attempt.probe.launch.shape;
        let is_cut_down = self.geometry.grid.is_some_and(|grid| grid != shape.grid.0);
        // No generation promises its order, so a wait that needs the writer's side to go first is a fault.
        let starves = witness.groups.iter().any(|group| matches!(group.state, State::Starved { .. }));
        let credence = if schedule.branch_order.is_some() && !starves {
            Err(Some(Doubt::OtherOrder(options())))
        } else if !attempt.probe.guess.is_plain() || is_cut_down && self.bench.leads.knows_grid {
            Err(None)
        } else if witness.spins {
            self.weigh_wait(attempt, witness, stuck)
        } else {
            self.bench.effort.set(EFFORT);
            self.weigh_meeting(attempt).ok_or(None)
        };
        credence.unwrap_or_else(|doubt| Credence::Doubtful(doubt.unwrap_or_else(|| Doubt::MadeUp(options()))))
    }

    /// Whether it hangs at a sync or finishes; none if it does neither.
    fn hangs(&self, guess: Guess) -> Option<bool> {
        match self.bench.glance(guess, BlockOrder::Together).ok()?.end {
            End::Stopped(_) => None,
            End::Hang(witness, _) => (!witness.spins).then_some(true),
            End::Finished => Some(false),
        }
    }

    /// Every thread waits at a sync. That counts unless it takes a block or arguments that nobody would use.
    fn weigh_meeting(&self, attempt: &Attempt) -> Option<Credence> {
        let (guess, attributes) = (&attempt.probe.guess, &self.bench.subject.kernel.attributes);
        let (block, mut credence) = (guess.shape.block, Credence::Certain);
        if self.geometry.block.is_none() {
            if block.0[0] < WARP_SIZE as u32 && block.count() > block.0[0].into() {
                return None;
            }
            let hangs_with = |threads: u32| {
                let other = self.bench.leads.block(threads, WARP_SIZE as u32);
                other == block || self.hangs(guess.with(|guess| guess.shape.block = other)) == Some(true)
            };
            if attributes.max_threads.is_none() {
                // Code for small blocks fails on large ones and the other way round, but seldom like this.
                match [MAX_THREADS, ORDINARY_THREADS].map(hangs_with) {
                    [true, true] => {}
                    [true, false] => credence = Credence::If(Condition::Block(block)),
                    [false, true] if hangs_with(ORDINARY_THREADS / 2) || hangs_with(2 * ORDINARY_THREADS) => {
                    }
                    _ => return None,
                }
            }
        }

        let numbers = self.numbers_read(attempt);
        let hangs_with = |number| self.hangs(guess.with(|guess| guess.number = number)) == Some(true);
        if numbers.is_empty() || ROUND_NUMBERS.into_iter().all(hangs_with) {
            return Some(credence);
        }
        let rounded = (guess.number as u32).next_multiple_of(2 * WARP_SIZE as u32) as i32;
        let cures = |&offset: &u64| {
            let round = |guess: &mut Guess| {
                guess.roots.entry(Source::Parameters).or_default().set(offset, Value::i32(rounded))
            };
            self.hangs(guess.with(round)) == Some(false)
        };
        let offset = numbers.iter().copied().filter(|_| numbers.len() <= MAX_ARGUMENTS).find(cures)?;
        let position =
            parameters(attributes).iter().rposition(|parameter| u64::from(parameter.offset) <= offset)?;
        Some(Credence::If(Condition::Argument(position + 1, guess.number)))
    }

    /// Threads spin. That counts if the kernel itself is meant to end the wait, and no launch shows that it can.
    fn weigh_wait(
        &self,
        attempt: &Attempt,
        witness: &Witness,
        stuck: &[usize],
    ) -> Result<Credence, Option<Doubt>> {
        let (shape, subject) = (attempt.probe.launch.shape, self.bench.subject);
        let spins = || self.spins(stuck);
        let is_stated = self.is_declared(shape) && !subject.stated.arguments.is_empty();
        if !witness.words.is_empty() && !spins().any(|(_, spin)| spin.is_self_served) {
            return Err(Some(Doubt::Outside));
        }
        if is_stated {
            return Ok(Credence::Certain);
        }
        if witness.words.is_empty() || spins().any(|(_, spin)| spin.follows_data) {
            return Err(None);
        }
        let launched =
            if self.is_declared(shape) { Credence::Certain } else { Credence::If(Condition::Shape(shape)) };
        if let Some(holder) =
            self.holder(witness, stuck).filter(|_| spins().any(|(_, spin)| spin.has_release))
        {
            let is_parked = |now: usize| {
                matches!(witness.groups[now].state, State::Starved { .. } | State::Reconverging { .. })
            };
            return Ok(if holder.now.is_some_and(is_parked) && shape.block.0[1..] == [1; 2] {
                Credence::Certain
            } else {
                launched
            });
        }

        // A lock that nobody took, or a count that has gone below zero, is one that the host sets up.
        let is_global = !spins().any(|(_, spin)| spin.is_in_shared_memory);
        let is_untouched = is_global && witness.words.iter().all(|word| word.writer.is_none());
        let is_overdrawn = |word: &PolledWord| {
            is_global && (-(shape.threads() as i64)..0).contains(&i64::from(word.value as i32))
        };
        if spins().any(|(_, spin)| is_untouched && spin.claims || spin.has_preset_half)
            || witness.words.iter().any(is_overdrawn)
        {
            return Err(Some(Doubt::Outside));
        }
        let counts = |other: &&Attempt| !self.is_declared(shape) || other.probe.guess.is_plain();
        let works = |index| self.attempts.iter().filter(counts).any(|other| self.works(other, index));
        let is_cut_down = self.geometry.grid.is_some_and(|grid| grid != shape.grid.0);
        if !self.is_swept
            || is_cut_down
            || witness.unstarted_blocks > 0 && !self.is_declared(shape)
            || spins().all(|(index, _)| works(index))
        {
            return Err(None);
        }
        Ok(if is_untouched { Credence::If(Condition::ZeroedMemory) } else { launched })
    }
}
