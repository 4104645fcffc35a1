//! Executes machine code warp by warp. `docs/simulator.md` describes the model.
//!
//! `machine` takes turns among warps, `flow` schedules the lanes of one warp, `execute` runs one
//! instruction, `proof` shows that a run will never end, and `witness` says why.

mod access;
mod asynchronous;
mod block;
mod choices;
mod control;
mod eval;
mod exchange;
mod execute;
mod flow;

mod grid;
mod log;
mod machine;
mod mbarrier;
mod memory;
mod pool;
mod program;
mod proof;
mod reads;
mod record;
mod steering;
#[cfg(test)]
mod tests;
mod value;
mod witness;

use std::fmt;

use clap::ValueEnum;

pub use crate::ir::Lanes;
use crate::ir::{Function, InstrIndex, Module, Reconvergence};
use crate::launch::{BufferIndex, Outcome, Setup, Shape};

pub use block::CLUSTER_BARRIER;
pub use choices::Choices;
use execute::Stop;
pub use flow::Wait;
pub use log::{Act, Barrier, SyncEvent, SyncLog};
use machine::Machine;
pub use mbarrier::{Mbarrier, Refusal};
use memory::Words;
use program::Program;
pub use program::reachable;
pub use reads::{Reads, Source};
use record::Recorder;
pub use record::{Location, Step, Touch, WarpId};
pub use steering::{Hold, Shortcut, Slice};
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

/// All that runs depend on of a module's target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Hardware {
    BeforeAmpere,
    Ampere,
    FromHopper,
}

impl Hardware {
    pub fn of(module: &Module) -> Option<Hardware> {
        Some(match module.target?.real.number {
            ..80 => Hardware::BeforeAmpere,
            80..90 => Hardware::Ampere,
            90.. => Hardware::FromHopper,
        })
    }
}

impl BranchOrder {
    /// What the generation that `kernel` was built for does.
    pub fn native(module: &Module, kernel: &Function) -> BranchOrder {
        match (kernel.reconvergence, Hardware::of(module)) {
            (Reconvergence::TokenStack, _) => BranchOrder::Taken,
            (_, Some(Hardware::BeforeAmpere)) => BranchOrder::More,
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

/// How warps take turns. All are fair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Interleaving {
    /// Warps run side by side, one memory access at a time
    #[default]
    Fine,
    /// Each warp runs far ahead before the next one moves
    Coarse,
    /// Warps stand still for a while, each at times of its own
    Uneven,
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
    /// Whether to fill [`Run::sync`].
    pub logs_sync: bool,
    pub hold: Option<Hold>,
    /// Makes each first test of an mbarrier fail, as it may when the test comes early or times out.
    pub fails_first_tests: bool,
    /// No further cluster starts once this many blocks have.
    pub most_blocks: Option<u64>,
}

impl Options {
    /// The options of `warplock run` that choose this schedule, one word each.
    pub fn schedule(&self) -> Vec<String> {
        let word = |value: Option<clap::builder::PossibleValue>| value.map(|it| it.get_name().to_owned());
        let interleaving = Some(self.interleaving).filter(|it| *it != Interleaving::default());
        let options = [
            ("--branch-order", word(self.branch_order.and_then(|it| it.to_possible_value()))),
            ("--interleaving", word(interleaving.and_then(|it| it.to_possible_value()))),
            ("--seed", (self.seed != 0).then(|| self.seed.to_string())),
            ("--hold", self.hold.map(|hold| hold.to_string())),
        ];
        options.into_iter().filter_map(|(name, value)| Some([name.to_owned(), value?])).flatten().collect()
    }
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
            logs_sync: false,
            hold: None,
            fails_first_tests: false,
            most_blocks: None,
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
    /// Two parts of a warp that met at different instructions of a barrier that needs them at one.
    pub split_barrier: Option<[Place; 2]>,
    /// Whether two threads may have applied atomics to one word.
    pub is_contended: bool,
    pub sync: SyncLog,
    program: Program<'a>,
    /// None once a tensor copy has written to it.
    global: Option<Words>,
    reached: Vec<bool>,
    skipped: Vec<bool>,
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
        self.global.as_ref()?.bytes(region.start, region.size)
    }

    /// Whether [`Run::steps`] stops short of the end.
    pub fn is_traced_in_part(&self) -> bool {
        (self.steps.len() as u64) < self.instructions
    }

    /// A word in the user's terms.
    pub fn describe(&self, location: Location) -> String {
        location.describe(&self.program)
    }

    /// For each instruction that the kernel can reach, in an order of the simulator's own, whether it ran.
    pub fn coverage(&self) -> &[bool] {
        &self.reached
    }

    /// The kernel and the functions that it can call.
    pub fn functions(&self) -> impl Iterator<Item = &Function> {
        self.program.code.iter().filter(|it| it.instruction.is_none()).map(|it| it.function)
    }

    /// Where an instruction is in [`Run::coverage`], and what [`SyncEvent::instruction`] gives for it.
    pub fn position(&self, function: &str, instruction: InstrIndex) -> Option<u32> {
        self.program.entry(function).map(|entry| entry + instruction.0)
    }

    /// Whether any lane came to an instruction with a false guard.
    pub fn skipped(&self, function: &str, instruction: InstrIndex) -> bool {
        self.position(function, instruction).is_some_and(|position| self.skipped[position as usize])
    }

    pub fn first_of_cluster(&self, block: u64) -> u64 {
        self.program.block_at_rank(block, 0)
    }

    pub fn place(&self, event: &SyncEvent) -> Place {
        Place::new(&self.program, &event.site)
    }

    /// Whether any lane executed an instruction of the named function.
    pub fn reached(&self, function: &str, instruction: InstrIndex) -> bool {
        self.position(function, instruction).is_some_and(|position| self.reached[position as usize])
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
const BUSY_PROOF: u64 = 200_000;

/// Runs `kernel`, which is one of the functions of `module`.
pub fn run<'a>(
    module: &'a Module,
    kernel: &'a Function,
    shape: Shape,
    setup: &Setup,
    options: Options,
) -> Run<'a> {
    run_slice(module, kernel, None, shape, setup, options)
}

/// The same for a slice of the kernel.
pub fn run_slice<'a>(
    module: &'a Module,
    kernel: &'a Function,
    slice: Option<&Slice>,
    shape: Shape,
    setup: &Setup,
    options: Options,
) -> Run<'a> {
    let (mut program, global) = Program::load(module, kernel, shape, setup, slice, options);
    let mut recorder = Recorder::new(&program, options.traced_steps);
    recorder.sync = options.logs_sync.then(SyncLog::default);
    recorder.sole_users = Some(Default::default());
    let mut machine = Machine::new(&program, global, options.seed, options.hold);
    let ending = drive(&program, &mut machine, &mut recorder, options).unwrap_or_else(|halt| {
        let incident = Incident::new(&program, &halt);
        if let Stop::Fault { .. } = halt.stop {
            Ending::Fault(incident)
        } else {
            Ending::Unsupported(incident)
        }
    });
    let split_barrier = recorder.split.take().map(|sites| sites.map(|site| Place::new(&program, &site)));
    let Recorder { instructions, steps, reached, skipped, sync, sole_users, .. } = recorder;
    let log = program.read_log.take().unwrap_or_default().into_inner();
    let reads = log.resolve(module, |address| program.source_of(address));
    let (branch_order, mut sync) = (program.branch_order, sync.unwrap_or_default());
    sync.recognise_plain_accesses(program.mbarrier_layout);
    let global = (!machine.device.has_unknown_writes).then_some(machine.global);
    Run {
        split_barrier,
        is_contended: sole_users.is_none(),
        ending,
        instructions,
        branch_order,
        steps,
        reads,
        sync,
        program,
        global,
        reached,
        skipped,
    }
}

