//! The shapes to try, from the best source at hand: the user, the host code, the attributes, or a guess.

use super::trial::Subject;
use crate::analysis::Assumption;
use crate::ir::{Axis, Half, HostLaunch, Special, WARP_SIZE};
use crate::launch::{Dim3, MAX_BLOCK_THREADS, Shape};

/// What a Hopper or Blackwell card gives a block at most.
const MAX_SHARED_BYTES: u32 = 227 << 10;
const CLUSTERS: [[u32; 3]; 8] =
    [[1, 1, 1], [2, 1, 1], [1, 2, 1], [4, 1, 1], [2, 2, 1], [1, 4, 1], [3, 1, 1], [8, 1, 1]];

/// Shapes of which the kernel needs to be right for only one.
pub struct Candidates {
    pub likely: Vec<Shape>,
    /// Smaller blocks than the launch bounds name.
    pub smaller: Vec<Shape>,
    pub has_free_grid: bool,
    pub assumptions: Vec<Assumption>,
}

impl Subject<'_> {
    /// The kernel has to be right for each of these.
    pub fn candidates(&self) -> Vec<Candidates> {
        let stated = self.stated.options;
        let mut launches: Vec<HostLaunch> = self.kernel.attributes.host_launches.clone();
        if stated.block.is_some() || launches.is_empty() {
            launches = vec![HostLaunch::default()];
        }
        launches.into_iter().map(|host| self.candidates_for(host)).collect()
    }

    fn reads(&self, special: impl Fn(Axis) -> Special, axes: &[Axis]) -> bool {
        axes.iter().any(|&axis| self.survey.needs.specials.contains(&special(axis)))
    }

    fn candidates_for(&self, host: HostLaunch) -> Candidates {
        let (stated, kernel) = (self.stated.options, &self.kernel.attributes);
        let mut assumptions = Vec::from_iter(host.block.map(|_| Assumption::of_launches(kernel)));
        let most = kernel.max_threads.unwrap_or(u32::MAX).clamp(1, MAX_BLOCK_THREADS as u32);
        let below = |limit: u32| {
            (WARP_SIZE as u32..limit).step_by(WARP_SIZE).flat_map(|threads| self.blocks_of(threads)).collect()
        };
        let (blocks, smaller): (Vec<Dim3>, Vec<Dim3>) =
            match stated.block.or(kernel.block_shape.or(host.block).map(Dim3)) {
                Some(block) => (vec![block], Vec::new()),
                None => {
                    assumptions.push(Assumption::InferredBlock);
                    match kernel.max_threads {
                        Some(_) => (self.blocks_of(most), below(most)),
                        None if self.survey.fits_any_block => (
                            [256, 512].into_iter().flat_map(|threads| self.blocks_of(threads)).collect(),
                            Vec::new(),
                        ),
                        None => (below(most + 1), Vec::new()),
                    }
                }
            };
        let clusters: Vec<Option<Dim3>> = match self.survey.least_cluster {
            Some(least) if stated.cluster.is_none() && kernel.cluster_shape.is_none() => {
                assumptions.push(Assumption::InferredCluster);
                let allowed =
                    CLUSTERS.into_iter().map(Dim3).filter(|it| it.count().is_multiple_of(least.into()));
                allowed.map(|cluster| Some(cluster).filter(|it| it.count() > 1)).collect()
            }
            _ => vec![stated.cluster],
        };
        let grid = stated.grid.or(host.grid.map(Dim3));
        let room = MAX_SHARED_BYTES.saturating_sub(kernel.static_shared_bytes.unwrap_or(0));
        let shapes = |blocks: Vec<Dim3>| {
            let pairs =
                blocks.into_iter().flat_map(|block| clusters.iter().map(move |&cluster| (block, cluster)));
            let shapes = pairs.map(|(block, cluster)| {
                let is_cooperative = stated.cooperative
                    || self.survey.needs.specials.contains(&Special::GridWorkspace(Half::Low));
                let shared_bytes = stated.shared.or(host.shared_bytes).unwrap_or(room);
                let shape = Shape { grid: Dim3::default(), block, shared_bytes, cluster, is_cooperative };
                // Blocks that wait for each other, or take over each other's tiles, need company.
                let count = if self.survey.cancels_clusters {
                    3
                } else {
                    1 + u32::from(self.survey.needs.shares_global)
                };
                grid.map_or_else(|| self.with_clusters(shape, count), |grid| Shape { grid, ..shape })
            });
            shapes.filter(|shape| clusters.len() == 1 || shape.validate_clusters(kernel).is_ok()).collect()
        };
        let all = [Axis::X, Axis::Y, Axis::Z];
        let minds_grid = self.reads(Special::BlockId, &all) || self.reads(Special::GridDim, &all);
        let has_free_grid =
            grid.is_none() && minds_grid && !self.survey.needs.shares_global && !self.survey.cancels_clusters;
        Candidates { likely: shapes(blocks), smaller: shapes(smaller), has_free_grid, assumptions }
    }

    /// A block is a row, unless the roles depend on `threadIdx.y`: then also rows of a warp or a warpgroup.
    fn blocks_of(&self, threads: u32) -> Vec<Dim3> {
        let widths = [32, 128].into_iter().filter(|&width| {
            self.reads(Special::ThreadId, &[Axis::Y]) && threads > width && threads.is_multiple_of(width)
        });
        [Dim3::linear(threads)]
            .into_iter()
            .chain(widths.map(|width| Dim3([width, threads / width, 1])))
            .collect()
    }

    /// With a grid of that many clusters in a row.
    pub fn with_clusters(&self, shape: Shape, count: u32) -> Shape {
        let Dim3([x, y, z]) = shape.cluster_of(&self.kernel.attributes).unwrap_or_default();
        Shape { grid: Dim3([x.saturating_mul(count), y, z]), ..shape }
    }
}
