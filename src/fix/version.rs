//! The project with some edits made, in scratch copies that are built when they are asked about.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::{fs, io};

use similar::TextDiff;
use tempfile::TempDir;

use crate::check::{Checker, InputReport, Patch, Reported, Unit};
use crate::input::text::Verbatim;
use crate::input::{demangle, paths};
use crate::ir::SourceLine;
use crate::rules::Rule;
use crate::syntax::{Edit, Source, Sources};
use crate::toolkit;

#[derive(Clone)]
pub struct Version {
    /// Each file that differs from the one on disk, as it was read and as it is here.
    files: BTreeMap<PathBuf, [Verbatim; 2]>,
    /// One for each input.
    builds: Vec<Arc<Build>>,
}

pub struct Build {
    original: Unit,
    dependencies: BTreeSet<PathBuf>,
    /// What is built: the original, or its copy in a folder that mirrors the file system.
    pub unit: Unit,
    mirror: Option<TempDir>,
    /// With nothing accepted or adjusted, and with the original files' names.
    report: OnceLock<InputReport>,
}

/// A finding of a version, by the positions of its input and of the finding in that.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sighting {
    pub input: usize,
    position: usize,
}

/// What a finding is known by in every version.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    rule: Rule,
    /// Demangled, since a linker's name may hold the file's path.
    pub kernel: String,
    /// The lines in the original that it comes from.
    lines: Vec<SourceLine>,
}

impl Build {
    pub fn report(&self, checker: &Checker) -> &InputReport {
        self.report.get_or_init(|| {
            let Some(mirror) = &self.mirror else { return checker.check_unit(&self.unit) };
            let mut report = checker.without_cache().check_unit(&self.unit);
            let (mirror, labels) = (
                paths::resolve(mirror.path()),
                report.findings.iter_mut().flat_map(|found| &mut found.finding.labels),
            );
            for place in labels.flat_map(|label| &mut label.source) {
                if let Ok(inside) = paths::resolve(Path::new(&*place.file)).strip_prefix(&mirror) {
                    place.file = paths::shown(&Path::new("/").join(inside)).into();
                }
            }
            report
        })
    }

    /// Every file that it reads stands in the mirror: an edited one itself, and the others as links.
    fn copied(&self, files: &BTreeMap<PathBuf, [Verbatim; 2]>) -> io::Result<Build> {
        let mirror = toolkit::scratch()?;
        let inside = |path: &Path| mirror.path().join(paths::resolve(path).strip_prefix("/").unwrap_or(path));
        for file in self.dependencies.iter().filter(|file| file.is_file()) {
            let copy = inside(file);
            fs::create_dir_all(copy.parent().unwrap_or(&copy))?;
            files
                .get(file)
                .map_or_else(|| symlink(file, &copy), |[_, text]| fs::write(&copy, text.encode()))?;
        }
        let flags = self.original.flags.preferring(|path| {
            // A header may be named from an empty folder, through `..`.
            let copy = inside(path);
            (copy.exists() || path.is_dir() && fs::create_dir_all(&copy).is_ok()).then_some(copy)
        });
        let unit = Unit { path: inside(&self.original.path), flags, ..self.original.clone() };
        let (original, dependencies) = (self.original.clone(), self.dependencies.clone());
        Ok(Build { original, dependencies, unit, mirror: Some(mirror), report: OnceLock::new() })
    }
}

impl Version {
    pub fn original(inputs: &[InputReport]) -> Version {
        let build = |input: &InputReport| {
            let (original, unit, dependencies) =
                (input.unit.clone(), input.unit.clone(), input.dependencies.clone());
            Arc::new(Build { original, dependencies, unit, mirror: None, report: OnceLock::new() })
        };
        Version { files: BTreeMap::new(), builds: inputs.iter().map(build).collect() }
    }

    pub fn text(&self, file: &Path) -> Option<Verbatim> {
        self.files.get(file).map(|[_, text]| text.clone()).or_else(|| Verbatim::decode(&fs::read(file).ok()?))
    }

