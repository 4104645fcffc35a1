//! What each operation does to the state of the dataflow solver.

use rustc_hash::FxHashSet;

use super::state::{STACK_POINTER, State, Variable, Variables};
use super::value::Few;
use crate::analysis::{Action, Barrier, Event, EventId, Exchange, Memory, Operation, Value, ValueId, Values};
use crate::cfg::{BlockId, Cfg, End, Point};
use crate::ir::{
    Access, Bank, BarrierKind, Callee, Collective, Expr, FunctionKind, Half, MbarrierOp, Module, Op, Output,
    Prim, Reconvergence, Reg, Space, Special, VoteMode, Width,
};

/// Where the calling convention returns results.
const RESULT_REGISTERS: std::ops::Range<u32> = 4..8;
/// How far a store at a computed index of a local array is taken to reach, in bytes.
const ARRAY_REACH: i32 = 256;

pub struct Transfer<'a, 'm> {
    module: &'m Module,
    cfg: &'a Cfg<'m>,
    variables: &'a mut Variables,
    pub values: Values,
    pub events: Vec<Event>,
    pub called: Vec<(Point, ValueId)>,
    /// What instructions found in variables.
    pub read: Vec<ValueId>,
    pub maybe_overwritten: FxHashSet<ValueId>,
    state: State,
    point: Point,
    guard: ValueId,
}

impl<'a, 'm> Transfer<'a, 'm> {
    pub fn new(module: &'m Module, cfg: &'a Cfg<'m>, variables: &'a mut Variables) -> Self {
        let length = cfg[BlockId::ENTRY].function.instructions.len();
        Transfer {
            module,
            cfg,
            variables,
            values: Values::with_capacity(2 * length),
            events: Vec::with_capacity(length / 2),
            called: Vec::new(),
            read: Vec::with_capacity(4 * length),
            maybe_overwritten: FxHashSet::default(),
            state: State::default(),
            point: cfg.last(BlockId::ENTRY),
            guard: ValueId::TRUE,
        }
    }

    /// Runs `block` on `state`, and gives the value that decides where it goes on.
    pub fn run(&mut self, id: BlockId, state: &mut State) -> ValueId {
        let block = &self.cfg[id];
        self.state = std::mem::take(state);
        let mut marks = block.marks.iter().peekable();
        let mut condition = ValueId::TRUE;
        for index in block.instructions.start..=self.cfg.last(id).instruction {
            self.point = Point { block: id, instruction: index };
            self.guard = ValueId::TRUE;
            let instruction = self.cfg.instruction(self.point);
            let runs = block.instructions.contains(&index);
            let guard = instruction.guard.as_ref().filter(|_| runs && !block.guard_passed);
            let guard = guard.map_or(ValueId::TRUE, |guard| self.eval(guard));
            let forks = index + 1 == block.instructions.end && matches!(block.end, End::Fork { .. });
            if matches!(instruction.op, Op::ConvergenceLeave(_) | Op::ConvergenceWait(_)) {
                self.guard = guard;
            }
            while let Some((_, mark)) = marks.next_if(|mark| mark.0 == index) {
                self.event(Action::Mark(*mark));
            }
            self.guard = guard;
            if forks {
                condition = guard;
            } else if runs && guard != ValueId::FALSE {
                condition = self.execute(&instruction.op).unwrap_or(condition);
            }
        }
        *state = std::mem::take(&mut self.state);
        condition
    }

