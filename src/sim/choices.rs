//! A schedule as the user chooses it.

use super::{BranchOrder, Hold, Interleaving, Options};

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Simulator")]
pub struct Choices {
    /// Which side of a divergent branch runs first [default: as on the target's cards]
    #[arg(long, value_enum, value_name = "SIDE")]
    branch_order: Option<BranchOrder>,
    /// How warps take turns [default: fine]
    #[arg(long, value_enum, value_name = "HOW")]
    interleaving: Option<Interleaving>,
    /// Varies which warps fall behind [default: 0]
    #[arg(long, value_name = "NUMBER")]
    seed: Option<u64>,
    /// Keep something back until nothing else can move: copies, copy:N, or BLOCK,WARP,N after the warp's first N synchronising instructions
    #[arg(long, value_name = "WHAT")]
    hold: Option<Hold>,
}

impl From<&Choices> for Options {
    fn from(choices: &Choices) -> Options {
        Options {
            branch_order: choices.branch_order,
            interleaving: choices.interleaving.unwrap_or_default(),
            seed: choices.seed.unwrap_or_default(),
            hold: choices.hold,
            ..Options::default()
        }
    }
}
