//! What the analysis suggests of the launches worth trying.

use std::collections::BTreeSet;

use super::guess::{Block, Cell, Guess, has_room_for_pointer, parameters};
use crate::analysis::{Flow, Sources, Suspicion, Value, ValueId};
use crate::ir::{Axis, Bank, Special};
use crate::sim::Source;

/// Larger numbers are no counts of threads.
const MAX_COUNT: u32 = 1 << 20;
const MAX_CONSTANTS: usize = 6;

pub struct Leads {
    /// Numbers that the kernel compares a thread's id with.
    pub by_thread: Vec<u32>,
    /// Those that it compares with a block's id, or with a word that threads wait on.
    pub by_block: Vec<u32>,
    /// Whether it looks at the thread's, and at the block's, `y` and `z`.
    pub thread_axes: [bool; 2],
    pub block_axes: [bool; 2],
    pub knows_grid: bool,
    pub knows_blocks: bool,
    /// Whether some suspect is a loop, so that blocks may depend on each other and on the schedule.
    pub has_spins: bool,
}

impl Leads {
    pub fn new(flow: &Flow, suspects: &[&Suspicion]) -> Leads {
        let (cfg, values) = (&flow.cfg, &flow.values);
        let has_spins = suspects.iter().any(|suspect| suspect.spin.is_some());
        let own = suspects.iter().flat_map(|suspect| suspect.conditions.iter().copied());
        // The write that ends a wait may be behind any branch.
        let forks = match has_spins {
            true => cfg.blocks().collect(),
            false => cfg.deciders(suspects.iter().map(|suspect| suspect.entries[0].block), |_| true),
        };
        let guards = flow.events.iter().filter(|_| has_spins).map(|event| event.guard);
        let conditions = own.chain(forks.into_iter().map(|fork| flow.condition(fork))).chain(guards);

        let (mut by_thread, mut by_block) = (Vec::new(), Vec::new());
        for id in values.closure(conditions, |_| true) {
            let Value::Apply(prim, sides) = &values[id] else { continue };
            let [a, b] = sides[..] else { continue };
            let gap = values.sum_of(a).minus(&values.sum_of(b));
            let constant = (gap.constant as i32).unsigned_abs();
            if !prim.is_comparison() || !(2..=MAX_COUNT).contains(&constant) {
                continue;
            }
            let is_counted = |id: ValueId| matches!(values[id], Value::Read(read, _) if has_spins && !flow.memory(read).is_plain());
            let is_polled = gap.terms.iter().any(|term| is_counted(term.0));
            for (list, source) in [(&mut by_thread, Sources::THREAD), (&mut by_block, Sources::BLOCK)] {
                if (is_polled || flow.depends_on(id, source))
                    && list.len() < MAX_CONSTANTS
                    && !list.contains(&constant)
                {
                    list.push(constant);
                }
            }
        }
        Leads {
            by_thread,
            by_block,
            thread_axes: [Axis::Y, Axis::Z].map(|axis| flow.uses_axis(axis)),
            block_axes: [Axis::Y, Axis::Z].map(|axis| flow.uses(|special| special == Special::BlockId(axis))),
            knows_grid: flow.uses(|special| matches!(special, Special::GridDim(_))),
            knows_blocks: flow.uses(|special| matches!(special, Special::GridDim(_) | Special::BlockId(_))),
            has_spins,
        }
    }
}

/// With a pointer in each parameter that addresses are counted from.
pub fn first_guess(flow: &Flow) -> Guess {
    let offset = |id| match flow.values[id] {
        Value::Bank(Bank::Parameters, offset) => {
            flow.values.as_constant(offset).filter(|offset| offset % 8 == 0)
        }
        _ => None,
    };
    let pointers: BTreeSet<_> =
        flow.values.ids().filter(|&id| flow.is_pointer(id)).filter_map(offset).collect();
    let places = parameters(&flow.root().attributes);
    Guess::first(&flow.root().attributes).with(|guess| {
        let parameters: &mut Block = guess.roots.entry(Source::Parameters).or_default();
        for offset in pointers.into_iter().map(u64::from) {
            if parameters.cells.get(&offset) == Some(&Cell::Number) && has_room_for_pointer(&places, offset) {
                parameters.point(offset);
            }
        }
    })
}
