//! Memory that holds a band of a row-major array, and the copies between two such memories.

use std::ops::Range;

use smallvec::SmallVec;

use super::{Datum, Route, Stride};
use crate::hierarchy::{Band, MAX_RANK};

const MARGIN: usize = 4;

/// The elements of an array that lie in a band, or all. In memory they are a dense array, in which
/// the band's runs follow one another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Holding(Option<Band>);

/// Runs of one length, evenly spaced both in the source and in the target.
struct Comb {
    starts: [usize; 2],
    len: usize,
    teeth: Stride,
}

impl Holding {
    pub const WHOLE: Self = Self(None);

    /// `band` lies `within` the datum.
    pub fn of(band: Band, datum: &Datum) -> Self {
        let is_all = band == Band::single(band.axis, 0..datum.axes()[band.axis]);
        Self((!is_all && datum.bytes() > 0).then_some(band))
    }

    pub fn bytes(self, datum: &Datum) -> usize {
        self.extents(datum).into_iter().fold(datum.element_bytes(), usize::saturating_mul)
    }

    /// Whether its memory can stand for that of `other`.
    pub fn covers(self, other: Self) -> bool {
        let (Some(own), Some(other)) = (self.0, other.0) else { return self.0.is_none() };
        let Ok(distance) = usize::try_from(other.start - own.start) else { return false };
        own.axis == other.axis
            && (other.period == 0 || other.period == own.period)
            && distance.checked_rem(own.period).unwrap_or(distance) + other.len <= own.len
    }

    /// With room for the halo that a later task may ask for, which would else take a new allocation.
    pub fn padded(self, datum: &Datum) -> Self {
        let Some(band) = self.0.filter(|band| band.period == 0) else { return self };
        Self::of(band.within(datum.axes()[band.axis], (band.len / 16).min(MARGIN)), datum)
    }

    /// Both together, if that is little more than this. Needs that differ slightly then share memory.
    pub fn joined(self, other: Self, datum: &Datum) -> Self {
        let (Some(own), Some(other)) = (self.0, other.0) else { return self };
        let end = |band: Band| band.start + band.len as i64;
        let both = own.start.min(other.start) as usize..end(own).max(end(other)) as usize;
        let is_near = own.axis == other.axis && both.len() <= own.len + own.len / 4 + 2;
        if own.period == 0 && other.period == 0 && is_near {
            return Self::of(Band::single(own.axis, both), datum);
        }
        self
    }

    /// Both together if they are one run, and else this.
    pub fn extended(self, other: Self, datum: &Datum) -> Self {
        let (Some(own), Some(other)) = (self.0, other.0) else { return self };
        let end = |band: Band| band.start + band.len as i64;
        let are_runs = own.axis == other.axis && own.period == 0 && other.period == 0;
        if !are_runs || own.start.max(other.start) > end(own).min(end(other)) {
            return self;
        }
        let both = own.start.min(other.start) as usize..end(own).max(end(other)) as usize;
        Self::of(Band::single(own.axis, both), datum)
    }

    /// The `Window` of `prelude/memory.cuh` by which a kernel finds `seen`, which this covers.
    pub fn window(self, seen: Self, datum: &Datum) -> [u64; 7] {
        let Some(Band { axis, start, len, period }) = seen.0 else {
            return [u64::MAX, 0, 0, 0, 0, 0, 0];
        };
        let stride = self.0.filter(|own| own.period > 0).map_or(period, |own| own.len);
        let (offset, extent) = (self.position(axis, start), self.extents(datum)[axis]);
        [axis, start as usize, len, period, offset, stride, extent].map(|word| word as u64)
    }

    /// The copies that take the elements in both `bands` from one memory to another. Each memory
    /// covers one of the bands.
    pub fn routes(datum: &Datum, memories: [Self; 2], bands: [Self; 2]) -> SmallVec<[Route; 2]> {
        let bytes = datum.element_bytes();
        let strides = memories.map(|it| super::Layout::RowMajor.strides(it.extents(datum)));
        let mut routes = vec![([0; 2], SmallVec::<[Stride; 8]>::new())];
        for (axis, extent) in datum.extents::<MAX_RANK>().into_iter().enumerate() {
            let in_bytes = |pair: [usize; 2]| [0, 1].map(|at| pair[at] * strides[at][axis] * bytes);
            let runs = bands.map(|it| it.along(axis, extent).runs(extent));
            let positions = |run: Range<usize>| {
                (memories.map(|it| it.position(axis, run.start as i64)), run.len())
            };
            let combs = combs(intersection(runs).map(positions));
            let extend = |(outer, loops): &([usize; 2], SmallVec<_>), comb: &Comb| {
                let (own, mut loops) = (in_bytes(comb.starts), loops.clone());
                loops.push(Stride { count: comb.len, steps: in_bytes([1; 2]) });
                loops.push(Stride { steps: in_bytes(comb.teeth.steps), ..comb.teeth });
                ([outer[0] + own[0], outer[1] + own[1]], loops)
            };
            routes =
                routes.iter().flat_map(|it| combs.iter().map(|comb| extend(it, comb))).collect();
        }
        routes.into_iter().map(|(starts, loops)| Route::new(starts, bytes, loops)).collect()
    }

    fn along(self, axis: usize, extent: usize) -> Band {
        self.0.filter(|band| band.axis == axis).unwrap_or(Band::single(axis, 0..extent))
    }

    fn extents(self, datum: &Datum) -> [usize; MAX_RANK] {
        let mut extents = datum.extents();
        if let Some(band) = self.0 {
            extents[band.axis] = band.count(extents[band.axis]) * band.len;
        }
        extents
    }

    /// Where a coordinate that it holds is along that axis of its memory.
    fn position(self, axis: usize, coordinate: i64) -> usize {
        let band = self.0.filter(|band| band.axis == axis);
        band.map_or(coordinate as usize, |band| band.below(coordinate))
    }
}

/// Both are sorted.
fn intersection(
    runs: [impl Iterator<Item = Range<usize>>; 2],
) -> impl Iterator<Item = Range<usize>> {
    let [mut ours, mut theirs] = runs.map(Iterator::peekable);
    let next = move || {
        let (own, other) = (ours.peek()?.clone(), theirs.peek()?.clone());
        if own.end <= other.end { &mut ours } else { &mut theirs }.next();
        Some(own.start.max(other.start)..own.end.min(other.end))
    };
    std::iter::from_fn(next).filter(|run| !run.is_empty())
}

/// Each run is its position in both memories, and its length. Two kinds may take turns, as the
/// halos on either side of a tile do.
fn combs(runs: impl Iterator<Item = ([usize; 2], usize)>) -> Vec<Comb> {
    let mut combs = Vec::<Comb>::new();
    for (starts, len) in runs {
        let fits = |comb: &&mut Comb| {
            let Stride { count, steps } = comb.teeth;
            let is_next = |at: usize| starts[at] == comb.starts[at] + count * steps[at];
            comb.len == len && (count == 1 || (is_next(0) && is_next(1)))
        };
        match combs.iter_mut().rev().take(4).find(fits) {
            Some(Comb { starts: first, teeth, .. }) => {
                teeth.steps = [0, 1].map(|at| (starts[at] - first[at]) / teeth.count);
                teeth.count += 1;
            }
            None => combs.push(Comb { starts, len, teeth: Stride { count: 1, steps: [0; 2] } }),
        }
    }
    combs
}
