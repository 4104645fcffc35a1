//! `warplock explain`.

use std::path::{Path, PathBuf};

use clap::Args;
use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};

use super::output::{self, Output};
use super::{Outcome, Status, ToolkitOptions, print, progress, tell};
use crate::analysis::Flow;
use crate::cfg::Program;
use crate::check::{Checker, Configs, InputReport, InputStatus, KernelNames, Memo, Project, Unit};
use crate::explain::{Account, Explainer, Graph, Topic, topics};
use crate::fix::Fixer;
use crate::input::{Builder, Input, KernelFilter, demangle, paths};
use crate::ir::{FunctionKind, Target};
use crate::launch::{LaunchOptions, Shape, StatedLaunch};
use crate::report::explain::{dot, html, terminal};
use crate::report::listed;
use crate::rules::{Rule, Safety};
use crate::sim::BranchOrder;
use crate::suggest;
use crate::toolkit::{Cache, Flags, Toolkit};

#[derive(Args)]
pub struct Arguments {
    /// A rule, or a file with a kernel [default: list the rules]
    #[arg(value_name = "RULE|PATH")]
    subject: Option<PathBuf>,
    /// One target, or two to compare, such as sm_90,sm_89 [default: as for check]
    #[arg(long, value_name = "TARGET", value_delimiter = ',')]
    arch: Vec<Target>,
    /// The kernel; * and ? are wildcards
    #[arg(long, value_name = "NAME")]
    kernel: Vec<String>,
    /// Print only the control-flow graph of each kernel, for Graphviz
    #[arg(long, conflicts_with = "html")]
    dot: bool,
    /// Write a page on which to step through the run, instead of printing the account
    #[arg(long, value_name = "FILE", requires = "subject")]
    html: Option<PathBuf>,
    /// The folder with compile_commands.json [default: looked for in the usual places]
    #[arg(short = 'p', long, value_name = "BUILD_DIR")]
    build_dir: Option<PathBuf>,
    /// Neither read nor write the result cache
    #[arg(long)]
    no_cache: bool,
    /// Passed on to nvcc, such as -I, -D or -G
    #[arg(last = true, value_name = "NVCC_FLAGS")]
    flags: Vec<String>,
    #[command(flatten, next_help_heading = "Launch [default: found by a search]")]
    launch: LaunchOptions,
    /// Which side of a divergent branch runs first
    #[arg(long, value_enum, value_name = "SIDE")]
    branch_order: Option<BranchOrder>,
}

/// With more, the account is too long to read, and the others are only named.
const MAX_KERNELS: usize = 4;

pub fn execute(arguments: &Arguments, toolkit: &ToolkitOptions) -> Outcome {
    let Some(path) = &arguments.subject else {
        let rows = Rule::ALL.map(|rule| format!("{:<23}{}\n", rule.to_string(), rule.summary()));
        return print(&rows.concat()).map(|()| Status::Clean);
    };
    if let Some(rule) = rule_named(path)? {
        if arguments.html.is_some() {
            return Err("--html needs a file with a kernel, not a rule".into());
        }
        return print(&rule.page()).map(|()| Status::Clean);
    }
    let claim = |page| Output::claim(page, output::Kind::Page, [path.as_path()]);
    let page = arguments.html.as_deref().map(claim).transpose()?;
    let (unit, toolkit) = arguments.unit(path, toolkit)?;
    let kernels = &KernelFilter(arguments.kernel.clone());
    let builder = Builder::new(toolkit.as_ref(), &unit.flags, kernels);
    let outcome =
        if arguments.dot { print_graphs(builder, path) } else { arguments.explain(builder, &unit, page) };
    outcome.map_err(|error| format!("{}: {error}", unit.name()).into())
}

/// A file wins over a rule of the same name, and whatever looks like a path is taken for one.
fn rule_named(subject: &Path) -> Outcome<Option<Rule>> {
    let name = subject.to_string_lossy().trim().to_lowercase().replace('_', "-");
    match Rule::deserialize(StrDeserializer::<Error>::new(&name)) {
        Ok(rule) => Ok((!subject.is_file()).then_some(rule)),
        Err(_) if subject.exists() || name.contains(['.', '/', '\\']) => Ok(None),
        Err(error) => Err(format!("no such rule or file: {}", suggest::improve(&error.to_string())).into()),
    }
}

