//! What is known of the shapes that a kernel is launched with.

use super::Assumption;
use crate::ir::Attributes;
use crate::launch::MAX_BLOCK_THREADS;

/// One launch, as far as it is declared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Geometry {
    pub grid: Option<[u32; 3]>,
    pub block: Option<[u32; 3]>,
    pub shared_bytes: Option<u32>,
}

/// Every launch of a kernel. Never empty.
#[derive(Clone, Debug, PartialEq)]
pub struct Declared {
    pub geometries: Vec<Geometry>,
    /// None if the code itself fixes all that is known.
    pub source: Option<Assumption>,
}

impl Geometry {
    /// What the kernel itself requires.
    pub fn required(attributes: &Attributes) -> Geometry {
        Geometry { block: attributes.block_shape, ..Geometry::default() }.or(Geometry::default())
    }

    /// With `other` filling the gaps. A shape that no card could launch counts as a gap.
    fn or(self, other: Geometry) -> Geometry {
        let is_grid = |grid: &[u32; 3]| !grid.contains(&0);
        let is_block = |block: &[u32; 3]| {
            let threads = block.iter().fold(1u64, |count, &side| count.saturating_mul(side.into()));
            (1..=MAX_BLOCK_THREADS).contains(&threads)
        };
        Geometry {
            grid: self.grid.filter(is_grid).or(other.grid.filter(is_grid)),
            block: self.block.filter(is_block).or(other.block.filter(is_block)),
            shared_bytes: self.shared_bytes.or(other.shared_bytes),
        }
    }

    pub fn has_one_block(self) -> bool {
        self.grid == Some([1; 3])
    }
}

impl Declared {
    /// From the best source at hand: the user, then the host code, then the kernel's attributes.
    pub fn new(attributes: &Attributes, stated: Geometry) -> Declared {
        let required = Geometry::required(attributes);
        let hosts = attributes.host_launches.iter().map(|launch| Geometry {
            grid: launch.grid,
            block: launch.block,
            shared_bytes: launch.shared_bytes,
        });
        let mut geometries: Vec<_> = hosts.map(|host| required.or(stated).or(host)).collect();
        geometries.extend(geometries.is_empty().then(|| required.or(stated)));
        geometries.sort();
        geometries.dedup();

        let adds = |geometry: &Geometry| geometry.grid.is_some() || geometry.block != required.block;
        let source = if adds(&required.or(stated)) {
            Some(Assumption::StatedLaunch)
        } else {
            geometries.iter().any(adds).then(|| Assumption::of_launches(attributes))
        };
        Declared { geometries, source }
    }
}
