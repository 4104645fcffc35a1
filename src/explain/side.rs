//! The account of one kernel on one target: the analysis, a run, and what each says of the other.

use std::collections::BTreeSet;
use std::path::Path;

use super::account::{Conclusion, Listing, Reason, Scheduling, Side, Weight};
use super::chain::Hang;
use super::compare::Mechanism;
use super::graph::Graph;
use super::listing::Quotes;
use super::names::Names;
use super::narrate::Narrator;
use super::outcomes::Outcomes;
use super::waits::Watched;
use super::{outcomes, replay, waits};
use crate::analysis::Kernel;
use crate::check::Reported;
use crate::confirm::Subject;
use crate::ir::{Module, Op, Reconvergence, WARP_SIZE};
use crate::launch::{InvalidLaunch, Launch};
use crate::rules::{Effect, Label, Role, Rule, Severity};
use crate::sim::{self, BranchOrder, Ending, Group, Run, State, Step};

/// Enough for a delay loop of a millisecond in a few warps.
const TRACED_STEPS: usize = 250_000;

const UNFORESEEN: &str = "No finding describes this hang. It may come from the launch: a lock or a flag may need \
                          another first value, or the kernel another shape.";
const UNREPORTED: &str =
    "No rule reports it. This run shows only one launch; state another with --grid, --block and --arg.";
const FRAGILE: &str = "the source does not promise this, and another compiler or target may lose it: ";

/// A run that is worth showing.
#[derive(Clone)]
pub struct Showing {
    pub launch: Launch,
    pub schedule: sim::Options,
    /// It hangs at the gravest finding, in the way that the rule describes.
    pub is_evidence: bool,
}

/// What is known of one build before it runs.
pub struct Build<'a, 'f> {
    pub input: &'a Path,
    pub subject: &'a Subject,
    /// What `kernel` was analysed in.
    pub module: &'a Module,
    pub kernel: &'a Kernel<'f>,
    /// Gravest first, notes included.
    pub findings: Vec<&'a Reported>,
    /// Some code of the input was not understood.
    pub is_partial: bool,
    /// Why the kernel's verdict is `unknown`, if it is.
    pub doubt: Option<&'a str>,
}

