//! Locks: who wants one, what its holder does, and in which order several are taken.

mod contention;
mod holding;
mod nesting;

pub use contention::{Contention, Rivals};
pub use holding::{Holder, Lock, LockIndex};
pub use nesting::{Nesting, NestingFault};
