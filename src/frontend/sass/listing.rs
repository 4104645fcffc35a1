//! Cuts a listing into images, functions and statements, and passes over the prose around them.

use std::sync::{Arc, LazyLock, OnceLock};

use regex::Regex;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::lower;
use crate::frontend::line_table;
use crate::ir::{Arch, FunctionKind, Meaning, SourceLine, Target};

/// The code for one target, cut into functions but not yet read.
#[derive(Default)]
pub struct Image<'a> {
    pub target: Option<Target>,
    pub(super) functions: Vec<FunctionText<'a>>,
    pub(super) problems: Vec<String>,
}

#[derive(Default)]
pub struct FunctionText<'a> {
    pub name: Option<&'a str>,
    /// Only nvdisasm states it.
    pub kind: Option<FunctionKind>,
    /// Whether the addresses were printed; otherwise they are made up.
    pub addressed: bool,
    pub statements: Vec<Statement<'a>>,
    /// The position in `statements` that each label stands before.
    pub labels: FxHashMap<&'a str, usize>,
    /// The label with which nvdisasm promises to end the function.
    pub end_label: Option<&'a str>,
}

pub struct Statement<'a> {
    pub address: u32,
    pub text: &'a str,
    pub line: u32,
    pub source: Option<Arc<[SourceLine]>>,
    /// Shared by statements with the same text.
    pub lowered: Option<&'a Lowered>,
}

/// What a statement means, once it is known to mean that anywhere.
pub type Lowered = OnceLock<SmallVec<[Arc<Meaning>; 1]>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// Each instruction follows its `/*address*/`.
    Addressed,
    /// Labels and instructions only, as Compiler Explorer shows them.
    Bare,
}

/// How the instructions in `text` are written, if it has any.
pub fn layout(text: &str) -> Option<Layout> {
    let mut bare = 0;
    for line in lines(text) {
        match addressed(line) {
            Some((_, body)) if lower::is_opcode(mnemonic(body)) => return Some(Layout::Addressed),
            None if is_bare_instruction(line) && lower::is_opcode(mnemonic(line)) && line.contains(" R") => {
                bare += 1
            }
            _ => {}
        }
    }
    (bare >= 3).then_some(Layout::Bare)
}

pub fn split(text: &str) -> Vec<Image<'_>> {
    let mut reader = Reader { bare: layout(text) == Some(Layout::Bare), ..Reader::default() };
    for (line, number) in lines(text).zip(1..) {
        reader.read(line, number);
    }
    let target = reader.image.target;
    reader.end_image();
    if reader.images.is_empty() {
        // An image may hold data alone, but then it has a header.
        let problems = target.is_none().then(|| "the text holds no SASS instructions".to_owned());
        reader.images.push(Image { target, functions: Vec::new(), problems: problems.into_iter().collect() });
    }
    reader.images
}

/// Lines without their indentation, and without the marks of a quoted reply.
fn lines(text: &str) -> impl Iterator<Item = &str> {
    let separator = if text.contains('\n') { b'\n' } else { b'\r' };
    let is_margin = |letter: char| letter.is_whitespace() || matches!(letter, '>' | '\u{feff}');
    let mut start = 0;
    memchr::memchr_iter(separator, text.as_bytes()).chain([text.len()]).map(move |end| {
        let line = &text[std::mem::replace(&mut start, end + 1)..end];
        // Most of a listing is spaces, and bytes are skipped much faster than letters.
        line.trim_ascii_start().trim_start_matches(is_margin).trim_end()
    })
}

/// The address and the instruction of a line such as `/*0010*/ EXIT ; /* encoding */`.
fn addressed(line: &str) -> Option<(u32, &str)> {
    let (digits, mut rest) = line.strip_prefix("/*")?.split_once(['*'])?;
    let address = u32::from_str_radix(digits.trim(), 16).ok().filter(|_| digits.len() >= 4)?;
    rest = rest.strip_prefix('/')?.trim_ascii_start().trim_start();
    // Before CUDA 5.5 the encoding came first.
    if let Some(encoded) = rest.strip_prefix("/*") {
        rest = encoded.split_once("*/").map_or("", |(_, rest)| rest);
    }
    Some((address, instruction(rest)))
}

