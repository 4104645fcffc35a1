//! Proves that all the threads which a barrier or a warp sync waits for come to it, or exit.
//!
//! They do if they agree at every branch that decides whether it runs. A branch need not count if all
//! who go on to another sync go to the same one. If that holds for every sync, all threads pass their
//! syncs in one order, so the first at which any waits is always complete.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use crate::analysis::uniformity::{Blocks, Hypothesis, Level, Node, Uniformity, hypotheses};
use crate::analysis::values::known_bits::KnownBits;
use crate::analysis::values::paths::Facts;
use crate::analysis::{Action, Assumption, Declared, EventId, Exchange, Flow, Sources, Value, ValueId};
use crate::cfg::{BlockId, End};
use crate::ir::{Lanes, Prim, Reconvergence, Special, WARP_SIZE};

/// Sets of preconditions for which the proof is tried anew.
const MAX_PRECONDITION_SETS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attendance {
    /// No branch can send threads to different syncs.
    Unconditional,
    Uniform,
    /// The branches split the warp, but not the lanes of one mask.
    UniformInMask,
}

#[derive(Default)]
pub struct Meetings {
    pub proved: BTreeMap<EventId, Attendance>,
    /// Each other sync, with the conditions on which its threads may differ.
    pub open: BTreeMap<EventId, Vec<ValueId>>,
    pub assumptions: BTreeSet<Assumption>,
}

/// The syncs that threads can come to next.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Next {
    Nothing,
    Only(EventId),
    Several,
}

impl Next {
    fn or(self, other: Next) -> Next {
        match (self, other) {
            (Next::Nothing, one) | (one, Next::Nothing) => one,
            _ if self == other => self,
            _ => Next::Several,
        }
    }
}

/// A value, its word, and the bits of that which are certain.
type Precondition = (ValueId, u32, u32);

/// What has to be shown of one sync.
struct Claim {
    sync: EventId,
    /// Threads must agree on these.
    choices: Vec<Node>,
    among: Level,
    mask: Option<Node>,
    /// The mask is computed from thread ids, which in some blocks are not the lanes' numbers.
    has_own_mask: bool,
}

