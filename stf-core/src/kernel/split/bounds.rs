//! Checking an index once for all threads, by arithmetic on intervals.

use std::any::TypeId;
use std::marker::PhantomData;
use std::ptr::NonNull;

use super::prefetch::prefetch_later_span;
use super::{ThreadSet, Turn};
use crate::data::{Element, Value};
use crate::hierarchy::Shape;
use crate::kernel::check::Watched;
use crate::kernel::point::position;
use crate::kernel::slot::{InAtomic, InScratch, InShared, InView, Memory, Slot};
use crate::kernel::window::Window;
use crate::kernel::{Atomic, Number, Scratch, Shared, View, ViewIndex, ViewMut};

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

#[expect(clippy::should_implement_trait, reason = "they are named as the operators are lowered")]
impl<T: Number> Bounds<T> {
    #[inline(always)]
    fn checked(low: Option<i64>, high: Option<i64>) -> Self {
        let (least, greatest) = T::__LITERALS;
        let is_integer = greatest != i128::MAX;
        match (low, high) {
            (Some(low), Some(high))
                if is_integer && least <= low.into() && greatest >= high.into() =>
            {
                Self(Some((low, high)), PhantomData)
            }
            _ => Self::UNKNOWN,
        }
    }

    #[inline(always)]
    pub(super) fn between(low: T, high: T) -> Self {
        Self::checked(low.to_i64(), high.to_i64())
    }

    #[inline(always)]
    pub fn of(value: T) -> Self {
        Self::between(value, value)
    }

    #[inline(always)]
    pub fn add(self, other: Self) -> Self {
        let (Some(a), Some(b)) = (self.0, other.0) else { return Self::UNKNOWN };
        Self::checked(a.0.checked_add(b.0), a.1.checked_add(b.1))
    }

    #[inline(always)]
    pub fn sub(self, other: Self) -> Self {
        let (Some(a), Some(b)) = (self.0, other.0) else { return Self::UNKNOWN };
        Self::checked(a.0.checked_sub(b.1), a.1.checked_sub(b.0))
    }

    #[inline(always)]
    pub fn mul(self, other: Self) -> Self {
        let (Some(a @ (0.., _)), Some(b @ (0.., _))) = (self.0, other.0) else {
            return Self::UNKNOWN;
        };
        Self::checked(a.0.checked_mul(b.0), a.1.checked_mul(b.1))
    }

    #[inline(always)]
    pub fn div(self, other: Self) -> Self {
        let (Some(a @ (0.., _)), Some(b @ (1.., _))) = (self.0, other.0) else {
            return Self::UNKNOWN;
        };
        Self::checked(a.0.checked_div(b.1), a.1.checked_div(b.0))
    }

    #[inline(always)]
    pub fn rem(self, other: Self) -> Self {
        let (Some(a @ (0.., _)), Some(b @ (1.., _))) = (self.0, other.0) else {
            return Self::UNKNOWN;
        };
        Self::checked(Some(0), Some(a.1.min(b.1 - 1)))
    }

