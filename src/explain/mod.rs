//! The account of a kernel that `warplock explain` gives.
//!
//! A `side` joins the `waits` that the analysis found with a simulated run: `outcomes` judges its steps,
//! `narrate` tells them, `replay` folds them into frames, and `chain` says who is left waiting for whom.
//! For a pipeline, `staged` takes the run of its verdict and `pipeline` draws that.

mod account;
mod board;
mod chain;
mod choose;
mod compare;
mod gloss;
mod graph;
mod listing;
mod names;
mod narrate;
mod outcomes;
mod pipeline;
mod replay;
mod retell;
mod side;
mod staged;
mod waits;

use std::borrow::Cow;
use std::sync::Arc;

use crate::analysis::{Declared, Flow, Geometry, Kernel, Proofs, Refusal};
use crate::cfg::Program;
use crate::check::{InputReport, InputStatus, Reported};
use crate::confirm::{Builds, Confirmer, Example, Subject, SubjectError, Untried};
use crate::input::{Builder, Input, KernelFilter, paths};
use crate::ir::Target;
use crate::launch::InvalidLaunch;
use crate::rules::{self, Effect, Finding, Label, Role, Rule, Safety, Severity};
use crate::sim::{self, BranchOrder, Ending, Run};
use crate::toolkit::Toolkit;
pub use account::*;
pub use choose::{Topic, topics};
use compare::Mechanism;
pub use graph::{EdgeKind, Graph};
use side::{Build, Showing};

/// The safe patterns that the rules' help points to.
pub const HEADER: &str = include_str!("warplock.cuh");

#[derive(Debug, thiserror::Error)]
pub enum ExplainError {
    /// It could not be built, or the search for a launch failed.
    #[error(transparent)]
    Unprepared(#[from] Untried),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Launch(#[from] InvalidLaunch),
    #[error("no launch was found for it")]
    NoLaunch,
}

pub struct Explainer<'a> {
    report: &'a InputReport,
    builds: Builds<'a>,
    confirmer: Confirmer<'a>,
    /// Overrides that of the launch which is found.
    order: Option<BranchOrder>,
}

