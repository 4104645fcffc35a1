//! Finds the loops that only another thread can end, and what a successful pass does.

use std::collections::BTreeMap;
use std::rc::Rc;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::isolation::{self, Pass, Run, Thread, Touch};
use super::slice::Slice;
use super::termination::Termination;
use crate::analysis::values::paths::Facts;
use crate::analysis::{Action, EventId, Flow, Samples, Value, ValueId};
use crate::cfg::{BlockId, Point};
use crate::ir::Reconvergence;

/// Contents tried for each word, and threads tried for each loop.
const MAX_CONTENTS: usize = 24;
const MAX_THREADS: usize = 8;
/// A loop that more values decide about does other work than waiting, and is left to the search.
const MAX_VALUES: usize = 400;
/// What running one loop may take from the budget, before and after a wait was found in it.
const EFFORT: usize = 40_000;
const SECOND_THOUGHTS: usize = 12_000;
/// Words that are varied one at a time.
const MAX_WORDS: usize = 6;
/// Contents tried that lead to one and the same spin, until a way out of it is found.
const MAX_TRIES: usize = 4;

#[derive(Debug)]
pub struct Wait {
    /// The read of the word that keeps the thread in the loop.
    pub poll: EventId,
    /// The blocks of a failed pass, in order; branches that decide nothing are stepped over.
    pub cycle: Vec<BlockId>,
    /// Where a failed pass gives way to other lanes, if it does.
    pub yields: Option<Point>,
    /// The write with which a successful pass takes the word, which makes the wait a lock.
    pub acquire: Option<EventId>,
    /// A content of the word that lets the thread through.
    pub open: u64,
    /// What holds just after the acquire or the poll of a successful pass.
    pub success: Facts,
    pub slice: Rc<Slice>,
    /// What the reads find in a run that fails.
    failing: Contents,
}

/// What each read finds at an address that was not touched before; unlisted reads find 0.
type Contents = BTreeMap<EventId, u64>;

impl Wait {
    /// The jump back to try again.
    pub fn spin(&self, flow: &Flow) -> Point {
        flow.cfg.last(*self.cycle.last().unwrap_or(&self.slice.header))
    }

    /// The events of a failed pass, including those behind branches that decide nothing.
    pub fn events(&self, flow: &Flow) -> Vec<EventId> {
        let mut blocks: IndexSet<_, FxBuildHasher> = self.cycle.iter().copied().collect();
        for (position, &block) in
            self.cycle.iter().enumerate().filter(|(_, block)| !self.slice.forks.contains(block))
        {
            let end = self.cycle[(position + 1) % self.cycle.len()];
            let mut pending = vec![block];
            while let Some(from) = pending.pop() {
                for next in flow.cfg[from].end.successors() {
                    if next != end && flow.cfg.loop_contains(self.slice.header, next) && blocks.insert(next) {
                        pending.push(next);
                    }
                }
            }
        }
        blocks.into_iter().flat_map(|block| flow.events_in(block)).map(|(id, _)| id).collect()
    }

    /// Whether `thread` gets stuck here if the polled word starts as `content`, and stays so if
    /// another thread then writes `later` to it.
    pub fn holds_up(&self, flow: &Flow, thread: &Thread, content: u64, later: Option<u64>) -> bool {
        let place = flow.memory(self.poll).place;
        let initial = |event, _| {
            if flow.memory(event).place == place {
                content
            } else {
                self.failing.get(&event).copied().unwrap_or(0)
            }
        };
        let run = isolation::run_with_help(
            flow,
            &self.slice,
            thread,
            initial,
            later.map(|later| (self.poll, later)),
        );
        let cycle: Vec<_> =
            run.cycle().iter().flat_map(|pass| &pass.touches).map(|touch| touch.event).collect();
        // Getting on to other work is progress, even if it leads back here.
        cycle.contains(&self.poll)
            && (later.is_none() || run.touches().all(|touch| cycle.contains(&touch.event)))
    }

    pub fn contents_to_try(&self, flow: &Flow, thread: &Thread) -> Vec<u64> {
        contents_to_try(flow, &self.slice, thread)
    }
}

