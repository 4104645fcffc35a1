//! Launches and schedules for the simulator; `docs/verdicts.md` describes the method.
//!
//! A `guess` is a launch in a form that `vary` can change, and a `probe` is what running it showed. `hunt`
//! takes the sites that were not proved through the `shapes` that its `leads` suggest, and `weigh` says
//! what a hang counts for. A `pipeline` has a search of its own.

mod attempt;
mod depth;
pub mod guess;
mod hunt;
mod leads;
pub mod pipeline;
mod probe;
mod shapes;
pub mod vary;
mod weigh;

pub use depth::Depth;
pub use hunt::{Hang, hunt};
pub use probe::{Probe, Subject, cost};
pub use weigh::{Credence, Doubt};
