//! Typed instructions, shared by both front ends, the analysis and the simulator.
//!
//! Every value is one 32-bit word and a predicate is 0 or 1; front ends split wider values.

mod build;
mod domain;
mod expr;
mod float;
mod lanes;
mod memory;
mod op;
mod pipeline;
mod prim;
mod program;
mod real;
mod target;

pub use domain::*;
pub use expr::*;
pub use float::*;
pub use lanes::*;
pub use memory::*;
pub use op::*;
pub use pipeline::*;
pub use prim::*;
pub use program::*;
pub use real::{Format, Rounding};
pub use target::*;

/// Lanes in a warp.
pub const WARP_SIZE: usize = 32;
