//! How far each bit of a value is the same among threads.
//!
//! Working bit by bit is what shows `base + tid < bound` to be uniform when `base` and `bound` are
//! multiples of 32: the five bits that differ within a warp then produce no carry that does.

use std::array::from_fn;
use std::rc::Rc;

use crate::analysis::values::known_bits::KnownBits;
use crate::analysis::values::value::Few;
use crate::ir::{Domain, Prim, Sign};

/// Threads agree in aligned groups of 2^n lanes, up to a warp, or throughout the block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Level(u8);

impl Level {
    pub const NONE: Level = Level(0);
    pub const WARP: Level = Level(5);
    pub const BLOCK: Level = Level(6);

    /// Of the smallest group whose lanes' numbers differ in no other bits than these.
    pub fn spanning(lane_bits: u32) -> Level {
        Level((u32::BITS - lane_bits.leading_zeros()) as u8).min(Level::BLOCK)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Bit {
    Known(bool),
    Agreed(Level),
}

use Bit::{Agreed, Known};

impl Bit {
    fn level(self) -> Level {
        if let Agreed(level) = self { level } else { Level::BLOCK }
    }

    fn mixed(self, other: Bit) -> Bit {
        Agreed(self.level().min(other.level()))
    }

    fn not(self) -> Bit {
        self.xor(Known(true))
    }

    fn xor(self, other: Bit) -> Bit {
        if let (Known(a), Known(b)) = (self, other) { Known(a != b) } else { self.mixed(other) }
    }

    fn and(self, other: Bit) -> Bit {
        Bit::majority(self, other, Known(false))
    }

    fn or(self, other: Bit) -> Bit {
        Bit::majority(self, other, Known(true))
    }

    fn majority(a: Bit, b: Bit, c: Bit) -> Bit {
        match (a, b, c) {
            (Known(x), Known(y), third) | (Known(x), third, Known(y)) | (third, Known(x), Known(y)) => {
                if x == y { Known(x) } else { third }
            }
            _ => a.mixed(b).mixed(c),
        }
    }

    fn select(self, yes: Bit, no: Bit) -> Bit {
        match (self, yes) {
            (Known(holds), _) => [no, yes][usize::from(holds)],
            (_, Known(_)) if yes == no => yes,
            _ => self.mixed(yes).mixed(no),
        }
    }
}

type Bits = [Bit; 32];

#[derive(Clone, Debug, PartialEq)]
pub struct Spread {
    bits: Bits,
    /// Its value in each thread of a block, if it follows from the thread's id alone.
    pub table: Option<Rc<[u32]>>,
}

impl From<Bits> for Spread {
    fn from(bits: Bits) -> Spread {
        Spread { bits, table: None }
    }
}

impl Spread {
    pub fn agreed(level: Level) -> Spread {
        [Agreed(level); 32].into()
    }

    pub fn tabulated(table: Rc<[u32]>) -> Spread {
        // Neighbouring groups part at the thread whose number ends in that many zeros.
        let mut parts = [0; Level::BLOCK.0 as usize];
        for (thread, pair) in (1u32..).zip(table.windows(2)) {
            parts[thread.trailing_zeros().min(Level::WARP.0.into()) as usize] |= pair[0] ^ pair[1];
        }
        let bit = |bit| match parts.iter().position(|differing| differing >> bit & 1 != 0) {
            Some(level) => Agreed(Level(level as u8)),
            None => Known(table[0] >> bit & 1 != 0),
        };
        Spread { bits: from_fn(bit), table: Some(table) }
    }

    pub fn level(&self) -> Level {
        self.bits.iter().map(|bit| bit.level()).fold(Level::BLOCK, Level::min)
    }

    /// Of the bits in `mask`.
    pub fn level_of(&self, mask: u32) -> Level {
        Spread::apply(Prim::And, &[self.bits.into(), Spread::constant(mask)]).level()
    }

    pub fn as_constant(&self) -> Option<u32> {
        let push = |word: u32, bit: &Bit| {
            if let Known(set) = bit { Some(word << 1 | u32::from(*set)) } else { None }
        };
        self.bits.iter().rev().try_fold(0, push)
    }

    pub fn in_thread(&self, thread: usize) -> Option<u32> {
        self.table.as_ref().map_or_else(|| self.as_constant(), |table| table.get(thread).copied())
    }

    /// With the bits that are `known` from elsewhere.
    pub fn knowing(mut self, known: KnownBits) -> Spread {
        for bit in (0..32).filter(|bit| known.certain >> bit & 1 != 0) {
            self.bits[bit] = Known(known.word >> bit & 1 != 0);
        }
        self
    }

    /// Either value, by a choice on which threads agree at `level`.
    pub fn or_else(&self, other: &Spread, level: Level) -> Spread {
        if self.table.is_some() && self.table == other.table {
            return self.clone();
        }
        from_fn(|bit| Agreed(level).select(self.bits[bit], other.bits[bit])).into()
    }

    /// The same with the lowest change from `earlier` carried all the way up, as a counter's would be.
    pub fn widened(mut self, earlier: &Spread) -> Spread {
        if let Some(first) = (0..32).find(|&bit| self.bits[bit] != earlier.bits[bit]) {
            let changed = self.bits[first];
            self.bits[first..].iter_mut().for_each(|bit| *bit = bit.mixed(changed));
        }
        self
    }

    /// `compute` for each thread, if every operand is known there.
    fn by_thread(operands: &[Spread], compute: impl Fn(&[u32]) -> u32) -> Option<Spread> {
        let column = |it: &Spread| if it.table.is_some() { Some(0) } else { it.as_constant() };
        let mut words: Few<u32> = operands.iter().map(column).collect::<Option<_>>()?;
        let Some(threads) = operands.iter().find_map(|it| Some(it.table.as_ref()?.len())) else {
            return Some(Spread::constant(compute(&words)));
        };
        let row = |thread: usize| {
            for (word, operand) in words.iter_mut().zip(operands) {
                *word = operand.table.as_ref().map_or(*word, |table| table[thread]);
            }
            compute(&words)
        };
        Some(Spread::tabulated((0..threads).map(row).collect()))
    }
}

fn exact(word: u32) -> Bits {
    from_fn(|bit| Known(word >> bit & 1 != 0))
}

fn boolean(truth: Bit) -> Bits {
    from_fn(|bit| if bit == 0 { truth } else { Known(false) })
}

fn inverted(a: &Bits) -> Bits {
    a.map(Bit::not)
}

fn shifted_left(a: &Bits, by: usize) -> Bits {
    from_fn(|bit| bit.checked_sub(by).map_or(Known(false), |from| a[from]))
}

fn shifted_right(a: &Bits, by: usize, sign: Sign) -> Bits {
    let fill = if sign == Sign::Signed { a[31] } else { Known(false) };
    from_fn(|bit| *a.get(bit + by.min(32)).unwrap_or(&fill))
}

/// The sum, and what it carries out.
fn add(a: &Bits, b: &Bits, mut carry: Bit) -> (Bits, Bit) {
    let sum = from_fn(|bit| {
        let digit = a[bit].xor(b[bit]).xor(carry);
        carry = Bit::majority(a[bit], b[bit], carry);
        digit
    });
    (sum, carry)
}

fn multiply(a: &Bits, b: &Bits) -> Bits {
    let digits = (0..32).filter(|&by| b[by] != Known(false));
    let rows = digits.map(|by| shifted_left(a, by).map(|bit| bit.and(b[by])));
    rows.reduce(|total, row| add(&total, &row, Known(false)).0).unwrap_or(exact(0))
}

fn is_less(a: &Bits, b: &Bits, sign: Sign) -> Bit {
    let (mut a, mut b) = (*a, inverted(b));
    if sign == Sign::Signed {
        (a[31], b[31]) = (a[31].not(), b[31].not());
    }
    add(&a, &b, Known(true)).1.not()
}

fn is_nonzero(bits: Bits) -> Bit {
    bits.into_iter().fold(Known(false), Bit::or)
}

impl Domain for Spread {
    fn constant(word: u32) -> Spread {
        exact(word).into()
    }

    fn sum(constant: u32, terms: impl Iterator<Item = (Spread, u32)>) -> Spread {
        // What is known of each thread is added up first, since that loses nothing.
        let (known, open): (Vec<_>, Vec<_>) = terms.partition(|(term, _)| term.in_thread(0).is_some());
        let (known, factors): (Vec<_>, Vec<u32>) = known.into_iter().unzip();
        let negative = |factor: &u32| (*factor as i32) < 0;
        // -k × x is k × !x + k.
        let constant = open.iter().map(|term| term.1).filter(negative).fold(constant, u32::wrapping_sub);
        let total = |words: &[u32]| {
            let products = words.iter().zip(&factors).map(|(word, factor)| word.wrapping_mul(*factor));
            products.fold(constant, u32::wrapping_add)
        };
        let start = Spread::by_thread(&known, total).expect("these terms are known in each thread");
        open.iter().fold(start, |total, (term, factor)| {
            let product = match negative(factor) {
                true => multiply(&inverted(&term.bits), &exact(factor.wrapping_neg())),
                false => multiply(&term.bits, &exact(*factor)),
            };
            add(&total.bits, &product, Known(false)).0.into()
        })
    }

    fn apply(prim: Prim, operands: &[Spread]) -> Spread {
        if let Some(result) = Spread::by_thread(operands, |words| prim.eval(words)) {
            return result;
        }
        let zero = exact(0);
        let [a, b, c] = from_fn(|index| operands.get(index).map_or(&zero, |operand| &operand.bits));
        let by = operands.last().and_then(Spread::as_constant);
        let power = |sign| {
            by.filter(|by| {
                by.is_power_of_two() && (sign == Sign::Unsigned || a[31] == Known(false) && by >> 31 == 0)
            })
        };
        let select =
            |condition: Bit, yes: &Bits, no: &Bits| from_fn(|bit| condition.select(yes[bit], no[bit]));
        let level = operands.iter().map(Spread::level).fold(Level::BLOCK, Level::min);
        Spread::from(match prim {
            Prim::And => from_fn(|bit| a[bit].and(b[bit])),
            Prim::Or => from_fn(|bit| a[bit].or(b[bit])),
            Prim::Xor => from_fn(|bit| a[bit].xor(b[bit])),
            Prim::Add => add(a, b, Known(false)).0,
            Prim::Sub => add(a, &inverted(b), Known(true)).0,
            Prim::Mul => multiply(a, b),
            Prim::Carry if c[1..] == zero[1..] => boolean(add(a, b, c[0]).1),
            Prim::Shl if let Some(by) = by => shifted_left(a, by as usize),
            Prim::Shr(sign) if let Some(by) = by => shifted_right(a, by as usize, sign),
            Prim::Div(sign) if let Some(by) = power(sign) => shifted_right(a, by.ilog2() as usize, sign),
            Prim::Rem(sign) if let Some(by) = power(sign) => {
                from_fn(|bit| a[bit].and(Known((by - 1) >> bit & 1 != 0)))
            }
            Prim::Eq => boolean(is_nonzero(from_fn(|bit| a[bit].xor(b[bit]))).not()),
            Prim::Less(sign) => boolean(is_less(a, b, sign)),
            Prim::Min(sign) => select(is_less(a, b, sign), a, b),
            Prim::Max(sign) => select(is_less(a, b, sign), b, a),
            Prim::Select => select(is_nonzero(*a), b, c),
            Prim::Permute if let Some(by) = by => from_fn(|bit| {
                let nibble = (by >> (bit / 8 * 4)) as usize;
                [a, b][nibble / 4 % 2][nibble % 4 * 8 + if nibble & 8 == 0 { bit % 8 } else { 7 }]
            }),
            _ if prim.is_comparison() => boolean(Agreed(level)),
            _ => [Agreed(level); 32],
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const THREADS: u32 = 64;

    /// A word for each thread, and what its bits alone tell of it.
    fn operand() -> impl Strategy<Value = (Vec<u32>, Spread)> {
        (any::<[u32; 3]>(), 0u32..7, 0u32..7).prop_map(|([base, mask, open], group, scale)| {
            let word =
                |thread: u32| (base << scale).wrapping_add((thread >> group).wrapping_mul(mask | 1) & mask);
            let words: Vec<u32> = (0..THREADS).map(word).collect();
            let bits = Spread::tabulated(words.as_slice().into()).bits;
            (
                words,
                from_fn(|bit| if open >> bit & 1 != 0 { Agreed(bits[bit].level()) } else { bits[bit] })
                    .into(),
            )
        })
    }

    fn covers(claimed: &Spread, words: Vec<u32>) -> bool {
        claimed.bits.iter().zip(Spread::tabulated(words.into()).bits).all(
            |(&claimed, actual)| match claimed {
                Known(_) => claimed == actual,
                Agreed(level) => level <= actual.level(),
            },
        )
    }

    proptest! {
        #[test]
        fn threads_agree_wherever_that_is_claimed(a in operand(), b in operand(), c in operand(), by in 0u32..0x9000, factor: u32) {
            let constant = |word| (vec![word; THREADS as usize], Spread::constant(word));
            let (small, power, selector) = (constant(by % 40), constant(1 << (by % 32)), constant(by));
            let mut cases = vec![(Prim::Select, vec![&a, &b, &c]), (Prim::Carry, vec![&a, &b, &small]), (Prim::Permute, vec![&a, &b, &selector]), (Prim::Shl, vec![&a, &small])];
            cases.extend([Prim::And, Prim::Or, Prim::Xor, Prim::Add, Prim::Sub, Prim::Mul, Prim::Eq].map(|prim| (prim, vec![&a, &b])));
            for sign in [Sign::Signed, Sign::Unsigned] {
                cases.extend([Prim::Less(sign), Prim::Min(sign), Prim::Max(sign)].map(|prim| (prim, vec![&a, &b])));
                cases.extend([(Prim::Shr(sign), vec![&a, &small]), (Prim::Div(sign), vec![&a, &power]), (Prim::Rem(sign), vec![&a, &power])]);
            }
            for (prim, operands) in cases {
                let claimed = Spread::apply(prim, &operands.iter().map(|it| it.1.clone()).collect::<Vec<_>>());
                let word = |thread| prim.eval(&operands.iter().map(|it| it.0[thread]).collect::<Vec<u32>>());
                prop_assert!(covers(&claimed, (0..THREADS as usize).map(word).collect()), "{prim:?}");
            }
            let sum = Spread::sum(by, [(a.1, factor), (b.1, u32::MAX)].into_iter());
            let words = a.0.iter().zip(&b.0).map(|(&a, &b)| u32::sum(by, [(a, factor), (b, u32::MAX)].into_iter()));
            prop_assert!(covers(&sum, words.collect()));
        }
    }

    #[test]
    fn a_bound_splits_no_warp_if_it_and_the_base_are_multiples_of_32() {
        let multiple = |low: u32| Spread::agreed(Level::BLOCK).knowing(KnownBits { word: 0, certain: low });
        let id = Spread::sum(0, [(multiple(31), 1), (Spread::tabulated((0..1024).collect()), 1)].into_iter());
        let level = |low| Spread::apply(Prim::Less(Sign::Signed), &[id.clone(), multiple(low)]).level();
        assert_eq!([level(31), level(7), level(0)], [Level::WARP, Level(3), Level::NONE]);
    }
}