impl<'a> Build<'a, '_> {
    pub fn run(&self, showing: &Showing) -> Result<Run<'a>, InvalidLaunch> {
        let setup = self.subject.set_up(&showing.launch)?;
        let mut options = sim::Options { traced_steps: TRACED_STEPS, ..showing.schedule };
        loop {
            let run = sim::run(self.module, self.kernel.flow.root(), showing.launch.shape, &setup, options);
            if !is_ahead_of_its_steps(&run) || run.instructions >= TRACED_STEPS as u64 {
                return Ok(run);
            }
            options.first_proof = (4 * run.instructions).min(TRACED_STEPS as u64);
        }
    }

    /// Whether any lane of the run had to wait for a lock or a flag.
    pub fn has_losers(&self, run: &Run) -> bool {
        let graph = Graph::new(&self.kernel.flow.cfg, &run.steps);
        outcomes::judge(run, &graph, &waits::find(self.kernel, &graph), &BTreeSet::new()).has_losers()
    }

    pub fn faults(&self) -> impl Iterator<Item = &'a Reported> {
        self.findings.iter().copied().filter(|found| found.finding.severity > Severity::Note)
    }

    pub fn side(&self, showing: &Showing, run: &Run<'a>) -> (Side, Vec<Mechanism>) {
        let graph = Graph::new(&self.kernel.flow.cfg, &run.steps);
        let waits = waits::find(self.kernel, &graph);
        let quotes = self.quotes(&graph);
        let mut listing = self.listing(&graph, &quotes, &waits);
        let hoisted = |role: Role| -> BTreeSet<usize> {
            let polls = self.faults().filter(|found| found.finding.rule == Rule::HoistedPoll);
            let rows = polls.flat_map(|found| &found.finding.labels).filter(|label| label.role == role);
            let rows = rows.filter_map(|label| row_of(&graph, label));
            rows.filter(|row| waits.iter().all(|wait| !wait.body.contains(row))).collect()
        };
        let (shape, outcomes) =
            (showing.launch.shape, outcomes::judge(run, &graph, &waits, &hoisted(Role::Wait)));
        let names = &Names::new(self.subject, shape);
        let narrator = Narrator {
            board: replay::board(run, shape, &outcomes, |word| names.word(word)),
            graph: &graph,
            listing: &listing,
            waits: &waits,
            names,
            endless: &hoisted(Role::Spin),
            changed: BTreeSet::new(),
        };
        let (trace, board) = replay::replay(narrator, &quotes, run, &outcomes, ending(run, &graph, &listing));
        let chain = match &run.ending {
            Ending::Hang(witness) => {
                Hang { run, witness, board: &board, graph: &graph, listing: &listing, quotes: &quotes, names }
                    .chain()
            }
            _ => None,
        };
        let has_story = listing.lines.iter().any(|line| line.matters);
        let least = if has_story { Weight::Major } else { Weight::Minor };
        let told = trace.frames.iter().filter(|frame| frame.weight >= least).filter_map(|frame| frame.row);
        let stuck = chain.iter().flat_map(|chain| &chain.links).filter_map(|link| link.row);
        told.chain(stuck).for_each(|row| listing.lines[row].matters = true);
        listing.widen_excerpt(&graph, &waits);
        let labels = self.faults().flat_map(|found| &found.finding.labels);
        let reported = labels.filter_map(|label| row_of(&graph, label)).collect();
        let mechanisms = waits.iter().filter_map(|wait| Mechanism::of(wait, &quotes, &reported)).collect();
        let is_foreseen = showing.is_evidence && self.faults().next().is_some();
        let (verdict, headline) = self.verdict(run, is_foreseen);
        let side = Side {
            target: self.target_name(),
            scheduling: self.scheduling(),
            verdict,
            headline: headline.to_owned(),
            why: match verdict {
                Conclusion::Sound if !waits.is_empty() => "Why it is sound",
                Conclusion::Sound | Conclusion::Undecided => "What is known",
                Conclusion::Faulty | Conclusion::Deadlock => "Why",
            },
            launch: shape.to_string(),
            options: as_options(&showing.launch, showing.schedule),
            reasons: self.reasons(verdict, is_foreseen, &graph, &listing, &waits),
            repairs: Vec::new(),
            remarks: self.remarks(showing, run, trace.frames.len(), &outcomes),
            listing,
            trace,
            tracks: Vec::new(),
            chain,
        };
        (side, mechanisms)
    }

    pub fn target_name(&self) -> String {
        self.subject.target().map_or("an unknown target".to_owned(), |target| target.to_string())
    }

    pub fn scheduling(&self) -> Scheduling {
        let is_old = self.subject.target().is_some_and(|target| target.has_old_scheduling())
            || self.kernel.flow.root().reconvergence == Reconvergence::TokenStack;
        if is_old { Scheduling::Old } else { Scheduling::Independent }
    }

    pub fn quotes(&self, graph: &Graph) -> Quotes {
        let labels =
            self.faults().filter(|found| !found.is_in_assembly).flat_map(|found| &found.finding.labels);
        Quotes::new(graph, labels.flat_map(|label| &label.source), self.input)
    }

    /// The findings have the first word on an instruction's part, and the waits have the rest.
    pub fn listing(&self, graph: &Graph, quotes: &Quotes, waits: &[Watched]) -> Listing {
        let (mut listing, cfg) = (Listing::new(graph, quotes), &self.kernel.flow.cfg);
        for label in self.faults().flat_map(|found| &found.finding.labels) {
            let Some(row) = row_of(graph, label) else { continue };
            // A finding names where a token resumes, and a run the instruction that waits for it.
            let pops = |&pop: &usize| {
                label.role == Role::Reconverge && matches!(graph.rows[pop].main().op, Op::PopToken(_))
            };
            match row.checked_sub(1).filter(pops) {
                Some(pop) => listing.note(pop, label.role, &label.message, Vec::new()),
                None => listing.note(row, label.role, &label.message, quotes.of(&label.source)),
            }
        }
        for &(role, site, text) in waits.iter().flat_map(|wait| &wait.roles) {
            if let Some(row) = graph.row_of(cfg.instruction(site)) {
                listing.note(row, role, text, quotes.of(&cfg.source(site)));
            }
        }
        // ptxas gives a YIELD the line of whatever came before it.
        for wait in waits {
            if let Some(row) = wait.yields.filter(|&row| graph.rows[row].main().op == Op::Yield) {
                listing.lines[row].source = quotes.of(&wait.source);
            }
        }
        listing
    }

    pub fn verdict(&self, run: &Run, is_foreseen: bool) -> (Conclusion, &'static str) {
        match (&run.ending, self.faults().next().map(|found| found.finding.effect)) {
            (Ending::Hang(_), _) if is_foreseen => (Conclusion::Deadlock, "deadlocks"),
            (Ending::Hang(_), _) => (Conclusion::Deadlock, "deadlocks with this launch"),
            (Ending::Finished, Some(Effect::Hang)) => {
                (Conclusion::Faulty, "can deadlock, though this run finishes")
            }
            (Ending::Finished, Some(Effect::WrongResult)) => {
                (Conclusion::Faulty, "finishes, but its result can be wrong")
            }
            (Ending::Finished, None) if self.is_partial => {
                (Conclusion::Undecided, "finishes, but was checked only in part")
            }
            (Ending::Finished, None) if self.doubt.is_some() => {
                (Conclusion::Undecided, "finishes with this launch")
            }
            (Ending::Finished, None) => (Conclusion::Sound, "finishes"),
            (_, Some(_)) => (Conclusion::Faulty, "has a fault, which the simulator could not show"),
            (_, None) => (Conclusion::Undecided, "could not be run to its end"),
        }
    }

    pub fn reasons(
        &self,
        verdict: Conclusion,
        is_foreseen: bool,
        graph: &Graph,
        listing: &Listing,
        waits: &[Watched],
    ) -> Vec<Reason> {
        let plain = |text: &str| Reason { rule: None, text: text.to_owned(), fix: None };
        let finding = |Reported { finding, .. }: &Reported| {
            let (first, rest) =
                finding.message.split_at(finding.message.chars().next().map_or(0, char::len_utf8));
            let label = &finding.labels[0];
            let lost = label.source.first().filter(|_| row_of(graph, label).is_none());
            let lost = listing.source.iter().find(|quote| Some(&quote.place) == lost).map_or(
                String::new(),
                |quote| {
                    format!(
                        " Nothing is left of line {}, `{}`: {}.",
                        quote.place.line,
                        quote.text.trim(),
                        label.message
                    )
                },
            );
            let text = format!("{}{rest}.{lost}", first.to_uppercase());
            Reason { rule: Some(finding.rule), text, fix: Some(finding.help.clone()) }
        };
        let mut reasons: Vec<_> = match verdict {
            Conclusion::Sound => {
                // Unrolled copies of a wait have one reason.
                let mut lines = BTreeSet::new();
                let distinct =
                    waits.iter().filter(|wait| wait.source.is_empty() || lines.insert(&wait.source));
                let sound = distinct.filter_map(|wait| wait.soundness(graph, |row| listing.place(row)));
                let mut reasons: Vec<_> = sound.map(|text| plain(&text)).collect();
                for note in self.findings.iter().map(|found| finding(found)) {
                    match reasons.last_mut().filter(|_| note.rule == Some(Rule::FragileLock)) {
                        // It says no more than the reason does, but that nothing promises it.
                        Some(last) => last.fix = note.fix.map(|fix| format!("{FRAGILE}{fix}")),
                        None => reasons.push(note),
                    }
                }
                reasons
            }
            Conclusion::Deadlock if !is_foreseen => {
                [plain(UNFORESEEN)].into_iter().chain(self.faults().map(finding)).collect()
            }
            _ => self.faults().map(finding).collect(),
        };
        reasons.extend(
            self.doubt.map(|doubt| plain(&format!("It is not known whether every wait ends: {doubt}."))),
        );
        reasons.extend(reasons.is_empty().then(|| plain(UNREPORTED)));
        reasons
    }

    fn remarks(&self, showing: &Showing, run: &Run, frames: usize, outcomes: &Outcomes) -> Vec<String> {
        let shape = showing.launch.shape;
        let warps = shape.grid.count().saturating_mul(shape.block.count().div_ceil(WARP_SIZE as u64));
        let is_smooth =
            matches!(run.ending, Ending::Finished) && !self.kernel.waits.is_empty() && !outcomes.has_losers();
        let remarks = [
            is_smooth.then(|| "No lane had to wait in this run.".to_owned()),
            (run.branch_order != BranchOrder::native(self.subject.module(), self.subject.kernel())).then(
                || {
                    "This run takes another side of a branch first than the target's cards are known to. \
                 Nothing promises their order."
                        .to_owned()
                },
            ),
            (warps > replay::MAX_WARPS as u64)
                .then(|| format!("Of {warps} warps, {} are shown.", replay::MAX_WARPS)),
            run.is_traced_in_part()
                .then(|| format!("Only the first {TRACED_STEPS} of {} steps were traced.", run.instructions)),
            (frames > 2 * replay::MAX_FRAMES)
                .then(|| "The later steps are left out, up to the last.".to_owned()),
            (frames > replay::MAX_FRAMES)
                .then(|| format!("After {} steps, only events are shown.", replay::MAX_FRAMES)),
        ];
        remarks.into_iter().flatten().collect()
    }
}

