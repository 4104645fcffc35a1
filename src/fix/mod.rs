//! Builds the edits that the rules propose, and keeps those that the rebuild proves.

mod proof;
mod runs;
mod version;
mod write;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use crate::check::library::Libraries;
use crate::check::{Checker, Configs, Fix, Fixed, InputReport, Patch, Reported, config};
use crate::input::{paths, text};
use crate::rules::{Proposal, Safety, Severity};
use crate::syntax::{Source, Sources};
use runs::Objection;
use version::{Sighting, Version};
pub use write::write;

/// Rebuilds for one finding.
const MAX_TRIALS: usize = 8;
/// Faults of one kernel that are repaired together, where each alone leaves it hanging.
const MAX_STEPS: usize = 4;

pub struct Fixer<'a> {
    checker: &'a Checker<'a>,
    /// The least safe fixes to try.
    safety: Safety,
    /// The findings as the user is shown them, and so without those that the project accepts.
    inputs: &'a [InputReport],
    configs: Configs,
    original: Version,
}

/// A version without some findings, and how it came about.
struct Repaired {
    version: Version,
    fix: Fix,
    gone: Vec<Sighting>,
}

impl<'a> Fixer<'a> {
    pub fn new(
        checker: &'a Checker<'a>,
        safety: Safety,
        inputs: &'a [InputReport],
        configs: Configs,
    ) -> Fixer<'a> {
        Fixer { checker, safety, inputs, configs, original: Version::original(inputs) }
    }

    /// A fix for the files as they are, for each of the findings that `is_asked_for`: by the positions of its
    /// input and of the finding in that.
    pub fn offers(&self, is_asked_for: impl Fn(usize, usize) -> bool) -> Vec<((usize, usize), Fix)> {
        let (mut offers, mut known) = (Vec::new(), Vec::<(Vec<Sighting>, Option<Fix>)>::new());
        for (input, report) in self.inputs.iter().enumerate() {
            for (position, shown) in report.findings.iter().enumerate() {
                let goal = (is_asked_for(input, position) && self.may_repair(shown))
                    .then(|| self.original.find(self.checker, input, shown));
                let Some(goal) = goal.flatten() else { continue };
                if !known.iter().any(|(settled, _)| settled.contains(&goal)) {
                    known.push(match self.repair(&self.original, goal) {
                        Some(repaired) => (repaired.gone, Some(repaired.fix)),
                        None => (self.original.same_fault(self.checker, goal), None),
                    });
                }
                let fix = known
                    .iter()
                    .find(|(settled, _)| settled.contains(&goal))
                    .and_then(|(_, fix)| fix.clone());
                offers.extend(fix.map(|fix| ((input, position), fix)));
            }
        }
        offers
    }

    /// Makes one fix after another, until none is left that passes. The last value is for all of them together.
    pub fn repair_all(&self) -> (Vec<Fixed>, Vec<Patch>) {
        let (mut version, mut fixed) = (self.original.clone(), Vec::new());
        // What could not be repaired in an input is tried again once that input has changed.
        let mut failed = BTreeSet::new();
        loop {
            let inputs = (0..self.inputs.len())
                .filter(|&input| self.inputs[input].findings.iter().any(|it| self.may_repair(it)));
            let mut goals = inputs.flat_map(|input| self.goals(&version, input));
            let Some(goal) = goals.find(|goal| !failed.contains(goal)) else { break };
            let Some(repaired) = self.repair(&version, goal) else {
                failed.extend(version.same_fault(self.checker, goal));
                continue;
            };
            let found = version.finding(self.checker, goal);
            let place =
                found.place().map(|place| version.original_line(place)).expect("an edit needs a place");
            fixed.push(Fixed { rule: found.finding.rule, place, fix: repaired.fix });
            failed.retain(|other: &Sighting| repaired.version.shares_a_build(&version, other.input));
            version = repaired.version;
        }
        (fixed, version.patches_since(&self.original))
    }

    fn may_repair(&self, found: &Reported) -> bool {
        let is_allowed = found.finding.rule.repair().is_some_and(|repair| repair.safety <= self.safety);
        is_allowed
            && found.finding.severity > Severity::Note
            && !found.is_in_assembly
            && found.place().is_some()
    }

    /// The findings of an input that the user wants repaired.
    fn goals(&self, version: &Version, input: usize) -> Vec<Sighting> {
        let shown = self.inputs[input].findings.iter().filter(|it| self.may_repair(it));
        let wanted: Vec<_> = shown.filter_map(|it| self.original.find(self.checker, input, it)).collect();
        let all = self
            .original
            .sightings(self.checker, input)
            .filter(|&it| self.may_repair(self.original.finding(self.checker, it)));
        let declined: BTreeSet<_> =
            all.filter(|it| !wanted.contains(it)).map(|it| self.original.name(self.checker, it)).collect();
        let is_wanted = |&it: &Sighting| {
            self.may_repair(version.finding(self.checker, it))
                && !declined.contains(&version.name(self.checker, it))
        };
        version.sightings(self.checker, input).filter(is_wanted).collect()
    }

    fn repair(&self, origin: &Version, goal: Sighting) -> Option<Repaired> {
        self.search(origin, goal, (origin, goal), &[], &Cell::new(MAX_TRIALS))
    }

    /// Tries the proposals for `step`, a finding of a version that the `earlier` proposals have made from `origin`.
    fn search(
        &self,
        origin: &Version,
        goal: Sighting,
        step: (&Version, Sighting),
        earlier: &[&Proposal],
        trials: &Cell<usize>,
    ) -> Option<Repaired> {
        let (current, sighting) = step;
        let found = current.finding(self.checker, sighting);
        let sources = self.sources(current, sighting.input, found);
        for proposal in &found.finding.proposals(&sources) {
            let Some(version) = current.edited(&sources, &proposal.edits) else { continue };
            let steps = [earlier, &[proposal]].concat();
            trials.set(trials.get().checked_sub(1)?);
            if !proof::removes(self.checker, current, &version, sighting) {
                continue;
            }
            let gone = proof::gone(self.checker, origin, &version, goal);
            match proof::holds(self.checker, origin, &version, &gone) {
                Ok(proof) => {
                    let mut summaries: Vec<_> = steps.iter().map(|step| step.summary).collect();
                    summaries.dedup();
                    let safety = steps.iter().map(|step| step.safety).max()?;
                    let fix = Fix {
                        summary: summaries.join(", and "),
                        safety,
                        proof,
                        patches: version.patches_since(origin),
                    };
                    return Some(Repaired { version, fix, gone });
                }
                Err(Objection::StillHangs) if steps.len() < MAX_STEPS => {
                    let kernel = current.name(self.checker, sighting).kernel;
                    let is_next = |&it: &Sighting| {
                        version.finding(self.checker, it).finding.is_hang()
                            && version.name(self.checker, it).kernel == kernel
                    };
                    let next = self.goals(&version, sighting.input).into_iter().find(is_next);
                    trials.set(trials.get() + usize::from(next.is_some()));
                    if let Some(repaired) =
                        next.and_then(|next| self.search(origin, goal, (&version, next), &steps, trials))
                    {
                        return Some(repaired);
                    }
                }
                Err(_) => {}
            }
        }
        None
    }

    /// The files of a finding that are the user's own.
    fn sources(&self, version: &Version, input: usize, found: &Reported) -> Sources {
        let (report, mut sources) = (&self.inputs[input], Sources::default());
        let (libraries, home) = (Libraries::around(&report.unit.path), home_of(&report.unit.path));
        let Ok(config) = self.configs.clone().of(&report.unit.path) else { return sources };
        let names: BTreeSet<_> =
            found.finding.labels.iter().flat_map(|label| &label.source).map(|place| &place.file).collect();
        for name in names {
            let file = paths::resolve(Path::new(&**name));
            let is_own = file.starts_with(&home) && !libraries.hold(&file) && !config.excludes(&file);
            if let Some(text) = version.text(&file).filter(|_| is_own && report.dependencies.contains(&file))
            {
                sources.add(Source::parse(name.clone(), text.plain()));
            }
        }
        report
            .dependencies
            .iter()
            .filter_map(|file| text::read(file).ok())
            .for_each(|text| sources.learn_macros(&text));
        sources
    }
}

/// The folder outside which nothing is edited for `input`. Links on the way to it are not followed, so one
/// that leads out of a project does not make a project of where it leads.
fn home_of(input: &Path) -> PathBuf {
    let (input, current) = (std::path::absolute(input).unwrap_or_default(), paths::resolve(Path::new(".")));
    let holding = |name| input.ancestors().skip(1).find(|folder| folder.join(name).exists());
    let is_below = input.starts_with(&current) && !input.components().any(|it| it == Component::ParentDir);
    let marked = holding(".git").or_else(|| holding(config::FILE_NAME));
    paths::resolve(marked.or(is_below.then_some(&*current)).or(input.parent()).unwrap_or(&input))
}
