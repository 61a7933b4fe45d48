//! The four ways in which a kernel sees an array.

use std::ptr::NonNull;

use super::check::{Checker, Watched};
use super::opened::{Assumptions, ElementRange, Indices, OpenedLeaves, Relocation};
use super::slot::{InAtomic, InShared, InView, InViewMut, Memory, Slot};
use super::window::{Confiner, Window, skipped_elements};
use super::{Binding, Boundaries, Leaf, OwnPoint, Param, ViewIndex};
use crate::data::bytes::freeze_padding;
use crate::data::{DataOf, Element, Value};
use crate::hierarchy::Shape;
use crate::ir::{Type, ViewKind};

/// What every kind of view has.
#[derive(Clone, Copy, Debug)]
pub struct Elements<T, const N: usize> {
    pub(super) start: *mut T,
    pub(super) extents: [usize; N],
    /// How many are in memory, from `start` on.
    pub(super) held: usize,
    pub(super) watched: Option<NonNull<Watched>>,
}

impl<T: Element, const N: usize> Elements<T, N> {
    /// The element for `coords`, which are checked against `window`.
    ///
    /// # Safety
    ///
    /// The window is of these elements, and `memory` is as `Slot::new` asks for that one.
    #[inline(always)]
    #[track_caller]
    pub(super) unsafe fn slot<M: Memory>(
        self,
        window: Window<N>,
        coords: [i64; N],
        memory: M,
    ) -> Slot<T, M> {
        // SAFETY: the position is in bounds. Only a `View` has a constant, which is a `T`.
        unsafe {
            let (address, watched) = match window.position(coords, self.extents) {
                Ok(position) => (self.address(position), self.watched),
                Err(constant) => (constant.cast(), None),
            };
            Slot::new(address, memory, watched)
        }
    }

    /// # Safety
    ///
    /// The element is in memory. A debug build tests that, and so the footprint that it was chosen by.
    #[inline(always)]
    unsafe fn address(self, position: usize) -> *mut T {
        debug_assert!(position < self.held, "stf took an element to be unused, and it is not");
        // SAFETY: the caller's contract.
        unsafe { self.start.add(position) }
    }

    /// Returns how many elements come before those that are now in memory.
    #[inline(always)]
    fn move_to(&mut self, ElementRange { start, skipped, len }: ElementRange) -> usize {
        (self.start, self.held) = (start.cast(), len);
        skipped
    }

    #[inline(always)]
    fn attached(self, may_watch: bool) -> Self {
        Self { watched: if may_watch { self.watched } else { None }, ..self }
    }
}

/// An array that a kernel reads anywhere. The caller passes `&data`, `data.halo(..)`, or a
/// [boundary](crate::Bounded) such as `data.periodic()`.
#[derive(Clone, Copy, Debug)]
pub struct View<T, const N: usize = 1> {
    pub(super) elements: Elements<T, N>,
    window: Window<N>,
}

#[doc(hidden)]
impl<T: Element, const N: usize> View<T, N> {
    #[inline(always)]
    pub(super) fn window(self) -> Window<N> {
        self.window
    }
}

impl<T: Element, const N: usize> Binding for View<T, N> {
    type Bound = Boundaries;
    type Opened = Self;
    type Partial = ();

    #[inline]
    unsafe fn open(
        boundaries: &Boundaries,
        data: &mut DataOf<'_>,
        checker: Option<&Checker>,
    ) -> Self {
        let datum = data.take();
        let watched = checker.and_then(|it| it.watch::<T>(datum, false, false));
        // SAFETY: the task is running, and its argument had this type.
        let start = unsafe { datum.start() };
        let elements =
            Elements { start, extents: datum.whole_extents(), held: datum.len(), watched };
        Self { elements, window: Window::of(datum, boundaries) }
    }

    #[inline(always)]
    fn relocate(view: &mut Self, relocation: &mut Relocation<'_>) {
        view.window.skipped = view.elements.move_to(relocation.take_source(size_of::<T>()));
    }

    #[inline]
    fn confine(view: Self, confiner: &mut Confiner<'_>) -> Self {
        Self { window: view.window.confined(view.elements.extents, confiner), ..view }
    }

    #[inline]
    fn describe<'a>(Self { elements, window }: &'a Self, leaves: &mut OpenedLeaves<'a>) {
        leaves.add_view(&elements.extents, &window.low, &window.len);
        leaves.has_boundaries |= window.boundaries.is_some();
        leaves.has_bands |= window.len != elements.extents;
        // SAFETY: that many elements are in memory, and nothing writes them while the view is in use.
        unsafe { leaves.add_source(elements.start.cast(), elements.held * size_of::<T>()) };
    }

    #[inline(always)]
    fn assume(mut view: Self, assumptions: &mut Assumptions) -> Self {
        if let Some(start) = assumptions.take_start() {
            view.elements.start = start.cast_mut().cast();
        }
        view.window.is_proven = assumptions.indices == Indices::Proven;
        match assumptions.indices {
            Indices::Proven | Indices::WithoutBoundaries => view.window.boundaries = None,
            Indices::OfWholeArrays => {
                view.window = Window::whole(view.elements.extents, view.window.skipped, false)
            }
            Indices::Any => {}
        }
        view
    }

    #[inline(always)]
    fn attach(view: Self, _: *mut (), may_watch: bool) -> Self {
        Self { elements: view.elements.attached(may_watch), ..view }
    }

    fn list_leaves(boundaries: &Boundaries, visit: &mut impl FnMut(Leaf<'_>)) {
        visit(Leaf::Array(boundaries));
    }

    super::param::no_reductions!();
}

