//! Every form that CUDA code comes in.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use crate::support::{Cuda, FAULTY, Project, Run, items, sound};

pub const FORMS: &str =
    "a.cu a.ptx a.cubin a.fatbin lz.fatbin a.o rdc.o a.a a.so a.exe cuobjdump.txt nvdisasm.txt";

/// Writes `source` in each of [`FORMS`].
pub fn build_forms(project: &Project, source: &str, arch: u32) {
    project.write("a.cu", source);
    project.write("main.cpp", "int main() {}");
    let code = format!("-lineinfo -gencode arch=compute_{arch},code=sm_{arch}");
    let libraries = format!("-L '{}/../lib'", project.cuda.nvcc().parent().unwrap().display());
    for line in [
        format!("-ptx -lineinfo -arch=compute_{arch} a.cu"),
        format!("-cubin {code} a.cu"),
        format!("-fatbin {code} a.cu"),
        format!("-fatbin {code} -Xfatbin=-compress-all a.cu -o lz.fatbin"),
        format!("-c {code} -Xcompiler=-fPIC a.cu"),
        format!("-dc {code} a.cu -o rdc.o"),
        "-lib a.o -o a.a".to_owned(),
        format!("-shared {code} {libraries} a.o -o a.so"),
        format!("{code} {libraries} a.o main.cpp -o a.exe"),
    ] {
        project.tool("nvcc", &line);
    }
    project.write("cuobjdump.txt", project.tool("cuobjdump", "-sass a.o"));
    project.write("nvdisasm.txt", project.tool("nvdisasm", "a.cubin"));
}

/// Asserts that each form of `source` is read whole, and has just the `expected` findings.
fn check_forms(cuda: Cuda, source: &str, arch: u32, expected: &[&str]) {
    let project = Project::new(cuda);
    build_forms(&project, source, arch);
    let run = project.check(&format!("{FORMS} --arch sm_{arch}")).exits(i32::from(!expected.is_empty()));
    let each =
        FORMS.split(' ').flat_map(|form| expected.iter().map(move |finding| format!("{form} {finding}")));
    assert_eq!(run.findings("input rule severity kernel"), each.collect::<Vec<_>>());
    assert!(items(&run.json()["inputs"]).iter().all(|input| input["kernels"] == 1));
    for place in run.findings("input file line") {
        let (input, rest) = place.split_once(' ').unwrap();
        assert!(if input.ends_with(".txt") { rest.starts_with(input) } else { rest == "a.cu 2" }, "{place}");
    }
}

/// CUDA 13 ships nothing with the old scheduling, so its fault is one that hangs under the new.
const PLAIN_POLL: &str = "__global__ void wait(int* ready, int* out) {
    while (*ready == 0) {}
    *out = 1;
}
";

#[test]
fn a_fault_is_the_same_in_every_form_under_cuda_12() {
    check_forms(Cuda::V12, FAULTY, 60, &["divergent-lock error count(int*, int*)"]);
}

#[test]
fn a_fault_is_the_same_in_every_form_under_cuda_13() {
    check_forms(Cuda::V13, PLAIN_POLL, 90, &["hoisted-poll error wait(int*, int*)"]);
}

#[test]
fn sound_code_is_clean_in_every_form() {
    check_forms(Cuda::V12, &sound(), 60, &[]);
    check_forms(Cuda::V13, &sound(), 90, &[]);
}

#[test]
fn default_targets_cover_both_schedulings() {
    for (cuda, old) in [(Cuda::V12, "sm_60"), (Cuda::V13, "compute_60:sm_90")] {
        let project = Project::new(cuda);
        project.write("a.cu", FAULTY);
        let run = project.check("a.cu").exits(1).prints("--arch");
        assert_eq!(run.findings("rule target"), [format!("divergent-lock {old}")]);
        assert_eq!(run.json()["inputs"][0]["targets"], serde_json::json!([old, "sm_90"]));
    }
}

#[test]
fn a_target_that_does_not_build_is_skipped_only_if_it_is_a_default() {
    for cuda in [Cuda::V12, Cuda::V13] {
        let project = Project::new(cuda);
        project.write("a.cu", "__global__ void k() { __nanosleep(5); }");
        project.warplock("check a.cu").exits(0).tells("skipped the default target");
        project.warplock("check a.cu --arch compute_60:sm_90").exits(2).tells("__nanosleep");
    }
}

#[test]
fn bad_inputs_are_named_and_the_others_still_checked() {
    let project = Project::new(Cuda::V12);
    project.write("a.cu", FAULTY);
    project.write("broken.cu", "__global__ void k() { missing(); }");
    project.write("notes.txt", "nothing to see");
    project.tool("nvcc", "-fatbin -arch=sm_60 a.cu");
    project.write("cut.fatbin", &fs::read(project.path("a.fatbin")).unwrap()[..300]);
    let run = project.check("broken.cu notes.txt absent.cu cut.fatbin a.cu --arch sm_60").exits(2);
    let run = run
        .tells("identifier \"missing\" is undefined")
        .tells("not CUDA")
        .tells("No such file")
        .tells("cut short");
    assert_eq!(
        run.inputs(),
        ["broken.cu failed", "notes.txt failed", "absent.cu failed", "cut.fatbin failed", "a.cu analyzed"]
    );
    assert_eq!(run.findings("input"), ["a.cu"]);
}

