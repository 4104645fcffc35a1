//! The simulator referees the analysis on generated lock kernels: one that hangs under some branch
//! order or interleaving must be flagged, and one that hangs under none must get no error.
//!
//! `REFEREE_KERNELS` and `REFEREE_SEED` ask for more, or other, kernels. `REFEREE_KEEP` names a
//! folder that gets the sources, cubins and verdicts, for a run on a GPU.

mod generator;

use std::{env, fs};

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use rayon::prelude::*;

use crate::support::{Cuda, Project, items, setting, text};

const KERNELS_PER_FILE: usize = 12;
const BUILDS: [&str; 6] = [
    "-gencode arch=compute_60,code=sm_90",
    "-arch=sm_60",
    "-arch=sm_90",
    "-gencode arch=compute_60,code=sm_90 -G",
    "-arch=sm_75",
    "-arch=sm_120",
];
const SCHEDULES: [&str; 4] = [
    "--branch-order fewer",
    "--branch-order more --interleaving coarse",
    "--branch-order taken --seed 1",
    "--branch-order fall-through --seed 2",
];

/// The worst that any schedule shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Finished,
    /// The budget ran out, or one path overwrote a uniform register of another and the kernel faulted.
    Undecided,
    Hang,
}

struct Judged {
    /// The worst severity of the findings that predict a hang.
    flagged: Option<String>,
    outcome: Outcome,
    source: String,
}

#[test]
fn the_analysis_agrees_with_the_simulator() {
    let config = Config { rng_seed: RngSeed::Fixed(setting("REFEREE_SEED", 1)), ..Config::default() };
    let mut runner = TestRunner::new(config);
    let mut generate = |number| {
        generator::kernel().new_tree(&mut runner).unwrap().current().replace("NAME", &format!("k{number}"))
    };
    let kernels: Vec<_> =
        (0..setting("REFEREE_KERNELS", 72)).map(|number| (format!("k{number}"), generate(number))).collect();
    Cuda::V12.nvcc();
    let judged: Vec<_> = kernels
        .par_chunks(KERNELS_PER_FILE)
        .enumerate()
        .flat_map(|(file, kernels)| judge(file, kernels))
        .collect();

    let is_wrong = |kernel: &&Judged| match kernel.outcome {
        Outcome::Hang => kernel.flagged.is_none(),
        Outcome::Finished => kernel.flagged.as_deref() == Some("error"),
        Outcome::Undecided => false,
    };
    let describe = |kernel: &Judged| {
        format!("// {:?}, flagged: {:?}\n{}", kernel.outcome, kernel.flagged, kernel.source)
    };
    let wrong: Vec<_> = judged.iter().filter(is_wrong).map(describe).collect();
    let with =
        |outcome| judged.iter().filter(|kernel| kernel.outcome == outcome).map(describe).collect::<Vec<_>>();
    let (hanging, undecided) = (with(Outcome::Hang).len(), with(Outcome::Undecided));
    println!(
        "{} kernels, {hanging} hang, {} undecided, {} disagreements",
        judged.len(),
        undecided.len(),
        wrong.len()
    );
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert!(undecided.len() <= judged.len() / 200, "{}", undecided.join("\n"));
    assert!(hanging > 0 && hanging < judged.len(), "the generator must make both kinds");
}

fn judge(file: usize, kernels: &[(String, String)]) -> Vec<Judged> {
    let project = Project::new(Cuda::V12);
    let build = BUILDS[file % BUILDS.len()];
    let sources: String = kernels.iter().map(|(_, source)| source.as_str()).collect();
    project.write("kernels.cu", format!("{}{sources}", generator::PRELUDE));
    project.tool("nvcc", &format!("-w -cubin {build} kernels.cu -o kernels.cubin"));
    // A listing spares each run the start of the disassembler.
    project.write("kernels.sass", project.tool("nvdisasm", "-c kernels.cubin"));
    let report = project.warplock("check kernels.sass --format json").json();
    assert_eq!(report["inputs"][0]["status"], "analyzed", "{report}");
    let judge = |(name, source): &(String, String)| {
        let findings = items(&report["findings"])
            .iter()
            .filter(|finding| finding["kernel"] == **name && finding["effect"] == "hang");
        let severities =
            findings.map(|finding| text(&finding["severity"])).filter(|&severity| severity != "note");
        let outcomes = SCHEDULES.iter().map(|schedule| {
            let launch = "--grid 2 --block 64 --arg zeros:4KiB --arg zeros:4KiB";
            let run = project.warplock(&format!(
                "run kernels.sass --kernel {name} --on sim {launch} {schedule} --format json"
            ));
            match text(&run.json()["outcome"]) {
                "finished" => Outcome::Finished,
                "hang" => Outcome::Hang,
                _ => Outcome::Undecided,
            }
        });
        Judged {
            flagged: severities.min().map(str::to_owned),
            outcome: outcomes.max().unwrap(),
            source: format!("// {build}\n{source}"),
        }
    };
    let judged: Vec<_> = kernels.iter().map(judge).collect();
    if let Some(folder) = env::var_os("REFEREE_KEEP").map(std::path::PathBuf::from) {
        let row = |((name, _), kernel): (&(String, String), &Judged)| {
            format!(
                "{name}\t{build}\t{:?}\t{}\n",
                kernel.outcome,
                kernel.flagged.as_deref().unwrap_or("clean")
            )
        };
        fs::write(
            folder.join(format!("{file}.tsv")),
            kernels.iter().zip(&judged).map(row).collect::<String>(),
        )
        .unwrap();
        for extension in ["cu", "cubin"] {
            fs::copy(
                project.path(&format!("kernels.{extension}")),
                folder.join(format!("{file}.{extension}")),
            )
            .unwrap();
        }
    }
    judged
}
