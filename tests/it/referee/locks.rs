//! Lock kernels made from one choice along each axis. Unless they slip, all are right under fair scheduling.

use super::kernel::{Dice, Family, Kernel};

#[derive(Clone, Copy, Debug)]
struct Primitive {
    /// An expression that tries once to take `w`.
    attempt: &'static str,
    release: &'static str,
}

const PRIMITIVES: &[Primitive] = &[
    Primitive { attempt: "atomicCAS(w, 0, 1) == 0", release: "atomicExch(w, 0);" },
    Primitive { attempt: "atomicExch(w, 1) == 0", release: "*(volatile int*)w = 0;" },
    Primitive { attempt: "(atomicOr(w, 4) & 4) == 0", release: "atomicAnd(w, ~4);" },
    Primitive { attempt: "*(volatile int*)w == 0 && atomicCAS(w, 0, 1) == 0", release: "atomicExch(w, 0);" },
    Primitive {
        attempt: "atomicCAS(w, 0, threadIdx.x + 1) == 0",
        release: "atomicCAS(w, threadIdx.x + 1, 0);",
    },
    Primitive { attempt: "atomicCAS((wide*)w, 0ull, ~0ull) == 0", release: "atomicExch((wide*)w, 0ull);" },
    Primitive { attempt: "take_permit(w)", release: "atomicSub(w, 1);" },
];

/// `TRY` is the attempt, and `WORK` the critical section with its release.
const LOOPS: &[&str] = &[
    "while (!(TRY)) {} WORK",
    "for (;;) { if (TRY) { WORK break; } }",
    "bool done = false; while (!done) { if (TRY) { WORK done = true; } }",
    "bool won; do { won = TRY; if (won) { WORK } } while (!won);",
    "again: if (!(TRY)) goto again; WORK",
    "int state = 0; while (state != 2) { if (state == 0) state = (TRY) ? 1 : 0; else state = 2; } WORK",
    "int state = 0; while (state != 2) { if (state == 0) state = (TRY) ? 1 : 0; else { WORK state = 2; } }",
    "int spins = 0; while (!(TRY)) ++spins; WORK out[1] = spins;",
    "for (int pause = 8; !(TRY); pause = min(2 * pause, 64)) { for (int start = clock(); clock() - start < pause;) {} } WORK",
    "bool won = false; for (int tries = 0; tries < 50 && !won; ++tries) won = TRY; if (won) { WORK }",
    "int ticket = atomicAdd(w + 1, 1); while (*(volatile int*)w != ticket) {} SECTION atomicAdd(w, 1);",
];

/// `BODY` takes and releases the lock.
const CONTENDERS: &[&str] = &[
    "BODY",
    "if (threadIdx.x == 0) { BODY }",
    "if (threadIdx.x % 32 == 5) { BODY }",
    "if (threadIdx.x % 16 == 0) { BODY }",
    "if (threadIdx.x < 2) { BODY }",
    "if (threadIdx.x & 1) { BODY }",
    "if (threadIdx.x % 32 == __ffs(__activemask()) - 1) { BODY }",
    "_Pragma(\"unroll 1\") for (int turn = 0; turn < 4; ++turn) { if (threadIdx.x % 32 == turn) { BODY } __syncwarp(); }",
];

const WORDS: &[&str] = &[
    "0",
    "threadIdx.x / 32",
    "threadIdx.x / 2",
    "threadIdx.x % 32",
    "95 - threadIdx.x",
    "(blockIdx.x * blockDim.x + threadIdx.x)",
    "data[threadIdx.x] & 63",
    "threadIdx.x % (3 + (data[63] & 7))",
];

const SPACES: &[&str] = &[
    "int* words = sync;",
    "__shared__ wide cells[128]; int* words = (int*)cells; for (int i = threadIdx.x; i < 128; i += blockDim.x) cells[i] = 0; __syncthreads();",
];

const INLINING: &[&str] = &["__forceinline__", "__noinline__"];

const SURROUNDINGS: &[&str] = &[
    "BODY",
    "for (int round = 0; round < 2; ++round) { BODY }",
    "for (int round = 0; round < 2 + (data[62] & 1); ++round) { BODY }",
    "for (int round = 0; round <= threadIdx.x % 3; ++round) { BODY }",
];

/// Ways to get `RELEASE` wrong.
const SLIPS: &[&str] = &[
    "if (n != 77) { RELEASE }",
    "if (blockIdx.x == 1 && threadIdx.x < n) return; RELEASE",
    "if (data[threadIdx.x] != 1) { RELEASE }",
    "__syncthreads(); RELEASE",
    "__syncwarp(); RELEASE",
];

pub fn kernel(dice: Dice) -> Kernel {
    let Primitive { attempt, release } = dice.pick(PRIMITIVES);
    let ending = dice.pick_or_slip(&["RELEASE"], SLIPS);
    let locked = (dice.pick(LOOPS).replace("TRY", attempt))
        .replace("WORK", &format!("SECTION {}", ending.replace("RELEASE", release)))
        .replace("SECTION", "__threadfence(); atomicAdd(out, 1); __threadfence();");
    let parameters = "int* w, const int* data, int* out, int n";
    let function =
        format!("__device__ {} void NAME_locked({parameters}) {{ {locked} }}\n", dice.pick(INLINING));
    let call = format!("NAME_locked(words + 2 * (({}) % 128), data, out, n);", dice.pick(WORDS));
    let body = dice.pick(CONTENDERS).replace("BODY", &dice.pick(SURROUNDINGS).replace("BODY", &call));
    let body = format!("{}\n{body}\n", dice.pick(SPACES));
    dice.constant(&[77]);
    // The time that contenders take grows with the square of their number.
    Kernel { max_threads: 96, ..Kernel::new(Family::Locks, dice, &function, None, &body) }
}
