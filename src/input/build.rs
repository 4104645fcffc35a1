//! Carries out a recipe.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use super::assemble::{assemble, ptx_arch};
use super::cubin::Cubin;
use super::fatbin::EntryKind;
use super::outline::{Definition, outline};
use super::{Content, Input, InputError, KernelFilter, Plan, Reader, Recipe, launches, plan, text};
use crate::analysis::ignores_its_launch;
use crate::cfg::Program;
use crate::frontend::{ptx, sass};
use crate::ir::{Arch, FunctionKind, Module, Target};
use crate::toolkit::{self, Compiled, Dependencies, Flags, Pass, Source, Toolkit, Translation};

/// Code for one target, ready to analyse or run.
#[derive(Debug, Default)]
pub struct Image {
    /// Its `target` is as exact as the input allows.
    pub module: Module,
    /// The functions of a cubin that the decoder did not read.
    pub left_to_nvdisasm: Vec<Arc<str>>,
    /// A listing has none, nor has PTX that was not assembled.
    pub cubin: Option<Vec<u8>>,
    /// What the cubin was assembled from, where that happened here.
    pub ptx: Option<String>,
    pub dependencies: Dependencies,
    /// The device functions that the user's own files define.
    pub outline: Vec<Definition>,
}

impl From<Module> for Image {
    fn from(module: Module) -> Image {
        Image { module, ..Image::default() }
    }
}

#[derive(Clone, Copy)]
pub struct Builder<'a> {
    pub toolkit: Option<&'a Toolkit>,
    pub flags: &'a Flags,
    /// The other kernels of a binary are not read.
    pub kernels: &'a KernelFilter,
    pub reader: Reader,
}

impl<'a> Builder<'a> {
    pub fn new(toolkit: Option<&'a Toolkit>, flags: &'a Flags, kernels: &'a KernelFilter) -> Builder<'a> {
        Builder { toolkit, flags, kernels, reader: Reader::Decoder }
    }

    pub fn build(&self, input: &Input, recipe: &Recipe) -> Result<Vec<Image>, InputError> {
        match (&input.content, recipe) {
            (Content::Listing(text), Recipe::Read(named)) => {
                Ok(images_in(text, named)?.into_iter().map(|image| image.read().into()).collect())
            }
            _ => Ok(vec![self.build_one(input, recipe)?]),
        }
    }

    /// What `take` makes of each image, or of each part of one that can be judged alone.
    pub fn build_in_parts<T: Send>(
        &self,
        input: &Input,
        recipe: &Recipe,
        take: impl Fn(Image) -> T + Sync,
    ) -> Result<Vec<T>, InputError> {
        match (&input.content, recipe) {
            (Content::Listing(text), Recipe::Read(named)) => {
                let read = |image: sass::Image| image.read_in_parts(|module| take(module.into()));
                Ok(images_in(text, named)?.into_iter().flat_map(read).collect())
            }
            _ => Ok(vec![take(self.build_one(input, recipe)?)]),
        }
    }

    fn build_one(&self, input: &Input, recipe: &Recipe) -> Result<Image, InputError> {
        let mut image = self.build_code(input, recipe)?;
        if let Some(launch) = &input.jit_launch {
            let kernels = image.module.functions.iter_mut().filter(|it| it.kind == FunctionKind::Kernel);
            kernels.for_each(|kernel| launch.declare(kernel));
        }
        Ok(image)
    }

    fn build_code(&self, input: &Input, recipe: &Recipe) -> Result<Image, InputError> {
        Ok(match (&input.content, recipe) {
            (Content::Source { .. }, Recipe::Build(target)) => {
                self.load(input, self.toolkit()?.compile(input.source(), *target, self.flags)?)?
            }
            (Content::Source { .. }, Recipe::BuildFrom(target)) => {
                self.load(input, self.compile_from(input.source(), *target)?)?
            }
            (Content::Ptx(text), Recipe::Build(target)) => self.assemble(text.clone(), *target)?,
            (Content::Ptx(text), _) => ptx::parse(text).into(),
            (Content::Cubin(bytes), _) => self.disassemble(bytes.to_vec(), None)?,
            (Content::Container { bytes, .. }, Recipe::Extract(entry, target)) => {
                let payload = match entry.unpack(bytes) {
                    Some(payload) => payload,
                    None => {
                        let (fatbin, position) = entry.alone(bytes);
                        self.toolkit()?.extract(&fatbin, position)?
                    }
                };
                match entry.kind {
                    EntryKind::Ptx => self.assemble(text::decode(&payload).replace('\0', ""), *target)?,
                    _ => {
                        // A linked cubin may not state the suffix of its architecture.
                        let own = Cubin::parse(&payload)?.target();
                        let target = if own.virtual_arch == own.real {
                            *target
                        } else {
                            Target { real: target.real, ..own }
                        };
                        self.disassemble(payload, Some(target))?
                    }
                }
            }
            _ => unreachable!("a recipe is built from the input that planned it"),
        })
    }

    /// The files that the builds of a source would read, without compiling it. Other inputs read none.
    pub fn files_read(&self, input: &Input, plan: &Plan) -> Result<BTreeSet<PathBuf>, InputError> {
        let Content::Source { text, .. } = &input.content else { return Ok(BTreeSet::new()) };
        let archs = plan.recipes.iter().filter_map(|recipe| Some(recipe.target()?.virtual_arch));
        let passes = archs.map(Pass::Device).chain(launches::shows_a_launch(text).then_some(Pass::Host));
        let mut files = BTreeSet::from_iter(self.toolkit()?.invocation(self.flags)?.named_files.clone());
        for pass in BTreeSet::from_iter(passes) {
            files.extend(self.toolkit()?.dependencies(input.source(), pass, self.flags)?.files);
        }
        Ok(files)
    }

    pub fn toolkit(&self) -> Result<&Toolkit, InputError> {
        self.toolkit.ok_or(InputError::NoToolkit)
    }

    /// Another build of a source, to compare with. Its launches are not read.
    pub fn compile(&self, source: Source, target: Target) -> Result<Image, InputError> {
        let Compiled { cubin, target, translation } = self.toolkit()?.compile(source, target, self.flags)?;
        Ok(self.with_source(self.unfiltered().disassemble(cubin, Some(target))?, translation))
    }

    fn compile_from(&self, source: Source, oldest: Target) -> Result<Compiled, InputError> {
        let toolkit = self.toolkit()?;
        let is_newer_family = |arch: &&Arch| **arch > oldest.real && arch.number.is_multiple_of(10);
        let mut refusal = match toolkit.compile(source, oldest, self.flags) {
            Err(error) if error.may_be_about_the_target() => error,
            result => return Ok(result?),
        };
        for &arch in toolkit.archs()?.iter().filter(is_newer_family) {
            match toolkit.compile(source, arch.into(), self.flags) {
                Ok(compiled) => return Ok(compiled),
                Err(error) => refusal = refusal.unless_graver(error),
            }
        }
        Err(refusal.into())
    }

    fn load(&self, input: &Input, compiled: Compiled) -> Result<Image, InputError> {
        let (Compiled { cubin, target, translation }, toolkit) = (compiled, self.toolkit()?);
        let mut image = self.unfiltered().disassemble(cubin, Some(target))?;
        let wanted = || {
            let program = Program::new(&image.module);
            let functions = image.module.functions.iter().enumerate();
            let is_wanted = |index, name| self.kernels.selects(name) && !ignores_its_launch(&program, index);
            functions
                .map(|(index, it)| (index, &*it.name))
                .filter(|&(index, name)| is_wanted(index, name))
                .map(|it| it.1)
                .collect()
        };
        let mut launches = input.launches.read(toolkit, self.flags, input.source(), &translation, wanted)?;
        image = self.with_source(image, translation);
        for function in &mut image.module.functions {
            function.attributes.host_launches =
                launches.by_kernel.remove(&*function.name).unwrap_or_default();
        }
        image.dependencies.extend(launches.dependencies);
        Ok(image)
    }

    /// What is missing from a source's code can be told only from all of it.
    fn unfiltered(&self) -> Builder<'_> {
        static ALL: KernelFilter = KernelFilter(Vec::new());
        Builder { kernels: &ALL, ..*self }
    }

