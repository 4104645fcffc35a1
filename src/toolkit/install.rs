//! Puts a toolkit in the user's data folder, through a package client that they already have.
//!
//! A conda environment cannot be moved, so an install is made in place, under a lock, and counts only
//! once its marker file is written. Whatever an interrupted one left is removed by the next.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, io};

use etcetera::BaseStrategy;

use super::{Tool, ToolError, Toolkit, locate, run};

const TOOLKITS: &str = "toolkits";
const MARKER: &str = "warplock-install-v1";
const TIME_LIMIT: Duration = Duration::from_secs(3600);
const CONDA_PACKAGES: [&str; 5] =
    ["cuda-version=12.9", "cuda-nvcc-impl", "cuda-cuobjdump", "cuda-nvdisasm", "cuda-cudart-dev"];
const WHEELS: [&str; 4] = [
    "nvidia-cuda-nvcc==13.*",
    "nvidia-cuda-cuobjdump==13.*",
    "nvidia-cuda-nvdisasm==13.*",
    "nvidia-cuda-cccl==13.*",
];

/// A kind of package client, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Client {
    /// CUDA 12.9 from conda-forge, by micromamba, mamba or conda: sm_50 and up
    Conda,
    /// CUDA 13 from NVIDIA's wheels: sm_75 and up
    Pip,
}

#[derive(Debug, thiserror::Error)]
pub enum InstallError {
    #[error("installing a toolkit needs one of these on PATH: {0}")]
    NoClient(String),
    #[error("no home folder is known; set WARPLOCK_DATA_DIR to say where a toolkit may go")]
    NoHome,
    #[error("cannot write to {}: {cause}", folder.display())]
    Folder { folder: PathBuf, cause: io::Error },
    #[error("the toolkit could not be installed: {0}")]
    Failed(String),
}

impl Client {
    const ALL: [Client; 2] = [Client::Conda, Client::Pip];

    fn programs(self) -> &'static [&'static str] {
        match self {
            Client::Conda => &["micromamba", "mamba", "conda"],
            Client::Pip => &["pip3", "pip", "python3", "python"],
        }
    }

    fn prefix(self, home: &Path) -> PathBuf {
        home.join(match self {
            Client::Conda => "conda",
            Client::Pip => "pip",
        })
    }

    fn command(self, program: &Path, prefix: &Path) -> Command {
        let mut command = Command::new(program);
        match self {
            Client::Conda => {
                command.args([
                    "create",
                    "--yes",
                    "--quiet",
                    "--override-channels",
                    "--channel",
                    "conda-forge",
                ]);
                command.arg("--prefix").arg(prefix).args(CONDA_PACKAGES);
            }
            Client::Pip => {
                if program.file_name().is_some_and(|name| name.to_string_lossy().starts_with("python")) {
                    command.args(["-m", "pip"]);
                }
                command
                    .args(["install", "--quiet", "--only-binary=:all:", "--target"])
                    .arg(prefix)
                    .args(WHEELS);
            }
        }
        command
    }

    fn installed(self, home: &Path) -> Option<Toolkit> {
        let prefix = self.prefix(home);
        locate::in_folder(&prefix, "warplock's own install").filter(|_| prefix.join(MARKER).is_file())
    }
}

fn data_folder() -> Option<PathBuf> {
    let named = env::var_os("WARPLOCK_DATA_DIR").filter(|path| !path.is_empty()).map(PathBuf::from);
    let data = named.or_else(|| Some(etcetera::choose_base_strategy().ok()?.data_dir().join("warplock")))?;
    std::path::absolute(data).ok()
}

pub(super) fn installed() -> Option<Toolkit> {
    let home = data_folder()?.join(TOOLKITS);
    Client::ALL.iter().find_map(|client| client.installed(&home))
}

/// Installs through `only` or the best client that works, unless that has been done.
pub fn install(only: Option<Client>, progress: &dyn Fn(&str)) -> Result<Toolkit, InstallError> {
    install_under(&data_folder().ok_or(InstallError::NoHome)?, only, progress)
}

pub fn install_under(
    data: &Path,
    only: Option<Client>,
    progress: &dyn Fn(&str),
) -> Result<Toolkit, InstallError> {
    let home = data.join(TOOLKITS);
    let _lock = lock(&home).map_err(|cause| InstallError::Folder { folder: home.clone(), cause })?;
    let clients = only.map_or(Client::ALL.to_vec(), |client| vec![client]);
    if let Some(toolkit) = clients.iter().find_map(|client| client.installed(&home)) {
        return Ok(toolkit);
    }
    let mut failures = Vec::new();
    for &client in &clients {
        let Some(program) = client.programs().iter().find_map(|name| which::which(name).ok()) else {
            continue;
        };
        let prefix = client.prefix(&home);
        progress(&format!("Installing a CUDA toolkit into {} with {}", prefix.display(), program.display()));
        match install_with(client, &program, &prefix) {
            Ok(toolkit) => return Ok(toolkit),
            Err(error) => {
                // Without its marker the folder is ignored, so failing to remove it does no harm.
                let _ = fs::remove_dir_all(&prefix);
                failures.push(error.to_string());
            }
        }
    }
    if failures.is_empty() {
        let programs: Vec<_> = clients.iter().flat_map(|client| client.programs()).copied().collect();
        return Err(InstallError::NoClient(programs.join(", ")));
    }
    Err(InstallError::Failed(failures.join("\n")))
}

/// Held until the file is dropped or the process ends.
fn lock(home: &Path) -> io::Result<File> {
    fs::create_dir_all(home)?;
    let file = File::create(home.join("lock"))?;
    file.lock()?;
    Ok(file)
}

fn install_with(client: Client, program: &Path, prefix: &Path) -> Result<Toolkit, ToolError> {
    if prefix.exists() {
        fs::remove_dir_all(prefix)?;
    }
    run(&mut client.command(program, prefix), TIME_LIMIT)?;
    let toolkit = locate::in_folder(prefix, "warplock's own install")
        .filter(|toolkit| Tool::ALL.iter().all(|tool| tool.in_folder(&toolkit.bin).is_some()))
        .ok_or_else(|| ToolError::Missing { tool: "nvcc", bin: prefix.into() })?;
    fs::write(prefix.join(MARKER), toolkit.version()?)?;
    Ok(toolkit)
}
