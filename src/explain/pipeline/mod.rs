//! A pipeline as a timeline: a track for each role, each stage and each barrier, drawn from the log of a run.
//!
//! `roles` groups the warps, `labels` names the barriers, `stages` pairs them, `moments` tells the events, and `stall` says who is
//! left waiting for whom.

mod labels;
mod moments;
mod roles;
mod stages;
mod stall;

use std::collections::{BTreeMap, BTreeSet};

use super::account::{Chain, Change, Frame, Kind, Listing, Look, Trace, Track, TrackKind, Weight};
use super::graph::Graph;
use super::listing::Quotes;
use crate::search::pipeline::{Account, Name};
use crate::sim::{Act, Barrier, Place, Run, SyncEvent};
use labels::Labels;
use moments::Count;
use roles::{Cast, block_of, is_signal};
use stages::Stage;

/// A longer run is shown from this many moments before its end.
pub const MAX_MOMENTS: usize = 2_000;

pub struct Timeline {
    /// A frame for each moment, and no lanes.
    pub trace: Trace,
    pub tracks: Vec<Track>,
    pub chain: Option<Chain>,
    pub moments_left_out: usize,
}

/// What the timeline is drawn from.
pub struct Scene<'a> {
    run: &'a Run<'a>,
    graph: &'a Graph<'a>,
    listing: &'a Listing,
    quotes: &'a Quotes,
    cast: Cast<'a>,
    stages: Vec<Stage>,
    labels: Labels,
    /// The user's lines that lead to each instruction of the events.
    chains: BTreeSet<Vec<usize>>,
}

/// Whether warps of the run hand work to each other through barriers with a count of their own.
pub fn is_in(run: &Run) -> bool {
    run.sync.events.iter().any(|event| event.state.is_some())
}

struct Drawing<'a> {
    scene: &'a Scene<'a>,
    cast: &'a Cast<'a>,
    stages: &'a [Stage],
    stage_looks: Vec<Look>,
    counts: BTreeMap<Barrier, Count>,
    /// What each role is doing: how that looks, its mark, and the words for it.
    doings: Vec<(Look, Option<u32>, String)>,
    /// The roles, then the stages, then the barriers.
    tracks: Vec<Track>,
}

impl<'a> Scene<'a> {
    pub fn new(
        run: &'a Run,
        graph: &'a Graph,
        listing: &'a Listing,
        quotes: &'a Quotes,
        names: &[Name],
    ) -> Scene<'a> {
        let (cast, mut labels) = (Cast::of(run), Labels::new(run, names, quotes));
        let stages = stages::find(run, &cast, &labels);
        stages.iter().for_each(|stage| labels.add_stage(stage.number, stage.full, stage.empty));
        let sites = cast.events.iter().filter(|event| event.act != Act::Complete);
        let sites: BTreeMap<_, _> = sites.map(|&event| (event.instruction(), event)).collect();
        let chains = sites.into_values().map(|event| quotes.of(&run.place(event).source)).collect();
        Scene { run, graph, listing, quotes, cast, stages, labels, chains }
    }

    /// `ending` is the text of the last frame.
    pub fn timeline(&self, stall: Option<&Account>, ending: String) -> Timeline {
        let cast = &self.cast;
        let (moments, mut drawing) = (moments::find(cast), Drawing::new(self));
        let moments_left_out = moments.len().saturating_sub(MAX_MOMENTS);
        let first = moments.keys().nth(moments_left_out).copied().unwrap_or(0);
        let mut frames = Vec::new();
        for (position, &event) in cast.events.iter().enumerate() {
            if position == first {
                drawing.note_changes(0);
            }
            drawing.apply(event, moments.contains_key(&position));
            let Some(moment) = moments.get(&position).filter(|_| position >= first) else { continue };
            let barrier = event.barrier.map_or(String::new(), |barrier| self.barrier(barrier));
            let (kind, weight, text) = moment.tell(cast, event, &barrier);
            let (row, source) = if event.act == Act::Complete {
                (None, Vec::new())
            } else {
                self.locate(&self.run.place(event))
            };
            frames.push(Frame { row, line: source.first().copied(), ..Frame::new(kind, weight, text) });
            drawing.note_changes(frames.len());
        }
        frames.push(Frame::new(Kind::End, Weight::Major, ending));
        drawing.mark_stall();
        drawing.note_changes(frames.len());
        let chain = stall.and_then(|account| stall::chain(self, account, &drawing.counts));
        Timeline {
            trace: Trace { frames, ..Trace::default() },
            tracks: drawing.tracks,
            chain,
            moments_left_out,
        }
    }

    fn barrier(&self, barrier: Barrier) -> String {
        let label = self.labels.of(barrier);
        match barrier {
            Barrier::Cluster { .. } => label,
            _ if self.cast.has_several_blocks => format!("{label} of block {}", block_of(barrier)),
            _ => label,
        }
    }

    /// Its row, and the user's lines that lead there. Those inside a helper that several lines call say
    /// nothing, and are left out.
    fn locate(&self, place: &Place) -> (Option<usize>, Vec<usize>) {
        let source = self.quotes.of(&place.source);
        let is_shared = |depth: &usize| {
            self.chains.iter().any(|other| other.starts_with(&source[..=*depth]) && *other != source)
        };
        let helpers = (0..source.len().saturating_sub(1)).take_while(is_shared).count();
        (self.graph.find(&place.function, place.address), source[helpers..].to_vec())
    }
}

