//! The loops that only another thread can end.

mod detect;
pub(super) mod isolation;
pub(super) mod slice;

pub use detect::{Wait, find};
