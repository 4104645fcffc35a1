//! The slice of a kernel that decides its control and the operands of its barriers.
//!
//! What is left out costs no time, needs no argument and cannot fault. A branch that is left out goes
//! the shortest way to the exit, which leads past nothing that is kept.

use std::collections::{BTreeSet, VecDeque};

use rustc_hash::{FxHashMap, FxHashSet};

use super::origin::{Origin, Origins, REGISTERS, constant_at, slot};
use crate::cfg::{BlockId, Cfg, End, Point};
use crate::ir::{
    Access, AtomicOp, Bank, BranchWhen, Coherence, Expr, Function, InstrIndex, MbarrierOp, Op, Reg, Special,
    Work,
};
use crate::sim::{Shortcut, Slice};

/// An instruction, in whichever context.
type Key = (*const Function, u32);

#[derive(Clone, Copy, Default, PartialEq)]
struct Registers([u64; REGISTERS / 64]);

impl Registers {
    fn has(&self, reg: Reg) -> bool {
        self.0[slot(reg) / 64] >> (slot(reg) % 64) & 1 != 0
    }

    fn set(&mut self, reg: Reg, is_member: bool) {
        let (word, bit) = (&mut self.0[slot(reg) / 64], slot(reg) % 64);
        *word = *word & !(1 << bit) | u64::from(is_member) << bit;
    }

    fn feed(&self, expr: &Expr) -> bool {
        let mut feeds = false;
        leaves(expr, &mut |leaf| feeds |= matches!(leaf, Expr::Reg(reg) if self.has(*reg)));
        feeds
    }
}

fn leaves<'e>(expr: &'e Expr, visit: &mut impl FnMut(&'e Expr)) {
    match expr {
        Expr::Apply(_, terms) => terms.iter().for_each(|term| leaves(term, visit)),
        Expr::Bank(_, offset) => {
            visit(expr);
            leaves(offset, visit);
        }
        _ => visit(expr),
    }
}

/// What a slice takes from its launch.
#[derive(Default)]
pub struct Needs {
    /// The offsets of words among the parameters.
    pub words: BTreeSet<u32>,
    /// The offsets of the pointers that the whole kernel follows.
    pub pointers: BTreeSet<u32>,
    pub specials: FxHashSet<Special>,
    /// It accesses global memory through a pointer that cannot be traced to a parameter.
    pub follows_lost_pointer: bool,
    pub reads_global: bool,
    /// It polls global memory or takes atomic results from it, so blocks may depend on each other.
    pub shares_global: bool,
}

/// What an instruction does to memory.
#[derive(Clone, Copy, Default)]
struct Traffic {
    reads: Origin,
    /// None for a store of matrix results, which are taken to decide nothing.
    writes: Origin,
}

struct Slicer<'c, 'm> {
    cfg: &'c Cfg<'m>,
    traffic: FxHashMap<Point, Traffic>,
    kept: FxHashSet<Key>,
    /// The memories that kept instructions read.
    wanted: Origin,
    distances: Vec<u32>,
    needs: Needs,
}

pub fn slice(cfg: &Cfg, origins: &mut Origins) -> (Slice, Needs) {
    let mut slicer = Slicer {
        cfg,
        traffic: FxHashMap::default(),
        kept: FxHashSet::default(),
        wanted: Origin::NONE,
        distances: distances(cfg),
        needs: Needs::default(),
    };
    slicer.survey(origins);
    cfg.blocks().filter(|&block| cfg.is_header(block)).for_each(|header| slicer.keep_polls(header));
    slicer.close();
    (Slice { shortcuts: slicer.shortcuts(), reads_copies: slicer.wanted.meets(Origin::SHARED) }, slicer.needs)
}

pub fn sites<'c>(cfg: &'c Cfg, block: BlockId) -> impl DoubleEndedIterator<Item = Point> + 'c {
    cfg[block].instructions.clone().map(move |instruction| Point { block, instruction })
}