/// Drops what follows an instruction, and the braces of a dual-issue pair.
fn instruction(text: &str) -> &str {
    let end = memchr::memchr2(b';', b'/', text.as_bytes()).unwrap_or(text.len());
    let text = text[..end].trim().trim_start_matches('{');
    if text.ends_with('}') && !text.contains('{') { text.trim_end_matches('}') } else { text }.trim()
}

fn mnemonic(text: &str) -> &str {
    let word = text.split_whitespace().find(|word| !word.starts_with(['@', '{'])).unwrap_or("");
    word.split(['.', ';']).next().unwrap_or("")
}

fn is_bare_instruction(line: &str) -> bool {
    let name = mnemonic(line);
    let is_capitals =
        name.len() > 1 && name.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
    is_capitals
        && !line.ends_with(':')
        && (lower::is_opcode(name) || line.ends_with(';') || line.contains(", "))
}

static TARGET: LazyLock<Regex> = pattern!(r"^(code\s+for|arch\s*=|\.target)\s*sm_(\d+[af]?)\b");
static REAL_FLAG: LazyLock<Regex> = pattern!(r"EF_CUDA_SM(\d+)");
static VIRTUAL_FLAG: LazyLock<Regex> = pattern!(r"_SM\(EF_CUDA_SM(\d+)");
static FUNCTION: LazyLock<Regex> = pattern!(r"^Function\s*:\s*(\S.*)");
static SECTION: LazyLock<Regex> = pattern!(r"^\.section\s+(\.text\.)?([^,\s]+)");
static RENAMED: LazyLock<Regex> = pattern!(r"^\.map_symbolname\s+([^.\s]\S*)");
static SIZE: LazyLock<Regex> = pattern!(r"^\.size\s.*\((\.L\w+)");

macro_rules! pattern {
    ($pattern:literal) => {
        LazyLock::new(|| Regex::new(concat!("(?i)", $pattern)).expect("the pattern is valid"))
    };
}
use pattern;

#[derive(Default)]
struct Reader<'a> {
    bare: bool,
    images: Vec<Image<'a>>,
    image: Image<'a>,
    function: FunctionText<'a>,
    /// Inside a data section or embedded PTX.
    skipping: bool,
    files: FxHashMap<&'a str, Arc<str>>,
    /// The source lines read since the last instruction.
    chain: Vec<SourceLine>,
    source: Option<Arc<[SourceLine]>>,
}

impl<'a> Reader<'a> {
    fn read(&mut self, line: &'a str, number: u32) {
        if line.starts_with("/*") {
            match addressed(line) {
                Some((_, body)) if self.skipping || body.is_empty() || body.starts_with('.') => {}
                Some((address, body)) => self.statement(address, body, number),
                None => {}
            }
        } else if let Some(places) = line.strip_prefix("//##") {
            self.source_lines(places);
        } else if let Some(label) = line.strip_suffix(':').filter(|label| self.bare || !label.contains(' ')) {
            self.label(label);
        } else if self.bare && is_bare_instruction(line) {
            self.statement(16 * self.function.statements.len() as u32, instruction(line), number);
        } else if !line.is_empty() {
            self.header(line);
        }
    }

    fn statement(&mut self, address: u32, text: &'a str, line: u32) {
        if self.function.statements.last().is_some_and(|last| last.address >= address) {
            self.end_function();
        }
        if !self.chain.is_empty() {
            self.source = Some(self.chain.drain(..).collect());
        }
        self.function.addressed = !self.bare;
        self.function.statements.push(Statement {
            address,
            text,
            line,
            source: self.source.clone(),
            lowered: None,
        });
    }

