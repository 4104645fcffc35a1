//! Executes one instruction for the running lanes of a warp.

use std::borrow::Cow;

use super::Lanes;
use super::flow::{Path, Wait};
use super::machine::{BARRIERS, Common, Warp};
use super::memory::Words;
use super::program::{Located, Pc, Program};
use super::record::{Event, Recorder, Site};
use super::value::Value;
use crate::ir::{
    Axis, BarrierKind, BranchWhen, Callee, Coherence, Expr, Half, Op, Output, Prim, Reconvergence, Reg,
    Space, Special, WARP_SIZE,
};
use crate::launch::Dim3;

/// Where the stack begins in local memory.
const STACK_TOP: u32 = 0x00ff_fc00;
const MAX_OPEN_CALLS: usize = 4096;

pub enum Stop {
    Fault {
        reason: String,
        address: Option<u64>,
    },
    Unsupported(String),
    /// A value that could be anything decides what happens.
    Undecided,
}

pub struct Executor<'m, 'a> {
    pub program: &'m Program<'a>,
    pub global: &'m mut Words,
    pub common: &'m mut Common,
    pub warp: &'m mut Warp,
    /// `None` lets it be any time.
    pub clock: Option<u64>,
    pub recorder: &'m mut Recorder<'a>,
}

pub fn fault<T>(reason: impl Into<String>) -> Result<T, Stop> {
    Err(Stop::Fault { reason: reason.into(), address: None })
}

fn unsupported<T>(reason: impl Into<String>) -> Result<T, Stop> {
    Err(Stop::Unsupported(reason.into()))
}

fn coordinate(index: u64, size: Dim3, axis: Axis) -> u32 {
    let stride: u64 = size.0[..axis as usize].iter().map(|&size| u64::from(size)).product();
    (index / stride % u64::from(size.0[axis as usize])) as u32
}

fn half_of(value: u64, half: Half) -> Value {
    Value::splat(if half == Half::High { (value >> 32) as u32 } else { value as u32 })
}

impl Executor<'_, '_> {
    /// Runs up to the next instruction that other warps could notice, or once round a loop.
    pub fn turn(&mut self) -> Result<(), Stop> {
        while let Some(path) = self.warp.flow.running() {
            self.step(path, None)?;
            if self
                .warp
                .flow
                .running()
                .is_some_and(|next| next.pc <= path.pc || self.is_visible(next) && !self.unlocks_word(next))
            {
                break;
            }
        }
        Ok(())
    }

    /// Before Maxwell, a shared atomic locks its word from a load until this store.
    fn unlocks_word(&self, path: Path) -> bool {
        let op = self.program.code[path.pc as usize].instruction.map(|instruction| &instruction.op);
        matches!(op, Some(Op::Store { access, .. }) if access.space == Space::Shared && access.coherence != Coherence::Plain)
    }

    /// Whether the next instruction of `path` reaches beyond its own warp.
    pub fn is_visible(&self, path: Path) -> bool {
        let Some(instruction) = self.program.code[path.pc as usize].instruction else { return true };
        let is_shared = match &instruction.op {
            Op::Load { access, .. } | Op::Store { access, .. } => !self.is_local(access, path.lanes),
            Op::Fence { invalidates_cache, .. } => *invalidates_cache,
            Op::Atomic { .. } | Op::Mbarrier { .. } | Op::InvalidateCache | Op::Barrier { .. } | Op::Exit => {
                true
            }
            _ => false,
        };
        is_shared && self.guarded(instruction.guard.as_ref(), path.lanes) != (Lanes::NONE, Lanes::NONE)
    }

    /// Of `lanes`: those for which the guard holds, and those for which that is not known.
    fn guarded(&self, guard: Option<&Expr>, lanes: Lanes) -> (Lanes, Lanes) {
        let Some(guard) = guard else { return (lanes, Lanes::NONE) };
        let value = self.eval(guard, lanes);
        (value.truths() & lanes, value.unknown & lanes)
    }

    /// Executes the instruction of the running `path`. `assumed` stands in for an unknown guard.
    pub fn step(&mut self, path: Path, assumed: Option<bool>) -> Result<(), Stop> {
        let Some(instruction) = self.program.code[path.pc as usize].instruction else {
            return unsupported("the code ends here");
        };
        let (mut lanes, undecided) = self.guarded(instruction.guard.as_ref(), path.lanes);
        match (&instruction.op, assumed) {
            _ if undecided.is_empty() => {}
            (Op::Compute(writes), _) => {
                writes.iter().for_each(|&(reg, _)| self.warp.registers.write(reg, &Value::UNKNOWN, undecided))
            }
            (_, Some(true)) => lanes |= undecided,
            (_, Some(false)) => {}
            (_, None) => return Err(Stop::Undecided),
        }
        self.recorder.begin_step(self.warp, path.pc, lanes);
        if lanes.is_empty() || self.execute(&instruction.op, path, lanes)? == Next::Follows {
            self.warp.flow.jump(path.pc + 1);
        }
        self.recorder.end_step(self.program, self.warp, path, lanes);
        Ok(())
    }

