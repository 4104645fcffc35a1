//! The account of a kernel that `warplock explain` gives.

mod graph;

pub use graph::{EdgeKind, Graph};
