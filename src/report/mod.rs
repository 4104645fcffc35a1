//! The report formats: one file each, over the same findings.

mod concise;
pub mod explain;
mod github;
mod gitlab;
mod human;
mod json;
mod line_hash;
mod sarif;
mod snippet;
mod verdicts;
pub mod witness;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::check::{Fault, Fixed, InputReport, InputStatus, KernelNames};
use crate::input::paths;
use crate::ir::{SourceLine, Target};
use crate::rules::{Effect, Finding, Role, Safety, Severity, Verdict};
pub use json::document;
pub use snippet::Texts;

const ABOUT_DEFAULT_TARGETS: &str = "these were the default targets; name those that you ship with \
                                     `--arch sm_80,sm_90`, or as `targets` in warplock.toml";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Explained, on the source lines
    Human,
    /// Every finding for every target, notes included
    Json,
    /// One line for each fault
    Concise,
    /// SARIF 2.1.0, for code scanning
    Sarif,
    /// Annotations for GitHub Actions
    Github,
    /// A GitLab Code Quality report
    Gitlab,
}

#[derive(Clone, Copy, Debug)]
pub struct Style<'a> {
    pub color: bool,
    pub width: usize,
    /// Less severe findings are only counted.
    pub shown_from: Severity,
    pub required: Option<Verdict>,
    /// What paths start from in the formats for code hosts.
    pub root: &'a Path,
    /// Which of how many parts of the project was checked.
    pub shard: Option<(usize, usize)>,
    /// What `--fix` did before this check.
    pub fixed: &'a [Fixed],
}

impl Style<'_> {
    /// For text that goes to another program.
    pub fn plain(root: &Path) -> Style<'_> {
        Style {
            color: false,
            width: 100,
            shown_from: Severity::Warning,
            required: None,
            root,
            shard: None,
            fixed: &[],
        }
    }

    fn shows(self, fault: &Fault) -> bool {
        fault.severity() >= self.shown_from
    }

    /// A fault's file from the root, and its line. Without line information, the top of the input.
    fn place_of(self, fault: &Fault) -> (String, u32) {
        let place = fault.lead().place().map(|place| (Path::new(&*place.file), place.line));
        let (file, line) = place.unwrap_or((&fault.input().unit.path, 1));
        (paths::from_root(file, self.root), line)
    }
}

pub fn render(inputs: &[InputReport], format: Format, style: Style) -> String {
    match format {
        Format::Human => human::render(inputs, style),
        Format::Json => pretty_json(&document(inputs, style.fixed)),
        Format::Concise => concise::render(inputs, style),
        Format::Sarif => sarif::render(inputs, style),
        Format::Github => github::render(inputs, style),
        Format::Gitlab => gitlab::render(inputs, style),
    }
}

/// The name that a value has in JSON, which the other formats use too.
pub fn name_of(value: impl serde::Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|name| name.as_str().map(str::to_owned)).unwrap_or_default()
}

fn pretty_json(document: &impl serde::Serialize) -> String {
    serde_json::to_string_pretty(document).expect("a report has only string keys") + "\n"
}

/// Text from an input, made safe for a terminal.
pub fn printable(text: &str) -> String {
    text.replace(|letter: char| letter.is_control() && letter != '\n' && letter != '\t', "\u{fffd}")
}

/// What a finding means for the targets that show it.
fn verb(finding: &Finding) -> &'static str {
    match (finding.severity, finding.effect) {
        (Severity::Error, Effect::Hang) => "hangs on",
        (Severity::Warning, Effect::Hang) => "may hang on",
        (Severity::Error, Effect::WrongResult) => "is wrong on",
        (Severity::Warning, Effect::WrongResult) => "may fail on",
        (Severity::Note, _) => "applies to",
    }
}

/// A fault's targets, by what it means for them.
fn targets_by_verb(fault: &Fault) -> BTreeMap<&'static str, Vec<Target>> {
    let mut by_verb: BTreeMap<_, Vec<_>> = BTreeMap::new();
    fault
        .targets()
        .into_iter()
        .for_each(|(target, finding)| by_verb.entry(verb(finding)).or_default().push(target));
    by_verb
}

