//! From paths to findings: inputs and their targets are checked in parallel.

mod baseline;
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
mod place;
mod rerun;
pub mod suppress;
mod unused;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use crate::input::{self, Builder, Content, Extent, Input, InputError, KernelFilter, Plan, Recipe, paths};
use crate::launch::{LaunchOptions, StatedLaunch};
use crate::toolkit::{Flags, Toolkit};
pub use baseline::Baseline;
pub use examine::read_buffer;
use examine::{Examined, examine};
pub use fault::{Fault, faults};
pub use identity::{Identity, identify};
pub use memo::Memo;
use memo::Memoized;
pub use names::KernelNames;
pub use outcome::*;
pub use rerun::{Rerun, shortest_name};

const NO_DEVICE_CODE: &str = "it has no device code";

/// A file, and how to build it.
#[derive(Clone, Debug)]
pub struct Unit {
    /// As the user gave it.
    pub path: PathBuf,
    /// With the targets.
    pub flags: Flags,
    /// The first that names a kernel counts.
    pub launches: Vec<StatedLaunch>,
}

impl Unit {
    pub fn bare(path: &Path) -> Unit {
        Unit { path: path.to_owned(), flags: Flags::default(), launches: Vec::new() }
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

pub struct Checker<'a> {
    pub toolkit: Option<&'a Toolkit>,
    pub kernels: &'a KernelFilter,
    pub extent: Extent,
    pub memo: Option<Memo>,
    pub progress: &'a dyn Progress,
}

impl Checker<'_> {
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
        let input = Input::open(&unit.path)?;
        let mut plan = self.builder(unit).plan(&input)?;
        if matches!(&input.content, Content::Ptx(text) if crate::frontend::ptx::is_cut_short(text)) {
            plan.problems.push("it is cut short: the PTX ends where a function should follow".to_owned());
        }
        Ok((input, plan))
    }

    fn check_unit(&self, unit: &Unit) -> InputReport {
        let (input, plan) = match self.open(unit) {
            Ok(opened) => opened,
            Err(error) => return InputReport::failed(unit.clone(), error.to_string()),
        };
        self.progress.planned(plan.recipes.len());
        // The largest first, so that none is left to finish alone.
        let mut queue: Vec<_> = plan.recipes.iter().enumerate().collect();
        queue.sort_by_key(|(_, recipe)| Reverse(input.bytes_of(recipe).len()));
        let check = |(position, recipe)| (position, self.check_recipe(unit, &input, recipe));
        let results: BTreeMap<_, _> = queue.into_iter().par_bridge().map(check).collect();
        let results = results.into_values().collect();
        let mut report = gather::gather(unit, &input, plan, results);
        report.add_reproducers(self.toolkit);
        report
    }

    fn check_recipe(&self, unit: &Unit, input: &Input, recipe: &Recipe) -> Result<Examined, InputError> {
        let work = || {
            self.recall(unit, input, recipe, || examine(self.builder(unit), self.extent, unit, input, recipe))
        };
        // A bug that one image runs into must not cost the results of all the others.
        let result = catch_unwind(AssertUnwindSafe(work));
        self.progress.finished(unit);
        result.unwrap_or_else(|_| {
            let problem = "warplock ran into a bug of its own on this code; please report it".to_owned();
            Ok(Examined { problems: vec![problem], ..Examined::default() })
        })
    }

    fn recall<T: Memoized>(
        &self,
        unit: &Unit,
        input: &Input,
        recipe: &Recipe,
        work: impl FnOnce() -> Result<T, InputError>,
    ) -> Result<T, InputError> {
        match &self.memo {
            Some(memo) => memo.recall(self.builder(unit), &unit.launches, input, recipe, work),
            None => work(),
        }
    }

    fn builder<'a>(&'a self, unit: &'a Unit) -> Builder<'a> {
        Builder { toolkit: self.toolkit, flags: &unit.flags, kernels: self.kernels }
    }
}
