//! Kernels in which threads wait for a flag, a count or their turn.

use super::kernel::{Dice, Family, Kernel};

/// Loops that end once `TEST` holds of the value `SEEN` at `WORD`.
const POLLS: &[&str] = &[
    "for (int SEEN = *(volatile int*)WORD; !(TEST);) SEEN = *(volatile int*)WORD;",
    "{ int SEEN; do SEEN = atomicAdd(WORD, 0); while (!(TEST)); }",
    "for (;;) { int SEEN = *(volatile int*)WORD; if (TEST) break; PAUSE }",
    "for (int tries = 1;; ++tries) { int SEEN = *(volatile int*)WORD; \
     if (TEST || tries % 1024 == 0 && *(volatile int*)(sync + 9)) break; }",
    "for (int tries = 0; tries < 200; ++tries) { int SEEN = *(volatile int*)WORD; if (TEST) break; }",
    "for (;;) { int SEEN = *WORD; if (TEST) break; __threadfence(); }",
];

pub fn kernel(dice: Dice) -> Kernel {
    let protocol = dice.pick(&[flag, flag, counter, counter, turnstile, handshake])(&dice);
    let start = "int threads = blockDim.x, t = threadIdx.x, g = blockIdx.x * threads + t;\n";
    let body = format!("{start}{protocol}{}out[t] = g;\n", dice.pick(&["", "__syncthreads();\n"]));
    dice.constant(&[32]);
    Kernel::new(Family::Waits, dice, "", None, &body)
}

fn poll(dice: &Dice, word: &str, test: &str) -> String {
    dice.pick(POLLS).replace("TEST", test).replace("SEEN", "seen").replace("WORD", &format!("({word})"))
}

fn store(dice: &Dice, word: &str, value: &str) -> String {
    let form = dice.pick(&[
        "*(volatile int*)(WORD) = VALUE;",
        "atomicExch(WORD, VALUE);",
        "atomicMax(WORD, VALUE);",
    ]);
    format!("__threadfence(); {}", form.replace("WORD", word).replace("VALUE", value))
}

/// Declares `word`, which starts at zero, and gives the condition for the first thread of those that share it.
fn word(dice: &Dice) -> (&'static str, &'static str) {
    dice.pick(&[
        ("int* word = sync;\n", "g == 0"),
        ("int* word = sync + 16 + blockIdx.x % 512;\n", "t == 0"),
        ("__shared__ int word[2];\nif (t == 0) word[0] = word[1] = 0;\n__syncthreads();\n", "t == 0"),
    ])
}

fn flag(dice: &Dice) -> String {
    let (declaration, first) = word(dice);
    let setter = dice.pick_or_slip(
        &["FIRST", "FIRST", "t == threads - 1", "t % 32 == 0", "true"],
        &[
            "t == 32",
            "t == n",
            "FIRST && n > 0",
            "FIRST && data[0] != 1",
            "blockIdx.x == 1 && t == 0",
            "t == threads",
        ],
    );
    let waiter = dice.pick(&[
        "true",
        "t >= 32",
        "t == threads - 1",
        "t == 1",
        "blockIdx.x > 0",
        "t % 32 == 0",
        "t < n",
    ]);
    let (value, test) = dice.pick_or_slip(
        &[
            ("1", "seen != 0"),
            ("2", "seen == 2"),
            ("1 + t % 2", "seen > 0"),
            ("(n & 7) + 1", "seen > (n & 7)"),
        ],
        &[("1", "seen == 2"), ("n", "seen != 0"), ("1 + t % 2", "seen == 1"), ("blockIdx.x", "seen > 0")],
    );
    let set = format!("if ({}) {{ {} }}", setter.replace("FIRST", first), store(dice, "word", value));
    let wait = format!("if ({waiter}) {{ {} }}", poll(dice, "word", test));
    let order = dice.pick_or_slip(
        &["SET\nWAIT", "SET\nWAIT", "SET\n__syncthreads();\nWAIT", "SET else WAIT"],
        &[
            "WAIT\nSET",
            "WAIT else SET",
            "WAIT\n__syncthreads();\nSET",
            "SET\nWAIT\nif (t == 0) atomicExch(word, 0);",
        ],
    );
    format!("{declaration}{}\n", order.replace("SET", &set).replace("WAIT", &wait))
}

