//! Boxes of integer points.

use std::fmt;
use std::ops::Range;

use stf_macros::intrinsics;

use super::{Part, PartIter};
use crate::sealed::Sealed;

pub(crate) const MAX_RANK: usize = 4;

/// A rectangular set of points with `N` axes, such as the indices of an array.
///
/// [`Flow::parallel_for`](crate::Flow::parallel_for) runs a kernel over a shape. The axes are
/// listed slowest first, and their bounds may be negative.
///
/// ```
/// use stf_core::Shape;
///
/// let interior = Shape::new([10..100, -10..10]).inner(2);
/// assert_eq!(interior, Shape::new([12..98, -8..8]));
/// assert_eq!(interior.len(), 86 * 16);
/// ```
///
/// It has at most 4 axes:
///
/// ```compile_fail,E0080
/// stf_core::Shape::new([2; 5]);
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Shape<const N: usize = 1> {
    start: [i64; N],
    extents: [usize; N],
}

#[intrinsics]
impl<const N: usize> Shape<N> {
    /// Creates a shape from a length, a range, an array of either, or `()` for a single point with
    /// no axes.
    #[inline]
    pub fn new(bounds: impl IntoShape<N>) -> Self {
        bounds.into_shape()
    }

    /// Returns the lowest coordinate on each axis.
    #[inline]
    pub fn start(self) -> [i64; N] {
        self.start
    }

    /// Returns the number of points along each axis.
    #[inline]
    pub fn extents(self) -> [usize; N] {
        self.extents
    }

    /// Returns the number of points, or `usize::MAX` if there are more.
    #[inline]
    pub fn len(self) -> usize {
        self.extents.into_iter().fold(1, usize::saturating_mul)
    }

    /// Returns whether the shape has no points.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.extents.contains(&0)
    }

    /// Returns the shape without `margin` points at both ends of every axis.
    #[inline]
    pub fn inner(self, margin: usize) -> Self {
        Self {
            start: self.start.map(|start| start.saturating_add_unsigned(margin as u64)),
            extents: self.extents.map(|extent| extent.saturating_sub(margin.saturating_mul(2))),
        }
    }

    /// Returns whether the shape holds the point with these coordinates.
    #[inline]
    pub fn contains(self, point: [i64; N]) -> bool {
        (0..N).all(|axis| self.bounds(axis).contains(&point[axis].into()))
    }
}

impl<const N: usize> Shape<N> {
    #[inline]
    pub(crate) fn from_parts(start: [i64; N], extents: [usize; N]) -> Self {
        Self { start, extents }
    }

    /// Whether the count of points and every coordinate fit in an `i64`.
    pub(crate) fn is_representable(self) -> bool {
        self.len() <= i64::MAX as usize
            && (0..N).all(|axis| self.bounds(axis).end <= i64::MAX.into())
    }

    /// Whether every point is an index into an array with these extents.
    #[inline]
    pub(crate) fn fits_in(self, extents: &[usize]) -> bool {
        self.fits_when_moved(&[0; N], extents)
    }

    #[inline]
    pub(crate) fn fits_when_moved(self, by: &[i64], extents: &[usize]) -> bool {
        let fits = |axis: usize| {
            let (Range { start, end }, by) = (self.bounds(axis), i128::from(by[axis]));
            start + by >= 0 && end + by <= extents[axis] as i128
        };
        extents.len() == N && (self.is_empty() || (0..N).all(fits))
    }

    #[inline]
    fn bounds(self, axis: usize) -> Range<i128> {
        let start = i128::from(self.start[axis]);
        start..start + self.extents[axis] as i128
    }
}

impl<const N: usize> IntoIterator for Shape<N> {
    type Item = [i64; N];
    type IntoIter = PartIter<N>;

    #[inline]
    fn into_iter(self) -> PartIter<N> {
        Part::whole(self).into_iter()
    }
}

impl<const N: usize> fmt::Display for Shape<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if N == 0 {
            return f.write_str("()");
        }
        (0..N).try_for_each(|axis| {
            write!(f, "{}{:?}", if axis == 0 { "" } else { " x " }, self.bounds(axis))
        })
    }
}

impl<const N: usize> fmt::Debug for Shape<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Shape({self})")
    }
}

/// One axis of a shape: a length, or a range of `i32`, `i64`, `isize`, `u32`, `u64` or `usize`.
pub trait Axis: Sealed {
    #[doc(hidden)]
    fn start_and_extent(self) -> (i64, usize);
}

impl Axis for usize {
    #[inline]
    fn start_and_extent(self) -> (i64, usize) {
        (0, self)
    }
}

impl<T> Sealed for Range<T> {}

macro_rules! range_axes {
    ($($bound:ty)*) => {$(
        impl Axis for Range<$bound> {
            #[inline]
            fn start_and_extent(self) -> (i64, usize) {
                // A start past `i64::MAX` is clamped, which leaves the shape unrepresentable.
                let start = i64::try_from(self.start as i128).unwrap_or(i64::MAX);
                (start, (self.end as i128 - self.start as i128).max(0) as usize)
            }
        }
    )*};
}
range_axes!(i32 i64 isize u32 u64 usize);

/// A value that converts to a [`Shape`]: an [`Axis`], an array of axes, `()`, or a shape.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a {N}-dimensional shape",
    note = "a shape is a `usize`, a range, an array of either, `()`, or `data.shape()`"
)]
pub trait IntoShape<const N: usize>: Sealed {
    #[doc(hidden)]
    fn into_shape(self) -> Shape<N>;
}

impl<const N: usize> Sealed for Shape<N> {}

impl<const N: usize> IntoShape<N> for Shape<N> {
    #[inline]
    fn into_shape(self) -> Self {
        self
    }
}

impl<A: Axis, const N: usize> IntoShape<N> for [A; N] {
    #[inline]
    fn into_shape(self) -> Shape<N> {
        const { assert!(N <= MAX_RANK, "a shape has at most 4 axes") };
        let axes = self.map(Axis::start_and_extent);
        Shape { start: axes.map(|axis| axis.0), extents: axes.map(|axis| axis.1) }
    }
}

impl<A: Axis> IntoShape<1> for A {
    #[inline]
    fn into_shape(self) -> Shape<1> {
        [self].into_shape()
    }
}

impl IntoShape<0> for () {
    #[inline]
    fn into_shape(self) -> Shape<0> {
        Shape { start: [], extents: [] }
    }
}