/// Whether threads can wait at it or for it.
pub fn synchronises(op: &Op) -> bool {
    match op {
        Op::Mbarrier { op: MbarrierOp::Invalidate, .. } => false,
        op => op.is_pipelined() || matches!(op, Op::Barrier { .. } | Op::WarpSync { .. } | Op::WarpgroupSync),
    }
}

impl<'m> Slicer<'_, 'm> {
    fn key(&self, site: Point) -> Key {
        (self.cfg[site.block].function, site.instruction)
    }

    fn is_kept(&self, site: Point) -> bool {
        self.kept.contains(&self.key(site))
    }

    fn keep(&mut self, site: Point) {
        self.kept.insert(self.key(site));
    }

    /// Keeps what synchronises, and notes where each access goes.
    fn survey(&mut self, origins: &mut Origins) {
        let (cfg, mut followed) = (self.cfg, Origin::NONE);
        for block in cfg.blocks() {
            let may_trap = cfg[block].end.successors().any(|next| self.distances[next.index()] == u32::MAX);
            origins.walk(cfg, block, |site, instruction, here| {
                // A kernel's own check of its block rules out guessed shapes, however far the whole kernel gets.
                let checks_block = may_trap && site == cfg.last(block) && {
                    let tested = here.of_all(&instruction.guard);
                    tested.meets(Origin::BLOCK_SIZE) && !tested.meets(Origin::PARAMETER)
                };
                if checks_block || synchronises(&instruction.op) {
                    self.keep(site);
                }
                let is_data = matches!(&instruction.op, Op::Store { words, .. } | Op::Atomic { operand: words, .. }
                    if here.of_all(words).meets(Origin::DATA));
                let mut memories = |access: &Access| {
                    let (memories, is_named) = here.memories(access);
                    followed = followed.with(if is_named { memories } else { Origin::NONE });
                    memories
                };
                let (reads, writes) = match &instruction.op {
                    Op::Load { access, .. } => (memories(access), Origin::NONE),
                    Op::Store { access, .. } => (Origin::NONE, memories(access)),
                    Op::Atomic { access, .. } => (memories(access), memories(access)),
                    Op::Async(started) => {
                        let places: Vec<Origin> = started.accesses().into_iter().map(memories).collect();
                        (places.get(1).copied().unwrap_or_default(), places.first().copied().unwrap_or_default())
                    }
                    _ => return,
                };
                self.traffic.insert(site, Traffic { reads, writes: if is_data { Origin::NONE } else { writes } });
            });
        }
        self.needs.pointers = origins.pointers(followed);

        // A debug build for Blackwell sets its mbarriers up with plain stores.
        let ops = || cfg.blocks().flat_map(|block| sites(cfg, block)).map(|site| &cfg.instruction(site).op);
        if ops().any(|op| matches!(op, Op::Mbarrier { .. }))
            && !ops().any(|op| matches!(op, Op::Mbarrier { op: MbarrierOp::Init { .. }, .. }))
        {
            self.wanted = Origin::SHARED;
        }
    }

    /// Keeps the exits of a loop that depend on a word which it reads again and again.
    fn keep_polls(&mut self, header: BlockId) {
        let cfg = self.cfg;
        let body = || cfg.loop_body(header).iter().flat_map(|&block| sites(cfg, block));
        let (mut changing, mut polled) = (Registers::default(), Registers::default());
        body().flat_map(|site| cfg.instruction(site).op.outputs()).for_each(|reg| changing.set(reg, true));
        let exits: FxHashSet<Point> = cfg.loop_exits(header).map(|(from, _)| cfg.last(from)).collect();
        for site in body().chain(body()) {
            let instruction = cfg.instruction(site);
            let is_polled = match &instruction.op {
                Op::Atomic { op, .. } => *op != AtomicOp::CompareStore,
                Op::Load { access, .. } if matches!(access.coherence, Coherence::Strong(_)) => true,
                Op::Load { access, .. } => !access.operands().any(|word| changing.feed(word)),
                op => op.operands().into_iter().any(|operand| polled.feed(operand)),
            };
            let is_decided = instruction.guard.as_ref().is_some_and(|guard| polled.feed(guard));
            if is_decided && exits.contains(&site) {
                self.keep(site);
            }
            for reg in instruction.op.outputs() {
                polled.set(reg, is_polled || is_decided || instruction.guard.is_some() && polled.has(reg));
            }
        }
    }

    /// Keeps all that kept instructions depend on: through registers, memory and control.
    fn close(&mut self) {
        let cfg = self.cfg;
        let mut live = vec![Registers::default(); cfg.block_count()];
        loop {
            let (mut has_grown, before) = (false, (self.kept.len(), self.wanted));
            for block in cfg.blocks().rev() {
                let mut now = Registers::default();
                for next in cfg[block].end.successors() {
                    now.0.iter_mut().zip(live[next.index()].0).for_each(|(word, more)| *word |= more);
                }
                let mut matters = false;
                sites(cfg, block).rev().for_each(|site| matters |= self.step_back(site, &mut now));
                if matters {
                    cfg.controllers(block).iter().for_each(|&fork| self.keep(cfg.last(fork)));
                }
                has_grown |= std::mem::replace(&mut live[block.index()], now) != now;
            }
            if !has_grown && before == (self.kept.len(), self.wanted) {
                return;
            }
        }
    }

    /// Turns the registers that are `live` after an instruction into those before. True if it is kept.
    fn step_back(&mut self, site: Point, live: &mut Registers) -> bool {
        let (instruction, after) = (self.cfg.instruction(site), *live);
        let (op, outputs) = (&instruction.op, instruction.op.outputs());
        let traffic = match op {
            Op::Compute(_) => Traffic::default(),
            _ => self.traffic.get(&site).copied().unwrap_or_default(),
        };
        let (is_used, is_read) =
            (outputs.iter().any(|&reg| after.has(reg)), traffic.writes.meets(self.wanted));
        // A BREAK belongs to the branch that follows it.
        let leads_a_branch = matches!(op, Op::ConvergenceLeave(_)) && self.is_kept(self.cfg.last(site.block));
        if is_used || is_read || leads_a_branch {
            self.keep(site);
        } else if !self.is_kept(site) {
            return false;
        }
        if instruction.guard.is_none() {
            outputs.iter().for_each(|&reg| live.set(reg, false));
        }
        let operands = match op {
            Op::Compute(writes) => {
                writes.iter().filter(|(reg, _)| after.has(*reg)).map(|(_, value)| value).collect()
            }
            Op::Opaque { .. } | Op::Return { .. } => Vec::new(),
            Op::Async(started) if !is_read && !matches!(started.work, Work::CancelCluster { .. }) => {
                started.signal_operands()
            }
            _ => op.operands(),
        };
        for operand in operands.into_iter().chain(&instruction.guard) {
            leaves(operand, &mut |leaf| match leaf {
                Expr::Reg(reg) => live.set(*reg, true),
                Expr::Special(special) => _ = self.needs.specials.insert(*special),
                Expr::Bank(Bank::Parameters, offset) => {
                    self.needs.words.extend(constant_at(self.cfg, site, offset).map(|offset| offset & !3))
                }
                _ => {}
            });
        }
        let is_lost = |memories: Origin| memories.with(Origin::GLOBAL) == memories;
        self.needs.follows_lost_pointer |= is_read && is_lost(traffic.writes) && !matches!(op, Op::Async(_));
        if is_used || is_read && matches!(op, Op::Async(_)) {
            self.needs.follows_lost_pointer |= is_lost(traffic.reads);
            self.wanted = self.wanted.with(traffic.reads);
            let is_strong = matches!(op, Op::Load { access, .. } | Op::Atomic { access, .. } if matches!(access.coherence, Coherence::Strong(_)));
            self.needs.reads_global |= traffic.reads.meets(Origin::GLOBAL);
            self.needs.shares_global |= traffic.reads.meets(Origin::GLOBAL) && is_strong;
        }
        true
    }

    fn shortcuts(&self) -> FxHashMap<std::sync::Arc<str>, Vec<Option<Shortcut>>> {
        let cfg = self.cfg;
        let mut all = FxHashMap::default();
        for block in cfg.blocks() {
            let function = cfg[block].function;
            let shortcuts =
                all.entry(function.name.clone()).or_insert_with(|| vec![None; function.instructions.len()]);
            // Where the run of skipped instructions that follows ends.
            let mut onward = cfg[block].instructions.end;
            for site in sites(cfg, block)
                .rev()
                .filter(|site| !cfg[block].guard_passed || site.instruction > cfg[block].instructions.start)
            {
                let shortcut = self.shortcut(site, onward);
                if shortcut != Some(Shortcut::Jump(InstrIndex(onward))) {
                    onward = site.instruction;
                }
                shortcuts[site.instruction as usize] = shortcut;
            }
        }
        all
    }

    fn shortcut(&self, site: Point, onward: u32) -> Option<Shortcut> {
        let (cfg, distances, jump) =
            (self.cfg, &self.distances, |index| Some(Shortcut::Jump(InstrIndex(index))));
        let (instruction, is_last) = (cfg.instruction(site), site == cfg.last(site.block));
        let end = Some(&cfg[site.block].end).filter(|_| is_last);
        // A call that is not followed is left out, and so is BRA.CONV, which the graph never takes.
        let is_unfollowed = |block: BlockId| {
            matches!(instruction.op, Op::Call(_)) && cfg.opaque_calls.contains(&cfg.last(block))
        };
        match (&instruction.op, end) {
            (Op::Branch { when: BranchWhen::Converged(_), .. }, _) => jump(onward),
            (Op::Branch { when: BranchWhen::Diverged(_), target }, Some(End::Next(_))) => jump(target.0),
            (_, Some(End::Fork { taken, .. })) if is_unfollowed(*taken) => jump(onward),
            _ if is_unfollowed(site.block) => jump(onward),
            _ if self.is_kept(site) => None,
            (op, Some(End::Fork { taken, skipped })) => match op {
                _ if distances[skipped.index()] <= distances[taken.index()] => jump(onward),
                Op::Branch { target, .. } => jump(target.0),
                _ => Some(Shortcut::Unguarded),
            },
            (Op::IndirectBranch { .. }, Some(end)) => {
                jump(cfg[end.successors().min_by_key(|next| distances[next.index()])?].instructions.start)
            }
            (Op::Branch { .. }, _) if instruction.guard.is_some() => jump(onward),
            (Op::ConvergenceLeave(_) | Op::Yield | Op::Sleep, _) => Some(Shortcut::Unguarded),
            (
                Op::Branch { .. }
                | Op::Call(_)
                | Op::Return { .. }
                | Op::Exit
                | Op::Trap
                | Op::PushToken { .. }
                | Op::PopToken(_)
                | Op::ConvergenceSetup(_)
                | Op::ConvergenceWait(_)
                | Op::InvalidateCache
                | Op::Fence { .. }
                | Op::Unknown { .. },
                _,
            ) => None,
            _ => jump(onward),
        }
    }
}

/// For each block, how many blocks lie between it and an exit.
fn distances(cfg: &Cfg) -> Vec<u32> {
    let mut distances = vec![u32::MAX; cfg.block_count()];
    let exits = cfg.blocks().filter(|&block| cfg[block].end == End::Exit);
    // An endless loop has its end where it jumps back.
    let latches = cfg.blocks().rev().filter(|&block| cfg[block].end.successors().any(|next| next <= block));
    for ends in [exits.collect()].into_iter().chain(latches.map(|latch| vec![latch])) {
        let mut pending: VecDeque<(BlockId, u32)> = ends.into_iter().map(|end| (end, 0)).collect();
        while let Some((block, distance)) = pending.pop_front() {
            if distances[block.index()] == u32::MAX {
                distances[block.index()] = distance;
                pending.extend(cfg[block].predecessors.iter().map(|&earlier| (earlier, distance + 1)));
            }
        }
    }
    distances
}
