//! `cargo bench --bench speed [-- WORD...]`: warplock beside NVIDIA's tools, on two cores. The words
//! pick among `source`, `library`, `readers`, `listing`, `locks`, `triton`, `server` and `simulator`. A further
//! word such as `nccl` picks among the libraries.

#[path = "../it/client.rs"]
mod client;
mod sim;
// The benchmark needs only part of what the tests do.
#[allow(dead_code)]
#[path = "../it/support.rs"]
mod support;
mod timing;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::time::Instant;

use serde_json::Value;
use support::{Cuda, FAULTY, Project, Run, items, pip_installed, python_with_frameworks, repository, text};
use timing::{Cost, compare, measure, measure_into, median};

/// A wheel, the library in it, and the most that checking may take: of cuobjdump's time, and in MiB.
type Library = (&'static str, &'static str, f64, u32);
const LIBRARIES: [Library; 3] = [
    ("nvidia-cusparse-cu12==12.5.10.65", "cusparse/lib/libcusparse.so.12", 0.1, 1024),
    ("nvidia-cublas-cu12==12.9.1.4", "cublas/lib/libcublasLt.so.12", 0.25, 2048),
    ("nvidia-nccl-cu12==2.32.7", "nccl/lib/libnccl.so.2", 0.25, 2048),
];

const WITHOUT_SYNCHRONISATION: &str = "__global__ void saxpy(int n, float a, const float* x, float* y) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) y[i] += a * x[i];
}
";

