//! The system's allocator, counted, capped and made to fail.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);
static CAP: AtomicUsize = AtomicUsize::new(usize::MAX);

/// Zeroed allocations of this size count down, and the one that gets to 0 fails.
static DOOMED: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

struct Watched;

#[global_allocator]
static ALLOCATOR: Watched = Watched;

fn admit(bytes: usize, allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
    let fits = LIVE.load(Relaxed).saturating_add(bytes) <= CAP.load(Relaxed);
    let start = if fits { allocate() } else { ptr::null_mut() };
    if !start.is_null() {
        PEAK.fetch_max(LIVE.fetch_add(bytes, Relaxed) + bytes, Relaxed);
    }
    start
}

// SAFETY: it forwards to the system's allocator, or fails.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract.
        admit(layout.size(), || unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let [size, left] = &DOOMED;
        if layout.size() == size.load(Relaxed) && left.fetch_sub(1, Relaxed) == 1 {
            return ptr::null_mut();
        }
        // SAFETY: the caller's contract.
        admit(layout.size(), || unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

pub fn live() -> usize {
    LIVE.load(Relaxed)
}

/// The most bytes that were in use during `work`.
pub fn peak_of<R>(work: impl FnOnce() -> R) -> (usize, R) {
    PEAK.store(live(), Relaxed);
    let result = work();
    (PEAK.load(Relaxed), result)
}

/// An allocation that `work` does not expect to fail then aborts the process.
pub fn with_cap<R>(bytes: usize, work: impl FnOnce() -> R) -> R {
    CAP.store(bytes, Relaxed);
    let result = work();
    CAP.store(usize::MAX, Relaxed);
    result
}

/// Fails that one of the next zeroed allocations of so many `bytes`, counted from 1.
pub fn doom(bytes: usize, number: usize) {
    DOOMED[1].store(number, Relaxed);
    DOOMED[0].store(bytes, Relaxed);
}
