//! The SASS front end: text from nvdisasm or cuobjdump, Fermi to Blackwell, into [`crate::ir`].
//!
//! `listing` cuts the text into functions and statements, `operand` reads a statement's operands,
//! `lower` gives each opcode its meaning, and `link` resolves branch targets. `binary` makes the
//! statements from machine code instead.

pub mod binary;
mod generation;
mod link;
mod listing;
mod lower;
mod operand;
#[cfg(test)]
mod tests;

use rayon::iter::Either;
use rayon::prelude::*;

use crate::ir::{Arch, Callee, Function, FunctionKind, Module, Op};
use generation::Generation;
pub use listing::{Image, split};
pub use lower::restore_nans;

/// The images in a listing that hold code. What cannot be read is left in their `problems`.
pub fn parse(text: &str) -> Vec<Module> {
    split(text).into_iter().map(Image::read).collect()
}

impl Image<'_> {
    pub fn read(self) -> Module {
        let generation = self.generation();
        let functions = self.functions.par_iter().map(|text| link::function(text, generation)).collect();
        Module { target: self.target, functions, problems: self.problems, ..Module::default() }
    }

    /// Gives `take` each kernel that can be judged alone as soon as it is read, so that a long listing is
    /// never in memory as a whole. The last module holds the rest.
    pub fn read_in_parts<T: Send>(self, take: impl Fn(Module) -> T + Sync) -> Vec<T> {
        // A device function is judged by whether any kernel has it inlined.
        if self.functions.iter().any(|text| text.kind == Some(FunctionKind::Device)) {
            return vec![take(self.read())];
        }
        let generation = self.generation();
        let module = |functions| Module { target: self.target, functions, ..Module::default() };
        let (mut parts, rest): (Vec<_>, Vec<_>) =
            self.functions.into_par_iter().partition_map(|text| match link::function(&text, generation) {
                kernel if stands_alone(&kernel) => Either::Left(take(module(vec![kernel]))),
                other => Either::Right(other),
            });
        parts.push(take(Module { problems: self.problems, ..module(rest) }));
        parts
    }

    fn generation(&self) -> Generation {
        self.target.map_or_else(|| Generation::infer(&self.functions), |target| Generation::of(target.real))
    }
}

/// Stands for code that neither the decoder nor nvdisasm has read.
pub fn unread(code: &binary::Code, arch: Arch) -> Function {
    Function {
        name: code.name.into(),
        kind: code.kind,
        reconvergence: Generation::of(arch).reconvergence(),
        instructions: Vec::new(),
        attributes: Default::default(),
        problems: vec![format!("nvdisasm gave no listing of {}", code.name)],
    }
}

/// An unknown instruction is reported once for the whole image.
fn stands_alone(function: &Function) -> bool {
    function.kind == FunctionKind::Kernel
        && function.instructions.iter().all(|instruction| match &instruction.op {
            Op::Call(callee) => matches!(callee, Callee::Local(_)),
            op => !matches!(op, Op::Unknown { .. }),
        })
}

/// Whether `text` holds SASS instructions.
pub fn is_listing(text: &str) -> bool {
    listing::layout(text).is_some()
}
