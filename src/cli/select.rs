//! From the command line's paths to the files to check, each with its flags and targets.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use rayon::prelude::*;

use super::config::{self, Configs};
use super::{Outcome, tell};
use crate::check::{Checker, InputReport, Unit};
use crate::input::{self, Database, paths};
use crate::toolkit::Flags;

/// The project that the paths lie in.
pub struct Project {
    /// The nearest folder with a repository, or else with a configuration.
    pub root: Option<PathBuf>,
    pub database: Option<Database>,
    pub configs: Configs,
    /// From the command line.
    pub flags: Flags,
}

#[derive(Default)]
pub struct Selection {
    pub units: Vec<Unit>,
    /// What was asked for and cannot be checked.
    pub refused: Vec<InputReport>,
}

/// `I/N`, counted from 1.
#[derive(Clone, Copy)]
pub struct Shard {
    pub index: usize,
    pub count: usize,
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Shard, Self::Err> {
        let numbers =
            text.split_once('/').and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
        let shard = numbers.map(|(index, count)| Shard { index, count });
        shard
            .filter(|shard| (1..=shard.count).contains(&shard.index))
            .ok_or("write it as I/N, with I from 1 to N")
    }
}

impl Project {
    /// The project around `anchor`. Its compile database is the one in `build_dir`, or else is looked for.
    pub fn around(
        anchor: &Path,
        build_dir: Option<&Path>,
        mut configs: Configs,
        flags: Flags,
    ) -> Outcome<Project> {
        let anchor = paths::resolve(anchor);
        let holding = |name| anchor.ancestors().find(|folder| folder.join(name).exists());
        let root = holding(".git").or_else(|| holding(config::FILE_NAME)).map(Path::to_owned);
        let database = match build_dir.or(configs.of(&anchor)?.build_dir.as_deref()) {
            Some(named) => {
                let database = Some(Database::read(named)?).filter(|database| !database.files.is_empty());
                Some(
                    database
                        .ok_or(format!("the compile database in {} has no CUDA file", named.display()))?,
                )
            }
            None => {
                let mut inside = anchor
                    .ancestors()
                    .filter(|folder| root.as_ref().is_none_or(|root| folder.starts_with(root)));
                let found = inside.find_map(Database::find).map(|path| Database::read(&path)).transpose()?;
                found.filter(|database| !database.files.is_empty())
            }
        };
        Ok(Project { root, database, configs, flags })
    }

    /// What the compile database builds from inside `folder`, or from anywhere.
    pub fn built_files(&self, folder: Option<&Path>) -> Vec<PathBuf> {
        let folder = folder.map(paths::resolve).unwrap_or_default();
        let files = self.database.iter().flat_map(|database| database.files.keys());
        files.filter(|file| file.starts_with(&folder)).map(|file| paths::shown(file).into()).collect()
    }

    /// Adds the files among `given` and those in its folders, each once.
    pub fn select(&mut self, given: &[PathBuf]) -> Outcome<Selection> {
        let (mut selection, mut seen) = (Selection::default(), BTreeSet::new());
        for path in given {
            let files = if path.is_dir() { self.walk(path, &mut selection) } else { vec![path.clone()] };
            for file in files.into_iter().filter(|file| seen.insert(paths::resolve(file))) {
                self.add(file, &mut selection)?;
            }
        }
        Ok(selection)
    }

    /// Leaves out the build folder, whose objects would only repeat their sources' findings.
    fn walk(&self, folder: &Path, selection: &mut Selection) -> Vec<PathBuf> {
        let (mut files, errors) = input::walk(folder);
        selection
            .refused
            .extend(errors.into_iter().map(|error| InputReport::failed(Unit::bare(folder), error)));
        if let Some(database) =
            self.database.as_ref().filter(|it| !paths::resolve(folder).starts_with(&it.folder))
        {
            files.retain(|file| !paths::resolve(file).starts_with(&database.folder));
        }
        let tidy = |file: PathBuf| file.strip_prefix(".").map_or_else(|_| file.clone(), Path::to_owned);
        files.into_iter().map(tidy).chain(self.built_files(Some(folder))).collect()
    }

