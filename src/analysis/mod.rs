//! What a kernel does with locks, waits and barriers. `docs/analysis.md` gives the method.
//!
//! * Values: [`flow`] turns registers and stack slots into expressions.
//! * Lanes: [`warp`] evaluates those for the threads of a few sample launches.
//! * Waits: [`waits`] runs each loop alone, to see whether it depends on another thread.
//! * Locks: [`locks`] follows the holder.
//! * Progress: [`progress`], [`signals`] and [`meeting`] ask who can run while whom spins or waits.

mod address;
mod bits;
mod carried;
mod contention;
mod event;
mod flow;
mod lane_set;
mod lanes;
mod locks;
mod meeting;
mod nesting;
mod obstacles;
mod paths;
mod progress;
mod reach;
mod scenario;
mod signals;
mod simplify;
mod slice;
mod solo;
mod state;
mod transfer;
mod value;
mod waits;
mod warp;
mod writers;

use std::cell::OnceCell;

pub use address::{Alias, Sources};
pub use contention::{Contention, Rivals};
pub use event::{Action, Barrier, Event, EventId, Memory, Operation};
pub use flow::{Flow, Refusal};
pub use lane_set::LaneSet;
pub use lanes::Basis;
pub use locks::{Holder, Lock};
pub use meeting::{Mismatch, Stop, split_at};
pub use nesting::{Nesting, NestingFault};
pub use obstacles::Obstacle;
pub use progress::{Escape, Parting};
pub use scenario::{Samples, Scenario};
pub use signals::{Needs, Starvation};
pub use value::{Exchange, Value, ValueId, Values};
pub use waits::Wait;
pub use warp::Warp;

/// A kernel with its waits and locks found: what every rule starts from.
pub struct Kernel<'f> {
    pub flow: &'f Flow<'f>,
    pub samples: Samples<'f>,
    pub waits: Vec<Wait>,
    pub locks: Vec<Lock>,
    lock_index: locks::LockIndex,
    // What more than one rule reports on.
    starvations: OnceCell<Vec<(usize, Starvation)>>,
    mismatches: OnceCell<Vec<Mismatch<'f>>>,
    nestings: OnceCell<Vec<Nesting>>,
}

impl<'f> Kernel<'f> {
    pub fn new(flow: &'f Flow<'f>) -> Kernel<'f> {
        let samples = Samples::new(flow);
        let waits = waits::find(flow, &samples);
        let (locks, lock_index, starvations, mismatches, nestings) = Default::default();
        let mut kernel =
            Kernel { flow, samples, waits, locks, lock_index, starvations, mismatches, nestings };
        kernel.find_locks();
        kernel
    }

    /// The waits, by index, whose writer cannot get to its write.
    pub fn starvations(&self) -> &[(usize, Starvation)] {
        let starving = |(index, wait)| Some((index, self.starvation(wait)?));
        self.starvations.get_or_init(|| self.waits.iter().enumerate().filter_map(starving).collect())
    }

    pub fn mismatches(&self) -> &[Mismatch<'f>] {
        self.mismatches.get_or_init(|| meeting::mismatches(self))
    }

    pub fn nestings(&self) -> &[Nesting] {
        self.nestings.get_or_init(|| self.find_nestings())
    }
}

/// Runs one level of a recursion whose depth grows with the length of the kernel.
fn deep<T>(step: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(128 << 10, 4 << 20, step)
}
