//! Lifts a barrier out of the branch or the loop that some threads miss it by: all threads then come to it,
//! and a flag guards the work around it.

use super::layout::{Style, indented_like, quote_range, replace};
use super::{Edit, Frame, Kind, Node, Sources};

/// Statements around the barrier that are tried for each function.
const ROOTS: usize = 3;

enum Piece {
    Code(String),
    Barrier(String),
}

struct Lifter<'s> {
    sources: &'s Sources,
    style: Style<'s>,
    /// The barrier as the user writes it, and the functions through which it is reached.
    barrier: Node<'s>,
    helpers: Vec<Node<'s>>,
    /// The helpers that now take the flag, and the edits that make it so.
    changed: Vec<Node<'s>>,
    edits: Vec<Edit>,
    /// The flag that a thread clears in the place of a `break`.
    latch: Option<String>,
    has_declarations: bool,
}

fn is_block_barrier(callee: &str) -> bool {
    callee.starts_with("__syncthreads") || callee == "sync"
}

/// Proposals for the barrier at `frames`, where threads part at one of the lines of `branch`.
pub fn with_barrier_lifted<'s>(
    sources: &'s Sources,
    frames: &[Frame<'s>],
    branch: &[Frame],
) -> Vec<Vec<Edit>> {
    let Some(&barrier) = frames.first().map(|it| it.spots(is_block_barrier)).unwrap_or_default().first()
    else {
        return Vec::new();
    };
    let mut roots = Vec::new();
    for (depth, frame) in frames.iter().enumerate() {
        let spots = frame.spots(is_block_barrier);
        let around = spots
            .iter()
            .flat_map(|spot| spot.statements())
            .filter(|it| matches!(it.kind(), Kind::If | Kind::For | Kind::While));
        for root in around.take(ROOTS).filter(|root| !root.is_in_function_with("__host__")) {
            let has_skip = root.is_loop()
                && root.body().is_some_and(|body| {
                    body.contents().iter().any(|it| it.jump().is_some_and(|it| it.kind() == Kind::Continue))
                });
            let votes = [has_skip.then_some(false), Some(root.is_loop())];
            roots.extend(votes.into_iter().flatten().map(|votes| (root, votes, depth)));
        }
    }
    roots.sort_by_key(|(root, ..)| {
        !branch.iter().any(|it| it.function() == root.function() && root.lines().contains(&it.line))
    });
    let propose = |(root, votes, depth): (Node<'s>, bool, usize)| {
        sources.forget_names();
        let helpers = frames[..=depth].iter().filter_map(|frame| frame.callee).collect();
        let (changed, edits, latch, has_declarations) = Default::default();
        let style = Style::around(root);
        Lifter { sources, style, barrier, helpers, changed, edits, latch, has_declarations }
            .propose(root, votes)
    };
    roots.into_iter().filter_map(propose).collect()
}

fn joined(pieces: Vec<Piece>) -> String {
    let texts: Vec<_> = pieces.into_iter().map(|(Piece::Code(text) | Piece::Barrier(text))| text).collect();
    texts.join("\n")
}

fn both(guard: Option<&str>, condition: &str, is_loose: bool) -> String {
    match guard {
        Some(guard) if is_loose => format!("{guard} && ({condition})"),
        Some(guard) => format!("{guard} && {condition}"),
        None => condition.to_owned(),
    }
}

/// Whether it binds less tightly than `&&`.
fn is_loose(condition: Node) -> bool {
    condition.operator() == Some("||")
        || condition.kind() == Kind::Assignment
        || condition.production() == "conditional_expression"
}

/// What a branch or a loop runs, with its comments.
fn items(body: Node) -> Vec<Node> {
    if body.kind() == Kind::Block { body.items() } else { vec![body] }
}

fn is_remark(item: Node) -> bool {
    matches!(item.kind(), Kind::Comment | Kind::Pragma)
}

