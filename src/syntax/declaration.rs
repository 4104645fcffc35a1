//! What a declaration declares, as far as one file shows it, and how it gets out of a new block.

use super::{Kind, Node, words};

/// A declaration in two steps.
pub(super) struct Hoisted {
    pub declaration: String,
    pub assignments: String,
}

impl<'s> Node<'s> {
    pub(super) fn declared_names(self) -> Vec<&'s str> {
        self.fields("declarator").into_iter().filter_map(Node::declared_name).collect()
    }

    fn specifiers(self) -> &'s str {
        let end = self.field("declarator").map_or(self.range().end, |first| first.range().start);
        &self.source.text[self.range().start..end]
    }

    pub fn is_declared_with(self, choices: &[&str]) -> bool {
        words(self.specifiers()).any(|word| choices.contains(&word))
    }

    /// Whether a declaration is of numbers or pointers, whose end does nothing.
    pub(super) fn declares_plain_data(self) -> bool {
        let is_number = self.field("type").is_some_and(|kind| {
            matches!(kind.production(), "primitive_type" | "sized_type_specifier")
                || kind.text().starts_with(char::is_lowercase) && kind.text().ends_with(char::is_numeric)
        });
        let is_indirect = |it: Node| {
            it.declarators()
                .any(|it| matches!(it.production(), "pointer_declarator" | "reference_declarator"))
        };
        is_number || self.fields("declarator").into_iter().all(is_indirect)
    }

    /// Whether its block names what it declares, from the offset `from` on.
    pub(super) fn is_used_from(self, from: usize) -> bool {
        let end =
            self.ancestors().find(|it| it.kind() == Kind::Block).map_or(from, |block| block.range().end);
        let names = self.declared_names();
        words(self.source.text.get(from..end).unwrap_or_default()).any(|word| names.contains(&word))
    }

    pub(super) fn hoisted(self) -> Option<Hoisted> {
        if !self.declares_plain_data()
            || self.is_declared_with(&["auto", "static", "constexpr", "__shared__"])
        {
            return None;
        }
        let (mut bare, mut assignments) = (Vec::new(), Vec::new());
        for declarator in self.fields("declarator") {
            let value = declarator.field("value");
            let inner = if value.is_some() { declarator.field("declarator")? } else { declarator };
            let is_assignable = matches!(inner.production(), "identifier" | "pointer_declarator");
            if let Some(value) = value {
                let name = inner
                    .declared_name()
                    .filter(|_| is_assignable && value.production() != "argument_list")?;
                assignments.push(format!("{name} = {};", value.text()));
            }
            bare.push(format!("{}{{}}", inner.text()));
        }
        let is_pointer = bare.iter().all(|declarator| declarator.starts_with('*'));
        let specifiers =
            if is_pointer { self.specifiers().to_owned() } else { self.specifiers().replace("const ", "") };
        Some(Hoisted {
            declaration: format!("{specifiers}{};", bare.join(", ")),
            assignments: assignments.join(" "),
        })
    }

    /// The declaration of the variable or field that it names, with the declarator.
    pub fn definition(self) -> Option<(Node<'s>, Node<'s>)> {
        let declarator_in = |declaration: Node<'s>| {
            let declarators = declaration.fields("declarator");
            Some((declaration, declarators.into_iter().find(|it| it.declared_name() == Some(self.text()))?))
        };
        if self.kind() != Kind::Identifier {
            // Which type has the field is not known, so only one may.
            let members = self.source.root().descendants().filter(|it| it.kind() == Kind::Member);
            let found: Vec<_> = members.filter_map(declarator_in).collect();
            return found.first().copied().filter(|_| found.len() == 1);
        }
        std::iter::successors(self.parent(), |node| node.parent()).find_map(|scope| {
            let visible = scope
                .parameters()
                .filter(|_| scope.kind() == Kind::Function || scope.kind() == Kind::Lambda)
                .unwrap_or(scope)
                .children();
            let is_declaration = |it: &Node| match it.kind() {
                Kind::Declaration | Kind::Parameter => it.range().start < self.range().start,
                kind => kind == Kind::Member,
            };
            visible.into_iter().rev().filter(is_declaration).find_map(declarator_in)
        })
    }

    /// The type of a variable, an element or a field, or of what lies so many `steps` behind that
    /// pointer, if a declaration spells it out.
    pub fn spelled_type(self, mut steps: usize) -> Option<&'s str> {
        let mut named = self;
        while named.kind() == Kind::Subscript
            || named.kind() == Kind::Pointer && named.operator() == Some("*")
        {
            (named, steps) = (named.field("argument")?, steps + 1);
        }
        let name = if named.kind() == Kind::Identifier { named } else { named.field("field")? };
        let (declaration, declarator) = name.definition()?;
        let levels = declarator
            .declarators()
            .filter(|it| matches!(it.production(), "pointer_declarator" | "array_declarator"));
        let kind = declaration.field("type").filter(|_| levels.count() == steps)?;
        // Another type may be a template's parameter, which means nothing here.
        matches!(kind.production(), "primitive_type" | "sized_type_specifier").then(|| kind.text())
    }

    /// Whether it names a variable that other threads can write.
    pub fn names_shared_memory(self) -> bool {
        self.definition().is_some_and(|(declaration, declarator)| {
            declaration.kind() == Kind::Member
                || declaration.is_declared_with(&["__shared__", "__device__", "__managed__"])
                || declarator.declarators().any(|it| it.production() == "reference_declarator")
        })
    }
}
