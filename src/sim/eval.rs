//! Evaluates expressions in all lanes of a warp.

use super::Lanes;
use super::execute::{Executor, Stop};
use super::value::Value;
use crate::ir::{Axis, ClusterValue, Expr, Half, Prim, Special, WARP_SIZE};
use crate::launch::Dim3;

/// Where the stack begins in local memory.
const STACK_TOP: u32 = 0x00ff_fc00;
/// The words of three doubles.
const MAX_ARGUMENTS: usize = 6;

impl Executor<'_, '_> {
    /// The words of a value that must be known in all of `lanes`.
    #[inline(always)]
    pub fn known(&self, expr: &Expr, lanes: Lanes) -> Result<[u32; WARP_SIZE], Stop> {
        self.with_value(expr, lanes, |value| {
            if (value.unknown & lanes).is_empty() { Ok(value.words) } else { Err(Stop::Undecided) }
        })
    }

    /// Right in `lanes`, and arbitrary in the others.
    #[inline(always)]
    pub fn eval(&self, expr: &Expr, lanes: Lanes) -> Value {
        let mut value = Value::ZERO;
        self.eval_into(expr, lanes, &mut value);
        value
    }

    /// Like `eval`, but a register is lent instead of copied.
    #[inline(always)]
    pub fn with_value<T>(&self, expr: &Expr, lanes: Lanes, use_it: impl FnOnce(&Value) -> T) -> T {
        let mut computed;
        use_it(if let Expr::Reg(reg) = expr {
            self.warp.registers.read(*reg)
        } else {
            computed = Value::ZERO;
            self.eval_into(expr, lanes, &mut computed);
            &computed
        })
    }

    /// Works in place, since copying values is most of what evaluation would otherwise cost.
    pub fn eval_into(&self, expr: &Expr, lanes: Lanes, value: &mut Value) {
        match expr {
            Expr::Reg(reg) => value.merge(self.warp.registers.read(*reg), Lanes::ALL),
            Expr::Const(word) => value.merge(&Value::splat(*word), Lanes::ALL),
            Expr::Special(special) => *value = self.special(*special),
            Expr::Symbol(name, half) => *value = half_of(self.program.symbol(name), *half),
            Expr::Bank(bank, offset) => {
                let read = |offset| self.program.constant(self.running_pc(), *bank, offset);
                if let Expr::Const(offset) = **offset {
                    let word = read(offset);
                    value.low_known = Lanes::NONE;
                    value.words = [word.unwrap_or(0); WARP_SIZE];
                    value.unknown = if word.is_some() { Lanes::NONE } else { Lanes::ALL };
                } else {
                    self.eval_into(offset, lanes, value);
                    lanes.iter().for_each(|lane| value.set(lane, value.get(lane).and_then(read)));
                }
            }
            Expr::Apply(prim, arguments) => self.apply(*prim, arguments, lanes, value),
        }
    }

    fn apply(&self, prim: Prim, arguments: &[Expr], lanes: Lanes, value: &mut Value) {
        match (prim, arguments) {
            (Prim::Select, [condition, then, otherwise]) => {
                self.eval_into(condition, lanes, value);
                let (chosen, unknown) = (value.truths(), value.unknown);
                self.eval_into(otherwise, lanes, value);
                self.with_value(then, lanes, |then| value.merge(then, chosen));
                value.unknown |= unknown;
                value.low_known -= unknown;
            }
            (Prim::Carry, [a, b, c]) => {
                self.eval_into(a, lanes, value);
                let (b, c) = (self.eval(b, lanes), self.eval(c, lanes));
                for (lane, word) in value.words.iter_mut().enumerate() {
                    *word = Prim::Carry.eval(&[*word, b.words[lane], c.words[lane]]);
                }
                (value.unknown, value.low_known) = (value.unknown | b.unknown | c.unknown, Lanes::NONE);
            }
            (Prim::Permute, [low, high, Expr::Const(selector)]) => {
                *value = Value::permuted(&self.eval(low, lanes), &self.eval(high, lanes), *selector);
            }
            (Prim::Float(_), _) => match self.common_words(arguments, lanes) {
                Some(words) => value.merge(&Value::splat(prim.eval(&words)), Lanes::ALL),
                None => self.apply_by_lane(prim, arguments, lanes, value),
            },
            (_, [a, Expr::Const(b)]) => {
                self.eval_into(a, lanes, value);
                value.combine(prim, |_| *b, Lanes::NONE);
            }
            (_, [a, b]) => {
                self.eval_into(a, lanes, value);
                self.with_value(b, lanes, |b| value.combine(prim, |lane| b.words[lane], b.unknown));
            }
            _ => self.apply_by_lane(prim, arguments, lanes, value),
        }
    }