    fn add(&mut self, path: PathBuf, selection: &mut Selection) -> Outcome<()> {
        let config = self.configs.of(&path)?;
        if config.excludes(&path) {
            return Ok(());
        }
        let unbuilt = vec![Ok(Flags::default())];
        let builds = self.database.as_ref().and_then(|database| database.files.get(&paths::resolve(&path)));
        for build in builds.unwrap_or(&unbuilt) {
            match build {
                Ok(flags) => {
                    let flags = flags.followed_by(&config.flags).followed_by(&self.flags);
                    selection.units.push(Unit {
                        path: path.clone(),
                        flags,
                        launches: config.launches.clone(),
                    });
                }
                Err(cause) => selection.refused.push(InputReport::failed(Unit::bare(&path), cause.clone())),
            }
        }
        Ok(())
    }

    /// Adds the project's sources that include a selected header, since that is where its code is built.
    pub fn add_includers(&mut self, selection: &mut Selection, checker: &Checker) -> Outcome<()> {
        let selected: BTreeSet<_> = selection.units.iter().map(|unit| paths::resolve(&unit.path)).collect();
        let headers: BTreeSet<_> = selected.iter().filter(|path| input::is_header(path)).cloned().collect();
        let mut sources = match (&self.database, &self.root) {
            _ if headers.is_empty() => return Ok(()),
            (Some(_), _) => self.built_files(None),
            (None, Some(root)) => {
                input::sources_in(root).iter().map(|file| paths::shown(file).into()).collect()
            }
            (None, None) => return Ok(()),
        };
        sources.retain(|file| !selected.contains(&paths::resolve(file)));
        // A file of the build that no longer preprocesses may be broken by this very header.
        let if_unknown = self.database.is_some();
        let includes =
            |unit: &Unit| checker.dependencies(unit).map_or(if_unknown, |files| !files.is_disjoint(&headers));
        let includers: Vec<_> = self.select(&sources)?.units.into_par_iter().filter(includes).collect();
        selection.units.extend(includers);
        Ok(())
    }
}

impl Selection {
    /// Keeps what `changed` files can affect: all, if they say how things are built.
    pub fn keep_affected(&mut self, changed: &BTreeSet<PathBuf>, checker: &Checker) {
        const BUILD_FILES: [&str; 6] =
            [config::FILE_NAME, "CMakeLists.txt", ".cmake", "CMakePresets.json", "Makefile", "meson.build"];
        let is_build_file =
            |path: &&PathBuf| BUILD_FILES.iter().any(|name| path.to_string_lossy().ends_with(name));
        if let Some(file) = changed.iter().find(is_build_file) {
            return tell(&format!("note: {} has changed, so everything is checked", paths::shown(file)));
        }
        // A submodule is listed as its folder.
        let has_changed = |file: &PathBuf| file.ancestors().any(|path| changed.contains(path));
        let is_changed = |unit: &Unit| has_changed(&paths::resolve(&unit.path));
        let is_affected = |unit: &Unit| {
            is_changed(unit)
                || !changed.is_empty()
                    && !input::is_header(&unit.path)
                    && checker.dependencies(unit).is_none_or(|files| files.iter().any(has_changed))
        };
        self.units = std::mem::take(&mut self.units).into_par_iter().filter(is_affected).collect();
        self.refused.retain(|input| is_changed(&input.unit));
    }

    /// Deals the files out in turn. A header that a source includes goes with that source.
    pub fn keep_shard(&mut self, shard: Shard, checker: &Checker) {
        if self.units.iter().any(|unit| input::is_header(&unit.path)) {
            let sources = self.units.par_iter().filter(|unit| !input::is_header(&unit.path));
            let included: BTreeSet<_> =
                sources.filter_map(|unit| checker.dependencies(unit)).flatten().collect();
            self.units.retain(|unit| {
                !input::is_header(&unit.path) || !included.contains(&paths::resolve(&unit.path))
            });
        }
        self.units.sort_by(|a, b| a.path.cmp(&b.path));
        self.units = self.units.drain(..).skip(shard.index - 1).step_by(shard.count).collect();
        self.refused.retain(|_| shard.index == 1);
    }
}
