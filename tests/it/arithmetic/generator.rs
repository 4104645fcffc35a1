//! Random expressions over the operations of `operations.h`, and the program that evaluates them.

use fastrand::Rng;
use regex::Regex;

/// Each expression is evaluated by 32 threads in each of this many blocks.
pub const ROWS: usize = 8;
pub const SAMPLES: usize = 32 * ROWS;
/// How many operands of one type a thread can tell apart.
const COLUMNS: usize = 4;

const INTEGERS: [&str; 8] = ["i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64"];
const REALS: [&str; 2] = ["f32", "f64"];
/// A pool of operands: its name, its C++ type, and the bits of its exponent and fraction.
type Pool = (&'static str, &'static str, Option<(u32, u32)>);
const POOLS: [Pool; 5] = [
    ("integers", "u64", None),
    ("f32s", "u32", Some((8, 23))),
    ("f64s", "u64", Some((11, 52))),
    ("f16s", "u16", Some((5, 10))),
    ("bf16s", "u16", Some((8, 7))),
];

/// One line of `operations.h`, with its type variables chosen.
#[derive(Clone)]
struct Operation {
    /// Which line.
    family: usize,
    since: u16,
    callee: String,
    result: String,
    parameters: Vec<String>,
}

pub struct Expression {
    pub text: String,
    /// The first architecture that has all of its operations.
    pub since: u16,
}

pub struct Generator {
    random: Rng,
    operations: Vec<Operation>,
}

fn operations() -> Vec<Operation> {
    let signature = Regex::new(r"(?m)^([A-Z]+)\((?:(\d+), )?(\w+), (\w+), \(([^)]*)\)").unwrap();
    let mut operations = Vec::new();
    for (family, line) in signature.captures_iter(include_str!("operations.h")).enumerate() {
        let parameters = line[5].split(", ").map(|parameter| parameter.split(' ').next().unwrap());
        let types: Vec<&str> = [&line[3]].into_iter().chain(parameters).collect();
        let range =
            |variable, all: &'static [&'static str]| if types.contains(&variable) { all } else { &all[..1] };
        for t in range("T", if &line[1] == "REAL" { &REALS } else { &INTEGERS }) {
            for s in range("S", &INTEGERS) {
                let mut chosen = types.iter().map(|name| name.replace('T', t).replace('S', s));
                operations.push(Operation {
                    family,
                    since: line.get(2).map_or(50, |since| since.as_str().parse().unwrap()),
                    callee: match (types.contains(&"T"), types.contains(&"S")) {
                        (_, true) => format!("{}<{t}, {s}>", &line[4]),
                        (true, false) => format!("{}<{t}>", &line[4]),
                        (false, false) => line[4].to_owned(),
                    },
                    result: chosen.next().unwrap(),
                    parameters: chosen.collect(),
                });
            }
        }
    }
    operations
}

impl Generator {
    pub fn new(seed: u64) -> Generator {
        Generator { random: Rng::with_seed(seed), operations: operations() }
    }

    /// Every line of `operations.h` once on plain operands, so that a failure names it.
    pub fn each_operation(&mut self) -> Vec<Expression> {
        let families = self.operations.last().unwrap().family + 1;
        let of_family = |family| {
            let operation = self.pick(|operation| operation.family == family);
            let operand = |(column, of): (usize, &String)| {
                let mut columns = (column..).map(|column| column % COLUMNS * SAMPLES);
                typed(of, || format!("{}[sample + {}]", POOLS[pool_of(of)].0, columns.next().unwrap()))
            };
            let operands: Vec<_> = operation.parameters.iter().enumerate().map(operand).collect();
            let text = format!("{}({})", operation.callee, operands.join(", "));
            Expression { text: stored(&operation.result, &text), since: operation.since }
        };
        (0..families).map(of_family).collect()
    }

    /// A tree of operations, in which the compiler finds patterns to fuse.
    pub fn tree(&mut self) -> Expression {
        // Compilers keep a value in the warp's uniform registers only if all that it comes from is there.
        let (is_uniform, depth) = (self.random.u8(..4) == 0, self.random.u32(..3));
        let root = self.pick(|_| true);
        let Expression { text, since } = self.call(&root, depth, is_uniform);
        let text = stored(&root.result, &text);
        Expression { text: if is_uniform { format!("{text} ^ sample") } else { text }, since }
    }

    /// Each line is as likely as any other, and integers of plain C++ are the likeliest kind.
    fn pick(&mut self, fits: impl Fn(&Operation) -> bool) -> Operation {
        let mut fitting: Vec<_> = self.operations.iter().filter(|operation| fits(operation)).collect();
        if self.random.bool() {
            let family =
                self.random.choice(fitting.chunk_by(|a, b| a.family == b.family).collect::<Vec<_>>());
            fitting = family.unwrap().to_vec();
        }
        self.random.choice(fitting).unwrap().clone()
    }

    fn call(&mut self, operation: &Operation, depth: u32, is_uniform: bool) -> Expression {
        let mut since = operation.since;
        // One argument is no literal, or the compiler would do the work.
        let variable = self.random.usize(..operation.parameters.len());
        let argument = |(position, of): (usize, &String)| match self.random.u8(..6) {
            0..2 if position != variable => self.literal(of),
            2..5 if depth > 0 => {
                let inner = self.pick(|operation| operation.result == *of);
                let inner = self.call(&inner, depth - 1, is_uniform);
                since = since.max(inner.since);
                inner.text
            }
            choice => self.operand(of, is_uniform || choice == 5 && position != variable),
        };
        let arguments: Vec<_> = operation.parameters.iter().enumerate().map(argument).collect();
        Expression { text: format!("{}({})", operation.callee, arguments.join(", ")), since }
    }

