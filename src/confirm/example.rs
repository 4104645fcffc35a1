//! Launches that show a finding, or a sound lock, to a reader.

use super::guess::Guess;
use super::search::FULL_EFFORT;
use super::trial::{Case, Trial, Verdict};
use super::{Builds, Confirmer, vary};
use crate::check::Reported;
use crate::ir::WARP_SIZE;
use crate::launch::{Dim3, Launch};
use crate::rules::{Effect, Severity};
use crate::sim::BranchOrder;

/// Blocks, and the threads of each, in which a lock or a flag is likely to have a rival.
const RIVALRIES: [(u32, u32); 5] = [(1, 32), (1, 64), (2, 32), (1, 128), (2, 64)];

#[derive(Clone)]
pub struct Example {
    pub launch: Launch,
    /// Stated only if it is not that of the target's cards.
    pub order: Option<BranchOrder>,
    /// It hangs at the finding, in the way that the rule describes.
    pub is_evidence: bool,
}

impl Confirmer<'_> {
    /// One launch that hangs at the finding, or else those that pass it and finish, smallest first, or else
    /// the nearest miss. Never empty.
    pub fn examples(&self, builds: &Builds, found: &Reported) -> Result<Vec<Example>, String> {
        let mut case = self.case(builds, found, builds.get(&found.finding.kernel, found.target)?);
        // A wrong result is confirmed with many blocks, and shown best with few.
        case.stated = builds.unit.launch_of(&found.finding.kernel).cloned().unwrap_or_default();
        let trials = if found.finding.effect == Effect::Hang && found.finding.severity > Severity::Note {
            vec![case.hanging()?]
        } else {
            case.finishing()?
        };
        let example = |trial: Trial| Example {
            order: Some(trial.order).filter(|&order| order != case.native_order()),
            is_evidence: trial.evidence().is_some(),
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
        let wider = is_narrow.then(|| reshaped(&trial.guess, trial.guess.shape.grid, WARP_SIZE as u32));
        let wider = wider.and_then(|guess| self.try_guess(guess, trial.order).ok());
        Ok(wider.filter(|wider| wider.strength() >= trial.strength().max(1)).unwrap_or(trial))
    }

    fn finishing(&self) -> Result<Vec<Trial>, String> {
        let passes =
            |trial: &Trial| matches!(trial.verdict, Verdict::Finished) && !trial.reached.contains(&false);
        let first = Guess::first(&self.subject.kernel().attributes);
        let trial = self.tidied(&self.search(first, self.native_order(), FULL_EFFORT / 4, passes)?.best)?;
        // The search may have ended a wait by setting its flag beforehand, which shows nothing.
        let plainer = |guess: Guess, route| vary::plainer(&guess, route).into_iter().next().unwrap_or(guess);
        let mut data = vec![
            trial.guess.routes(&trial.setup).values().fold(trial.guess.clone(), plainer),
            trial.guess.clone(),
        ];
        data.dedup();
        let guesses = data
            .iter()
            .flat_map(|guess| RIVALRIES.map(|(grid, block)| reshaped(guess, Dim3::linear(grid), block)));
        let mut trials: Vec<_> =
            guesses.filter_map(|guess| self.try_guess(guess, trial.order).ok()).filter(passes).collect();
        trials.push(trial);
        Ok(trials)
    }
}

fn reshaped(guess: &Guess, grid: Dim3, threads: u32) -> Guess {
    guess.with(|guess| (guess.shape.grid, guess.shape.block) = (grid, Dim3::linear(threads)))
}
