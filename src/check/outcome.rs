//! What a check found, in the form that every report format reads.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;

use super::{Fix, Identity, Unit};
use crate::ir::{SourceLine, Target};
use crate::launch::Engine;
use crate::rules::{Finding, KernelVerdict, Label};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum InputStatus {
    Analyzed,
    /// Some of its code was not understood, or could not be built.
    Partial,
    Failed,
}

#[derive(Debug)]
pub struct InputReport {
    pub unit: Unit,
    pub status: InputStatus,
    /// Why it is not `Analyzed`.
    pub problems: Vec<String>,
    pub notes: Vec<String>,
    /// Nobody named its targets.
    pub has_default_targets: bool,
    /// By target and linker name, the kernels and lone device functions that were checked.
    pub checked: BTreeMap<Option<Target>, BTreeMap<Arc<str>, KernelVerdict>>,
    /// One for each rule, kernel, place and target.
    pub findings: Vec<Reported>,
    /// The findings that a comment or the baseline took out.
    pub accepted: BTreeSet<Identity>,
    /// The user's own files that it was built from.
    pub dependencies: BTreeSet<PathBuf>,
}

impl InputReport {
    pub fn empty(unit: Unit) -> InputReport {
        InputReport {
            unit,
            status: InputStatus::Analyzed,
            problems: Vec::new(),
            notes: Vec::new(),
            has_default_targets: false,
            checked: BTreeMap::new(),
            findings: Vec::new(),
            accepted: BTreeSet::new(),
            dependencies: BTreeSet::new(),
        }
    }

    pub fn failed(unit: Unit, problem: String) -> InputReport {
        InputReport { status: InputStatus::Failed, problems: vec![problem], ..InputReport::empty(unit) }
    }

    /// Takes out the findings that the project has decided to live with.
    pub fn accept(&mut self, mut is_accepted: impl FnMut(&Reported) -> bool) {
        self.accepted
            .extend(self.findings.extract_if(.., |found| is_accepted(found)).map(|found| found.identity));
    }

    pub fn verdicts(&self) -> impl Iterator<Item = (Option<Target>, &KernelVerdict)> {
        self.checked
            .iter()
            .flat_map(|(&target, kernels)| kernels.values().map(move |kernel| (target, kernel)))
    }

    /// How many different functions were checked.
    pub fn kernels(&self) -> usize {
        self.checked.values().flat_map(BTreeMap::keys).collect::<BTreeSet<_>>().len()
    }
}

/// A finding with its target. The `source` of its labels holds only the user's own lines.
#[derive(Clone, Debug)]
pub struct Reported {
    pub finding: Finding,
    /// A listing need not state one.
    pub target: Option<Target>,
    /// Its labels point at the lines of a listing or of PTX, not at source.
    pub is_in_assembly: bool,
    /// Filled in by [`super::identify`].
    pub identity: Identity,
    pub confirmation: Option<Confirmation>,
    /// The shell command that shows it in the simulator.
    pub reproducer: Option<String>,
    /// Only where fixes were asked for.
    pub fix: Option<Fix>,
}

impl Reported {
    /// The label that is the place of the finding.
    pub fn primary(&self) -> &Label {
        &self.finding.labels[0]
    }

    pub fn place(&self) -> Option<&SourceLine> {
        self.primary().source.first()
    }

    pub fn target_name(&self) -> String {
        target_name(self.target)
    }
}

pub fn target_name(target: Option<Target>) -> String {
    target.map_or("unknown".to_owned(), |target| target.to_string())
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Confirmation {
    pub engine: Engine,
    pub outcome: ConfirmationOutcome,
    /// What was run, and what it did.
    pub detail: String,
    /// The shell command that repeats a hang.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reproducer: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ConfirmationOutcome {
    Confirmed,
    NotReproduced,
    Inconclusive,
}
