//! Rows, columns and slices of views, and the parameters of which a point owns a row or a column.
//!
//! A sub-view only turns its own indices into those of the whole view, which checks them. So
//! boundaries, halos and check mode work as they do there.

use std::array;

use stf_macros::intrinsics;

use super::slot::{InView, InViewMut, Slot};
use super::split::Indexed;
use super::view::sized;
use super::window::{Window, is_inside};
use super::{Param, Point, View, ViewIndex, ViewMut, fault};
use crate::data::{Element, Value};
use crate::hierarchy::{IntoShape, Shape};
use crate::ir::Type;

/// A number of axes as a type, for the bound [`SplitsInto`].
#[derive(Debug)]
pub enum Rank<const N: usize> {}

/// The bound that `N` axes split into `P` and `M`: it holds for [`Rank<N>`] if `N` is `P + M`.
///
/// [`View::row`] and [`View::column`] use it: an index of `P` coordinates leaves `M` axes.
#[diagnostic::on_unimplemented(
    message = "a {P}-dimensional index does not leave the right number of the array's axes",
    note = "the axes of the index and those of the row or column must add up to the array's",
    note = "a point of `RowsMut<T, N, M>` or `ColumnsMut<T, N, M>` owns `M` axes, by default one"
)]
pub trait SplitsInto<const P: usize, const M: usize> {}

macro_rules! splits {
    ($($whole:literal = $index:literal + $rest:literal;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl SplitsInto<$index, $rest> for Rank<$whole> {}
    )*};
}
splits! {
    1 = 0 + 1;
    2 = 0 + 2; 2 = 1 + 1;
    3 = 0 + 3; 3 = 1 + 2; 3 = 2 + 1;
    4 = 0 + 4; 4 = 1 + 3; 4 = 2 + 2; 4 = 3 + 1;
}

/// Where a part with `M` axes lies in a view with `N`.
#[derive(Clone, Copy, Debug)]
struct Placement<const N: usize, const M: usize> {
    /// The coordinates of its first element.
    origin: [i64; N],
    /// Its axes are those of the view from this one on.
    first_axis: usize,
    extents: [usize; M],
    /// A slice checks an index against its own extents first.
    is_slice: bool,
}

impl<const N: usize, const M: usize> Placement<N, M> {
    /// All of the `M` axes from `first_axis` on, at `index` on the others.
    #[inline(always)]
    fn across<const P: usize>(extents: [usize; N], first_axis: usize, index: [i64; P]) -> Self {
        let origin = array::from_fn(|axis| match axis.checked_sub(first_axis) {
            None => index[axis],
            Some(own) if own < M => 0,
            Some(_) => index[axis - M],
        });
        let extents = array::from_fn(|axis| extents[first_axis + axis]);
        Self { origin, first_axis, extents, is_slice: false }
    }

    #[inline(always)]
    fn moved(self, by: [i64; M]) -> [i64; N] {
        let mut coords = self.origin;
        for axis in 0..M {
            let along = &mut coords[self.first_axis + axis];
            *along = along.wrapping_add(by[axis]);
        }
        coords
    }

    #[inline(always)]
    fn slice(self, shape: Shape<M>) -> Self {
        Self { origin: self.moved(shape.start()), extents: shape.extents(), is_slice: true, ..self }
    }

    /// Whether every index between these first and last ones of each axis is in bounds.
    #[inline(always)]
    fn spans(self, window: &Window<N>, axes: &[Option<(i64, i64)>]) -> bool {
        let (mut first, mut last, mut is_inside) = ([0; M], [0; M], axes.len() == M);
        for axis in 0..M.min(axes.len()) {
            (first[axis], last[axis]) = axes[axis].unwrap_or((-1, -1));
            is_inside &=
                first[axis] >= 0 && last[axis] >= 0 && (last[axis] as usize) < self.extents[axis];
        }
        let (first, last) = (self.moved(first), self.moved(last));
        for axis in 0..N {
            is_inside &= window.has(axis, first[axis], last[axis]);
        }
        is_inside
    }

