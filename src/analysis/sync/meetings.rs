//! Follows two lanes from a branch that splits their warp, to see whether they meet at the same syncs.

use std::collections::BTreeSet;
use std::rc::Rc;

use rustc_hash::FxHashSet;

use crate::analysis::{Action, Basis, EventId, Exchange, Flow, Kernel, Sources, Value, ValueId, Warp};
use crate::cfg::{BlockId, End, Point};
use crate::ir::{FunctionKind, Lanes, Reconvergence, Threads};

/// Syncs that the two lanes may pass in step, and blocks that one may pass between two.
const MAX_ROUNDS: usize = 12;
const MAX_BLOCKS: usize = 400;
/// Loop passes that one lane may make.
const MAX_PASSES: usize = 6;

/// A sampled warp in which a condition goes both ways.
#[derive(Clone)]
pub struct Split<'f> {
    pub point: Point,
    pub warp: Rc<Warp<'f>>,
    pub sides: [Lanes; 2],
    pub basis: Basis,
}

impl Split<'_> {
    pub fn is_certain(&self) -> bool {
        self.basis == Basis::Exact || self.basis == Basis::Launch && self.warp.scenario.ordinary
    }

    /// The start of a sentence that says what the split needs, if anything.
    pub fn condition(&self) -> String {
        match self.basis {
            _ if self.is_certain() => String::new(),
            Basis::Launch => "if a bound or size falls inside a warp, as it can here, ".to_owned(),
            _ => "if the lanes of a warp find different data, ".to_owned(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Barrier(EventId),
    WarpSync(EventId),
}

impl Stop {
    pub fn event(self) -> EventId {
        let (Stop::Barrier(event) | Stop::WarpSync(event)) = self;
        event
    }
}

/// The lanes of each side wait at their stop for those of the other.
pub struct Mismatch<'f> {
    pub split: Split<'f>,
    pub stops: [Stop; 2],
}

impl Mismatch<'_> {
    /// Each stop with the threads that wait there; first the one that comes first in the code.
    pub fn sides(&self, flow: &Flow) -> [(EventId, Threads); 2] {
        let mut sides =
            [0, 1].map(|side| (self.stops[side].event(), self.split.warp.threads(self.split.sides[side])));
        sides.sort_by_key(|side| flow[side.0].point);
        sides
    }
}

/// How `condition` at `point` splits `warp`, if the sample is a launch that can really happen.
fn split<'f>(warp: &Rc<Warp<'f>>, point: Point, condition: ValueId) -> Option<Split<'f>> {
    let lanes = warp.value_in(condition, point.block);
    if lanes.is_uniform() || lanes.basis == Basis::Unproven {
        return None;
    }
    // The caller of a device function sets up the bounds that it reads, which a sample cannot stand for.
    let is_callers =
        warp.flow.root().kind == FunctionKind::Device && warp.flow.depends_on(condition, Sources::MEMORY);
    if is_callers && lanes.basis == Basis::Launch {
        return None;
    }
    let arrival = warp.arrival(point.block);
    // A detour may contradict the very parameter that makes the split, so only thread ids may follow one.
    let present = if lanes.basis == Basis::Exact && arrival.basis == Basis::Exact {
        arrival.together()
    } else {
        arrival.sampled()
    };
    let sides = [present & lanes.holds(), present - lanes.holds()];
    let is_split = arrival.basis != Basis::Unproven && sides.iter().all(|side| !side.is_empty());
    is_split.then(|| Split { point, warp: warp.clone(), sides, basis: lanes.basis.max(arrival.basis) })
}

/// Warps of blocks with whole rows.
fn warps<'f>(kernel: &Kernel<'f>) -> impl Iterator<Item = Rc<Warp<'f>>> {
    let scenarios = kernel.samples.scenarios.clone().into_iter();
    scenarios
        .filter(|scenario| {
            !scenario.any_block && (scenario.shape[0] % 32 == 0 || scenario.shape[0] == scenario.threads())
        })
        .flat_map(move |scenario| {
            let indices =
                (0..scenario.warps()).filter(move |&index| index < 4 || index + 1 == scenario.warps());
            indices.map(move |index| kernel.samples.warp(scenario, 0, index))
        })
}

