//! Holds `check` and the simulator against what a card did with the kernels in `fixtures/measured`.
//!
//! They must disagree with it exactly as `misses.txt` there says. `UPDATE_FIXTURES` rewrites that list, and
//! `LABELS` keeps to the rows whose set or engine it names, such as `meetings` or `pipelines,check`.

mod case;
mod toolkit;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::{env, fs};

use rayon::prelude::*;
use serde_json::Value;

use crate::fixtures::every_file;
use crate::support::{Run, assert_list, fixture, items, text};
use case::{Build, Case, Duty, Label, PASCAL};
use toolkit::Remembering;

/// One question that the card has answered, and how warplock's answer differs.
struct Row<'a> {
    engine: &'static str,
    case: &'a Case,
    build: Build,
    claim: Claim,
    miss: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    Caught,
    Passed,
    NotCalledProved,
    /// Only counted: a sound kernel need not be proved.
    Proved,
}

impl Claim {
    fn words(self) -> [&'static str; 2] {
        match self {
            Claim::Caught => ["faulty builds", "caught"],
            Claim::Passed => ["sound builds", "passed"],
            Claim::NotCalledProved => ["hangs", "not called proved"],
            Claim::Proved => ["clean builds", "proved"],
        }
    }
}

fn is_wanted(set: &str, engine: &str) -> bool {
    env::var("LABELS").unwrap_or_default().split_terminator(',').all(|word| word == set || word == engine)
}

#[test]
fn check_and_the_simulator_agree_with_the_card() {
    let cases: Vec<_> = every_file(&fixture("measured")).iter().flat_map(|file| Case::all_in(file)).collect();
    let mut builds = BTreeMap::<Build, Vec<&Case>>::new();
    for case in &cases {
        case.labels.keys().for_each(|&build| builds.entry(build).or_default().push(case));
    }
    let (toolkit, mut rows) = (Remembering::new(), Vec::new());
    for (&build, cases) in &builds {
        let wanted =
            |engine| cases.iter().copied().filter(|case| is_wanted(&case.set, engine)).collect::<Vec<_>>();
        rows.extend(check(&toolkit, build, &wanted("check")));
        let simulated = if build == PASCAL { Vec::new() } else { wanted("sim") };
        rows.par_extend(simulated.par_chunk_by(|a, b| a.file == b.file).flat_map_iter(|cases| {
            let (toolkit, cubin) = (&toolkit, toolkit.cubin(&cases[0].file, build));
            cases.iter().filter_map(move |case| simulate(toolkit, &cubin, build, case))
        }));
    }
    assert!(!rows.is_empty(), "LABELS leaves nothing to test");

    let (mut totals, mut lines) = (BTreeMap::<_, [usize; 2]>::new(), BTreeSet::new());
    for Row { engine, case, build, claim, miss } in &rows {
        let [right, all] = totals.entry((&case.set, engine, *claim)).or_default();
        (*right, *all) = (*right + usize::from(miss.is_none()), *all + 1);
        let miss = miss.as_ref().filter(|_| *claim != Claim::Proved);
        lines.extend(miss.map(|miss| format!("{} {engine} {} {}: {miss}", case.set, case.name, build.name)));
    }
    for ((set, engine, claim), [right, all]) in totals {
        let [what, how] = claim.words();
        println!("{set}, {engine}: {right} of {all} {what} {how}");
        // So that no case goes missing unseen.
        lines.insert(format!("{set} {engine} - of {all} {what}"));
    }
    assert_list("measured/misses.txt", lines, |line| {
        let mut words = line.split(' ');
        is_wanted(words.next().unwrap(), words.next().unwrap())
    });
}

fn check<'a>(toolkit: &Remembering, build: Build, cases: &[&'a Case]) -> Vec<Row<'a>> {
    let files: BTreeSet<_> = cases.iter().map(|case| &case.file).collect();
    if files.is_empty() {
        return Vec::new();
    }
    let mut command = toolkit.warplock();
    command.args(["check", "--no-cache", "--format", "json", "--arch", build.arch]).args(files);
    let report = Run::of(command.arg("--").args(build.flags)).json();
    cases.iter().flat_map(|case| judge(&report, build, case)).collect()
}

