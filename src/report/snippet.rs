//! The labelled source lines of a finding, which may lie in several files, as miette takes them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use miette::{LabeledSpan, MietteError, MietteSpanContents, SourceCode, SourceSpan, SpanContents};

use super::{name_of, printable};
use crate::input::text;
use crate::ir::SourceLine;
use crate::rules::Label;

/// The files laid end to end, since a miette diagnostic has only one source.
#[derive(Debug, Default)]
pub struct Files(Vec<File>);

#[derive(Debug)]
struct File {
    name: Arc<str>,
    text: Arc<Text>,
    start: usize,
}

/// The files read so far, since a long one may have thousands of findings.
#[derive(Default)]
pub struct Texts(BTreeMap<Arc<str>, Option<Arc<Text>>>);

#[derive(Debug)]
struct Text {
    content: String,
    line_starts: Vec<usize>,
}

impl Texts {
    fn get(&mut self, file: &Arc<str>) -> Option<Arc<Text>> {
        let read = || {
            let mut content = text::read(Path::new(&**file)).ok()?;
            // A listing can be long, and is plain ASCII.
            let is_plain = |byte| matches!(byte, b' '..=b'~' | b'\n' | b'\t');
            if !content.bytes().fold(true, |all, byte| all & is_plain(byte)) {
                content = printable(&content.replace('\x0c', " "));
            }
            let after_breaks = memchr::memchr_iter(b'\n', content.as_bytes()).map(|at| at + 1);
            Some(Arc::new(Text { line_starts: [0].into_iter().chain(after_breaks).collect(), content }))
        };
        self.0.entry(file.clone()).or_insert_with(read).clone()
    }

    /// The first column of the code on a line and the one after its last, in UTF-16 units from 1.
    pub fn columns(&mut self, place: &SourceLine) -> Option<(usize, usize)> {
        let text = self.get(&place.file)?;
        let code = text.code_on(place.line)?;
        let line_start = text.line_starts[place.line as usize - 1];
        let column = |offset: usize| text.content[line_start..offset].encode_utf16().count() + 1;
        Some((column(code.start), column(code.end)))
    }
}

impl Text {
    /// The bytes of a line, without its indentation and comment.
    fn code_on(&self, line: u32) -> Option<Range<usize>> {
        let before = *self.line_starts.get((line as usize).checked_sub(1)?)?;
        let line = self.content[before..].lines().next()?;
        let indentation = line.len() - line.trim_start_matches([' ', '\t']).len();
        let code = line[indentation..].split(" //").next()?.split(" /* 0x").next()?.trim_end();
        Some(before + indentation..before + indentation + code.len())
    }
}

/// One label for each line that can still be read.
pub fn label(labels: &[Label], texts: &mut Texts) -> (Files, Vec<LabeledSpan>) {
    let mut files = Files::default();
    let place = labels[0].source.first();
    // The file of the finding comes first.
    place.and_then(|place| files.span(place, texts));
    let spans = captions(labels).into_iter().filter_map(|(line, caption)| {
        let make =
            if Some(line) == place { LabeledSpan::new_primary_with_span } else { LabeledSpan::new_with_span };
        Some(make(Some(caption.join("\n")), files.span(line, texts)?))
    });
    let spans = spans.collect();
    (files, spans)
}

/// What to say under each line: what happens there, and what a call there leads to. The numbers
/// give the order of the story, which need not be that of the lines.
fn captions(labels: &[Label]) -> BTreeMap<&SourceLine, Vec<String>> {
    let mut captions: BTreeMap<_, Vec<_>> = BTreeMap::new();
    let mut calls: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (label, step) in labels.iter().zip(1..) {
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
    fn span(&mut self, place: &SourceLine, texts: &mut Texts) -> Option<SourceSpan> {
        if !self.0.iter().any(|file| file.name == place.file) {
            let start = self.0.last().map_or(0, |last| last.start + last.text.content.len() + 1);
            self.0.push(File { name: place.file.clone(), text: texts.get(&place.file)?, start });
        }
        let file = self.0.iter().find(|file| file.name == place.file)?;
        let code = file.text.code_on(place.line)?;
        Some((file.start + code.start, code.len()).into())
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
        let (Text { content, line_starts }, offset) = (&*file.text, span.offset() - file.start);
        if offset + span.len() > content.len() {
            return Err(MietteError::OutOfBounds);
        }
        // miette counts the lines of all that it is given, so it is given only what it may show.
        let skipped = line_starts.partition_point(|&start| start <= offset).saturating_sub(lines_before + 1);
        let from = line_starts[skipped];
        let read =
            content[from..].read_span(&(offset - from, span.len()).into(), lines_before, lines_after)?;
        let span = (file.start + from + read.span().offset(), read.span().len()).into();
        let name = printable(&file.name);
        Ok(Box::new(MietteSpanContents::new_named(
            name,
            read.data(),
            span,
            skipped + read.line(),
            read.column(),
            read.line_count(),
        )))
    }
}
