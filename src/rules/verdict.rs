//! What is said of each site of a kernel. `docs/verdicts.md` says what each verdict promises.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::analysis::{Assumption, SiteKind};
use crate::ir::SourceLine;

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Faulty,
    Unknown,
    Checked,
    Proved,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SiteVerdict {
    pub kind: SiteKind,
    pub verdict: Verdict,
    pub reason: String,
    pub address: u32,
    /// The line of the parsed text, from 1; 0 for code that was not disassembled.
    pub text_line: u32,
    /// The source line, then the lines it was inlined at or called from.
    pub source: Vec<SourceLine>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KernelVerdict {
    /// As the linker sees it.
    pub symbol: Arc<str>,
    pub sites: Vec<SiteVerdict>,
    pub assumptions: BTreeSet<Assumption>,
    /// Those that `checked` speaks of, as options of `warplock run`.
    pub launches: Vec<String>,
}

impl SiteVerdict {
    /// For a site that is known by its address alone.
    pub fn at(address: u32, kind: SiteKind, verdict: Verdict, reason: impl ToString) -> SiteVerdict {
        SiteVerdict { kind, verdict, reason: reason.to_string(), address, text_line: 0, source: Vec::new() }
    }
}

impl KernelVerdict {
    /// For a kernel whose code could not be analysed.
    pub fn unread(symbol: Arc<str>, reason: impl ToString) -> KernelVerdict {
        let sites = vec![SiteVerdict::at(0, SiteKind::Code, Verdict::Unknown, reason)];
        KernelVerdict { symbol, sites, assumptions: BTreeSet::new(), launches: Vec::new() }
    }

    /// The first of its worst sites.
    pub fn worst(&self) -> Option<&SiteVerdict> {
        self.sites.iter().min_by_key(|site| site.verdict)
    }

    pub fn verdict(&self) -> Verdict {
        self.worst().map_or(Verdict::Proved, |site| site.verdict)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
