//! What every register and stack slot holds at one point. Copies share what they have in common.

use std::hash::{Hash, Hasher};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::ValueId;
use crate::ir::Reg;

const CHUNK: usize = 16;
const BLANK: [ValueId; CHUNK] = [ValueId::UNDEFINED; CHUNK];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variable {
    Reg(Reg),
    /// The word at this distance from the top of the stack.
    Slot(i32),
    /// What the last reducing barrier gave.
    BarrierResult,
}

/// As one word, since every operand of every instruction is looked up. Variables may share a word.
impl Hash for Variable {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u32(match *self {
            Variable::Reg(Reg::General(index)) => index,
            Variable::Reg(Reg::Predicate(index)) => !index,
            Variable::Reg(Reg::Uniform(index) | Reg::UniformPredicate(index)) => 1 << 30 | u32::from(index),
            Variable::Slot(offset) => offset as u32 ^ 1 << 31,
            Variable::Reg(Reg::Flag(_)) | Variable::BarrierResult => 1 << 29,
        });
    }
}

/// A dense number for a variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct VariableId(usize);

#[derive(Default)]
pub struct Variables(FxHashMap<Variable, VariableId>);

impl Variables {
    pub fn id(&mut self, variable: Variable) -> VariableId {
        self.find(variable).unwrap_or_else(|| {
            let next = VariableId(self.0.len());
            self.0.insert(variable, next);
            next
        })
    }

    #[inline]
    pub fn find(&self, variable: Variable) -> Option<VariableId> {
        self.0.get(&variable).copied()
    }
}

#[derive(Clone, Default)]
pub struct State(Vec<Option<Rc<[ValueId; CHUNK]>>>);

impl State {
    fn chunk(&self, index: usize) -> &[ValueId; CHUNK] {
        self.0.get(index).and_then(Option::as_deref).unwrap_or(&BLANK)
    }

    pub fn get(&self, variable: VariableId) -> ValueId {
        self.chunk(variable.0 / CHUNK)[variable.0 % CHUNK]
    }

    pub fn set(&mut self, variable: VariableId, value: ValueId) {
        let index = variable.0 / CHUNK;
        if self.0.len() <= index {
            self.0.resize(index + 1, None);
        }
        Rc::make_mut(self.0[index].get_or_insert_with(|| Rc::new(BLANK)))[variable.0 % CHUNK] = value;
    }

    /// The variables that hold something else in `other`.
    pub fn differences<'a>(&'a self, other: &'a State) -> impl Iterator<Item = VariableId> + 'a {
        crate::cfg::effort::spend(self.0.len());
        let chunks =
            (0..self.0.len().max(other.0.len())).map(|index| (index, self.chunk(index), other.chunk(index)));
        chunks.filter(|(_, ours, theirs)| !std::ptr::eq(*ours, *theirs)).flat_map(|(index, ours, theirs)| {
            (0..CHUNK).filter(|&at| ours[at] != theirs[at]).map(move |at| VariableId(index * CHUNK + at))
        })
    }
}
