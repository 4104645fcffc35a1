//! The words of preprocessed C++, with their places.

use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::paths;
use crate::toolkit::marked_path;

pub struct Token<'a> {
    pub text: &'a str,
    pub file: Arc<Path>,
    pub line: u32,
}

/// The tokens of the user's own files. String and character literals are left out.
pub fn tokenize<'a>(preprocessed: &'a str, directory: &Path) -> Vec<Token<'a>> {
    let mut files: FxHashMap<&str, Option<Arc<Path>>> = FxHashMap::default();
    let (mut tokens, mut file, mut line) = (Vec::new(), None, 0);
    for text in preprocessed.lines() {
        if let Some((number, name)) = line_marker(text) {
            let own = |name: &&str| {
                Some(directory.join(marked_path(name.as_bytes())))
                    .filter(|path| !paths::is_system_header(path))
                    .map(|path| paths::resolve(&path).into())
            };
            (file, line) = (files.entry(name).or_insert_with_key(own).clone(), number);
            continue;
        }
        if let Some(file) = file.as_ref().filter(|_| !text.starts_with('#')) {
            tokens.extend(split(text).map(|text| Token { text, file: file.clone(), line }));
        }
        line = line.saturating_add(1);
    }
    tokens
}

fn line_marker(text: &str) -> Option<(u32, &str)> {
    let (number, rest) =
        text.strip_prefix("# ").or_else(|| text.strip_prefix("#line "))?.split_once(" \"")?;
    Some((number.parse().ok()?, rest.rsplit_once('"')?.0))
}

fn split(mut rest: &str) -> impl Iterator<Item = &str> {
    const OPERATORS: [&str; 13] =
        ["&=", "<<=", ">>=", "++", "--", "+=", "-=", "*=", "/=", "%=", "<<", ">>", "::"];
    let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let next = move || {
        rest = rest.trim_start();
        let length = match rest.chars().next()? {
            quote @ ('"' | '\'') => {
                let mut is_escaped = true;
                let closes = |letter| {
                    let was_escaped = std::mem::replace(&mut is_escaped, false);
                    is_escaped = !was_escaped && letter == '\\';
                    !was_escaped && letter == quote
                };
                rest.find(closes).map_or(1, |end| end + 1)
            }
            first if first.is_ascii_digit() => {
                rest.find(|letter| !is_word(letter) && letter != '\'').unwrap_or(rest.len())
            }
            first if is_word(first) => rest.find(|letter| !is_word(letter)).unwrap_or(rest.len()),
            first => {
                OPERATORS.iter().find(|it| rest.starts_with(*it)).map_or(first.len_utf8(), |it| it.len())
            }
        };
        let token;
        (token, rest) = rest.split_at(length);
        Some(token)
    };
    std::iter::from_fn(next).filter(|token| !token.starts_with(['"', '\'']))
}

/// The position of the bracket that closes the one at `open`, or of the last token.
pub fn closing(tokens: &[Token], open: usize) -> usize {
    let mut depth = 0;
    let closes = |token: &Token| {
        depth += i32::from(matches!(token.text, "(" | "{")) - i32::from(matches!(token.text, ")" | "}"));
        depth <= 0
    };
    tokens[open..].iter().position(closes).map_or(tokens.len() - 1, |length| open + length)
}
