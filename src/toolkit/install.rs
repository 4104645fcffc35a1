//! Puts a toolkit in the user's data folder, through a package client that they already have.
//!
//! A conda environment cannot be moved, so an install is made in place, under a lock, and counts only
//! once its marker file is written. Whatever an interrupted one left is removed by the next.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, io};

use etcetera::BaseStrategy;

use super::{Flags, Limit, Source, Tool, ToolError, Toolkit, locate, run, scratch};
use crate::ir::Arch;

const TOOLKITS: &str = "toolkits";
const MARKER: &str = "warplock-install-v1";
const TIME_LIMIT: &Limit = &Limit::of(Duration::from_secs(3600));
const ORIGIN: &str = "warplock's own install";

// Exact versions, since a verdict is about the code that one compiler makes.
const CONDA_PACKAGES: [&str; 5] = [
    "cuda-version=12.9",
    "cuda-nvcc-impl==12.9.86",
    "cuda-cuobjdump==12.9.82",
    "cuda-nvdisasm==12.9.88",
    "cuda-cudart-dev==12.9.79",
];
const WHEELS: [&str; 7] = [
    "nvidia-cuda-nvcc==13.5.37",
    "nvidia-nvvm==13.5.79",
    "nvidia-cuda-crt==13.5.79",
    "nvidia-cuda-runtime==13.5.76",
    "nvidia-cuda-cuobjdump==13.5.76",
    "nvidia-cuda-nvdisasm==13.5.76",
    "nvidia-cuda-cccl==13.3.5.0.6",
];

/// A compiler and C library that CUDA 12.9 accepts. nvcc prefers a gcc that is beside it.
fn conda_host_compiler() -> [String; 2] {
    let platform = if cfg!(target_arch = "x86_64") { "64" } else { env::consts::ARCH };
    ["gxx=13".to_owned(), format!("sysroot_linux-{platform}=2.28")]
}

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
    #[error("the toolkit could not be installed: {}", .0.iter().map(Failure::to_string).collect::<Vec<_>>().join("\n"))]
    Failed(Vec<Failure>),
}

/// Why one client gave no toolkit.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Tool(#[from] ToolError),
    #[error("{} left tools out", .0.display())]
    Incomplete(PathBuf),
    #[error("it cannot build a test kernel with this machine's C++ compiler, since {0}")]
    CannotBuild(ToolError),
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
                command.args(conda_options("create", prefix)).args(CONDA_PACKAGES);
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
        locate::in_folder(&prefix, ORIGIN).filter(|_| prefix.join(MARKER).is_file())
    }
}

fn conda_options<'a>(action: &'a str, prefix: &'a Path) -> impl Iterator<Item = &'a OsStr> {
    let words = [action, "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"];
    words.into_iter().map(OsStr::new).chain([prefix.as_os_str()])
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

/// Installs through `only` or the best client that works, unless that has been done and still works.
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
    let (mut failures, mut broken) = (Vec::new(), Vec::new());
    // What is there is tried before anything is downloaded.
    let (present, absent): (Vec<Client>, _) =
        clients.iter().partition(|client| client.installed(&home).is_some());
    for client in [present, absent].concat() {
        let program = client.programs().iter().find_map(|name| which::which(name).ok());
        let prefix = client.prefix(&home);
        let result = match (client.installed(&home), program) {
            (Some(toolkit), program) => make_usable(toolkit, client, program.as_deref(), &prefix, progress)
                .inspect_err(|_| broken.push(prefix)),
            (None, Some(program)) => install_with(client, &program, &prefix, progress).inspect_err(|_| {
                // Without its marker the folder is ignored, so failing to remove it does no harm.
                let _ = fs::remove_dir_all(&prefix);
            }),
            (None, None) => continue,
        };
        match result {
            Ok(toolkit) => {
                // They would be found before the one that works.
                for folder in broken {
                    fs::remove_file(folder.join(MARKER))
                        .map_err(|cause| InstallError::Folder { folder, cause })?;
                }
                return Ok(toolkit);
            }
            Err(failure) => failures.push(failure),
        }
    }
    if failures.is_empty() {
        let programs: Vec<_> = clients.iter().flat_map(|client| client.programs()).copied().collect();
        return Err(InstallError::NoClient(programs.join(", ")));
    }
    Err(InstallError::Failed(failures))
}

/// Held until the file is dropped or the process ends.
fn lock(home: &Path) -> io::Result<File> {
    fs::create_dir_all(home)?;
    let file = File::create(home.join("lock"))?;
    file.lock()?;
    Ok(file)
}

fn install_with(
    client: Client,
    program: &Path,
    prefix: &Path,
    progress: &dyn Fn(&str),
) -> Result<Toolkit, Failure> {
    progress(&format!("Installing a CUDA toolkit into {} with {}", prefix.display(), program.display()));
    if prefix.exists() {
        fs::remove_dir_all(prefix).map_err(ToolError::from)?;
    }
    run(&mut client.command(program, prefix), TIME_LIMIT)?;
    let toolkit = locate::in_folder(prefix, ORIGIN)
        .filter(|toolkit| Tool::ALL.iter().all(|tool| tool.in_folder(&toolkit.bin).is_some()))
        .ok_or_else(|| Failure::Incomplete(program.to_owned()))?;
    let toolkit = make_usable(toolkit, client, Some(program), prefix, progress)?;
    fs::write(prefix.join(MARKER), toolkit.version()?).map_err(ToolError::from)?;
    Ok(toolkit)
}

/// The machine's C++ compiler or C library may be missing, or newer than the toolkit.
fn make_usable(
    toolkit: Toolkit,
    client: Client,
    program: Option<&Path>,
    prefix: &Path,
    progress: &dyn Fn(&str),
) -> Result<Toolkit, Failure> {
    match (build_test_kernel(&toolkit), client, program) {
        (Err(ToolError::Failed { .. }), Client::Conda, Some(program)) => {
            progress("It does not work with this machine's C++ compiler, so it gets one of its own");
            run(
                Command::new(program).args(conda_options("install", prefix)).args(conda_host_compiler()),
                TIME_LIMIT,
            )?;
            build_test_kernel(&toolkit)
        }
        (result, ..) => result,
    }
    .map_err(Failure::CannotBuild)?;
    Ok(toolkit)
}

fn build_test_kernel(toolkit: &Toolkit) -> Result<(), ToolError> {
    let folder = scratch()?;
    let path = folder.path().join("test.cu");
    fs::write(&path, "#include <cmath>\n__global__ void test(float* x) { *x = sqrtf(*x); }\n")?;
    let source = Source { path: &path, text: None, keep_unused: false };
    toolkit.compile(source, Arch::CURRENT.into(), &Flags::default()).map(drop)
}