    /// Gives the address that an indirect branch or call goes to.
    fn execute(&mut self, op: &Op) -> Option<ValueId> {
        match op {
            Op::Compute(assignments) if let [(reg, expr)] = &assignments[..] => {
                let value = self.eval(expr);
                self.assign(Some(*reg), value);
            }
            Op::Compute(assignments) => {
                let results: Few<_> = assignments.iter().map(|(_, expr)| self.eval(expr)).collect();
                assignments.iter().zip(results).for_each(|((reg, _), value)| self.assign(Some(*reg), value));
            }
            Op::Opaque { outputs, inputs } => {
                let inputs: Box<[_]> = self.eval_all(inputs).into();
                for (index, &reg) in (0..).zip(outputs) {
                    let value = self.local(Value::Opaque(self.point, index, inputs.clone()));
                    self.assign(Some(reg), value);
                }
            }
            Op::Unknown { outputs, .. } => self.foreign(outputs.iter().copied()),
            Op::Load { outputs, access } => self.access(access, Operation::Load, outputs),
            Op::Store { access, words } => {
                let operation = Operation::Store(self.eval_all(words));
                self.access(access, operation, &[]);
            }
            Op::Atomic { op, outputs, access, operand, compare } => {
                let operation = Operation::Atomic {
                    op: *op,
                    operand: self.eval_all(operand),
                    compare: self.eval_all(compare),
                };
                self.access(access, operation, outputs);
            }
            &Op::Fence { scope, invalidates_cache } => {
                self.event(Action::Fence(scope));
                if invalidates_cache {
                    self.event(Action::InvalidateCache);
                }
            }
            Op::InvalidateCache => self.event(Action::InvalidateCache),
            Op::Mbarrier { op, .. } => match op {
                MbarrierOp::Arrive { token, .. } => self.foreign(token.iter().flatten().copied()),
                MbarrierOp::Test { output, .. } => self.foreign(*output),
                _ => self.foreign(None),
            },
            Op::ClusterBarrier { .. } | Op::Async(_) | Op::Pool(_) => self.foreign(op.outputs()),
            Op::Collective { op, members } => self.collective(op, members.as_ref()),
            Op::WarpSync { mask, collective } => {
                let mask = self.eval(mask);
                self.event(Action::WarpSync { mask, anywhere: collective.is_some() || self.in_ptx() });
            }
            Op::Barrier { id, count, kind, aligned } => {
                let (id, count) = (self.eval(id), count.as_ref().map(|count| self.eval(count)));
                self.event(Action::Barrier(Barrier {
                    id,
                    count,
                    waits: *kind != BarrierKind::Arrive,
                    aligned: *aligned,
                }));
                if let BarrierKind::Reduce(_, predicate) = kind {
                    let predicate = self.eval(predicate);
                    let result = self.exchange(Exchange::BlockVote, &[predicate]);
                    self.set(Variable::BarrierResult, result);
                }
            }
            Op::BarrierResult { outputs } => {
                let result = self.get(Variable::BarrierResult);
                outputs.iter().for_each(|&reg| self.assign(Some(reg), result));
            }
            Op::ConvergenceSave { output, .. } => {
                let members = self.local(Value::Opaque(self.point, 0, Box::default()));
                self.assign(*output, members);
            }
            Op::Yield | Op::Sleep => self.event(Action::Yield),
            Op::IndirectBranch { address, .. } | Op::Call(Callee::Indirect { address, .. }) => {
                let address = self.eval(address);
                self.call();
                self.called.extend(matches!(op, Op::Call(_)).then_some((self.point, address)));
                return Some(address);
            }
            Op::Call(_) => self.call(),
            _ => {}
        }
        None
    }

    /// A call that the graph does not follow can do anything.
    fn call(&mut self) {
        if self.cfg.opaque_calls.binary_search(&self.point).is_ok() {
            self.foreign(if self.in_ptx() { 0..0 } else { RESULT_REGISTERS }.map(Reg::General));
        }
    }

    fn in_ptx(&self) -> bool {
        matches!(self.cfg[self.point.block].function.reconvergence, Reconvergence::PostDominator { .. })
    }

    fn foreign(&mut self, outputs: impl IntoIterator<Item = Reg>) {
        self.event(Action::Foreign);
        for (index, reg) in (0..).zip(outputs) {
            let value = self.local(Value::Changing(self.point, index));
            self.assign(Some(reg), value);
        }
    }

    fn event(&mut self, action: Action) {
        self.events.push(Event { point: self.point, guard: self.guard, action });
    }

    fn local(&mut self, value: Value) -> ValueId {
        self.values.intern_at(self.point.block, value)
    }

    fn get(&mut self, variable: Variable) -> ValueId {
        let value = self.state.get(self.variables.id(variable));
        self.read.push(value);
        let root = || self.cfg[BlockId::ENTRY].function;
        match variable {
            Variable::Reg(reg) if value == ValueId::UNDEFINED && root().kind == FunctionKind::Device => {
                let is_sass = !matches!(root().reconvergence, Reconvergence::PostDominator { .. });
                let entry = if is_sass && reg == STACK_POINTER {
                    Value::Special(Special::StackTop)
                } else {
                    Value::Argument(reg)
                };
                self.values.intern(entry)
            }
            _ => value,
        }
    }

