//! Holds every fixture to the expectations in its comments; `fixtures/README.md` has the format.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::support::{Cuda, Project, Run, assert_list, fixture, items, text};

const VERDICTS: [&str; 4] = ["proved", "checked", "unknown", "faulty"];
const SEVERITIES: [&str; 3] = ["error", "warning", "note"];

/// What one call of warplock can check many files for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Build {
    cuda: Cuda,
    target: Option<String>,
    flags: Vec<String>,
}

#[derive(Clone)]
struct Expectation {
    file: String,
    line: usize,
    kernel: Option<String>,
    /// Each as `rule severity`.
    findings: BTreeSet<String>,
    counts_notes: bool,
    is_partial: bool,
    verdict: Option<String>,
}

/// A role that some finding must label on a line.
type Mark = (String, u64, String);

#[test]
fn every_fixture_meets_its_expectations() {
    let (mut builds, mut marks) = (BTreeMap::<Build, Vec<Expectation>>::new(), BTreeSet::new());
    let filter = std::env::var("FIXTURES").unwrap_or_default();
    let is_asked = |file: &str| filter.split(',').any(|part| file.contains(part));
    for file in files(&fixture("")).into_iter().filter(|file| is_asked(short(file))) {
        read_fixture(&file, &mut builds, &mut marks);
    }
    assert!(!builds.is_empty(), "no fixture's path contains `{filter}`");
    let (mut failures, mut kernels) = (Vec::new(), BTreeSet::new());
    for (build, expectations) in &builds {
        let report = check(build, expectations.iter().map(|expectation| &expectation.file).collect());
        for expectation in expectations {
            if let Err(failure) = expectation.compare(&report) {
                let name = format!("{} {}", build.target.as_deref().unwrap_or(""), build.flags.join(" "));
                failures.push(format!(
                    "{}:{} [{}]: {failure}",
                    expectation.file,
                    expectation.line,
                    name.trim()
                ));
            }
        }
        let describe = |entry: &Value| format!("{} {}", short(text(&entry["input"])), plain_name(entry));
        kernels.extend(items(&report["kernels"]).iter().map(describe));
        marks = &marks - &labelled(&report);
    }
    failures.extend(
        marks.iter().map(|(file, line, role)| format!("{file}:{line}: no finding labels it `{role}`")),
    );
    failures.sort();
    assert!(failures.is_empty(), "{} unmet:\n{}", failures.len(), failures.join("\n"));
    // An expectation of no findings holds of no code too.
    assert_list("kernels.txt", kernels, |line| is_asked(line.split(' ').next().unwrap()));
}

/// Without those that have only a card's labels, which `labels` holds.
pub fn files(folder: &Path) -> Vec<String> {
    let has_only_labels = |source: String| source.contains("// measured: ") && !source.contains("// expect");
    every_file(folder)
        .into_iter()
        .filter(|file| !has_only_labels(fs::read_to_string(file).unwrap()))
        .collect()
}

pub fn every_file(folder: &Path) -> Vec<String> {
    let visit = |path: &Path| match path.extension().and_then(|extension| extension.to_str()) {
        _ if path.is_dir() => every_file(path),
        Some("cu" | "sass" | "ptx") => vec![path.to_str().unwrap().to_owned()],
        _ => Vec::new(),
    };
    fs::read_dir(folder).unwrap().flat_map(|entry| visit(&entry.unwrap().path())).collect()
}

fn read_fixture(file: &str, builds: &mut BTreeMap<Build, Vec<Expectation>>, marks: &mut BTreeSet<Mark>) {
    let mut has_expectation = false;
    for (content, line) in fs::read_to_string(file).unwrap().lines().zip(1..) {
        if let Some((_, roles)) = content.split_once("//~") {
            marks
                .extend(roles.split_whitespace().map(|role| (file.to_owned(), line as u64, role.to_owned())));
        }
        let Some(rest) = content.trim_start().strip_prefix("// expect") else { continue };
        let (head, verdict) = rest.split_once(": ").unwrap_or_else(|| panic!("{file}:{line}: no `: `"));
        has_expectation = true;
        if verdict.starts_with("unchecked") {
            continue;
        }
        let (head, kernel) =
            head.split_once(" in ").map_or((head, None), |(head, name)| (head, Some(name.to_owned())));
        let expectation = Expectation::parse(file, line, kernel, verdict);
        for build in Build::parse(head, file) {
            builds.entry(build).or_default().push(expectation.clone());
        }
    }
    assert!(has_expectation, "{file} has no `// expect` line");
}

