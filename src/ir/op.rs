//! What an instruction does.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Access, Async, AtomicOp, Expr, MbarrierOp, PoolOp, Prim, Reg, Scope};

/// A position in [`super::Function::instructions`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct InstrIndex(pub u32);

/// Where one word of a result goes; `None` discards it.
pub type Output = Option<Reg>;

/// All operands are read before any result is written. Multi-word values are low word first.
#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Op {
    /// Assignments to registers. None at all is an instruction without effect.
    Compute(Vec<(Reg, Expr)>),
    /// Known to take no part in control or synchronisation, but its results are not modelled:
    /// matrix products, texture fetches.
    Opaque {
        outputs: Vec<Reg>,
        inputs: Vec<Expr>,
    },
    /// Not in the opcode table, or malformed. `outputs` is every register that it may write.
    Unknown {
        mnemonic: Arc<str>,
        outputs: Vec<Reg>,
    },

    Load {
        outputs: Vec<Output>,
        access: Access,
    },
    Store {
        access: Access,
        words: Vec<Expr>,
    },
    /// `outputs` is empty for a reduction, and `compare` for all but the comparing operations.
    Atomic {
        op: AtomicOp,
        outputs: Vec<Output>,
        access: Access,
        operand: Vec<Expr>,
        compare: Vec<Expr>,
    },
    /// Orders earlier accesses before later ones.
    Fence {
        scope: Scope,
        invalidates_cache: bool,
    },
    /// Drops the SM's L1 lines: the acquire half of a fence.
    InvalidateCache,
    /// An operation on an mbarrier object in shared memory.
    Mbarrier {
        access: Access,
        op: MbarrierOp,
    },
    Async(Box<Async>),
    Pool(PoolOp),

    /// An exchange between the lanes that execute it together. It waits for nobody: a `*_sync`
    /// intrinsic is a `WarpSync` and then this. `members` narrows who takes part, where stated.
    Collective {
        op: Collective,
        members: Option<Expr>,
    },
    /// Waits for the live lanes of `mask`. `collective` opens a region that `EndCollective` closes
    /// just before that instruction; lanes at different such regions meet too.
    WarpSync {
        mask: Expr,
        collective: Option<InstrIndex>,
    },
    EndCollective,
    /// A block or named barrier. `count` is in threads; none means the whole block.
    Barrier {
        id: Expr,
        count: Option<Expr>,
        kind: BarrierKind,
        aligned: bool,
    },
    /// The result of the last reducing barrier: a count, or 0 or 1.
    BarrierResult {
        outputs: Vec<Reg>,
    },
    /// `wgmma.fence`. The four warps of a warpgroup multiply together, so one can release a stage for all.
    WarpgroupSync,
    ClusterBarrier {
        waits: bool,
    },

    /// Every condition on a register or flag is in the instruction's guard.
    Branch {
        target: InstrIndex,
        when: BranchWhen,
    },
    /// `address` is a byte address in this function; `targets` is all it can be.
    IndirectBranch {
        address: Expr,
        targets: Vec<InstrIndex>,
    },
    /// Returns go to the next instruction.
    Call(Callee),
    /// `address` is where to, on the generations that keep it in a register.
    Return {
        address: Option<Expr>,
    },
    Exit,
    Trap,

    /// SSY, PBK, PCNT, PRET: pushes a token that resumes at `resume`.
    PushToken {
        kind: Token,
        resume: InstrIndex,
    },
    /// SYNC or `.S`, BRK, CONT: parks the lanes at the newest token of the kind.
    PopToken(Token),
    /// BSSY: the active lanes become the barrier's members.
    ConvergenceSetup(ConvergenceBarrier),
    /// BSYNC: waits for the members that have not exited or yielded.
    ConvergenceWait(ConvergenceBarrier),
    /// BREAK: the lanes stop being members.
    ConvergenceLeave(ConvergenceBarrier),
    /// BMOV from the barrier's member mask.
    ConvergenceSave {
        barrier: ConvergenceBarrier,
        output: Output,
        clear: bool,
    },
    /// BMOV to it.
    ConvergenceRestore {
        barrier: ConvergenceBarrier,
        members: Expr,
    },
    /// Lets other lanes of the warp run.
    Yield,
    /// NANOSLEEP, which gives way like `Yield`.
    Sleep,
}

impl Op {
    /// The registers that it writes; of a call, none.
    pub fn outputs(&self) -> SmallVec<[Reg; 4]> {
        let present = |outputs: &[Output]| outputs.iter().flatten().copied().collect();
        match self {
            Op::Compute(assignments) => match assignments[..] {
                // The usual case needs no iterator.
                [(reg, _)] => SmallVec::from_buf_and_len([reg; 4], 1),
                _ => assignments.iter().map(|(reg, _)| *reg).collect(),
            },
            Op::Opaque { outputs, .. } | Op::Unknown { outputs, .. } | Op::BarrierResult { outputs } => {
                SmallVec::from_slice(outputs)
            }
            Op::Load { outputs, .. }
            | Op::Atomic { outputs, .. }
            | Op::Mbarrier { op: MbarrierOp::Arrive { token: outputs, .. }, .. } => present(outputs),
            Op::Mbarrier { op: MbarrierOp::Test { output, .. }, .. }
            | Op::ConvergenceSave { output, .. }
            | Op::Pool(PoolOp::TakeRegisters { granted: output, .. })
            | Op::Collective { op: Collective::Reduce { output, .. }, .. } => present(&[*output]),
            Op::Collective {
                op:
                    Collective::Vote { ballot: first, verdict: second, .. }
                    | Collective::Shuffle { output: first, in_range: second, .. }
                    | Collective::Match { output: first, verdict: second, .. }
                    | Collective::Elect { is_leader: first, leader: second },
                ..
            }
            | Op::Pool(PoolOp::TakeColumns { granted: first, first: second, .. }) => {
                present(&[*first, *second])
            }
            _ => SmallVec::new(),
        }
    }

