//! Executes machine code warp by warp. `docs/simulator.md` describes the model.
//!
//! `machine` takes turns among warps, `flow` schedules the lanes of one warp, `execute` runs one
//! instruction, `proof` shows that a run will never end, and `witness` says why.

mod access;
mod control;
mod eval;
mod exchange;
mod execute;
mod flow;

mod machine;
mod memory;
mod program;
mod proof;
mod reads;
mod record;
#[cfg(test)]
mod tests;
mod value;
mod witness;

use std::fmt;

pub use crate::ir::Lanes;
use crate::ir::{Function, InstrIndex, Module, Reconvergence};
use crate::launch::{BufferIndex, Outcome, Setup, Shape};
use execute::Stop;
pub use flow::Wait;
use machine::Machine;
use memory::Words;
use program::Program;
pub use reads::{Reads, Source};
use record::Recorder;
pub use record::{Location, Step, Touch, WarpId};
pub use witness::*;

/// Which side of a divergent branch runs first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum BranchOrder {
    /// The side that jumps
    Taken,
    /// The side that does not jump
    FallThrough,
    /// The side with fewer lanes; at a tie, the one that does not jump
    Fewer,
    /// The side with more lanes; at a tie, the one that jumps
    More,
}

impl BranchOrder {
    /// What the generation that `kernel` was built for does.
    pub fn native(module: &Module, kernel: &Function) -> BranchOrder {
        match (kernel.reconvergence, module.target.map(|target| target.real.number)) {
            (Reconvergence::TokenStack, _) => BranchOrder::Taken,
            (_, Some(..80)) => BranchOrder::More,
            _ => BranchOrder::Fewer,
        }
    }

    pub fn opposite(self) -> BranchOrder {
        match self {
            BranchOrder::Taken => BranchOrder::FallThrough,
            BranchOrder::FallThrough => BranchOrder::Taken,
            BranchOrder::Fewer => BranchOrder::More,
            BranchOrder::More => BranchOrder::Fewer,
        }
    }
}

/// How warps take turns. Both are fair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Interleaving {
    /// Warps run side by side, one memory access at a time
    #[default]
    Fine,
    /// Each warp runs far ahead before the next one moves
    Coarse,
}

/// Whether blocks run at once, as on a card, or one after another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockOrder {
    Together,
    Rising,
    Falling,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// `None` is [`BranchOrder::native`].
    pub branch_order: Option<BranchOrder>,
    pub interleaving: Interleaving,
    /// Decides which warps fall behind. The same options always give the same run.
    pub seed: u64,
    /// Warp instructions after which the run is inconclusive.
    pub budget: u64,
    /// How many of the first steps to keep in [`Run::steps`].
    pub traced_steps: usize,
    /// Warp instructions before the first attempt to prove a hang. Each later one comes after twice as many.
    pub first_proof: u64,
    /// Whether to fill [`Run::reads`].
    pub logs_reads: bool,
    pub block_order: BlockOrder,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            branch_order: None,
            interleaving: Interleaving::Fine,
            seed: 0,
            budget: 50_000_000,
            traced_steps: 0,
            first_proof: FIRST_PROOF,
            logs_reads: false,
            block_order: BlockOrder::Together,
        }
    }
}

#[derive(Debug)]
pub enum Ending {
    Finished,
    Hang(Witness),
    Fault(Incident),
    /// Code or a value that is not modelled.
    Unsupported(Incident),
    OutOfBudget,
}

pub struct Run<'a> {
    pub ending: Ending,
    /// Warp instructions executed, not counting attempts to prove a hang.
    pub instructions: u64,
    pub branch_order: BranchOrder,
    pub steps: Vec<Step<'a>>,
    pub reads: Reads,
    program: Program<'a>,
    global: Words,
    reached: Vec<bool>,
}

