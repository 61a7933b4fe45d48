//! Local arrays under the same method names as views, since the macro cannot tell them apart.

#![allow(missing_docs, reason = "only generated code names these")]

use super::point::checked_position;
use super::receiver::LocalReceiver;
use super::slot::{InAtomic, InScratch, InShared, InView, InViewMut, Slot};
use super::{Atomic, OwnPoint, Scratch, Shared, SubView, SubViewMut, View, ViewIndex, ViewMut};
use crate::data::{Element, Value};

pub trait LocalArray {
    type Item;

    #[track_caller]
    fn __at(&self, index: usize) -> Local<'_, Self::Item>;
    #[track_caller]
    fn __at_mut(&mut self, index: usize) -> LocalMut<'_, Self::Item>;
    fn __device_len(&self) -> usize;
}

impl<T: Value, const N: usize> LocalArray for [T; N] {
    type Item = T;

    #[inline(always)]
    fn __at(&self, index: usize) -> Local<'_, T> {
        Local(&self[checked_position(index, [N])])
    }

    #[inline(always)]
    fn __at_mut(&mut self, index: usize) -> LocalMut<'_, T> {
        LocalMut(&mut self[checked_position(index, [N])])
    }

    #[inline(always)]
    fn __device_len(&self) -> usize {
        N
    }
}

pub struct Local<'a, T>(&'a T);

pub struct LocalMut<'a, T>(&'a mut T);

impl<'a, T: Value> Local<'a, T> {
    #[inline(always)]
    pub fn get(self) -> T {
        *self.0
    }

    #[inline(always)]
    pub fn field<F>(self, project: impl FnOnce(&T) -> &F) -> Local<'a, F> {
        Local(project(self.0))
    }

    #[inline(always)]
    pub fn receiver(self) -> LocalReceiver<T, false> {
        LocalReceiver::new(*self.0)
    }

    #[inline(always)]
    pub fn receiver_mut(self) -> LocalReceiver<T, true> {
        LocalReceiver::new(*self.0)
    }
}

impl<'a, T: Value, const N: usize> Local<'a, [T; N]> {
    #[inline(always)]
    #[track_caller]
    pub fn __at(self, index: usize) -> Local<'a, T> {
        self.0.__at(index)
    }

    pub fn __at_mut(self, _: usize) -> LocalMut<'a, T>
    where
        T: DeclaredMutable,
    {
        T::impossible()
    }
}

#[diagnostic::on_unimplemented(
    message = "cannot assign to an item of an array that is not declared as mutable",
    note = "declare the variable with `mut`"
)]
pub trait DeclaredMutable {
    /// No type has this trait: it is there for its message.
    fn impossible() -> !;
}

impl<'a, T: Value> LocalMut<'a, T> {
    #[inline(always)]
    pub fn set(self, value: T) {
        *self.0 = value;
    }

    #[inline(always)]
    pub fn update(self, change: impl FnOnce(T) -> T) {
        *self.0 = change(*self.0);
    }

    #[inline(always)]
    pub fn field_mut<F>(self, project: impl FnOnce(&mut T) -> &mut F) -> LocalMut<'a, F> {
        LocalMut(project(self.0))
    }

    #[inline(always)]
    pub fn put_back(self, receiver: LocalReceiver<T, true>) {
        if receiver.changed {
            *self.0 = receiver.copy;
        }
    }

    #[inline(always)]
    pub fn borrow_mut(self) -> &'a mut T {
        self.0
    }
}

impl<'a, T: Value, const N: usize> LocalMut<'a, [T; N]> {
    #[inline(always)]
    #[track_caller]
    pub fn __at_mut(self, index: usize) -> LocalMut<'a, T> {
        self.0.__at_mut(index)
    }
}

/// Lets the views in a local array be indexed in turn, as in `buffers[current][i]`.
macro_rules! views_in_arrays {
    ($([$($generics:tt)*] $view:ty, $index:path, $memory:ty;)*) => {$(
        impl<$($generics)*> Local<'_, $view> {
            #[inline(always)]
            #[track_caller]
            pub fn __at(self, index: impl $index) -> Slot<T, $memory> {
                self.0.__at(index)
            }

            #[inline(always)]
            #[track_caller]
            pub fn __at_mut(self, index: impl $index) -> Slot<T, $memory> {
                self.0.__at(index)
            }
        }

        impl<$($generics)*> LocalMut<'_, $view> {
            #[inline(always)]
            #[track_caller]
            pub fn __at_mut(self, index: impl $index) -> Slot<T, $memory> {
                self.0.__at(index)
            }
        }
    )*};
}
views_in_arrays! {
    [T: Element, const N: usize] View<T, N>, ViewIndex<N>, InView;
    [T: Element, const N: usize] ViewMut<T, N>, OwnPoint<N>, InViewMut;
    [T: Element, const N: usize] Shared<T, N>, ViewIndex<N>, InShared;
    [T: Element, const N: usize] Atomic<T, N>, ViewIndex<N>, InAtomic;
    [T: Element, const N: usize, const M: usize] SubView<T, N, M>, ViewIndex<M>, InView;
    [T: Element, const N: usize, const M: usize] SubViewMut<T, N, M>, ViewIndex<M>, InViewMut;
    [T: Element, const N: usize] Scratch<T, N>, ViewIndex<N>, InScratch;
}
