//! `--format sarif`: SARIF 2.1.0, with all that GitHub code scanning requires.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use super::line_hash::LineHashes;
use super::snippet::Texts;
use super::{Related, Style, advice, headline, name_of, pretty_json, related_places};
use crate::check::{Fault, Fix, InputReport, InputStatus, KernelNames, Patch, Replacement, faults};
use crate::input::paths;
use crate::ir::SourceLine;
use crate::rules::Rule;

/// The most that GitHub takes for a rule's description.
const MAX_DESCRIPTION: usize = 1024;

struct Writer<'a> {
    style: Style<'a>,
    names: KernelNames<'a>,
    texts: Texts,
    hashes: BTreeMap<Arc<str>, Option<LineHashes>>,
    /// The places that have a result of a rule already.
    taken: BTreeSet<(Rule, SourceLine)>,
}

pub fn render(inputs: &[InputReport], style: Style) -> String {
    let mut writer = Writer {
        style,
        names: KernelNames::among(inputs),
        texts: Texts::default(),
        hashes: BTreeMap::new(),
        taken: BTreeSet::new(),
    };
    let faults = faults(inputs);
    let results: Vec<_> =
        faults.iter().filter(|fault| style.shows(fault)).map(|it| writer.result(it)).collect();
    let notifications = inputs.iter().flat_map(|input| {
        let locations = [writer.location_in(&input.unit.path, 1, None)];
        input.problems.iter().map(move |problem| {
            json!({ "level": "error", "message": { "text": literal(problem) }, "locations": locations })
        })
    });
    let mut run = json!({
        "tool": { "driver": {
            "name": "warplock",
            "semanticVersion": env!("CARGO_PKG_VERSION"),
            "rules": Rule::ALL.into_iter().map(descriptor).collect::<Vec<_>>(),
        } },
        "invocations": [{
            "executionSuccessful": inputs.iter().all(|input| input.status == InputStatus::Analyzed),
            "toolExecutionNotifications": notifications.collect::<Vec<_>>(),
        }],
        "columnKind": "utf16CodeUnits",
        "results": results,
    });
    // Uploads of one category replace each other. The category is all before the last slash.
    if let Some((index, count)) = style.shard {
        run["automationDetails"] = json!({ "id": format!("warplock/shard-{index}-of-{count}/") });
    }
    pretty_json(&json!({
        "$schema": "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json",
        "version": "2.1.0",
        "runs": [run],
    }))
}

fn descriptor(rule: Rule) -> Value {
    let (page, description) = (rule.page(), literal(&rule.description().replace('\n', " ")));
    let sentences = description.split_inclusive(". ").scan(0, |length, sentence| {
        *length += sentence.len();
        (*length <= MAX_DESCRIPTION).then_some(sentence)
    });
    json!({
        "id": rule,
        "shortDescription": { "text": literal(rule.summary()) },
        "fullDescription": { "text": sentences.collect::<String>().trim_end() },
        "help": { "text": literal(&page), "markdown": page },
    })
}

impl Writer<'_> {
    fn result(&mut self, fault: &Fault) -> Value {
        let finding = &fault.lead().finding;
        let (mut related, mut links) = (Vec::new(), Vec::new());
        for Related { place, message, role } in related_places(fault) {
            let link = role.map_or("called from".to_owned(), |role| format!("{} at", name_of(role)));
            // GitHub shows only those that the message links to.
            links.push(format!("[{link} line {}]({})", place.line, related.len()));
            let mut entry = self.location(&place);
            (entry["id"], entry["message"]) = (json!(related.len()), json!({ "text": literal(&message) }));
            related.push(entry);
        }
        let mut paragraphs = vec![literal(&headline(fault, &self.names))];
        paragraphs.extend((!links.is_empty()).then(|| format!("See {}.", links.join(", "))));
        paragraphs.push(literal(&advice(fault.input(), finding)));
        let place = fault.lead().place();
        let location = match place {
            Some(place) => self.location(place),
            None => self.location_in(&fault.input().unit.path, 1, None),
        };
        // Two faults with one line hash would be one alert.
        let line_hash = place.filter(|&place| self.taken.insert((finding.rule, place.clone())));
        let line_hash = line_hash.and_then(|place| self.line_hash(place));
        let mut result = json!({
            "ruleId": finding.rule,
            "level": finding.severity,
            "message": { "text": paragraphs.join("\n\n") },
            "locations": [location],
            "relatedLocations": related,
            "partialFingerprints": {
                "primaryLocationLineHash": line_hash.unwrap_or_else(|| format!("{}:1", &fault.fingerprint()[..16])),
                "warplock/v1": fault.fingerprint(),
            },
            "properties": {
                "kernels": fault.kernels(),
                "targets": fault.targets().keys().map(ToString::to_string).collect::<Vec<_>>(),
            },
        });
        if let Some(fix) = fault.fix() {
            result["fixes"] = json!([self.fix(fix)]);
        }
        result
    }

    fn fix(&self, fix: &Fix) -> Value {
        let replacement = |Replacement { start, end, text }| {
            json!({
                "deletedRegion": { "startLine": start.line, "startColumn": start.column, "endLine": end.line, "endColumn": end.column },
                "insertedContent": { "text": text },
            })
        };
        let change = |patch: &Patch| {
            let replacements: Vec<_> = patch.replacements().into_iter().map(replacement).collect();
            json!({ "artifactLocation": self.artifact(&patch.file), "replacements": replacements })
        };
        json!({
            "description": { "text": literal(&format!("{}; {}", fix.summary, fix.proof)) },
            "artifactChanges": fix.patches.iter().map(change).collect::<Vec<_>>(),
            "properties": { "safety": fix.safety },
        })
    }

    fn artifact(&self, file: &Path) -> Value {
        json!({ "uri": paths::as_uri(paths::from_root(file, self.style.root).as_ref()) })
    }

    fn line_hash(&mut self, place: &SourceLine) -> Option<String> {
        let read = || {
            let bytes = std::fs::read(Some(Path::new(&*place.file)).filter(|file| file.is_file())?).ok()?;
            Some(LineHashes::of(&String::from_utf8_lossy(&bytes)))
        };
        self.hashes.entry(place.file.clone()).or_insert_with(read).as_ref()?.get(place.line)
    }

    fn location(&mut self, place: &SourceLine) -> Value {
        let columns = self.texts.columns(place);
        self.location_in((*place.file).as_ref(), place.line, columns)
    }

    fn location_in(&self, file: &Path, line: u32, columns: Option<(usize, usize)>) -> Value {
        let (start, end) = columns.unwrap_or((1, 1));
        json!({ "physicalLocation": {
            "artifactLocation": self.artifact(file),
            "region": { "startLine": line, "startColumn": start, "endLine": line, "endColumn": end },
        } })
    }
}

/// Text that stays text: braces would make placeholders of it, and brackets a link.
fn literal(text: &str) -> String {
    text.replace('{', "{{").replace('}', "}}").replace("](", "] (")
}
