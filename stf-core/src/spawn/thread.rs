//! A running thread's view of itself.

use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll};

use stf_macros::intrinsics;

use super::child::Joining;
use super::lane::{Identity, LaneRef};
use super::waits::Wait;
use super::worker::{Request, Worker};
use super::{Child, LOCKS, Portable, Spawn, Spawnable, ThreadCondvar, ThreadFault, ThreadMutex};
use crate::data::Value;
use crate::hierarchy::WARP_LANES;
use crate::ir::Type;
use crate::kernel::{Param, fault};

/// The calling thread of a [`#[spawnable]`](macro@crate::spawnable) function, through which it
/// spawns threads and waits.
///
/// It is the function's first parameter, and stands for one *lane* of a thread in a
/// [scope](crate::ThreadScope) whose data is `D`. A thread has one lane, unless [`Spawn::width`]
/// gives it more.
///
/// Each lane spawns, joins, locks and waits by itself. A lane that waits holds no worker. A child
/// sees what its parent wrote before the spawn, and the parent what the child wrote after the join.
///
/// The methods that wait return a future, `Joining` or `Suspension`, which programs `.await` and
/// never name. [`#[spawnable]`](macro@crate::spawnable) has an example.
pub struct DeviceThread<D = ()> {
    lane: LaneRef,
    data: PhantomData<fn() -> D>,
}

#[intrinsics]
impl<D: Param> DeviceThread<D> {
    /// The scope's data.
    #[inline(always)]
    pub fn data(self) -> D {
        // SAFETY: the contract of `new`.
        unsafe { self.lane.own_worker().scheduler.data.cast::<D>().read() }
    }

    /// A number that no other thread of the scope has. The threads that the host spawns are 0, 1, 2
    /// and so on.
    #[inline(always)]
    pub fn id(self) -> u64 {
        self.lane.identity.get().id
    }

    /// Which of the thread's lanes this is.
    #[inline(always)]
    pub fn lane(self) -> usize {
        self.lane.identity.get().lane.into()
    }

    /// How many lanes the thread has.
    #[inline(always)]
    pub fn width(self) -> usize {
        self.lane.identity.get().width.into()
    }

    /// The thread's depth: 0 if the host has spawned it, and otherwise one more than its parent's.
    #[inline(always)]
    pub fn depth(self) -> usize {
        self.lane.identity.get().depth as usize
    }

    /// Starts a thread. A child that is neither joined nor detached is joined when this lane returns.
    #[inline(always)]
    #[track_caller]
    pub fn spawn<F: Spawnable<Data = D>>(self, function: Spawn<F>) -> Child<F::Output> {
        let (lane, id) = create(self.lane, function);
        lane.belong_to(self.lane);
        lane.issue_ticket(id);
        self.lane.own_worker().offer(lane);
        Child::new(Some(lane), id)
    }

    /// Spawns a thread and joins it at once: `th.call(f(args)).await`.
    ///
    /// That costs less than the two calls, and is how a function calls itself.
    #[inline(always)]
    #[track_caller]
    pub fn call<F: Spawnable<Data = D>>(self, function: Spawn<F>) -> Joining<F::Output> {
        let (child, _) = create(self.lane, function);
        child.be_called_by(self.lane);
        Joining::new(self.lane, child, !self.lane.own_worker().call_from(self.lane, child))
    }

    /// A child that cannot be joined, to fill an array with.
    #[inline(always)]
    pub fn no_child<R: Portable>(self) -> Child<R> {
        Child::new(None, 0)
    }

    /// Lets other threads run: `th.yield_now().await`.
    ///
    /// A loop that waits for another thread has to call this.
    #[inline(always)]
    pub fn yield_now(self) -> Suspension {
        self.lane.suspend(Wait::Yield)
    }

    /// Lets other threads run for at least `microseconds`: `th.sleep_micros(10).await`.
    #[inline(always)]
    pub fn sleep_micros(self, microseconds: u64) -> Suspension {
        self.lane.suspend(Wait::Sleep { microseconds })
    }

    /// Waits until each lane of the thread has called this: `th.sync().await`.
    ///
    /// Afterwards, every lane sees what the others wrote before the call.
    #[inline(always)]
    #[track_caller]
    pub fn sync(self) -> Suspension {
        self.lane.suspend(Wait::Sync(Location::caller()))
    }

    /// One of the scope's 1,024 mutexes.
    #[inline(always)]
    #[track_caller]
    pub fn mutex(self, index: usize) -> ThreadMutex {
        ThreadMutex { lane: self.lane, index: lock_index(index) }
    }

    /// One of the scope's 1,024 condition variables.
    #[inline(always)]
    #[track_caller]
    pub fn condvar(self, index: usize) -> ThreadCondvar {
        ThreadCondvar { lane: self.lane, index: lock_index(index) }
    }
}

#[inline(always)]
#[track_caller]
fn lock_index(index: usize) -> u16 {
    if index >= LOCKS {
        ThreadFault::NoLock(index).raise();
    }
    index as u16
}

/// Returns lane 0 of a new child, which is in no queue, and its id.
#[inline(always)]
#[track_caller]
fn create<F: Spawnable>(parent: LaneRef, Spawn { arguments, width }: Spawn<F>) -> (LaneRef, u64) {
    let (worker, depth) = (parent.own_worker(), parent.identity.get().depth);
    if !(1..=WARP_LANES).contains(&width) {
        ThreadFault::Width(width).raise();
    }
    if depth >= worker.scheduler.max_depth {
        ThreadFault::TooDeep { depth: depth as usize }.raise();
    }
    let identity = Identity { id: worker.new_id(), depth: depth + 1, width: width as u8, lane: 0 };
    match worker.create::<F>(identity, arguments) {
        Ok(child) => (child, identity.id),
        Err(error) => fault::raise(error),
    }
}

impl LaneRef {
    /// For the code of this lane, which cannot keep the result across a wait.
    #[inline(always)]
    pub(super) fn own_worker(&self) -> &Worker<'static> {
        // SAFETY: a worker notes itself before it runs a lane.
        unsafe { &*self.worker.get() }
    }

    /// Kernel code awaits the result at once.
    #[inline(always)]
    pub(super) fn suspend(self, wait: Wait) -> Suspension {
        self.own_worker().request.set(Request::Wait(wait));
        Suspension { is_due: true }
    }
}

/// Returns to the worker once. The lane is polled again only when its request has been met.
#[must_use = "a wait does nothing without `.await`"]
pub struct Suspension {
    is_due: bool,
}

impl Future for Suspension {
    type Output = ();

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<()> {
        if std::mem::take(&mut self.is_due) { Poll::Pending } else { Poll::Ready(()) }
    }
}

impl<D> DeviceThread<D> {
    /// # Safety
    ///
    /// It is used only by the future of `lane`, in a scope whose data is a `D`.
    #[inline(always)]
    pub(super) unsafe fn new(lane: LaneRef) -> Self {
        Self { lane, data: PhantomData }
    }
}

// SAFETY: it has neither `Drop` nor `Deref`.
unsafe impl<D: Param> Value for DeviceThread<D> {
    fn __type() -> Type {
        Type::DeviceThread
    }
}

impl<D> Clone for DeviceThread<D> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<D> Copy for DeviceThread<D> {}

impl<D> fmt::Debug for DeviceThread<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceThread").finish_non_exhaustive()
    }
}
