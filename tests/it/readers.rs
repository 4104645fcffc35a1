//! The decoder reads what nvdisasm does, and leaves it the rest.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use rayon::prelude::*;

use crate::fixtures::files;
use crate::support::{Cuda, FAULTY, Project, Run, fixture, items, text};

/// The generation that fixtures' excuses name, a virtual architecture, and the targets that are built from it.
const BUILDS: [(&str, &str, &str); 5] = [
    ("sm_75", "compute_70", "sm_70,sm_72,sm_75"),
    ("sm_86", "compute_80", "sm_80,sm_86,sm_87,sm_89"),
    ("sm_90", "compute_90", "sm_90"),
    ("sm_100", "compute_100", "sm_100,sm_101,sm_103"),
    ("sm_120", "compute_120", "sm_120,sm_121"),
];

/// Both readers must agree on every file in the project, and the decoder read that share of the functions.
fn compare(project: &Project, least_share: f64) {
    let built = project.path("").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let built = built.filter(|path| path.extension().is_some_and(|it| it == "fatbin"));
    let summary = Run::of(project.command().args(["toolkit", "compare"]).args(built)).exits(0).stdout;
    println!("{summary}");
    let counts: Vec<f64> = summary.split(' ').filter_map(|word| word.parse().ok()).collect();
    assert!(counts[1] > 0.0 && counts[0] >= least_share * counts[1], "{summary}");
}

fn with_header(cuda: Cuda) -> Project {
    let project = Project::new(cuda);
    project.write("warplock.cuh", project.warplock("header").stdout);
    project
}

#[test]
fn every_fixture_is_read_alike_on_every_target() {
    let project = with_header(Cuda::V12);
    let sources: Vec<_> = files(&fixture("")).into_iter().filter(|file| file.ends_with(".cu")).collect();
    let builds = sources.iter().flat_map(|source| BUILDS.map(|build| (source, build)));
    let build = |(number, (file, (generation, front, targets))): (usize, (&String, (&str, &str, &str)))| {
        let nvcc = |code: String| {
            let (mut nvcc, output) = (project.cuda.tool("nvcc"), format!("{number}.fatbin"));
            Run::of(project.enter(nvcc.args([
                "-I.",
                "-fatbin",
                "-lineinfo",
                "-gencode",
                &code,
                "-o",
                &output,
                file,
            ])))
        };
        let source = fs::read_to_string(file).unwrap();
        let mut excuses =
            source.lines().filter_map(|line| line.strip_prefix("// does not build for ")?.split_once(": "));
        let is_excused = excuses.any(|(targets, _)| targets.split(", ").any(|it| it == generation));
        let run = nvcc(format!("arch={front},code=[{targets}]"));
        if is_excused && !matches!(generation, "sm_75" | "sm_86") {
            nvcc(format!("arch={front}a,code={generation}a"));
        }
        ((run.status != Some(0)) != is_excused)
            .then(|| format!("`// does not build for` is wrong on {generation} in {file}:\n{}", run.stderr))
    };
    let complaints: String = builds.enumerate().par_bridge().filter_map(build).collect();
    assert!(complaints.is_empty(), "{complaints}");
    compare(&project, 0.97);
}

#[test]
fn relocations_and_cuda_13_are_read_alike() {
    let project = with_header(Cuda::V13);
    let source = fixture("analysis/relocations.cu");
    let builds = ["sm_75", "sm_88", "sm_90", "sm_110", "sm_120"]
        .map(|target| ["-G", "-rdc=true"].map(|mode| (target, mode)));
    for (target, mode) in builds.as_flattened() {
        let code = format!("arch={},code={target}", target.replace("sm", "compute"));
        project.tool(
            "nvcc",
            &format!("-fatbin -gencode {code} {mode} -o {target}{mode}.fatbin {}", source.display()),
        );
    }
    compare(&project, 1.0);
}

const WITH_TEXTURE: &str =
    "__global__ void fetch(cudaTextureObject_t t, float* out) { *out = tex2D<float>(t, 1, 2); }\n";

