//! Checking an index once for all threads, by arithmetic on intervals.

use std::any::TypeId;
use std::marker::PhantomData;

use super::prefetch::prefetch_later_span;
use super::{ThreadSet, Turn};
use crate::data::{Element, Value};
use crate::hierarchy::Shape;
use crate::kernel::slot::{InAtomic, InScratch, InShared, InView, Memory, Slot};
use crate::kernel::view::Elements;
use crate::kernel::window::Window;
use crate::kernel::{Atomic, NumberMath, Scratch, Shared, View, ViewIndex, ViewMut};

/// The least and the greatest value that an expression can have, if it is an integer, they fit
/// an `i64`, and nothing wraps on the way.
pub struct Bounds<T>(pub(super) Option<(i64, i64)>, PhantomData<T>);

impl<T> Bounds<T> {
    pub const UNKNOWN: Self = Self(None, PhantomData);

    #[inline(always)]
    pub fn erased(self) -> Option<(i64, i64)> {
        self.0
    }
}

impl<T: Value> Bounds<T> {
    #[inline(always)]
    fn checked(low: Option<i64>, high: Option<i64>) -> Self {
        match (T::__INTEGERS, low, high) {
            (Some((least, greatest)), Some(low), Some(high))
                if least <= low.into() && greatest >= high.into() =>
            {
                Self(Some((low, high)), PhantomData)
            }
            _ => Self::UNKNOWN,
        }
    }

    #[inline(always)]
    pub(super) fn between(low: T, high: T) -> Self {
        Self::checked(low.__to_i64(), high.__to_i64())
    }

    #[inline(always)]
    pub fn of(value: T) -> Self {
        Self::between(value, value)
    }

    #[inline(always)]
    pub fn cast<U: Value>(self) -> Bounds<U> {
        self.0.map_or(Bounds::UNKNOWN, |(low, high)| Bounds::checked(Some(low), Some(high)))
    }
}

/// The bounds of an operator's operands. As in `operators.rs`, the inherent methods are for numbers.
pub struct BoundsOfOperands<L, R>(pub Bounds<L>, pub Bounds<R>);

macro_rules! overloaded {
    ($($method:ident: $trait:ident;)*) => {
        /// Nothing is known of what an operator on a user's type gives.
        pub trait OverloadedBounds<L, R>: Sized {$(
            #[inline(always)]
            fn $method(self) -> Bounds<L::Output> where L: std::ops::$trait<R> {
                Bounds::UNKNOWN
            }
        )*}
    };
}
overloaded! { add: Add; sub: Sub; mul: Mul; div: Div; rem: Rem; }

impl<L, R> OverloadedBounds<L, R> for BoundsOfOperands<L, R> {}

impl<T: NumberMath> BoundsOfOperands<T, T> {
    #[inline(always)]
    pub fn add(self) -> Bounds<T> {
        let (Some(a), Some(b)) = (self.0.0, self.1.0) else { return Bounds::UNKNOWN };
        Bounds::checked(a.0.checked_add(b.0), a.1.checked_add(b.1))
    }

    #[inline(always)]
    pub fn sub(self) -> Bounds<T> {
        let (Some(a), Some(b)) = (self.0.0, self.1.0) else { return Bounds::UNKNOWN };
        Bounds::checked(a.0.checked_sub(b.1), a.1.checked_sub(b.0))
    }

    #[inline(always)]
    pub fn mul(self) -> Bounds<T> {
        let (Some(a @ (0.., _)), Some(b @ (0.., _))) = (self.0.0, self.1.0) else {
            return Bounds::UNKNOWN;
        };
        Bounds::checked(a.0.checked_mul(b.0), a.1.checked_mul(b.1))
    }

    #[inline(always)]
    pub fn div(self) -> Bounds<T> {
        let (Some(a @ (0.., _)), Some(b @ (1.., _))) = (self.0.0, self.1.0) else {
            return Bounds::UNKNOWN;
        };
        Bounds::checked(a.0.checked_div(b.1), a.1.checked_div(b.0))
    }

    #[inline(always)]
    pub fn rem(self) -> Bounds<T> {
        let (Some(a @ (0.., _)), Some(b @ (1.., _))) = (self.0.0, self.1.0) else {
            return Bounds::UNKNOWN;
        };
        Bounds::checked(Some(0), Some(a.1.min(b.1 - 1)))
    }
}

/// A variable that is cheaper to work out again in each loop than to store.
#[derive(Clone, Copy)]
pub struct Formula<V, B> {
    pub value: V,
    pub bounds: B,
}

#[inline(always)]
pub fn formula<T, V, B>(value: V, bounds: B) -> Formula<V, B>
where
    V: Fn(Turn) -> T + Copy,
    B: Fn(&ThreadSet) -> Bounds<T> + Copy,
{
    Formula { value, bounds }
}

