//! `warplock check`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};

use super::fix::{self, Done};
use super::output::{self, Output};
use super::{Outcome, Status, ToolkitOptions, affected, confirm, git, print, progress, tell};
use crate::check::config::Required;
use crate::check::suppress::Coverage;
use crate::check::{Baseline, Checker, Configs, InputReport, InputStatus, Memo, Project, Selection, Shard};
use crate::input::{self, KernelFilter, Reader, paths};
use crate::ir::Target;
use crate::report::{self, Format, Style, counted};
use crate::rules::{Severity, Verdict};
use crate::toolkit::{Cache, Flags};

#[derive(Args)]
pub struct Arguments {
    /// Files and folders to check [default: what the compile database builds, or else .]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Targets, such as sm_80,sm_90 or compute_60:sm_90 [default: sm_90, and one with pre-Volta scheduling]
    #[arg(long, value_name = "TARGET", value_delimiter = ',')]
    arch: Vec<Target>,
    /// Check only kernels with this name; * and ? are wildcards
    #[arg(long, value_name = "NAME")]
    kernel: Vec<String>,
    /// How to report
    #[arg(long, value_enum, default_value = "human")]
    format: Format,
    /// The least severity that gives exit status 1
    #[arg(long, value_enum, value_name = "SEVERITY", default_value = "warning")]
    fail_on: FailOn,
    /// Give exit status 1 for any kernel with a lesser verdict
    #[arg(long, value_enum, value_name = "VERDICT")]
    require: Option<Required>,
    /// Show notes too: code that is sound here, but only just
    #[arg(long)]
    notes: bool,
    /// The folder with compile_commands.json [default: looked for in the usual places]
    #[arg(short = 'p', long, value_name = "BUILD_DIR", help_heading = "Project")]
    build_dir: Option<PathBuf>,
    /// The configuration [default: the nearest warplock.toml]
    #[arg(long, value_name = "FILE", help_heading = "Project")]
    config: Option<PathBuf>,
    /// Report only findings that are not in this baseline
    #[arg(long, value_name = "FILE", help_heading = "Project")]
    baseline: Option<PathBuf>,
    /// Accept the present findings, by writing them to a baseline; what it holds for other files stays
    #[arg(long, value_name = "FILE", help_heading = "Project", conflicts_with_all = ["baseline", "changed_since", "shard", "kernel"])]
    write_baseline: Option<PathBuf>,
    /// Check only what the changes since this git revision can affect
    #[arg(long, value_name = "REV", help_heading = "Project")]
    changed_since: Option<String>,
    /// Check only the I-th of N parts, counted from 1
    #[arg(long, value_name = "I/N", help_heading = "Project")]
    shard: Option<Shard>,
    /// Of the files named, leave out those that are not CUDA and not built as such, as a hook needs
    #[arg(long, help_heading = "Project")]
    only_cuda: bool,
    /// Neither read nor write cached results
    #[arg(long, help_heading = "Project")]
    no_cache: bool,
    /// Have nvdisasm read all machine code, in the place of warplock's own decoder; implies --no-cache
    #[arg(long, help_heading = "Project")]
    no_filter: bool,
    #[command(flatten)]
    confirmation: confirm::Options,
    #[command(flatten)]
    fixes: fix::Options,
    /// Passed on to nvcc, such as -I, -D or -G
    #[arg(last = true, value_name = "NVCC_FLAGS", help_heading = "Arguments")]
    flags: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum FailOn {
    Note,
    Warning,
    Error,
    Never,
}

impl FailOn {
    fn is_reached_by(self, severity: Severity) -> bool {
        match self {
            FailOn::Note => true,
            FailOn::Warning => severity >= Severity::Warning,
            FailOn::Error => severity >= Severity::Error,
            FailOn::Never => false,
        }
    }
}

impl Arguments {
    /// The path from which the project is looked for.
    fn anchor(&self) -> &Path {
        let code = self.paths.iter().find(|path| self.only_cuda && input::is_code(path));
        code.or(self.paths.first()).map_or(Path::new("."), PathBuf::as_path)
    }
}

pub fn execute(arguments: &Arguments, toolkit: &ToolkitOptions) -> Outcome {
    let mut flags = Flags::parse(&arguments.flags, Path::new(""))?;
    flags.aim_at(&arguments.arch);
    let configs = Configs::new(arguments.config.clone());
    let mut project = Project::around(arguments.anchor(), arguments.build_dir.as_deref(), configs, flags)?;
    let root = project.root.clone();
    let baseline = match arguments.write_baseline {
        None => project.baseline(arguments.baseline.as_deref())?,
        Some(_) => None,
    };
    let claim =
        |path| Output::claim(path, output::Kind::Baseline, arguments.paths.iter().map(PathBuf::as_path));
    let new_baseline = arguments.write_baseline.as_deref().map(claim).transpose()?;
    let toolkit = toolkit.find_or(project.compiler())?;

    let memo = Cache::open()
        .filter(|_| !arguments.no_cache && !arguments.no_filter)
        .map(|cache| Memo::new(cache, toolkit.as_ref()));
    let (kernels, progress) = (KernelFilter(arguments.kernel.clone()), progress::bar());
    let reader = if arguments.no_filter { Reader::Nvdisasm } else { Reader::Decoder };
    let checker = Checker::new(toolkit.as_ref(), &kernels, memo, &progress).read_by(reader);
    let mut selection = select(arguments, &mut project, &root, &checker)?;
    for unit in &mut selection.units {
        unit.launches.splice(..0, arguments.confirmation.launches.clone());
    }
    let mut inputs: Vec<_> =
        checker.check(selection.units.clone()).into_iter().chain(selection.refused).collect();
    progress.finish_and_clear();
    inputs.iter().for_each(tell_messages);
    set_aside_accepted(&mut inputs, arguments, &mut project, &root, baseline.as_ref(), new_baseline)?;
    let fixed = match arguments.fixes.apply(&mut inputs, &checker, &project.configs, arguments.format)? {
        Done::Nothing => Vec::new(),
        Done::PrintedDiff => return status(&inputs, arguments),
        Done::Wrote(fixed) => {
            inputs.splice(..selection.units.len(), checker.rereading().check(selection.units));
            project.adjust(&mut inputs, Coverage::SomeKernels)?;
            baseline.iter().for_each(|baseline| _ = baseline.apply(&mut inputs));
            fixed
        }
    };
    fixed
        .iter()
        .filter(|_| arguments.format != Format::Human)
        .for_each(|it| tell(&format!("fixed: {}", report::describe_fixed(it))));
    arguments.fixes.tell_of_the_rest(&inputs);
    let confirmed = arguments.confirmation.apply(&mut inputs, toolkit.as_ref());
    project.lead_with_own_lines(&mut inputs)?;
    let mut met = Status::Clean;
    let mut strictest = None;
    for input in &inputs {
        let required = arguments.require.or(project.configs.of(&input.unit.path)?.require).map(Verdict::from);
        let short = input
            .verdicts()
            .filter(|(_, kernel)| Some(kernel.verdict()) < required)
            .map(|(_, kernel)| &kernel.symbol);
        if let (Some(required), count @ 1..) = (required, short.collect::<BTreeSet<_>>().len()) {
            tell(&format!(
                "error: {}: {} not {required}, which is required",
                input.unit.name(),
                counted(count, "kernel")
            ));
            met = Status::Findings;
        }
        strictest = strictest.max(required);
    }
    print(&report::render(
        &inputs,
        arguments.format,
        Style { required: strictest, fixed: &fixed, ..style(arguments, &root) },
    ))?;
    Ok(status(&inputs, arguments)?.max(confirmed).max(met))
}

fn select(
    arguments: &Arguments,
    project: &mut Project,
    root: &Path,
    checker: &Checker,
) -> Outcome<Selection> {
    let mut given = arguments.paths.clone();
    if given.is_empty() {
        given = project.built_files(arguments.build_dir.is_none().then_some(Path::new(".")));
    }
    if given.is_empty() {
        given.push(".".into());
    }
    let mut selection = project.select(&given, arguments.only_cuda)?;
    if arguments.paths.is_empty() {
        project.add_unbuilt(&mut selection)?;
    }
    if selection.units.is_empty() && selection.refused.is_empty() && given.iter().all(|path| path.is_dir()) {
        return Err(format!(
            "found no CUDA code in {}",
            report::listed(given.iter().map(|path| path.display()), 3)
        )
        .into());
    }
    if given.iter().any(|path| !path.is_dir()) {
        project.add_includers(&mut selection, checker)?;
    }
    if let Some(revision) = &arguments.changed_since {
        let configured = project.configs.of(arguments.anchor())?;
        let settings = [&arguments.config, &arguments.baseline, &configured.baseline];
        let settings: Vec<_> = settings.into_iter().flatten().cloned().collect();
        let changes = git::changes_since(revision, root)?;
        affected::keep_affected(&mut selection, &changes, &settings, project.database.as_ref(), checker);
    }
    if let Some(shard) = arguments.shard {
        selection.keep_shard(shard, checker);
    }
    Ok(selection)
}

/// Applies comments, rule levels and the baseline, which is the one just written if one is asked for.
fn set_aside_accepted(
    inputs: &mut [InputReport],
    arguments: &Arguments,
    project: &mut Project,
    root: &Path,
    baseline: Option<&Baseline>,
    new_baseline: Option<Output>,
) -> Outcome<()> {
    for remark in project.adjust(inputs, coverage(arguments, root))? {
        tell(&format!("warning: {remark}"));
    }

    let written = new_baseline
        .map(|output| write_baseline(inputs, &output, root, coverage(arguments, root)))
        .transpose()?
        .flatten();
    for remark in written.iter().chain(baseline).flat_map(|baseline| baseline.apply(inputs)) {
        tell(&format!("warning: {remark}"));
    }
    Ok(())
}

fn coverage(arguments: &Arguments, root: &Path) -> Coverage {
    let is_root = |path: &Path| paths::resolve(path) == root;
    let names_root = arguments.paths.iter().any(|path| is_root(path))
        || arguments.paths.is_empty() && is_root(Path::new("."));
    if !arguments.kernel.is_empty() {
        Coverage::SomeKernels
    } else if names_root && arguments.changed_since.is_none() && arguments.shard.is_none() {
        Coverage::WholeProject
    } else {
        Coverage::WholeFiles
    }
}

/// Leaves the file alone if an input failed, so that a broken build accepts nothing.
fn write_baseline(
    inputs: &[InputReport],
    output: &Output,
    root: &Path,
    coverage: Coverage,
) -> Outcome<Option<Baseline>> {
    let path = output.path();
    if inputs.iter().any(|input| input.status == InputStatus::Failed) {
        tell(&format!("error: {} was not written, since not every input could be checked", path.display()));
        return Ok(None);
    }
    let mut baseline = if output.is_taken() { Baseline::read(path, root)? } else { Baseline::empty(root) };
    // A baseline outside the root may have been written from another one.
    baseline.update(inputs, coverage == Coverage::WholeProject && paths::resolve(path).starts_with(root));
    output.write(baseline.to_json().as_bytes())?;
    tell(&format!("Wrote {} to {}", counted(baseline.size(), "finding"), path.display()));
    Ok(Some(baseline))
}

pub(super) fn tell_messages(input: &InputReport) {
    let problems = input.problems.iter().map(|problem| ("error", problem));
    for (level, message) in problems.chain(input.notes.iter().map(|note| ("note", note))) {
        tell(&format!("{level}: {}: {message}", input.unit.name()));
    }
}

fn style<'a>(arguments: &Arguments, root: &'a Path) -> Style<'a> {
    let shows_notes = arguments.notes || arguments.fail_on == FailOn::Note;
    Style {
        color: super::has_colour(),
        width: super::width(),
        shown_from: if shows_notes { Severity::Note } else { Severity::Warning },
        required: None,
        fixed: &[],
        root,
        shard: arguments.shard.map(|shard| (shard.index, shard.count)),
    }
}

