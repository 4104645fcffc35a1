//! From machine code to [`crate::ir`]. Nothing else knows mnemonics or encodings.

pub mod ptx;
pub mod sass;
