//! `--format sarif`: SARIF 2.1.0, for code scanning.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};

use super::{Style, advice, headline, name_of, pretty_json};
use crate::check::{Fault, InputReport, InputStatus, faults};
use crate::input::paths;
use crate::rules::Rule;

pub fn render(inputs: &[InputReport], style: Style) -> String {
    let mut faults = faults(inputs);
    faults.retain(|fault| style.shows(fault));
    let rules: BTreeSet<Rule> = faults.iter().map(|fault| fault.lead().finding.rule).collect();
    let notifications = inputs.iter().flat_map(|input| {
        let locations = [location(&paths::from_root(&input.unit.path, style.root), 1)];
        input.problems.iter().map(
            move |problem| json!({ "level": "error", "message": message(problem), "locations": locations }),
        )
    });
    pretty_json(&json!({
        "$schema": "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": {
                "name": "warplock",
                "semanticVersion": env!("CARGO_PKG_VERSION"),
                "rules": rules.into_iter().map(descriptor).collect::<Vec<_>>(),
            } },
            "invocations": [{
                "executionSuccessful": inputs.iter().all(|input| input.status == InputStatus::Analyzed),
                "toolExecutionNotifications": notifications.collect::<Vec<_>>(),
            }],
            "results": faults.iter().map(|fault| result(fault, style)).collect::<Vec<_>>(),
        }],
    }))
}

fn descriptor(rule: Rule) -> Value {
    let page = rule.page();
    json!({ "id": rule, "shortDescription": { "text": rule.summary() }, "help": { "text": page, "markdown": page } })
}

fn result(fault: &Fault, style: Style) -> Value {
    let finding = &fault.lead().finding;
    let mut related = Vec::new();
    for label in &finding.labels {
        for (depth, place) in label.source.iter().enumerate() {
            let role = name_of(label.role);
            let text = if depth == 0 {
                format!("{role}: {}", label.message)
            } else {
                format!("this call leads to the {role}")
            };
            let mut entry = location(&paths::from_root((*place.file).as_ref(), style.root), place.line);
            (entry["id"], entry["message"]) = (json!(related.len()), message(&text));
            related.push(entry);
        }
    }
    let (file, line) = style.place_of(fault);
    json!({
        "ruleId": finding.rule,
        "level": finding.severity,
        "message": message(&format!("{}\n\n{}", headline(fault), advice(fault.input(), finding))),
        "locations": [location(&file, line)],
        "relatedLocations": related,
        "partialFingerprints": { "warplock/v1": fault.fingerprint() },
        "properties": {
            "kernels": fault.kernels(),
            "targets": fault.targets().keys().map(ToString::to_string).collect::<Vec<_>>(),
        },
    })
}

/// Brackets would make a link of a user's text.
fn message(text: &str) -> Value {
    json!({ "text": text.replace("](", "] (") })
}

fn location(file: &str, line: u32) -> Value {
    json!({ "physicalLocation": { "artifactLocation": { "uri": uri(file) }, "region": { "startLine": line } } })
}

fn uri(file: &str) -> String {
    let encode = |byte: u8| {
        if byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) {
            char::from(byte).to_string()
        } else {
            format!("%{byte:02X}")
        }
    };
    let encoded: String = file.bytes().map(encode).collect();
    if Path::new(file).is_absolute() {
        format!("file:///{}", encoded.trim_start_matches('/'))
    } else {
        encoded
    }
}