#[test]
fn embedded_ptx_is_checked_as_the_driver_would_build_it() {
    let project = Project::new(Cuda::V12);
    project.write("a.cu", FAULTY);
    project.tool("nvcc", "-c a.cu -o default.o");
    project.tool(
        "nvcc",
        "-c a.cu -gencode arch=compute_52,code=compute_52 -gencode arch=compute_90,code=sm_90 -o both.o",
    );
    assert_eq!(project.check("default.o").exits(1).findings("target"), ["sm_52", "compute_52:sm_90"]);
    assert_eq!(
        project.check("default.o both.o --arch sm_90").findings("input target"),
        ["default.o compute_52:sm_90"]
    );
    project.check("both.o --arch sm_50").exits(2).tells("no code for sm_50, only for sm_90, compute_52");
}

#[test]
fn an_image_that_the_toolkit_cannot_read_makes_the_input_partial() {
    let mut project = Project::new(Cuda::V12);
    project.write("a.cu", FAULTY);
    project.tool("nvcc", "-fatbin a.cu -gencode arch=compute_60,code=[sm_60,sm_90]");
    project.cuda = Cuda::V13;
    let run = project.check("a.fatbin").exits(2).tells("CUDA 12.9 does");
    assert_eq!(run.inputs(), ["a.fatbin partial"]);
    assert_eq!(run.findings("rule target"), ["divergent-lock compute_60:sm_90"]);
}

#[test]
fn ptx_without_lines_is_pointed_into_with_any_toolkit_or_none() {
    let mut project = Project::new(Cuda::V12);
    project.write("a.cu", FAULTY);
    project.tool("nvcc", "-ptx -arch=compute_60 a.cu -o kernel.dat");
    let ptx = fs::read_to_string(project.path("kernel.dat")).unwrap();
    let line = ptx.lines().position(|line| line.contains(".cas.")).unwrap() + 1;
    for cuda in [Cuda::None, Cuda::V12, Cuda::V13] {
        project.cuda = cuda;
        let findings = BTreeSet::from_iter(project.check("kernel.dat").exits(1).findings("rule file line"));
        assert_eq!(findings, [format!("divergent-lock kernel.dat {line}")].into(), "{cuda:?}");
    }
}

#[test]
fn ptx_from_a_newer_toolkit_is_still_assembled() {
    let mut project = Project::new(Cuda::V13);
    project.write("a.cu", PLAIN_POLL);
    project.tool("nvcc", "-ptx -arch=compute_90 a.cu");
    project.cuda = Cuda::V12;
    assert_eq!(project.check("a.ptx").exits(1).findings("rule target"), ["hoisted-poll sm_90"]);
}

#[test]
fn text_is_read_as_people_save_it() {
    let project = Project::new(Cuda::V12);
    project.write("a.cu", FAULTY);
    project.tool("nvcc", "-cubin -arch=sm_60 a.cu");
    let listing = format!(
        "It hangs:\n$ cuobjdump -sass a.cubin\n{}\nAny idea?\n",
        project.tool("cuobjdump", "-sass a.cubin")
    );
    let utf16 = |text: &str| {
        format!("\u{feff}{}", text.replace('\n', "\r\n"))
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>()
    };
    project.write("post", utf16(&listing));
    project.write("WIDE.CU", utf16(FAULTY));
    project.write("marked.cu", format!("\u{feff}{}", FAULTY.replace('\n', "\r\n")));
    let line = listing.lines().position(|line| line.contains(".CAS")).unwrap() + 1;
    let run = project.check("post WIDE.CU marked.cu --arch sm_60").exits(1);
    assert_eq!(run.findings("file line"), [&format!("post {line}"), "WIDE.CU 2", "marked.cu 2"]);
}

#[test]
fn a_file_name_never_reaches_a_shell() {
    let project = Project::new(Cuda::V12);
    let name = "a $(touch made) `touch made`, b.cu";
    project.write(name, FAULTY);
    assert_eq!(project.check("--arch sm_60").exits(1).findings("file line"), [format!("{name} 2")]);
    assert!(!project.path("made").exists());
}

#[test]
fn folders_are_walked_by_content_and_ignore_files() {
    let project = Project::new(Cuda::V12);
    for name in ["src/a.cu", "vendor/b.cu", ".hidden/c.cu", "README.md"] {
        project.write(name, FAULTY);
    }
    project.write(".gitignore", "vendor/\n");
    project.write("src/host.h", "int f();");
    project.tool("nvcc", "-cubin -arch=sm_60 src/a.cu -o image.bin");
    Run::of(project.enter(&mut Command::new("cp")).args(["/bin/sh", "program"])).exits(0);
    assert_eq!(
        project.check(". --arch sm_60").exits(1).inputs(),
        ["image.bin analyzed", "src/a.cu analyzed"]
    );
    fs::create_dir(project.path("empty")).unwrap();
    project.warplock("check empty").exits(2).tells("found no CUDA code");
}

