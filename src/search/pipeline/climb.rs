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
/// A knob is left once this many longer runs in a row have done nothing new.
const PATIENCE: u32 = 3;
/// With more knobs than these, one is turned up only if it does something at 2 or at this large value.
const FEW_KNOBS: usize = 4;
const PROBE: u32 = 17_472;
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
    tried: FxHashSet<(Shape, Inputs)>,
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
    /// Arrivals and copies; None if the run was too long.
    work: Option<usize>,
}

fn work(trial: &Trial) -> usize {
    trial.run.sync.events.iter().filter(|event| matches!(event.act, Act::Arrive { .. } | Act::Start)).count()
}

impl<'m> Subject<'m> {
    /// The run on the least inputs. A size of 1 in the high half of a 64-bit count is far from least.
    pub fn first_trial(&self, shape: Shape, has_free_grid: bool) -> Result<Trial<'m>, Obstacle> {
        let inputs = match self.stated.options.arguments.is_empty() {
            true => Inputs::first(&self.kernel.attributes, &self.survey.needs),
            false => Inputs::default(),
        };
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
        // Those that turn out to be numbers of their own go back to 1.
        for knob in odd {
            let budget = (4 * trial.run.instructions + 20_000).min(RUN_EFFORT);
            let other = self.attempt(shape, trial.inputs.with(knob, 1), self.options(budget))?;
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
        let (shape, least, options) = (first.shape, first.inputs.clone(), first.options);
        let is_own = self.stated.options.arguments.is_empty();
        let knobs = if is_own { least.knobs(&self.survey.needs) } else { Vec::new() };
        let mut climb = Climb::default();
        climb.tried.insert((shape, least.clone()));
        let first_work = climb.add(first, true).work;
        let base = |climb: &Climb| {
            climb.best.map_or((least.clone(), first_work), |best| {
                (climb.finished[best].inputs.clone(), Some(work(&climb.finished[best])))
            })
        };
        let step = |climb: &mut Climb<'m>, shape: Shape, inputs: Inputs, counts: bool| {
            let is_due = !self.is_spent() && climb.tried.insert((shape, inputs.clone()));
            // One rung is some ten times the work at most.
            let budget = options
                .budget
                .min(climb.best().map_or(u64::MAX, |best| 40 * best.run.instructions.max(2_000)));
            let attempt = || {
                Ok::<_, Obstacle>(
                    climb.add(self.attempt(shape, inputs, Options { budget, ..options })?, counts),
                )
            };
            is_due.then(attempt).transpose()
        };
        // A knob may do nothing until another is up.
        for pass in 0..2 {
            let before = climb.feats.len();
            for &knob in &knobs {
                let (inputs, base_work) = base(&climb);
                let mut turn = |value, counts| step(&mut climb, shape, inputs.with(knob, value), counts);
                if let Knob::Pointer(_) = knob {
                    // Among many arguments, some may go only with a pointer.
                    turn(0, least.words.len() <= 1)?;
                    continue;
                }
                let mut changes_work =
                    |value| Ok::<_, Obstacle>(turn(value, true)?.is_some_and(|step| step.work != base_work));
                if knobs.len() > FEW_KNOBS && !changes_work(LADDER[0])? && !changes_work(PROBE)? {
                    // A flag may have to be off, or a factor a real number. A stall on such a value proves nothing.
                    [0, FLOAT_ONE]
                        .into_iter()
                        .take(1 + pass)
                        .try_for_each(|value| turn(value, false).map(drop))?;
                    continue;
                }
                let (mut idle, mut last_work, mut rungs) = (0, base_work, LADDER.iter());
                while idle < PATIENCE
                    && let Some(&value) = rungs.next()
                {
                    let Some(Step { is_new, work }) = turn(value, true)? else { continue };
                    idle = match (is_new, work) {
                        (_, None) => PATIENCE,
                        (true, _) => 0,
                        _ => idle + u32::from(work != last_work),
                    };
                    last_work = work;
                }
                if last_work == base_work {
                    [0, FLOAT_ONE].into_iter().try_for_each(|value| turn(value, false).map(drop))?;
                }
            }
            let is_done =
                self.is_deep(&climb.feats) && self.survey.goals.len() == goals(&climb.feats).count();
            if climb.feats.len() == before || is_done {
                break;
            }
        }
        if has_free_grid && climb.best.is_some() && shape == self.with_clusters(shape, 1) {
            let inputs = base(&climb).0;
            for (inputs, count) in [(&least, 2), (&least, 3), (&inputs, 2)] {
                step(&mut climb, self.with_clusters(shape, count), inputs.clone(), true)?;
            }
        }
        Ok(climb)
    }
}

impl<'m> Climb<'m> {
    pub fn best(&self) -> Option<&Trial<'m>> {
        self.best.map(|best| &self.finished[best])
    }

    /// `counts` is whether a stall is worth keeping.
    fn add(&mut self, trial: Trial<'m>, counts: bool) -> Step {
        let work = (!matches!(trial.run.ending, Ending::OutOfBudget)).then(|| work(&trial));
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
        Step { is_new, work }
    }
}
