//! The check of one document, in the editor's terms.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};

use lsp_types::{
    Diagnostic, DiagnosticRelatedInformation, DiagnosticSeverity, Location, NumberOrString, Position, Range,
};
use regex::Regex;

use super::documents::uri_of;
use super::{Error, FindToolkit};
use crate::check::{
    Checker, Configs, Fault, Fix, InputReport, InputStatus, KernelNames, Memo, Project, faults, target_name,
};
use crate::fix::Fixer;
use crate::input::{KernelFilter, paths, template_name};
use crate::ir::SourceLine;
use crate::report::{self, Texts};
use crate::rules::{Rule, Safety, Severity};
use crate::toolkit::{Cache, Flags, Stop, Toolkit};

#[derive(Default)]
pub struct Checked {
    pub stop: Stop,
    pub marks: Vec<Mark>,
    inputs: Vec<InputReport>,
    toolkit: Option<Toolkit>,
    /// Each is proved when it is first asked for.
    fixes: Mutex<BTreeMap<FindingIndex, Option<Fix>>>,
}

/// Of an input, and of a finding in that.
type FindingIndex = (usize, usize);

pub struct Mark {
    pub file: PathBuf,
    pub diagnostic: Diagnostic,
    /// None where it tells why something was not checked.
    pub finding: Option<(Rule, FindingIndex)>,
}

impl Checked {
    pub fn run(file: &Path, find_toolkit: &FindToolkit, stop: Stop) -> Checked {
        let mut checked = Checked { stop, ..Checked::default() };
        let trouble = checked.check(file, find_toolkit).err().map(|error| error.to_string());
        let (inputs, mut texts) = (&checked.inputs, Texts::default());
        let (names, faults) = (KernelNames::among(inputs), faults(inputs));
        let grave = faults.iter().filter(|fault| fault.severity() > Severity::Note);
        let mut marks: Vec<_> = grave.map(|fault| mark(fault, inputs, &names, &mut texts)).collect();
        let problems = inputs.iter().flat_map(|input| &input.problems).chain(&trouble);
        marks.extend(problems.map(|problem| unchecked(file, problem, &mut texts)));
        drop(names);
        Checked { marks, ..checked }
    }

    fn check(&mut self, file: &Path, find_toolkit: &FindToolkit) -> Result<(), Error> {
        let mut project = Project::around(file, None, Configs::new(None), Flags::default())?;
        self.toolkit = find_toolkit(project.compiler())?.map(|toolkit| toolkit.stopped_by(self.stop.clone()));
        let mut inputs = self.with_checker(|checker| {
            let mut selection = project.select(&[paths::shown(file).into()], true)?;
            project.add_includers(&mut selection, checker)?;
            Ok::<_, Error>(
                checker.check(selection.units).into_iter().chain(selection.refused).collect::<Vec<_>>(),
            )
        })?;
        project.review(&mut inputs)?;
        self.inputs = inputs;
        Ok(())
    }

    fn with_checker<T>(&self, work: impl FnOnce(&Checker) -> T) -> T {
        let (toolkit, kernels) = (self.toolkit.as_ref(), KernelFilter::default());
        work(&Checker::new(toolkit, &kernels, Cache::open().map(|cache| Memo::new(cache, toolkit)), &()))
    }

    /// What did not build has not said which files it reads.
    pub fn may_depend_on(&self, file: &Path) -> bool {
        self.inputs.is_empty() && !self.marks.is_empty()
            || self
                .inputs
                .iter()
                .any(|input| input.status == InputStatus::Failed || input.dependencies.contains(file))
    }

    /// `lines` are counted from 0.
    pub fn marks_on(&self, file: &Path, lines: &RangeInclusive<u32>) -> impl Iterator<Item = &Mark> {
        self.marks
            .iter()
            .filter(move |mark| mark.file == file && lines.contains(&mark.diagnostic.range.start.line))
    }

