//! Which lanes of a sampled warp get to a block or an event.

use super::per_lane::PerLane;
use crate::analysis::{Basis, EventId, ValueId, Warp};
use crate::cfg::{BlockId, End};
use crate::ir::{Lanes, WARP_SIZE};

const NEVER: u8 = u8::MAX;

/// For each lane, how many conditions must come out otherwise than in the sample for it to arrive.
/// So code behind `if (key == 42)` is still reached, and by the lanes that belong together.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    detours: [u8; WARP_SIZE],
    /// Of the conditions that can split the warp on the way.
    pub basis: Basis,
}

impl Arrival {
    const NOBODY: Arrival = Arrival { detours: [NEVER; WARP_SIZE], basis: Basis::Exact };

    pub fn detours(&self, lane: usize) -> u8 {
        self.detours[lane]
    }

    pub fn can_bring(&self, lane: usize) -> bool {
        self.detours[lane] != NEVER
    }

    pub fn possible(&self) -> Lanes {
        Lanes::matching(|lane| self.can_bring(lane))
    }

    /// The lanes that arrive in the sample as it is.
    pub fn sampled(&self) -> Lanes {
        Lanes::matching(|lane| self.detours[lane] == 0)
    }

    /// The lanes that arrive in the nearest launch in which any does.
    pub fn together(&self) -> Lanes {
        let fewest = self.detours.into_iter().fold(NEVER - 1, u8::min);
        Lanes::matching(|lane| self.detours[lane] == fewest)
    }

    fn or(self, other: Arrival) -> Arrival {
        let detours = std::array::from_fn(|lane| self.detours[lane].min(other.detours[lane]));
        Arrival { detours, basis: self.basis.max(other.basis) }
    }

    /// Those for which `goes` says yes, and with one more detour those for which it is not certain.
    fn through(
        self,
        condition: &PerLane,
        goes: impl Fn(usize) -> bool,
        is_certain: impl Fn(usize) -> bool,
    ) -> Arrival {
        let detours = std::array::from_fn(|lane| match self.detours[lane] {
            detours if detours == NEVER || goes(lane) => detours,
            _ if is_certain(lane) => NEVER,
            detours => (detours + 1).min(NEVER - 1),
        });
        Arrival {
            detours,
            basis: if condition.is_uniform() { self.basis } else { self.basis.max(condition.basis) },
        }
    }
}

impl Warp<'_> {
    /// The lanes that execute `event`.
    pub fn at(&self, event: EventId) -> Arrival {
        let event = &self.flow[event];
        let arrival = self.arrival(event.point.block);
        if event.guard == ValueId::TRUE {
            return arrival;
        }
        let guard = self.value_in(event.guard, event.point.block);
        arrival.through(&guard, |lane| guard.word(lane) & 1 != 0, |lane| guard.bits(lane).truth().is_some())
    }

    /// The lanes that execute `access` together, or for which a leader does.
    pub fn acting(&self, access: EventId) -> Lanes {
        let vote = self.flow.counted_vote(self.flow.memory(access));
        vote.map_or_else(|| self.at(access), |vote| self.arrival(vote.block)).together()
    }

    pub fn arrival(&self, block: BlockId) -> Arrival {
        if let Some((header, earlier)) = &self.earlier
            && block < *header
        {
            return earlier.arrival(block);
        }
        if let Some(&arrival) = self.memo.borrow().arrivals.get(&block) {
            return arrival;
        }
        let arrival = crate::analysis::deep(|| self.find_arrival(block));
        self.memo.borrow_mut().arrivals.insert(block, arrival);
        arrival
    }

    fn find_arrival(&self, block: BlockId) -> Arrival {
        let cfg = &self.flow.cfg;
        match (cfg.dominator(block), &self.earlier) {
            _ if !self.flow.is_live(block) => Arrival::NOBODY,
            (None, _) => {
                let exists = |lane: usize| self.first_thread() + (lane as u32) < self.scenario.threads();
                Arrival {
                    detours: std::array::from_fn(|lane| if exists(lane) { 0 } else { NEVER }),
                    ..Arrival::NOBODY
                }
            }
            (_, Some((header, earlier))) if *header == block => {
                cfg.latches(block).map(|latch| earlier.edge(latch, block)).fold(Arrival::NOBODY, Arrival::or)
            }
            // Whoever enters a branch or a loop comes out where it ends.
            (Some(above), _) if cfg.post_dominator(above) == Some(block) => self.arrival(above),
            _ => cfg.entries(block).map(|from| self.edge(from, block)).fold(Arrival::NOBODY, Arrival::or),
        }
    }

    pub fn edge(&self, from: BlockId, to: BlockId) -> Arrival {
        if let Some(&arrival) = self.memo.borrow().edges.get(&(from, to)) {
            return arrival;
        }
        let arrival = self.find_edge(from, to);
        self.memo.borrow_mut().edges.insert((from, to), arrival);
        arrival
    }

    fn find_edge(&self, from: BlockId, to: BlockId) -> Arrival {
        let (cfg, arrival) = (&self.flow.cfg, self.arrival(from));
        if matches!(cfg[from].end, End::Next(_)) || arrival.possible().is_empty() {
            return arrival;
        }
        let id = self.flow.condition(from);
        let condition = self.value_in(id, from);
        let End::Fork { taken, .. } = cfg[from].end else {
            let target = |lane| self.flow.switch_target(from, condition.word(lane));
            let is_certain =
                |lane| !condition.is_uniform() && condition.bits(lane).is_exact() && target(lane).is_some();
            return arrival.through(&condition, |lane| target(lane) == Some(to), is_certain);
        };
        let goes = if to == taken { condition.holds() } else { Lanes::ALL - condition.holds() };
        let is_certain = |lane| condition.bits(lane).truth().is_some();
        let leaves = cfg
            .loop_of(from)
            .is_some_and(|header| !cfg.loop_contains(header, to) && self.flow.values.home(id) >= header);
        if leaves && (condition.basis > Basis::Launch || (goes & arrival.together()).is_empty()) {
            // Those that stay in this pass leave in a later one.
            let exits = cfg.loop_of(from).map_or(0, |header| cfg.loop_exits(header).take(2).count());
            let leave_now = !(goes & arrival.together()).is_empty();
            return arrival.through(&condition, |_| leave_now || exits == 1, |_| false);
        }
        arrival.through(&condition, |lane| goes.has(lane), is_certain)
    }
}