pub fn find(flow: &Flow, samples: &Samples, loops: &[(BlockId, Termination)]) -> Vec<Wait> {
    let mut waits = BTreeMap::<EventId, Wait>::new();
    // Inner loops first: a wait belongs to the smallest loop that shows it.
    for (header, termination) in loops {
        let Termination::Polls(slice) = termination else { continue };
        // With a counter no state comes twice, so running it alone shows nothing.
        if slice.values.len() > MAX_VALUES
            || slice.carried(flow, *header).any(|phi| flow.step(phi, *header).is_some())
        {
            continue;
        }
        // The loop around a wait adds nothing to it, unless it also tries to take the word.
        let is_new = |poll: &EventId| !waits.contains_key(poll) || flow.memory(*poll).writes();
        if !slice.polls.iter().any(is_new) {
            continue;
        }
        let (threads, start) = (threads(flow, samples, slice), flow.budget.left());
        let mut effort = EFFORT;
        'threads: for thread in threads {
            let contents = contents_to_try(flow, slice, &thread);
            let mut tries = FxHashMap::<Vec<BlockId>, usize>::default();
            for failing in memories(flow, slice, &contents) {
                if start - flow.budget.left() > effort {
                    break 'threads;
                }
                let run = isolation::run(flow, slice, &thread, |event, _| {
                    failing.get(&event).copied().unwrap_or(0)
                });
                let cycle: Vec<_> = run.cycle().iter().flat_map(|pass| pass.blocks.iter().copied()).collect();
                let tries = tries.entry(cycle.clone()).or_default();
                *tries += 1;
                if cycle.is_empty() || *tries > MAX_TRIES {
                    continue;
                }
                let found = Trial { flow, slice, thread: &thread, failing: &failing, run: &run }
                    .waits(&cycle, &contents);
                if !found.is_empty() {
                    (*tries, effort) = (MAX_TRIES, SECOND_THOUGHTS);
                }
                for wait in found {
                    let rank =
                        |wait: &Wait| (wait.acquire.is_some(), wait.yields.is_none(), wait.slice.header);
                    if waits.get(&wait.poll).is_none_or(|known| rank(known) < rank(&wait)) {
                        waits.insert(wait.poll, wait);
                    }
                }
            }
        }
    }
    waits.into_values().collect()
}

/// A few threads that reach the loop, different in what it depends on.
fn threads(flow: &Flow, samples: &Samples, slice: &Slice) -> Vec<Thread> {
    let mut threads: Vec<Thread> = Vec::new();
    for &scenario in &samples.scenarios {
        let warps = samples.launch(scenario).flat_map(|warp| warp.passes(slice.header));
        let arriving = warps
            .map(|warp| (warp.arrival(slice.header).together(), warp))
            .filter(|(lanes, _)| !lanes.is_empty());
        for (lanes, warp) in arriving.take(if scenario.ordinary { 2 } else { 1 }) {
            for lane in lanes.iter().take(2).chain(lanes.iter().last()) {
                let thread = Thread::new(flow, slice, &warp, lane);
                if threads.iter().all(|known| known.words != thread.words) {
                    threads.push(thread);
                }
            }
        }
        if threads.len() >= MAX_THREADS {
            break;
        }
    }
    // A mode that no sample picks may be the one that waits.
    let modes = slice
        .inputs
        .iter()
        .filter(|&&id| flow.values.is_boolean(id) && flow.values.as_constant(id).is_none());
    let modes: Vec<_> =
        modes.filter(|&&id| !flow.depends_on(id, crate::analysis::Sources::THREAD)).take(MAX_WORDS).collect();
    for mode in modes {
        let mut flipped = threads.first().cloned();
        flipped.iter_mut().for_each(|thread| _ = thread.words.entry(*mode).and_modify(|word| *word ^= 1));
        threads.extend(flipped);
    }
    threads
}

