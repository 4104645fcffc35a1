//! The Python package with the real frameworks, and the wheel that holds it.

use std::path::Path;
use std::process::Command;

use crate::support::{Cuda, FAULTY, Project, Run, python_with_frameworks, repository};

#[test]
fn kernels_are_checked_as_they_compile() {
    let project = Project::new(Cuda::None);
    let mut python = python_with_frameworks();
    python.args(["-m", "pytest", "-q", "-p", "no:cacheprovider"]).arg(repository("tests/python"));
    Run::of(project.enter(&mut python)).exits(0);
}

#[test]
fn the_wheel_checks_a_cubin_with_no_toolkit() {
    let project = Project::new(Cuda::V12);
    let run = |program: &Path, line: &str| {
        let mut command = Command::new(program);
        // Unoptimised, since the packaging is what is tested.
        command.env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("wheel"));
        command.env("MATURIN_PEP517_ARGS", "--profile dev").env("CARGO_PROFILE_DEV_OPT_LEVEL", "0");
        Run::of(project.enter(&mut command).args(shlex::split(line).unwrap()))
    };
    run("python3".as_ref(), "-m venv ../venv").exits(0);
    let [python, warplock] = ["python", "warplock"].map(|name| project.path("../venv/bin").join(name));
    let checkout = shlex::try_quote(env!("CARGO_MANIFEST_DIR")).unwrap();
    run(&python, &format!("-m pip install -q pytest {checkout}")).exits(0);

    project.write("a.cu", FAULTY);
    project.tool("nvcc", "-cubin -gencode arch=compute_60,code=sm_90 a.cu");
    run(&warplock, "--toolkit none check a.cubin").exits(1).prints("divergent-lock");
    run(&python, "-c 'import warplock; print(warplock.check(\"a.cubin\").verdict)'")
        .exits(0)
        .prints("faulty");
    run(&python, "-m pytest --help").exits(0).prints("--warplock");
}
