//! Evaluates expressions in all lanes of a warp.

use std::borrow::Cow;

use super::Lanes;
use super::execute::{Executor, Stop};
use super::value::Value;
use crate::ir::{Axis, Expr, Half, Prim, Special, WARP_SIZE};
use crate::launch::Dim3;

/// Where the stack begins in local memory.
const STACK_TOP: u32 = 0x00ff_fc00;

impl Executor<'_, '_> {
    /// The words of a value that must be known in all of `lanes`.
    pub fn known(&self, expr: &Expr, lanes: Lanes) -> Result<[u32; WARP_SIZE], Stop> {
        let value = self.eval(expr, lanes);
        if (value.unknown & lanes).is_empty() { Ok(value.words) } else { Err(Stop::Undecided) }
    }

    /// Right in `lanes`, and arbitrary in the others.
    pub fn eval(&self, expr: &Expr, lanes: Lanes) -> Cow<'_, Value> {
        Cow::Owned(match expr {
            Expr::Reg(reg) => return Cow::Borrowed(self.warp.registers.read(*reg)),
            Expr::Const(word) => Value::splat(*word),
            Expr::Special(special) => self.special(*special),
            Expr::Symbol(name, half) => half_of(self.program.symbol(name), *half),
            Expr::Bank(bank, offset) => {
                let read = |offset| self.program.constant(self.running_pc(), *bank, offset);
                if let Expr::Const(offset) = **offset {
                    return Cow::Owned(read(offset).map_or(Value::UNKNOWN, Value::splat));
                }
                let mut value = self.eval(offset, lanes).into_owned();
                lanes.iter().for_each(|lane| value.set(lane, value.get(lane).and_then(read)));
                value
            }
            Expr::Apply(prim, arguments) => self.apply(*prim, arguments, lanes),
        })
    }

    fn apply(&self, prim: Prim, arguments: &[Expr], lanes: Lanes) -> Value {
        let eval = |argument| self.eval(argument, lanes);
        match (prim, arguments) {
            (Prim::Select, [condition, then, otherwise]) => {
                let (condition, mut value) = (eval(condition), eval(otherwise).into_owned());
                value.merge(&eval(then), condition.truths());
                value.unknown |= condition.unknown;
                value
            }
            (_, [a, b]) => {
                let (a, b) = (eval(a), eval(b));
                Value::apply_simple(prim, &a, &b).unwrap_or_else(|| by_lane(prim, &[a, b], lanes))
            }
            _ => by_lane(prim, &arguments.iter().map(eval).collect::<Vec<_>>(), lanes),
        }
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
            Special::ClusterRank => Value::ZERO,
            Special::Other(_) => Value::UNKNOWN,
        }
    }
}

fn coordinate(index: u64, size: Dim3, axis: Axis) -> u32 {
    let stride: u64 = size.0[..axis as usize].iter().map(|&size| u64::from(size)).product();
    (index / stride % u64::from(size.0[axis as usize])) as u32
}

fn half_of(value: u64, half: Half) -> Value {
    Value::splat(if half == Half::High { (value >> 32) as u32 } else { value as u32 })
}

fn by_lane(prim: Prim, arguments: &[Cow<Value>], lanes: Lanes) -> Value {
    let mut value =
        Value { unknown: arguments.iter().map(|argument| argument.unknown).collect(), ..Value::ZERO };
    let mut words = [0; 6];
    for lane in lanes.iter() {
        words.iter_mut().zip(arguments).for_each(|(word, argument)| *word = argument.words[lane]);
        value.words[lane] = prim.eval(&words);
    }
    value
}
