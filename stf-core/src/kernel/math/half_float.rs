//! `f16` and `bf16` of the crate `half` as numbers.
//!
//! Each operation is done in `f32` and then rounded, as in that crate. Its own conversions branch or ask
//! what the processor has, which keeps a loop from being vectorised, so these are written anew.

use std::cmp::Ordering;

use half::{bf16, f16};
use stf_macros::device;

use super::from::converted;
use super::order::total_rank;
use super::{Cast, NumberMath};
use crate::data::{Element, Plain, Value};
use crate::ir::{Class, NumberType, Type};
use crate::kernel::number::{Builtin, Primitive};
use crate::kernel::witness::{Called, Traced};
use crate::kernel::{Castable, Number, Scalar};
use crate::sealed::Sealed;

const SIGN: u16 = 1 << 15;

pub trait HalfMath: NumberMath {
    /// The bits of the exponent.
    const __EXPONENT: u16;

    fn __device_to_bits(self) -> u16;
    fn __device_from_bits(bits: u16) -> Self;
    fn __device_from_f64(value: f64) -> Called<Self, impl Traced>;

    #[inline(always)]
    fn __device_from_f32(value: f32) -> Called<Self, impl Traced> {
        converted::__device(value)
    }
}

/// The difference between the biases of `f32` and `f16`, in the place of the exponent.
const REBIAS: u32 = (127 - 15) << 23;

#[inline(always)]
fn widen_f16(bits: u16) -> f32 {
    let magnitude = u32::from(bits & !SIGN);
    let wide = match magnitude {
        ..0x400 => (magnitude as i32 as f32 * (1.0 / 16_777_216.0)).to_bits(),
        0x400..0x7c00 => (magnitude << 13) + REBIAS,
        _ => magnitude << 13 | f32::INFINITY.to_bits() | u32::from(magnitude > 0x7c00) << 22,
    };
    f32::from_bits(wide | u32::from(bits & SIGN) << 16)
}

#[inline(always)]
fn narrow_f16(value: f32) -> u16 {
    let magnitude = value.abs();
    let narrow = if value.is_nan() {
        magnitude.to_bits() >> 13 & 0x7fff | 0x7e00
    } else if magnitude < 1.0 / 16_384.0 {
        // The `f32`s above a half are as far apart as subnormal `f16`s, so the sum is rounded as one.
        (magnitude + 0.5).to_bits() - 0.5_f32.to_bits()
    } else {
        shift_to_nearest_even(magnitude.to_bits() - REBIAS, 13).min(0x7c00)
    };
    narrow as u16 | (value.to_bits() >> 16) as u16 & SIGN
}

#[inline(always)]
fn widen_bf16(bits: u16) -> f32 {
    f32::from_bits(u32::from(bits) << 16 | u32::from(bits & !SIGN > 0x7f80) << 22)
}

#[inline(always)]
fn narrow_bf16(value: f32) -> u16 {
    let bits = value.to_bits();
    (if value.is_nan() { bits >> 16 | 0x40 } else { shift_to_nearest_even(bits, 16) }) as u16
}

#[inline(always)]
fn shift_to_nearest_even(bits: u32, by: u32) -> u32 {
    (bits + (1 << (by - 1)) - 1 + (bits >> by & 1)) >> by
}

/// `half` drops the low 32 bits, and rounds the rest once.
#[device]
fn bf16_from_f64(value: f64) -> bf16 {
    let kept = if value.is_nan() { value } else { f64::from_bits(value.to_bits() >> 32 << 32) };
    let single = kept as f32;
    // An `f32` that is not exact is made odd, so that it is no tie in the second rounding.
    let (is_above, is_below) =
        (single.abs() as f64 > kept.abs(), (single.abs() as f64) < kept.abs());
    f32::from_bits((single.to_bits() - is_above as u32) | (is_above | is_below) as u32) as bf16
}

/// Defines twins that compute in `f32`.
macro_rules! in_f32 {
    ($($twin:ident)*) => {$(
        #[inline(always)]
        fn $twin(self, other: Self) -> Self {
            self.__cast::<f32>().$twin(other.__cast()).__cast()
        }
    )*};
}