    fn label(&mut self, label: &'a str) {
        if self.skipping {
            return;
        }
        if self.bare && !label.starts_with(['.', '$']) && self.function.name != Some(label) {
            // Prose can end in a colon too, so a name counts only once code follows it.
            self.function.name = self.function.name.filter(|_| !self.function.statements.is_empty());
            self.end_function();
            self.function.name = Some(label);
        }
        self.function.labels.insert(label, self.function.statements.len());
    }

    /// Reads `File "a.cu", line 7 inlined at "b.cu", line 9`.
    fn source_lines(&mut self, places: &'a str) {
        let mut parts = places.split('"').skip(1);
        let mut is_first = true;
        while let (Some(file), Some(after)) = (parts.next(), parts.next()) {
            let Some(line) = after.split_whitespace().find_map(|word| word.parse().ok()) else { continue };
            let file = self.files.entry(file).or_insert_with(|| line_table::unescape(file).into()).clone();
            let place = SourceLine { file, line: line_table::untagged(line) };
            // Each line of a chain starts where the one before ended.
            if std::mem::take(&mut is_first) {
                if self.chain.last() == Some(&place) {
                    continue;
                }
                self.chain.clear();
            }
            self.chain.push(place);
        }
    }

    fn header(&mut self, line: &'a str) {
        let group = |found: &regex::Captures<'a>, index| found.get(index).map_or("", |group| group.as_str());
        let starts =
            |word: &str| line.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
        if let Some(found) = TARGET.captures(line) {
            self.end_image();
            self.image.target = Arch::parse(&group(&found, 2).to_ascii_lowercase()).map(Target::from);
        } else if starts(".headerflags") {
            self.header_flags(line);
        } else if let Some(found) = FUNCTION.captures(line) {
            self.end_function();
            self.function.name = Some(group(&found, 1));
        } else if let Some(found) = SECTION.captures(line) {
            self.end_function();
            self.skipping = found.get(1).is_none();
            if !self.skipping {
                self.function.name = Some(group(&found, 2));
            }
        } else if let Some(found) = SIZE.captures(line).filter(|_| !self.skipping) {
            self.function.end_label.get_or_insert(group(&found, 1));
            self.function.kind.get_or_insert(FunctionKind::Device);
        } else if let Some(found) = RENAMED.captures(line).filter(|_| !self.skipping) {
            // Namesakes are numbered, and a function's section gets another number than calls use.
            if self.function.statements.is_empty() {
                self.function.name = Some(group(&found, 1));
            }
        } else if starts(".other") && line.to_ascii_uppercase().contains("STO_CUDA_ENTRY") && !self.skipping {
            self.function.kind = Some(FunctionKind::Kernel);
        } else if starts("Fatbin ") {
            self.end_image();
        }
    }

    fn header_flags(&mut self, line: &str) {
        let arch = |pattern: &Regex| Arch::parse(pattern.captures(line)?.get(1)?.as_str());
        let Some(mut real) = arch(&REAL_FLAG) else { return };
        // nvdisasm prints the flags once, at the top; cuobjdump under each function's name.
        if !self.function.statements.is_empty() || self.skipping {
            self.end_image();
        }
        real.suffix = line.contains("EF_CUDA_ACCELERATORS").then_some('a');
        let real = self.image.target.map_or(real, |target| target.real);
        let virtual_arch = arch(&VIRTUAL_FLAG).filter(|arch| arch.number != real.number).unwrap_or(real);
        self.image.target = Some(Target { real, virtual_arch });
    }

    fn end_function(&mut self) {
        let function = std::mem::take(&mut self.function);
        if !function.statements.is_empty() {
            self.image.functions.push(function);
        } else if let Some(name) = function.name.filter(|_| !self.bare) {
            self.image.problems.push(format!("the listing names `{name}` but holds none of its code"));
        }
        self.skipping = false;
        self.source = None;
    }

    fn end_image(&mut self) {
        self.end_function();
        let image = std::mem::take(&mut self.image);
        if !image.functions.is_empty() || !image.problems.is_empty() {
            self.images.push(image);
        }
    }
}
