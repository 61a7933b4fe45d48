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

/// A kernel parameter for an array with `N` axes that the kernel reads, at any index.
///
/// The caller passes `&data`, `data.halo(..)`, or a [boundary condition](crate::Bounded) such as
/// `data.periodic()`. An [index](ViewIndex) that is out of bounds fails the task, unless a boundary
/// condition gives it a value.
///
/// ```
/// use stf_core::prelude::*;
///
/// #[kernel]
/// fn gather(i: Point, table: View<f32>, indices: View<usize>, found: ViewMut<f32>) {
///     found[i] = table[indices[i]];
/// }
///
/// let flow = Flow::new()?;
/// let (table, indices) = (flow.data(vec![0.5, 1.5, 2.5]), flow.data(vec![2, 0]));
/// let found = flow.unwritten([2]);
/// flow.parallel_for(found.shape(), gather(&table, &indices, found.write()))?;
/// assert_eq!(flow.take(found)?, [2.5, 0.5]);
/// # Ok::<(), stf_core::Error>(())
/// ```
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
    /// A kernel parameter for an array that each thread reads and writes at its own
    /// [`Point`](crate::Point)s.
    ///
    /// The caller passes `data.rw()` or `data.write()`. To write at other indices, use [`Shared`]
    /// or [`Atomic`].
    ///
    /// ```
    /// use stf_core::prelude::*;
    ///
    /// #[kernel]
    /// fn scale(i: Point, factor: f64, x: ViewMut<f64>) {
    ///     x[i] *= factor;
    /// }
    ///
    /// let flow = Flow::new()?;
    /// let x = flow.data(vec![1.0, 2.0, 3.0]);
    /// flow.parallel_for(1..3, scale(10.0, x.rw()))?;
    /// assert_eq!(flow.take(x)?, [1.0, 20.0, 30.0]);
    /// # Ok::<(), stf_core::Error>(())
    /// ```
    ViewMut, is_banded: true;

    /// A kernel parameter for an array that the kernel reads and writes at any index.
    ///
    /// The caller passes `data.rw()` or `data.write()`. Barriers order the accesses of different
    /// threads: without one, a read may or may not see another thread's write.
    ///
    /// ```
    /// use stf_core::prelude::*;
    ///
    /// #[kernel]
    /// fn scatter(i: Point, x: View<u32>, targets: View<usize>, y: Shared<u32>) {
    ///     y[targets[i]] = x[i];
    /// }
    ///
    /// let flow = Flow::new()?;
    /// let (x, targets) = (flow.data(vec![10, 20, 30]), flow.data(vec![2, 0, 1]));
    /// let y = flow.unwritten([3]);
    /// flow.parallel_for(x.shape(), scatter(&x, &targets, y.write()))?;
    /// assert_eq!(flow.take(y)?, [20, 30, 10]);
    /// # Ok::<(), stf_core::Error>(())
    /// ```
    Shared, is_banded: false;

    /// A kernel parameter for an array that the kernel updates atomically, at any index.
    ///
    /// The caller passes `data.rw()` or `data.write()`.
    ///
    /// ```
    /// use stf_core::prelude::*;
    ///
    /// #[kernel]
    /// fn count(i: Point, x: View<usize>, bins: Atomic<u32>) {
    ///     bins[x[i]].fetch_add(1);
    /// }
    ///
    /// let flow = Flow::new()?;
    /// let (x, bins) = (flow.data(vec![1, 0, 1, 1]), flow.data(vec![0; 2]));
    /// flow.parallel_for(x.shape(), count(&x, bins.rw()))?;
    /// assert_eq!(flow.take(bins)?, [1, 3]);
    /// # Ok::<(), stf_core::Error>(())
    /// ```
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
            /// Returns the shape of all the array's indices.
            #[inline(always)]
            pub fn shape(self) -> Shape<$rank> {
                Shape::new(self.extents())
            }

            /// Returns the length of each axis, slowest first.
            #[inline(always)]
            pub fn extents(self) -> [usize; $rank] {
                let $this = self;
                $extents
            }

            /// Returns the number of elements.
            #[inline(always)]
            pub fn len(self) -> usize {
                self.shape().len()
            }

            /// Returns whether the array has no elements.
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
