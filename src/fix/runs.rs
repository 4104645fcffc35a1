//! Runs a kernel as it was and as it is after an edit, in the simulator.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::version::Build;
use crate::check::{Checker, Reported, read_buffer};
use crate::input::{Input, demangle};
use crate::ir::{FunctionKind, Module, Target};
use crate::launch::{Argument, BufferIndex, Contents, Dim3, Launch, LaunchOptions, Setup, Shape};
use crate::rules::{Effect, KernelVerdict, ShownBy, Symptom, Verdict};
use crate::search::Subject;
use crate::sim::{self, BlockOrder, BranchOrder, Ending, Interleaving, Options};

const MAX_LAUNCHES: usize = 8;
/// In warp instructions, for a launch that hung and for one that is only compared.
const BUDGETS: [u64; 2] = [20_000_000, 2_000_000];
const MAX_COMPARED_BYTES: u64 = 64 << 20;
/// A result counts as fixed if so many schedules agree on it. The more are run only where the few object.
const SCHEDULES: [u64; 2] = [4, 24];

pub enum Objection {
    /// Perhaps from another fault.
    StillHangs,
    ChangesResults,
    DoesNotBuild,
}

#[derive(Default)]
pub struct Evidence {
    /// Launches that hung and now finish.
    pub ended: usize,
    /// Launches that finished, and leave what they left.
    pub compared: usize,
    /// Of the verdict on some target.
    pub is_unknown: bool,
}

/// One build of the kernel.
struct Kernel<'a> {
    module: Module,
    position: usize,
    verdict: &'a KernelVerdict,
}

/// Each buffer, unless it holds values that are not modelled.
type Memory = Vec<Option<Vec<u8>>>;

/// `findings` are those of one kernel that the second of `builds` no longer has.
pub fn compare(
    checker: &Checker,
    builds: [&Build; 2],
    findings: &[&Reported],
) -> Result<Evidence, Objection> {
    let name = demangle(&findings[0].finding.kernel);
    let targets: Vec<_> = builds[0].report(checker).checked.keys().flatten().copied().collect();
    let load_both = |&target: &Target| {
        let (before, after) = rayon::join(
            || load(checker, builds[0], &name, target),
            || load(checker, builds[1], &name, target),
        );
        before.zip(after).map(|(before, after)| Some((target, [before?, after?])))
    };
    let kernels: Option<BTreeMap<_, _>> = targets.par_iter().filter_map(load_both).collect();
    let kernels = kernels.ok_or(Objection::DoesNotBuild)?;

    let launches = launches(&kernels, findings);
    let is_blind = findings.iter().all(|found| found.finding.rule.symptom() == Symptom::BlindSpin);
    let is_unknown = kernels.values().any(|[_, after]| after.verdict.verdict() == Verdict::Unknown);
    let mut evidence = Evidence { is_unknown, ..Evidence::default() };
    for found in findings.iter().filter(|found| found.finding.effect == Effect::Hang) {
        // A device function that no kernel calls cannot be run.
        let Some([before, after]) = found.target.and_then(|target| kernels.get(&target)) else { continue };
        let is_cured = |launch: &Launch| {
            before.finishes(launch, Options::default()) == Some(false)
                && after.finishes(launch, Options::default()) == Some(true)
        };
        let has_ended = match found.finding.shown_by.as_ref().and_then(parse) {
            Some((launch, schedule)) if after.finishes(&launch, schedule) == Some(true) => true,
            // The launch that showed a blind spin may lack the thread that writes the word.
            Some(_) if !is_blind => return Err(Objection::StillHangs),
            _ => {
                after.verdict.verdict() > Verdict::Faulty
                    && kernels.values().flat_map(|pair| pair[1].launches()).any(|it| is_cured(&it))
            }
        };
        // One run says little of a pipeline whose order is not settled.
        let is_enough = has_ended && found.finding.rule.symptom() != Symptom::Stall;
        if !is_enough && after.verdict.verdict() < Verdict::Checked {
            return Err(Objection::StillHangs);
        }
        evidence.ended += usize::from(has_ended);
    }
    // A wait that the compiler had deleted was no site, and so is one more now.
    let least = |before: &Kernel| {
        before.verdict.verdict().min(if is_blind { Verdict::Unknown } else { Verdict::Checked })
    };
    if kernels.values().any(|[before, after]| after.verdict.verdict() < least(before)) {
        return Err(Objection::StillHangs);
    }

    let gives_back = findings.iter().any(|found| found.finding.rule.symptom() == Symptom::Spin);
    for launch in launches {
        let results: Vec<_> = kernels
            .par_iter()
            .map(|(target, pair)| (target, pair, pair[0].results(&launch, SCHEDULES[0])))
            .collect();
        let ends_everywhere = results.iter().all(|(.., results)| results.is_some());
        // What a launch leaves that goes through the fault is not what was meant.
        let is_meant = |target: Target| {
            findings.iter().filter(|found| found.target == Some(target)).all(|found| {
                let is_hang = found.finding.effect == Effect::Hang;
                found.finding.rule.symptom() == Symptom::LostUpdate
                    || is_hang && ends_everywhere
                    || launch.shape.threads() == 1 && found.finding.rule.symptom() != Symptom::BlindSpin
            })
        };
        let mut is_compared = false;
        for (_, [before, after], earlier) in results.into_iter().filter(|(target, ..)| is_meant(**target)) {
            let Some(earlier) = earlier else { continue };
            let later = after.results(&launch, SCHEDULES[0]).ok_or(Objection::ChangesResults)?;
            // A lock that was left held is now as it was at the start.
            let start = gives_back.then(|| after.memory_at_start(&launch)).flatten();
            let differs = |earlier: &[Memory]| !agree(earlier, &later, start.as_deref());
            if differs(&earlier)
                && before.results(&launch, SCHEDULES[1]).is_some_and(|earlier| differs(&earlier))
            {
                return Err(Objection::ChangesResults);
            }
            is_compared = true;
        }
        evidence.compared += usize::from(is_compared);
    }
    Ok(evidence)
}

