//! Gives a warp sync the mask of the lanes that come to it, by a vote at each branch on the way.

use super::layout::insert_before;
use super::{Edit, Frame, Kind, Node, Sources};

const ALL_LANES: &str = "0xffffffffu";
/// Guards that are tried alone, before all are.
const SINGLES: usize = 3;

/// A statement that decides whether a lane comes to the sync.
#[derive(Clone, Copy)]
struct Guard<'s> {
    statement: Node<'s>,
    condition: Node<'s>,
    way: Way<'s>,
}

/// How a lane gets past a guard.
#[derive(Clone, Copy)]
enum Way<'s> {
    /// Its condition has this value.
    If(bool),
    /// It has the value of this case.
    Case(Node<'s>),
    /// It stays in the loop.
    Loop,
    /// It does not break out of this loop.
    Stays(Node<'s>),
}

fn is_warp_sync(callee: &str) -> bool {
    callee.starts_with("__") && callee.ends_with("_sync") || callee == "__syncwarp"
}

/// Proposals for the sync at `frames`, where the warp splits at one of the lines of `branch`.
pub fn with_voted_masks(sources: &Sources, frames: &[Frame], branch: &[Frame]) -> Vec<Vec<Edit>> {
    let (mut proposals, mut position, mut inner_edits) = (Vec::new(), 0, Vec::new());
    for frame in frames {
        let Some(call) = frame.spots(is_warp_sync).into_iter().find(|it| it.kind() == Kind::Call) else {
            break;
        };
        let (guards, mask) = (guards(call), call.arguments().get(position).copied());
        let splits = |guard: &&Guard| branch.iter().any(|it| guard.condition.lines().contains(&it.line));
        let mut singles: Vec<_> = guards.iter().rev().collect();
        singles.sort_by_key(|guard| !splits(guard));
        let chosen = singles
            .into_iter()
            .take(SINGLES)
            .map(std::slice::from_ref)
            .chain((guards.len() > 1).then_some(&guards[..]));
        proposals.extend(chosen.filter_map(|guards| {
            Some([vote(sources, guards, call, position)?, inner_edits.clone()].concat())
        }));
        let Some(parameters) = call.function().and_then(Node::parameters) else { break };
        let is_mask = |parameter: &Node| mask.is_some() && parameter.declared_name() == mask.map(Node::text);
        position = parameters.children().iter().position(is_mask).unwrap_or_else(|| {
            inner_edits.extend(mask_from_caller(sources, parameters, call, position));
            parameters.children().len()
        });
    }
    proposals
}

/// Gives the function around `call`, which has a mask of its own, a last parameter in the place of that.
fn mask_from_caller(sources: &Sources, parameters: Node, call: Node, position: usize) -> Vec<Edit> {
    sources.forget_names();
    let (name, body) = (sources.fresh_name("lanes", call), call.ancestors().last().unwrap_or(call));
    let given = call.arguments().get(position).copied();
    let local = given.and_then(|it| initialiser(it, body.range().start));
    let default = local.or(given).map_or(ALL_LANES, Node::text);
    let uses = local
        .map_or_else(|| masked(body.descendants(), call, position, &name), |it| vec![it.replaced_by(&name)]);
    [vec![parameters.appended(&format!("unsigned {name} = {default}"))], uses].concat()
}

/// That of a variable which is declared after the offset `from`.
fn initialiser(mask: Node<'_>, from: usize) -> Option<Node<'_>> {
    let (declaration, declarator) = Some(mask).filter(|it| it.kind() == Kind::Identifier)?.definition()?;
    declarator.field("value").filter(|_| declaration.range().start > from)
}

/// Hands `mask` to those of `nodes` that are syncs with the mask of `call`, or with none.
fn masked<'s>(nodes: impl Iterator<Item = Node<'s>>, call: Node, position: usize, mask: &str) -> Vec<Edit> {
    let given = call.arguments().get(position).map(|it| it.text());
    let edit = |other: Node| {
        let position = if other.callee()? == call.callee()? {
            position
        } else {
            is_warp_sync(other.callee()?).then_some(0)?
        };
        match other.arguments().get(position) {
            Some(own) => (Some(own.text()) == given).then(|| own.replaced_by(mask)),
            None => Some(other.field("arguments")?.appended(mask)),
        }
    };
    nodes.filter_map(edit).collect()
}

/// Outermost first.
fn guards(call: Node) -> Vec<Guard> {
    let mut guards = Vec::new();
    let mut add = |statement, way| {
        guards.extend(Node::condition(statement).map(|condition| Guard { statement, condition, way }))
    };
    for node in call.ancestors() {
        let Some(parent) = node.parent() else { break };
        match parent.kind() {
            Kind::If if parent.body() == Some(node) => add(parent, Way::If(true)),
            Kind::Else => parent.parent().into_iter().for_each(|branch| add(branch, Way::If(false))),
            Kind::Case => {
                let switch = parent.ancestors().find(|it| it.kind() == Kind::Switch);
                switch
                    .zip(parent.field("value"))
                    .into_iter()
                    .for_each(|(switch, value)| add(switch, Way::Case(value)));
            }
            Kind::Block => {
                let earlier = node.siblings().into_iter().take_while(|&it| it != node).collect::<Vec<_>>();
                let skips = earlier
                    .into_iter()
                    .rev()
                    .filter(|it| it.jump().is_some_and(|jump| jump.kind() != Kind::Break));
                skips.for_each(|skip| add(skip, Way::If(false)));
            }
            _ if parent.is_loop() && parent.body() == Some(node) => {
                let breaks = node
                    .contents()
                    .into_iter()
                    .rev()
                    .filter(|it| it.jump().is_some_and(|jump| jump.kind() == Kind::Break));
                breaks.for_each(|exit| add(exit, Way::Stays(parent)));
                if matches!(parent.kind(), Kind::For | Kind::While) {
                    add(parent, Way::Loop);
                }
            }
            _ => {}
        }
    }
    guards.reverse();
    guards
}

/// The mask is argument `position` of `call`.
fn vote(sources: &Sources, guards: &[Guard], call: Node, position: usize) -> Option<Vec<Edit>> {
    sources.forget_names();
    let outermost = guards.first().filter(|_| !call.is_in_function_with("__host__"))?;
    let start = if let Way::Stays(it) = outermost.way { it } else { outermost.statement };
    let given = call.arguments().get(position).copied();
    // A constant that is declared behind the guard cannot be named before it.
    let own = given.and_then(|it| initialiser(it, start.range().start));
    let mut mask = own.or(given).map_or(ALL_LANES, Node::text).to_owned();

    let (mut edits, mut carried) = (Vec::new(), Vec::<(Node, String)>::new());
    for &Guard { statement, condition, way } in guards {
        let mut lines = Vec::new();
        // A condition that has effects or reads memory is evaluated once.
        let (holds, fails) =
            if condition.is_harmless() && !matches!(way, Way::Loop) || matches!(way, Way::Case(_)) {
                (condition.text().to_owned(), condition.negated())
            } else {
                let name = sources.fresh_name(if let Way::Loop = way { "goes_on" } else { "taken" }, call);
                lines.push(format!("const bool {name} = {};", condition.text()));
                let rest = match (way, statement.kind()) {
                    (Way::Loop, Kind::For) => "",
                    (Way::Loop, _) => "true",
                    _ => &name,
                };
                edits.push(condition.replaced_by(rest));
                (name.clone(), format!("!{name}"))
            };
        let (comes, around) = match way {
            Way::If(true) => (holds, None),
            Way::If(false) => (fails.clone(), None),
            Way::Case(value) => (
                Some(format!("{} == {}", condition.as_operand(), value.text()))
                    .filter(|_| condition.is_pure())?,
                None,
            ),
            Way::Loop => (holds, Some(statement)),
            Way::Stays(around) => (fails.clone(), Some(around)),
        };
        match around {
            Some(around) => {
                if carried.last().is_none_or(|(known, _)| *known != around) {
                    let name = sources.fresh_name("active", call);
                    edits.extend(insert_before(around, &format!("unsigned {name} = {mask};")));
                    mask.clone_from(&name);
                    carried.push((around, name));
                }
                lines.push(format!("{mask} = __ballot_sync({mask}, {comes});"));
            }
            None => {
                let name = sources.fresh_name("active", call);
                lines.push(format!("const unsigned {name} = __ballot_sync({mask}, {comes});"));
                mask = name;
            }
        }
        if let Way::Loop = way {
            lines.push(format!("if ({fails}) break;"));
            edits.extend(insert_before(*statement.body()?.contents().first()?, &lines.join("\n")));
        } else {
            edits.extend(insert_before(statement, &lines.join("\n")));
        }
    }

    let innermost = guards.last()?;
    let behind = |node: &Node| {
        node.parent().is_some_and(|it| {
            innermost.statement.contains(*node)
                && (it == innermost.statement || it.parent() == Some(innermost.statement))
        })
    };
    let region = match innermost.way {
        Way::Case(value) => value.parent()?,
        _ => call.ancestors().filter(behind).last().or_else(|| innermost.statement.parent())?,
    };
    let is_later = |node: &Node| {
        matches!(innermost.way, Way::Stays(_)) && node.contains(call)
            || node.range().start > innermost.condition.range().end
    };
    edits.extend(masked(region.descendants().filter(is_later), call, position, &mask));
    Some(edits)
}
