//! `--format gitlab`: a Code Quality report.

use serde_json::json;

use super::{Style, headline, pretty_json};
use crate::check::{Fault, InputReport, KernelNames, faults};
use crate::rules::Severity;

pub fn render(inputs: &[InputReport], style: Style) -> String {
    let names = KernelNames::among(inputs);
    let issue = |fault: &Fault| {
        let (path, line) = style.place_of(fault);
        json!({
            "check_name": fault.lead().finding.rule,
            "description": headline(fault, &names),
            "fingerprint": fault.fingerprint(),
            "severity": match fault.severity() {
                Severity::Error => "critical",
                Severity::Warning => "major",
                Severity::Note => "info",
            },
            "location": { "path": path, "lines": { "begin": line } },
        })
    };
    pretty_json(&faults(inputs).iter().filter(|fault| style.shows(fault)).map(issue).collect::<Vec<_>>())
}