    fn set(&mut self, variable: Variable, mut value: ValueId) {
        if self.guard != ValueId::TRUE {
            let old = self.get(variable);
            value = self.values.apply(Prim::Select, &[self.guard, value, old]);
        }
        self.state.set(self.variables.id(variable), value);
    }

    fn assign(&mut self, output: Output, value: ValueId) {
        if let Some(reg) = output {
            self.set(Variable::Reg(reg), value);
        }
    }

    fn eval_all(&mut self, exprs: &[Expr]) -> Vec<ValueId> {
        exprs.iter().map(|expr| self.eval(expr)).collect()
    }

    fn eval(&mut self, expr: &Expr) -> ValueId {
        match expr {
            Expr::Const(word) => self.values.constant(*word),
            Expr::Reg(reg) => {
                let value = self.get(Variable::Reg(*reg));
                if self.guard == ValueId::TRUE { value } else { self.values.under(self.guard, value) }
            }
            // With the windows at 0, a generic address and a shared or local one have one low word.
            Expr::Special(
                Special::SharedWindow(Half::Low) | Special::LocalWindow(Half::Low) | Special::ClusterRank,
            ) => ValueId::FALSE,
            Expr::Special(Special::Clock(half)) => self.local(Value::Changing(self.point, *half as u32)),
            Expr::Special(special) => self.values.intern(Value::Special(*special)),
            Expr::Bank(bank, offset) => {
                let offset = self.eval(offset);
                self.relocated(*bank, offset)
                    .unwrap_or_else(|| self.values.intern(Value::Bank(*bank, offset)))
            }
            Expr::Symbol(name, half) => self.values.intern(Value::Symbol(name.clone(), *half)),
            Expr::Apply(prim, operands) if let [a, b] = &operands[..] => {
                let operands = [self.eval(a), self.eval(b)];
                self.values.apply(*prim, &operands)
            }
            Expr::Apply(prim, operands) => {
                let operands: Few<_> = operands.iter().map(|operand| self.eval(operand)).collect();
                self.values.apply(*prim, &operands)
            }
        }
    }

    /// The address that the loader puts at this place of a bank.
    fn relocated(&mut self, bank: Bank, offset: ValueId) -> Option<ValueId> {
        let offset = self.values.as_constant(offset)?;
        let (name, addend) = self.module.banks.get(&bank)?.relocations.get(&offset)?;
        let symbol = self.values.intern(Value::Symbol(name.clone(), Half::Low));
        Some(self.values.offset(symbol, *addend as u32))
    }

    fn access(&mut self, access: &Access, operation: Operation, outputs: &[Output]) {
        let base = self.eval(&access.low);
        let address = self.values.offset(base, access.offset as u32);
        if let Some(offset) = self.values.stack_offset(address) {
            match &operation {
                Operation::Load => return self.load_slots(offset, access.width, outputs),
                Operation::Store(words) => return self.store_slots(offset, access.width, words),
                Operation::Atomic { .. } => {}
            }
        }
        if operation != Operation::Load {
            self.forget_array(address);
        }
        let high =
            access.high.as_ref().filter(|_| access.space == Space::Generic).map(|high| self.eval(high));
        // `place` holds the high word until the sweeps are over and it can tell the space.
        let place = high.unwrap_or(ValueId::FALSE);
        let Access { space, width, coherence, .. } = *access;
        let id = EventId(self.events.len() as u32);
        self.event(Action::Memory(Memory { space, address, place, width, coherence, operation }));
        for (word, &output) in (0..).zip(outputs) {
            let value = self.local(Value::Read(id, word));
            self.assign(output, value);
        }
    }

    fn load_slots(&mut self, offset: i32, width: Width, outputs: &[Output]) {
        for (word, &output) in (0..).zip(outputs) {
            let held = self.get(Variable::Slot((offset & !3).wrapping_add(4 * word)));
            let mut value = self.values.under(self.guard, held);
            if value == ValueId::UNDEFINED {
                value = self.local(Value::Changing(self.point, word as u32));
            } else if width.bytes() < 4 {
                let (first, last) = (offset as u32 & 3, (offset as u32 & 3) + width.bytes() - 1);
                let fill = if width.extend(u32::MAX) == u32::MAX { 8 | last } else { 4 };
                let selector = (0..4)
                    .map(|byte| if byte < width.bytes() { first + byte } else { fill } << (4 * byte))
                    .sum();
                let selector = self.values.constant(selector);
                value = self.values.apply(Prim::Permute, &[value, ValueId::FALSE, selector]);
            }
            self.assign(output, value);
        }
    }

