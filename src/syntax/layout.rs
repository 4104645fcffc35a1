//! Places new statements among the user's, with the user's indentation and braces.
//!
//! New code is written as if it stood at the left margin.

use std::ops::Range;

use super::{Edit, Kind, Node};

pub(super) struct Style<'s> {
    unit: &'s str,
    has_braces_on_own_line: bool,
}

/// The white space that starts the line of `node`.
fn indentation(node: Node<'_>) -> &str {
    let line = &node.source.text[line_start(node)..];
    &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
}

fn line_start(node: Node) -> usize {
    node.source.text[..node.range().start].rfind('\n').map_or(0, |end| end + 1)
}

fn starts_its_line(node: Node) -> bool {
    line_start(node) + indentation(node).len() == node.range().start
}

/// Directives at the margin stay there, and a continued line may be inside a string.
fn shifted(code: &str, shift: impl Fn(&str) -> String) -> String {
    let mut is_continued = false;
    let lines = code.split('\n').map(|line| {
        let stays = std::mem::replace(&mut is_continued, line.ends_with('\\')) || line.starts_with('#');
        if stays || line.is_empty() { line.to_owned() } else { shift(line) }
    });
    lines.collect::<Vec<_>>().join("\n")
}

fn indented(code: &str, by: &str) -> String {
    shifted(code, |line| format!("{by}{line}"))
}

impl<'s> Style<'s> {
    /// As in the function around `node`, or else in the file.
    pub fn around(node: Node<'s>) -> Style<'s> {
        let scopes = || node.function().into_iter().chain([node.source.root()]).flat_map(Node::descendants);
        let blocks = || scopes().filter(|it| it.kind() == Kind::Block && it.lines().count() > 1);
        let unit = blocks().find_map(|block| {
            let first = *block.children().first().filter(|&&first| starts_its_line(first))?;
            indentation(first).strip_prefix(indentation(block.parent()?)).filter(|unit| !unit.is_empty())
        });
        let is_controlled =
            |block: &Node| block.parent().is_some_and(|it| it.is_statement() && it.body().is_some());
        let has_braces_on_own_line = blocks().find(is_controlled).is_some_and(starts_its_line);
        Style { unit: unit.unwrap_or("    "), has_braces_on_own_line }
    }

    pub fn block(&self, header: &str, body: &str) -> String {
        let gap = if header.is_empty() {
            ""
        } else if self.has_braces_on_own_line {
            "\n"
        } else {
            " "
        };
        format!("{header}{gap}{{\n{}\n}}", indented(body, self.unit))
    }
}

/// From the pragmas before `first` to the comment that ends the line of `last`.
fn extent<'s>(first: Node<'s>, last: Node<'s>) -> (Node<'s>, Range<usize>) {
    let before = std::iter::successors(first.previous(), |node| node.previous());
    let start = before.take_while(|node| node.kind() == Kind::Pragma).last().unwrap_or(first);
    let is_remark = |next: &Node| next.kind() == Kind::Comment && next.lines().start() == last.lines().end();
    (start, start.range().start..last.next().filter(is_remark).unwrap_or(last).range().end)
}

/// The text in `range`, which has the statement `first`, with `edits` made and moved to the margin.
pub(super) fn quote_range(first: Node, range: Range<usize>, edits: &[Edit]) -> Option<String> {
    let text = first.source.edited(range, edits)?;
    Some(shifted(&text, |line| line.strip_prefix(indentation(first)).unwrap_or(line).to_owned()))
}

/// The same for some statements, with what belongs to them.
pub(super) fn quote(first: Node, last: Node, edits: &[Edit]) -> Option<String> {
    quote_range(first, extent(first, last).1, edits)
}

/// Where more statements can stand beside one.
struct Room {
    /// The braces or line ends that it needs for that.
    opening: Option<Edit>,
    closing: Option<Edit>,
    indentation: String,
    /// Otherwise it is one of several statements on a line.
    has_own_line: bool,
}

