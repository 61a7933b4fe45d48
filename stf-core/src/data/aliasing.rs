//! Contiguous regions in the host memory of their whole.
//!
//! Such a region stays a datum of its own, but its memory can be an *alias* of the whole's. Whether it
//! is one is decided when its tasks run, and results never depend on it: a merge copies unless it finds
//! the elements in place. Three rules keep that safe, here and on devices.
//!
//! - Memory that has aliases is never refilled. The whole leaves it to them, and takes other memory.
//! - A region is written only after all earlier reads of its elements, through whichever datum, and the
//!   whole only after those of its regions. `region_tree.rs` submits the tasks that order them.
//! - The flow's own copies run while other regions of their whole are written. So they form no reference
//!   to all of it, and do not upload it if it has aliases on the host.

use std::ptr;

use super::{Access, Datum, Memory, Route, prepare_on_host};
use crate::error::Result;

/// What a region holds once it has been made an alias.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Aliasing {
    /// What its whole holds, and the outcome of the whole's last writer.
    Fill,
    /// What it has held, which agrees with the whole.
    Keep,
    /// Nothing: its next task needs no old contents.
    Blank,
}

impl Datum {
    /// For a region that can be an alias, how many bytes of its whole come before it.
    pub(crate) fn alias_offset(&self) -> Option<usize> {
        self.member()?.offset
    }

    pub(crate) fn can_alias(&self) -> bool {
        self.alias_offset().is_some()
    }

    /// Whether the host's copy is valid, or there is no other.
    pub(crate) fn is_on_host(&self) -> bool {
        self.replicas().is_none_or(|replicas| replicas.is_on_host())
    }

    /// Whether its host memory is an alias.
    ///
    /// # Safety
    ///
    /// Nothing gives the datum other memory meanwhile.
    pub(crate) unsafe fn is_host_alias(&self) -> bool {
        // SAFETY: the caller's contract.
        self.can_alias() && unsafe { self.memory() }.has_block()
    }

    /// Whether regions use its host memory.
    ///
    /// # Safety
    ///
    /// As for [`Self::is_host_alias`].
    pub(crate) unsafe fn has_host_aliases(&self) -> bool {
        // SAFETY: the caller's contract.
        self.member().is_none() && unsafe { self.memory() }.is_aliased()
    }

    /// Whether the region and its whole are both valid on the host, in the same memory.
    ///
    /// # Safety
    ///
    /// It is the turn of a task that has declared both.
    pub(crate) unsafe fn is_in_place_on_host(&self) -> bool {
        // SAFETY: only a writer changes memory that is valid.
        let is_at = |offset| unsafe {
            self.is_host_alias() && self.start() == self.whole().start::<u8>().wrapping_add(offset)
        };
        self.is_on_host() && self.whole().is_on_host() && self.alias_offset().is_some_and(is_at)
    }

    /// Makes the whole's host memory the region's, and valid for it.
    ///
    /// # Safety
    ///
    /// It is the turn of a task that has the region to itself, and has declared the whole. That is
    /// allocated and valid on the host.
    pub(crate) unsafe fn alias_on_host(&self) {
        let offset = self.alias_offset().expect("the region is contiguous");
        // SAFETY: the caller's contract. Eviction leaves a valid host's copy alone.
        unsafe {
            self.replicas().inspect(|replicas| replicas.validate_host());
            self.replace_memory(self.whole().memory().alias(offset));
        }
    }

    /// Frees a region's memory everywhere, or ends its aliases. Its poison goes with its contents.
    ///
    /// # Safety
    ///
    /// It is the turn of a task that has the region to itself, and it is filled or allocated again before
    /// it is next used.
    pub(crate) unsafe fn detach(&self) {
        // SAFETY: the caller's contract, and a region is never borrowed itself.
        unsafe {
            self.replicas().inspect(|replicas| replicas.discard());
            self.deallocate();
        }
        self.set_poison(None);
    }

    /// Comes before all of the host's copy is replaced. If regions use that memory, it is left to them.
    ///
    /// # Safety
    ///
    /// Nothing else uses the host's copy, and the datum is allocated again before it is next read.
    pub(crate) unsafe fn leave_memory_to_aliases(&self) {
        // SAFETY: the caller's contract.
        unsafe {
            if !self.has_host_aliases() {
                return;
            }
            let old = self.replace_memory(Memory::NONE);
            if let Some(whole) = self.as_whole().filter(|_| self.is_borrowed && old.capacity() == 0)
            {
                *whole.borrowed.lock() = Some(old);
            }
        }
    }

    /// Copies the contents of borrowed data to the program's memory, if it has left that to aliases.
    ///
    /// # Safety
    ///
    /// The tasks of the datum and its regions have finished, it has been brought home, and its scope has
    /// not ended. The flow is no dry run.
    pub(crate) unsafe fn return_to_borrowed_memory(&self) {
        let borrowed = self.as_whole().and_then(|whole| whole.borrowed.lock().take());
        // SAFETY: the caller's contract, and both have room for the elements.
        unsafe {
            if let Some(borrowed) = borrowed.filter(|_| self.is_allocated()) {
                ptr::copy_nonoverlapping(self.start(), borrowed.start(), self.bytes());
            }
        }
    }

    /// Copies from `source` along `route`, unless the elements are in place, and touches no others.
    ///
    /// # Safety
    ///
    /// It is the turn of a task that reads `source` and writes this. Both are allocated.
    pub(crate) unsafe fn copy_from(&self, source: &Self, route: &Route) {
        assert!(route.fits([source.bytes(), self.bytes()]), "a copy stays inside its data");
        // SAFETY: the caller's contract. Data that overlap are a region and its whole, whose runs
        // either coincide or lie in different memory.
        unsafe {
            let (from, to) = (source.start::<u8>(), self.start::<u8>());
            if from.add(route.starts[0]) != to.add(route.starts[1]) {
                route.copy_raw(from, to);
            }
        }
    }
}

/// Brings the two data of a copy to the host, and makes it there. A dry run touches no element.
///
/// # Safety
///
/// It is the turn of a task that reads the first, and writes the second.
pub(crate) unsafe fn copy_on_host(accesses: &[Access], route: &Route, is_dry: bool) -> Result<()> {
    // SAFETY: the caller's contract.
    unsafe {
        if is_dry {
            let bring = |Access { datum, mode }: &Access| {
                datum.bring_home(*mode).map(|()| datum.pretend_to_allocate())
            };
            return accesses.iter().try_for_each(bring);
        }
        prepare_on_host(accesses)?;
        accesses[1].datum.copy_from(accesses[0].datum, route);
    }
    Ok(())
}