/// A proof sees past a delay, so it can find lanes spinning where no step has shown them go round yet.
fn is_ahead_of_its_steps(run: &Run) -> bool {
    let Ending::Hang(witness) = &run.ending else { return false };
    let spinners = witness.groups.iter().filter(|group| matches!(group.state, State::Spinning { .. }));
    spinners.take(replay::MAX_WARPS).any(|Group { place, .. }| {
        let is_there = |step: &&Step| {
            (step.warp, &step.function.name, step.instruction().address)
                == (place.warp, &place.function, place.address)
        };
        run.steps[run.steps.len() / 2..].iter().filter(is_there).nth(2).is_none()
    })
}

/// None for a label from another build, as that of a deleted wait is.
fn row_of(graph: &Graph, label: &Label) -> Option<usize> {
    graph.find(&label.function, label.address).filter(|&row| graph.rows[row].head().text == label.instruction)
}

pub fn ending(run: &Run, graph: &Graph, listing: &Listing) -> String {
    match &run.ending {
        Ending::Hang(witness) if witness.spins => "deadlock: the same state comes back for ever".to_owned(),
        Ending::Hang(_) => "deadlock: no lane can run".to_owned(),
        Ending::Finished => "every thread has finished".to_owned(),
        Ending::Fault(incident) | Ending::Unsupported(incident) => {
            let row = graph.find(&incident.place.function, incident.place.address);
            let place =
                row.map_or_else(|| format!("{:04x}", incident.place.address), |row| listing.place(row));
            format!("at {place}, the kernel {run}")
        }
        Ending::OutOfBudget => format!("the kernel {run}"),
    }
}

/// As a shell takes them.
pub fn as_options(launch: &Launch, schedule: sim::Options) -> String {
    let words = [launch.to_options(), schedule.schedule()].concat();
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
}
