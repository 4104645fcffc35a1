//! What `warplock explain` prints or writes: one file a form.

pub mod dot;
