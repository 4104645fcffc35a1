//! Runs the deciding part of a loop for one thread, alone, on memory that nobody else touches.
//!
//! If the thread comes back to a state that it was in, only another thread can get it out. That
//! tells a lock from a lock-free retry, a hash probe or a bounded spin, however each is written.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::slice::Slice;
use crate::analysis::values::paths::Facts;
use crate::analysis::values::value::Few;
use crate::analysis::{EventId, Exchange, Flow, Operation, Value, ValueId, Warp};
use crate::cfg::{BlockId, End};
use crate::ir::{AtomicOp, Domain, Lanes, Prim, VoteMode};

/// Enough for a doubling back-off to settle.
const MAX_PASSES: usize = 48;
const MAX_BLOCKS: usize = 20_000;
/// A loop that comes to new words in this many passes is a traversal too.
const MAX_FRESH_PASSES: usize = 4;
/// Longer chains of loads, each addressed by the one before, are a traversal.
const MAX_CHAIN: u8 = 4;

/// A thread as it enters the loop.
#[derive(Clone, Debug, PartialEq)]
pub struct Thread {
    /// The slice's inputs, and the first values of what the loop carries.
    pub words: BTreeMap<ValueId, u32>,
    lane: usize,
    company: Lanes,
    /// Its failed attempts only count the word further from the 0 that would let it through.
    counts_in_vain: bool,
}

