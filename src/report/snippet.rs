//! The labelled source lines of a finding, which may lie in several files, as miette takes them.

use std::collections::BTreeMap;
use std::path::Path;

use miette::{LabeledSpan, MietteError, MietteSpanContents, SourceCode, SourceSpan, SpanContents};

use super::{name_of, printable};
use crate::input::text;
use crate::ir::SourceLine;
use crate::rules::Finding;

/// The files laid end to end, since a miette diagnostic has only one source.
#[derive(Debug, Default)]
pub struct Files(Vec<File>);

#[derive(Debug)]
struct File {
    name: String,
    text: String,
    start: usize,
}

/// One label for each line that can still be read.
pub fn label(finding: &Finding) -> (Files, Vec<LabeledSpan>) {
    let mut files = Files::default();
    let place = finding.labels[0].source.first();
    // The file of the finding comes first.
    place.and_then(|place| files.span(place));
    let spans = captions(finding).into_iter().filter_map(|(line, caption)| {
        let make =
            if Some(line) == place { LabeledSpan::new_primary_with_span } else { LabeledSpan::new_with_span };
        Some(make(Some(caption.join("\n")), files.span(line)?))
    });
    let spans = spans.collect();
    (files, spans)
}

/// What to say under each line: what happens there, and what a call there leads to. The numbers
/// give the order of the story, which need not be that of the lines.
fn captions(finding: &Finding) -> BTreeMap<&SourceLine, Vec<String>> {
    let mut captions: BTreeMap<_, Vec<_>> = BTreeMap::new();
    let mut calls: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (label, step) in finding.labels.iter().zip(1..) {
        let Some((line, callers)) = label.source.split_first() else { continue };
        let role = format!("({step}) {}", name_of(label.role));
        captions.entry(line).or_default().push(format!("{role}: {}", label.message));
        callers.iter().for_each(|caller| calls.entry(caller).or_default().push(role.clone()));
    }
    for (line, roles) in calls {
        captions.entry(line).or_default().insert(0, format!("this call leads to {}", roles.join(", ")));
    }
    captions
}

impl Files {
    /// The code on a line, without its indentation and comment.
    fn span(&mut self, place: &SourceLine) -> Option<SourceSpan> {
        if !self.0.iter().any(|file| file.name == *place.file) {
            let text = printable(&text::read(Path::new(&*place.file)).ok()?.replace('\x0c', " "));
            let start = self.0.last().map_or(0, |last| last.start + last.text.len() + 1);
            self.0.push(File { name: place.file.to_string(), text, start });
        }
        let file = self.0.iter().find(|file| file.name == *place.file)?;
        let mut lines = file.text.split_inclusive('\n');
        let before: usize = lines.by_ref().take((place.line as usize).checked_sub(1)?).map(str::len).sum();
        let line = lines.next()?;
        let indentation = line.len() - line.trim_start_matches([' ', '\t']).len();
        let code = line[indentation..].split(" //").next()?.split(" /* 0x").next()?.trim_end();
        Some((file.start + before + indentation, code.len()).into())
    }
}

impl SourceCode for Files {
    /// Refuses a span across two files, which makes miette draw them apart.
    fn read_span<'a>(
        &'a self,
        span: &SourceSpan,
        lines_before: usize,
        lines_after: usize,
    ) -> Result<Box<dyn SpanContents<'a> + 'a>, MietteError> {
        let file = self.0.iter().rfind(|file| file.start <= span.offset()).ok_or(MietteError::OutOfBounds)?;
        let local = SourceSpan::from((span.offset() - file.start, span.len()));
        if local.offset() + local.len() > file.text.len() {
            return Err(MietteError::OutOfBounds);
        }
        let read = file.text.read_span(&local, lines_before, lines_after)?;
        let span = (read.span().offset() + file.start, read.span().len()).into();
        let name = printable(&file.name);
        Ok(Box::new(MietteSpanContents::new_named(
            name,
            read.data(),
            span,
            read.line(),
            read.column(),
            read.line_count(),
        )))
    }
}
