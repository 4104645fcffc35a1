//! Moves labels from wherever the compiler says an instruction came from to lines that the user wrote.

use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::input::{Content, Input, OWN_LINES, paths};
use crate::ir::SourceLine;
use crate::rules::Finding;

/// Returns whether the labels now point at assembly, which is the text of `input`, and not at source.
pub fn locate(finding: &mut Finding, input: &Input, has_cubin: bool) -> bool {
    let is_ptx = matches!(input.content, Content::Ptx(_));
    let mut has_own_lines = false;
    for label in &mut finding.labels {
        if let Some(own) = label.source.first().filter(|place| &*place.file == OWN_LINES) {
            (label.text_line, has_own_lines) = (own.line, true);
            label.source.clear();
        }
    }
    in_source(finding);
    let has_source = finding.labels[0].source.first().is_some_and(|place| Path::new(&*place.file).is_file());
    let is_in_assembly = matches!(input.content, Content::Listing(_))
        || is_ptx && (has_own_lines || !has_cubin && !has_source);
    if is_in_assembly {
        in_assembly(finding, &input.path);
    }
    is_in_assembly
}

/// Drops the lines of system headers, unless a label has no others, and gives files their shown names.
fn in_source(finding: &mut Finding) {
    let mut files: FxHashMap<Arc<str>, (bool, Arc<str>)> = FxHashMap::default();
    for label in &mut finding.labels {
        let mut outermost = None;
        let mut own = Vec::new();
        for SourceLine { file, line } in label.source.drain(..).filter(|frame| frame.line != 0) {
            let (is_system, file) = files.entry(file).or_insert_with_key(|file| {
                let path = Path::new(&**file);
                (paths::is_system_header(path), paths::shown(path).into())
            });
            let frame = SourceLine { file: file.clone(), line };
            if *is_system { outermost = Some(frame) } else { own.push(frame) }
        }
        own.dedup();
        label.source = if own.is_empty() { outermost.into_iter().collect() } else { own };
    }
}

/// Points each label at its instruction's own line in `file`.
fn in_assembly(finding: &mut Finding, file: &Path) {
    let file: Arc<str> = paths::shown(file).into();
    for label in &mut finding.labels {
        label.source = vec![SourceLine { file: file.clone(), line: label.text_line }];
    }
}
