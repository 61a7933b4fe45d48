//! The handles that users hold.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, Weak};

use super::{
    Commute, Datum, Element, Halo, Layout, Overwrite, ReadWrite, Released, RemoteAccess, WriteOnly,
};
use crate::hierarchy::Shape;
use crate::sealed::Sealed;

/// The flow that a datum is registered with, which knows when its last task has finished.
pub(crate) trait Registry: Send + Sync {
    /// Frees `datum` after every task submitted so far that uses it.
    fn release(&self, datum: Released);

    /// Takes in a region or a private copy.
    fn adopt_member(self: Arc<Self>, datum: Datum) -> Arc<Owner>;

    /// Whether contiguous regions may use the memory of their whole.
    fn allows_aliases(&self) -> bool;

    /// The program has just named `datum`.
    fn note_name(&self, datum: &Datum);
}

/// What the clones of a handle share.
pub struct Owner {
    datum: Arc<Datum>,
    hold: Hold,
}

enum Hold {
    Storage(Arc<dyn Registry>),
    /// A member's storage and its whole. The whole holds the storage too, while that matters.
    Member {
        _both: [Arc<Owner>; 2],
    },
}

impl Owner {
    pub(crate) fn new(mut datum: Datum, registry: Arc<dyn Registry>) -> Arc<Self> {
        Arc::new_cyclic(|owner| {
            datum.owner = Weak::clone(owner);
            let datum = Arc::new_cyclic(|this| {
                datum.this = Weak::clone(this);
                datum
            });
            Self { datum, hold: Hold::Storage(registry) }
        })
    }

    pub(super) fn of_member(storage: Arc<Self>, whole: Arc<Self>) -> Arc<Self> {
        Arc::new(Self {
            datum: Arc::clone(&storage.datum),
            hold: Hold::Member { _both: [storage, whole] },
        })
    }

    /// This owns the whole.
    pub(super) fn registry(&self) -> Arc<dyn Registry> {
        let Hold::Storage(registry) = &self.hold else { unreachable!("it is no member") };
        Arc::clone(registry)
    }

    #[inline]
    pub(crate) fn datum(&self) -> &Datum {
        &self.datum
    }
}

impl PartialEq for Owner {
    fn eq(&self, other: &Self) -> bool {
        self.datum() == other.datum()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if let Hold::Storage(registry) = &self.hold {
            registry.release(Released(Arc::clone(&self.datum)));
        }
    }
}

/// A [`Data`], an [`Object`](crate::Object) or a [`Token`].
pub trait Logical: Sealed {
    #[doc(hidden)]
    fn owner(&self) -> &Arc<Owner>;
}

/// A handle to an array that belongs to a flow, with `N` axes, from 0 (a scalar) to 4.
///
/// Create one with [`Flow::data`](crate::Flow::data), [`array`](crate::Flow::array),
/// [`value`](crate::Flow::value) or [`unwritten`](crate::Flow::unwritten). The handle does not give
/// the elements: a task declares an *access* to get them. `&data` reads, [`data.rw()`](Self::rw)
/// reads and writes, and [`data.write()`](Self::write) writes.
///
/// ```
/// use stf_core::prelude::*;
///
/// let flow = Flow::new()?;
/// let a: Data<i32, 2> = flow.array([2, 3], vec![1, 2, 3, 4, 5, 6])?.named("a");
/// let corner: Data<i32, 0> = flow.scalar();
/// flow.task(a.rw(), |mut a| a[[1, 2]] *= 10)?;
/// flow.task((&a, corner.write()), |(a, corner)| *corner = a[[1, 2]])?;
/// assert_eq!(flow.wait(&corner)?, 60);
/// # Ok::<(), stf_core::Error>(())
/// ```
///
/// Clones name the same array. Its memory is freed once the last clone is dropped and its last task
/// has run.
pub struct Data<T, const N: usize = 1> {
    owner: Arc<Owner>,
    /// It was asked for as a region, and is all of the array, which it may not rename or move out.
    pub(crate) is_alias: bool,
    element: PhantomData<fn(T) -> T>,
}

impl<T: Element, const N: usize> Data<T, N> {
    /// `owner`'s datum has elements `T` and rank `N`.
    pub(crate) fn new(owner: Arc<Owner>) -> Self {
        Self { owner, is_alias: false, element: PhantomData }
    }

    /// Names the data in errors and graphs, for all of its handles.
    pub fn named(self, name: impl Into<Cow<'static, str>>) -> Self {
        if !self.is_alias {
            self.owner.datum().set_name(name.into());
            if let Hold::Storage(registry) = &self.owner.hold {
                registry.note_name(self.owner.datum());
            }
        }
        self
    }

    /// Returns the data's name: the one given to [`named`](Self::named), or else one like `data3`
    /// from the order of creation.
    pub fn name(&self) -> String {
        self.owner.datum().name().into_owned()
    }

    /// Returns whether both handles name the same array.
    pub fn is_same_as<U, const M: usize>(&self, other: &Data<U, M>) -> bool {
        self.owner.datum() == other.owner.datum()
    }

    /// Returns whether both handles stand for some of the same elements, as an array and its
    /// regions do.
    pub fn overlaps<U, const M: usize>(&self, other: &Data<U, M>) -> bool {
        self.is_same_as(other) || self.owner.datum().overlaps(other.owner.datum())
    }

