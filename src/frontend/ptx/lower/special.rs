//! Special registers.

use super::value::{Words, low_bits};
use crate::ir::{Axis, ClusterValue, Expr, Half, Special};

/// Those that are fixed for a block and mean nothing more to us.
const OTHERS: &str = "%nwarpid %smid %nsmid %gridid %clusterid %cluster_ctaid %envreg %pm %total_smem_size \
    %aggr_smem_size %reserved_smem_offset_ %current_graph_exec";

pub fn register(name: &str) -> Option<Words> {
    let lane = || Expr::Special(Special::LaneId);
    let clock = |half| Expr::Special(Special::Clock(half));
    let word = match name {
        "%laneid" => lane(),
        "%warpid" => Expr::Special(Special::WarpId),
        "%cluster_ctarank" => Expr::Special(Special::ClusterRank),
        "%cluster_nctarank" => Expr::Special(Special::Cluster(ClusterValue::Blocks)),
        "%is_explicit_cluster" => Expr::Special(Special::Cluster(ClusterValue::IsExplicit)),
        "%dynamic_smem_size" => Expr::Special(Special::DynamicSharedBytes),
        "%envreg1" => Expr::Special(Special::GridWorkspace(Half::High)),
        "%envreg2" => Expr::Special(Special::GridWorkspace(Half::Low)),
        "%lanemask_eq" => Expr::Const(1).shift_left(lane()),
        "%lanemask_lt" => low_bits(lane()),
        "%lanemask_le" => low_bits(lane() + Expr::Const(1)),
        "%lanemask_ge" => !low_bits(lane()),
        "%lanemask_gt" => !low_bits(lane() + Expr::Const(1)),
        "%clock" | "%globaltimer_lo" => clock(Half::Low),
        "%clock_hi" | "%globaltimer_hi" => clock(Half::High),
        "%clock64" | "%globaltimer" => return Some(vec![clock(Half::Low), clock(Half::High)]),
        _ => Expr::Special(along_axis(name).or_else(|| other(name))?),
    };
    Some(vec![word])
}

fn along_axis(name: &str) -> Option<Special> {
    let (vector, axis) = name.split_once('.')?;
    let axis = match axis {
        "x" => Axis::X,
        "y" => Axis::Y,
        "z" => Axis::Z,
        _ => return None,
    };
    match vector {
        "%tid" => Some(Special::ThreadId(axis)),
        "%ntid" => Some(Special::BlockDim(axis)),
        "%ctaid" => Some(Special::BlockId(axis)),
        "%nctaid" => Some(Special::GridDim(axis)),
        "%cluster_nctaid" => Some(Special::Cluster(ClusterValue::Size(axis))),
        "%nclusterid" => Some(Special::Cluster(ClusterValue::Count(axis))),
        _ => None,
    }
}

fn other(name: &str) -> Option<Special> {
    let key = name.bytes().fold(0u32, |key, byte| key.wrapping_mul(31).wrapping_add(byte.into()));
    OTHERS.split(' ').any(|prefix| name.starts_with(prefix)).then_some(Special::Other(key))
}
