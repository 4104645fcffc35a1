//! Sets of lanes, and how to name them in a sentence.

use std::ops::{BitAnd, Sub};

use crate::ir::WARP_SIZE;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LaneSet(pub u32);

impl LaneSet {
    pub const ALL: LaneSet = LaneSet(u32::MAX);

    #[inline]
    pub fn of(test: impl Fn(usize) -> bool) -> LaneSet {
        LaneSet((0..WARP_SIZE).fold(0, |set, lane| set | u32::from(test(lane)) << lane))
    }

    pub fn contains(self, lane: usize) -> bool {
        self.0 >> lane & 1 != 0
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    pub fn first(self) -> Option<usize> {
        (!self.is_empty()).then(|| self.0.trailing_zeros() as usize)
    }

    pub fn iter(self) -> impl DoubleEndedIterator<Item = usize> + Clone {
        (0..WARP_SIZE).filter(move |&lane| self.contains(lane))
    }

    pub fn filter(self, test: impl Fn(usize) -> bool) -> LaneSet {
        self.iter().filter(|&lane| test(lane)).collect()
    }

    /// As in "threads 40–63" or "threads 0, 4, 8, …, 28", where lane 0 is thread `first_thread`.
    pub fn describe(self, first_thread: u32) -> String {
        let mut runs: Vec<(u32, u32)> = Vec::new();
        for thread in self.iter().map(|lane| first_thread + lane as u32) {
            match runs.last_mut() {
                Some(run) if run.1 + 1 == thread => run.1 = thread,
                _ => runs.push((thread, thread)),
            }
        }
        let name = |&(first, last): &(u32, u32)| {
            if first == last { first.to_string() } else { format!("{first}–{last}") }
        };
        let mut names: Vec<_> = runs.iter().map(name).collect();
        if names.len() > 5 {
            names.splice(3..names.len() - 1, ["…".to_owned()]);
        }
        format!("thread{} {}", if self.len() == 1 { "" } else { "s" }, names.join(", "))
    }
}

impl FromIterator<usize> for LaneSet {
    fn from_iter<I: IntoIterator<Item = usize>>(lanes: I) -> LaneSet {
        LaneSet(lanes.into_iter().fold(0, |set, lane| set | 1 << lane))
    }
}

impl BitAnd for LaneSet {
    type Output = LaneSet;

    fn bitand(self, other: LaneSet) -> LaneSet {
        LaneSet(self.0 & other.0)
    }
}

impl Sub for LaneSet {
    type Output = LaneSet;

    fn sub(self, other: LaneSet) -> LaneSet {
        LaneSet(self.0 & !other.0)
    }
}

#[cfg(test)]
mod tests {
    use super::LaneSet;

    #[test]
    fn names_threads_by_runs() {
        assert_eq!(LaneSet(0xffff_ff00).describe(32), "threads 40–63");
        assert_eq!(LaneSet(2).describe(0), "thread 1");
        assert_eq!(LaneSet(0b1101).describe(0), "threads 0, 2–3");
        assert_eq!(LaneSet(0x1111_1111).describe(0), "threads 0, 4, 8, …, 28");
    }
}
