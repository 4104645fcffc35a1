//! One fault is one diagnostic, however many targets, instantiations, including files or waits show it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use petgraph::unionfind::UnionFind;

use super::{Fix, InputReport, KernelNames, Reported};
use crate::input::{demangle, template_name};
use crate::ir::{SourceLine, Target};
use crate::rules::{Effect, Finding, Label, Role, Rule, Severity};

/// The findings that are one fault, gravest first.
pub struct Fault<'a> {
    pub sightings: Vec<(&'a InputReport, &'a Reported)>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Place<'a> {
    Source(&'a [SourceLine]),
    /// Without source lines, a kernel's first finding on one target is its first on another.
    Code {
        input: String,
        kernel: String,
        ordinal: usize,
    },
}

/// In the order of their places.
pub fn faults(inputs: &[InputReport]) -> Vec<Fault<'_>> {
    let mut groups: BTreeMap<(Place, Rule), Vec<_>> = BTreeMap::new();
    for input in inputs {
        let mut counts = BTreeMap::new();
        for found in &input.findings {
            let Finding { rule, kernel, .. } = &found.finding;
            let place = if found.is_in_assembly || found.place().is_none() {
                let ordinal =
                    *counts.entry((rule, kernel, found.target)).and_modify(|count| *count += 1).or_insert(0);
                Place::Code { input: input.unit.name(), kernel: template_name(kernel), ordinal }
            } else {
                let source = &found.primary().source;
                Place::Source(&source[..source.len() - shared_callers(&found.finding)])
            };
            groups.entry((place, *rule)).or_default().push((input, found));
        }
    }
    let mut faults = joined_by_cause(groups.into_values().map(|sightings| Fault { sightings }).collect());
    for fault in &mut faults {
        fault.sightings.sort_by_key(|(_, found)| (Reverse(found.finding.severity), found.target));
    }
    faults.sort_by_key(|fault| (fault.lead().place().is_none(), fault.lead().place()));
    faults
}

/// Makes one fault of those of one rule that the same branch of a kernel brings about.
fn joined_by_cause(faults: Vec<Fault>) -> Vec<Fault> {
    let (mut sets, mut first_with) = (UnionFind::new(faults.len()), BTreeMap::new());
    for (position, fault) in faults.iter().enumerate() {
        for (input, found) in &fault.sightings {
            let Finding { rule, kernel, labels, .. } = &found.finding;
            let Some(branch) = labels.iter().find(|label| label.role == Role::Branch) else { continue };
            let address =
                branch.source.is_empty().then_some((found.target, &branch.function, branch.address));
            let cause = (rule, &input.unit.path, kernel, &branch.source, address);
            sets.union(position, *first_with.entry(cause).or_insert(position));
        }
    }
    let mut joined: BTreeMap<usize, Vec<_>> = BTreeMap::new();
    for (position, fault) in faults.into_iter().enumerate() {
        joined.entry(sets.find(position)).or_default().extend(fault.sightings);
    }
    joined.into_values().map(|sightings| Fault { sightings }).collect()
}

/// How many outer calls lead both to the place of a finding and to its release. The fault lies inside
/// them, and is the same whoever makes those calls.
fn shared_callers(finding: &Finding) -> usize {
    let callers = finding.labels[0].source.get(1..).unwrap_or_default();
    let releases = finding.labels.iter().filter(|label| label.role == Role::Release);
    let shared = |other: &[SourceLine]| {
        callers.iter().rev().zip(other.iter().rev()).take_while(|(a, b)| a == b).count()
    };
    releases.map(|release| shared(&release.source)).min().unwrap_or(callers.len())
}

impl<'a> Fault<'a> {
    /// The finding that speaks for all.
    pub fn lead(&self) -> &'a Reported {
        self.sightings[0].1
    }

    pub fn input(&self) -> &'a InputReport {
        self.sightings[0].0
    }

    pub fn fix(&self) -> Option<&'a Fix> {
        self.sightings.iter().find_map(|(_, found)| found.fix.as_ref())
    }

    pub fn severity(&self) -> Severity {
        self.lead().finding.severity
    }

    /// The same in each run, however lines move and whichever toolkit is used.
    pub fn fingerprint(&self) -> String {
        self.sightings.iter().map(|(_, found)| &found.identity).min().expect("a fault was seen").fingerprint()
    }

    pub fn kernels(&self) -> BTreeSet<String> {
        self.sightings.iter().map(|(_, found)| demangle(&found.finding.kernel)).collect()
    }

    pub fn short_kernels(&self, names: &KernelNames) -> BTreeSet<String> {
        let symbols: BTreeSet<_> = self.sightings.iter().map(|(_, found)| &found.finding.kernel).collect();
        symbols.into_iter().map(|symbol| names.short(symbol)).collect()
    }

    /// The labels of the lead, and then the other lines at which the fault shows.
    pub fn labels(&self) -> Vec<Label> {
        let mut labels = self.lead().finding.labels.clone();
        let others = self.sightings.iter().map(|(_, found)| found);
        for other in others.filter(|other| !other.is_in_assembly || other.target == self.lead().target) {
            if other.place().is_some() && labels.iter().all(|label| label.source.first() != other.place()) {
                labels.push(Label {
                    message: "the same fault shows here".to_owned(),
                    ..other.primary().clone()
                });
            }
        }
        labels
    }

    /// Each target that shows it, with the gravest finding there.
    pub fn targets(&self) -> BTreeMap<Target, &'a Finding> {
        self.sightings.iter().rev().filter_map(|(_, found)| Some((found.target?, &found.finding))).collect()
    }

    /// The targets on which its kernels were checked and have no fault with this effect.
    pub fn spared_targets(&self) -> BTreeSet<Target> {
        let effect: Effect = self.lead().finding.effect;
        let (mut checked, mut affected) = (BTreeSet::new(), BTreeSet::from_iter(self.targets().into_keys()));
        for (input, found) in self.sightings.iter().filter(|(input, _)| input.problems.is_empty()) {
            let kernel = &found.finding.kernel;
            checked.extend(
                input
                    .checked
                    .iter()
                    .filter(|(_, names)| names.contains_key(kernel))
                    .filter_map(|(target, _)| *target),
            );
            let same_kernel = input.findings.iter().filter(|other| other.finding.kernel == *kernel);
            let grave = same_kernel
                .filter(|other| other.finding.effect == effect && other.finding.severity > Severity::Note);
            affected.extend(grave.filter_map(|other| other.target));
        }
        &checked - &affected
    }
}
