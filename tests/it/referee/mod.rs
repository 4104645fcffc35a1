//! Referees the verdicts on generated kernels. One that is `proved` must hang on no launch within its assumptions,
//! one that is `checked` under no schedule of its launches, and one with an error must hang on some. The simulator
//! decides, and for pipelines an exhaustive search of the protocol.
//!
//! `REFEREE_KERNELS` and `REFEREE_SEED` ask for more, or other, kernels, and `REFEREE_FAMILY`, such as `waits`, for
//! one family alone.

mod judge;
mod kernel;
mod launches;
mod locks;
mod meetings;
mod module;
mod pipelines;
mod protocol;
mod waits;

use std::collections::BTreeMap;
use std::env;

use fastrand::Rng;
use rayon::prelude::*;

use crate::support::{Cuda, setting};
use judge::Trial;
use kernel::{Dice, Family, Kernel};
use module::Module;
use protocol::Protocol;

const KERNELS_PER_MODULE: u64 = 30;
const BUILDS: [&str; 7] = [
    "-arch=sm_90",
    "-gencode arch=compute_60,code=sm_90",
    "-arch=sm_60",
    "-arch=sm_120",
    "-arch=sm_90 -G",
    "-arch=sm_75",
    "-gencode arch=compute_60,code=sm_90 -G",
];
/// The families of a module's kernels, in turn. Pipelines need a build of their own.
const MIXTURE: [Family; 6] =
    [Family::Meetings, Family::Locks, Family::Meetings, Family::Waits, Family::Meetings, Family::Waits];
const PIPELINE_BUILDS: [&str; 2] = ["-arch=sm_90a", "-arch=sm_100a"];
/// One module in so many holds pipelines.
const PIPELINE_SHARE: u64 = 5;

struct Judged {
    family: Family,
    verdict: String,
    /// With all that it takes to see it again.
    objection: Option<String>,
    runs: usize,
    inconclusive_runs: usize,
}

#[test]
fn no_verdict_is_wrong() {
    let families = [Family::Locks, Family::Meetings, Family::Waits, Family::Pipelines];
    let named = |name: String| families.into_iter().find(|it| format!("{it:?}").eq_ignore_ascii_case(&name));
    let only =
        env::var("REFEREE_FAMILY").ok().map(|name| named(name).expect("REFEREE_FAMILY names no family"));
    let builds: Vec<_> = BUILDS.into_iter().filter(|flags| Cuda::V12.builds_for(flags)).collect();
    let mut random = Rng::with_seed(setting("REFEREE_SEED", 1));
    let modules = 0..setting("REFEREE_KERNELS", 300).div_ceil(KERNELS_PER_MODULE);
    let modules: Vec<_> = modules.map(|number| (number, random.u64(..))).collect();
    Cuda::V12.nvcc();
    let judge = |&(number, seed): &(u64, u64)| {
        let (round, place) = (number / PIPELINE_SHARE, number % PIPELINE_SHARE);
        let family = only.or((place == PIPELINE_SHARE - 1).then_some(Family::Pipelines));
        let flags = match family {
            Some(Family::Pipelines) => PIPELINE_BUILDS[round as usize % PIPELINE_BUILDS.len()],
            _ => builds[(number - round) as usize % builds.len()],
        };
        judge_module(seed, family, flags)
    };
    let judged: Vec<_> = modules.par_iter().with_max_len(1).flat_map_iter(judge).collect();

    let mut counts = BTreeMap::<Family, BTreeMap<&str, usize>>::new();
    judged.iter().for_each(|it| *counts.entry(it.family).or_default().entry(&it.verdict).or_default() += 1);
    let total = |count: fn(&Judged) -> usize| judged.iter().map(count).sum::<usize>();
    let (runs, inconclusive) = (total(|it| it.runs), total(|it| it.inconclusive_runs));
    let wrong: Vec<_> = judged.iter().filter_map(|it| it.objection.as_deref()).collect();
    println!("{counts:?}");
    println!(
        "{} kernels, {runs} runs, {inconclusive} inconclusive, {} wrong verdicts",
        judged.len(),
        wrong.len()
    );
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
    assert!(inconclusive <= runs / 50, "the simulator leaves too much undecided to be a referee");
    for (family, counts) in counts {
        let share = |verdicts: &[&str]| {
            100 * verdicts.iter().filter_map(|it| counts.get(it)).sum::<usize>()
                / counts.values().sum::<usize>()
        };
        assert!(
            share(&["proved", "checked"]) >= 20 && share(&["faulty"]) >= 5,
            "too few {family:?} get a verdict to test"
        );
    }
}

fn generate(family: Family, seed: u64) -> (Kernel, Option<Protocol>) {
    let dice = Dice::new(seed);
    match family {
        Family::Locks => (locks::kernel(dice), None),
        Family::Meetings => (meetings::kernel(dice), None),
        Family::Waits => (waits::kernel(dice), None),
        Family::Pipelines => {
            let (kernel, protocol) = pipelines::kernel(dice);
            (kernel, Some(protocol))
        }
    }
}

fn judge_module(seed: u64, family: Option<Family>, flags: &str) -> Vec<Judged> {
    let mut random = Rng::with_seed(seed);
    let generate = |(number, mixed): (u64, Family)| {
        let (kernel, protocol) = generate(family.unwrap_or(mixed), random.u64(..));
        let name = module::name(number);
        (Kernel { source: kernel.source.replace("NAME", &name), ..kernel }, protocol, name)
    };
    let kernels: Vec<_> = (0..KERNELS_PER_MODULE).zip(MIXTURE.into_iter().cycle()).map(generate).collect();
    let prelude = if family == Some(Family::Pipelines) { pipelines::PRELUDE } else { "" };
    let sources: String = kernels.iter().map(|(kernel, ..)| kernel.source.as_str()).collect();
    let module = Module::build(&format!("{}{prelude}{sources}", kernel::PRELUDE), flags);
    let judge = |(kernel, protocol, name): &(Kernel, Option<Protocol>, String)| {
        let (protocol, seed, runs, inconclusive_runs) =
            (protocol.as_ref(), random.u64(..), 0.into(), 0.into());
        let trial = Trial { module: &module, name, kernel, protocol, seed, runs, inconclusive_runs };
        Judged {
            family: kernel.family,
            verdict: trial.verdict().to_owned(),
            objection: trial
                .objection()
                .map(|objection| format!("// {flags}: {objection}\n{}", kernel.source)),
            runs: trial.runs.get(),
            inconclusive_runs: trial.inconclusive_runs.get(),
        }
    };
    kernels.iter().map(judge).collect()
}