    fn execute(&mut self, op: &Op, path: Path, lanes: Lanes) -> Result<Next, Stop> {
        match op {
            Op::Compute(writes) => self.compute(writes, lanes),
            Op::Load { outputs, access } => self.load(outputs, access, lanes)?,
            Op::Store { access, words } => self.store(access, words, lanes)?,
            Op::Atomic { op, outputs, access, operand, compare } => {
                self.atomic(*op, outputs, access, [operand, compare], lanes)?
            }
            Op::Mbarrier { access, op } => self.mbarrier(op, access, lanes)?,
            Op::InvalidateCache | Op::Fence { invalidates_cache: true, .. } => self.common.cache.clear(),
            Op::Fence { .. } | Op::EndCollective => {}
            Op::Collective { op, .. } => self.exchange(&[(op, lanes)]),
            Op::BarrierResult { outputs } => {
                let result = self.warp.barrier_result;
                for &reg in outputs {
                    let word = if let Reg::Predicate(_) = reg { result.min(1) } else { result };
                    self.write(Some(reg), &Value::splat(word), lanes);
                }
            }
            Op::PushToken { kind, resume } => {
                self.warp.flow.push_token(*kind, self.program.code[path.pc as usize].entry + resume.0)
            }
            Op::ConvergenceSetup(barrier) => self.warp.flow.barriers.push((*barrier, lanes)),
            // Barriers nest by themselves, so a saved one need only come back under its own name.
            Op::ConvergenceSave { barrier, output, .. } => {
                self.write(*output, &Value::splat(barrier.0.into()), lanes)
            }
            Op::ConvergenceRestore { barrier, members } => {
                if self.known(members, lanes)?[lanes.first()] != u32::from(barrier.0) {
                    return unsupported("moving one convergence barrier to another is not modelled");
                }
            }
            Op::Trap => return fault("the kernel traps"),
            Op::Opaque { .. } | Op::ClusterBarrier { .. } => {
                return unsupported("this instruction is not modelled");
            }
            Op::Unknown { .. } => return unsupported("this instruction is not understood"),
            _ => return self.redirect(op, path, lanes),
        }
        Ok(Next::Follows)
    }

    /// The instructions that can change which lanes run where.
    fn redirect(&mut self, op: &Op, path: Path, lanes: Lanes) -> Result<Next, Stop> {
        let Located { entry, function, .. } = self.program.code[path.pc as usize];
        if let Reconvergence::PostDominator { .. } = function.reconvergence {
            return unsupported("PTX does not say where lanes reconverge; simulate machine code instead");
        }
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
        let following = |path: &Path| match &self.program.code[path.pc as usize + 1].instruction?.op {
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
        let id = self.known(id, lanes)?[lanes.first()] as usize % BARRIERS;
        let threads = count
            .map(|count| self.known(count, lanes))
            .transpose()?
            .map_or(0, |counts| counts[lanes.first()]);
        let mut barrier = self.common.barriers[id];
        barrier.expected_warps = (threads > 0).then(|| threads.div_ceil(WARP_SIZE as u32));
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
        self.wait(vec![(Wait::Barrier(id as u8), lanes)]);
        Ok(Next::Chosen)
    }

    fn compute(&mut self, writes: &[(Reg, Expr)], lanes: Lanes) {
        // The recursion reads every operand before it writes any result.
        if let Some(((reg, value), earlier)) = writes.split_last() {
            let value = self.eval(value, lanes).into_owned();
            self.compute(earlier, lanes);
            self.warp.registers.write(*reg, &value, lanes);
        }
    }

    pub fn write(&mut self, output: Output, value: &Value, lanes: Lanes) {
        if let Some(reg) = output {
            self.warp.registers.write(reg, value, lanes);
        }
    }

    /// The words of a value that must be known in all of `lanes`.
    pub fn known(&self, expr: &Expr, lanes: Lanes) -> Result<[u32; WARP_SIZE], Stop> {
        let value = self.eval(expr, lanes);
        if (value.unknown & lanes).is_empty() { Ok(value.words) } else { Err(Stop::Undecided) }
    }

    /// Right in `lanes`, and arbitrary in the others.
    pub fn eval(&self, expr: &Expr, lanes: Lanes) -> Cow<'_, Value> {
        Cow::Owned(match expr {
            Expr::Reg(reg) => return Cow::Borrowed(self.warp.registers.read(*reg)),
            Expr::Const(word) => Value::splat(*word),
            Expr::Special(special) => self.special(*special),
            Expr::Symbol(name, half) => half_of(self.program.symbol(name), *half),
            Expr::Bank(bank, offset) => {
                let read = |offset| self.program.constant(self.running_pc(), *bank, offset);
                if let Expr::Const(offset) = **offset {
                    return Cow::Owned(read(offset).map_or(Value::UNKNOWN, Value::splat));
                }
                let mut value = self.eval(offset, lanes).into_owned();
                lanes.iter().for_each(|lane| value.set(lane, value.get(lane).and_then(read)));
                value
            }
            Expr::Apply(prim, arguments) => self.apply(*prim, arguments, lanes),
        })
    }

