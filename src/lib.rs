//! Finds deadlocks in CUDA kernels from their machine code.
//!
//! The product is the `warplock` command; `docs/architecture.md` maps the modules.

mod analysis;
mod cfg;
mod check;
mod cli;
mod confirm;
mod explain;
mod fix;
mod frontend;
#[cfg(test)]
mod fuzz;
mod gpu;
mod input;
mod ir;
mod launch;
mod report;
mod rules;
mod search;
mod server;
mod sim;
mod suggest;
mod syntax;
mod toolkit;

pub use cli::main;
