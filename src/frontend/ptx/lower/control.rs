//! Branches, calls, and how a function begins and ends.

use super::layout::Home;
use super::operands::{Slot, stack_address};
use super::value::Words;
use super::{Lowering, Parts};
use crate::frontend::ptx::operand::Operand;
use crate::frontend::ptx::syntax::{Declaration, Signature, Statement, Type};
use crate::ir::{
    Access, BranchWhen, Callee, Coherence, Expr, FunctionKind, InstrIndex, Op, Reg, Sign, Space, Width,
};

impl<'a> Lowering<'_, 'a> {
    pub fn control(&mut self, parts: &Parts<'_, 'a>) -> Option<Vec<Op>> {
        Some(match (parts.mnemonic, parts.operands) {
            ("bra", [label]) => {
                vec![Op::Branch { target: self.target(label.name()?)?, when: BranchWhen::Always }]
            }
            ("brx", [index, table]) => {
                let Statement::Targets(_, labels) = &self.routine.body[self.scopes.label(table.name()?)?]
                else {
                    return None;
                };
                let targets = labels.iter().map(|label| self.target(label)).collect::<Option<_>>()?;
                vec![Op::IndirectBranch { address: self.word(index)?, targets }]
            }
            ("call", operands) => self.call(operands)?,
            ("ret", []) => self.epilogue(),
            ("exit", []) => vec![Op::Exit],
            ("trap", []) => vec![Op::Trap],
            ("nanosleep", [_]) => vec![Op::Sleep],
            _ => return None,
        })
    }

    /// Until [`Self::resolve_labels`], a target is the number of its label's statement.
    fn target(&mut self, label: &str) -> Option<InstrIndex> {
        let is_code = |&number: &usize| matches!(self.routine.body[number], Statement::Label(_));
        let number = self.scopes.label(label).filter(is_code);
        if number.is_none() && self.routine.last_line.is_some() {
            self.problems.push(format!("a branch goes to `{label}`, which is not defined"));
        }
        number.map(|number| InstrIndex(number as u32))
    }

    pub fn resolve_labels(&mut self) {
        let addresses: Vec<u32> = self.instructions.iter().map(|instruction| instruction.address).collect();
        for instruction in &mut self.instructions {
            match instruction.op_mut() {
                Op::Branch { target, .. } => *target = self.labels[&target.0],
                Op::IndirectBranch { address, targets } => {
                    targets.iter_mut().for_each(|target| *target = self.labels[&target.0]);
                    let table: Vec<u32> = targets.iter().map(|target| addresses[target.0 as usize]).collect();
                    *address = look_up(address, &table, 0);
                    targets.sort();
                    targets.dedup();
                }
                _ => {}
            }
        }
    }

    fn call(&mut self, operands: &[Operand<'a>]) -> Option<Vec<Op>> {
        let (results, rest) = leading_list(operands);
        let (function, rest) = rest.split_first()?;
        let (arguments, rest) = leading_list(rest);
        let callee = match rest.first() {
            None => self.named(function.name()?),
            Some(table) => {
                Callee::Indirect { address: self.word(function)?, targets: self.callees(table.name()?) }
            }
        };
        let mut values = Words::new();
        for argument in arguments {
            match self.variable_registers(argument) {
                Some(registers) => values.extend(registers.into_iter().map(Expr::Reg)),
                None => values.extend(self.read_raw(argument, Type::U32)?),
            }
        }
        let results = results.iter().map(|result| self.variable_registers(result));
        let results = results.collect::<Option<Vec<_>>>()?.concat();
        let afterwards = match &callee {
            Callee::Named(name) if &**name == "__assertfail" => Op::Trap,
            Callee::Named(name) if !self.layout.defined.contains(&**name) => {
                Op::Opaque { outputs: results, inputs: Vec::new() }
            }
            _ => self.take_from(Slot::Result, results),
        };
        Some(vec![self.put_in(Slot::Argument, values), Op::Call(callee), afterwards])
    }

    fn named(&self, name: &str) -> Callee {
        Callee::Named(self.file.aliases.get(name).copied().unwrap_or(name).into())
    }

    /// What an indirect call can reach, given its `.calltargets`, prototype or table.
    fn callees(&self, table: &str) -> Vec<Callee> {
        let names: Vec<&str> = match self.scopes.label(table).map(|number| &self.routine.body[number]) {
            Some(Statement::Targets(_, names)) => names.clone(),
            Some(Statement::Prototype(_, wanted)) => {
                let candidates =
                    self.layout.address_taken.iter().map(|&position| &self.file.routines[position]);
                candidates.filter(|it| shape(&it.signature) == shape(wanted)).map(|it| it.name).collect()
            }
            _ => {
                let tables = self.file.variables.iter().filter(|variable| variable.name == table);
                tables.flat_map(|table| &table.initial).flat_map(Operand::names).collect()
            }
        };
        names.into_iter().map(|name| self.named(name)).collect()
    }

    fn variable_registers(&mut self, operand: &Operand<'a>) -> Option<Vec<Reg>> {
        Some(self.storage(self.scopes.binding(operand.name()?)?))
    }

    fn put_in(&mut self, slot: fn(usize) -> Slot, values: Words) -> Op {
        let values = values.into_iter().enumerate();
        Op::Compute(values.map(|(word, value)| (self.registers.get(slot(word), false), value)).collect())
    }

    fn take_from(&mut self, slot: fn(usize) -> Slot, registers: Vec<Reg>) -> Op {
        let registers = registers.into_iter().enumerate();
        Op::Compute(
            registers.map(|(word, to)| (to, Expr::Reg(self.registers.get(slot(word), false)))).collect(),
        )
    }

    fn own_registers(&mut self, declarations: &[Declaration]) -> Vec<Reg> {
        let bindings: Vec<_> = declarations.iter().filter_map(|it| self.scopes.outermost(it.name)).collect();
        bindings.into_iter().flat_map(|binding| self.storage(binding)).collect()
    }

    pub fn prologue(&mut self) -> Vec<Op> {
        if self.routine.kind == FunctionKind::Kernel {
            return Vec::new();
        }
        let parameters = &self.routine.signature.parameters;
        let registers = self.own_registers(parameters);
        let mut ops = vec![self.take_from(Slot::Argument, registers)];
        for parameter in parameters {
            let Some(Home::Local(depth)) = self.scopes.home(parameter.name) else { continue };
            let words = (0..).step_by(4).zip(self.own_registers(std::slice::from_ref(parameter)));
            ops.extend(words.map(|(offset, register)| Op::Store {
                access: Access {
                    space: Space::Local,
                    low: stack_address(depth),
                    high: None,
                    offset,
                    width: Width::Words(1),
                    coherence: Coherence::Plain,
                },
                words: vec![Expr::Reg(register)],
            }));
        }
        self.next_address += 1;
        ops
    }

    fn epilogue(&mut self) -> Vec<Op> {
        if self.routine.kind == FunctionKind::Kernel {
            return vec![Op::Exit];
        }
        let results =
            self.own_registers(&self.routine.signature.results).into_iter().map(Expr::Reg).collect();
        vec![self.put_in(Slot::Result, results), Op::Return { address: None }]
    }

    /// Running off the end returns. Where the end is missing, nothing is known of what comes next.
    pub fn close_body(&mut self) {
        let last = self.instructions.last();
        let Some(line) = self.routine.last_line else {
            let line = last.map_or(self.routine.first_line, |last| last.text_line);
            self.problems.push(format!("its body breaks off after line {line}, with no closing brace"));
            return self.emit(vec![Op::Trap], None, &"(the text ends)".into(), line);
        };
        let leaves = |op: &Op| matches!(op, Op::Exit | Op::Return { .. } | Op::Branch { .. } | Op::Trap);
        let is_closed = last.is_some_and(|last| last.guard.is_none() && leaves(&last.op));
        if !is_closed || self.labels.values().any(|&index| index == self.next_index()) {
            let ops = self.epilogue();
            self.emit(ops, None, &"}".into(), line);
        }
    }
}

/// The members of the list that `operands` begin with, if they do, and the operands after it.
fn leading_list<'s, 'a>(operands: &'s [Operand<'a>]) -> (&'s [Operand<'a>], &'s [Operand<'a>]) {
    match operands.split_first() {
        Some((Operand::List(members), rest)) => (members, rest),
        // One literal in parentheses reads as a constant expression.
        Some((Operand::Integer(_), _)) => operands.split_at(1),
        _ => (&[], operands),
    }
}

fn shape(signature: &Signature) -> [Vec<u64>; 2] {
    [&signature.results, &signature.parameters]
        .map(|list| list.iter().map(|it| it.size.div_ceil(4)).collect())
}

/// `table[index - first]`, as a balanced tree so that a large switch does not nest deeply.
fn look_up(index: &Expr, table: &[u32], first: usize) -> Expr {
    if table.len() <= 1 {
        return Expr::Const(table.first().copied().unwrap_or(0));
    }
    let (lower, upper) = table.split_at(table.len() / 2);
    let middle = first + lower.len();
    let is_lower = index.clone().less(Sign::Unsigned, Expr::Const(middle as u32));
    Expr::select(is_lower, look_up(index, lower, first), look_up(index, upper, middle))
}
