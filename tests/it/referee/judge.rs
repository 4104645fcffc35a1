//! Holds the verdict on one kernel against what the kernel can do.

use std::cell::Cell;

use fastrand::Rng;

use super::kernel::{Family, Kernel};
use super::launches::{Launch, SCHEDULES, threads_and_n};
use super::module::{Module, Outcome};
use super::protocol::{Fate, Protocol};
use crate::support::{items, text};

/// How many launches a proof must stand, and how many more an error gets to come true in.
const LAUNCHES_FOR_A_PROOF: usize = 24;
const LAUNCHES_FOR_AN_ERROR: usize = 200;
/// They report a barrier or a mask that is split, which need not end in a hang.
const SPLIT_RULES: [&str; 4] =
    ["divergent-barrier", "warp-sync-mask", "missing-reconvergence", "sync-under-lock"];

pub struct Trial<'a> {
    pub module: &'a Module,
    pub name: &'a str,
    pub kernel: &'a Kernel,
    pub protocol: Option<&'a Protocol>,
    pub seed: u64,
    pub runs: Cell<usize>,
    pub inconclusive_runs: Cell<usize>,
}

impl Trial<'_> {
    pub fn verdict(&self) -> &str {
        text(&self.module.verdict(self.name)["verdict"])
    }

    /// What is wrong with the verdict.
    pub fn objection(&self) -> Option<String> {
        let findings = self.module.findings(self.name);
        let hang = match self.verdict() {
            "proved" => self.hang_despite_proof(),
            "checked" if self.listed("launches").is_empty() => {
                return Some("checked on no launch".to_owned());
            }
            "checked" => self.hang_on_listed_launch(),
            _ => None,
        };
        if let Some(hang) = hang {
            return Some(format!("{}, but it hangs with {hang}", self.verdict()));
        }
        let is_plain_lock = self.kernel.family == Family::Locks && !self.kernel.may_split;
        if is_plain_lock && findings.is_empty() {
            let runs = SCHEDULES[..4].iter().map(|schedule| format!("{} {schedule}", Launch::PLAIN));
            return self
                .first_hang(runs)
                .map(|hang| format!("a lock with no finding, but it hangs with {hang}"));
        }
        let errors = findings.iter().filter(|it| it["severity"] == "error").map(|it| text(&it["rule"]));
        let needs_hang = |rule: &&str| !(self.kernel.may_split && SPLIT_RULES.contains(rule));
        let rule = errors.into_iter().find(needs_hang)?;
        (!self.can_fail()).then(|| format!("an error of {rule}, but no launch hangs"))
    }

    fn listed(&self, field: &str) -> Vec<&str> {
        items(&self.module.verdict(self.name)[field]).iter().map(text).collect()
    }

    fn first_hang(&self, mut runs: impl Iterator<Item = String>) -> Option<String> {
        runs.find(|options| {
            let outcome = self.module.run(self.name, options);
            self.runs.update(|runs| runs + 1);
            self.inconclusive_runs.update(|runs| runs + usize::from(outcome == Outcome::Inconclusive));
            outcome == Outcome::Hang
        })
    }

    /// Random launches that `admits` accepts, each under one schedule.
    fn random_runs(&self, count: usize, admits: impl Fn(Launch) -> bool) -> impl Iterator<Item = String> {
        let mut random = Rng::with_seed(self.seed);
        let launches = (0..50 * count).map(move |_| Launch::random(&mut random, self.kernel));
        let runs = launches.filter(move |&launch| admits(launch)).zip(SCHEDULES.iter().cycle()).take(count);
        runs.map(|(launch, schedule)| format!("{launch} {schedule}"))
    }

    /// The first of `launches` in which the protocol can come to `least`, or worse.
    fn first_fate(&self, least: Fate, mut launches: impl Iterator<Item = (u32, i32)>) -> Option<String> {
        let protocol = self.protocol?;
        let (threads, n) = launches.find(|&(threads, n)| protocol.fate(threads, n) >= least)?;
        Some(format!("{threads} threads and n = {n}, in some order of its events"))
    }

    fn each_trip_count(&self) -> impl Iterator<Item = (u32, i32)> {
        // An arrival too many in each phase takes long to add up to a warp's worth.
        (0..12).chain([100]).map(|n| (self.kernel.max_threads, n))
    }

    fn hang_despite_proof(&self) -> Option<String> {
        let assumptions = self.listed("assumptions");
        let admits = |launch: Launch| assumptions.iter().all(|assumption| launch.meets(assumption));
        self.first_fate(Fate::Hangs, self.each_trip_count())
            .or_else(|| self.first_hang(self.random_runs(LAUNCHES_FOR_A_PROOF, admits)))
    }

    fn hang_on_listed_launch(&self) -> Option<String> {
        let launches = self.listed("launches");
        let runs =
            launches.iter().flat_map(|launch| SCHEDULES.map(|schedule| format!("{launch} {schedule}")));
        self.first_fate(Fate::Hangs, launches.iter().map(|launch| threads_and_n(launch)))
            .or_else(|| self.first_hang(runs))
    }

    fn can_fail(&self) -> bool {
        let launches = self.listed("launches");
        if self.protocol.is_some() {
            let listed = launches.iter().map(|launch| threads_and_n(launch));
            return self.first_fate(Fate::Undefined, self.each_trip_count().chain(listed)).is_some();
        }
        // Every wait can be made to hang by memory that starts wrong, or by blocks that never start.
        let is_ordinary = |launch: Launch| launch.sync == 0 && launch.is_resident();
        let findings = self.module.findings(self.name);
        let commands = findings.iter().filter_map(|finding| finding["reproducer"].as_str());
        let reproducers = commands.filter_map(|command| Some(command[command.find("--grid")?..].to_owned()));
        self.hang_on_listed_launch()
            .or_else(|| {
                self.first_hang(self.random_runs(LAUNCHES_FOR_AN_ERROR, is_ordinary).chain(reproducers))
            })
            .is_some()
    }
}
