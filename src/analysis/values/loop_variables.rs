//! Which variables each loop carries from one pass to the next.
//!
//! Only those that really change may count, or a pointer that is reloaded in a loop would not stay itself.
//! Finding them one by one takes several sweeps, so optimised code starts from a guess that is then checked.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use super::state::{STACK_POINTER, Variable, VariableId, Variables};
use crate::analysis::{Value, ValueId, Values};
use crate::cfg::{BlockId, Cfg};
use crate::ir::{Prim, Reconvergence};

pub struct LoopVariables {
    /// By header: the registers that the loop writes, less those found to come round unchanged.
    guessed: FxHashMap<BlockId, Vec<VariableId>>,
    /// By header: others that a sweep saw change.
    seen: FxHashMap<BlockId, BTreeSet<VariableId>>,
}

impl LoopVariables {
    pub fn guess(cfg: &Cfg, variables: &mut Variables) -> LoopVariables {
        let root = cfg[BlockId::ENTRY].function;
        let stack_moves = root.instructions.iter().filter(|it| it.op.outputs().contains(&STACK_POINTER));
        // A value that goes round through a stack slot would bear out a wrong guess.
        let is_in_registers =
            stack_moves.count() == 1 && !matches!(root.reconvergence, Reconvergence::PostDominator { .. });
        let mut guessed = FxHashMap::<BlockId, Vec<VariableId>>::default();
        for id in cfg.blocks().filter(|&id| is_in_registers && cfg.loop_of(id).is_some()) {
            let block = &cfg[id];
            let code = block.instructions.clone().map(|index| &block.function.instructions[index as usize]);
            let outputs = code.flat_map(|instruction| instruction.op.outputs());
            let mut written: Vec<_> = outputs.map(|reg| variables.id(Variable::Reg(reg))).collect();
            written.sort_unstable();
            written.dedup();
            if variables.find(Variable::Reg(STACK_POINTER)).is_some_and(|id| written.contains(&id)) {
                guessed.clear();
                break;
            }
            cfg.loops_around(id).for_each(|header| guessed.entry(header).or_default().extend(&written));
        }
        for written in guessed.values_mut() {
            written.sort_unstable();
            written.dedup();
        }
        LoopVariables { guessed, seen: FxHashMap::default() }
    }

    /// In order. A guess says nothing of a loop that no way leads into.
    pub fn at(&self, block: BlockId, is_entered: bool) -> Vec<VariableId> {
        let guessed = self.guessed.get(&block).filter(|_| is_entered).into_iter().flatten();
        let mut all: Vec<_> = guessed.chain(self.seen.get(&block).into_iter().flatten()).copied().collect();
        all.sort_unstable();
        all.dedup();
        all
    }

    pub fn add(&mut self, header: BlockId, variable: VariableId) {
        self.seen.entry(header).or_default().insert(variable);
    }

    /// Drops the guesses whose phi is used, by way of those that were `read`, and can be only one value.
    /// Tells whether all held.
    pub fn check(
        &mut self,
        values: &Values,
        read: impl Iterator<Item = ValueId>,
        phi_of: impl Fn(BlockId, VariableId) -> Option<ValueId>,
    ) -> bool {
        let is_phi = |id| matches!(values[id], Value::Phi(..));
        let used: FxHashSet<_> = values.closure(read.filter(|&id| is_phi(id)), is_phi).into_iter().collect();
        let mut unchanged = FxHashSet::default();
        for (&header, guessed) in &mut self.guessed {
            guessed.retain(|&variable| {
                let wrong = phi_of(header, variable)
                    .filter(|phi| used.contains(phi) && is_unchanged(values, header, *phi));
                unchanged.extend(wrong.map(|phi| (variable, values.inputs(phi).next())));
                wrong.is_none()
            });
        }
        // A wrong phi hides those of later loops that restore the same value. Dropping them now saves
        // a sweep, and the next one finds any that does change.
        for (&header, guessed) in self.guessed.iter_mut().filter(|_| !unchanged.is_empty()) {
            let is_restored = |variable, phi| {
                let mut latches = values.ways(phi).iter().filter(|way| way.0 >= header);
                latches.all(|way| unchanged.contains(&(variable, Some(way.1))))
            };
            guessed
                .retain(|&variable| !phi_of(header, variable).is_some_and(|phi| is_restored(variable, phi)));
        }
        unchanged.is_empty()
    }
}

/// Whether every way round the loop leaves what the variable held on entry.
fn is_unchanged(values: &Values, header: BlockId, phi: ValueId) -> bool {
    let (entries, latches): (Vec<_>, Vec<_>) = values.ways(phi).iter().partition(|way| way.0 < header);
    let first = entries.first().map(|&&(_, value)| value);
    let mut pending: Vec<_> = latches.into_iter().map(|way: &(_, ValueId)| way.1).collect();
    let mut seen = FxHashSet::from_iter([phi]);
    let is_single = entries.iter().all(|way| Some(way.1) == first);
    while let Some(id) = pending.pop() {
        match &values[id] {
            _ if is_single && Some(id) == first || !seen.insert(id) => {}
            Value::Phi(block, _) if *block >= header => pending.extend(values.inputs(id)),
            Value::Apply(Prim::Select, operands) if values.home(id) >= header => {
                pending.extend(&operands[1..])
            }
            _ => return false,
        }
    }
    true
}
