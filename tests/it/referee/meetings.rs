//! Kernels with barriers and warp syncs under nests of conditions and loops. Unless they slip, each condition is
//! the same for all the threads that must meet below it.

use std::cell::Cell;

use super::kernel::{Dice, Family, Kernel};
use Group::{Block, Half, Thread, Warp};

/// The threads that agree on a value, or that meet.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    Thread,
    /// Sixteen lanes.
    Half,
    Warp,
    Block,
}

/// Which threads agree on each value, and which must meet to compute it. Many only look uniform.
const VALUES: &[(Group, Group, &str)] = &[
    (Block, Thread, "n"),
    (Block, Thread, "blockIdx.x"),
    (Block, Thread, "threads"),
    (Block, Thread, "gridDim.x - blockIdx.x"),
    (Block, Thread, "data[blockIdx.x % 64]"),
    (Block, Thread, "(n + threads - 1) / threads"),
    (Block, Thread, "g - t"),
    (Block, Thread, "t / 1024 + n"),
    (Block, Block, "__syncthreads_count(v & 1)"),
    (Block, Block, "__syncthreads_or(t == n)"),
    (Block, Block, "NAME_ticket(sync, t)"),
    (Warp, Thread, "t / 32"),
    (Warp, Thread, "t | 31"),
    (Warp, Thread, "t - lane + n"),
    (Warp, Thread, "(t + 32) / 64"),
    (Warp, Thread, "data[t >> 5]"),
    (Warp, Thread, "t >= 96"),
    (Warp, Warp, "__shfl_sync(FULL, v, 0)"),
    (Warp, Warp, "__popc(__ballot_sync(FULL, v & 1))"),
    (Warp, Warp, "__any_sync(FULL, t == n)"),
    (Half, Thread, "t / 16"),
    (Half, Thread, "lane >> 4"),
    (Half, Thread, "t / 48"),
    (Half, Thread, "t < 208"),
    (Half, Warp, "__shfl_sync(FULL, v, 0, 16)"),
    (Half, Warp, "__shfl_sync(FULL, v, lane & 16)"),
    (Thread, Thread, "t"),
    (Thread, Thread, "g"),
    (Thread, Thread, "v"),
    (Thread, Thread, "lane"),
    (Thread, Thread, "data[t]"),
    (Thread, Thread, "n - t"),
    (Thread, Thread, "g < n"),
    (Thread, Thread, "g / 32"),
    (Thread, Thread, "(t + 1) / 32"),
    (Thread, Thread, "(t + n) >> 5"),
    (Thread, Thread, "t * 3 / 64"),
    (Thread, Thread, "t / 1000"),
    (Thread, Thread, "t == threads - 1"),
    (Thread, Thread, "blockIdx.x == 2 && t == 77"),
    (Thread, Thread, "t * blockIdx.x"),
    (Thread, Thread, "(int)(t * 0.03125f + 0.5f)"),
    (Thread, Thread, "atomicAdd(sync + 1, 1)"),
    (Thread, Thread, "NAME_racing(sync, t)"),
    (Thread, Warp, "__shfl_xor_sync(FULL, v, 1)"),
    (Thread, Warp, "__shfl_down_sync(FULL, t / 32 + lane / 31, 1)"),
];

/// What differs within a warp only for some shapes of a block.
const PLANE_VALUES: &[&str] =
    &["threadIdx.y", "threadIdx.x / 32", "threadIdx.x", "threadIdx.y / 2", "threadIdx.y / 4"];

/// Ways for `VALUE` to reach the variable `RESULT`.
const DETOURS: &[&str] = &[
    "int RESULT = 0; if ((VALUE) & 1) { RESULT = 2; out[t] = v; }",
    "int RESULT = 0; for (int last = (VALUE) & 3; RESULT < last; ++RESULT) atomicAdd(out, v);",
    "int RESULT = 0; for (int key = VALUE; RESULT < 3; ++RESULT) if (data[RESULT] == (key & 3)) break;",
    "int RESULT; { int slots[4] = {}; slots[(VALUE) & 3] = 1; RESULT = slots[n & 3]; }",
    "int RESULT = NAME_third(VALUE);",
    "own[t] = VALUE; int RESULT = *(volatile int*)&own[t];",
];

const SYNCS: &[(Group, &str)] = &[
    (Block, "__syncthreads();"),
    (Block, "own[t] = v; __syncthreads(); out[t] = own[t ^ 1];"),
    (Block, "v += __syncthreads_count(v & 2);"),
    (Block, "v = NAME_barrier(v);"),
    (Warp, "__syncwarp();"),
    (Warp, "v += __shfl_xor_sync(FULL, v, 1);"),
    (Warp, "v += __popc(__ballot_sync(FULL, v & 1));"),
    (Warp, "v += __popc(MATCH(FULL, v & 3));"),
    (Warp, "v = NAME_masked(v, FULL);"),
    (Half, "__syncwarp(0xffffu << (lane & 16));"),
    (Half, "v += __shfl_xor_sync(0xffu << (lane & 24), v, 1);"),
    (Half, "v = NAME_masked(v, lane < 16 ? 0xffff : 0xffff0000);"),
    (Thread, "v += __popc(__ballot_sync(__activemask(), v & 1));"),
    (Thread, "v = NAME_masked(v, 1u << lane);"),
];

