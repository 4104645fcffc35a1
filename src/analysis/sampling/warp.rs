//! Evaluates values for the 32 lanes of one warp of a sample launch.

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::rc::Rc;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::arrival::Arrival;
use super::per_lane::{Basis, EITHER, PerLane};
use super::scenario::scramble;
use crate::analysis::values::known_bits::KnownBits;
use crate::analysis::values::value::Few;
use crate::analysis::{Budget, EventId, Exchange, Flow, Operation, Scenario, Sources, Value, ValueId};
use crate::cfg::BlockId;
use crate::ir::{
    AtomicOp, Axis, Bank, Half, Lanes, ShuffleMode, Space, Special, Threads, VoteMode, WARP_SIZE,
};

/// Far above any stack limit, so that overflow checks pass.
const STACK_TOP: u32 = 0x00ff_f000;

/// One warp of a sample launch, in the first pass of every loop unless [`Warp::next_pass`] says otherwise.
pub struct Warp<'f> {
    pub flow: &'f Flow<'f>,
    pub scenario: Scenario,
    pub block: u32,
    pub index: u32,
    /// The loop that has gone round, and the warp before it did.
    pub earlier: Option<(BlockId, Rc<Warp<'f>>)>,
    pub memo: RefCell<Memo<'f>>,
}

/// What has been computed for a warp.
#[derive(Default)]
pub struct Memo<'f> {
    values: FxHashMap<ValueId, Rc<PerLane>>,

    pub arrivals: FxHashMap<BlockId, Arrival>,
    pub edges: FxHashMap<(BlockId, BlockId), Arrival>,
    /// These point back to the warp, so [`Warp::forget`] must be called before it can be freed.
    next_passes: FxHashMap<BlockId, Rc<Warp<'f>>>,
}

