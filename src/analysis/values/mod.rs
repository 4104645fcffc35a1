//! Registers and stack slots as expressions over thread ids, parameters and loads.

mod budget;
mod event;
mod flow;
pub(super) mod known_bits;
mod loop_variables;
mod origins;
pub(super) mod paths;
mod simplify;
mod state;
mod transfer;
pub(super) mod value;

pub use budget::Budget;
pub use event::{Action, Barrier, Event, EventId, Memory, Operation};
pub use flow::{Flow, Refusal};
pub use origins::Sources;
pub use value::{Exchange, Value, ValueId, Values};
