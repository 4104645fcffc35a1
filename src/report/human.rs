//! The default format: each fault explained on the user's own lines.

use std::collections::BTreeSet;
use std::path::Path;

use miette::{GraphicalReportHandler, GraphicalTheme, MietteDiagnostic};
use textwrap::{WordSeparator, WordSplitter};

use super::{
    ABOUT_DEFAULT_TARGETS, Style, describe_fixed, listed, name_of, printable, snippet, summary,
    targets_by_verb,
};
use crate::check::{ConfirmationOutcome, Fault, InputReport, KernelNames, Reported, faults};
use crate::input::paths;
use crate::ir::Target;
use crate::launch::Engine;
use crate::rules::Severity;

/// The column in which the facts under a snippet start.
const MARGIN: usize = 15;

pub fn render(inputs: &[InputReport], style: Style) -> String {
    let (faults, names) = (faults(inputs), KernelNames::among(inputs));
    let shown = faults.iter().filter(|fault| style.shows(fault));
    let mut texts = snippet::Texts::default();
    let fixed = style.fixed.iter().map(|fixed| {
        printable(&format!("fixed: {}\n\n", describe_fixed(fixed).replacen('\n', "\n       ", 1)))
    });
    let shown = shown.map(|fault| diagnostic(fault, style, &mut texts) + &facts(fault, style, &names) + "\n");
    let mut text: String = fixed.chain(shown).collect();
    text += &super::verdicts::summary(inputs, style.required);
    text += &summary(inputs, &faults, style);
    text
}

fn diagnostic(fault: &Fault, style: Style, texts: &mut snippet::Texts) -> String {
    let finding = &fault.lead().finding;
    let (files, labels) = snippet::label(&fault.labels(), texts);
    let severity = match finding.severity {
        Severity::Error => miette::Severity::Error,
        Severity::Warning => miette::Severity::Warning,
        Severity::Note => miette::Severity::Advice,
    };
    let diagnostic = MietteDiagnostic::new(printable(&finding.message))
        .with_code(format!("{}[{}]", name_of(finding.severity), finding.rule))
        .with_severity(severity)
        .with_labels(labels);
    let theme = if style.color { GraphicalTheme::unicode() } else { GraphicalTheme::unicode_nocolor() };
    let handler = GraphicalReportHandler::new_themed(theme)
        .with_width(style.width)
        .with_links(false)
        .with_break_words(false);
    let mut text = String::new();
    let report = miette::Report::new(diagnostic).with_source_code(files);
    handler.render_report(&mut text, report.as_ref()).expect("a string takes any text");
    text.replacen("\n\n", "\n", 1)
}

/// Where it happens, the instructions that prove it, and the fix.
fn facts(fault: &Fault, style: Style, names: &KernelNames) -> String {
    let lead = fault.lead();
    let mut text = String::new();
    let mut add = |heading: &str, body: &str, wraps: bool| {
        let body =
            if wraps { wrap(body, style.width.saturating_sub(MARGIN).max(40)) } else { body.to_owned() };
        let body = printable(&body).replace('\n', &format!("\n{:MARGIN$}", ""));
        let (bold, plain) = if style.color { ("\x1b[1m", "\x1b[0m") } else { ("", "") };
        text += &format!("{bold}{heading:>0$}:{plain} {body}\n", MARGIN - 2);
    };
    let inputs: BTreeSet<_> = fault.sightings.iter().map(|(input, _)| input.unit.name()).collect();
    add("kernel", &format!("{} in {}", listed(fault.short_kernels(names), 3), listed(inputs, 3)), true);
    targets_by_verb(fault).into_iter().for_each(|(verb, targets)| add(verb, &describe(targets), true));
    let spared = fault.spared_targets();
    if !spared.is_empty() {
        add("not on", &describe(spared), true);
    }
    if !lead.is_in_assembly {
        add("instructions", &instructions(lead, names), false);
    }
    let confirmations = fault.sightings.iter().filter_map(|(_, found)| found.confirmation.as_ref());
    let mut told = BTreeSet::new();
    for confirmation in confirmations.filter(|confirmation| told.insert(&confirmation.detail)) {
        let heading = match confirmation.outcome {
            ConfirmationOutcome::Confirmed => "confirmed",
            ConfirmationOutcome::NotReproduced => "not seen",
            ConfirmationOutcome::Inconclusive => "inconclusive",
        };
        let engine = if confirmation.engine == Engine::Gpu { "on the GPU" } else { "in the simulator" };
        add(heading, &format!("{engine}: {}", confirmation.detail), true);
        confirmation.reproducer.iter().for_each(|command| add("repeat it", command, false));
    }
    if let Some(command) = lead.reproducer.as_ref().filter(|_| told.is_empty()) {
        add("see it hang", command, false);
    }
    add("help", &lead.finding.help, true);
    if let Some(fix) = fault.fix() {
        add(&format!("{} fix", name_of(fix.safety)), &format!("{}; {}", fix.summary, fix.proof), true);
        fix.patches.iter().for_each(|patch| add("edit", patch.unified().replace('\r', "").trim_end(), false));
    }
    if fault.input().has_default_targets {
        add("targets", ABOUT_DEFAULT_TARGETS, true);
    }
    text
}