    pub fn fix_for(&self, finding: FindingIndex) -> Option<Fix> {
        let prove = || {
            let offers = |checker: &Checker| {
                Fixer::new(checker, Safety::Unsafe, &self.inputs, Configs::new(None))
                    .offers(|input, position| (input, position) == finding)
            };
            self.with_checker(offers).pop().map(|(_, fix)| fix)
        };
        self.fixes.lock().ok()?.entry(finding).or_insert_with(prove).clone()
    }

    /// A line of text for each verdict of the sites that this line holds or leads to.
    pub fn verdicts_at(&self, file: &Path, line: u32) -> Vec<String> {
        let (name, mut targets) = (paths::shown(file), BTreeMap::<_, Vec<String>>::new());
        for (target, kernel) in self.inputs.iter().flat_map(InputReport::verdicts) {
            for site in kernel
                .sites
                .iter()
                .filter(|site| site.source.iter().any(|it| it.line == line && *it.file == name))
            {
                let known = targets
                    .entry((
                        site.verdict,
                        report::name_of(site.kind),
                        template_name(&kernel.symbol),
                        &site.reason,
                    ))
                    .or_default();
                known.extend(Some(target_name(target)).filter(|it| !known.contains(it)));
            }
        }
        let lines = targets.into_iter().map(|((verdict, kind, kernel, reason), targets)| {
            format!("{verdict}: this {kind} in {kernel}, on {}: {reason}", targets.join(", "))
        });
        lines.collect()
    }
}

fn range(place: &SourceLine, texts: &mut Texts) -> Range {
    let (start, end) = texts.columns(place).unwrap_or((1, 1));
    let at = |column: usize| Position::new(place.line.saturating_sub(1), column as u32 - 1);
    Range::new(at(start), at(end))
}

fn mark(fault: &Fault, inputs: &[InputReport], names: &KernelNames, texts: &mut Texts) -> Mark {
    let (input, lead) = (fault.input(), fault.lead());
    let place = lead.place().cloned().unwrap_or(SourceLine { file: input.unit.name().into(), line: 1 });
    let related = report::related_places(fault).into_iter().map(|related| DiagnosticRelatedInformation {
        location: Location::new(uri_of(Path::new(&*related.place.file)), range(&related.place, texts)),
        message: related.message,
    });
    let diagnostic = Diagnostic {
        related_information: Some(related.collect()),
        range: range(&place, texts),
        severity: Some(if fault.severity() == Severity::Error {
            DiagnosticSeverity::ERROR
        } else {
            DiagnosticSeverity::WARNING
        }),
        code: Some(NumberOrString::String(lead.finding.rule.to_string())),
        source: Some("warplock".to_owned()),
        message: format!("{}\nhelp: {}", report::headline(fault, names), lead.finding.help),
        ..Diagnostic::default()
    };
    let position = inputs.element_offset(input).zip(input.findings.element_offset(lead));
    Mark {
        file: paths::resolve(Path::new(&*place.file)),
        diagnostic,
        finding: position.map(|it| (lead.finding.rule, it)),
    }
}

/// On the line of the compiler's first error, if that is in `file`.
fn unchecked(file: &Path, problem: &str, texts: &mut Texts) -> Mark {
    static ERROR: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?m)^(.+?)(?:\((\d+)\)|:(\d+):\d+): (?:fatal )?error").expect("valid"));
    let error = ERROR
        .captures(problem)
        .map(|found| found.extract())
        .filter(|(_, [name, _])| paths::resolve(Path::new(name)) == file);
    let line = error.and_then(|(_, [_, line])| line.parse().ok()).unwrap_or(1);
    let diagnostic = Diagnostic {
        range: range(&SourceLine { file: paths::shown(file).into(), line }, texts),
        severity: Some(DiagnosticSeverity::WARNING),
        source: Some("warplock".to_owned()),
        message: format!("not checked for deadlocks: {problem}"),
        ..Diagnostic::default()
    };
    Mark { file: file.to_owned(), diagnostic, finding: None }
}
