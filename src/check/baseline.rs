//! Findings that a project has decided to live with.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::identity::Key;
use super::{InputReport, InputStatus, Reported};
use crate::frontend::line_table::unescape;
use crate::input::{self, paths, text};
use crate::rules::Severity;

const VERSION: u64 = 1;

/// The file as it is written.
#[derive(Serialize, Deserialize)]
struct Document {
    version: u64,
    findings: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    #[serde(flatten)]
    key: Key,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    inputs: BTreeSet<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot read the baseline {}: {cause}", path.display())]
pub struct BaselineError {
    path: PathBuf,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("it has format version {0}, and this warplock reads version {VERSION}")]
    Version(u64),
}

pub struct Baseline {
    /// What its paths start from.
    root: PathBuf,
    /// Each with the inputs that showed it, if those are stated.
    entries: BTreeMap<Key, BTreeSet<String>>,
}

impl Document {
    fn read(path: &Path) -> Result<Document, Cause> {
        let json = text::read(path)?;
        let version = serde_json::from_str::<serde_json::Value>(&json)?["version"].as_u64();
        match version.filter(|&version| version != VERSION) {
            Some(other) => Err(Cause::Version(other)),
            None => Ok(serde_json::from_str(&json)?),
        }
    }
}

impl Baseline {
    pub fn empty(root: &Path) -> Baseline {
        Baseline { root: root.to_owned(), entries: BTreeMap::new() }
    }

    pub fn is_at(path: &Path) -> bool {
        Document::read(path).is_ok()
    }

    pub fn read(path: &Path, root: &Path) -> Result<Baseline, BaselineError> {
        let document =
            Document::read(path).map_err(|cause| BaselineError { path: path.to_owned(), cause })?;
        let mut baseline = Baseline::empty(root);
        for Entry { mut key, inputs } in document.findings {
            // A name may be spelt as a compiler prints it, with octal escapes.
            if key.file.contains('\\') && !root.join(&key.file).exists() {
                key.file = paths::from_root(&root.join(unescape(&key.file)), root);
            }
            baseline.entries.entry(tidied(key)).or_default().extend(inputs);
        }
        Ok(baseline)
    }

    pub fn to_json(&self) -> String {
        let entry = |(key, inputs): (&Key, &BTreeSet<_>)| Entry { key: key.clone(), inputs: inputs.clone() };
        let document = Document { version: VERSION, findings: self.entries.iter().map(entry).collect() };
        serde_json::to_string_pretty(&document).expect("plain data") + "\n"
    }

    pub fn size(&self) -> usize {
        self.entries.len()
    }

    /// Replaces what it holds for `inputs` by their findings. Nothing is dropped for an input that was not
    /// checked, or only in part, unless this was a check of the whole project and the file is gone.
    pub fn update(&mut self, inputs: &[InputReport], is_whole_project: bool) {
        let name = |path: &Path| paths::from_root(path, &self.root);
        let is_complete = |input: &InputReport| {
            input.status == InputStatus::Analyzed
                && !(input::is_header(&input.unit.path) && input.checked.is_empty())
        };
        let names = |complete: bool| -> BTreeSet<String> {
            inputs.iter().filter(|it| is_complete(it) == complete).map(|it| name(&it.unit.path)).collect()
        };
        let checked = &names(true) - &names(false);
        let is_settled =
            |file: &String| checked.contains(file) || is_whole_project && !self.root.join(file).exists();
        // Where an entry in a header names no input, any source that includes it may be the one.
        let has_every_use = is_whole_project && inputs.iter().all(|it| it.status == InputStatus::Analyzed);
        let headers = inputs.iter().filter(|_| has_every_use).flat_map(|input| &input.dependencies);
        let headers: BTreeSet<_> = headers.map(|path| name(path)).collect();
        self.entries.retain(|key, shown_by| {
            if shown_by.is_empty() {
                return !is_settled(&key.file) && !headers.contains(&key.file);
            }
            shown_by.retain(|input| !is_settled(input));
            !shown_by.is_empty()
        });
        for input in inputs {
            // Notes are left out: one that becomes an error is news.
            for found in input.findings.iter().filter(|found| found.finding.severity > Severity::Note) {
                self.entries.entry(found.identity.key.clone()).or_default().insert(name(&input.unit.path));
            }
        }
    }

    /// Takes out the findings that it holds. Returns a remark on each entry that accepts nothing though a
    /// finding is left on its line, since a slip in the entry may be why.
    pub fn apply(&self, inputs: &mut [InputReport]) -> Vec<String> {
        let mut used = BTreeSet::new();
        for input in inputs.iter_mut() {
            input.accept(|found| self.entry_for(found).map(|entry| used.insert(entry)).is_some());
        }
        let left = inputs.iter().flat_map(|input| &input.findings);
        let left =
            left.filter(|found| found.finding.severity > Severity::Note).map(|found| &found.identity.key);
        let lines: BTreeSet<_> = left.map(|key| (&key.file, &key.code)).collect();
        let idle =
            self.entries.keys().filter(|key| !used.contains(key) && lines.contains(&(&key.file, &key.code)));
        let remark = |Key { file, rule, kernel, parameters, .. }: &Key| {
            let parameters = parameters.as_ref().map_or(String::new(), |list| format!("({list})"));
            format!("{file}: the baseline's entry for `{rule}` in `{kernel}{parameters}` matches no finding")
        };
        idle.map(remark).collect()
    }

    fn entry_for(&self, found: &Reported) -> Option<&Key> {
        let key = &found.identity.key;
        let in_file = |file: String| {
            let first = Key { file, rule: key.rule.clone(), kernel: key.kernel.clone(), ..Key::default() };
            self.entries.range(first.clone()..).map(|(entry, _)| entry).take_while(move |entry| {
                (&entry.file, &entry.rule, &entry.kernel, &entry.parameters)
                    == (&first.file, &first.rule, &first.kernel, &None)
            })
        };
        let callers = found.source_lines().iter().skip(1);
        let callers = callers.map(|place| paths::from_root((*place.file).as_ref(), &self.root));
        let mut loose = [key.file.clone()].into_iter().chain(callers).flat_map(in_file);
        self.entries
            .get_key_value(key)
            .map(|(entry, _)| entry)
            .or_else(|| loose.find(|it| outlines(it, found)))
    }
}

/// As warplock would have written an entry that was edited by hand.
fn tidied(key: Key) -> Key {
    Key {
        file: key.file.trim().to_owned(),
        rule: key.rule.trim().to_lowercase(),
        kernel: key.kernel.trim().to_owned(),
        parameters: key.parameters.map(|list| list.split_whitespace().collect::<Vec<_>>().join(" ")),
        code: key.code.iter().map(|line| line.split_whitespace().collect()).collect(),
        occurrence: key.occurrence,
    }
}

/// Whether an entry without parameters is about `found`. Such an entry stands for every overload, and
/// may leave out inner calls, or leave the text of a line blank.
fn outlines(entry: &Key, found: &Reported) -> bool {
    let fits = |stated: &String, line: &String| stated.is_empty() || stated == line;
    let (mut stated, mut lines) = (entry.code.iter().rev(), found.identity.key.code.iter().rev());
    let has_same_caller = match (stated.next(), lines.next()) {
        (Some(stated), Some(line)) => fits(stated, line),
        (stated, line) => stated == line,
    };
    entry.occurrence == found.identity.ordinal
        && has_same_caller
        && stated.all(|stated| lines.any(|line| fits(stated, line)))
}
