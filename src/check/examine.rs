//! One recipe: builds it and runs the rules.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Reported, place};
use crate::input::{Builder, Content, Image, Input, InputError, Recipe, paths};
use crate::ir::Target;
use crate::rules::{self, Finding};

/// All that is kept of a recipe once its images are dropped.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Examined {
    pub checked: Vec<(Option<Target>, Vec<Arc<str>>)>,
    pub findings: Vec<Reported>,
    pub problems: Vec<String>,
    pub notes: Vec<String>,
    /// The user's own files that were read.
    pub dependencies: BTreeSet<PathBuf>,
}

pub fn examine(builder: Builder, input: &Input, recipe: &Recipe) -> Result<Examined, InputError> {
    let mut examined = Examined::default();
    for image in builder.build(input, recipe)? {
        let verdict = rules::check_module(&image.module, &|function| builder.kernels.selects(&function.name));
        examined.checked.push((image.module.target, verdict.checked));
        examined.findings.extend(verdict.findings.into_iter().map(|finding| locate(finding, input, &image)));
        examined.problems.extend(verdict.problems.into_iter().chain(image.module.problems));
        let own = image.dependencies.iter().filter(|path| !paths::is_system_header(path));
        examined.dependencies.extend(own.map(|path| paths::resolve(path)));
    }
    Ok(examined)
}

fn locate(mut finding: Finding, input: &Input, image: &Image) -> Reported {
    place::in_source(&mut finding);
    let has_source = finding.labels[0].source.first().is_some_and(|line| Path::new(&*line.file).is_file());
    let is_in_assembly = match input.content {
        Content::Listing(_) => true,
        Content::Ptx(_) => image.cubin.is_none() && !has_source,
        _ => false,
    };
    if is_in_assembly {
        place::in_assembly(&mut finding, &input.path);
    }
    Reported { finding, target: image.module.target, is_in_assembly, confirmation: None }
}
