//! The rules: one file each, with its check, messages, repair and manual page.

mod calls;
mod divergent_barrier;
mod divergent_lock;
mod divergent_wait;
mod double_acquire;
mod draft;
mod driver;
mod endless_wait;
mod finding;
mod fragile_lock;
mod grid_wait;
mod hoisted_poll;
mod judge;
mod lock_leak;
mod lock_order;
mod manual;
mod missing_reconvergence;
mod narrow_scope;
mod pipeline_stall;
mod repair;
mod running;
mod scene;
mod symptom;
mod sync_under_lock;
mod twins;
mod unfenced_lock;
mod unsafe_aggregation;
mod verdict;
mod warp_sync_mask;

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::analysis::Kernel;
use draft::Draft;
pub use driver::{Brief, check_module, deleted_waits};
pub use finding::*;
use manual::Page;
use repair::{Counted, Miscount, Repair, Way};
pub use repair::{Proposal, Safety};
use scene::{Missed, Scene};
pub use symptom::Symptom;
pub use twins::Twins;
pub use verdict::{KernelVerdict, SiteVerdict, Verdict};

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
    PipelineStall,
    EndlessWait,
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What each rule's file provides.
struct Definition {
    page: Page,
    check: fn(&Kernel) -> Vec<Draft>,
    /// Describes a hang that the search found, if it is of this rule's kind.
    in_run: fn(&Scene) -> Option<Draft>,
    symptom: Symptom,
    repair: Option<Repair>,
}

impl Rule {
    pub const ALL: [Rule; 17] = [
        Rule::DivergentLock,
        Rule::DivergentWait,
        Rule::MissingReconvergence,
        Rule::HoistedPoll,
        Rule::DivergentBarrier,
        Rule::WarpSyncMask,
        Rule::SyncUnderLock,
        Rule::LockLeak,
        Rule::DoubleAcquire,
        Rule::LockOrder,
        Rule::UnfencedLock,
        Rule::NarrowScope,
        Rule::UnsafeAggregation,
        Rule::FragileLock,
        Rule::GridWait,
        Rule::PipelineStall,
        Rule::EndlessWait,
    ];

    fn definition(self) -> &'static Definition {
        match self {
            Rule::DivergentLock => &divergent_lock::RULE,
            Rule::DivergentWait => &divergent_wait::RULE,
            Rule::MissingReconvergence => &missing_reconvergence::RULE,
            Rule::HoistedPoll => &hoisted_poll::RULE,
            Rule::DivergentBarrier => &divergent_barrier::RULE,
            Rule::WarpSyncMask => &warp_sync_mask::RULE,
            Rule::SyncUnderLock => &sync_under_lock::RULE,
            Rule::LockLeak => &lock_leak::RULE,
            Rule::DoubleAcquire => &double_acquire::RULE,
            Rule::LockOrder => &lock_order::RULE,
            Rule::UnfencedLock => &unfenced_lock::RULE,
            Rule::NarrowScope => &narrow_scope::RULE,
            Rule::UnsafeAggregation => &unsafe_aggregation::RULE,
            Rule::FragileLock => &fragile_lock::RULE,
            Rule::GridWait => &grid_wait::RULE,
            Rule::PipelineStall => &pipeline_stall::RULE,
            Rule::EndlessWait => &endless_wait::RULE,
        }
    }
}