/// A launch in which the fork that ends `block` splits a warp.
pub fn split_at<'f>(kernel: &Kernel<'f>, block: BlockId) -> Option<Split<'f>> {
    let (point, condition) = (kernel.flow.cfg.last(block), kernel.flow.condition(block));
    warps(kernel).flat_map(|warp| warp.passes(block)).find_map(|warp| split(&warp, point, condition))
}

pub fn mismatches<'f>(kernel: &Kernel<'f>) -> Vec<Mismatch<'f>> {
    let (flow, cfg) = (kernel.flow, &kernel.flow.cfg);
    let syncs: Vec<_> =
        flow.events().filter(|(_, event)| event.action.is_sync()).map(|(_, event)| event).collect();
    let doubted: FxHashSet<ValueId> = kernel.proofs.meetings.open.values().flatten().copied().collect();
    if doubted.is_empty() {
        return Vec::new();
    }
    let controls = cfg.deciders(syncs.iter().map(|event| event.point.block), |_| true);
    let just_exits = |block: BlockId| {
        cfg[block].end == End::Exit && !flow.events_in(block).any(|(_, event)| event.action.is_sync())
    };
    let forks = cfg.blocks().filter(|&block| {
        controls.contains(&block)
            && matches!(cfg[block].end, End::Fork { .. })
            && !cfg[block].end.successors().any(just_exits)
    });
    let forks = forks.map(|block| (cfg.last(block), flow.condition(block)));
    let mut places: Vec<_> = forks.chain(syncs.iter().map(|event| (event.point, event.guard))).collect();
    // Lanes can miss each other only if one of them insists on its own instruction.
    let insisting =
        syncs.iter().filter(|event| !matches!(event.action, Action::WarpSync { anywhere: true, .. }));
    let can_insist = cfg.reaching(insisting.map(|event| event.point.block));
    places.retain(|&(point, condition)| can_insist[point.block.index()] && doubted.contains(&condition));
    let mut found: Vec<Mismatch> = Vec::new();
    for warp in warps(kernel).take_while(|_| syncs.len() > 1) {
        places.retain(|&(point, condition)| {
            // What cannot be proved of one warp cannot be proved of the next.
            if warp.value_in(condition, point.block).basis == Basis::Unproven
                && !warp.arrival(point.block).sampled().is_empty()
            {
                return false;
            }
            let splits = warp.clone().passes(point.block).filter_map(|warp| split(&warp, point, condition));
            let Some(mismatch) = { splits }.find_map(|split| mismatch(flow, &controls, split)) else {
                return true;
            };
            if found.iter().all(|known| !mismatch.stops.iter().all(|stop| known.stops.contains(stop))) {
                found.push(mismatch);
            }
            false
        });
        warp.forget();
    }
    found
}

fn mismatch<'f>(flow: &'f Flow<'f>, controls: &BTreeSet<BlockId>, split: Split<'f>) -> Option<Mismatch<'f>> {
    let [ayes, noes] = split.sides;
    // Neighbours share the smallest masks.
    let pairs = ayes.iter().flat_map(|a| noes.iter().map(move |b| (a, b)));
    let lanes: [usize; 2] = pairs.min_by_key(|&(a, b)| a ^ b)?.into();
    let mut runners = lanes.map(|lane| Runner {
        flow,
        controls,
        warp: split.warp.clone(),
        lane,
        at: split.point,
        passes: 0,
        basis: split.basis.max(Basis::Launch),
    });
    let mut stops = [runners[0].advance()?, runners[1].advance()?];
    for _ in 0..MAX_ROUNDS {
        let needs = [runners[0].needs(stops[0], lanes[1])?, runners[1].needs(stops[1], lanes[0])?];
        if needs == [true, true] && !meet(flow, stops) {
            return Some(Mismatch { split, stops });
        }
        if stops[0] == stops[1] && runners[0].passes == runners[1].passes {
            return None;
        }
        for side in (0..2).filter(|&side| !needs[side] || needs == [true, true]) {
            stops[side] = runners[side].advance()?;
        }
    }
    None
}

