//! What names mean in each `{ }` scope, and how operands are read and written.

use rustc_hash::FxHashMap;

use super::layout::{Home, Layout, Whereabouts};
use super::value::{Wide, Words, extend, field, pack};
use super::{Lowering, special};
use crate::frontend::ptx::operand::Operand;
use crate::frontend::ptx::syntax::{Class, Declaration, Routine, StateSpace, Statement, Type};
use crate::ir::{Expr, Half, Op, Output, Prim, Reg, Special};

/// Lower numbers are left to the calling convention of machine code, which external functions follow.
const FIRST_GENERAL: u32 = 256;

/// Numbers the registers of a module as they are first used.
#[derive(Default)]
pub struct Registers {
    declarations: u32,
    numbers: FxHashMap<Slot, Reg>,
    general: u32,
    predicates: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Slot {
    /// A word of a variable: which declaration, which member of its family, which word.
    Variable(u32, u32, usize),
    /// A word on its way into a call or out of one. All functions share these, so that an indirect
    /// call needs to know nothing of its callee.
    Argument(usize),
    Result(usize),
}

impl Registers {
    pub fn get(&mut self, slot: Slot, is_predicate: bool) -> Reg {
        *self.numbers.entry(slot).or_insert_with(|| {
            let count = if is_predicate { &mut self.predicates } else { &mut self.general };
            *count += 1;
            if is_predicate { Reg::Predicate(*count - 1) } else { Reg::General(FIRST_GENERAL + *count - 1) }
        })
    }
}

#[derive(Clone, Copy)]
pub struct Binding<'s, 'a> {
    pub declaration: &'s Declaration<'a>,
    /// None for what lives only in registers.
    pub home: Option<Home>,
    id: u32,
    member: u32,
}

pub struct Scopes<'s, 'a> {
    routine: &'s Routine<'a>,
    layout: &'s Layout<'a>,
    /// By the statement that opens its scope and its name, the number of a label's statement.
    labels: FxHashMap<(Option<usize>, &'a str), usize>,
    /// Outermost first: the statement that opened the scope, and what it has declared so far.
    open: Vec<(Option<usize>, FxHashMap<&'a str, Binding<'s, 'a>>)>,
}

impl<'s, 'a> Scopes<'s, 'a> {
    pub fn new(routine: &'s Routine<'a>, layout: &'s Layout<'a>, registers: &mut Registers) -> Self {
        let (mut labels, mut nesting) = (FxHashMap::default(), Vec::new());
        for (number, statement) in routine.body.iter().enumerate() {
            match statement {
                Statement::Open => nesting.push(number),
                Statement::Close => _ = nesting.pop(),
                Statement::Label(name) | Statement::Targets(name, _) | Statement::Prototype(name, _) => {
                    labels.insert((nesting.last().copied(), *name), number);
                }
                _ => {}
            }
        }
        let mut scopes = Scopes { routine, layout, labels, open: vec![Default::default()] };
        for declaration in routine.signature.parameters.iter().chain(&routine.signature.results) {
            scopes.bind(declaration, Whereabouts::Signature(routine.name, declaration.name), registers);
        }
        scopes
    }

    pub fn open(&mut self, statement: usize) {
        self.open.push((Some(statement), FxHashMap::default()));
    }

    pub fn close(&mut self) {
        self.open.pop();
    }

    pub fn declare(&mut self, declaration: &'s Declaration<'a>, statement: usize, registers: &mut Registers) {
        self.bind(declaration, Whereabouts::Body(self.routine.name, statement), registers);
    }

    fn bind(
        &mut self,
        declaration: &'s Declaration<'a>,
        whereabouts: Whereabouts<'a>,
        registers: &mut Registers,
    ) {
        registers.declarations += 1;
        let binding = Binding {
            declaration,
            home: self.layout.home(whereabouts),
            id: registers.declarations,
            member: 0,
        };
        if let Some((_, names)) = self.open.last_mut() {
            names.insert(declaration.name, binding);
        }
    }

    /// The number of the statement that a label names.
    pub fn label(&self, name: &str) -> Option<usize> {
        self.open.iter().rev().find_map(|(scope, _)| self.labels.get(&(*scope, name)).copied())
    }

    pub fn binding(&self, name: &str) -> Option<Binding<'s, 'a>> {
        let first_digit = name.trim_end_matches(|c: char| c.is_ascii_digit()).len();
        self.open.iter().rev().find_map(|(_, names)| {
            let single = names.get(name).filter(|binding| binding.declaration.family.is_none()).copied();
            single.or_else(|| {
                (first_digit..name.len()).find_map(|split| {
                    let (family, member) = (names.get(&name[..split])?, name[split..].parse().ok()?);
                    (member < family.declaration.family?).then_some(Binding { member, ..*family })
                })
            })
        })
    }

    /// The binding of a function's own parameter or result, whatever hides its name.
    pub fn outermost(&self, name: &str) -> Option<Binding<'s, 'a>> {
        self.open.first()?.1.get(name).copied()
    }

    pub fn home(&self, name: &'a str) -> Option<Home> {
        self.binding(name).map_or_else(|| self.layout.home(Whereabouts::Module(name)), |binding| binding.home)
    }
}

impl<'s, 'a> Lowering<'s, 'a> {
    /// All the registers that hold a variable. Each element of a vector register has its own.
    pub fn storage(&mut self, binding: Binding) -> Vec<Reg> {
        let declaration = binding.declaration;
        let words = match declaration.space {
            StateSpace::Register => declaration.element.words() * declaration.vector as usize,
            _ => declaration.size.div_ceil(4) as usize,
        };
        let is_predicate = declaration.element.class == Class::Predicate;
        let slots = (0..words).map(|word| Slot::Variable(binding.id, binding.member, word));
        slots.map(|slot| self.registers.get(slot, is_predicate)).collect()
    }

    /// The words of `r`, or of one element, as in `v.x`.
    fn register(&mut self, name: &str) -> Option<Vec<Reg>> {
        let (name, selector) = name.split_once('.').map_or((name, None), |(name, part)| (name, Some(part)));
        let binding = self.scopes.binding(name).filter(|it| it.declaration.space == StateSpace::Register)?;
        let words = self.storage(binding);
        let Some(selector) = selector else { return Some(words) };
        let element = ["x", "y", "z", "w", "r", "g", "b", "a"].iter().position(|&name| name == selector)? % 4;
        words.chunks(binding.declaration.element.words()).nth(element).map(<[Reg]>::to_vec)
    }

    pub fn registers_in(&mut self, operand: &Operand<'a>) -> Vec<Reg> {
        let names = operand.names().into_iter();
        names.flat_map(|name| self.register(name.split('.').next()?)).flatten().collect()
    }

    /// The words of an operand, extended from its type to a whole word.
    pub fn read(&mut self, operand: &Operand<'a>, of: Type) -> Option<Words> {
        let mut words = self.read_raw(operand, of)?;
        words[0] = extend(words[0].clone(), of);
        Some(words)
    }

    /// The same where the bits above a narrow type do not matter.
    pub fn read_raw(&mut self, operand: &Operand<'a>, of: Type) -> Option<Words> {
        let mut words = match *operand {
            Operand::Name(name, 0) => self.value_of(name)?,
            Operand::Name(name, offset) => {
                Wide::of(self.value_of(name)?).add(Wide::constant(offset as u64)).words()
            }
            Operand::Not(name) => vec![self.value_of(name)?.swap_remove(0).negated()],
            Operand::List(ref members) => {
                let part =
                    Type::unsigned(of.bits.checked_div(members.len() as u32).filter(|&bits| bits >= 8)?);
                pack(self.read_each(members, part)?, part.bits)
            }
            Operand::Address(_) => return None,
            _ => Wide::constant(operand.bits(of)?).words(),
        };
        words.resize(of.words(), Expr::Const(0));
        Some(words)
    }

    /// The words of all the operands, one after another.
    pub fn read_each(&mut self, operands: &[Operand<'a>], of: Type) -> Option<Words> {
        let values: Option<Vec<Words>> = operands.iter().map(|operand| self.read(operand, of)).collect();
        values.map(|values| values.concat())
    }

    pub fn word(&mut self, operand: &Operand<'a>) -> Option<Expr> {
        self.read_raw(operand, Type::U32)?.pop()
    }

    pub fn predicate(&mut self, operand: &Operand<'a>) -> Option<Expr> {
        self.read_raw(operand, Type::PREDICATE)?.pop()
    }

    fn value_of(&mut self, name: &'a str) -> Option<Words> {
        if let Some(registers) = self.register(name) {
            return Some(registers.into_iter().map(Expr::Reg).collect());
        }
        Some(match self.scopes.home(name) {
            Some(Home::Shared(offset) | Home::Parameter(offset)) => vec![Expr::Const(offset)],
            Some(Home::Local(depth)) => vec![stack_address(depth)],
            Some(Home::Symbol) => symbol_address(name),
            None if name.starts_with('%') => special::register(name)?,
            // A function, which may be defined elsewhere.
            None => symbol_address(self.file.aliases.get(name).unwrap_or(&name)),
        })
    }

    /// Where the words of a result go. `_` discards them.
    pub fn outputs(&mut self, operand: &Operand<'a>, of: Type) -> Option<Vec<Output>> {
        match operand.name()? {
            "_" => Some(vec![None; of.words()]),
            name => Some(self.register(name)?.into_iter().map(Some).collect()),
        }
    }

    pub fn output(&mut self, operand: Option<&Operand<'a>>) -> Option<Output> {
        operand.map_or(Some(None), |operand| self.outputs(operand, Type::U32)?.first().copied())
    }

    /// A register wider than the type gets the value extended.
    pub fn assignments(&mut self, operand: &Operand<'a>, of: Type, words: Words) -> Option<Vec<(Reg, Expr)>> {
        if let Operand::List(members) = operand {
            let part = Type::unsigned(of.bits.checked_div(members.len() as u32).filter(|&bits| bits >= 8)?);
            let parts = members.iter().enumerate().map(|(index, member)| {
                self.assignments(member, part, field(&words, index as u32 * part.bits, part)?)
            });
            return Some(parts.collect::<Option<Vec<_>>>()?.concat());
        }
        let above = Wide::extended(words.last()?.clone(), of.sign()).high;
        let values = words.into_iter().chain(std::iter::repeat(above));
        let outputs = self.outputs(operand, of)?.into_iter().zip(values);
        Some(outputs.filter_map(|(output, value)| Some((output?, value))).collect())
    }

    pub fn assign(&mut self, operand: &Operand<'a>, of: Type, words: Words) -> Option<Op> {
        self.assignments(operand, of, words).map(Op::Compute)
    }
}

pub fn stack_address(depth: u32) -> Expr {
    Expr::binary(Prim::Add, Expr::Special(Special::StackTop), Expr::Const(depth.wrapping_neg()))
}

fn symbol_address(name: &str) -> Words {
    [Half::Low, Half::High].map(|half| Expr::Symbol(name.into(), half)).into()
}
