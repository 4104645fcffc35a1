//! The dataflow solver: turns a graph of instructions into values and events.
//!
//! A sweep assumes that loops carry only certain variables, and sweeps repeat until that holds.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::ops::{Index, Range};

use rustc_hash::{FxHashMap, FxHashSet};

use super::loop_variables::LoopVariables;
use super::origins::Origins;
use super::state::{State, VariableId, Variables};
use super::transfer::Transfer;
use crate::analysis::{Budget, Event, EventId, Exchange, Memory, Value, ValueId, Values};
use crate::cfg::{ASSERTION_FAILURE, BlockId, CallTargets, Cfg, End, Point, Program, TooLarge};
use crate::ir::{Bank, Callee, Function, InstrIndex, Module, Prim};

const MAX_SWEEPS: usize = 100;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("it has no instructions")]
    Empty,
    #[error(transparent)]
    TooLarge(#[from] TooLarge),
    #[error("its values did not settle within the limit of {MAX_SWEEPS} sweeps")]
    Unsettled,
}

/// A kernel in terms of values.
pub struct Flow<'m> {
    pub cfg: Cfg<'m>,
    pub values: Values,
    pub events: Vec<Event>,
    blocks: Vec<BlockFlow>,
    pub origins: Origins,
    /// The address of each call through a register.
    pub called: Vec<(Point, ValueId)>,
    pub budget: Budget,
    /// What stack slots held when a store at a computed index may have hit them.
    pub maybe_overwritten: FxHashSet<ValueId>,
    /// By block, for walks: see [`Flow::steering_phis`].
    steering: OnceCell<Vec<Vec<ValueId>>>,
}

struct BlockFlow {
    events: Range<u32>,
    phis: Vec<ValueId>,
    condition: ValueId,
    is_live: bool,
}

impl<'m> Flow<'m> {
    /// Of the module's function number `root`. A function pointer that turns out to be known makes
    /// the graph grow, so that is built again until no more are found.
    pub fn new(program: &Program<'m>, root: usize) -> Result<Flow<'m>, Refusal> {
        if program.module.functions[root].instructions.is_empty() {
            return Err(Refusal::Empty);
        }
        let mut targets = CallTargets::default();
        loop {
            let flow = Flow::solve(program.module, program.cfg(root, &targets)?)?;
            let mut has_grown = false;
            for &(point, address) in &flow.called {
                let caller = flow.cfg[point.block].function;
                for callee in flow.callees(program, caller, address) {
                    has_grown |= targets.learn(caller, point.instruction, callee);
                }
            }
            if !has_grown {
                return Ok(flow);
            }
        }
    }

    /// The functions that `address` can be; none unless all its possible values are known.
    fn callees(&self, program: &Program, caller: &Function, address: ValueId) -> Vec<Callee> {
        let mut callees = Vec::new();
        let (mut pending, mut seen) = (vec![address], BTreeSet::new());
        while let Some(id) = pending.pop() {
            match &self.values[id] {
                _ if !seen.insert(id) => {}
                Value::Phi(..) => pending.extend(self.values.inputs(id)),
                Value::Apply(Prim::Select, operands) => pending.extend(&operands[1..]),
                Value::Symbol(name, _)
                    if program.function(name).is_some() || &**name == ASSERTION_FAILURE =>
                {
                    callees.push(Callee::Named(name.clone()))
                }
                &Value::Const(address)
                    if address != 0
                        && let Ok(index) =
                            caller.instructions.binary_search_by_key(&address, |at| at.address) =>
                {
                    callees.push(Callee::Local(InstrIndex(index as u32)));
                }
                _ => return Vec::new(),
            }
        }
        callees
    }

    fn solve(module: &'m Module, cfg: Cfg<'m>) -> Result<Flow<'m>, Refusal> {
        let mut variables = Variables::default();
        let mut carried = LoopVariables::guess(&cfg, &mut variables);
        for _ in 0..MAX_SWEEPS {
            let mut transfer = Transfer::new(module, &cfg, &mut variables);
            if let Some(blocks) = sweep(&cfg, &mut transfer, &mut carried) {
                let Transfer { values, events, called, mut maybe_overwritten, .. } = transfer;
                maybe_overwritten.remove(&ValueId::UNDEFINED);
                let budget = Budget::for_kernel(values.ids().count());
                let mut flow = Flow {
                    cfg,
                    values,
                    events,
                    blocks,
                    origins: Origins::default(),
                    called,
                    budget,
                    maybe_overwritten,
                    steering: OnceCell::new(),
                };
                flow.resolve_addresses();
                return Ok(flow);
            }
        }
        Err(Refusal::Unsettled)
    }

