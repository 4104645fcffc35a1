//! One kernel: proves what can be proved, applies the rules, searches for the rest, and gives each site its verdict.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::{
    Brief, Effect, Finding, KernelVerdict, Label, Review, Rule, Severity, SiteVerdict, Verdict, calls,
    running,
};
use crate::analysis::{Declared, Flow, Geometry, Kernel, Proofs, Site, SiteKind, Standing};
use crate::cfg::{BlockId, Point, Program};
use crate::ir::{FunctionKind, Op};
use crate::launch::LaunchOptions;
use crate::search::{Depth, Subject};

/// Declared launches for which the rules are applied, each for itself.
const MAX_GEOMETRIES: usize = 4;
/// What the rules may spend on one function of a large library. Proofs have the whole budget even there.
const QUICK_STEPS: usize = 2_000_000;
const OVER_BUDGET: &str =
    "its analysis ran out of its budget; split the kernel, or check it with fewer calls inlined";

pub(super) fn review(program: &Program, flow: &Flow, brief: Brief) -> Review {
    let (root, unstated) = (flow.root(), LaunchOptions::default());
    let stated = (brief.launch_of)(&root.name).unwrap_or(&unstated);
    let known = Geometry {
        grid: stated.grid.map(|it| it.0),
        block: stated.block.map(|it| it.0),
        shared_bytes: stated.shared,
    };
    let declared = Declared::new(&root.attributes, known);
    let proofs = Proofs::new(flow, &declared);
    let is_proof_whole = !flow.budget.is_spent();

    let depth = if *stated == unstated { brief.depth } else { Depth::Full };
    if depth == Depth::Quick {
        flow.budget.limit(QUICK_STEPS);
    }
    let kernel = Kernel::new(flow, &proofs, declared.geometries[0]);
    let (sites, mut findings) = (kernel.sites(), apply_rules(&kernel));
    for &geometry in declared.geometries.iter().take(MAX_GEOMETRIES).skip(1) {
        findings.extend(apply_rules(&Kernel::new(flow, &proofs, geometry)));
    }
    // Findings from an analysis that was cut short may rest on what it left out.
    let is_whole = is_proof_whole
        && (!flow.budget.is_spent() || sites.iter().all(|site| matches!(site.standing, Standing::Proved(_))));
    if flow.budget.is_spent() {
        findings.clear();
    }
    findings.extend(for_other_launches(flow, &declared));

    let subject = Subject { module: program.module, kernel: root, stated, read_file: brief.read_file };
    let runs = running::run(subject, &kernel, &declared, &sites, depth, &mut findings);
    keep_gravest(&mut findings);

    let mut verdicts = site_verdicts(flow, &sites, &runs.doubts, &findings);
    let has_called_sites = root.kind == FunctionKind::Device && !sites.is_empty()
        || sites.iter().any(|site| flow.cfg.calls(site.point.block).next().is_some());
    let mut problems = flow.cfg.problems.clone();
    for call in calls::unfollowed(program, flow, has_called_sites) {
        verdicts.push(site_verdict(flow, SiteKind::Call, call.point, Verdict::Unknown, &call.reason));
        problems.extend(call.is_problem.then_some(call.reason));
    }
    verdicts.extend(unread(flow, is_whole));

    let is_checked = verdicts.iter().any(|site| site.verdict == Verdict::Checked);
    let mut assumptions = kernel.assumptions();
    assumptions.extend(runs.assumptions.into_iter().filter(|_| is_checked));
    let verdict = KernelVerdict {
        symbol: root.name.clone(),
        sites: verdicts,
        assumptions,
        launches: runs
            .launches
            .iter()
            .filter(|_| is_checked)
            .map(|launch| launch.to_options().join(" "))
            .collect(),
    };
    Review { kernels: vec![verdict], findings, problems }
}

fn apply_rules(kernel: &Kernel) -> Vec<Finding> {
    let drafts = |rule: Rule| {
        (rule.definition().check)(kernel).into_iter().map(move |draft| draft.finish(rule, kernel.flow))
    };
    Rule::ALL.into_iter().take_while(|_| !kernel.flow.budget.is_spent()).flat_map(drafts).collect()
}

/// Notes of the faults that the kernel would have if its file did not say how it is launched.
fn for_other_launches(flow: &Flow, declared: &Declared) -> Vec<Finding> {
    let attributes = &flow.root().attributes;
    if attributes.host_launches.is_empty() || attributes.jit_arguments.is_some() || declared.source.is_none()
    {
        return Vec::new();
    }
    let open = Declared { geometries: vec![Geometry::required(attributes)], source: None };
    let mut findings = apply_rules(&Kernel::new(flow, &Proofs::new(flow, &open), open.geometries[0]));
    findings.retain(|finding| finding.severity > Severity::Note && !flow.budget.is_spent());
    for finding in &mut findings {
        finding.severity = Severity::Note;
        finding.message += " (but not as the kernel is launched here)";
    }
    findings
}

