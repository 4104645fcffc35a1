//! Runs warplock as a user does, with toolkits that warplock itself installed.
//!
//! On a machine with no cargo, `TEST_WARPLOCK` and `TEST_NVCC` give the test program the absolute paths of both.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::{Mutex, OnceLock};

use serde_json::Value;
use tempfile::TempDir;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cuda {
    /// As on a machine without one.
    None,
    /// From conda-forge.
    V12,
    /// From NVIDIA's wheels.
    V13,
}

impl Cuda {
    /// The path of nvcc. The first use installs the toolkit under `target/`, where later runs find it.
    pub fn nvcc(self) -> &'static Path {
        static INSTALLED: [OnceLock<PathBuf>; 2] = [OnceLock::new(), OnceLock::new()];
        let (cell, client) = match self {
            Cuda::None => return Path::new("none"),
            Cuda::V12 => (&INSTALLED[0], "conda"),
            Cuda::V13 => (&INSTALLED[1], "pip"),
        };
        cell.get_or_init(|| {
            if let Some(nvcc) = std::env::var_os("TEST_NVCC") {
                return nvcc.into();
            }
            let mut command = Command::new(BINARY);
            command.env("WARPLOCK_DATA_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("data"));
            let run = Run::of(command.args(["toolkit", "install", "--with", client])).exits(0);
            run.stdout.lines().find_map(|line| line.strip_prefix("nvcc")).unwrap().trim().into()
        })
    }

    /// Whether it builds for every architecture that `flags` name. A toolkit that the tests installed must.
    pub fn builds_for(self, flags: &str) -> bool {
        static KNOWN: OnceLock<String> = OnceLock::new();
        let list = || Run::of(self.tool("nvcc").args(["--list-gpu-arch", "--list-gpu-code"])).exits(0).stdout;
        let mut named =
            flags.split([' ', '=', ',']).filter(|it| it.starts_with("sm_") || it.starts_with("compute_"));
        std::env::var_os("TEST_NVCC").is_none()
            || named.all(|arch| {
                KNOWN.get_or_init(list).split(['\n', '=', ',']).any(|it| it == arch.trim_end_matches('a'))
            })
    }

    /// One of the toolkit's programs.
    pub fn tool(self, name: &str) -> Command {
        let bin = self.nvcc().parent().unwrap();
        let mut command = Command::new(bin.join(name));
        command.env("PATH", path_with(bin));
        command
    }
}

pub const BINARY: &str = env!("CARGO_BIN_EXE_warplock");

/// The program under test.
pub fn warplock() -> Command {
    Command::new(std::env::var_os("TEST_WARPLOCK").unwrap_or(BINARY.into()))
}

/// PATH with `folder` in front.
pub fn path_with(folder: &Path) -> std::ffi::OsString {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::join_paths([folder.to_owned()].into_iter().chain(std::env::split_paths(&path))).unwrap()
}

/// A number that the environment may set.
pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// The folder under `target/` in which pip has put `packages`.
pub fn pip_installed(packages: &[&str]) -> PathBuf {
    static INSTALLING: Mutex<()> = Mutex::new(());
    let (scratch, _alone) = (Path::new(env!("CARGO_TARGET_TMPDIR")), INSTALLING.lock());
    let folder = scratch.join(packages.join("+"));
    if !folder.exists() {
        let staging = tempfile::tempdir_in(scratch).unwrap();
        let mut pip = Command::new("python3");
        Run::of(
            pip.args(["-m", "pip", "install", "--quiet"]).args(packages).arg("--target").arg(staging.path()),
        )
        .exits(0);
        fs::rename(staging.keep(), &folder).unwrap();
    }
    folder
}

/// Python with our package, the program under test, and the frameworks that compile with no card.
pub fn python_with_frameworks() -> Command {
    let folder =
        pip_installed(&["triton==3.6.0", "nvidia-cutlass-dsl==4.9.1", "warp-lang==1.20.1", "pytest"]);
    let path = [repository("python"), folder.join("nvidia_cutlass_dsl/dsl_packages"), folder];
    let mut python = Command::new("python3");
    python.env("PYTHONPATH", std::env::join_paths(path).unwrap());
    python.env("PATH", path_with(Path::new(BINARY).parent().unwrap()));
    python
}

pub fn repository(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

/// A path under `fixtures/`.
pub fn fixture(name: &str) -> PathBuf {
    repository("fixtures").join(name)
}

/// A path under `docs/`.
pub fn document(name: &str) -> PathBuf {
    repository("docs").join(name)
}

/// Asserts that a page under `docs/` is `content`. With `UPDATE_DOCS` set, makes it so.
#[track_caller]
pub fn assert_document(name: &str, content: &str) {
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(document(name), content).unwrap();
    }
    let saved = fs::read_to_string(document(name)).unwrap_or_default();
    assert!(saved == content, "docs/{name} is out of date; UPDATE_DOCS=1 rewrites it as:\n{content}");
}

