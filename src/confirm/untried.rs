//! Why a finding could not be put to the test.

use std::sync::Arc;

use super::SubjectError;
use crate::check::Confirmation;
use crate::gpu::GpuError;
use crate::input::demangle;
use crate::ir::Target;
use crate::launch::{Engine, InvalidLaunch, Shape};

#[derive(Debug, thiserror::Error)]
pub enum Untried {
    /// Shared by the findings of that build.
    #[error(transparent)]
    Build(#[from] Arc<SubjectError>),
    #[error("{} is no kernel of this build, and only a kernel can be launched", demangle(.0))]
    NoKernel(Arc<str>),
    #[error(transparent)]
    Launch(#[from] InvalidLaunch),
    #[error(transparent)]
    Gpu(#[from] GpuError),
    #[error("a card cannot run a listing")]
    Listing,
    #[error("{card} cannot run this input with the scheduling of {wanted}")]
    Scheduling { card: String, wanted: Target },
    #[error("relocatable code built for {card} yields, unlike that for {wanted}")]
    Relocatable { card: String, wanted: Target },
    #[error("{0}. --confirm=sim needs no card")]
    NotOnCard(Box<Untried>),
    #[error("the fault is within a warp, whose lanes have no serial run to compare with")]
    WithinWarp,
    #[error("no launch was found that passes it and finishes. State one with --launch")]
    NoLaunch,
    #[error("its result depends on the order of the blocks, so there is no serial result to compare with")]
    OrderMatters,
    #[error("{0} gave no result to compare")]
    NoResult(Shape),
    #[error("warplock ran into a bug of its own; please report it")]
    Bug,
}

impl Confirmation {
    pub(super) fn untried(engine: Engine, cause: &impl std::error::Error) -> Confirmation {
        Confirmation::inconclusive(engine, format!("it was not run: {cause}."))
    }
}