impl Build {
    fn parse(head: &str, file: &str) -> Vec<Build> {
        let mut build = Build { cuda: Cuda::V12, target: None, flags: Vec::new() };
        let mut targets = Vec::new();
        for word in head.split_whitespace() {
            match word {
                "alone" => build.cuda = Cuda::None,
                "cuda13" => build.cuda = Cuda::V13,
                _ if word.starts_with('-') => build.flags.push(word.to_owned()),
                _ => targets.extend(word.split_terminator(',').map(str::to_owned)),
            }
        }
        if file.ends_with(".sass") {
            build.cuda = Cuda::None;
        }
        if targets.is_empty() {
            return vec![build];
        }
        targets.into_iter().map(|target| Build { target: Some(target), ..build.clone() }).collect()
    }
}

impl Expectation {
    fn parse(file: &str, line: usize, kernel: Option<String>, verdict: &str) -> Expectation {
        let terms: Vec<_> = verdict.split(',').map(str::trim).collect();
        let findings = terms
            .iter()
            .filter(|term| !["clean", "silent", "partial"].contains(term) && !VERDICTS.contains(term));
        let findings: BTreeSet<_> = findings.map(|term| term.to_string()).collect();
        for finding in &findings {
            let is_valid =
                finding.split_once(' ').is_some_and(|(_, severity)| SEVERITIES.contains(&severity));
            assert!(is_valid, "{file}:{line}: `{finding}` is not a rule and a severity");
        }
        let counts_notes = terms.iter().any(|term| *term == "silent" || term.ends_with(" note"));
        Expectation {
            file: file.to_owned(),
            line,
            kernel,
            findings,
            counts_notes,
            is_partial: terms.contains(&"partial"),
            verdict: terms.iter().find(|term| VERDICTS.contains(term)).map(|term| term.to_string()),
        }
    }

    fn compare(&self, report: &Value) -> Result<(), String> {
        let input = items(&report["inputs"]).iter().find(|input| input["input"] == self.file).unwrap();
        if input["status"] != if self.is_partial { "partial" } else { "analyzed" } || input["kernels"] == 0 {
            return Err(format!(
                "{} with {} kernels: {}",
                input["status"], input["kernels"], input["messages"]
            ));
        }
        let is_its_kernel = |entry: &Value| {
            entry["input"] == self.file && self.kernel.as_deref().is_none_or(|own| plain_name(entry) == own)
        };
        if self.kernel.is_some() && !items(&report["kernels"]).iter().any(is_its_kernel) {
            return Err("the file has no such kernel".to_owned());
        }
        let mut kernels = items(&report["kernels"]).iter().filter(|it| is_its_kernel(it));
        if let Some(other) =
            kernels.find(|kernel| self.verdict.as_deref().is_some_and(|verdict| kernel["verdict"] != verdict))
        {
            return Err(format!("it is {}: {}", other["verdict"], other["sites"]));
        }
        let found: BTreeSet<_> = (items(&report["findings"]).iter())
            .filter(|finding| is_its_kernel(finding))
            .filter(|finding| self.counts_notes || finding["severity"] != "note")
            .map(|finding| format!("{} {}", text(&finding["rule"]), text(&finding["severity"])))
            .collect();
        if found == self.findings {
            Ok(())
        } else {
            Err(format!("expected {:?}, found {found:?}", self.findings))
        }
    }
}

/// The kernel of a finding or a verdict, without its parameters and template arguments.
fn plain_name(entry: &Value) -> &str {
    text(&entry["kernel"]).split(['(', '<']).next().unwrap()
}

/// The path of a fixture within `fixtures/`.
fn short(file: &str) -> &str {
    Path::new(file).strip_prefix(fixture("")).unwrap().to_str().unwrap()
}

fn check(build: &Build, files: BTreeSet<&String>) -> Value {
    let project = Project::new(build.cuda);
    let mut command = project.command();
    command.args(["check", "--format", "json"]).args(files);
    command.args(build.target.iter().flat_map(|target| ["--arch", target]));
    Run::of(command.arg("--").args(&build.flags)).json()
}

fn labelled(report: &Value) -> BTreeSet<Mark> {
    let mut marks = BTreeSet::new();
    for finding in items(&report["findings"]) {
        for label in items(&finding["labels"]) {
            let lines =
                items(&label["called_from"]).iter().chain([label]).filter_map(|place| place["line"].as_u64());
            marks.extend(
                lines.map(|line| (text(&finding["input"]).to_owned(), line, text(&label["role"]).to_owned())),
            );
        }
    }
    marks
}
