//! The waits that are under way, so that one which does not end can be explained.
//!
//! Listing a wait takes several atomic updates, which would add half to the time of a short one. Most
//! of those end while their thread runs tasks in index 0. That thread, the *helper*, is therefore
//! noted apart, with plain stores, and is listed only when it runs out of tasks.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use super::{Node, Pool, SharedNode};
use crate::sync::{BriefMutex, thread, thread_local};

/// What a thread or a future waits for.
#[derive(Clone)]
pub(crate) enum Awaited {
    Task(SharedNode),
    /// Every task so far, and at the moment this one.
    All(SharedNode),
    /// The thread with this `id` in a scope of threads.
    Thread {
        scope: SharedNode,
        id: u64,
    },
    /// Room for one more of the host's threads in this scope.
    RoomInScope(SharedNode),
    /// Room for one more task in flight.
    Room,
    Gpu,
    Ranks,
}

impl Awaited {
    pub(super) fn task(node: SharedNode, is_one_of_all: bool) -> Self {
        if is_one_of_all { Self::All(node) } else { Self::Task(node) }
    }

    pub fn node(&self) -> Option<&SharedNode> {
        match self {
            Self::Task(node)
            | Self::All(node)
            | Self::Thread { scope: node, .. }
            | Self::RoomInScope(node) => Some(node),
            Self::Room | Self::Gpu | Self::Ranks => None,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Wait {
    /// Tells it from the pool's other waits.
    pub serial: u64,
    pub thread: thread::Thread,
    pub awaited: Awaited,
    /// Whether it is a pending future, whose thread can do other things meanwhile.
    pub is_async: bool,
}

#[derive(Default)]
pub(crate) struct Waits {
    slots: BriefMutex<Slots>,
    helper: Helper,
}

/// Only the thread in index 0 writes this.
#[derive(Default)]
struct Helper {
    /// The address of the node that it waits for, or 0 if there is no helper.
    node: AtomicUsize,
    is_one_of_all: AtomicBool,
    begun: AtomicU64,
    /// The last helper, which changes seldom, and its `THREAD_NUMBER`.
    thread: BriefMutex<Option<thread::Thread>>,
    thread_number: AtomicU64,
}

static THREADS: AtomicU64 = AtomicU64::new(1);

thread_local! {
    /// Unlike a thread's id, this can be read without an atomic update.
    static THREAD_NUMBER: u64 = THREADS.fetch_add(1, Relaxed);
}

#[derive(Default)]
struct Slots {
    waits: Vec<Option<Wait>>,
    vacant: Vec<usize>,
    begun: u64,
}

impl Waits {
    /// Those that are under way, oldest first, without the helper's.
    pub fn list(&self) -> Vec<Wait> {
        let mut waits = Vec::from_iter(self.slots.lock().waits.iter().flatten().cloned());
        waits.sort_unstable_by_key(|wait| wait.serial);
        waits
    }

    /// For the thread in index 0, which runs tasks in `help` while it waits for `node`.
    #[inline]
    pub(super) fn as_helper(&self, node: &Node, is_one_of_all: bool, help: impl FnOnce()) {
        let helper = &self.helper;
        let number = THREAD_NUMBER.with(|number| *number);
        if helper.thread_number.load(Relaxed) != number {
            helper.thread_number.store(number, Relaxed);
            *helper.thread.lock() = Some(thread::current());
        }
        helper.begun.store(helper.begun.load(Relaxed) + 1, Relaxed);
        helper.is_one_of_all.store(is_one_of_all, Relaxed);
        helper.node.store(node.address(), Relaxed);
        help();
        helper.node.store(0, Relaxed);
    }

    /// The serial number of the helper's wait, if there is a helper. These count down from the greatest.
    pub fn helper_serial(&self) -> Option<u64> {
        (self.helper.node.load(Relaxed) != 0).then(|| u64::MAX - self.helper.begun.load(Relaxed))
    }

    /// The helper's wait, given a way to find a node by its address.
    pub fn of_helper(&self, find: impl FnOnce(usize) -> Option<SharedNode>) -> Option<Wait> {
        let Helper { node, is_one_of_all, thread, .. } = &self.helper;
        let serial = self.helper_serial()?;
        let awaited = Awaited::task(find(node.load(Relaxed))?, is_one_of_all.load(Relaxed));
        Some(Wait { serial, thread: thread.lock().clone()?, awaited, is_async: false })
    }

    fn add(&self, awaited: Awaited, is_async: bool) -> usize {
        let thread = thread::current();
        let Slots { waits, vacant, begun } = &mut *self.slots.lock();
        *begun += 1;
        let slot = vacant.pop().unwrap_or_else(|| {
            waits.push(None);
            waits.len() - 1
        });
        waits[slot] = Some(Wait { serial: *begun, thread, awaited, is_async });
        slot
    }

    fn remove(&self, slot: usize) -> Option<Wait> {
        let mut slots = self.slots.lock();
        slots.vacant.push(slot);
        slots.waits[slot].take()
    }
}

/// Keeps a wait listed until it is dropped.
#[must_use]
pub(crate) struct Waiting<P: Deref<Target = Pool>> {
    pool: P,
    slot: usize,
}

impl<P: Deref<Target = Pool>> Drop for Waiting<P> {
    fn drop(&mut self) {
        self.pool.waits.remove(self.slot);
    }
}

impl Pool {
    /// Lists this thread as blocked on `awaited`.
    pub fn begin_wait(&self, awaited: Awaited) -> Waiting<&Self> {
        Waiting { pool: self, slot: self.waits.add(awaited, false) }
    }

    /// Lists a future that this thread has found pending.
    pub fn begin_await(self: &Arc<Self>, awaited: Awaited) -> Waiting<Arc<Self>> {
        Waiting { pool: Arc::clone(self), slot: self.waits.add(awaited, true) }
    }

    /// Like `begin_wait`, for a thread that serves the endpoint meanwhile and so runs no tasks.
    pub fn begin_wait_for_ranks(&self) -> Waiting<&Self> {
        self.expect_no_help();
        self.begin_wait(Awaited::Ranks)
    }
}
