//! Holds the decoder against nvdisasm, on the same images.

use std::collections::HashSet;
use std::fmt;

use rayon::prelude::*;

use super::{Builder, Image, Input, InputError, Reader};
use crate::ir::{Function, Instruction};

#[derive(Default)]
pub struct Comparison {
    functions: usize,
    left_to_nvdisasm: usize,
    instructions: usize,
    /// The first in each function.
    pub differences: Vec<String>,
}

impl Builder<'_> {
    pub fn compare_readers(&self, input: &Input) -> Result<Comparison, InputError> {
        let compare = |recipe| {
            let mut comparison = Comparison::default();
            for mut ours in self.build(input, recipe)? {
                let Some(cubin) = ours.cubin.take() else { continue };
                let theirs =
                    Builder { reader: Reader::Nvdisasm, ..*self }.disassemble(cubin, ours.module.target)?;
                comparison = comparison.joined(Comparison::of(&ours, &theirs));
            }
            Ok(comparison)
        };
        let recipes = self.plan(input)?.recipes;
        recipes.iter().par_bridge().map(compare).try_reduce(Comparison::default, |a, b| Ok(a.joined(b)))
    }
}

impl Comparison {
    fn of(ours: &Image, theirs: &Image) -> Comparison {
        let functions = &ours.module.functions;
        let decoded = functions.iter().filter(|function| !ours.left_to_nvdisasm.contains(&function.name));
        Comparison {
            functions: functions.len(),
            left_to_nvdisasm: ours.left_to_nvdisasm.len(),
            instructions: decoded
                .map(|it| it.instructions.chunk_by(|a, b| a.address == b.address).count())
                .sum(),
            differences: functions.iter().zip(&theirs.module.functions).filter_map(difference).collect(),
        }
    }

    pub fn joined(mut self, other: Comparison) -> Comparison {
        self.functions += other.functions;
        self.left_to_nvdisasm += other.left_to_nvdisasm;
        self.instructions += other.instructions;
        self.differences.extend(other.differences);
        self
    }
}

fn difference((ours, theirs): (&Function, &Function)) -> Option<String> {
    // Only nvdisasm makes up labels, and prints hints for the operand cache.
    let plain = |text: &str| text.replace(".reuse", "").replace("SNAN", "QNAN").replace(' ', "");
    let mut printed = HashSet::new();
    let differs = |(a, b): &(&Instruction, &Instruction)| {
        // nvdisasm prints a chain only where its first line changes, and so may keep that of another call.
        let is_repeated = b.source.as_ref().is_some_and(|chain| !printed.insert(chain.as_ptr()));
        let has_lines_alike = match (&a.source, &b.source) {
            (Some(a), Some(b)) if is_repeated => a.first() == b.first(),
            (a, b) => b.is_none() || a == b,
        };
        (a.address, &a.guard, &a.op) != (b.address, &b.guard, &b.op)
            || !has_lines_alike
            || a.text != b.text
                && !b.text.contains(".L_")
                && !b.text.contains(".text.")
                && plain(&a.text) != plain(&b.text)
    };
    let detail = match ours.instructions.iter().zip(&theirs.instructions).find(differs) {
        Some((ours, theirs)) => format!("decoded {ours:?}, but nvdisasm gives {theirs:?}"),
        None if ours.instructions.len() != theirs.instructions.len() => "the lengths differ".to_owned(),
        None => return None,
    };
    Some(format!("{}: {detail}", ours.name))
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.differences.iter().try_for_each(|difference| writeln!(f, "{difference}"))?;
        writeln!(
            f,
            "{} of {} functions decoded, with {} instructions; nvdisasm reads {} of them differently",
            self.functions - self.left_to_nvdisasm,
            self.functions,
            self.instructions,
            self.differences.len()
        )
    }
}
