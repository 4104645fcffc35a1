//! Finds deadlocks in CUDA kernels from their machine code.
//!
//! The product is the `warplock` command; `docs/architecture.md` maps the modules.

// Until the command line is wired up, nothing uses these modules.
#![allow(dead_code, unused_imports)]

mod cli;
mod gpu;
mod input;
mod ir;
mod launch;
mod rules;
mod sass;
mod toolkit;

pub use cli::main;

// Placeholder: replace with `mod ptx;` when the front end lands.
mod ptx {
    pub fn is_ptx(_: &str) -> bool {
        false
    }
    pub fn parse(_: &str) -> crate::ir::Module {
        crate::ir::Module::default()
    }
}
