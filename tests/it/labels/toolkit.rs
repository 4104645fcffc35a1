//! A toolkit that remembers its results under `target/`. warplock's own cache is of no use to a developer, since it
//! starts afresh with each build of warplock.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::case::Build;
use crate::support::{Cuda, Project, Run, fixture, path_with, warplock};

const SCRIPT: &str = include_str!("remembered.sh");

pub struct Remembering {
    project: Project,
    store: PathBuf,
}

impl Remembering {
    pub fn new() -> Remembering {
        let (project, nvcc) = (Project::new(Cuda::V12), Cuda::V12.nvcc());
        for tool in ["bin/nvcc", "bin/nvdisasm"] {
            project.write(tool, SCRIPT);
            fs::set_permissions(project.path(tool), fs::Permissions::from_mode(0o755)).unwrap();
        }
        symlink(nvcc.with_file_name("cuobjdump"), project.path("bin/cuobjdump")).unwrap();
        fs::create_dir(project.path("scratch")).unwrap();
        // What a result depends on that no argument names.
        let mut setting = DefaultHasher::new();
        let header = fs::read(fixture("measured/common.h")).unwrap();
        (SCRIPT, header, project.tool("nvcc", "--version")).hash(&mut setting);
        let store = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("builds/{:x}", setting.finish()));
        fs::create_dir_all(&store).unwrap();
        Remembering { project, store }
    }

    /// warplock with this toolkit, before its other arguments.
    pub fn warplock(&self) -> Command {
        let mut command = self.enter(warplock());
        command.args(["--toolkit", "bin"]);
        command
    }

    /// Builds `file` as it was built for the card.
    pub fn cubin(&self, file: &str, build: Build) -> PathBuf {
        let cubin = TempDir::new_in(self.project.path("scratch")).unwrap().keep().join("kernels.cubin");
        let (virtual_arch, real) = build.arch.split_once(':').unwrap_or((build.arch, build.arch));
        let code = format!("-gencode=arch={},code={real}", virtual_arch.replace("sm_", "compute_"));
        let mut nvcc = self.enter(Command::new(self.project.path("bin/nvcc")));
        Run::of(nvcc.args(["-w", "-cubin", &code, file]).args(build.flags).arg("-o").arg(&cubin)).exits(0);
        cubin
    }

    fn enter(&self, mut command: Command) -> Command {
        let (bin, scratch) = (Cuda::V12.nvcc().parent().unwrap(), self.project.path("scratch"));
        self.project.enter(&mut command).env("PATH", path_with(bin)).env("TMPDIR", &scratch);
        command.env("TOOLKIT_BIN", bin).env("STORE", &self.store).env("SCRATCH", &scratch);
        command
    }
}
