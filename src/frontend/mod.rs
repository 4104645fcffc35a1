//! From machine code to [`crate::ir`]. Nothing else knows mnemonics or encodings.

mod arithmetic;
pub mod ptx;
pub mod sass;
