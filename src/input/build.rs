//! Carries out a recipe.

use std::path::PathBuf;
use std::sync::Arc;

use super::assemble::assemble;
use super::cubin::Cubin;
use super::fatbin::EntryKind;
use super::outline::{Definition, outline};
use super::{Content, Extent, Input, InputError, KernelFilter, Recipe, disassemble, plan, text};
use crate::frontend::{ptx, sass};
use crate::ir::{Module, Target};
use crate::toolkit::{self, Flags, Source, Toolkit};

/// Code for one target, ready to analyse or run.
#[derive(Debug, Default)]
pub struct Image {
    /// Its `target` is as exact as the input allows.
    pub module: Module,
    /// The kernels that are not in `module` because their outline shows them to be harmless.
    pub passed_over: Vec<Arc<str>>,
    /// A listing has none, nor has PTX that was not assembled.
    pub cubin: Option<Vec<u8>>,
    /// What the cubin was assembled from, where that happened here.
    pub ptx: Option<String>,
    /// The source file and its headers.
    pub dependencies: Vec<PathBuf>,
    /// The device functions that the user's own files among them define.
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
    /// Images that hold none of these functions are not disassembled.
    pub kernels: &'a KernelFilter,
}

impl Builder<'_> {
    pub fn build(&self, input: &Input, recipe: &Recipe) -> Result<Vec<Image>, InputError> {
        match (&input.content, recipe) {
            (Content::Listing(text), Recipe::Read(named)) => {
                Ok(images_in(text, named)?.into_iter().map(|image| image.read().into()).collect())
            }
            _ => Ok(vec![self.build_to(Extent::Whole, input, recipe)?]),
        }
    }

    /// What `take` makes of each image, or of each part of one that can be judged alone.
    pub fn build_in_parts<T: Send>(
        &self,
        extent: Extent,
        input: &Input,
        recipe: &Recipe,
        take: impl Fn(Image) -> T + Sync,
    ) -> Result<Vec<T>, InputError> {
        match (&input.content, recipe) {
            (Content::Listing(text), Recipe::Read(named)) => {
                let sift = |module: Module| match extent {
                    Extent::Whole => module.into(),
                    Extent::Suspects => disassemble::sift(module, self.kernels),
                };
                let read = |image: sass::Image| image.read_in_parts(|module| take(sift(module)));
                Ok(images_in(text, named)?.into_iter().flat_map(read).collect())
            }
            _ => Ok(vec![take(self.build_to(extent, input, recipe)?)]),
        }
    }

    fn build_to(&self, extent: Extent, input: &Input, recipe: &Recipe) -> Result<Image, InputError> {
        Ok(match (&input.content, recipe) {
            (Content::Source { .. }, Recipe::Build(target)) => {
                self.compile(input.source(), *target, extent)?
            }
            (Content::Ptx(text), Recipe::Build(target)) => self.assemble(text.clone(), *target, extent)?,
            (Content::Ptx(text), _) => ptx::parse(text).into(),
            (Content::Cubin(bytes), _) => self.disassemble(bytes.to_vec(), None, extent)?,
            (Content::Container { bytes, .. }, Recipe::Extract(entry, target)) => {
                let payload = self.toolkit()?.extract(&entry.alone(bytes))?;
                match entry.kind {
                    EntryKind::Ptx => {
                        self.assemble(text::decode(&payload).replace('\0', ""), *target, extent)?
                    }
                    _ => {
                        // Only the fatbin has the suffix of a newer cubin's architecture.
                        let own = Cubin::parse(&payload)?.target();
                        let target = if own.virtual_arch == own.real {
                            *target
                        } else {
                            Target { real: target.real, ..own }
                        };
                        self.disassemble(payload, Some(target), extent)?
                    }
                }
            }
            _ => unreachable!("a recipe is built from the input that planned it"),
        })
    }

    pub fn toolkit(&self) -> Result<&Toolkit, InputError> {
        self.toolkit.ok_or(InputError::NoToolkit)
    }

    pub fn compile(&self, source: Source, target: Target, extent: Extent) -> Result<Image, InputError> {
        let (cubin, translation) = self.toolkit()?.compile(source, target, self.flags)?;
        // What is missing from a source's code can be told only from all of it.
        let whole = Builder { kernels: &KernelFilter::default(), ..*self }.disassemble(
            cubin,
            Some(target),
            extent,
        )?;
        let outline = outline(&translation.preprocessed, &self.flags.directory);
        Ok(Image { ptx: Some(translation.ptx), dependencies: translation.dependencies, outline, ..whole })
    }

    fn assemble(&self, mut ptx: String, target: Target, extent: Extent) -> Result<Image, InputError> {
        if plan::ptx_arch(&ptx).is_some_and(|own| own.number > target.virtual_arch.number) {
            ptx = toolkit::retarget(&ptx, target.virtual_arch);
        }
        let target = Target { virtual_arch: plan::ptx_arch(&ptx).unwrap_or(target.virtual_arch), ..target };
        match assemble(self.toolkit()?, &ptx, target.real, self.flags) {
            Ok((cubin, ptx)) => {
                Ok(Image { ptx: Some(ptx), ..self.disassemble(cubin, Some(target), extent)? })
            }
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
    let is_named =
        |own: Target| named.is_empty() || named.iter().any(|target| plan::runs_on(own.real, target.real));
    let (wanted, others): (Vec<_>, Vec<_>) =
        sass::split(listing).into_iter().partition(|image| image.target.is_none_or(is_named));
    if wanted.is_empty() && !others.is_empty() {
        return Err(plan::no_image(named, others.iter().filter_map(|image| image.target)));
    }
    Ok(wanted)
}
