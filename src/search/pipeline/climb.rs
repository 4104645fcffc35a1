//! For one shape, turns the inputs up until the pipeline has done all that it can do.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;

use super::Obstacle;
use super::inputs::{Inputs, Knob};
use super::trial::{Feat, LONG_RUN_EFFORT, RUN_EFFORT, Subject, Trial, goals};
use crate::launch::Shape;
use crate::sim::{Act, Ending, Options};

/// A count of trips shows early among these, and a size in elements later. Those are multiples of 64,
/// as copies need, with many remainders by a ring's stages and an unrolled loop's length.
const LADDER: [u32; 17] =
    [2, 3, 4, 7, 10, 15, 37, 64, 192, 448, 960, 1_984, 4_544, 9_280, 17_472, 40_000, 140_032];
/// For a word that is a scale factor, and turns a role on.
const FLOAT_ONE: u32 = 1f32.to_bits();
/// A knob is left once this many values in a row that have an effect have done nothing new.
const PATIENCE: u32 = 3;
/// With more knobs than these, one is turned up only if it does something at 2 or at this large value.
const FEW_KNOBS: usize = 4;
const PROBE: u32 = 17_472;
/// Where each tile is a cluster that was taken over, enough to wrap a ring of four stages twice.
const CANCELLED_CLUSTERS: u32 = 13;
const MAX_STALLS: usize = 12;
/// One block for each multiprocessor of a large card.
const FULL_GRID: u32 = 132;

#[derive(Default)]
pub struct Climb<'m> {
    /// Each did something that none before it had.
    pub finished: Vec<Trial<'m>>,
    pub feats: BTreeSet<Feat>,
    pub stalls: Vec<Stalled<'m>>,
    /// Of the first run that neither finished nor stalled.
    pub obstacle: Option<Obstacle>,
    /// The finished run that went furthest.
    best: Option<usize>,
}

pub struct Stalled<'m> {
    pub trial: Trial<'m>,
    /// The finished run from which one knob led here.
    pub parent: Option<usize>,
}

/// How a step turned out.
struct Step {
    is_new: bool,
    has_stalled: bool,
    work: Option<usize>,
}

/// Arrivals and copies; None if the run was too long.
fn work(trial: &Trial) -> Option<usize> {
    let signals =
        trial.run.sync.events.iter().filter(|event| matches!(event.act, Act::Arrive { .. } | Act::Start));
    (!matches!(trial.run.ending, Ending::OutOfBudget)).then(|| signals.count())
}

