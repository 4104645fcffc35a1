//! Branches, calls, and the instructions at which lanes wait.

use super::Lanes;
use super::block::{CLUSTER_BARRIER, FIRST_WARPGROUP_BARRIER, NAMED_BARRIERS, WARPGROUP_WARPS};
use super::execute::{Executor, Next, Stop, fault, unsupported};
use super::flow::{Path, Wait};
use super::log::{Act, Barrier};
use super::mbarrier::{Mbarrier, Refusal};
use super::program::Pc;
use super::record::Event;
use crate::ir::{BarrierKind, BranchWhen, Callee, Expr, Op, WARP_SIZE};

const MAX_OPEN_CALLS: usize = 4096;

impl Executor<'_, '_> {
    /// The instructions that can change which lanes run where.
    pub fn redirect(&mut self, op: &Op, path: Path, lanes: Lanes) -> Result<Next, Stop> {
        let entry = self.program.code[path.pc as usize].entry;
        match op {
            Op::Branch { target, when } if self.is_taken(when, path, lanes)? => {
                self.branch(&[(entry + target.0, lanes)], path)
            }
            Op::IndirectBranch { address, .. } => {
                let groups = self.targets(address, lanes, |address| self.code_at(path.pc, address))?;
                self.branch(&groups, path);
            }
            Op::Call(callee) => return self.call(callee, path, lanes),
            Op::Return { .. } => {
                let live = self.warp.flow.live;
                self.warp.flow.leave_call(lanes, self.program.branch_order);
                self.common.unsettled |= live != self.warp.flow.live;
            }
            Op::Exit => {
                self.note(Event::Exit, lanes);
                if lanes == self.warp.flow.live {
                    self.log(lanes, None, Act::Exit, None);
                }
                self.warp.flow.exit(lanes);
                self.common.unsettled = true;
                self.complete_warp_syncs();
            }
            Op::PopToken(kind) => {
                self.note_wait(lanes);
                self.warp
                    .flow
                    .park(*kind, lanes)
                    .map_or_else(|| fault("the token stack has no token for this"), Ok)?;
            }
            Op::ConvergenceWait(barrier) => self.wait(vec![(Wait::Convergence(*barrier), lanes)]),
            Op::ConvergenceLeave(barrier) => {
                self.warp.flow.leave(*barrier, lanes);
                self.branch(&[], path);
            }
            Op::WarpSync { mask, collective } => {
                let masks = self.known(mask, lanes)?;
                self.wait(lanes.group_by(|lane| Wait::WarpSync {
                    mask: Lanes(masks[lane]),
                    anywhere: collective.is_some(),
                }));
            }
            Op::Barrier { id, count, kind, .. } => return self.barrier(id, count.as_ref(), kind, lanes),
            Op::ClusterBarrier { waits } => return Ok(self.cluster_barrier(*waits, lanes)),
            Op::WarpgroupSync => {
                let id =
                    usize::from(FIRST_WARPGROUP_BARRIER) + (self.warp.id.warp / WARPGROUP_WARPS) as usize;
                return self.meet(id, WARPGROUP_WARPS * WARP_SIZE as u32, &BarrierKind::Sync, lanes);
            }
            Op::Yield | Op::Sleep => self.warp.flow.give_way(),
            _ => return Ok(Next::Follows),
        }
        Ok(Next::Chosen)
    }

    fn is_taken(&self, when: &BranchWhen, path: Path, lanes: Lanes) -> Result<bool, Stop> {
        let is_together = |mask| {
            let masks = self.known(mask, lanes)?;
            Ok(lanes
                .iter()
                .all(|lane| Lanes(masks[lane]) & self.warp.flow.live == Lanes(masks[lane]) & path.lanes))
        };
        match when {
            BranchWhen::Always => Ok(true),
            BranchWhen::Unanimous => Ok(lanes == path.lanes),
            BranchWhen::Converged(mask) => is_together(mask),
            BranchWhen::Diverged(mask) => is_together(mask).map(|together| !together),
        }
    }

    fn branch(&mut self, groups: &[(Pc, Lanes)], path: Path) {
        match *groups {
            [(target, lanes)] if lanes == path.lanes => return self.warp.flow.jump(target),
            [(_, lanes), ..] => self.note(Event::Split { others: path.lanes - lanes }, lanes),
            [] => {}
        }
        self.warp.flow.branch(groups, self.program.branch_order);
    }

