//! From a cubin to a module, with as little work for nvdisasm as will do.

use rustc_hash::FxHashMap;

use super::cubin::{Code, Cubin};
use super::{Builder, Image, InputError, sieve};
use crate::frontend::sass::{self, raw};
use crate::ir::{Function, Module, Target};

/// How much of an image is looked at closely.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    Whole,
    /// The kernels that a rule could report on.
    Suspects,
}

impl Builder<'_> {
    pub(super) fn disassemble(
        &self,
        bytes: Vec<u8>,
        built_for: Option<Target>,
        extent: Extent,
    ) -> Result<Image, InputError> {
        Ok(self.disassemble_beside(bytes, built_for, extent, |_| ())?.0)
    }

    /// While nvdisasm runs, so does `other_work`, with the names of the functions that are disassembled.
    pub(super) fn disassemble_beside<T: Default + Send>(
        &self,
        bytes: Vec<u8>,
        built_for: Option<Target>,
        extent: Extent,
        other_work: impl FnOnce(&[&str]) -> T + Send,
    ) -> Result<(Image, T), InputError> {
        let cubin = Cubin::parse(&bytes)?;
        let target = built_for.unwrap_or_else(|| cubin.target());
        let mut functions = cubin.functions();
        // Kernels that call into other sections cannot be taken one by one.
        let is_sifted =
            extent == Extent::Suspects && functions.iter().all(|code| code.kernel_symbol.is_some());
        if is_sifted || !functions.iter().any(|code| self.kernels.selects(code.name)) {
            functions.retain(|code| self.kernels.selects(code.name));
        }
        let mut passed_over = Vec::new();
        functions.retain(|code| {
            let outline = is_sifted.then(|| raw::decode(code.bytes, target.real)).flatten();
            let simple = outline.and_then(|outline| sieve::pass_over(code.name, &outline));
            simple.map(|kernel| passed_over.push(kernel)).is_none()
        });
        let twins = if is_sifted { take_twins(&mut functions) } else { Vec::new() };

        let (mut module, mut other) = (Module::default(), T::default());
        if !functions.is_empty() {
            let symbols: Vec<_> =
                functions.iter().filter_map(|code| code.kernel_symbol.filter(|_| is_sifted)).collect();
            let names: Vec<_> =
                functions.iter().map(|code| code.name).chain(twins.iter().map(|(twin, _)| *twin)).collect();
            let listing = std::thread::scope(|scope| {
                scope.spawn(|| other = other_work(&names));
                Ok::<_, InputError>(self.toolkit()?.disassemble(&bytes, target.real, &symbols)?)
            })?;
            module = sass::parse(&listing).pop().unwrap_or_default();
            if module.functions.len() < functions.len() {
                module.problems.push("nvdisasm's listing lacks some of the image's functions".to_owned());
            }
            for (twin, original) in twins {
                let original = module.functions.iter().find(|function| *function.name == *original);
                module
                    .functions
                    .extend(original.map(|original| Function { name: twin.into(), ..original.clone() }));
            }
            cubin.annotate(&mut module);
        }
        module.target = Some(target);
        Ok((Image { module, passed_over, cubin: Some(bytes), ..Image::default() }, other))
    }
}

/// Takes out the functions whose code is that of an earlier one, and gives their names with that one's.
fn take_twins<'a>(functions: &mut Vec<Code<'a>>) -> Vec<(&'a str, &'a str)> {
    let (mut originals, mut twins) = (FxHashMap::default(), Vec::new());
    functions.retain(|code| {
        let original =
            if code.stands_alone { *originals.entry(code.bytes).or_insert(code.name) } else { code.name };
        twins.extend((original != code.name).then_some((code.name, original)));
        original == code.name
    });
    twins
}
