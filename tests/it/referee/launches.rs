//! The launches and schedules that a kernel is tried on.

use std::fmt;

use fastrand::Rng;

use super::kernel::{Family, Kernel};

pub const SCHEDULES: [&str; 8] = [
    "--branch-order fewer",
    "--branch-order more --interleaving coarse",
    "--branch-order taken --seed 1",
    "--branch-order fall-through --seed 2",
    "--branch-order more --seed 3",
    "--branch-order fewer --interleaving coarse --seed 4",
    "--branch-order taken --interleaving coarse --seed 5",
    "--branch-order fall-through --interleaving coarse --seed 6",
];

#[rustfmt::skip]
const BLOCKS: &[[u32; 2]] = &[
    [1, 1], [2, 1], [19, 1], [32, 1], [33, 1], [48, 1], [64, 1], [64, 1], [96, 1], [100, 1], [128, 1], [128, 1], [256, 1],
    [256, 1], [512, 1], [1024, 1], [8, 4], [8, 8], [16, 16], [32, 2], [48, 2], [5, 13], [64, 4],
];
const DATA: [&str; 5] =
    ["zeros:4KiB", "fill:i32:1:4KiB", "indices:4KiB", "random:2:4KiB", "random:3000:4KiB"];
/// More than the simulated card holds at once, whatever their size.
const TOO_MANY_BLOCKS: u32 = 4300;

#[derive(Clone, Copy)]
pub struct Launch {
    pub grid: [u32; 2],
    pub block: [u32; 2],
    /// What each word of `sync` holds at the start.
    pub sync: i32,
    pub data: &'static str,
    pub n: i32,
}

impl Launch {
    pub const PLAIN: Launch = Launch { grid: [2, 1], block: [64, 1], sync: 0, data: DATA[0], n: 0 };

    pub fn threads(self) -> u32 {
        self.block[0] * self.block[1]
    }

    pub fn is_resident(self) -> bool {
        self.grid[0] < TOO_MANY_BLOCKS
    }

    /// One whose argument is likely to be at an edge of the kernel's conditions.
    pub fn random(random: &mut Rng, kernel: &Kernel) -> Launch {
        let fitting: Vec<_> = BLOCKS.iter().filter(|[x, y]| x * y <= kernel.max_threads).collect();
        let block = *random.choice(fitting).unwrap();
        let threads = block[0] * block[1];
        let is_crowded = threads <= 2 && kernel.family == Family::Waits && random.u8(..4) == 0;
        let grid = match random.choice([[1, 1], [2, 1], [2, 1], [3, 1], [3, 1], [5, 1], [2, 2]]).unwrap() {
            _ if is_crowded => [TOO_MANY_BLOCKS, 1],
            grid => grid,
        };
        let edges = [0, 1, 32, 48, 64, threads, 2 * threads, threads * grid[0].min(5), random.u32(..2100)];
        let edge = random.choice([&edges[..], &kernel.constants].concat()).unwrap() as i32;
        let n = edge + random.choice([0, 0, 0, -1, 1]).unwrap();
        Launch { grid, block, sync: i32::from(random.u8(..8) == 0), data: random.choice(DATA).unwrap(), n }
    }

    /// Whether it is as a verdict assumes. `docs/verdicts.md` lists the assumptions.
    pub fn meets(self, assumption: &str) -> bool {
        match assumption {
            "blocks are one-dimensional" => self.block[1] == 1,
            "blocks are whole warps" => self.threads().is_multiple_of(32),
            "each side of a block is a power of two" => self.block.iter().all(|side| side.is_power_of_two()),
            // A failed check traps, and the generators see to the rest.
            "the kernel's own checks pass"
            | "a thread's number in the grid fits an int"
            | "plain reads that decide control are free of data races"
            | "a loop that waits for no other thread ends" => true,
            _ => panic!("the referee does not know the assumption `{assumption}`"),
        }
    }
}

impl fmt::Display for Launch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Launch { grid: [columns, rows], block: [x, y], sync, data, n } = self;
        write!(f, "--grid {columns},{rows} --block {x},{y} ")?;
        write!(f, "--arg fill:i32:{sync}:4KiB --arg {data} --arg zeros:4KiB --arg i32:{n}")
    }
}

/// The threads of a block and the argument `n`, in a launch that a verdict lists.
pub fn threads_and_n(launch: &str) -> (u32, i32) {
    let words = shlex::split(launch).unwrap();
    let values =
        |option: &'static str| words.windows(2).filter(move |pair| pair[0] == option).map(|pair| &pair[1]);
    let read = || {
        let n: i64 = values("--arg").nth(3)?.rsplit(':').next()?.parse().ok()?;
        Some((values("--block").next()?.parse().ok()?, n as i32))
    };
    read().unwrap_or_else(|| panic!("`{launch}` has no one-dimensional block, or no value for n"))
}
