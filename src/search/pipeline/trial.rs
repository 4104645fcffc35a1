//! One launch of the slice, and how far it took the pipeline.

use std::cell::Cell;
use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::inputs::Inputs;
use super::survey::Survey;
use super::{Obstacle, Stated};
use crate::cfg::{BlockId, Cfg};
use crate::ir::{Function, Module};
use crate::launch::{Launch, Shape};
use crate::search::Depth;
use crate::sim::{self, Act, Barrier, BlockOrder, Ending, Options, Run, Slice};

/// Warp instructions for one kernel, and for one run on made-up numbers.
const EFFORT: u64 = 6_000_000;
const QUICK_EFFORT: u64 = 60_000;
pub const RUN_EFFORT: u64 = 250_000;
pub const LONG_RUN_EFFORT: u64 = 2_500_000;
/// A slice reads little, and is set up many times.
const SLICE_BUFFER_BYTES: u64 = 16 << 10;
const BUFFER_BYTES: u64 = 1 << 20;
/// A ring has wrapped twice when its barriers complete for the third time.
pub const DEEP: u32 = 3;
/// Blocks that do not depend on each other are alike enough that the first few stand for the rest.
const MAX_BLOCKS: u64 = 8;

pub struct Subject<'m> {
    pub module: &'m Module,
    pub kernel: &'m Function,
    pub survey: Survey,
    pub stated: Stated<'m>,
    effort: u64,
    depth: Depth,
    spent: Cell<u64>,
}

/// Something that a run got to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feat {
    /// One of [`Survey::goals`].
    Reached(usize),
    /// One of [`Survey::loops`] went round.
    Repeated(usize),
    /// A barrier that this loop signals completed that often.
    Phases(usize, u32),
}

pub fn goals(feats: &BTreeSet<Feat>) -> impl Iterator<Item = Feat> {
    feats.iter().copied().filter(|feat| matches!(feat, Feat::Reached(_)))
}

pub struct Trial<'m> {
    pub shape: Shape,
    pub inputs: Inputs,
    pub options: Options,
    pub run: Run<'m>,
    pub feats: BTreeSet<Feat>,
}

impl Trial<'_> {
    pub fn has_finished(&self) -> bool {
        matches!(self.run.ending, Ending::Finished)
    }

    /// It hangs, or does to a barrier what a card refuses.
    pub fn has_stalled(&self) -> bool {
        !self.run.sync.is_cut_short
            && (matches!(self.run.ending, Ending::Hang(_)) || self.run.sync.refusal.is_some())
    }

    /// Why it says nothing, if it neither finished nor stalled.
    pub fn obstacle(&self) -> Obstacle {
        match &self.run.ending {
            Ending::Fault(incident) | Ending::Unsupported(incident) => {
                Obstacle::Stopped { reason: incident.reason.clone(), place: incident.place.clone() }
            }
            _ => Obstacle::Budget,
        }
    }
}

