//! What a rebuild has to show.

use std::collections::{BTreeMap, BTreeSet};

use super::runs::{self, Objection};
use super::version::{Sighting, Version};
use crate::check::{Checker, InputReport, Reported, target_name};
use crate::input::demangle;
use crate::ir::Target;
use crate::rules::{Rule, Severity};

/// The findings of one rule in one build of a kernel.
type Kind = (String, Rule, Option<Target>);

fn kind(found: &Reported) -> Kind {
    (demangle(&found.finding.kernel), found.finding.rule, found.target)
}

fn tally(report: &InputReport) -> BTreeMap<Kind, usize> {
    let mut counts = BTreeMap::new();
    let grave = report.findings.iter().filter(|found| found.finding.severity > Severity::Note);
    grave.for_each(|found| *counts.entry(kind(found)).or_default() += 1);
    counts
}

fn kernels(report: &InputReport) -> BTreeSet<(Option<Target>, String)> {
    report.verdicts().map(|(target, kernel)| (target, demangle(&kernel.symbol))).collect()
}

/// Whether all that reads the edited files builds as before, with no new finding and without `goal` on any target.
pub fn removes(checker: &Checker, before: &Version, after: &Version, goal: Sighting) -> bool {
    let reports = |input| [before, after].map(|version| version.build(input).report(checker));
    let [had, has] = reports(goal.input).map(tally);
    let mut sightings = before.same_fault(checker, goal).into_iter().map(|it| before.finding(checker, it));
    sightings.all(|found| {
        found.finding.severity == Severity::Note || has.get(&kind(found)) < had.get(&kind(found))
    }) && after.changed_inputs(before).all(|input| {
        let [old, new] = reports(input);
        let had = tally(old);
        new.problems.len() <= old.problems.len()
            && kernels(new).is_superset(&kernels(old))
            && tally(new).iter().all(|(kind, count)| Some(count) <= had.get(kind))
    })
}

/// The findings of `before` that `after` is known to be rid of: `goal`, and those of which no kin is left.
pub fn gone(checker: &Checker, before: &Version, after: &Version, goal: Sighting) -> Vec<Sighting> {
    let mut gone = BTreeSet::from_iter(before.same_fault(checker, goal));
    for input in after.changed_inputs(before) {
        let left = tally(after.build(input).report(checker));
        gone.extend(
            before
                .sightings(checker, input)
                .filter(|&it| !left.contains_key(&kind(before.finding(checker, it)))),
        );
    }
    gone.into_iter().filter(|&it| before.finding(checker, it).finding.severity > Severity::Note).collect()
}

/// Runs each kernel that had one of the findings that are `gone`. Gives the sentence that tells of all this.
pub fn holds(
    checker: &Checker,
    before: &Version,
    after: &Version,
    gone: &[Sighting],
) -> Result<String, Objection> {
    let mut by_kernel = BTreeMap::<_, Vec<&Reported>>::new();
    for &sighting in gone {
        let found = before.finding(checker, sighting);
        by_kernel.entry((sighting.input, &found.finding.kernel)).or_default().push(found);
    }
    let (mut ended, mut compared, mut is_unknown) = (0, 0, false);
    for ((input, _), findings) in by_kernel {
        let evidence =
            runs::compare(checker, [before, after].map(|version| version.build(input)), &findings)?;
        (ended, compared) = (ended + evidence.ended, compared + evidence.compared);
        is_unknown |= evidence.is_unknown;
    }
    let targets =
        after.changed_inputs(before).flat_map(|input| after.build(input).report(checker).checked.keys());
    let targets: Vec<_> =
        BTreeSet::from_iter(targets).into_iter().map(|&target| target_name(target)).collect();
    let mut proof =
        format!("rebuilt for {}: the finding is gone and there is no new one", targets.join(", "));
    proof += match ended {
        0 => "",
        1 => "; in the simulator, the launch that hung now finishes",
        _ => "; in the simulator, the launches that hung now finish",
    };
    match compared {
        0 => {}
        1 => proof += "; the launch that finished before leaves the same memory",
        count => proof += &format!("; {count} launches that finished before leave the same memory"),
    }
    Ok(proof + if is_unknown { "; beyond that, the verdict is unknown" } else { "" })
}