fn drive<'a>(
    program: &Program<'a>,
    machine: &mut Machine,
    recorder: &mut Recorder<'a>,
    options: Options,
) -> Result<Ending, Box<machine::Halt>> {
    let (mut next_proof, mut syncs_at_proof) = (options.first_proof, None);
    if program.shape.is_cooperative && program.shape.grid.count() > program.resident_blocks {
        let reason = format!(
            "a cooperative grid must fit on the card, which holds {} of these blocks",
            program.resident_blocks
        );
        let warp = &machine.blocks[0].warps[0];
        let (stop, site) =
            (Stop::Fault { reason, address: None }, record::Position::new(warp, 0, warp.flow.live));
        return Err(Box::new(machine::Halt { stop, site }));
    }
    while !machine.blocks.is_empty() {
        if machine.is_stuck(program) {
            return Ok(Ending::Hang(Witness::new(program, machine, recorder, None)));
        }
        let has_gone_quiet = machine.is_quiet && syncs_at_proof != Some(machine.device.syncs);
        if has_gone_quiet || recorder.instructions >= next_proof.min(options.budget) {
            // While warps keep synchronising, a proof is worth its cost only in a long run.
            let is_busy = !has_gone_quiet
                && machine.is_pipelining()
                && recorder.instructions < BUSY_PROOF.min(options.budget);
            let effort = recorder.instructions / 16 + FIRST_PROOF;
            let cycle = (!is_busy).then(|| proof::find_cycle(program, machine, effort)).flatten();
            if let Some(cycle) =
                cycle.filter(|cycle| !cycle.lies_ahead || recorder.instructions >= options.budget)
            {
                return Ok(Ending::Hang(Witness::new(program, machine, recorder, Some(&cycle))));
            }
            if recorder.instructions >= options.budget {
                return Ok(Ending::OutOfBudget);
            }
            next_proof = 2 * recorder.instructions;
            syncs_at_proof = has_gone_quiet.then_some(machine.device.syncs);
        }
        machine.round(program, recorder, options.interleaving)?;
    }
    Ok(Ending::Finished)
}
