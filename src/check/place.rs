//! Moves labels from wherever the compiler says an instruction came from to lines that the user wrote.

use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::input::paths;
use crate::ir::SourceLine;
use crate::rules::Finding;

/// Drops the lines of system headers, unless a label has no others, and gives files their shown names.
pub fn in_source(finding: &mut Finding) {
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
pub fn in_assembly(finding: &mut Finding, file: &Path) {
    let file: Arc<str> = paths::shown(file).into();
    for label in &mut finding.labels {
        label.source = vec![SourceLine { file: file.clone(), line: label.text_line }];
    }
}
