//! Finding the regions of one array that overlap another, without looking at them all.
//!
//! Regions with the same steps and about the same reach along each axis form a *class*. Within a
//! class they are sorted by where they start: first by its remainder after division by the step,
//! which tells interleaved regions apart, and then by its *cell*, in a grid as coarse as the reach.
//! In those coordinates the regions that can meet a given one lie in a small box. A reshape is
//! filed under a box of the array that contains it.

use std::array;
use std::collections::BTreeMap;
use std::ops::{Deref, RangeInclusive};

use super::Datum;
use super::cut::Span;
use crate::hierarchy::MAX_RANK;

/// For each axis, the step and the logarithm of a bound on the reach.
type Class = [(usize, u32); MAX_RANK];

/// A remainder for each axis, and then a cell for each.
type Place = [usize; 2 * MAX_RANK];

/// References `D` to data that have one whole.
pub(crate) struct RegionIndex<D> {
    /// The serial number tells apart those that start in one place.
    classes: BTreeMap<Class, BTreeMap<(Place, u64), D>>,
}

impl<D> Default for RegionIndex<D> {
    fn default() -> Self {
        Self { classes: BTreeMap::new() }
    }
}

fn classify(datum: &Datum) -> (Class, Place) {
    let spans = datum.bounds();
    let class = spans.map(|it| (it.step, (it.end() - it.start).next_power_of_two().ilog2()));
    let place = array::from_fn(|at| {
        let (start, (step, size)) = (spans[at % MAX_RANK].start, class[at % MAX_RANK]);
        if at < MAX_RANK { start % step } else { start >> size }
    });
    (class, place)
}

/// The remainders after division by `step` that the indices of `span` can have.
fn remainders(span: Span, step: usize) -> RangeInclusive<usize> {
    let (first, last) = (span.start, span.end() - 1);
    if span.step.is_multiple_of(step) || first / step == last / step {
        first % step..=last % step
    } else {
        0..=step - 1
    }
}

/// The cells in which a span that meets `span`, and reaches at most `1 << size`, can start.
fn cells(span: Span, size: u32) -> RangeInclusive<usize> {
    (span.start + 1).saturating_sub(1 << size) >> size..=(span.end() - 1) >> size
}

/// The first place inside the box that does not come before `place`.
fn next_inside(place: Place, bounds: &[RangeInclusive<usize>; 2 * MAX_RANK]) -> Option<Place> {
    let Some(mut at) = (0..place.len()).find(|&at| !bounds[at].contains(&place[at])) else {
        return Some(place);
    };
    let mut next = place;
    if place[at] > *bounds[at].end() {
        // Carry into the last coordinate that has room.
        at = (0..at).rfind(|&earlier| place[earlier] < *bounds[earlier].end())? + 1;
        next[at - 1] += 1;
    }
    (at..next.len()).for_each(|later| next[later] = *bounds[later].start());
    Some(next)
}

impl<D: Deref<Target = Datum> + Clone> RegionIndex<D> {
    pub fn insert(&mut self, datum: D) {
        let (class, place) = classify(&datum);
        self.classes.entry(class).or_default().insert((place, datum.id.serial), datum);
    }

    pub fn remove(&mut self, datum: &Datum) {
        let (class, place) = classify(datum);
        let Some(members) = self.classes.get_mut(&class) else { return };
        members.remove(&(place, datum.id.serial));
        if members.is_empty() {
            self.classes.remove(&class);
        }
    }

    /// Those that share elements with `datum`, which can be one of them.
    pub fn meeting(&self, datum: &Datum) -> Vec<D> {
        let (cut, spans, mut found) = (datum.cut(), datum.bounds(), Vec::new());
        for (class, members) in self.classes.iter().filter(|_| datum.len() > 0) {
            let bounds = array::from_fn(|at| {
                let (span, (step, size)) = (spans[at % MAX_RANK], class[at % MAX_RANK]);
                if at < MAX_RANK { remainders(span, step) } else { cells(span, size) }
            });
            let mut rest = members.range((bounds.each_ref().map(|it| *it.start()), 0)..);
            while let Some((&(place, _), other)) = rest.next() {
                match next_inside(place, &bounds) {
                    Some(next) if next == place => {
                        found.extend(cut.overlaps(&other.cut()).then(|| other.clone()))
                    }
                    Some(next) => rest = members.range((next, 0)..),
                    None => break,
                }
            }
        }
        found
    }
}