/// Wraps prose, but never inside `code`, which is there to be copied.
fn wrap(text: &str, width: usize) -> String {
    const GLUE: &str = "\u{a0}";
    let glue = |(index, piece): (usize, &str)| {
        if index % 2 == 1 { piece.replace(' ', GLUE) } else { piece.to_owned() }
    };
    let glued = text.split('`').enumerate().map(glue).collect::<Vec<_>>().join("`");
    let options = textwrap::Options::new(width).break_words(false).word_separator(WordSeparator::AsciiSpace);
    textwrap::fill(&glued, options.word_splitter(WordSplitter::NoHyphenation)).replace(GLUE, " ")
}

/// The labelled instructions in the order of the code. Where no source line was shown for one, its
/// message stands here.
fn instructions(found: &Reported, names: &KernelNames) -> String {
    let finding = &found.finding;
    let mut labels: Vec<_> = finding.labels.iter().collect();
    labels.sort_by_key(|label| (label.function != finding.kernel, &label.function, label.address));
    let text_of = |instruction: &str| instruction.split_whitespace().collect::<Vec<_>>().join(" ");
    let width = labels.iter().map(|label| text_of(&label.instruction).len()).max().unwrap_or(0).min(56);
    let mut lines = Vec::from_iter(found.target.map(|target| format!("as built for {target}")));
    for label in labels {
        let mut remark = name_of(label.role);
        if label.function != finding.kernel {
            remark += &format!(" in {}", names.short(&label.function));
        }
        match label.source.first() {
            Some(place) if paths::on_disk(Path::new(&*place.file)).is_file() => {}
            Some(place) => remark += &format!(" at {}:{}: {}", place.file, place.line, label.message),
            None => remark += &format!(": {}", label.message),
        }
        lines.push(format!("{:04x}  {:width$}  ← {remark}", label.address, text_of(&label.instruction)));
    }
    lines.join("\n")
}

/// Targets with the names that their cards are sold under.
fn describe(targets: impl IntoIterator<Item = Target>) -> String {
    let describe = |target: Target| {
        let family = match target.real.number {
            ..30 => "Fermi",
            30..50 => "Kepler",
            50..60 => "Maxwell",
            60..70 => "Pascal",
            70..75 => "Volta",
            75..80 => "Turing",
            80..89 => "Ampere",
            89 => "Ada",
            90..100 => "Hopper",
            100..130 => "Blackwell",
            _ => return target.to_string(),
        };
        let has_old_scheduling = target.has_old_scheduling() && target.real.number >= 70;
        format!("{target} ({family}{})", if has_old_scheduling { ", with pre-Volta scheduling" } else { "" })
    };
    targets.into_iter().map(describe).collect::<Vec<_>>().join(", ")
}
