//! The loops that only another thread can end.

mod detect;
pub(super) mod isolation;
pub(super) mod slice;
mod termination;

pub use detect::{Wait, find};
pub use termination::Termination;
