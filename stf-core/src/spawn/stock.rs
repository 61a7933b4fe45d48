//! The pool of lane records. Each worker keeps a few at hand, so most spawns take no lock for one.

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ptr::NonNull;

use super::ThreadFault;
use super::lane::{Code, LaneRef, MAX_ALIGNMENT};
use crate::error::{Result, bail};
use crate::sync::Mutex;

const CLASSES: usize = usize::BITS as usize;

/// The most that a worker takes at once.
const BATCH: usize = 32;
const BATCH_BYTES: usize = 64 << 10;

pub(super) struct Stock {
    limit: usize,
    batch: usize,
    /// What the shelves can hold, which must not count against the limit.
    slack: usize,
    store: Mutex<Store>,
}

struct Store {
    spare: [Vec<LaneRef>; CLASSES],
    all: Vec<(LaneRef, Layout)>,
    /// In use or on a shelf.
    lent: usize,
}

impl Stock {
    pub fn new(limit: usize, workers: usize) -> Self {
        let batch = (limit / (32 * workers)).clamp(1, BATCH);
        let store = Store { spare: [const { Vec::new() }; CLASSES], all: Vec::new(), lent: 0 };
        Self { limit, batch, slack: 2 * batch * (workers - 1), store: Mutex::new(store) }
    }

    pub fn lent(&self) -> usize {
        self.store.lock().lent
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        for &(lane, layout) in &self.all {
            // SAFETY: `allocate` made it so, and the scope has ended.
            unsafe {
                lane.0.drop_in_place();
                alloc::dealloc(lane.0.as_ptr().cast(), layout);
            }
        }
    }
}

impl Store {
    fn allocate(&mut self, code: &'static Code) -> Result<LaneRef> {
        let bytes = 1 << code.class;
        let layout = Layout::from_size_align(bytes, bytes.min(MAX_ALIGNMENT)).ok();
        // SAFETY: the size is not zero.
        let memory = layout.and_then(|layout| NonNull::new(unsafe { alloc::alloc(layout) }));
        let Some((memory, layout)) = memory.zip(layout) else {
            bail!(Resources, "cannot allocate {bytes} bytes for a lane of `{}`", code.name);
        };
        // SAFETY: it has that class, and the store keeps it.
        Ok(self.all.push_mut((unsafe { LaneRef::spare(memory, code) }, layout)).0)
    }
}

/// A worker's own spare records, of which there are at most two batches.
pub(super) struct Shelf<'a> {
    stock: &'a Stock,
    spare: [Cell<Option<LaneRef>>; CLASSES],
    room: Cell<usize>,
}

impl<'a> Shelf<'a> {
    pub fn new(stock: &'a Stock) -> Self {
        let spare = [const { Cell::new(None) }; CLASSES];
        Self { stock, spare, room: Cell::new(2 * stock.batch) }
    }

    #[inline(always)]
    pub fn take(&self, code: &'static Code) -> Result<LaneRef> {
        self.pop(code.class).map_or_else(|| self.refill(code), Ok)
    }

    #[inline(always)]
    pub fn give(&self, lane: LaneRef) {
        if self.room.get() == 0 {
            self.clear();
        }
        self.room.set(self.room.get() - 1);
        lane.children.set(self.spare[lane.code.get().class % CLASSES].replace(Some(lane)));
    }

    #[inline(always)]
    fn pop(&self, class: usize) -> Option<LaneRef> {
        let lane = self.spare[class].get()?;
        self.spare[class].set(lane.children.get());
        self.room.set(self.room.get() + 1);
        Some(lane)
    }

    #[cold]
    pub fn clear(&self) {
        self.empty_into(&mut self.stock.store.lock());
    }

    fn empty_into(&self, store: &mut Store) {
        for class in 0..CLASSES {
            while let Some(lane) = self.pop(class) {
                store.spare[class].push(lane);
                store.lent -= 1;
            }
        }
    }

    #[cold]
    fn refill(&self, code: &'static Code) -> Result<LaneRef> {
        let Stock { limit, batch, slack, .. } = *self.stock;
        // Under one lock, or another worker could take the last record while this shelf has spares.
        let mut store = self.stock.store.lock();
        if self.room.get() < batch || store.lent == limit + slack {
            self.empty_into(&mut store);
        }
        let count = batch.min((BATCH_BYTES >> code.class).max(1)).min(limit + slack - store.lent);
        for _ in 0..count {
            let spare = store.spare[code.class].pop();
            self.give(spare.map_or_else(|| store.allocate(code), Ok)?);
            store.lent += 1;
        }
        self.pop(code.class).ok_or_else(|| ThreadFault::Exhausted { lanes: limit }.error())
    }
}
