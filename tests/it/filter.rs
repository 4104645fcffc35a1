//! Passing over harmless kernels saves the disassembler's work, and changes no report.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use rayon::prelude::*;
use serde_json::Value;

use crate::fixtures::files;
use crate::support::{BINARY, Cuda, FAULTY, Project, Run, fixture};

const GENERATIONS: [&str; 6] = ["sm_60", "sm_75", "sm_86", "sm_90", "sm_100", "sm_120"];

/// Without the instructions' text, since nvdisasm numbers its labels across all that it prints, and
/// without what only a disassembled kernel's sites have.
fn report(project: &Project, line: &str) -> Value {
    let mut report = project.check(line).exits(1).json();
    for finding in report["findings"].as_array_mut().unwrap() {
        finding["labels"]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .for_each(|label| _ = label["instruction"].take());
    }
    for kernel in report["kernels"].as_array_mut().unwrap() {
        (_, _) = (kernel["sites"].take(), kernel["assumptions"].take());
    }
    report
}

/// A build must fail if, and only if, the fixture says so. Gives the complaint if not.
fn build(project: &Project, target: &str, number: usize, file: &str) -> Option<String> {
    let source = fs::read_to_string(file).unwrap();
    let mut excused =
        source.lines().filter_map(|line| line.strip_prefix("// does not build for ")?.split_once(": "));
    let must_fail = excused.any(|(targets, _)| targets.split(", ").any(|it| it == target));
    let (mut nvcc, cubin) = (project.cuda.tool("nvcc"), format!("{number}.cubin"));
    let run = Run::of(project.enter(nvcc.args(["-I.", "-cubin", "-arch", target, "-o", &cubin, file])));
    ((run.status != Some(0)) != must_fail)
        .then(|| format!("`// does not build for` is wrong on {target} in {file}:\n{}", run.stderr))
}

#[test]
fn every_fixture_gets_the_same_report_without_the_filter() {
    let sources: Vec<_> = files(&fixture("")).into_iter().filter(|file| file.ends_with(".cu")).collect();
    Cuda::V12.nvcc();
    GENERATIONS.par_iter().for_each(|target| {
        let project = Project::new(Cuda::V12);
        project.write("warplock.cuh", project.warplock("header").stdout);
        let builds =
            sources.iter().enumerate().map(|(number, source)| build(&project, target, number, source));
        let complaints: String = builds.flatten().collect();
        assert!(complaints.is_empty(), "{complaints}");
        fs::remove_file(project.path("warplock.cuh")).unwrap();
        assert_eq!(report(&project, "."), report(&project, ". --no-filter"), "{target}");
    });
}

#[test]
fn a_harmless_kernel_needs_no_disassembler() {
    let project = Project::new(Cuda::V12);
    project.write("plain.cu", "__global__ void k(int* a, int n) { for (int i = 0; i < n; ++i) a[i] *= 2; }");
    project.write("lock.cu", FAULTY);
    project.tool("nvcc", "-cubin -arch=sm_90 plain.cu");
    project.tool("nvcc", "-cubin -arch=sm_90 lock.cu");
    project.write("cuda/bin/nvdisasm", "#!/bin/sh\necho out of order >&2\nexit 1\n");
    fs::set_permissions(project.path("cuda/bin/nvdisasm"), fs::Permissions::from_mode(0o755)).unwrap();
    project.write("cuda/bin/nvcc", format!("#!/bin/sh\nexec '{}' \"$@\"\n", Cuda::V12.nvcc().display()));
    fs::set_permissions(project.path("cuda/bin/nvcc"), fs::Permissions::from_mode(0o755)).unwrap();
    symlink(Cuda::V12.nvcc().with_file_name("cuobjdump"), project.path("cuda/bin/cuobjdump")).unwrap();
    let check = |line: &str| {
        let mut command = Command::new(BINARY);
        Run::of(project.enter(&mut command).args(["check", "--toolkit", "cuda"]).args(line.split(' ')))
    };
    check("plain.cubin").exits(0);
    check("plain.cubin --no-filter").exits(2).tells("out of order");
    check("lock.cubin").exits(2).tells("out of order");
}

#[test]
fn kernels_with_the_same_code_each_get_their_findings() {
    let project = Project::new(Cuda::V12);
    project.write("twins.cu", format!("{FAULTY}{}", FAULTY.replace("count", "twin")));
    project.tool("nvcc", "-cubin -gencode arch=compute_60,code=sm_90 twins.cu");
    let mut kernels = project.check("twins.cubin").exits(1).findings("kernel");
    kernels.sort();
    assert_eq!(kernels, ["count(int*, int*)", "twin(int*, int*)"]);
}