/// What can be indexed. By default it keeps its own checks, and so needs no earlier one.
pub trait Indexed {
    type Covered<'a>
    where
        Self: 'a;

    /// The same, but with no check if an earlier one `has_covered` the index.
    fn __covered(&self, has_covered: bool) -> Self::Covered<'_>;

    /// Whether every index between these first and last ones of each axis is in bounds.
    #[inline(always)]
    fn __spans<const N: usize>(&self, _axes: [Option<(i64, i64)>; N]) -> bool {
        true
    }

    /// Like `__spans`, for an access that each block makes once. `site` tells it from the kernel's others.
    #[inline(always)]
    fn __spans_once<const N: usize>(&self, site: usize, axes: [Option<(i64, i64)>; N]) -> bool {
        self.__prefetch(site, &axes);
        self.__spans(axes)
    }

    #[inline(always)]
    fn __prefetch(&self, _site: usize, _axes: &[Option<(i64, i64)>]) {}

    /// Whether every index below `end` is in bounds.
    #[inline(always)]
    fn __reaches(&self, end: usize) -> bool {
        (end == 0) | self.__spans([Some((0, (end as i64).wrapping_sub(1)))])
    }

    #[inline(always)]
    fn __holds<const N: usize>(&self, shape: Shape<N>) -> bool {
        let (start, extents) = (shape.start(), shape.extents());
        let ends = |axis: usize| {
            Some((
                start[axis],
                start[axis].checked_add_unsigned(extents[axis].wrapping_sub(1) as u64)?,
            ))
        };
        self.__spans::<N>(std::array::from_fn(ends))
    }
}

#[derive(Clone, Copy)]
pub struct Covered<T, M, const N: usize> {
    elements: Elements<T, N>,
    window: Window<N>,
    memory: M,
}

impl<T: Element, M: Memory, const N: usize> Covered<T, M, N> {
    #[inline(always)]
    #[track_caller]
    pub fn __at(self, index: impl ViewIndex<N>) -> Slot<T, M> {
        // SAFETY: the position is in bounds by one check or the other, and the rest is as in the
        // view's own `__at`.
        unsafe { self.elements.slot(self.window, index.__coords(), self.memory) }
    }

    #[inline(always)]
    #[track_caller]
    pub fn __at_mut(self, index: impl ViewIndex<N>) -> Slot<T, M> {
        self.__at(index)
    }
}

macro_rules! covered {
    ($([$($generics:tt)*] $view:ty, $rank:tt, $memory:ty, |$this:ident| $elements:expr, $window:expr, $kind:expr;)*) => {$(
        impl<T: Element, $($generics)*> Indexed for $view {
            type Covered<'a> = Covered<T, $memory, $rank>;

            #[inline(always)]
            fn __prefetch(&self, site: usize, axes: &[Option<(i64, i64)>]) {
                let $this = self;
                if TypeId::of::<$memory>() != TypeId::of::<InScratch>() {
                    prefetch_later_span(site, $elements.start, axes);
                }
            }

            #[inline(always)]
            fn __covered(&self, is_covered: bool) -> Self::Covered<'_> {
                let $this = self;
                let window: Window<$rank> = $window;
                let window = Window { is_proven: window.is_proven | is_covered, ..window };
                Covered { elements: $elements, window, memory: $kind }
            }

            #[inline(always)]
            fn __reaches(&self, end: usize) -> bool {
                let $this = self;
                let window: Window<$rank> = $window;
                matches!((&window.low[..], &window.len[..]), ([0], &[len]) if end <= len)
            }

            #[inline(always)]
            fn __spans<const AXES: usize>(&self, axes: [Option<(i64, i64)>; AXES]) -> bool {
                let $this = self;
                let mut is_inside = AXES == $rank;
                for axis in 0..AXES.min($rank) {
                    is_inside &= axes[axis].is_some_and(|(first, last)| $window.has(axis, first, last));
                }
                is_inside
            }
        }
    )*};
}
covered! {
    [const N: usize] View<T, N>, N, InView, |view| view.elements, view.window(), InView;
    [const N: usize] Shared<T, N>, N, InShared, |view| view.elements, view.window(), InShared;
    [const N: usize] Atomic<T, N>, N, InAtomic, |view| view.elements, view.window(), InAtomic;
    [const N: usize] Scratch<T, N>, N, InScratch,
        |it| Elements { start: it.start, extents: it.extents, held: it.len(), watched: it.watched },
        Window::whole(it.extents, 0, false), it.memory;
}

macro_rules! self_checked {
    ($([$($generics:tt)*] $indexed:ty;)*) => {$(
        impl<$($generics)*, const N: usize> Indexed for $indexed {
            type Covered<'a> = &'a Self;

            #[inline(always)]
            fn __covered(&self, _: bool) -> &Self {
                self
            }
        }
    )*};
}
self_checked! {
    [T: Element] ViewMut<T, N>;
    [T: Value] [T; N];
}
