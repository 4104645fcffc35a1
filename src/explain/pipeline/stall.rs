//! Which role waits for which when a pipeline has stalled.

use std::collections::BTreeMap;

use super::Scene;
use super::moments::Count;
use super::roles::{Cast, is_signal};
use crate::explain::{Chain, Link};
use crate::sim::{Act, Barrier, Ending};

/// From the role that has waited longest, on to whoever owes its barrier a signal.
pub fn chain(scene: &Scene, cast: &Cast, counts: &BTreeMap<Barrier, Count>) -> Option<Chain> {
    let Ending::Hang(witness) = &scene.run.ending else { return None };
    let stuck = cast.roles.iter().enumerate().filter_map(|(role, it)| Some((it.stuck_at?, role)));
    let (mut at, mut role) = stuck.min()?;
    let mut links: Vec<(usize, Link)> = Vec::new();
    let dead_end = loop {
        if let Some(start) = links.iter().position(|(seen, _)| *seen == role) {
            links.drain(..start);
            break None;
        }
        let (event, (row, source)) = (cast.events[at], scene.place(cast.events[at]));
        let (barrier, count) = (event.barrier?, counts[&event.barrier?]);
        let (name, debtors) = (scene.barrier(cast, barrier), debtors(cast, role, barrier, count.phase));
        let next = debtors.iter().find_map(|&other| Some((cast.roles[other].stuck_at?, other)));
        let gone = debtors.iter().find(|&&other| cast.roles[other].has_exited);
        let wants = format!("for {name} ({})", count.describe());
        let link = Link {
            who: cast.name(role),
            state: "waiting".to_owned(),
            place: row.map_or(String::new(), |row| scene.listing.place_through(row, &source)),
            wants: if next.is_some() && gone.is_none() { format!("{wants}, which needs") } else { wants },
            row,
            source,
        };
        links.push((role, link));
        match (gone, next) {
            (Some(&other), _) => break Some(format!("No more will come: {} exited.", cast.doing(other, "has", "have"))),
            (None, Some(next)) => (at, role) = next,
            (None, None) if debtors.is_empty() => {
                break Some(format!("Nobody is left who would signal {name} in this phase."));
            }
            (None, None) => break Some(format!("No more will come: {} held up elsewhere.", cast.doing(debtors[0], "is", "are"))),
        }
    };
    let is_linked = |block, warp| {
        links.iter().any(|&(role, _)| cast.roles[role].block == block && cast.roles[role].warps.contains(&warp))
    };
    let others = witness.groups.iter().map(|group| &group.place).filter(|it| !is_linked(it.warp.block, it.warp.warp));
    let others = others.map(|place| place.lanes.count()).sum();
    Some(Chain { links: links.into_iter().map(|(_, link)| link).collect(), dead_end, others })
}

/// The roles that have given `barrier` less in this phase than in an earlier one. Where it has had no
/// signal at all, those that signal what `waiter` waits on, or else all the others. `waiter` comes last.
fn debtors(cast: &Cast, waiter: usize, barrier: Barrier, phase: u32) -> Vec<usize> {
    let mut given: BTreeMap<usize, BTreeMap<u32, u32>> = BTreeMap::new();
    for event in cast.events.iter().filter(|event| event.barrier == Some(barrier) && is_signal(&event.act)) {
        if let Some(role) = cast.role_of(event) {
            *given.entry(role).or_default().entry(event.phase).or_default() += 1;
        }
    }
    let owes = |phases: &BTreeMap<u32, u32>| phases.values().max() > phases.get(&phase);
    let mut debtors: Vec<_> = given.iter().filter(|(_, phases)| owes(phases)).map(|(&role, _)| role).collect();
    // An mbarrier's first phase may lack a signal that was never seen; all of a block owe its own barrier one.
    let is_for_all = !matches!(barrier, Barrier::Memory(_)) && phase == 0;
    if given.is_empty() || is_for_all {
        let passes = cast.events.iter().filter(|it| cast.role_of(it) == Some(waiter) && matches!(it.act, Act::Pass { .. }));
        let awaited: Vec<_> = passes.map(|event| event.barrier).collect();
        let feeds = |role: usize| {
            cast.events.iter().any(|it| cast.role_of(it) == Some(role) && is_signal(&it.act) && awaited.contains(&it.barrier))
        };
        let waits_there = |role: usize| cast.roles[role].stuck_at.is_some_and(|at| cast.events[at].barrier == Some(barrier));
        debtors = (0..cast.roles.len()).filter(|role| !given.contains_key(role) && !waits_there(*role)).collect();
        if debtors.iter().any(|&role| feeds(role)) {
            debtors.retain(|&role| feeds(role));
        }
    }
    debtors.sort_by_key(|&role| role == waiter);
    debtors
}
