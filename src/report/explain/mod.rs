//! What `warplock explain` prints or writes: one file a form.

mod chart;
pub mod dot;
pub mod html;
pub mod terminal;
mod timeline;
