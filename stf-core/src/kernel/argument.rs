//! What the caller passes for each kind of parameter.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use super::param::Source;
use super::{
    Atomic, Binding, Boundaries, Bounded, ColumnsMut, Param, Reduce, Reduction, Remote, RowsMut,
    Shared, View, ViewMut,
};
use crate::data::{
    Access, AccessList, Accumulate, Commute, Data, Element, Halo, Layout, Logical, Mode, Overwrite,
    Owner, ReadWrite, RemoteAccess, WriteOnly,
};

type Bound<P> = <<P as Param>::Parts as Binding>::Bound;

/// An argument that the host can pass for a kernel parameter of type `P`.
///
/// | Parameter | Argument |
/// |---|---|
/// | `T` | a `T`, or `&scalar` |
/// | [`View`] | `&data`, `data.halo(..)`, or a [boundary](Bounded) such as `data.periodic()` |
/// | [`ViewMut`], [`RowsMut`], [`ColumnsMut`], [`Shared`], [`Atomic`], [`Reduce`] | `data.rw()`, `.write()`, `.overwrite()`, `.commute()` or `.accumulate()` |
/// | [`Remote`] | `data.remote()` |
/// | an array of views | an array of their arguments |
/// | a bundle | a [`Bundled`], or a reference to one |
///
/// Only stf implements this trait: its supertrait `Bind` is internal.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an argument for a kernel parameter of type `{P}`",
    note = "a `View` takes `&data`; a `ViewMut`, `RowsMut`, `ColumnsMut`, `Shared`, `Atomic` or \
            `Reduce` takes `data.rw()` or `data.write()`; a plain type takes a value or `&scalar`",
    note = "the element type, the number of axes and any operation must be the parameter's"
)]
pub trait Arg<P: Param>: sealed::Bind<P> {}

mod sealed {
    pub trait Bind<P: super::Param> {
        fn bind(self, arguments: &mut super::Arguments) -> super::Bound<P>;
    }
}
use sealed::Bind;

/// Which elements a thread may use.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Indexing {
    OwnPoints,
    /// The elements whose first coordinates are a point of the thread.
    OwnRows,
    /// The elements whose last coordinates are a point of the thread. Devices share such an array as
    /// they do a `Shared`.
    OwnColumns,
    /// A `View` that reads those of its device, and that many more on either side.
    Halo(u32),
    /// Any other `View`. Its halo is inferred.
    View,
    Anywhere,
}

impl Indexing {
    /// How far past its own points a thread goes, if that is known.
    pub fn halo(self) -> Option<usize> {
        match self {
            Self::OwnPoints | Self::OwnRows => Some(0),
            Self::Halo(width) => Some(width as usize),
            Self::View | Self::OwnColumns | Self::Anywhere => None,
        }
    }

    pub fn is_view(self) -> bool {
        matches!(self, Self::Halo(_) | Self::View)
    }

    fn of_view(halo: Option<usize>) -> Self {
        halo.and_then(|width| width.try_into().ok()).map_or(Self::View, Self::Halo)
    }

    /// The extents of the axes that points of this `rank` must lie in, of an array that has these. If
    /// it has too few, those are all of them.
    pub fn owned_axes(self, extents: &[usize], rank: usize) -> Option<&[usize]> {
        match self {
            Self::OwnPoints => Some(extents),
            Self::OwnRows => Some(&extents[..rank.min(extents.len())]),
            Self::OwnColumns => Some(&extents[extents.len().saturating_sub(rank)..]),
            Self::Halo(_) | Self::View | Self::Anywhere => None,
        }
    }
}

/// The data that some arguments name, kept alive until their task is submitted.
#[derive(Clone, Default)]
pub struct Arguments {
    data: SmallVec<[(Arc<Owner>, Mode); 12]>,
    indexing: SmallVec<[Indexing; 12]>,
}

impl Arguments {
    #[inline]
    #[doc(hidden)]
    pub fn bind<P: Param>(&mut self, argument: impl Arg<P>) -> Bound<P> {
        argument.bind(self)
    }

    #[inline]
    pub(crate) fn hold(&mut self, data: &impl Logical, mode: Mode, indexing: Indexing) {
        // Kernels see only row-major arrays, whose last axis vectorises.
        let owner = match data.owner().datum() {
            datum if datum.layout() == Layout::RowMajor => Arc::clone(data.owner()),
            datum => datum.in_layout(Layout::RowMajor),
        };
        self.data.push((owner, mode));
        self.indexing.push(indexing);
    }

    #[inline]
    pub(crate) fn accesses(&self) -> AccessList<'_> {
        let mut accesses = AccessList::default();
        self.data
            .iter()
            .for_each(|(it, mode)| accesses.0.push(Access { datum: it.datum(), mode: *mode }));
        accesses
    }

    /// One for each access.
    #[inline]
    pub(crate) fn indexing(&self) -> &[Indexing] {
        &self.indexing
    }
}

macro_rules! arguments {
    ($([$($generics:tt)*] $argument:ty => $param:ty, |$this:ident, $list:ident| $bind:expr;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> Arg<$param> for $argument {}

        impl<$($generics)*> Bind<$param> for $argument {
            #[inline]
            fn bind(self, $list: &mut Arguments) -> Bound<$param> {
                let $this = self;
                $bind
            }
        }
    )*};
}

