//! Symmetric data, as a kernel and a host task see it. `prelude/remote.cuh` is the same for GPUs.

mod atomics;
mod fault;
mod host;
mod signals;
mod team;
mod transfers;

use std::marker::PhantomData;
use std::ptr::NonNull;

use stf_macros::intrinsics;

pub(crate) use self::fault::RemoteFault;
pub use self::host::{HostRemote, HostTeam};
pub use self::signals::Is;
pub use self::team::Team;
pub use self::transfers::Group;
use super::{Binding, Checker, Leaf, OpenedLeaves, Param};
use crate::comm::{COUNTERS, Epoch, FIRST_WINDOW, Place, WORKSPACE};
use crate::data::bytes::{from_bytes, with_bytes};
use crate::data::{DataOf, Datum, Element, Value};
use crate::error::Result;
use crate::ir::Type;
use crate::unwind;

/// A kernel parameter that reads and writes [symmetric](crate::Flow::symmetric) data on any rank.
///
/// A `Remote` stands for consecutive elements on one rank. The caller passes
/// [`data.remote()`](crate::Data::remote), and the kernel gets the whole array of its own rank;
/// [`on`](Self::on) and [`slice`](Self::slice) give other ranks and parts.
///
/// | After | This holds |
/// |---|---|
/// | a put | its source may be reused; the data may not have arrived |
/// | a get, or an operation that fetches | the value is here |
/// | `start_put`, `start_get` | nothing, until [`quiet`](Self::quiet) |
/// | [`fence`](Self::fence) | earlier updates to a rank arrive before later ones to that rank |
/// | [`quiet`](Self::quiet) | all that the caller has issued is complete |
/// | the task | all that any rank has issued is complete |
///
/// ```
/// use stf_core::Cluster;
/// use stf_core::prelude::*;
///
/// #[kernel]
/// fn greet(i: Point, inbox: Remote<u64>) {
///     inbox.on(i.index()).put(inbox.rank(), 100 + inbox.rank() as u64);
/// }
///
/// let inbox = Cluster::threads(3).run(|flow| {
///     let inbox = flow.symmetric(vec![0; flow.ranks()]);
///     flow.parallel_for(inbox.shape(), greet(inbox.remote()))?;
///     flow.wait(&inbox)
/// })?;
/// assert_eq!(inbox, [100, 101, 102]);
/// # Ok::<(), stf_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Remote<T> {
    epoch: NonNull<Epoch>,
    window: usize,
    rank: usize,
    /// In elements, like `len`.
    start: usize,
    len: usize,
    element: PhantomData<T>,
}

/// Fails the thread if the epoch has failed.
#[inline]
fn go_on<R>(outcome: Result<R>) -> R {
    outcome.unwrap_or_else(|error| unwind::raise(error))
}

#[intrinsics]
impl<T: Element> Remote<T> {
    /// Returns the rank that holds these elements.
    #[inline(always)]
    pub fn rank(self) -> usize {
        self.rank
    }

    /// Returns the number of ranks.
    #[inline(always)]
    pub fn ranks(self) -> usize {
        self.epoch().endpoint.terms.ranks
    }

    /// The number of elements.
    #[inline(always)]
    pub fn len(self) -> usize {
        self.len
    }

    /// Returns whether there are no elements.
    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// Returns whether the elements are reached directly in memory, rather than by messages.
    #[inline]
    pub fn is_addressable(self) -> bool {
        self.epoch().windows_of(self.rank).is_some()
    }

    /// Returns the same elements of the array on `rank`.
    #[inline]
    #[track_caller]
    pub fn on(self, rank: usize) -> Self {
        if rank >= self.ranks() {
            RemoteFault::NoRank { rank, ranks: self.ranks() }.raise();
        }
        Self { rank, ..self }
    }

    /// Returns `len` of the elements, from `start` on.
    #[inline]
    #[track_caller]
    pub fn slice(self, start: usize, len: usize) -> Self {
        if start > self.len || len > self.len - start {
            RemoteFault::Slice { start, len, extent: self.len }.raise();
        }
        Self { start: self.start + start, len, ..self }
    }

    /// Reads one element.
    #[inline]
    #[track_caller]
    pub fn get(self, index: usize) -> T {
        let (place, mut outcome) = (self.element(index), Ok(()));
        let value = from_bytes(|bytes| outcome = self.epoch().get(place, bytes));
        go_on(outcome);
        value
    }