    /// Groups the lanes by where `address` leads.
    fn targets(
        &self,
        address: &Expr,
        lanes: Lanes,
        resolve: impl Fn(u32) -> Result<Pc, Stop>,
    ) -> Result<Vec<(Pc, Lanes)>, Stop> {
        let addresses = self.known(address, lanes)?;
        lanes
            .group_by(|lane| addresses[lane])
            .into_iter()
            .map(|(address, group)| Ok((resolve(address)?, group)))
            .collect()
    }

    fn code_at(&self, pc: Pc, address: u32) -> Result<Pc, Stop> {
        self.program
            .at_address(pc, address)
            .map_or_else(|| unsupported(format!("no code is known at {address:#x}")), Ok)
    }

    /// Where a call of `name` enters; for output, which changes nothing here, straight back.
    fn entry_of(&self, name: &str, site: Pc) -> Result<Pc, Stop> {
        match (self.program.entry(name), name) {
            (Some(entry), _) => Ok(entry),
            (None, "vprintf") => Ok(site + 1),
            (None, "__assertfail") => fault("an assertion fails"),
            (None, _) => unsupported(format!("the code of `{name}` is not at hand")),
        }
    }

    fn call(&mut self, callee: &Callee, path: Path, lanes: Lanes) -> Result<Next, Stop> {
        let groups = match callee {
            Callee::Local(target) => vec![(self.program.code[path.pc as usize].entry + target.0, lanes)],
            Callee::Named(name) => vec![(self.entry_of(name, path.pc)?, lanes)],
            Callee::Indirect { address, .. } => {
                self.targets(address, lanes, |address| match self.program.symbol_at(address.into()) {
                    Some(name) => self.entry_of(&name, path.pc),
                    None => self.code_at(path.pc, address),
                })?
            }
            Callee::Unresolved => return unsupported("the listing does not say what this calls"),
        };
        if groups.iter().all(|&(entry, _)| entry == path.pc + 1) && !matches!(callee, Callee::Local(_)) {
            return Ok(Next::Follows);
        }
        if self.warp.flow.enter_call(path.pc, lanes) > MAX_OPEN_CALLS {
            return fault("the call stack overflows");
        }
        self.branch(&groups, path);
        Ok(Next::Chosen)
    }

    fn wait(&mut self, groups: Vec<(Wait, Lanes)>) {
        self.note_wait(groups.iter().map(|&(_, lanes)| lanes).collect());
        self.warp.flow.block(groups);
        self.complete_warp_syncs();
    }

    /// Releases each group whose warp sync is complete, and lets the warp go on.
    fn complete_warp_syncs(&mut self) {
        let flow = &self.warp.flow;
        let is_complete =
            |path: &&Path| matches!(path.wait, Wait::WarpSync { .. }) && flow.awaited(path).is_empty();
        let complete: Vec<Path> = flow.paths.iter().filter(is_complete).copied().collect();
        for (index, first) in complete.iter().enumerate() {
            if complete[..index].iter().any(|earlier| earlier.wait == first.wait) {
                continue;
            }
            let group: Vec<Path> = complete.iter().filter(|path| path.wait == first.wait).copied().collect();
            self.exchange_apart(&group);
            let lanes: Lanes = group.iter().map(|path| path.lanes).collect();
            self.warp.flow.release(|path| !(path.lanes & lanes).is_empty());
        }
        self.warp.flow.settle();
    }

    /// Lanes that meet at different warp syncs still take part in one exchange, which follows each.
    fn exchange_apart(&mut self, group: &[Path]) {
        let following = |path: &Path| match self.program.op(path.pc + 1)? {
            Op::Collective { op, .. } if matches!(path.wait, Wait::WarpSync { anywhere: true, .. }) => {
                Some((op, path.lanes))
            }
            _ => None,
        };
        if let Some(parts) = group.iter().map(following).collect::<Option<Vec<_>>>() {
            self.exchange(&parts);
            self.warp.flow.paths.iter_mut().filter(|path| group.contains(path)).for_each(|path| path.pc += 1);
        }
    }

