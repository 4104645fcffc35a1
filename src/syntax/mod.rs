//! The user's source as a syntax tree, and the rewritings that the rules propose on it.
//!
//! Nothing here has to be right: a proposal counts only once it is built and proved.

mod ballot;
mod declaration;
mod layout;
mod lift;
mod node;
mod recount;
mod turns;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use regex::Regex;
use tree_sitter::{Parser, Tree};

use crate::ir::SourceLine;
pub use ballot::with_voted_masks;
pub use layout::{insert_after, insert_before, replace};
pub use lift::with_barrier_lifted;
pub use node::{Kind, Node};
pub use recount::recounted;
pub use turns::taken_in_turns;

/// One file, with `\n` ending every line.
pub struct Source {
    pub file: Arc<str>,
    pub text: String,
    tree: Tree,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edit {
    pub file: Arc<str>,
    pub range: Range<usize>,
    pub text: String,
}

/// The files that may be edited for a finding.
#[derive(Default)]
pub struct Sources {
    files: BTreeMap<Arc<str>, Source>,
    /// Those that stand for statements or calls.
    macros: BTreeSet<String>,
    /// Made up for the proposal at hand.
    names: RefCell<BTreeSet<String>>,
}

/// One line in the chain of calls that leads to an instruction.
#[derive(Clone, Copy)]
pub struct Frame<'s> {
    source: &'s Source,
    pub line: u32,
    /// The function that holds the next line inwards.
    pub callee: Option<Node<'s>>,
}

impl Source {
    pub fn parse(file: Arc<str>, text: String) -> Source {
        let mut parser = Parser::new();
        parser.set_language(&tree_sitter_cuda::LANGUAGE.into()).expect("the grammar fits its library");
        let tree = parser.parse(&text, None).expect("nothing limits the parser");
        Source { file, text, tree }
    }

    pub fn root(&self) -> Node<'_> {
        Node::new(self, self.tree.root_node())
    }

    /// The text in `range` with the edits of this file made, unless they overlap.
    pub fn edited(&self, range: Range<usize>, edits: &[Edit]) -> Option<String> {
        let mut edits: Vec<_> = edits.iter().filter(|edit| edit.file == self.file).collect();
        edits.sort_by_key(|edit| (edit.range.start, edit.range.end));
        let (mut text, mut done) = (String::new(), range.start);
        for edit in edits {
            text.extend([self.text.get(done..edit.range.start)?, &edit.text]);
            done = edit.range.end;
        }
        Some(text + self.text.get(done..range.end)?)
    }

    /// Whether `later` has every comment of this, and every raw string to the letter.
    pub fn is_kept_in(&self, later: &Source) -> bool {
        let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
        let later_words = words(&later.text);
        self.root().descendants().all(|node| match node.kind() {
            Kind::Comment => later_words.contains(&words(node.text())),
            Kind::RawString => later.text.contains(node.text()),
            _ => true,
        })
    }
}