/// The heads of loops that threads leave together, and of some that they may not.
const EVEN_LOOPS: &[&str] = &[
    "for (int INDEX = 0; INDEX < BOUND; INDEX += 8 * threads + 32)",
    "for (int INDEX = threads / 2; INDEX > 0; INDEX >>= 1)",
    "for (int INDEX = blockIdx.x * 256; INDEX < BOUND; INDEX += gridDim.x * 256)",
    "for (int INDEX = t; INDEX < 3 * threads; INDEX += threads)",
    "for (int INDEX = t; INDEX - t < min(BOUND, 4 * threads); INDEX += threads)",
];
const UNEVEN_LOOPS: &[&str] = &[
    "for (int INDEX = t; INDEX < BOUND; INDEX += threads)",
    "for (int INDEX = g; INDEX < BOUND; INDEX += gridDim.x * threads)",
    "for (int INDEX = t; INDEX <= 2 * threads; INDEX += threads)",
    "for (int INDEX = lane; INDEX < BOUND % 100; INDEX += 32)",
    "for (int INDEX = t; INDEX < (BOUND + 31) / 32 * 32; INDEX += threads)",
];

/// Some are preconditions that make a slip harmless, and some only seem to be.
const TRAPS: &[&str] = &[
    "n % 32 != 0",
    "threads % 32 != 0",
    "n % threads != 0",
    "threads > 64",
    "n > 1000",
    "n % 16 != 0",
    "t == 100",
];

/// Those who missed a meeting must stay, or the others would not wait for them. Whole warps at two `__syncthreads`
/// would let each other through, so another barrier holds them better.
const ENDINGS: &[&str] =
    &["__syncthreads();\n", "__syncthreads();\n__syncwarp();\n", "STAY\n", "STAY\n", "STAY\n", ""];

const FUNCTIONS: &[(&str, &str)] = &[
    ("NAME_third", "(int value) { return value / 3; }"),
    ("NAME_barrier", "(int v) { __syncthreads(); return v + 1; }"),
    ("NAME_masked", "(int v, unsigned mask) { return v + __popc(__ballot_sync(mask, v & 1)); }"),
    (
        "NAME_ticket",
        "(int* sync, int t) { __shared__ int word; __syncthreads(); if (t == 0) word = atomicAdd(sync, 1); \
         __syncthreads(); return word; }",
    ),
    (
        "NAME_racing",
        "(int* sync, int t) { int seen = *(volatile int*)(sync + 2); if (t % 32 == 0) atomicAdd(sync + 2, 1); \
         return seen; }",
    ),
];

struct Writer<'a> {
    dice: &'a Dice,
    is_plane: bool,
    variables: Cell<u32>,
}

pub fn kernel(dice: Dice) -> Kernel {
    let writer = Writer { dice: &dice, is_plane: dice.one_in(4), variables: 0.into() };
    let shape = match writer.is_plane {
        true => "threads = blockDim.x * blockDim.y, t = threadIdx.y * blockDim.x + threadIdx.x",
        false => "threads = blockDim.x, t = threadIdx.x",
    };
    let mut body = format!(
        "__shared__ int own[1024];\nint {shape}, lane = t % 32, g = blockIdx.x * threads + t, v = data[t] + t;\n"
    );
    if dice.one_in(5) {
        body += &format!("if ({}) __trap();\n", dice.pick(TRAPS));
    }
    for _ in 0..=dice.below(2) {
        body += &writer.statement(dice.pick(&[Block, Block, Warp, Warp, Half]), 1 + dice.below(2));
    }
    body += dice.pick(ENDINGS);
    body += "out[t] = v;\n";
    let define = |(name, rest): &(&str, &str)| {
        format!("__device__ {} int {name}{rest}\n", dice.pick(&["__noinline__", "__forceinline__"]))
    };
    let functions: String = FUNCTIONS.iter().filter(|(name, _)| body.contains(name)).map(define).collect();
    let bound = dice.one_in(8).then(|| dice.pick(&[32, 64, 128, 256]));
    Kernel::new(Family::Meetings, dice, &functions, bound, &body)
}

