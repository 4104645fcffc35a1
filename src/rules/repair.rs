//! How a rule proposes edits. `fix` builds them, and keeps one only if that proves it.

use serde::{Deserialize, Serialize};

use super::{Finding, Role, Rule};
use crate::syntax::{Edit, Frame, Sources};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Safety {
    /// It keeps what the code means.
    Safe,
    /// It guesses what the author meant.
    Unsafe,
}

pub struct Repair {
    pub safety: Safety,
    /// In the order in which they are tried.
    pub(super) ways: &'static [Way],
}

pub(super) struct Way {
    /// What the edit does, as an instruction to the reader.
    pub summary: &'static str,
    /// Alternatives, the likeliest first.
    pub propose: fn(&Finding, &Sources) -> Vec<Vec<Edit>>,
}

pub struct Proposal {
    pub safety: Safety,
    pub summary: &'static str,
    pub edits: Vec<Edit>,
}

/// A barrier gets another number of arrivals or bytes than it is told to expect.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Miscount {
    pub of: Counted,
    pub expected: u32,
    pub got: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Counted {
    Arrivals,
    Bytes,
}

impl Rule {
    pub fn repair(self) -> Option<&'static Repair> {
        self.definition().repair.as_ref()
    }
}

impl Finding {
    /// None where the code comes from a macro, since other uses of that cannot be seen.
    pub fn proposals(&self, sources: &Sources) -> Vec<Proposal> {
        let repair = self.rule.repair().filter(|_| !sources.has_macro_at(&self.labels[0].source));
        let Some(&Repair { safety, ways }) = repair else { return Vec::new() };
        let mut proposals = Vec::<Proposal>::new();
        for &Way { summary, propose } in ways {
            for edits in propose(self, sources) {
                if !edits.is_empty() && proposals.iter().all(|earlier| earlier.edits != edits) {
                    proposals.push(Proposal { safety, summary, edits });
                }
            }
        }
        proposals
    }

    /// The lines of each label with `role`.
    pub(super) fn each<'s>(&self, role: Role, sources: &'s Sources) -> Vec<Vec<Frame<'s>>> {
        self.labels
            .iter()
            .filter(|label| label.role == role)
            .map(|label| sources.frames(&label.source))
            .collect()
    }

    /// Those of the first.
    pub(super) fn frames<'s>(&self, role: Role, sources: &'s Sources) -> Vec<Frame<'s>> {
        self.each(role, sources).into_iter().next().unwrap_or_default()
    }
}
