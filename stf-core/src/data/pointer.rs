//! The two ways to refer to a datum without a handle.

use std::any::Any;
use std::ptr::NonNull;
use std::sync::Arc;

use super::Datum;

/// An uncounted pointer, for a submitted closure: a count would bounce between the submitter's
/// core and the workers'.
#[derive(Clone, Copy)]
pub struct DatumPtr(NonNull<Datum>);

// SAFETY: it stands for a `&Datum`, and `Datum` is `Sync`.
unsafe impl Send for DatumPtr {}
// SAFETY: as above.
unsafe impl Sync for DatumPtr {}

impl DatumPtr {
    #[inline]
    pub(crate) fn new(datum: &Datum) -> Self {
        Self(NonNull::from(datum))
    }

    /// # Safety
    ///
    /// The datum is not freed during `'a`. That holds while it has a handle, or an unfinished task that
    /// has declared it.
    #[inline]
    pub(crate) unsafe fn get<'a>(self) -> &'a Datum {
        // SAFETY: the caller's contract; see `Registry::release`.
        unsafe { self.0.as_ref() }
    }
}

/// A datum whose last handle has been dropped. It owns the contents, which are freed by `free`.
pub(crate) struct Released(pub(super) Arc<Datum>);

impl Released {
    pub fn datum(&self) -> &Datum {
        &self.0
    }

    /// Returns the datum's object, if it is one, since dropping that runs the user's code.
    ///
    /// # Safety
    ///
    /// Every task that has declared the datum has finished.
    pub unsafe fn free(self) -> Option<Box<dyn Any + Send>> {
        self.0.replicas().inspect(|replicas| replicas.retire());
        // SAFETY: the caller's contract, and without a handle no further task can declare it.
        let object = unsafe { self.0.drop_contents() };
        // The tree and its members refer to each other.
        if let (None, Some(tree)) = (self.0.member(), self.0.region_tree()) {
            let _members = std::mem::take(&mut *tree.lock());
        }
        object
    }
}
