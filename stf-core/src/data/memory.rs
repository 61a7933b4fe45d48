//! A datum's memory on the host.

use std::alloc::{self, Layout as Allocation};
use std::ptr;

pub(crate) struct Memory {
    /// Null until the first task that writes the datum.
    pub(super) start: *mut u8,
    /// How it was allocated, unless it is borrowed.
    pub(super) owned: Option<Allocation>,
}

// SAFETY: it holds only elements, which are `Send`.
unsafe impl Send for Memory {}

impl Memory {
    pub const NONE: Self = Self { start: ptr::null_mut(), owned: None };

    /// `None` if the allocator has no room.
    pub fn zeroed(layout: Allocation) -> Option<Self> {
        let start = match layout.size() {
            0 => ptr::without_provenance_mut(layout.align()),
            // SAFETY: the size is not zero.
            _ => unsafe { alloc::alloc_zeroed(layout) },
        };
        (!start.is_null()).then(|| Self { start, owned: Some(layout) })
    }

    pub fn start(&self) -> *mut u8 {
        self.start
    }

    /// How many bytes it owns.
    pub fn capacity(&self) -> usize {
        self.owned.map_or(0, |layout| layout.size())
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Some(layout) = self.owned.filter(|layout| layout.size() > 0) {
            // SAFETY: `start` came from the global allocator with this layout.
            unsafe { alloc::dealloc(self.start, layout) };
        }
    }
}
