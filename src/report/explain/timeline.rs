//! The events of a trace that fit a terminal, with repeats folded.

use crate::explain::{Frame, Kind, Trace, Weight};

const MAX_ENTRIES: usize = 36;
/// The most events in one round of a repeat, and the fewest that are worth folding.
const MAX_PERIOD: usize = 16;
const MIN_FOLDED: usize = 5;

pub enum Entry<'t> {
    /// With the lanes of its warp afterwards.
    Event(&'t Frame, &'t str),
    /// The last `events` come `times` more.
    Repeat {
        events: usize,
        times: usize,
    },
    Gap {
        events: usize,
    },
    /// With the lanes of every warp.
    End(&'t Frame, Vec<&'t str>),
}

pub fn entries(trace: &Trace) -> Vec<Entry<'_>> {
    // A fold hides which lanes and words the later rounds are about, so a short story has none.
    let mut whole = [false, true].into_iter().map(|folds| tell(trace, Weight::Minor, folds));
    let mut entries =
        whole.find(|all| all.len() <= MAX_ENTRIES).unwrap_or_else(|| tell(trace, Weight::Major, true));
    if entries.len() > MAX_ENTRIES {
        let middle = MAX_ENTRIES / 2..entries.len() - MAX_ENTRIES / 4;
        let size =
            |entry: &Entry| if let Entry::Repeat { events, times } = entry { events * times } else { 1 };
        let events = entries[middle.clone()].iter().map(size).sum();
        entries.splice(middle, [Entry::Gap { events }]);
    }
    entries
}

fn tell(trace: &Trace, least: Weight, folds: bool) -> Vec<Entry<'_>> {
    let mut lanes: Vec<&str> = trace.start.iter().map(|warp| warp.lanes.as_str()).collect();
    let (mut events, mut end) = (Vec::new(), None);
    for frame in &trace.frames {
        frame.warps.iter().for_each(|state| lanes[state.warp] = &state.lanes);
        match frame.kind {
            Kind::End => end = Some(Entry::End(frame, lanes.clone())),
            _ if frame.weight >= least => events.push((frame, lanes[frame.warp])),
            _ => {}
        }
    }
    let keys: Vec<_> = events.iter().map(|(frame, _)| (frame.kind, frame.row, frame.line)).collect();
    let (mut entries, mut position) = (Vec::new(), 0);
    while position < events.len() {
        let (shown, times) = repeat(&keys[position..]).filter(|_| folds).unwrap_or((1, 0));
        entries.extend(events[position..][..shown].iter().map(|&(frame, lanes)| Entry::Event(frame, lanes)));
        entries.extend((times > 0).then_some(Entry::Repeat { events: shown, times }));
        position += shown * (times + 1);
    }
    entries.into_iter().chain(end).collect()
}

/// The run at the start of `keys` that saves most: its length, and how often it comes again.
fn repeat<K: PartialEq>(keys: &[K]) -> Option<(usize, usize)> {
    let times =
        |period: usize| keys.chunks(period).skip(1).take_while(|round| **round == keys[..period]).count();
    let runs = (1..=MAX_PERIOD.min(keys.len())).rev().map(|period| (period, times(period)));
    runs.max_by_key(|(period, times)| period * times).filter(|(period, times)| period * times >= MIN_FOLDED)
}

#[cfg(test)]
mod tests {
    use super::repeat;

    #[test]
    fn only_whole_rounds_are_folded() {
        assert_eq!(repeat(b"abcabcabcabxy"), Some((3, 2)));
        assert_eq!(repeat(b"aaaaaaab"), Some((1, 6)));
        assert_eq!(repeat(b"ababxy"), None);
        assert_eq!(repeat(b"xabcabcabc"), None);
    }
}