    fn barrier(
        &mut self,
        id: &Expr,
        count: Option<&Expr>,
        kind: &BarrierKind,
        lanes: Lanes,
    ) -> Result<Next, Stop> {
        let id = self.known(id, lanes)?[lanes.first()] as usize % NAMED_BARRIERS;
        let threads = count
            .map(|count| self.known(count, lanes))
            .transpose()?
            .map_or(0, |counts| counts[lanes.first()]);
        self.meet(id, threads, kind, lanes)
    }

    /// With 0 `threads`, the barrier is for the whole block.
    fn meet(&mut self, id: usize, threads: u32, kind: &BarrierKind, lanes: Lanes) -> Result<Next, Stop> {
        let mut barrier = self.common.barriers[id];
        let stated = std::mem::replace(
            &mut barrier.expected_warps,
            (threads > 0).then(|| threads.div_ceil(WARP_SIZE as u32)),
        );
        let named = Barrier::Named { block: self.warp.id.block, id: id as u8 };
        let pending = threads.saturating_sub(barrier.arrived_warps * WARP_SIZE as u32 + lanes.count());
        let state = (threads > 0).then(|| Mbarrier { expected: threads, pending, ..Mbarrier::default() });
        self.log(lanes, named, Act::Arrive { arrivals: lanes.count(), bytes: 0 }, state);
        if let Some((earlier, now)) =
            stated.zip(barrier.expected_warps).filter(|(earlier, now)| earlier != now)
        {
            self.recorder.refuse(Refusal::CountsDiffer);
            return fault(format!("barrier {id} is given a count of {earlier} warps, and then one of {now}"));
        }
        self.count_sync();
        if let BarrierKind::Reduce(reduction, predicate) = kind {
            let votes = self.known(predicate, lanes)?;
            barrier.reduction = Some(*reduction);
            barrier.voters += lanes.count();
            barrier.votes += lanes.iter().filter(|&lane| votes[lane] != 0).count() as u32;
        }
        self.common.barriers[id] = barrier;
        self.common.unsettled = true;
        self.warp.arrivals[id] |= lanes;
        if *kind == BarrierKind::Arrive {
            return Ok(Next::Follows);
        }
        self.log(lanes, named, Act::Miss { parity: None }, state);
        self.note_split(Wait::Barrier(id as u8), lanes);
        self.wait(vec![(Wait::Barrier(id as u8), lanes)]);
        Ok(Next::Chosen)
    }

    /// A wait holds only the lanes that have arrived in the phase under way.
    fn cluster_barrier(&mut self, waits: bool, lanes: Lanes) -> Next {
        let barrier = Barrier::Cluster { block: self.program.block_at_rank(self.warp.id.block, 0) };
        let arrivals = &mut self.warp.arrivals[usize::from(CLUSTER_BARRIER)];
        let is_held = waits && !(*arrivals & lanes).is_empty();
        let act = match waits {
            true if is_held => Act::Miss { parity: None },
            true => Act::Pass { parity: None },
            false => {
                *arrivals |= lanes;
                self.common.unsettled = true;
                Act::Arrive { arrivals: lanes.count(), bytes: 0 }
            }
        };
        self.log(lanes, barrier, act, None);
        self.count_sync();
        if !is_held {
            return Next::Follows;
        }
        self.wait(vec![(Wait::Barrier(CLUSTER_BARRIER), lanes)]);
        Next::Chosen
    }

    fn note_split(&mut self, wait: Wait, lanes: Lanes) {
        let here = self.running_pc();
        let is_aligned = |pc: Pc| {
            let mut before = (pc.saturating_sub(2)..pc).filter_map(|pc| self.program.op(pc));
            matches!(self.program.op(pc), Some(Op::Barrier { aligned: true, .. }))
                && !before.any(|op| matches!(op, Op::WarpSync { collective: Some(_), .. }))
        };
        let apart = self.warp.flow.paths.iter().find(|path| path.wait == wait && path.pc != here);
        if let Some(other) =
            apart.filter(|other| self.recorder.split.is_none() && is_aligned(other.pc) && is_aligned(here))
        {
            self.recorder.split =
                Some([super::record::Position::new(self.warp, other.pc, other.lanes), self.site(lanes)]);
        }
    }

    /// A whole warp that reaches a meeting point is not worth telling.
    fn note_wait(&mut self, lanes: Lanes) {
        if lanes != self.warp.flow.live {
            self.note(Event::Wait, lanes);
        }
    }
}