    /// Writes one element.
    #[inline]
    #[track_caller]
    pub fn put(self, index: usize, value: T) {
        let place = self.element(index);
        go_on(with_bytes(&value, |bytes| self.epoch().put(place, bytes)));
    }

    /// Makes the caller's earlier puts and atomic operations on any symmetric data arrive before its
    /// later ones to the same rank.
    #[inline]
    pub fn fence(self) {
        go_on(self.epoch().fence());
    }

    /// Waits until all that the caller has issued on any symmetric data is complete.
    #[inline]
    pub fn quiet(self) {
        go_on(self.epoch().quiet());
    }

    /// Whether they would share elements on one rank.
    fn overlaps(self, other: Self) -> bool {
        let end = (self.start + self.len).min(other.start + other.len);
        self.window == other.window && self.start.max(other.start) < end
    }

    fn counters(self) -> Remote<u64> {
        Remote::whole(self.epoch, COUNTERS)
    }

    fn workspace(self) -> Self {
        Self::whole(self.epoch, WORKSPACE)
    }
}

impl<T: Element> Remote<T> {
    /// All of this rank's window.
    fn whole(epoch: NonNull<Epoch>, window: usize) -> Self {
        let own = Self { epoch, window, rank: 0, start: 0, len: 0, element: PhantomData };
        let (rank, bytes) = (own.epoch().endpoint.rank, own.epoch().own_windows()[window].len());
        Self { rank, len: bytes / size_of::<T>(), ..own }
    }

    #[inline(always)]
    fn epoch(&self) -> &Epoch {
        // SAFETY: the contract of `open`.
        unsafe { self.epoch.as_ref() }
    }

    #[inline]
    fn place(self) -> Place {
        let (offset, bytes) = (self.start * size_of::<T>(), self.len * size_of::<T>());
        Place { rank: self.rank, window: self.window, offset, bytes }
    }

    #[inline]
    #[track_caller]
    fn element(self, index: usize) -> Place {
        if index >= self.len {
            super::fault::out_of_bounds(index as i64, self.len, 0, 1);
        }
        Self { start: self.start + index, len: 1, ..self }.place()
    }

    #[inline]
    #[track_caller]
    fn require_own(self) {
        if self.rank != self.epoch().endpoint.rank {
            RemoteFault::NotOwn { rank: self.rank }.raise();
        }
    }
}

// SAFETY: it has neither `Drop` nor `Deref`.
unsafe impl<T: Element> Value for Remote<T> {
    fn __type() -> Type {
        Type::Remote(T::__type().into())
    }
}

// SAFETY: `assemble` keeps nothing.
unsafe impl<T: Element> Param for Remote<T> {
    type Parts = Self;

    #[inline(always)]
    fn assemble(remote: Self) -> Self {
        remote
    }
}

impl<T: Element> Remote<T> {
    /// # Safety
    ///
    /// The running task has a remote access to `datum`, whose elements are `T`s.
    unsafe fn of_window(datum: &Datum) -> Self {
        // SAFETY: the caller's contract. A task that has a remote access runs in an epoch.
        let (epoch, start) = unsafe { (Epoch::current().expect("it has an epoch"), datum.start()) };
        let mut windows = epoch.own_windows()[FIRST_WINDOW..].iter();
        let at = windows.position(|it| (it.start(), it.len()) == (start, datum.bytes()));
        Self::whole(epoch.into(), FIRST_WINDOW + at.expect("each remote access is a window"))
    }
}

impl<T: Element> Binding for Remote<T> {
    type Bound = ();
    type Opened = Self;
    type Partial = ();

    unsafe fn open((): &(), data: &mut DataOf<'_>, _: Option<&Checker>) -> Self {
        // SAFETY: the caller's contract.
        unsafe { Self::of_window(data.take()) }
    }

    fn describe(_: &Self, leaves: &mut OpenedLeaves<'_>) {
        leaves.add_other();
    }

    #[inline(always)]
    fn attach(remote: Self, _: *mut (), _: bool) -> Self {
        remote
    }

    fn list_leaves((): &(), visit: &mut impl FnMut(Leaf<'_>)) {
        visit(Leaf::Symmetric);
    }

    super::param::no_reductions!();
}
