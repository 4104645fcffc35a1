//! From paths to findings: inputs and their targets are checked in parallel.

mod deleted;
mod examine;
mod fault;
mod lines;
mod outcome;
mod place;
mod unused;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;

use rayon::prelude::*;

use crate::input::{self, Builder, Input, InputError, KernelFilter, Plan, Recipe, paths};
use crate::ir::Target;
use crate::toolkit::{Flags, ToolError, Toolkit};
use examine::{Examined, ExaminedImage, examine};
pub use fault::{Fault, faults};
pub use outcome::*;

const ABOUT_DEFAULT_TARGETS: &str =
    "This was found on a default target. Name those that you ship with --arch, such as `--arch sm_80,sm_90`.";

/// A file, and how to build it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Unit {
    /// As the user gave it.
    pub path: PathBuf,
    pub flags: Flags,
    /// None stands for the defaults.
    pub targets: Vec<Target>,
}

impl Unit {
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
            None => self.check_unit(&unit),
        };
        let pairs = sources.into_par_iter().zip(units).with_max_len(1);
        pairs.map(|(report, unit)| report.unwrap_or_else(|| check_header(unit))).collect()
    }

    fn check_unit(&self, unit: &Unit) -> InputReport {
        let planned =
            Input::open(&unit.path).and_then(|input| Ok((input.plan(&unit.targets, self.toolkit)?, input)));
        let (plan, input) = match planned {
            Ok(planned) => planned,
            Err(error) => return InputReport::failed(unit.clone(), error.to_string()),
        };
        self.progress.planned(plan.recipes.len());
        let results =
            plan.recipes.par_iter().with_max_len(1).map(|recipe| self.check_recipe(unit, &input, recipe));
        let results = results.collect();
        gather(unit, &input, plan, results)
    }

    fn check_recipe(&self, unit: &Unit, input: &Input, recipe: &Recipe) -> Result<Examined, InputError> {
        let builder = Builder { toolkit: self.toolkit, flags: &unit.flags, kernels: self.kernels };
        // A bug that one image runs into must not cost the results of all the others.
        let result = catch_unwind(AssertUnwindSafe(|| examine(builder, input, recipe)));
        self.progress.finished(unit);
        result.unwrap_or_else(|_| {
            let problem = "warplock ran into a bug of its own on this code; please report it".to_owned();
            Ok(Examined { problems: vec![problem], ..Examined::default() })
        })
    }
}

/// Puts the results of an input's recipes together.
fn gather(unit: &Unit, input: &Input, plan: Plan, results: Vec<Result<Examined, InputError>>) -> InputReport {
    let mut report =
        InputReport { problems: plan.problems, notes: plan.notes, ..InputReport::empty(unit.clone()) };
    let any_built = results.iter().any(Result::is_ok);
    let mut failures: BTreeMap<String, BTreeSet<Target>> = BTreeMap::new();
    for (recipe, result) in plan.recipes.iter().zip(results) {
        match (result, recipe.target()) {
            (Ok(examined), _) => report.absorb(examined, input),
            (Err(InputError::Tool(ToolError::Failed { output, .. })), Some(target))
                if plan.is_default && any_built =>
            {
                let cause = output.lines().find(|line| line.contains("error")).unwrap_or(&output).trim();
                report.notes.push(format!(
                    "skipped the default target {target}, for which it does not build: {cause}"
                ));
            }
            (Err(error), target) => failures.entry(error.to_string()).or_default().extend(target),
        }
    }
    for (message, targets) in failures {
        let names: Vec<_> = targets.iter().map(Target::to_string).collect();
        report.problems.push(if names.is_empty() {
            message
        } else {
            format!("for {}: {message}", names.join(", "))
        });
    }
    report.tidy();
    if plan.is_default {
        report
            .findings
            .iter_mut()
            .for_each(|found| found.finding.help += &format!("\n{ABOUT_DEFAULT_TARGETS}"));
    }
    if !report.problems.is_empty() {
        report.status = if any_built { InputStatus::Partial } else { InputStatus::Failed };
    }
    report
}

impl InputReport {
    fn absorb(&mut self, examined: Examined, input: &Input) {
        for ExaminedImage { target, has_cubin, checked, findings } in examined.images {
            self.checked.entry(target).or_default().extend(checked);
            self.findings.extend(findings.into_iter().map(|mut finding| {
                let is_in_assembly = place::locate(&mut finding, input, has_cubin);
                Reported { finding, target, is_in_assembly, confirmation: None }
            }));
        }
        self.problems.extend(examined.problems);
        self.notes.extend(examined.notes);
        let own = examined.dependencies.iter().filter(|path| !paths::is_system_header(path));
        self.dependencies.extend(own.map(|path| paths::resolve(path)));
    }

    /// Says each thing once, in a fixed order. Of the unrolled copies of a fault, the gravest stays.
    fn tidy(&mut self) {
        for messages in [&mut self.problems, &mut self.notes] {
            let mut seen = BTreeSet::new();
            messages.retain(|message| seen.insert(message.clone()));
        }
        let identity = |found: &Reported| {
            let address = found.place().is_none().then_some(found.primary().address);
            (
                found.primary().source.clone(),
                found.finding.kernel.clone(),
                found.finding.rule,
                found.target,
                address,
            )
        };
        self.findings.sort_by_cached_key(|found| (identity(found), Reverse(found.finding.severity)));
        self.findings.dedup_by_key(|found| identity(found));
    }
}
