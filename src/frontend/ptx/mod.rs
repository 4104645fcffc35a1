//! The PTX front end: text to tokens, tokens to statements, statements to [`crate::ir`].
//!
//! The grammar is that of <https://docs.nvidia.com/cuda/parallel-thread-execution/>.

mod lexer;
mod lower;
mod operand;
mod parser;
mod syntax;
#[cfg(test)]
mod tests;

use crate::ir::Module;

/// Reads as much as it can. The rest becomes unknown instructions and problems.
pub fn parse(text: &str) -> Module {
    lower::module(&parser::parse(text, module_start(text).unwrap_or(0)))
}

pub fn is_ptx(text: &str) -> bool {
    module_start(text).is_some()
}

/// Whether the text stops before the body of a function, where ptxas may still accept it.
pub fn is_cut_short(text: &str) -> bool {
    // Compilers announce a function in a comment.
    let is_announced = |(before, _): &(&str, &str)| before.trim_end().ends_with("//");
    match text.rsplit_once(".globl").filter(is_announced) {
        Some((_, rest)) => !rest.contains('}'),
        None => !text.contains('}') && !text.trim_end_matches([' ', '\t']).ends_with('\n'),
    }
}

/// Where `.version` stands. Prose or a tool's heading may come above it, but not a program that
/// holds the PTX in a string.
fn module_start(text: &str) -> Option<usize> {
    let mut offset = 0;
    for line in text.split_inclusive(['\n', '\r']) {
        let code = line.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        let version = code.strip_prefix(".version").map(str::trim_start);
        if version.is_some_and(|version| version.starts_with(|c: char| c.is_ascii_digit())) {
            return Some(offset + line.len() - code.len());
        }
        let opens_string = code.contains("R\"") || code.contains("\"\"\"") || code.trim_end().ends_with('\\');
        if !code.starts_with("//") && (opens_string || code.starts_with("#include")) {
            return None;
        }
        offset += line.len();
    }
    None
}
