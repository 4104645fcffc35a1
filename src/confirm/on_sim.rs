//! Confirms a hang in the simulator, where it is a proof and not a time-out.

use clap::ValueEnum;

use super::search::{FULL_EFFORT, Searched};
use super::trial::{Case, Evidence, Trial, TrialEnd};
use crate::check::{Confirmation, ConfirmationOutcome};
use crate::launch::{Engine, InvalidLaunch};
use crate::search::guess::Guess;

/// What the simulator found for a hang, under both branch orders.
pub struct Explored {
    /// Under the order of the target's cards.
    pub native: Searched,
    /// A hang under the other order, where there is none under that one.
    pub unlucky: Option<Searched>,
}

impl Case<'_> {
    pub fn explore(&self) -> Result<Explored, InvalidLaunch> {
        let (first, order) = (Guess::first(&self.subject.kernel().attributes), self.native_order());
        let mut explored = Explored { native: self.find_hang(first, order, FULL_EFFORT)?, unlucky: None };
        if explored.native.best.evidence().is_none() {
            let other =
                self.find_hang(explored.native.best.probe.guess.clone(), order.opposite(), FULL_EFFORT / 4)?;
            explored.unlucky = other.best.evidence().is_some().then_some(other);
        }
        Ok(explored)
    }

    pub fn confirm_in_simulator(&self) -> Result<Confirmation, InvalidLaunch> {
        let Explored { native, unlucky } = self.explore()?;
        let trial = self.tidied(&unlucky.as_ref().unwrap_or(&native).best)?;
        Ok(match (trial.evidence(), self.obstacle(&trial)) {
            (Some(evidence), _) => self.proved(&trial, evidence),
            (None, Some(obstacle)) => Confirmation::inconclusive(Engine::Sim, obstacle),
            (None, None) => {
                let (count, shape) = (native.launches, trial.probe.launch.shape);
                let tried = format!(
                    "{shape} reached it and finished, and none of {count} launches hung there under either branch order"
                );
                Confirmation::not_reproduced(Engine::Sim, &tried)
            }
        })
    }

    /// Why the best trial says nothing about the finding, if it does not.
    pub fn obstacle(&self, trial: &Trial) -> Option<String> {
        let cause = match &trial.end {
            TrialEnd::Spoilt(cause) | TrialEnd::Unknown(cause) => format!("in the nearest, {cause}"),
            TrialEnd::Finished if !trial.reached[0] => "none came to this place".to_owned(),
            TrialEnd::Finished | TrialEnd::Hang(_) => return None,
        };
        Some(format!("no launch was found that tests it: {cause}. State one with --launch."))
    }

    fn proved(&self, trial: &Trial, evidence: &Evidence) -> Confirmation {
        let mut detail =
            format!("{} never ends: {}.", trial.probe.launch.shape, self.describe_hang(evidence));
        detail += &match &evidence.control {
            Some(control) => format!(" As a control, {} finished.", control.describe()),
            None => " No smaller launch finishes, but the kernel itself brings this state about.".to_owned(),
        };
        let mut options = self.schedule.schedule();
        if let Some(order) = trial.order.to_possible_value().filter(|_| trial.order != self.native_order()) {
            detail += " This takes the other branch order than the target's cards are known to use: there the \
                       kernel finishes only by the luck of that order, which nothing promises.";
            options.extend(["--branch-order", order.get_name()].map(str::to_owned));
        }
        let reproducer = self.reproducer(Engine::Sim, &trial.probe.launch, &options);
        Confirmation { reproducer, ..Confirmation::new(Engine::Sim, ConfirmationOutcome::Confirmed, detail) }
    }
}