impl Sources {
    pub fn add(&mut self, source: Source) {
        self.files.insert(source.file.clone(), source);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Source> {
        self.files.values()
    }

    /// Notes the macros of a file that the sources may use.
    pub fn learn_macros(&mut self, text: &str) {
        static DEFINITION: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?m)^[ \t]*#[ \t]*define[ \t]+(\w+)(?:\([^)]*\))?((?:.*\\\n)*.*)").expect("valid")
        });
        static CODE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[;{]|\w\s*\(").expect("valid"));
        for (_, [name, body]) in DEFINITION.captures_iter(text).map(|found| found.extract()) {
            let body = body.split("//").next().unwrap_or_default().replace("sizeof", "");
            if CODE.is_match(&body) && !body.contains("__attribute__") {
                self.macros.insert(name.to_owned());
            }
        }
    }

    /// Whether the code at one of these lines may come from a macro.
    pub fn has_macro_at(&self, chain: &[SourceLine]) -> bool {
        let line = |frame: &Frame<'_>| {
            let text = frame.source.text.lines().nth(frame.line as usize - 1).unwrap_or_default();
            words(text.split("//").next().unwrap_or_default()).any(|word| self.macros.contains(word))
        };
        self.frames(chain).iter().any(line)
    }

    /// Those of the lines that may be edited, innermost first.
    pub fn frames(&self, chain: &[SourceLine]) -> Vec<Frame<'_>> {
        let mut callee = None;
        let frame = |place: &SourceLine| {
            let (source, line) = (self.files.get(&place.file).filter(|_| place.line > 0), place.line);
            let inner = std::mem::replace(&mut callee, source.and_then(|it| function_at(it, line)));
            Some(Frame { source: source?, line, callee: inner })
        };
        chain.iter().filter_map(frame).collect()
    }

    /// Starts a proposal, whose names need differ only from each other and from the user's.
    fn forget_names(&self) {
        self.names.take();
    }

    /// `wish`, with a number if the function around `place` has that word already.
    pub fn fresh_name(&self, wish: &str, place: Node) -> String {
        let scope = place.function().unwrap_or(place);
        let is_taken =
            |name: &str| scope.descendants().any(|node| node.text() == name) || self.macros.contains(name);
        let is_free = |name: &String| !is_taken(name) && self.names.borrow_mut().insert(name.clone());
        let mut names = [wish.to_owned()].into_iter().chain((2..).map(|number| format!("{wish}{number}")));
        names.find(is_free).expect("there is no end of numbers")
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_')
}

fn function_at(source: &Source, line: u32) -> Option<Node<'_>> {
    source.root().on_line(line).into_iter().rfind(|node| node.kind() == Kind::Function)
}

impl<'s> Frame<'s> {
    /// All nodes that reach over the line, outer ones first.
    pub fn nodes(self) -> Vec<Node<'s>> {
        self.source.root().on_line(self.line)
    }

    pub fn function(self) -> Option<Node<'s>> {
        function_at(self.source, self.line)
    }

    /// What on the line may be meant, in order: the calls of the callee, or else those of a function
    /// that `is_operation`, or else the statements, or else the block that ends there.
    pub fn spots(self, is_operation: impl Fn(&str) -> bool) -> Vec<Node<'s>> {
        let (nodes, callee) = (self.nodes(), self.callee.and_then(Node::declared_name));
        let is_statement = |node: Node| node.is_statement() && node.kind() != Kind::Block;
        let tests: [&dyn Fn(Node) -> bool; 5] = [
            &|node| callee.is_some() && node.callee() == callee,
            &|node| node.callee().is_some_and(&is_operation),
            &|node| is_statement(node) && node.lines().start() == &self.line,
            &|node| is_statement(node) && !node.body().is_some_and(|body| body.surrounds(self.line)),
            &|node| node.kind() == Kind::Block && node.lines().end() == &self.line,
        ];
        let passing =
            |test: &dyn Fn(Node) -> bool| Vec::from_iter(nodes.iter().copied().filter(|&it| test(it)));
        tests.into_iter().map(passing).find(|spots| !spots.is_empty()).unwrap_or_default()
    }
}

pub fn is_atomic(callee: &str) -> bool {
    callee.starts_with("atomic") || callee.contains("exchange") || callee.starts_with("fetch_")
}

/// The statement of `acquire` and that of `release` in the innermost block that has both, as two of its
/// statements, for each function that both are reached from.
pub fn sections<'s>(acquire: &[Frame<'s>], release: &[Frame<'s>]) -> Vec<[Node<'s>; 2]> {
    let section = |frame: &Frame<'s>| {
        let other = release.iter().find(|other| other.function() == frame.function())?;
        let (start, end) = (*frame.spots(is_atomic).first()?, *other.spots(is_atomic).last()?);
        start.statements().find_map(|first| {
            let last = first.siblings().into_iter().find(|it| it.contains(end))?;
            Some([first, last])
        })
    };
    acquire.iter().filter_map(section).collect()
}
