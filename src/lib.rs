//! Finds deadlocks in CUDA kernels from their machine code.
//!
//! The product is the `warplock` command; `docs/architecture.md` maps the modules.

// Until the command line is wired up, nothing uses these modules.
#![allow(dead_code, unused_imports)]

mod gpu;
mod ir;
mod launch;
mod rules;
