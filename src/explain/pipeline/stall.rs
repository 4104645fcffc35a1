//! Who waits for whom in a stalled pipeline, as the finding has it.

use std::collections::BTreeMap;

use super::Scene;
use super::moments::Count;
use super::roles::warps_named;
use crate::explain::{Chain, Link};
use crate::search::pipeline::{Account, Wait, Warps};
use crate::sim::{Barrier, Ending};

pub fn chain(scene: &Scene, account: &Account, counts: &BTreeMap<Barrier, Count>) -> Option<Chain> {
    let Ending::Hang(witness) = &scene.run.ending else { return None };
    let who = |warps: &Warps| {
        let all: Vec<_> = warps.iter().collect();
        let of_block = all.chunk_by(|a, b| a.block == b.block).map(|own| {
            let block = Some(own[0].block).filter(|&block| scene.cast.has_several_blocks || block > 0);
            warps_named(&Vec::from_iter(own.iter().map(|id| id.warp)), block)
        });
        of_block.collect::<Vec<_>>().join(" and ")
    };
    let link = |(number, wait): (usize, &Wait)| {
        let (row, source) = scene.locate(&wait.place);
        let wants = match &wait.on {
            Ok(name) => {
                let count = counts.get(&name.barrier).map(|count| format!(" ({})", count.describe()));
                format!("for {}{}", scene.barrier(name.barrier), count.unwrap_or_default())
            }
            Err(state) => state.to_string(),
        };
        let has_next = account.is_cycle || number + 1 < account.waits.len();
        Link {
            who: who(&wait.warps),
            state: if wait.trip > 1 {
                format!("waiting in trip {}", wait.trip)
            } else {
                "waiting".to_owned()
            },
            place: row.map_or(String::new(), |row| scene.listing.place_through(row, &source)),
            wants: if has_next { format!("{wants}, which needs") } else { wants },
            row,
            source,
        }
    };
    let awaited = &account.waits.last()?.awaits;
    let is_live = |warp: &_| witness.groups.iter().any(|group| group.place.warp == *warp);
    let gone: Warps = awaited.iter().copied().filter(|warp| !is_live(warp)).collect();
    let dead_end = (!account.is_cycle).then(|| match gone.len() {
        0 if awaited.is_empty() => "Nothing more is due to it, so the phase never ends.".to_owned(),
        0 => format!("It needs {}, stuck as well.", who(awaited)),
        1 => format!("It needs {}, which has exited.", who(&gone)),
        _ => format!("It needs {}, which have exited.", who(&gone)),
    });
    let places = witness.groups.iter().map(|group| &group.place);
    let others = places.filter(|place| account.waits.iter().all(|wait| !wait.warps.contains(&place.warp)));
    let others = others.map(|place| place.lanes.count()).sum();
    Some(Chain { links: account.waits.iter().enumerate().map(link).collect(), dead_end, others })
}