fn judge<'a>(report: &Value, build: Build, case: &'a Case) -> Vec<Row<'a>> {
    let input = items(&report["inputs"]).iter().find(|input| input["input"] == case.file).unwrap();
    assert!(input["status"] != "failed", "{input}");
    let is_its_own = |entry: &&Value| entry["input"] == case.file && entry["symbol"] == case.kernel;
    let findings = items(&report["findings"]).iter().filter(is_its_own);
    let findings: Vec<_> = findings.filter(|finding| finding["severity"] != "note").collect();
    let rules: BTreeSet<_> = findings.iter().map(|finding| text(&finding["rule"])).collect();
    let is_named = rules.iter().any(|rule| case.is_named_by(rule));
    let says_hang = findings.iter().any(|finding| finding["effect"] == "hang");
    let verdicts = items(&report["kernels"]).iter();
    let is_proved = verdicts.filter(is_its_own).any(|kernel| kernel["verdict"] == "proved");

    let row = |claim, holds: bool, miss: String| {
        let miss =
            if input["status"] == "analyzed" { (!holds).then_some(miss) } else { Some("partial".to_owned()) };
        Row { engine: "check", case, build, claim, miss }
    };
    let rules = Vec::from_iter(rules).join(", ");
    let missed = if rules.is_empty() { "missed".to_owned() } else { format!("reported only as {rules}") };
    let false_alarm = format!("false alarm of {rules}");
    let mut rows = match case.duty(build) {
        None => Vec::new(),
        Some(Duty::Hang) => vec![row(Claim::Caught, is_named && says_hang, missed)],
        Some(Duty::WrongResult) => vec![row(Claim::Caught, is_named, missed)],
        Some(Duty::NoHang) => vec![row(Claim::Passed, !says_hang, false_alarm)],
        Some(Duty::Nothing) => {
            vec![
                row(Claim::Passed, findings.is_empty(), false_alarm),
                row(Claim::Proved, is_proved, String::new()),
            ]
        }
    };
    if case.labels[&build] == Label::Hang {
        let miss = is_proved.then(|| "called proved".to_owned());
        rows.push(Row { engine: "check", case, build, claim: Claim::NotCalledProved, miss });
    }
    rows
}

fn simulate<'a>(toolkit: &Remembering, cubin: &Path, build: Build, case: &'a Case) -> Option<Row<'a>> {
    let label = Some(case.labels[&build]).filter(|&label| label != Label::Fault)?;
    let (mut command, dump) = (toolkit.warplock(), cubin.with_extension("bin"));
    command.arg("run").arg(cubin).args(["--kernel", &case.kernel, "--on", "sim", "--format", "json"]);
    command.args([
        "--grid",
        &case.grid,
        "--block",
        &case.block,
        "--arg",
        "zeros:1MiB",
        "--arg",
        "zeros:1MiB",
    ]);
    command.args(case.result.map(|_| format!("--dump=1={}", dump.display())));
    let run = Run::of(&mut command);
    let outcome = if run.stdout.is_empty() {
        run.stderr.trim().to_owned()
    } else {
        text(&run.json()["outcome"]).to_owned()
    };
    let (claim, expected) =
        if label == Label::Hang { (Claim::Caught, "hang") } else { (Claim::Passed, "finished") };
    let miss = match case.result {
        _ if outcome != expected => Some(outcome),
        Some(result) if claim == Claim::Passed => {
            let found = i32::from_le_bytes(*fs::read(&dump).unwrap().first_chunk().unwrap());
            fs::remove_file(dump).unwrap();
            (found != result).then(|| format!("gives {found}, not {result}"))
        }
        _ => None,
    };
    Some(Row { engine: "sim", case, build, claim, miss })
}