    fn store_slots(&mut self, offset: i32, width: Width, words: &[ValueId]) {
        for (word, &stored) in (0..).zip(words) {
            let slot = Variable::Slot((offset & !3).wrapping_add(4 * word));
            let mut value = stored;
            if width.bytes() < 4 {
                let first = offset as u32 & 3;
                let source = |byte: u32| {
                    if (first..first + width.bytes()).contains(&byte) { 4 + byte - first } else { byte }
                };
                let selector = self.values.constant((0..4).map(|byte| source(byte) << (4 * byte)).sum());
                let old = self.get(slot);
                value = self.values.apply(Prim::Permute, &[old, stored, selector]);
            }
            self.set(slot, value);
        }
    }

    /// After a store at a computed index of a local array, the constants that it was filled with
    /// are no longer certain. Other neighbours are kept: they may be saved pointers.
    fn forget_array(&mut self, address: ValueId) {
        let sum = self.values.sum_of(address);
        if !sum.terms.iter().any(|term| self.values[term.0] == Value::Special(Special::StackTop)) {
            return;
        }
        for step in (0..ARRAY_REACH).step_by(4) {
            let slot = self.variables.find(Variable::Slot((sum.constant as i32 & !3).wrapping_add(step)));
            let Some(slot) = slot else { continue };
            if self.values.as_constant(self.state.get(slot)).is_none() {
                self.maybe_overwritten.insert(self.state.get(slot));
            } else {
                let unknown = self.local(Value::Changing(self.point, step as u32));
                self.state.set(slot, unknown);
            }
        }
    }

    fn exchange(&mut self, exchange: Exchange, operands: &[ValueId]) -> ValueId {
        self.local(Value::Exchange(self.point, exchange, operands.into()))
    }

    fn collective(&mut self, op: &Collective, members: Option<&Expr>) {
        let members = members.map(|members| self.eval(members));
        let among_members = |this: &mut Self, mask| {
            members.map_or(mask, |members| this.values.apply(Prim::And, &[mask, members]))
        };
        match op {
            Collective::Vote { mode, predicate, ballot, verdict } => {
                let predicate = self.eval(predicate);
                // Under a guard only the lanes that pass it vote.
                let voting = self.values.apply(Prim::And, &[predicate, self.guard]);
                let mask = self.exchange(Exchange::Ballot, &[voting]);
                let mask = among_members(self, mask);
                let outcome = self.exchange(Exchange::Vote(*mode), &[predicate]);
                self.assign(*ballot, mask);
                self.assign(*verdict, outcome);
            }
            Collective::Shuffle { mode, value, lane, clamp, output, in_range } => {
                let operands = [value, lane, clamp].map(|expr| self.eval(expr));
                let moved = self.exchange(Exchange::Shuffle(*mode), &operands);
                let lane = self.values.intern(Value::Special(Special::LaneId));
                let valid = self.local(Value::Opaque(self.point, 0, [lane].into()));
                self.assign(*output, moved);
                self.assign(*in_range, valid);
            }
            Collective::Match { all, value, output, verdict } => {
                let operands = self.eval_all(value);
                let mask = self.exchange(Exchange::Match, &operands);
                let mask = among_members(self, mask);
                let active = self.exchange(Exchange::Ballot, &[self.guard]);
                let whole = self.values.apply(Prim::Eq, &[mask, active]);
                let agreed = self.exchange(Exchange::Vote(VoteMode::All), &[whole]);
                let mask = if *all {
                    self.values.apply(Prim::Select, &[agreed, active, ValueId::FALSE])
                } else {
                    mask
                };
                self.assign(*output, mask);
                self.assign(*verdict, agreed);
            }
            Collective::Reduce { prim, value, output } => {
                let value = self.eval(value);
                let total = self.exchange(Exchange::Reduce(*prim), &[value]);
                self.assign(*output, total);
            }
            Collective::Elect { is_leader, leader } => {
                let active = self.exchange(Exchange::Ballot, &[self.guard]);
                let elected = self.values.apply(Prim::HighestBit, &[active]);
                let lane = self.values.intern(Value::Special(Special::LaneId));
                let leads = self.values.apply(Prim::Eq, &[lane, elected]);
                self.assign(*is_leader, leads);
                self.assign(*leader, elected);
            }
        }
    }
}
