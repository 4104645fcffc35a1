//! `// warplock: ignore[rule] reason`, on a labelled line or in the comments just above it. In Python, after `#`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::{InputReport, InputStatus, Reported};
use crate::input::{self, paths, text};
use crate::rules::Rule;
use crate::suggest;

#[derive(Debug, PartialEq)]
struct Suppression {
    /// Where the comment is.
    line: u32,
    /// The line of code that it is about.
    covers: u32,
    rule: Result<Rule, Mistake>,
    is_used: bool,
}

/// What is wrong with a comment.
#[derive(Debug, PartialEq, thiserror::Error)]
enum Mistake {
    #[error("write it as `warplock: ignore[rule] reason`")]
    NoList,
    #[error("{}", suggest::improve(.0))]
    UnknownRule(String),
}

/// How much of the code that a comment could be about was checked.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Coverage {
    SomeKernels,
    WholeFiles,
    /// So also every use of a header.
    WholeProject,
}

/// Takes out the findings that a comment accepts. Returns remarks on the comments that do nothing.
pub fn apply(inputs: &mut [InputReport], coverage: Coverage) -> Vec<String> {
    let mut files: BTreeMap<String, Vec<Suppression>> = BTreeMap::new();
    let read = |file: &String| {
        let file = Path::new(file);
        parse(&text::read(file).unwrap_or_default(), Language::of(file))
    };
    for input in inputs.iter_mut() {
        let launched_at = input.unit.launched_at.clone();
        input.accept(|found: &Reported| {
            let mut is_accepted = false;
            for place in found.finding.labels.iter().flat_map(|label| &label.source).chain(&launched_at) {
                for comment in files.entry(place.file.to_string()).or_insert_with_key(read) {
                    if comment.covers == place.line && comment.rule == Ok(found.finding.rule) {
                        (comment.is_used, is_accepted) = (true, true);
                    }
                }
            }
            is_accepted
        });
    }
    let mut remarks = Vec::new();
    let sources: BTreeSet<_> = inputs.iter().flat_map(|input| &input.dependencies).collect();
    let is_complete = inputs.iter().all(|input| input.status == InputStatus::Analyzed);
    for source in sources {
        let needed = if input::is_header(source) { Coverage::WholeProject } else { Coverage::WholeFiles };
        let file = paths::shown(source);
        for comment in files.entry(file.clone()).or_insert_with_key(read) {
            match &comment.rule {
                Err(mistake) => {
                    remarks.push(format!("{file}:{}: this comment has no effect: {mistake}", comment.line))
                }
                Ok(rule) if !comment.is_used && is_complete && coverage >= needed => remarks.push(format!(
                    "{file}:{}: unused suppression: there is no {rule} here on the targets checked",
                    comment.line
                )),
                Ok(_) => {}
            }
        }
    }
    remarks
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Language {
    Cuda,
    Python,
}

impl Language {
    fn of(file: &Path) -> Language {
        if input::has_extension(file, &["py", "pyw"]) { Language::Python } else { Language::Cuda }
    }

    /// How the lines of a comment may start.
    fn openers(self) -> &'static [&'static str] {
        match self {
            Language::Cuda => &["//", "/*", "* ", "*/"],
            Language::Python => &["#"],
        }
    }

    /// What may stand last before the text of a comment.
    fn marks(self) -> &'static [char] {
        if self == Language::Python { &['#'] } else { &['/', '*'] }
    }
}

fn parse(source: &str, language: Language) -> Vec<Suppression> {
    // The source may be a listing of millions of lines.
    let is_named =
        |colon: usize| source.as_bytes()[colon.saturating_sub(8)..colon].eq_ignore_ascii_case(b"warplock");
    if !memchr::memchr_iter(b':', source.as_bytes()).any(is_named) {
        return Vec::new();
    }
    let is_comment =
        |line: &&str| language.openers().iter().any(|start| line.trim_start().starts_with(start));
    let lines: Vec<_> = source.lines().collect();
    let mut suppressions = Vec::new();
    for (index, line) in lines.iter().enumerate().filter(|(_, line)| line.contains(language.marks())) {
        let Some(rules) = rules_named(&line.to_ascii_lowercase(), language) else { continue };
        let is_only_comment = |line: &&&str| {
            is_comment(line) && line.rsplit_once("*/").is_none_or(|(_, code)| code.trim().is_empty())
        };
        let covers = (index + 1 + lines[index..].iter().take_while(is_only_comment).count()) as u32;
        suppressions.extend(rules.into_iter().map(|rule| Suppression {
            line: index as u32 + 1,
            covers,
            rule,
            is_used: false,
        }));
    }
    suppressions
}

/// The rules in the line's suppression, if it has one.
fn rules_named(line: &str, language: Language) -> Option<Vec<Result<Rule, Mistake>>> {
    let (before, after) = line.split_once("warplock:")?;
    let list = after
        .trim_start()
        .strip_prefix("ignore")
        .filter(|_| before.trim_end().ends_with(language.marks()))?;
    let Some((names, _reason)) = list.trim_start().strip_prefix('[').and_then(|list| list.split_once(']'))
    else {
        return Some(vec![Err(Mistake::NoList)]);
    };
    let rule = |name: &str| {
        serde_json::from_value(name.trim().into()).map_err(|error| Mistake::UnknownRule(error.to_string()))
    };
    Some(names.split(',').map(rule).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comment_covers_its_own_line_or_the_next_code() {
        let source = "a(); // warplock: ignore[lock-leak] why\n\
                      // Warplock: ignore[lock-order, grid-wait] a long\n// reason\nb();\n\
                      /* warplock: ignore[hoisted-poll] */ c();\n\
                      puts(\"warplock: ignore[lock-leak]\"); // no";
        let covered: Vec<_> =
            parse(source, Language::Cuda).into_iter().map(|it| (it.rule.unwrap(), it.covers)).collect();
        assert_eq!(
            covered,
            [(Rule::LockLeak, 1), (Rule::LockOrder, 4), (Rule::GridWait, 4), (Rule::HoistedPoll, 5)]
        );
    }
}
