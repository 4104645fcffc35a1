//! Control-flow graphs in Graphviz's language.

use crate::explain::{EdgeKind, Graph};
use crate::report::printable;

/// One cluster for each titled graph.
pub fn render<'m>(graphs: impl IntoIterator<Item = (String, Graph<'m>)>) -> String {
    let clusters = graphs.into_iter().enumerate().map(|(id, (title, graph))| cluster(id, &title, &graph));
    format!(
        "digraph warplock {{\n  node [shape=box, fontname=monospace]\n{}}}\n",
        String::from_iter(clusters)
    )
}

fn cluster(id: usize, title: &str, graph: &Graph) -> String {
    let mut text = format!("  subgraph cluster_{id} {{\n    label=\"{}\"\n", escaped(title));
    for (number, block) in graph.blocks.iter().enumerate() {
        let rows = &graph.rows[block.clone()];
        let lines =
            rows.iter().map(|row| format!("{:04x}  {}\\l", row.head().address, escaped(&row.head().text)));
        let function = escaped(&rows[0].function.name);
        text +=
            &format!("    b{id}_{number} [tooltip=\"{function}\", label=\"{}\"]\n", String::from_iter(lines));
    }
    for edge in &graph.edges {
        let style = match edge.kind {
            EdgeKind::Next => "",
            EdgeKind::Jump => " [label=jump]",
            EdgeKind::Call => " [label=call, style=dashed]",
            EdgeKind::Return => " [label=return, style=dashed]",
            EdgeKind::Rejoin => " [label=rejoin, style=bold]",
        };
        text += &format!("    b{id}_{} -> b{id}_{}{style}\n", edge.from, edge.to);
    }
    text + "  }\n"
}

/// Graphviz reads both backslash escapes and HTML entities in a label.
fn escaped(text: &str) -> String {
    printable(text).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;").replace('\n', " ")
}
