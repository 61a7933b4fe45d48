//! The operators and conversions that kernel code can use on a type.

use std::cmp::Ordering;
use std::ops;

use super::witness::{Called, Traced};
use crate::data::Value;

macro_rules! binary {
    ($($device:ident, $trait:ident, $twin:ident, $message:literal; $device_assign:ident, $assign:ident, $assign_twin:ident, $assign_message:literal;)*) => {$(
        #[doc = concat!("[`", stringify!($trait), "`](ops::", stringify!($trait), ") as device code.")]
        #[diagnostic::on_unimplemented(
            message = $message,
            note = "two numbers have one type: convert one with `as`, and write a float as `2.0`",
            note = "for a type of your own, implement the trait of `std::ops` under `#[device]`; for a point, use `.offset(..)`, `.index()` or `.coords()`"
        )]
        pub trait $device<R = Self>: Value + ops::$trait<R, Output: Value> {
            #[doc(hidden)]
            fn $twin(self, right: R) -> Called<Self::Output, impl Traced>;
        }

        #[doc = concat!("[`", stringify!($assign), "`](ops::", stringify!($assign), ") as device code.")]
        #[diagnostic::on_unimplemented(
            message = $assign_message,
            note = "two numbers have one type: convert one with `as`, and write a float as `2.0`",
            note = "for a type of your own, implement the trait of `std::ops` under `#[device]`; for a `Reduce`, use `.combine(..)`"
        )]
        pub trait $device_assign<R = Self>: Value + ops::$assign<R> {
            #[doc(hidden)]
            fn $assign_twin(&mut self, right: R) -> Called<(), impl Traced>;
        }
    )*};
}
binary! {
    DeviceAdd, Add, __device_add, "kernel code cannot compute `{Self} + {R}`";
    DeviceAddAssign, AddAssign, __device_add_assign, "kernel code cannot compute `{Self} += {R}`";
    DeviceSub, Sub, __device_sub, "kernel code cannot compute `{Self} - {R}`";
    DeviceSubAssign, SubAssign, __device_sub_assign, "kernel code cannot compute `{Self} -= {R}`";
    DeviceMul, Mul, __device_mul, "kernel code cannot compute `{Self} * {R}`";
    DeviceMulAssign, MulAssign, __device_mul_assign, "kernel code cannot compute `{Self} *= {R}`";
    DeviceDiv, Div, __device_div, "kernel code cannot compute `{Self} / {R}`";
    DeviceDivAssign, DivAssign, __device_div_assign, "kernel code cannot compute `{Self} /= {R}`";
    DeviceRem, Rem, __device_rem, "kernel code cannot compute `{Self} % {R}`";
    DeviceRemAssign, RemAssign, __device_rem_assign, "kernel code cannot compute `{Self} %= {R}`";
    DeviceBitAnd, BitAnd, __device_bitand, "kernel code cannot compute `{Self} & {R}`";
    DeviceBitAndAssign, BitAndAssign, __device_bitand_assign, "kernel code cannot compute `{Self} &= {R}`";
    DeviceBitOr, BitOr, __device_bitor, "kernel code cannot compute `{Self} | {R}`";
    DeviceBitOrAssign, BitOrAssign, __device_bitor_assign, "kernel code cannot compute `{Self} |= {R}`";
    DeviceBitXor, BitXor, __device_bitxor, "kernel code cannot compute `{Self} ^ {R}`";
    DeviceBitXorAssign, BitXorAssign, __device_bitxor_assign, "kernel code cannot compute `{Self} ^= {R}`";
    DeviceShl, Shl, __device_shl, "kernel code cannot compute `{Self} << {R}`";
    DeviceShlAssign, ShlAssign, __device_shl_assign, "kernel code cannot compute `{Self} <<= {R}`";
    DeviceShr, Shr, __device_shr, "kernel code cannot compute `{Self} >> {R}`";
    DeviceShrAssign, ShrAssign, __device_shr_assign, "kernel code cannot compute `{Self} >>= {R}`";
}

/// A type whose [`Neg`](ops::Neg) kernel code can use.
#[diagnostic::on_unimplemented(
    message = "kernel code cannot negate `{Self}`",
    note = "for a type of your own, implement `std::ops::Neg` under `#[device]`; for an unsigned integer, use `wrapping_neg`"
)]
pub trait DeviceNeg: Value + ops::Neg<Output: Value> {
    #[doc(hidden)]
    fn __device_neg(self) -> Called<Self::Output, impl Traced>;
}

/// A type whose [`Not`](ops::Not) kernel code can use.
#[diagnostic::on_unimplemented(
    message = "kernel code cannot apply `!` to `{Self}`",
    note = "for a type of your own, implement `std::ops::Not` under `#[device]`"
)]
pub trait DeviceNot: Value + ops::Not<Output: Value> {
    #[doc(hidden)]
    fn __device_not(self) -> Called<Self::Output, impl Traced>;
}

/// A type whose hand-written [`PartialEq`] kernel code can use.
///
/// A derived `PartialEq` works without this trait.
pub trait DevicePartialEq<R = Self>: Value {
    #[doc(hidden)]
    fn __device_eq(&self, other: &R) -> Called<bool, impl Traced>;
}

/// A type whose hand-written [`PartialOrd`] kernel code can use.
///
/// A derived `PartialOrd` works without this trait.
pub trait DevicePartialOrd<R = Self>: Value {
    #[doc(hidden)]
    fn __device_partial_cmp(&self, other: &R) -> Called<Option<Ordering>, impl Traced>;
}

/// A type whose [`Ord`] kernel code can use.
pub trait DeviceOrd: Value {
    #[doc(hidden)]
    fn __device_cmp(&self, other: &Self) -> Called<Ordering, impl Traced>;
}

/// A type whose [`From`] kernel code can use, also through `into`.
#[diagnostic::on_unimplemented(
    message = "kernel code cannot convert `{T}` into `{Self}`",
    note = "numbers convert as in Rust, or else with `as`; for a type of your own, implement `From` under `#[device]`"
)]
pub trait DeviceFrom<T>: Value {
    #[doc(hidden)]
    fn __device_from(value: T) -> Called<Self, impl Traced>;
}
