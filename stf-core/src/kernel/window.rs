//! The part of an array that a thread may use, and where that is if the rank holds only a band.

use super::point::position;
use super::{Coord, OwnPoint, ViewIndex, fault};
use crate::data::Datum;
use crate::hierarchy::Band;

/// Says for each `View` in turn, given its extents, to which single run it is confined.
pub type Confiner<'a> = dyn FnMut(&[usize]) -> Option<Band> + 'a;

/// A box inside the array. Checking against it stands for the check against the extents.
#[derive(Clone, Copy, Debug)]
pub(super) struct Window<const N: usize> {
    low: [usize; N],
    len: [usize; N],
    skipped: Skipped<N>,
    pub is_whole: bool,
}

/// How many elements of an array come before those that are in memory.
#[derive(Clone, Copy, Debug)]
pub(super) struct Skipped<const N: usize>(usize);

impl<const N: usize> Skipped<N> {
    #[inline(always)]
    pub fn whole(_: [usize; N]) -> Self {
        Self(0)
    }

    #[inline]
    pub fn of(datum: &Datum) -> Self {
        Self(datum.band().map_or(0, |rows| rows.start * datum.row_len()))
    }

    #[inline(always)]
    pub fn confined(self, _: [usize; N], _: &mut Confiner<'_>) -> Self {
        self
    }

    /// A rank is given only points of its own band.
    #[inline(always)]
    #[track_caller]
    pub fn position(self, index: impl OwnPoint<N>, extents: [usize; N]) -> usize {
        index.own_position(extents) - self.0
    }
}

impl<const N: usize> Window<N> {
    #[inline(always)]
    pub fn whole(extents: [usize; N]) -> Self {
        Self { low: [0; N], len: extents, skipped: Skipped(0), is_whole: true }
    }

    #[inline]
    pub fn of(datum: &Datum) -> Self {
        let mut window = Self { skipped: Skipped::of(datum), ..Self::whole(datum.extents()) };
        if let Some((rows, low)) = datum.band().zip(window.low.first_mut()) {
            (*low, window.is_whole) = (rows.start, false);
        }
        window
    }

    #[inline]
    pub fn confined(mut self, extents: [usize; N], confiner: &mut Confiner<'_>) -> Self {
        if let Some(Band { axis, start, len, .. }) = confiner(&extents) {
            let (start, end) = (start as usize, self.low[axis] + self.len[axis]);
            assert!(
                (self.low[axis]..=end).contains(&start) && len <= end - start,
                "it lies inside"
            );
            (self.low[axis], self.len[axis], self.is_whole) = (start, len, false);
        }
        self
    }

    /// The row-major position of `index`. It fails the thread if that is outside.
    #[inline(always)]
    #[track_caller]
    pub fn position(self, index: impl ViewIndex<N>, extents: [usize; N]) -> usize {
        let coords = index.__coords();
        for axis in 0..N {
            if (coords[axis] as usize).wrapping_sub(self.low[axis]) >= self.len[axis] {
                fault::outside_window(coords[axis], extents[axis], axis, N);
            }
        }
        position(Coord::new(coords), extents) - self.skipped.0
    }
}
