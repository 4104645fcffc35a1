//! A kernel with what a card did with it, and what follows for warplock. `fixtures/README.md` has the format.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use crate::support::fixture;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Build {
    pub name: &'static str,
    pub arch: &'static str,
    pub flags: &'static [&'static str],
}

const LEGACY: Build = Build { name: "legacy", arch: "compute_60:sm_90", flags: &[] };
const ITS: Build = Build { name: "its", arch: "sm_90", flags: &[] };
/// No such card was measured. It borrows the label of [`LEGACY`] where only the scheduling matters.
pub const PASCAL: Build = Build { name: "pascal", arch: "sm_60", flags: &[] };
const MEASURED: [Build; 5] = [
    LEGACY,
    ITS,
    Build { name: "hopper", arch: "sm_90a", flags: &[] },
    Build { name: "legacy-G", flags: &["-G"], ..LEGACY },
    Build { name: "its-G", flags: &["-G"], ..ITS },
];

const SCHEDULING_KINDS: [&str; 6] =
    ["clean", "spin-lock", "hoisted-poll", "lock-leak", "double-acquire", "lock-order"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Label {
    Ok,
    Hang,
    /// It ended with another result.
    Wrong,
    /// The driver gave an error.
    Fault,
}

/// What `check` must report of a build.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Duty {
    Hang,
    WrongResult,
    Nothing,
    NoHang,
}

pub struct Case {
    pub file: String,
    pub kernel: String,
    /// The folder of a kernel that has its own file.
    pub set: String,
    pub name: String,
    pub grid: String,
    pub block: String,
    pub labels: BTreeMap<Build, Label>,
    /// The first word of the second argument, where every run leaves the same.
    pub result: Option<i32>,
    kind: String,
    is_beyond_rules: bool,
}

impl Case {
    pub fn all_in(file: &str) -> Vec<Case> {
        let source = fs::read_to_string(file).unwrap();
        source.split("// launch: ").skip(1).map(|text| Case::read(file, text)).collect()
    }

    fn read(file: &str, text: &str) -> Case {
        static KERNEL: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"__global__.* (\w+)\(int\* a, ").unwrap());
        static LAUNCH: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^grid=(\S+) block=(\S+)").unwrap());
        let line = |name: &str| text.lines().find_map(|line| line.strip_prefix(&format!("// {name}: ")));
        let (Some(launch), Some(kind), Some(measured), Some(kernel)) =
            (LAUNCH.captures(text), line("kind"), line("measured"), KERNEL.captures(text))
        else {
            panic!("{file}: a case lacks its launch, kind, labels or kernel:\n{text}")
        };
        let label = |pair: &str| {
            let (build, label) = pair.split_once('=')?;
            let labels =
                [("ok", Label::Ok), ("hang", Label::Hang), ("wrong", Label::Wrong), ("fault", Label::Fault)];
            Some((
                MEASURED.into_iter().find(|it| it.name == build)?,
                labels.iter().find(|it| it.0 == label)?.1,
            ))
        };
        let mut labels: BTreeMap<_, _> = measured
            .split(' ')
            .map(|pair| label(pair).unwrap_or_else(|| panic!("{file}: `{pair}`")))
            .collect();
        if let (true, Some(&label @ (Label::Ok | Label::Hang))) =
            (SCHEDULING_KINDS.contains(&kind), labels.get(&LEGACY))
        {
            labels.insert(PASCAL, label);
        }
        let path = Path::new(file).strip_prefix(fixture("measured")).unwrap().with_extension("");
        let (set, name) = path.to_str().unwrap().split_once('/').unwrap_or(("cases", &kernel[1]));
        Case {
            file: file.to_owned(),
            kernel: kernel[1].to_owned(),
            set: set.to_owned(),
            name: name.to_owned(),
            grid: launch[1].to_owned(),
            block: launch[2].to_owned(),
            labels,
            result: line("result").filter(|_| kind == "clean").map(|it| it["b[0]=".len()..].parse().unwrap()),
            kind: kind.to_owned(),
            is_beyond_rules: line("static").is_some_and(|it| it.starts_with("beyond")),
        }
    }

    /// None for a fault that got through on the card by luck, and for one that only a run can show.
    pub fn duty(&self, build: Build) -> Option<Duty> {
        let hangs_by_old_scheduling = ["spin-lock", "flag-wait"].contains(&self.kind.as_str())
            && build.arch == ITS.arch
            && self.labels.get(&LEGACY) == Some(&Label::Hang);
        match self.labels[&build] {
            _ if self.is_beyond_rules => None,
            Label::Hang => Some(Duty::Hang),
            Label::Wrong => Some(Duty::WrongResult),
            Label::Ok if self.kind == "clean" => Some(Duty::Nothing),
            Label::Ok if hangs_by_old_scheduling => Some(Duty::NoHang),
            Label::Ok | Label::Fault => None,
        }
    }

    /// Whether a finding of `rule` counts as naming the fault.
    pub fn is_named_by(&self, rule: &str) -> bool {
        let progress = ["divergent-lock", "divergent-wait", "missing-reconvergence"].contains(&rule);
        let meeting = ["divergent-barrier", "warp-sync-mask", "sync-under-lock"].contains(&rule);
        let endless = progress || meeting || ["endless-wait", "hoisted-poll"].contains(&rule);
        match self.kind.as_str() {
            "spin-lock" => progress,
            "hoisted-poll" => progress || rule == "hoisted-poll",
            "warp-sync" => progress || meeting,
            "flag-wait" | "grid-barrier" | "barrier" => endless,
            "pipeline" => endless || rule == "pipeline-stall",
            "fence" => rule == "unfenced-lock",
            "scope" => rule == "narrow-scope",
            kind => rule == kind,
        }
    }
}
