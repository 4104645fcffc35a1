//! `--changed-since`: a file is left out only if it is sure that no change bears on it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::git::Changes;
use super::tell;
use crate::check::{Checker, Selection, Unit, config};
use crate::input::{self, Database, paths, text};

#[rustfmt::skip]
const BUILD_FILES: [&str; 6] =
    [config::FILE_NAME, "CMakeLists.txt", ".cmake", "CMakePresets.json", "Makefile", "meson.build"];
/// Of files that no build system reads.
const PROSE_EXTENSIONS: [&str; 8] = ["md", "rst", "adoc", "png", "jpg", "gif", "svg", "pdf"];

/// `settings` are the files that bear on every input, such as the baseline.
pub fn keep_affected(
    selection: &mut Selection,
    changes: &Changes,
    settings: &[PathBuf],
    database: Option<&Database>,
    checker: &Checker,
) {
    if let Some(file) = bearing_on_all(changes, settings, database) {
        return tell(&format!("note: {} has changed, so everything is checked", paths::shown(&file)));
    }
    let is_header = |unit: &Unit| input::is_header(&unit.path);
    let reads = |unit: &Unit| checker.dependencies(unit);
    let sources: Vec<_> =
        selection.units.par_iter().map(|unit| (!is_header(unit)).then(|| reads(unit))).collect();
    let included: BTreeSet<_> = sources.iter().flatten().flatten().flatten().cloned().collect();
    let is_affected = |(unit, known): &(Unit, Option<Option<BTreeSet<PathBuf>>>)| {
        let path = paths::resolve(&unit.path);
        let mut options = unit.flags.options_files.iter().map(|file| paths::resolve(file));
        // A header that a source includes is checked there.
        let is_checked_alone = !is_header(unit) || !included.contains(&path) && !input::is_host_header(&path);
        changes.may_differ(&path)
            || options.any(|file| !is_cmakes(&file) && changes.may_differ(&file))
            || is_checked_alone
                && known.clone().unwrap_or_else(|| reads(unit)).is_none_or(|files| changes.reach(&files))
    };
    let units = std::mem::take(&mut selection.units).into_par_iter().zip(sources);
    selection.units = units.filter(is_affected).map(|(unit, _)| unit).collect();
    selection.refused.retain(|input| changes.may_differ(&paths::resolve(&input.unit.path)));
}

/// A change that may alter how any file is built or judged.
fn bearing_on_all(changes: &Changes, settings: &[PathBuf], database: Option<&Database>) -> Option<PathBuf> {
    let is_build_file =
        |path: &&PathBuf| BUILD_FILES.iter().any(|name| path.to_string_lossy().ends_with(name));
    // A database that is not in the repository was made from files that are, and nothing says from which.
    let is_generated = database.is_some_and(|database| !changes.watched.contains(&database.path));
    let may_feed_the_build = |path: &&PathBuf| {
        is_generated && !input::is_code(path) && !input::has_extension(path, &PROSE_EXTENSIONS)
    };
    let by_content = changes.changed.iter().find(|path| is_build_file(path) || may_feed_the_build(path));

    // Configuring writes the database anew each time, so there its date says nothing.
    let is_configured =
        |it: &&Database| ["CMakeCache.txt", "meson-info"].iter().any(|name| it.folder.join(name).exists());
    let database = database.filter(|it| !is_generated || !is_configured(it)).map(|it| it.path.clone());
    let is_recent =
        |file: &Path| file.metadata().and_then(|it| it.modified()).is_ok_and(|time| time > changes.since);
    let is_new =
        |file: &PathBuf| changes.changed.contains(file) || !changes.watched.contains(file) && is_recent(file);
    let setting = || settings.iter().map(|file| paths::resolve(file)).chain(database).find(is_new);
    by_content.or(changes.opaque.first()).cloned().or_else(setting)
}

/// CMake writes it along with the compile database.
fn is_cmakes(options_file: &Path) -> bool {
    options_file.ancestors().any(|folder| folder.ends_with("CMakeFiles"))
}

impl Changes {
    /// True too of a file that git does not watch, such as a generated header.
    fn may_differ(&self, file: &Path) -> bool {
        self.changed.contains(file) || !self.watched.contains(file)
    }

    /// Whether a build that now reads `files` may have read anything else before. A file that came or went
    /// need not be among them: it may have hidden one, or been asked about with `__has_include`.
    fn reach(&self, files: &BTreeSet<PathBuf>) -> bool {
        let names: BTreeSet<_> = self.came_or_went.iter().filter_map(|path| path.file_name()).collect();
        let mentions_one = |file: &PathBuf| {
            text::read(file)
                .is_ok_and(|text| names.iter().any(|name| text.contains(&*name.to_string_lossy())))
        };
        let is_namesake = |file: &PathBuf| file.file_name().is_some_and(|name| names.contains(name));
        files.iter().any(|file| self.may_differ(file) || is_namesake(file))
            || !names.is_empty() && files.iter().any(mentions_one)
    }
}