impl<'s> Lifter<'s> {
    /// With `votes`, a loop goes on for as long as any thread of the block would stay in it.
    fn propose(mut self, root: Node<'s>, votes: bool) -> Option<Vec<Edit>> {
        let mut code = match root.kind() {
            Kind::If => joined(self.sequence(&[root], None)?),
            _ if votes => self.rounded_up(root)?,
            _ => self.repeated(root, &[], None, None)?,
        };
        if self.has_declarations && root.kind() == Kind::If && root.siblings().last() != Some(&root) {
            code = self.style.block("", &code);
        }
        // What belongs to the statement, such as a pragma, stays with it.
        let code = root.quoted(&[root.replaced_by("\0")])?.replace('\0', &code);
        self.edits.extend(replace(root, root, &code));
        Some(self.edits)
    }

    fn rounded_up(&mut self, root: Node<'s>) -> Option<String> {
        let (flag, condition) = (self.sources.fresh_name("inside", root), root.condition());
        let has_break = root.body()?.exits().any(|exit| exit.kind() == Kind::Break);
        let is_bound = |it: &Node| it.is_harmless() && matches!(it.operator(), Some("<" | "<=" | ">" | ">="));
        if let Some(bound) = condition.filter(is_bound).filter(|_| root.kind() == Kind::For && !has_break) {
            let vote = bound.replaced_by(format!("__syncthreads_or({})", bound.text()));
            return self.repeated(
                root,
                &[vote],
                Some(format!("const bool {flag} = {};", bound.text())),
                Some(&flag),
            );
        }
        let vote = match condition.filter(|it| !matches!(it.text(), "true" | "1")) {
            Some(it) => it.replaced_by(format!(
                "__syncthreads_or({flag} = {})",
                both(Some(&flag), it.text(), is_loose(it))
            )),
            None => {
                let start = root.range().start;
                let empty = start + root.text().find(';').filter(|_| condition.is_none()).unwrap_or(0) + 1;
                root.edit(condition.map_or(empty..empty, Node::range), format!("__syncthreads_or({flag})"))
            }
        };
        self.latch = Some(flag.clone());
        Some(format!("bool {flag} = true;\n{}", self.repeated(root, &[vote], None, Some(&flag))?))
    }

    /// A loop with `edits` in its header, and `first` before the rest of its body.
    fn repeated(
        &mut self,
        root: Node<'s>,
        edits: &[Edit],
        first: Option<String>,
        guard: Option<&str>,
    ) -> Option<String> {
        let body = root.body().filter(|_| root.kind() != Kind::Do)?;
        let header = quote_range(root, root.range().start..body.previous()?.range().end, edits)?;
        let had_declarations = self.has_declarations;
        let pieces = first.map(Piece::Code).into_iter().chain(self.sequence(&items(body), guard)?).collect();
        self.has_declarations = had_declarations;
        Some(self.style.block(&header, &joined(pieces)))
    }

