//! How a rule's fault shows when the kernel runs.

use super::{Finding, Label, Role, Rule};
use crate::sim::{Group, Place, State, Witness};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symptom {
    /// Lanes spin on a lock, and keep the one of their warp that holds it from running.
    StarvedHolder,
    /// The same with any wait, whose word is by nature not yet written.
    StarvedWriter,
    /// Lanes spin without seeing memory.
    BlindSpin,
    /// Lanes spin for a write that never comes.
    Spin,
    /// Lanes wait at a sync.
    Meeting,
    /// Lanes wait in either way for a phase of a barrier.
    Stall,
    /// Blocks that run at once leave another result than one after another.
    LostUpdate,
}

impl Rule {
    pub fn symptom(self) -> Symptom {
        self.definition().symptom
    }
}

impl Symptom {
    pub fn is_starvation(self) -> bool {
        matches!(self, Symptom::StarvedHolder | Symptom::StarvedWriter)
    }

    /// Whether the lanes of one warp bring it on each other.
    pub fn is_within_warp(self) -> bool {
        self.is_starvation() || self == Symptom::Meeting
    }

    fn fits(self, group: &Group, witness: &Witness) -> bool {
        let is_idle = |other: &Group| other.place.warp == group.place.warp && !other.is_spinning();
        match self {
            Symptom::StarvedHolder | Symptom::StarvedWriter => {
                group.is_spinning() && witness.groups.iter().any(is_idle)
            }
            Symptom::BlindSpin | Symptom::Spin => group.is_spinning(),
            Symptom::Stall => true,
            Symptom::Meeting | Symptom::LostUpdate => {
                matches!(group.state, State::Barrier { .. } | State::WarpSync { .. })
            }
        }
    }
}

impl Finding {
    /// The lanes that are stuck at the finding in the way that its rule describes.
    pub fn stuck<'w>(
        &self,
        witness: &'w Witness,
        is_at: impl Fn(&Label, &Place) -> bool,
    ) -> Option<&'w Group> {
        let looping = || self.labels[..1].iter().chain(self.labels.iter().filter(|it| it.role == Role::Spin));
        let stuck = witness.groups.iter().filter(|&group @ Group { place, .. }| {
            // Spinning lanes are shown at one read of their loop, which may have several.
            let passes_it = |other: &Place| {
                other.warp == place.warp
                    && !(other.lanes & place.lanes).is_empty()
                    && looping().any(|label| is_at(label, other))
            };
            self.rule.symptom().fits(group, witness)
                && (self.labels.iter().any(|label| is_at(label, place))
                    || witness.cycle.iter().any(passes_it))
        });
        // A whole warp at a barrier only waits for the one that is split.
        stuck.min_by_key(
            |group| matches!(group.state, State::Barrier { waits_for, .. } if waits_for.is_empty()),
        )
    }
}
