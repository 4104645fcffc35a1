//! The guesses that lie one change away from a tried one, most promising first.

use std::collections::BTreeSet;
use std::num::NonZeroU32;

use rustc_hash::FxHashSet;

use super::guess::{Block, Cell, Fill, Guess, Route, has_room_for_pointer};
use super::probe::{Probe, WordsRead};
use crate::launch::{Dim3, Value, ValueKind};
use crate::sim::Source;

/// A grid and a block. Small enough that a card ends a hang at once.
type Size = ([u32; 3], [u32; 3]);

const LINEAR: [Size; 7] = [
    ([1, 1, 1], [32, 1, 1]),
    ([1, 1, 1], [64, 1, 1]),
    ([2, 1, 1], [32, 1, 1]),
    ([1, 1, 1], [128, 1, 1]),
    ([4, 1, 1], [1, 1, 1]),
    ([1, 1, 1], [21, 1, 1]),
    ([4, 1, 1], [128, 1, 1]),
];
/// Only for kernels that look at `y` or `z`.
const SPATIAL: [Size; 4] =
    [([1, 1, 1], [8, 4, 1]), ([2, 2, 1], [16, 16, 1]), ([1, 1, 1], [32, 4, 1]), ([2, 2, 2], [4, 4, 4])];
pub const LARGE_NUMBER: i32 = 1000;
pub const SMALL_NUMBER: i32 = 2;
const NUMBERS: [i32; 3] = [SMALL_NUMBER, LARGE_NUMBER, 1];
const LATEST_NUMBERS: usize = 4;
pub(super) const MAX_BUFFER_BYTES: u64 = 4 << 20;
const FEW: NonZeroU32 = NonZeroU32::new(4).unwrap();
const SEVERAL: NonZeroU32 = NonZeroU32::new(37).unwrap();
const ONE: Value = Value { kind: ValueKind::Float(4), bits: 1f32.to_bits() as u64 };

/// `constants` are what the code compares with, and so what a lock's free value may be. A hang that
/// `is_wanted` is kept, and any other is got past.
pub fn neighbours(probe: &Probe, constants: &[Value], is_wanted: bool) -> Vec<Guess> {
    let (guess, mut guesses) = (&probe.guess, Vec::new());
    if probe.has_faulted {
        guesses.extend(without_a_number(probe));
        guesses.extend(with_pointers(probe));
        guesses.push(with_larger_buffers(guess));
    }
    if is_wanted {
        // The hang is there, so it is the controls that the data does not suit.
        guesses.extend(other_data(probe));
    } else if let Some(polled) = &probe.polled {
        for &value in [1, guess.number, -1].map(Value::i32).iter().chain(constants) {
            guesses.push(filled(guess, &polled[0].0, Fill::Repeat(value)));
            guesses.push(holding(guess, polled, value));
        }
    }
    let sizes = LINEAR.iter().chain(if probe.is_spatial { &SPATIAL[..] } else { &[] });
    guesses.extend(sizes.clone().map(|&size| resized(guess, size)));
    guesses.extend(other_data(probe));
    guesses.extend(sizes.map(|&size| resized(guess, size).with(|guess| guess.number = LARGE_NUMBER)));
    guesses.extend(other_words(probe, constants));
    // A pointer that is tested before it is used causes no fault while it is null.
    guesses.extend(
        probe.reads.iter().filter(|words| !words[0].0.is_parameters()).map(|words| pointing(probe, words)),
    );
    guesses.retain(|other| other != guess);
    guesses
}

pub fn with_larger_buffers(guess: &Guess) -> Guess {
    guess.with(|guess| guess.buffer_bytes = (8 * guess.buffer_bytes).min(MAX_BUFFER_BYTES))
}

/// With a pointer in place of something that was read, the latest first.
pub fn with_pointers(probe: &Probe) -> Vec<Guess> {
    let guesses = probe.reads.iter().map(|words| pointing(probe, words));
    guesses.filter(|other| *other != probe.guess).collect()
}

/// With 0 for one of the numbers that were read last, since it may be a base that is taken from an index.
fn without_a_number(probe: &Probe) -> impl Iterator<Item = Guess> {
    let cells = probe.guess.roots.get(&Source::Parameters).map(|root| &root.cells);
    let is_number = move |words: &&WordsRead| {
        let (route, offset) = &words[0];
        route.is_parameters() && cells.and_then(|cells| cells.get(offset)) == Some(&Cell::Number)
    };
    probe
        .reads
        .iter()
        .filter(is_number)
        .take(LATEST_NUMBERS)
        .map(|words| holding(&probe.guess, words, Value::i32(0)))
}

/// With another value in the words that one instruction read.
pub fn other_words(probe: &Probe, constants: &[Value]) -> Vec<Guess> {
    let common = [1, 0, -1, 2, LARGE_NUMBER].map(Value::i32).into_iter().chain([ONE]);
    let values = common.chain(constants.iter().copied().take(3));
    let each = |words| values.clone().map(move |value| holding(&probe.guess, words, value));
    probe.reads.iter().flat_map(each).collect()
}

