//! The report formats: one file each, over the same findings.

mod human;
mod json;
mod snippet;
pub mod witness;

use std::collections::BTreeSet;

use crate::check::{Fault, InputReport, InputStatus};
use crate::rules::{Effect, Finding, Severity};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Explained, on the source lines
    Human,
    /// Every finding for every target, notes included
    Json,
}

#[derive(Clone, Copy, Debug)]
pub struct Style {
    pub color: bool,
    pub width: usize,
    /// Less severe findings are only counted.
    pub shown_from: Severity,
}

pub fn render(inputs: &[InputReport], format: Format, style: Style) -> String {
    match format {
        Format::Human => human::render(inputs, style),
        Format::Json => json::render(inputs),
    }
}

/// The name that a value has in JSON, which the other formats use too.
fn name_of(value: impl serde::Serialize) -> String {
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

/// The closing line of the formats that people read.
fn summary(inputs: &[InputReport], faults: &[Fault], style: Style) -> String {
    let count = |severity| faults.iter().filter(|fault| fault.severity() == severity).count();
    let shown = [Severity::Error, Severity::Warning, Severity::Note].into_iter();
    let shown = shown.filter(|&severity| severity >= style.shown_from && count(severity) > 0);
    let found: Vec<_> = shown.map(|severity| counted(count(severity), &name_of(severity))).collect();
    let mut text = if found.is_empty() { "No findings".to_owned() } else { found.join(", ") };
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
