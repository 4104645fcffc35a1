//! The instructions of asynchronous pipelines: mbarriers, work that completes later, and pools.
//!
//! A shared address names a block of the cluster from bit 24. That counts in a generic address and in
//! an access of cluster scope; every other access stays in its own block.

use super::{Access, Axis, Expr, Output};

/// Where a shared address keeps its block's rank.
pub const RANK_SHIFT: u32 = 24;

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum MbarrierOp {
    /// Sets the object up. `state` is its two words in SASS, and the expected count in PTX.
    Init {
        state: Vec<Expr>,
    },
    Invalidate,
    /// Expects `bytes` more, or fewer if negative, and then arrives `count` times, which may be none.
    /// With `drops`, later phases expect that many arrivals less. `token` gets the state before.
    Arrive {
        count: Expr,
        bytes: Expr,
        drops: bool,
        token: Vec<Output>,
    },
    /// Whether the phase whose parity is the top bit of `phase` is over.
    Test {
        phase: Expr,
        output: Output,
    },
}

/// Work that goes on beside the warp that starts it.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Async {
    pub work: Work,
    /// Without one it belongs to a bulk group, whose wait needs no other thread.
    pub signal: Option<Signal>,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Work {
    /// A bulk copy, which signals its bytes.
    Copy { target: Access, source: Payload, bytes: Expr },
    /// A copy whose size is in a tensor map. One to global memory has no `target`.
    TensorCopy { target: Option<Access> },
    /// `st.async` and `red.async`, by each lane. Signals the bytes of the access.
    Store { target: Access, words: Option<Vec<Expr>> },
    /// Each lane's earlier `cp.async` copies. They arrive once, or else signal one byte.
    EarlierCopies { arrives: bool },
    /// `tcgen05.commit`: one arrival, after the earlier matrix products.
    EarlierProducts,
    /// Takes over a cluster that has not started, and signals the 16 bytes of the answer.
    CancelCluster { answer: Access },
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Payload {
    Memory(Access),
    Zeros,
    /// The result of a reduction.
    Unknown,
}

/// The mbarrier that learns of a completion.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Signal {
    pub barrier: Access,
    /// A bit for each block of the cluster that gets the data and the signal, at the same offsets.
    pub multicast: Option<Expr>,
    /// Of each pair of blocks, the signal goes to the one on the side that `barrier` names.
    pub is_paired: bool,
}

/// What the warps of a block draw on. Taking fails while there is too little; without `granted` it waits.
#[derive(Clone, Debug, PartialEq, Hash)]
pub enum PoolOp {
    /// `setmaxnreg.inc`, to `count` registers a thread.
    TakeRegisters {
        count: Expr,
        granted: Output,
    },
    ReturnRegisters {
        count: Expr,
    },
    /// `tcgen05.alloc`, in units of 32 columns, for this block or for both of its pair.
    TakeColumns {
        units: Expr,
        is_paired: bool,
        granted: Output,
        first: Output,
    },
    /// `kept` has a bit for each unit that stays taken.
    ReturnColumns {
        kept: Expr,
    },
}

/// What a kernel can ask about the clusters of its launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ClusterValue {
    /// Whether the launch has clusters at all.
    IsExplicit,
    /// Blocks in a cluster.
    Blocks,
    Size(Axis),
    /// `1 / Size` as a float, by which machine code divides.
    Reciprocal(Axis),
    /// Clusters in the grid.
    Count(Axis),
}

impl Access {
    pub fn operands(&self) -> impl Iterator<Item = &Expr> {
        std::iter::once(&self.low).chain(&self.high)
    }
}

impl PoolOp {
    pub fn operand(&self) -> &Expr {
        let (PoolOp::TakeRegisters { count: operand, .. }
        | PoolOp::ReturnRegisters { count: operand }
        | PoolOp::TakeColumns { units: operand, .. }
        | PoolOp::ReturnColumns { kept: operand }) = self;
        operand
    }
}

impl Async {
    /// The operands that decide what is signalled, and where.
    pub fn signal_operands(&self) -> Vec<&Expr> {
        let Some(Signal { barrier, multicast, .. }) = &self.signal else { return Vec::new() };
        let bytes = if let Work::Copy { bytes, .. } = &self.work { Some(bytes) } else { None };
        barrier.operands().chain(multicast).chain(bytes).collect()
    }

    /// The memory that it reads or writes, apart from the mbarrier.
    pub fn accesses(&self) -> Vec<&Access> {
        match &self.work {
            Work::Copy { target, source: Payload::Memory(source), .. } => vec![target, source],
            Work::Copy { target, .. }
            | Work::TensorCopy { target: Some(target) }
            | Work::Store { target, .. }
            | Work::CancelCluster { answer: target } => vec![target],
            _ => Vec::new(),
        }
    }

    pub fn operands(&self) -> Vec<&Expr> {
        let mut operands = self.signal_operands();
        operands.extend(self.accesses().into_iter().flat_map(Access::operands));
        match &self.work {
            Work::Copy { bytes, .. } => operands.push(bytes),
            Work::Store { words, .. } => operands.extend(words.iter().flatten()),
            _ => {}
        }
        operands
    }
}
