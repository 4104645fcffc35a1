//! From paths to findings: inputs and their targets are checked in parallel.

mod baseline;
pub mod config;
mod deleted;
mod examine;
mod fault;
mod gather;
mod identity;
pub mod library;
mod lines;
mod memo;
mod names;
mod outcome;
mod patch;
mod place;
mod project;
mod rerun;
mod review;
pub mod suppress;
mod unused;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use crate::input::{
    self, Builder, Content, Input, InputError, KernelFilter, Plan, Reader, Recipe, SeenLaunch, paths,
};
use crate::ir::SourceLine;
use crate::launch::{LaunchOptions, StatedLaunch};
use crate::rules::Twins;
use crate::search::Depth;
use crate::toolkit::{Flags, Toolkit};
pub use baseline::Baseline;
pub use config::Configs;
pub use examine::read_buffer;
use examine::{Examined, Examiner};
pub use fault::{Fault, faults};
pub use identity::{Identity, identify};
pub use memo::Memo;
pub use names::KernelNames;
pub use outcome::*;
pub use patch::{Fix, Fixed, Patch, Position, Replacement};
pub use project::{Project, ProjectError, Selection, Shard};
pub use rerun::{Rerun, shortest_name};

const NO_DEVICE_CODE: &str = "it has no device code";
const LARGE_LIBRARY_BYTES: u64 = 32 << 20;
const QUICK_SEARCH: &str = "it is a large library, so what was not proved got only a quick search; the kernels \
                            that `--kernel` names get a full one, and `--kernel '*'` names all";

/// A file, and how to build it.
#[derive(Clone, Debug, Default)]
pub struct Unit {
    /// As the user gave it.
    pub path: PathBuf,
    /// With the targets.
    pub flags: Flags,
    /// The first that names a kernel counts.
    pub launches: Vec<StatedLaunch>,
    /// For what a running program has compiled: the line that made it do so, and the launch to come.
    pub launched_at: Option<SourceLine>,
    pub seen_launch: Option<SeenLaunch>,
}

impl Unit {
    pub fn bare(path: &Path) -> Unit {
        Unit { path: path.to_owned(), ..Unit::default() }
    }

    /// The file by which its project is known, since compiled code may lie in a cache.
    pub fn users_file(&self) -> &Path {
        self.launched_at.as_ref().map_or(&self.path, |place| Path::new(&*place.file))
    }

    pub fn launch_of(&self, kernel: &str) -> Option<&LaunchOptions> {
        let names_it = |launch: &&StatedLaunch| KernelFilter(vec![launch.kernel.clone()]).selects(kernel);
        self.launches.iter().find(names_it).map(|launch| &launch.options)
    }

    pub fn name(&self) -> String {
        self.path.display().to_string()
    }
}

/// Hears how many builds there are, and when each is done.
pub trait Progress: Sync {
    fn planned(&self, builds: usize);
    fn finished(&self, unit: &Unit);
}

impl Progress for () {
    fn planned(&self, _: usize) {}
    fn finished(&self, _: &Unit) {}
}

pub struct Checker<'a> {
    toolkit: Option<&'a Toolkit>,
    kernels: &'a KernelFilter,
    reader: Reader,
    memo: Option<Memo>,
    progress: &'a dyn Progress,
    twins: Twins,
}

