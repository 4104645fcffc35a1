//! What a cached result depends on.
//!
//! Nothing here predicts a tool. nvcc says which commands it would run, and the preprocessor is run again
//! to show that it makes the same of a source.

use std::env;
use std::fmt::Debug;
use std::path::Path;

use rayon::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::input::{Builder, Content, Input, InputError, Recipe};
use crate::launch::StatedLaunch;
use crate::toolkit::{Cache, Dependencies, Toolkit, stamp};

pub trait Memoized: Serialize + DeserializeOwned {
    /// What the compiler read for it, or `None` if it is not to be stored.
    fn dependencies(&self) -> Option<&Dependencies>;
}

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

    /// The result of `work` on a recipe, from the cache if nothing that it depends on has changed.
    pub fn recall<T: Memoized>(
        &self,
        builder: Builder,
        launches: &[StatedLaunch],
        input: &Input,
        recipe: &Recipe,
        work: impl FnOnce() -> Result<T, InputError>,
    ) -> Result<T, InputError> {
        let Ok(key) = self.key(builder, launches, input, recipe) else { return work() };
        let is_current =
            |value: &T| value.dependencies().is_some_and(|then| reads_the_same(builder, input, then));
        if let Some(value) = self.cache.get(key).filter(is_current) {
            return Ok(value);
        }
        let value = work()?;
        if let Some(dependencies) = value.dependencies() {
            self.cache.put(key, &value, dependencies.files.iter().cloned().collect(), input.opened);
        }
        Ok(value)
    }

    fn key(
        &self,
        builder: Builder,
        launches: &[StatedLaunch],
        input: &Input,
        recipe: &Recipe,
    ) -> Result<blake3::Hash, InputError> {
        let flags = builder.flags;
        // Source finds its headers by where it is; other code is the same anywhere.
        let is_source = matches!(input.content, Content::Source { .. });
        let absolute = |path: &Path| std::path::absolute(path).ok();
        let place = is_source.then(|| (absolute(&input.path), absolute(&flags.directory.join("."))));
        let commands = match recipe.runs_nvcc() {
            true => Some(builder.toolkit()?.invocation(flags)?.digest),
            false => None,
        };
        let parts: [&dyn Debug; 7] =
            [&self.setting, &place, &flags.arguments, &commands, builder.kernels, &launches, recipe];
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
