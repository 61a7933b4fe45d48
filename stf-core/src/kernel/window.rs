//! The part of an array that a thread may use, and where that is if the rank holds only a band.

use std::ptr::NonNull;

use super::point::position;
use super::{Boundaries, Coord, fault};
use crate::data::Datum;
use crate::hierarchy::Band;

/// Says for each `View` in turn, given its extents, to which single run it is confined.
pub type Confiner<'a> = dyn FnMut(&[usize]) -> Option<Band> + 'a;

/// A box inside the array. Checking against it stands for the check against the extents.
#[derive(Clone, Copy, Debug)]
pub(super) struct Window<const N: usize> {
    pub low: [usize; N],
    pub len: [usize; N],
    /// How many elements of the array come before those that are in memory.
    pub skipped: usize,
    /// They outlive the task's threads.
    pub boundaries: Option<NonNull<Boundaries>>,
    /// Whether an earlier check has covered every index, so that none is checked.
    pub is_proven: bool,
}

/// How many elements of `datum`'s array come before those that are in memory.
#[inline]
pub(super) fn skipped_elements(datum: &Datum) -> usize {
    datum.band().map_or(0, |rows| rows.start * datum.row_len())
}

impl<const N: usize> Window<N> {
    #[inline(always)]
    pub fn whole(extents: [usize; N], skipped: usize, is_proven: bool) -> Self {
        Self { low: [0; N], len: extents, skipped, boundaries: None, is_proven }
    }

    #[inline]
    pub fn of(datum: &Datum, boundaries: &Boundaries) -> Self {
        let mut window = Self::whole(datum.extents(), skipped_elements(datum), false);
        if let Some((rows, low)) = datum.band().zip(window.low.first_mut()) {
            *low = rows.start;
        }
        Self { boundaries: (!boundaries.are_none()).then(|| boundaries.into()), ..window }
    }

    #[inline]
    pub fn confined(mut self, extents: [usize; N], confiner: &mut Confiner<'_>) -> Self {
        if let Some(Band { axis, start, len, .. }) = confiner(&extents) {
            let (start, end) = (start as usize, self.low[axis] + self.len[axis]);
            assert!(
                (self.low[axis]..=end).contains(&start) && len <= end - start,
                "it lies inside"
            );
            (self.low[axis], self.len[axis]) = (start, len);
        }
        self
    }

    /// Whether it has the indices `first..=last` of that axis.
    #[inline(always)]
    pub fn has(&self, axis: usize, first: i64, last: i64) -> bool {
        let is_inside = |index: i64| (index as usize).wrapping_sub(self.low[axis]) < self.len[axis];
        is_inside(first) & is_inside(last)
    }

    /// The row-major position in memory of the element for `coords`, or the address of the boundary's
    /// constant. It fails the thread if there is neither.
    #[inline(always)]
    #[track_caller]
    pub fn position(self, mut coords: [i64; N], extents: [usize; N]) -> Result<usize, *mut u8> {
        // One branch around all the checks lets the compiler take it out of a loop.
        if self.is_proven && !cfg!(debug_assertions) {
            return Ok(position(Coord::new(coords), extents) - self.skipped);
        }
        for axis in 0..N {
            let index = coords[axis];
            if is_inside(cfg!(debug_assertions) && self.is_proven, || self.has(axis, index, index))
            {
                continue;
            }
            let Some(boundaries) = self.boundaries else {
                fault::outside_window(index, extents[axis], axis, N)
            };
            // SAFETY: they outlive the thread.
            let boundaries = unsafe { boundaries.as_ref() };
            let (low, len) = (self.low[axis], self.len[axis]);
            coords[axis] = beyond(boundaries, index, extents[axis], (low, len), (axis, N))
                .ok_or(boundaries.constant.as_ptr().cast_mut())?;
        }
        Ok(position(Coord::new(coords), extents) - self.skipped)
    }
}

/// Makes the `check` of an index, unless it `is_proven`. A debug build makes it anyway, which tests the
/// proof.
#[inline(always)]
pub(super) fn is_inside(is_proven: bool, check: impl Fn() -> bool) -> bool {
    debug_assert!(!is_proven || check(), "stf took an index to be in bounds, and it is not");
    is_proven || check()
}

/// As `Boundaries::resolve`, for an index outside the window `low..low + len`.
#[cold]
#[inline(never)]
#[track_caller]
fn beyond(
    boundaries: &Boundaries,
    mut index: i64,
    extent: usize,
    (low, len): (usize, usize),
    (axis, rank): (usize, usize),
) -> Option<i64> {
    if index as usize >= extent {
        index = boundaries.resolve(axis, index, extent)?;
    }
    if (index as usize).wrapping_sub(low) >= len {
        fault::outside_window(index, extent, axis, rank);
    }
    Some(index)
}
