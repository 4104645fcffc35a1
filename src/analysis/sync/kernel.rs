//! A kernel with its loops, syncs, waits and locks found.

use std::cell::OnceCell;

use super::locks::LockIndex;
use crate::analysis::{
    Attendance, Declared, Flow, Geometry, Lock, Meetings, Mismatch, Nesting, Samples, Starvation,
    Termination, Wait,
};
use crate::cfg::{BlockId, Program};
use crate::ir::{Callee, Op};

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

/// Whether no launch could change what is said of the module's function number `root`: it has no atomic,
/// its loops end by themselves, and no branch matters to its syncs.
pub fn ignores_its_launch(program: &Program, root: usize) -> bool {
    let Ok(flow) = Flow::new(program, root) else { return false };
    let is_plain = |op: &Op| {
        !op.is_pipelined()
            && !matches!(op, Op::Atomic { .. } | Op::Call(Callee::Named(_) | Callee::Indirect { .. }))
    };
    flow.root().instructions.iter().all(|instruction| is_plain(&instruction.op)) && {
        let Proofs { loops, meetings } =
            Proofs::new(&flow, &Declared::new(&flow.root().attributes, Geometry::default()));
        loops.iter().all(|(_, termination)| matches!(termination, Termination::Alone))
            && meetings.open.is_empty()
            && meetings.assumptions.is_empty()
            && meetings.proved.values().all(|&attendance| attendance == Attendance::Unconditional)
            && !flow.budget.is_spent()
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
