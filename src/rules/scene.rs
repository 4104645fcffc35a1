//! A hang that the search found, in the terms of the analysis.

use super::{Draft, Severity};
use crate::analysis::{Action, EventId, Flow, Kernel, Mismatch};
use crate::cfg::{BlockId, End, Point};
use crate::ir::Threads;
use crate::search::{Credence, Hang};
use crate::sim::{Group, Place, State};

pub(super) struct Scene<'a, 'f> {
    pub kernel: &'a Kernel<'f>,
    pub hang: &'a Hang,
}

/// Threads that wait for each other at two different syncs.
pub(super) struct Missed {
    /// First the one that comes first in the code.
    pub sides: [(EventId, Threads); 2],
    /// Where they part.
    pub branch: Option<Point>,
    /// The start of a sentence that says what it takes, if anything.
    pub condition: String,
    pub severity: Severity,
}

impl Missed {
    pub fn in_sample(kernel: &Kernel, mismatch: &Mismatch) -> Missed {
        let split = &mismatch.split;
        Missed {
            sides: mismatch.sides(kernel.flow),
            branch: Some(split.point),
            condition: split.condition(),
            severity: Severity::error_if(split.is_certain()),
        }
    }
}

impl Scene<'_, '_> {
    /// `message` follows what the hang takes.
    pub fn draft(&self, message: &str, help: &'static str) -> Draft {
        Draft::hang(self.severity(), format!("{}{message}", self.hang.credence), help)
    }

    fn severity(&self) -> Severity {
        Severity::error_if(matches!(self.hang.credence, Credence::Certain))
    }

    pub fn groups(&self) -> &[Group] {
        &self.hang.witness.groups
    }

    /// With their block, if there are several.
    pub fn name(&self, place: &Place) -> String {
        let block =
            (self.hang.launch.shape.grid.count() > 1).then(|| format!(" of block {}", place.warp.block));
        format!("{}{}", place.threads(), block.unwrap_or_default())
    }

    /// The same with the form of a verb that agrees.
    pub fn with(&self, place: &Place, singular: &str, plural: &str) -> String {
        format!("{} {}", self.name(place), if place.lanes.count() == 1 { singular } else { plural })
    }

    pub fn point(&self, place: &Place) -> Point {
        point_at(self.kernel.flow, place)
    }

    pub fn event(&self, place: &Place) -> Option<EventId> {
        event_at(self.kernel.flow, place)
    }

    /// The barrier or warp sync of the source at which `group` waits.
    pub fn sync(&self, group: &Group) -> Option<EventId> {
        let is_waiting = matches!(group.state, State::Barrier { .. } | State::WarpSync { .. });
        let event = is_waiting.then(|| self.event(&group.place)).flatten()?;
        Some(self.kernel.flow.preluded(event).unwrap_or(event))
    }

    /// Two groups at different syncs, of one warp if there are such, when nothing runs any more.
    pub fn missed(&self) -> Option<Missed> {
        let (flow, cfg) = (self.kernel.flow, &self.kernel.flow.cfg);
        let groups = if self.hang.witness.spins { &[] } else { self.groups() };
        let neighbours =
            groups.windows(2).filter(|pair| pair[0].place.warp.block == pair[1].place.warp.block);
        let mut pairs: Vec<_> =
            neighbours.filter(|pair| pair[0].place.address != pair[1].place.address).collect();
        pairs.sort_by_key(|pair| pair[0].place.warp != pair[1].place.warp);
        let side = |group: &Group| Some((self.sync(group)?, group.place.threads()));
        let mut sides = pairs.into_iter().find_map(|pair| Some([side(&pair[0])?, side(&pair[1])?]))?;
        sides.sort_by_key(|side| flow[side.0].point);

        let open = &self.kernel.proofs.meetings.open;
        let doubted: Vec<_> = sides.iter().filter_map(|side| open.get(&side.0)).flatten().collect();
        let forks = cfg.deciders(sides.map(|side| flow[side.0].point.block), |_| true).into_iter();
        let branch = forks.rev().find(|&fork| {
            matches!(cfg[fork].end, End::Fork { .. }) && doubted.contains(&&flow.condition(fork))
        });
        let (condition, severity) = (self.hang.credence.to_string(), self.severity());
        Some(Missed { sides, branch: branch.map(|fork| cfg.last(fork)), condition, severity })
    }
}

/// Of the copies of an instruction, the one that was called from the same lines.
fn point_at(flow: &Flow, place: &Place) -> Point {
    let cfg = &flow.cfg;
    let blocks =
        cfg.blocks().filter(|&block| flow.is_live(block) && cfg[block].function.name == place.function);
    let points = blocks.flat_map(|block| {
        cfg[block].instructions.clone().map(move |instruction| Point { block, instruction })
    });
    let copies = points.filter(|&point| cfg.instruction(point).address == place.address);
    // One line of a listing may be several instructions, of which one does the work.
    let is_event = |point: Point| flow.events_in(point.block).any(|(_, event)| event.point == point);
    copies
        .min_by_key(|&point| (cfg.source(point) != place.source, !is_event(point)))
        .unwrap_or(cfg.last(BlockId::ENTRY))
}

pub(super) fn event_at(flow: &Flow, place: &Place) -> Option<EventId> {
    let point = point_at(flow, place);
    let mut events = flow.events_in(point.block);
    events
        .find(|(_, event)| event.point == point && !matches!(event.action, Action::Mark(_)))
        .map(|(id, _)| id)
}
