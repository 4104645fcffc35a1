//! A value in the 32 lanes of a sampled warp, and arithmetic on such values.

use std::rc::Rc;

use crate::analysis::values::known_bits::KnownBits;
use crate::analysis::values::value::Few;
use crate::ir::{Domain, Lanes, Prim, Sign, WARP_SIZE};

/// The certain bits of a predicate that could go either way.
pub const EITHER: u32 = !1;

/// What it takes for the sampled words to be the real ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Basis {
    /// Nothing: they follow from thread ids and constants.
    Exact,
    /// The right block size, parameters, or data that the whole warp shares.
    Launch,
    /// The right data for each lane.
    Data,
    /// No launch is known to give them.
    Unproven,
}

/// One value in every lane.
pub struct PerLane {
    /// A single entry if the value is provably the same in all lanes.
    bits: Box<[KnownBits]>,
    pub basis: Basis,
}

impl PerLane {
    pub fn uniform(bits: KnownBits, basis: Basis) -> PerLane {
        PerLane { bits: [bits].into(), basis: basis.min(Basis::Launch) }
    }

    pub fn symbol(word: u32) -> PerLane {
        PerLane::uniform(KnownBits::exact(word), Basis::Launch)
    }

    pub fn each(basis: Basis, bits: impl FnMut(usize) -> KnownBits) -> PerLane {
        let bits: [KnownBits; WARP_SIZE] = std::array::from_fn(bits);
        if basis == Basis::Exact && bits.iter().all(|&other| other == bits[0]) {
            return PerLane::uniform(bits[0], basis);
        }
        PerLane { bits: bits.into(), basis }
    }

    pub fn is_uniform(&self) -> bool {
        self.bits.len() == 1
    }

    pub fn bits(&self, lane: usize) -> KnownBits {
        self.bits[lane & (self.bits.len() - 1)]
    }

    pub fn word(&self, lane: usize) -> u32 {
        self.bits(lane).word
    }

    /// The lanes in which this predicate holds in the sample.
    pub fn holds(&self) -> Lanes {
        Lanes::matching(|lane| self.word(lane) & 1 != 0)
    }

    /// A uniform value, however unknown, is one number to the lanes that compare their ids with it.
    /// In logic, though, a uniform predicate that could go either way stays so.
    fn spread(&self, is_logic: bool) -> [KnownBits; WARP_SIZE] {
        let first = self.bits[0];
        let is_open = is_logic && first.truth().is_none() && first.word <= 1;
        (*self.bits)
            .try_into()
            .unwrap_or_else(|_| [if is_open { first } else { KnownBits::exact(first.word) }; WARP_SIZE])
    }
}

impl Domain for Rc<PerLane> {
    fn constant(word: u32) -> Self {
        Rc::new(PerLane::uniform(KnownBits::exact(word), Basis::Exact))
    }

    fn sum(constant: u32, terms: impl Iterator<Item = (Self, u32)>) -> Self {
        let (terms, factors): (Few<_>, Few<_>) = terms.unzip();
        let terms = &terms[..];
        let add = |total: KnownBits, term: KnownBits, factor: u32| KnownBits {
            word: total.word.wrapping_add(term.word.wrapping_mul(factor)),
            certain: if term.is_exact() { total.certain } else { 0 },
        };
        let (start, scaled) = (KnownBits::exact(constant), terms.iter().zip(factors));
        if terms.iter().all(|term| term.is_uniform()) {
            let total = scaled.fold(start, |total, (term, factor)| add(total, term.bits(0), factor));
            return Rc::new(PerLane::uniform(total, weakest(terms)));
        }
        let mut totals = [start; WARP_SIZE];
        for (term, factor) in scaled {
            for (total, bits) in totals.iter_mut().zip(term.spread(false)) {
                *total = add(*total, bits, factor);
            }
        }
        Rc::new(PerLane::each(weakest(terms), |lane| totals[lane]))
    }

    fn apply(prim: Prim, operands: &[Self]) -> Self {
        let mut lanes = if operands.iter().all(|operand| operand.is_uniform()) {
            let bits: Few<_> = operands.iter().map(|operand| operand.bits(0)).collect();
            PerLane::uniform(KnownBits::apply(prim, &bits), weakest(operands))
        } else {
            lane_by_lane(prim, operands)
        };
        if lanes.is_uniform() && lanes.basis != Basis::Exact && prim.is_comparison() {
            // Another launch could decide it the other way, but for all lanes alike.
            lanes.bits[0].certain = EITHER;
        }
        // Dividing ids by a parameter makes groups whose size only the host knows, usually whole warps.
        let by_unknown = |operand: &Rc<PerLane>| operand.is_uniform() && operand.basis == Basis::Launch;
        let divides = matches!(prim, Prim::MulHigh(_) | Prim::Div(_) | Prim::Rem(_) | Prim::Shr(_));
        if !lanes.is_uniform()
            && divides
            && operands
                .iter()
                .skip(1)
                .chain(operands.first().filter(|_| !matches!(prim, Prim::Shr(_))))
                .any(by_unknown)
        {
            lanes.basis = Basis::Unproven;
        }
        Rc::new(lanes)
    }
}

fn weakest(operands: &[Rc<PerLane>]) -> Basis {
    operands.iter().map(|operand| operand.basis).max().unwrap_or(Basis::Exact)
}

fn lane_by_lane(prim: Prim, operands: &[Rc<PerLane>]) -> PerLane {
    let is_logic = matches!(prim, Prim::And | Prim::Or | Prim::Xor | Prim::Select | Prim::Permute);
    let (basis, spread) = (weakest(operands), |operand: &Rc<PerLane>| operand.spread(is_logic));
    // Each arm names its primitive again, so that the compiler can vectorise it.
    macro_rules! each {
        ($prim:expr, $($operand:ident),+) => {{
            $(let $operand = spread($operand);)+
            PerLane::each(basis, |lane| KnownBits::apply($prim, &[$($operand[lane]),+]))
        }};
    }
    match (prim, operands) {
        (Prim::And, [a, b]) => each!(Prim::And, a, b),
        (Prim::Or, [a, b]) => each!(Prim::Or, a, b),
        (Prim::Xor, [a, b]) => each!(Prim::Xor, a, b),
        (Prim::Eq, [a, b]) => each!(Prim::Eq, a, b),
        (Prim::Less(Sign::Signed), [a, b]) => each!(Prim::Less(Sign::Signed), a, b),
        (Prim::Less(Sign::Unsigned), [a, b]) => each!(Prim::Less(Sign::Unsigned), a, b),
        (Prim::Select, [a, b, c]) => each!(Prim::Select, a, b, c),
        (Prim::Carry, [a, b, c]) => each!(Prim::Carry, a, b, c),
        (_, [a, b]) => each!(prim, a, b),
        _ => {
            let operands: Vec<_> = operands.iter().map(spread).collect();
            let mut bits = Vec::new();
            PerLane::each(basis, |lane| {
                bits.clear();
                bits.extend(operands.iter().map(|operand| operand[lane]));
                KnownBits::apply(prim, &bits)
            })
        }
    }
}
