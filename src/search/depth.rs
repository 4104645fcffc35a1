//! How much the rules and the search may spend on one kernel.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Depth {
    #[default]
    Full,
    /// For the thousands of kernels of a large library.
    Quick,
}

impl Depth {
    /// In warp instructions, where a full search has `full`.
    pub(super) fn effort(self, full: u64, quick: u64) -> u64 {
        if self == Depth::Full { full } else { quick }
    }
}
