//! The SASS front end: text from nvdisasm or cuobjdump, Fermi to Blackwell, into [`crate::ir`].
//!
//! `listing` cuts the text into functions and statements, `operand` reads a statement's operands,
//! `lower` gives each opcode its meaning, and `link` resolves branch targets. `raw` reads binary
//! code instead, but only in outline.

mod generation;
mod link;
mod listing;
mod lower;
mod operand;
pub mod raw;
#[cfg(test)]
mod tests;

use rayon::prelude::*;

use crate::ir::Module;
use generation::Generation;

/// The images in a listing that hold code. What cannot be read is left in their `problems`.
pub fn parse(text: &str) -> Vec<Module> {
    let modules = listing::split(text).into_iter().map(|image| {
        let generation = match image.target {
            Some(target) => Generation::of(target.real),
            None => Generation::infer(&image.functions),
        };
        let functions = image.functions.par_iter().map(|text| link::function(text, generation)).collect();
        Module { target: image.target, functions, problems: image.problems, ..Module::default() }
    });
    modules.collect()
}

/// Whether `text` holds SASS instructions.
pub fn is_listing(text: &str) -> bool {
    listing::layout(text).is_some()
}
