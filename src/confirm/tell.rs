//! Puts evidence into words, and into the command that repeats it.

use std::path::{self, Path};

use super::trial::{Case, Control, Difference, Evidence};
use crate::check::{Confirmation, ConfirmationOutcome};
use crate::input::{KernelFilter, template_name};
use crate::ir::FunctionKind;
use crate::launch::{Engine, Launch};
use crate::rules::Rule;
use crate::sim::{Group, State, Word};
use crate::toolkit::Toolkit;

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
    pub fn word<'e>(&self, evidence: &'e Evidence) -> Option<&'e Word> {
        let State::Spinning { on: Some(location) } = &self.site.stuck(&evidence.witness)?.state else {
            return None;
        };
        evidence.witness.words.iter().find(|word| word.location == *location)
    }

    /// Who is stuck at the finding, and who with them.
    pub fn describe_hang(&self, evidence: &Evidence) -> String {
        let Some(stuck) = self.site.stuck(&evidence.witness) else { return String::new() };
        let describe = |group: &Group| {
            let verb = if group.place.lanes.count() == 1 { "is" } else { "are" };
            format!("{} {verb} {}", group.place.lanes, group.state)
        };
        let mut text = format!("in {}, {}", stuck.place.warp, describe(stuck));
        // Where the fault is another warp's doing, idle lanes of this one would only distract.
        let is_local = !matches!(
            self.site.found.finding.rule,
            Rule::HoistedPoll | Rule::LockLeak | Rule::LockOrder | Rule::DoubleAcquire
        );
        let is_apart = |other: &&Group| {
            let is_spinning = |group: &Group| matches!(group.state, State::Spinning { .. });
            other.place.warp == stuck.place.warp
                && other.place.lanes != stuck.place.lanes
                && !(is_spinning(other) && is_spinning(stuck))
                && is_local
        };
        if let Some(other) = evidence.witness.groups.iter().find(is_apart) {
            text += &format!(", while {}", describe(other));
        }
        match self.word(evidence) {
            Some(Word { value, stale_value: Some(stale), .. }) => {
                text += &format!(
                    ". The word holds {}, but the cache still says {}",
                    *value as i32, *stale as i32
                );
            }
            Some(Word { value, writer: Some(writer), .. }) => {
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
        let (flags, given) = (&self.builds.unit.flags, &self.builds.input.path);
        let is_elsewhere = !flags.directory.as_os_str().is_empty() && !flags.arguments.is_empty();
        let path = match given.to_str()? {
            _ if is_elsewhere => path::absolute(given).ok()?,
            text if text.starts_with('-') => Path::new(".").join(given),
            _ => given.clone(),
        };
        let start =
            ["warplock", "run", path.to_str()?, "--kernel", &self.kernel_name(), "--on", &engine.to_string()];
        let mut words: Vec<String> = start.map(str::to_owned).into();
        words.extend(
            self.subject.target().into_iter().flat_map(|target| ["--arch".to_owned(), target.to_string()]),
        );
        words.extend(launch.to_options().into_iter().chain(options.iter().cloned()));
        if let Some(folder) = self.builds.toolkit.and_then(Toolkit::named_folder) {
            words.extend(["--toolkit", folder.to_str()?].map(str::to_owned));
        }
        words.extend(
            (!flags.arguments.is_empty()).then(|| "--".to_owned()).into_iter().chain(flags.arguments.clone()),
        );
        let command = shlex::try_join(words.iter().map(String::as_str)).ok()?;
        let folder = shlex::try_quote(flags.directory.to_str()?).ok()?;
        Some(if is_elsewhere { format!("cd {folder} && {command}") } else { command })
    }

    /// The short name if no other kernel goes by it.
    fn kernel_name(&self) -> String {
        let own = &self.subject.kernel().name;
        let filter = KernelFilter(vec![template_name(own)]);
        let kernels = self.subject.module().functions.iter().filter(|it| it.kind == FunctionKind::Kernel);
        let selected: Vec<_> = kernels.map(|it| &it.name).filter(|name| filter.selects(name)).collect();
        if selected == [own] { template_name(own) } else { own.to_string() }
    }
}