impl Room {
    fn around(first: Node, last: Node) -> Room {
        let (style, (start, range)) = (Style::around(first), extent(first, last));
        let holder = first.parent().filter(|it| !first.is_in_a_list() && it.kind() != Kind::Labelled);
        let Some(holder) = holder else {
            let has_own_line = starts_its_line(first);
            let is_first_on_line = first
                .siblings()
                .into_iter()
                .any(|it| starts_its_line(it) && line_start(it) == line_start(first));
            let deeper = if has_own_line || is_first_on_line { "" } else { style.unit };
            return Room {
                opening: None,
                closing: None,
                indentation: format!("{}{deeper}", indentation(first)),
                has_own_line,
            };
        };
        let outer = indentation(holder);
        let inner = format!("{outer}{}", style.unit);
        let previous = start.previous().unwrap_or(start);
        let gap = if style.has_braces_on_own_line || previous.kind() == Kind::Comment {
            format!("\n{outer}")
        } else {
            " ".to_owned()
        };
        Room {
            opening: Some(first.edit(previous.range().end..range.start, format!("{gap}{{\n{inner}"))),
            closing: Some(first.edit(range.end..range.end, format!("\n{outer}}}"))),
            indentation: inner,
            has_own_line: true,
        }
    }

    /// `code` for a place where a statement starts.
    fn fitted(&self, code: &str) -> String {
        indented(code, &self.indentation).trim_start().to_owned()
    }

    fn separator(&self, code: &str) -> String {
        if self.has_own_line || code.contains('\n') {
            format!("\n{}", self.indentation)
        } else {
            " ".to_owned()
        }
    }

    fn holding(self, edit: Edit) -> Vec<Edit> {
        self.opening.into_iter().chain([edit]).chain(self.closing).collect()
    }
}

/// An edit that starts with `statement`, and so with its pragmas, which may stand at the margin.
fn starting_at(statement: Node, room: &Room, end: Option<usize>, text: String) -> Edit {
    let (start, range) = extent(statement, statement);
    if start == statement || room.opening.is_some() {
        return statement.edit(range.start..end.unwrap_or(range.start), text);
    }
    let text = if text.starts_with('#') { text } else { format!("{}{text}", room.indentation) };
    let text = if end.is_some() { &text } else { text.trim_end_matches([' ', '\t']) };
    statement.edit(line_start(start)..end.unwrap_or(line_start(start)), text)
}

pub fn insert_before(statement: Node, code: &str) -> Vec<Edit> {
    let room = Room::around(statement, statement);
    let edit = starting_at(statement, &room, None, room.fitted(code) + &room.separator(code));
    room.holding(edit)
}

pub fn insert_after(statement: Node, code: &str) -> Vec<Edit> {
    let (room, end) = (Room::around(statement, statement), extent(statement, statement).1.end);
    let has_remark = end > statement.range().end;
    let edit =
        statement.edit(end..end, room.separator(if has_remark { "\n" } else { code }) + &room.fitted(code));
    room.holding(edit)
}

/// Puts `code` in the place of the statements from `first` to `last`, and of what belongs to them.
pub fn replace(first: Node, last: Node, code: &str) -> Vec<Edit> {
    let (mut room, end) = (Room::around(first, last), extent(first, last).1.end);
    // Several lines get lines of their own, also in a block that was written on one.
    if code.contains('\n') && room.opening.is_none() {
        let previous = first.previous().filter(|_| !room.has_own_line);
        let gap = |range, indentation: &str| first.edit(range, format!("\n{indentation}"));
        room.opening = previous.map(|it| gap(it.range().end..first.range().start, &room.indentation));
        room.closing = last.next().filter(|it| it.range().start >= end && !starts_its_line(*it)).map(|it| {
            gap(end..it.range().start, if it.text() == "}" { indentation(first) } else { &room.indentation })
        });
    }
    let edit = starting_at(first, &room, Some(end), room.fitted(code));
    room.holding(edit)
}

impl Node<'_> {
    /// A statement as [`replace`] takes it away, with `edits` made.
    pub fn quoted(self, edits: &[Edit]) -> Option<String> {
        quote(self, self, edits)
    }

    /// Takes a statement out of its block, with the white space before it.
    pub fn removed(self) -> Edit {
        let range = extent(self, self).1;
        self.edit(self.source.text[..range.start].trim_end().len()..range.end, "")
    }
}

/// `code` for a place in the middle of the first line of `node`.
pub(super) fn indented_like(node: Node, code: &str) -> String {
    indented(code, indentation(node)).trim_start().to_owned()
}
