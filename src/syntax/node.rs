//! A node of the tree, with the questions that rewritings ask of it.

use std::ops::{Range, RangeInclusive};

use super::{Edit, Source, words};

#[derive(Clone, Copy)]
pub struct Node<'s> {
    pub source: &'s Source,
    raw: tree_sitter::Node<'s>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Function,
    Lambda,
    Block,
    If,
    Else,
    For,
    ForEach,
    While,
    Do,
    Switch,
    Case,
    Labelled,
    Goto,
    Break,
    Continue,
    Return,
    Declaration,
    /// A statement that is one.
    Expression,
    Parameter,
    Member,
    Call,
    Asm,
    /// `=` and its compounds, `++` and `--`.
    Assignment,
    Binary,
    /// `*p` or `&x`.
    Pointer,
    Subscript,
    Field,
    Parenthesised,
    Identifier,
    Number,
    String,
    RawString,
    Comment,
    Pragma,
    Other,
}

impl PartialEq for Node<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.raw == other.raw
    }
}

impl<'s> Node<'s> {
    pub(super) fn new(source: &'s Source, raw: tree_sitter::Node<'s>) -> Node<'s> {
        Node { source, raw }
    }

    fn to(self, raw: tree_sitter::Node<'s>) -> Node<'s> {
        Node { raw, ..self }
    }

    pub fn kind(self) -> Kind {
        match self.raw.kind() {
            "function_definition" => Kind::Function,
            "lambda_expression" => Kind::Lambda,
            "compound_statement" => Kind::Block,
            "if_statement" => Kind::If,
            "else_clause" => Kind::Else,
            "for_statement" => Kind::For,
            "for_range_loop" => Kind::ForEach,
            "while_statement" => Kind::While,
            "do_statement" => Kind::Do,
            "switch_statement" => Kind::Switch,
            "case_statement" => Kind::Case,
            "labeled_statement" => Kind::Labelled,
            "goto_statement" => Kind::Goto,
            "break_statement" => Kind::Break,
            "continue_statement" => Kind::Continue,
            "return_statement" => Kind::Return,
            "declaration" => Kind::Declaration,
            "expression_statement" => Kind::Expression,
            "parameter_declaration" | "optional_parameter_declaration" => Kind::Parameter,
            "field_declaration" => Kind::Member,
            "call_expression" => Kind::Call,
            "gnu_asm_expression" => Kind::Asm,
            "assignment_expression" | "update_expression" => Kind::Assignment,
            "binary_expression" => Kind::Binary,
            "pointer_expression" => Kind::Pointer,
            "subscript_expression" => Kind::Subscript,
            "field_expression" => Kind::Field,
            "parenthesized_expression" => Kind::Parenthesised,
            "identifier" => Kind::Identifier,
            "number_literal" => Kind::Number,
            "string_literal" => Kind::String,
            "raw_string_literal" => Kind::RawString,
            "comment" => Kind::Comment,
            "preproc_call" => Kind::Pragma,
            _ => Kind::Other,
        }
    }

    /// The grammar's own name for it, for what only one place asks about.
    pub(super) fn production(self) -> &'s str {
        self.raw.kind()
    }

    pub fn range(self) -> Range<usize> {
        let range = self.raw.byte_range();
        // A directive takes the end of its line with it.
        range.start..range.start + self.source.text[range].trim_end().len()
    }

    pub fn text(self) -> &'s str {
        &self.source.text[self.range()]
    }

    /// Counted from 1.
    pub fn lines(self) -> RangeInclusive<u32> {
        self.raw.start_position().row as u32 + 1..=self.raw.end_position().row as u32 + 1
    }

    pub(super) fn surrounds(self, line: u32) -> bool {
        *self.lines().start() < line && line < *self.lines().end()
    }

    pub fn contains(self, other: Node) -> bool {
        let (outer, inner) = (self.range(), other.range());
        std::ptr::eq(self.source, other.source) && outer.start <= inner.start && inner.end <= outer.end
    }

    pub fn field(self, name: &str) -> Option<Node<'s>> {
        self.raw.child_by_field_name(name).map(|raw| self.to(raw))
    }

    pub(super) fn fields(self, name: &str) -> Vec<Node<'s>> {
        self.raw.children_by_field_name(name, &mut self.raw.walk()).map(|raw| self.to(raw)).collect()
    }

    /// With comments and directives.
    pub(super) fn items(self) -> Vec<Node<'s>> {
        self.raw.named_children(&mut self.raw.walk()).map(|raw| self.to(raw)).collect()
    }

    pub fn children(self) -> Vec<Node<'s>> {
        self.items()
            .into_iter()
            .filter(|child| !matches!(child.kind(), Kind::Comment | Kind::Pragma))
            .collect()
    }

    pub fn parent(self) -> Option<Node<'s>> {
        self.raw.parent().map(|raw| self.to(raw))
    }

    /// The node or token before it.
    pub(super) fn previous(self) -> Option<Node<'s>> {
        self.raw.prev_sibling().map(|raw| self.to(raw))
    }

    pub(super) fn next(self) -> Option<Node<'s>> {
        self.raw.next_sibling().map(|raw| self.to(raw))
    }

    /// Itself, and outwards as far as its function's body.
    pub fn ancestors(self) -> impl Iterator<Item = Node<'s>> {
        let all = std::iter::successors(Some(self), |node| node.parent());
        all.take_while(|node| !matches!(node.kind(), Kind::Function | Kind::Lambda))
    }

    /// Itself and all within, in the order of the text.
    pub fn descendants(self) -> impl Iterator<Item = Node<'s>> {
        self.search(|_| true)
    }

    /// The same, without looking into the nodes that are not `entered`.
    pub fn search(self, is_entered: impl Fn(Node<'s>) -> bool) -> impl Iterator<Item = Node<'s>> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            let node = pending.pop()?;
            if is_entered(node) {
                pending.extend(node.items().into_iter().rev());
            }
            Some(node)
        })
    }

    pub(super) fn on_line(self, line: u32) -> Vec<Node<'s>> {
        let is_there = |node: Node| node.lines().contains(&line);
        self.search(is_there).filter(|&node| is_there(node)).collect()
    }

    pub fn function(self) -> Option<Node<'s>> {
        std::iter::successors(Some(self), |node| node.parent()).find(|node| node.kind() == Kind::Function)
    }

    /// Whether the words before its function's body include `word`.
    pub fn is_in_function_with(self, word: &str) -> bool {
        let head = self.function().and_then(|it| Some(it.range().start..it.body()?.range().start));
        head.is_some_and(|head| words(&self.source.text[head]).any(|other| other == word))
    }

    pub fn is_statement(self) -> bool {
        let is_held = |parent: Node| !matches!(parent.kind(), Kind::Function | Kind::Lambda);
        let is_header = |parent: Node| parent.field("initializer") == Some(self);
        (self.kind() == Kind::Declaration || self.production().ends_with("_statement") || self.is_loop())
            && self.kind() != Kind::Case
            && self.parent().is_some_and(|parent| is_held(parent) && !is_header(parent))
    }

    /// Those that it is or is part of, innermost first.
    pub fn statements(self) -> impl Iterator<Item = Node<'s>> {
        self.ancestors().filter(|node| node.is_statement())
    }

    pub fn is_in_a_list(self) -> bool {
        self.parent().is_some_and(|it| {
            matches!(it.kind(), Kind::Block | Kind::Case) || it.production().starts_with("preproc")
        })
    }

    /// The statements of its block, or itself alone.
    pub fn siblings(self) -> Vec<Node<'s>> {
        match self.parent().filter(|_| self.is_in_a_list()) {
            Some(list) => list.children().into_iter().filter(|it| Some(*it) != list.field("value")).collect(),
            None => vec![self],
        }
    }

    /// The statements of a block, or else itself.
    pub fn contents(self) -> Vec<Node<'s>> {
        if self.kind() == Kind::Block { self.children() } else { vec![self] }
    }

    pub fn is_loop(self) -> bool {
        matches!(self.kind(), Kind::For | Kind::ForEach | Kind::While | Kind::Do)
    }

    pub fn body(self) -> Option<Node<'s>> {
        self.field("body").or_else(|| self.field("consequence"))
    }

    pub fn otherwise(self) -> Option<Node<'s>> {
        self.field("alternative")?.children().pop()
    }

    /// Of a branch or a loop, if it is only an expression.
    pub fn condition(self) -> Option<Node<'s>> {
        let clause = self.field("condition")?;
        match clause.children()[..] {
            _ if self.kind() == Kind::For => Some(clause),
            [only] if only.kind() != Kind::Declaration => Some(only),
            _ => None,
        }
    }

    /// For `if (…) continue;` and the like, the jump that its only branch ends with.
    pub fn jump(self) -> Option<Node<'s>> {
        let is_guard = self.kind() == Kind::If && self.otherwise().is_none();
        let last = self.body().filter(|_| is_guard)?.contents().pop()?;
        matches!(last.kind(), Kind::Break | Kind::Continue | Kind::Return).then_some(last)
    }

    /// The jumps within it that may leave it.
    pub fn exits(self) -> impl Iterator<Item = Node<'s>> {
        self.search(|node| node.kind() != Kind::Lambda).filter(move |&node| {
            let mut around = node.ancestors().take_while(|&outer| self.contains(outer));
            match node.kind() {
                Kind::Break => !around.any(|outer| outer.is_loop() || outer.kind() == Kind::Switch),
                Kind::Continue => !around.any(Node::is_loop),
                kind => matches!(kind, Kind::Return | Kind::Goto),
            }
        })
    }

    /// The last part of the name that a call names.
    pub fn callee(self) -> Option<&'s str> {
        Some(self.field("function").filter(|_| self.kind() == Kind::Call)?.last_name())
    }

    pub fn arguments(self) -> Vec<Node<'s>> {
        self.field("arguments").map(Node::children).unwrap_or_default()
    }

    /// What a function, a parameter or a declarator declares.
    pub fn declared_name(self) -> Option<&'s str> {
        self.declarators().last().map(Node::last_name)
    }

    /// Itself and the declarators within, of which the last is a name.
    pub(super) fn declarators(self) -> impl Iterator<Item = Node<'s>> {
        std::iter::successors(Some(self), |node| match node.production() {
            "reference_declarator" | "parenthesized_declarator" => node.children().pop(),
            _ => node.field("declarator"),
        })
    }

    /// The list of them, for a function.
    pub(super) fn parameters(self) -> Option<Node<'s>> {
        self.declarators().find_map(|declarator| declarator.field("parameters"))
    }

    fn last_name(self) -> &'s str {
        self.field("field").or_else(|| self.field("name")).map_or(self.text(), Node::last_name)
    }

    pub fn operator(self) -> Option<&'s str> {
        self.field("operator").map(Node::text)
    }

    pub fn mentions(self, name: &str) -> bool {
        words(self.text()).any(|word| word == name)
    }

    /// Whether evaluating it changes nothing.
    pub fn is_pure(self) -> bool {
        self.descendants().all(|node| match node.kind() {
            Kind::Call => matches!(node.callee(), Some("min" | "max" | "abs" | "static_cast")),
            kind => !matches!(kind, Kind::Assignment | Kind::Asm | Kind::Lambda),
        })
    }

    /// `*p`, `p[i]` or `p->field`, whose address is not merely taken.
    pub fn is_access(self) -> bool {
        let is_addressed =
            self.parent().is_some_and(|it| it.kind() == Kind::Pointer && it.operator() == Some("&"));
        let goes_through = match self.kind() {
            Kind::Pointer | Kind::Field => matches!(self.operator(), Some("*" | "->")),
            kind => kind == Kind::Subscript,
        };
        goes_through && !is_addressed
    }

    /// Whether any thread may evaluate it, at any time, and get the same.
    pub fn is_harmless(self) -> bool {
        self.is_pure() && !self.descendants().any(Node::is_access)
    }

    /// Its text, fit to follow a unary operator.
    pub fn as_operand(self) -> String {
        let is_tight = matches!(
            self.kind(),
            Kind::Identifier
                | Kind::Number
                | Kind::Call
                | Kind::Subscript
                | Kind::Field
                | Kind::Parenthesised
                | Kind::Pointer
        );
        if is_tight { self.text().to_owned() } else { format!("({})", self.text()) }
    }

    pub fn negated(self) -> String {
        let side = |name| self.field(name).map_or("", Node::text);
        match self.operator() {
            Some("!") => side("argument").to_owned(),
            Some("==") => format!("{} != {}", side("left"), side("right")),
            Some("!=") => format!("{} == {}", side("left"), side("right")),
            _ => format!("!{}", self.as_operand()),
        }
    }

    pub fn replaced_by(self, text: impl Into<String>) -> Edit {
        self.edit(self.range(), text)
    }

    /// An edit of its file.
    pub fn edit(self, range: Range<usize>, text: impl Into<String>) -> Edit {
        Edit { file: self.source.file.clone(), range, text: text.into() }
    }

    /// Adds an element to a list in parentheses.
    pub(super) fn appended(self, text: &str) -> Edit {
        match self.children().last() {
            Some(last) => self.edit(last.range().end..last.range().end, format!(", {text}")),
            None => self.replaced_by(format!("({text})")),
        }
    }
}
