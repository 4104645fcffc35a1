//! Among which threads each value and each branch is the same, for all launches of some shapes and all data.

mod admitted;
mod dependence;
mod solve;
mod spread;

pub use admitted::{Blocks, Hypothesis, hypotheses};
pub use dependence::Node;
pub use solve::Uniformity;
pub use spread::{Level, Spread};