/// A barrier made of a counter, used once or in rounds.
fn counter(dice: &Dice) -> String {
    let (word, arriving, count) = dice.pick_or_slip(
        &[
            ("sync", "t == 0", "gridDim.x"),
            ("sync", "t % 32 == 0", "gridDim.x * ((threads + 31) / 32)"),
            ("sync + 16 + blockIdx.x % 512", "t % 32 == 0", "(threads + 31) / 32"),
            ("sync + 16 + blockIdx.x % 512", "true", "threads"),
        ],
        &[
            ("sync", "t == 0", "gridDim.x + 1"),
            ("sync", "t == 0", "2"),
            ("sync", "t == 0 && g < n", "gridDim.x"),
            ("sync", "t % 32 == 31", "gridDim.x * ((threads + 31) / 32)"),
            ("sync + 16 + blockIdx.x % 512", "t % 32 == 0", "4"),
        ],
    );
    let rounds = dice.pick_or_slip(&["1", "3", "n & 3"], &["1 + blockIdx.x % 2", "1 + t / 64"]);
    let test = dice.pick_or_slip(&["seen >= round * count"], &["seen == round * count", "seen % count == 0"]);
    let (wait, barrier) = (poll(dice, word, test), dice.pick(&["", "__syncthreads();\n"]));
    let arrive = format!("__threadfence(); atomicAdd({word}, 1);");
    let meeting = match dice.one_in(2) {
        true => format!("if ({arriving}) {{ {arrive} {wait} }}"),
        false => format!("if ({arriving}) {{ {arrive} }}\n{wait}"),
    };
    format!("for (int round = 1, count = {count}; round <= ({rounds}); ++round) {{\n{meeting}\n{barrier}}}\n")
}

/// Blocks, warps or threads go one after another.
fn turnstile(dice: &Dice) -> String {
    let (taking, turn) = dice.pick_or_slip(
        &[
            ("t == 0", "blockIdx.x"),
            ("t == 0", "atomicAdd(sync + 1, 1)"),
            ("t % 32 == 0", "atomicAdd(sync + 1, 1)"),
            ("t < 3", "atomicAdd(sync + 1, 1)"),
            ("t == 0", "gridDim.x - 1 - blockIdx.x"),
            ("g < 3", "g"),
        ],
        &[
            ("t == 0", "blockIdx.x + 1"),
            ("t == 0 && blockIdx.x != n", "blockIdx.x"),
            ("t % 32 == 0", "blockIdx.x * 4 + t / 32"),
            ("t == 0", "atomicAdd(sync + 1, 2)"),
        ],
    );
    let passing = dice.pick_or_slip(&["true"], &["turn != 2", "data[turn % 64] != 1", "n > 0"]);
    let (wait, pass) =
        (poll(dice, "sync", dice.pick(&["seen == turn", "seen >= turn"])), store(dice, "sync", "turn + 1"));
    format!(
        "if ({taking}) {{\nint turn = {turn};\n{wait}\nout[0] += turn;\nif ({passing}) {{ {pass} }}\n}}\n"
    )
}

/// Two threads answer each other.
fn handshake(dice: &Dice) -> String {
    let (declaration, first) = word(dice);
    let id = first.trim_end_matches(" == 0");
    let [asks, answers] =
        dice.pick_or_slip(&[["3", "3"], ["n & 3", "n & 3"]], &[["3", "2"], ["2", "3"], ["n & 3", "n & 1"]]);
    let partner = dice.pick(&["1", "32", "threads - 1"]);
    let (ask, answer) = (store(dice, "word", "2 * i + 1"), store(dice, "word", "2 * i + 2"));
    let (asked, answered) = (poll(dice, "word", "seen > 2 * i"), poll(dice, "word", "seen > 2 * i + 1"));
    format!(
        "{declaration}if (threads > 32) {{\nif ({first}) for (int i = 0; i < ({asks}); ++i) {{ {ask} {answered} }}\n\
         else if ({id} == {partner}) for (int i = 0; i < ({answers}); ++i) {{ {asked} {answer} }}\n}}\n"
    )
}