/// A fault's message with its kernels and targets, for the formats that have no room for more.
pub fn headline(fault: &Fault, names: &KernelNames) -> String {
    let targets =
        targets_by_verb(fault).into_iter().map(|(verb, targets)| format!("; {verb} {}", listed(targets, 8)));
    format!(
        "{} [in {}{}]",
        fault.lead().finding.message,
        listed(fault.short_kernels(names), 2),
        targets.collect::<String>()
    )
}

/// A line of a fault, or one that leads to it.
pub struct Related {
    pub place: SourceLine,
    pub message: String,
    /// None for a call.
    role: Option<Role>,
}

pub fn related_places(fault: &Fault) -> Vec<Related> {
    let mut related = Vec::new();
    for label in fault.labels() {
        let name = name_of(label.role);
        related.extend(label.source.into_iter().enumerate().map(|(depth, place)| match depth {
            0 => Related { place, message: format!("{name}: {}", label.message), role: Some(label.role) },
            _ => Related { place, message: format!("this call leads to the {name}"), role: None },
        }));
    }
    related
}

/// The place, the edit and its proof.
pub fn describe_fixed(Fixed { rule, place, fix }: &Fixed) -> String {
    let guess = if fix.safety == Safety::Unsafe { " (a guess: read the edit)" } else { "" };
    format!("{}:{}: {rule}: {}{guess}\n{}", place.file, place.line, fix.summary, fix.proof)
}

/// A finding's help, for the formats that have one field for all advice.
fn advice(input: &InputReport, finding: &Finding) -> String {
    if input.has_default_targets {
        format!("{}\nnote: {ABOUT_DEFAULT_TARGETS}", finding.help)
    } else {
        finding.help.clone()
    }
}

/// The closing line of the formats that people read.
fn summary(inputs: &[InputReport], faults: &[Fault], style: Style) -> String {
    let count = |severity| faults.iter().filter(|fault| fault.severity() == severity).count();
    let shown = [Severity::Error, Severity::Warning, Severity::Note].into_iter();
    let shown = shown.filter(|&severity| severity >= style.shown_from && count(severity) > 0);
    let found: Vec<_> = shown.map(|severity| counted(count(severity), &name_of(severity))).collect();
    let failed = inputs.iter().filter(|input| input.status == InputStatus::Failed).count();
    if failed > 0 && failed == inputs.len() {
        return format!("Nothing was checked: {} could not be built or read.\n", counted(failed, "input"));
    }
    let is_complete = inputs.iter().all(|input| input.status == InputStatus::Analyzed);
    let none = if is_complete { "No findings" } else { "Incomplete: nothing found so far" };
    let mut text = if found.is_empty() { none.to_owned() } else { found.join(", ") };
    let kernels = inputs.iter().map(InputReport::kernels).sum();
    text += &format!(" in {} of {}", counted(kernels, "kernel"), counted(inputs.len(), "input"));
    let targets: BTreeSet<_> = inputs.iter().flat_map(|input| input.checked.keys().flatten()).collect();
    if !targets.is_empty() {
        text += &format!(" ({})", listed(targets, 6));
    }
    for (status, outcome) in
        [(InputStatus::Partial, "checked only in part"), (InputStatus::Failed, "not checked")]
    {
        let affected = inputs.iter().filter(|input| input.status == status).count();
        if affected > 0 {
            text += &format!("; {} {outcome}", counted(affected, "input"));
        }
    }
    if style.shown_from > Severity::Note && count(Severity::Note) > 0 {
        text += &format!("; {} hidden (--notes)", counted(count(Severity::Note), "note"));
    }
    let accepted: BTreeSet<_> = inputs.iter().flat_map(|input| &input.accepted).collect();
    if !accepted.is_empty() {
        text += &format!("; {} accepted by comments or the baseline", accepted.len());
    }
    text + ".\n"
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first `limit` items, and how many more there are.
pub fn listed(items: impl IntoIterator<Item = impl ToString>, limit: usize) -> String {
    let names: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    match names.split_at_checked(limit) {
        Some((first, rest)) if !rest.is_empty() => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