/// None if this build has no such kernel, and within that, none if it cannot be made again.
fn load<'a>(checker: &Checker, build: &'a Build, name: &str, target: Target) -> Option<Option<Kernel<'a>>> {
    let verdict =
        build.report(checker).checked.get(&Some(target))?.values().find(|it| demangle(&it.symbol) == name)?;
    let compile = || checker.builder(&build.unit).compile(Input::open(&build.unit.path)?.source(), target);
    let Ok(image) = compile() else { return Some(None) };
    let position = image
        .module
        .functions
        .iter()
        .position(|it| it.name == verdict.symbol && it.kind == FunctionKind::Kernel)?;
    Some(Some(Kernel { module: image.module, position, verdict }))
}

fn parse(run: &ShownBy) -> Option<(Launch, Options)> {
    let (options, schedule) = run.parse()?;
    Some((options.complete().ok()?, schedule))
}

/// Those that the checks ran, and the first of them with other data and with fewer threads.
fn launches(kernels: &BTreeMap<Target, [Kernel; 2]>, findings: &[&Reported]) -> Vec<Launch> {
    let shown = findings.iter().filter_map(|found| Some(parse(found.finding.shown_by.as_ref()?)?.0));
    let known: Vec<_> = shown.chain(kernels.values().flatten().flat_map(Kernel::launches)).collect();
    let mut all = Vec::new();
    if let Some(first) = known.first() {
        let numbered = first.arguments.iter().map(|argument| match argument {
            Argument::Buffer(Contents::Zeros { bytes }, fields) => {
                Argument::Buffer(Contents::Indices { bytes: *bytes }, fields.clone())
            }
            other => other.clone(),
        });
        all.push(Launch { arguments: numbered.collect(), ..first.clone() });
        let (grid, block) = Default::default();
        let sizes = [block, Dim3::linear(32)].map(|block| Shape { grid, block, ..first.shape });
        all.extend(
            sizes
                .into_iter()
                .filter(|shape| shape.threads() < first.shape.threads())
                .map(|shape| Launch { shape, ..first.clone() }),
        );
    }
    for launch in known {
        all.extend((!all.contains(&launch)).then_some(launch));
    }
    all.truncate(MAX_LAUNCHES);
    all
}

