//! How the host's text uses each name, and the launches in it that are made of literals alone.

use std::collections::BTreeSet;
use std::path::Path;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::input::tokens::{Token, closing};
use crate::ir::HostLaunch;

/// Deeper parentheses are left to the compiler.
const MAX_DEPTH: u32 = 32;

/// By identifier, what is done with it outside the declarations and bodies of kernels.
pub struct Uses(FxHashMap<String, Used>);

#[derive(Default)]
pub struct Used {
    launches: BTreeSet<HostLaunch>,
    /// Some use is no launch with literals, or may be in a system header.
    has_other_uses: bool,
    /// The source itself names it, and not only its headers.
    pub is_in_source: bool,
}

impl Used {
    /// Its launches, if nothing else is done with it.
    pub fn literal_launches(&self) -> Option<&BTreeSet<HostLaunch>> {
        (!self.has_other_uses).then_some(&self.launches)
    }
}

impl Uses {
    /// `tokens` are those of the user's files, of which `source` is the first.
    pub fn among(tokens: &[Token], source: &Path) -> Uses {
        let (mut uses, mut declared) = (FxHashMap::<&str, Used>::default(), FxHashSet::default());
        let mut position = 0;
        while let Some(token) = tokens.get(position) {
            let rest = &tokens[position..];
            if let Some((head, length)) = kernel_declaration(rest) {
                declared.extend(head.iter().map(|token| token.text));
                position += length;
                continue;
            }
            let used = uses.entry(token.text).or_default();
            used.is_in_source |= *token.file == *source;
            match Some(rest).filter(|rest| opens_launch(rest)).and_then(|rest| Cursor(&rest[3..]).launch()) {
                Some(launch) => drop(used.launches.insert(launch)),
                None => used.has_other_uses = true,
            }
            position += 1;
        }
        uses.iter_mut().for_each(|(name, used)| used.has_other_uses |= !declared.contains(name));
        Uses(uses.into_iter().map(|(name, used)| (name.to_owned(), used)).collect())
    }

    pub fn of(&self, name: &str) -> Option<&Used> {
        self.0.get(name)
    }
}

/// Whether `tokens` start with the last word of a callee and `<<<`.
pub fn opens_launch(tokens: &[Token]) -> bool {
    matches!(tokens, [callee, first, second, ..] if (first.text, second.text) == ("<<", "<") && callee.text != "operator")
}

/// If `tokens` start with `__global__`: the declaration, and its length with the body.
fn kernel_declaration<'t, 'a>(tokens: &'t [Token<'a>]) -> Option<(&'t [Token<'a>], usize)> {
    Cursor(tokens).take(&["__attribute__", "(", "(", "global", ")", ")"])?;
    let end = tokens.iter().position(|token| matches!(token.text, "{" | ";"))?;
    Some((&tokens[..end], closing(tokens, end) + 1))
}

type Operator = fn(u32, u32) -> Option<u32>;

/// Reads arithmetic on literals. Every value stays within `0..=i32::MAX`, where C++'s types all agree.
struct Cursor<'t, 'a>(&'t [Token<'a>]);

impl Cursor<'_, '_> {
    fn take(&mut self, words: &[&str]) -> Option<()> {
        let (next, rest) = self.0.split_at_checked(words.len())?;
        next.iter().map(|token| token.text).eq(words.iter().copied()).then(|| self.0 = rest)
    }

    /// What follows `<<<`.
    fn launch(&mut self) -> Option<HostLaunch> {
        let grid = self.dim3()?;
        self.take(&[","])?;
        let block = self.dim3()?;
        let shared_bytes = if self.take(&[","]).is_some() { self.expression(0, 0)? } else { 0 };
        self.take(&[","]).or_else(|| self.take(&[">>", ">"]))?;
        Some(HostLaunch { grid: Some(grid), block: Some(block), shared_bytes: Some(shared_bytes) })
    }

    fn dim3(&mut self) -> Option<[u32; 3]> {
        if self.take(&["dim3", "("]).is_none() {
            return Some([self.expression(0, 0)?, 1, 1]);
        }
        let mut sizes = [1; 3];
        for size in &mut sizes {
            *size = self.expression(0, 0)?;
            if self.take(&[")"]).is_some() {
                return Some(sizes);
            }
            self.take(&[","])?;
        }
        None
    }

    /// Operands joined by operators that bind at least as tightly as `precedence`.
    fn expression(&mut self, precedence: u8, depth: u32) -> Option<u32> {
        let mut value = self.operand(depth)?;
        loop {
            let (own, apply): (u8, Operator) = match self.0.first()?.text {
                "<<" => (0, |value, count| value.checked_mul(1u32.checked_shl(count)?)),
                "+" => (1, u32::checked_add),
                "-" => (1, u32::checked_sub),
                "*" => (2, u32::checked_mul),
                "/" => (2, u32::checked_div),
                _ => return Some(value),
            };
            if own < precedence {
                return Some(value);
            }
            self.0 = &self.0[1..];
            value = apply(value, self.expression(own + 1, depth)?).filter(|&it| i32::try_from(it).is_ok())?;
        }
    }

    fn operand(&mut self, depth: u32) -> Option<u32> {
        if depth < MAX_DEPTH && self.take(&["("]).is_some() {
            let value = self.expression(0, depth + 1)?;
            return self.take(&[")"]).map(|()| value);
        }
        let (literal, rest) = self.0.split_first()?;
        self.0 = rest;
        let digits = literal.text.trim_end_matches(['u', 'U', 'l', 'L']);
        let is_octal = digits.len() > 1 && digits.starts_with('0');
        digits.parse::<i32>().ok().filter(|_| !is_octal)?.try_into().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::input::tokens::tokenize;

    fn blocks(host: &str) -> Option<Vec<[u32; 3]>> {
        let text = format!("# 1 \"/a.cu\"\n__attribute__((global)) void k() {{ int k = 0; }}\n{host}");
        let uses = Uses::among(&tokenize(&text, Path::new("")), Path::new("/a.cu"));
        Some(uses.of("k").unwrap().literal_launches()?.iter().map(|it| it.block.unwrap()).collect())
    }

    #[test]
    fn arithmetic_on_literals_is_worked_out() {
        assert_eq!(blocks("k<<<1, 2 + 3 * (9 - 1) / 4 - 1>>>();"), Some(vec![[7, 1, 1]]));
        assert_eq!(blocks("k << <1, dim3(1 << 2 + 1, 4u), 0, s >> > ();"), Some(vec![[8, 4, 1]]));
    }

    #[test]
    fn anything_else_is_left_to_the_compiler() {
        for host in ["k<<<1, n>>>();", "k<<<1, 040>>>();", "k<<<1, 1.5>>>();", "k<<<1, 1 - 2 + 3>>>();"] {
            assert_eq!(blocks(host), None, "{host}");
        }
        assert_eq!(blocks("k<<<1, 64 >> 1>>>();"), None);
        assert_eq!(blocks("k<<<1, 32>>>(); run(k);"), None);
    }
}
