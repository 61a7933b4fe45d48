//! The part of a `View` that a thread may read.

use super::point::position;
use super::{Coord, ViewIndex, fault};
use crate::hierarchy::Band;

/// Says for each `View` in turn, given its extents, to which single run it is confined.
pub type Confiner<'a> = dyn FnMut(&[usize]) -> Option<Band> + 'a;

/// A box inside the array. Checking against it stands for the check against the extents.
#[derive(Clone, Copy, Debug)]
pub(super) struct Window<const N: usize> {
    low: [usize; N],
    len: [usize; N],
    pub is_whole: bool,
}

impl<const N: usize> Window<N> {
    #[inline(always)]
    pub fn whole(extents: [usize; N]) -> Self {
        Self { low: [0; N], len: extents, is_whole: true }
    }

    #[inline]
    pub fn confined(extents: [usize; N], confiner: &mut Confiner<'_>) -> Self {
        let mut window = Self::whole(extents);
        if let Some(Band { axis, start, len, .. }) = confiner(&extents) {
            assert!(start >= 0 && start as usize + len <= extents[axis], "it lies inside");
            (window.low[axis], window.len[axis], window.is_whole) = (start as usize, len, false);
        }
        window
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
        position(Coord::new(coords), extents)
    }
}
