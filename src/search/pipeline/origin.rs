//! What each register's value may come from: which pointer it is part of, and which inputs it depends on.

use std::collections::BTreeSet;

use super::slice::sites;
use crate::cfg::{BlockId, Cfg, Point};
use crate::ir::{Access, Bank, Expr, Half, Instruction, Op, Prim, Reg, Space, Special};

/// Of machine code, with the front end's spare ones.
pub const REGISTERS: usize = 384;

pub fn slot(reg: Reg) -> usize {
    match reg {
        Reg::General(index) => index.min(271) as usize,
        Reg::Uniform(index) => 272 + usize::from(index.min(87)),
        Reg::Predicate(index) => 360 + index.min(7) as usize,
        Reg::UniformPredicate(index) => 368 + usize::from(index.min(7)),
        Reg::Flag(flag) => 376 + flag as usize,
    }
}

/// The value of `expr` just before `site`, if its block fixes that. A debug build finds each parameter so.
pub fn constant_at(cfg: &Cfg, site: Point, expr: &Expr) -> Option<u32> {
    match expr {
        Expr::Apply(prim, terms) => {
            let words: Option<Vec<_>> = terms.iter().map(|term| constant_at(cfg, site, term)).collect();
            Some(prim.eval(&words?))
        }
        Expr::Reg(reg) => {
            let earlier = sites(cfg, site.block).filter(|it| it.instruction < site.instruction);
            let write = earlier.map(|it| cfg.instruction(it)).rfind(|it| it.op.outputs().contains(reg))?;
            let (Op::Compute(writes), None) = (&write.op, &write.guard) else { return None };
            writes.iter().find(|(written, _)| written == reg)?.1.constant()
        }
        _ => expr.constant(),
    }
}

/// A set of memories, as far as the high word of an address tells them apart, and of dependences.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin(u128);

impl Origin {
    pub const NONE: Origin = Origin(0);
    /// Certainly computed from a result that is not modelled, such as a matrix product.
    pub const DATA: Origin = Origin(1);
    pub const PARAMETER: Origin = Origin(2);
    pub const LOADED: Origin = Origin(4);
    pub const BLOCK_SIZE: Origin = Origin(8);
    pub const SHARED: Origin = Origin(16);
    const LOCAL: Origin = Origin(32);
    const VARIABLE: Origin = Origin(64);
    /// Each bit from this one is a pointer among the parameters.
    const FIRST_POINTER: usize = 7;
    const DEPENDENCES: u128 = 15;
    const MEMORY: Origin = Origin(!Origin::DEPENDENCES);
    pub const GLOBAL: Origin = Origin(!63);

    pub fn with(self, other: Origin) -> Origin {
        Origin(self.0 | other.0)
    }

    pub fn meets(self, other: Origin) -> bool {
        self.0 & other.0 != 0
    }

    fn dependences(self) -> Origin {
        Origin(self.0 & Origin::DEPENDENCES)
    }

    fn joined(self, other: Origin) -> Origin {
        Origin((self.0 | other.0) & !Origin::DATA.0 | self.0 & other.0)
    }
}

type State = Box<[Origin; REGISTERS]>;

pub struct Origins {
    entries: Vec<Option<State>>,
    /// By bit from [`Origin::FIRST_POINTER`]: the offset of a pair of words that may be a pointer.
    pairs: Vec<u32>,
}

/// The origins just before one instruction.
pub struct Here<'o> {
    cfg: &'o Cfg<'o>,
    site: Point,
    state: &'o State,
    pairs: &'o mut Vec<u32>,
}

impl Origins {
    pub fn new(cfg: &Cfg) -> Origins {
        let mut origins = Origins { entries: vec![None; cfg.block_count()], pairs: Vec::new() };
        origins.entries[0] = Some(Box::new([Origin::NONE; REGISTERS]));
        let mut pending = BTreeSet::from([BlockId::ENTRY]);
        while let Some(block) = pending.pop_first() {
            let Some(end) = origins.walk(cfg, block, |_, _, _| {}) else { continue };
            for next in cfg[block].end.successors() {
                let mut joined = end.clone();
                let entry = &mut origins.entries[next.index()];
                joined
                    .iter_mut()
                    .zip(entry.iter().flat_map(|old| old.iter()))
                    .for_each(|(new, old)| *new = new.joined(*old));
                if entry.as_ref() != Some(&joined) {
                    *entry = Some(joined);
                    pending.insert(next);
                }
            }
        }
        origins
    }