/// The same threads with other sizes, or with other contents in one buffer.
pub fn other_data(probe: &Probe) -> Vec<Guess> {
    let guess = &probe.guess;
    let mut guesses: Vec<Guess> = NUMBERS.map(|number| guess.with(|guess| guess.number = number)).into();
    let mut seen = BTreeSet::new();
    let routes: Vec<&Route> =
        probe.reads.iter().map(|words| &words[0].0).filter(|&route| seen.insert(route)).collect();
    let [ones, all_bits, floats] = [Value::i32(1), Value::i32(-1), ONE].map(Fill::Repeat);
    // Offsets into other data must differ for anything to happen.
    for fill in [ones, Fill::Random(SEVERAL), Fill::Indices, Fill::Random(FEW), all_bits, floats] {
        guesses.extend(routes.iter().map(|route| filled(guess, route, fill)));
    }
    guesses.retain(|other| other != guess);
    guesses
}

/// Launches with more contention, for a card whose timing lets a small one through.
pub fn larger(probe: &Probe) -> Vec<Guess> {
    let sizes = match probe.is_spatial {
        true => [LINEAR[0], SPATIAL[0], SPATIAL[2], SPATIAL[1]],
        false => [LINEAR[0], LINEAR[3], LINEAR[6], ([8, 1, 1], [256, 1, 1])],
    };
    let resized = sizes.map(|size| resized(&probe.guess, size));
    let busier = resized.iter().skip(2).map(|guess| guess.with(|guess| guess.number = LARGE_NUMBER));
    resized.iter().cloned().chain(busier).collect()
}

/// Smallest first.
pub fn smaller(probe: &Probe) -> Vec<Guess> {
    let guess = &probe.guess;
    let column = if probe.is_spatial { [1, 2, 1] } else { [4, 1, 1] };
    let blocks = [[1, 1, 1], [2, 1, 1], column, [32, 1, 1], [64, 1, 1], guess.shape.block.0];
    let grids = [[1, 1, 1], [2, 1, 1], guess.shape.grid.0];
    let mut guesses: Vec<_> =
        grids.iter().flat_map(|&grid| blocks.map(|block| resized(guess, (grid, block)))).collect();
    guesses.retain(|other| other.shape.threads() < guess.shape.threads());
    guesses.sort_by_key(|other| other.shape.threads());
    guesses
}

/// With zeros in all buffers, and then in all but one, which keeps its fill.
pub fn plainest(probe: &Probe) -> Vec<Guess> {
    let routes = probe.guess.routes(&probe.setup);
    let all_but = |kept: Option<&Route>| {
        let clear = |guess, route| cleared(&guess, route, Some(route) != kept, true);
        routes.values().fold(probe.guess.clone(), clear)
    };
    let mut seen = FxHashSet::from_iter([probe.guess.clone()]);
    let guesses = [None].into_iter().chain(routes.values().map(Some)).map(all_but);
    guesses.filter(|guess| seen.insert(guess.clone())).collect()
}

/// With less written in the buffer at `route`, plainest first.
pub fn plainer(guess: &Guess, route: &Route) -> Vec<Guess> {
    let mut seen = FxHashSet::from_iter([guess.clone()]);
    let guesses =
        [(true, true), (false, true), (true, false)].map(|(fill, words)| cleared(guess, route, fill, words));
    guesses.into_iter().filter(|guess| seen.insert(guess.clone())).collect()
}

/// Without a buffer's `fill`, or its single `words`. Its pointers stay.
fn cleared(guess: &Guess, route: &Route, fill: bool, words: bool) -> Guess {
    guess.with(|guess| {
        let Some(block) = guess.block_mut(route) else { return };
        block.fill = if fill { Fill::Zeros } else { block.fill };
        block.cells.retain(|_, cell| !words || matches!(cell, Cell::Pointer(_)));
    })
}

fn resized(guess: &Guess, (grid, block): Size) -> Guess {
    guess.with(|guess| (guess.shape.grid, guess.shape.block) = (Dim3(grid), Dim3(block)))
}

fn filled(guess: &Guess, route: &Route, fill: Fill) -> Guess {
    let can_fill = match (&route.root, fill) {
        _ if !route.through.is_empty() => true,
        (Source::Variable(_), Fill::Repeat(value)) => value != ONE,
        _ => false,
    };
    guess.with(|guess| {
        guess.block_mut(route).into_iter().filter(|_| can_fill).for_each(|block| block.fill = fill)
    })
}

fn holding(guess: &Guess, words: &WordsRead, value: Value) -> Guess {
    at_each(guess, words, |block, offset| block.set(offset, value))
}

fn pointing(probe: &Probe, words: &WordsRead) -> Guess {
    let fits = |(route, offset): &(Route, u64)| {
        offset % 8 == 0 && (!route.is_parameters() || has_room_for_pointer(&probe.parameters, *offset))
    };
    at_each(&probe.guess, if words.iter().all(fits) { words } else { &[] }, Block::point)
}

fn at_each(guess: &Guess, words: &[(Route, u64)], change: impl Fn(&mut Block, u64)) -> Guess {
    guess.with(|guess| {
        for (route, offset) in words {
            guess.block_mut(route).into_iter().for_each(|block| change(block, *offset));
        }
    })
}
