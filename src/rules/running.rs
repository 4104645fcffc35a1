//! Runs a kernel for the sites that are not proved, and makes findings of the hangs that count.

use std::collections::BTreeSet;

use super::{Effect, Finding, Label, Role, Rule, Scene, ShownBy, divergent_barrier, pipeline_stall};
use crate::analysis::{Assumption, Declared, Flow, Kernel, Site, Spin, Standing, Suspicion};
use crate::cfg::Point;
use crate::ir::{FunctionKind, InstrIndex, Reconvergence};
use crate::launch::{Launch, LaunchOptions};
use crate::search::{self, Credence, Depth, Doubt, Hang, Subject, pipeline};
use crate::sim::{self, Place, Witness};

/// Of a kernel and all that it may call. Every run sets them up anew.
const MAX_INSTRUCTIONS: usize = 2_000_000;

#[derive(Default)]
pub(super) struct Runs {
    /// For each site that is not proved: why it is not checked either.
    pub doubts: Vec<Option<String>>,
    pub launches: Vec<Launch>,
    pub assumptions: BTreeSet<Assumption>,
}

pub(super) fn run(
    subject: Subject,
    kernel: &Kernel,
    declared: &Declared,
    sites: &[Site],
    depth: Depth,
    findings: &mut Vec<Finding>,
) -> Runs {
    // A program's own launch of a pipeline is mostly far too long, and the program is waiting.
    let is_real = subject.kernel.attributes.seen_arguments().next().is_some();
    if depth == Depth::Quick || is_real && pipeline::is_pipeline(&kernel.flow.cfg) {
        // Only a full search is trusted to tell a kernel's own hang from one of a launch that was made up.
        let mut found = findings.clone();
        let runs = run_to(subject, kernel, declared, sites, Depth::Quick, &mut found);
        if found.len() == findings.len() {
            *findings = found;
            return runs;
        }
    }
    run_to(subject, kernel, declared, sites, Depth::Full, findings)
}

fn run_to(
    subject: Subject,
    kernel: &Kernel,
    declared: &Declared,
    sites: &[Site],
    depth: Depth,
    findings: &mut Vec<Finding>,
) -> Runs {
    let open: Vec<_> = sites.iter().filter(|site| !matches!(site.standing, Standing::Proved(_))).collect();
    let is_too_large = || {
        let functions = sim::reachable(subject.module, subject.kernel);
        functions.iter().map(|function| function.instructions.len()).sum::<usize>() > MAX_INSTRUCTIONS
    };
    match subject.kernel.reconvergence {
        _ if subject.kernel.kind == FunctionKind::Device => Runs::given_up(&open, Doubt::NoKernel),
        Reconvergence::PostDominator { .. } => Runs::given_up(&open, Doubt::Ptx),
        _ if is_too_large() => Runs::given_up(&open, Doubt::TooLarge),
        _ if pipeline::is_pipeline(&kernel.flow.cfg) => {
            run_pipeline(subject, kernel.flow, &open, depth, findings)
        }
        _ if open.is_empty() && *subject.stated == LaunchOptions::default() => Runs::default(),
        _ => hunt(subject, kernel, declared, &open, depth, findings),
    }
}

impl Runs {
    fn given_up(open: &[&Site], why: impl ToString) -> Runs {
        Runs { doubts: vec![Some(why.to_string()); open.len()], ..Runs::default() }
    }
}

fn run_pipeline(
    subject: Subject,
    flow: &Flow,
    open: &[&Site],
    depth: Depth,
    findings: &mut Vec<Finding>,
) -> Runs {
    let stated = pipeline::Stated { options: subject.stated, read_file: subject.read_file };
    match pipeline::examine(subject.module, &flow.cfg, stated, depth) {
        pipeline::Outcome::Checked(checked) => {
            let has_run = |point: &Point| {
                checked.has_executed(&flow.cfg[point.block].function.name, InstrIndex(point.instruction))
            };
            let doubt = |site: &&Site| {
                let entries = site.suspicion().map_or(std::slice::from_ref(&site.point), |it| &it.entries);
                (!entries.iter().any(has_run)).then(|| Doubt::Unreached.to_string())
            };
            let doubts = open.iter().map(doubt).collect();
            Runs { doubts, assumptions: checked.assumptions, launches: checked.launches }
        }
        pipeline::Outcome::Stalled(stall) => {
            findings.push(pipeline_stall::finding(subject.kernel, &stall));
            Runs::given_up(open, Doubt::Held)
        }
        pipeline::Outcome::Unknown(obstacle) => Runs::given_up(open, obstacle),
    }
}

