//! The four ways in which a kernel sees an array.

use std::ptr::NonNull;

use stf_macros::intrinsics;

use super::check::{Checker, Watched};
use super::point::checked_position;
use super::slot::{InAtomic, InShared, InView, InViewMut, Slot};
use super::window::{Confiner, Skipped, Window};
use super::{Binding, Leaf, OwnPoint, Param, ViewIndex};
use crate::data::{DataOf, Element, Value};
use crate::hierarchy::Shape;
use crate::ir::{Type, ViewKind};

macro_rules! views {
    ($($(#[$doc:meta])* $view:ident in $memory:ident, $index:ident, $position:expr $(, $window:ident: $seen:ident)?;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $view<T, const N: usize = 1> {
            pub(super) start: *mut T,
            pub(super) extents: [usize; N],
            pub(super) watched: Option<NonNull<Watched>>,
            $(pub(super) $window: $seen<N>,)?
        }

        #[intrinsics]
        impl<T: Element, const N: usize> $view<T, N> {
            /// The box of its indices.
            #[inline(always)]
            pub fn shape(self) -> Shape<N> {
                Shape::new(self.extents)
            }

            /// The length of each axis, slowest first.
            #[inline(always)]
            pub fn extents(self) -> [usize; N] {
                self.extents
            }

            /// The number of elements.
            #[inline(always)]
            pub fn len(self) -> usize {
                self.shape().len()
            }

            /// Whether it has no elements.
            #[inline(always)]
            pub fn is_empty(self) -> bool {
                self.shape().is_empty()
            }
        }

        #[doc(hidden)]
        impl<T: Element, const N: usize> $view<T, N> {
            #[inline(always)]
            #[track_caller]
            pub fn __at(self, index: impl $index<N>) -> Slot<T, $memory> {
                let position = $position($(self.$window,)? index, self.extents);
                // SAFETY: the position is in bounds. No task writes a `View`, no other thread has
                // this point of a `ViewMut`, and the other two count as contended.
                unsafe { Slot::new(self.start.add(position), $memory, self.watched) }
            }

            #[inline(always)]
            #[track_caller]
            pub fn __at_mut(self, index: impl $index<N>) -> Slot<T, $memory> {
                self.__at(index)
            }
        }

        // SAFETY: it has neither `Drop` nor `Deref`.
        unsafe impl<T: Element, const N: usize> Value for $view<T, N> {
            fn __type() -> Type {
                Type::View { kind: ViewKind::$view, element: T::__type().into(), rank: N }
            }
        }

        // SAFETY: `assemble` keeps nothing.
        unsafe impl<T: Element, const N: usize> Param for $view<T, N> {
            type Parts = Self;

            #[inline(always)]
            fn assemble(view: Self) -> Self {
                view
            }
        }

        impl<T: Element, const N: usize> Binding for $view<T, N> {
            type Bound = ();
            type Opened = Self;
            type Partial = ();

            #[inline]
            unsafe fn open((): (), data: &mut DataOf<'_>, checker: Option<&Checker>) -> Self {
                let datum = data.take();
                let is_written = !matches!(ViewKind::$view, ViewKind::View);
                let may_race = matches!(ViewKind::$view, ViewKind::Shared);
                let watched = checker.and_then(|it| it.watch::<T>(datum, is_written, may_race));
                // SAFETY: the task is running, and its argument had this type.
                let (start, extents) = (unsafe { datum.start() }, datum.whole_extents());
                Self { start, extents, watched, $($window: $seen::of(datum))? }
            }

            $(#[inline]
            fn confine(view: Self, confiner: &mut Confiner<'_>) -> Self {
                Self { $window: view.$window.confined(view.extents, confiner), ..view }
            }

            #[inline(always)]
            fn unconfined(view: Self) -> Self {
                Self { $window: $seen::whole(view.extents), ..view }
            })?

            #[inline(always)]
            fn attach(view: Self, _: *mut (), may_watch: bool) -> Self {
                Self { watched: if may_watch { view.watched } else { None }, ..view }
            }

            fn list_leaves((): &(), visit: &mut impl FnMut(Leaf<'_>)) {
                visit(Leaf::Array);
            }

            super::param::no_reductions!();
        }
    )*};
}

views! {
    /// An array that a kernel reads anywhere. The caller passes `&data`, or `data.halo(..)`.
    View in InView, ViewIndex, Window::position, window: Window;

    /// An array of which each thread reads and writes its own [`Point`](crate::Point)s. The
    /// caller passes `data.rw()` or `data.write()`.
    ViewMut in InViewMut, OwnPoint, Skipped::position, skipped: Skipped;

    /// An array that a kernel reads and writes anywhere. Barriers give the order: without one, a
    /// read may or may not see another thread's write. The caller passes `data.rw()` or
    /// `data.write()`.
    Shared in InShared, ViewIndex, checked_position;

    /// An array that a kernel updates atomically, as in `bins[b].fetch_add(1)`. The caller passes
    /// `data.rw()` or `data.write()`.
    ///
    /// An element, or a field of one, that is an [`AtomicNumber`](crate::AtomicNumber) has `load`,
    /// `store`, `swap`, `compare_and_swap`, `fetch_add`, `fetch_sub`, `fetch_min`, `fetch_max`
    /// and, for integers, `fetch_and`, `fetch_or` and `fetch_xor`. All are relaxed, and all but
    /// `store` return the old value.
    Atomic in InAtomic, ViewIndex, checked_position;
}
