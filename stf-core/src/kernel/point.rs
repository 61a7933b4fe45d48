//! Positions: the point that a thread owns, and any other.

use std::array;

use stf_macros::intrinsics;

use super::{Integer, fault};
use crate::data::Value;
use crate::hierarchy::Shape;
use crate::ir::Type;
use crate::sealed::Sealed;

/// The position that one call of a kernel works on, in a shape with `N` axes.
///
/// A point is the first parameter of a [`parallel_for`](crate::Flow::parallel_for) kernel, and is
/// what [`th.partition(..)`](crate::Threads::partition) yields in a `launch`. It belongs to the
/// calling thread alone, which is why only a point can index a [`ViewMut`](crate::ViewMut).
///
/// ```
/// use stf_core::prelude::*;
///
/// #[kernel]
/// fn number(i: Point<2>, table: ViewMut<i64, 2>) {
///     let [row, column] = i.coords();
///     table[i] = 10 * row + column;
/// }
///
/// let flow = Flow::new()?;
/// let table = flow.unwritten([2, 3]);
/// flow.parallel_for(table.shape(), number(table.write()))?;
/// assert_eq!(flow.take(table)?, [0, 1, 2, 10, 11, 12]);
/// # Ok::<(), stf_core::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Point<const N: usize = 1> {
    coords: [i64; N],
    /// The shape that was partitioned. Two shapes are dealt out differently, so a view must
    /// accept points of only one. A `parallel_for` has just one, checked at submission.
    partitioned: Option<Shape<N>>,
}

/// A position that the calling thread need not own, such as a neighbour of a [`Point`].
///
/// A `Coord` indexes every view except a [`ViewMut`](crate::ViewMut).
#[derive(Clone, Copy)]
pub struct Coord<const N: usize = 1> {
    coords: [i64; N],
}

impl<const N: usize> Point<N> {
    /// # Safety
    ///
    /// No other thread of the task gets this point, and it is inside every `ViewMut` of the task.
    #[inline(always)]
    pub(crate) unsafe fn owned(coords: [i64; N]) -> Self {
        Self { coords, partitioned: None }
    }

    /// Fails the thread if this is from a partition of anything but the `extents` from `first_axis` on.
    #[inline(always)]
    #[track_caller]
    pub(super) fn require_partition_of(self, extents: &[usize], first_axis: usize) {
        let Some(shape) = self.partitioned else { return };
        for axis in 0..N {
            let (start, len, extent) =
                (shape.start()[axis], shape.extents()[axis], extents[first_axis + axis]);
            if start != 0 || len != extent {
                fault::not_own(start, len, extent, first_axis + axis);
            }
        }
    }
}

impl<const N: usize> Coord<N> {
    #[inline(always)]
    pub(super) fn new(coords: [i64; N]) -> Self {
        Self { coords }
    }
}

macro_rules! positions {
    ($($position:ident)*) => {$(
        #[intrinsics]
        impl<const N: usize> $position<N> {
            /// Returns the coordinates, slowest axis first.
            #[inline(always)]
            pub fn coords(self) -> [i64; N] {
                self.coords
            }

            /// Returns the position that lies `by` away, as in `i.offset(-1)` or
            /// `i.offset([0, 1])`.
            #[inline(always)]
            pub fn offset(self, by: impl Offset<N>) -> Coord<N> {
                let by = by.__distances();
                Coord::new(array::from_fn(|axis| self.coords[axis].wrapping_add(by[axis])))
            }
        }

        #[intrinsics]
        impl $position<1> {
            /// Returns the one coordinate as a `usize`. A negative coordinate wraps around.
            #[inline(always)]
            pub fn index(self) -> usize {
                self.coords[0] as usize
            }
        }

        // SAFETY: it has neither `Drop` nor `Deref`.
        unsafe impl<const N: usize> Value for $position<N> {
            fn __type() -> Type {
                Type::$position(N)
            }
        }

        impl<const N: usize> Sealed for $position<N> {}

        impl<const N: usize> ViewIndex<N> for $position<N> {
            #[inline(always)]
            fn __coords(self) -> [i64; N] {
                self.coords
            }
        }
    )*};
}
positions!(Point Coord);

/// What a partition yields.
pub trait Visited<const N: usize>: Value {
    fn in_partition(coords: [i64; N], shape: Shape<N>) -> Self;
}

