//! Carries out a recipe.

use std::path::{Path, PathBuf};

use super::assemble::assemble;
use super::cubin::Cubin;
use super::fatbin::EntryKind;
use super::outline::{Definition, outline};
use super::{Content, Input, InputError, KernelFilter, Recipe, plan, text};
use crate::ir::{Module, Target};
use crate::toolkit::{self, Flags, Source, Toolkit};
use crate::{ptx, sass};

/// Code for one target, ready to analyse or run.
#[derive(Debug, Default)]
pub struct Image {
    /// Its `target` is as exact as the input allows.
    pub module: Module,
    /// A listing has none, nor has PTX that was not assembled.
    pub cubin: Option<Vec<u8>>,
    /// What the cubin was assembled from, where that happened here.
    pub ptx: Option<String>,
    /// The source file and its headers.
    pub dependencies: Vec<PathBuf>,
    /// The device functions that the user's own files among them define.
    pub outline: Vec<Definition>,
}

#[derive(Clone, Copy)]
pub struct Builder<'a> {
    pub toolkit: Option<&'a Toolkit>,
    pub flags: &'a Flags,
    /// Images that hold none of these functions are not disassembled.
    pub kernels: &'a KernelFilter,
}

impl Builder<'_> {
    /// The images of `path` for one target. With none named, source gives one for each default target,
    /// the current one last, and a binary all that it has.
    pub fn load(&self, path: &Path, target: Option<Target>) -> Result<Vec<Image>, InputError> {
        let input = Input::open(path)?;
        let plan = input.plan(target.as_slice(), self.toolkit)?;
        let images = plan.recipes.iter().map(|recipe| self.build(&input, recipe));
        Ok(images.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect())
    }

    pub fn build(&self, input: &Input, recipe: &Recipe) -> Result<Vec<Image>, InputError> {
        let image = match (&input.content, recipe) {
            (Content::Listing(text), Recipe::Read(named)) => return read_listing(text, named),
            (Content::Source { .. }, Recipe::Build(target)) => self.compile(input.source(), *target)?,
            (Content::Ptx(text), Recipe::Build(target)) => self.assemble(text.clone(), *target)?,
            (Content::Ptx(text), _) => Image { module: ptx::parse(text), ..Image::default() },
            (Content::Cubin(bytes), _) => self.disassemble(bytes.to_vec(), None)?,
            (Content::Container { bytes, .. }, Recipe::Extract(entry, target)) => {
                let payload = self.toolkit()?.extract(&entry.alone(bytes))?;
                match entry.kind {
                    EntryKind::Ptx => self.assemble(text::decode(&payload).replace('\0', ""), *target)?,
                    _ => {
                        // Only the fatbin has the suffix of a newer cubin's architecture.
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
        };
        Ok(vec![image])
    }

    pub fn toolkit(&self) -> Result<&Toolkit, InputError> {
        self.toolkit.ok_or(InputError::NoToolkit)
    }

    pub fn compile(&self, source: Source, target: Target) -> Result<Image, InputError> {
        let (cubin, translation) = self.toolkit()?.compile(source, target, self.flags)?;
        // What is missing from a source's code can be told only from all of it.
        let whole =
            Builder { kernels: &KernelFilter::default(), ..*self }.disassemble(cubin, Some(target))?;
        let outline = outline(&translation.preprocessed, &self.flags.directory);
        Ok(Image { ptx: Some(translation.ptx), dependencies: translation.dependencies, outline, ..whole })
    }

    fn assemble(&self, mut ptx: String, target: Target) -> Result<Image, InputError> {
        if plan::ptx_arch(&ptx).is_some_and(|own| own.number > target.virtual_arch.number) {
            ptx = toolkit::retarget(&ptx, target.virtual_arch);
        }
        let target = Target { virtual_arch: plan::ptx_arch(&ptx).unwrap_or(target.virtual_arch), ..target };
        match assemble(self.toolkit()?, &ptx, target.real, self.flags) {
            Ok((cubin, ptx)) => Ok(Image { ptx: Some(ptx), ..self.disassemble(cubin, Some(target))? }),
            Err(error) => {
                // The toolkit may only be too old for it, and much can be told from the PTX.
                let mut module = ptx::parse(&ptx);
                if module.functions.is_empty() || target.virtual_arch.number > target.real.number {
                    return Err(error.into());
                }
                module.problems.push(format!("analysed only as PTX, since for {target} {error}"));
                Ok(Image { module, ..Image::default() })
            }
        }
    }

    fn disassemble(&self, bytes: Vec<u8>, built_for: Option<Target>) -> Result<Image, InputError> {
        let cubin = Cubin::parse(&bytes)?;
        let target = built_for.unwrap_or_else(|| cubin.target());
        let mut module = Module::default();
        if cubin.functions().any(|name| self.kernels.selects(name)) {
            let listing = self.toolkit()?.disassemble(&bytes, target.real)?;
            module = sass::parse(&listing).pop().unwrap_or_default();
            cubin.annotate(&mut module);
            if module.functions.len() < cubin.functions().count() {
                module.problems.push("nvdisasm's listing lacks some of the image's functions".to_owned());
            }
        }
        module.target = Some(target);
        Ok(Image { module, cubin: Some(bytes), ..Image::default() })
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

fn read_listing(text: &str, named: &[Target]) -> Result<Vec<Image>, InputError> {
    let is_named =
        |own: Target| named.is_empty() || named.iter().any(|target| plan::runs_on(own.real, target.real));
    let (wanted, others): (Vec<_>, Vec<_>) =
        sass::parse(text).into_iter().partition(|module| module.target.is_none_or(is_named));
    if wanted.is_empty() && !others.is_empty() {
        return Err(plan::no_image(named, others.iter().filter_map(|module| module.target)));
    }
    Ok(wanted.into_iter().map(|module| Image { module, ..Image::default() }).collect())
}