fn hunt(
    subject: Subject,
    kernel: &Kernel,
    declared: &Declared,
    open: &[&Site],
    depth: Depth,
    findings: &mut Vec<Finding>,
) -> Runs {
    let flow = kernel.flow;
    let suspects: Vec<&Suspicion> = open.iter().filter_map(|site| site.suspicion()).collect();
    let mut unshown: Vec<_> = findings.iter().filter(|finding| finding.is_hang()).collect();
    let hunt = search::hunt(subject, flow, declared, &suspects, depth, |witness| {
        let count = unshown.len();
        unshown.retain(|finding| !shows(flow, witness, finding));
        count > 0 && unshown.is_empty()
    });
    add_hangs(kernel, &hunt.hangs, findings);
    if let Some(split) =
        hunt.split.as_ref().filter(|_| !findings.iter().any(|known| known.rule == Rule::DivergentBarrier))
    {
        findings.extend(
            divergent_barrier::passed_split(kernel, split)
                .map(|draft| draft.finish(Rule::DivergentBarrier, flow)),
        );
    }

    let mut doubts = hunt.doubts.into_iter();
    let mut doubt = |site: &Site| {
        let Some(suspicion) = site.suspicion() else { return Some(Doubt::Unreached) };
        let of_spin = |spin: &Spin| {
            spin.holder_may_wait.then_some(Doubt::HolderWaits).or(spin.is_racy.then_some(Doubt::Racy))
        };
        doubts.next().flatten().or(suspicion.spin.as_ref().and_then(of_spin))
    };
    Runs {
        doubts: open.iter().map(|site| doubt(site).map(|doubt| doubt.to_string())).collect(),
        launches: hunt.launches,
        assumptions: declared.source.into_iter().collect(),
    }
}

fn shows(flow: &Flow, witness: &Witness, finding: &Finding) -> bool {
    // Lanes that cannot get to a barrier wait at the warp sync before it.
    let is_prelude = |label: &Label, place: &Place| {
        let address = |event| flow.cfg.instruction(flow[event].point).address;
        let mut syncs = flow.syncs().filter(|&sync| address(sync) == place.address);
        label.role == Role::Barrier
            && syncs.any(|sync| flow.preluded(sync).is_some_and(|it| address(it) == label.address))
    };
    let is_at = |label: &Label, place: &Place| {
        label.function == place.function && (label.address == place.address || is_prelude(label, place))
            || !label.source.is_empty() && label.source == place.source
    };
    finding.stuck(witness, is_at).is_some()
}

/// Gives the findings the runs that show them, and makes findings of the other hangs that count.
fn add_hangs(kernel: &Kernel, hangs: &[Hang], findings: &mut Vec<Finding>) {
    let flow = kernel.flow;
    let mut hangs: Vec<_> = hangs.iter().collect();
    hangs.sort_by_key(|hang| {
        (matches!(hang.credence, Credence::Doubtful(_)), !matches!(hang.credence, Credence::Certain))
    });
    for hang in hangs {
        let shown_by = |is_origin| ShownBy {
            launch: hang.launch.to_options(),
            schedule: hang.schedule.schedule(),
            is_origin,
        };
        let mut is_known = false;
        for finding in
            findings.iter_mut().filter(|finding| finding.is_hang() && shows(flow, &hang.witness, finding))
        {
            finding.shown_by.get_or_insert_with(|| shown_by(false));
            is_known = true;
        }
        if is_known || matches!(hang.credence, Credence::Doubtful(_)) {
            continue;
        }
        let scene = Scene { kernel, hang };
        let described = Rule::ALL
            .into_iter()
            .find_map(|rule| Some((rule.definition().in_run)(&scene)?.finish(rule, flow)));
        let Some(finding) = described else { continue };
        // Whatever else the run shows at the place of a finding follows from that fault.
        let is_same = |a: &Label, b: &Label| {
            (&a.function, a.address) == (&b.function, b.address)
                || !a.source.is_empty() && a.source == b.source
        };
        let mut labels = findings.iter().filter(|known| known.is_hang()).flat_map(|known| &known.labels);
        if !labels.any(|label| is_same(label, &finding.labels[0])) {
            findings.push(Finding { effect: Effect::Hang, shown_by: Some(shown_by(true)), ..finding });
        }
    }
}