impl<const N: usize> Visited<N> for Point<N> {
    #[inline(always)]
    fn in_partition(coords: [i64; N], shape: Shape<N>) -> Self {
        Self { coords, partitioned: Some(shape) }
    }
}

impl<const N: usize> Visited<N> for Coord<N> {
    #[inline(always)]
    fn in_partition(coords: [i64; N], _: Shape<N>) -> Self {
        Self { coords }
    }
}

/// An index into a view with `N` axes.
///
/// An index is a [`Point`], a [`Coord`], an array of `N` integers, a `usize` for one axis, or `()`
/// for a scalar. In square brackets, any other integer type can stand for the `usize`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a {N}-dimensional index",
    note = "use a point, an integer for one axis, `[row, column]` for two, or `()` for a scalar",
    note = "as an argument, such as that of `row`, a single integer is a `usize`"
)]
pub trait ViewIndex<const N: usize>: Sealed {
    #[doc(hidden)]
    fn __coords(self) -> [i64; N];
}

// With more integer types, an untyped index would fall back to `i32`, where a slice's is `usize`.
// `index.rs` lets the others into square brackets.
impl ViewIndex<1> for usize {
    #[inline(always)]
    fn __coords(self) -> [i64; 1] {
        [self as i64]
    }
}

impl<I: Integer, const N: usize> ViewIndex<N> for [I; N] {
    #[inline(always)]
    fn __coords(self) -> [i64; N] {
        array::from_fn(|axis| self[axis].__cast())
    }
}

impl ViewIndex<0> for () {
    #[inline(always)]
    fn __coords(self) -> [i64; 0] {
        []
    }
}

/// A distance by which [`Point::offset`] moves a position with `N` axes.
///
/// An offset is a [`Coord`], an array of `N` integers, or one integer for one axis.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a {N}-dimensional offset")]
pub trait Offset<const N: usize>: Sealed {
    #[doc(hidden)]
    fn __distances(self) -> [i64; N];
}

impl<const N: usize> Offset<N> for Coord<N> {
    #[inline(always)]
    fn __distances(self) -> [i64; N] {
        self.coords
    }
}

impl<I: Integer> Offset<1> for I {
    #[inline(always)]
    fn __distances(self) -> [i64; 1] {
        [self].__coords()
    }
}

impl<I: Integer, const N: usize> Offset<N> for [I; N] {
    #[inline(always)]
    fn __distances(self) -> [i64; N] {
        self.__coords()
    }
}

/// The row-major position of `index`.
#[inline(always)]
pub(super) fn position<const N: usize>(index: impl ViewIndex<N>, extents: [usize; N]) -> usize {
    let (coords, mut position) = (index.__coords(), 0_usize);
    for axis in 0..N {
        position = position.wrapping_mul(extents[axis]).wrapping_add(coords[axis] as usize);
    }
    position
}

/// The same, but it fails the thread if the index is out of bounds.
#[inline(always)]
#[track_caller]
pub(super) fn checked_position<const N: usize>(
    index: impl ViewIndex<N>,
    extents: [usize; N],
) -> usize {
    let coords = index.__coords();
    for axis in 0..N {
        if coords[axis] as usize >= extents[axis] {
            fault::out_of_bounds(coords[axis], extents[axis], axis, N);
        }
    }
    position(Coord::new(coords), extents)
}

/// An index that a [`ViewMut`](crate::ViewMut) accepts: only a [`Point`], which the calling thread
/// owns.
#[diagnostic::on_unimplemented(
    message = "a `ViewMut` is indexed only by the thread's own `Point<{N}>`, not by `{Self}`",
    label = "another thread may own this element",
    note = "to own a row or a column, make the parameter a `RowsMut` or a `ColumnsMut`; to read and \
            write anywhere, a `Shared`; to update elements that other threads update too, an `Atomic`",
    note = "the point must also have as many axes as the view"
)]
pub trait OwnPoint<const N: usize>: Sealed {
    #[doc(hidden)]
    #[track_caller]
    fn own_position(self, extents: [usize; N]) -> usize;
}

#[diagnostic::do_not_recommend]
impl<const N: usize> OwnPoint<N> for Point<N> {
    #[inline(always)]
    fn own_position(self, extents: [usize; N]) -> usize {
        self.require_partition_of(&extents, 0);
        position(self, extents)
    }
}
