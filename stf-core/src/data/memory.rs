//! A datum's memory on the host.

use std::alloc::{self, Layout as Allocation};
use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, OnceLock};
use std::{mem, ptr};

pub(crate) struct Memory {
    /// Null until the first task that writes the datum.
    pub(super) start: *mut u8,
    /// How it was allocated, unless it is borrowed or an alias.
    owned: Option<Allocation>,
    /// Set if it is an alias, or has had one. The block then frees the allocation.
    block: OnceLock<Arc<Block>>,
}

/// Keeps an allocation until its owner and all its aliases are gone.
struct Block(#[expect(dead_code, reason = "it is held for its drop")] Memory);

// SAFETY: it holds only elements, which are `Send`.
unsafe impl Send for Memory {}
// SAFETY: nothing is reached through a block.
unsafe impl Sync for Block {}

impl Memory {
    #[expect(clippy::declare_interior_mutable_const, reason = "each use is a value of its own")]
    pub const NONE: Self = Self::new(ptr::null_mut(), None);

    /// If it is `owned`, `start` has come from the global allocator with that layout.
    pub(super) const fn new(start: *mut u8, owned: Option<Allocation>) -> Self {
        Self { start, owned, block: OnceLock::new() }
    }

    /// `None` if the allocator has no room.
    pub fn zeroed(layout: Allocation) -> Option<Self> {
        let start = match layout.size() {
            0 => ptr::without_provenance_mut(layout.align()),
            // SAFETY: the size is not zero.
            _ => unsafe { alloc::alloc_zeroed(layout) },
        };
        (!start.is_null()).then(|| Self::new(start, Some(layout)))
    }

    pub fn start(&self) -> *mut u8 {
        self.start
    }

    /// How many bytes it owns.
    pub fn capacity(&self) -> usize {
        self.owned.map_or(0, |layout| layout.size())
    }

    /// The same memory from `offset` on, which stays allocated for as long as the alias is kept.
    pub(super) fn alias(&self, offset: usize) -> Self {
        let block = self.block.get_or_init(|| Arc::new(Block(Self::new(self.start, self.owned))));
        Self {
            start: self.start.wrapping_add(offset),
            owned: None,
            block: Arc::clone(block).into(),
        }
    }

    /// Whether it is an alias, or has had one.
    pub(super) fn has_block(&self) -> bool {
        self.block.get().is_some()
    }

    /// For memory that is no alias itself: whether it has one.
    pub(super) fn is_aliased(&self) -> bool {
        let is_aliased = self.block.get().is_some_and(|block| Arc::strong_count(block) > 1);
        // Dropping the last alias releases its uses, which the caller's writes have to follow.
        fence(Ordering::Acquire);
        is_aliased
    }

    /// Leaves it to the caller to free the allocation, if that is this memory's alone.
    pub(super) fn disown(&mut self) -> Option<Allocation> {
        if self.owned.is_none() || self.is_aliased() {
            return None;
        }
        mem::forget(self.block.take().and_then(Arc::into_inner));
        self.owned.take()
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Some(layout) = self.owned.filter(|layout| layout.size() > 0 && !self.has_block()) {
            // SAFETY: `start` came from the global allocator with this layout.
            unsafe { alloc::dealloc(self.start, layout) };
        }
    }
}