impl<'m> Subject<'m> {
    /// The run on the least inputs. A size of 1 in the high half of a 64-bit count is far from least.
    pub fn first_trial(&self, shape: Shape, has_free_grid: bool) -> Result<Trial<'m>, Obstacle> {
        let inputs = match self.stated.options.arguments.is_empty() {
            true => Inputs::first(&self.kernel.attributes, &self.survey.needs),
            false => Inputs::default(),
        };
        let unit = self.unit(shape, &inputs);
        let inputs = inputs.with(Knob::AllWords, unit);
        let is_long = |trial: &Trial| matches!(trial.run.ending, Ending::OutOfBudget);
        let odd: Vec<Knob> = inputs
            .words
            .iter()
            .filter(|&(offset, &word)| {
                offset % 8 == 4 && word != 0 && inputs.words.contains_key(&(offset - 4))
            })
            .map(|(&offset, _)| Knob::Word(offset))
            .collect();
        let narrow = odd.iter().fold(inputs.clone(), |inputs, &knob| inputs.with(knob, 0));
        let mut trial = self.attempt(shape, narrow, self.options(RUN_EFFORT))?;
        // Those that turn out to be numbers of their own get their value back.
        for knob in odd {
            let budget = (4 * trial.run.instructions + 20_000).min(RUN_EFFORT);
            let other = self.attempt(shape, trial.inputs.with(knob, unit), self.options(budget))?;
            let is_no_worse = !trial.has_finished() || other.feats.len() >= trial.feats.len();
            if other.has_finished() && is_no_worse || is_long(&trial) && !is_long(&other) {
                trial = Trial { options: self.options(RUN_EFFORT), ..other };
            }
        }
        if is_long(&trial) && has_free_grid {
            let options = Options { most_blocks: Some(1), ..self.options(RUN_EFFORT) };
            let spread = self.attempt(self.with_clusters(shape, FULL_GRID), trial.inputs.clone(), options)?;
            trial = if is_long(&spread) { trial } else { spread };
        }
        if is_long(&trial) && !self.is_spent() {
            trial = self.attempt(shape, trial.inputs, self.options(LONG_RUN_EFFORT))?;
        }
        Ok(trial)
    }

    pub fn climb(&self, first: Trial<'m>, has_free_grid: bool) -> Result<Climb<'m>, Obstacle> {
        let (shape, least, options) = (first.shape, Base::of(&first), first.options);
        let is_own = self.stated.options.arguments.is_empty();
        let knobs = if is_own { least.inputs.knobs(&self.survey.needs) } else { Vec::new() };
        let mut climber =
            Climber { subject: self, shape, options, climb: Climb::default(), tried: FxHashSet::default() };
        climber.tried.insert((shape, least.inputs.clone()));
        climber.climb.add(first, true);
        // A knob may do nothing until another is up.
        for pass in 0..2 {
            let before = climber.climb.feats.len();
            for &knob in &knobs {
                let base = climber.climb.best().map_or_else(|| least.clone(), Base::of);
                match knob {
                    // Among many arguments, some may go only with a pointer.
                    Knob::Pointer(_) => {
                        _ = climber.step(shape, base.inputs.with(knob, 0), least.inputs.words.len() <= 1)?
                    }
                    _ if knobs.len() <= FEW_KNOBS
                        || climber.has_effect(knob, if pass == 0 { &least } else { &base })? =>
                    {
                        climber.turn_up(knob, &base)?
                    }
                    _ if pass > 0 => climber.try_special_values(knob, &base)?,
                    _ => {}
                }
            }
            let feats = &climber.climb.feats;
            let is_done = self.is_deep(feats) && self.survey.goals.len() == goals(feats).count();
            if is_done || feats.len() == before && knobs.len() <= FEW_KNOBS {
                break;
            }
        }
        if let Some(best) = climber
            .climb
            .best()
            .map(Base::of)
            .filter(|_| has_free_grid && shape == self.with_clusters(shape, 1))
        {
            for (inputs, count) in [(&least.inputs, 2), (&least.inputs, 3), (&best.inputs, 2)] {
                climber.step(self.with_clusters(shape, count), inputs.clone(), true)?;
            }
        }
        if self.survey.cancels_clusters && self.stated.options.grid.is_none() {
            let options = Options { budget: LONG_RUN_EFFORT, ..options };
            climber.climb.add(
                self.attempt(self.with_clusters(shape, CANCELLED_CLUSTERS), least.inputs, options)?,
                true,
            );
        }
        Ok(climber.climb)
    }

    /// What made-up numbers are multiples of. Among many, one may count tiles, which come in whole clusters.
    fn unit(&self, shape: Shape, inputs: &Inputs) -> u32 {
        let cluster = shape.cluster_of(&self.kernel.attributes).filter(|_| inputs.words.len() > 1);
        cluster.map_or(1, |cluster| cluster.count() as u32)
    }
}

/// A run from which knobs are turned.
#[derive(Clone)]
struct Base {
    inputs: Inputs,
    work: Option<usize>,
    instructions: u64,
}

impl Base {
    fn of(trial: &Trial) -> Base {
        Base { inputs: trial.inputs.clone(), work: work(trial), instructions: trial.run.instructions }
    }
}

struct Climber<'s, 'm> {
    subject: &'s Subject<'m>,
    shape: Shape,
    options: Options,
    climb: Climb<'m>,
    tried: FxHashSet<(Shape, Inputs)>,
}

