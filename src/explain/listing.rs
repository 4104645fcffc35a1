//! The instructions of a kernel with their glosses, source lines and parts in the story.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::account::{Line, Listing, Note, Quote};
use super::gloss::gloss;
use super::graph::Graph;
use super::waits::Watched;
use crate::check::library::Libraries;
use crate::input::{OWN_LINES, demangle, paths, text};
use crate::ir::{Instruction, Op, SourceLine};
use crate::rules::Role;

/// Source lines shown on each side of one that has code.
const CONTEXT: u32 = 4;
/// Of a longer loop, an excerpt leaves out the arithmetic.
const SHORT_LOOP: usize = 16;

const SHORT_GAP: usize = 5;

/// The user's source, as far as a kernel's code came from it.
pub struct Quotes {
    pub lines: Vec<Quote>,
    /// By the compiler's name for the file.
    positions: FxHashMap<SourceLine, usize>,
}

impl Quotes {
    /// `more` is lines of which no code is left. The lines of PTX that was assembled are those of `input`.
    pub fn new<'a>(graph: &'a Graph, more: impl Iterator<Item = &'a SourceLine>, input: &Path) -> Quotes {
        let mut wanted = BTreeMap::<&Arc<str>, BTreeSet<u32>>::new();
        let places = graph.rows.iter().flat_map(|row| row.head().source.as_deref().unwrap_or_default());
        places.chain(more).for_each(|place| _ = wanted.entry(&place.file).or_default().insert(place.line));
        // The code of a library is told on the lines that call it, unless the kernel itself is the library's.
        let libraries = Libraries::around(input);
        let first = graph.rows.iter().find_map(|row| row.head().source.as_ref()?.last());
        let is_own_kernel = first.is_some_and(|place| !libraries.hold(Path::new(&*place.file)));
        let mut by_path = BTreeMap::<Arc<str>, Vec<_>>::new();
        for (file, lines) in wanted {
            let path = if &**file == OWN_LINES { input } else { Path::new(&**file) };
            let is_foreign = if is_own_kernel { libraries.hold(path) } else { paths::is_system_header(path) };
            if !is_foreign && paths::on_disk(path).is_file() {
                by_path.entry(paths::shown(path).into()).or_default().push((file, lines));
            }
        }
        let mut quotes = Quotes { lines: Vec::new(), positions: FxHashMap::default() };
        for (shown, spellings) in by_path {
            let content = text::read(Path::new(&*shown)).unwrap_or_default();
            for (text, line) in content.lines().zip(1u32..) {
                let near = line.saturating_sub(CONTEXT).max(1)..=line + CONTEXT;
                if spellings.iter().any(|(_, lines)| lines.range(near.clone()).next().is_some()) {
                    let names = spellings.iter().map(|(file, _)| SourceLine { file: Arc::clone(file), line });
                    quotes.positions.extend(names.map(|name| (name, quotes.lines.len())));
                    let place = SourceLine { file: shown.clone(), line };
                    quotes.lines.push(Quote { place, text: text.replace('\t', "    ") });
                }
            }
        }
        quotes
    }

    /// Those of `places` that are the user's own.
    pub fn of<'a>(&self, places: impl IntoIterator<Item = &'a SourceLine>) -> Vec<usize> {
        let mut found: Vec<_> =
            places.into_iter().filter_map(|place| self.positions.get(place).copied()).collect();
        found.dedup();
        found
    }

    /// The lines of an instruction and then of the calls that led to it.
    pub fn through<'a>(&self, instructions: impl Iterator<Item = &'a Instruction>) -> Vec<usize> {
        self.of(instructions.filter_map(|instruction| instruction.source.as_deref()).flatten())
    }
}

impl Listing {
    pub(super) fn new(graph: &Graph, quotes: &Quotes) -> Listing {
        let mut names = FxHashMap::default();
        let lines = graph.rows.iter().map(|&row| Line {
            function: names.entry(&row.function.name).or_insert_with(|| demangle(&row.function.name)).clone(),
            address: row.head().address,
            text: row.head().text.to_string(),
            gloss: gloss(row),
            source: quotes.through([row.head()].into_iter()),
            notes: Vec::new(),
            matters: false,
            difference: None,
        });
        Listing {
            lines: lines.collect(),
            blocks: graph.blocks.clone(),
            edges: graph.edges.clone(),
            source: quotes.lines.clone(),
        }
    }

