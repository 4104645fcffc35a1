//! The grids and blocks to try, where a launch does not declare them.

use super::leads::Leads;
use crate::analysis::Geometry;
use crate::ir::WARP_SIZE;
use crate::launch::{Dim3, MAX_BLOCK_THREADS};

pub const ORDINARY_THREADS: u32 = 256;
pub const MAX_THREADS: u32 = MAX_BLOCK_THREADS as u32;
const WARP: u32 = WARP_SIZE as u32;
/// Of a launch that is made up, or cut down from a declared one.
const MAX_BLOCKS: u32 = 264;
const FEW_BLOCKS: u32 = 4;

/// A grid and a block.
pub type Size = (Dim3, Dim3);

impl Leads {
    /// Cheapest first. `bound` is the kernel's launch bound, which is nearly always its block's size too.
    pub fn sizes(&self, geometry: Geometry, bound: Option<u32>) -> Vec<Size> {
        let mut counts: Vec<(u32, u32)> = match self.has_spins {
            true => vec![
                (1, WARP),
                (2, 1),
                (2, WARP),
                (1, 2 * WARP),
                (FEW_BLOCKS, 2 * WARP),
                (1, ORDINARY_THREADS),
            ],
            false => vec![(FEW_BLOCKS, ORDINARY_THREADS), (2, MAX_THREADS), (7, ORDINARY_THREADS / 2)],
        };
        let threads = geometry.block.map(|block| block.iter().product()).or(bound);
        let usual = threads.unwrap_or(if self.has_spins { WARP } else { ORDINARY_THREADS });
        for &count in &self.by_block {
            // It may be the number of a block, of all blocks, or of a thread in the grid.
            let blocks = [count + 1, count, count / usual + 1].into_iter();
            let most =
                if self.has_spins { MAX_BLOCKS } else { MAX_BLOCKS * ORDINARY_THREADS / usual.max(WARP) };
            let fitting = blocks.filter(|&blocks| {
                blocks <= most && (self.has_spins || blocks > FEW_BLOCKS && blocks != count)
            });
            counts.extend(fitting.map(|blocks| (blocks, usual)));
        }
        for &count in
            self.by_thread.iter().filter(|&&count| self.has_spins && (WARP..=MAX_THREADS).contains(&count))
        {
            counts.extend([count, count + 1].map(|count| (1, count.next_multiple_of(WARP).min(MAX_THREADS))));
        }
        if self.has_spins {
            counts.sort_by_key(|&(blocks, threads)| blocks * threads.div_ceil(WARP));
        }

        let mut sizes = Vec::new();
        for (blocks, threads) in counts {
            let grid = geometry.grid.map_or_else(|| self.grid(blocks), Dim3);
            let block = geometry.block.map_or_else(|| self.block(bound.unwrap_or(threads), WARP), Dim3);
            sizes.extend((!sizes.contains(&(grid, block))).then_some((grid, block)));
        }
        sizes
    }

    /// Blocks whose rows are shorter than a warp, for a kernel that may be meant for such.
    pub fn narrow_sizes(&self, geometry: Geometry, bound: Option<u32>) -> Vec<Size> {
        let grid = geometry.grid.map_or_else(|| self.grid(2), Dim3);
        let widths =
            [16, 8].into_iter().filter(|_| geometry.block.is_none() && self.thread_axes.contains(&true));
        widths.map(|width| (grid, self.block(bound.unwrap_or(ORDINARY_THREADS), width))).collect()
    }

    /// With rows of `width`, if the kernel knows of rows.
    pub fn block(&self, threads: u32, width: u32) -> Dim3 {
        let rows = threads / width;
        match self.thread_axes {
            _ if !threads.is_multiple_of(width) => Dim3::linear(threads),
            [true, true] if rows.is_multiple_of(2) => Dim3([width, rows / 2, 2]),
            [true, _] => Dim3([width, rows, 1]),
            [false, true] if rows <= 64 => Dim3([width, 1, rows]),
            _ => Dim3::linear(threads),
        }
    }

    fn grid(&self, blocks: u32) -> Dim3 {
        let [y, z] = self.block_axes.map(|is_used| if is_used && blocks > 1 { 2 } else { 1 });
        Dim3([if blocks > FEW_BLOCKS { blocks } else { blocks.div_ceil(y * z) }, y, z])
    }
}

/// A corner of `grid`.
pub fn cut_down(grid: Dim3) -> Dim3 {
    let [x, y, z] = grid.0;
    Dim3([x.min(if y * z > 1 { 2 } else { FEW_BLOCKS }), y.min(2), z.min(2)])
}
