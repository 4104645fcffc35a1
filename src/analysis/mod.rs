//! What a kernel does with locks, waits and barriers. `docs/analysis.md` gives the method.
//!
//! * [`values`] turns registers and stack slots into expressions, and [`aliasing`] compares addresses.
//! * [`uniformity`] finds among which threads a value is the same, whatever the launch and the data.
//! * [`sampling`] evaluates those for the threads of a launch, so that a finding can name them.
//! * [`sync`] finds the waits and locks, and asks who can run while whom spins or waits.

mod aliasing;
mod assumption;
mod geometry;
mod sampling;
mod sync;
mod uniformity;
mod values;

pub use aliasing::Alias;
pub use assumption::Assumption;
pub use geometry::{Declared, Geometry};
pub use sampling::*;
pub use sync::*;
pub use values::*;

/// Runs one level of a recursion whose depth grows with the length of the kernel.
fn deep<T>(step: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(128 << 10, 4 << 20, step)
}
