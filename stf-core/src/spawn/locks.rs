//! Mutexes and condition variables, as a thread sees them.

use std::fmt;
use std::panic::Location;

use stf_macros::intrinsics;

use super::ThreadFault;
use super::lane::LaneRef;
use super::thread::Suspension;
use super::waits::Wait;
use crate::data::Value;
use crate::ir::Type;

/// A mutex for spawned threads; see [`DeviceThread::mutex`](crate::DeviceThread::mutex).
///
/// Lanes get the mutex in the order in which they ask, and each sees what the previous holder
/// wrote.
#[derive(Clone, Copy)]
pub struct ThreadMutex {
    pub(super) lane: LaneRef,
    pub(super) index: u16,
}

#[intrinsics]
impl ThreadMutex {
    /// Waits until the calling lane holds the mutex: `mutex.lock().await`. Returning with the mutex
    /// held is an error.
    #[inline(always)]
    #[track_caller]
    pub fn lock(self) -> Suspension {
        self.lane.held_mutexes.update(|held| held + 1);
        self.lane.suspend(Wait::Lock(self.index, Location::caller()))
    }

    /// Unlocks the mutex. It is an error if the calling lane does not hold it.
    #[track_caller]
    pub fn unlock(self) {
        self.require_held();
        self.lane.held_mutexes.update(|held| held - 1);
        self.lane.own_worker().scheduler.change_waits(|waits| waits.unlock(self.index));
    }
}

impl ThreadMutex {
    #[track_caller]
    fn require_held(self) {
        let Self { lane, index } = self;
        if !lane.own_worker().scheduler.read_waits(|waits| waits.is_held(index, lane)) {
            ThreadFault::NotHeld(index.into()).raise();
        }
    }
}

/// A condition variable for spawned threads; see
/// [`DeviceThread::condvar`](crate::DeviceThread::condvar).
#[derive(Clone, Copy)]
pub struct ThreadCondvar {
    pub(super) lane: LaneRef,
    pub(super) index: u16,
}

#[intrinsics]
impl ThreadCondvar {
    /// Unlocks `mutex`, waits to be notified, and locks it again: `condvar.wait(mutex).await`.
    #[track_caller]
    pub fn wait(self, mutex: ThreadMutex) -> Suspension {
        mutex.require_held();
        let site = Location::caller();
        self.lane.suspend(Wait::Notice { condvar: self.index, mutex: mutex.index, site })
    }

    /// Wakes the lane that has waited longest, if any does.
    pub fn notify_one(self) {
        self.lane.own_worker().scheduler.change_waits(|waits| waits.notify(self.index, 1));
    }

    /// Wakes all lanes that wait.
    pub fn notify_all(self) {
        self.lane.own_worker().scheduler.change_waits(|waits| waits.notify(self.index, usize::MAX));
    }
}

macro_rules! values {
    ($($name:ident: $ty:ident)*) => {$(
        // SAFETY: it has neither `Drop` nor `Deref`.
        unsafe impl Value for $name {
            fn __type() -> Type {
                Type::$ty
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($name)).field(&self.index).finish()
            }
        }
    )*};
}
values!(ThreadMutex: Mutex ThreadCondvar: Condvar);