fn keep_gravest(findings: &mut Vec<Finding>) {
    findings.sort_by_key(|finding| (Reverse(finding.severity), finding.effect != Effect::Hang));
    let mut places = BTreeSet::new();
    findings.retain(|finding| {
        let place = &finding.labels[0];
        places.insert((finding.rule, place.function.clone(), place.address, place.source.clone()))
    });
}

fn site_verdict(
    flow: &Flow,
    kind: SiteKind,
    point: Point,
    verdict: Verdict,
    reason: impl ToString,
) -> SiteVerdict {
    let instruction = flow.cfg.instruction(point);
    let (text_line, source) = (instruction.text_line, flow.cfg.source(point));
    SiteVerdict { text_line, source, ..SiteVerdict::at(instruction.address, kind, verdict, reason) }
}

/// `doubts` has an entry for each site that is not proved.
fn site_verdicts(
    flow: &Flow,
    sites: &[Site],
    doubts: &[Option<String>],
    findings: &[Finding],
) -> Vec<SiteVerdict> {
    let hangs: Vec<_> = findings.iter().filter(|finding| finding.is_hang()).collect();
    let mut by_address = BTreeMap::<_, Vec<usize>>::new();
    for (position, finding) in hangs.iter().enumerate() {
        finding.labels.iter().for_each(|label| by_address.entry(label.address).or_default().push(position));
    }
    let reason = |finding: &Finding| format!("{}: {}", finding.rule, finding.message);
    let (mut doubts, mut is_placed) = (doubts.iter(), vec![false; hangs.len()]);
    let mut verdicts = Vec::new();
    for site in sites {
        let (verdict, why) = match &site.standing {
            Standing::Proved(argument) => (Verdict::Proved, argument.to_string()),
            Standing::Pipelined | Standing::Suspect(_) => match doubts
                .next()
                .expect("each open site was run for")
            {
                Some(doubt) => (Verdict::Unknown, doubt.clone()),
                None => (Verdict::Checked, "threads got through in the launches that were tried".to_owned()),
            },
        };
        let mut own = site_verdict(flow, site.kind, site.point, verdict, why);
        let spin = site.suspicion().and_then(|suspicion| suspicion.spin.as_ref());
        let points =
            || spin.into_iter().flat_map(|spin| spin.reads.iter().chain(&spin.retries)).chain([&site.point]);
        let is_here = |label: &Label| {
            points().any(|&point| {
                flow.cfg.instruction(point).address == label.address && flow.cfg.source(point) == label.source
            })
        };
        // A sync that a finding merely mentions is not the one at fault.
        let at_fault = |finding: &Finding| {
            finding.labels.iter().take(if spin.is_some() { usize::MAX } else { 1 }).any(is_here)
        };
        let near =
            points().filter_map(|&point| by_address.get(&flow.cfg.instruction(point).address)).flatten();
        if let Some(position) = near.copied().filter(|&position| at_fault(hangs[position])).min() {
            (own.verdict, own.reason, is_placed[position]) = (Verdict::Faulty, reason(hangs[position]), true);
        }
        verdicts.push(own);
    }
    if !is_placed.contains(&true) {
        verdicts.extend(hangs.iter().map(|finding| {
            let Label { address, text_line, source, .. } = finding.labels[0].clone();
            SiteVerdict {
                text_line,
                source,
                ..SiteVerdict::at(address, SiteKind::Poll, Verdict::Faulty, reason(finding))
            }
        }));
    }
    // The token stack gives one instruction a copy for each way to it.
    verdicts.sort_by(|a, b| (a.address, &a.source, a.verdict).cmp(&(b.address, &b.source, b.verdict)));
    verdicts.dedup_by(|later, first| (later.address, &later.source) == (first.address, &first.source));
    verdicts
}

/// A site for whatever part of the kernel was not understood.
fn unread(flow: &Flow, is_whole: bool) -> Option<SiteVerdict> {
    let cfg = &flow.cfg;
    let live = || cfg.blocks().filter(|&block| flow.is_live(block));
    let mut points = live().flat_map(|block| {
        cfg[block].instructions.clone().map(move |instruction| Point { block, instruction })
    });
    let unknown = points.find_map(|point| match &cfg.instruction(point).op {
        Op::Unknown { mnemonic, .. } => {
            Some((point, format!("the instruction {mnemonic} is not understood")))
        }
        _ => None,
    });
    let problem =
        cfg.problems.first().or_else(|| live().find_map(|block| cfg[block].function.problems.first()));
    let general = problem.cloned().or((!is_whole).then(|| OVER_BUDGET.to_owned()));
    let (point, reason) = unknown.or(general.map(|reason| (cfg.last(BlockId::ENTRY), reason)))?;
    Some(site_verdict(flow, SiteKind::Code, point, Verdict::Unknown, reason))
}
