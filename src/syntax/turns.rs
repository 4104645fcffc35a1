//! Has the lanes of a warp go through a critical section one after another.

use super::layout::{Style, quote, replace};
use super::{Edit, Frame, Kind, Node, Sources, is_atomic};

/// Sections that are tried for each function, from the tightest on.
const WIDTHS: usize = 2;

/// Proposals for the lock that is taken at `acquire`, tried again at `spin` and given up at `release`.
pub fn taken_in_turns(
    sources: &Sources,
    acquire: &[Frame],
    spin: &[Frame],
    release: &[Frame],
) -> Vec<Vec<Edit>> {
    let mut proposals = Vec::new();
    for frame in acquire {
        let beside = |others: &'_ [Frame<'_>]| others.iter().position(|it| it.function() == frame.function());
        let Some(&start) = frame.spots(is_atomic).first() else { continue };
        let end = beside(release).and_then(|position| release[position].spots(is_atomic).pop());
        if end.is_none() && !release.is_empty() || start.is_in_function_with("__host__") {
            continue;
        }
        let again = beside(spin).and_then(|position| spin[position].spots(|_| false).first().copied());
        let has_the_loop = |section: &Vec<Node>| {
            let is_loop = |node: Node| node.is_loop() || node.kind() == Kind::Goto;
            frame.callee.is_some()
                || !start.is_in_a_loop()
                || section.iter().any(|it| it.descendants().any(is_loop))
        };
        let mut sections: Vec<_> = start
            .statements()
            .filter_map(|first| section(first, start, again, end))
            .filter(has_the_loop)
            .collect();
        sections.retain(|section| section[0].kind() != Kind::Block);
        proposals.extend(sections.iter().take(WIDTHS).filter_map(|section| wrap(sources, section)));
    }
    proposals
}

impl Node<'_> {
    fn is_in_a_loop(self) -> bool {
        self.ancestors().any(Node::is_loop)
    }
}

fn has_sync(statement: Node) -> bool {
    statement.descendants().filter_map(Node::callee).any(|callee| callee.contains("sync"))
}

/// The statements around `first` that hold the whole section, if control leaves them only at their end.
fn section<'s>(
    first: Node<'s>,
    acquire: Node,
    spin: Option<Node>,
    release: Option<Node>,
) -> Option<Vec<Node<'s>>> {
    let all = first.siblings();
    let holding = |node: Node| all.iter().position(|statement| statement.contains(node));
    let has_copy = |statement: &Node, of: Node| statement.descendants().any(|it| it.text() == of.text());
    let mut from = holding(first)?;
    let mut to = match release {
        // A destructor runs where its block ends.
        Some(release) if first.parent() == Some(release) => all.len() - 1,
        Some(release) => {
            let to = holding(release).filter(|&to| to >= from)?;
            let before_next = all[to + 1..].iter().take_while(|it| !has_copy(it, acquire)).count();
            (to..=to + before_next).rfind(|&index| has_copy(&all[index], release))?
        }
        None => from + all[from + 1..].iter().take_while(|&&it| !has_sync(it)).count(),
    };
    to = to.max(spin.and_then(holding).unwrap_or(0));
    let mut index = from;
    while index <= to {
        let statement = all[index];
        if statement.kind() == Kind::Declaration && !statement.declares_plain_data() {
            to = all.len() - 1;
        }
        let stays_inside = statement.kind() == Kind::Declaration && statement.hoisted().is_none();
        while stays_inside && to + 1 < all.len() && statement.is_used_from(all[to].range().end) {
            to += 1;
        }
        index += 1;
        for exit in statement.exits() {
            let is_target = |it: Node| {
                it.kind() == Kind::Labelled
                    && it.field("label").map(Node::text) == exit.field("label").map(Node::text)
            };
            match exit.kind() {
                // Nobody waits for a thread that has ended.
                Kind::Return
                    if exit.is_in_function_with("__global__")
                        && exit.ancestors().last()?.parent()?.kind() == Kind::Function => {}
                Kind::Goto => {
                    let target = all.iter().position(|it| it.descendants().any(is_target))?;
                    (from, to) = (from.min(target), to.max(target));
                }
                _ => return None,
            }
        }
    }
    Some(all[from..=to].to_vec()).filter(|section| !section.iter().copied().any(has_sync))
}

fn wrap(sources: &Sources, section: &[Node]) -> Option<Vec<Edit>> {
    let (first, last) = (*section.first()?, *section.last()?);
    let (mut lines, mut assignments) = (Vec::new(), Vec::new());
    for declaration in
        section.iter().filter(|it| it.kind() == Kind::Declaration && it.is_used_from(last.range().end))
    {
        let hoisted = declaration.hoisted()?;
        lines.push(hoisted.declaration);
        assignments.push(declaration.replaced_by(hoisted.assignments));
    }
    sources.forget_names();
    let [lanes, lane, turn] = ["lanes", "own_lane", "turn"].map(|wish| sources.fresh_name(wish, first));
    let style = Style::around(first);
    let guarded = style.block(&format!("if ({lane} == {turn})"), &quote(first, last, &assignments)?);
    lines.extend([
        "// One lane at a time, so that none spins while another of its warp holds the lock.".to_owned(),
        format!("unsigned {lanes} = __activemask(), {lane};"),
        format!("asm(\"mov.u32 %0, %%laneid;\" : \"=r\"({lane}));"),
        "#pragma unroll 1".to_owned(),
        style.block(
            &format!("for (unsigned {turn} = 0; {turn} < 32; ++{turn})"),
            &format!("{guarded}\n__syncwarp({lanes});"),
        ),
    ]);
    Some(replace(first, last, &lines.join("\n")))
}
