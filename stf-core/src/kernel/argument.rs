//! What the caller passes for each kind of parameter.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use super::param::Source;
use super::{Atomic, Binding, Param, Reduce, Reduction, Remote, Shared, View, ViewMut};
use crate::data::{
    Access, Accumulate, Commute, Data, DatumRef, Element, Halo, Layout, Logical, Mode, Overwrite,
    Owner, ReadWrite, RemoteAccess, WriteOnly,
};

type Bound<P> = <<P as Param>::Parts as Binding>::Bound;

/// An argument for a kernel parameter of type `P`.
///
/// | Parameter | Argument |
/// |---|---|
/// | `T` | a `T`, or `&scalar` |
/// | [`View`] | `&data`, or `data.halo(..)` |
/// | [`ViewMut`], [`Shared`], [`Atomic`], [`Reduce`] | `data.rw()`, `.write()`, `.overwrite()`, `.commute()` or `.accumulate()` |
/// | [`Remote`] | `data.remote()` |
/// | a bundle | a [`Bundled`], or a reference to one |
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an argument for a kernel parameter of type `{P}`",
    note = "a `View` takes `&data`; a `ViewMut`, `Shared`, `Atomic` or `Reduce` takes \
            `data.rw()` or `data.write()`; a plain type takes a value or `&scalar`",
    note = "the element type, the rank and any operation must be the parameter's"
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
    /// A `View` that reads those of its device, and that many more on either side.
    Halo(u32),
    /// Any other `View`.
    View,
    Anywhere,
}

impl Indexing {
    /// How far past its own points a thread goes, if that is known.
    pub fn halo(self) -> Option<usize> {
        match self {
            Self::OwnPoints => Some(0),
            Self::Halo(width) => Some(width as usize),
            Self::View | Self::Anywhere => None,
        }
    }
}

#[derive(Clone)]
struct Held {
    owner: Arc<Owner>,
    mode: Mode,
    indexing: Indexing,
}

/// The data that some arguments name, kept alive until their task is submitted.
#[derive(Clone, Default)]
pub struct Arguments(SmallVec<[Held; 12]>);

impl Arguments {
    #[inline]
    #[doc(hidden)]
    pub fn bind<P: Param>(&mut self, argument: impl Arg<P>) -> Bound<P> {
        argument.bind(self)
    }

    #[inline]
    pub(crate) fn hold(&mut self, data: &impl Logical, mode: Mode, indexing: Indexing) -> DatumRef {
        // Kernels see only row-major arrays, whose last axis vectorises.
        let owner = match data.owner().datum() {
            datum if datum.layout() == Layout::RowMajor => Arc::clone(data.owner()),
            datum => datum.in_layout(Layout::RowMajor),
        };
        let datum = owner.datum();
        self.0.push(Held { owner, mode, indexing });
        datum
    }

    /// Puts other data in place of those for which `other` gives some.
    pub(crate) fn replace(&mut self, other: impl Fn(DatumRef) -> Option<Arc<Owner>>) {
        for held in &mut self.0 {
            held.owner = other(held.owner.datum()).unwrap_or_else(|| Arc::clone(&held.owner));
        }
    }

    /// Turns each `write()` of a `ViewMut` into an overwrite, if a kernel over that many `points`
    /// covers the array, and `sets_each_point` of the access with that number.
    #[inline]
    pub(crate) fn find_overwrites(
        &mut self,
        points: usize,
        sets_each_point: impl Fn(usize) -> bool,
    ) {
        for (at, held) in self.0.iter_mut().enumerate() {
            if (held.mode, held.indexing) == (Mode::Write, Indexing::OwnPoints)
                && held.owner.datum().len() == points
                // Each rank has a shape of its own there, and all must have the same accesses.
                && !held.owner.datum().whole().is_symmetric
                && sets_each_point(at)
            {
                held.mode = Mode::Overwrite;
            }
        }
    }

    pub(crate) fn accesses(&self) -> impl Iterator<Item = Access> {
        self.0.iter().map(|held| Access { datum: held.owner.datum(), mode: held.mode })
    }

