//! From the paths that a user names to the files to check, each with its flags and targets.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use rayon::prelude::*;

use super::baseline::BaselineError;
use super::config::{self, ConfigError, Configs};
use super::{Checker, InputReport, Unit};
use crate::input::{self, Database, DatabaseError, paths};
use crate::toolkit::{Flags, Guess, Origin};

/// The project that the paths lie in.
pub struct Project {
    /// The path that it was found from.
    pub(super) anchor: PathBuf,
    /// The nearest folder with a repository, or else with a configuration, or else the current one.
    pub root: PathBuf,
    /// False in the last case.
    is_marked: bool,
    pub database: Option<Database>,
    pub configs: Configs,
    /// From the command line.
    pub flags: Flags,
}

#[derive(Debug, thiserror::Error)]
pub enum ProjectError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Database(#[from] DatabaseError),
    #[error("the compile database in {} has no CUDA file", .0.display())]
    NoCuda(PathBuf),
    #[error(transparent)]
    Baseline(#[from] BaselineError),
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

#[derive(Debug, thiserror::Error)]
#[error("write it as I/N, with I from 1 to N")]
pub struct InvalidShard;

impl FromStr for Shard {
    type Err = InvalidShard;

    fn from_str(text: &str) -> Result<Shard, Self::Err> {
        let numbers =
            text.split_once('/').and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
        let shard = numbers.map(|(index, count)| Shard { index, count });
        shard.filter(|shard| (1..=shard.count).contains(&shard.index)).ok_or(InvalidShard)
    }
}

impl Project {
    /// The project around `anchor`, for code that is compiled already.
    pub fn without_a_build(anchor: &Path, configs: Configs) -> Project {
        let anchor = paths::resolve(anchor);
        let holding = |name| anchor.ancestors().find(|folder| folder.join(name).exists());
        let marked = holding(".git").or_else(|| holding(config::FILE_NAME)).map(Path::to_owned);
        let is_marked = marked.is_some();
        let root = marked.unwrap_or_else(|| paths::resolve(Path::new(".")));
        Project { anchor, root, is_marked, database: None, configs, flags: Flags::default() }
    }

    /// The project around `anchor`. Its compile database is the one in `build_dir`, or else is looked for.
    pub fn around(
        anchor: &Path,
        build_dir: Option<&Path>,
        configs: Configs,
        flags: Flags,
    ) -> Result<Project, ProjectError> {
        let mut project = Project::without_a_build(anchor, configs);
        let Project { anchor, root, is_marked, configs, .. } = &mut project;
        let has_cuda = |database: &Database| !database.files.is_empty();
        let database = match build_dir.or(configs.of(anchor)?.build_dir.as_deref()) {
            Some(named) => {
                let database = Some(Database::read(named)?).filter(has_cuda);
                Some(database.ok_or_else(|| ProjectError::NoCuda(named.to_owned()))?)
            }
            None => {
                let mut inside =
                    anchor.ancestors().filter(|folder| !*is_marked || folder.starts_with(&*root));
                inside
                    .find_map(Database::find)
                    .map(|path| Database::read(&path))
                    .transpose()?
                    .filter(has_cuda)
            }
        };
        Ok(Project { database, flags, ..project })
    }

    /// The nvcc of its compile database.
    pub fn compiler(&self) -> Option<&Path> {
        self.database.as_ref()?.compiler.as_deref()
    }

    /// Whether a file of any kind is one to check, going by its name and by the build.
    fn may_be_cuda(&self, file: &Path) -> bool {
        input::may_be_cuda(file)
            || self.database.as_ref().is_some_and(|it| it.files.contains_key(&paths::resolve(file)))
    }

    /// What the compile database builds from inside `folder`, or from anywhere.
    pub fn built_files(&self, folder: Option<&Path>) -> Vec<PathBuf> {
        let folder = folder.map(paths::resolve).unwrap_or_default();
        let files = self.database.iter().flat_map(|database| database.files.keys());
        files.filter(|file| file.starts_with(&folder)).map(|file| paths::shown(file).into()).collect()
    }

    /// Adds the files among `given` and those in its folders, each once. Where `given` `is_unsorted`, it is
    /// a list of all kinds of file, as from a hook.
    pub fn select(&mut self, given: &[PathBuf], is_unsorted: bool) -> Result<Selection, ProjectError> {
        let (mut selection, mut seen) = (Selection::default(), BTreeSet::new());
        for path in given {
            if is_unsorted && !path.is_dir() && !self.may_be_cuda(path) {
                continue;
            }
            let files = if path.is_dir() { self.walk(path, &mut selection) } else { vec![path.clone()] };
            for file in files.into_iter().filter(|file| seen.insert(paths::resolve(file))) {
                let is_guess = (is_unsorted || path.is_dir()) && input::is_plain_cpp(&file);
                let origin = if is_guess { Origin::Guess(Guess::Cpp) } else { Origin::User };
                self.add(file, Flags::default().originating(origin), &mut selection)?;
            }
        }
        Ok(selection)
    }

    /// Adds the sources under the current folder that the compile database lacks, as it does a new one.
    pub fn add_unbuilt(&mut self, selection: &mut Selection) -> Result<(), ProjectError> {
        let (Some(database), here) = (&self.database, Path::new(".")) else { return Ok(()) };
        let mut seen: BTreeSet<_> = selection.units.iter().map(|unit| paths::resolve(&unit.path)).collect();
        seen.extend(database.files.keys().cloned());
        let mut sources = self.outside_the_build(here, input::sources_in(here));
        sources.retain(|file| seen.insert(paths::resolve(file)));
        let borrow = |file: PathBuf| (database.borrow_flags(&file).unwrap_or_default(), file);
        for (flags, file) in sources.into_iter().map(borrow).collect::<Vec<_>>() {
            self.add(file, flags, selection)?;
        }
        Ok(())
    }

    fn walk(&self, folder: &Path, selection: &mut Selection) -> Vec<PathBuf> {
        let (files, errors) = input::walk(folder);
        let refuse = |error: ignore::Error| InputReport::failed(Unit::bare(folder), error.to_string());
        selection.refused.extend(errors.into_iter().map(refuse));
        [self.outside_the_build(folder, files), self.built_files(Some(folder))].concat()
    }

    /// Of the `files` found in `folder`, leaves out the build's, which would only repeat their sources' findings.
    fn outside_the_build(&self, folder: &Path, mut files: Vec<PathBuf>) -> Vec<PathBuf> {
        if let Some(database) =
            self.database.as_ref().filter(|it| !paths::resolve(folder).starts_with(&it.folder))
        {
            files.retain(|file| !paths::resolve(file).starts_with(&database.folder));
        }
        let tidy = |file: PathBuf| file.strip_prefix(".").map_or_else(|_| file.clone(), Path::to_owned);
        files.into_iter().map(tidy).collect()
    }

    /// `unbuilt` are the flags for a file that the compile database lacks.
    fn add(&mut self, path: PathBuf, unbuilt: Flags, selection: &mut Selection) -> Result<(), ProjectError> {
        let config = self.configs.of(&path)?;
        if config.excludes(&path) {
            return Ok(());
        }
        let unbuilt = vec![Ok(unbuilt)];
        let builds = self.database.as_ref().and_then(|database| database.files.get(&paths::resolve(&path)));
        for build in builds.unwrap_or(&unbuilt) {
            match build {
                Ok(flags) => {
                    let flags = flags.followed_by(&config.flags).followed_by(&self.flags);
                    selection.units.push(Unit {
                        flags,
                        launches: config.launches.clone(),
                        ..Unit::bare(&path)
                    });
                }
                Err(cause) => {
                    selection.refused.push(InputReport::failed(Unit::bare(&path), cause.to_string()))
                }
            }
        }
        Ok(())
    }

    /// Adds the project's sources that include a selected header, since that is where its code is built.
    pub fn add_includers(
        &mut self,
        selection: &mut Selection,
        checker: &Checker,
    ) -> Result<(), ProjectError> {
        let selected: BTreeSet<_> = selection.units.iter().map(|unit| paths::resolve(&unit.path)).collect();
        let headers: BTreeSet<_> = selected.iter().filter(|path| input::is_header(path)).cloned().collect();
        let mut sources = match (&self.database, self.is_marked) {
            _ if headers.is_empty() => return Ok(()),
            (Some(_), _) => self.built_files(None),
            (None, true) => {
                input::sources_in(&self.root).iter().map(|file| paths::shown(file).into()).collect()
            }
            (None, false) => return Ok(()),
        };
        sources.retain(|file| !selected.contains(&paths::resolve(file)));
        // A file of the build that no longer preprocesses may be broken by this very header.
        let if_unknown = self.database.is_some();
        let includes =
            |unit: &Unit| checker.dependencies(unit).map_or(if_unknown, |files| !files.is_disjoint(&headers));
        let includers: Vec<_> =
            self.select(&sources, false)?.units.into_par_iter().filter(includes).collect();
        selection.units.extend(includers);
        Ok(())
    }
}

impl Selection {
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
