//! From a cubin to a module. nvdisasm is run only for the functions that the decoder leaves.

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::cubin::Cubin;
use super::{Builder, Image, InputError};
use crate::frontend::sass::{self, binary};
use crate::ir::{Function, FunctionKind, Module, Target};

/// Who reads machine code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    /// With nvdisasm for what it does not cover.
    Decoder,
    Nvdisasm,
}

impl Builder<'_> {
    pub(super) fn disassemble(&self, bytes: Vec<u8>, built_for: Option<Target>) -> Result<Image, InputError> {
        let cubin = Cubin::parse(&bytes)?;
        let target = built_for.unwrap_or_else(|| cubin.target());
        let lines = cubin.lines();
        let is_decoded = self.reader == Reader::Decoder && lines.is_ok();
        let mut sections = cubin.code(lines.unwrap_or_default());
        // A kernel that is wanted may call any device function.
        let is_any_wanted = sections.iter().any(|(_, code)| self.kernels.selects(code.name));
        sections.retain(|(_, code)| {
            self.kernels.selects(code.name) || is_any_wanted && code.kind == FunctionKind::Device
        });

        let decode = |(_, code): &(_, binary::Code)| is_decoded.then(|| binary::decode(code, target.real))?;
        let decoded: Vec<_> = sections.par_iter().map(decode).collect();
        let left: Vec<_> =
            sections.iter().zip(&decoded).filter(|(_, it)| it.is_none()).map(|(it, _)| it).collect();
        let left_to_nvdisasm = left.iter().map(|(_, code)| code.name.into()).collect();
        let mut module = Module::default();
        if !left.is_empty() {
            let symbols: Option<Vec<_>> = left.iter().map(|(symbol, _)| *symbol).collect();
            let listing = self.toolkit.ok_or(InputError::NoDisassembler(target.real)).and_then(|toolkit| {
                Ok(toolkit.disassemble(&bytes, target.real, &symbols.unwrap_or_default())?)
            });
            match listing {
                Ok(listing) => module = sass::parse(&listing).pop().unwrap_or_default(),
                Err(error) if left.len() == sections.len() => return Err(error),
                Err(error) => {
                    module.problems.push(format!("some of its functions were not read, since {error}"))
                }
            }
        }
        let mut listed: FxHashMap<_, _> =
            module.functions.drain(..).map(|it| (it.name.clone(), it)).collect();
        for ((_, code), decoded) in sections.iter().zip(decoded) {
            let function = decoded.or_else(|| listed.remove(code.name));
            let function = function.unwrap_or_else(|| sass::unread(code, target.real));
            module.functions.push(Function { kind: code.kind, ..function });
        }
        cubin.annotate(&mut module);
        module.target = Some(target);
        drop(sections);
        Ok(Image { module, left_to_nvdisasm, cubin: Some(bytes), ..Image::default() })
    }
}
