//! The device functions that a user's files define, read off the preprocessor's output.
//!
//! Machine code cannot show what was left out of it. This is only enough C++ to ask whether a function
//! or a loop of the source is missing there, so no finding ever rests on it.

use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::tokens::{Token, closing, tokenize};

#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub name: String,
    /// Resolved by [`super::paths::resolve`].
    pub file: Arc<Path>,
    pub lines: RangeInclusive<u32>,
    pub is_kernel: bool,
    /// Also true of a member of a class template.
    pub is_template: bool,
    /// The lines of each loop that has no counter, and so may be a wait.
    pub open_loops: Vec<RangeInclusive<u32>>,
    /// It has such a loop, or names something that synchronises.
    pub may_synchronise: bool,
    /// The words in its body, among which are the functions that it calls.
    pub mentions: FxHashSet<String>,
}

/// `directory` is where the preprocessor ran.
pub fn outline(preprocessed: &str, directory: &Path) -> Vec<Definition> {
    let tokens = tokenize(preprocessed, directory);
    let mut definitions = Vec::new();
    // For each open brace, whether a template encloses what follows.
    let mut scopes: Vec<bool> = Vec::new();
    let (mut start, mut position) = (0, 0);
    while let Some(token) = tokens.get(position) {
        let head = &tokens[start..position];
        let is_template =
            || scopes.last() == Some(&true) || head.iter().any(|token| token.text == "template");
        match token.text {
            "{" => match function_name(head) {
                Some(name) => {
                    let end = closing(&tokens, position);
                    definitions.push(define(name, head, &tokens[position..=end], is_template()));
                    position = end;
                }
                None => scopes.push(is_template()),
            },
            "}" => drop(scopes.pop()),
            _ => {}
        }
        position += 1;
        if matches!(token.text, "{" | "}" | ";") {
            start = position;
        }
    }
    definitions
}

fn has_attribute(head: &[Token], name: &str) -> bool {
    head.windows(4).any(|tokens| tokens[0].text == "__attribute__" && tokens[3].text == name)
}

/// The name that `head` declares, if it starts a device function.
fn function_name<'a>(head: &[Token<'a>]) -> Option<&'a str> {
    if !has_attribute(head, "device") && !has_attribute(head, "global") {
        return None;
    }
    let mut position = 1;
    while position < head.len() {
        let before = head[position - 1].text;
        match head[position].text {
            "(" if ["__attribute__", "decltype", "alignas"].contains(&before) => {
                position = closing(head, position)
            }
            "(" if before.starts_with(|first: char| first.is_alphabetic() || first == '_') => {
                return Some(before);
            }
            "(" if head.iter().any(|token| token.text == "operator") => return Some("operator"),
            "(" => return Some("a lambda or specialisation"),
            _ => {}
        }
        position += 1;
    }
    None
}

fn define(name: &str, head: &[Token], body: &[Token], is_template: bool) -> Definition {
    const SYNCHRONISING: [&str; 6] = ["atomic", "sync", "barrier", "lock", "acquire", "asm"];
    let synchronises = |token: &Token| {
        let word = token.text.to_ascii_lowercase().replace("block", "").replace("clock", "");
        SYNCHRONISING.iter().any(|part| word.contains(part))
    };
    let open_loops: Vec<_> = (0..body.len()).filter_map(|position| open_loop(&body[position..])).collect();
    let file = &body[0].file;
    let first_line = head.iter().find(|token| token.file == *file).unwrap_or(&body[0]).line;
    Definition {
        name: name.to_owned(),
        file: file.clone(),
        lines: first_line..=body[body.len() - 1].line,
        is_kernel: has_attribute(head, "global"),
        is_template,
        may_synchronise: !open_loops.is_empty() || body.iter().any(synchronises),
        open_loops,
        mentions: body.iter().map(|token| token.text.to_owned()).collect(),
    }
}

/// The lines of the statement that `tokens` starts with, if it is a loop without a counter.
fn open_loop(tokens: &[Token]) -> Option<RangeInclusive<u32>> {
    const STEPS: [&str; 9] = ["++", "--", "+=", "-=", "*=", "/=", "<<", ">>", ":"];
    let keyword = &tokens[0];
    if keyword.text == "goto" {
        return Some(keyword.line..=keyword.line);
    }
    if !matches!(keyword.text, "while" | "for") || tokens.get(1)?.text != "(" {
        return None;
    }
    let close = closing(tokens, 1);
    let is_open = match (keyword.text, tokens.get(2..close)?) {
        ("while", [constant]) => !matches!(constant.text, "0" | "false"),
        ("while", _) => true,
        (_, header) => {
            let mut clauses = header.split(|token| token.text == ";");
            let has_no_condition = clauses.nth(1).is_some_and(<[_]>::is_empty);
            has_no_condition || !header.iter().any(|token| STEPS.contains(&token.text))
        }
    };
    let body = close + tokens[close..].iter().position(|token| matches!(token.text, "{" | ";"))?;
    is_open.then(|| keyword.line..=tokens[closing(tokens, body)].line)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(source: &str) -> Vec<Definition> {
        let expanded = source
            .replace("__device__", "__attribute__((device))")
            .replace("__global__", "__attribute__((global))");
        outline(
            &format!(
                "# 1 \"/usr/include/a.h\" 3\n__attribute__((device)) void system() {{}}\n# 1 \"/a.cu\"\n{expanded}"
            ),
            Path::new(""),
        )
    }

    #[test]
    fn only_the_users_device_functions_are_listed() {
        let definitions = read(
            "__device__ int table[2] = {1, 2};\n\
             template <class T> struct Box {\n__device__ T get() { return '}'; }\n};\n\
             namespace n { __global__ void __attribute__((launch_bounds(32))) k() {\nputs(\"\\\"{\");\n} }\n\
             int main() { while (running()) {} }",
        );
        let listed: Vec<_> = definitions
            .iter()
            .map(|it| (&*it.name, it.lines.clone(), it.is_kernel, it.is_template))
            .collect();
        assert_eq!(listed, [("get", 3..=3, false, true), ("k", 5..=7, true, false)]);
    }

    #[test]
    fn counted_loops_and_macro_wrappers_are_not_open() {
        let definitions = read(
            "__device__ void f(int* p) {\nfor (int i = 0; i < 4; ++i) {}\ndo {} while (0);\nwhile (*p == 0);\n\
             for (;;) {\nif (*p) break;\n}\nfor (int v = 0; !v; v = *p) {}\n}",
        );
        assert_eq!(definitions[0].open_loops, [4..=4, 5..=7, 8..=8]);
    }
}