impl Thread {
    pub fn new(flow: &Flow, slice: &Slice, warp: &Warp, lane: usize) -> Thread {
        let ids = slice.inputs.iter().copied().chain(slice.carried(flow, slice.header));
        let words = ids.map(|id| (id, warp.value(id).word(lane))).collect();
        let company = warp.arrival(slice.header).together();
        let thread = Thread { words, lane, company, counts_in_vain: false };
        let counts = |&event: &EventId| {
            let memory = flow.memory(event);
            memory.writes()
                && matches!(
                    memory.operation,
                    Operation::Atomic { op: AtomicOp::Add | AtomicOp::Increment, .. }
                )
        };
        let from = |content| run(flow, slice, &thread, |_, _| content);
        let counts_in_vain = slice.events.len() == 1
            && slice.events.iter().all(counts)
            && from(0).touches().count() == 1
            && from(1).passes.len() > MAX_PASSES;
        Thread { counts_in_vain, ..thread }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Traced {
    word: u32,
    /// The longest chain of loads behind it.
    chain: u8,
}

impl Domain for Traced {
    fn constant(word: u32) -> Traced {
        Traced { word, chain: 0 }
    }

    fn apply(prim: Prim, operands: &[Traced]) -> Traced {
        let word = match operands {
            [a, b] => prim.eval(&[a.word, b.word]),
            _ => prim.eval(&operands.iter().map(|operand| operand.word).collect::<Few<_>>()),
        };
        Traced { word, chain: operands.iter().map(|operand| operand.chain).max().unwrap_or(0) }
    }

    fn sum(constant: u32, terms: impl Iterator<Item = (Traced, u32)>) -> Traced {
        terms.fold(Traced::constant(constant), |sum, (term, factor)| Traced {
            word: sum.word.wrapping_add(term.word.wrapping_mul(factor)),
            chain: sum.chain.max(term.chain),
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Touch {
    pub event: EventId,
    pub address: u32,
    pub before: u64,
    pub after: u64,
}

/// From one loop header to the next.
#[derive(Debug, Default)]
pub struct Pass {
    pub blocks: Vec<BlockId>,
    pub touches: Vec<Touch>,
    /// The carried variables, reads and comparisons that it computed.
    pub words: Vec<(ValueId, u32)>,
    is_timed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    /// It left, or is only keeping the others company.
    Leaves,
    /// The passes from this one on repeat for ever.
    Spins(usize),
    Undecided,
}

#[derive(Debug)]
pub struct Run {
    pub outcome: Outcome,
    pub passes: Vec<Pass>,
}

impl Run {
    /// The passes that repeat.
    pub fn cycle(&self) -> &[Pass] {
        if let Outcome::Spins(first) = self.outcome { &self.passes[first..] } else { &[] }
    }

    pub fn touches(&self) -> impl Iterator<Item = &Touch> {
        self.passes.iter().flat_map(|pass| &pass.touches)
    }
}

type Cells = BTreeMap<u32, (u64, u8)>;

struct Machine<'a> {
    flow: &'a Flow<'a>,
    slice: &'a Slice,
    thread: &'a Thread,
    /// The thread's words, and the phis as they are now.
    given: FxHashMap<ValueId, Traced>,
    /// What each read found in memory, and its chain.
    found: FxHashMap<EventId, (u64, u8)>,
    computed: FxHashMap<ValueId, Traced>,
    cells: Cells,
    pass: Pass,
}

/// `initial` gives what an address holds when an event first touches it.
pub fn run(flow: &Flow, slice: &Slice, thread: &Thread, initial: impl Fn(EventId, u32) -> u64) -> Run {
    run_with_help(flow, slice, thread, initial, None)
}

/// Once the thread spins on the read of `help`, another thread writes its content there. The run
/// then starts anew, as far as its passes go.
pub fn run_with_help(
    flow: &Flow,
    slice: &Slice,
    thread: &Thread,
    initial: impl Fn(EventId, u32) -> u64,
    mut help: Option<(EventId, u64)>,
) -> Run {
    let (found, cells, pass) = Default::default();
    let given = thread.words.iter().map(|(&id, &word)| (id, Traced::constant(word))).collect();
    let computed = FxHashMap::with_capacity_and_hasher(slice.values.len(), Default::default());
    let mut machine = Machine { flow, slice, thread, given, found, computed, cells, pass };
    let mut passes: Vec<Pass> = Vec::new();
    let mut history: Vec<(BlockId, Vec<Traced>, Cells, usize)> = Vec::new();
    let mut block = slice.header;
    let mut outcome = Outcome::Undecided;
    for _ in (0..MAX_BLOCKS).take_while(|_| flow.budget.spend(2)) {
        if flow.cfg.is_header(block) {
            let carried: Vec<_> = slice.carried(flow, block).map(|phi| machine.eval(phi)).collect();
            // An inner loop starts afresh each time that an outer one goes round.
            history.retain(|visit| visit.0 <= block);
            let same = history
                .iter()
                .find(|visit| visit.0 == block && visit.1 == carried && visit.2 == machine.cells);
            if let Some(&(.., first)) = same {
                let mut polls = passes[first..].iter().flat_map(|pass| &pass.touches);
                let write = help.take().and_then(|(poll, content)| {
                    Some((polls.find(|touch| touch.event == poll)?.address, content))
                });
                let Some((address, content)) = write else {
                    outcome = judge(slice, &passes, first);
                    break;
                };
                machine.cells.insert(address, (content, 0));
                (history, passes) = Default::default();
            }
            let mut sizes: Vec<_> =
                history.iter().filter(|visit| visit.0 == block).map(|visit| visit.2.len()).collect();
            sizes.dedup();
            if passes.len() > MAX_PASSES
                || sizes.len() > MAX_FRESH_PASSES
                || carried.iter().any(|word| word.chain > MAX_CHAIN)
            {
                break;
            }
            history.push((block, carried, machine.cells.clone(), passes.len()));
        }
        let Some(next) = machine.step(block, &initial) else { break };
        if !flow.cfg.loop_contains(slice.header, next) {
            outcome = Outcome::Leaves;
            break;
        }
        let entering: Vec<_> =
            slice.carried(flow, next).map(|phi| (phi, machine.enter(flow.values.way(phi, block)))).collect();
        if flow.cfg.is_header(next) {
            passes.push(std::mem::take(&mut machine.pass));
        }
        machine.given.extend(entering);
        flow.budget.spend(machine.computed.len());
        machine.computed.clear();
        block = next;
    }
    if !matches!(outcome, Outcome::Spins(_)) {
        passes.push(machine.pass);
    }
    Run { outcome, passes }
}

fn judge(slice: &Slice, passes: &[Pass], first: usize) -> Outcome {
    let cycle = &passes[first..];
    let polls: Vec<_> = cycle
        .iter()
        .flat_map(|pass| &pass.touches)
        .filter(|touch| slice.reads.contains(&touch.event))
        .collect();
    let probes = polls.iter().any(|a| polls.iter().any(|b| a.event == b.event && a.address != b.address));
    match polls.is_empty() {
        _ if probes || cycle.iter().any(|pass| pass.is_timed) => Outcome::Undecided,
        true => Outcome::Leaves,
        false => Outcome::Spins(first),
    }
}

impl Machine<'_> {
    /// Runs `block` and gives the next one. Branches that decide nothing are stepped over.
    fn step(&mut self, block: BlockId, initial: &impl Fn(EventId, u32) -> u64) -> Option<BlockId> {
        let flow = self.flow;
        self.pass.blocks.push(block);
        for (id, event) in flow.events_in(block) {
            if self.slice.events.contains(&id) && self.eval(event.guard).word & 1 != 0 {
                self.touch(id, initial);
            }
        }
        match flow.cfg[block].end {
            End::Next(next) => Some(next),
            _ if !self.slice.forks.contains(&block) => flow.cfg.post_dominator(block),
            End::Fork { taken, skipped } => {
                Some(if self.eval(flow.condition(block)).word & 1 != 0 { taken } else { skipped })
            }
            _ => flow.switch_target(block, self.eval(flow.condition(block)).word),
        }
    }

    fn touch(&mut self, event: EventId, initial: &impl Fn(EventId, u32) -> u64) {
        let memory = self.flow.memory(event);
        let address = self.eval(memory.address);
        let (before, chain) =
            *self.cells.entry(address.word).or_insert_with(|| (initial(event, address.word), 0));
        self.found.insert(event, (before, chain.max(address.chain.saturating_add(1))));
        let mut after = before;
        if memory.writes() && !(self.thread.counts_in_vain && before != 0) {
            let chain = memory.operands().map(|operand| self.eval(operand).chain).max().unwrap_or(0);
            let kept = before
                .checked_shr(8 * memory.width.bytes())
                .map_or(0, |high| high << (8 * memory.width.bytes()));
            after = kept | memory.after(before, |operand| self.eval(operand).word);
            self.cells.insert(address.word, (after, chain));
        }
        self.pass.touches.push(Touch { event, address: address.word, before, after });
    }

    /// What a phi takes. The slice leaves out a value of which only the fixed bits count.
    fn enter(&mut self, id: ValueId) -> Traced {
        if self.slice.values.contains(&id) || self.slice.inputs.contains(&id) {
            return self.eval(id);
        }
        Traced { word: Facts::default().bits(&self.flow.values, id).word, chain: 0 }
    }

    fn eval(&mut self, id: ValueId) -> Traced {
        if let Some(word) = self.flow.values.as_constant(id) {
            return Traced { word, chain: 0 };
        }
        if let Some(&word) = self.computed.get(&id) {
            return word;
        }
        let word = match self.given.get(&id) {
            Some(&word) => word,
            None => crate::analysis::deep(|| self.compute(id)),
        };
        let is_telling = match &self.flow.values[id] {
            Value::Apply(prim, _) => prim.is_comparison(),
            value => matches!(value, Value::Phi(..) | Value::Read(..) | Value::Exchange(..)),
        };
        if is_telling && self.slice.values.contains(&id) {
            self.pass.words.push((id, word.word));
        }
        self.computed.insert(id, word);
        word
    }

    fn compute(&mut self, id: ValueId) -> Traced {
        let flow = self.flow;
        let value = &flow.values[id];
        if let Some(result) = value.evaluate(|operand| self.eval(operand)) {
            return result;
        }
        let operands: Few<_> = value.operands().map(|operand| self.eval(operand)).collect();
        let mut chain = operands.iter().map(|operand| operand.chain).max().unwrap_or(0);
        let first = operands.first().map_or(0, |operand| operand.word);
        let own_bit = 1 << self.thread.lane;
        let word = match value {
            Value::Bank(bank, _) => flow.fixed_constant(*bank, first).unwrap_or(first),
            Value::Read(event, index) => {
                let (content, length) = self.found.get(event).copied().unwrap_or_default();
                chain = length;
                flow.memory(*event).result(content, *index, |operand| self.eval(operand).word)
            }
            // The other lanes vote as this one does, but leave the work of an aggregated atomic to it.
            Value::Exchange(_, Exchange::Ballot, voters) if self.slice.is_input(flow, voters[0]) => own_bit,
            Value::Exchange(_, Exchange::Ballot, _) => (first & 1) * self.thread.company.0,
            Value::Exchange(_, Exchange::Match, _) => own_bit,
            Value::Exchange(_, Exchange::Vote(VoteMode::Equal), _) => 1,
            Value::Exchange(..) => first,
            Value::Changing(..) | Value::Opaque(..) => {
                self.pass.is_timed = true;
                0
            }
            _ => 0,
        };
        Traced { word, chain }
    }
}
