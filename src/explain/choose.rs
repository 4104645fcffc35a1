//! Which kernels and targets of a checked input are worth an account.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use crate::check::{InputReport, Reported};
use crate::ir::Target;
use crate::rules::{Effect, Severity};

/// A kernel, and its one or two targets in the order in which they are shown.
pub struct Topic {
    pub kernel: Arc<str>,
    pub targets: Vec<Option<Target>>,
}

/// Every function that was checked, gravest first. `named` is the targets that the user asked for.
pub fn topics(report: &InputReport, named: &[Target]) -> Vec<Topic> {
    let kernels: BTreeSet<_> = report.checked.values().flat_map(|kernels| kernels.keys()).collect();
    let topic = |kernel: &Arc<str>| Topic { kernel: kernel.clone(), targets: targets(report, kernel, named) };
    let mut topics: Vec<_> = kernels.into_iter().map(topic).collect();
    topics.sort_by_cached_key(|it| {
        Reverse(it.targets.iter().map(|&target| gravity(report, &it.kernel, target)).max())
    });
    topics
}

/// Both of two that are named. Else the gravest, and beside it the nearest that has no fault if it has one.
fn targets(report: &InputReport, kernel: &Arc<str>, named: &[Target]) -> Vec<Option<Target>> {
    let mut built: Vec<_> =
        report.checked.iter().filter(|(_, all)| all.contains_key(kernel)).map(|(&it, _)| it).collect();
    if named.len() == 2 && built.len() == 2 {
        built.sort_by_key(|&target| named.iter().position(|&it| Some(it) == target));
        return built;
    }
    let is_faulty =
        |target| gravity(report, kernel, target).is_some_and(|(severity, _)| severity > Severity::Note);
    let Some(&gravest) = built.iter().max_by_key(|&&target| gravity(report, kernel, target)) else {
        return built;
    };
    let number = |target: Option<Target>| target.map_or(0, |target| target.real.number);
    let sound = built.into_iter().filter(|&other| is_faulty(gravest) && !is_faulty(other));
    [gravest].into_iter().chain(sound.min_by_key(|&other| number(other).abs_diff(number(gravest)))).collect()
}

/// Gravest first.
pub fn findings<'r>(report: &'r InputReport, kernel: &str, target: Option<Target>) -> Vec<&'r Reported> {
    let mut found: Vec<_> =
        report.findings.iter().filter(|it| &*it.finding.kernel == kernel && it.target == target).collect();
    found.sort_by_key(|found| Reverse(weight(found)));
    found
}

pub fn gravity(report: &InputReport, kernel: &str, target: Option<Target>) -> Option<(Severity, bool)> {
    findings(report, kernel, target).first().copied().map(weight)
}

/// A fault that hangs can be shown, so it goes before one of the same severity that does not.
fn weight(found: &Reported) -> (Severity, bool) {
    (found.finding.severity, found.finding.effect == Effect::Hang)
}

/// What the rules say of the targets that were checked and are not `shown`.
pub fn other_targets(report: &InputReport, kernel: &str, shown: &[Option<Target>]) -> Option<String> {
    let others =
        report.checked.iter().filter(|(target, all)| all.contains_key(kernel) && !shown.contains(target));
    let verdicts = others.filter_map(|(&target, _)| {
        let fault =
            findings(report, kernel, target).into_iter().find(|it| it.finding.severity > Severity::Note);
        Some(format!(
            "{} ({})",
            target?,
            fault.map_or("no fault".to_owned(), |it| it.finding.rule.to_string())
        ))
    });
    let verdicts: Vec<_> = verdicts.collect();
    (!verdicts.is_empty()).then(|| format!("Also checked, and shown with --arch: {}.", verdicts.join(", ")))
}