impl<'a> Explainer<'a> {
    pub fn new(
        input: Input,
        report: &'a InputReport,
        toolkit: Option<&'a Toolkit>,
        order: Option<BranchOrder>,
    ) -> Explainer<'a> {
        let confirmer = Confirmer { toolkit, timeout: Default::default() };
        Explainer { report, builds: Builds::new(input, &report.unit, toolkit), confirmer, order }
    }

    /// Both sides run the launch that was found for the graver one.
    pub fn account(&self, Topic { kernel, targets }: &Topic, name: &str) -> Result<Account, ExplainError> {
        let mut order: Vec<usize> = (0..targets.len()).collect();
        order.sort_by_key(|&side| std::cmp::Reverse(choose::gravity(self.report, kernel, targets[side])));
        let (mut sides, mut showing) = (Vec::new(), None);
        for position in order {
            let (side, mechanisms) = self.side(kernel, targets[position], &mut showing)?;
            sides.push((
                position,
                (Side { repairs: self.repairs(kernel, targets[position]), ..side }, mechanisms),
            ));
        }
        sides.sort_by_key(|(position, _)| *position);
        if let Some((_, (side, _))) = sides.first_mut() {
            side.remarks.extend(choose::other_targets(self.report, kernel, targets));
        }
        let comparison = match &mut sides[..] {
            [(_, a), (_, b)] => Some(compare::compare([a, b])),
            _ => None,
        };
        Ok(Account {
            kernel: name.to_owned(),
            sides: sides.into_iter().map(|(_, (side, _))| side).collect(),
            comparison,
        })
    }

    fn repairs(&self, kernel: &str, target: Option<Target>) -> Vec<Repair> {
        let findings =
            self.report.findings.iter().filter(|it| *it.finding.kernel == *kernel && it.target == target);
        let mut repairs = Vec::new();
        for fix in findings.filter_map(|found| found.fix.as_ref()) {
            let options = if fix.safety == Safety::Safe {
                "--fix` makes this edit"
            } else {
                "--fix --unsafe-fixes` makes this guess"
            };
            for patch in &fix.patches {
                let ([before, after], file) = (patch.excerpts(), paths::shown(&patch.file));
                let repair =
                    Repair { file, before, after, text: format!("`check {options}. It was {}.", fix.proof) };
                repairs.extend((!repairs.contains(&repair)).then_some(repair));
            }
        }
        repairs
    }

    /// Whether it was checked by itself, as a function that no kernel calls is.
    pub fn is_device_function(&self, topic: &Topic) -> bool {
        let kernels = &KernelFilter(vec![topic.kernel.to_string()]);
        let builder = Builder::new(self.confirmer.toolkit, &self.report.unit.flags, kernels);
        let loaded = Subject::load(builder, &self.builds.input, topic.targets.first().copied().flatten());
        matches!(loaded, Err(SubjectError::Missing { .. }))
    }

    fn side(
        &self,
        name: &Arc<str>,
        target: Option<Target>,
        shared: &mut Option<Showing>,
    ) -> Result<(Side, Vec<Mechanism>), ExplainError> {
        let subject = self.builds.get(name, target)?;
        let mut module = Cow::Borrowed(subject.module());
        let root =
            module.functions.iter().position(|it| std::ptr::eq(it, subject.kernel())).unwrap_or_default();
        // The check took a stated block into account, and the reasons must agree with it.
        if let Some(block) = self.report.unit.launch_of(name).and_then(|launch| launch.block) {
            module.to_mut().functions[root].attributes.block_shape.get_or_insert(block.0);
        }
        let program = Program::new(&module);
        let flow = Flow::new(&program, root)?;
        let declared = Declared::new(&flow.root().attributes, Geometry::default());
        let proofs = Proofs::new(&flow, &declared);
        let kernel = Kernel::new(&flow, &proofs, declared.geometries[0]);
        let worst = self.report.checked.get(&target).and_then(|kernels| kernels.get(name)?.worst());
        let build = Build {
            input: &self.report.unit.path,
            subject: &subject,
            module: &module,
            kernel: &kernel,
            findings: choose::findings(self.report, name, target),
            is_partial: self.report.status != InputStatus::Analyzed,
            doubt: worst
                .filter(|site| site.verdict == rules::Verdict::Unknown)
                .map(|site| site.reason.as_str()),
        };
        let stated = self.report.unit.launch_of(name).cloned().unwrap_or_default();
        if let Some(mut side) = build.pipeline_side(&stated) {
            let unused = "A pipeline runs under the schedule of its verdict, so --branch-order was not used.";
            side.remarks.extend(self.order.map(|_| unused.to_owned()));
            return Ok((side, Vec::new()));
        }
        let same = shared.take().and_then(|showing| Some((build.run(&showing).ok()?, showing)));
        let (run, showing) = same.map_or_else(|| self.telling_run(&build, target), Ok)?;
        let retell = |found: &&Reported| Reported {
            finding: retell::retold(&found.finding, &run.ending, showing.launch.shape),
            ..(*found).clone()
        };
        let retold: Vec<_> = build.findings.iter().map(retell).collect();
        let side = Build { findings: retold.iter().collect(), ..build }.side(&showing, &run);
        let schedule = sim::Options { branch_order: self.order, ..showing.schedule };
        *shared = Some(Showing { schedule, ..showing });
        Ok(side)
    }

    /// The run that the gravest finding was made from. Else the first launch on offer in which somebody
    /// has to wait, or else the first. A finding's own run also stands in for one that fails to hang.
    fn telling_run<'b>(
        &self,
        build: &Build<'b, '_>,
        target: Option<Target>,
    ) -> Result<(Run<'b>, Showing), ExplainError> {
        let goal = build.faults().next().cloned().unwrap_or_else(|| goal(build.kernel, target));
        let scheduled = |schedule: sim::Options| sim::Options {
            branch_order: self.order.or(schedule.branch_order),
            ..schedule
        };
        let own_run = || {
            let (options, schedule) = goal.finding.shown_by.as_ref()?.parse()?;
            let showing = Showing {
                launch: options.complete().ok()?,
                schedule: scheduled(schedule),
                is_evidence: true,
            };
            let run = build.run(&showing).ok().filter(|run| matches!(run.ending, Ending::Hang(_)))?;
            Some((run, showing))
        };
        if let Some(origin) = goal.finding.shown_by.as_ref().filter(|it| it.is_origin).and_then(|_| own_run())
        {
            return Ok(origin);
        }
        let examples = self.confirmer.examples(&self.builds, &goal)?;
        if let Some(own) = examples.iter().all(|example| !example.is_evidence).then(own_run).flatten() {
            return Ok(own);
        }
        let mut first = None;
        for Example { launch, order, is_evidence } in examples {
            let schedule = scheduled(sim::Options { branch_order: order, ..sim::Options::default() });
            let showing = Showing { launch, schedule, is_evidence };
            let run = build.run(&showing)?;
            if build.has_losers(&run) {
                return Ok((run, showing));
            }
            first.get_or_insert((run, showing));
        }
        first.ok_or(ExplainError::NoLaunch)
    }
}

/// For a kernel with no fault: a note on its first wait, which the search for a launch heads for.
fn goal(kernel: &Kernel, target: Option<Target>) -> Reported {
    let (flow, cfg) = (kernel.flow, &kernel.flow.cfg);
    let point =
        kernel.waits.first().map_or(cfg.last(crate::cfg::BlockId::ENTRY), |wait| flow[wait.poll].point);
    let instruction = cfg.instruction(point);
    let label = Label {
        role: Role::Wait,
        message: String::new(),
        function: cfg[point.block].function.name.clone(),
        address: instruction.address,
        instruction: instruction.text.clone(),
        text_line: instruction.text_line,
        source: Vec::new(),
    };
    let finding = Finding {
        shown_by: None,
        rule: Rule::FragileLock,
        severity: Severity::Note,
        effect: Effect::Hang,
        kernel: flow.root().name.clone(),
        message: String::new(),
        help: String::new(),
        miscount: None,
        labels: vec![label],
    };
    Reported {
        fix: None,
        finding,
        target,
        is_in_assembly: false,
        identity: Default::default(),
        confirmation: None,
        reproducer: None,
    }
}
