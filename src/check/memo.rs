//! What a cached result depends on.

use std::collections::BTreeSet;
use std::env;
use std::fmt::Debug;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::input::{Builder, Content, Input, InputError, Recipe, paths, text};
use crate::launch::StatedLaunch;
use crate::toolkit::{Cache, Flags, Toolkit, stamp};

/// Variables through which nvcc or the host compiler take flags, or find programs and headers.
const VARIABLES: [&str; 6] =
    ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "CPATH", "CPLUS_INCLUDE_PATH", "INCLUDE"];

pub trait Memoized: Serialize + DeserializeOwned {
    const KIND: &str;

    /// The files that the compiler read for it, or `None` if it is not to be stored.
    fn files(&self) -> Option<&BTreeSet<PathBuf>>;
}

pub struct Memo {
    cache: Cache,
    /// All that is the same throughout a run.
    setting: String,
}

impl Memo {
    pub fn new(cache: Cache, toolkit: Option<&Toolkit>) -> Memo {
        let program = (env!("CARGO_PKG_VERSION"), env::current_exe().ok().map(|path| stamp(&path)));
        let setting = format!("{:?}", (program, toolkit.map(Toolkit::identity), VARIABLES.map(env::var_os)));
        Memo { cache, setting }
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
        let flags = builder.flags;
        // Source finds its headers by where it is; other code is the same anywhere.
        let is_source = matches!(input.content, Content::Source { .. });
        let absolute = |path: &Path| std::path::absolute(path).ok();
        let place = is_source.then(|| (absolute(&input.path), absolute(&flags.directory.join("."))));
        let compiler = flags.host_compiler().map(|path| stamp(&path));
        let parts: [&dyn Debug; 8] = [
            &T::KIND,
            &self.setting,
            &place,
            &flags.arguments,
            &compiler,
            builder.kernels,
            &launches,
            recipe,
        ];
        let key = blake3::Hasher::new()
            .update(format!("{parts:?}").as_bytes())
            .update(input.bytes_of(recipe))
            .finalize();
        if let Some(value) = self.cache.get(key) {
            return Ok(value);
        }
        let value = work()?;
        if let Some(files) = value.files() {
            self.cache.put(key, &value, (files | &lookups(files, flags)).into_iter().collect(), input.opened);
        }
        Ok(value)
    }
}

/// Every place where the user's own `#include`s and `__has_include`s could find a file. One that appears
/// there later may hide the header that was read, without any file that was read having changed.
fn lookups(files: &BTreeSet<PathBuf>, flags: &Flags) -> BTreeSet<PathBuf> {
    let folders = flags.include_folders();
    let mut places = BTreeSet::new();
    for file in files.iter().filter(|file| !paths::is_system_header(file)) {
        let source = text::read(file).unwrap_or_default();
        for name in source
            .match_indices("include")
            .filter_map(|(start, word)| header_name(&source[start + word.len()..]))
        {
            places.extend(
                folders.iter().map(PathBuf::as_path).chain(file.parent()).map(|folder| folder.join(name)),
            );
        }
    }
    places
}

/// The quoted name at the start of what follows the word `include`.
fn header_name(rest: &str) -> Option<&str> {
    let name =
        rest.trim_start_matches("_next").trim_start_matches([' ', '\t', '(']).strip_prefix(['"', '<'])?;
    name.lines().next()?.split(['"', '>']).next()
}