    /// The expressions that it reads.
    pub fn operands(&self) -> Vec<&Expr> {
        match self {
            Op::Compute(assignments) => assignments.iter().map(|(_, value)| value).collect(),
            Op::Opaque { inputs, .. } => inputs.iter().collect(),
            Op::Load { access, .. } => access.operands().collect(),
            Op::Store { access, words } => access.operands().chain(words).collect(),
            Op::Atomic { access, operand, compare, .. } => {
                access.operands().chain(operand).chain(compare).collect()
            }
            Op::Mbarrier { access, op } => (access.operands())
                .chain(match op {
                    MbarrierOp::Init { state } => state.iter().collect(),
                    MbarrierOp::Invalidate => Vec::new(),
                    MbarrierOp::Arrive { count, bytes, .. } => vec![count, bytes],
                    MbarrierOp::Test { phase, .. } => vec![phase],
                })
                .collect(),
            Op::Async(started) => started.operands(),
            Op::Collective { op, members } => (members.iter())
                .chain(match op {
                    Collective::Vote { predicate: value, .. } | Collective::Reduce { value, .. } => {
                        vec![value]
                    }
                    Collective::Shuffle { value, lane, clamp, .. } => vec![value, lane, clamp],
                    Collective::Match { value, .. } => value.iter().collect(),
                    Collective::Elect { .. } => Vec::new(),
                })
                .collect(),
            Op::Barrier { id, count, kind, .. } => {
                let vote = if let BarrierKind::Reduce(_, vote) = kind { Some(vote) } else { None };
                [id].into_iter().chain(count).chain(vote).collect()
            }
            Op::Pool(op) => vec![op.operand()],
            Op::WarpSync { mask: operand, .. }
            | Op::Branch { when: BranchWhen::Diverged(operand) | BranchWhen::Converged(operand), .. }
            | Op::IndirectBranch { address: operand, .. }
            | Op::Call(Callee::Indirect { address: operand, .. })
            | Op::Return { address: Some(operand) }
            | Op::ConvergenceRestore { members: operand, .. } => vec![operand],
            _ => Vec::new(),
        }
    }

    /// Whether it makes its kernel a pipeline: one whose roles meet in other ways than all at once.
    pub fn is_pipelined(&self) -> bool {
        match self {
            Op::Mbarrier { .. } | Op::ClusterBarrier { .. } | Op::Pool(_) => true,
            Op::Async(started) => started.signal.is_some(),
            Op::Barrier { count, kind, .. } => count.is_some() || *kind == BarrierKind::Arrive,
            _ => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum BranchWhen {
    Always,
    /// BRA.DIV: the live lanes of the mask are not all here.
    Diverged(Expr),
    /// BRA.CONV: they are.
    Converged(Expr),
    /// BRA.U under a per-lane guard: taken only if the guard holds for every active lane.
    Unanimous,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Callee {
    /// A subroutine inside the same function's code.
    Local(InstrIndex),
    /// Another function of the module, or an external one such as `vprintf`.
    Named(Arc<str>),
    /// Through a register; `targets` is what the listing says it can be, if anything.
    Indirect { address: Expr, targets: Vec<Callee> },
    /// The listing does not say: cuobjdump prints relocated targets as 0.
    Unresolved,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Token {
    Sync,
    Break,
    Continue,
    /// PRET: the indirect branch that follows is a call, and `Return` comes back to `resume`.
    Return,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConvergenceBarrier(pub u8);

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum BarrierKind {
    Sync,
    /// Counts in without waiting.
    Arrive,
    /// Waits, and combines a predicate over the threads for `BarrierResult`.
    Reduce(BarrierReduction, Expr),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BarrierReduction {
    Count,
    All,
    Any,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Collective {
    /// `ballot` gets the mask of lanes whose predicate holds: for a true one, the active mask.
    Vote { mode: VoteMode, predicate: Expr, ballot: Output, verdict: Output },
    /// `clamp` packs the segment mask and the last lane, as in PTX.
    Shuffle { mode: ShuffleMode, value: Expr, lane: Expr, clamp: Expr, output: Output, in_range: Output },
    /// The mask of lanes with the same value; with `all`, the whole mask or 0.
    Match { all: bool, value: Vec<Expr>, output: Output, verdict: Output },
    /// Folds the lanes' values with a two-argument primitive.
    Reduce { prim: Prim, value: Expr, output: Output },
    /// Picks one lane.
    Elect { is_leader: Output, leader: Output },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum VoteMode {
    All,
    Any,
    Equal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ShuffleMode {
    Index,
    Up,
    Down,
    Butterfly,
}

impl ShuffleMode {
    /// The lane that `lane` reads from, unless that is out of range and it keeps its own value.
    pub fn source(self, lane: u32, operand: u32, clamp: u32) -> Option<u32> {
        let (operand, segment) = (operand & 31, clamp >> 8 & 31);
        let bound = lane & segment | clamp & 31 & !segment;
        match self {
            ShuffleMode::Up => lane.checked_sub(operand).filter(|&source| source >= bound),
            ShuffleMode::Down => Some(lane + operand).filter(|&source| source <= bound),
            ShuffleMode::Butterfly => Some(lane ^ operand).filter(|&source| source <= bound),
            ShuffleMode::Index => Some(lane & segment | operand & !segment).filter(|&source| source <= bound),
        }
    }
}
