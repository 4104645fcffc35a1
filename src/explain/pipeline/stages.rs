//! Pairs barriers into the stages of a ring: one says that the stage is full, the other that it is empty.
//!
//! No binary says which is which, and no verdict rests on this: it only decides how a run is drawn.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::labels::Labels;
use super::roles::{Cast, block_of, is_signal};
use crate::explain::Look;
use crate::sim::{Act, Barrier, Run, SyncEvent};

pub struct Stage {
    pub full: Barrier,
    pub empty: Barrier,
    /// Among the stages of its block.
    pub number: usize,
    /// When it was last signalled as full. A producer that waits for it after that only drains the ring.
    last_filled: u64,
}

impl Stage {
    /// What `event` makes of the stage, which was `before`.
    pub fn after(&self, event: &SyncEvent, before: Look) -> Look {
        let (is_full, is_empty) = (event.barrier == Some(self.full), event.barrier == Some(self.empty));
        match (&event.act, before) {
            (Act::Complete, _) if is_full => Look::Full,
            (Act::Complete, Look::Full | Look::Draining) if is_empty => Look::Empty,
            (Act::Pass { .. }, Look::Full) if is_full => Look::Draining,
            (act, Look::Empty) if is_full && is_signal(act) => Look::Filling,
            (Act::Pass { .. }, Look::Empty)
                if is_empty && !self.is_named() && event.time < self.last_filled =>
            {
                Look::Filling
            }
            _ => before,
        }
    }

    /// A warp that waits at a named barrier also arrives there, and passes it with the other side.
    fn is_named(&self) -> bool {
        matches!(self.empty, Barrier::Named { .. })
    }
}

pub fn find(run: &Run, cast: &Cast, labels: &Labels) -> Vec<Stage> {
    // A role that has waited for one barrier of a stage signals the other next.
    let (mut passed, mut sequences) = (BTreeMap::new(), BTreeMap::<_, u32>::new());
    for event in &cast.events {
        let Some(barrier) =
            event.barrier.filter(|it| matches!(it, Barrier::Memory(_) | Barrier::Named { .. }))
        else {
            continue;
        };
        if matches!(event.act, Act::Pass { .. }) {
            passed.insert(event.warp(), barrier);
        } else if is_signal(&event.act)
            && let Some(waited) = passed.remove(&event.warp())
            && waited != barrier
            && block_of(waited) == block_of(barrier)
        {
            *sequences.entry((waited, barrier)).or_default() += 1;
        }
    }
    let barriers: BTreeSet<_> =
        sequences.keys().flat_map(|&(waited, signalled)| [waited, signalled]).collect();
    let signs: BTreeMap<_, _> =
        barriers.into_iter().map(|it| (it, signs_of_full(run, cast, it, &labels.of(it)))).collect();
    // A consumer may release a stage one trip late, so a producer's order counts first.
    let mut pairs: Vec<_> = sequences.into_iter().collect();
    pairs.sort_by_key(|((waited, signalled), count)| Reverse((signs[signalled] > signs[waited], *count)));
    let (mut taken, mut stages) = (BTreeSet::new(), BTreeMap::new());
    for ((a, b), _) in pairs {
        if !taken.contains(&a) && !taken.contains(&b) {
            taken.extend([a, b]);
            let (full, empty) = if signs[&a] > signs[&b] { (a, b) } else { (b, a) };
            stages.insert(full, empty);
        }
    }
    let mut counts = BTreeMap::new();
    let stage = |(full, empty)| Stage {
        full,
        empty,
        last_filled: (cast.events.iter().rfind(|it| it.barrier == Some(full) && is_signal(&it.act)))
            .map_or(0, |it| it.time),
        number: *counts.entry(block_of(full)).and_modify(|count| *count += 1).or_insert(0),
    };
    stages.into_iter().map(stage).collect()
}

/// What speaks for `barrier` being the one that a producer signals, strongest first.
fn signs_of_full(run: &Run, cast: &Cast, barrier: Barrier, name: &str) -> ([bool; 5], Reverse<usize>) {
    let own = || cast.events.iter().copied().filter(move |event| event.barrier == Some(barrier));
    let name = name.to_lowercase();
    // Consumers may begin by releasing every stage, in code of its own.
    let signal =
        |phase| own().find(|it| it.phase == phase && is_signal(&it.act)).map(|it| run.place(it).source);
    let is_primed = signal(0).zip(signal(1)).is_some_and(|(first, second)| first != second);
    let completes = |event: &&SyncEvent| event.barrier == Some(barrier) && event.act == Act::Complete;
    let signs = [
        name.contains("full"),
        !name.contains("empty"),
        own().any(|event| event.act == Act::Start),
        !own().any(|event| matches!(event.act, Act::Pass { .. }) && event.phase == 0),
        !is_primed,
    ];
    (signs, Reverse(cast.events.iter().position(completes).unwrap_or(usize::MAX)))
}
