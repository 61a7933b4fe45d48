//! Working memory that the items of a loop pass on to each other.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// It makes no more values than there are workers in the loop.
#[derive(Default)]
pub(super) struct Spares<S>(Mutex<Vec<S>>);

impl<S: Default> Spares<S> {
    /// Lends `work` a value that an earlier item has left, or else a new one.
    pub fn with(&self, work: impl FnOnce(&mut S)) {
        let mut spare = self.lock().pop().unwrap_or_default();
        work(&mut spare);
        self.lock().push(spare);
    }

    pub fn into_all(self) -> Vec<S> {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    fn lock(&self) -> MutexGuard<'_, Vec<S>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Memory that grows to the longest slice that has been asked of it.
pub(super) struct Buffer<T>(Vec<T>);

impl<T> Default for Buffer<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: stf_core::Element> Buffer<T> {
    /// A slice with any contents. If `T` is a number it starts a cache line, so that no vector
    /// straddles two.
    pub fn take(&mut self, len: usize) -> &mut [T] {
        const LINE_BYTES: usize = 64;
        let slack = LINE_BYTES / size_of::<T>().max(1);
        if self.0.len() < len + slack {
            self.0 = vec![T::zeroed(); len + slack];
        }
        let start = self.0.as_ptr().align_offset(LINE_BYTES).min(slack);
        &mut self.0[start..][..len]
    }
}
