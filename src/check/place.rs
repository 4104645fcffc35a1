//! Moves labels from wherever the compiler says an instruction came from to lines that the user wrote.

use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::input::{Content, Input, OWN_LINES, paths};
use crate::ir::SourceLine;
use crate::rules::{Finding, KernelVerdict};

/// Returns whether the labels now point at assembly, which is the text of `input`, and not at source.
pub fn locate(finding: &mut Finding, input: &Input, has_cubin: bool) -> bool {
    let places = finding.labels.iter_mut().map(|label| (&mut label.text_line, &mut label.source));
    relocate(places.collect(), input, has_cubin)
}

pub fn locate_sites(kernel: &mut KernelVerdict, input: &Input, has_cubin: bool) {
    let read = kernel.sites.iter_mut().filter(|site| site.text_line != 0);
    relocate(read.map(|site| (&mut site.text_line, &mut site.source)).collect(), input, has_cubin);
}

/// An instruction's line in the parsed text, and its source lines.
type Place<'a> = (&'a mut u32, &'a mut Vec<SourceLine>);

fn relocate(mut places: Vec<Place>, input: &Input, has_cubin: bool) -> bool {
    let is_ptx = matches!(input.content, Content::Ptx(_));
    let mut has_own_lines = false;
    for (text_line, source) in &mut places {
        if let Some(own) = source.first().filter(|place| &*place.file == OWN_LINES) {
            (**text_line, has_own_lines) = (own.line, true);
            source.clear();
        }
    }
    in_source(&mut places);
    let has_source = || {
        places
            .first()
            .and_then(|place| place.1.first())
            .is_some_and(|place| Path::new(&*place.file).is_file())
    };
    let is_in_assembly = matches!(input.content, Content::Listing(_))
        || is_ptx && (has_own_lines || !has_cubin && !has_source());
    if is_in_assembly {
        let file: Arc<str> = paths::shown(&input.path).into();
        for (text_line, source) in places {
            *source = vec![SourceLine { file: file.clone(), line: *text_line }];
        }
    }
    is_in_assembly
}

/// Drops the lines of system headers, unless a label has no others, and gives files their shown names.
fn in_source(places: &mut [Place]) {
    let mut files: FxHashMap<Arc<str>, (bool, Arc<str>)> = FxHashMap::default();
    for (_, source) in places {
        let mut outermost = None;
        let mut own = Vec::new();
        for SourceLine { file, line } in source.drain(..).filter(|frame| frame.line != 0) {
            let (is_system, file) = files.entry(file).or_insert_with_key(|file| {
                let path = Path::new(&**file);
                (paths::is_system_header(path), paths::shown(path).into())
            });
            let frame = SourceLine { file: file.clone(), line };
            if *is_system { outermost = Some(frame) } else { own.push(frame) }
        }
        own.dedup();
        **source = if own.is_empty() { outermost.into_iter().collect() } else { own };
    }
}
