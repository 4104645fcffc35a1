//! Finds a launch that reaches a finding, by changing whichever guess has come nearest so far.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::trial::{Case, Trial, TrialEnd};
use crate::launch::{InvalidLaunch, Value};
use crate::search::guess::{self, Block, Cell, Guess};
use crate::search::{Probe, vary};
use crate::sim::{BranchOrder, Source};

/// In warp instructions, like [`Case::spent`].
pub const FULL_EFFORT: u64 = 6_000_000;
/// How much longer to look for a decisive control, once there is a hang without one.
const SECOND_THOUGHTS: u64 = 1_500_000;
const DECISIVE: u8 = 3;

pub struct Searched {
    pub best: Rc<Trial>,
    pub launches: usize,
}

impl Case<'_> {
    /// The error is why not even the first guess fits, which is then the fault of what the user stated.
    pub fn search(
        &self,
        start: Guess,
        order: BranchOrder,
        effort: u64,
        is_enough: impl Fn(&Trial) -> bool,
    ) -> Result<Searched, InvalidLaunch> {
        let constants = self.spot.constants(&self.subject);
        let mut limit = self.spent.get() + effort;
        let mut best = Rc::new(self.try_guess(start, order)?);
        let mut tried = FxHashSet::from_iter([best.probe.launch.to_options()]);
        let mut behaviours = FxHashSet::from_iter([best.signature()]);
        // The untried neighbours of each trial that did something new, and a queue of those trials.
        let mut neighbours = vec![(best.clone(), best.neighbours(&constants).into_iter())];
        let mut queue = BinaryHeap::from([(promise(&best), Reverse(0))]);
        while let Some(&(_, Reverse(position))) = queue.peek() {
            if best.strength() > 0 {
                limit = limit.min(self.spent.get() + SECOND_THOUGHTS);
            }
            if is_enough(&best) || self.spent.get() >= limit {
                break;
            }
            let Some(guess) = neighbours[position].1.next() else {
                queue.pop();
                continue;
            };
            if !tried.insert(self.searched().launch(&guess).to_options()) {
                continue;
            }
            let trial = self
                .try_guess(guess, order)
                .ok()
                .filter(|it| !it.probe.has_idle_pointer(&neighbours[position].0.probe));
            let Some(trial) = trial.map(Rc::new) else { continue };
            if behaviours.insert(trial.signature()) {
                queue.push((promise(&trial), Reverse(neighbours.len())));
                neighbours.push((trial.clone(), trial.neighbours(&constants).into_iter()));
            }
            if is_enough(&trial) || rank(&trial) > rank(&best) {
                best = trial;
            }
        }
        Ok(Searched { best, launches: tried.len() })
    }

    /// The smallest launch that hangs at the finding, or else the one that came nearest.
    pub fn find_hang(
        &self,
        start: Guess,
        order: BranchOrder,
        effort: u64,
    ) -> Result<Searched, InvalidLaunch> {
        let Searched { mut best, launches } =
            self.search(start, order, effort, |trial| trial.strength() == DECISIVE)?;
        if best.strength() > 0 {
            best = self.first_as_good(best, vary::plainest);
            for route in best.probe.guess.routes(&best.probe.setup).values() {
                best = self.first_as_good(best, |probe| vary::plainer(&probe.guess, route));
            }
            best = self.first_as_good(best, vary::smaller);
        }
        Ok(Searched { best, launches })
    }

    /// The first of a trial's `variants` that is as good evidence, or else the trial.
    fn first_as_good(&self, trial: Rc<Trial>, variants: impl Fn(&Probe) -> Vec<Guess>) -> Rc<Trial> {
        let mut others =
            variants(&trial.probe).into_iter().filter_map(|it| self.try_guess(it, trial.order).ok());
        // A launch that lacks the thread that would have ended the wait shows nothing.
        let found = others.find(|it| it.strength() >= trial.strength() && it.reached >= trial.reached);
        found.map_or(trial, Rc::new)
    }

    /// The same trial without what it never read, which makes for a shorter reproducer, and with a control if
    /// there is any.
    pub fn tidied(&self, trial: &Trial) -> Result<Trial, InvalidLaunch> {
        let was_read = |offset| trial.probe.has_read_parameter(offset);
        let mut guess = trial.probe.guess.clone();
        if let Some(block) = guess.roots.get_mut(&Source::Parameters) {
            block.cells.retain(|&offset, cell| was_read(offset) || matches!(cell, Cell::Pointer(_)));
            // A card may go where the simulator did not, and eight bytes are most often a pointer.
            let unread = guess::parameters(&self.subject.kernel().attributes).into_iter();
            let unread =
                unread.filter(|it| it.size == 8 && it.offset % 8 == 0 && !was_read(it.offset.into()));
            unread.for_each(|parameter| Block::point(block, parameter.offset.into()));
        }
        if !trial.probe.needs_dynamic_shared && !matches!(trial.end, TrialEnd::Unknown(_)) {
            guess.shape.shared_bytes = 0;
        }
        let tidy = self.try_guess(guess, trial.order).ok().filter(|tidy| rank(tidy) >= rank(trial));
        let mut tidy = tidy.map_or_else(|| self.try_guess(trial.probe.guess.clone(), trial.order), Ok)?;
        self.add_data_control(&mut tidy);
        Ok(tidy)
    }
}

impl Trial {
    fn neighbours(&self, constants: &[Value]) -> Vec<Guess> {
        vary::neighbours(&self.probe, constants, self.evidence().is_some())
    }
}

fn promise(trial: &Trial) -> impl Ord + use<> {
    (trial.is_nearly_evidence, trial.progress())
}

/// What to report is a clean run where there is one, even if a faulting one went further.
fn rank(trial: &Trial) -> impl Ord + use<> {
    let is_telling = trial.reached[0] && !matches!(trial.end, TrialEnd::Spoilt(_));
    // Of two hangs that are equally good evidence, the first is the plainer.
    let progress = (trial.strength() == 0).then(|| trial.progress());
    (trial.strength(), is_telling, trial.progress().0, progress)
}
