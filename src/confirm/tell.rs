//! Puts evidence into words, and into the command that repeats it.

use super::trial::{Case, Control, Difference, Evidence};
use crate::check::{Confirmation, ConfirmationOutcome, Rerun, shortest_name};

use crate::ir::FunctionKind;
use crate::launch::{Engine, Launch};

use crate::sim::{Group, PolledWord};

impl Confirmation {
    pub(super) fn new(engine: Engine, outcome: ConfirmationOutcome, detail: String) -> Confirmation {
        Confirmation { engine, outcome, detail, reproducer: None }
    }

    pub(super) fn inconclusive(engine: Engine, detail: String) -> Confirmation {
        Confirmation::new(engine, ConfirmationOutcome::Inconclusive, detail)
    }

    /// `tried` says what finished.
    pub(super) fn not_reproduced(engine: Engine, tried: &str) -> Confirmation {
        let detail =
            format!("{tried}. That does not show the kernel to be safe; --launch can state another launch.");
        Confirmation::new(engine, ConfirmationOutcome::NotReproduced, detail)
    }
}

impl Control {
    /// The subject of "… finished".
    pub fn describe(&self) -> String {
        match self.difference {
            Difference::FewerThreads => self.launch.shape.to_string(),
            Difference::Rebuilt(rebuild) => format!("the same launch, {rebuild},"),
            Difference::OtherData => {
                let options = self.launch.to_options();
                let data = options.chunks(2).filter(|pair| ["--arg", "--var"].contains(&&*pair[0]));
                let data: Vec<_> = data.map(|pair| pair.join(" ")).collect();
                format!("the same threads with other data ({})", data.join(" "))
            }
        }
    }
}

impl Case<'_> {
    /// The word that the lanes at the finding spin on.
    pub fn word<'e>(&self, evidence: &'e Evidence) -> Option<&'e PolledWord> {
        evidence.witness.word_of(self.spot.stuck(&evidence.witness)?)
    }

    /// Who is stuck at the finding, and who with them.
    pub fn describe_hang(&self, evidence: &Evidence) -> String {
        let Some(stuck) = self.spot.stuck(&evidence.witness) else { return String::new() };
        let describe = |group: &Group| {
            let verb = if group.place.lanes.count() == 1 { "is" } else { "are" };
            format!("{} {verb} {}", group.place.lanes, group.state)
        };
        let mut text = format!("in {}, {}", stuck.place.warp, describe(stuck));
        // Where the fault is another warp's doing, idle lanes of this one would only distract.
        let is_local = self.spot.symptom().is_within_warp();
        let is_apart = |other: &&Group| {
            other.place.warp == stuck.place.warp
                && other.place.lanes != stuck.place.lanes
                && !(other.is_spinning() && stuck.is_spinning())
                && is_local
        };
        if let Some(other) = evidence.witness.groups.iter().find(is_apart) {
            text += &format!(", while {}", describe(other));
        }
        match self.word(evidence) {
            Some(PolledWord { value, stale_value: Some(stale), .. }) => {
                text += &format!(
                    ". The word holds {}, but the cache still says {}",
                    *value as i32, *stale as i32
                );
            }
            Some(PolledWord { value, writer: Some(writer), .. }) => {
                text += &format!(
                    ". The word holds {}, written by {} of {}",
                    *value as i32, writer.lanes, writer.warp
                );
            }
            _ => {}
        }
        text
    }

    /// The `warplock run` command for a launch, quoted for a POSIX shell.
    pub fn reproducer(&self, engine: Engine, launch: &Launch, options: &[String]) -> Option<String> {
        let kernels = self.subject.module().functions.iter().filter(|it| it.kind == FunctionKind::Kernel);
        let kernel = shortest_name(&self.subject.kernel().name, kernels.map(|it| &*it.name));
        let rerun = Rerun {
            unit: self.builds.unit,
            toolkit: self.builds.toolkit,
            kernel,
            target: self.subject.target(),
            engine,
        };
        rerun.command(&[&launch.to_options(), options].concat())
    }
}