    #[inline(always)]
    #[track_caller]
    fn locate(self, index: [i64; M], is_proven: bool) -> [i64; N] {
        for axis in 0..M {
            let (index, extent) = (index[axis], self.extents[axis]);
            if self.is_slice && !is_inside(is_proven, || (index as usize) < extent) {
                fault::out_of_bounds(index, extent, axis, M);
            }
        }
        self.moved(index)
    }
}

macro_rules! sub_views {
    ($($(#[$doc:meta])* $sub:ident of $view:ident in $memory:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $sub<T, const N: usize = 2, const M: usize = 1> {
            view: $view<T, N>,
            placement: Placement<N, M>,
            /// As in `Indexed::__covered`.
            is_covered: bool,
        }

        sized!([T: Element, const N: usize, const M: usize] $sub<T, N, M>, M, |sub| sub.placement.extents);

        #[intrinsics]
        impl<T: Element, const N: usize, const M: usize> $sub<T, N, M> {
            /// Returns the elements in `shape`, as [`View::slice`] does.
            #[inline(always)]
            pub fn slice(self, shape: impl IntoShape<M>) -> Self {
                Self { placement: self.placement.slice(Shape::new(shape)), ..self }
            }
        }

        #[doc(hidden)]
        impl<T: Element, const N: usize, const M: usize> $sub<T, N, M> {
            #[inline(always)]
            #[track_caller]
            pub fn __at(self, index: impl ViewIndex<M>) -> Slot<T, $memory> {
                let mut window = self.view.window();
                window.is_proven |= self.is_covered;
                let coords = self.placement.locate(index.__coords(), window.is_proven);
                // SAFETY: no task writes a `View`. In the other case, the coordinates that the index
                // does not move are those of a point that no other thread has.
                unsafe { self.view.elements.slot(window, coords, $memory) }
            }

            #[inline(always)]
            #[track_caller]
            pub fn __at_mut(self, index: impl ViewIndex<M>) -> Slot<T, $memory> {
                self.__at(index)
            }
        }

        impl<T: Element, const N: usize, const M: usize> Indexed for $sub<T, N, M> {
            type Covered<'a> = Self;

            #[inline(always)]
            fn __covered(&self, is_covered: bool) -> Self {
                Self { is_covered, ..*self }
            }

            #[inline(always)]
            fn __spans<const AXES: usize>(&self, axes: [Option<(i64, i64)>; AXES]) -> bool {
                self.placement.spans(&self.view.window(), &axes)
            }
        }

        // SAFETY: it has neither `Drop` nor `Deref`.
        unsafe impl<T: Element, const N: usize, const M: usize> Value for $sub<T, N, M> {
            fn __type() -> Type {
                Type::SubView { view: $view::<T, N>::__type().into(), rank: M }
            }
        }
    )*};
}
sub_views! {
    /// A row, a column or a slice of a [`View`], which a kernel can read.
    ///
    /// The view has `N` axes. The sub-view has `M`, and its indices start at 0.
    SubView of View in InView;
    /// The row or column that a point owns in a [`RowsMut`] or a [`ColumnsMut`], or a slice of it.
    ///
    /// The array has `N` axes, and the sub-view has `M`. A kernel can read and write the sub-view
    /// at any index.
    SubViewMut of ViewMut in InViewMut;
}

#[intrinsics]
impl<T: Element, const N: usize> View<T, N> {
    /// Returns the elements whose first coordinates are `index`: `x.row(r)[c]` is `x[[r, c]]`.
    #[inline(always)]
    pub fn row<const P: usize, const M: usize>(self, index: impl ViewIndex<P>) -> SubView<T, N, M>
    where
        Rank<N>: SplitsInto<P, M>,
    {
        SubView {
            view: self,
            is_covered: false,
            placement: Placement::across(self.extents(), P, index.__coords()),
        }
    }

    /// Returns the elements whose last coordinates are `index`: `x.column(c)[r]` is `x[[r, c]]`.
    #[inline(always)]
    pub fn column<const P: usize, const M: usize>(
        self,
        index: impl ViewIndex<P>,
    ) -> SubView<T, N, M>
    where
        Rank<N>: SplitsInto<P, M>,
    {
        SubView {
            view: self,
            is_covered: false,
            placement: Placement::across(self.extents(), 0, index.__coords()),
        }
    }

