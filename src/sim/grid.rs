//! Which blocks form a cluster, in which order clusters start, and how many blocks run at once.

use super::BlockOrder;
use super::program::{MAX_SHARED_BYTES, Program};
use crate::ir::{Function, WARP_SIZE};
use crate::launch::{Dim3, Shape};

/// Blocks run at once as far as they would on a large card. Each has an L1 cache of its own.
const MULTIPROCESSORS: u64 = 132;
const THREADS_PER_MULTIPROCESSOR: u64 = 2048;
const BLOCKS_PER_MULTIPROCESSOR: u64 = 32;
const REGISTERS_PER_MULTIPROCESSOR: u64 = 64 << 10;
/// A thread gets its registers in multiples of this.
pub const REGISTER_GRAIN: u32 = 8;

/// `shared_bytes` is all that a block takes, if the code says.
pub fn resident_blocks(kernel: &Function, shape: Shape, shared_bytes: Option<u64>) -> u64 {
    let threads = shape.block.count().next_multiple_of(WARP_SIZE as u64);
    let registers =
        u64::from(kernel.attributes.registers.unwrap_or(0)).next_multiple_of(REGISTER_GRAIN.into());
    let limits = [
        THREADS_PER_MULTIPROCESSOR.checked_div(threads),
        REGISTERS_PER_MULTIPROCESSOR.checked_div(threads * registers),
        shared_bytes.and_then(|bytes| MAX_SHARED_BYTES.checked_div(bytes)),
    ];
    MULTIPROCESSORS * limits.into_iter().flatten().fold(BLOCKS_PER_MULTIPROCESSOR, u64::min).max(1)
}

impl Program<'_> {
    /// Clusters along each axis of the grid.
    pub fn clusters(&self) -> Dim3 {
        Dim3(std::array::from_fn(|axis| self.shape.grid.0[axis].div_ceil(self.cluster.0[axis])))
    }

    /// Counts the next cluster into `started_blocks`, and gives its first block.
    pub fn next_cluster(&self, started_blocks: &mut u64) -> Option<u64> {
        let (clusters, started) = (self.clusters(), *started_blocks / self.cluster.count());
        let last =
            clusters.count().checked_sub(started + 1).filter(|_| *started_blocks < self.most_blocks)?;
        *started_blocks += self.cluster.count();
        let place =
            clusters.coordinates(if self.block_order == BlockOrder::Falling { last } else { started });
        Some(self.shape.grid.index(std::array::from_fn(|axis| place[axis] * self.cluster.0[axis])))
    }

    /// The block of that rank in the cluster that holds `block`.
    pub fn block_at_rank(&self, block: u64, rank: u32) -> u64 {
        let (place, within) = (self.shape.grid.coordinates(block), self.cluster.coordinates(rank.into()));
        self.shape.grid.index(std::array::from_fn(|axis| {
            place[axis] - place[axis] % self.cluster.0[axis] + within[axis]
        }))
    }
}
