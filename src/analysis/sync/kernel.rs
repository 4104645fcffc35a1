//! A kernel with its waits and locks found.

use std::cell::OnceCell;

use super::locks::LockIndex;
use crate::analysis::{Flow, Lock, Mismatch, Nesting, Samples, Starvation, Wait};

/// What every rule starts from.
pub struct Kernel<'f> {
    pub flow: &'f Flow<'f>,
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
    pub fn new(flow: &'f Flow<'f>) -> Kernel<'f> {
        let samples = Samples::new(flow);
        let waits = super::waits::find(flow, &samples);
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
        self.mismatches.get_or_init(|| super::meetings::mismatches(self))
    }

    pub fn nestings(&self) -> &[Nesting] {
        self.nestings.get_or_init(|| self.find_nestings())
    }
}
