//! Words and warps under the names that the reader knows.

use std::sync::LazyLock;

use regex::Regex;

use crate::confirm::Subject;
use crate::input::{demangle, text};
use crate::launch::{Shape, variable_name};
use crate::sim::{CLUSTER_BARRIER, Lanes, WarpId};

pub struct Names {
    /// Each parameter's name, and whether it points to words. Empty if the source does not say.
    parameters: Vec<(String, bool)>,
    /// The variables that are one word.
    scalars: Vec<String>,
    shape: Shape,
}

impl Names {
    pub fn new(subject: &Subject, shape: Shape) -> Names {
        let expected = subject.kernel().attributes.parameters.as_ref().map(Vec::len);
        let parameters =
            declaration(subject).map(|text| parameters(&text)).filter(|all| Some(all.len()) == expected);
        let scalars = subject.module().variables.iter().filter(|(_, variable)| variable.size <= 8);
        let scalars = scalars.map(|(symbol, _)| variable_name(symbol)).collect();
        Names { parameters: parameters.unwrap_or_default(), scalars, shape }
    }

    /// Turns the simulator's `byte 4 of argument 0` into `locks[1]`.
    pub fn word(&self, described: &str) -> String {
        let named = || {
            let (offset, index) = described.strip_prefix("byte ")?.split_once(" of argument ")?;
            let (offset, (name, holds_words)) =
                (offset.parse::<u64>().ok()?, self.parameters.get(index.parse::<usize>().ok()?)?);
            Some(if *holds_words {
                format!("{name}[{}]", offset / 4)
            } else {
                format!("byte {offset} of {name}")
            })
        };
        // A listing does not say how large its variables are, and a lock most often is one.
        let whole = described
            .strip_prefix("byte 0 of ")
            .filter(|&name| name.starts_with("variable ") || self.scalars.iter().any(|it| it == name));
        named().unwrap_or_else(|| whole.unwrap_or(described).to_owned())
    }

    pub fn warp(&self, id: WarpId) -> String {
        if self.shape.grid.count() > 1 {
            format!("block {} warp {}", id.block, id.warp)
        } else {
            format!("warp {}", id.warp)
        }
    }

    pub fn lanes(&self, id: WarpId, lanes: Lanes) -> String {
        if self.shape.grid.count() == 1 && self.shape.block.count() <= 32 {
            return lanes.to_string();
        }
        format!("{lanes} of {}", self.warp(id))
    }
}

pub fn barrier(id: u8) -> String {
    if id == CLUSTER_BARRIER { "the cluster's barrier".to_owned() } else { format!("barrier {id}") }
}

/// A word that is a lock, without saying so twice.
pub fn lock(name: &str) -> String {
    if name.starts_with("lock") { name.to_owned() } else { format!("the lock {name}") }
}

/// The text after the opening bracket of the kernel's parameters, unless several kernels have its name.
fn declaration(subject: &Subject) -> Option<String> {
    let demangled = demangle(&subject.kernel().name);
    let name = demangled.split(['(', '<']).next()?.rsplit([' ', ':']).next()?;
    let definitions: Vec<_> =
        subject.image.outline.iter().filter(|it| it.is_kernel && it.name == name).collect();
    let [definition] = definitions[..] else { return None };
    let content = text::read(&definition.file).ok()?;
    let lines =
        content.lines().take(*definition.lines.end() as usize).skip(*definition.lines.start() as usize - 1);
    let code: String = lines.flat_map(|line| [line.split("//").next().unwrap_or(line), " "]).collect();
    let opening = Regex::new(&format!(r"\b{}\s*\(", regex::escape(name))).ok()?;
    Some(code[opening.find(&code)?.end()..].to_owned())
}

/// Empty unless each is as plain as `const int* name`.
fn parameters(declaration: &str) -> Vec<(String, bool)> {
    static PLAIN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^([\w\s:<>*&]*[\s*&])(\w+)\s*$").expect("valid"));
    static WORDS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^((const|volatile|unsigned|int|float|u?int32_t)\s*)+\*\s*((const|__restrict__)\s*)*$")
            .expect("valid")
    });
    let parse = |text: &str| {
        let (_, [kind, name]) = PLAIN.captures(text.trim())?.extract();
        Some((name.to_owned(), WORDS.is_match(kind)))
    };
    let list = declaration.split(')').next().unwrap_or_default();
    list.split(',').map(parse).collect::<Option<_>>().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_pointer_to_words_is_indexed() {
        let declaration = "volatile unsigned *__restrict__ locks, Node* nodes, unsigned long long* wide) {";
        let names =
            Names { parameters: parameters(declaration), scalars: Vec::new(), shape: Shape::default() };
        assert_eq!(names.word("byte 8 of argument 0"), "locks[2]");
        assert_eq!(names.word("byte 8 of argument 1"), "byte 8 of nodes");
        assert_eq!(names.word("byte 8 of argument 2"), "byte 8 of wide");
        assert_eq!(names.word("byte 8 of shared memory"), "byte 8 of shared memory");
        assert_eq!(parameters("int*, int* out)"), []);
    }
}