impl Arguments {
    fn explain(&self, builder: Builder, unit: &Unit, page: Option<Output>) -> Outcome {
        if self.arch.len() > 2 {
            return Err("name one target, or two to compare".into());
        }
        let (input, Builder { toolkit, kernels, .. }) = (Input::open(&unit.path)?, builder);
        let memo = Cache::open().filter(|_| !self.no_cache).map(|cache| Memo::new(cache, toolkit));
        let progress = progress::bar();
        let checker = Checker::new(toolkit, kernels, memo, &progress);
        let mut report = checker.check(vec![unit.clone()]).remove(0);
        progress.finish_and_clear();
        if report.status == InputStatus::Failed {
            return Err(report.problems.join("\n").into());
        }
        super::check::tell_messages(&report);
        let mut status =
            if report.status == InputStatus::Analyzed { Status::Clean } else { Status::Incomplete };
        let topics = topics(&report, &self.arch);
        add_fixes(&mut report, &topics[..topics.len().min(MAX_KERNELS)], &checker);
        let explainer = Explainer::new(input, &report, toolkit, self.branch_order);
        let names = KernelNames::among(std::slice::from_ref(&report));
        let (mut accounts, mut rest) = (Vec::new(), topics.iter());
        // Functions that cannot be run do not count, within reason.
        for topic in rest.by_ref().take(3 * MAX_KERNELS) {
            let name = names.short(&topic.kernel);
            match explainer.account(topic, &name) {
                Ok(account) => accounts.push(account),
                Err(_) if explainer.is_device_function(topic) => {
                    tell(&format!(
                        "note: no kernel calls {name}, so it cannot be run; `check` reports on it"
                    ));
                }
                Err(why) => {
                    tell(&format!("error: {}: cannot explain {name}: {why}", unit.name()));
                    status = Status::Incomplete;
                }
            }
            if accounts.len() == MAX_KERNELS {
                break;
            }
        }
        if accounts.is_empty() {
            return Err(if topics.is_empty() {
                "it has no such kernel"
            } else {
                "no kernel of it could be run"
            }
            .into());
        }
        show(&unit.name(), &accounts, page)?;
        if rest.len() > 0 {
            let names = listed(rest.map(|topic| demangle(&topic.kernel)), 8);
            tell(&format!("note: name a kernel with --kernel to have it explained too: {names}"));
        }
        Ok(status)
    }

    /// The file with the flags that its project builds it with.
    fn unit(&self, path: &Path, toolkit: &ToolkitOptions) -> Outcome<(Unit, Option<Toolkit>)> {
        if path.is_dir() {
            return Err(
                format!("{} is a folder; name one file, as `check` reports it", path.display()).into()
            );
        }
        let mut flags = Flags::parse(&self.flags, Path::new(""))?;
        flags.aim_at(&self.arch);
        let mut project =
            Project::around(path, self.build_dir.as_deref(), Configs::new(None), flags.clone())?;
        let selection = project.select(&[path.to_owned()], false)?;
        if let Some(problem) = selection.refused.iter().flat_map(|input| &input.problems).next() {
            return Err(format!("{}: {problem}", path.display()).into());
        }
        // A file that the project excludes from checks can still be explained.
        let mut unit = selection.units.into_iter().next().unwrap_or(Unit { flags, ..Unit::bare(path) });
        if self.launch != LaunchOptions::default() {
            let LaunchOptions { grid, block, .. } = self.launch;
            Shape { grid: grid.unwrap_or_default(), block: block.unwrap_or_default(), ..Shape::default() }
                .validate()?;
            unit.launches.insert(0, StatedLaunch { kernel: "*".to_owned(), options: self.launch.clone() });
        }
        Ok((unit, toolkit.find_or(project.compiler())?))
    }
}

/// Not where each rebuild would take minutes.
fn add_fixes(report: &mut InputReport, topics: &[Topic], checker: &Checker) {
    let is_quick = !paths::hold_a_library(&report.dependencies);
    let is_told = |_, position: usize| {
        is_quick && topics.iter().any(|topic| topic.kernel == report.findings[position].finding.kernel)
    };
    for ((_, position), fix) in
        Fixer::new(checker, Safety::Unsafe, std::slice::from_ref(report), Configs::new(None)).offers(is_told)
    {
        report.findings[position].fix = Some(fix);
    }
}

fn show(input: &str, accounts: &[Account], page: Option<Output>) -> Outcome<()> {
    let Some(page) = page else {
        return print(&terminal::render(accounts, super::has_colour(), super::width()));
    };
    page.write(html::render(input, accounts).as_bytes())?;
    tell(&format!("Wrote {}; open it in a browser.", page.path().display()));
    Ok(())
}

fn print_graphs(builder: Builder, path: &Path) -> Outcome {
    let input = Input::open(path)?;
    let plan = input.plan(&builder.flags.targets(builder.toolkit)?, builder.toolkit)?;
    let (mut images, mut graphs, mut problems) = (Vec::new(), Vec::new(), plan.problems);
    for recipe in &plan.recipes {
        images.extend(builder.build(&input, recipe)?);
    }
    for module in images.iter().map(|image| &image.module) {
        let program = Program::new(module);
        let has_kernels = module.functions.iter().any(|function| function.kind == FunctionKind::Kernel);
        let roots = module.functions.iter().enumerate().filter(|(_, function)| {
            builder.kernels.selects(&function.name) && (function.kind == FunctionKind::Kernel || !has_kernels)
        });
        for (position, function) in roots {
            let name = demangle(&function.name);
            match Flow::new(&program, position) {
                Ok(flow) => {
                    let title = module.target.map_or(name.clone(), |target| format!("{name}, {target}"));
                    graphs.push((title, Graph::new(&flow.cfg, &[])));
                    problems.extend(flow.cfg.problems.into_iter().chain(function.problems.clone()));
                }
                Err(why) => problems.push(format!("{name} was not drawn: {why}")),
            }
        }
    }
    problems.iter().for_each(|problem| tell(&format!("error: {}: {problem}", path.display())));
    if graphs.is_empty() {
        return Err("it has no such kernel".into());
    }
    print(&dot::render(graphs))?;
    Ok(if problems.is_empty() { Status::Clean } else { Status::Incomplete })
}
