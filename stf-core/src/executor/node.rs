//! A task's record, and the dependency protocol.
//!
//! `pending` starts at a large bias, so a task cannot become ready while its edges are still
//! being added. The submitter adds each edge under the predecessor's lock, unless that one has
//! finished, and then *seals* the task by taking off the bias less the edges added. A finishing
//! task takes one off each successor. Whoever brings `pending` to zero schedules the task.
//!
//! Workers point to nodes without counting references. The submitter keeps each node until its
//! worker marks it *vacant*, the last thing a worker does to it, and then reuses it.

use std::collections::HashSet;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::task::Waker;

use smallvec::SmallVec;

use super::holds::Marks;
use super::record::Record;
use super::{Pool, Runnable};
use crate::sync::{AtomicU8, AtomicUsize, BriefMutex, Ordering, prefetch_to_write};
use crate::unwind;

/// With no weak count, finding that nobody else holds it takes no atomic update.
pub(crate) type SharedNode = triomphe::Arc<Node>;

const BIAS: usize = usize::MAX / 2;

const UNFINISHED: u8 = 0;
const FINISHED: u8 = 1;
const VACANT: u8 = 2;

#[repr(C, align(64))]
pub(crate) struct Node {
    pending: AtomicUsize,
    /// Becomes `FINISHED` only under the lock of `waiting`.
    state: AtomicU8,
    /// The bits of the marks of the holds that it may follow; see `holds.rs`. They change only until
    /// it is sealed, on the submitter's thread.
    marks: AtomicU32,
    waiting: BriefMutex<Waiting>,
    task: Record,
    /// For the handle, which so needs no count of its own.
    pub pool: Arc<Pool>,
}

// Each cache line more makes every task slower. The model's locks are larger.
#[cfg(not(test))]
const _: () = assert!(size_of::<Node>() <= 5 * 64);

#[derive(Default)]
struct Waiting {
    successors: SmallVec<[NodeRef; 3]>,
    #[expect(clippy::box_collection, reason = "keeps the node's header to one cache line")]
    wakers: Option<Box<Vec<Waker>>>,
}

impl Node {
    pub fn vacant(pool: &Arc<Pool>) -> Self {
        Self {
            pending: AtomicUsize::new(0),
            state: AtomicU8::new(VACANT),
            marks: AtomicU32::new(Marks::NONE),
            waiting: BriefMutex::default(),
            task: Record::empty(),
            pool: Arc::clone(pool),
        }
    }

    /// Takes back the cache lines that a worker has had, and the one before them, which has the count of
    /// the `SharedNode`.
    #[inline]
    pub fn prefetch(&self) {
        for offset in (-64..size_of::<Self>() as isize).step_by(64) {
            prefetch_to_write(std::ptr::from_ref(self).cast::<u8>().wrapping_offset(offset));
        }
    }

    /// Starts a new use of a vacant node.
    #[inline]
    pub fn occupy(&mut self) -> &mut Record {
        *self.pending.get_mut() = BIAS;
        *self.state.get_mut() = UNFINISHED;
        *self.marks.get_mut() = Marks::NONE;
        &mut self.task
    }

    #[inline]
    pub fn task(&self) -> &Record {
        &self.task
    }

    #[inline]
    pub fn is_finished(&self) -> bool {
        self.state.load(Ordering::Acquire) >= FINISHED
    }

    #[inline]
    pub fn is_vacant(&self) -> bool {
        self.state.load(Ordering::Acquire) == VACANT
    }

    /// Makes this node, not yet sealed, wait for `earlier`. Returns whether that added an edge.
    #[inline]
    pub fn follow(&self, earlier: &Node) -> bool {
        if earlier.is_finished() {
            return false;
        }
        let mut waiting = earlier.waiting.lock();
        let this = NodeRef::new(self);
        let is_new = !earlier.is_finished() && waiting.successors.last() != Some(&this);
        if is_new {
            waiting.successors.push(this);
            if let Some(marks) = earlier.marks() {
                self.add_marks(marks);
            }
        }
        is_new
    }

