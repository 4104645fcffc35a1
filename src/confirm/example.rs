//! Launches that show a finding, or a sound lock, to a reader.

use super::Untried;
use super::search::FULL_EFFORT;
use super::trial::{Case, Trial, TrialEnd};
use super::{Builds, Confirmer};
use crate::check::Reported;
use crate::ir::WARP_SIZE;
use crate::launch::{Dim3, Launch};
use crate::rules::{Effect, Severity};
use crate::search::guess::Guess;
use crate::search::vary;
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
    pub fn examples(&self, builds: &Builds, found: &Reported) -> Result<Vec<Example>, Untried> {
        let mut case = self.case(builds, found, builds.get(&found.finding.kernel, found.target)?);
        // A wrong result is confirmed with many blocks, and shown best with few.
        case.stated = super::start(builds, found).0;
        let trials = if found.finding.effect == Effect::Hang && found.finding.severity > Severity::Note {
            vec![case.hanging()?]
        } else {
            case.finishing()?
        };
        let example = |trial: Trial| Example {
            order: Some(trial.order).filter(|&order| order != case.native_order()),
            is_evidence: trial.evidence().is_some(),
            launch: trial.probe.launch,
        };
        Ok(trials.into_iter().map(example).collect())
    }
}

impl Case<'_> {
    /// Two lanes may be enough for a proof, but a reader expects a whole warp.
    fn hanging(&self) -> Result<Trial, Untried> {
        let explored = self.explore()?;
        let trial = self.tidied(&explored.unlucky.unwrap_or(explored.native).best)?;
        let is_narrow = trial.probe.guess.shape.block.count() < WARP_SIZE as u64 && !trial.probe.is_spatial;
        let wider =
            is_narrow.then(|| reshaped(&trial.probe.guess, trial.probe.guess.shape.grid, WARP_SIZE as u32));
        let wider = wider.and_then(|guess| self.try_guess(guess, trial.order).ok());
        Ok(wider.filter(|wider| wider.strength() >= trial.strength().max(1)).unwrap_or(trial))
    }

    fn finishing(&self) -> Result<Vec<Trial>, Untried> {
        let passes =
            |trial: &Trial| matches!(trial.end, TrialEnd::Finished) && !trial.reached.contains(&false);
        let first = Guess::first(&self.subject.kernel().attributes);
        let trial = self.tidied(&self.search(first, self.native_order(), FULL_EFFORT / 4, passes)?.best)?;
        // The search may have ended a wait by setting its flag beforehand, which shows nothing.
        let plainer = |guess: Guess, route| vary::plainer(&guess, route).into_iter().next().unwrap_or(guess);
        let mut data = vec![
            trial.probe.guess.routes(&trial.probe.setup).values().fold(trial.probe.guess.clone(), plainer),
            trial.probe.guess.clone(),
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