    fn operand(&mut self, of: &str, is_uniform: bool) -> String {
        let pool = POOLS[pool_of(of)].0;
        typed(of, || match self.random.usize(..COLUMNS) {
            0 if is_uniform && pool == "integers" => "parameter".to_owned(),
            column if is_uniform => format!("uniform_{pool}[row + {}]", column * ROWS),
            column => format!("{pool}[sample + {}]", column * SAMPLES),
        })
    }

    fn literal(&mut self, of: &str) -> String {
        typed(of, || format!("{}({:#x})", POOLS[pool_of(of)].1, self.bits(POOLS[pool_of(of)].2)))
    }

    pub fn integer(&mut self) -> u64 {
        let random = &mut self.random;
        let magnitude = match random.u8(..6) {
            0 => random.u64(..4),
            1 => random.u64(..70),
            // The ends of types and of immediate fields.
            2 => {
                (1u64 << random.choice([7, 8, 15, 16, 19, 20, 23, 24, 31, 32, 63]).unwrap()) - random.u64(..2)
            }
            3 => random.u64(..) >> random.u32(..64),
            _ => random.u64(..),
        };
        if random.u8(..3) == 0 { magnitude.wrapping_neg() } else { magnitude }
    }

    /// An integer, or a float with fields of these widths. Many are at an edge, or tie when they are rounded.
    fn bits(&mut self, fields: Option<(u32, u32)>) -> u64 {
        let Some((exponent_bits, fraction_bits)) = fields else { return self.integer() };
        let random = &mut self.random;
        let (top, full) = ((1u64 << exponent_bits) - 1, (1u64 << fraction_bits) - 1);
        let exponent = match random.u8(..8) {
            0 | 1 => random.choice([0, 0, 0, 1, top - 1, top]).unwrap(),
            2 => random.u64(..=top),
            3 => (top / 2 + random.u64(..66)).min(top),
            _ => top / 2 - 3 + random.u64(..8),
        };
        let fraction = match random.u8(..4) {
            0 => random.choice([0, 0, 1, full]).unwrap(),
            1 => random.u64(..) << random.u32(..fraction_bits) & full,
            _ => random.u64(..=full),
        };
        // What min and max make of a signalling NaN differs between cards.
        let quiet = u64::from(exponent == top && fraction != 0) << (fraction_bits - 1);
        (u64::from(random.u8(..3) == 0) << exponent_bits | exponent) << fraction_bits | fraction | quiet
    }

    /// The source of a kernel `k(u64* out, u64 parameter)`, and of a host program that prints what it must store.
    pub fn program(&mut self, expressions: &[Expression], parameter: u64) -> String {
        let mut source = format!("{}{}", include_str!("prelude.h"), include_str!("operations.h"));
        for (name, element, fields) in POOLS {
            for (space, prefix, count) in [("device", "", SAMPLES), ("constant", "uniform_", ROWS)] {
                let values: Vec<_> =
                    (0..COLUMNS * count).map(|_| format!("{:#x}", self.bits(fields))).collect();
                source += &format!("__{space}__ {element} {prefix}{name}[] = {{{}}};\n", values.join(","));
            }
        }
        source += "FUNCTION void evaluate(u64* out, u64 parameter, u32 row, u32 sample) {\n";
        for (number, Expression { text, since }) in expressions.iter().enumerate() {
            source += &format!("#if ARCH >= {since}0\nout[{}] = {text};\n#endif\n", number * SAMPLES);
        }
        let results = expressions.len() * SAMPLES;
        source
            + &format!(
                r#"}}
#ifdef __CUDACC__
extern "C" __global__ void k(u64* out, u64 parameter) {{
    u32 sample = 32 * blockIdx.y + blockIdx.x + threadIdx.x;
    evaluate(out + sample, parameter, blockIdx.y, sample);
}}
#else
int main() {{
    static u64 out[{results}];
    for (u32 sample = 0; sample < {SAMPLES}; ++sample) evaluate(out + sample, {parameter}ull, sample / 32, sample);
    fwrite(out, sizeof out, 1, stdout);
}}
#endif
"#
            )
    }
}

fn pool_of(of: &str) -> usize {
    POOLS.iter().position(|(name, ..)| name.strip_suffix('s') == Some(of.trim_end_matches("x2"))).unwrap_or(0)
}

/// A value of a type, from the bits of its pool.
fn typed(of: &str, mut bits: impl FnMut() -> String) -> String {
    match of {
        "bool" => format!("bool({} & 2)", bits()),
        "f32" | "f64" => format!("cast_bits<{of}>({})", bits()),
        "f16x2" | "bf16x2" => format!("(u32({}) << 16 | {})", bits(), bits()),
        _ => format!("{of}({})", bits()),
    }
}

fn stored(of: &str, value: &str) -> String {
    match of.trim_end_matches("x2") {
        "f16" => format!("stored_narrow({value}, 0x7c00)"),
        "bf16" => format!("stored_narrow({value}, 0x7f80)"),
        _ => format!("stored({value})"),
    }
}
