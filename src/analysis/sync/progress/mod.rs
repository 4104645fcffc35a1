//! Whether the thread that a wait is for can get to its write.

mod blocking;
mod escape;
mod starvation;
mod writers;

pub use blocking::Blocker;
pub use escape::{Escape, Parting};
pub use starvation::{Needs, Starvation};
