//! The `warplock run` command that repeats a launch.

use std::path::{self, Path};

use super::Unit;
use crate::input::{KernelFilter, template_name};
use crate::ir::Target;
use crate::launch::Engine;
use crate::toolkit::Toolkit;

pub struct Rerun<'a> {
    pub unit: &'a Unit,
    pub toolkit: Option<&'a Toolkit>,
    pub kernel: String,
    pub target: Option<Target>,
    pub engine: Engine,
}

impl Rerun<'_> {
    /// Quoted for a POSIX shell.
    pub fn command(&self, options: &[String]) -> Option<String> {
        let (flags, given) = (&self.unit.flags, &self.unit.path);
        let is_elsewhere = !flags.directory.as_os_str().is_empty() && !flags.arguments.is_empty();
        let path = match given.to_str()? {
            _ if is_elsewhere => path::absolute(given).ok()?,
            text if text.starts_with('-') => Path::new(".").join(given),
            _ => given.clone(),
        };
        let start =
            ["warplock", "run", path.to_str()?, "--kernel", &self.kernel, "--on", &self.engine.to_string()];
        let mut words: Vec<String> = start.map(str::to_owned).into();
        words.extend(self.target.into_iter().flat_map(|target| ["--arch".to_owned(), target.to_string()]));
        words.extend_from_slice(options);
        if let Some(folder) = self.toolkit.and_then(Toolkit::named_folder) {
            words.extend(["--toolkit", folder.to_str()?].map(str::to_owned));
        }
        words.extend(
            (!flags.arguments.is_empty()).then(|| "--".to_owned()).into_iter().chain(flags.arguments.clone()),
        );
        let command = shlex::try_join(words.iter().map(String::as_str)).ok()?;
        let folder = shlex::try_quote(flags.directory.to_str()?).ok()?;
        Some(if is_elsewhere { format!("cd {folder} && {command}") } else { command })
    }
}

/// What to call the kernel `symbol`: its short name if no other of `all` goes by that.
pub fn shortest_name<'a>(symbol: &str, mut all: impl Iterator<Item = &'a str>) -> String {
    let filter = KernelFilter(vec![template_name(symbol)]);
    if all.all(|name| filter.selects(name) == (name == symbol)) {
        template_name(symbol)
    } else {
        symbol.to_owned()
    }
}
