//! Registers, and the pure expressions over them that instructions take as operands.

use std::sync::Arc;

use super::{ClusterValue, Prim};

/// A place that holds one word. `RZ` and `PT` are constants, not registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Reg {
    /// Per lane. PTX registers are numbered across the module, so no two functions share one.
    General(u32),
    Predicate(u32),
    /// One copy for the whole warp, even while its lanes are split.
    Uniform(u8),
    UniformPredicate(u8),
    /// A bit of the condition code.
    Flag(Flag),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Flag {
    Carry,
    Zero,
    Sign,
    Overflow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Axis {
    X,
    Y,
    Z,
}

/// One word of a 64-bit value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Half {
    Low,
    High,
}

/// A value that the hardware or the driver supplies, be it through a special register or through
/// constant bank 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Special {
    ThreadId(Axis),
    BlockId(Axis),
    BlockDim(Axis),
    GridDim(Axis),
    /// The lane masks (`SR_LTMASK` and its kin) are expressions over this.
    LaneId,
    /// The warp's slot: the same for its lanes, different between the warps of a block.
    WarpId,
    /// Any clock or timer.
    Clock(Half),
    /// The first value of the stack pointer, as an address in local memory.
    StackTop,
    /// Where generic addresses of shared memory begin.
    SharedWindow(Half),
    /// Where generic addresses of local memory begin.
    LocalWindow(Half),
    /// The block's rank in its cluster, which sm_90 folds into shared addresses.
    ClusterRank,
    Cluster(ClusterValue),
    DynamicSharedBytes,
    /// The address of the words on which `grid.sync()` counts; 0 unless the launch is cooperative.
    GridWorkspace(Half),
    /// Any other value that is fixed for a block (SM id, memory descriptor), by an arbitrary key.
    Other(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Bank {
    /// The kernel's parameters; the first is at offset 0.
    Parameters,
    Numbered(u8),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expr {
    Const(u32),
    Reg(Reg),
    Special(Special),
    /// The word at a byte offset of a constant bank.
    Bank(Bank, Box<Expr>),
    /// The address of a variable or function, filled in at load time.
    Symbol(Arc<str>, Half),
    Apply(Prim, Box<[Expr]>),
}

impl Expr {
    pub const FALSE: Expr = Expr::Const(0);
    pub const TRUE: Expr = Expr::Const(1);

    pub fn apply(prim: Prim, arguments: impl Into<Box<[Expr]>>) -> Expr {
        Expr::Apply(prim, arguments.into())
    }
}
