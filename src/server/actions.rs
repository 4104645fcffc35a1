//! Code actions: the proved fix of a finding, and the comment that accepts it.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lsp_types::{CodeAction, CodeActionKind, Diagnostic, Position, Range, TextEdit, WorkspaceEdit};

use super::checked::{Checked, Mark};
use super::documents::Documents;
use crate::check::{self, Patch};
use crate::input::text::Verbatim;
use crate::rules::{Rule, Safety};

pub struct Action {
    pub shown: CodeAction,
    pub settles: (PathBuf, Diagnostic),
    patches: Vec<Patch>,
}

/// For the diagnostics on `lines` of `file`, counted from 0. This takes as long as the rebuilds do.
pub fn at(
    results: &[Arc<Checked>],
    documents: &Documents,
    file: &Path,
    lines: RangeInclusive<u32>,
) -> Vec<Action> {
    let mut actions = Vec::<Action>::new();
    for checked in results {
        for mark in checked.marks_on(file, &lines) {
            let is_known = actions.iter().any(|action| action.settles.1 == mark.diagnostic);
            let Some((rule, finding)) = mark.finding.filter(|_| !is_known) else { continue };
            // With unsaved changes, the places of both are out of date.
            let accept = suppression(mark, rule).and_then(|patch| {
                Action::new(format!("Accept this {rule} with a comment"), mark, vec![patch], documents)
            });
            let Some(accept) = accept else { continue };
            actions.extend(checked.fix_for(finding).and_then(|fix| {
                let kind = if fix.safety == Safety::Safe { "Fix" } else { "Unsafe fix" };
                let mut action = Action::new(
                    format!("{kind}, proved by a rebuild: {}", fix.summary),
                    mark,
                    fix.patches,
                    documents,
                )?;
                action.shown.is_preferred = Some(fix.safety == Safety::Safe);
                Some(action)
            }));
            actions.push(accept);
        }
    }
    actions
}

fn suppression(mark: &Mark, rule: Rule) -> Option<Patch> {
    let before = Verbatim::decode(&std::fs::read(&mark.file).ok()?)?;
    let (plain, row) = (before.plain(), mark.diagnostic.range.start.line as usize);
    let mut lines: Vec<_> = plain.split_inclusive('\n').collect();
    let line = *lines.get(row)?;
    let comment = format!(
        "{}// warplock: ignore[{rule}] TODO: say why\n",
        &line[..line.len() - line.trim_start().len()]
    );
    lines.insert(row, &comment);
    Some(Patch { file: mark.file.clone(), after: before.rewritten(&lines.concat()), before })
}

impl Action {
    /// None if the editor shows another text than the one that `patches` are for.
    fn new(title: String, mark: &Mark, patches: Vec<Patch>, documents: &Documents) -> Option<Action> {
        if patches.iter().any(|patch| documents.shows(&patch.file, &patch.before.plain()) == Some(false)) {
            return None;
        }
        let at = |it: check::Position| Position::new(it.line - 1, it.column - 1);
        let changes = patches.iter().map(|patch| {
            let edits = patch
                .replacements()
                .into_iter()
                .map(|it| TextEdit::new(Range::new(at(it.start), at(it.end)), it.text));
            (documents.uri_of(&patch.file), edits.collect())
        });
        let shown = CodeAction {
            title,
            kind: Some(CodeActionKind::QUICKFIX),
            diagnostics: Some(vec![mark.diagnostic.clone()]),
            edit: Some(WorkspaceEdit::new(changes.collect())),
            ..CodeAction::default()
        };
        Some(Action { shown, settles: (mark.file.clone(), mark.diagnostic.clone()), patches })
    }

    pub fn is_applied(&self, documents: &Documents) -> bool {
        self.patches.iter().all(|patch| documents.shows(&patch.file, &patch.after.plain()) == Some(true))
    }
}