    fn helper_of(&self, call: Node) -> Option<Node<'s>> {
        self.helpers.iter().copied().find(|it| call.callee().is_some() && it.declared_name() == call.callee())
    }

    fn barriers_in(&self, statement: Node<'s>) -> Vec<Node<'s>> {
        let is_barrier = |node: &Node| {
            node.text() == self.barrier.text()
                || node.callee().is_some_and(|it| it.starts_with("__syncthreads"))
                || self.helper_of(*node).is_some()
        };
        statement.descendants().filter(is_barrier).collect()
    }

    /// `items`, for all threads to run, in the place of those for which `guard` holds.
    fn sequence(&mut self, items: &[Node<'s>], guard: Option<&str>) -> Option<Vec<Piece>> {
        let (mut pieces, mut run, mut guard) = (Vec::new(), Vec::new(), guard.map(str::to_owned));
        for &item in items {
            let is_skip = |jump: &Node| {
                jump.kind() != Kind::Return && item.body().is_some_and(|it| it.contents().len() == 1)
            };
            let stays_open =
                item.kind() == Kind::Declaration && item.is_harmless() && !item.is_declared_with(&["static"]);
            let (has_barrier, jump) =
                (!is_remark(item) && !self.barriers_in(item).is_empty(), item.jump().filter(is_skip));
            if !has_barrier && jump.is_none() && !stays_open {
                let leaves = item.exits().any(|exit| exit.kind() != Kind::Return);
                run.push(Some(item).filter(|_| !leaves)?);
                continue;
            }
            self.flush(&mut run, guard.as_deref(), &mut pieces)?;
            match jump {
                _ if has_barrier => pieces.extend(self.lifted(item, guard.as_deref())?),
                Some(jump) => {
                    let condition = item.condition()?;
                    let stays = both(guard.as_deref(), &condition.negated(), false);
                    if jump.kind() == Kind::Break {
                        let latch = self.latch.as_deref().filter(|&latch| Some(latch) == guard.as_deref())?;
                        pieces.push(Piece::Code(format!("{latch} = {stays};")));
                    } else {
                        let flag = self.sources.fresh_name("inside", item);
                        pieces.push(Piece::Code(format!("const bool {flag} = {stays};")));
                        guard = Some(flag);
                    }
                }
                None => {
                    self.has_declarations = true;
                    pieces.push(Piece::Code(quote_range(item, item.range(), &[])?));
                }
            }
        }
        self.flush(&mut run, guard.as_deref(), &mut pieces)?;
        Some(pieces)
    }

    /// Puts the statements of `run` under `guard`, and what they declare for later ones before that.
    fn flush(&mut self, run: &mut Vec<Node>, guard: Option<&str>, pieces: &mut Vec<Piece>) -> Option<()> {
        let quoted = |items: &[Node], edits: &[Edit]| {
            let first = items.iter().find(|it| !is_remark(**it)).or(items.first())?;
            quote_range(*first, items.first()?.range().start..items.last()?.range().end, edits)
        };
        let last_code = run.iter().rfind(|item| !is_remark(**item)).copied();
        let is_next = |item: &Node| last_code.is_none_or(|code| item.lines().start() > code.lines().end());
        let remarks = run.split_off(run.iter().position(is_next).unwrap_or(run.len()));
        if let (Some(guard), Some(last)) = (guard, last_code) {
            let mut assignments = Vec::new();
            for item in
                run.iter().filter(|it| it.kind() == Kind::Declaration && it.is_used_from(last.range().end))
            {
                let hoisted = item.hoisted()?;
                pieces.push(Piece::Code(hoisted.declaration));
                assignments.push(item.replaced_by(hoisted.assignments));
                self.has_declarations = true;
            }
            pieces.push(Piece::Code(self.style.block(&format!("if ({guard})"), &quoted(run, &assignments)?)));
        } else {
            pieces.extend(quoted(run, &[]).map(Piece::Code));
        }
        pieces.extend(quoted(&remarks, &[]).map(Piece::Code));
        run.clear();
        Some(())
    }

    /// A statement that has a barrier.
    fn lifted(&mut self, statement: Node<'s>, guard: Option<&str>) -> Option<Vec<Piece>> {
        match statement.kind() {
            Kind::If => self.branches(statement, guard),
            Kind::Block => {
                let inner = joined(self.sequence(&statement.items(), guard)?);
                Some(vec![Piece::Barrier(self.style.block("", &inner))])
            }
            Kind::Expression | Kind::Declaration => self.split(statement, guard),
            _ if statement.is_loop() => {
                // Its own jumps are not those of the loop that is rounded up.
                let latch = self.latch.take();
                let code = self.repeated(statement, &[], None, guard);
                self.latch = latch;
                Some(vec![Piece::Barrier(code?)])
            }
            _ => None,
        }
    }

    /// Where both sides have barriers, the first of each become one, and so on.
    fn branches(&mut self, statement: Node<'s>, guard: Option<&str>) -> Option<Vec<Piece>> {
        let condition = statement.condition().filter(|&it| self.barriers_in(it).is_empty())?;
        // A skip inside a branch would have to guard what follows the branch too.
        if statement.exits().any(|exit| exit.kind() != Kind::Return) {
            return None;
        }
        let flag = self.sources.fresh_name("inside", statement);
        let mut pieces = vec![Piece::Code(format!(
            "const bool {flag} = {};",
            both(guard, condition.text(), is_loose(condition))
        ))];
        let mut sides = vec![self.sequence(&items(statement.body()?), Some(&flag))?];
        if let Some(otherwise) = statement.otherwise() {
            sides.push(self.sequence(&items(otherwise), Some(&both(guard, &format!("!{flag}"), false)))?);
        }
        let mut sides: Vec<_> = sides.into_iter().map(Vec::into_iter).collect();
        loop {
            let mut met = Vec::new();
            for side in &mut sides {
                for piece in side {
                    match piece {
                        Piece::Barrier(text) => {
                            met.push(text);
                            break;
                        }
                        code => pieces.push(code),
                    }
                }
            }
            met.dedup();
            match met.pop() {
                Some(barrier) => pieces.push(Some(Piece::Barrier(barrier)).filter(|_| met.is_empty())?),
                None => return Some(pieces),
            }
        }
    }

    /// A simple statement: all threads make its one call of a barrier, and the rest of it stays guarded.
    fn split(&mut self, statement: Node<'s>, guard: Option<&str>) -> Option<Vec<Piece>> {
        let whole = |edits: &[Edit]| quote_range(statement, statement.range(), edits);
        let (Some(guard), [call]) = (guard, &self.barriers_in(statement)[..]) else {
            return Some(vec![Piece::Barrier(whole(&[]).filter(|_| guard.is_none())?)]);
        };
        let edits = match (call.callee(), &call.arguments()[..]) {
            (Some("__syncthreads_and"), [vote]) => {
                vec![vote.replaced_by(format!("!({guard}) || {}", vote.as_operand()))]
            }
            (Some("__syncthreads_or" | "__syncthreads_count"), [vote]) => {
                vec![vote.replaced_by(format!("{guard} && {}", vote.as_operand()))]
            }
            (_, arguments) if !arguments.iter().all(|it| it.is_harmless()) => return None,
            _ => match self.helper_of(*call) {
                Some(helper) if self.takes_the_flag(helper)? => {
                    vec![call.field("arguments")?.appended(guard)]
                }
                _ => Vec::new(),
            },
        };
        if *call == statement || statement.children() == [*call] || statement.kind() == Kind::Declaration {
            self.has_declarations |= statement.kind() == Kind::Declaration;
            return Some(vec![Piece::Barrier(whole(&edits)?)]);
        }
        let result = self.sources.fresh_name("result", statement);
        Some(vec![
            Piece::Barrier(format!(
                "const auto {result} = {};",
                quote_range(statement, call.range(), &edits)?
            )),
            Piece::Code(self.style.block(&format!("if ({guard})"), &whole(&[call.replaced_by(&result)])?)),
        ])
    }

    /// Gives a helper that does work of its own a last parameter, which says whether this thread is to.
    fn takes_the_flag(&mut self, helper: Node<'s>) -> Option<bool> {
        let body = helper.body()?;
        let mut items = body.items();
        if matches!(body.children()[..], [only] if self.barriers_in(only).iter().any(|it| *it == only || only.children() == [*it] && self.helper_of(*it).is_none()))
        {
            return Some(false);
        }
        if !self.changed.contains(&helper) {
            self.changed.push(helper);
            let ending =
                items.split_off(items.iter().position(|it| it.kind() == Kind::Return).unwrap_or(items.len()));
            if items.iter().any(|it| it.exits().next().is_some()) || !ending.iter().all(|it| it.is_harmless())
            {
                return None;
            }
            let (flag, had_declarations) =
                (self.sources.fresh_name("takes_part", helper), self.has_declarations);
            let mut pieces = self.sequence(&items, Some(&flag))?;
            self.has_declarations = had_declarations;
            pieces.extend(ending.iter().map(|item| Piece::Code(item.text().to_owned())));
            self.edits.push(helper.parameters()?.appended(&format!("bool {flag} = true")));
            self.edits.push(body.replaced_by(indented_like(helper, &self.style.block("", &joined(pieces)))));
        }
        Some(true)
    }
}
