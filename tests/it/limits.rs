//! Damaged, odd and oversized inputs each give a result or a clear error.

use std::fs;
use std::process::Command;

use crate::inputs::{FORMS, build_forms};
use crate::support::{BINARY, Cuda, FAULTY, Project, Run, items, text};

/// Checks one file with no toolkit, in 4 GiB of address space and ten minutes of a core.
fn capped(project: &Project, options: &str) -> Run {
    let mut shell = Command::new("sh");
    shell.args(["-c", "ulimit -v 4194304 && ulimit -t 600 && exec \"$@\"", "sh", BINARY]);
    shell.args(["--toolkit", "none", "check", "--format", "json"]).args(options.split(' '));
    Run::of(project.enter(&mut shell).env("RAYON_NUM_THREADS", "2"))
}

fn check(content: &str) -> Run {
    let project = Project::new(Cuda::None);
    project.write("input", content);
    capped(&project, "input")
}

fn ptx(functions: &str, body: &str) -> String {
    format!(
        ".version 8.0\n.target sm_60\n.address_size 64\n{functions}\n.entry k(.param .u64 a) {{
        .reg .pred %p; .reg .b32 %r<400>; .reg .b64 %a; ld.param.u64 %a, [a]; {body} ret; }}"
    )
}

/// Each of `depth` functions calls the next so many `times`.
fn calls(depth: usize, times: usize) -> String {
    let function =
        |level| format!(".func f{level}() {{ {} ret; }}\n", format!("call f{};", level - 1).repeat(times));
    let functions: String = (1..=depth).map(function).collect();
    ptx(&format!(".func f0() {{ ret; }}\n{functions}"), &format!("call f{depth};"))
}

#[test]
fn past_a_limit_the_input_is_refused_and_the_limit_named() {
    let shifts: String = (0..300).map(|it| format!("mov.u32 %r{it}, %r{};", it + 1)).collect();
    let unsettled = format!("L: {shifts} add.u32 %r300, %r300, 1; setp.ne.u32 %p, %r0, 9; @%p bra L;");
    for (content, limit) in [
        (calls(300, 1), "calls nest deeper than the limit of 256"),
        (calls(40, 2), "the limit of 2000000 instructions"),
        (ptx("", &unsettled), "the limit of 100 sweeps"),
        (ptx("", &("{".repeat(9999) + &"}".repeat(9999))), "scopes nest deeper than the limit of 256"),
    ] {
        assert_eq!(check(&content).exits(2).tells(limit).inputs(), ["input partial"]);
    }
    check(&calls(250, 1)).exits(0);
}

#[test]
fn a_file_that_is_too_long_is_not_read_in_part() {
    let project = Project::new(Cuda::None);
    capped(&project, "/dev/zero").exits(2).tells("longer than the limit of 1024 MiB");
    project.write("huge.ptx", ptx("", &" ".repeat(5000)));
    fs::File::options().append(true).open(project.path("huge.ptx")).unwrap().set_len((2 << 30) + 1).unwrap();
    capped(&project, "huge.ptx").exits(2).tells("the limit of 2 GiB");
    capped(&project, "huge.ptx -- @/dev/zero").exits(2).tells("longer than the limit of 4 MiB");
}

#[test]
fn odd_control_flow_gives_a_result_or_a_reason() {
    let spin = "atom.global.cas.b32 %r1, [%a], 0, 1; setp.ne.u32 %p, %r1, 0;";
    let release = "atom.global.exch.b32 %r1, [%a], 0;";
    let two_ways_in = format!(
        "mov.u32 %r2, %ctaid.x; setp.eq.u32 %p, %r2, 0; @%p bra B;
        A: add.u32 %r2, %r2, 1; B: add.u32 %r2, %r2, 2; setp.lt.u32 %p, %r2, 9; @%p bra A;
        membar.gl; L: {spin} @%p bra L; {release}"
    );
    let recursion = ".func g(); .func f() { call g; ret; } .func g() { call f; call g; ret; }";
    for content in [ptx("", &two_ways_in), ptx(recursion, &format!("L: {spin} @%p bra L; {release} call f;"))]
    {
        assert_eq!(check(&content).exits(1).findings("rule"), ["divergent-lock"]);
    }
    check(&ptx("", "bra NOWHERE;")).exits(2).tells("NOWHERE");
    check("/*0000*/ @P0 BRA 0xfff0 ;\n/*0010*/ EXIT ;\n").exits(2).tells("is not in the listing");
}

#[test]
fn empty_and_binary_files_are_refused() {
    let project = Project::new(Cuda::V12);
    let noise: Vec<u8> = (0..4096u32).map(|it| (it.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    for extension in ["ptx", "sass", "cubin", "fatbin", "o", "so"] {
        project.write(&format!("empty.{extension}"), "");
        project.write(&format!("noise.{extension}"), &noise);
        let run = project.check(&format!("empty.{extension} noise.{extension}")).exits(2).tells("not CUDA");
        assert_eq!(run.inputs(), ["empty", "noise"].map(|name| format!("{name}.{extension} failed")));
    }
    project.write("noise.cu", &noise);
    project.check("noise.cu").exits(2).tells("not CUDA");
    project.write("empty.cu", "");
    project.check("empty.cu --arch sm_90").exits(0).tells("no device code");
}

/// The kernel is faulty, so a part of its file may only be refused or still show the fault.
#[test]
fn a_truncated_input_is_never_called_clean() {
    const CUTS: usize = 24;
    let project = Project::new(Cuda::V12);
    build_forms(&project, FAULTY, 60);
    for form in FORMS.split(' ').filter(|form| *form != "a.cu") {
        let bytes = fs::read(project.path(form)).unwrap();
        let names: Vec<_> = (1..CUTS).map(|cut| format!("{cut}-{form}")).collect();
        for (name, cut) in names.iter().zip(1..) {
            project.write(name, &bytes[..bytes.len() * cut / CUTS]);
        }
        let run = project.check(&format!("{} --arch sm_60", names.join(" "))).exits(2);
        let (report, flagged) = (run.json(), run.findings("input"));
        for input in items(&report["inputs"]).iter().filter(|input| input["status"] == "analyzed") {
            assert!(flagged.iter().any(|name| name == text(&input["input"])), "{input}");
        }
        assert!(!run.stderr.contains("bug of its own"), "{}", run.stderr);
    }
}
