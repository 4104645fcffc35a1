//! Device code that no kernel uses, and that the compiler therefore does not emit.
//!
//! In a program it can never run. In a header or a file without kernels it is the whole point.

use rustc_hash::FxHashSet;

use super::lines::Lines;
use crate::frontend::ptx;
use crate::input::{self, Builder, Definition, Image, Input, InputError, paths};
use crate::ir::{Function, FunctionKind, Module, SourceLine};
use crate::toolkit::Source;

#[derive(Default)]
pub struct Unused {
    /// A build that keeps the unused functions, and the definitions that it is there for.
    pub kept: Option<(Image, Vec<Definition>)>,
    pub problems: Vec<String>,
    pub notes: Vec<String>,
}

/// Looks for what `image`, the ordinary build of the source `input`, leaves out.
pub fn find(builder: Builder, input: &Input, image: &Image) -> Result<Unused, InputError> {
    let functions = &image.module.functions;
    let has_kernel = functions.iter().any(|function| function.kind == FunctionKind::Kernel);
    let is_header = input::is_header(&input.path);
    let path = paths::resolve(&input.path);
    let emitted = Lines::of(functions.iter().flat_map(|function| &function.instructions));
    let is_missing = |definition: &&Definition| !emitted.touch(&definition.file, &definition.lines);
    // A system header may bring kernels of its own, as CUB does.
    let kernels = || image.outline.iter().filter(|definition| definition.is_kernel);
    let lacks_its_kernels = kernels().all(|kernel| is_missing(&kernel));
    let is_library = is_header || !has_kernel || lacks_its_kernels && kernels().any(|it| *it.file == path);
    let mut missing: Vec<_> = image
        .outline
        .iter()
        .filter(is_missing)
        .filter(|definition| *definition.file == path || is_header)
        .collect();

    let mut unused = Unused::default();
    if let Some(target) =
        image.module.target.filter(|_| is_library && missing.iter().any(|definition| !definition.is_template))
    {
        let mut kept = builder.compile(Source { keep_unused: true, ..input.source() }, target)?;
        // Unused functions survive only in relocatable code, where ptxas adds a YIELD that a kernel with
        // the old scheduling would not get. The PTX is the truer picture then.
        if let Some(text) =
            kept.ptx.as_ref().filter(|_| target.has_old_scheduling() && target.real.number >= 70)
        {
            kept.module = Module { target: Some(target), ..ptx::parse(text) };
        }
        let now_emitted = Lines::of(kept.module.functions.iter().flat_map(|function| &function.instructions));
        let wanted =
            missing.extract_if(.., |definition| now_emitted.touch(&definition.file, &definition.lines));
        unused.kept = Some((kept, wanted.cloned().collect()));
    }
    let has_nothing = functions.is_empty() && unused.kept.is_none();
    for definition in missing.iter().filter(|definition| {
        *definition.file == path && (definition.may_synchronise || definition.is_kernel || has_nothing)
    }) {
        let cause = if definition.is_template {
            "nothing here instantiates the template"
        } else {
            "no code was generated for it"
        };
        let message = format!(
            "`{}` (line {}) was not checked, since {cause}",
            definition.name,
            definition.lines.start()
        );
        if is_library {
            unused.problems.push(message + "; check a file that uses it");
        } else if definition.is_kernel {
            unused.notes.push(message);
        }
    }
    let mut in_headers = kernels().filter(|kernel| lacks_its_kernels && *kernel.file != path);
    if let Some(kernel) = in_headers.next() {
        let others =
            if in_headers.next().is_some() { ", nor the other kernels of its headers," } else { "," };
        unused.notes.push(format!(
            "`{}` in {} was not checked{others} since nothing here instantiates it",
            kernel.name,
            paths::shown(&kernel.file)
        ));
    } else if has_nothing && unused.problems.is_empty() {
        unused.notes.push(super::NO_DEVICE_CODE.to_owned());
    }
    Ok(unused)
}

/// Whether `function` is the code of one of `definitions`.
pub fn is_among(function: &Function, definitions: &[Definition]) -> bool {
    own_lines(function).next().is_some_and(|place| {
        let file = paths::resolve((*place.file).as_ref());
        definitions
            .iter()
            .any(|definition| *definition.file == file && definition.lines.contains(&place.line))
    })
}

/// The lines of a function's own body that have code.
fn own_lines(function: &Function) -> impl Iterator<Item = &SourceLine> {
    function.instructions.iter().filter_map(|instruction| instruction.source.as_ref()?.last())
}

/// Separate compilation also emits the functions that kernels have inlined. Only the inlined copy knows
/// which threads call it, so the other is not judged.
pub struct Inlined<'a>(FxHashSet<&'a SourceLine>);

impl<'a> Inlined<'a> {
    pub fn in_kernels_of(module: &'a Module) -> Inlined<'a> {
        let has_others = module.functions.iter().any(|function| function.kind == FunctionKind::Device);
        let kernels =
            module.functions.iter().filter(|function| has_others && function.kind == FunctionKind::Kernel);
        let chains = kernels
            .flat_map(|kernel| &kernel.instructions)
            .filter_map(|instruction| instruction.source.as_ref());
        Inlined(chains.flat_map(|chain| chain.iter().rev().skip(1)).collect())
    }

    pub fn holds(&self, function: &Function) -> bool {
        function.kind == FunctionKind::Device && own_lines(function).any(|place| self.0.contains(place))
    }
}
