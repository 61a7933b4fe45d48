//! `From` between numbers, and from a type to itself.

use stf_macros::device;

use super::NumberMath;
use crate::data::Value;
use crate::kernel::Castable;
use crate::kernel::overload::DeviceFrom;
use crate::kernel::witness::{Called, Traced};

#[device]
pub fn converted<T: Castable, U: NumberMath>(value: T) -> U {
    value as U
}

#[device]
fn unchanged<T: Value>(value: T) -> T {
    value
}

#[diagnostic::do_not_recommend]
impl<T: Value> DeviceFrom<T> for T {
    #[inline(always)]
    fn __device_from(value: T) -> Called<T, impl Traced> {
        unchanged::__device(value)
    }
}

/// One impl for all numbers that have `From` would overlap the one above.
macro_rules! lossless {
    ($($from:ty => $($to:ty),+;)*) => {$($(
        #[diagnostic::do_not_recommend]
        impl DeviceFrom<$from> for $to where $to: From<$from> {
            #[inline(always)]
            fn __device_from(value: $from) -> Called<$to, impl Traced> {
                converted::__device(value)
            }
        }
    )+)*};
}
lossless! {
    bool => u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize, f32, f64;
    u8 => u16, u32, u64, u128, usize, i16, i32, i64, i128, isize, f32, f64;
    u16 => u32, u64, u128, usize, i32, i64, i128, f32, f64;
    u32 => u64, u128, i64, i128, f64;
    u64 => u128, i128;
    i8 => i16, i32, i64, i128, isize, f32, f64;
    i16 => i32, i64, i128, isize, f32, f64;
    i32 => i64, i128, f64;
    i64 => i128;
    f32 => f64;
}

#[cfg(feature = "half")]
lossless! {
    u8 => half::f16, half::bf16;
    i8 => half::f16, half::bf16;
    half::f16 => f32, f64;
    half::bf16 => f32, f64;
}