    /// Shows `visit` each instruction of a block, and gives the state at its end.
    pub fn walk<'m>(
        &mut self,
        cfg: &Cfg<'m>,
        block: BlockId,
        mut visit: impl FnMut(Point, &'m Instruction, &mut Here),
    ) -> Option<State> {
        let mut state = self.entries[block.index()].clone()?;
        for index in cfg[block].instructions.clone() {
            let site = Point { block, instruction: index };
            let (instruction, mut here) =
                (cfg.instruction(site), Here { cfg, site, state: &state, pairs: &mut self.pairs });
            visit(site, instruction, &mut here);
            let results: smallvec::SmallVec<[(Reg, Origin); 4]> = match &instruction.op {
                Op::Compute(writes) => writes.iter().map(|(reg, value)| (*reg, here.of(value))).collect(),
                op => {
                    let result = match op {
                        Op::Opaque { .. } | Op::Unknown { .. } => Origin::DATA,
                        Op::Load { .. } | Op::Atomic { .. } => Origin::MEMORY.with(Origin::LOADED),
                        Op::Collective { .. } => here.of_all(op.operands()),
                        _ => Origin::NONE,
                    };
                    op.outputs().into_iter().map(|reg| (reg, result)).collect()
                }
            };
            let guard = instruction.guard.as_ref().map(|guard| here.of(guard).dependences());
            let is_pointer_load = matches!(&instruction.op, Op::Compute(writes) if matches!(writes[..], [_, (_, Expr::Bank(..))]));
            for (reg, result) in results {
                let old = &mut state[slot(reg)];
                // What a guarded load of a pointer leaves behind is stale, and never followed.
                let kept = if is_pointer_load { old.dependences() } else { *old };
                *old = guard.map_or(result, |guard| result.with(guard).joined(kept));
            }
        }
        Some(state)
    }

    /// The offsets of the parameters' pointers that are in `memories`.
    pub fn pointers(&self, memories: Origin) -> BTreeSet<u32> {
        let pairs = self.pairs.iter().zip(Origin::FIRST_POINTER..);
        pairs.filter(|(_, bit)| memories.0 >> bit & 1 != 0).map(|(offset, _)| *offset).collect()
    }
}

impl Here<'_> {
    pub fn of(&mut self, expr: &Expr) -> Origin {
        match expr {
            Expr::Reg(reg) => self.state[slot(*reg)],
            Expr::Special(Special::SharedWindow(Half::High)) => Origin::SHARED,
            Expr::Special(Special::LocalWindow(Half::High)) => Origin::LOCAL,
            Expr::Special(Special::BlockDim(_)) => Origin::BLOCK_SIZE,
            Expr::Bank(Bank::Parameters, offset) => {
                Origin::PARAMETER.with(match constant_at(self.cfg, self.site, offset) {
                    Some(offset) if offset % 8 == 4 => self.pair(offset - 4),
                    Some(_) => Origin::NONE,
                    None => Origin::GLOBAL,
                })
            }
            Expr::Symbol(..) | Expr::Bank(..) | Expr::Special(Special::GridWorkspace(_)) => Origin::VARIABLE,
            Expr::Const(_) | Expr::Special(_) => Origin::NONE,
            // The high word of a pointer survives only in a sum or a choice.
            Expr::Apply(Prim::Add | Prim::Or | Prim::Select, terms) => self.of_all(terms.iter()),
            Expr::Apply(_, terms) => self.of_all(terms.iter()).dependences(),
        }
    }

    pub fn of_all<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>) -> Origin {
        exprs.into_iter().fold(Origin::NONE, |all, expr| all.with(self.of(expr)))
    }

    fn pair(&mut self, offset: u32) -> Origin {
        let known = self.pairs.iter().position(|&other| other == offset);
        let bit = Origin::FIRST_POINTER + known.unwrap_or(self.pairs.len());
        if bit >= u128::BITS as usize {
            return Origin::GLOBAL;
        }
        self.pairs.extend(known.is_none().then_some(offset));
        Origin(1 << bit)
    }

    /// Where an access may go, and whether the code names that place, rather than leaving it open.
    pub fn memories(&mut self, access: &Access) -> (Origin, bool) {
        let allowed = match access.space {
            Space::Shared => return (Origin::SHARED, true),
            Space::Local => return (Origin::LOCAL, true),
            Space::Global => Origin::GLOBAL,
            Space::Generic => Origin::MEMORY,
        };
        match Origin(self.of_all(&access.high).0 & allowed.0) {
            named if named != Origin::NONE && named.0 & Origin::GLOBAL.0 != Origin::GLOBAL.0 => (named, true),
            _ => (allowed, false),
        }
    }
}
