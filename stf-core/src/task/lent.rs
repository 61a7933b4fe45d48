//! A part of a task that is on the submitter's stack until a plan has to keep it.

use std::ops::Deref;
use std::sync::Arc;

/// Like `Cow`, but the owned form is one pointer, and is cloned without a copy.
pub(crate) enum Lent<'a, T: ?Sized> {
    Borrowed(&'a T),
    Shared(Arc<T>),
}

impl<T: ?Sized> Lent<'_, T> {
    pub fn to_owned(&self, copy: impl FnOnce(&T) -> Arc<T>) -> Lent<'static, T> {
        Lent::Shared(match self {
            Self::Borrowed(value) => copy(value),
            Self::Shared(value) => Arc::clone(value),
        })
    }
}

impl<T: ?Sized> Deref for Lent<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        match self {
            Self::Borrowed(value) => value,
            Self::Shared(value) => value,
        }
    }
}
