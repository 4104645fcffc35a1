//! A bound on the work for one kernel, whichever pass does it.
//!
//! Every pass looks up blocks, loops and values, so those look-ups are what is counted. A count, unlike a
//! clock, gives the same answer on every machine.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

pub const MAX_STEPS: u64 = 2_000_000_000;
/// Each takes about 350 bytes.
const MAX_KEPT: usize = 6_000_000;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Exhausted {
    #[error("its analysis takes more than the limit of {MAX_STEPS} steps")]
    Steps,
    #[error("its analysis keeps more than the limit of {MAX_KEPT} values of whole warps")]
    Memory,
}

thread_local! {
    static LEFT: Cell<u64> = const { Cell::new(u64::MAX) };
    static ROOM: Cell<usize> = const { Cell::new(usize::MAX) };
}

/// Abandons `work` once it has spent more than `steps` on this thread.
pub fn within<T>(steps: u64, work: impl FnOnce() -> T) -> Result<T, Exhausted> {
    let outer = (LEFT.replace(steps), ROOM.replace(MAX_KEPT));
    let result = catch_unwind(AssertUnwindSafe(work));
    LEFT.set(outer.0);
    ROOM.set(outer.1);
    result.map_err(|cause| *cause.downcast().unwrap_or_else(|panic| resume_unwind(panic)))
}

#[inline]
pub fn spend(steps: usize) {
    match LEFT.get().checked_sub(steps as u64) {
        Some(left) => LEFT.set(left),
        // Unlike a panic, this prints nothing.
        None => resume_unwind(Box::new(Exhausted::Steps)),
    }
}

/// The values in one table, which count towards the limit for as long as it lives.
#[derive(Default)]
pub struct Kept(usize);

impl Kept {
    pub fn add(&mut self) {
        ROOM.set(ROOM.get().checked_sub(1).unwrap_or_else(|| resume_unwind(Box::new(Exhausted::Memory))));
        self.0 += 1;
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        ROOM.set(ROOM.get().saturating_add(self.0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_is_abandoned_at_its_own_limit() {
        assert_eq!(within(10, || spend(10)), Ok(()));
        assert_eq!(within(10, || (0..11).for_each(|_| spend(1))), Err(Exhausted::Steps));
        assert_eq!(within(10, || (within(0, || spend(1)), spend(10)).0), Ok(Err(Exhausted::Steps)));
    }

    #[test]
    fn only_values_that_are_still_kept_count() {
        let keep = |count| {
            let mut kept = Kept::default();
            (0..count).for_each(|_| kept.add());
        };
        assert_eq!(within(0, || keep(MAX_KEPT + 1)), Err(Exhausted::Memory));
        assert_eq!(within(0, || [MAX_KEPT; 2].into_iter().for_each(keep)), Ok(()));
    }

    #[test]
    #[should_panic = "a bug"]
    fn a_panic_is_not_taken_for_the_limit() {
        let _ = within(10, || panic!("a bug"));
    }
}
