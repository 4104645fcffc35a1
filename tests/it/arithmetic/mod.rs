//! Random arithmetic, built for each generation and simulated, against the same C++ run on the host.
//!
//! `ARITHMETIC_SEED` and `ARITHMETIC_PROGRAMS` ask for other, or more, programs, and `ARITHMETIC_ARCHS`, such as
//! `50,61`, for fewer builds. Those for `ARITHMETIC_CARD`, such as `90`, also run on the GPU. `ARITHMETIC_KEEP`
//! names a folder that gets the source, builds and results of each program that fails.

mod generator;

use std::process::Command;
use std::{env, fs};

use rayon::prelude::*;

use crate::support::{Cuda, Project, Run, setting};
use generator::{Expression, Generator, ROWS, SAMPLES};

/// Besides one expression for each operation.
const TREES: usize = 200;

/// The architecture, and what to make for it.
const BUILDS: [(u16, &str); 10] = [
    (50, "-cubin"),
    (61, "-cubin"),
    (60, "-cubin -G"),
    (75, "-cubin"),
    (86, "-cubin"),
    (90, "-cubin"),
    (90, "-cubin -G"),
    (100, "-cubin"),
    (120, "-cubin"),
    (100, "-ptx"),
];

#[test]
fn the_simulator_computes_what_the_host_does() {
    let first = setting("ARITHMETIC_SEED", 1);
    let seeds = first..first + setting("ARITHMETIC_PROGRAMS", 1);
    let failures: Vec<_> = seeds.into_par_iter().flat_map(compare).collect();
    assert!(failures.is_empty(), "{} differences:\n{}", failures.len(), failures.join("\n"));
}

fn compare(seed: u64) -> Vec<String> {
    let mut generator = Generator::new(seed);
    let mut expressions = generator.each_operation();
    expressions.extend((0..TREES).map(|_| generator.tree()));
    let (project, parameter) = (Project::new(Cuda::V12), generator.integer());
    project.write("k.cu", generator.program(&expressions, parameter));
    let flags = "-x c++ -std=c++17 -w -ffp-contract=off -frounding-math k.cu -o host";
    Run::of(project.enter(&mut Command::new("c++")).args(flags.split(' '))).exits(0);
    let expected = Command::new(project.path("host")).output().unwrap().stdout;
    assert_eq!(expected.len(), 8 * SAMPLES * expressions.len());
    project.write("expected.bin", &expected);

    let arguments = format!("--arg zeros:{} --arg u64:{parameter}", expected.len());
    project.write("arguments.txt", &arguments);
    let of_build = |&(arch, flags): &(u16, &str)| {
        let code = build(&project, arch, flags);
        let engines = ["sim", "gpu"]
            .into_iter()
            .take(1 + usize::from(setting("ARITHMETIC_CARD", 0) == u64::from(arch)));
        let on_engine = |engine| {
            let failures = match run(&project, &code, engine, &arguments) {
                Ok(found) => differences(&expressions, arch, &expected, &found),
                Err(run) => vec![run.stdout + &run.stderr],
            };
            println!("seed {seed}, {code} on {engine}: {} differences", failures.len());
            failures
                .iter()
                .map(|failure| format!("seed {seed}, {code} on {engine}: {failure}"))
                .collect::<Vec<_>>()
        };
        engines.flat_map(on_engine).collect::<Vec<_>>()
    };
    let is_asked = |arch: u16| {
        env::var("ARITHMETIC_ARCHS").map_or(true, |all| all.split(',').any(|it| it.parse() == Ok(arch)))
    };
    let builds =
        BUILDS.par_iter().filter(|(arch, _)| is_asked(*arch) && Cuda::V12.builds_for(&format!("sm_{arch}")));
    let failures: Vec<_> = builds.flat_map(of_build).collect();
    if let Some(folder) = env::var_os("ARITHMETIC_KEEP").filter(|_| !failures.is_empty()) {
        project.copy_to(&std::path::Path::new(&folder).join(seed.to_string()));
    }
    failures
}

/// The name of what was built.
fn build(project: &Project, arch: u16, flags: &str) -> String {
    let (debug, extension) =
        (if flags.ends_with("-G") { "G" } else { "" }, if flags == "-ptx" { "ptx" } else { "cubin" });
    let code = format!("{arch}{debug}.{extension}");
    project.tool("nvcc", &format!("-w -std=c++17 -fmad=false -arch=sm_{arch} {flags} k.cu -o {code}"));
    code
}

/// The kernel's results, or the run that gave none.
fn run(project: &Project, code: &str, engine: &str, arguments: &str) -> Result<Vec<u8>, Run> {
    // With a toolkit PTX would be assembled. Without one it runs as it is, a thread to a block.
    let (cuda, grid, block) = if code.ends_with(".ptx") { (Cuda::None, 32, 1) } else { (Cuda::V12, 1, 32) };
    let dump = format!("{code}.{engine}.bin");
    let launch = format!("--kernel k --grid {grid},{ROWS} --block {block} {arguments} --dump 0={dump}");
    let run = project.warplock_with(cuda, &format!("run {code} --on {engine} {launch} --timeout 20"));
    if run.status == Some(0) { Ok(fs::read(project.path(&dump)).unwrap()) } else { Err(run) }
}

/// The first wrong sample of each expression that `arch` has.
fn differences(expressions: &[Expression], arch: u16, expected: &[u8], found: &[u8]) -> Vec<String> {
    let result = |bytes: &[u8], index: usize| u64::from_le_bytes(bytes.as_chunks().0[index]);
    let first_wrong = |(number, expression): (usize, &Expression)| {
        let index =
            (number * SAMPLES..).take(SAMPLES).find(|&at| result(expected, at) != result(found, at))?;
        let (right, wrong) = (result(expected, index), result(found, index));
        Some(format!("{} is {wrong:#x}, not {right:#x}, in sample {}", expression.text, index % SAMPLES))
    };
    expressions.iter().enumerate().filter(|(_, it)| it.since <= arch).filter_map(first_wrong).collect()
}