#[test]
fn only_what_the_decoder_does_not_cover_goes_to_nvdisasm() {
    let project = Project::new(Cuda::V12);
    project.write("a.cu", format!("{FAULTY}{WITH_TEXTURE}"));
    project.tool("nvcc", "-cubin -gencode arch=compute_60,code=sm_90 a.cu");
    let nvdisasm = Cuda::V12.nvcc().with_file_name("nvdisasm");
    project.write("cuda/bin/nvdisasm", format!("#!/bin/sh\n'{}' \"$@\" | tee listed\n", nvdisasm.display()));
    fs::set_permissions(project.path("cuda/bin/nvdisasm"), fs::Permissions::from_mode(0o755)).unwrap();
    symlink(Cuda::V12.nvcc(), project.path("cuda/bin/nvcc")).unwrap();
    let listed = |options: &str| {
        let mut command = crate::support::warplock();
        let line = format!("check --no-cache --toolkit cuda a.cubin {options}");
        Run::of(project.enter(&mut command).args(line.split_whitespace())).exits(1).prints("divergent-lock");
        let listing = fs::read_to_string(project.path("listed")).unwrap();
        ["count", "fetch"].map(|name| listing.contains(&format!(".text._Z5{name}")))
    };
    assert_eq!(listed(""), [false, true]);
    assert_eq!(listed("--no-filter"), [true, true]);

    let alone = project
        .warplock_with(Cuda::None, "check --format json a.cubin")
        .exits(2)
        .tells("only nvdisasm reads");
    assert_eq!(alone.findings("rule"), ["divergent-lock"]);
    let report = alone.json();
    let verdicts: Vec<_> = items(&report["kernels"]).iter().map(|kernel| text(&kernel["verdict"])).collect();
    assert_eq!(verdicts, ["faulty", "unknown"]);
}

#[test]
fn a_compressed_fatbin_needs_no_toolkit() {
    let project = Project::new(Cuda::V12);
    project.write("a.cu", FAULTY);
    for mode in ["speed", "size"] {
        let flags =
            format!("-gencode arch=compute_60,code=sm_90 -Xfatbin=-compress-all --compress-mode={mode}");
        project.tool("nvcc", &format!("-fatbin {flags} a.cu"));
        assert!(!fs::read(project.path("a.fatbin")).unwrap().windows(64).any(|bytes| bytes == [0; 64]));
        project.warplock_with(Cuda::None, "check a.fatbin").exits(1).prints("divergent-lock");
    }
}

#[test]
fn kernels_with_the_same_code_each_get_their_findings_and_verdicts() {
    let project = Project::new(Cuda::V12);
    let sound = |name| crate::support::sound().replace("count", name);
    project.write(
        "twins.cu",
        [FAULTY.to_owned(), FAULTY.replace("count", "twin"), sound("one"), sound("two")].concat(),
    );
    project.tool("nvcc", "-cubin -gencode arch=compute_60,code=sm_90 twins.cu");
    let run = Run::of(project.command().env("RAYON_NUM_THREADS", "1").args([
        "check",
        "--format=json",
        "twins.cubin",
    ]));
    let mut kernels = run.findings("kernel");
    kernels.sort();
    assert_eq!(kernels, ["count(int*, int*)", "twin(int*, int*)"]);
    assert_eq!(items(&run.json()["kernels"]).len(), 4);
}

#[test]
fn two_calls_of_one_helper_keep_their_own_lines() {
    let project = Project::new(Cuda::V12);
    let source = "__device__ __forceinline__ void meet() { __syncthreads(); }\n\
                  __global__ void k() {\nmeet();\nmeet();\n}\n";
    project.write(
        "a.cu",
        source.replace("meet();\n", "if (threadIdx.x < 16) meet();\n").replacen("< 16", "> 15", 1),
    );
    let report = project.check("--arch sm_90 a.cu").exits(1).json();
    let barriers = items(&report["findings"][0]["labels"]).iter().filter(|label| label["role"] == "barrier");
    let mut lines: Vec<_> = barriers.map(|label| label["called_from"][0]["line"].as_u64().unwrap()).collect();
    lines.sort();
    assert_eq!(lines, [3, 4]);
}

