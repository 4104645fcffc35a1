//! Sets of lanes.

use std::fmt;
use std::ops::{BitAnd, BitOr, BitOrAssign, Sub, SubAssign};

use serde::Serialize;

use crate::ir::WARP_SIZE;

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

    pub fn iter(mut self) -> impl Iterator<Item = usize> {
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
