//! Executes one instruction for the running lanes of a warp.

use super::asynchronous::Device;
use super::block::{Block, Common, Warp};
use super::flow::Path;
use super::memory::Words;
use super::program::{Located, Pc, Program};
use super::record::{Event, Position, Recorder};
use super::value::Value;
use super::{Lanes, Shortcut};
use crate::ir::{Coherence, Expr, Op, Output, Reconvergence, Reg, Space};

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
    pub device: &'m mut Device,
    pub peers: Peers<'m>,
    pub common: &'m mut Common,
    pub warp: &'m mut Warp,
    /// `None` lets it be any time.
    pub clock: Option<u64>,
    pub recorder: &'m mut Recorder<'a>,
    /// While asynchronous work lands: where the warp started it.
    pub started_at: Option<Position>,
}

/// The other blocks of the cluster, by rank.
pub struct Peers<'m> {
    pub lower: &'m mut [Block],
    pub higher: &'m mut [Block],
}

pub fn fault<T>(reason: impl Into<String>) -> Result<T, Stop> {
    Err(Stop::Fault { reason: reason.into(), address: None })
}

pub fn unsupported<T>(reason: impl Into<String>) -> Result<T, Stop> {
    Err(Stop::Unsupported(reason.into()))
}

impl Executor<'_, '_> {
    /// Of this block or another of its cluster.
    #[inline]
    pub fn common_of(&mut self, block: u64) -> &mut Common {
        let mut peers = self.peers.lower.iter_mut().chain(self.peers.higher.iter_mut());
        peers.find(|peer| peer.number() == block).map_or(self.common, |peer| &mut peer.common)
    }