    fn with_source(&self, image: Image, translation: Translation) -> Image {
        let outline = outline(&translation.preprocessed, &self.flags.directory);
        Image { ptx: Some(translation.ptx), dependencies: translation.dependencies, outline, ..image }
    }

    fn assemble(&self, mut ptx: String, target: Target) -> Result<Image, InputError> {
        if ptx_arch(&ptx).is_some_and(|own| own.number > target.virtual_arch.number) {
            ptx = toolkit::retarget(&ptx, target.virtual_arch);
        }
        let target = Target { virtual_arch: ptx_arch(&ptx).unwrap_or(target.virtual_arch), ..target };
        match assemble(self.toolkit()?, &ptx, target.real, self.flags) {
            Ok((cubin, ptx)) => Ok(Image { ptx: Some(ptx), ..self.disassemble(cubin, Some(target))? }),
            Err(error) => {
                // The toolkit may only be too old for it, and much can be told from the PTX.
                let mut module = ptx::parse(&ptx);
                if module.functions.is_empty() || target.virtual_arch.number > target.real.number {
                    return Err(error.into());
                }
                module.problems.push(format!("analysed only as PTX, since for {target} {error}"));
                Ok(module.into())
            }
        }
    }
}

impl Input {
    /// This input as the compiler is to read it.
    pub fn source(&self) -> Source<'_> {
        let text = match &self.content {
            Content::Source { text, is_verbatim: false } => Some(text.as_str()),
            _ => None,
        };
        Source { path: &self.path, text, keep_unused: false }
    }
}

fn images_in<'a>(listing: &'a str, named: &[Target]) -> Result<Vec<sass::Image<'a>>, InputError> {
    let is_named = |own: Target| named.is_empty() || named.iter().any(|target| own.real.runs_on(target.real));
    let (wanted, others): (Vec<_>, Vec<_>) =
        sass::split(listing).into_iter().partition(|image| image.target.is_none_or(is_named));
    if wanted.is_empty() && !others.is_empty() {
        return Err(plan::no_image(named, others.iter().filter_map(|image| image.target)));
    }
    Ok(wanted)
}
