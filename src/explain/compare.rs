//! Finds the instruction that makes one build of a kernel behave unlike another.

use std::collections::BTreeSet;

use super::account::{Conclusion, Side};
use super::listing::Quotes;
use super::waits::{Progress, Watched};
use crate::ir::SourceLine;

/// How the lanes of one wait get on, in one build. The numbers are rows.
pub struct Mechanism {
    /// The user's lines that the wait comes from.
    source: Vec<SourceLine>,
    spin: usize,
    yields: Option<usize>,
    progress: Progress,
    /// A finding points into its loop.
    is_reported: bool,
}

impl Mechanism {
    pub fn of(wait: &Watched, quotes: &Quotes, reported: &BTreeSet<usize>) -> Option<Mechanism> {
        let source =
            quotes.of(&wait.source).into_iter().map(|quote| quotes.lines[quote].place.clone()).collect();
        Some(Mechanism {
            source,
            spin: wait.spin?,
            yields: wait.yields,
            progress: wait.progress,
            is_reported: !wait.body.is_disjoint(reported),
        })
    }
}

type Explained = (Side, Vec<Mechanism>);

/// Marks the rows that differ, and says how.
pub fn compare([a, b]: [&mut Explained; 2]) -> String {
    if a.0.verdict == b.0.verdict && a.0.verdict != Conclusion::Sound {
        return format!("The target makes no difference here: the kernel {} on both.", a.0.headline);
    }
    let mut sentences = Vec::new();
    let mut unpaired: Vec<&Mechanism> = b.1.iter().collect();
    for ours in &a.1 {
        let Some(position) = unpaired.iter().position(|theirs| theirs.source == ours.source) else {
            continue;
        };
        let theirs = unpaired.remove(position);
        // Where only one build is at fault, a wait that is sound in both explains nothing.
        if a.0.verdict != b.0.verdict && ours.is_reported == theirs.is_reported {
            continue;
        }
        sentences.extend(
            contrast((&mut a.0, ours), (&mut b.0, theirs))
                .or_else(|| contrast((&mut b.0, theirs), (&mut a.0, ours))),
        );
    }
    match sentences.into_iter().next() {
        Some(first) => first,
        None if a.0.verdict == b.0.verdict => "The kernel finishes on both.".to_owned(),
        None => format!(
            "On {} it {}; on {} it {}. No single YIELD or release sets them apart.",
            a.0.target, a.0.headline, b.0.target, b.0.headline
        ),
    }
}

/// What the first build has that the second lacks, if it matters.
fn contrast(
    (with, ours): (&mut Side, &Mechanism),
    (without, theirs): (&mut Side, &Mechanism),
) -> Option<String> {
    let (has, lacks) = (with.target.clone(), without.target.clone());
    let mark = |side: &mut Side, row: usize, text: String| {
        let line = &mut side.listing.lines[row];
        (line.difference, line.matters) = (Some(text), true);
        side.listing.place(row)
    };
    match (ours.progress, theirs.progress, ours.yields, theirs.yields) {
        (Progress::ReleaseInside(inside), Progress::ReleaseAfter(after), _, yields) => {
            let inside =
                mark(with, inside, format!("the release is inside the loop; on {lacks} it comes after it"));
            let after =
                mark(without, after, format!("the release is after the loop; on {has} it is inside it"));
            let rescue = yields.map_or(String::new(), |row| {
                format!(
                    " There the winner gets to it only because the losers give way at {}.",
                    without.listing.place(row)
                )
            });
            Some(format!(
                "The release moved. On {has} it is inside the loop, at {inside}. On {lacks} it comes after the loop, \
                 at {after}.{rescue}"
            ))
        }
        (.., Some(row), None) if with.verdict < without.verdict => {
            let name = with.listing.lines[row]
                .text
                .split_whitespace()
                .find(|word| !word.starts_with('@'))?
                .to_owned();
            let at = mark(with, row, format!("the loop on {lacks} has no such instruction"));
            mark(without, theirs.spin, format!("on {has} this loop has a {name}, and here none"));
            Some(format!(
                "One {name} makes the difference: on {has} the spinning lanes give way at {at}, \
                 and on {lacks} they never do."
            ))
        }
        _ => None,
    }
}
