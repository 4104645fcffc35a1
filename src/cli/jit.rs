//! The other end of the Python package: checks one compiled file for each line of JSON on stdin.
//!
//! It stays running, since starting a process takes longer than finding a result in the cache.

use std::io;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Outcome, Status, ToolkitOptions, print};
use crate::check::{Checker, Configs, InputReport, Memo, Project, Unit};
use crate::input::{KernelFilter, SeenLaunch};
use crate::ir::SourceLine;
use crate::report::{self, Format, Style};
use crate::rules::Verdict;
use crate::toolkit::{Cache, Toolkit};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    path: PathBuf,
    kernels: Vec<String>,
    launched_at: Option<SourceLine>,
    launch: Option<SeenLaunch>,
    /// A folder with the framework's own nvdisasm, for a machine with no toolkit.
    tools: Option<PathBuf>,
}

pub fn serve(options: &ToolkitOptions) -> Outcome {
    let toolkit = options.find()?;
    for line in io::stdin().lines() {
        let answer = answer(&line?, toolkit.as_ref());
        print(&format!("{}\n", answer.unwrap_or_else(|error| json!({ "error": error.to_string() }))))?;
    }
    Ok(Status::Clean)
}

fn answer(line: &str, toolkit: Option<&Toolkit>) -> Outcome<Value> {
    let Request { path, kernels, launched_at, launch, tools } = serde_json::from_str(line)?;
    let bundled = tools.filter(|_| toolkit.is_none()).and_then(Toolkit::disassembler_in);
    let (toolkit, kernels) = (toolkit.or(bundled.as_ref()), KernelFilter(kernels));
    let anchor = launched_at.as_ref().map_or(Path::new("."), |place| Path::new(&*place.file));
    let mut project = Project::without_a_build(anchor, Configs::new(None));

    let checker = Checker::new(toolkit, &kernels, Cache::open().map(|cache| Memo::new(cache, toolkit)), &());
    let unit = Unit { launched_at, ..Unit::bare(&path) };
    let mut inputs = checker.check(vec![Unit { seen_launch: launch.clone(), ..unit.clone() }]);
    let is_open = |input: &InputReport| input.verdicts().any(|(_, it)| it.verdict() == Verdict::Unknown);
    // A real launch may be too long to simulate, and then small ones have to stand for it.
    if launch.is_some() && inputs.iter().any(is_open) {
        inputs = checker.check(vec![unit]);
    }
    project.review(&mut inputs)?;
    let text = report::render(&inputs, Format::Human, Style::plain(&project.root));
    Ok(json!({ "report": report::document(&inputs, &[]), "text": text }))
}