    pub fn root(&self) -> &'m Function {
        self.cfg[BlockId::ENTRY].function
    }

    pub fn events(&self) -> impl DoubleEndedIterator<Item = (EventId, &Event)> {
        self.events.iter().enumerate().map(|(index, event)| (EventId(index as u32), event))
    }

    pub fn events_in(&self, block: BlockId) -> impl DoubleEndedIterator<Item = (EventId, &Event)> {
        self.blocks[block.index()].events.clone().map(|index| (EventId(index), &self.events[index as usize]))
    }

    pub fn events_in_loop(&self, header: BlockId) -> impl Iterator<Item = (EventId, &Event)> {
        self.cfg.loop_body(header).iter().flat_map(|&block| self.events_in(block))
    }

    pub fn accesses(&self) -> impl Iterator<Item = (EventId, &Memory)> {
        self.events().filter_map(|(id, event)| Some((id, event.memory()?)))
    }

    /// The access of an event that is known to be one.
    pub fn memory(&self, event: EventId) -> &Memory {
        self[event].memory().expect("the event accesses memory")
    }

    pub fn phis(&self, block: BlockId) -> &[ValueId] {
        &self.blocks[block.index()].phis
    }

    /// Those that a branch or a guard is computed from. Most phis only carry data.
    pub fn steering_phis(&self, block: BlockId) -> &[ValueId] {
        let find = || {
            let conditions = self.blocks.iter().map(|block| block.condition);
            let tests = conditions.chain(self.events.iter().map(|event| event.guard));
            let steering = FxHashSet::from_iter(self.values.closure(tests, |_| true));
            let of =
                |block: &BlockFlow| block.phis.iter().copied().filter(|phi| steering.contains(phi)).collect();
            self.blocks.iter().map(of).collect()
        };
        &self.steering.get_or_init(find)[block.index()]
    }

    /// What decides where `block` goes on: the guard of a fork, or the address of a switch.
    pub fn condition(&self, block: BlockId) -> ValueId {
        self.blocks[block.index()].condition
    }

    /// False where constant conditions rule the block out, as they do for much of a `-G` build.
    pub fn is_live(&self, block: BlockId) -> bool {
        self.blocks[block.index()].is_live
    }

    /// Where an indirect branch at the end of `block` goes for `address`.
    pub fn switch_target(&self, block: BlockId, address: u32) -> Option<BlockId> {
        let start = |target: BlockId| {
            self.cfg
                .instruction(Point { block: target, instruction: self.cfg[target].instructions.start })
                .address
        };
        // On Maxwell a target may name the control word before the instruction.
        let find = |address| self.cfg[block].end.successors().find(|&target| start(target) == address);
        find(address).or_else(|| find(address.wrapping_add(8)))
    }

    /// A word of the kernel's own constants, such as its jump tables, which the host cannot change.
    pub fn fixed_constant(&self, bank: Bank, offset: u32) -> Option<u32> {
        let data = self
            .root()
            .attributes
            .banks
            .get(&bank)
            .filter(|_| !matches!(bank, Bank::Parameters | Bank::Numbered(0)))?;
        Some(u32::from_le_bytes(*data.bytes.get(offset as usize..)?.first_chunk()?))
    }

    /// Whether a thread can come from `first` to `second` without going round a loop that holds both.
    pub fn may_lead_to(&self, first: EventId, second: EventId) -> bool {
        let (from, to) = (self[first].point, self[second].point);
        let left =
            self.cfg.loops_around(from.block).take_while(|&header| !self.cfg.loop_contains(header, to.block));
        self.cfg.leads_to(left.last().map_or(from, |block| Point { block, instruction: 0 }), to)
    }

    /// Whether `value` comes from a vote that is taken after `event`.
    pub fn votes_after(&self, value: ValueId, event: EventId) -> bool {
        let is_later_vote =
            |id| matches!(self.values[id], Value::Exchange(point, ..) if point > self[event].point);
        self.values.closure([value], |_| true).into_iter().any(is_later_vote)
    }

    /// Where the active lanes were asked for, if `atomic` adds a multiple of their number.
    pub fn counted_vote(&self, atomic: &Memory) -> Option<Point> {
        let is_product = |id| matches!(self.values[id], Value::Sum(_) | Value::Apply(Prim::Mul, _));
        self.values.closure(atomic.operands(), is_product).into_iter().find_map(|id| match &self.values[id] {
            Value::Apply(Prim::PopCount, mask) => match &self.values[mask[0]] {
                Value::Exchange(point, Exchange::Ballot, voters) if voters[0] == ValueId::TRUE => {
                    Some(*point)
                }
                _ => None,
            },
            _ => None,
        })
    }

    /// Whether `value` was left by a loop that is over at `block`, so that any pass may have been the last.
    pub fn outlives_loop(&self, value: ValueId, block: BlockId) -> bool {
        self.cfg.loop_of(self.values.home(value)).is_some_and(|header| !self.cfg.loop_contains(header, block))
    }
}

