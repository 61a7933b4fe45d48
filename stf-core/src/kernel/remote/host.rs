//! The same operations for a host task. These cannot outlive it, and wait where a kernel awaits.

use std::marker::PhantomData;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use super::{Is, Remote, RemoteFault, Team, go_on};
use crate::data::bytes::{vec_from_bytes, with_slice_bytes};
use crate::data::{
    AccessList, Accesses, Data, DataOf, DatumPtr, Element, Loan, Mode, RemoteAccess,
};
use crate::kernel::{AtomicNumber, Integer, Reduction};

/// Lets a host task read and write symmetric data on any rank, as a [`Remote`] lets a kernel.
///
/// The task gets it for the access [`data.remote()`](Data::remote). The rules are those of a
/// `Remote`.
#[derive(Clone, Copy, Debug)]
pub struct HostRemote<'a, T>(Remote<T>, PhantomData<&'a ()>);

/// A [`Team`] of ranks, whose collective operations a host task calls.
#[derive(Clone, Copy, Debug)]
pub struct HostTeam<'a>(Team, PhantomData<&'a ()>);

/// Each poll serves the network, and yields.
fn block_on<R>(wait: impl Future<Output = R>) -> R {
    let mut wait = pin!(wait);
    loop {
        if let Poll::Ready(result) = wait.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return result;
        }
    }
}

macro_rules! forward {
    ($kernel:ident: $($name:ident($($argument:ident $(.$inner:tt)?: $ty:ty),*) $(-> $result:ty)? $(, then $finish:expr)?;)*) => {$(
        #[doc = concat!("See [`", stringify!($kernel), "::", stringify!($name), "`].")]
        #[track_caller]
        pub fn $name(self, $($argument: $ty),*) $(-> $result)? {
            $($finish)?(self.0.$name($($argument $(.$inner)?),*))
        }
    )*};
}

impl<'a, T: Element> HostRemote<'a, T> {
    fn new(remote: Remote<T>) -> Self {
        Self(remote, PhantomData)
    }

    forward! { Remote:
        rank() -> usize;
        ranks() -> usize;
        len() -> usize;
        is_empty() -> bool;
        is_addressable() -> bool;
        on(rank: usize) -> Self, then Self::new;
        slice(start: usize, len: usize) -> Self, then Self::new;
        team() -> HostTeam<'a>, then HostTeam::new;
        get(index: usize) -> T;
        put(index: usize, value: T);
        put_slice(source.0: Self);
        get_slice(target.0: Self);
        start_put(source.0: Self);
        start_get(target.0: Self);
        put_with_signal(source.0: Self, signals.0: HostRemote<'a, u64>, index: usize, value: u64);
        put_with_signal_add(source.0: Self, signals.0: HostRemote<'a, u64>, index: usize, value: u64);
        fence();
        quiet();
    }

    /// Gets all the elements, as a `Vec`.
    pub fn to_vec(self) -> Vec<T> {
        vec_from_bytes(self.len(), |bytes| go_on(self.0.epoch().get(self.0.place(), bytes)))
    }

    /// Puts `values` into all the elements.
    #[track_caller]
    pub fn copy_from(self, values: &[T]) {
        if values.len() != self.len() {
            RemoteFault::Lengths { remote: self.len(), own: values.len() }.raise();
        }
        go_on(with_slice_bytes(values, |bytes| self.0.epoch().put(self.0.place(), bytes)));
    }
}

impl<T: AtomicNumber> HostRemote<'_, T> {
    forward! { Remote:
        compare_and_swap(index: usize, current: T, new: T) -> T;
        swap(index: usize, value: T) -> T;
        fetch_add(index: usize, value: T) -> T;
        fetch_min(index: usize, value: T) -> T;
        fetch_max(index: usize, value: T) -> T;
        atomic_set(index: usize, value: T);
        atomic_add(index: usize, value: T);
        atomic_min(index: usize, value: T);
        atomic_max(index: usize, value: T);
    }
}

impl<T: AtomicNumber + Integer> HostRemote<'_, T> {
    forward! { Remote:
        fetch_and(index: usize, value: T) -> T;
        fetch_or(index: usize, value: T) -> T;
        fetch_xor(index: usize, value: T) -> T;
        atomic_and(index: usize, value: T);
        atomic_or(index: usize, value: T);
        atomic_xor(index: usize, value: T);
        wait_until(index: usize, is: Is, value: T) -> T, then block_on;
    }
}

impl<'a> HostTeam<'a> {
    fn new(team: Team) -> Self {
        Self(team, PhantomData)
    }

    forward! { Team:
        size() -> usize;
        is_member() -> bool;
        member() -> usize;
        rank_of(member: usize) -> usize;
        split(first: usize, stride: usize, size: usize) -> Self, then Self::new;
        sync(), then block_on;
        barrier(), then block_on;
    }

    /// See [`Team::broadcast`].
    pub fn broadcast<T: Element>(self, data: HostRemote<'a, T>, root: usize) {
        block_on(self.0.broadcast(data.0, root));
    }

    /// See [`Team::gather_to_all`].
    pub fn gather_to_all<T: Element>(self, source: HostRemote<'a, T>, target: HostRemote<'a, T>) {
        block_on(self.0.gather_to_all(source.0, target.0));
    }

    /// See [`Team::all_to_all`].
    pub fn all_to_all<T: Element>(self, source: HostRemote<'a, T>, target: HostRemote<'a, T>) {
        block_on(self.0.all_to_all(source.0, target.0));
    }

    /// See [`Team::reduce`].
    pub fn reduce<Op: Reduction<T>, T: Element>(self, data: HostRemote<'a, T>) {
        block_on(self.0.reduce::<Op, T>(data.0));
    }
}

pub struct RemoteLoan<T>(DatumPtr, PhantomData<T>);

impl<T: Element> Accesses for RemoteAccess<'_, Data<T>> {
    type Loan = RemoteLoan<T>;

    fn declare<'a>(&'a self, list: &mut AccessList<'a>) -> Self::Loan {
        RemoteLoan(list.add(self.0, Mode::Remote), PhantomData)
    }
}

impl<T: Element> Loan for RemoteLoan<T> {
    type View<'a> = HostRemote<'a, T>;
    type OnGpu<'a> = ();

    fn bind(&mut self, data: &mut DataOf<'_>) {
        self.0 = DatumPtr::new(data.take());
    }

    unsafe fn lend<'a>(&self) -> Self::View<'a> {
        // SAFETY: the caller's contract.
        HostRemote::new(unsafe { Remote::of_window(self.0.get()) })
    }

    unsafe fn lend_on_gpu<'a>(&self, _: &mut impl Iterator<Item = u64>) -> Self::OnGpu<'a> {
        unreachable!("a `cuda` body with a remote access is refused")
    }
}