macro_rules! halves {
    ($($half:ident: $widen:ident, $narrow:ident, $from_f64:ident;)*) => {$(
        // SAFETY: it has neither `Drop` nor `Deref`.
        unsafe impl Value for $half {
            fn __type() -> Type {
                Type::Number(NumberType { name: stringify!($half), bytes: 2, class: Class::Real })
            }

            fn __numbers(self, numbers: &mut Vec<u64>) {
                numbers.push(self.__to_word());
            }
        }

        // SAFETY: it is a number.
        unsafe impl Plain for $half {
            fn __from_numbers(numbers: &mut dyn Iterator<Item = u64>) -> Self {
                Self::from_bits(u16::__from_numbers(numbers))
            }
        }

        // SAFETY: it is a `u16`.
        unsafe impl Element for $half {
            const __IS_POD: bool = true;
            // This asks for sums in a cascade, which it needs even more than `f32` does.
            const __HAS_F32: bool = true;
            const __HAS_FLOATS: bool = true;

            #[inline(always)]
            fn for_each_number(offset: usize, visit: &mut impl FnMut(usize, usize)) {
                visit(offset, 2);
            }
        }

        impl Sealed for $half {}

        impl Builtin for $half {
            #[inline(always)]
            fn __comparable(self) -> impl PartialOrd {
                $widen(self.to_bits())
            }
        }

        impl Castable for $half {
            #[inline(always)]
            fn __cast<U: NumberMath>(self) -> U {
                U::__convert($widen(self.to_bits()))
            }
        }

        impl Scalar for $half {
            #[inline(always)]
            fn __to_word(self) -> u64 {
                self.to_bits().into()
            }

            #[inline(always)]
            fn __from_word(word: u64) -> Self {
                Self::from_bits(word as u16)
            }
        }

        impl Number for $half {
            const ZERO: Self = $half::ZERO;
            const ONE: Self = $half::ONE;
            const MIN: Self = $half::MIN;
            const MAX: Self = $half::MAX;
            const __LIMITS: (Self, Self) = ($half::NEG_INFINITY, $half::INFINITY);
        }

        impl NumberMath for $half {
            #[inline(always)]
            fn __convert(source: impl Primitive) -> Self {
                Self::from_bits($narrow(Cast::<f32>::cast_to(source)))
            }

            in_f32! {
                __device_wrapping_add __device_wrapping_sub __device_wrapping_mul __quotient __remainder
                __device_div_euclid __device_rem_euclid
            }

            #[inline(always)]
            fn __device_wrapping_neg(self) -> Self {
                Self::from_bits(self.to_bits() ^ SIGN)
            }

            #[inline(always)]
            fn __device_abs(self) -> Self {
                Self::from_bits(self.to_bits() & !SIGN)
            }

            #[inline(always)]
            fn __device_signum(self) -> Self {
                self.signum()
            }
        }

        impl HalfMath for $half {
            const __EXPONENT: u16 = $half::INFINITY.to_bits();

            #[inline(always)]
            fn __device_to_bits(self) -> u16 {
                self.to_bits()
            }

            #[inline(always)]
            fn __device_from_bits(bits: u16) -> Self {
                Self::from_bits(bits)
            }

            #[inline(always)]
            fn __device_from_f64(value: f64) -> Called<Self, impl Traced> {
                $from_f64::__device(value)
            }
        }
    )*};
}
halves! {
    f16: widen_f16, narrow_f16, converted;
    bf16: widen_bf16, narrow_bf16, bf16_from_f64;
}

#[device]
pub trait HalfTotalOrder: Value {
    fn total_cmp(&self, other: &Self) -> Ordering;
}

#[device]
impl<T: HalfMath> HalfTotalOrder for T {
    fn total_cmp(&self, other: &T) -> Ordering {
        total_rank(self.to_bits()).cmp(&total_rank(other.to_bits()))
    }
}

pub mod functions {
    use super::*;

    #[device]
    pub fn copysign<T: HalfMath>(x: T, sign: T) -> T {
        T::from_bits(x.abs().to_bits() | (sign.to_bits() & SIGN))
    }

    #[device]
    pub fn is_nan<T: HalfMath>(x: T) -> bool {
        x.abs().to_bits() > T::__EXPONENT
    }

    #[device]
    pub fn is_finite<T: HalfMath>(x: T) -> bool {
        x.abs().to_bits() < T::__EXPONENT
    }

    #[device]
    pub fn is_infinite<T: HalfMath>(x: T) -> bool {
        x.abs().to_bits() == T::__EXPONENT
    }

    #[device]
    pub fn is_normal<T: HalfMath>(x: T) -> bool {
        is_finite(x) & (x.to_bits() & T::__EXPONENT != 0)
    }

    #[device]
    pub fn is_sign_negative<T: HalfMath>(x: T) -> bool {
        x.to_bits() >= SIGN
    }

    #[device]
    pub fn is_sign_positive<T: HalfMath>(x: T) -> bool {
        x.to_bits() < SIGN
    }
}
