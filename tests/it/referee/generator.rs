//! Lock kernels made from one choice along each axis. All are right under fair scheduling.

use proptest::prelude::*;
use proptest::sample::select;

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
    "63 - threadIdx.x",
    "(blockIdx.x * blockDim.x + threadIdx.x)",
    "out[64 + threadIdx.x]",
    "threadIdx.x % (3 + out[63])",
];

const SPACES: &[&str] = &[
    "int* words = locks;",
    "__shared__ wide cells[128]; int* words = (int*)cells; cells[threadIdx.x] = cells[64 + threadIdx.x] = 0; __syncthreads();",
];

const INLINING: &[&str] = &["__forceinline__", "__noinline__"];

const SURROUNDINGS: &[&str] = &[
    "BODY",
    "for (int round = 0; round < 2; ++round) { BODY }",
    "for (int round = 0; round < 2 + out[62]; ++round) { BODY }",
    "for (int round = 0; round <= threadIdx.x % 3; ++round) { BODY }",
];

pub const PRELUDE: &str = "typedef unsigned long long wide;
__device__ __forceinline__ bool take_permit(int* w) {
    int used = *(volatile int*)w;
    return used < 1 && atomicCAS(w, used, used + 1) == used;
}
";

/// The source of a kernel `NAME(int* locks, int* out)` for blocks of 64 threads, on zeroed memory.
pub fn kernel() -> impl Strategy<Value = String> {
    let axes = (
        select(PRIMITIVES),
        select(LOOPS),
        select(CONTENDERS),
        select(WORDS),
        select(SPACES),
        select(INLINING),
        select(SURROUNDINGS),
    );
    axes.prop_map(|(primitive, form, contenders, word, space, inlining, surrounding)| {
        let locked = form
            .replace("TRY", primitive.attempt)
            .replace("WORK", &format!("SECTION {}", primitive.release))
            .replace("SECTION", "__threadfence(); atomicAdd(out, 1); __threadfence();");
        let call = format!("NAME_locked(words + 2 * ({word}), out);");
        let body = contenders.replace("BODY", &surrounding.replace("BODY", &call));
        format!(
            "__device__ {inlining} void NAME_locked(int* w, int* out) {{ {locked} }}\n\
             extern \"C\" __global__ void NAME(int* locks, int* out) {{ {space} {body} }}\n"
        )
    })
}
