//! From machine code to [`crate::ir`]. Nothing else knows mnemonics or encodings.

mod arithmetic;
pub mod line_table;
pub mod ptx;
pub mod sass;
