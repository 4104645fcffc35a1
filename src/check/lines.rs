//! Which source lines have code.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::input::paths;
use crate::ir::Instruction;

/// The lines that some instructions come from or were inlined at, by resolved path.
pub struct Lines(FxHashMap<PathBuf, BTreeSet<u32>>);

impl Lines {
    pub fn of<'a>(instructions: impl IntoIterator<Item = &'a Instruction>) -> Lines {
        let mut by_name: FxHashMap<&Arc<str>, BTreeSet<u32>> = FxHashMap::default();
        for place in
            instructions.into_iter().flat_map(|instruction| instruction.source.as_deref().unwrap_or_default())
        {
            by_name.entry(&place.file).or_default().insert(place.line);
        }
        let mut by_path: FxHashMap<_, BTreeSet<u32>> = FxHashMap::default();
        for (name, lines) in by_name {
            by_path.entry(paths::resolve(Path::new(&**name))).or_default().extend(lines);
        }
        Lines(by_path)
    }

    pub fn touch(&self, file: &Path, range: &RangeInclusive<u32>) -> bool {
        self.0.get(file).is_some_and(|lines| !range.is_empty() && lines.range(range.clone()).next().is_some())
    }
}
