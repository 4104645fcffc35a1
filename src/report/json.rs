//! `--format json`, as `docs/output.md` describes it.

use serde::Serialize;

use crate::check::{Confirmation, InputReport, InputStatus, Reported};
use crate::input::demangle;
use crate::ir::SourceLine;
use crate::rules::{self, Effect, Role, Rule, Severity};

#[derive(Serialize)]
struct Document<'a> {
    version: u32,
    inputs: Vec<Input<'a>>,
    findings: Vec<Finding<'a>>,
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

pub fn render(inputs: &[InputReport]) -> String {
    let findings = inputs.iter().flat_map(|input| input.findings.iter().map(|found| finding(input, found)));
    super::pretty_json(&Document {
        version: 1,
        inputs: inputs.iter().map(input).collect(),
        findings: findings.collect(),
    })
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
    }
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