impl<'f> Warp<'f> {
    pub fn new(flow: &'f Flow<'f>, scenario: Scenario, block: u32, index: u32) -> Rc<Warp<'f>> {
        Rc::new(Warp { flow, scenario, block, index, earlier: None, memo: RefCell::default() })
    }

    pub fn next_pass(self: &Rc<Self>, header: BlockId) -> Rc<Warp<'f>> {
        let next =
            || Rc::new(Warp { earlier: Some((header, self.clone())), memo: RefCell::default(), ..**self });
        self.memo.borrow_mut().next_passes.entry(header).or_insert_with(next).clone()
    }

    /// Frees what was computed for this warp and its later passes.
    pub fn forget(&self) {
        self.memo.take().next_passes.values().for_each(|later| later.forget());
    }

    pub fn first_thread(&self) -> u32 {
        self.index * WARP_SIZE as u32
    }

    pub fn threads(&self, lanes: Lanes) -> Threads {
        Threads { warp: self.index, lanes }
    }

    pub fn address(&self, access: EventId) -> Rc<PerLane> {
        self.value(self.flow.memory(access).address)
    }

    /// `id` as `block` sees it. Only the first passes of a loop are sampled, so what it leaves behind is unknown.
    pub fn value_in(&self, id: ValueId, block: BlockId) -> Rc<PerLane> {
        let lanes = self.value(id);
        if !self.flow.outlives_loop(id, block) {
            return lanes;
        }
        Rc::new(if self.flow.depends_on(id, Sources::THREAD) {
            PerLane::each(Basis::Unproven, |lane| KnownBits::guess(lanes.word(lane)))
        } else {
            PerLane::uniform(KnownBits::guess(lanes.word(0)), Basis::Launch)
        })
    }

    pub fn value(&self, id: ValueId) -> Rc<PerLane> {
        if let Some((header, earlier)) = &self.earlier
            && self.flow.values.home(id) < *header
        {
            return earlier.value(id);
        }
        if let Some(lanes) = self.memo.borrow().values.get(&id) {
            return lanes.clone();
        }
        if !self.flow.budget.spend(Budget::WARP_VALUE) {
            return Rc::new(PerLane::uniform(KnownBits::UNKNOWN, Basis::Launch));
        }
        let lanes = crate::analysis::deep(|| {
            let home = self.flow.values.home(id);
            self.flow.values[id]
                .evaluate(|operand| self.value_in(operand, home))
                .unwrap_or_else(|| Rc::new(self.compute(id)))
        });
        self.memo.borrow_mut().values.insert(id, lanes.clone());
        lanes
    }

    fn compute(&self, id: ValueId) -> PerLane {
        let home = self.flow.values.home(id);
        let value = &self.flow.values[id];
        let operands: Few<_> = value.operands().map(|operand| self.value_in(operand, home)).collect();
        let unknown = |key: u32| {
            PerLane::each(Basis::Unproven, |lane| {
                KnownBits::guess(self.scenario.data(key ^ (lane as u32) << 24))
            })
        };
        match value {
            Value::Undefined => PerLane::uniform(KnownBits::UNKNOWN, Basis::Launch),

            Value::Special(special) => self.special(*special),
            Value::Bank(bank, _) => self.constant(id, *bank, &operands[0]),
            Value::Symbol(_, Half::High) => PerLane::symbol(0),
            Value::Symbol(name, Half::Low) => {
                PerLane::symbol(Scenario::pointer(FxBuildHasher.hash_one(name) as u32))
            }
            Value::Argument(_) if self.flow.is_pointer(id) => {
                PerLane::symbol(Scenario::pointer(id.index() as u32))
            }
            Value::Argument(_) => PerLane::symbol(self.scenario.parameter(4 * id.index() as u32)),
            Value::Read(event, word) => self.read(id, *event, *word),
            Value::Phi(block, _) => self.phi(id, *block),
            Value::Exchange(point, exchange, _) => self.exchange(*exchange, point.block, &operands),
            Value::Opaque(..) if operands.iter().all(|operand| operand.is_uniform()) => {
                PerLane::symbol(self.scenario.data(id.index() as u32))
            }
            _ => unknown(id.index() as u32),
        }
    }

    fn special(&self, special: Special) -> PerLane {
        let exact = |word| PerLane::uniform(KnownBits::exact(word), Basis::Exact);
        let shape = self.scenario.shape;
        match special {
            Special::LaneId => PerLane::each(Basis::Exact, |lane| KnownBits::exact(lane as u32)),
            Special::ThreadId(axis) => PerLane::each(Basis::Exact, |lane| {
                let stride: u32 = shape[..axis as usize].iter().product();
                KnownBits::exact((self.first_thread() + lane as u32) / stride % shape[axis as usize])
            }),
            Special::WarpId => exact(self.index),
            Special::BlockId(Axis::X) if !self.scenario.any_block => exact(self.block),
            Special::BlockId(_) => PerLane::symbol(self.block),
            Special::BlockDim(axis) => PerLane::symbol(shape[axis as usize]),
            Special::GridDim(_) => PerLane::symbol(self.scenario.grid),
            Special::StackTop => PerLane::symbol(STACK_TOP),
            _ => PerLane::symbol(self.block),
        }
    }

    fn constant(&self, id: ValueId, bank: Bank, offset: &Rc<PerLane>) -> PerLane {
        let key = FxBuildHasher.hash_one(bank) as u32;
        let is_high_word = |at: u32| {
            let mut parameters = self.flow.root().attributes.parameters.iter().flatten();
            bank == Bank::Parameters
                && parameters.any(|parameter| parameter.size == 8 && parameter.offset + 4 == at)
        };
        let word = |at: u32| match self.flow.fixed_constant(bank, at) {
            Some(word) => word,
            None if self.flow.is_pointer(id) => Scenario::pointer(key ^ at),
            None if is_high_word(at) => 0,
            None => self.scenario.parameter(at),
        };
        if offset.is_uniform() {
            return PerLane::symbol(word(offset.word(0)));
        }
        let is_fixed = self.flow.fixed_constant(bank, 0).is_some();
        PerLane::each(if is_fixed { offset.basis } else { Basis::Unproven }, |lane| {
            let word = word(offset.word(lane));
            if is_fixed && offset.bits(lane).is_exact() {
                KnownBits::exact(word)
            } else {
                KnownBits::guess(word)
            }
        })
    }

    fn read(&self, id: ValueId, event: EventId, index: u8) -> PerLane {
        let (memory, block) = (self.flow.memory(event), self.flow[event].point.block);
        let address = self.value_in(memory.address, block);
        let active = self.at(event).together();
        let first = address.word(active.first());
        let one_word = address.is_uniform()
            || address.basis <= Basis::Launch && active.iter().all(|lane| address.word(lane) == first);
        let content = |address: u32, varies: bool| {
            let address = address.wrapping_add(4 * u32::from(index));
            match self.flow.is_pointer(id) {
                true if varies => {
                    Scenario::pointer(self.scenario.data(address) ^ scramble(address & 0x7f00_0000))
                }
                true => Scenario::pointer(address),
                false => memory.width.extend(self.scenario.data(address)),
            }
        };
        match &memory.operation {
            Operation::Atomic { op, .. } if memory.writes() => self.contend(event, *op, index, one_word),
            _ if memory.space == Space::Local => {
                PerLane::each(Basis::Unproven, |lane| KnownBits::guess(content(lane as u32, true)))
            }
            _ if one_word => PerLane::symbol(content(first, false)),
            _ => PerLane::each(address.basis.max(Basis::Data), |lane| {
                KnownBits::guess(content(address.word(lane), true))
            }),
        }
    }

    /// What an atomic returns when the lanes apply it in turn. On one word they get different
    /// tickets, and only the first can win a comparison.
    fn contend(&self, event: EventId, op: AtomicOp, index: u8, one_word: bool) -> PerLane {
        let (memory, active) = (self.flow.memory(event), self.at(event).together());
        let address = self.address(event);
        let mut contents = FxHashMap::<u32, u64>::default();
        let mut results = [0; WARP_SIZE];
        for lane in active.iter() {
            let word = |id| self.value(id).word(lane);
            let content = contents.entry(address.word(lane)).or_insert_with(|| match &memory.operation {
                Operation::Atomic { compare, .. } if !compare.is_empty() => u64::from(word(compare[0])),
                // Warps draw their tickets one after another.
                _ if op == AtomicOp::Add => {
                    let earlier = (self.block * self.scenario.warps() + self.index) * active.count();
                    u64::from(earlier.wrapping_mul(memory.after(0, word) as u32))
                }
                _ => 0,
            });
            results[lane] = memory.result(*content, index, word);
            *content = memory.after(*content, word);
        }
        if active.count() == 1 {
            return PerLane::symbol(results[active.first()]);
        }
        let ranks = one_word
            && matches!(
                op,
                AtomicOp::Add
                    | AtomicOp::Increment
                    | AtomicOp::CompareSwap
                    | AtomicOp::Exchange
                    | AtomicOp::Or
            );
        let certain = |lane| ranks && active.has(lane) && active.first() != lane;
        PerLane::each(address.basis.max(Basis::Data), |lane| {
            if certain(lane) { KnownBits::exact(results[lane]) } else { KnownBits::guess(results[lane]) }
        })
    }

    fn phi(&self, id: ValueId, block: BlockId) -> PerLane {
        let cfg = &self.flow.cfg;
        let round = self.earlier.as_ref().filter(|(header, _)| *header == block);
        let source = round.map_or(self, |(_, earlier)| earlier);
        let ways = self.flow.values.ways(id).iter().filter(|way| (way.0 >= block) == round.is_some());
        let ways: Vec<_> = ways.map(|&(from, value)| (source.edge(from, block), value)).collect();
        let mut possible: Vec<_> = ways.iter().filter(|way| !way.0.possible().is_empty()).collect();
        if possible.is_empty() {
            possible.extend(ways.first());
        }
        let possible: Vec<_> =
            possible.iter().map(|(arrival, value)| (arrival, source.value_in(*value, block))).collect();
        let floor = if cfg.is_header(block) { Basis::Launch } else { Basis::Exact };
        let mut basis = possible.iter().map(|way| way.1.basis).fold(floor, Basis::max);
        let mut uniform = possible.iter().all(|way| way.1.is_uniform());
        if possible.len() > 1 {
            let latches = cfg.latches(block).filter(|_| round.is_some());
            let repeating = latches
                .flat_map(|latch| std::iter::once(latch).chain(cfg.controllers(latch).iter().copied()));
            let entering = cfg.forks_before(block).iter().copied().filter(|_| round.is_none());
            for fork in repeating.chain(entering) {
                let condition = source.value_in(self.flow.condition(fork), block);
                basis = basis.max(condition.basis);
                uniform &= condition.is_uniform();
            }
        }
        let bits = |lane: usize| {
            let likeliest = possible
                .iter()
                .min_by_key(|way| way.0.detours(lane))
                .map_or(KnownBits::UNKNOWN, |way| way.1.bits(lane));
            let open = possible.iter().filter(|way| way.0.can_bring(lane));
            open.fold(likeliest, |bits, way| bits.or_else(way.1.bits(lane)))
        };
        let present = possible.iter().find_map(|way| way.0.possible().iter().next()).unwrap_or(0);
        if uniform { PerLane::uniform(bits(present), basis) } else { PerLane::each(basis, bits) }
    }

    fn exchange(&self, exchange: Exchange, block: BlockId, operands: &[Rc<PerLane>]) -> PerLane {
        let active = self.arrival(block).together();
        let Some(value) = operands.first() else { return PerLane::symbol(0) };
        let verdict = |holds: bool| {
            PerLane::uniform(KnownBits { word: u32::from(holds), certain: EITHER }, Basis::Launch)
        };
        let ayes = value.holds() & active;
        match exchange {
            Exchange::Ballot => PerLane::symbol(ayes.0),
            Exchange::Vote(VoteMode::All) => verdict(ayes == active),
            Exchange::Vote(VoteMode::Equal) => verdict(ayes == active || ayes.is_empty()),
            Exchange::Vote(VoteMode::Any) | Exchange::BlockVote => verdict(!ayes.is_empty()),
            Exchange::Reduce(prim) => PerLane::symbol(
                active.iter().map(|lane| value.word(lane)).reduce(|a, b| prim.eval(&[a, b])).unwrap_or(0),
            ),
            Exchange::Match => {
                let basis = operands.iter().map(|operand| operand.basis).fold(Basis::Launch, Basis::max);
                let peers =
                    |lane| active.filter(|peer| operands.iter().all(|key| key.word(peer) == key.word(lane)));
                PerLane::each(basis, |lane| KnownBits::exact(peers(lane).0))
            }
            Exchange::Shuffle(_) if value.is_uniform() => PerLane::uniform(value.bits(0), value.basis),
            Exchange::Shuffle(mode) => {
                let (from, clamp) = (&operands[1], &operands[2]);
                let source = |lane: usize| {
                    mode.source(lane as u32, from.word(lane), clamp.word(lane))
                        .map_or(lane, |source| source as usize)
                };
                if mode == ShuffleMode::Index
                    && from.is_uniform()
                    && (0..WARP_SIZE).all(|lane| source(lane) == source(0))
                {
                    return PerLane::symbol(value.word(source(0)));
                }
                // A reduction leaves equal values in all lanes, which samples of floats need not show.
                let floor = if mode == ShuffleMode::Index { from.basis } else { Basis::Unproven };
                PerLane::each(value.basis.max(floor), |lane| {
                    if floor == Basis::Exact {
                        value.bits(source(lane))
                    } else {
                        KnownBits::guess(value.word(source(lane)))
                    }
                })
            }
        }
    }
}
