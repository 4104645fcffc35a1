//! Sets of lanes.

use std::fmt;
use std::ops::{BitAnd, BitOr, BitOrAssign, Sub, SubAssign};

use serde::Serialize;

use super::WARP_SIZE;

/// Each lane's bit. Loops that look it up become vector code, and loops that shift do not.
const BITS: [u32; WARP_SIZE] = {
    let (mut bits, mut lane) = ([0; WARP_SIZE], 0);
    while lane < WARP_SIZE {
        bits[lane] = 1 << lane;
        lane += 1;
    }
    bits
};

/// Lane `n` is bit `n`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Lanes(pub u32);

impl Lanes {
    pub const NONE: Lanes = Lanes(0);
    pub const ALL: Lanes = Lanes(u32::MAX);

    pub fn only(lane: usize) -> Lanes {
        Lanes(1 << lane)
    }

    #[inline]
    pub fn matching(test: impl Fn(usize) -> bool) -> Lanes {
        Lanes((0..WARP_SIZE).fold(0, |mask, lane| mask | BITS[lane] & u32::from(test(lane)).wrapping_neg()))
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn count(self) -> u32 {
        self.0.count_ones()
    }

    #[inline]
    pub fn has(self, lane: usize) -> bool {
        self.0 & BITS[lane] != 0
    }

    /// The lowest lane, or 0 if there is none.
    pub fn first(self) -> usize {
        self.0.trailing_zeros() as usize % WARP_SIZE
    }

    /// Those that are lower than all of `others`.
    pub fn before(self, others: Lanes) -> Lanes {
        Lanes(self.0 & others.0.wrapping_sub(1) & !others.0)
    }

    pub fn filter(self, test: impl Fn(usize) -> bool) -> Lanes {
        self.iter().filter(|&lane| test(lane)).map(Lanes::only).collect()
    }

    pub fn iter(mut self) -> impl Iterator<Item = usize> + Clone {
        std::iter::from_fn(move || {
            let lane = (!self.is_empty()).then(|| self.first());
            self.0 &= self.0.wrapping_sub(1);
            lane
        })
    }

    /// The lanes that share each key, in the order of their lowest lane.
    pub fn group_by<K: PartialEq>(mut self, key: impl Fn(usize) -> K) -> Vec<(K, Lanes)> {
        let mut groups = Vec::new();
        while !self.is_empty() {
            let shared = key(self.first());
            let group = self.iter().filter(|&lane| key(lane) == shared).map(Lanes::only).collect();
            self -= group;
            groups.push((shared, group));
        }
        groups
    }
}

impl FromIterator<Lanes> for Lanes {
    fn from_iter<T: IntoIterator<Item = Lanes>>(sets: T) -> Lanes {
        sets.into_iter().fold(Lanes::NONE, Lanes::bitor)
    }
}

impl BitAnd for Lanes {
    type Output = Lanes;
    fn bitand(self, other: Lanes) -> Lanes {
        Lanes(self.0 & other.0)
    }
}

impl BitOr for Lanes {
    type Output = Lanes;
    fn bitor(self, other: Lanes) -> Lanes {
        Lanes(self.0 | other.0)
    }
}

impl Sub for Lanes {
    type Output = Lanes;
    fn sub(self, other: Lanes) -> Lanes {
        Lanes(self.0 & !other.0)
    }
}

impl BitOrAssign for Lanes {
    fn bitor_assign(&mut self, other: Lanes) {
        *self = *self | other;
    }
}

impl SubAssign for Lanes {
    fn sub_assign(&mut self, other: Lanes) {
        *self = *self - other;
    }
}

/// `lane 3`, `lanes 0-2, 4-31` or `lanes 1, 3, … 31`.
impl fmt::Display for Lanes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lanes: Vec<usize> = self.iter().collect();
        if let [first, second, _, _, .., last] = lanes[..]
            && second - first > 1
            && lanes.windows(2).all(|pair| pair[1] - pair[0] == second - first)
        {
            return write!(f, "lanes {first}, {second}, … {last}");
        }
        let runs = lanes.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        write!(f, "lane{} {}", if lanes.len() == 1 { "" } else { "s" }, runs.collect::<Vec<_>>().join(", "))
    }
}

/// Lanes of one warp, named by their numbers in the block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Threads {
    pub warp: u32,
    pub lanes: Lanes,
}

impl Threads {
    /// With the form of a verb that agrees: "thread 31 waits", "threads 0–30 wait".
    pub fn with(self, singular: &str, plural: &str) -> String {
        format!("{self} {}", if self.lanes.count() == 1 { singular } else { plural })
    }
}

/// `thread 1`, `threads 40–63` or `threads 0, 4, 8, …, 28`.
impl fmt::Display for Threads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let threads: Vec<_> = self.lanes.iter().map(|lane| self.warp as usize * WARP_SIZE + lane).collect();
        let runs = threads.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}–{last}"),
            _ => run[0].to_string(),
        });
        let mut names: Vec<_> = runs.collect();
        if names.len() > 5 {
            names.splice(3..names.len() - 1, ["…".to_owned()]);
        }
        write!(f, "thread{} {}", if threads.len() == 1 { "" } else { "s" }, names.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_are_named_by_runs_and_agree_with_their_verb() {
        let waiting = |warp, mask| Threads { warp, lanes: Lanes(mask) }.with("waits", "wait");
        assert_eq!(waiting(1, 0xffff_ff00), "threads 40–63 wait");
        assert_eq!(waiting(0, 2), "thread 1 waits");
        assert_eq!(waiting(0, 0b1101), "threads 0, 2–3 wait");
        assert_eq!(waiting(0, 0x1111_1111), "threads 0, 4, 8, …, 28 wait");
    }
}