    /// The first note of each role stays. `source` is the whole way there, which a called function lacks.
    pub(super) fn note(&mut self, row: usize, role: Role, text: &str, source: Vec<usize>) {
        let own = self.lines[row].source.clone();
        if self.lines[row].notes.is_empty() && source.len() > own.len() {
            let alike = self
                .lines
                .iter_mut()
                .enumerate()
                .filter(|(other, it)| *other == row || !own.is_empty() && it.source == own);
            alike.for_each(|(_, line)| line.source = source.clone());
        }
        let line = &mut self.lines[row];
        let is_like = |note: &Note| note.role == role || note.role == Role::Wait && role == Role::Acquire;
        if !line.notes.iter().any(is_like) {
            line.notes.push(Note { role, text: text.to_owned() });
        }
        line.matters = true;
    }

    /// Adds to the noted rows their loops, what leads up to them, and where lanes are told to meet.
    pub(super) fn widen_excerpt(&mut self, graph: &Graph, waits: &[Watched]) {
        let noted: BTreeSet<usize> = (0..self.lines.len()).filter(|&row| self.lines[row].matters).collect();
        let op = |row: usize| &graph.rows[row].main().op;
        let mut rows = BTreeSet::new();
        for wait in waits.iter().filter(|wait| !wait.body.is_disjoint(&noted)) {
            let is_telling = |row: usize| match op(row) {
                Op::Compute(assignments) => wait.body.len() <= SHORT_LOOP && !assignments.is_empty(),
                Op::PopToken(_) | Op::ConvergenceWait(_) | Op::WarpSync { .. } | Op::Collective { .. } => {
                    true
                }
                _ => wait.body.len() <= SHORT_LOOP,
            };
            rows.extend(wait.body.iter().copied().filter(|&row| is_telling(row)));
        }
        for (&from, &to) in noted.iter().zip(noted.iter().skip(1)) {
            let meets = |&row: &usize| {
                matches!(op(row), Op::PopToken(_) | Op::ConvergenceWait(_) | Op::Barrier { .. })
            };
            rows.extend(
                (from..to).filter(|row| to - from <= SHORT_GAP || to - from <= 4 * SHORT_LOOP && meets(row)),
            );
        }
        let opens = |row: &usize| matches!(op(*row), Op::PushToken { .. } | Op::ConvergenceSetup(_));
        let openings = noted.iter().filter_map(|&row| (row.saturating_sub(SHORT_LOOP)..row).rfind(opens));
        rows.extend(openings.collect::<Vec<_>>());
        // Under -G the toolkit's own functions are called, and what they do inside is of no interest.
        let is_own = |row: usize| self.lines[0].source.is_empty() || !self.lines[row].source.is_empty();
        rows.retain(|&row| is_own(row) && *op(row) != Op::Compute(Vec::new()));
        rows.into_iter().for_each(|row| self.lines[row].matters = true);
    }

    /// Some rows by their lines, or by their addresses where there is no source.
    pub fn extent(&self, rows: Range<usize>) -> String {
        let lines = &self.lines[rows];
        // Rows of several functions are told by the lines that call them.
        let depth = lines.iter().map(|line| line.source.len()).filter(|&depth| depth > 0).min().unwrap_or(1);
        let quotes = lines.iter().filter_map(|line| line.source.iter().nth_back(depth - 1));
        let numbers: BTreeSet<_> = quotes.map(|&quote| self.source[quote].place.line).collect();
        match (numbers.first().zip(numbers.last()), lines) {
            (Some((first, last)), _) if first == last => format!("line {first}"),
            (Some((first, last)), _) => format!("lines {first} to {last}"),
            (None, [first, .., last]) => format!("{:04x} to {:04x}", first.address, last.address),
            (None, _) => lines.iter().map(|line| format!("{:04x}", line.address)).collect(),
        }
    }

    /// A row by its line if it has one, and its address.
    pub fn place(&self, row: usize) -> String {
        self.place_through(row, &self.lines[row].source)
    }

    /// The same, for lanes that came to it by these lines.
    pub fn place_through(&self, row: usize, source: &[usize]) -> String {
        let line = &self.lines[row];
        let number = |quote: usize| self.source[quote].place.line;
        match *source {
            [] => format!("{:04x}", line.address),
            [own] => format!("line {} ({:04x})", number(own), line.address),
            [own, .., caller] => {
                format!("line {}, from line {} ({:04x})", number(own), number(caller), line.address)
            }
        }
    }
}
