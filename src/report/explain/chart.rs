//! A pipeline's tracks as rows of letters, with time to the right.

use std::collections::BTreeSet;

use crate::explain::{Change, Look, Track, TrackKind};

/// Of more stages or barriers, only those that the run ends stuck on are added.
const MAX_OF_A_KIND: usize = 16;

pub struct Row<'t> {
    pub track: &'t Track,
    pub cells: Vec<(char, Look)>,
    /// How the run leaves it.
    pub last: &'t Change,
}

/// At most `columns` to a row: the latest, after a `…` if there were more.
pub fn rows<'t>(tracks: &'t [Track], columns: usize) -> Vec<Row<'t>> {
    let is_stuck = |track: &Track| track.changes.last().is_some_and(|last| last.look == Look::Stuck);
    let shown = tracks.chunk_by(|a, b| a.kind == b.kind).flat_map(|kind| {
        kind.iter()
            .enumerate()
            .filter(|(index, track)| *index < MAX_OF_A_KIND || is_stuck(track))
            .map(|it| it.1)
    });
    let shown: Vec<_> = shown.collect();
    let changes = shown.iter().flat_map(|track| {
        track.changes.chunk_by(|a, b| letter(track, a) == letter(track, b)).map(|same| same[0].position)
    });
    let positions: Vec<_> = changes.collect::<BTreeSet<_>>().into_iter().collect();
    let skipped = positions.len().saturating_sub(columns);
    let row = |track: &'t Track| {
        let changes = &track.changes;
        let cell = |&position: &usize| {
            let change = &changes[changes.partition_point(|it| it.position <= position).saturating_sub(1)];
            (letter(track, change), change.look)
        };
        let last = changes.last()?;
        let mut cells: Vec<_> = positions[skipped..].iter().map(cell).collect();
        cells.iter_mut().take(skipped.min(1)).for_each(|first| *first = ('…', Look::Exited));
        Some(Row { track, cells, last })
    };
    shown.into_iter().filter_map(row).collect()
}

fn letter(track: &Track, change: &Change) -> char {
    match (change.look, change.number) {
        (Look::Stuck, _) => '✗',
        (_, Some(number)) if track.kind == TrackKind::Barrier => {
            char::from_digit(number % 10, 10).unwrap_or('?')
        }
        (_, Some(number)) => char::from_digit(number, 36).unwrap_or('r'),
        (Look::Working, _) => 'r',
        (Look::Waiting, _) => '-',
        (Look::Filling, _) => '/',
        (Look::Full, _) => '#',
        (Look::Draining, _) => '\\',
        (Look::Empty, _) => '_',
        (Look::Exited | Look::Fresh | Look::Counting, _) => '.',
    }
}

pub const LEGEND: [(TrackKind, &str); 3] = [
    (
        TrackKind::Role,
        "warps: a number is the stage that they are at; r running, - waiting, . exited, ✗ stuck",
    ),
    (TrackKind::Stage, "stages: _ empty, / filling, # full, \\ draining"),
    (TrackKind::Barrier, "barriers: the last digit of the phase"),
];
