//! One recipe: builds it and runs the rules.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::memo::Memoized;
use super::{Unit, deleted, unused};
use crate::input::{Builder, Content, Extent, Image, Input, InputError, Recipe};
use crate::ir::{Function, Target};
use crate::rules::{self, Finding};
use crate::toolkit::Dependencies;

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

impl Memoized for Examined {
    fn dependencies(&self) -> Option<&Dependencies> {
        (!self.had_failure).then_some(&self.dependencies)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ExaminedImage {
    pub target: Option<Target>,
    /// False for a listing, and for PTX that was analysed alone.
    pub has_cubin: bool,
    pub checked: Vec<Arc<str>>,
    pub findings: Vec<Finding>,
}

pub fn examine(
    builder: Builder,
    extent: Extent,
    unit: &Unit,
    input: &Input,
    recipe: &Recipe,
) -> Result<Examined, InputError> {
    let parts = builder.build_in_parts(extent, input, recipe, |mut image| {
        let mut examined = Examined::default();
        for function in &mut image.module.functions {
            let stated = unit.launch_of(&function.name).and_then(|launch| launch.block);
            function.attributes.block_shape = function.attributes.block_shape.or(stated.map(|block| block.0));
        }
        let inlined = unused::Inlined::in_kernels_of(&image.module);
        let wanted =
            |function: &Function| builder.kernels.selects(&function.name) && !inlined.holds(function);
        let deleted = deleted::deleted_waits(builder, input, &image).unwrap_or_else(|error| {
            examined.fail(format!("cannot tell whether the compiler deleted a wait, since with -G {error}"));
            Vec::new()
        });
        examined.add(&image, &wanted, deleted);
        if matches!(input.content, Content::Source { .. }) {
            examined.add_unused(builder, input, &image);
        }
        examined.had_failure |= image.cubin.is_none() && recipe.target().is_some();
        examined.dependencies.extend(image.dependencies);
        examined
    })?;
    Ok(parts.into_iter().fold(Examined::default(), Examined::joined))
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
        image: &Image,
        wanted: &(dyn Fn(&Function) -> bool + Sync),
        mut findings: Vec<Finding>,
    ) {
        let mut verdict = rules::check_module(&image.module, wanted);
        verdict.checked.extend(image.passed_over.iter().cloned());
        findings.extend(verdict.findings);
        self.problems.extend(verdict.problems.into_iter().chain(image.module.problems.clone()));
        let (target, has_cubin) = (image.module.target, image.cubin.is_some());
        self.images.push(ExaminedImage { target, has_cubin, checked: verdict.checked, findings });
    }

    fn add_unused(&mut self, builder: Builder, input: &Input, image: &Image) {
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
            self.add(kept, &wanted, Vec::new());
        }
        if builder.kernels.0.is_empty() {
            self.problems.extend(unused.problems);
            self.notes.extend(unused.notes);
        }
    }
}
