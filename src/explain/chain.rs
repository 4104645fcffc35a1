//! Who waits for whom in a hang: a cycle, or a chain to somebody who will never come.

use std::collections::BTreeSet;

use super::account::{Chain, Link, Listing};
use super::board::{Board, Watched};
use super::graph::Graph;
use super::listing::Quotes;
use super::names::{self, Names};
use crate::rules::Role;
use crate::sim::{Group, Lanes, Run, State, WarpId, Witness};

pub struct Hang<'a> {
    pub run: &'a Run<'a>,
    pub witness: &'a Witness,
    pub board: &'a Board,
    pub graph: &'a Graph<'a>,
    pub listing: &'a Listing,
    pub quotes: &'a Quotes,
    pub names: &'a Names,
}

/// Some lanes of one of the witness's groups: where a lock has a holder, only that one is waited for.
type Party = (usize, Lanes);

/// What a party wants, and from whom.
struct Need {
    wants: String,
    from: Giver,
}

enum Giver {
    Party(Party),
    /// Why nobody will give it.
    Nobody(String),
}

impl Hang<'_> {
    /// Follows the waits from a spinner, or else from a part of a split warp.
    pub fn chain(&self) -> Option<Chain> {
        let groups = &self.witness.groups;
        let rank = |group: &Group| match group.state {
            State::Spinning { .. } => 0,
            State::Barrier { waits_for, .. } if waits_for.is_empty() => 2,
            _ => 1,
        };
        let first = (0..groups.len()).min_by_key(|&group| rank(&groups[group]))?;
        let (mut walk, mut party) = (Vec::<(Party, String)>::new(), (first, groups[first].place.lanes));
        let dead_end = loop {
            if let Some(start) = walk.iter().position(|(seen, _)| seen.0 == party.0) {
                walk.drain(..start);
                break None;
            }
            let Need { wants, from } = self.need(party);
            walk.push((party, wants));
            match from {
                Giver::Party(next) => party = next,
                Giver::Nobody(why) => break Some(why),
            }
        };
        let stuck: u32 = groups.iter().map(|group| group.place.lanes.count()).sum();
        let others = stuck - walk.iter().map(|((_, lanes), _)| lanes.count()).sum::<u32>();
        let link = |((group, lanes), wants): (Party, String)| {
            let group = &groups[group];
            let (row, source) = (self.row(group), self.quotes.of(&group.place.source));
            Link {
                who: self.names.lanes(group.place.warp, lanes),
                state: self.state(group, lanes),
                place: row.map_or(String::new(), |row| self.listing.place_through(row, &source)),
                row,
                source,
                wants,
            }
        };
        Some(Chain { links: walk.into_iter().map(link).collect(), dead_end, others })
    }

    fn row(&self, group: &Group) -> Option<usize> {
        self.graph.find(&group.place.function, group.place.address)
    }

    fn begins_barrier(&self, group: &Group) -> bool {
        self.row(group).is_some_and(|row| self.graph.rows[row].begins_barrier())
    }

    fn state(&self, group: &Group, lanes: Lanes) -> String {
        let doing = match group.state {
            State::Spinning { .. } => "spinning".to_owned(),
            State::Starved { .. } => "ready to run".to_owned(),
            State::Reconverging { .. } => "parked".to_owned(),
            State::WarpSync { .. } if self.begins_barrier(group) => "in the barrier".to_owned(),
            State::WarpSync { .. } => "in a warp sync".to_owned(),
            State::Barrier { id, .. } => format!("in {}", names::barrier(id)),
        };
        let holds = |word: &&Watched| {
            word.holders.get(&group.place.warp).is_some_and(|&own| !(own & lanes).is_empty())
        };
        let held: Vec<_> = self.board.words.values().filter(holds).map(|word| word.name.as_str()).collect();
        match held[..] {
            [] => doing,
            [_, _, _, ..] => format!("holding {} locks, {doing}", held.len()),
            _ => format!("holding {}, {doing}", held.join(" and ")),
        }
    }

    fn party(&self, warp: WarpId, lanes: Lanes) -> Option<Party> {
        let groups = self.witness.groups.iter().enumerate().filter(|(_, group)| group.place.warp == warp);
        let parts = groups.map(|(position, group)| (position, group.place.lanes & lanes));
        let spins = |party: &Party| matches!(self.witness.groups[party.0].state, State::Spinning { .. });
        parts.filter(|(_, lanes)| !lanes.is_empty()).min_by_key(|party| !spins(party))
    }

    fn need(&self, (group, _): Party) -> Need {
        let Group { place, state } = &self.witness.groups[group];
        let in_warp = |wants: &str, lanes| Need {
            wants: wants.to_owned(),
            from: self
                .party(place.warp, lanes)
                .map_or_else(|| Giver::Nobody("No lane is left that could come.".to_owned()), Giver::Party),
        };
        match *state {
            State::Spinning { on: Some(ref word) } => self.word_need(place.warp, word),
            State::Spinning { on: None } => {
                Need { wants: "reading nothing".to_owned(), from: Giver::Nobody(self.unseen_write()) }
            }
            State::Starved { by } => in_warp("waiting for a turn, which is never given by", by),
            State::Reconverging { waits_for } => in_warp("waiting to reconverge with", waits_for),
            State::WarpSync { waits_for } if self.begins_barrier(&self.witness.groups[group]) => {
                in_warp("waiting at the barrier for", waits_for)
            }
            State::WarpSync { waits_for } => in_warp("waiting at the sync for", waits_for),
            State::Barrier { waits_for, .. } if !waits_for.is_empty() => {
                in_warp("waiting at the barrier for", waits_for)
            }
            State::Barrier { id, arrived_warps, expected_warps, .. } => {
                let is_absent = |other: &Group| {
                    other.place.warp.block == place.warp.block
                        && !matches!(other.state, State::Barrier { id: theirs, .. } if theirs == id)
                };
                let is_split = |other: &Group| {
                    other.place.warp.block == place.warp.block
                        && matches!(other.state, State::Barrier { waits_for, .. } if !waits_for.is_empty())
                };
                let groups = &self.witness.groups;
                let absent = groups.iter().position(is_absent).or_else(|| groups.iter().position(is_split));
                let why = format!(
                    "The barrier needs {expected_warps} warps and has {arrived_warps}, and no other is left."
                );
                Need {
                    wants: "waiting at the barrier for".to_owned(),
                    from: absent
                        .map_or(Giver::Nobody(why), |other| Giver::Party((other, groups[other].place.lanes))),
                }
            }
        }
    }

    fn word_need(&self, warp: WarpId, described: &str) -> Need {
        let name = self.names.word(described);
        // Each block's shared memory has the same names.
        let mut words =
            self.board.words.iter().filter(|(location, _)| self.run.describe(**location) == described);
        let word =
            words.clone().find(|(location, _)| location.block == warp.block).or(words.next()).map(|it| it.1);
        let polled = self.witness.words.iter().find(|word| word.location == described);
        if let Some((stale, value)) = polled.and_then(|word| Some((word.stale_value?, word.value))) {
            let why =
                format!("It is {} by now, but the cache keeps answering {}.", value as i32, stale as i32);
            return Need { wants: format!("waiting for {name} to change"), from: Giver::Nobody(why) };
        }
        if let Some((&holder, &lanes)) = word.and_then(|word| word.holders.first_key_value()) {
            return match self.party(holder, lanes) {
                Some(party) => Need {
                    wants: format!("waiting for {}, held by", names::lock(&name)),
                    from: Giver::Party(party),
                },
                None => Need {
                    wants: format!("waiting for {}", names::lock(&name)),
                    from: Giver::Nobody(format!(
                        "Its holder, {}, has exited without releasing it.",
                        self.names.lanes(holder, lanes)
                    )),
                },
            };
        }
        match self.writer(warp) {
            Some(party) => {
                Need { wants: format!("waiting for a write to {name} by"), from: Giver::Party(party) }
            }
            None => {
                let value = polled.map_or(String::new(), |word| format!("It stays {}. ", word.value as i32));
                let why = match self.witness.unstarted_blocks {
                    0 => "No thread that can still run changes it.".to_owned(),
                    1 => "No running thread changes it, and one more block cannot start until these end."
                        .to_owned(),
                    count => format!(
                        "No running thread changes it, and {count} more blocks cannot start until these end."
                    ),
                };
                Need { wants: format!("waiting for {name} to change"), from: Giver::Nobody(value + &why) }
            }
        }
    }

    /// Lanes that are held up on their way to a write which a finding names; those of `warp` if there are any.
    fn writer(&self, warp: WarpId) -> Option<Party> {
        let lines = self.listing.lines.iter().enumerate();
        let writes: BTreeSet<usize> = lines
            .filter(|(_, line)| line.notes.iter().any(|note| note.role == Role::Release))
            .map(|it| it.0)
            .collect();
        let leads_there = |group: &Group| {
            self.row(group).is_some_and(|row| writes.iter().any(|&write| self.graph.leads_to(row, write)))
        };
        let held_up = self
            .witness
            .groups
            .iter()
            .enumerate()
            .filter(|(_, it)| !matches!(it.state, State::Spinning { .. }));
        let mut near: Vec<_> = held_up.filter(|(_, group)| group.place.warp.block == warp.block).collect();
        near.sort_by_key(|(_, group)| group.place.warp != warp);
        near.into_iter()
            .find(|(_, group)| leads_there(group))
            .map(|(position, group)| (position, group.place.lanes))
    }

    fn unseen_write(&self) -> String {
        let written = self.board.words.values().find_map(|word| Some((word, word.value?, word.writer?)));
        match written {
            Some((word, value, (warp, lanes))) => format!(
                "{} is {} by now, written by {}, but the loop never looks at it again.",
                word.name,
                value as i32,
                self.names.lanes(warp, lanes)
            ),
            None => "Nothing that another thread does can end this loop.".to_owned(),
        }
    }
}