type Part = (&'static str, fn(&Project));
const PARTS: [Part; 8] = [
    ("source", source),
    ("library", library),
    ("readers", readers),
    ("listing", listing),
    ("locks", locks),
    ("triton", triton),
    ("server", server),
    ("simulator", sim::report),
];

fn main() {
    timing::keep_to_cores(2);
    let words = words();
    for (_, part) in
        PARTS.iter().filter(|(name, _)| words.is_empty() || words.iter().any(|word| word == name))
    {
        part(&Project::new(Cuda::V12));
    }
}

fn words() -> Vec<String> {
    std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect()
}

fn libraries() -> Vec<Library> {
    let is_named = |(wheel, ..): &Library| words().iter().any(|word| wheel.contains(word));
    let takes_all = !LIBRARIES.iter().any(is_named);
    LIBRARIES.into_iter().filter(|library| takes_all || is_named(library)).collect()
}

fn check(project: &Project, line: &str) -> Cost {
    measure(project.command().arg("check").args(line.split(' ')))
}

fn tool(project: &Project, name: &str, line: &str) -> Cost {
    measure(project.enter(&mut project.cuda.tool(name)).args(line.split(' ')))
}

fn source(project: &Project) {
    project.write("lock.cu", FAULTY);
    project.write("plain.cu", WITHOUT_SYNCHRONISATION);
    let compile = |name: &str| tool(project, "nvcc", &format!("-cubin -arch=sm_90 {name}.cu")).seconds;
    let both = || compile("lock") + tool(project, "cuobjdump", "-sass lock.cubin").seconds;
    let ours = |line: &'static str| move || check(project, line).seconds;
    compare("a lock, sm_90 / nvcc and cuobjdump", 0.6, median(ours("--no-cache --arch sm_90 lock.cu"), both));
    compare(
        "no synchronisation / nvcc",
        1.2,
        median(ours("--no-cache --arch sm_90 plain.cu"), || compile("plain")),
    );
    compare("a lock, default targets / nvcc and cuobjdump", 1.4, median(ours("--no-cache lock.cu"), both));
    compare("a lock, from the cache / nvcc", 0.4, median(ours("--arch sm_90 lock.cu"), || compile("lock")));
    let listing = || tool(project, "cuobjdump", "-sass lock.cubin").seconds;
    compare("a small cubin / cuobjdump", 0.1, median(ours("--no-cache lock.cubin"), listing));
    let all = check(project, "--no-cache lock.cu -- -arch=all").seconds;
    println!("a lock, every target of the toolkit: {all:.1} s");
}

/// Installed under `target/` on first use.
fn installed((wheel, file, ..): Library) -> PathBuf {
    pip_installed(&[wheel]).join("nvidia").join(file)
}

fn triton(_: &Project) {
    print!("{}", Run::of(python_with_frameworks().arg(repository("tests/python/speed.py"))).exits(0).stdout);
}

/// From the start of the server, and with nothing in the cache.
fn server(project: &Project) {
    project.write("lock.cu", FAULTY);
    let opened = || {
        let (start, mut command) = (Instant::now(), project.command());
        let mut client = client::Client::start(command.env("WARPLOCK_CACHE_MIB", "0"));
        client.open(&project.path("lock.cu"));
        assert_eq!(items(&client.diagnostics()).len(), 1);
        let seconds = start.elapsed().as_secs_f64();
        client.finish();
        seconds
    };
    let checked =
        || measure(project.command().env("WARPLOCK_CACHE_MIB", "0").args(["check", "lock.cu"])).seconds;
    let (ours, theirs) = median(opened, checked);
    println!(
        "diagnostics after {ours:.3} s, and `check` takes {theirs:.3} s: {:+.3} s (at most +0.1)",
        ours - theirs
    );
}

fn library(project: &Project) {
    for library @ (wheel, _, share, mebibytes) in libraries() {
        let (path, report) = (installed(library), project.path("report.json"));
        let mut command = project.command();
        command.args(["check", "--no-cache", "--format=json", "--arch=sm_90"]).arg(&path);
        // Some are `partial`, since their kernels call through tables that are filled at run time.
        let ours = measure_into(&mut command, File::create(&report).unwrap().into(), &[0, 1, 2]);
        let theirs = measure(project.cuda.tool("cuobjdump").args(["-sass", "-arch", "sm_90"]).arg(&path));
        compare(&format!("{wheel} / cuobjdump"), share, (ours.seconds, theirs.seconds));
        let report: Value = serde_json::from_slice(&std::fs::read(report).unwrap()).unwrap();
        let mut counts = BTreeMap::<&str, usize>::new();
        let findings = items(&report["findings"]).iter().filter(|finding| finding["severity"] != "note");
        let names =
            items(&report["kernels"]).iter().map(|it| &it["verdict"]).chain(findings.map(|it| &it["rule"]));
        names.for_each(|name| *counts.entry(text(name)).or_default() += 1);
        println!("  {:.0} MiB (at most {mebibytes}); {counts:?}", ours.mebibytes);
    }
}

fn readers(project: &Project) {
    for library in libraries() {
        let run =
            Run::of(project.command().args(["toolkit", "compare", "--arch=sm_90"]).arg(installed(library)));
        print!("{}: {}{}", library.0, run.stdout, run.stderr);
    }
}

/// The first images of the library, up to a million instructions.
fn listing(project: &Project) {
    Run::of(
        project
            .enter(&mut project.cuda.tool("cuobjdump"))
            .args(["-xelf", "sm_90.cubin"])
            .arg(installed(LIBRARIES[0])),
    )
    .exits(0);
    let mut cubins: Vec<_> =
        project.path("").read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect();
    cubins.sort();
    let mut functions = Vec::new();
    let count = |text: &str| text.lines().filter(|line| line.trim_start().starts_with("/*")).count();
    let mut total = 0;
    for cubin in &cubins {
        let text = project.tool("nvdisasm", &format!("-c {}", cubin.display()));
        total += count(&text);
        functions.extend(text.split("\n//---").skip(1).map(|function| format!("\n//---{function}")));
        if total > 1_000_000 {
            break;
        }
    }
    // Every tenth function makes a smaller listing of the same kind of code.
    let [large, small] = [1, 10].map(|step| {
        let text: String = functions.iter().step_by(step).map(String::as_str).collect();
        project.write(&format!("{step}.sass"), format!(".target sm_90\n{text}"));
        count(&text) as f64
    });
    timing::keep_to_cores(1);
    let (whole, tenth) = (|| check(project, "--no-cache 1.sass"), || check(project, "--no-cache 10.sass"));
    let seconds = median(|| whole().seconds, || tenth().seconds);
    let scale = 10.0 * small / large;
    compare("ten times the listing, seconds", 12.0, (scale * seconds.0, seconds.1));
    compare("ten times the listing, MiB", 12.0, (scale * whole().mebibytes, tenth().mebibytes));
    println!("{large} instructions: {:.0} a second on one core (at least 500000)", large / seconds.0);
    timing::keep_to_cores(2);
}

/// From a listing, so that the time is warplock's own.
fn locks(project: &Project) {
    for count in [400, 4000] {
        let lock = |number| {
            format!(
                "while (atomicCAS(locks + {number}, 0, 1) != 0) {{}}\n__threadfence(); totals[{number}] += 1; __threadfence();\natomicExch(locks + {number}, 0);\n"
            )
        };
        let body: String = (0..count).map(lock).collect();
        project.write("locks.cu", format!("__global__ void k(int* locks, int* totals) {{\n{body}}}\n"));
        project.tool("nvcc", "-cubin -lineinfo -gencode arch=compute_60,code=sm_90 locks.cu");
        project.write(&format!("{count}.sass"), project.tool("nvdisasm", "-c -gi locks.cubin"));
    }
    let ours = |line: &'static str| move || check(project, line).seconds;
    let (many, few) = ("--no-cache 4000.sass", "--no-cache 400.sass");
    compare("4,000 locks / 400, seconds", 12.0, median(ours(many), ours(few)));
    compare("4,000 locks / 400, MiB", 12.0, (check(project, many).mebibytes, check(project, few).mebibytes));
}
