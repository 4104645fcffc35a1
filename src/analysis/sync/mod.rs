//! Waits, locks and meetings, and whether the threads that others wait for can run.

mod kernel;
mod locks;
mod meetings;
mod progress;
mod waits;

pub use kernel::Kernel;
pub use locks::{Contention, Holder, Lock, Nesting, NestingFault, Rivals};
pub use meetings::{Mismatch, Stop, split_at};
pub use progress::{Blocker, Escape, Needs, Parting, Starvation};
pub use waits::Wait;
