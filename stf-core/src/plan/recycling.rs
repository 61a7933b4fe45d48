//! Passing memory on from one temporary to the next, as their lifetimes end and start.

use std::alloc::Layout as Allocation;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::temporaries::{Block, Lifetime};
use crate::data::{Datum, Memory};
use crate::executor::Workers;
use crate::hierarchy::MAX_RANK;
use crate::sync::Mutex;

/// Host memory that is not in use. It is kept, since the system takes longer to map new pages than a
/// kernel takes to fill them.
#[derive(Default)]
pub(crate) struct Recycler(Mutex<Vec<Memory>>);

impl Recycler {
    /// Its bytes are initialised. `None` if there is no room.
    pub(super) fn take(&self, wanted: Allocation) -> Option<Memory> {
        let mut spare = self.0.lock();
        let fits = |it: &Memory| {
            it.capacity() >= wanted.size() && it.start().addr().is_multiple_of(wanted.align())
        };
        // If none fits, the new memory replaces the largest. So there is never more than was once in use together.
        let best = spare.iter().position(fits).or(spare.len().checked_sub(1));
        let best = best.map(|at| spare.remove(at));
        drop(spare);
        best.filter(fits).or_else(|| Memory::zeroed(wanted))
    }

    pub(super) fn give(&self, memory: Memory) {
        // Its elements may have had padding, where those of the next array have numbers.
        crate::data::bytes::freeze(memory.start());
        let mut spare = self.0.lock();
        let at = spare.partition_point(|it| it.capacity() < memory.capacity());
        spare.insert(at, memory);
    }
}

/// What the temporaries of one recording hold of their flow's recycler. When the last plan with them is
/// dropped, the spare memory is freed.
pub(super) struct Lease(Arc<Recycler>);

impl Lease {
    pub fn new(recycler: &Arc<Recycler>) -> Arc<Self> {
        Arc::new(Self(Arc::clone(recycler)))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let _spare = std::mem::take(&mut *self.0.0.lock());
    }
}

/// The state of one temporary during a run.
pub(super) struct Temporary {
    pub slot: u32,
    /// The stages that have yet to use it. Lifetimes overlap here if one stage has tasks of both.
    users: AtomicUsize,
    is_recycled: AtomicBool,
    lease: Arc<Lease>,
}

/// The start of a lifetime.
pub(super) struct LifetimeStart {
    pub temporary: Arc<Temporary>,
    /// How many stages use it.
    pub users: usize,
    /// If not, only GPUs use it, and their back end finds its memory.
    pub is_on_host: bool,
    pub zeros_outside: Option<Block>,
}

impl LifetimeStart {
    /// # Safety
    ///
    /// It is the turn of the stage that first writes the temporary, which is `datum`.
    pub unsafe fn begin(&self, datum: &Datum, workers: &Workers<'_>) {
        let Temporary { users, is_recycled, lease, .. } = &*self.temporary;
        if users.fetch_add(self.users, AcqRel) > 0 || workers.is_dry() {
            return;
        }
        let memory = self.is_on_host.then(|| lease.0.take(datum.allocation().ok()?));
        // SAFETY: the caller's contract. The memory has room for the elements, which can have any bytes.
        unsafe {
            if let Some(Some(memory)) = memory {
                free(datum);
                self.zeros_outside
                    .inspect(|it| zero_outside(it, datum, 0..datum.len(), memory.start()));
                datum.replace_memory(memory);
                is_recycled.store(true, Relaxed);
            } else if self.is_on_host {
                // The first task then tries to allocate it, and fails with the usual error.
                workers.failures().expect_poison();
            }
        }
    }
}

impl Temporary {
    pub fn new(Lifetime { slot, lease, .. }: &Lifetime) -> Arc<Self> {
        let (users, is_recycled) = Default::default();
        Arc::new(Self { slot: *slot, users, is_recycled, lease: Arc::clone(lease) })
    }

    /// Tells whether that was the last use, after which `datum` has no memory.
    ///
    /// # Safety
    ///
    /// A stage that a `LifetimeStart` has counted has finished, and its successors have not started.
    pub unsafe fn end_use(&self, datum: &Datum) -> bool {
        let is_last = self.users.fetch_sub(1, AcqRel) == 1;
        if is_last {
            // SAFETY: its users have finished, and the next lifetime starts after them.
            let memory = unsafe { free(datum) };
            if self.is_recycled.swap(false, Relaxed) {
                self.lease.0.give(memory);
            }
        }
        is_last
    }
}

/// Frees a temporary's instances, and returns its memory on the host.
///
/// # Safety
///
/// No task uses it meanwhile, and its next one starts a lifetime.
pub(super) unsafe fn free(datum: &Datum) -> Memory {
    // SAFETY: the caller's contract.
    unsafe {
        datum.replicas().inspect(|replicas| replicas.discard());
        datum.replace_memory(Memory::NONE)
    }
}

/// Zeroes those of the `elements` of an array like `datum` that lie outside `block`.
///
/// # Safety
///
/// `start` points at the first of them, and nothing else uses them meanwhile.
pub(super) unsafe fn zero_outside(
    block: &Block,
    datum: &Datum,
    elements: Range<usize>,
    start: *mut u8,
) {
    let (extents, bytes) = (datum.extents::<MAX_RANK>(), datum.element_bytes());
    let along = |axis: usize| {
        block.start()[axis] as usize..block.start()[axis] as usize + block.extents()[axis]
    };
    let zero = |range: Range<usize>| {
        let (first, end) = (range.start.max(elements.start), range.end.min(elements.end));
        if first < end {
            // SAFETY: the caller's contract.
            unsafe {
                start.add((first - elements.start) * bytes).write_bytes(0, (end - first) * bytes)
            };
        }
    };
    let last = datum.axes().len() - 1;
    let columns = extents[last].max(1);
    for row in elements.start / columns..elements.end.div_ceil(columns) {
        let (mut rest, mut is_inside) = (row, !block.is_empty());
        for axis in (0..last).rev() {
            is_inside = is_inside && along(axis).contains(&(rest % extents[axis]));
            rest /= extents[axis];
        }
        let (first, inside) = (row * columns, if is_inside { along(last) } else { 0..0 });
        zero(first..first + inside.start);
        zero(first + inside.end..first + columns);
    }
}
