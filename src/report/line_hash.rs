//! `primaryLocationLineHash`, the one fingerprint that GitHub code scanning reads. Its upload action works
//! out the same value, and warns of any other.

use rustc_hash::FxHashMap;

/// A line is known by this many UTF-16 units from its start, not counting spaces and tabs.
const WINDOW: usize = 100;
const BASE: u64 = 37;
const END_OF_FILE: u16 = 0xffff;

/// The hash of each line, and how many lines up to it have that hash.
pub struct LineHashes(Vec<(u64, u32)>);

impl LineHashes {
    pub fn of(text: &str) -> LineHashes {
        let text = text.replace("\r\n", "\n").replace('\r', "\n").replace([' ', '\t'], "");
        let units: Vec<_> = text.encode_utf16().chain([END_OF_FILE]).chain([0; WINDOW]).collect();
        let breaks = units.iter().enumerate().filter(|(_, unit)| **unit == u16::from(b'\n'));
        let mut counts = FxHashMap::default();
        let hash = |start: usize| {
            let add = |hash: u64, &unit: &u16| hash.wrapping_mul(BASE).wrapping_add(unit.into());
            let hash = units[start..][..WINDOW].iter().fold(0, add);
            (hash, *counts.entry(hash).and_modify(|count| *count += 1).or_insert(1))
        };
        LineHashes([0].into_iter().chain(breaks.map(|(position, _)| position + 1)).map(hash).collect())
    }

    pub fn get(&self, line: u32) -> Option<String> {
        self.0.get((line as usize).checked_sub(1)?).map(|(hash, count)| format!("{hash:x}:{count}"))
    }
}

#[cfg(test)]
mod tests {
    use super::LineHashes;

    /// The expected values are those that GitHub's action is tested with.
    #[test]
    fn hashes_are_those_of_the_upload_action() {
        let hash = |text: &str, line| LineHashes::of(text).get(line).unwrap();
        assert_eq!(hash("", 1), "c129715d7a2bc9a3:1");
        assert_eq!(hash(" a\r\nb\n  \t\tc\n d", 2), "54703d4cd895b18:1");
        assert_eq!(hash(&"Lorem ipsum dolor sit amet.\n".repeat(10), 3), "a7f2ff13bc495cf2:3");
    }
}
