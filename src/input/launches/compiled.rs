//! The launches in the host compiler's assembly.
//!
//! A launch is a call of a kernel from which control goes straight on to a mark. Any other mention of a
//! kernel, such as taking its address, counts as a launch of unknown shape.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::UNKNOWN;
use crate::input::demangle;
use crate::ir::HostLaunch;
use crate::toolkit::LAUNCH_MARK;

/// On x86-64 and Arm.
const CALLS: [&str; 3] = ["call", "callq", "bl"];
/// How the instructions start that tidy up after a call, and never jump.
const STRAIGHT: [&str; 9] = ["mov", "add", "sub", "lea", "pop", "nop", "xor", "ld", "st"];
/// Directives that name a symbol without using it.
#[rustfmt::skip]
const DESCRIPTIONS: [&str; 11] = [
    ".globl", ".global", ".weak", ".local", ".hidden", ".type", ".size", ".section", ".file", ".string", ".ascii",
];

/// By demangled name, since host and device mangle what has internal linkage differently.
pub struct Calls(FxHashMap<String, BTreeSet<HostLaunch>>);

impl Calls {
    pub fn read(assembly: &str) -> Calls {
        let mut uses: Vec<(&str, HostLaunch)> = Vec::new();
        // Which of `uses` are the call that control comes straight from, and whether it has met a mark.
        let (mut call, mut is_marked) = (0..0, false);
        for line in assembly.lines().map(str::trim) {
            let (mnemonic, operands) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
            if let Some(operands) = line.strip_prefix(LAUNCH_MARK) {
                // Two launches in one expression leave their marks together, in an order of their own.
                let launch = if is_marked { UNKNOWN } else { launch(operands) };
                uses[call.clone()].iter_mut().for_each(|used| used.1 = launch);
                is_marked = true;
            } else if !line.starts_with(['#', '/'])
                && !line.ends_with(':')
                && !DESCRIPTIONS.contains(&mnemonic)
            {
                let start = uses.len();
                uses.extend(symbols(operands).map(|symbol| (symbol, UNKNOWN)));
                if CALLS.contains(&mnemonic) {
                    (call, is_marked) = (start..uses.len(), false);
                } else if !line.is_empty()
                    && !line.starts_with('.')
                    && !STRAIGHT.iter().any(|it| line.starts_with(it))
                {
                    call = 0..0;
                }
            }
        }
        let mut calls: FxHashMap<_, BTreeSet<_>> = FxHashMap::default();
        for (symbol, launch) in BTreeSet::from_iter(uses) {
            calls.entry(demangle(symbol)).or_default().insert(launch);
        }
        Calls(calls)
    }

    pub fn of(&self, kernel: &str) -> BTreeSet<HostLaunch> {
        self.0.get(&demangle(kernel)).cloned().unwrap_or_default()
    }
}

fn symbols(operands: &str) -> impl Iterator<Item = &str> {
    let words = operands.split(|letter: char| !letter.is_alphanumeric() && !"_%".contains(letter));
    words.filter(|word| word.starts_with(|first: char| first.is_alphabetic() || first == '_'))
}

fn launch(operands: &str) -> HostLaunch {
    let mut numbers =
        operands.split_whitespace().map(|word| word.trim_start_matches(['$', '#']).parse().ok());
    let mut next = || numbers.next().flatten();
    let mut dim3 = || match [next(), next(), next()] {
        [Some(x), Some(y), Some(z)] => Some([x, y, z]),
        _ => None,
    };
    HostLaunch { grid: dim3(), block: dim3(), shared_bytes: next() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blocks(assembly: &str) -> Vec<Option<u32>> {
        let calls = Calls::read(&assembly.replace("MARK", LAUNCH_MARK).replace("; ", "\n"));
        calls.of("_Z1kv").iter().map(|launch| launch.block.map(|block| block[0])).collect()
    }

    #[test]
    fn a_mark_counts_only_straight_after_the_call() {
        assert_eq!(
            blocks("call _Z1kv@PLT; .L2:; addq $8, %rsp; MARK %eax $1 $1 $64 $1 $1 $0 */"),
            [Some(64)]
        );
        assert_eq!(blocks("bl _ZL1kv; MARK x0 1 1 64 1 1 0 */"), [Some(64)]);
        assert_eq!(blocks("call _Z1kv; jne .L3; MARK $1 $1 $1 $64 $1 $1 $0 */"), [None]);
        assert_eq!(
            blocks("call _Z1kv; MARK $1 $1 $1 $64 $1 $1 $0 */; MARK $1 $1 $1 $32 $1 $1 $0 */"),
            [None]
        );
        assert_eq!(blocks("leaq _Z1kv(%rip), %rdi; call other; MARK $1 $1 $1 $64 $1 $1 $0 */"), [None]);
        assert_eq!(blocks(".weak _Z1kv; _Z1kv:; ret"), []);
    }
}
