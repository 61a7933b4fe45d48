//! How a task uses a datum.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use smallvec::SmallVec;

use super::{Datum, DatumPtr, Logical};
use crate::error::Error;
use crate::sealed::Sealed;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Read,
    /// A write that may leave elements alone. It starts from the old contents, or from zeros if
    /// the datum is unwritten or poisoned.
    Write,
    /// A write of every element, which needs no old contents.
    Overwrite,
    ReadWrite,
    /// A copy into a part of an array. Unwritten data starts as zeros, and poisoned data stays so.
    Patch,
    /// A reduction that starts from the identity.
    Reduce,
    /// A reduction that starts from the old value.
    ReduceOnto,
    /// A write by a loop that may make no turn, and then leaves the datum as it was.
    MayWrite,
    /// Reading and writing, in any order among the neighbours that do the same.
    Commute,
    /// Reading and writing symmetric data on any rank.
    Remote,
    /// Takes a writer's turn, and leaves the contents as they are.
    Order,
}

impl Mode {
    /// Whether the task needs good contents, and so cannot run on unwritten or poisoned data.
    #[inline]
    pub fn reads(self) -> bool {
        use Mode::{MayWrite, Order, Overwrite, Patch, Reduce, Write};
        !matches!(self, Write | Overwrite | Patch | Reduce | MayWrite | Order)
    }

    /// Whether the result builds on the old contents, so that poison can keep the task from running.
    #[inline]
    pub fn depends_on_contents(self) -> bool {
        self.reads() || self == Self::Patch
    }

    /// Whether poison with that `root` cause keeps the task from running.
    pub fn fails_for(self, root: &Error) -> bool {
        self.reads() || (self == Self::Patch && !root.is_left_unwritten())
    }

    /// Whether the old contents, if there are any, have to be where the task runs.
    pub fn fetches(self) -> bool {
        !matches!(self, Self::Overwrite | Self::Reduce | Self::Order)
    }

    #[inline]
    pub fn writes(self) -> bool {
        self != Self::Read
    }

    /// Whether the datum counts as written afterwards.
    #[inline]
    pub fn fills(self) -> bool {
        !matches!(self, Self::Read | Self::Order)
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Read => "read",
            // Snapshots stay the same whether or not a kernel is proved to write everything.
            Self::Write | Self::Overwrite => "write",
            Self::ReadWrite | Self::Patch => "rw",
            Self::Reduce => "reduce",
            Self::ReduceOnto => "reduce-rw",
            Self::MayWrite => "may-write",
            Self::Commute => "commute",
            Self::Remote => "remote",
            Self::Order => "order",
        })
    }
}

#[derive(Clone, Copy)]
pub struct Access<'a> {
    pub(crate) datum: &'a Datum,
    pub(crate) mode: Mode,
}

/// The accesses of one task.
#[derive(Default)]
pub struct AccessList<'a>(pub(crate) SmallVec<[Access<'a>; 12]>);

impl<'a> Deref for AccessList<'a> {
    type Target = [Access<'a>];

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<'a> AccessList<'a> {
    #[inline]
    pub(crate) fn copy_of(accesses: &[Access<'a>]) -> Self {
        Self(SmallVec::from_slice(accesses))
    }

    #[inline]
    pub(crate) fn add(&mut self, data: &'a impl Logical, mode: Mode) -> DatumPtr {
        let datum = data.owner().datum();
        self.0.push(Access { datum, mode });
        DatumPtr::new(datum)
    }
}

/// The data of a task's accesses, which its arguments take one by one.
pub struct DataOf<'a>(std::slice::Iter<'a, Access<'a>>);

impl<'a> DataOf<'a> {
    #[inline]
    pub(crate) fn new(accesses: &'a [Access<'a>]) -> Self {
        Self(accesses.iter())
    }

    #[inline]
    pub(crate) fn take(&mut self) -> &'a Datum {
        self.0.next().expect("there is an access for each argument").datum
    }
}

/// An access that reads and writes data; see [`Data::rw`](crate::Data::rw).
#[derive(Debug)]
#[must_use = "an access does nothing until it is given to a task"]
pub struct ReadWrite<'a, D>(pub(crate) &'a D);

/// An access that writes some or all elements; see [`Data::write`](crate::Data::write).
#[derive(Debug)]
#[must_use = "an access does nothing until it is given to a task"]
pub struct WriteOnly<'a, D>(pub(crate) &'a D);

/// An access that writes every element, and discards the old ones; see
/// [`Data::overwrite`](crate::Data::overwrite).
#[derive(Debug)]
#[must_use = "an access does nothing until it is given to a task"]
pub struct Overwrite<'a, D>(pub(crate) &'a D);

/// An access that updates data, in any order with other such updates; see
/// [`Data::commute`](crate::Data::commute).
#[derive(Debug)]
#[must_use = "an access does nothing until it is given to a task"]
pub struct Commute<D>(pub(crate) D);

/// An access that combines values into a private copy; see
/// [`Data::accumulate`](crate::Data::accumulate).
#[derive(Debug)]
#[must_use = "an access does nothing until it is given to a task"]
pub struct Accumulate<D, Op>(pub(crate) D, pub(crate) PhantomData<fn() -> Op>);

/// An access that reads each device's part of an array, and a margin around it; see
/// [`Data::halo`](crate::Data::halo).
#[derive(Debug)]
#[must_use = "an access does nothing until it is given to a task"]
pub struct Halo<'a, D>(pub(crate) &'a D, pub(crate) usize);

/// An access that reads and writes symmetric data on any rank; see
/// [`Data::remote`](crate::Data::remote).
#[derive(Debug)]
#[must_use = "an access does nothing until it is given to a task"]
pub struct RemoteAccess<'a, D>(pub(crate) &'a D);

impl<D> Sealed for RemoteAccess<'_, D> {}
impl<D> Sealed for Commute<D> {}
impl<D, Op> Sealed for Accumulate<D, Op> {}
impl<D> Sealed for ReadWrite<'_, D> {}
impl<D> Sealed for WriteOnly<'_, D> {}
impl<D> Sealed for Overwrite<'_, D> {}