impl Index<EventId> for Flow<'_> {
    type Output = Event;

    fn index(&self, id: EventId) -> &Event {
        &self.events[id.0 as usize]
    }
}

/// One pass over the blocks. Gives nothing if it found that a loop carries other variables than was assumed.
fn sweep(cfg: &Cfg, transfer: &mut Transfer, carried: &mut LoopVariables) -> Option<Vec<BlockFlow>> {
    let mut waiting: Vec<Vec<(BlockId, State)>> = vec![Vec::new(); cfg.block_count()];
    let mut at_header = FxHashMap::<BlockId, (State, Vec<VariableId>)>::default();
    let mut blocks = Vec::with_capacity(cfg.block_count());
    let mut settled = true;
    for block in cfg.blocks() {
        let ways = std::mem::take(&mut waiting[block.index()]);
        let forced = carried.at(block, !ways.is_empty());
        let (mut state, phis) = merge(&mut transfer.values, block, &ways, &forced);
        let is_live = block == BlockId::ENTRY || !ways.is_empty() || !forced.is_empty();
        drop(ways);
        if cfg.is_header(block) {
            at_header.insert(block, (state.clone(), forced));
        }
        let first_event = transfer.events.len() as u32;
        let condition = if is_live { transfer.run(block, &mut state) } else { ValueId::UNDEFINED };
        blocks.push(BlockFlow {
            events: first_event..transfer.events.len() as u32,
            phis,
            condition,
            is_live,
        });
        let never = match (&cfg[block].end, transfer.values.as_constant(condition)) {
            (&End::Fork { taken, skipped }, Some(word)) => Some(if word == 0 { taken } else { skipped }),
            _ => None,
        };
        for next in cfg[block].end.successors().filter(|&next| is_live && Some(next) != never) {
            if next > block {
                waiting[next.index()].push((block, state.clone()));
                continue;
            }
            let (before, assumed) = &at_header[&next];
            for &variable in assumed {
                transfer.values.add_way(before.get(variable), block, state.get(variable));
            }
            for variable in
                before.differences(&state).filter(|variable| assumed.binary_search(variable).is_err())
            {
                carried.add(next, variable);
                settled = false;
            }
        }
    }
    let phi_of = |header, variable| {
        let (state, forced) = at_header.get(&header)?;
        forced.binary_search(&variable).is_ok().then(|| state.get(variable))
    };
    (carried.check(&transfer.values, transfer.read.drain(..), phi_of) && settled).then_some(blocks)
}

/// The state on entering `block`, with a phi for each variable that is `forced` or differs by the way in.
fn merge(
    values: &mut Values,
    block: BlockId,
    ways: &[(BlockId, State)],
    forced: &[VariableId],
) -> (State, Vec<ValueId>) {
    let first = ways.first().map(|way| way.1.clone()).unwrap_or_default();
    let mut differing: Vec<_> = ways.iter().skip(1).flat_map(|(_, other)| first.differences(other)).collect();
    differing.extend(forced);
    differing.sort();
    differing.dedup();
    let (mut state, mut phis) = (first.clone(), Vec::new());
    for variable in differing {
        let incoming: Vec<_> = ways.iter().map(|(from, state)| (*from, state.get(variable))).collect();
        let mut defined = incoming.iter().map(|way| way.1).filter(|&value| value != ValueId::UNDEFINED);
        let one = defined.next().unwrap_or(ValueId::UNDEFINED);
        let value = if defined.all(|other| other == one) && forced.binary_search(&variable).is_err() {
            one
        } else {
            let phi = values.phi(block, incoming);
            phis.push(phi);
            phi
        };
        state.set(variable, value);
    }
    (state, phis)
}
