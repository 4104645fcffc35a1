//! File names and line numbers, on their way through ptxas and back from nvdisasm.
//!
//! ptxas leaves a row out of its line table if the row before has the same line number, even in another
//! file, and a header's frame is lost with it. So each file's lines get a range of their own on the way in.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::ir::{Instruction, MbarrierOp, Op};

/// No real line has this bit. The file's number is below it, and the line in the lowest bits.
const TAG: u32 = 1 << 30;
const LINE_BITS: u32 = 22;

/// `ptx` with line information that ptxas keeps whole. Read its lines back with [`untagged`].
pub fn tagged(ptx: &str) -> String {
    static POSITION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(\.loc|inlined_at)[ \t]+([0-9]+)[ \t]+([0-9]+)").expect("valid"));
    let tag = |found: &Captures| match (found[2].parse::<u32>(), found[3].parse::<u32>()) {
        (Ok(file), Ok(line)) if (1..1 << LINE_BITS).contains(&line) => {
            format!("{} {file} {}", &found[1], TAG | (file << LINE_BITS) & (TAG - 1) | line)
        }
        _ => found[0].to_owned(),
    };
    let rewrite = |line| match str::trim_start(line) {
        code if code.starts_with(".loc") => POSITION.replace_all(line, &tag),
        // The front end writes a quotation mark as `\"`, which ptxas takes for the end of the name.
        code if code.starts_with(".file") => {
            let line = line.replace(r"\\", r"\134").replace("\\\"", r"\042");
            let spell =
                |byte: u8| if byte.is_ascii() { char::from(byte).into() } else { format!("\\{byte:o}") };
            line.bytes().map(spell).collect::<String>().into()
        }
        _ => Cow::Borrowed(line),
    };
    let text: String = ptx.split_inclusive('\n').map(rewrite).collect();
    // ptxas refuses all but ASCII, even in a comment.
    if text.is_ascii() { text } else { text.replace(|letter: char| !letter.is_ascii(), " ") }
}

pub fn untagged(line: u32) -> u32 {
    if line & TAG == 0 { line } else { line & ((1 << LINE_BITS) - 1) }
}

/// ptxas peels the first try off an mbarrier's wait, and moves the loop out of the way. Only the loop keeps
/// its lines, so the first try and its jump to the loop get them back.
pub(super) fn mend_peeled_waits(instructions: &mut [Instruction]) {
    /// How far the scheduler moves a test from its branch.
    const REACH: usize = 16;
    let is_test = |it: &Instruction| matches!(it.op, Op::Mbarrier { op: MbarrierOp::Test { .. }, .. });
    let next = |from: usize, is_wanted: &dyn Fn(&Instruction) -> bool| {
        let near = instructions.get(from..)?.iter().take(REACH);
        let ends = |it: &Instruction| is_test(it) || matches!(it.op, Op::Branch { .. } | Op::Exit);
        near.enumerate()
            .find(|(_, it)| ends(it))
            .filter(|(_, it)| is_wanted(it))
            .map(|(offset, _)| from + offset)
    };
    let jump_after = |test: usize| {
        let branch = next(test + 1, &|it| it.guard.is_some())?;
        let Op::Branch { target, .. } = instructions[branch].op else { return None };
        Some((branch, target.0 as usize))
    };
    let peeled = |test: usize| {
        let (branch, start) = jump_after(test).filter(|&(branch, start)| start > branch)?;
        let retry = next(start, &is_test)?;
        let (_, again) = jump_after(retry)?;
        (start..=retry).contains(&again).then(|| ([test, branch], instructions[retry].source.clone()))
    };
    let tests = (0..instructions.len()).filter(|&index| is_test(&instructions[index]));
    for (indices, source) in tests.filter_map(peeled).collect::<Vec<_>>() {
        indices.into_iter().for_each(|index| instructions[index].source = source.clone());
    }
}

/// A file name that is written as a C string, with bytes beyond ASCII in octal.
pub fn unescape(text: &str) -> String {
    let (mut bytes, mut rest) = (Vec::new(), text);
    while let Some((before, after)) = rest.split_once('\\') {
        bytes.extend(before.bytes());
        let octal = after.get(..3).and_then(|digits| u8::from_str_radix(digits, 8).ok());
        let (byte, length) = match (octal, after.bytes().next()) {
            (Some(byte), _) => (byte, 3),
            (None, Some(byte @ (b'\\' | b'"'))) => (byte, 1),
            _ => (b'\\', 0),
        };
        bytes.push(byte);
        rest = &after[length..];
    }
    bytes.extend(rest.bytes());
    String::from_utf8_lossy(&bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_line_of_two_files_has_two_numbers() {
        let text = tagged("\t.loc\t2 3 9, function_name f, inlined_at 1 3 5\n");
        let numbers: Vec<u32> = text.split([' ', ',']).filter_map(|word| word.parse().ok()).collect();
        let [2, inner, 9, 1, outer, ..] = numbers[..] else { panic!("{text}") };
        assert_ne!(inner, outer);
        assert_eq!([inner, outer, 7].map(untagged), [3, 3, 7]);
    }

    #[test]
    fn a_name_comes_back_as_it_was() {
        let text = tagged(r#".file 1 "a\"b\\\303\251\\""#);
        assert_eq!(unescape(text.split('"').nth(1).unwrap()), "a\"b\\é\\");
        assert_eq!(tagged("ret; // é\n.file 1 \"é\""), "ret; //  \n.file 1 \"\\303\\251\"");
    }
}