#[test]
fn kernels_are_selected_by_name_or_pattern() {
    let project = Project::new(Cuda::V12);
    project.write("a.cu", format!("{FAULTY}namespace safe {{ {} }}", sound().replace("count", "tally")));
    project.check("a.cu --arch sm_60 --kernel tally").exits(0);
    assert_eq!(
        project.check("a.cu --arch sm_60 --kernel 'c*t'").exits(1).findings("kernel"),
        ["count(int*, int*)"]
    );
    project.check("a.cu --arch sm_60 --kernel absent").exits(2).tells("no kernel matches");
}

#[test]
fn device_functions_without_a_kernel_are_checked() {
    let mut project = Project::new(Cuda::V12);
    project.write("plain.cu", FAULTY.replace("__global__", "__device__"));
    project.write("inline.cuh", FAULTY.replace("__global__", "static __device__ __forceinline__"));
    project.write("template.cuh", FAULTY.replace("__global__", "template <class T> __device__"));
    let run = project
        .check("plain.cu inline.cuh template.cuh --arch sm_60")
        .exits(2)
        .tells("`count` (line 1) was not checked");
    assert_eq!(run.inputs(), ["plain.cu analyzed", "inline.cuh analyzed", "template.cuh partial"]);
    assert_eq!(run.findings("rule file line"), ["divergent-lock plain.cu 2", "divergent-lock inline.cuh 2"]);
    project.cuda = Cuda::V13;
    assert_eq!(project.check("inline.cuh").findings("line target"), ["2 compute_60:sm_90"]);
}

#[test]
fn a_wait_that_the_compiler_deleted_is_reported() {
    let project = Project::new(Cuda::V12);
    project.write("front.cu", PLAIN_POLL);
    project.write("back.cu", PLAIN_POLL.replace("*ready == 0", "__ldcv(ready) == 0"));
    project.tool("nvcc", "-ptx -arch=compute_120 back.cu");
    let run = project.check("front.cu back.cu back.ptx --arch sm_120").exits(1);
    let expected =
        ["front.cu", "back.cu", "back.ptx"].map(|input| format!("{input} hoisted-poll wrong-result"));
    assert_eq!(run.findings("input rule effect"), expected);
}

#[test]
fn beside_a_large_library_only_a_loop_that_polls_costs_a_debug_build() {
    let project = Project::new(Cuda::V12);
    let functions = "__device__ inline int gcd(int a, int b) { while (true) { if (!b) return a; a %= b; if (!a) return b; b %= a; } }
        __device__ inline void step() { __syncthreads(); }
        template <bool B> __device__ void drain(int* p) { if (B) while (*p) step(); }
        __device__ inline bool is_set(int* p) { return *p; }
        __device__ inline void await(int* p) { do {} while (!is_set(p)); }";
    // A debug build shows by failing.
    let guard = "#if defined(__CUDACC_DEBUG__) && !defined(POLL)\n#error built for debugging\n#endif";
    project.write("library.cuh", format!("{}{guard}\n{functions}\n", "// padding\n".repeat(100_000)));
    let body = "drain<false>(p);\n#ifdef POLL\nawait(p);\n#endif\np[1] = gcd(4, 6);";
    project.write("a.cu", format!("#include \"library.cuh\"\n__global__ void k(int* p) {{ {body} }}"));
    project.check("a.cu --arch sm_120").exits(0);
    assert_eq!(project.check("a.cu --arch sm_120 -- -DPOLL").exits(1).findings("rule"), ["hoisted-poll"]);
}

#[test]
fn a_device_function_is_judged_where_it_is_used() {
    let project = Project::new(Cuda::V12);
    project.write("count.cuh", FAULTY.replace("__global__", "__device__"));
    let kernel = "__global__ void k(int* a, int* b) { if (threadIdx.x == 0) count(a, b); }";
    project.write("a.cu", format!("#include \"count.cuh\"\n{kernel}"));
    project.check(". --arch sm_60").exits(0);
    project.check("a.cu --arch sm_60 -- -rdc=true").exits(0);
}

#[test]
fn a_file_that_needs_others_to_link_is_compiled_separately() {
    let project = Project::new(Cuda::V12);
    project.write(
        "a.cu",
        format!(
            "extern __device__ int step;\n{}",
            FAULTY
                .replace("+= 1", "+= step + more()")
                .replace("__global__", "__device__ int more(); __global__")
        ),
    );
    assert_eq!(project.check("a.cu --arch sm_60").findings("rule"), ["divergent-lock"]);
}
