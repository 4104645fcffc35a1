//! Finding and installing a toolkit.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use crate::support::{BINARY, Cuda, FAULTY, Project, Run, path_with};

/// warplock with a data folder of its own, and a stand-in for micromamba that runs `script`.
fn with_client(project: &Project, script: &str) -> Command {
    let prologue =
        "#!/bin/sh\nwhile [ \"$1\" != --prefix ]; do shift; done\nmkdir -p \"$2\"\necho run >> runs\n";
    project.write("bin/micromamba", format!("{prologue}{script}\n"));
    fs::set_permissions(project.path("bin/micromamba"), fs::Permissions::from_mode(0o755)).unwrap();
    install(project)
}

fn install(project: &Project) -> Command {
    let mut command = Command::new(BINARY);
    project
        .enter(&mut command)
        .env("WARPLOCK_DATA_DIR", project.path("data"))
        .env("PATH", path_with(&project.path("bin")));
    command
        .env("REAL_BIN", Cuda::V12.nvcc().parent().unwrap())
        .args(["toolkit", "install", "--with", "conda"]);
    command
}

const WORKING_CLIENT: &str = "sleep 0.3; ln -s \"$REAL_BIN\" \"$2/bin\"";

#[test]
fn each_toolkit_lists_its_targets() {
    Project::new(Cuda::V12).warplock("toolkit").exits(0).prints("CUDA 12.9").prints("sm_60");
    let newer = Project::new(Cuda::V13).warplock("toolkit").exits(0).prints("CUDA 13").prints("sm_90");
    assert!(!newer.stdout.contains("sm_60"));
}

#[test]
fn cuda_home_comes_before_path() {
    let mut command = Command::new(BINARY);
    command.arg("toolkit").env("PATH", path_with(Cuda::V12.nvcc().parent().unwrap())).env_remove("CUDA_PATH");
    Run::of(command.env("CUDA_HOME", Cuda::V13.nvcc().ancestors().nth(2).unwrap())).prints("CUDA 13");
    Run::of(command.env_remove("CUDA_HOME")).prints("CUDA 12.9").prints("from PATH");
}

#[test]
fn source_without_a_toolkit_says_how_to_get_one() {
    let project = Project::new(Cuda::None);
    project.write("a.cu", FAULTY);
    project.warplock("check a.cu").exits(2).tells("warplock toolkit install");
    Run::of(Command::new(BINARY).args(["toolkit", "--toolkit"]).arg(project.path("")))
        .exits(2)
        .tells("holds no nvcc");
}

#[test]
fn a_failed_or_killed_install_leaves_nothing_half_made() {
    let project = Project::new(Cuda::None);
    Run::of(&mut with_client(&project, "echo no network >&2; exit 1")).exits(2).tells("no network");
    assert!(!project.path("data/toolkits/conda").exists());
    let killed =
        Run::of(&mut with_client(&project, "mkdir \"$2/bin\"; touch \"$2/bin/nvcc\"; kill -9 $PPID"));
    assert_eq!(killed.status, None);
    Run::of(&mut with_client(&project, WORKING_CLIENT)).exits(0).prints("CUDA 12.9");
}

/// The start of a stand-in's script: an nvcc that builds only once a compiler has been installed beside it.
const NEEDS_A_COMPILER: &str = r#"
if [ -d "$2/bin" ]; then echo "$*" > "$2/asked"; [ -n "$NO_COMPILER" ] || touch "$2/compiler"; exit; fi
mkdir "$2/bin"; ln -s "$REAL_BIN/cuobjdump" "$REAL_BIN/nvdisasm" "$2/bin"
cat > "$2/bin/nvcc" <<END
#!/bin/sh
case "\$*" in *.cu*) [ -e "$2/compiler" ] || { echo 'error: unsupported GNU version!' >&2; exit 1; };; esac
exec "$REAL_BIN/nvcc" "\$@"
END
chmod +x "$2/bin/nvcc""#;

#[test]
fn a_toolkit_that_cannot_build_gets_a_host_compiler_even_after_its_install() {
    let project = Project::new(Cuda::None);
    let (compiler, asked) =
        (project.path("data/toolkits/conda/compiler"), project.path("data/toolkits/conda/asked"));
    Run::of(&mut with_client(&project, NEEDS_A_COMPILER)).exits(0).tells("gets one of its own");
    let packages = fs::read_to_string(asked).unwrap();
    assert!(packages.contains("gxx=") && packages.contains("sysroot"), "{packages}");
    fs::remove_file(&compiler).unwrap();
    Run::of(&mut install(&project)).exits(0);
    assert!(compiler.exists());
}

#[test]
fn a_toolkit_that_cannot_be_made_to_build_gives_way_to_the_next() {
    let project = Project::new(Cuda::None);
    let mut only_conda = with_client(&project, NEEDS_A_COMPILER);
    Run::of(only_conda.env("NO_COMPILER", "1"))
        .exits(2)
        .tells("cannot build a test kernel")
        .tells("GNU version");
    project.write(
        "bin/pip3",
        "#!/bin/sh\nwhile [ \"$1\" != --target ]; do shift; done\nmkdir \"$2\"; ln -s \"$WHEELS\" \"$2\"",
    );
    fs::set_permissions(project.path("bin/pip3"), fs::Permissions::from_mode(0o755)).unwrap();
    let mut any = Command::new(BINARY);
    project.enter(&mut any).envs(only_conda.get_envs().filter_map(|(name, value)| Some((name, value?))));
    any.env("WHEELS", Cuda::V13.nvcc().ancestors().nth(3).unwrap()).args(["toolkit", "install"]);
    Run::of(&mut any).exits(0).prints("CUDA 13");
}

#[test]
fn concurrent_installs_run_the_client_once() {
    let project = Project::new(Cuda::None);
    let mut first =
        with_client(&project, WORKING_CLIENT).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    Run::of(&mut install(&project)).exits(0);
    assert!(first.wait().unwrap().success());
    assert_eq!(fs::read_to_string(project.path("runs")).unwrap(), "run\n");
}