    fn apply(&self, prim: Prim, arguments: &[Expr], lanes: Lanes) -> Value {
        let eval = |argument| self.eval(argument, lanes);
        match (prim, arguments) {
            (Prim::Select, [condition, then, otherwise]) => {
                let (condition, mut value) = (eval(condition), eval(otherwise).into_owned());
                value.merge(&eval(then), condition.truths());
                value.unknown |= condition.unknown;
                value
            }
            (_, [a, b]) => {
                let (a, b) = (eval(a), eval(b));
                Value::apply_simple(prim, &a, &b).unwrap_or_else(|| by_lane(prim, &[a, b], lanes))
            }
            _ => by_lane(prim, &arguments.iter().map(eval).collect::<Vec<_>>(), lanes),
        }
    }

    fn special(&self, special: Special) -> Value {
        self.program.log(|log| _ = log.specials.insert(special));
        let (shape, id) = (self.program.shape, self.warp.id);
        match special {
            Special::ThreadId(axis) => Value::from_fn(|lane| {
                coordinate((id.warp as usize * WARP_SIZE + lane) as u64, shape.block, axis)
            }),
            Special::BlockId(axis) => Value::splat(coordinate(id.block, shape.grid, axis)),
            Special::BlockDim(axis) => Value::splat(shape.block.0[axis as usize]),
            Special::GridDim(axis) => Value::splat(shape.grid.0[axis as usize]),
            Special::LaneId => Value::from_fn(|lane| lane as u32),
            Special::WarpId => Value::splat(id.warp),
            Special::Clock(half) => self.clock.map_or(Value::UNKNOWN, |clock| half_of(clock, half)),
            Special::StackTop => Value::splat(STACK_TOP),
            Special::SharedWindow(half) => half_of(self.program.shared_window, half),
            Special::LocalWindow(half) => half_of(self.program.local_window, half),
            Special::ClusterRank => Value::ZERO,
            Special::Other(_) => Value::UNKNOWN,
        }
    }

    pub fn running_pc(&self) -> Pc {
        self.warp.flow.paths.last().map_or(0, |path| path.pc)
    }

    /// Where `lanes` of the running path are.
    pub fn site(&self, lanes: Lanes) -> Site {
        Site::new(self.warp, self.running_pc(), lanes)
    }

    pub fn running_site(&self) -> Site {
        self.site(self.warp.flow.paths.last().map_or(Lanes::NONE, |path| path.lanes))
    }

    pub fn note(&mut self, event: Event, lanes: Lanes) {
        let site = self.site(lanes);
        self.recorder.note(site, event);
    }

    /// A whole warp that reaches a meeting point is not worth telling.
    fn note_wait(&mut self, lanes: Lanes) {
        if lanes != self.warp.flow.live {
            self.note(Event::Wait, lanes);
        }
    }
}

#[derive(PartialEq)]
enum Next {
    /// The running path goes on to the next instruction.
    Follows,
    /// The instruction has said what runs next.
    Chosen,
}

fn by_lane(prim: Prim, arguments: &[Cow<Value>], lanes: Lanes) -> Value {
    let mut value =
        Value { unknown: arguments.iter().map(|argument| argument.unknown).collect(), ..Value::ZERO };
    let mut words = [0; 6];
    for lane in lanes.iter() {
        words.iter_mut().zip(arguments).for_each(|(word, argument)| *word = argument.words[lane]);
        value.words[lane] = prim.eval(&words);
    }
    value
}