impl Climber<'_, '_> {
    /// None if it was tried before, or the effort is spent. `counts` is whether a stall is worth keeping.
    fn step(&mut self, shape: Shape, inputs: Inputs, counts: bool) -> Result<Option<Step>, Obstacle> {
        if self.subject.is_spent() || !self.tried.insert((shape, inputs.clone())) {
            return Ok(None);
        }
        Ok(Some(self.climb.add(self.subject.attempt(shape, inputs, self.options)?, counts)))
    }

    /// Whether a small or a large value changes the work. Not so for the high half of a count, whose
    /// every value is too large.
    fn has_effect(&self, knob: Knob, base: &Base) -> Result<bool, Obstacle> {
        let options = Options { budget: 4 * base.instructions + 5_000, ..self.options };
        for value in [LADDER[0], PROBE].into_iter().take_while(|_| !self.subject.is_spent()) {
            let inputs = base.inputs.with(knob, value * self.subject.unit(self.shape, &base.inputs));
            match work(&self.subject.attempt(self.shape, inputs, options)?) {
                None if value < PROBE => return Ok(false),
                work if work != base.work => return Ok(true),
                _ => {}
            }
        }
        Ok(false)
    }

    fn turn_up(&mut self, knob: Knob, base: &Base) -> Result<(), Obstacle> {
        let unit = if knob == Knob::Fill { 1 } else { self.subject.unit(self.shape, &base.inputs) };
        let (mut idle, mut last_work, mut rungs) = (0, base.work, LADDER.iter());
        while idle < PATIENCE
            && let Some(&value) = rungs.next()
        {
            let Some(step) = self.step(self.shape, base.inputs.with(knob, value * unit), true)? else {
                continue;
            };
            // A stall at the least inputs may yet go away with larger ones.
            let has_got_worse = step.has_stalled && self.climb.best.is_some();
            idle = match step.work {
                None => PATIENCE,
                _ if step.is_new => 0,
                work => idle + u32::from(work != base.work || has_got_worse),
            };
            last_work = step.work;
        }
        match last_work == base.work {
            true => self.try_special_values(knob, base),
            false => self.step(self.shape, base.inputs.with(knob, 0), false).map(drop),
        }
    }

    /// A flag may have to be off, or a factor a real number. A stall on such a value proves nothing.
    fn try_special_values(&mut self, knob: Knob, base: &Base) -> Result<(), Obstacle> {
        let options = Options { budget: 4 * base.instructions + 5_000, ..self.options };
        let usual = std::mem::replace(&mut self.options, options);
        let result = [0, FLOAT_ONE]
            .into_iter()
            .try_for_each(|value| self.step(self.shape, base.inputs.with(knob, value), false).map(drop));
        self.options = usual;
        result
    }
}

impl<'m> Climb<'m> {
    pub fn best(&self) -> Option<&Trial<'m>> {
        self.best.map(|best| &self.finished[best])
    }

    fn add(&mut self, trial: Trial<'m>, counts: bool) -> Step {
        let (work, has_stalled) = (work(&trial), trial.has_stalled());
        let is_better = self.best().is_none_or(|best| trial.feats.len() > best.feats.len());
        let is_new = trial.has_finished() && (is_better || !trial.feats.is_subset(&self.feats));
        if is_new {
            self.feats.extend(&trial.feats);
            self.best = if is_better { Some(self.finished.len()) } else { self.best };
            self.finished.push(trial);
        } else if trial.has_stalled() {
            let is_like = |other: &Stalled| {
                other.trial.feats == trial.feats && (other.trial.inputs.fill == 0) == (trial.inputs.fill == 0)
            };
            if counts && self.stalls.len() < MAX_STALLS && !self.stalls.iter().any(is_like) {
                self.stalls.push(Stalled { trial, parent: self.best });
            }
        } else if !trial.has_finished() && self.obstacle.is_none() {
            self.obstacle = Some(trial.obstacle());
        }
        Step { is_new, has_stalled, work }
    }
}
