//! What every value has in Rust's prelude, and the free functions of `core`, for kernel code.

#![allow(missing_docs, reason = "only generated code names these")]

use stf_macros::device;

use super::overload::DeviceFrom;
use super::witness::{Called, Traced, called};
use super::{IntegerMath, NumberMath};
use crate::data::{Plain, Value};
use crate::ir::Tracer;

pub trait ValueMethods: Value {
    #[inline(always)]
    fn __device_clone(&self) -> Self {
        *self
    }

    #[inline(always)]
    #[track_caller]
    fn __device_into<T: DeviceFrom<Self>>(self) -> Called<T, impl Traced> {
        T::__device_from(self)
    }

    /// It is host code, which is given nothing. Other back ends get its result as a constant.
    #[inline(always)]
    fn __device_default() -> Called<Self, impl Traced>
    where
        Self: Plain + Default,
    {
        called(Self::default(), |tracer: &Tracer| {
            tracer.function("default");
            // The analysis must not count on the next call to give the same.
            tracer.opaque(Tracer::with_stack_for(8 * size_of::<Self>(), || {
                tracer.pattern_constant(Self::default())
            }))
        })
    }
}

impl<T: Value> ValueMethods for T {}

/// A type that kernel code can `sum`, with the value that the sum starts from.
#[diagnostic::on_unimplemented(
    message = "kernel code cannot take the `sum` of `{Self}`",
    note = "write `.fold(ZERO, |sum, item| sum + item)`"
)]
pub trait Summand: Value {
    fn of_none() -> Self;
}

#[diagnostic::do_not_recommend]
impl<T: NumberMath> Summand for T {
    /// That of floats is -0, as in `core`.
    #[inline(always)]
    fn of_none() -> T {
        T::__convert(-0.0_f32)
    }
}

/// A type whose `product` kernel code can take, with the value that the product starts from.
#[diagnostic::on_unimplemented(
    message = "kernel code cannot take the `product` of `{Self}`",
    note = "write `.fold(ONE, |product, item| product * item)`"
)]
pub trait Factor: Value {
    fn of_none() -> Self;
}

#[diagnostic::do_not_recommend]
impl<T: NumberMath> Factor for T {
    #[inline(always)]
    fn of_none() -> T {
        T::__convert(1_u8)
    }
}

/// A type whose `min` and `max` kernel code can take over an iterator, with the values that those
/// start from.
#[diagnostic::on_unimplemented(
    message = "kernel code takes the `min` or the `max` only of integers, and not of `{Self}`",
    note = "for floats, write `.fold(f32::INFINITY, f32::min)` or `.fold(f32::NEG_INFINITY, f32::max)`; for all else, use `min_by_key`, `max_by` and the like"
)]
pub trait Limits: Value {
    fn least() -> Self;
    fn greatest() -> Self;
}

#[diagnostic::do_not_recommend]
impl<T: IntegerMath> Limits for T {
    #[inline(always)]
    fn least() -> T {
        T::min_value()
    }

    #[inline(always)]
    fn greatest() -> T {
        T::max_value()
    }
}

/// Makes an empty array as a `[T; N]`, for generic code that has found `N` to be 0.
#[allow(non_camel_case_types, reason = "it stands for a device function")]
enum no_items {}

impl no_items {
    fn __device<T: Value, const N: usize>() -> [T; N] {
        std::array::from_fn(|_| unreachable!("it has no items"))
    }
}

/// The functions of `core` under the paths that they have there.
pub mod core_functions {
    pub mod array {
        use super::super::*;

        #[device]
        pub fn from_fn<T: Value, const N: usize, F: FnMut(usize) -> T>(mut item: F) -> [T; N] {
            if const { N == 0 } {
                return no_items();
            }
            let mut items = [item(0); N];
            for at in 1..N {
                items[at] = item(at);
            }
            items
        }
    }

    pub mod mem {
        use super::super::*;

        #[device]
        pub fn swap<T: Value>(first: &mut T, second: &mut T) {
            (*first, *second) = (*second, *first);
        }

        #[device]
        pub fn replace<T: Value>(place: &mut T, value: T) -> T {
            let old = *place;
            *place = value;
            old
        }

        #[device]
        pub fn take<T: Plain + Default>(place: &mut T) -> T {
            replace(place, T::default())
        }
    }

    pub mod cmp {
        use super::super::*;

        #[device]
        pub fn min<T: IntegerMath>(first: T, second: T) -> T {
            first.min(second)
        }

        #[device]
        pub fn max<T: IntegerMath>(first: T, second: T) -> T {
            first.max(second)
        }
    }
}

#[device]
pub trait ArrayMethods<T: Value, const N: usize>: Value {
    fn map<U: Value>(self, change: impl FnMut(T) -> U) -> [U; N];
    fn contains(&self, wanted: &T) -> bool
    where
        T: PartialEq;
    fn fill(&mut self, value: T);
    fn reverse(&mut self);
}

#[device]
impl<T: Value, const N: usize> ArrayMethods<T, N> for [T; N] {
    fn map<U: Value>(self, mut change: impl FnMut(T) -> U) -> [U; N] {
        std::array::from_fn(|at| change(self[at]))
    }

    fn contains(&self, wanted: &T) -> bool
    where
        T: PartialEq,
    {
        self.iter().any(|item| item == wanted)
    }

    fn fill(&mut self, value: T) {
        *self = [value; N];
    }

    fn reverse(&mut self) {
        for at in 0..N / 2 {
            (self[at], self[N - 1 - at]) = (self[N - 1 - at], self[at]);
        }
    }
}