/// The numbers that the loop could be comparing a word with, and their neighbours.
fn contents_to_try(flow: &Flow, slice: &Slice, thread: &Thread) -> Vec<u64> {
    let is_address = |id: ValueId| slice.events.iter().any(|&event| flow.memory(event).address == id);
    let mentioned: Vec<_> =
        thread.words.iter().filter(|(id, _)| !is_address(**id)).map(|(_, &word)| word).collect();
    let mut computed: Vec<_> = slice.values.iter().collect();
    computed.sort();
    let offsets = computed.into_iter().map(|&id| flow.values.sum_of(id).constant.wrapping_neg());
    let neighbours = mentioned.iter().flat_map(|word| [word.wrapping_add(1), word.wrapping_sub(1)]);
    let is_wide = slice.reads.iter().any(|&read| flow.memory(read).width.bytes() >= 8);
    let mut contents = Vec::new();
    for word in [0, 1, u32::MAX]
        .into_iter()
        .chain(mentioned.iter().copied())
        .chain(offsets)
        .chain(neighbours)
        .map(u64::from)
    {
        for content in [word, word << 32 | word, word << 32].into_iter().take(if is_wide { 3 } else { 1 }) {
            if !contents.contains(&content) && contents.len() < MAX_CONTENTS {
                contents.push(content);
            }
        }
    }
    contents
}

/// Every word with the same content, and then one word at a time with another.
fn memories(flow: &Flow, slice: &Slice, contents: &[u64]) -> Vec<Contents> {
    let place = |event: EventId| flow.memory(event).place;
    let memory = |content: &dyn Fn(ValueId) -> u64| {
        slice.events.iter().map(|&event| (event, content(place(event)))).collect()
    };
    let mut memories: Vec<Contents> = contents.iter().map(|&all| memory(&|_| all)).collect();
    let mut places: Vec<_> = slice.polls.iter().map(|&poll| place(poll)).collect();
    places.sort();
    places.dedup();
    for &odd in places.iter().take(if slice.reads.iter().any(|&read| place(read) != places[0]) {
        MAX_WORDS
    } else {
        0
    }) {
        for &most in contents.iter().take(2) {
            memories
                .extend(contents.iter().map(|&one| memory(&|place| if place == odd { one } else { most })));
        }
    }
    memories
}

/// A run that spins.
struct Trial<'a> {
    flow: &'a Flow<'a>,
    slice: &'a Rc<Slice>,
    thread: &'a Thread,
    failing: &'a Contents,
    run: &'a Run,
}

