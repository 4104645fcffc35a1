//! `--format json`, as `docs/output.md` describes it.

use serde::Serialize;

use crate::analysis::SiteKind;
use crate::check::{self, Confirmation, InputReport, InputStatus, Replacement, Reported, target_name};
use crate::input::{demangle, paths};
use crate::ir::{SourceLine, Target};
use crate::rules::{self, Effect, KernelVerdict, Role, Rule, Safety, Severity, SiteVerdict, Verdict};

#[derive(Serialize)]
struct Document<'a> {
    version: u32,
    inputs: Vec<Input<'a>>,
    findings: Vec<Finding<'a>>,
    kernels: Vec<Kernel<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    fixed: Vec<Fixed<'a>>,
}

#[derive(Serialize)]
struct Fixed<'a> {
    rule: Rule,
    #[serde(flatten)]
    place: &'a SourceLine,
    fix: Fix<'a>,
}

#[derive(Serialize)]
struct Fix<'a> {
    summary: &'a str,
    safety: Safety,
    proof: &'a str,
    edits: Vec<Edit>,
}

#[derive(Serialize)]
struct Edit {
    file: String,
    #[serde(flatten)]
    replacement: Replacement,
}

#[derive(Serialize)]
struct Kernel<'a> {
    input: String,
    kernel: String,
    symbol: &'a str,
    target: String,
    verdict: Verdict,
    assumptions: Vec<String>,
    launches: &'a [String],
    sites: Vec<JsonSite<'a>>,
}

#[derive(Serialize)]
struct JsonSite<'a> {
    kind: SiteKind,
    verdict: Verdict,
    reason: &'a str,
    address: u32,
    file: Option<&'a str>,
    line: Option<u32>,
}

#[derive(Serialize)]
struct Input<'a> {
    input: String,
    status: InputStatus,
    kernels: usize,
    targets: Vec<String>,
    messages: Vec<&'a String>,
}

#[derive(Serialize)]
struct Finding<'a> {
    rule: Rule,
    severity: Severity,
    effect: Effect,
    input: String,
    kernel: String,
    symbol: &'a str,
    target: String,
    message: &'a str,
    help: String,
    fingerprint: String,
    labels: Vec<Label<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    confirmation: Option<&'a Confirmation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reproducer: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<Fix<'a>>,
}

#[derive(Serialize)]
struct Label<'a> {
    role: Role,
    message: &'a str,
    address: u32,
    instruction: &'a str,
    file: Option<&'a str>,
    line: Option<u32>,
    called_from: &'a [SourceLine],
}

pub fn document<'a>(inputs: &'a [InputReport], fixed: &'a [check::Fixed]) -> impl Serialize {
    let findings = inputs.iter().flat_map(|input| input.findings.iter().map(|found| finding(input, found)));
    Document {
        version: 1,
        fixed: fixed.iter().map(|it| Fixed { rule: it.rule, place: &it.place, fix: fix(&it.fix) }).collect(),
        inputs: inputs.iter().map(input).collect(),
        findings: findings.collect(),
        kernels: inputs
            .iter()
            .flat_map(|input| input.verdicts().map(|(target, it)| kernel(input, target, it)))
            .collect(),
    }
}

fn input(report: &InputReport) -> Input<'_> {
    Input {
        input: report.unit.name(),
        status: report.status,
        kernels: report.kernels(),
        targets: report.checked.keys().flatten().map(ToString::to_string).collect(),
        messages: report.problems.iter().chain(&report.notes).collect(),
    }
}

fn finding<'a>(input: &InputReport, found: &'a Reported) -> Finding<'a> {
    let finding = &found.finding;
    Finding {
        rule: finding.rule,
        severity: finding.severity,
        effect: finding.effect,
        input: input.unit.name(),
        kernel: demangle(&finding.kernel),
        symbol: &finding.kernel,
        target: found.target_name(),
        message: &finding.message,
        help: super::advice(input, finding),
        fingerprint: found.identity.fingerprint(),
        labels: finding.labels.iter().map(label).collect(),
        confirmation: found.confirmation.as_ref(),
        reproducer: found.reproducer.as_deref(),
        fix: found.fix.as_ref().map(fix),
    }
}

fn fix(fix: &check::Fix) -> Fix<'_> {
    let edits = fix.patches.iter().flat_map(|patch| {
        patch
            .replacements()
            .into_iter()
            .map(|replacement| Edit { file: paths::shown(&patch.file), replacement })
    });
    Fix { summary: &fix.summary, safety: fix.safety, proof: &fix.proof, edits: edits.collect() }
}

fn label(label: &rules::Label) -> Label<'_> {
    Label {
        role: label.role,
        message: &label.message,
        address: label.address,
        instruction: &label.instruction,
        file: label.source.first().map(|place| &*place.file),
        line: label.source.first().map(|place| place.line),
        called_from: label.source.get(1..).unwrap_or_default(),
    }
}

fn kernel<'a>(input: &InputReport, target: Option<Target>, kernel: &'a KernelVerdict) -> Kernel<'a> {
    Kernel {
        input: input.unit.name(),
        kernel: demangle(&kernel.symbol),
        symbol: &kernel.symbol,
        target: target_name(target),
        verdict: kernel.verdict(),
        assumptions: kernel.assumptions.iter().map(ToString::to_string).collect(),
        launches: &kernel.launches,
        sites: kernel.sites.iter().map(site).collect(),
    }
}

fn site(site: &SiteVerdict) -> JsonSite<'_> {
    let place = site.source.first();
    JsonSite {
        kind: site.kind,
        verdict: site.verdict,
        reason: &site.reason,
        address: site.address,
        file: place.map(|place| &*place.file),
        line: place.map(|place| place.line),
    }
}
