//! What `warplock explain` prints or writes: one file a form.

pub mod dot;
pub mod html;
pub mod terminal;
mod timeline;
