//! What tells a kernel from the others of its name.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use cpp_demangle::{DemangleNodeType, DemangleOptions, DemangleWrite, Symbol};

use super::InputReport;
use crate::input::{demangle, template_name};

/// A name up to this long is shown whole.
const SHORT: usize = 64;
const VARYING: &str = "?";

type Families = BTreeMap<String, BTreeSet<String>>;

/// The kernels of a check as people are shown them.
pub struct KernelNames<'a> {
    /// Demangled, by template name. A library has thousands, and most reports need none.
    families: LazyCell<Families, Box<dyn FnOnce() -> Families + 'a>>,
}

impl<'a> KernelNames<'a> {
    pub fn among(inputs: &'a [InputReport]) -> KernelNames<'a> {
        let families = move || {
            let symbols: BTreeSet<_> = inputs
                .iter()
                .flat_map(|input| input.checked.values().flat_map(|kernels| kernels.keys()))
                .collect();
            let mut families = Families::new();
            for symbol in symbols {
                families.entry(template_name(symbol)).or_default().insert(demangle(symbol));
            }
            families
        };
        KernelNames { families: LazyCell::new(Box::new(families)) }
    }

    /// A long name keeps only the arguments in which it differs from the other kernels of that name.
    pub fn short(&self, symbol: &str) -> String {
        let (name, family) = (demangle(symbol), template_name(symbol));
        if name.len() <= SHORT {
            return name;
        }
        cut(&name, &family, self.families.get(&family).into_iter().flatten())
    }
}

fn cut<'a>(name: &str, family: &str, rivals: impl Iterator<Item = &'a String>) -> String {
    let own = words(name);
    let Some(first) = own.first().filter(|_| own.len() > 1) else { return name.to_owned() };
    let difference = |rival: &'a String| {
        let theirs = words(rival);
        own.iter()
            .zip(&theirs)
            .position(|(a, b)| (&a.text, a.depth) != (&b.text, b.depth))
            .or_else(|| (own.len() != theirs.len()).then(|| own.len().min(theirs.len() + 1) - 1))
    };
    let telling: BTreeSet<usize> = rivals.filter_map(difference).filter(|&position| position > 0).collect();
    let (mut parts, mut next) = (Vec::new(), 1);
    for position in telling {
        parts.extend((position > next).then(|| "…".to_owned()));
        let word = &own[position];
        let text = if word.opens == Some('<') { format!("{}<…>", word.text) } else { word.text.clone() };
        // A bare `128` says less than `Int<128>`.
        let parent = own[..position].iter().rfind(|other| other.depth < word.depth && other.depth > 0);
        parts.push(match parent.filter(|parent| parent.opens == Some('<')) {
            Some(parent) => format!("{}<{text}>", parent.text.rsplit("::").next().unwrap_or_default()),
            None => text,
        });
        next = position + 1;
    }
    parts.extend((next < own.len()).then(|| "…".to_owned()));
    let [open, close] = if first.opens == Some('<') { ['<', '>'] } else { ['(', ')'] };
    format!("{family}{open}{}{close}", parts.join(", "))
}

/// A name, an argument or a parameter, without the arguments that it has itself.
struct NamePart {
    text: String,
    depth: usize,
    opens: Option<char>,
}

fn words(name: &str) -> Vec<NamePart> {
    let name = name.replace("(anonymous namespace)::", "");
    let (mut words, mut depth) = (Vec::new(), 0usize);
    for piece in name.split_inclusive(['<', '>', '(', ')', ',']) {
        let text = piece.trim_end_matches(['<', '>', '(', ')', ',']).trim().to_owned();
        let opens = piece.chars().last().filter(|end| matches!(end, '<' | '('));
        words.extend((!text.is_empty()).then_some(NamePart { text, depth, opens }));
        depth =
            (depth + usize::from(opens.is_some())).saturating_sub(usize::from(piece.ends_with(['>', ')'])));
    }
    words
}

/// A kernel's parameter types, the same for all instances of a template: `T, int`, where `T` is any
/// type that is made from a template parameter.
pub fn declared_parameters(symbol: &str) -> String {
    let mut declaration = Declaration::default();
    let options = DemangleOptions::new().no_return_type();
    let symbol = Some(symbol).filter(|name| name.starts_with("_Z")).and_then(|name| Symbol::new(name).ok());
    if symbol.is_none_or(|symbol| symbol.structured_demangle(&mut declaration, &options).is_err()) {
        return String::new();
    }
    // The names of private namespaces hold a hash of the file.
    let text = declaration.text.replace("(anonymous namespace)::", "");
    let list = text.split_once('(').and_then(|(_, rest)| rest.rsplit_once(')')).map_or("", |(list, _)| list);
    let plain = |parameter: &str| match parameter.contains(VARYING) {
        true => "T".to_owned(),
        false => parameter.split_inclusive([' ', ':']).filter(|it| !it.starts_with("_INTERNAL_")).collect(),
    };
    list.split(", ").map(plain).collect::<Vec<_>>().join(", ")
}

/// Takes a demangled name down without template arguments, and with a mark for each template parameter.
#[derive(Default)]
struct Declaration {
    text: String,
    nodes: Vec<DemangleNodeType>,
}

impl DemangleWrite for Declaration {
    fn push_demangle_node(&mut self, node: DemangleNodeType) {
        if node == DemangleNodeType::TemplateParam {
            let _ = self.write_string(VARYING);
        }
        self.nodes.push(node);
    }

    fn write_string(&mut self, text: &str) -> fmt::Result {
        let varies =
            |node: &_| matches!(node, DemangleNodeType::TemplateParam | DemangleNodeType::TemplateArgs);
        if !self.nodes.iter().any(varies) {
            self.text += text;
        }
        Ok(())
    }

    fn pop_demangle_node(&mut self) {
        self.nodes.pop();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instances_share_their_parameters_and_overloads_do_not() {
        for (symbol, expected) in [
            ("_Z1kPiS_", "int*, int*"),
            ("_Z1kPiPf", "int*, float*"),
            ("_Z1kIiEvPT_i", "T, int"),
            ("_Z1kIfEvPT_i", "T, int"),
            ("_Z1kIN1a1BEEvPT_S3_", "T, T"),
            ("_Z1kILi4EEv3BoxIXT_EE", "Box<>"),
            ("plain", ""),
        ] {
            assert_eq!(declared_parameters(symbol), expected, "{symbol}");
        }
    }

    #[test]
    fn a_name_keeps_what_tells_it_apart() {
        let name = |tile, kind| {
            format!("lib::gemm<lib::Op<lib::Tile<lib::Int<{tile}>, lib::Int<8> >, {kind}>, 3>(Params)")
        };
        let all = [name(64, "float"), name(128, "float"), name(128, "double")];
        assert_eq!(
            all.each_ref().map(|it| cut(it, "lib::gemm", all.iter())),
            [
                "lib::gemm<…, Int<64>, …>",
                "lib::gemm<…, Int<128>, …, Op<float>, …>",
                "lib::gemm<…, Int<128>, …, Op<double>, …>"
            ]
        );
        assert_eq!(cut(&all[0], "lib::gemm", all[..1].iter()), "lib::gemm<…>");
        let overloads = ["k(int*, int*)".to_owned(), "k(int*, int*, float)".to_owned()];
        assert_eq!(
            overloads.each_ref().map(|it| cut(it, "k", overloads.iter())),
            ["k(…, int*)", "k(…, float)"]
        );
    }
}
