//! A bound on the work for one kernel, whichever pass does it.
//!
//! Every pass looks up blocks, loops and values, so those look-ups are what is counted. A count, unlike a
//! clock, gives the same answer on every machine.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

pub const MAX_STEPS: u64 = 2_000_000_000;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("its analysis takes more than the limit of {MAX_STEPS} steps")]
pub struct Exhausted;

thread_local! {
    static LEFT: Cell<u64> = const { Cell::new(u64::MAX) };
}

/// Abandons `work` once it has spent more than `steps` on this thread.
pub fn within<T>(steps: u64, work: impl FnOnce() -> T) -> Result<T, Exhausted> {
    let outer = LEFT.replace(steps);
    let result = catch_unwind(AssertUnwindSafe(work));
    LEFT.set(outer);
    result.map_err(|cause| *cause.downcast().unwrap_or_else(|panic| resume_unwind(panic)))
}

#[inline]
pub fn spend(steps: usize) {
    match LEFT.get().checked_sub(steps as u64) {
        Some(left) => LEFT.set(left),
        // Unlike a panic, this prints nothing.
        None => resume_unwind(Box::new(Exhausted)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_is_abandoned_at_its_own_limit() {
        assert_eq!(within(10, || spend(10)), Ok(()));
        assert_eq!(within(10, || (0..11).for_each(|_| spend(1))), Err(Exhausted));
        assert_eq!(within(10, || (within(0, || spend(1)), spend(10)).0), Ok(Err(Exhausted)));
    }

    #[test]
    #[should_panic = "a bug"]
    fn a_panic_is_not_taken_for_the_limit() {
        let _ = within(10, || panic!("a bug"));
    }
}
