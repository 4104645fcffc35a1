//! What the generators share: the form of a kernel, and the choices that make one.

use std::cell::{Cell, RefCell};

use fastrand::Rng;

/// What the kernels of one module may use.
pub const PRELUDE: &str = r#"typedef unsigned long long wide;
#define FULL 0xffffffffu
#define STAY asm volatile("bar.sync 1;" ::: "memory");
#if __CUDA_ARCH__ >= 700
#define PAUSE __nanosleep(20);
#define MATCH(mask, value) __match_any_sync(mask, value)
#else
#define PAUSE __threadfence();
#define MATCH(mask, value) __ballot_sync(mask, value)
#endif
__device__ __forceinline__ bool take_permit(int* w) {
    int used = *(volatile int*)w;
    return used < 1 && atomicCAS(w, used, used + 1) == used;
}
"#;

/// Threads wait on the words of `sync`, branch on `data` and `n`, and leave their results in `out`.
const PARAMETERS: &str = "int* sync, const int* data, int* out, int n";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    Locks,
    Meetings,
    Waits,
    Pipelines,
}

pub struct Kernel {
    pub family: Family,
    /// `NAME` stands for its name, which its own functions have in theirs.
    pub source: String,
    pub max_threads: u32,
    /// Whether some threads may miss a barrier or a warp sync, which is a fault even where the run gets through.
    pub may_split: bool,
    /// The constants that its conditions compare with.
    pub constants: Vec<u32>,
}

impl Kernel {
    pub fn new(family: Family, dice: Dice, functions: &str, bound: Option<u32>, body: &str) -> Kernel {
        let attribute = bound.map_or(String::new(), |bound| format!("__launch_bounds__({bound}) "));
        Kernel {
            family,
            source: format!(
                "{functions}extern \"C\" __global__ void {attribute}NAME({PARAMETERS}) {{\n{body}}}\n"
            ),
            max_threads: bound.unwrap_or(1024),
            may_split: dice.has_slipped.get(),
            constants: dice.constants.into_inner(),
        }
    }
}

/// The random choices for one kernel. Half of the kernels are careful, and the rest slip now and then.
pub struct Dice {
    random: RefCell<Rng>,
    is_careful: bool,
    pub has_slipped: Cell<bool>,
    constants: RefCell<Vec<u32>>,
}

impl Dice {
    pub fn new(seed: u64) -> Dice {
        let mut random = Rng::with_seed(seed);
        Dice {
            is_careful: random.bool(),
            random: random.into(),
            has_slipped: false.into(),
            constants: RefCell::default(),
        }
    }

    pub fn below(&self, limit: usize) -> usize {
        self.random.borrow_mut().usize(..limit)
    }

    pub fn one_in(&self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Whether to make a mistake here. A careless kernel does once in `count` chances.
    pub fn slips(&self, count: usize) -> bool {
        let slips = !self.is_careful && self.one_in(count);
        self.has_slipped.set(self.has_slipped.get() || slips);
        slips
    }

    pub fn pick_or_slip<T: Copy>(&self, right: &[T], wrong: &[T]) -> T {
        self.pick(if self.slips(3) { wrong } else { right })
    }

    /// A constant to compare with, which launches will then aim at.
    pub fn constant(&self, choices: &[u32]) -> u32 {
        let constant = self.pick(choices);
        self.constants.borrow_mut().push(constant);
        constant
    }
}
