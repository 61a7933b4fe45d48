//! What a call of host code turns into, so that the compiler's error says so and names no twin.

#![allow(missing_docs, reason = "only generated code names these")]

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

/// The type that a compile error names when kernel code calls a function that is not device code.
pub struct HostFunction(());

/// The type that a compile error names when kernel code calls a method of `T` that is not device
/// code.
pub struct HostMethod<T>(PhantomData<T>);

/// With these, the error is the same after `.await`.
macro_rules! futures {
    ($([$($generics:tt)*] $result:ty;)*) => {$(
        impl<$($generics)*> Future for $result {
            type Output = Self;

            fn poll(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Self> {
                Poll::Pending
            }
        }
    )*};
}
futures! {
    [] HostFunction;
    [T] HostMethod<T>;
}

/// Stands for the type that `#[device]` declares beside a function with that many parameters.
pub enum Undeclared<const PARAMETERS: usize> {}

macro_rules! arities {
    ($($count:literal ($($parameter:tt)*))*) => {$(
        #[allow(clippy::too_many_arguments, reason = "there is one for each of the function's")]
        impl Undeclared<$count> {
            pub fn __device($($parameter: impl Sized),*) -> HostFunction {
                HostFunction(())
            }

            pub fn __split(_: impl Sized, _: impl Sized, _: impl Sized, $($parameter: impl Sized),*) -> HostFunction {
                HostFunction(())
            }

            pub fn __suspend(_: impl Sized, _: impl Sized, _: impl Sized, $($parameter: impl Sized),*) -> HostFunction {
                HostFunction(())
            }
        }
    )*};
}
arities! {
    0 () 1 (_) 2 (_ _) 3 (_ _ _) 4 (_ _ _ _) 5 (_ _ _ _ _) 6 (_ _ _ _ _ _) 7 (_ _ _ _ _ _ _) 8 (_ _ _ _ _ _ _ _)
    9 (_ _ _ _ _ _ _ _ _) 10 (_ _ _ _ _ _ _ _ _ _) 11 (_ _ _ _ _ _ _ _ _ _ _) 12 (_ _ _ _ _ _ _ _ _ _ _ _)
}
