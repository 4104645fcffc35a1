//! What a rule reports. Findings name instructions; the reports turn those into source lines.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{KernelVerdict, Miscount, Rule};
use crate::ir::SourceLine;
use crate::launch::LaunchOptions;
use crate::sim;

/// Least severe first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    /// Sound on this target, and worth knowing.
    Note,
    /// Needs particular data or a particular launch, which the message names.
    Warning,
    /// Follows from the code for an ordinary launch.
    Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Effect {
    Hang,
    WrongResult,
}

/// The part that an instruction plays in a finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Acquire,
    /// The read that a wait repeats.
    Wait,
    /// The jump back to try again.
    Spin,
    /// Where lanes part.
    Branch,
    Reconverge,
    /// A lock's release, or the write that a wait is for.
    Release,
    Yield,
    Barrier,
    WarpSync,
    Exit,
    Access,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Label {
    pub role: Role,
    /// A few words on what happens here.
    pub message: String,
    /// The function that holds the instruction: the kernel, or one that it calls.
    pub function: Arc<str>,
    pub address: u32,
    pub instruction: Arc<str>,
    /// The line of the parsed text, from 1.
    pub text_line: u32,
    /// The source line, then the lines it was inlined at or called from, up to the kernel.
    pub source: Vec<SourceLine>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub rule: Rule,
    pub severity: Severity,
    pub effect: Effect,
    /// As the linker sees it.
    pub kernel: Arc<str>,
    pub message: String,
    pub help: String,
    /// Never empty; the first is the place of the finding.
    pub labels: Vec<Label>,
    pub miscount: Option<Miscount>,
    pub shown_by: Option<ShownBy>,
}

impl Finding {
    /// Whether it makes its kernel faulty.
    pub fn is_hang(&self) -> bool {
        self.effect == Effect::Hang && self.severity > Severity::Note
    }
}

/// A run in the simulator that hangs at a finding, as options of `warplock run`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShownBy {
    pub launch: Vec<String>,
    pub schedule: Vec<String>,
    /// The finding was made from this run.
    pub is_origin: bool,
}

impl ShownBy {
    pub fn parse(&self) -> Option<(LaunchOptions, sim::Options)> {
        #[derive(clap::Parser)]
        #[command(no_binary_name = true)]
        struct Words {
            #[command(flatten)]
            launch: LaunchOptions,
            #[command(flatten)]
            schedule: sim::Choices,
        }
        let words: Words = clap::Parser::try_parse_from(self.launch.iter().chain(&self.schedule)).ok()?;
        Some((words.launch, sim::Options::from(&words.schedule)))
    }
}

/// What the rules made of one module.
#[derive(Clone, Debug, Default)]
pub struct Review {
    /// The kernels that were checked, and device functions that no kernel calls.
    pub kernels: Vec<KernelVerdict>,
    pub findings: Vec<Finding>,
    /// What was not understood, each once. Any of these makes the input `partial`.
    pub problems: Vec<String>,
}
