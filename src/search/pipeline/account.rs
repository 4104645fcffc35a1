//! A stall in figures: who waits where, what each barrier has got, and which sum does not come out.

use std::collections::BTreeSet;

use crate::sim::{Barrier, Place, Refusal, State, WarpId};

pub type Warps = BTreeSet<WarpId>;

pub struct Account {
    pub cause: Cause,
    /// The barrier that the cause is about; none if lanes are stuck elsewhere.
    pub barrier: Option<Name>,
    /// The first is where the cause shows. Each of the others is waited for by one before it.
    pub waits: Vec<Wait>,
    /// Whether the last of them waits for the first.
    pub is_cycle: bool,
    /// The first is no wait, but a signal at which a card ends the kernel with an error.
    pub is_refused: bool,
    /// What the barrier has got in this phase; if that is nothing, what its ring last got.
    pub signals: Vec<Signal>,
    /// Warps that the barrier lacks, and that have exited.
    pub exited: Warps,
}

#[derive(Clone, Debug)]
pub struct Name {
    pub barrier: Barrier,
    /// Such as `full[2]`, where the binary names its variables.
    pub variable: Option<String>,
    /// Its place in a ring of several, and how many of those the run has used.
    pub stage: Option<(usize, usize)>,
    pub init: Option<Place>,
}

pub struct Wait {
    pub warps: Warps,
    pub place: Place,
    /// Or else what the witness says of them.
    pub on: Result<Name, State>,
    /// Counted from 1, over the waits on this ring.
    pub trip: usize,
    /// Counted from 0.
    pub phase: u32,
    /// Those that could end the wait.
    pub awaits: Warps,
}

pub struct Signal {
    pub warps: Warps,
    pub place: Place,
    pub arrivals: u32,
    /// Bytes that it told the barrier to expect, and bytes that it brought.
    pub expects: u32,
    pub brings: u32,
}

#[derive(Clone, Debug)]
pub enum Cause {
    /// Where counts differ, `expected` is the first one and `pending` the second.
    Refused {
        refusal: Refusal,
        expected: u32,
        pending: u32,
        arrivals: u32,
    },
    Uninitialised,
    Bytes {
        expected: u32,
        got: u32,
    },
    /// Its size is unknown, but it is not 0.
    UnexpectedTensorCopy,
    /// Registers a thread, or columns of tensor memory.
    Pool {
        wanted: u32,
        lacking: u32,
    },
    /// The wait at `place` passed twice on one phase.
    StaleParity {
        place: Place,
    },
    /// The phase that the wait is due to see is over, and has the other parity.
    MissedPhase {
        parity: bool,
    },
    Arrivals {
        expected: u32,
        got: u32,
    },
    /// The wait needs signal number `needed` on its ring.
    Trips {
        needed: usize,
        made: usize,
    },
    /// Each waits for another, with nothing amiss in any one barrier.
    Deadlock,
}