/// Asserts that a sorted list under `fixtures/` has exactly `lines`, apart from those that `is_covered` leaves
/// out. With `UPDATE_FIXTURES` set, makes it so.
#[track_caller]
pub fn assert_list(name: &str, lines: BTreeSet<String>, is_covered: impl Fn(&str) -> bool) {
    let saved = fs::read_to_string(fixture(name)).unwrap_or_default();
    let (saved, others): (BTreeSet<_>, _) =
        saved.lines().map(str::to_owned).partition(|line| is_covered(line));
    if std::env::var_os("UPDATE_FIXTURES").is_some() {
        return fs::write(
            fixture(name),
            lines.union(&others).map(|line| line.clone() + "\n").collect::<String>(),
        )
        .unwrap();
    }
    let describe = |line: &String| format!("{} {line}\n", if saved.contains(line) { '-' } else { '+' });
    let changes: String = saved.symmetric_difference(&lines).map(describe).collect();
    assert!(
        changes.is_empty(),
        "fixtures/{name} differs; if that is right, UPDATE_FIXTURES=1 rewrites it:\n{changes}"
    );
}

/// An empty folder to work in, with a result cache of its own beside it.
pub struct Project {
    root: TempDir,
    pub cuda: Cuda,
}

impl Project {
    pub fn new(cuda: Cuda) -> Project {
        let project = Project { root: TempDir::new().unwrap(), cuda };
        fs::create_dir(project.path("")).unwrap();
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join("project").join(name)
    }

    pub fn cache(&self) -> PathBuf {
        self.root.path().join("cache")
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// `command`, run in this folder and with this cache.
    pub fn enter<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command
            .current_dir(self.path(""))
            .env("WARPLOCK_CACHE_DIR", self.cache())
            .env_remove("CLICOLOR_FORCE")
    }

    /// warplock with this project's toolkit, before its other arguments.
    pub fn command(&self) -> Command {
        self.command_with(self.cuda)
    }

    fn command_with(&self, cuda: Cuda) -> Command {
        let mut command = warplock();
        self.enter(&mut command).arg("--toolkit").arg(cuda.nvcc());
        command
    }

    /// Runs warplock with the arguments in `line`, which is split as a shell would.
    pub fn warplock(&self, line: &str) -> Run {
        Run::of(self.command().args(shlex::split(line).unwrap()))
    }

    /// The same with another toolkit.
    pub fn warplock_with(&self, cuda: Cuda, line: &str) -> Run {
        Run::of(self.command_with(cuda).args(shlex::split(line).unwrap()))
    }

    /// Keeps the files at the top of this folder.
    pub fn copy_to(&self, folder: &Path) {
        fs::create_dir_all(folder).unwrap();
        for entry in fs::read_dir(self.path("")).unwrap().map(Result::unwrap) {
            fs::copy(entry.path(), folder.join(entry.file_name())).unwrap();
        }
    }

    /// `warplock check` with a JSON report.
    pub fn check(&self, line: &str) -> Run {
        self.warplock(&format!("check --format json {line}"))
    }

    /// Runs a program of the toolkit, which must succeed, and returns what it printed.
    pub fn tool(&self, name: &str, line: &str) -> String {
        Run::of(self.enter(&mut self.cuda.tool(name)).args(shlex::split(line).unwrap())).exits(0).stdout
    }
}

/// What a command did.
#[derive(Debug)]
pub struct Run {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Run {
    fn from(Output { status, stdout, stderr }: Output) -> Run {
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        Run { status: status.code(), stdout: text(stdout), stderr: text(stderr) }
    }
}

impl Run {
    pub fn of(command: &mut Command) -> Run {
        command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")).into()
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Run {
        assert_eq!(self.status, Some(status), "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that `phrase` is on stdout.
    #[track_caller]
    pub fn prints(self, phrase: &str) -> Run {
        assert!(self.stdout.contains(phrase), "`{phrase}` is not in:\n{}", self.stdout);
        self
    }

    /// Asserts that `phrase` is on stderr.
    #[track_caller]
    pub fn tells(self, phrase: &str) -> Run {
        assert!(self.stderr.contains(phrase), "`{phrase}` is not in:\n{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}:\n{}{}", self.stdout, self.stderr))
    }

    /// The errors and warnings of a JSON report, each as its values for `fields`. `file` and `line` are
    /// those of the first label.
    pub fn findings(&self, fields: &str) -> Vec<String> {
        let describe = |finding: &Value| {
            let value = |field| {
                finding.get(field).unwrap_or(&finding["labels"][0][field]).to_string().replace('"', "")
            };
            fields.split(' ').map(value).collect::<Vec<_>>().join(" ")
        };
        items(&self.json()["findings"])
            .iter()
            .filter(|finding| finding["severity"] != "note")
            .map(describe)
            .collect()
    }

    /// The inputs of a JSON report, each with its status.
    pub fn inputs(&self) -> Vec<String> {
        let describe = |input: &Value| format!("{} {}", text(&input["input"]), text(&input["status"]));
        items(&self.json()["inputs"]).iter().map(describe).collect()
    }
}

/// The elements of a JSON array.
#[track_caller]
pub fn items(array: &Value) -> &[Value] {
    array.as_array().unwrap()
}

#[track_caller]
pub fn text(string: &Value) -> &str {
    string.as_str().unwrap()
}

/// A lock that every thread takes, which hangs under the old scheduling. It acquires on line 2.
pub const FAULTY: &str = "__global__ void count(int* lock, int* total) {
    while (atomicCAS(lock, 0, 1) != 0) {}
    __threadfence();
    *total += 1;
    __threadfence();
    atomicExch(lock, 0);
}
";

/// The same lock, taken by one thread of each block.
pub fn sound() -> String {
    FAULTY.replacen("{\n", "{ if (threadIdx.x != 0) return;\n", 1)
}