    #[inline]
    pub(super) fn marks(&self) -> Option<Marks> {
        Marks::from_bits(self.marks.load(Ordering::Relaxed))
    }

    #[cold]
    pub(super) fn add_marks(&self, marks: Marks) {
        let all = self.marks().map_or(marks, |own| own.hull(marks));
        self.marks.store(all.to_bits(), Ordering::Relaxed);
    }

    /// For a submitted task: whether it has no edge left to wait for. It may have started.
    pub fn is_ready(&self) -> bool {
        // Sealing a task without edges leaves the bias on.
        matches!(self.pending.load(Ordering::Relaxed), 0 | BIAS)
    }

    /// The addresses of the tasks that wait for this one.
    pub fn successors(&self) -> Vec<usize> {
        self.waiting.lock().successors.iter().map(|node| node.0.addr().get()).collect()
    }

    pub fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// Whether `later` has yet to wait for this one. Those `seen` are known not to lead there.
    pub(super) fn precedes(&self, later: &Node, seen: &mut HashSet<usize>) -> bool {
        // While this is held the task cannot finish, so none that follows it is reused.
        let waiting = self.waiting.lock();
        let mut open = waiting.successors.to_vec();
        while let Some(node) = open.pop() {
            if node.address() == later.address() {
                return true;
            }
            if seen.insert(node.address()) {
                open.extend_from_slice(&node.waiting.lock().successors);
            }
        }
        false
    }

    /// Returns whether the task is ready.
    #[inline]
    pub(super) fn seal(&self, edges: usize) -> bool {
        edges == 0 || self.pending.fetch_sub(BIAS - edges, Ordering::AcqRel) == BIAS - edges
    }

    /// Takes off one edge, and returns whether that makes the task ready.
    #[inline]
    pub(super) fn count_down(&self) -> bool {
        self.pending.fetch_sub(1, Ordering::AcqRel) == 1
    }

    /// Wakes `waker` once the task has finished. The caller checks `is_finished` afterwards.
    pub fn wake_when_finished(&self, waker: &Waker) {
        let waker = waker.clone();
        let mut waiting = self.waiting.lock();
        if !self.is_finished() {
            let wakers = waiting.wakers.get_or_insert_default();
            if !wakers.iter().any(|known| known.will_wake(&waker)) {
                wakers.push(waker);
            }
        }
    }
}

/// A submitted node that is not vacant yet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct NodeRef(NonNull<Node>);

// SAFETY: it stands for a `&Node`, and `Node` is `Sync`.
unsafe impl Send for NodeRef {}

impl NodeRef {
    #[inline]
    pub fn new(node: &Node) -> Self {
        Self(NonNull::from(node))
    }

    /// Marks the task finished, and adds the successors that this makes ready to `ready`. The
    /// node may be reused or freed before this returns.
    #[inline]
    pub fn finish(self, ready: &mut Vec<Runnable>) {
        let mut waiting = self.waiting.lock();
        self.state.store(FINISHED, Ordering::Release);
        for &successor in &waiting.successors {
            Runnable::from(successor).prefetch_record();
            if successor.count_down() {
                ready.push(successor.into());
            }
        }
        waiting.successors.clear();
        let wakers = waiting.wakers.take();
        drop(waiting);
        self.state.store(VACANT, Ordering::Release);
        if let Some(wakers) = wakers {
            wake_all(*wakers);
        }
    }
}

/// An executor's waker is code of the program's, and a worker has to outlive a panic in it.
#[inline(never)]
fn wake_all(wakers: Vec<Waker>) {
    wakers.into_iter().for_each(|waker| _ = unwind::contain(|| waker.wake()));
}

impl Deref for NodeRef {
    type Target = Node;

    #[inline]
    fn deref(&self) -> &Node {
        // SAFETY: the submitter keeps the node until it is vacant.
        unsafe { self.0.as_ref() }
    }
}
