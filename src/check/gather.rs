//! Puts the results of an input's recipes together.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::examine::{Examined, ExaminedImage};
use super::{Identity, InputReport, InputStatus, Reported, Rerun, Unit, place, shortest_name};
use crate::input::{Content, Input, InputError, Plan, paths};
use crate::ir::Target;
use crate::launch::Engine;
use crate::toolkit::{Guess, Origin, ToolError, Toolkit};

/// `results` has one element for each of the plan's recipes.
pub fn gather(
    unit: &Unit,
    input: &Input,
    plan: Plan,
    results: Vec<Result<Examined, InputError>>,
) -> InputReport {
    let mut report =
        InputReport { problems: plan.problems, notes: plan.notes, ..InputReport::empty(unit.clone()) };
    let any_built = results.iter().any(Result::is_ok);
    if let Origin::Guess(guess) = &unit.flags.origin {
        let refusals: Option<Vec<_>> = results.iter().map(refusal).collect();
        let output = refusals.and_then(|outputs| outputs.last().copied());
        report.notes.extend(guessed(guess, output));
        if output.is_some() {
            return report;
        }
    }
    // A binary whose images the toolkit cannot read is still a sound input.
    let is_binary = matches!(input.content, Content::Cubin(_) | Content::Container { .. });
    let mut failures: BTreeMap<String, BTreeSet<Target>> = BTreeMap::new();
    for (recipe, result) in plan.recipes.iter().zip(results) {
        match (result, recipe.target()) {
            (Ok(examined), _) => report.absorb(examined, input),
            (Err(InputError::Tool(ToolError::Failed { output, .. })), Some(target))
                if plan.is_default && any_built =>
            {
                report.notes.push(skipped(target, &output));
            }
            (Err(error), target) => failures.entry(error.to_string()).or_default().extend(target),
        }
    }
    report.problems.extend(failures.into_iter().map(|(message, targets)| {
        let names: Vec<_> = targets.iter().map(Target::to_string).collect();
        if names.is_empty() { message } else { format!("for {}: {message}", names.join(", ")) }
    }));
    report.tidy();
    report.has_default_targets = plan.is_default;
    if !report.problems.is_empty() {
        report.status = if any_built || is_binary { InputStatus::Partial } else { InputStatus::Failed };
    }
    report
}

fn refusal(result: &Result<Examined, InputError>) -> Option<&str> {
    match result {
        Err(InputError::Tool(ToolError::Failed { output, .. })) => Some(output),
        _ => None,
    }
}

fn first_error(compiler_output: &str) -> &str {
    compiler_output.lines().find(|line| line.contains("error")).unwrap_or(compiler_output).trim()
}

fn skipped(target: Target, compiler_output: &str) -> String {
    format!(
        "skipped the default target {target}, for which it does not build: {}",
        first_error(compiler_output)
    )
}

/// What to say of a file that nobody builds this way, given what the compiler said if it refused it.
fn guessed(guess: &Guess, refusal: Option<&str>) -> Option<String> {
    let lacking = "the compile database lacks it";
    Some(match (guess, refusal.map(first_error)) {
        (Guess::Borrowed(from), None) => format!("{lacking}, so it was built as {} is", paths::shown(from)),
        (_, None) => return None,
        (Guess::Borrowed(from), Some(cause)) => {
            format!(
                "not checked, since {lacking} and it does not build as {} does: {cause}",
                paths::shown(from)
            )
        }
        (Guess::Cpp, Some(cause)) => format!("not checked, since it does not build as CUDA: {cause}"),
        (Guess::Optix, Some(cause)) => format!("not checked, since only OptiX can build it: {cause}"),
    })
}

impl InputReport {
    pub(super) fn add_reproducers(&mut self, toolkit: Option<&Toolkit>) {
        for found in &mut self.findings {
            let Some(run) = &found.finding.shown_by else { continue };
            let kernel =
                shortest_name(&found.finding.kernel, self.checked[&found.target].keys().map(|name| &**name));
            let rerun =
                Rerun { unit: &self.unit, toolkit, kernel, target: found.target, engine: Engine::Sim };
            found.reproducer = rerun.command(&[&run.launch[..], &run.schedule].concat());
        }
    }

    fn absorb(&mut self, examined: Examined, input: &Input) {
        for ExaminedImage { target, has_cubin, kernels, findings } in examined.images {
            for mut kernel in kernels {
                place::locate_sites(&mut kernel, input, has_cubin);
                // A library may hold one kernel in several images.
                let known = self.checked.entry(target).or_default();
                if known.get(&kernel.symbol).is_none_or(|other| other.verdict() > kernel.verdict()) {
                    known.insert(kernel.symbol.clone(), kernel);
                }
            }
            self.checked.entry(target).or_default();
            self.findings.extend(findings.into_iter().map(|mut finding| {
                let is_in_assembly = place::locate(&mut finding, input, has_cubin);
                Reported {
                    finding,
                    target,
                    is_in_assembly,
                    identity: Identity::default(),
                    confirmation: None,
                    reproducer: None,
                    fix: None,
                }
            }));
        }
        self.problems.extend(examined.problems);
        self.notes.extend(examined.notes);
        self.dependencies.extend(paths::users_own(&examined.dependencies.files));
    }

    /// Says each thing once, in a fixed order. Of the unrolled copies of a fault, the gravest stays.
    fn tidy(&mut self) {
        for messages in [&mut self.problems, &mut self.notes] {
            let mut seen = BTreeSet::new();
            messages.retain(|message| seen.insert(message.clone()));
        }
        let place = |found: &Reported| {
            let address = found.place().is_none().then_some(found.primary().address);
            (found.primary().source.clone(), address)
        };
        let key =
            |found: &Reported| (place(found), found.finding.kernel.clone(), found.finding.rule, found.target);
        self.findings.sort_by_cached_key(|found| (key(found), Reverse(found.finding.severity)));
        self.findings.dedup_by_key(|found| key(found));
    }
}