    #[inline(always)]
    pub fn cast<U: Number>(self) -> Bounds<U> {
        self.0.map_or(Bounds::UNKNOWN, |(low, high)| Bounds::checked(Some(low), Some(high)))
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

/// What can be indexed. Those with no `extents` keep their own checks.
pub trait Indexed {
    type Covered<'a>
    where
        Self: 'a;

    fn __extents(&self) -> Option<&[usize]>;

    /// Whether an index inside the extents may be past a halo.
    #[inline(always)]
    fn __is_confined(&self) -> bool {
        false
    }

    /// The same, but with no check if an earlier one `has_covered` the index.
    fn __covered(&self, has_covered: bool) -> Self::Covered<'_>;

    #[inline(always)]
    fn __spans<const N: usize>(&self, axes: [Option<(i64, i64)>; N]) -> bool {
        let Some(extents) = self.__extents() else { return true };
        let mut is_inside = extents.len() == N && !self.__is_confined();
        for (axis, &extent) in axes.into_iter().zip(extents) {
            is_inside &= matches!(axis, Some((0.., high)) if (high as usize) < extent);
        }
        is_inside
    }

    /// Like `__spans`, for an access that each block makes once. `site` tells it from the kernel's others.
    #[inline(always)]
    fn __spans_once<const N: usize>(&self, site: usize, axes: [Option<(i64, i64)>; N]) -> bool {
        self.__prefetch(site, &axes);
        self.__spans(axes)
    }

    #[inline(always)]
    fn __prefetch(&self, _site: usize, _axes: &[Option<(i64, i64)>]) {}

    #[inline(always)]
    fn __reaches(&self, end: usize) -> bool {
        !self.__is_confined()
            && self.__extents().is_none_or(|extents| matches!(extents, &[len] if end <= len))
    }

    #[inline(always)]
    fn __holds<const N: usize>(&self, shape: Shape<N>) -> bool {
        !self.__is_confined() && self.__extents().is_none_or(|extents| shape.fits_in(extents))
    }
}

#[derive(Clone, Copy)]
pub struct Covered<T, M, const N: usize> {
    start: *mut T,
    extents: [usize; N],
    window: Window<N>,
    memory: M,
    watched: Option<NonNull<Watched>>,
    is_covered: bool,
}

impl<T: Element, M: Memory, const N: usize> Covered<T, M, N> {
    #[inline(always)]
    #[track_caller]
    pub fn __at(self, index: impl ViewIndex<N>) -> Slot<T, M> {
        let Self { start, extents, window, memory, watched, is_covered } = self;
        let at =
            if is_covered { position(index, extents) } else { window.position(index, extents) };
        // SAFETY: the position is in bounds by one check or the other, and the rest is as in the
        // view's own `__at`.
        unsafe { Slot::new(start.add(at), memory, watched) }
    }

    #[inline(always)]
    #[track_caller]
    pub fn __at_mut(self, index: impl ViewIndex<N>) -> Slot<T, M> {
        self.__at(index)
    }
}

macro_rules! covered {
    ($([$($generics:tt)*] $view:ty, $rank:tt, $memory:ty, |$this:ident| $extents:expr, $kind:expr, $window:expr;)*) => {$(
        impl<T: Element, $($generics)*> Indexed for $view {
            type Covered<'a> = Covered<T, $memory, $rank>;

            #[inline(always)]
            fn __extents(&self) -> Option<&[usize]> {
                let $this = self;
                Some($extents)
            }

            #[inline(always)]
            fn __prefetch(&self, site: usize, axes: &[Option<(i64, i64)>]) {
                if TypeId::of::<$memory>() != TypeId::of::<InScratch>() {
                    prefetch_later_span(site, self.start, axes);
                }
            }

            #[inline(always)]
            fn __covered(&self, is_covered: bool) -> Self::Covered<'_> {
                let $this = self;
                let (start, watched) = (self.start, self.watched);
                let window = $window.unwrap_or(Window::whole(*$extents));
                Covered { start, extents: *$extents, window, memory: $kind, watched, is_covered }
            }

            #[inline(always)]
            fn __is_confined(&self) -> bool {
                #[allow(unused_variables, reason = "only a `View` has a window")]
                let $this = self;
                $window.is_some_and(|window: Window<$rank>| !window.is_whole)
            }
        }
    )*};
}
covered! {
    [const N: usize] View<T, N>, N, InView, |view| &view.extents, InView, Some(view.window);
    [const N: usize] Shared<T, N>, N, InShared, |view| &view.extents, InShared, None;
    [const N: usize] Atomic<T, N>, N, InAtomic, |view| &view.extents, InAtomic, None;
    [] Scratch<T>, 1, InScratch, |scratch| std::array::from_ref(&scratch.len), scratch.memory, None;
}

macro_rules! self_checked {
    ($([$($generics:tt)*] $indexed:ty;)*) => {$(
        impl<$($generics)*, const N: usize> Indexed for $indexed {
            type Covered<'a> = &'a Self;

            #[inline(always)]
            fn __extents(&self) -> Option<&[usize]> {
                None
            }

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
