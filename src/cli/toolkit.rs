//! `warplock toolkit`, and the options by which every command finds one.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, Subcommand};
use rayon::prelude::*;

use super::{Outcome, Status, print, tell};
use crate::input::{Builder, Comparison, Input, KernelFilter};
use crate::ir::Target;
use crate::toolkit::{self, Client, Flags, Tool, Toolkit};

#[derive(Args)]
#[command(next_help_heading = "Toolkit")]
pub struct ToolkitOptions {
    /// The CUDA toolkit to use, or `none` [default: CUDA_HOME, then nvcc on PATH, then the usual places]
    #[arg(long, global = true, value_name = "DIR")]
    toolkit: Option<PathBuf>,
    /// Install a toolkit into your data folder if none is found
    #[arg(long, global = true)]
    install_toolkit: bool,
    /// How long one run of nvcc or nvdisasm may take
    #[arg(long, global = true, value_name = "SECONDS", default_value_t = 900, value_parser = clap::value_parser!(u32).range(1..))]
    tool_timeout: u32,
}

impl ToolkitOptions {
    /// The toolkit to use. Listings and PTX can do without.
    pub fn find(&self) -> Outcome<Option<Toolkit>> {
        self.find_or(None)
    }

    /// The same, for a project that names a `compiler` of its own, in case this machine has no other.
    pub fn find_or(&self, compiler: Option<&Path>) -> Outcome<Option<Toolkit>> {
        if self.toolkit.as_ref().is_some_and(|name| name.as_os_str() == "none") {
            return Ok(None);
        }
        let mut found =
            toolkit::locate(self.toolkit.as_deref())?.or_else(|| toolkit::locate(Some(compiler?)).ok()?);
        if found.is_none() && self.install_toolkit {
            found = Some(toolkit::install(None, &tell)?);
        }
        if let Some(toolkit) = &mut found {
            toolkit.limit.time = Duration::from_secs(self.tool_timeout.into());
        }
        Ok(found)
    }
}

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Install a toolkit into your data folder, without root
    Install {
        /// The package client to use [default: the first that works]
        #[arg(long, value_enum)]
        with: Option<Client>,
    },
    /// Read binaries with warplock's decoder and with this toolkit's nvdisasm, and list what they read differently
    Compare {
        #[arg(required = true)]
        paths: Vec<PathBuf>,
        /// Only the code that such a card would load
        #[arg(long, value_name = "TARGET")]
        arch: Vec<Target>,
    },
}

pub fn execute(arguments: &Arguments, options: &ToolkitOptions) -> Outcome {
    let toolkit = match arguments.action {
        Some(Action::Install { with }) => {
            let installed = toolkit::install(with, &tell)?;
            if options.find()?.is_some_and(|found| found.path_of(Tool::Nvcc) != installed.path_of(Tool::Nvcc))
            {
                tell(
                    "Another toolkit is found first. To use this one, pass the folder of its nvcc to --toolkit.",
                );
            }
            installed
        }
        Some(Action::Compare { ref paths, ref arch }) => return compare(paths, arch, options),
        None => options.find()?.ok_or(toolkit::HOW_TO_GET_ONE)?,
    };
    let mut text = format!("CUDA {}, from {}\n", toolkit.version()?, toolkit.origin);
    let mut status = Status::Clean;
    for tool in Tool::ALL {
        let path = toolkit.path_of(tool).map(|path| path.display().to_string());
        if path.is_none() {
            status = Status::Incomplete;
        }
        writeln!(text, "{:<10} {}", tool.name(), path.as_deref().unwrap_or("not found"))?;
    }
    let targets: Vec<_> = toolkit.archs()?.iter().map(|arch| format!("sm_{arch}")).collect();
    writeln!(text, "{:<10} {}", "targets", targets.join(" "))?;
    print(&text)?;
    Ok(status)
}

fn compare(paths: &[PathBuf], targets: &[Target], options: &ToolkitOptions) -> Outcome {
    let toolkit = options.find()?.ok_or(toolkit::HOW_TO_GET_ONE)?;
    let (mut flags, kernels) = (Flags::default(), KernelFilter::default());
    flags.aim_at(targets);
    let compare = |path: &PathBuf| {
        let compared = Input::open(path)
            .and_then(|input| Builder::new(Some(&toolkit), &flags, &kernels).compare_readers(&input));
        compared.inspect_err(|error| tell(&format!("error: {}: {error}", path.display()))).ok()
    };
    let results: Vec<_> = paths.par_iter().map(compare).collect();
    let is_complete = results.iter().all(Option::is_some);
    let all = results.into_iter().flatten().fold(Comparison::default(), Comparison::joined);
    print(&crate::report::printable(&all.to_string()))?;
    Ok(match (is_complete, all.differences.is_empty()) {
        (false, _) => Status::Incomplete,
        (true, false) => Status::Findings,
        (true, true) => Status::Clean,
    })
}
