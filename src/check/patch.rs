//! A proved repair, in the form that reports show and that is written to disk.

use std::path::PathBuf;

use serde::Serialize;
use similar::{DiffTag, TextDiff};

use crate::input::paths;
use crate::input::text::{Encoding, Verbatim};
use crate::ir::SourceLine;
use crate::rules::{Rule, Safety};

#[derive(Clone, Debug)]
pub struct Fix {
    pub summary: String,
    pub safety: Safety,
    /// A sentence on what was built and run.
    pub proof: String,
    pub patches: Vec<Patch>,
}

/// A fix that was made, or would be, and where its finding was.
#[derive(Clone, Debug)]
pub struct Fixed {
    pub rule: Rule,
    pub place: SourceLine,
    pub fix: Fix,
}

#[derive(Clone, Debug)]
pub struct Patch {
    /// Resolved.
    pub file: PathBuf,
    pub before: Verbatim,
    pub after: Verbatim,
}

/// Counted from 1, the column in UTF-16 units.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

/// Puts `text` in the place of all from `start` to before `end`.
#[derive(Debug, Serialize)]
pub struct Replacement {
    pub start: Position,
    pub end: Position,
    pub text: String,
}

impl Patch {
    fn diff(&self) -> TextDiff<'_, '_, str> {
        TextDiff::from_lines(self.before.text.as_str(), self.after.text.as_str())
    }

    /// Of whole lines, in order, and each in terms of the text before.
    pub fn replacements(&self) -> Vec<Replacement> {
        let diff = self.diff();
        let [before, after] = [&self.before, &self.after].map(Verbatim::lines);
        let start_of = |line: usize| match before
            .last()
            .filter(|last| line == before.len() && !last.ends_with(['\n', '\r']))
        {
            Some(last) => Position { line: line as u32, column: last.encode_utf16().count() as u32 + 1 },
            None => Position { line: line as u32 + 1, column: 1 },
        };
        let changes = diff.ops().iter().filter(|op| op.tag() != DiffTag::Equal);
        let replacements = changes.map(|op| Replacement {
            start: start_of(op.old_range().start),
            end: start_of(op.old_range().end),
            text: after[op.new_range()].concat(),
        });
        replacements.collect()
    }

    /// As `git apply` and `patch -p1` read it.
    pub fn unified(&self) -> String {
        let name = paths::shown(&self.file);
        let mark = if self.before.encoding == Encoding::MarkedUtf8 { "\u{feff}" } else { "" };
        let [before, after] = [&self.before, &self.after].map(|it| format!("{mark}{}", it.text));
        let [old, new] = ["a", "b"].map(|side| format!("{side}/{}", name.trim_start_matches('/')));
        TextDiff::from_lines(before.as_str(), after.as_str()).unified_diff().header(&old, &new).to_string()
    }

    /// The lines that change and one on each side, as they are and as they will be.
    pub fn excerpts(&self) -> [String; 2] {
        let (diff, lines) = (self.diff(), [&self.before, &self.after].map(Verbatim::lines));
        let excerpt = |side: usize| {
            let hunks = diff.grouped_ops(1).into_iter().map(|hunk| {
                let rows = hunk.iter().flat_map(|op| if side == 0 { op.old_range() } else { op.new_range() });
                rows.map(|row| format!("{:>4} {}\n", row + 1, lines[side][row].trim_end()))
                    .collect::<String>()
            });
            hunks.collect::<Vec<_>>().join("   ⋮\n")
        };
        [excerpt(0), excerpt(1)]
    }
}