macro_rules! written_views {
    ($($view:ident $(<$rank:ident>)?: $indexing:ident;)*) => {$(
        arguments! {
            [T: Element, const N: usize $(, const $rank: usize)?] ReadWrite<'_, Data<T, N>> => $view<T, N $(, $rank)?>,
                |access, list| list.hold(access.0, Mode::ReadWrite, Indexing::$indexing);
            [T: Element, const N: usize $(, const $rank: usize)?] WriteOnly<'_, Data<T, N>> => $view<T, N $(, $rank)?>,
                |access, list| list.hold(access.0, Mode::Write, Indexing::$indexing);
            [T: Element, const N: usize $(, const $rank: usize)?] Overwrite<'_, Data<T, N>> => $view<T, N $(, $rank)?>,
                |access, list| list.hold(access.0, Mode::Overwrite, Indexing::$indexing);
            [T: Element, const N: usize $(, const $rank: usize)?] Commute<Data<T, N>> => $view<T, N $(, $rank)?>,
                |access, list| list.hold(&access.0, Mode::Commute, Indexing::$indexing);
            [T: Element, const N: usize $(, const $rank: usize)?, Op] Accumulate<Data<T, N>, Op> => $view<T, N $(, $rank)?>,
                |access, list| list.hold(&access.0, Mode::Commute, Indexing::$indexing);
        }
    )*};
}

written_views! {
    ViewMut: OwnPoints;
    RowsMut<M>: OwnRows;
    ColumnsMut<M>: OwnColumns;
    Shared: Anywhere;
    Atomic: Anywhere;
}

arguments! {
    [T: Element] T => T, |value, _list| Source::Given(value);
    [] () => (), |nothing, _list| nothing;
    [T: Element] &Data<T, 0> => T,
        |data, list| { list.hold(data, Mode::Read, Indexing::Anywhere); Source::Stored };
    [T: Element, const N: usize] &Data<T, N> => View<T, N>,
        |data, list| { list.hold(data, Mode::Read, Indexing::View); Boundaries::NONE };
    [T: Element, const N: usize] Halo<'_, Data<T, N>> => View<T, N>,
        |halo, list| { list.hold(halo.0, Mode::Read, Indexing::of_view(Some(halo.1))); Boundaries::NONE };
    [T: Element, const N: usize] Bounded<'_, T, N> => View<T, N>,
        |read, list| { list.hold(read.data, Mode::Read, Indexing::of_view(read.halo)); read.boundaries };
    [T: Element, const N: usize, const LEN: usize] &[Data<T, N>; LEN] => [View<T, N>; LEN],
        |all, list| list.bind::<[View<T, N>; LEN]>(all.each_ref());
    [Op: Reduction<T>, T: Element] ReadWrite<'_, Data<T, 0>> => Reduce<Op, T>,
        |access, list| { list.hold(access.0, Mode::ReduceOnto, Indexing::Anywhere); true };
    [Op: Reduction<T>, T: Element] WriteOnly<'_, Data<T, 0>> => Reduce<Op, T>,
        |access, list| { list.hold(access.0, Mode::Reduce, Indexing::Anywhere); false };
    [Op: Reduction<T>, T: Element] Overwrite<'_, Data<T, 0>> => Reduce<Op, T>,
        |access, list| { list.hold(access.0, Mode::Reduce, Indexing::Anywhere); false };
    [Op: Reduction<T>, T: Element] Commute<Data<T, 0>> => Reduce<Op, T>,
        |access, list| { list.hold(&access.0, Mode::Commute, Indexing::Anywhere); true };
    [Op: Reduction<T>, T: Element] Accumulate<Data<T, 0>, Op> => Reduce<Op, T>,
        |access, list| { list.hold(&access.0, Mode::Commute, Indexing::Anywhere); true };
    [T: Element] RemoteAccess<'_, Data<T>> => Remote<T>,
        |access, list| list.hold(access.0, Mode::Remote, Indexing::Anywhere);
    [B: Param] &Bundled<B> => B, |bundled, list| {
        list.data.extend(bundled.arguments.data.iter().cloned());
        list.indexing.extend_from_slice(&bundled.arguments.indexing);
        bundled.bound
    };
    [B: Param] Bundled<B> => B, |bundled, list| list.bind::<B>(&bundled);
}

macro_rules! arrays_of_views {
    ($($view:ident)*) => {$(
        arguments! {
            [T: Element, const N: usize, const LEN: usize, A: Arg<$view<T, N>>] [A; LEN] => [$view<T, N>; LEN],
                |all, list| all.map(|argument| list.bind::<$view<T, N>>(argument));
        }
    )*};
}
arrays_of_views!(View ViewMut Shared Atomic);

/// The argument for a kernel parameter that is a struct with
/// [`#[derive(Bundle)]`](macro@crate::Bundle).
///
/// The struct's function `bundle` returns it. It keeps the data of its fields alive, and serves any
/// number of tasks.
pub struct Bundled<B: Param> {
    bound: Bound<B>,
    arguments: Arguments,
}

impl<B: Param> Bundled<B> {
    #[doc(hidden)]
    pub fn __new(bound: Bound<B>, arguments: Arguments) -> Self {
        Self { bound, arguments }
    }
}

impl<B: Param> Clone for Bundled<B> {
    fn clone(&self) -> Self {
        Self { bound: self.bound, arguments: self.arguments.clone() }
    }
}

impl<B: Param> fmt::Debug for Bundled<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.arguments.data.iter().map(|(it, _)| it.datum().name()).collect();
        f.debug_tuple("Bundled").field(&names).finish()
    }
}
