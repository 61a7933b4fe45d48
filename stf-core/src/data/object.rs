//! Data of the user's own kind.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::host::Loan;
use super::{AccessList, Accesses, Commute, DataOf, DatumPtr, Logical, Mode, Owner, ReadWrite};
use crate::sealed::Sealed;

/// A handle to any Rust value that belongs to a flow, such as a map or a solver's state.
///
/// A host task gets `&T` for `&object`, and `&mut T` for `object.rw()`. The value stays on the
/// host; to give kernels a type of your own, [bundle](macro@crate::Bundle) its arrays.
pub struct Object<T> {
    owner: Arc<Owner>,
    value: PhantomData<fn(T) -> T>,
}

impl<T: Send + Sync + 'static> Object<T> {
    /// `owner`'s datum holds a `T`.
    pub(crate) fn new(owner: Arc<Owner>) -> Self {
        Self { owner, value: PhantomData }
    }

    /// Names the object in errors and graphs.
    pub fn named(self, name: impl Into<Cow<'static, str>>) -> Self {
        self.owner.datum().set_name(name.into());
        self
    }

    /// Returns an access with which a task reads the value and changes it.
    pub fn rw(&self) -> ReadWrite<'_, Self> {
        ReadWrite(self)
    }

    /// Returns an access for updates whose order does not matter; see
    /// [`Data::commute`](crate::Data::commute).
    pub fn commute(&self) -> Commute<Self> {
        Commute(self.clone())
    }
}

impl<T> Clone for Object<T> {
    fn clone(&self) -> Self {
        Self { owner: Arc::clone(&self.owner), value: PhantomData }
    }
}

impl<T> fmt::Debug for Object<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Object").field(&self.owner.datum().name()).finish()
    }
}

impl<T> Sealed for Object<T> {}
impl<T> Sealed for &Object<T> {}

impl<T> Logical for Object<T> {
    fn owner(&self) -> &Arc<Owner> {
        &self.owner
    }
}

macro_rules! loans {
    ($($loan:ident gives $view:ty, |$value:ident| $lend:expr;)*) => {$(
        pub struct $loan<T>(DatumPtr, PhantomData<fn() -> T>);

        impl<T: Send + Sync + 'static> Loan for $loan<T> {
            type View<'a> = $view;
            type OnGpu<'a> = $view;

            fn bind(&mut self, data: &mut DataOf<'_>) {
                self.0 = DatumPtr::new(data.take());
            }

            unsafe fn lend<'a>(&self) -> $view {
                // SAFETY: the task declared this access, and the datum outlives it.
                unsafe {
                    let $value = self.0.get().object::<T>();
                    $lend.expect("what has been taken is refused")
                }
            }

            unsafe fn lend_on_gpu<'a>(&self, addresses: &mut impl Iterator<Item = u64>) -> $view {
                addresses.next();
                // SAFETY: the caller's contract.
                unsafe { self.lend() }
            }
        }
    )*};
}
loans! {
    SharedObject gives &'a T, |value| (*value).as_ref();
    ExclusiveObject gives &'a mut T, |value| (*value).as_mut();
}

macro_rules! accesses {
    ($($access:ty: $mode:ident, $loan:ident, |$this:ident| $handle:expr;)*) => {$(
        impl<T: Send + Sync + 'static> Accesses for $access {
            type Loan = $loan<T>;

            fn declare<'a>(&'a self, list: &mut AccessList<'a>) -> Self::Loan {
                let $this = self;
                $loan(list.add($handle, Mode::$mode), PhantomData)
            }
        }
    )*};
}
accesses! {
    &Object<T>: Read, SharedObject, |access| *access;
    ReadWrite<'_, Object<T>>: ReadWrite, ExclusiveObject, |access| access.0;
    Commute<Object<T>>: Commute, ExclusiveObject, |access| &access.0;
}