impl<'a> Drawing<'a> {
    fn new(scene: &'a Scene<'a>) -> Drawing<'a> {
        let Scene { cast, stages, .. } = scene;
        let counts: BTreeMap<_, _> =
            cast.events.iter().filter_map(|event| Some((event.barrier?, Count::default()))).collect();
        let track = |kind, name| Track { kind, name, changes: Vec::new() };
        let stage = |stage: &Stage| match cast.has_several_blocks {
            true => format!("stage {} of block {}", stage.number, block_of(stage.full)),
            false => format!("stage {}", stage.number),
        };
        let tracks = ((0..cast.roles.len()).map(|role| track(TrackKind::Role, cast.name(role))))
            .chain(stages.iter().map(|it| track(TrackKind::Stage, stage(it))))
            .chain(counts.keys().map(|&it| track(TrackKind::Barrier, scene.barrier(it))))
            .collect();
        let doings = vec![(Look::Working, None, "running".to_owned()); cast.roles.len()];
        Drawing { scene, cast, stage_looks: vec![Look::Empty; stages.len()], stages, counts, doings, tracks }
    }

    /// A role moves on only at an event that is told, when all of its warps have.
    fn apply(&mut self, event: &SyncEvent, is_told: bool) {
        if let Some(count) = event.barrier.and_then(|barrier| self.counts.get_mut(&barrier)) {
            count.apply(event);
        }
        for (stage, look) in self.stages.iter().zip(&mut self.stage_looks) {
            *look = stage.after(event, *look);
        }
        let Some(role) = self.cast.role_of(event).filter(|_| is_told) else { return };
        let stage =
            self.stages.iter().find(|stage| [Some(stage.full), Some(stage.empty)].contains(&event.barrier));
        self.doings[role] = match (&event.act, stage) {
            (Act::Exit, _) => (Look::Exited, None, "exited".to_owned()),
            (Act::Miss { .. }, _) => (Look::Waiting, None, format!("waiting for {}", self.awaited(event))),
            (act, _) if !is_signal(act) && !matches!(act, Act::Pass { .. }) => return,
            (_, Some(Stage { number, .. })) => {
                (Look::Working, Some(*number as u32), format!("at stage {number}"))
            }
            (_, None) => (Look::Working, None, "running".to_owned()),
        };
    }

    fn awaited(&self, event: &SyncEvent) -> String {
        event.barrier.map_or(String::new(), |barrier| self.scene.barrier(barrier))
    }

    fn mark_stall(&mut self) {
        for (role, at) in
            self.cast.roles.iter().enumerate().filter_map(|(role, it)| Some((role, it.stuck_at?)))
        {
            self.doings[role] =
                (Look::Stuck, None, format!("stuck on {}", self.awaited(self.cast.events[at])));
        }
    }

    /// Adds to each track how it stands at `position`, unless it stood so before.
    fn note_changes(&mut self, position: usize) {
        let stalls = self.cast.roles.iter().zip(&self.doings).filter(|(_, doing)| doing.0 == Look::Stuck);
        let stalls: Vec<_> =
            stalls.filter_map(|(role, _)| self.cast.events[role.stuck_at?].barrier).collect();
        let barrier = |(barrier, count): (&Barrier, &Count)| {
            let look = match count.has_begun() {
                _ if stalls.contains(barrier) => Look::Stuck,
                true => Look::Counting,
                false => Look::Fresh,
            };
            (look, Some(count.phase), count.describe())
        };
        let stages = self.stage_looks.iter().map(|&look| (look, None, look.meaning()));
        let now = self.doings.iter().cloned().chain(stages).chain(self.counts.iter().map(barrier));
        for (track, (look, number, text)) in self.tracks.iter_mut().zip(now) {
            if track.changes.last().is_none_or(|last| (last.look, &last.text) != (look, &text)) {
                track.changes.push(Change { position, look, number, text });
            }
        }
    }
}
