//! No output replaces an input, a source, or a file of another kind.

use std::fs;
use std::io::Read;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt, PermissionsExt, symlink};
use std::process::Command;

use crate::support::{Cuda, FAULTY, Project, Run};

const RUN: &str = "run a.cubin --on sim --kernel count --grid 1 --block 1 --arg zeros:64";

fn project() -> Project {
    let project = Project::new(Cuda::V12);
    project.write("a.cu", FAULTY);
    project.tool("nvcc", "-cubin -arch=sm_60 a.cu -o a.cubin");
    project
}

/// Each command that writes a file, told to write `file`.
fn writers(file: &str) -> [String; 3] {
    [
        format!("check --write-baseline {file} a.cubin"),
        format!("explain a.cubin --html {file}"),
        format!("{RUN} --arg zeros:64 --dump 1={file}"),
    ]
}

#[test]
fn other_files_are_left_as_they_are() {
    let project = project();
    project.write("empty.cuh", "");
    project.write("Makefile", "all:\n");
    project.write("package.json", "{\"version\": 1}");
    project.write("index.html", "<!doctype html>\n<title>mine</title>");
    project.write("picture.png", b"\x89PNG\r\n\x1a\n\0\0\0\0");
    fs::copy(project.path("a.cubin"), project.path("kernel.bin")).unwrap();
    symlink("a.cu", project.path("link")).unwrap();
    for file in
        "a.cu a.cubin empty.cuh Makefile package.json index.html picture.png kernel.bin link".split(' ')
    {
        let before = fs::read(project.path(file)).unwrap();
        for line in writers(file) {
            project.warplock(&line).exits(2).tells(&format!("{file} was not written"));
            assert_eq!(fs::read(project.path(file)).unwrap(), before, "{line}");
        }
    }
    project.write("in.bin", [1; 64]);
    project.warplock(&format!("{RUN} --arg file:in.bin --dump 1=./in.bin")).exits(2).tells("reads it");
    project.warplock(&format!("{RUN} --arg zeros:64 --dump 0=x.bin --dump 1=x.bin")).exits(2);
    assert_eq!(fs::read(project.path("in.bin")).unwrap(), [1; 64]);
}

#[test]
fn an_earlier_output_is_replaced_only_by_its_own_kind() {
    let project = project();
    for (kind, name) in ["first", "second", "third"].into_iter().enumerate() {
        symlink(format!("{name}-target"), project.path(name)).unwrap();
        project.warplock(&writers(name)[kind]).exits(0);
        fs::set_permissions(project.path(name), fs::Permissions::from_mode(0o640)).unwrap();
        let written = fs::read(project.path(name)).unwrap();
        for (other, line) in writers(name).iter().enumerate() {
            project.warplock(line).exits(if other == kind { 0 } else { 2 });
        }
        assert!(project.path(name).is_symlink() && fs::read(project.path(name)).unwrap() == written);
        assert_eq!(project.path(name).metadata().unwrap().permissions().mode() & 0o777, 0o640);
    }
    project.warplock(&format!("{RUN} --arg zeros:128 --dump 1=third")).exits(0);
    assert_eq!(project.path("third").metadata().unwrap().len(), 128);
}

#[test]
fn a_pipe_is_written_into_and_stays_a_pipe() {
    let project = project();
    Run::of(Command::new("mkfifo").arg(project.path("pipe"))).exits(0);
    let [baseline, ..] = writers("pipe");
    project.warplock(&baseline).exits(2).tells("nothing reads");
    let mut reader =
        fs::OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(project.path("pipe")).unwrap();
    project.warplock(&baseline).exits(0);
    let mut written = String::new();
    reader.read_to_string(&mut written).unwrap();
    assert!(written.contains("divergent-lock"), "{written}");
    assert!(project.path("pipe").metadata().unwrap().file_type().is_fifo());
    project.warplock("explain a.cubin --html /dev/stdout").exits(0).prints("</html>");
}