    /// Whether that is another block of the cluster, and has ended.
    pub fn has_exited(&self, block: u64) -> bool {
        self.peers
            .lower
            .iter()
            .chain(self.peers.higher.iter())
            .any(|peer| peer.number() == block && peer.live_warps() == 0)
    }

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
        matches!(self.program.op(path.pc), Some(Op::Store { access, .. }) if access.space == Space::Shared && access.coherence != Coherence::Plain)
    }

    /// Whether the next instruction of `path` reaches beyond its own warp.
    #[inline]
    pub fn is_visible(&self, path: Path) -> bool {
        let Located { instruction, shortcut, .. } = self.program.code[path.pc as usize];
        let Some(instruction) = instruction else { return true };
        if let Some(shortcut) = shortcut {
            return shortcut == Shortcut::Unguarded && instruction.op == Op::Exit;
        }
        let is_shared = match &instruction.op {
            Op::Load { access, .. } | Op::Store { access, .. } => !self.is_local(access, path.lanes),
            Op::Fence { invalidates_cache, .. } => *invalidates_cache,
            Op::Atomic { .. }
            | Op::Mbarrier { .. }
            | Op::Async(_)
            | Op::Pool(_)
            | Op::ClusterBarrier { .. }
            | Op::WarpgroupSync
            | Op::InvalidateCache
            | Op::Barrier { .. }
            | Op::Exit => true,
            _ => false,
        };
        is_shared && self.guarded(instruction.guard.as_ref(), path.lanes) != (Lanes::NONE, Lanes::NONE)
    }

    /// Of `lanes`: those for which the guard holds, and those for which that is not known.
    fn guarded(&self, guard: Option<&Expr>, lanes: Lanes) -> (Lanes, Lanes) {
        let Some(guard) = guard else { return (lanes, Lanes::NONE) };
        self.with_value(guard, lanes, |value| (value.truths() & lanes, value.unknown & lanes))
    }

    /// Executes the instruction of the running `path`. `assumed` stands in for an unknown guard.
    pub fn step(&mut self, path: Path, assumed: Option<bool>) -> Result<(), Stop> {
        let Located { function, instruction, entry, shortcut } = self.program.code[path.pc as usize];
        let Some(instruction) = instruction else { return unsupported("the code ends here") };
        if let Some(problem) = function.problems.first() {
            return unsupported(problem);
        }
        if matches!(function.reconvergence, Reconvergence::PostDominator { .. })
            && self.program.shape.block.count() > 1
        {
            return unsupported(
                "PTX does not say where lanes reconverge; with a toolkit it is assembled first",
            );
        }
        if let Some(Shortcut::Jump(target)) = shortcut {
            self.recorder.begin_step(self.warp, path.pc, Lanes::NONE);
            self.warp.flow.jump(entry + target.0);
            return Ok(());
        }
        let guard = instruction.guard.as_ref().filter(|_| shortcut.is_none());
        let (mut lanes, undecided) = self.guarded(guard, path.lanes);
        match (&instruction.op, assumed) {
            _ if undecided.is_empty() => {}
            (Op::Compute(writes), _) => {
                writes.iter().for_each(|&(reg, _)| self.warp.registers.write(reg, &Value::UNKNOWN, undecided))
            }
            (Op::Opaque { outputs, .. }, _) => {
                outputs.iter().for_each(|&reg| self.warp.registers.write(reg, &Value::UNKNOWN, undecided))
            }
            // Data that decides only whether a result is stored need not be known.
            (Op::Store { access, .. }, None)
                if access.coherence == Coherence::Plain && self.clock.is_some() =>
            {
                self.store_unknown(access, undecided).map_err(|_| Stop::Undecided)?
            }
            (_, Some(true)) => lanes |= undecided,
            (_, Some(false)) => {}
            (_, None) => return Err(Stop::Undecided),
        }
        self.recorder.begin_step(self.warp, path.pc, lanes);
        self.recorder.skipped[path.pc as usize] |= lanes != path.lanes;
        let next = match &instruction.op {
            _ if lanes.is_empty() => Next::Follows,
            // Most instructions are these, so they skip the longer way.
            Op::Compute(writes) => {
                self.compute(writes, lanes);
                Next::Follows
            }
            op => self.execute(op, path, lanes)?,
        };
        if next == Next::Follows {
            self.warp.flow.jump(path.pc + 1);
        }
        self.recorder.end_step(self.program, self.warp, path, lanes);
        Ok(())
    }

    #[inline(never)]
    fn execute(&mut self, op: &Op, path: Path, lanes: Lanes) -> Result<Next, Stop> {
        match op {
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
                let is_any_open = !self.warp.flow.barriers.is_empty();
                if is_any_open && self.known(members, lanes)?[lanes.first()] != u32::from(barrier.0) {
                    return unsupported("moving one convergence barrier to another is not modelled");
                }
            }
            Op::Trap => return fault("the kernel traps"),
            Op::Opaque { outputs, .. } => {
                outputs.iter().for_each(|&reg| self.write(Some(reg), &Value::UNKNOWN, lanes))
            }
            Op::Async(started) => self.start(started, lanes)?,
            Op::Pool(op) => self.pool(op, lanes)?,
            Op::Unknown { .. } => return unsupported("this instruction is not understood"),
            _ => return self.redirect(op, path, lanes),
        }
        Ok(Next::Follows)
    }

    fn compute(&mut self, writes: &[(Reg, Expr)], lanes: Lanes) {
        // The recursion reads every operand before it writes any result.
        if let Some(((reg, value), earlier)) = writes.split_last() {
            let mut result = Value::ZERO;
            self.eval_into(value, lanes, &mut result);
            if !earlier.is_empty() {
                self.compute(earlier, lanes);
            }
            self.warp.registers.write(*reg, &result, lanes);
        }
    }

    pub fn write(&mut self, output: Output, value: &Value, lanes: Lanes) {
        if let Some(reg) = output {
            self.warp.registers.write(reg, value, lanes);
        }
    }

    pub fn running_pc(&self) -> Pc {
        self.warp.flow.paths.last().map_or(0, |path| path.pc)
    }

    /// Where `lanes` of the running path are.
    pub fn site(&self, lanes: Lanes) -> Position {
        Position::new(self.warp, self.running_pc(), lanes)
    }

    pub fn running_site(&self) -> Position {
        self.site(self.warp.flow.paths.last().map_or(Lanes::NONE, |path| path.lanes))
    }

    pub fn note(&mut self, event: Event, lanes: Lanes) {
        let site = self.site(lanes);
        self.recorder.note(site, event);
    }
}

#[derive(PartialEq)]
pub enum Next {
    /// The running path goes on to the next instruction.
    Follows,
    /// The instruction has said what runs next.
    Chosen,
}
