//! Proves that a run never ends, by finding a cycle in a copy of it.
//!
//! The copy runs with the clock unknown until every lane is back where it was. Words that changed
//! on the way, such as spin counters, become unknown, and it runs on. Once a pass changes nothing
//! that is known, and no unknown word has decided anything, that pass repeats for ever.

use rustc_hash::FxHashMap;

use super::block::{Block, Warp};
use super::execute::{Executor, Stop};
use super::flow::{Flow, Path};
use super::machine::Machine;
use super::program::Program;
use super::record::{Cycle, Recorder};
use crate::ir::{MbarrierOp, Op};

/// A change spreads by one variable a pass, and rarely far.
const MAX_WIDENINGS: usize = 12;
const MAX_PRIVATE_TURNS: usize = 16;
const MAX_FORK_STEPS: u64 = 20_000;
/// A prime, so that a warp's turns end at each point of its loop in time.
const LONG_TURNS: u32 = 13;

/// The cycle that `machine` is caught in, if one shows within about `effort` instructions a pass.
pub fn find_cycle(program: &Program, machine: &Machine, effort: u64) -> Option<Cycle> {
    if machine.has_more_to_come(program) {
        return None;
    }
    let cycle = Search::new(program, machine, effort, 1).prove()?;
    // Warps that undo each other's writes may be stuck only for as long as they move in step.
    if cycle.changes_memory && machine.warps().filter(|warp| !warp.flow.live.is_empty()).count() > 1 {
        Search::new(program, machine, effort, LONG_TURNS).prove()?;
    }
    Some(cycle)
}

#[derive(Clone, Copy, PartialEq)]
enum Moving {
    All,
    /// Only warps whose next instruction no other warp could notice.
    UpToAccess,
}

struct Search<'m, 'a> {
    program: &'m Program<'a>,
    machine: Machine,
    recorder: Recorder<'a>,
    effort: u64,
    turns: u32,
}

impl<'m, 'a> Search<'m, 'a> {
    fn new(program: &'m Program<'a>, machine: &Machine, effort: u64, turns: u32) -> Search<'m, 'a> {
        Search { program, machine: machine.clone(), recorder: Recorder::new(program, 0), effort, turns }
    }

    fn prove(mut self) -> Option<Cycle> {
        // The first search is patient, since a pass that changes little may be several loops long.
        let (mut least_rounds, first_syncs) = (u64::MAX, self.machine.device.syncs);
        for _ in 0..MAX_WIDENINGS {
            // A back-off is entered at no fixed point, so a pass is measured from its end.
            (0..MAX_PRIVATE_TURNS).try_for_each(|_| self.round(Moving::UpToAccess))?;
            let start = self.machine.clone();
            let (departures, rounds, mut end) = self.closest_return(&start, least_rounds)?;
            if departures == 0 {
                self.recorder.cycle = Some(Cycle::default());
                let syncs = start.device.syncs;
                self.machine = start;
                (0..rounds).try_for_each(|_| self.round(Moving::All))?;
                let lies_ahead = syncs != first_syncs && syncs == self.machine.device.syncs;
                return self.recorder.cycle.map(|cycle| Cycle { lies_ahead, ..cycle });
            }
            end.widen(&start);
            (self.machine, least_rounds) = (end, rounds);
        }
        None
    }

    /// Of the states with all lanes back where they were at `start`, the one that differs least:
    /// in how many words, after how many rounds, and the state.
    fn closest_return(&mut self, start: &Machine, least_rounds: u64) -> Option<(usize, u64, Machine)> {
        let limit = self.recorder.instructions + self.effort;
        let mut best: Option<(usize, u64, Machine)> = None;
        for rounds in 1.. {
            self.round(Moving::All)?;
            if self.machine.is_placed_like(start) {
                self.recorder.instructions +=
                    (start.global.page_count() / 4 + 8 * start.warps().count()) as u64;
                let departures = self.machine.departures(start);
                if let Some(count) =
                    departures.filter(|&count| best.as_ref().is_none_or(|best| count < best.0))
                {
                    best = Some((count, rounds, self.machine.clone()));
                }
            }
            let is_enough = best.as_ref().is_some_and(|best| best.0 == 0 || rounds >= least_rounds);
            if is_enough || self.recorder.instructions >= limit {
                break;
            }
        }
        best
    }

    /// Gives every warp its turns. `None` if lanes exit, or what happens next is not certain.
    fn round(&mut self, moving: Moving) -> Option<()> {
        let Search { program, machine, recorder, .. } = self;
        recorder.instructions += 1;
        for block in 0..machine.blocks.len() {
            for warp in 0..machine.blocks[block].warps.len() {
                let turn = |executor: &mut Executor| {
                    let live = executor.warp.flow.live;
                    if moving == Moving::UpToAccess && executor.is_at_access() {
                        return Ok(());
                    }
                    match executor.turn() {
                        Err(Stop::Undecided) => executor.pass_fork()?,
                        other => other?,
                    }
                    if executor.warp.flow.live == live { Ok(()) } else { Err(Stop::Undecided) }
                };
                for _ in 0..self.turns {
                    if machine.blocks[block].warps[warp].flow.running().is_some() {
                        machine.turn(program, recorder, (block, warp), None, turn).ok()?;
                    }
                }
            }
        }
        (!machine.has_more_to_come(program)).then_some(())
    }
}