impl<'a> Checker<'a> {
    pub fn new(
        toolkit: Option<&'a Toolkit>,
        kernels: &'a KernelFilter,
        memo: Option<Memo>,
        progress: &'a dyn Progress,
    ) -> Checker<'a> {
        Checker { toolkit, kernels, reader: Reader::Decoder, memo, progress, twins: Twins::default() }
    }

    pub fn read_by(self, reader: Reader) -> Checker<'a> {
        Checker { reader, ..self }
    }

    /// For files that were changed since it last read them.
    pub fn rereading(&self) -> &Checker<'a> {
        self.memo.iter().for_each(Memo::forget_files);
        self
    }

    /// For files that will not be there again. It shows no progress.
    pub fn without_cache(&self) -> Checker<'a> {
        Checker::new(self.toolkit, self.kernels, None, &()).read_by(self.reader)
    }

    /// One report for each unit, in order. A header is checked by itself only if no source includes it,
    /// since its code is best judged where it is used.
    pub fn check(&self, units: Vec<Unit>) -> Vec<InputReport> {
        let is_header = |unit: &Unit| input::is_header(&unit.path);
        let sources =
            units.par_iter().with_max_len(1).map(|unit| (!is_header(unit)).then(|| self.check_unit(unit)));
        let sources: Vec<_> = sources.collect();
        let includers: BTreeMap<PathBuf, String> = (sources.iter().flatten().rev())
            .flat_map(|report| report.dependencies.iter().map(|path| (path.clone(), report.unit.name())))
            .collect();
        let check_header = |unit: Unit| match includers.get(&paths::resolve(&unit.path)) {
            Some(source) => InputReport {
                notes: vec![format!("checked as far as {source} and any other source use it")],
                ..InputReport::empty(unit)
            },
            None if input::is_host_header(&unit.path) => {
                InputReport { notes: vec![NO_DEVICE_CODE.to_owned()], ..InputReport::empty(unit) }
            }
            None => self.check_unit(&unit),
        };
        let pairs = sources.into_par_iter().zip(units).with_max_len(1);
        pairs.map(|(report, unit)| report.unwrap_or_else(|| check_header(unit))).collect()
    }

    /// The user's own files that a source reads, on any of its targets; `None` if the compiler cannot say.
    pub fn dependencies(&self, unit: &Unit) -> Option<BTreeSet<PathBuf>> {
        let (input, plan) = self.open(unit).ok()?;
        Some(paths::users_own(&self.builder(unit).files_read(&input, &plan).ok()?).collect())
    }

    fn open(&self, unit: &Unit) -> Result<(Input, Plan), InputError> {
        let mut input = Input::open(&unit.path)?;
        if let Some(seen) = &unit.seen_launch {
            input.jit_launch = Some(input.jit_launch.unwrap_or_default().with(seen));
        }
        let mut plan = self.builder(unit).plan(&input)?;
        if matches!(&input.content, Content::Ptx(text) if crate::frontend::ptx::is_cut_short(text)) {
            plan.problems.push("it is cut short: the PTX ends where a function should follow".to_owned());
        }
        Ok((input, plan))
    }

    /// By itself, even if it is a header.
    pub fn check_unit(&self, unit: &Unit) -> InputReport {
        let (input, mut plan) = match self.open(unit) {
            Ok(opened) => opened,
            Err(error) => return InputReport::failed(unit.clone(), error.to_string()),
        };
        self.progress.planned(plan.recipes.len());
        let is_large = self.kernels.0.is_empty() && plan.packed_code_bytes() > LARGE_LIBRARY_BYTES;
        plan.notes.extend(is_large.then(|| QUICK_SEARCH.to_owned()));
        let depth = if is_large { Depth::Quick } else { Depth::Full };
        let examiner =
            Examiner { unit, input: &input, builder: self.builder(unit), twins: &self.twins, depth };
        // The largest first, so that none is left to finish alone.
        let mut queue: Vec<_> = plan.recipes.iter().enumerate().collect();
        queue.sort_by_key(|(_, recipe)| Reverse(input.bytes_of(recipe).len()));
        let check = |(position, recipe)| (position, self.check_recipe(examiner, recipe));
        let results: BTreeMap<_, _> = queue.into_iter().par_bridge().map(check).collect();
        let results = results.into_values().collect();
        let mut report = gather::gather(unit, &input, plan, results);
        report.add_reproducers(self.toolkit);
        report
    }

    fn check_recipe(&self, examiner: Examiner, recipe: &Recipe) -> Result<Examined, InputError> {
        let work = || match &self.memo {
            Some(memo) => memo.recall(examiner, recipe),
            None => examiner.examine(recipe),
        };
        // A bug that one image runs into must not cost the results of all the others.
        let result = catch_unwind(AssertUnwindSafe(work));
        self.progress.finished(examiner.unit);
        result.unwrap_or_else(|_| {
            let problem = "warplock ran into a bug of its own on this code; please report it".to_owned();
            Ok(Examined { problems: vec![problem], ..Examined::default() })
        })
    }

    pub fn builder<'b>(&'b self, unit: &'b Unit) -> Builder<'b> {
        Builder { toolkit: self.toolkit, flags: &unit.flags, kernels: self.kernels, reader: self.reader }
    }
}
