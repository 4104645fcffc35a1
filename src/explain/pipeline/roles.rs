//! The part of a run's log that tells a pipeline's story, and the warps that play each role in it.

use std::collections::{BTreeMap, BTreeSet};

use crate::sim::{Act, Barrier, Ending, Run, SyncEvent, WarpId};

/// More blocks of a cluster only repeat the story.
const MAX_BLOCKS: usize = 4;

/// Warps of one block that wait on the same barriers, and signal the same ones as often.
pub struct Role {
    pub block: u64,
    pub warps: Vec<u32>,
    /// The wait that it never got past, as a position in [`Cast::events`].
    pub stuck_at: Option<usize>,
}

pub struct Cast<'r> {
    pub events: Vec<&'r SyncEvent>,
    pub roles: Vec<Role>,
    pub has_several_blocks: bool,
    positions: BTreeMap<WarpId, usize>,
}

pub fn block_of(barrier: Barrier) -> u64 {
    match barrier {
        Barrier::Memory(location) => location.block,
        Barrier::Named { block, .. }
        | Barrier::Cluster { block }
        | Barrier::Registers { block }
        | Barrier::TensorMemory { block } => block,
    }
}

/// Whether a warp does this to bring a phase nearer its end.
pub fn is_signal(act: &Act) -> bool {
    matches!(act, Act::Arrive { .. } | Act::Start)
}

impl<'r> Cast<'r> {
    pub fn of(run: &'r Run) -> Cast<'r> {
        let (blocks, all) = (shown_blocks(run), &run.sync.events);
        let is_shown = |event: &&SyncEvent| {
            !matches!(event.act, Act::Access { .. } | Act::Invalidate)
                && blocks.contains(&event.barrier.map_or(event.warp().block, block_of))
                && (event.act == Act::Complete || blocks.contains(&event.warp().block))
        };
        let mut events: Vec<_> = all.iter().filter(is_shown).collect();
        let is_hang = matches!(run.ending, Ending::Hang(_));
        let stalls: BTreeSet<_> = last_misses(&events)
            .into_values()
            .filter(|_| is_hang)
            .filter_map(|at| events[at].barrier)
            .collect();
        // `__syncthreads()` and the pools are only the setting, unless somebody is stuck there.
        let has_count = |event: &&&SyncEvent| match event.barrier {
            Some(Barrier::Memory(_) | Barrier::Cluster { .. }) => true,
            Some(Barrier::Named { .. }) => event.state.is_some(),
            _ => false,
        };
        let counted: BTreeSet<_> =
            events.iter().filter(has_count).filter_map(|event| event.barrier).collect();
        let stuck: BTreeSet<_> = last_misses(&events).into_keys().filter(|_| is_hang).collect();
        events.retain(|event| event.barrier.is_none_or(|it| counted.contains(&it) || stalls.contains(&it)));
        let misses = last_misses(&events);

        let mut parts: BTreeMap<WarpId, (BTreeMap<_, u32>, bool)> = BTreeMap::new();
        for event in events.iter().filter(|event| is_own(event)) {
            let (uses, has_exited) = parts.entry(event.warp()).or_default();
            *has_exited |= event.act == Act::Exit;
            if let Some(barrier) = event.barrier.filter(|_| event.act != Act::Init) {
                *uses.entry(barrier).or_default() += u32::from(is_signal(&event.act));
            }
        }
        let (mut roles, mut positions, mut known) = (Vec::<Role>::new(), BTreeMap::new(), BTreeMap::new());
        for (&warp, (uses, has_exited)) in &parts {
            let stuck_at = misses.get(&warp).copied().filter(|_| stuck.contains(&warp));
            let part = (warp.block, uses, has_exited, stuck_at.map(|at| events[at].barrier));
            let position = *known.entry(part).or_insert_with(|| {
                roles.push(Role { block: warp.block, warps: Vec::new(), stuck_at });
                roles.len() - 1
            });
            roles[position].warps.push(warp.warp);
            positions.insert(warp, position);
        }
        Cast { events, roles, has_several_blocks: blocks.len() > 1, positions }
    }

    /// Nobody in particular completes a phase.
    pub fn role_of(&self, event: &SyncEvent) -> Option<usize> {
        self.positions.get(&event.warp()).copied().filter(|_| event.act != Act::Complete)
    }

    pub fn name(&self, role: usize) -> String {
        let Role { block, warps, .. } = &self.roles[role];
        warps_named(warps, Some(*block).filter(|&block| self.has_several_blocks || block > 0))
    }

    /// `warp 0 waits` or `warps 1-4 wait`, from the verb's two forms.
    pub fn doing(&self, role: usize, one: &str, many: &str) -> String {
        format!("{} {}", self.name(role), if self.roles[role].warps.len() == 1 { one } else { many })
    }
}

/// `warp 0`, or `warps 1-4, 6 of block 1`.
pub fn warps_named(warps: &[u32], block: Option<u64>) -> String {
    let run = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let runs: Vec<_> = warps.chunk_by(|a, b| a + 1 == *b).map(run).collect();
    let block = block.map_or(String::new(), |block| format!(" of block {block}"));
    format!("warp{} {}{block}", if warps.len() == 1 { "" } else { "s" }, runs.join(", "))
}

/// What lands and what completes does so wherever the warp is by then.
fn is_own(event: &SyncEvent) -> bool {
    !matches!(event.act, Act::Land { .. } | Act::Complete)
}

/// The warps whose last act was to wait, each with that event.
fn last_misses(events: &[&SyncEvent]) -> BTreeMap<WarpId, usize> {
    let own = events.iter().enumerate().filter(|(_, event)| is_own(event));
    let mut last: BTreeMap<_, _> = BTreeMap::new();
    last.extend(own.map(|(position, event)| (event.warp(), position)));
    last.retain(|_, position| matches!(events[*position].act, Act::Miss { .. }));
    last
}

/// The block in which the run went wrong, and those that share a barrier with it.
fn shown_blocks(run: &Run) -> BTreeSet<u64> {
    let first = match &run.ending {
        Ending::Hang(witness) => witness.groups.first().map_or(0, |group| group.place.warp.block),
        Ending::Fault(incident) | Ending::Unsupported(incident) => incident.place.warp.block,
        Ending::Finished | Ending::OutOfBudget => 0,
    };
    let links =
        run.sync.events.iter().filter_map(|event| Some([event.warp().block, block_of(event.barrier?)]));
    let links: BTreeSet<_> = links.filter(|[a, b]| a != b).collect();
    let mut blocks = BTreeSet::from([first]);
    while let Some(link) = links.iter().find(|[a, b]| blocks.contains(a) != blocks.contains(b))
        && blocks.len() < MAX_BLOCKS
    {
        blocks.extend(link);
    }
    blocks
}
