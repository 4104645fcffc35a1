//! The shapes of block that a proof covers, from all of them down to the usual ones.

use super::{Level, Spread};
use crate::analysis::values::known_bits::KnownBits;
use crate::analysis::{Assumption, Declared, Flow};
use crate::ir::{Axis, Domain, Special, WARP_SIZE};
use crate::launch::MAX_BLOCK_THREADS;

const MAX_THREADS: u32 = MAX_BLOCK_THREADS as u32;
const MAX_DEPTH: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocks {
    Any,
    /// One-dimensional, with up to this many threads, and a multiple of `step`.
    Linear {
        most: u32,
        step: u32,
    },
    Exactly([u32; 3]),
}

/// A proof holds under these assumptions if it holds for each of these blocks.
pub struct Hypothesis {
    pub blocks: Vec<Blocks>,
    pub assumptions: Vec<Assumption>,
}

/// The fewest assumptions first.
pub fn hypotheses(flow: &Flow, declared: &Declared) -> Vec<Hypothesis> {
    use Assumption::{IdsFit, LinearBlocks, PowerOfTwoSides, WholeWarps};
    let most = flow.root().attributes.max_threads.unwrap_or(MAX_THREADS).clamp(1, MAX_THREADS);
    let mut fixed: Vec<_> = declared.geometries.iter().filter_map(|it| it.block).collect();
    let is_all_fixed = fixed.len() == declared.geometries.len();
    fixed.sort();
    fixed.dedup();
    let hypothesis = |open: Vec<Blocks>, assumptions: &[Assumption]| Hypothesis {
        blocks: fixed.iter().copied().map(Blocks::Exactly).chain(open).collect(),
        assumptions: assumptions
            .iter()
            .copied()
            .chain(declared.source.filter(|_| !fixed.is_empty()))
            .collect(),
    };

    let mut all = vec![Hypothesis { blocks: vec![Blocks::Any], assumptions: Vec::new() }];
    let is_spatial = [Axis::Y, Axis::Z].map(|axis| flow.uses_axis(axis));
    if is_all_fixed {
        all.extend([hypothesis(Vec::new(), &[]), hypothesis(Vec::new(), &[IdsFit])]);
    } else if is_spatial == [false; 2] {
        all.push(hypothesis(vec![Blocks::Linear { most, step: 1 }], &[LinearBlocks]));
        let whole = Blocks::Linear { most, step: WARP_SIZE as u32 };
        all.extend(
            (most >= WARP_SIZE as u32).then(|| hypothesis(vec![whole], &[LinearBlocks, WholeWarps, IdsFit])),
        );
    } else {
        let sides =
            |is_used: bool, limit: u32| (0..=if is_used { limit.ilog2() } else { 0 }).map(|power| 1 << power);
        let shapes = sides(true, most).flat_map(|x| {
            sides(is_spatial[0], most / x)
                .flat_map(move |y| sides(is_spatial[1], MAX_DEPTH.min(most / x / y)).map(move |z| [x, y, z]))
        });
        let whole: Vec<_> =
            shapes.filter(|[x, y, z]| x * y * z >= WARP_SIZE as u32).map(Blocks::Exactly).collect();
        all.extend((!whole.is_empty()).then(|| hypothesis(whole, &[WholeWarps, PowerOfTwoSides, IdsFit])));
    }
    all
}

impl Blocks {
    /// How many threads a table has. Of any block, only the lane's number is known.
    pub fn threads(self) -> u32 {
        match self {
            Blocks::Any => WARP_SIZE as u32,
            Blocks::Linear { most, .. } => most,
            Blocks::Exactly(shape) => shape.iter().product(),
        }
    }

    pub fn special(self, special: Special) -> Spread {
        let table = |of: &dyn Fn(u32) -> u32| Spread::tabulated((0..self.threads()).map(of).collect());
        let zeros = |level, certain| Spread::agreed(level).knowing(KnownBits { word: 0, certain });
        match (special, self) {
            (Special::LaneId, _) => table(&|thread| thread % WARP_SIZE as u32),
            (Special::ThreadId(_), Blocks::Any) => zeros(Level::NONE, !(MAX_THREADS - 1)),
            (Special::ThreadId(axis), Blocks::Linear { .. }) => {
                table(&|thread| thread * u32::from(axis == Axis::X))
            }
            (Special::ThreadId(axis), Blocks::Exactly(shape)) => {
                let stride: u32 = shape[..axis as usize].iter().product();
                table(&|thread| thread / stride % shape[axis as usize])
            }
            (Special::BlockDim(axis), Blocks::Exactly(shape)) => Spread::constant(shape[axis as usize]),
            (Special::BlockDim(Axis::X), Blocks::Linear { step, .. }) => {
                zeros(Level::BLOCK, !(2 * MAX_THREADS - step))
            }
            (Special::BlockDim(_), Blocks::Linear { .. }) => Spread::constant(1),
            (Special::WarpId, _) => Spread::agreed(Level::WARP),
            // Every thread has the same stack address, and its own memory there.
            (Special::StackTop | Special::Clock(_), _) => Spread::agreed(Level::NONE),
            _ => Spread::agreed(Level::BLOCK),
        }
    }
}
