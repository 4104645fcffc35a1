//! One random change to an input. Most keep enough of its form to get past the parser.

use std::ops::Range;
use std::sync::LazyLock;

use fastrand::Rng;
use regex::bytes::Regex;

#[rustfmt::skip]
const NUMBERS: [i128; 26] = [
    0, 1, -1, 2, 7, 8, 16, 20, 31, 32, 33, 35, 60, 64, 75, 120, 255, 256, 1025, 0xffff, 1 << 24,
    (1 << 31) - 1, 1 << 31, (1 << 32) - 1, 1 << 63, (1 << 64) - 1,
];
#[rustfmt::skip]
const MARKS: [&str; 24] = [
    "[", "]", "(", ")", "{", "}", ",", ";", ":", ".", "\"", "'", "\\", "/*", "*/", "\n", " ", "-", "!", "@", "|", "=",
    "é", "\u{2028}",
];

/// Lines, operands, opcodes, modifiers, labels, words and numbers. Each is replaced only by its like.
static KINDS: LazyLock<[Regex; 7]> = LazyLock::new(|| {
    [
        r"(?m)^.*\n",
        r"[ \t][^ \t\n,;]+ ?[,;]",
        r"(?m)(?:  |^\t|@!?%?[Pp]\d+ )[A-Za-z][\w.:]*",
        r"\.[A-Za-z0-9]+",
        r"[.$]L_\w+",
        r"[%\w]+",
        r"0x[0-9a-f]+|\d+",
    ]
    .map(|pattern| Regex::new(pattern).unwrap())
});

fn pick(random: &mut Rng, kind: &Regex, bytes: &[u8]) -> Range<usize> {
    // Searching from a random place is far cheaper than listing every match.
    let from = random.usize(..=bytes.len());
    kind.find_at(bytes, from).or_else(|| kind.find(bytes)).map_or(from..from, |found| found.range())
}

pub fn text(random: &mut Rng, bytes: &[u8], seeds: &[Vec<u8>]) -> Vec<u8> {
    let donor = if random.bool() { bytes } else { random.choice(seeds).unwrap() };
    let (kind, at) = (random.choice(KINDS.iter()).unwrap(), random.usize(..=bytes.len()));
    let (place, other) = (pick(random, kind, bytes), &donor[pick(random, kind, donor)]);
    let number = random.choice(NUMBERS).unwrap();
    let (place, new): (_, Vec<u8>) = match random.u8(..40) {
        0 => (at..bytes.len(), Vec::new()),
        1 => (at..at, vec![random.u8(..)]),
        2 => (at..at, random.choice(MARKS).unwrap().repeat(1 << random.u8(..12)).into()),
        3..6 => (at..at, random.choice(MARKS).unwrap().into()),
        6..10 => (place, Vec::new()),
        10..14 => (place.start..place.start, other.repeat(1 << random.u8(..4))),
        14..18 => (pick(random, &KINDS[6], bytes), number.to_string().into()),
        18..20 => (pick(random, &KINDS[6], bytes), format!("{:#x}", number as u64).into()),
        // Another instruction at the same address: new branches, calls and barriers in a listing with no gap.
        20..28 => {
            static BODY: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[@A-Za-z][^/\n]*;").unwrap());
            (pick(random, &BODY, bytes), donor[pick(random, &BODY, donor)].to_vec())
        }
        _ => (place, other.to_vec()),
    };
    [&bytes[..place.start], &new, &bytes[place.end..]].concat()
}

/// Fields are overwritten in place, since anything that moves them breaks every offset at once.
pub fn binary(random: &mut Rng, bytes: &[u8], _seeds: &[Vec<u8>]) -> Vec<u8> {
    let (mut bytes, width) = (bytes.to_vec(), 1 << random.u8(..4));
    let at = random.usize(..=bytes.len()) / width * width;
    let value = match random.u8(..100) {
        0 => return bytes[..at].to_vec(),
        1..60 => random.choice(NUMBERS).unwrap() as u64,
        60..80 => random.u64(..=bytes.len() as u64),
        _ => random.u64(..),
    };
    bytes[at..].iter_mut().zip(&value.to_le_bytes()[..width]).for_each(|(byte, new)| *byte = *new);
    bytes
}
