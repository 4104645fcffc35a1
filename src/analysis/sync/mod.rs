//! Waits, locks and meetings, and whether the threads that others wait for can run.

mod attendance;
mod kernel;
mod locks;
mod meetings;
mod progress;
mod sites;
mod waits;

pub use attendance::{Attendance, Meetings};
pub use kernel::{Kernel, Proofs, ignores_its_launch};
pub use locks::{Contention, Holder, Lock, Nesting, NestingFault, Rivals};
pub use meetings::{Mismatch, split_at};
pub use progress::{Blocker, Escape, Needs, Parting, Starvation};
pub use sites::{Site, SiteKind, Spin, Standing, Suspicion};
pub use waits::{Termination, Wait};
