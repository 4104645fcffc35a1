//! A bound on the work for one kernel. A count, unlike a clock, gives the same answer on every machine.

use std::cell::Cell;

/// Every pass whose work can outgrow the kernel pays as it goes, and stops when it cannot. What such a
/// pass then gives is incomplete, so whoever reports on it must ask [`Budget::is_spent`].
pub struct Budget(Cell<usize>);

impl Budget {
    /// What a value of a whole warp costs. It is kept, so this also bounds memory.
    pub const WARP_VALUE: usize = 8;
    const BASE: usize = 6_000_000;
    const PER_VALUE: usize = 200;

    pub fn for_kernel(values: usize) -> Budget {
        Budget(Cell::new(Budget::BASE + Budget::PER_VALUE * values))
    }

    /// Whether there was enough left.
    pub fn spend(&self, steps: usize) -> bool {
        self.0.set(self.0.get().saturating_sub(steps));
        !self.is_spent()
    }

    /// Leaves no more than `steps`.
    pub fn limit(&self, steps: usize) {
        self.0.set(self.0.get().min(steps));
    }

    pub fn left(&self) -> usize {
        self.0.get()
    }

    pub fn is_spent(&self) -> bool {
        self.0.get() == 0
    }
}
