//! Words a finding for the run that is shown. The analysis may have met the fault in another launch,
//! and so name threads that this one lacks, or has elsewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::ir::WARP_SIZE;
use crate::launch::Shape;
use crate::rules::{Finding, Label};
use crate::sim::{Ending, Group, Place};

static THREADS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"\b(threads?) ([0-9]+(?:[–-][0-9]+)?(?:, (?:…, )?[0-9]+(?:[–-][0-9]+)?)*)( of block ([0-9]+))?",
    )
    .expect("valid")
});

pub fn retold(finding: &Finding, ending: &Ending, shape: Shape) -> Finding {
    let groups = if let Ending::Hang(witness) = ending { &witness.groups[..] } else { &[] };
    let at = |label: &Label| -> Vec<&Place> {
        groups.iter().map(|Group { place, .. }| place).filter(|place| is_at(place, label)).collect()
    };
    // The story is that of the warp which is stuck at most of the labels.
    let mut counts = BTreeMap::new();
    finding.labels.iter().flat_map(at).for_each(|place| *counts.entry(place.warp).or_insert(0) += 1);
    let warp = counts.iter().rev().max_by_key(|(_, count)| **count).map(|(&warp, _)| warp);
    let mut renamed = BTreeMap::new();
    for label in &finding.labels {
        let (Some(named), places) = (THREADS.captures(&label.message), at(label)) else { continue };
        let stuck: BTreeSet<_> = places.iter().flat_map(|place| threads(place)).collect();
        let Some(place) = places.iter().find(|place| Some(place.warp) == warp).or(places.first()) else {
            continue;
        };
        if !numbers(&named).all(|thread| stuck.contains(&thread)) {
            renamed.entry(named[0].to_owned()).or_insert_with(|| name(&named[1], threads(place).collect()));
        }
    }
    let reword = |text: &mut String| {
        let replacement = |named: &Captures| {
            let has_block =
                named.get(4).is_none_or(|it| it.as_str().parse().is_ok_and(|n: u64| n < shape.grid.count()));
            match renamed.get(&named[0]) {
                Some(name) => String::clone(name),
                None if has_block && numbers(named).all(|thread| thread < shape.block.count()) => {
                    named[0].to_owned()
                }
                None if &named[1] == "thread" => "another thread".to_owned(),
                None => "some threads".to_owned(),
            }
        };
        *text = THREADS.replace_all(text, replacement).into_owned();
    };
    let mut finding = finding.clone();
    reword(&mut finding.message);
    finding.labels.iter_mut().for_each(|label| reword(&mut label.message));
    finding
}

/// Lanes may be stuck at another instruction of the labelled line, as in the first half of a barrier.
fn is_at(place: &Place, label: &Label) -> bool {
    let mut lines = place.source.iter().map(|frame| frame.line);
    place.function == label.function && place.address == label.address
        || !label.source.is_empty() && label.source.iter().all(|frame| lines.any(|line| line == frame.line))
}

fn threads(place: &Place) -> impl Iterator<Item = u64> {
    place.lanes.iter().map(|lane| u64::from(place.warp.warp) * WARP_SIZE as u64 + lane as u64)
}

fn numbers<'t>(named: &Captures<'t>) -> impl Iterator<Item = u64> + 't {
    let list = named.get(2).map_or("", |list| list.as_str());
    list.split(|letter: char| !letter.is_ascii_digit()).filter_map(|number| number.parse().ok())
}

/// The sentence around it has its verb for `noun`, so the number of that stays.
fn name(noun: &str, threads: Vec<u64>) -> String {
    let run = |run: &[u64]| match run {
        [first, .., last] => format!("{first}–{last}"),
        _ => run[0].to_string(),
    };
    match threads[..] {
        [first, ..] if noun == "thread" => format!("thread {first}"),
        [only] => format!("threads like {only}"),
        _ => format!(
            "threads {}",
            threads.chunk_by(|a, b| a + 1 == *b).map(run).collect::<Vec<_>>().join(", ")
        ),
    }
}
