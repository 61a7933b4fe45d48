//! A part of a task that is on the submitter's stack until a plan has to keep it.

use std::ops::Deref;
use std::sync::Arc;

/// Like `Cow`, but the owned form is one pointer, and is cloned without a copy.
pub(crate) enum Lent<'a, T: ?Sized> {
    Borrowed(&'a T),
    /// For a part that submission edits.
    Mutable(&'a mut T),
    Shared(Arc<T>),
}

impl<T: ?Sized> Lent<'_, T> {
    pub fn to_owned(&self, copy: impl FnOnce(&T) -> Arc<T>) -> Lent<'static, T> {
        Lent::Shared(match self {
            Self::Shared(value) => Arc::clone(value),
            _ => copy(self),
        })
    }

    /// Copies the value first, unless it is this task's alone.
    #[inline]
    pub fn to_mut(&mut self) -> &mut T
    where
        T: Clone,
    {
        match self {
            Self::Borrowed(value) => {
                *self = Self::Shared(Arc::new(value.clone()));
                self.to_mut()
            }
            Self::Mutable(value) => value,
            Self::Shared(value) => Arc::make_mut(value),
        }
    }
}

impl<T: ?Sized> Deref for Lent<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        match self {
            Self::Borrowed(value) => value,
            Self::Mutable(value) => value,
            Self::Shared(value) => value,
        }
    }
}