impl Writer<'_> {
    fn variable(&self) -> String {
        format!("x{}", self.variables.replace(self.variables.get() + 1))
    }

    /// A statement in which the threads of `group` meet, and which they all enter.
    fn statement(&self, group: Group, depth: usize) -> String {
        let dice = self.dice;
        if depth == 0 {
            let fitting =
                SYNCS.iter().filter(|(needs, _)| *needs == group || *needs < group && dice.one_in(6));
            return format!("{}\n", dice.pick(&fitting.collect::<Vec<_>>()).1);
        }
        let inner = || self.statement(group, depth - 1);
        let guarded = |group, rest: &str| {
            let (before, condition) = self.condition(group);
            format!("{before}if ({condition}) {rest}")
        };
        match dice.below(12) {
            0..3 => guarded(group, &format!("{{\n{}}}\n", inner())),
            3 => guarded(group, &format!("{{\n{}}} else {{\nv ^= 5; {}}}\n", inner(), inner())),
            4 => {
                let ((before, value), i) = (self.value(group), self.variable());
                format!("{before}for (int {i} = ({value}) & 3; {i} > 0; --{i}) {{\n{}}}\n", inner())
            }
            5 | 6 => {
                let bound = if dice.one_in(2) { "n".to_owned() } else { self.constant().to_string() };
                let head = dice.pick(if dice.slips(2) { UNEVEN_LOOPS } else { EVEN_LOOPS });
                format!(
                    "{} {{\n{}}}\n",
                    head.replace("INDEX", &self.variable()).replace("BOUND", &bound),
                    inner()
                )
            }
            7 => {
                let (i, leave) = (self.variable(), guarded(group, dice.pick(&["break;\n", "continue;\n"])));
                let [first, second] = if dice.one_in(2) { [leave, inner()] } else { [inner(), leave] };
                format!("for (int {i} = 0; {i} < 3; ++{i}) {{\n{first}{second}}}\n")
            }
            8 => {
                dice.has_slipped.set(true);
                guarded(dice.pick(&[Thread, Warp, Block]), "return;\n") + &inner()
            }
            9 if group >= Warp => {
                let vote = if group == Block { "__syncthreads_or(" } else { "__any_sync(FULL, " };
                let (i, vote) = (self.variable(), dice.pick_or_slip(&[vote], &["(", "__all_sync(FULL, "]));
                format!("for (int {i} = 0; {vote}{i} < (t + data[t]) % 3); ++{i}) {{\n{}}}\n", inner())
            }
            10 if group >= Warp => self.balloted(),
            _ => format!("{}out[t] += v;\n{}", inner(), inner()),
        }
    }

    /// The lanes for which a condition holds meet under the mask of a ballot.
    fn balloted(&self) -> String {
        let ((before, condition), holds, mask) = (self.condition(Thread), self.variable(), self.variable());
        let (named, entering) = self.dice.pick_or_slip(
            &[
                ("MASK", "HOLDS"),
                ("~MASK", "!HOLDS"),
                ("HOLDS ? MASK : ~MASK", "true"),
                ("MASK", "MASK >> lane & 1"),
            ],
            &[
                ("MASK | 1", "HOLDS"),
                ("MASK", "HOLDS && t != n"),
                ("MASK", "HOLDS && lane < 31"),
                ("FULL", "HOLDS"),
            ],
        );
        let meeting = format!("if ({entering}) v += __popc(__ballot_sync({named}, v & 1));\n");
        let meeting = meeting.replace("MASK", &mask).replace("HOLDS", &holds);
        format!(
            "{before}bool {holds} = {condition}; unsigned {mask} = __ballot_sync(FULL, {holds});\n{meeting}"
        )
    }

    fn constant(&self) -> u32 {
        self.dice.constant(&[1, 2, 3, 16, 32, 40, 64, 100, 128, 200, 256, 1000, 1024, 2000])
    }

    /// Statements that must come first, and an expression.
    fn condition(&self, group: Group) -> (String, String) {
        let (before, value) = self.value(group);
        let test = match self.dice.below(6) {
            0 | 1 => format!("< {}", self.constant()),
            2 => format!("!= {}", self.constant()),
            3 => "% 3 == 0".to_owned(),
            4 => "& 1".to_owned(),
            _ => "!= 0".to_owned(),
        };
        (before, format!("({value}) {test}"))
    }

    /// The same for a value on which the threads of `group` agree, unless it slips.
    fn value(&self, group: Group) -> (String, String) {
        let (dice, slips) = (self.dice, group > Thread && self.dice.slips(2));
        let fits = |&&(agreeing, meeting, _): &&(Group, Group, &str)| {
            meeting <= group && (agreeing < group) == slips
        };
        // The nearest miss, or the least uniform value that will do, is the hardest to judge.
        let fitting: Vec<_> = VALUES.iter().filter(fits).collect();
        let value = match [(); 2].map(|()| dice.pick(&fitting)) {
            _ if slips && self.is_plane && dice.one_in(2) => dice.pick(PLANE_VALUES),
            [a, b] => std::cmp::min_by_key(a, b, |it| (it.0 as i32 - group as i32).abs()).2,
        };
        if !dice.one_in(4) {
            return (String::new(), value.to_owned());
        }
        let result = self.variable();
        (dice.pick(DETOURS).replace("RESULT", &result).replace("VALUE", value) + "\n", result)
    }
}
