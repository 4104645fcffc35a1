//! A kernel with its loops, syncs, waits and locks found.

use std::cell::OnceCell;

use super::locks::LockIndex;
use crate::analysis::{
    Declared, Flow, Geometry, Lock, Meetings, Mismatch, Nesting, Samples, Starvation, Termination, Wait,
};
use crate::cfg::BlockId;

/// What is proved of a kernel, with no samples.
pub struct Proofs {
    pub loops: Vec<(BlockId, Termination)>,
    pub meetings: Meetings,
}

impl Proofs {
    pub fn new(flow: &Flow, declared: &Declared) -> Proofs {
        Proofs { loops: flow.terminations(), meetings: flow.meetings(declared) }
    }
}

/// What every rule starts from: a kernel under launches of one geometry.
pub struct Kernel<'f> {
    pub flow: &'f Flow<'f>,
    pub proofs: &'f Proofs,
    pub samples: Samples<'f>,
    pub waits: Vec<Wait>,
    pub locks: Vec<Lock>,
    pub(super) lock_index: LockIndex,
    // What more than one rule reports on.
    starvations: OnceCell<Vec<(usize, Starvation)>>,
    mismatches: OnceCell<Vec<Mismatch<'f>>>,
    nestings: OnceCell<Vec<Nesting>>,
}

impl<'f> Kernel<'f> {
    pub fn new(flow: &'f Flow<'f>, proofs: &'f Proofs, geometry: Geometry) -> Kernel<'f> {
        let samples = Samples::new(flow, geometry);
        let waits = super::waits::find(flow, &samples, &proofs.loops);
        let (locks, lock_index, starvations, mismatches, nestings) = Default::default();
        let mut kernel =
            Kernel { flow, proofs, samples, waits, locks, lock_index, starvations, mismatches, nestings };
        kernel.find_locks();
        kernel
    }

    /// The waits, by index, whose writer cannot get to its write.
    pub fn starvations(&self) -> &[(usize, Starvation)] {
        let starving = |(index, wait)| Some((index, self.starvation(wait)?));
        let waits = self.waits.iter().enumerate().take_while(|_| !self.flow.budget.is_spent());
        self.starvations.get_or_init(|| waits.filter_map(starving).collect())
    }

    pub fn mismatches(&self) -> &[Mismatch<'f>] {
        self.mismatches.get_or_init(|| super::meetings::mismatches(self))
    }

    pub fn nestings(&self) -> &[Nesting] {
        self.nestings.get_or_init(|| self.find_nestings())
    }
}
