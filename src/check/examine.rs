//! One recipe: builds it and runs the rules.

use std::fs::File;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Unit, deleted, unused};
use crate::input::{Builder, Content, Image, Input, InputError, Recipe};
use crate::ir::{Function, Target};
use crate::launch::MAX_BUFFER_BYTES;
use crate::rules::{self, Brief, Finding, KernelVerdict, Twins};
use crate::search::Depth;
use crate::toolkit::{Dependencies, read_bounded};

/// All that is kept of a recipe once its images are dropped.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Examined {
    pub images: Vec<ExaminedImage>,
    pub problems: Vec<String>,
    pub notes: Vec<String>,
    pub dependencies: Dependencies,
    /// A tool failed on part of it, which it may not do next time.
    pub had_failure: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ExaminedImage {
    pub target: Option<Target>,
    /// False for a listing, and for PTX that was analysed alone.
    pub has_cubin: bool,
    pub kernels: Vec<KernelVerdict>,
    pub findings: Vec<Finding>,
}

/// What is the same for all the recipes of a unit.
#[derive(Clone, Copy)]
pub struct Examiner<'a> {
    pub unit: &'a Unit,
    pub input: &'a Input,
    pub builder: Builder<'a>,
    pub twins: &'a Twins,
    pub depth: Depth,
}

impl Examiner<'_> {
    pub fn examine(self, recipe: &Recipe) -> Result<Examined, InputError> {
        let Examiner { builder, input, .. } = self;
        let parts = builder.build_in_parts(input, recipe, |image| {
            let mut examined = Examined::default();
            let inlined = unused::Inlined::in_kernels_of(&image.module);
            let wanted =
                |function: &Function| builder.kernels.selects(&function.name) && !inlined.holds(function);
            let deleted = deleted::deleted_waits(builder, input, &image).unwrap_or_else(|error| {
                examined
                    .fail(format!("cannot tell whether the compiler deleted a wait, since with -G {error}"));
                Vec::new()
            });
            examined.add(self, &image, &wanted, deleted);
            if matches!(input.content, Content::Source { .. }) {
                examined.add_unused(self, &image);
            }
            let is_unread = image.module.functions.iter().any(|it| it.instructions.is_empty());
            examined.had_failure |= is_unread || image.cubin.is_none() && recipe.target().is_some();
            examined.dependencies.extend(image.dependencies);
            examined
        })?;
        Ok(parts.into_iter().fold(Examined::default(), Examined::joined))
    }
}

/// The contents of a `file:` argument.
pub fn read_buffer(path: &Path) -> io::Result<Vec<u8>> {
    read_bounded(File::open(path)?, MAX_BUFFER_BYTES >> 20)
}

impl Examined {
    fn joined(mut self, other: Examined) -> Examined {
        self.images.extend(other.images);
        self.problems.extend(other.problems);
        self.notes.extend(other.notes);
        self.dependencies.extend(other.dependencies);
        self.had_failure |= other.had_failure;
        self
    }

    pub fn fail(&mut self, problem: String) {
        self.problems.push(problem);
        self.had_failure = true;
    }

    fn add(
        &mut self,
        Examiner { unit, twins, depth, .. }: Examiner,
        image: &Image,
        wanted: &(dyn Fn(&Function) -> bool + Sync),
        mut findings: Vec<Finding>,
    ) {
        let brief = Brief {
            wanted,
            launch_of: &|kernel| unit.launch_of(kernel),
            read_file: &read_buffer,
            twins,
            depth,
        };
        let review = rules::check_module(&image.module, brief);
        findings.extend(review.findings);
        self.problems.extend(review.problems.into_iter().chain(image.module.problems.clone()));
        let (target, has_cubin) = (image.module.target, image.cubin.is_some());
        self.images.push(ExaminedImage { target, has_cubin, kernels: review.kernels, findings });
    }

    fn add_unused(&mut self, examiner: Examiner, image: &Image) {
        let Examiner { builder, input, .. } = examiner;
        let unused = match unused::find(builder, input, image) {
            Ok(unused) => unused,
            Err(error) => {
                return self.fail(format!("its unused device functions were not checked, since {error}"));
            }
        };
        if let Some((kept, definitions)) = &unused.kept {
            let wanted = |function: &Function| {
                builder.kernels.selects(&function.name) && unused::is_among(function, definitions)
            };
            self.add(examiner, kept, &wanted, Vec::new());
        }
        if builder.kernels.0.is_empty() {
            self.problems.extend(unused.problems);
            self.notes.extend(unused.notes);
        }
    }
}