    /// Returns the elements in `shape`: `x.slice(2..5)[0]` is `x[2]`.
    ///
    /// An index is checked against the slice, and then against the array.
    #[inline(always)]
    pub fn slice(self, shape: impl IntoShape<N>) -> SubView<T, N, N> {
        let whole = Placement::across(self.extents(), 0, []);
        SubView { view: self, is_covered: false, placement: whole.slice(Shape::new(shape)) }
    }
}

#[diagnostic::on_unimplemented(
    message = "a `RowsMut` or `ColumnsMut` is indexed through the part that a point owns",
    note = "write `y.row(i)[column]` or `y.column(i)[row]`, where `i` is the kernel's point"
)]
pub trait IndexOfWhole {
    /// No type has this trait: it is there for its message.
    fn impossible(self) -> !;
}

macro_rules! owned_parts {
    ($($(#[$doc:meta])* $name:ident, $(#[$part_doc:meta])* $part:ident: $own_first:expr, $point_first:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name<T, const N: usize = 2, const M: usize = 1>(ViewMut<T, N>);

        sized!([T: Element, const N: usize, const M: usize] $name<T, N, M>, N, |all| all.0.extents());

        #[intrinsics]
        impl<T: Element, const N: usize, const M: usize> $name<T, N, M> {
            $(#[$part_doc])*
            #[inline(always)]
            #[track_caller]
            pub fn $part<const P: usize>(self, point: Point<P>) -> SubViewMut<T, N, M>
            where
                Rank<N>: SplitsInto<P, M>,
            {
                let extents = self.extents();
                point.require_partition_of(&extents, $point_first);
                SubViewMut { view: self.0, is_covered: false, placement: Placement::across(extents, $own_first, point.coords()) }
            }
        }

        #[doc(hidden)]
        impl<T: Element, const N: usize, const M: usize> $name<T, N, M> {
            pub fn __at(self, index: impl IndexOfWhole) -> Slot<T, InViewMut> {
                index.impossible()
            }

            pub fn __at_mut(self, index: impl IndexOfWhole) -> Slot<T, InViewMut> {
                index.impossible()
            }
        }

        // SAFETY: it has neither `Drop` nor `Deref`.
        unsafe impl<T: Element, const N: usize, const M: usize> Value for $name<T, N, M> {
            fn __type() -> Type {
                ViewMut::<T, N>::__type()
            }
        }

        // SAFETY: `assemble` keeps nothing.
        unsafe impl<T: Element, const N: usize, const M: usize> Param for $name<T, N, M> {
            type Parts = ViewMut<T, N>;

            #[inline(always)]
            fn assemble(view: ViewMut<T, N>) -> Self {
                Self(view)
            }
        }
    )*};
}
owned_parts! {
    /// A kernel parameter for an array of which each point reads and writes one whole row.
    ///
    /// The array has `N` axes. A row is all of the last `M` axes, and the points are indices of the
    /// other axes. The caller passes `data.rw()` or `data.write()`.
    ///
    /// ```
    /// use stf_core::prelude::*;
    ///
    /// #[kernel]
    /// fn running_sums(i: Point, x: RowsMut<u32, 2>) {
    ///     let row = x.row(i);
    ///     for column in 1..row.len() {
    ///         row[column] += row[column - 1];
    ///     }
    /// }
    ///
    /// let flow = Flow::new()?;
    /// let x = flow.array([2, 3], vec![1, 2, 3, 4, 5, 6])?;
    /// flow.parallel_for(2, running_sums(x.rw()))?;
    /// assert_eq!(flow.take(x)?, [1, 3, 6, 4, 9, 15]);
    /// # Ok::<(), stf_core::Error>(())
    /// ```
    RowsMut,
    /// Returns the row that `point` owns: the elements whose first coordinates are the point's.
    row: P, 0;

    /// A kernel parameter for an array of which each point reads and writes one whole column.
    ///
    /// The array has `N` axes. A column is all of the first `M` axes, and the points are indices of
    /// the other axes. So neighbouring points use neighbouring elements, which suits vectors. The
    /// caller passes `data.rw()` or `data.write()`.
    ColumnsMut,
    /// Returns the column that `point` owns: the elements whose last coordinates are the point's.
    column: 0, M;
}
