//! How a caller steers a run: by leaving code out, and by keeping something back.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::WarpId;
use crate::ir::InstrIndex;

/// The part of a kernel that is executed. All of global memory exists for it.
#[derive(Clone, Debug, Default)]
pub struct Slice {
    /// By function and instruction; `None` executes it as it is.
    pub shortcuts: FxHashMap<Arc<str>, Vec<Option<Shortcut>>>,
    /// Whether it may read what asynchronous copies write.
    pub reads_copies: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortcut {
    /// The lanes go on there instead.
    Jump(InstrIndex),
    /// Every lane executes it, whatever its guard.
    Unguarded,
}

/// What is kept back until nothing else can move.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Hold {
    /// Once, when the warp has got past `after` synchronising instructions.
    Warp { warp: WarpId, after: u32 },
    /// The copy of this number, counting all work that signals an mbarrier from 0.
    Completion(u32),
    /// All such work, which then completes oldest first.
    Completions,
}

#[derive(Debug, thiserror::Error)]
#[error("write `copies`, one copy like `copy:3`, or a block, a warp and a count like `0,4,12`")]
pub struct InvalidHold;

impl FromStr for Hold {
    type Err = InvalidHold;

    fn from_str(text: &str) -> Result<Hold, InvalidHold> {
        let number = |text: &str| text.trim().parse::<u32>().map_err(|_| InvalidHold);
        match (text.strip_prefix("copy:"), &text.split(',').collect::<Vec<_>>()[..]) {
            (Some(copy), _) => Ok(Hold::Completion(number(copy)?)),
            (_, ["copies"]) => Ok(Hold::Completions),
            (_, [block, warp, after]) => Ok(Hold::Warp {
                warp: WarpId { block: number(block)?.into(), warp: number(warp)? },
                after: number(after)?,
            }),
            _ => Err(InvalidHold),
        }
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Hold::Warp { warp, after } => write!(f, "{},{},{after}", warp.block, warp.warp),
            Hold::Completion(number) => write!(f, "copy:{number}"),
            Hold::Completions => write!(f, "copies"),
        }
    }
}
