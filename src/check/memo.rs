//! What a cached result depends on.
//!
//! Nothing here predicts a tool. nvcc says which commands it would run, and the preprocessor is run again
//! to show that it makes the same of a source.

use std::env;
use std::fmt::Debug;
use std::path::Path;

use rayon::prelude::*;

use super::examine::{Examined, Examiner};
use crate::input::{Builder, Content, Input, InputError, Recipe};
use crate::toolkit::{Cache, Dependencies, Toolkit, stamp};

pub struct Memo {
    cache: Cache,
    /// All that is the same throughout a run.
    setting: String,
}

impl Memo {
    pub fn new(cache: Cache, toolkit: Option<&Toolkit>) -> Memo {
        let program = (env!("CARGO_PKG_VERSION"), env::current_exe().ok().map(|path| stamp(&path)));
        Memo { cache, setting: format!("{:?}", (program, toolkit.map(Toolkit::identity))) }
    }

    pub(super) fn forget_files(&self) {
        self.cache.forget_files();
    }

    /// What `examiner` makes of a recipe, from the cache if nothing that it depends on has changed.
    pub(super) fn recall(&self, examiner: Examiner, recipe: &Recipe) -> Result<Examined, InputError> {
        let Examiner { builder, input, .. } = examiner;
        let Ok(key) = self.key(examiner, recipe) else { return examiner.examine(recipe) };
        let is_current = |known: &Examined| reads_the_same(builder, input, &known.dependencies);
        if let Some(known) = self.cache.get(key).filter(is_current) {
            return Ok(known);
        }
        let examined = examiner.examine(recipe)?;
        // A tool that was stopped may have been taken for one that had nothing to say.
        if !examined.had_failure && !builder.toolkit.is_some_and(|toolkit| toolkit.limit.is_stopped()) {
            self.cache.put(
                key,
                &examined,
                examined.dependencies.files.iter().cloned().collect(),
                input.opened,
            );
        }
        Ok(examined)
    }

    fn key(&self, examiner: Examiner, recipe: &Recipe) -> Result<blake3::Hash, InputError> {
        let Examiner { unit, input, builder, depth, .. } = examiner;
        let flags = builder.flags;
        // Source finds its headers by where it is; other code is the same anywhere.
        let is_source = matches!(input.content, Content::Source { .. });
        let absolute = |path: &Path| std::path::absolute(path).ok();
        let place = is_source.then(|| (absolute(&input.path), absolute(&flags.directory.join("."))));
        let commands = match recipe.runs_nvcc() {
            true => Some(builder.toolkit()?.invocation(flags)?.digest),
            false => None,
        };
        let parts: [&dyn Debug; 9] = [
            &self.setting,
            &place,
            &flags.arguments,
            &commands,
            builder.kernels,
            &unit.launches,
            &input.jit_launch,
            &depth,
            recipe,
        ];
        Ok(blake3::Hasher::new()
            .update(format!("{parts:?}").as_bytes())
            .update(input.bytes_of(recipe))
            .finalize())
    }
}

fn reads_the_same(builder: Builder, input: &Input, then: &Dependencies) -> bool {
    then.outputs.par_iter().all(|output @ &(pass, _)| {
        let now = builder.toolkit.map(|toolkit| toolkit.dependencies(input.source(), pass, builder.flags));
        now.is_some_and(|now| now.is_ok_and(|now| now.outputs.contains(output)))
    })
}
