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
    /// What the edit does, as an instruction to the reader.
    pub summary: &'static str,
    /// Alternatives, the likeliest first.
    pub(super) propose: fn(&Finding, &Sources) -> Vec<Vec<Edit>>,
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
    pub fn proposals(&self, sources: &Sources) -> Vec<Vec<Edit>> {
        let repair = self.rule.repair().filter(|_| !sources.has_macro_at(&self.labels[0].source));
        let mut proposals = repair.map(|repair| (repair.propose)(self, sources)).unwrap_or_default();
        let mut seen = Vec::new();
        proposals.retain(|edits| {
            let is_new = !edits.is_empty() && !seen.contains(edits);
            seen.push(edits.clone());
            is_new
        });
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