#[test]
fn a_large_library_gets_a_quick_search_unless_its_kernels_are_named() {
    let project = Project::new(Cuda::V12);
    // One launch that hangs is no evidence, and a quick search tries no others.
    let source = "__device__ int ballast[9 << 20] = {1};\n\
                  __global__ void k(int* out) { __shared__ volatile int flag; flag = 0; __syncthreads(); while (!flag) {} *out = ballast[0]; }";
    project.write("a.cu", source);
    project.tool("nvcc", "-fatbin -gencode arch=compute_90,code=sm_90 a.cu");
    let quick = project.check("a.fatbin").exits(0).tells("quick search");
    assert_eq!(quick.json()["kernels"][0]["verdict"], "unknown");
    let full = project.check("a.fatbin --kernel '*'").exits(1);
    assert!(!full.stderr.contains("quick search"));
}

#[test]
fn namesakes_from_the_objects_of_a_linked_image_stay_apart() {
    let project = Project::new(Cuda::V12);
    // Each object gets a helper for the division and strings for the assertion, under the same names.
    for name in ["a", "b", "c"] {
        let body = "assert(d != 7); *x /= d; __syncthreads(); x[1] = 1;";
        let kernel = format!("__global__ void {name}(long long* x, long long d) {{ {body} }}");
        project.write(&format!("{name}.cu"), format!("#include <cassert>\n{kernel}\n"));
    }
    project.tool("nvcc", "-arch=sm_90 -rdc=true -lineinfo -c a.cu b.cu c.cu");
    project.tool("nvcc", "-arch=sm_90 -dlink -fatbin a.o b.o c.o -o linked.fatbin");
    compare(&project, 1.0);
    for line in ["linked.fatbin", "linked.fatbin --no-filter", "linked.fatbin --no-filter --kernel c"] {
        let report = project.check(line).exits(0).json();
        assert!(items(&report["kernels"]).iter().all(|it| it["verdict"] == "proved"), "{report:#}");
    }
}

#[test]
fn a_repeated_section_name_and_a_constant_outside_its_bank_do_no_harm() {
    let project = Project::new(Cuda::V12);
    let lock = FAULTY.replace("__global__ void count", "extern \"C\" __global__ void kb");
    let other = "extern \"C\" __global__ void ka(int* out) { *out = limit; }";
    project.write("a.cu", format!("__constant__ int limit = 3;\n{lock}{other}\n"));
    project.tool("nvcc", "-cubin -arch=sm_90 a.cu");
    let bytes = fs::read(project.path("a.cubin")).unwrap();
    let (elf, mut damaged) = (goblin::elf::Elf::parse(&bytes).unwrap(), bytes.clone());
    memchr::memmem::find_iter(&bytes, ".text.kb").for_each(|at| damaged[at + 7] = b'a');
    let table = elf.section_headers.iter().find(|it| &elf.shdr_strtab[it.sh_name] == ".symtab").unwrap();
    let symbol = elf.syms.iter().position(|it| &elf.strtab[it.st_name] == "limit").unwrap();
    damaged[table.sh_offset as usize + 24 * symbol + 8..][..4].fill(0xf0);
    project.write("b.cubin", damaged);

    let report = project.check("b.cubin").json();
    let kernels = items(&report["kernels"]);
    assert!(kernels.len() == 2 && kernels[0]["symbol"] != kernels[1]["symbol"], "{report:#}");
    let launch = "--kernel ka --on sim --grid 1 --block 1 --arg zeros:4 --var limit=i32:1";
    project.warplock(&format!("run a.cubin {launch}")).exits(0);
    project.warplock(&format!("run b.cubin {launch}")).exits(2).tells("limit");
}
