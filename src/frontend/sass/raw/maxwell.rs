//! Maxwell and Pascal: 64-bit words, every fourth of them scheduling data. Only control flow and
//! synchronisation are told apart, so no loop is seen to count.

use std::ops::RangeInclusive;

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
        _ if is_work((word >> 48) as u16) => (RawKind::Work, true),
        _ => return None,
    };
    Some(RawInstruction { kind, is_guarded, ..RawInstruction::default() })
}

/// Whether the top bits of a word are those of an instruction known to involve no other thread.
fn is_work(opcode: u16) -> bool {
    #[rustfmt::skip]
    const RANGES: &[RangeInclusive<u16>] = &[
        // Arithmetic with a 32-bit immediate
        0x0100..=0x010f, 0x0200..=0x1c7f, 0x1d00..=0x23ff, 0x2800..=0x2dff,
        // with a 20-bit one, positive and then negative
        0x3000..=0x347f, 0x3600..=0x368f, 0x36a0..=0x36d7, 0x36f0..=0x36ff, 0x3800..=0x3877, 0x3880..=0x38cf, 0x38e0..=0x38ff,
        0x3500..=0x357f, 0x3700..=0x378f, 0x37a0..=0x37d7, 0x37f0..=0x37ff, 0x3900..=0x3977, 0x3980..=0x39cf, 0x39e0..=0x41ff,
        // with a constant
        0x4800..=0x4a7f, 0x4b40..=0x4b8f, 0x4ba0..=0x4bd7, 0x4bf0..=0x4bf7, 0x4c00..=0x4c77, 0x4c80..=0x4ccf, 0x4ce0..=0x4cf7,
        0x4e00..=0x4fff, 0x5100..=0x527f, 0x5340..=0x534f, 0x5370..=0x537f, 0x53a0..=0x53af, 0x53c0..=0x53cf, 0x53d8..=0x53df,
        // on registers and predicates, with NOP, CS2R and VOTE
        0x5000..=0x50a7, 0x50b0..=0x50b7, 0x50c8..=0x50df, 0x50f0..=0x50ff, 0x53f0..=0x54ff, 0x5600..=0x5a7f, 0x5b00..=0x5b8f,
        0x5ba0..=0x5be7, 0x5bf0..=0x5c77, 0x5c80..=0x5ccf, 0x5ce0..=0x5d27, 0x5f00..=0x5fff, 0x7000..=0x7fff,
        // Generic loads and stores, textures, and loads and stores of surfaces
        0x8000..=0xcbff, 0xd800..=0xd9bf, 0xda00..=0xda5f, 0xda80..=0xdb1f, 0xdc00..=0xdf3f, 0xeb00..=0xeb3f,
        // LDG and STG, SHFL, local and shared accesses and CCTL, LDC and MEMBAR, S2R, DEPBAR and SYNC
        0xeec8..=0xeedf, 0xef10..=0xef17, 0xef40..=0xef7f, 0xef90..=0xef9f, 0xf0c8..=0xf0cf, 0xf0f0..=0xf0ff,
    ];
    let is_half_fma = opcode & 0xf880 == 0x6080;
    is_half_fma || RANGES.iter().any(|range| range.contains(&opcode))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_instructions_are_vouched_for() {
        let is_read = |opcode: u64| instruction(opcode << 48 | ALWAYS << 16, 1).is_some();
        // IADD, MOV32I, LDG, SYNC
        assert!([0x5c10, 0x0100, 0xeed4, 0xf0f8].into_iter().all(is_read));
        // SUATOM, SURED, R2B, BAR, ATOM, and then what nvdisasm does not know either
        assert!(
            ![0xea00, 0xeb40, 0xf0c0, 0xf0a8, 0xed00, 0x0000, 0x5c78, 0xf0d0, 0xffff]
                .into_iter()
                .any(is_read)
        );
    }
}