macro_rules! written_views {
    ($($(#[$doc:meta])* $view:ident, is_banded: $is_banded:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $view<T, const N: usize = 1> {
            pub(super) elements: Elements<T, N>,
            /// As in `Window`.
            skipped: usize,
            is_proven: bool,
        }

        impl<T: Element, const N: usize> $view<T, N> {
            #[inline(always)]
            pub(super) fn window(self) -> Window<N> {
                let skipped = if $is_banded { self.skipped } else { 0 };
                Window::whole(self.elements.extents, skipped, self.is_proven)
            }
        }

        impl<T: Element, const N: usize> Binding for $view<T, N> {
            type Bound = ();
            type Opened = Self;
            type Partial = ();

            #[inline]
            unsafe fn open((): &(), data: &mut DataOf<'_>, checker: Option<&Checker>) -> Self {
                let datum = data.take();
                let may_race = matches!(ViewKind::$view, ViewKind::Shared);
                let watched = checker.and_then(|it| it.watch::<T>(datum, true, may_race));
                // SAFETY: the task is running, and its argument had this type.
                let (start, extents) = (unsafe { datum.start() }, datum.whole_extents());
                freeze_padding::<T>(start);
                let elements = Elements { start, extents, held: datum.len(), watched };
                Self { elements, skipped: skipped_elements(datum), is_proven: false }
            }

            #[inline(always)]
            fn relocate(view: &mut Self, relocation: &mut Relocation<'_>) {
                view.skipped = view.elements.move_to(relocation.take());
            }

            #[inline]
            fn describe<'a>(view: &'a Self, leaves: &mut OpenedLeaves<'a>) {
                leaves.add_view(&view.elements.extents, &[], &view.elements.extents);
            }

            #[inline(always)]
            fn assume(view: Self, assumptions: &mut Assumptions) -> Self {
                Self { is_proven: assumptions.indices == Indices::Proven, ..view }
            }

            #[inline(always)]
            fn attach(view: Self, _: *mut (), may_watch: bool) -> Self {
                Self { elements: view.elements.attached(may_watch), ..view }
            }

            fn list_leaves((): &(), visit: &mut impl FnMut(Leaf<'_>)) {
                visit(Leaf::Array(&Boundaries::NONE));
            }

            super::param::no_reductions!();
        }
    )*};
}

written_views! {
    /// An array of which each thread reads and writes its own [`Point`](crate::Point)s. The
    /// caller passes `data.rw()` or `data.write()`.
    ViewMut, is_banded: true;

    /// An array that a kernel reads and writes anywhere. Barriers give the order: without one, a
    /// read may or may not see another thread's write. The caller passes `data.rw()` or
    /// `data.write()`.
    Shared, is_banded: false;

    /// An array that a kernel updates atomically, as in `bins[b].fetch_add(1)`. The caller passes
    /// `data.rw()` or `data.write()`.
    ///
    /// An element, or a field of one, that is an [`AtomicNumber`](crate::AtomicNumber) has `load`,
    /// `store`, `swap`, `compare_and_swap`, `fetch_add`, `fetch_sub`, `fetch_min`, `fetch_max`
    /// and, for integers, `fetch_and`, `fetch_or` and `fetch_xor`. All are relaxed, and all but
    /// `store` return the old value.
    Atomic, is_banded: false;
}

/// Gives a type the methods that tell its size, from an expression for its extents.
macro_rules! sized {
    ([$($generics:tt)*] $view:ty, $rank:ident, |$this:ident| $extents:expr) => {
        #[stf_macros::intrinsics]
        impl<$($generics)*> $view {
            /// The box of its indices.
            #[inline(always)]
            pub fn shape(self) -> Shape<$rank> {
                Shape::new(self.extents())
            }

            /// The length of each axis, slowest first.
            #[inline(always)]
            pub fn extents(self) -> [usize; $rank] {
                let $this = self;
                $extents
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
    };
}
pub(super) use sized;

macro_rules! views {
    ($($view:ident)*) => {$(
        sized!([T: Element, const N: usize] $view<T, N>, N, |view| view.elements.extents);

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
    )*};
}
views!(View ViewMut Shared Atomic);

macro_rules! indexed_anywhere {
    ($($view:ident in $memory:ident;)*) => {$(
        #[doc(hidden)]
        impl<T: Element, const N: usize> $view<T, N> {
            #[inline(always)]
            #[track_caller]
            pub fn __at(self, index: impl ViewIndex<N>) -> Slot<T, $memory> {
                // SAFETY: no task writes a `View`, and the other two count as contended.
                unsafe { self.elements.slot(self.window(), index.__coords(), $memory) }
            }

            #[inline(always)]
            #[track_caller]
            pub fn __at_mut(self, index: impl ViewIndex<N>) -> Slot<T, $memory> {
                self.__at(index)
            }
        }
    )*};
}
indexed_anywhere! {
    View in InView;
    Shared in InShared;
    Atomic in InAtomic;
}

#[doc(hidden)]
impl<T: Element, const N: usize> ViewMut<T, N> {
    #[inline(always)]
    #[track_caller]
    pub fn __at(self, index: impl OwnPoint<N>) -> Slot<T, InViewMut> {
        let elements @ Elements { extents, watched, .. } = self.elements;
        // SAFETY: no other thread has this point, and a rank is given only points of its own band.
        unsafe {
            Slot::new(
                elements.address(index.own_position(extents) - self.skipped),
                InViewMut,
                watched,
            )
        }
    }

    #[inline(always)]
    #[track_caller]
    pub fn __at_mut(self, index: impl OwnPoint<N>) -> Slot<T, InViewMut> {
        self.__at(index)
    }
}
