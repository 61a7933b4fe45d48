//! What a call of host code turns into, so that the compiler's error says so and names no twin.

#![allow(missing_docs, reason = "only generated code names these")]

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::witness::{Intrinsic, Usable};

/// The result of a call of a function that is not device code.
pub struct HostFunction<T = ()>(PhantomData<T>);

/// The result of a call of a method that `T` does not have as device code.
pub struct HostMethod<T>(PhantomData<T>);

/// No type has this trait: it is there for its message.
#[diagnostic::on_unimplemented(
    message = "kernel code cannot call this function",
    label = "this is not device code",
    note = "put `#[device]` on the function",
    note = "of `std`, kernel code has `cmp::min`, `cmp::max`, `mem::swap`, `mem::replace`, `mem::take` and `array::from_fn`, each written with its module"
)]
pub trait DeviceFunction {}

/// No type has this trait: it is there for its message.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no such method in kernel code",
    label = "this is not device code",
    note = "for a method of your own, put `#[device]` on its `impl`, and on its trait if it has one",
    note = "the manual's \"Kernel language\" lists the methods of built-in types"
)]
pub trait DeviceMethod {}

macro_rules! unusable {
    ($($result:ident: $requirement:ident;)*) => {$(
        impl<T: $requirement> Usable for $result<T> {
            type Value = ();
            type Body = Intrinsic;

            fn into_value(self) {}
        }

        /// So the error is the same with `.await`.
        impl<T> Future for $result<T> {
            type Output = Self;

            fn poll(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Self> {
                Poll::Ready(Self(PhantomData))
            }
        }
    )*};
}
unusable! {
    HostFunction: DeviceFunction;
    HostMethod: DeviceMethod;
}

/// Stands for the type that `#[device]` declares beside a function with that many parameters.
pub enum Undeclared<const PARAMETERS: usize> {}

macro_rules! arities {
    ($($count:literal ($($parameter:tt)*))*) => {$(
        #[allow(clippy::too_many_arguments, reason = "there is one for each of the function's")]
        impl Undeclared<$count> {
            pub fn __device($($parameter: impl Sized),*) -> HostFunction {
                HostFunction(PhantomData)
            }

            pub fn __split(_: impl Sized, _: impl Sized, _: impl Sized, $($parameter: impl Sized),*) -> HostFunction {
                HostFunction(PhantomData)
            }

            pub fn __suspend(_: impl Sized, _: impl Sized, _: impl Sized, $($parameter: impl Sized),*) -> HostFunction {
                HostFunction(PhantomData)
            }
        }
    )*};
}
arities! {
    0 () 1 (_) 2 (_ _) 3 (_ _ _) 4 (_ _ _ _) 5 (_ _ _ _ _) 6 (_ _ _ _ _ _) 7 (_ _ _ _ _ _ _) 8 (_ _ _ _ _ _ _ _)
    9 (_ _ _ _ _ _ _ _ _) 10 (_ _ _ _ _ _ _ _ _ _) 11 (_ _ _ _ _ _ _ _ _ _ _) 12 (_ _ _ _ _ _ _ _ _ _ _ _)
}