    /// Returns the order of the array's elements in memory.
    pub fn layout(&self) -> Layout {
        self.owner.datum().layout()
    }

    /// Returns the shape of all the array's indices, as [`parallel_for`](crate::Flow::parallel_for)
    /// takes it.
    pub fn shape(&self) -> Shape<N> {
        Shape::new(self.extents())
    }

    /// Returns the array's length along each axis.
    pub fn extents(&self) -> [usize; N] {
        self.owner.datum().extents()
    }

    /// Returns the number of elements.
    pub fn len(&self) -> usize {
        self.owner.datum().len()
    }

    /// Returns whether the array has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns an access with which a task reads the old contents and changes them.
    #[inline]
    pub fn rw(&self) -> ReadWrite<'_, Self> {
        ReadWrite(self)
    }

    /// Returns an access with which a task sets some or all elements.
    ///
    /// Elements that the task leaves alone keep their values. Unlike [`rw`](Self::rw), this access
    /// accepts data that is unwritten or [poisoned](crate::Error), which then starts as zeros.
    ///
    /// The old contents are brought to the task, unless the task is a `parallel_for` that stf sees
    /// to set every element before it reads any.
    #[inline]
    pub fn write(&self) -> WriteOnly<'_, Self> {
        WriteOnly(self)
    }

    /// Returns an access that discards the old contents, so that they are never copied to where the
    /// task runs.
    ///
    /// Use it for a task that sets every element which is read later. Until an element is set, it
    /// can hold any value of its type. Check mode reports a kernel that reads such an element.
    #[inline]
    pub fn overwrite(&self) -> Overwrite<'_, Self> {
        Overwrite(self)
    }

    /// Returns an access like [`rw`](Self::rw), for updates whose order does not matter.
    ///
    /// Tasks with this access, and no other access to the data between them, run one at a time in
    /// any order: each as soon as its other data allows.
    pub fn commute(&self) -> Commute<Self> {
        Commute(self.clone())
    }

    /// Returns a read access for a kernel's [`View`](crate::View), with a *halo* of `width`
    /// elements.
    ///
    /// Each device or rank gets only its own part of the array and `width` elements on either side
    /// of that part. Reading any other element is an error.
    ///
    /// A `parallel_for` infers the halo of a plain `&data`. Declare one for a `launch`, for an index that
    /// comes from data, or to keep a kernel that only reduces on [bands](crate::Flow::spread).
    pub fn halo(&self, width: usize) -> Halo<'_, Self> {
        Halo(self, width)
    }
}

impl<T: Element> Data<T> {
    /// Returns an access to [symmetric](crate::Flow::symmetric) data on all ranks, for a kernel's
    /// [`Remote`](crate::Remote) or a host task.
    ///
    /// The ranks start and end the task together, and if it fails on one rank, it fails on all. An
    /// element can have at most 256 bytes.
    pub fn remote(&self) -> RemoteAccess<'_, Self> {
        const { assert!(size_of::<T>() <= 256, "an element of remote data has at most 256 bytes") };
        RemoteAccess(self)
    }
}

impl<T, const N: usize> Clone for Data<T, N> {
    fn clone(&self) -> Self {
        Self { owner: Arc::clone(&self.owner), ..*self }
    }
}

impl<T: Element, const N: usize> fmt::Debug for Data<T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Data").field("name", &self.name()).field("shape", &self.shape()).finish()
    }
}

impl<T, const N: usize> Sealed for Data<T, N> {}
impl<T, const N: usize> Sealed for &Data<T, N> {}

impl<T, const N: usize> Logical for Data<T, N> {
    #[inline]
    fn owner(&self) -> &Arc<Owner> {
        &self.owner
    }
}

/// Data without storage, which orders tasks that share something outside the flow, such as a file.
///
/// [`Flow::token`](crate::Flow::token) creates one.
///
/// ```
/// use stf_core::prelude::*;
///
/// let flow = Flow::new()?;
/// let output = flow.token();
/// flow.task(output.rw(), |_| println!("first"))?;
/// flow.task(output.rw(), |_| println!("second"))?;
/// flow.wait_all()?;
/// # Ok::<(), stf_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Token(pub(crate) Arc<Owner>);

impl Token {
    /// Names the token in errors and graphs.
    pub fn named(self, name: impl Into<Cow<'static, str>>) -> Self {
        self.0.datum().set_name(name.into());
        self
    }

    /// Returns an access with which a task follows every earlier user of the token, and is not run
    /// if the last writer failed.
    pub fn rw(&self) -> ReadWrite<'_, Self> {
        ReadWrite(self)
    }

    /// Returns an access with which a task follows every earlier user of the token, whether that
    /// failed or not.
    pub fn write(&self) -> WriteOnly<'_, Self> {
        WriteOnly(self)
    }

    /// Returns an access that makes the token a lock, which tasks take in any order; see
    /// [`Data::commute`].
    pub fn commute(&self) -> Commute<Self> {
        Commute(self.clone())
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Token").field(&self.0.datum().name()).finish()
    }
}

impl Sealed for Token {}
impl Sealed for &Token {}

impl Logical for Token {
    #[inline]
    fn owner(&self) -> &Arc<Owner> {
        &self.0
    }
}
