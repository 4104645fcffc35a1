//! Launches that show a finding, or a sound lock, to a reader.

use super::guess::Guess;
use super::search::FULL_EFFORT;
use super::trial::{Case, Trial, Verdict};
use super::{Builds, Confirmer};
use crate::check::Reported;
use crate::ir::WARP_SIZE;
use crate::launch::{Dim3, Launch};
use crate::rules::{Effect, Severity};
use crate::sim::BranchOrder;

/// Blocks, and the threads of each, in which a lock or a flag is likely to have a rival.
const RIVALRIES: [(u32, u32); 4] = [(1, 32), (1, 64), (2, 32), (2, 64)];

#[derive(Clone)]
pub struct Example {
    pub launch: Launch,
    /// Stated only if it is not that of the target's cards.
    pub order: Option<BranchOrder>,
}

impl Confirmer<'_> {
    /// One launch that hangs at the finding, or else those that pass it and finish, smallest first, or else
    /// the nearest miss. Never empty.
    pub fn examples(&self, builds: &Builds, found: &Reported) -> Result<Vec<Example>, String> {
        let case = self.case(builds, found, builds.get(&found.finding.kernel, found.target)?);
        let trials = if found.finding.effect == Effect::Hang && found.finding.severity > Severity::Note {
            vec![case.hanging()?]
        } else {
            case.finishing()?
        };
        let example = |trial: Trial| Example {
            order: Some(trial.order).filter(|&order| order != case.native_order()),
            launch: trial.launch,
        };
        Ok(trials.into_iter().map(example).collect())
    }
}

impl Case<'_> {
    /// Two lanes may be enough for a proof, but a reader expects a whole warp.
    fn hanging(&self) -> Result<Trial, String> {
        let explored = self.explore()?;
        let trial = self.tidied(&explored.unlucky.unwrap_or(explored.native).best)?;
        let is_narrow = trial.guess.shape.block.count() < WARP_SIZE as u64 && !trial.is_spatial;
        let wider = is_narrow.then(|| self.reshaped(&trial, trial.guess.shape.grid, WARP_SIZE as u32));
        Ok(wider.flatten().filter(|wider| wider.strength() >= trial.strength().max(1)).unwrap_or(trial))
    }

    fn finishing(&self) -> Result<Vec<Trial>, String> {
        let passes =
            |trial: &Trial| matches!(trial.verdict, Verdict::Finished) && !trial.reached.contains(&false);
        let first = Guess::first(&self.subject.kernel().attributes);
        let trial = self.tidied(&self.search(first, self.native_order(), FULL_EFFORT / 4, passes)?.best)?;
        let others =
            RIVALRIES.iter().filter_map(|&(grid, block)| self.reshaped(&trial, Dim3::linear(grid), block));
        let mut trials: Vec<_> = others.filter(passes).collect();
        trials.push(trial);
        Ok(trials)
    }

    fn reshaped(&self, trial: &Trial, grid: Dim3, threads: u32) -> Option<Trial> {
        let guess =
            trial.guess.with(|guess| (guess.shape.grid, guess.shape.block) = (grid, Dim3::linear(threads)));
        self.try_guess(guess, trial.order).ok()
    }
}