/// A name that selects nothing is an error, unless its kernel may be in a part that was left out.
fn report_unmatched(inputs: &[InputReport], arguments: &Arguments) -> Outcome<()> {
    let checked = inputs.iter().flat_map(|input| input.checked.values().flat_map(|kernels| kernels.keys()));
    let filter = KernelFilter(arguments.kernel.clone());
    let unmatched = filter.unmatched(&checked.map(|name| &**name).collect::<Vec<_>>());
    let message = format!("no kernel matches --kernel {}", unmatched.join(" or "));
    match (&unmatched[..], arguments.changed_since.is_some() || arguments.shard.is_some()) {
        ([], _) => {}
        (_, true) => tell(&format!("note: {message} in this part")),
        (_, false) => return Err(message.into()),
    }
    Ok(())
}

fn status(inputs: &[InputReport], arguments: &Arguments) -> Outcome {
    let mut findings = inputs.iter().flat_map(|input| &input.findings);
    report_unmatched(inputs, arguments)?;
    if inputs.iter().any(|input| input.status != InputStatus::Analyzed) {
        Ok(Status::Incomplete)
    } else if findings.any(|found| arguments.fail_on.is_reached_by(found.finding.severity)) {
        Ok(Status::Findings)
    } else {
        Ok(Status::Clean)
    }
}