impl<'m> Subject<'m> {
    pub fn new(module: &'m Module, cfg: &Cfg<'m>, stated: Stated<'m>, depth: Depth) -> Subject<'m> {
        let (kernel, effort) = (cfg[BlockId::ENTRY].function, depth.effort(EFFORT, QUICK_EFFORT));
        Subject { module, kernel, survey: Survey::new(module, cfg), stated, effort, depth, spent: 0.into() }
    }

    pub fn is_spent(&self) -> bool {
        self.spent.get() > self.effort
    }

    /// The launch that a user can run.
    pub fn launch(&self, shape: Shape, inputs: &Inputs) -> Launch {
        self.launch_with(shape, inputs, BUFFER_BYTES)
    }

    fn launch_with(&self, shape: Shape, inputs: &Inputs, buffer_bytes: u64) -> Launch {
        let stated = self.stated.options;
        let arguments = match stated.arguments.is_empty() {
            true => inputs.arguments(&self.kernel.attributes, buffer_bytes),
            false => stated.arguments.clone(),
        };
        Launch { shape, arguments, presets: stated.presets.clone() }
    }

    pub fn options(&self, budget: u64) -> Options {
        let Survey { cancels_clusters, needs, .. } = &self.survey;
        Options {
            budget,
            logs_sync: true,
            // With one cluster at a time, the others are there to be cancelled.
            block_order: if *cancels_clusters { BlockOrder::Rising } else { BlockOrder::Together },
            most_blocks: (!needs.shares_global && !cancels_clusters).then_some(MAX_BLOCKS),
            ..Options::default()
        }
    }

    pub fn simulate(
        &self,
        slice: Option<&Slice>,
        launch: &Launch,
        options: Options,
    ) -> Result<Run<'m>, Obstacle> {
        let attributes = &self.kernel.attributes;
        launch.shape.validate_clusters(attributes)?;
        let setup =
            launch.set_up(attributes.parameters.as_deref(), &self.module.variables, self.stated.read_file)?;
        // A full search finishes what it has begun.
        let left = self.depth.effort(u64::MAX, self.effort.saturating_sub(self.spent.get()));
        if left == 0 {
            return Err(Obstacle::Budget);
        }
        let options = Options { budget: options.budget.min(left), ..options };
        let run = sim::run_slice(self.module, self.kernel, slice, launch.shape, &setup, options);
        let proof = if matches!(run.ending, Ending::Finished) { 0 } else { 10_000 };
        self.spent.set(self.spent.get() + run.instructions + run.coverage().len() as u64 / 4 + proof + 1_000);
        Ok(run)
    }

    pub fn attempt(&self, shape: Shape, inputs: Inputs, options: Options) -> Result<Trial<'m>, Obstacle> {
        let slice = self.survey.slice.as_ref();
        let bytes = if slice.is_some() { SLICE_BUFFER_BYTES } else { BUFFER_BYTES };
        let run = self.simulate(slice, &self.launch_with(shape, &inputs, bytes), options)?;
        Ok(Trial { shape, inputs, options, feats: self.feats(&run), run })
    }

    fn feats(&self, run: &Run) -> BTreeSet<Feat> {
        let goals = self.survey.goals.iter().enumerate();
        let mut feats: BTreeSet<Feat> = goals
            .filter(|(_, (function, index))| run.reached(function, *index))
            .map(|(goal, _)| Feat::Reached(goal))
            .collect();
        let mut phases = FxHashMap::<Barrier, u32>::default();
        for event in run.sync.events.iter().filter(|event| event.act == Act::Complete) {
            event.barrier.into_iter().for_each(|barrier| *phases.entry(barrier).or_default() += 1);
        }
        // By instruction: the most phases of any barrier that it signals.
        let mut depths = FxHashMap::<u32, u32>::default();
        for event in
            run.sync.events.iter().filter(|event| matches!(event.act, Act::Arrive { .. } | Act::Start))
        {
            let depth = depths.entry(event.instruction()).or_default();
            *depth = event.barrier.and_then(|barrier| phases.get(&barrier).copied()).unwrap_or(0).max(*depth);
        }
        for (number, it) in self.survey.loops.iter().enumerate() {
            let signalled = it
                .signals
                .iter()
                .filter_map(|(function, index)| depths.get(&run.position(function, *index)?));
            if let Some(&depth) = signalled.max() {
                feats.extend((0..=depth.min(DEEP)).map(|phases| Feat::Phases(number, phases)));
                feats.extend(it.has_repeated(run).then_some(Feat::Repeated(number)));
            }
        }
        feats
    }

    /// Whether each loop that was entered wrapped its ring twice, and each loop over tiles took a second.
    pub fn is_deep(&self, feats: &BTreeSet<Feat>) -> bool {
        let mut entered = self
            .survey
            .loops
            .iter()
            .enumerate()
            .filter(|(number, _)| feats.contains(&Feat::Phases(*number, 0)))
            .peekable();
        let (needs, is_stated) = (&self.survey.needs, !self.stated.options.arguments.is_empty());
        // Then there is no other launch that could go further.
        if is_stated || needs.words.is_empty() && !needs.reads_global {
            return true;
        }
        (self.survey.loops.is_empty() || entered.peek().is_some())
            && entered.all(|(number, it)| {
                feats.contains(&if it.is_outer { Feat::Repeated(number) } else { Feat::Phases(number, DEEP) })
            })
    }
}
