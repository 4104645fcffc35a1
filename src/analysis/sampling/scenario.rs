//! The sample launches in which thread-dependent expressions are evaluated.
//!
//! No idiom has a pattern of its own: `t % 32 == 0` and `locks[t / 2]` are simply computed for each
//! thread. What the code does not fix (block size, parameters, data) takes a few different values.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::analysis::{Flow, Geometry, Warp};
use crate::cfg::BlockId;
use crate::ir::{Axis, WARP_SIZE};

/// How many passes of each surrounding loop are sampled.
const PASSES: usize = 3;
const GRID: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scenario {
    pub shape: [u32; 3],
    pub grid: u32,
    /// Large parameters and distinct data: what goes wrong here needs nothing particular.
    pub ordinary: bool,
    /// The block's id is one example among many, so that `blockIdx.x == 77` can hold.
    pub any_block: bool,
    /// The value of the first number parameter, and how much each next word adds.
    parameters: (u32, u32),
    /// Memory holds numbers below this.
    data_limit: u32,
}

impl Scenario {
    pub fn threads(self) -> u32 {
        self.shape.iter().product()
    }

    pub fn warps(self) -> u32 {
        self.threads().div_ceil(WARP_SIZE as u32)
    }

    pub fn parameter(self, offset: u32) -> u32 {
        self.parameters.0 + self.parameters.1 * (offset / 4 % 8)
    }

    pub fn data(self, address: u32) -> u32 {
        scramble(address) % self.data_limit
    }

    /// Far from every other pointer, and well aligned.
    pub fn pointer(key: u32) -> u32 {
        scramble(key) & 0x7fff_f000 | 0x1000_0000
    }
}

/// A bijection that spreads neighbouring numbers apart.
pub fn scramble(word: u32) -> u32 {
    (0..2).fold(word.wrapping_add(0x51ed_270b), |word, _| {
        (word ^ word >> 15).wrapping_mul(0x2c1b_3c6d).rotate_left(13)
    })
}

pub struct Samples<'f> {
    flow: &'f Flow<'f>,
    pub geometry: Geometry,
    pub scenarios: Vec<Scenario>,
    warps: RefCell<FxHashMap<(Scenario, u32, u32), Rc<Warp<'f>>>>,
}

impl<'f> Samples<'f> {
    pub fn new(flow: &'f Flow<'f>, geometry: Geometry) -> Samples<'f> {
        let attributes = &flow.root().attributes;
        let (has_y, has_z) = (flow.uses_axis(Axis::Y), flow.uses_axis(Axis::Z));
        let limit = attributes.max_threads.unwrap_or(1024).clamp(1, 1024);
        let scenario = |threads: u32, width: u32, parameters, data_limit| {
            let threads = threads.min(limit);
            let x = if has_y || has_z { width.min(threads) } else { threads };
            let z = if !has_z {
                1
            } else if has_y {
                (threads / x).min(2)
            } else {
                threads / x
            };
            let shape = geometry.block.unwrap_or([x, threads / x / z, z]);
            let grid = geometry.grid.filter(|grid| grid[1..] == [1; 2]).map_or(GRID, |grid| grid[0]);
            Scenario { shape, grid, ordinary: false, any_block: false, parameters, data_limit }
        };
        let scenarios = vec![
            Scenario { ordinary: true, ..scenario(256, 32, (1 << 16, 1 << 10), 1 << 20) },
            scenario(64, 32, (40, 0), 1),
            scenario(128, 8, (5, 1), 8),
            scenario(1024, 32, (100, 3), 64),
            Scenario { any_block: true, ..scenario(64, 16, (2, 0), 3) },
        ];
        Samples { flow, geometry, scenarios, warps: RefCell::default() }
    }

    pub fn warp(&self, scenario: Scenario, block: u32, index: u32) -> Rc<Warp<'f>> {
        let mut warps = self.warps.borrow_mut();
        warps
            .entry((scenario, block, index))
            .or_insert_with(|| Warp::new(self.flow, scenario, block, index))
            .clone()
    }

    pub fn block(&self, scenario: Scenario, block: u32) -> impl Iterator<Item = Rc<Warp<'f>>> + '_ {
        (0..scenario.warps()).map(move |index| self.warp(scenario, block, index))
    }

    /// The first two blocks and the last, which are the ones that code singles out.
    pub fn blocks(scenario: Scenario) -> impl Iterator<Item = u32> {
        [0, 1, scenario.grid - 1].into_iter().take(if scenario.threads() > 256 {
            1
        } else {
            scenario.grid.min(3) as usize
        })
    }

    pub fn launch(&self, scenario: Scenario) -> impl Iterator<Item = Rc<Warp<'f>>> + '_ {
        Self::blocks(scenario).flat_map(move |block| self.block(scenario, block))
    }

    /// The warps of a small launch on zeroed memory.
    pub fn zeroed(&self) -> impl Iterator<Item = Rc<Warp<'f>>> + '_ {
        let scenarios = self.scenarios.iter().filter(|scenario| scenario.data_limit == 1);
        scenarios.flat_map(|&scenario| self.launch(scenario))
    }

    /// Every sampled warp, the ordinary launch first.
    pub fn all(&self) -> impl Iterator<Item = Rc<Warp<'f>>> + '_ {
        self.scenarios.iter().flat_map(|&scenario| self.launch(scenario))
    }
}

impl Drop for Samples<'_> {
    fn drop(&mut self) {
        self.warps.get_mut().values().for_each(|warp| warp.forget());
    }
}

impl<'f> Warp<'f> {
    /// This warp in the first passes of each loop around `block`.
    pub fn passes(self: Rc<Self>, block: BlockId) -> impl Iterator<Item = Rc<Warp<'f>>> {
        let (flow, first) = (self.flow, self.clone());
        let later = flow.cfg.loops_around(block).flat_map(move |header| {
            std::iter::successors(Some(self.next_pass(header)), move |warp| Some(warp.next_pass(header)))
                .take(PASSES - 1)
        });
        std::iter::once(first).chain(later)
    }
}
