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
    pub open_loops: Vec<OpenLoop>,
    /// It has such a loop, or names something that synchronises.
    pub may_synchronise: bool,
    /// The words in its body, among which are the functions that it calls.
    pub mentions: FxHashSet<String>,
    pub work: Work,
}

/// A loop with no counter in its header, which may therefore be a wait.
#[derive(Clone, Debug, PartialEq)]
pub struct OpenLoop {
    pub lines: RangeInclusive<u32>,
    /// It steps a variable that it also tests.
    pub counts: bool,
    pub work: Work,
}

/// What some code may do besides reading and computing.
#[derive(Clone, Debug, PartialEq)]
pub struct Work {
    /// It names something that no compiler removes, such as an atomic or a barrier.
    pub has_effect: bool,
    pub calls: FxHashSet<String>,
}

/// Assignments that a variable's old value goes into.
const STEPS: [&str; 9] = ["++", "--", "+=", "-=", "*=", "/=", "%=", "<<=", ">>="];

impl Work {
    fn of(code: &[Token]) -> Work {
        const EFFECTS: [&str; 7] =
            ["asm", "__asm", "atomic", "__sync", "__threadfence", "__shfl", "__nanosleep"];
        let is_called = |pair: &&[Token]| matches!(pair[1].text, "(" | "<" | "volatile" | "__volatile__");
        let calls: FxHashSet<_> = code
            .windows(2)
            .filter(is_called)
            .map(|pair| pair[0].text)
            .filter(is_name)
            .map(str::to_owned)
            .collect();
        Work { has_effect: calls.iter().any(|name| EFFECTS.iter().any(|it| name.starts_with(it))), calls }
    }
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
    let synchronises = |word: &&str| {
        let word = word.to_ascii_lowercase().replace("block", "").replace("clock", "");
        SYNCHRONISING.iter().any(|part| word.contains(part))
    };
    let open_loops: Vec<_> = (0..body.len()).filter_map(|position| open_loop(body, position)).collect();
    let words: FxHashSet<_> = body.iter().map(|token| token.text).filter(is_name).collect();
    let file = &body[0].file;
    let first_line = head.iter().find(|token| token.file == *file).unwrap_or(&body[0]).line;
    Definition {
        name: name.to_owned(),
        file: file.clone(),
        lines: first_line..=body[body.len() - 1].line,
        is_kernel: has_attribute(head, "global"),
        is_template,
        may_synchronise: !open_loops.is_empty() || words.iter().any(synchronises),
        open_loops,
        mentions: words.into_iter().map(str::to_owned).collect(),
        work: Work::of(body),
    }
}

/// The statement at `start` in a function, if it is a loop without a counter.
fn open_loop(function: &[Token], start: usize) -> Option<OpenLoop> {
    let (before, tokens) = function.split_at(start);
    let keyword = &tokens[0];
    if keyword.text == "goto" {
        return Some(OpenLoop { lines: keyword.line..=keyword.line, counts: false, work: Work::of(&[]) });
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
            has_no_condition
                || !header
                    .iter()
                    .any(|token| STEPS.contains(&token.text) || ["<<", ">>", ":"].contains(&token.text))
        }
    };
    let body = close + tokens[close..].iter().position(|token| matches!(token.text, "{" | ";"))?;
    let end = closing(tokens, body);
    is_open.then(|| {
        let whole = &function[start_of_do(before).unwrap_or(start)..=start + end];
        OpenLoop { lines: keyword.line..=tokens[end].line, counts: counts(whole), work: Work::of(whole) }
    })
}

/// Where `do` stands, if `tokens` end with its block.
fn start_of_do(tokens: &[Token]) -> Option<usize> {
    let mut depth = 0;
    let opens = |token: &Token| {
        depth += i32::from(token.text == "}") - i32::from(token.text == "{");
        depth <= 0
    };
    tokens.iter().rposition(opens)?.checked_sub(1).filter(|&position| tokens[position].text == "do")
}

fn is_name(word: &&str) -> bool {
    word.starts_with(|first: char| first.is_alphabetic() || first == '_')
}

fn counts(code: &[Token]) -> bool {
    // `x &= x - 1` steps, but `seen &= *flag` may be a poll.
    let is_step = |three: &&[Token]| {
        STEPS.contains(&three[1].text) || three[1].text == "&=" && three[0].text == three[2].text
    };
    let around_steps = code.windows(3).filter(is_step);
    let stepped: FxHashSet<_> =
        around_steps.filter_map(|three| [three[0].text, three[2].text].into_iter().find(is_name)).collect();
    let tests = (1..code.len()).filter(|&at| matches!(code[at - 1].text, "if" | "while" | "for"));
    tests.flat_map(|at| &code[at..=closing(code, at)]).any(|token| stepped.contains(token.text))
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
        let lines: Vec<_> = definitions[0].open_loops.iter().map(|it| it.lines.clone()).collect();
        assert_eq!(lines, [4..=4, 5..=7, 8..=8]);
    }

    #[test]
    fn a_loop_is_known_to_count_or_to_have_an_effect() {
        for (code, expected) in [
            ("while (*p == 0) { spins++; }", (false, false)),
            ("while (x >>= 1) {}", (true, false)),
            ("for (;;) { if (t == 0) return u; t %= u; }", (true, false)),
            ("while (k > 0) { f(); --k; }", (true, false)),
            ("do { old = atomicCAS(p, 0, 1); } while (old);", (false, true)),
            ("while (*p) { asm volatile(\"nop;\"); }", (false, true)),
            ("while (x) { ++c; x &= x - 1; }", (true, false)),
            ("while (busy) busy &= *flag;", (false, false)),
        ] {
            let found = &read(&format!("__device__ void f() {{ {code} }}"))[0].open_loops[0];
            assert_eq!((found.counts, found.work.has_effect), expected, "{code}");
        }
    }
}
