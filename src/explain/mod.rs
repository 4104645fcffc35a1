//! The account of a kernel that `warplock explain` gives.

mod graph;

pub use graph::{EdgeKind, Graph};

/// The safe patterns that the rules' help points to.
pub const HEADER: &str = include_str!("warplock.cuh");
