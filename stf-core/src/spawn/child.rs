//! What spawning returns to a thread.

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use stf_macros::intrinsics;

use super::lane::LaneRef;
use super::{Portable, ThreadFault};
use crate::data::Value;
use crate::ir::Type;

/// A handle to a thread that another thread has [spawned](crate::DeviceThread::spawn), and that
/// returns an `R`.
///
/// Joining or detaching a child a second time is an error.
#[derive(Clone, Copy)]
pub struct Child<R = ()> {
    lane: Option<LaneRef>,
    id: u64,
    result: PhantomData<R>,
}

#[intrinsics]
impl<R: Portable> Child<R> {
    /// Waits for all the child's lanes, and gives its result: `child.join().await`.
    ///
    /// If no worker has started the child, the caller's worker runs it.
    #[inline(always)]
    #[track_caller]
    pub fn join(self) -> Joining<R> {
        let (parent, child) = self.redeem();
        Joining::new(parent, child, !parent.own_worker().join_from(parent, child))
    }

    /// Lets the child outlive the calling lane. The scope still waits for the child.
    #[inline(always)]
    #[track_caller]
    pub fn detach(self) {
        let (parent, child) = self.redeem();
        if child.detach() {
            parent.own_worker().shelf.give(child);
        }
    }

    /// Returns the child's [`id`](crate::DeviceThread::id).
    #[inline(always)]
    pub fn id(self) -> u64 {
        self.id
    }
}

impl<R> Child<R> {
    #[inline(always)]
    pub(super) fn new(lane: Option<LaneRef>, id: u64) -> Self {
        Self { lane, id, result: PhantomData }
    }

    /// Returns the parent and the child.
    #[inline(always)]
    #[track_caller]
    fn redeem(self) -> (LaneRef, LaneRef) {
        match self.lane.and_then(|child| Some((child.redeem(self.id)?, child))) {
            Some(both) => both,
            None => ThreadFault::NoChild.raise(),
        }
    }
}

// SAFETY: it has neither `Drop` nor `Deref`.
unsafe impl<R: Portable> Value for Child<R> {
    fn __type() -> Type {
        Type::Child
    }
}

impl<R> fmt::Debug for Child<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Child").field("id", &self.id).finish_non_exhaustive()
    }
}

/// Kernel code awaits it at once.
#[must_use = "a join does nothing without `.await`"]
pub struct Joining<R> {
    parent: LaneRef,
    child: LaneRef,
    must_wait: bool,
    result: PhantomData<fn() -> R>,
}

impl<R> Joining<R> {
    /// `child` returns an `R`. If it `must_wait`, a request has been left.
    #[inline(always)]
    pub(super) fn new(parent: LaneRef, child: LaneRef, must_wait: bool) -> Self {
        Self { parent, child, must_wait, result: PhantomData }
    }
}

impl<R: Copy> Future for Joining<R> {
    type Output = R;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<R> {
        if std::mem::take(&mut self.must_wait) {
            return Poll::Pending;
        }
        // SAFETY: the parent is resumed only once the child is done.
        let result = unsafe { self.child.result() };
        self.parent.own_worker().shelf.give(self.child);
        Poll::Ready(result)
    }
}
