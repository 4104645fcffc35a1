//! The account of a pipeline on one target, from the very run that its verdict rests on.

use std::collections::BTreeSet;

use super::account::{Conclusion, Kind, Reason, Side};
use super::graph::Graph;
use super::pipeline::{self, MAX_MOMENTS, Scene};
use super::side::{self, Build};
use crate::launch::{Launch, LaunchOptions};
use crate::rules::Rule;
use crate::search::pipeline::{self as search, Account, Checked, Outcome, Stated};
use crate::sim::{Options, Run};

const PARTIAL_RUN: &str = "Only the code that decides the synchronisation was run. To get as far, the whole kernel \
                           may need real arguments.";

impl Build<'_, '_> {
    /// `None` if the kernel is no pipeline, has no such run, or has a fault that its lanes tell better.
    pub fn pipeline_side(&self, options: &LaunchOptions) -> Option<Side> {
        let cfg = &self.kernel.flow.cfg;
        let has_other_fault =
            self.faults().next().is_some_and(|found| found.finding.rule != Rule::PipelineStall);
        if has_other_fault || !search::is_pipeline(cfg) {
            return None;
        }
        let stated = Stated { options, read_file: &|path| std::fs::read(path) };
        match search::examine(self.module, cfg, stated, crate::search::Depth::Full) {
            Outcome::Unknown(_) => None,
            Outcome::Stalled(stall) => {
                let run =
                    search::repeat(self.module, cfg, stated, &stall.launch, Some(stall.options)).ok()?;
                let mut side = self.staged(&run, &stall.launch, Some(&stall.account));
                side.options = side::as_options(&stall.launch, stall.options);
                side.remarks.extend((!stall.is_reproduced).then(|| PARTIAL_RUN.to_owned()));
                Some(side)
            }
            Outcome::Checked(checked) => {
                let launch = checked.launches.first()?;
                let run = search::repeat(self.module, cfg, stated, launch, None).ok()?;
                pipeline::is_in(&run).then(|| self.staged(&run, launch, None)).map(|side| {
                    match side.verdict {
                        Conclusion::Sound => {
                            Side { why: "Why it is sound", reasons: vec![soundness(&checked)], ..side }
                        }
                        _ => side,
                    }
                })
            }
        }
    }

    fn staged(&self, run: &Run, launch: &Launch, stall: Option<&Account>) -> Side {
        let graph = Graph::new(&self.kernel.flow.cfg, &[]);
        let quotes = self.quotes(&graph);
        let mut listing = self.listing(&graph, &quotes, &[]);
        let names = Account::names(&self.kernel.flow.root().attributes, run);
        let scene = Scene::new(run, &graph, &listing, &quotes, &names);
        let timeline = scene.timeline(stall, side::ending(run, &graph, &listing));
        // With no finding to point at lines, the excerpt is one instruction of each line that waits or signals.
        let mut lines = BTreeSet::new();
        for row in timeline
            .trace
            .frames
            .iter()
            .filter(|_| stall.is_none())
            .filter(|frame| frame.kind != Kind::Exit)
            .filter_map(|frame| frame.row)
        {
            let line = &mut listing.lines[row];
            line.matters |= lines.insert((line.source.clone(), line.source.is_empty().then_some(row)));
        }
        // The timeline has picked the telling line of each instruction, and the helpers below it are left out.
        for (row, line) in timeline.trace.frames.iter().filter_map(|frame| frame.row.zip(frame.line)) {
            let source = &mut listing.lines[row].source;
            source.drain(..source.iter().position(|&quote| quote == line).unwrap_or(0));
        }
        let is_foreseen = self.faults().next().is_some();
        let (verdict, headline) = match (stall, self.verdict(run, is_foreseen)) {
            (Some(Account { is_refused: true, .. }), _) => (Conclusion::Faulty, "fails at a barrier"),
            (_, usual) => usual,
        };
        let left_out = timeline.moments_left_out;
        Side {
            target: self.target_name(),
            scheduling: self.scheduling(),
            verdict,
            headline: headline.to_owned(),
            launch: launch.shape.to_string(),
            options: side::as_options(launch, Options::default()),
            why: if verdict == Conclusion::Undecided { "What is known" } else { "Why" },
            reasons: self.reasons(verdict, is_foreseen, &graph, &listing, &[]),
            repairs: Vec::new(),
            remarks: Vec::from_iter(
                (left_out > 0).then(|| {
                    format!("Of {} events, the last {MAX_MOMENTS} are shown.", left_out + MAX_MOMENTS)
                }),
            ),
            listing,
            trace: timeline.trace,
            tracks: timeline.tracks,
            chain: timeline.chain,
        }
    }
}

fn soundness(checked: &Checked) -> Reason {
    let assumptions: Vec<_> = checked.assumptions.iter().map(ToString::to_string).collect();
    let assumed = match assumptions.is_empty() {
        true => String::new(),
        false => format!(" It is assumed that {}.", assumptions.join(", and that ")),
    };
    let text = format!(
        "Each phase gets the arrivals and the bytes that it expects, and each wait ends. No order of the warps and \
         the copies was found that changes that for this launch.{assumed}"
    );
    Reason { rule: None, text, fix: None }
}
