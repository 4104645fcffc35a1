//! The result cache never changes an answer.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use crate::support::{BINARY, Cuda, FAULTY, Project, Run, sound};

/// A project whose kernel is in a header two includes away.
fn project() -> Project {
    let project = Project::new(Cuda::V12);
    project.write("a.cu", "#include \"outer.cuh\"\n");
    project.write("outer.cuh", "#include <kernel.cuh>\n");
    project.write("second dir/kernel.cuh", sound());
    project
}

const CHECK: &str = "a.cu --arch sm_60 -- -Ifirst '-Isecond dir'";

#[test]
fn an_unchanged_file_is_not_compiled_again() {
    let project = project();
    // The host code is read too.
    project.write("a.cu", "#include \"outer.cuh\"\nvoid start() { count<<<2, 32>>>(0, 0); }");
    let real = Cuda::V12.nvcc();
    project.write(
        "bin/nvcc",
        format!(
            "#!/bin/sh\necho \"$*\" >> '{}'\nexec '{}' \"$@\"\n",
            project.path("runs").display(),
            real.display()
        ),
    );
    fs::set_permissions(project.path("bin/nvcc"), fs::Permissions::from_mode(0o755)).unwrap();
    symlink(real.with_file_name("nvdisasm"), project.path("bin/nvdisasm")).unwrap();
    let compiles = |extra: &str| {
        project.write("runs", "");
        let arguments = shlex::split(&format!("--toolkit bin check {extra} {CHECK}")).unwrap();
        Run::of(project.enter(&mut Command::new(BINARY)).args(arguments)).exits(0);
        fs::read_to_string(project.path("runs")).unwrap().contains("-ptx")
    };
    assert_eq!(["", "", "--no-cache"].map(compiles), [true, false, true]);
}

#[test]
fn a_changed_header_is_seen_even_with_its_old_size_and_time() {
    let project = project();
    let header = project.path("second dir/kernel.cuh");
    project.check(CHECK).exits(0);
    let modified = header.metadata().unwrap().modified().unwrap();
    fs::write(&header, format!("{FAULTY:0$}", sound().len())).unwrap();
    fs::File::options().append(true).open(&header).unwrap().set_modified(modified).unwrap();
    project.check(CHECK).exits(1);
}

#[test]
fn a_new_header_that_hides_the_old_one_is_seen() {
    let project = project();
    project.check(CHECK).exits(0);
    project.write("first/kernel.cuh", FAULTY);
    assert_eq!(project.check(CHECK).exits(1).findings("file"), ["first/kernel.cuh"]);
}

#[test]
fn a_hiding_header_is_seen_however_it_is_found() {
    let computed = "#define NAME <kernel.cuh>\n#include NAME";
    for (source, flags, variable) in [
        (computed, "-Ifirst -Isecond", None),
        (computed, "-Xcompiler -Ifirst,-Isecond", None),
        (computed, "-Xcompiler @host.rsp", None),
        ("", "-include kernel.cuh -Ifirst -Isecond", None),
        (computed, "", Some(("CPATH", "first:second"))),
        (computed, "", Some(("INCLUDES", "-Ifirst -Isecond"))),
    ] {
        let project = Project::new(Cuda::V13);
        project.write("a.cu", source);
        project.write("host.rsp", "-Ifirst -Isecond");
        project.write("second/kernel.cuh", sound());
        let mut check = project.command();
        check.args(["check", "a.cu", "--arch", "compute_60:sm_90", "--"]).args(flags.split_whitespace());
        Run::of(check.envs(variable)).exits(0);
        project.write("first/kernel.cuh", FAULTY);
        Run::of(&mut check).exits(1);
    }
}

#[test]
fn a_header_in_a_folder_whose_name_is_not_utf_8_is_followed() {
    let project = Project::new(Cuda::V12);
    let folder = project.path("").join(OsStr::from_bytes(b"donn\xe9es"));
    fs::create_dir(&folder).unwrap();
    project.write("a.cu", "#include <kernel.cuh>");
    for (kernel, status) in [(&*sound(), 0), (FAULTY, 1)] {
        fs::write(folder.join("kernel.cuh"), kernel).unwrap();
        Run::of(project.command().env("CPATH", &folder).args(["check", "a.cu", "--arch=sm_60"]))
            .exits(status);
    }
}

#[test]
fn what_only_ptxas_is_told_counts() {
    let project = Project::new(Cuda::V12);
    project.write("a.cu", sound());
    project.write("ptxas.rsp", "-O3");
    let check = "a.cu --arch sm_60 -- -Xptxas --options-file,ptxas.rsp";
    project.check(check).exits(0);
    let mut with_variable = project.command();
    with_variable.env("PTXAS_FLAGS", "--no-such-option").arg("check").args(check.split(' '));
    Run::of(&mut with_variable).exits(2).tells("no-such-option");
    project.write("ptxas.rsp", "--nor-this");
    project.check(check).exits(2).tells("nor-this");
}

#[test]
fn other_flags_are_another_entry() {
    let project = project();
    project.write("a.cu", format!("#ifdef ALL\n{FAULTY}#else\n{}#endif", sound()));
    project.check(CHECK).exits(0);
    project.check(&format!("{CHECK} -DALL")).exits(1);
}

#[test]
fn concurrent_runs_and_damaged_entries_give_the_same_report() {
    let project = project();
    project.write("second dir/kernel.cuh", FAULTY);
    let reports = std::thread::scope(|scope| {
        [(); 3].map(|()| scope.spawn(|| project.check(CHECK).exits(1))).map(|run| run.join().unwrap().stdout)
    });
    let folders = |path: std::path::PathBuf| fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
    let entries: Vec<_> = folders(project.cache()).flat_map(folders).flat_map(folders).collect();
    assert_eq!(entries.len(), 1);
    let cached = project.check(CHECK).stdout;
    fs::write(&entries[0], &fs::read(&entries[0]).unwrap()[..200]).unwrap();
    let rebuilt = project.check(CHECK).stdout;
    assert!(reports.iter().chain([&rebuilt]).all(|report| *report == cached));
}