impl Flow<'_> {
    /// The barriers that wait, and the warp syncs.
    pub fn syncs(&self) -> impl Iterator<Item = EventId> {
        self.events().filter(|(_, event)| event.action.is_sync()).map(|(id, _)| id)
    }

    /// The barrier that `sync` is part of, if it is the warp sync that the compiler puts before one.
    pub fn preluded(&self, sync: EventId) -> Option<EventId> {
        let (event, &Action::WarpSync { mask, anywhere }) = (&self[sync], &self[sync].action) else {
            return None;
        };
        let later = (sync.0 + 1..self.events.len() as u32).map(EventId);
        let next = later
            .take_while(|&id| self[id].point.block == event.point.block)
            .find(|&id| self[id].action.is_sync())?;
        let belongs = match anywhere {
            true => self[next].point.instruction <= event.point.instruction + 2,
            false => self.values.as_constant(mask) == Some(Lanes::ALL.0),
        };
        (belongs && matches!(self[next].action, Action::Barrier(_))).then_some(next)
    }

    pub fn meetings(&self, declared: &Declared) -> Meetings {
        let mut meetings = Meetings::default();
        let mut claims = self.claims();
        let settled = claims.extract_if(.., |claim| claim.choices.is_empty() && !claim.has_own_mask);
        meetings.proved.extend(settled.map(|claim| (claim.sync, Attendance::Unconditional)));

        let hypotheses = hypotheses(self, declared);
        let mut doubts = BTreeMap::new();
        for hypothesis in &hypotheses {
            self.prove(&mut claims, hypothesis, &FxHashMap::default(), &mut meetings, &mut doubts);
        }
        let mut by_precondition = BTreeMap::<_, Vec<Claim>>::new();
        for (known, claim) in self.shared_preconditions(&claims).into_iter().zip(claims) {
            by_precondition.entry(known).or_default().push(claim);
        }
        let guarded = by_precondition.into_iter().filter(|(known, _)| !known.is_empty());
        for (known, mut claims) in guarded.take(MAX_PRECONDITION_SETS) {
            let known =
                known.into_iter().map(|(id, word, certain)| (id, KnownBits { word, certain })).collect();
            hypotheses.iter().for_each(|it| self.prove(&mut claims, it, &known, &mut meetings, &mut doubts));
        }
        let open = self.syncs().filter(|sync| !meetings.proved.contains_key(sync));
        meetings.open = open.map(|sync| (sync, doubts.remove(&sync).unwrap_or_default())).collect();
        meetings
    }

    /// Takes out the claims that hold under `hypothesis`, and notes what fails of the others.
    fn prove(
        &self,
        claims: &mut Vec<Claim>,
        hypothesis: &Hypothesis,
        known: &FxHashMap<ValueId, KnownBits>,
        meetings: &mut Meetings,
        doubts: &mut BTreeMap<EventId, Vec<ValueId>>,
    ) {
        let roots = |claim: &Claim| claim.choices.clone().into_iter().chain(claim.mask);
        let mut uniformity = Uniformity::new(self, claims.iter().flat_map(roots));
        let mut holding: BTreeMap<_, _> =
            claims.iter().map(|claim| (claim.sync, Attendance::Uniform)).collect();
        for &blocks in &hypothesis.blocks {
            if holding.is_empty()
                || !uniformity.solve(blocks, hypothesis.assumptions.contains(&Assumption::IdsFit), known)
            {
                return;
            }
            for claim in claims.iter() {
                let splitting =
                    claim.choices.iter().copied().filter(|&choice| uniformity.level(choice) < claim.among);
                let splitting: Vec<_> = splitting.collect();
                if splitting.is_empty() && !claim.has_own_mask || !holding.contains_key(&claim.sync) {
                } else if self.mask_agrees(claim, &splitting, &uniformity, blocks.threads() as usize) {
                    holding
                        .extend((!splitting.is_empty()).then_some((claim.sync, Attendance::UniformInMask)));
                } else {
                    holding.remove(&claim.sync);
                    doubts.insert(claim.sync, splitting.into_iter().filter_map(Node::value).collect());
                }
            }
        }

        let proved: Vec<_> = claims.extract_if(.., |claim| holding.contains_key(&claim.sync)).collect();
        let mut sources = uniformity.sources(proved.iter().flat_map(roots));
        let is_plain = |id| matches!(self.values[id], Value::Read(read, _) if !self.memory(read).is_atomic());
        meetings.assumptions.extend(sources.any(is_plain).then_some(Assumption::RaceFree));
        if !proved.is_empty() {
            meetings.assumptions.extend(&hypothesis.assumptions);
            meetings.assumptions.extend((!known.is_empty()).then_some(Assumption::Preconditions));
        }
        meetings.proved.append(&mut holding);
    }

    fn claims(&self) -> Vec<Claim> {
        let ids = self.events.iter().filter_map(|event| match event.action {
            Action::Barrier(barrier) => Some(self.values.as_constant(barrier.id)),
            _ => None,
        });
        // Warps meet at any instruction of one barrier, so they need agree only if there are several.
        let ids: BTreeSet<_> = ids.collect();
        let for_barriers = if ids.len() > 1 || ids.contains(&None) { Level::BLOCK } else { Level::WARP };
        let (next, insists) = (self.next_syncs(), self.insisting());
        let parts = |fork: BlockId| {
            let sides = self.cfg[fork].end.successors().map(|side| self.next_over(fork, side, &next));
            let sides: Vec<_> = sides.filter(|&side| side != Next::Nothing).collect();
            insists[fork.index()]
                && sides.len() > 1
                && sides.into_iter().reduce(Next::or) == Some(Next::Several)
        };

        let mut by_place = FxHashMap::<_, Vec<BlockId>>::default();
        let claim = |sync: EventId| {
            let (event, block) = (&self[sync], self[sync].point.block);
            let (among, mask, id) = match event.action {
                Action::Barrier(barrier) => (for_barriers, None, Some(barrier.id)),
                Action::WarpSync { mask, .. } => (Level::WARP, Some(mask), None),
                _ => unreachable!("only these are syncs"),
            };
            let vote = mask.and_then(|mask| self.vote_behind(mask, sync));
            let forks = by_place.entry((block, vote.map(|vote| vote.0))).or_insert_with(|| {
                // A voted mask names only lanes that came to the vote, so the way there does not count.
                let is_after = |fork: BlockId, vote: BlockId| {
                    let repeats_alone =
                        |it| self.cfg.loop_contains(it, block) && !self.cfg.loop_contains(it, vote);
                    self.cfg.dominates(vote, fork)
                        && (fork < block || self.cfg.loops_around(fork).any(repeats_alone))
                };
                let forks = self.cfg.deciders([block], |fork| vote.is_none_or(|vote| is_after(fork, vote.0)));
                self.budget.spend(forks.len());
                forks.into_iter().filter(|&fork| self.is_live(fork) && parts(fork)).collect()
            });
            let guard = Some(event.guard).filter(|_| insists[block.index()]).into_iter().chain(id);
            let own =
                guard.filter(|&id| self.values.as_constant(id).is_none()).map(|id| self.use_of(id, block));
            let voted = vote.and_then(|vote| vote.1).map(|voted| self.values.without_negation(voted).0);
            let is_voted =
                |choice: &Node| choice.value().map(|id| self.values.without_negation(id).0) == voted;
            let choices = forks.iter().map(|&fork| self.branch(fork)).chain(own).filter(|it| !is_voted(it));
            let has_own_mask = mask.is_some_and(|mask| self.follows_from_thread_id(mask));
            Claim {
                sync,
                choices: choices.collect(),
                among,
                mask: mask.map(|mask| self.use_of(mask, block)),
                has_own_mask,
            }
        };
        self.syncs().take_while(|_| !self.budget.is_spent()).map(claim).collect()
    }

    /// Whether `mask` is computed from the thread's id and constants alone.
    fn follows_from_thread_id(&self, mask: ValueId) -> bool {
        let is_pure = |id| {
            matches!(
                self.values[id],
                Value::Apply(..)
                    | Value::Sum(_)
                    | Value::Const(_)
                    | Value::Special(Special::ThreadId(_) | Special::LaneId)
            )
        };
        self.values.as_constant(mask).is_none()
            && self.values.closure([mask], is_pure).into_iter().all(is_pure)
    }

    /// If `mask` is the outcome of a vote: where that was taken, and what those in the mask voted for
    /// if that holds at `sync`.
    fn vote_behind(&self, mask: ValueId, sync: EventId) -> Option<(BlockId, Option<ValueId>)> {
        match &self.values[self.values.under(self[sync].guard, mask)] {
            _ if self.outlives_loop(mask, self[sync].point.block) => None,
            Value::Apply(Prim::And, parts) => parts.iter().find_map(|&part| self.vote_behind(part, sync)),
            Value::Exchange(point, Exchange::Match, _) => Some((point.block, None)),
            Value::Exchange(point, Exchange::Ballot, voters) => {
                let holds = self.facts_at(sync).truth(&self.values, voters[0]) == Some(true);
                Some((point.block, holds.then_some(voters[0])))
            }
            _ => None,
        }
    }

    /// Whether each thread that comes to the sync is in its own mask, and agrees with the others in it.
    fn mask_agrees(&self, claim: &Claim, choices: &[Node], uniformity: &Uniformity, threads: usize) -> bool {
        let Some(mask) = claim.mask.and_then(|mask| uniformity.spread(mask)) else { return false };
        if mask.as_constant() == Some(Lanes::ALL.0) {
            return choices.is_empty();
        }
        if mask.in_thread(0).is_none() {
            return false;
        }
        let facts = self.facts_at(claim.sync);
        let required = facts
            .predicates(&self.values)
            .filter_map(|(id, holds)| Some((uniformity.spread(Node::Value(id))?.table.as_ref()?, holds)));
        let required: Vec<_> = required.collect();
        let choices: Option<Vec<_>> = choices
            .iter()
            .map(|&it| Some((uniformity.level(it), uniformity.spread(it)?.table.as_ref())))
            .collect();
        let Some(choices) = choices.filter(|choices| self.budget.spend(choices.len() * threads / 8)) else {
            return false;
        };
        let mut coming = (0..threads)
            .filter(|&thread| required.iter().all(|(table, holds)| (table[thread] != 0) == *holds));
        coming.all(|thread| {
            let (lane, named) = (thread % WARP_SIZE, Lanes(mask.in_thread(thread).unwrap_or(0)));
            let span = Level::spanning(named.iter().fold(0, |bits, peer| bits | (peer ^ lane) as u32));
            let peers = named.iter().map(|peer| thread - lane + peer).filter(|&peer| peer < threads);
            let agree = |table: &[u32]| peers.clone().all(|peer| table[peer] == table[thread]);
            named.has(lane)
                && mask.table.as_deref().is_none_or(agree)
                && choices
                    .iter()
                    .all(|&(level, table)| level >= span || table.is_some_and(|table| agree(table)))
        })
    }

    /// By block, from its start.
    fn next_syncs(&self) -> Vec<Next> {
        let mut next = vec![Next::Nothing; self.cfg.block_count()];
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for block in self.cfg.blocks().rev().filter(|&block| self.is_live(block)) {
                let found = match self.events_in(block).find(|(_, event)| event.action.is_sync()) {
                    Some((id, event)) if event.guard == ValueId::TRUE => Next::Only(id),
                    Some(_) => Next::Several,
                    None => (self.cfg[block].end.successors())
                        .fold(Next::Nothing, |all, side| all.or(self.next_over(block, side, &next))),
                };
                has_changed |= std::mem::replace(&mut next[block.index()], found) != found;
            }
        }
        next
    }

    /// Threads that go round a loop come to its syncs in another pass, which is as bad as another sync.
    fn next_over(&self, from: BlockId, to: BlockId, next: &[Next]) -> Next {
        match next[to.index()] {
            Next::Only(sync) if to <= from && self.cfg.loop_contains(to, self[sync].point.block) => {
                Next::Several
            }
            other => other,
        }
    }

    /// By block: whether a sync lies ahead that lanes must meet at. Full-mask collectives meet anywhere.
    fn insisting(&self) -> Vec<bool> {
        let is_machine_code = !matches!(self.root().reconvergence, Reconvergence::PostDominator { .. });
        let is_loose = |sync: &EventId| matches!(self[*sync].action, Action::WarpSync { mask, anywhere: true } if is_machine_code && self.values.as_constant(mask) == Some(Lanes::ALL.0));
        self.cfg.reaching(self.syncs().filter(|sync| !is_loose(sync)).map(|sync| self[sync].point.block))
    }

    /// For each claim, those of its preconditions that hold for the whole block if they do for one thread.
    fn shared_preconditions(&self, claims: &[Claim]) -> Vec<Vec<Precondition>> {
        let mut all: Vec<_> = claims.iter().map(|claim| self.preconditions(claim.sync)).collect();
        let mut uniformity = Uniformity::new(self, all.iter().flatten().map(|it| Node::Value(it.0)));
        let is_solved = uniformity.solve(Blocks::Any, false, &FxHashMap::default());
        for known in &mut all {
            known.retain(|it| is_solved && uniformity.level(Node::Value(it.0)) == Level::BLOCK);
        }
        all
    }

    /// The bits of the launch's own values that are certain at `sync`, since threads otherwise trap or leave.
    fn preconditions(&self, sync: EventId) -> Vec<Precondition> {
        let (cfg, values) = (&self.cfg, &self.values);
        let mut facts = Facts::default();
        for block in cfg.dominators(self[sync].point.block) {
            if let [fork] = cfg[block].predecessors[..]
                && let End::Fork { taken, .. } = cfg[fork].end
                && self.budget.spend(1)
            {
                facts.assume(values, self.condition(fork), taken == block);
            }
        }
        let is_fixed = |id| cfg.loop_of(values.home(id)).is_none() && !self.depends_on(id, Sources::THREAD);
        let words = facts.words().filter(|&(id, _)| is_fixed(id) && !values.is_boolean(id));
        let bits = words.map(|(id, word)| match &values[id] {
            Value::Apply(Prim::And, parts) if let Some(mask) = values.as_constant(parts[1]) => {
                (parts[0], word, mask)
            }
            Value::Apply(Prim::Rem(_), parts) if let (Some(by), 0) = (values.as_constant(parts[1]), word) => {
                (parts[0], 0, !u32::MAX.unbounded_shl(by.trailing_zeros()))
            }
            _ => (id, word, u32::MAX),
        });
        bits.collect()
    }
}
