//! All that a verdict may take for granted. `docs/verdicts.md` lists the same.

use serde::{Deserialize, Serialize};

use crate::ir::Attributes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Assumption {
    StatedLaunch,
    HostLaunches,
    JitLaunch,
    LinearBlocks,
    WholeWarps,
    PowerOfTwoSides,
    IdsFit,
    Preconditions,
    RaceFree,
    LoopsEnd,
    CalledTogether,
    InferredBlock,
    InferredCluster,
    TensorBytes,
    DeadDispatch,
}

impl Assumption {
    /// That the kernel has no launches but its `host_launches`.
    pub fn of_launches(kernel: &Attributes) -> Assumption {
        if kernel.jit_arguments.is_some() { Assumption::JitLaunch } else { Assumption::HostLaunches }
    }
}

impl std::fmt::Display for Assumption {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Assumption::StatedLaunch => "the launch is the stated one",
            Assumption::HostLaunches => "the launches are those in this file",
            Assumption::JitLaunch => "the launch is the one that the JIT compiler makes",
            Assumption::LinearBlocks => "blocks are one-dimensional",
            Assumption::WholeWarps => "blocks are whole warps",
            Assumption::PowerOfTwoSides => "each side of a block is a power of two",
            Assumption::IdsFit => "a thread's number in the grid fits an int",
            Assumption::Preconditions => "the kernel's own checks pass",
            Assumption::RaceFree => "plain reads that decide control are free of data races",
            Assumption::LoopsEnd => "a loop that waits for no other thread ends",
            Assumption::CalledTogether => "all threads call this function with the same arguments",
            Assumption::InferredBlock => "blocks have the size that the launch bounds or the roles imply",
            Assumption::InferredCluster => "clusters have the shape that the barriers imply",
            Assumption::TensorBytes => "tensor copies bring the bytes that their barrier expects",
            Assumption::DeadDispatch => {
                "words in shared memory that choose a role take only the values that were seen"
            }
        })
    }
}
