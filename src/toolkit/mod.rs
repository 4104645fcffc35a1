//! Finds, installs and runs the CUDA toolkit.

mod binary_tools;
mod cache;
mod codes;
mod compile;
mod dependencies;
mod flags;
mod host;
mod install;
mod leftovers;
mod locate;
mod process;
mod program;
mod steps;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use rustc_hash::FxHashMap;

pub use cache::Cache;
pub use compile::{Compiled, Source, Translation, retarget};
pub use dependencies::{Dependencies, Pass, marked_path};
pub use flags::{Flags, FlagsError, Guess, Origin};
pub use host::{HostCode, LAUNCH_MARK};
#[cfg(test)]
pub use install::install_under;
pub use install::{Client, install};
pub use leftovers::{abandon, scratch};
pub use locate::locate;
pub use process::{Limit, Stop, ToolError, capture, printed_path, run};

use crate::ir::Arch;

/// What to tell a user who has no toolkit.
pub const HOW_TO_GET_ONE: &str = "no CUDA toolkit was found; name one with --toolkit DIR, or let \
                                  `warplock toolkit install` put one in your data folder";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Nvcc,
    Cuobjdump,
    Nvdisasm,
}

impl Tool {
    pub const ALL: [Tool; 3] = [Tool::Nvcc, Tool::Cuobjdump, Tool::Nvdisasm];

    pub fn name(self) -> &'static str {
        match self {
            Tool::Nvcc => "nvcc",
            Tool::Cuobjdump => "cuobjdump",
            Tool::Nvdisasm => "nvdisasm",
        }
    }

    fn in_folder(self, folder: &Path) -> Option<PathBuf> {
        let path = folder.join(self.name()).with_extension(std::env::consts::EXE_EXTENSION);
        path.is_file().then_some(path)
    }
}

/// One installation of CUDA. Nothing is run until it is needed.
#[derive(Debug)]
pub struct Toolkit {
    /// The folder that holds nvcc.
    bin: PathBuf,
    /// How it was found, for `warplock toolkit`.
    pub origin: &'static str,
    /// For each run of a tool.
    pub limit: Limit,
    archs: OnceLock<Vec<Arch>>,
    invocations: Mutex<FxHashMap<Flags, Arc<steps::Invocation>>>,
}

impl Toolkit {
    fn new(bin: PathBuf, origin: &'static str) -> Toolkit {
        Toolkit {
            bin,
            origin,
            limit: Limit::of(Duration::from_secs(900)),
            archs: OnceLock::new(),
            invocations: Mutex::default(),
        }
    }

    pub fn stopped_by(self, stop: Stop) -> Toolkit {
        Toolkit { limit: Limit { stop: Some(stop), ..self.limit }, ..self }
    }

    /// Enough for reading cubins, if `folder` has nvdisasm.
    pub fn disassembler_in(folder: PathBuf) -> Option<Toolkit> {
        Tool::Nvdisasm.in_folder(&folder).map(|_| Toolkit::new(folder, "a Python package"))
    }

    /// Distributions package the binary tools apart from nvcc, so PATH is searched too.
    pub fn path_of(&self, tool: Tool) -> Option<PathBuf> {
        tool.in_folder(&self.bin).or_else(|| which::which(tool.name()).ok())
    }

    /// Where it is, if only `--toolkit` would lead another command to it.
    pub fn named_folder(&self) -> Option<&Path> {
        (self.origin == locate::NAMED).then_some(&self.bin)
    }

    /// Changes when any program that makes or reads code is replaced. Nothing is run to learn it.
    pub fn identity(&self) -> Vec<String> {
        let parts = ["ptxas", "../nvvm/bin/cicc", "nvcc.profile"].map(|name| self.bin.join(name));
        Tool::ALL
            .iter()
            .filter_map(|&tool| self.path_of(tool))
            .chain(parts)
            .map(|path| stamp(&path))
            .collect()
    }

    /// Such as `12.9.86`.
    pub fn version(&self) -> Result<String, ToolError> {
        let banner = run(self.command(Tool::Nvcc)?.arg("--version"), &self.limit)?;
        let version = banner.split_once(", V").and_then(|(_, rest)| rest.split_whitespace().next());
        Ok(version.unwrap_or("unknown").to_owned())
    }

    /// The real architectures that it builds for, oldest first.
    pub fn archs(&self) -> Result<&[Arch], ToolError> {
        if let Some(archs) = self.archs.get() {
            return Ok(archs);
        }
        let list = run(self.command(Tool::Nvcc)?.arg("--list-gpu-code"), &self.limit)?;
        let mut archs: Vec<_> =
            list.split_whitespace().filter_map(|name| Arch::parse(name.strip_prefix("sm_")?)).collect();
        archs.sort();
        Ok(self.archs.get_or_init(|| archs))
    }

    pub fn supports(&self, arch: Arch) -> Result<bool, ToolError> {
        Ok(self.archs()?.iter().any(|known| known.number == arch.number))
    }

    fn require(&self, arch: Arch) -> Result<(), ToolError> {
        if self.supports(arch)? {
            return Ok(());
        }
        let remedy = match arch.number {
            20 | 21 => "CUDA 8 does, and its `cuobjdump -sass` listing can be checked here",
            30 | 32 => "CUDA 10 does",
            35 | 37 => "CUDA 11 does",
            50 | 52 | 53 | 60..=62 | 70 | 72 | 101 => {
                "CUDA 12.9 does, and `warplock toolkit install` gets it from conda-forge"
            }
            75 | 80 | 86..=90 | 100 | 103 | 110 | 120 | 121 => "CUDA 13 does",
            _ => "`warplock toolkit` lists the targets that it has",
        };
        Err(ToolError::UnknownArch { version: self.version()?, arch, remedy })
    }

    fn command(&self, tool: Tool) -> Result<Command, ToolError> {
        let missing = || ToolError::Missing { tool: tool.name(), bin: self.bin.clone() };
        self.path_of(tool).map(Command::new).ok_or_else(missing)
    }
}

/// All of a file, which may be a pipe or a device that never ends.
pub fn read_bounded(file: File, limit_mib: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match file.take((limit_mib << 20) + 1).read_to_end(&mut bytes)? as u64 > limit_mib << 20 {
        true => Err(io::Error::other(format!("it is longer than the limit of {limit_mib} MiB"))),
        false => Ok(bytes),
    }
}

/// Tells one build of a program from another.
pub fn stamp(program: &Path) -> String {
    format!("{:?}", (program, program.metadata().ok().map(|status| (status.len(), status.modified().ok()))))
}