impl Run<'_> {
    pub fn outcome(&self) -> Outcome {
        match self.ending {
            Ending::Finished => Outcome::Finished,
            Ending::Hang(_) => Outcome::Hang,
            Ending::Fault(_) => Outcome::Fault,
            Ending::Unsupported(_) | Ending::OutOfBudget => Outcome::Inconclusive,
        }
    }

    /// What a buffer held at the end, unless part of it depends on values that are not modelled.
    pub fn buffer(&self, buffer: BufferIndex) -> Option<Vec<u8>> {
        let region = &self.program.regions[buffer.0];
        self.global.bytes(region.start, region.size)
    }

    /// Whether [`Run::steps`] stops short of the end.
    pub fn is_traced_in_part(&self) -> bool {
        (self.steps.len() as u64) < self.instructions
    }

    /// A word in the user's terms.
    pub fn describe(&self, location: Location) -> String {
        location.describe(&self.program)
    }

    /// For each instruction of the module, in an order of the simulator's own, whether it ran.
    pub fn coverage(&self) -> &[bool] {
        &self.reached
    }

    /// Whether any lane executed an instruction of the named function.
    pub fn reached(&self, function: &str, instruction: InstrIndex) -> bool {
        self.program.entry(function).is_some_and(|entry| self.reached[(entry + instruction.0) as usize])
    }
}

/// What the kernel did, as the end of a sentence about it.
impl fmt::Display for Run<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = self.instructions;
        match &self.ending {
            Ending::Finished => write!(f, "finished after {count} warp instructions"),
            Ending::Hang(Witness { spins: true, .. }) => {
                write!(f, "never ends: it keeps coming back to the same state")
            }
            Ending::Hang(_) => write!(f, "never ends: every lane waits for another"),
            Ending::Fault(incident) => write!(f, "faulted: {}", incident.reason),
            Ending::Unsupported(incident) => write!(f, "could not be run to its end: {}", incident.reason),
            Ending::OutOfBudget => {
                write!(f, "had neither ended nor repeated itself after {count} warp instructions")
            }
        }
    }
}

const FIRST_PROOF: u64 = 2_000;

/// Runs `kernel`, which is one of the functions of `module`.
pub fn run<'a>(
    module: &'a Module,
    kernel: &'a Function,
    shape: Shape,
    setup: &Setup,
    options: Options,
) -> Run<'a> {
    let branch_order = options.branch_order.unwrap_or_else(|| BranchOrder::native(module, kernel));
    let (mut program, global) = Program::load(module, kernel, shape, setup, branch_order);
    (program.block_order, program.read_log) =
        (options.block_order, options.logs_reads.then(Default::default));
    let mut recorder = Recorder::new(&program, options.traced_steps);
    let mut machine = Machine::new(&program, global, options.seed);
    let ending = drive(&program, &mut machine, &mut recorder, options).unwrap_or_else(|halt| {
        let incident = Incident::new(&program, &halt);
        if let Stop::Fault { .. } = halt.stop {
            Ending::Fault(incident)
        } else {
            Ending::Unsupported(incident)
        }
    });
    let Recorder { instructions, steps, reached, .. } = recorder;
    let log = program.read_log.take().unwrap_or_default().into_inner();
    let reads = log.resolve(module, |address| program.source_of(address));
    Run { ending, instructions, branch_order, steps, reads, program, global: machine.global, reached }
}

fn drive<'a>(
    program: &Program<'a>,
    machine: &mut Machine,
    recorder: &mut Recorder<'a>,
    options: Options,
) -> Result<Ending, Box<machine::Halt>> {
    let mut next_proof = options.first_proof;
    while !machine.blocks.is_empty() {
        if machine.is_stuck() {
            return Ok(Ending::Hang(Witness::new(program, machine, recorder, None)));
        }
        if recorder.instructions >= next_proof.min(options.budget) {
            if let Some(cycle) = proof::find_cycle(program, machine, recorder.instructions / 16 + FIRST_PROOF)
            {
                return Ok(Ending::Hang(Witness::new(program, machine, recorder, Some(&cycle))));
            }
            if recorder.instructions >= options.budget {
                return Ok(Ending::OutOfBudget);
            }
            next_proof = 2 * recorder.instructions;
        }
        machine.round(program, recorder, options.interleaving)?;
    }
    Ok(Ending::Finished)
}
