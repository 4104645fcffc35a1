//! The commands that nvcc would run, as `--dryrun` prints them.
//!
//! They show what the flags, the environment and `nvcc.profile` come to, with no need to know how.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use super::process::capture;
use super::{Flags, ToolError, Toolkit, scratch, stamp};
use crate::ir::Arch;

/// A file up to this size that a command names may hold options.
const MAX_OPTIONS_BYTES: u64 = 1 << 16;

pub(super) struct Steps {
    directory: PathBuf,
    variables: Vec<(String, String)>,
    commands: Vec<Vec<String>>,
}

impl Steps {
    fn parse(printed: &str, directory: &Path) -> Steps {
        let mut steps = Steps { directory: directory.join("."), variables: Vec::new(), commands: Vec::new() };
        let is_name = |name: &str| name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        for line in printed.lines().filter_map(|line| line.strip_prefix("#$ ")) {
            match line.split_once('=').filter(|(name, _)| is_name(name)) {
                Some((name, value)) => steps.variables.push((name.to_owned(), value.to_owned())),
                None => steps.commands.push(shlex::split(line).unwrap_or_else(|| vec![line.to_owned()])),
            }
        }
        steps
    }

    /// The first command that has a word which `is_wanted`, to be run without a shell.
    pub fn command(&self, is_wanted: impl Fn(&str) -> bool) -> Result<Command, ToolError> {
        let words = self.commands.iter().find(|words| words.iter().any(|word| is_wanted(word)));
        let (program, arguments) =
            words.and_then(|words| words.split_first()).ok_or(ToolError::NoSuchStep)?;
        let mut command = Command::new(self.program(program).unwrap_or_else(|| program.into()));
        command.args(arguments).envs(self.variables.iter().cloned()).current_dir(&self.directory);
        Ok(command)
    }

    fn program(&self, name: &str) -> Option<PathBuf> {
        let path = self.variables.iter().rfind(|(name, _)| name == "PATH").map(|(_, value)| value.into());
        let directory = std::path::absolute(&self.directory).ok()?;
        which::which_in(name, path.or_else(|| std::env::var_os("PATH")), directory).ok()
    }

    /// The files that the commands name, such as those with options for the host compiler or ptxas.
    fn named_files(&self) -> Vec<PathBuf> {
        let words = self.commands.iter().flat_map(|words| words.iter().skip(1));
        let names = words.flat_map(|word| word.split(['@', '=', ',']));
        names.map(|name| self.directory.join(name)).filter(|path| path.is_file()).collect()
    }
}

/// How nvcc builds any source with some flags.
#[derive(Debug)]
pub struct Invocation {
    /// Changes with the commands, the programs that they start, and the files that they name.
    pub digest: blake3::Hash,
    pub named_files: Vec<PathBuf>,
    /// What it builds for when it is not told.
    pub default_arch: Option<Arch>,
}

impl Toolkit {
    pub(super) fn steps(&self, nvcc: &mut Command, flags: &Flags) -> Result<Steps, ToolError> {
        let printed = capture(nvcc.arg("--dryrun"), &self.limit)?.stderr;
        Ok(Steps::parse(&String::from_utf8_lossy(&printed), &flags.directory))
    }

    /// Asks nvcc, once for each set of flags.
    pub fn invocation(&self, flags: &Flags) -> Result<Arc<Invocation>, ToolError> {
        let mut known = self.invocations.lock().expect("nothing panics with this lock");
        if !known.contains_key(flags) {
            known.insert(flags.clone(), self.describe(flags)?.into());
        }
        Ok(known[flags].clone())
    }

    fn describe(&self, flags: &Flags) -> Result<Invocation, ToolError> {
        let folder = scratch()?;
        let mut nvcc = self.nvcc(flags, folder.path())?;
        nvcc.args(["-cubin", "-keep", "-keep-dir"]).arg(folder.path()).arg(folder.path().join("input.cu"));
        let steps = self.steps(nvcc.arg("-o").arg(folder.path().join("output.cubin")), flags)?;
        let (mut hasher, own_folder) = (blake3::Hasher::new(), folder.path().to_string_lossy());
        for words in &steps.commands {
            let program = words.first().and_then(|name| steps.program(name)).map(|path| stamp(&path));
            let words: Vec<_> = words.iter().map(|word| word.replace(&*own_folder, "")).collect();
            hasher.update(format!("{program:?}{words:?}").as_bytes());
        }
        let named_files = steps.named_files();
        for file in &named_files {
            let is_small = file.metadata().is_ok_and(|status| status.len() <= MAX_OPTIONS_BYTES);
            hasher.update(&if is_small { fs::read(file).unwrap_or_default() } else { stamp(file).into() });
        }
        let mut words = steps.commands.iter().flatten();
        let default_arch = words.find_map(|word| Arch::parse(word.strip_prefix("-arch=sm_")?));
        Ok(Invocation { digest: hasher.finalize(), named_files, default_arch })
    }
}