fn meet(flow: &Flow, stops: [Stop; 2]) -> bool {
    let [ours, theirs] = stops.map(|stop| &flow[stop.event()]);
    let is_one_instruction =
        std::ptr::eq(flow.cfg.instruction(ours.point), flow.cfg.instruction(theirs.point));
    is_one_instruction
        || match (&ours.action, &theirs.action) {
            (Action::WarpSync { anywhere: a, .. }, Action::WarpSync { anywhere: b, .. }) => *a && *b,
            (Action::Barrier(a), Action::Barrier(b)) => {
                a.id == b.id && stops.iter().all(|stop| is_unaligned(flow, stop.event()))
            }
            _ => false,
        }
}

/// In SASS, `barrier.sync` is a BAR inside a collective region.
fn is_unaligned(flow: &Flow, barrier: EventId) -> bool {
    let before = flow.events_in(flow[barrier].point.block).take_while(|(id, _)| *id < barrier).last();
    matches!(flow[barrier].action, Action::Barrier(barrier) if !barrier.aligned)
        || before.is_some_and(|(_, event)| {
            matches!(event.action, Action::WarpSync { anywhere: true, .. })
                && event.point.instruction + 2 >= flow[barrier].point.instruction
                && flow.root().reconvergence == Reconvergence::Barriers
        })
}

/// One lane, going where the sample sends it.
struct Runner<'a, 'f> {
    flow: &'f Flow<'f>,
    /// The forks that decide about a sync; the others are stepped over.
    controls: &'a BTreeSet<BlockId>,
    warp: Rc<Warp<'f>>,
    lane: usize,
    at: Point,
    passes: usize,
    /// The most that its way may rest on. A later branch on data is a split of its own.
    basis: Basis,
}

impl Runner<'_, '_> {
    fn word(&self, value: ValueId) -> Option<u32> {
        let lanes = self.warp.value_in(value, self.at.block);
        (lanes.basis <= self.basis).then(|| lanes.word(self.lane))
    }

    /// Whether `stop` waits for `other`.
    fn needs(&self, stop: Stop, other: usize) -> Option<bool> {
        match self.flow[stop.event()].action {
            Action::WarpSync { mask, .. } if self.is_revoted(mask) => None,
            Action::WarpSync { mask, .. } => Some(Lanes(self.word(mask)?).has(other)),
            _ => Some(true),
        }
    }

    /// Whether `mask` comes from a vote that the sample does not settle, such as one in an earlier pass.
    fn is_revoted(&self, mask: ValueId) -> bool {
        let values = &self.flow.values;
        values.closure([mask], |id| matches!(values[id], Value::Phi(..))).into_iter().any(|id| match &values
            [id]
        {
            Value::Exchange(point, Exchange::Ballot, voters) => {
                id != mask && self.flow.cfg.loop_of(point.block).is_some()
                    || self.warp.value_in(voters[0], point.block).basis == Basis::Unproven
            }
            _ => false,
        })
    }

    /// The next sync. Nothing if the lane exits, which holds nobody up, or if its way is not known.
    fn advance(&mut self) -> Option<Stop> {
        let (flow, cfg) = (self.flow, &self.flow.cfg);
        for _ in 0..MAX_BLOCKS {
            let block = self.at.block;
            let from = self.at;
            for (id, event) in
                flow.events_in(block).filter(|(_, event)| event.point >= from && event.action.is_sync())
            {
                if self.word(event.guard)? & 1 == 0 {
                    continue;
                }
                if flow.preluded(id).is_none() {
                    self.at.instruction = event.point.instruction + 1;
                    return Some(if matches!(event.action, Action::Barrier(_)) {
                        Stop::Barrier(id)
                    } else {
                        Stop::WarpSync(id)
                    });
                }
            }
            let next = match cfg[block].end {
                End::Next(next) => next,
                _ if !self.controls.contains(&block) => cfg.post_dominator(block)?,
                End::Fork { taken, skipped } => {
                    if self.word(flow.condition(block))? & 1 != 0 {
                        taken
                    } else {
                        skipped
                    }
                }
                _ => flow.switch_target(block, self.word(flow.condition(block))?)?,
            };
            if next <= block && cfg.is_header(next) {
                self.passes += 1;
                self.warp = (self.passes <= MAX_PASSES).then(|| self.warp.next_pass(next))?;
            }
            self.at = Point { block: next, instruction: 0 };
        }
        None
    }
}
