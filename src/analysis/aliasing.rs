//! When two accesses touch one word.

use super::values::value::Sum;
use crate::analysis::{EventId, Flow, Memory, Value, ValueId};
use crate::ir::Space;

/// No access is wider.
const MAX_ACCESS_BYTES: i64 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alias {
    Same,
    /// In the same array, at indices that may be equal.
    Maybe,
    Distinct,
}

impl Flow<'_> {
    /// How two accesses by one thread relate.
    pub fn alias(&self, a: &Memory, b: &Memory) -> Alias {
        self.compare(a, b, self.values.sum_of(a.place).minus(&self.values.sum_of(b.place)))
    }

    /// Whether two threads can touch one word with these accesses, as with `ready[t]` and `ready[t - 1]`.
    pub fn may_meet(&self, a: &Memory, b: &Memory) -> bool {
        let ours = self.values.sum_of(a.place);
        let indices: Vec<_> = ours
            .terms
            .iter()
            .copied()
            .filter(|term| !self.origins.bases[&a.place].contains(&term.0))
            .collect();
        let mut gap = ours.minus(&self.values.sum_of(b.place));
        gap.terms.extend(indices);
        self.compare(a, b, gap) != Alias::Distinct
    }

    /// The writes with which another thread could touch the word of `access`, in no particular order.
    pub fn writes_meeting<'a>(&'a self, access: &'a Memory) -> impl Iterator<Item = EventId> + 'a {
        let place = self.values.sum_of(access.place);
        let is_fixed = place.terms.iter().all(|term| self.origins.bases[&access.place].contains(&term.0));
        let near = self.origins.writes.iter().flat_map(move |(terms, writes)| {
            let reach = if is_fixed && *terms == place.terms { MAX_ACCESS_BYTES } else { 1 << 33 };
            let constant = i64::from(place.constant as i32);
            // From another pointer, all of them are as distinct as the first.
            let is_related = |&(_, first): &(i64, EventId)| self.are_related(access, self.memory(first));
            let reach = if writes.first().is_some_and(is_related) { reach } else { 0 };
            writes.range((constant - reach, EventId(0))..(constant + reach, EventId(0)))
        });
        near.map(|&(_, write)| write).filter(|&write| self.may_meet(access, self.memory(write)))
    }

    /// Whether the two may count from one pointer.
    fn are_related(&self, a: &Memory, b: &Memory) -> bool {
        let [ours, theirs] = [a, b].map(|memory| &self.origins.bases[&memory.place]);
        let fetched =
            |bases: &[ValueId]| bases.iter().any(|&base| matches!(self.values[base], Value::Content(..)));
        ours == theirs || ours.iter().any(|base| theirs.contains(base)) || fetched(ours) && fetched(theirs)
    }

    /// `gap` is the distance from `b` to `a`.
    fn compare(&self, a: &Memory, b: &Memory, gap: Sum) -> Alias {
        if a.space != b.space && a.space != Space::Generic && b.space != Space::Generic {
            return Alias::Distinct;
        }
        let overlaps = |gap: i64| gap < i64::from(b.width.bytes()) && -gap < i64::from(a.width.bytes());
        let constant = i64::from(gap.constant as i32);
        if gap.terms.is_empty() {
            return if overlaps(constant) { Alias::Same } else { Alias::Distinct };
        }
        // Indices move in steps, so different fields of an array of structs never meet.
        let step = 1i64 << gap.terms.iter().map(|term| term.1.trailing_zeros()).min().unwrap_or(0);
        let nearest = constant.rem_euclid(step);
        if self.are_related(a, b) && (overlaps(nearest) || overlaps(nearest - step)) {
            Alias::Maybe
        } else {
            Alias::Distinct
        }
    }
}
