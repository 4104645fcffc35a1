//! The rules: one file each, with its check, messages and manual page.

mod finding;

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::ir::{Function, Module};
pub use finding::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rule {
    DivergentLock,
    DivergentWait,
    MissingReconvergence,
    HoistedPoll,
    DivergentBarrier,
    WarpSyncMask,
    SyncUnderLock,
    LockLeak,
    DoubleAcquire,
    LockOrder,
    UnfencedLock,
    NarrowScope,
    UnsafeAggregation,
    FragileLock,
    GridWait,
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Runs every rule on the functions of `module` that are `wanted`.
pub fn check_module(module: &Module, wanted: &(dyn Fn(&Function) -> bool + Sync)) -> Verdict {
    let checked = module.functions.iter().filter(|function| wanted(function));
    Verdict {
        checked: checked.map(|function| function.name.clone()).collect(),
        findings: Vec::new(),
        problems: vec!["no rule is built yet".to_owned()],
    }
}

/// The waits of `reference`, a less optimised form of the same source, that `optimised` has lost.
pub fn deleted_waits(_optimised: &Module, _reference: &Module) -> Vec<Finding> {
    Vec::new()
}