/// Whether each word on which all `earlier` runs agree is the same in all `later` ones, or else is as in `excused`.
fn agree(earlier: &[Memory], later: &[Memory], excused: Option<&[Vec<u8>]>) -> bool {
    // Where the order of threads shows at all, the earlier runs may have agreed on a word by chance.
    let shows_order = earlier.iter().any(|run| *run != earlier[0]);
    (0..earlier[0].len()).all(|buffer| {
        let [earlier, later] = [earlier, later]
            .map(|runs| runs.iter().map(|run| run[buffer].as_deref()).collect::<Option<Vec<_>>>());
        let Some((earlier, later)) = earlier.zip(later) else { return true };
        let is_in = |runs: &[&[u8]], model: &[u8], at: usize| {
            runs.iter().all(|run| run[at..].iter().take(4).eq(model[at..].iter().take(4)))
        };
        let is_excused = |at| {
            shows_order && !is_in(&later, later[0], at)
                || excused.is_some_and(|memory| is_in(&later, &memory[buffer], at))
        };
        later.iter().all(|run| *run == earlier[0])
            || (0..earlier[0].len())
                .step_by(4)
                .all(|at| is_in(&later, earlier[0], at) || !is_in(&earlier, earlier[0], at) || is_excused(at))
    })
}

impl Kernel<'_> {
    fn launches(&self) -> impl Iterator<Item = Launch> {
        let run = |options: &String| ShownBy {
            launch: options.split(' ').map(str::to_owned).collect(),
            schedule: Vec::new(),
            is_origin: false,
        };
        self.verdict.launches.iter().filter_map(move |options| Some(parse(&run(options))?.0))
    }

    fn set_up(&self, launch: &Launch) -> Option<Setup> {
        let (module, stated) = (&self.module, &LaunchOptions::default());
        Subject { module, kernel: &module.functions[self.position], stated, read_file: &read_buffer }
            .set_up(launch)
            .ok()
    }

    fn memory_at_start(&self, launch: &Launch) -> Option<Vec<Vec<u8>>> {
        Some(self.set_up(launch)?.buffers.iter().map(|buffer| buffer.bytes(|_| 0)).collect())
    }

    fn run(&self, shape: Shape, setup: &Setup, options: Options) -> sim::Run<'_> {
        sim::run(&self.module, &self.module.functions[self.position], shape, setup, options)
    }

    /// None if it neither finishes nor hangs.
    fn finishes(&self, launch: &Launch, schedule: Options) -> Option<bool> {
        match self.run(launch.shape, &self.set_up(launch)?, Options { budget: BUDGETS[0], ..schedule }).ending
        {
            Ending::Finished => Some(true),
            Ending::Hang(_) => Some(false),
            _ => None,
        }
    }

    /// What it leaves under `count` schedules, if it finishes under each.
    fn results(&self, launch: &Launch, count: u64) -> Option<Vec<Memory>> {
        let other = BranchOrder::native(&self.module, &self.module.functions[self.position]).opposite();
        let setup = self
            .set_up(launch)
            .filter(|it| it.buffers.iter().map(|it| it.size).sum::<u64>() <= MAX_COMPARED_BYTES)?;
        let result = |options: Options| {
            let run = self.run(launch.shape, &setup, Options { budget: BUDGETS[1], ..options });
            let buffers = (0..setup.buffers.len()).map(|buffer| run.buffer(BufferIndex(buffer)));
            matches!(run.ending, Ending::Finished).then(|| buffers.collect())
        };
        let schedule = |seed| {
            let interleaving = [Interleaving::Fine, Interleaving::Coarse]
                .get(seed as usize)
                .copied()
                .unwrap_or(Interleaving::Uneven);
            Options { interleaving, seed, ..Options::default() }
        };
        let mut results: Vec<Memory> =
            (0..count).map(|seed| result(schedule(seed))).collect::<Option<_>>()?;
        // A kernel may rely on neither of these, but where it ends under them, they show what is left to chance.
        let unusual = [
            Options { branch_order: Some(other), ..Options::default() },
            Options { block_order: BlockOrder::Falling, ..Options::default() },
        ];
        results.extend(unusual.into_iter().filter_map(result));
        Some(results)
    }
}