    /// The word of each argument, if it is known and the same in all of `lanes`.
    fn common_words(&self, arguments: &[Expr], lanes: Lanes) -> Option<[u32; MAX_ARGUMENTS]> {
        let (mut words, first) = ([0; MAX_ARGUMENTS], lanes.first());
        for (word, argument) in words.iter_mut().zip(arguments) {
            *word = self.with_value(argument, lanes, |value| {
                value.get(first).filter(|_| (value.unlike(first) & lanes).is_empty())
            })?;
        }
        Some(words)
    }

    /// For what is slow to compute. Neighbours often hold the same, and share the work.
    #[inline(never)]
    fn apply_by_lane(&self, prim: Prim, arguments: &[Expr], lanes: Lanes, value: &mut Value) {
        let (mut columns, mut unknown, mut is_uniform) = ([[0; WARP_SIZE]; MAX_ARGUMENTS], Lanes::NONE, true);
        for (column, argument) in columns.iter_mut().zip(arguments) {
            self.with_value(argument, lanes, |argument| {
                (*column, unknown) = (argument.words, unknown | argument.unknown);
                is_uniform &=
                    argument.words.iter().fold(0, |bits, word| bits | word ^ argument.words[0]) == 0;
            });
        }
        let words = |lane: usize| std::array::from_fn::<_, MAX_ARGUMENTS, _>(|index| columns[index][lane]);
        if is_uniform {
            value.words = [prim.eval(&words(0)); WARP_SIZE];
        } else {
            let mut last = None;
            for lane in lanes.iter() {
                let known =
                    last.filter(|&last| words(last) == words(lane)).map(|last: usize| value.words[last]);
                (value.words[lane], last) = (known.unwrap_or_else(|| prim.eval(&words(lane))), Some(lane));
            }
        }
        (value.unknown, value.low_known) = (unknown, Lanes::NONE);
    }

    fn special(&self, special: Special) -> Value {
        self.program.log(|log| _ = log.specials.insert(special));
        let (shape, id) = (self.program.shape, self.warp.id);
        match special {
            Special::ThreadId(axis) => Value::from_fn(|lane| {
                coordinate((id.warp as usize * WARP_SIZE + lane) as u64, shape.block, axis)
            }),
            Special::BlockId(axis) => Value::splat(coordinate(id.block, shape.grid, axis)),
            Special::BlockDim(axis) => Value::splat(shape.block.0[axis as usize]),
            Special::GridDim(axis) => Value::splat(shape.grid.0[axis as usize]),
            Special::LaneId => Value::from_fn(|lane| lane as u32),
            Special::WarpId => Value::splat(id.warp),
            Special::Clock(half) => self.clock.map_or(Value::UNKNOWN, |clock| half_of(clock, half)),
            Special::StackTop => Value::splat(STACK_TOP),
            Special::SharedWindow(half) => half_of(self.program.shared_window, half),
            Special::LocalWindow(half) => half_of(self.program.local_window, half),
            Special::ClusterRank => Value::splat(self.common.rank),
            Special::Cluster(value) => Value::splat(match value {
                ClusterValue::IsExplicit => {
                    shape.cluster_of(&self.program.kernel.attributes).is_some().into()
                }
                ClusterValue::Blocks => self.program.cluster.count() as u32,
                ClusterValue::Size(axis) => self.program.cluster.0[axis as usize],
                ClusterValue::Reciprocal(axis) => reciprocal(self.program.cluster.0[axis as usize]),
                ClusterValue::Count(axis) => self.program.clusters().0[axis as usize],
            }),
            Special::DynamicSharedBytes => Value::splat(shape.shared_bytes),
            Special::GridWorkspace(half) => half_of(self.program.grid_workspace, half),
            Special::Other(_) => Value::UNKNOWN,
        }
    }
}

fn coordinate(index: u64, size: Dim3, axis: Axis) -> u32 {
    size.coordinates(index)[axis as usize]
}

/// Rounded up, so that a truncated product with it is the quotient.
fn reciprocal(size: u32) -> u32 {
    let nearest = 1.0 / size as f32;
    (if f64::from(nearest) * f64::from(size) < 1.0 { nearest.next_up() } else { nearest }).to_bits()
}

fn half_of(value: u64, half: Half) -> Value {
    Value::splat(if half == Half::High { (value >> 32) as u32 } else { value as u32 })
}