impl Trial<'_> {
    /// One wait for each polled word that would let the thread out if it held something else.
    fn waits(&self, cycle: &[BlockId], contents: &[u64]) -> Vec<Wait> {
        let touches = self.run.cycle().iter().flat_map(|pass| &pass.touches);
        let polls: BTreeMap<u32, EventId> = touches
            .filter(|touch| self.slice.polls.contains(&touch.event))
            .map(|touch| (touch.address, touch.event))
            .collect();
        let mut waits: Vec<_> = polls
            .iter()
            .take(MAX_WORDS)
            .filter_map(|(&address, &poll)| self.wait(cycle, contents, address, poll))
            .collect();
        // A loop that takes a lock to look at a word is waiting for that word, not for the lock.
        waits.retain(|wait| polls.len() == 1 || !self.passes_anyway(wait));
        waits
    }

    /// Whether the failed pass itself takes the word and gives it back.
    fn passes_anyway(&self, wait: &Wait) -> bool {
        let mut touches = self.run.cycle().iter().flat_map(|pass| &pass.touches);
        touches.any(|touch| touch.event == wait.poll && touch.before != touch.after && wait.acquire.is_none())
    }

    fn wait(&self, cycle: &[BlockId], contents: &[u64], address: u32, poll: EventId) -> Option<Wait> {
        let flow = self.flow;
        let attempts = contents.iter().map(|&content| {
            let initial = |event, at| {
                if at == address { content } else { self.failing.get(&event).copied().unwrap_or(0) }
            };
            (content, isolation::run(flow, self.slice, self.thread, initial))
        });
        // Getting as far as the next wait of the same loop is getting through.
        let gets_through =
            |run: &Run| run.cycle().iter().flat_map(|pass| &pass.touches).all(|touch| touch.event != poll);
        // So is taking the word and coming round for it again, by another way than the spin's.
        let retakes = |run: &Run| {
            let takes =
                |pass: &&Pass| pass.touches.iter().any(|it| it.event == poll && it.before != it.after);
            run.passes
                .iter()
                .find(takes)
                .is_some_and(|pass| pass.blocks.iter().any(|block| !cycle.contains(block)))
        };
        let (through, stuck): (Vec<_>, Vec<_>) = attempts.partition(|(_, run)| gets_through(run));
        let passing: Vec<_> = through
            .into_iter()
            .chain(stuck.into_iter().filter(|(_, run)| retakes(run)))
            .filter(|(_, run)| run.touches().any(|touch| touch.event == poll))
            .collect();
        let taking = passing.iter().find_map(|attempt| Some((attempt, self.acquire(&attempt.1, address)?)));
        let (open, run) = taking.map(|(attempt, _)| attempt).or(passing.first())?;
        let acquire = taking.map(|(_, acquire)| acquire);
        let key = acquire.unwrap_or(poll);
        let is_key = |touch: &Touch| touch.event == key && (acquire.is_none() || touch.before != touch.after);
        let pass = run.passes.iter().find(|pass| pass.touches.iter().any(is_key))?;
        let mut wait = Wait {
            poll,
            cycle: cycle.to_vec(),
            yields: None,
            acquire,
            open: *open,
            success: self.success(pass, key, address),
            slice: self.slice.clone(),
            failing: self.failing.clone(),
        };
        wait.yields = self.yield_point(&wait);
        Some(wait)
    }

    /// The atomic that changes the word, if the thread then looks at whether it won.
    fn acquire(&self, run: &Run, address: u32) -> Option<EventId> {
        let mut touches = run
            .touches()
            .filter(|touch| touch.address == address)
            .skip_while(|touch| touch.before == touch.after);
        let first = touches.next().filter(|touch| self.flow.memory(touch.event).is_atomic())?;
        let decides = |touch: &Touch| self.slice.reads.contains(&touch.event);
        (decides(first) || touches.next().is_some_and(decides)).then_some(first.event)
    }

    /// What `pass` computed from the word. What it computed from other memory could have been otherwise.
    fn success(&self, pass: &Pass, key: EventId, address: u32) -> Facts {
        let (flow, values) = (self.flow, &self.flow.values);
        let is_phi = |id| matches!(values[id], Value::Phi(..));
        let is_later_phi = |id| is_phi(id) && values.home(id) > flow[key].point.block;
        let reads_word =
            |read| pass.touches.iter().any(|touch| touch.event == read && touch.address == address);
        // The thread may tell its block what it found, and read that back with the others.
        let is_told = |read| {
            let mut touches = pass.touches.iter().skip_while(|touch| touch.event != key);
            let told: Vec<_> = touches
                .clone()
                .filter(|touch| touch.event != key && flow.memory(touch.event).writes())
                .collect();
            touches.any(|touch| {
                touch.event == read && told.iter().any(|it| it.address == touch.address && it.event < read)
            })
        };
        let mut facts = flow.facts_at(key);
        for &(id, word) in &pass.words {
            let is_own = |part| !self.slice.is_input(flow, part);
            let parts = values.closure([id], |part| is_own(part) && (!is_phi(part) || is_later_phi(part)));
            let is_foreign = |&part: &ValueId| matches!(values[part], Value::Read(read, _) if is_own(part) && !reads_word(read) && !is_told(read));
            if !is_later_phi(id) && !parts.iter().any(is_foreign) {
                facts.bind(id, word);
            }
        }
        facts
    }

    fn yield_point(&self, wait: &Wait) -> Option<Point> {
        let flow = self.flow;
        if flow.root().reconvergence == (Reconvergence::PostDominator { yields: true }) {
            return Some(wait.spin(flow));
        }
        let mut failed = Facts::default();
        self.run.cycle().iter().flat_map(|pass| &pass.words).for_each(|&(id, word)| failed.bind(id, word));
        let gives_way = |&id: &EventId| {
            matches!(flow[id].action, Action::Yield)
                && failed.truth(&flow.values, flow[id].guard) != Some(false)
        };
        let can_yield = flow.events_in_loop(wait.slice.header).any(|(id, _)| gives_way(&id));
        can_yield.then(|| wait.events(flow))?.into_iter().find(gives_way).map(|id| flow[id].point)
    }
}