    pub(crate) fn halo_widths(&self) -> Vec<Option<u32>> {
        let width = |held: &Held| match held.indexing {
            Indexing::Halo(width) => Some(width),
            _ => None,
        };
        self.0.iter().map(width).collect()
    }

    pub(crate) fn indexed(&self) -> impl Iterator<Item = (Access, Indexing)> {
        self.accesses().zip(self.0.iter().map(|held| held.indexing))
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
    ($($view:ident: $indexing:ident;)*) => {$(
        arguments! {
            [T: Element, const N: usize] ReadWrite<'_, Data<T, N>> => $view<T, N>,
                |access, list| list.hold(access.0, Mode::ReadWrite, Indexing::$indexing);
            [T: Element, const N: usize] WriteOnly<'_, Data<T, N>> => $view<T, N>,
                |access, list| list.hold(access.0, Mode::Write, Indexing::$indexing);
            [T: Element, const N: usize] Overwrite<'_, Data<T, N>> => $view<T, N>,
                |access, list| list.hold(access.0, Mode::Overwrite, Indexing::$indexing);
            [T: Element, const N: usize] Commute<Data<T, N>> => $view<T, N>,
                |access, list| list.hold(&access.0, Mode::Commute, Indexing::$indexing);
            [T: Element, const N: usize, Op] Accumulate<Data<T, N>, Op> => $view<T, N>,
                |access, list| list.hold(&access.0, Mode::Commute, Indexing::$indexing);
        }
    )*};
}

written_views! {
    ViewMut: OwnPoints;
    Shared: Anywhere;
    Atomic: Anywhere;
}

arguments! {
    [T: Element] T => T, |value, _list| Source::Given(value);
    [] () => (), |nothing, _list| nothing;
    [] bool => bool, |value, _list| Source::Given(value);
    [T: Element] &Data<T, 0> => T,
        |data, list| Source::Stored(list.hold(data, Mode::Read, Indexing::Anywhere));
    [T: Element, const N: usize] &Data<T, N> => View<T, N>,
        |data, list| list.hold(data, Mode::Read, Indexing::View);
    [T: Element, const N: usize] Halo<'_, Data<T, N>> => View<T, N>,
        |halo, list| list.hold(halo.0, Mode::Read, halo.1.try_into().map_or(Indexing::View, Indexing::Halo));
    [Op: Reduction<T>, T: Element] ReadWrite<'_, Data<T, 0>> => Reduce<Op, T>,
        |access, list| (list.hold(access.0, Mode::ReduceOnto, Indexing::Anywhere), true);
    [Op: Reduction<T>, T: Element] WriteOnly<'_, Data<T, 0>> => Reduce<Op, T>,
        |access, list| (list.hold(access.0, Mode::Reduce, Indexing::Anywhere), false);
    [Op: Reduction<T>, T: Element] Overwrite<'_, Data<T, 0>> => Reduce<Op, T>,
        |access, list| (list.hold(access.0, Mode::Reduce, Indexing::Anywhere), false);
    [Op: Reduction<T>, T: Element] Commute<Data<T, 0>> => Reduce<Op, T>,
        |access, list| (list.hold(&access.0, Mode::Commute, Indexing::Anywhere), true);
    [Op: Reduction<T>, T: Element] Accumulate<Data<T, 0>, Op> => Reduce<Op, T>,
        |access, list| (list.hold(&access.0, Mode::Commute, Indexing::Anywhere), true);
    [T: Element] RemoteAccess<'_, Data<T>> => Remote<T>,
        |access, list| list.hold(access.0, Mode::Remote, Indexing::Anywhere);
    [B: Param] &Bundled<B> => B, |bundled, list| {
        list.0.extend(bundled.arguments.0.iter().cloned());
        bundled.bound
    };
    [B: Param] Bundled<B> => B, |bundled, list| list.bind::<B>(&bundled);
}

/// The arguments for a struct with [`#[derive(Bundle)]`](macro@crate::Bundle), as its `bundle`
/// function returns them. It keeps their data alive, and serves any number of tasks.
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
        let names: Vec<_> = self.arguments.accesses().map(|access| access.datum.name()).collect();
        f.debug_tuple("Bundled").field(&names).finish()
    }
}
