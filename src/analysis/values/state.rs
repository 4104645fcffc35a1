//! What every register and stack slot holds at one point. Copies share what they have in common.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::analysis::ValueId;
use crate::ir::Reg;

pub const STACK_POINTER: Reg = Reg::General(1);

const CHUNK: usize = 32;
const BLANK: [ValueId; CHUNK] = [ValueId::UNDEFINED; CHUNK];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Variable {
    Reg(Reg),
    /// The word at this distance from the top of the stack.
    Slot(i32),
    /// What the last reducing barrier gave.
    BarrierResult,
}

/// A dense number for a variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct VariableId(usize);

/// The registers of the hardware have fixed numbers, since every operand is looked up. Others follow them.
#[derive(Default)]
pub struct Variables(FxHashMap<Variable, VariableId>);

impl Variables {
    const PREDICATES: u32 = 16;
    const FIXED: u32 = Self::PREDICATES + 256;

    #[inline]
    pub fn id(&mut self, variable: Variable) -> VariableId {
        self.find(variable).unwrap_or_else(|| self.add(variable))
    }

    #[inline]
    pub fn find(&self, variable: Variable) -> Option<VariableId> {
        match variable {
            Variable::Reg(Reg::Predicate(index @ ..Self::PREDICATES)) => Some(VariableId(index as usize)),
            Variable::Reg(Reg::General(index @ ..256)) => {
                Some(VariableId((Self::PREDICATES + index) as usize))
            }
            _ => self.0.get(&variable).copied(),
        }
    }

    #[cold]
    fn add(&mut self, variable: Variable) -> VariableId {
        let next = VariableId(Self::FIXED as usize + self.0.len());
        self.0.insert(variable, next);
        next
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
        let chunks =
            (0..self.0.len().max(other.0.len())).map(|index| (index, self.chunk(index), other.chunk(index)));
        chunks.filter(|(_, ours, theirs)| !std::ptr::eq(*ours, *theirs)).flat_map(|(index, ours, theirs)| {
            (0..CHUNK).filter(|&at| ours[at] != theirs[at]).map(move |at| VariableId(index * CHUNK + at))
        })
    }
}
