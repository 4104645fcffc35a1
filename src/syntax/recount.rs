//! Corrects a constant count of arrivals or bytes.

use indexmap::IndexMap;

use super::{Edit, Frame, Kind, Node, words};

/// Proposals that change a constant argument by as much as takes `expected` to `got`. With `is_whole`, one
/// argument gives all that is expected. Only the calls that `may_count` are looked at: those in `frames`, and
/// then their kin in the same functions, since a compiler merges neighbours and keeps the line of one.
pub fn recounted(
    frames: &[Frame],
    expected: u32,
    got: u32,
    is_whole: bool,
    may_count: impl Fn(&str) -> bool,
) -> Vec<Vec<Edit>> {
    let own: Vec<_> = frames.iter().flat_map(|frame| frame.nodes()).collect();
    let is_kin = |node: &Node| {
        node.callee().is_some_and(|callee| !is_whole || own.iter().any(|it| it.callee() == Some(callee)))
    };
    let kin = frames.iter().filter_map(|frame| frame.function()).flat_map(Node::descendants).filter(is_kin);
    let mut by_spelling = IndexMap::<String, Vec<Edit>>::new();
    let mut propose = |spelling: &str, edit: Edit| {
        let edits = by_spelling.entry(spelling.to_owned()).or_default();
        edits.extend((!edits.contains(&edit)).then_some(edit));
    };
    for node in own.iter().copied().chain(kin) {
        if node.kind() == Kind::String && node.text().contains("bar") && may_count(node.text()) {
            let literal = format!("{expected};");
            if let Some(start) =
                node.text().rfind(&literal).filter(|&at| node.text()[..at].ends_with([' ', ',']))
            {
                let start = node.range().start + start;
                propose(&expected.to_string(), node.edit(start..start + literal.len(), format!("{got};")));
            }
        }
        let arguments = node.arguments().into_iter().filter(|_| node.callee().is_some_and(&may_count));
        for argument in arguments.filter(|&argument| is_constant(argument) || argument.text() == "blockDim.x")
        {
            corrected(argument, expected.into(), got.into(), is_whole)
                .into_iter()
                .for_each(|text| propose(argument.text(), argument.replaced_by(text)));
        }
    }
    // Places that give a count in the same words likely mean the same one.
    let singles = by_spelling.values().flatten().map(|edit| vec![edit.clone()]);
    by_spelling.values().cloned().chain(singles).collect()
}

fn is_constant(expression: Node) -> bool {
    let is_fixed = |name: Node| match name.definition() {
        Some((declaration, _)) => {
            declaration.is_declared_with(&["const", "constexpr"]) && declaration.kind() != Kind::Parameter
        }
        None => !name.text().contains(char::is_lowercase),
    };
    let mut parts = expression.search(|node| node.production() != "sizeof_expression");
    !words(expression.text()).any(|word| word == "true" || word == "false")
        && parts.all(|node| match node.kind() {
            Kind::Identifier => is_fixed(node),
            kind => {
                !matches!(kind, Kind::Call | Kind::Pointer | Kind::Subscript | Kind::Field | Kind::String)
            }
        })
}

fn value(literal: Node) -> Option<i64> {
    literal.text().trim_end_matches(['u', 'U']).parse().ok()
}

/// By dropping the term or the factor that is too much, if there is one.
fn corrected(count: Node, expected: i64, got: i64, is_whole: bool) -> Option<String> {
    let excess = expected - got;
    if let Some(value) = value(count) {
        return (value > excess && (!is_whole || value == expected)).then(|| (value - excess).to_string());
    }
    let sides = count.field("left").zip(count.field("right")).into_iter();
    let rest = sides.flat_map(|(left, right)| [(left, right), (right, left)]).find(|&(_, other)| match count
        .operator()
    {
        Some("+") => value(other) == Some(excess),
        Some("*") => value(other).is_some_and(|factor| factor * got == expected),
        _ => false,
    });
    let term = count
        .field("right")
        .filter(|_| count.operator() == Some("+"))
        .and_then(value)
        .filter(|&term| term > excess);
    Some(match rest {
        Some((rest, _)) => rest.text().to_owned(),
        None if term.is_some() => format!("{} + {}", count.field("left")?.text(), term? - excess),
        None if is_whole => got.to_string(),
        None => format!("{} {} {}", count.as_operand(), if excess > 0 { '-' } else { '+' }, excess.abs()),
    })
}