impl Executor<'_, '_> {
    fn is_at_access(&self) -> bool {
        self.warp.flow.running().is_some_and(|path| self.is_visible(path))
    }

    /// Gets past a branch on an unknown word, as in a back-off timed by the clock. If its sides
    /// differ in what they read, it is enough that they agree on what they next write.
    fn pass_fork(&mut self) -> Result<(), Stop> {
        if self.is_at_access() {
            return Err(Stop::Undecided);
        }
        let (start, program) = (self.warp.clone(), self.program);
        let only_reads = |path: Path| {
            matches!(
                program.op(path.pc),
                Some(Op::Load { .. } | Op::Mbarrier { op: MbarrierOp::Test { .. }, .. })
            )
        };
        self.go_both_ways(start.clone(), |_| false).or_else(|_| self.go_both_ways(start, only_reads))
    }

    /// Follows every way from `start` to the next access that it does not pass over, which must be
    /// the same for all.
    fn go_both_ways(&mut self, start: Warp, passes_over: impl Fn(Path) -> bool) -> Result<(), Stop> {
        let limit = self.recorder.instructions + MAX_FORK_STEPS;
        let mut seen: FxHashMap<Flow, Warp> = FxHashMap::default();
        let mut open = vec![(start.clone(), None)];
        let mut end: Option<Warp> = None;
        while let Some((warp, mut assumed)) = open.pop() {
            *self.warp = warp;
            loop {
                let Some(path) =
                    self.warp.flow.running().filter(|&path| passes_over(path) || !self.is_visible(path))
                else {
                    if let Some(other) = &end {
                        self.warp.departures(other).ok_or(Stop::Undecided)?;
                        self.warp.widen(other);
                    }
                    end = Some(self.warp.clone());
                    break;
                };
                match self.step(path, assumed) {
                    Err(Stop::Undecided) if assumed.is_none() => {
                        open.extend([true, false].map(|side| (self.warp.clone(), Some(side))));
                        break;
                    }
                    _ if self.recorder.instructions > limit => return Err(Stop::Undecided),
                    other => other?,
                }
                assumed = None;
                let loops = self.warp.flow.running().is_some_and(|next| next.pc <= path.pc);
                if loops && !self.is_new(&mut seen) {
                    break;
                }
            }
        }
        // With no way out the warp never does anything again, which is what staying put amounts to.
        *self.warp = end.unwrap_or(start);
        Ok(())
    }

    /// Whether the warp is in a state that none of those `seen` covers. If so it joins them.
    fn is_new(&mut self, seen: &mut FxHashMap<Flow, Warp>) -> bool {
        if let Some(earlier) = seen.get(&self.warp.flow) {
            if self.warp.departures(earlier) == Some(0) {
                return false;
            }
            self.warp.widen(earlier);
        }
        seen.insert(self.warp.flow.clone(), self.warp.clone());
        true
    }
}

impl Warp {
    fn is_placed_like(&self, other: &Warp) -> bool {
        self.flow == other.flow
            && self.arrivals == other.arrivals
            && self.barrier_result == other.barrier_result
            && self.held_registers == other.held_registers
    }

    /// How many words that `earlier` knew are no longer so; `None` if the lanes are elsewhere.
    fn departures(&self, earlier: &Warp) -> Option<usize> {
        let local = self.is_placed_like(earlier).then(|| self.local.departures(&earlier.local))??;
        Some(local + self.registers.departures(&earlier.registers))
    }

    fn widen(&mut self, earlier: &Warp) {
        self.registers.widen(&earlier.registers);
        self.local.widen(&earlier.local);
    }
}

impl Machine {
    fn is_placed_like(&self, other: &Machine) -> bool {
        self.device.in_flight.len() == other.device.in_flight.len()
            && self.warps().zip(other.warps()).all(|(now, then)| now.is_placed_like(then))
            && self
                .blocks
                .iter()
                .zip(&other.blocks)
                .all(|(now, then)| now.common.barriers == then.common.barriers)
    }

    fn departures(&self, earlier: &Machine) -> Option<usize> {
        let in_block = |(now, then): (&Block, &Block)| {
            [
                now.common.shared.departures(&then.common.shared),
                now.common.cache.departures(&then.common.cache),
            ]
        };
        let warps = self.warps().zip(earlier.warps()).map(|(now, then)| now.departures(then));
        self.blocks
            .iter()
            .zip(&earlier.blocks)
            .flat_map(in_block)
            .chain(warps)
            .chain([self.global.departures(&earlier.global)])
            .sum()
    }

    fn widen(&mut self, earlier: &Machine) {
        self.global.widen(&earlier.global);
        for (now, then) in self.blocks.iter_mut().zip(&earlier.blocks) {
            now.common.shared.widen(&then.common.shared);
            now.common.cache.widen(&then.common.cache);
            now.warps.iter_mut().zip(&then.warps).for_each(|(now, then)| now.widen(then));
        }
    }
}