    /// None if the edits overlap, lose a comment, or cannot be put into a copy.
    pub fn edited(&self, sources: &Sources, edits: &[Edit]) -> Option<Version> {
        let (mut next, mut changed) = (self.clone(), BTreeSet::new());
        for source in sources.iter().filter(|source| edits.iter().any(|edit| edit.file == source.file)) {
            let edited = Source::parse(source.file.clone(), source.edited(0..source.text.len(), edits)?);
            let file = paths::resolve(Path::new(&*source.file));
            let before =
                self.text(&file).filter(|it| it.plain() == source.text && source.is_kept_in(&edited))?;
            let after = before.rewritten(&edited.text);
            next.files.entry(file.clone()).or_insert([before.clone(), before])[1] = after;
            changed.insert(file);
        }
        for build in next.builds.iter_mut().filter(|build| !build.dependencies.is_disjoint(&changed)) {
            *build = Arc::new(build.copied(&next.files).ok()?);
        }
        Some(next)
    }

    pub fn patches_since(&self, earlier: &Version) -> Vec<Patch> {
        let patches = self.files.iter().map(|(file, [read, after])| Patch {
            file: file.clone(),
            before: earlier.files.get(file).map_or(read, |[_, text]| text).clone(),
            after: after.clone(),
        });
        patches.filter(|patch| patch.before != patch.after).collect()
    }

    pub fn build(&self, input: usize) -> &Build {
        &self.builds[input]
    }

    pub fn shares_a_build(&self, other: &Version, input: usize) -> bool {
        Arc::ptr_eq(&self.builds[input], &other.builds[input])
    }

    /// The inputs that read a file in which it differs from `other`.
    pub fn changed_inputs(&self, other: &Version) -> impl Iterator<Item = usize> {
        (0..self.builds.len()).filter(|&input| !self.shares_a_build(other, input))
    }

    pub fn sightings(&self, checker: &Checker, input: usize) -> impl Iterator<Item = Sighting> + use<> {
        (0..self.build(input).report(checker).findings.len())
            .map(move |position| Sighting { input, position })
    }

    pub fn finding(&self, checker: &Checker, sighting: Sighting) -> &Reported {
        &self.build(sighting.input).report(checker).findings[sighting.position]
    }

    /// The finding that the user is `shown`, perhaps with its labels in another order.
    pub fn find(&self, checker: &Checker, input: usize, shown: &Reported) -> Option<Sighting> {
        self.sightings(checker, input).find(|&sighting| {
            let own = self.finding(checker, sighting);
            (own.finding.rule, &own.finding.kernel, own.target, &own.finding.message)
                == (shown.finding.rule, &shown.finding.kernel, shown.target, &shown.finding.message)
                && own
                    .finding
                    .labels
                    .iter()
                    .all(|label| shown.finding.labels.iter().any(|it| it.address == label.address))
        })
    }

    /// The same finding on every target.
    pub fn same_fault(&self, checker: &Checker, sighting: Sighting) -> Vec<Sighting> {
        let name = self.name(checker, sighting);
        self.sightings(checker, sighting.input).filter(|&other| self.name(checker, other) == name).collect()
    }

    pub fn name(&self, checker: &Checker, sighting: Sighting) -> Name {
        let found = self.finding(checker, sighting);
        let lines = found.primary().source.iter().map(|place| self.original_line(place)).collect();
        Name { rule: found.finding.rule, kernel: demangle(&found.finding.kernel), lines }
    }

    /// Where a line stood before any edit. A new one counts as the one that it was put before.
    pub fn original_line(&self, place: &SourceLine) -> SourceLine {
        let Some(texts) = self.files.get(&paths::resolve(Path::new(&*place.file))) else {
            return place.clone();
        };
        let [before, after] =
            [0, 1].map(|side| texts[side].lines().into_iter().map(str::trim).collect::<Vec<_>>());
        let (diff, row) = (TextDiff::from_slices(&before, &after), place.line as usize - 1);
        let row = diff.ops().iter().find(|op| op.new_range().contains(&row)).map_or(row, |op| {
            let (old, offset) = (op.old_range(), row - op.new_range().start);
            old.start + offset.min(old.len().saturating_sub(1))
        });
        SourceLine { file: place.file.clone(), line: row as u32 + 1 }
    }
}
