//! Pointers to a datum that keep no count.

use std::ops::Deref;
use std::ptr::NonNull;

use super::Datum;

/// A task's pointer to a datum.
///
/// It is not counted, because counts would bounce between the submitter's core and the workers'.
/// One is made from a live handle and used only by a task submitted while that handle lives, and
/// dropping the last handle frees the datum only after every such task.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct DatumRef(pub(super) NonNull<Datum>);

// SAFETY: it stands for a `&Datum`, and `Datum` is `Sync`.
unsafe impl Send for DatumRef {}
// SAFETY: as above.
unsafe impl Sync for DatumRef {}

impl Deref for DatumRef {
    type Target = Datum;

    #[inline]
    fn deref(&self) -> &Datum {
        // SAFETY: see the type's documentation.
        unsafe { self.0.as_ref() }
    }
}

/// Frees a datum when dropped. Unlike a `Box`, it tolerates tasks that still point to it.
pub(crate) struct DatumBox(pub DatumRef);

impl DatumRef {
    /// It is freed by making one `DatumBox` of it.
    pub(super) fn leak(datum: Datum) -> Self {
        Self(NonNull::from(Box::leak(Box::new(datum))))
    }
}

impl Drop for DatumBox {
    fn drop(&mut self) {
        self.0.replicas().inspect(|replicas| replicas.retire());
        // SAFETY: the pointer came from a `Box`, and the registry drops this after the last task.
        drop(unsafe { Box::from_raw(self.0.0.as_ptr()) });
    }
}
