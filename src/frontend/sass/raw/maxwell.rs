//! Maxwell and Pascal: 64-bit words, every fourth of them scheduling data. Only control flow and
//! synchronisation are told apart, so no loop is seen to count.

use super::{RawInstruction, RawKind};

const ALWAYS: u64 = 7;
const ANY_CONDITION_CODE: u64 = 0xf;

pub fn decode(code: &[u8]) -> Option<Vec<RawInstruction>> {
    let (words, []) = code.as_chunks::<8>() else { return None };
    let decode = |(position, word): (usize, &[u8; 8])| match position % 4 {
        0 => Some(RawInstruction::default()),
        _ => instruction(u64::from_le_bytes(*word), position),
    };
    words.iter().enumerate().map(decode).collect()
}

fn instruction(word: u64, position: usize) -> Option<RawInstruction> {
    let is_from_constant = word >> 5 & 1 != 0;
    let offset = ((word << 20) as i64 >> 40) as isize;
    let target = || (position + 1).checked_add_signed(offset / 8).filter(|_| !is_from_constant);
    let is_guarded = word >> 16 & 0xf != ALWAYS || word & 0x1f != ANY_CONDITION_CODE;
    let (kind, is_guarded) = match word >> 52 {
        0xe24 => (RawKind::Branch(target()?), is_guarded),
        // SSY and PBK: lanes go there later.
        0xe29 | 0xe2a => (RawKind::Branch(target()?), true),
        0xe26 => (RawKind::Call(target()?), true),
        // EXIT, RET
        0xe30 | 0xe32 => (RawKind::End, is_guarded),
        // BRK, BPT
        0xe34 | 0xe3a => (RawKind::Work, true),
        // All other control flow, the atomics, RED and BAR.
        0xe20..=0xe3f | 0xec0..=0xedf | 0xee0..=0xee7 | 0xeef | 0xebf | 0xf0a => return None,
        _ => (RawKind::Work, true),
    };
    Some(RawInstruction { kind, is_guarded, ..RawInstruction::default() })
}
