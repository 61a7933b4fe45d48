//! The tables that give functions of device code their names as methods of numbers.
//!
//! In Rust these are inherent methods, so a program may give a number a trait with a method of the same
//! name. Here they can only be in traits, and two of those would make a call ambiguous. So the method is
//! one of `&T`, where the compiler looks only after it has found none that takes `T` itself. A second trait
//! has the function for calls by path, as in `u32::midpoint(a, b)`.

use std::ops::Deref;

use num_traits::{FromBytes, ToBytes};

use super::overflow::{carrying, checked, overflowing, saturating, strict, unbounded, wrapping};
use super::{IntegerMath, NumberMath, from, integer, real};
use crate::kernel::Real;
use crate::kernel::witness::{Called, Traced};

/// The traits, for generated code to import.
pub mod traits {
    #[cfg(feature = "half")]
    pub use super::super::half_float::{HalfMath as _, HalfTotalOrder as _};
    pub use super::super::order::TotalOrder as _;
    pub use super::{
        ByteFunctions as _, ByteMethods as _, IntegerConstructors as _, IntegerFunctions as _,
        IntegerMethods as _, RealFunctions as _, RealMethods as _, UnsignedFunctions as _,
        UnsignedMethods as _,
    };
    #[cfg(feature = "half")]
    pub use super::{HalfFunctions as _, HalfMethods as _};
}

macro_rules! methods {
    ($methods:ident, $functions:ident for $bound:path: $(
        $twin:ident($($argument:ident: $type:ty),*) -> $output:ty = $module:ident::$function:ident;
    )*) => {
        pub trait $methods<T: $bound>: Deref<Target = T> + Sized {$(
            #[inline(always)]
            #[track_caller]
            fn $twin(self $(, $argument: $type)*) -> Called<$output, impl Traced> {
                $module::$function::__device(*self $(, $argument)*)
            }
        )*}

        impl<T: $bound> $methods<T> for &T {}

        pub trait $functions<T: $bound> {$(
            #[inline(always)]
            #[track_caller]
            fn $twin(number: T $(, $argument: $type)*) -> Called<$output, impl Traced> {
                $module::$function::__device(number $(, $argument)*)
            }
        )*}

        impl<T: $bound> $functions<T> for T {}
    };
}

methods! { IntegerMethods, IntegerFunctions for IntegerMath:
    __device_overflowing_add(b: T) -> (T, bool) = overflowing::add;
    __device_overflowing_add_signed(b: T::__Signed) -> (T, bool) = overflowing::add;
    __device_overflowing_add_unsigned(b: T::__Unsigned) -> (T, bool) = overflowing::add;
    __device_overflowing_sub(b: T) -> (T, bool) = overflowing::sub;
    __device_overflowing_sub_signed(b: T::__Signed) -> (T, bool) = overflowing::sub;
    __device_overflowing_sub_unsigned(b: T::__Unsigned) -> (T, bool) = overflowing::sub;
    __device_overflowing_mul(b: T) -> (T, bool) = overflowing::mul;
    __device_overflowing_div(b: T) -> (T, bool) = overflowing::div;
    __device_overflowing_rem(b: T) -> (T, bool) = overflowing::rem;
    __device_overflowing_div_euclid(b: T) -> (T, bool) = overflowing::div_euclid;
    __device_overflowing_rem_euclid(b: T) -> (T, bool) = overflowing::rem_euclid;
    __device_overflowing_neg() -> (T, bool) = overflowing::neg;
    __device_overflowing_abs() -> (T, bool) = overflowing::abs;
    __device_overflowing_shl(by: u32) -> (T, bool) = overflowing::shl;
    __device_overflowing_shr(by: u32) -> (T, bool) = overflowing::shr;
    __device_overflowing_pow(exponent: u32) -> (T, bool) = overflowing::pow;

    __device_checked_add(b: T) -> Option<T> = checked::add;
    __device_checked_add_signed(b: T::__Signed) -> Option<T> = checked::add;
    __device_checked_add_unsigned(b: T::__Unsigned) -> Option<T> = checked::add;
    __device_checked_sub(b: T) -> Option<T> = checked::sub;
    __device_checked_sub_signed(b: T::__Signed) -> Option<T> = checked::sub;
    __device_checked_sub_unsigned(b: T::__Unsigned) -> Option<T> = checked::sub;
    __device_checked_mul(b: T) -> Option<T> = checked::mul;
    __device_checked_div(b: T) -> Option<T> = checked::div;
    __device_checked_rem(b: T) -> Option<T> = checked::rem;
    __device_checked_div_euclid(b: T) -> Option<T> = checked::div_euclid;
    __device_checked_rem_euclid(b: T) -> Option<T> = checked::rem_euclid;
    __device_checked_neg() -> Option<T> = checked::neg;
    __device_checked_abs() -> Option<T> = checked::abs;
    __device_checked_shl(by: u32) -> Option<T> = checked::shl;
    __device_checked_shr(by: u32) -> Option<T> = checked::shr;
    __device_checked_pow(exponent: u32) -> Option<T> = checked::pow;

    __device_strict_add(b: T) -> T = strict::add;
    __device_strict_add_signed(b: T::__Signed) -> T = strict::add;
    __device_strict_add_unsigned(b: T::__Unsigned) -> T = strict::add;
    __device_strict_sub(b: T) -> T = strict::sub;
    __device_strict_sub_signed(b: T::__Signed) -> T = strict::sub;
    __device_strict_sub_unsigned(b: T::__Unsigned) -> T = strict::sub;
    __device_strict_mul(b: T) -> T = strict::mul;
    __device_strict_div(b: T) -> T = strict::div;
    __device_strict_rem(b: T) -> T = strict::rem;
    __device_strict_div_euclid(b: T) -> T = strict::div_euclid;
    __device_strict_rem_euclid(b: T) -> T = strict::rem_euclid;
    __device_strict_neg() -> T = strict::neg;
    __device_strict_abs() -> T = strict::abs;
    __device_strict_shl(by: u32) -> T = strict::shl;
    __device_strict_shr(by: u32) -> T = strict::shr;
    __device_strict_pow(exponent: u32) -> T = strict::pow;

    __device_wrapping_add_signed(b: T::__Signed) -> T = wrapping::add;
    __device_wrapping_add_unsigned(b: T::__Unsigned) -> T = wrapping::add;
    __device_wrapping_sub_signed(b: T::__Signed) -> T = wrapping::sub;
    __device_wrapping_sub_unsigned(b: T::__Unsigned) -> T = wrapping::sub;
    __device_wrapping_div(b: T) -> T = wrapping::div;
    __device_wrapping_rem(b: T) -> T = wrapping::rem;
    __device_wrapping_div_euclid(b: T) -> T = wrapping::div_euclid;
    __device_wrapping_rem_euclid(b: T) -> T = wrapping::rem_euclid;
    __device_wrapping_abs() -> T = wrapping::abs;
    __device_wrapping_shl(by: u32) -> T = wrapping::shl;
    __device_wrapping_shr(by: u32) -> T = wrapping::shr;
    __device_wrapping_pow(exponent: u32) -> T = wrapping::pow;

    __device_saturating_add_signed(b: T::__Signed) -> T = saturating::add;
    __device_saturating_add_unsigned(b: T::__Unsigned) -> T = saturating::add;
    __device_saturating_sub_signed(b: T::__Signed) -> T = saturating::sub;
    __device_saturating_sub_unsigned(b: T::__Unsigned) -> T = saturating::sub;
    __device_saturating_div(b: T) -> T = saturating::div;
    __device_saturating_neg() -> T = saturating::neg;
    __device_saturating_abs() -> T = saturating::abs;
    __device_saturating_pow(exponent: u32) -> T = saturating::pow;

    __device_unbounded_shl(by: u32) -> T = unbounded::shl;
    __device_unbounded_shr(by: u32) -> T = unbounded::shr;
    __device_checked_signed_diff(b: T) -> Option<T::__Signed> = checked::signed_diff;
    __device_carrying_add(b: T, carry: bool) -> (T, bool) = carrying::add;
    __device_borrowing_sub(b: T, borrow: bool) -> (T, bool) = carrying::sub;

    __device_abs_diff(b: T) -> T::__Unsigned = integer::abs_diff;
    __device_unsigned_abs() -> T::__Unsigned = integer::unsigned_abs;
    __device_cast_signed() -> T::__Signed = from::converted;
    __device_cast_unsigned() -> T::__Unsigned = from::converted;
    __device_is_positive() -> bool = integer::is_positive;
    __device_is_negative() -> bool = integer::is_negative;
    __device_leading_ones() -> u32 = integer::leading_ones;
    __device_trailing_ones() -> u32 = integer::trailing_ones;
    __device_to_le() -> T = integer::little_endian;
    __device_to_be() -> T = integer::big_endian;
    __device_midpoint(b: T) -> T = integer::midpoint;
    __device_next_multiple_of(step: T) -> T = integer::next_multiple_of;
    __device_checked_next_multiple_of(step: T) -> Option<T> = integer::checked_next_multiple_of;
    __device_checked_next_power_of_two() -> Option<T> = integer::checked_next_power_of_two;
    __device_isqrt() -> T = integer::isqrt;
    __device_checked_isqrt() -> Option<T> = integer::checked_isqrt;
    __device_ilog(base: T) -> u32 = integer::ilog;
    __device_ilog10() -> u32 = integer::ilog10;
    __device_checked_ilog(base: T) -> Option<u32> = integer::checked_ilog;
    __device_checked_ilog2() -> Option<u32> = integer::checked_ilog2;
    __device_checked_ilog10() -> Option<u32> = integer::checked_ilog10;
}

methods! { UnsignedMethods, UnsignedFunctions for IntegerMath<__Unsigned = T>:
    __device_carrying_mul(b: T, carry: T) -> (T, T) = carrying::mul;
    __device_carrying_mul_add(b: T, carry: T, addend: T) -> (T, T) = carrying::mul_add;
}

methods! { RealMethods, RealFunctions for Real:
    __device_log(base: T) -> T = real::log;
    __device_midpoint(b: T) -> T = real::midpoint;
    __device_next_up() -> T = real::next_up;
    __device_next_down() -> T = real::next_down;
    __device_is_normal() -> bool = real::is_normal;
    __device_is_subnormal() -> bool = real::is_subnormal;
}

#[cfg(feature = "half")]
use super::half_float::{HalfMath, functions as half};

#[cfg(feature = "half")]
methods! { HalfMethods, HalfFunctions for HalfMath:
    __device_to_f32() -> f32 = from::converted;
    __device_to_f64() -> f64 = from::converted;
    __device_copysign(sign: T) -> T = half::copysign;
    __device_is_nan() -> bool = half::is_nan;
    __device_is_finite() -> bool = half::is_finite;
    __device_is_infinite() -> bool = half::is_infinite;
    __device_is_normal() -> bool = half::is_normal;
    __device_is_sign_negative() -> bool = half::is_sign_negative;
    __device_is_sign_positive() -> bool = half::is_sign_positive;
}

pub trait IntegerConstructors: IntegerMath {
    #[inline(always)]
    fn __device_from_le(number: Self) -> Called<Self, impl Traced> {
        integer::little_endian::__device(number)
    }

    #[inline(always)]
    fn __device_from_be(number: Self) -> Called<Self, impl Traced> {
        integer::big_endian::__device(number)
    }
}

impl<T: IntegerMath> IntegerConstructors for T {}

/// These are intrinsics, since device code would need a loop over the bytes.
macro_rules! bytes {
    ($($to_twin:ident = $to:ident, $from_twin:ident = $from:ident;)*) => {
        pub trait ByteMethods<T: ToBytes>: Deref<Target = T> + Sized {$(
            #[inline(always)]
            fn $to_twin(self) -> T::Bytes {
                T::$to(&self)
            }
        )*}

        pub trait ByteFunctions: ToBytes + FromBytes<Bytes: Sized> {$(
            #[inline(always)]
            fn $to_twin(number: Self) -> <Self as ToBytes>::Bytes {
                number.$to()
            }

            #[inline(always)]
            fn $from_twin(bytes: <Self as FromBytes>::Bytes) -> Self {
                Self::$from(&bytes)
            }
        )*}
    };
}
bytes! {
    __device_to_le_bytes = to_le_bytes, __device_from_le_bytes = from_le_bytes;
    __device_to_be_bytes = to_be_bytes, __device_from_be_bytes = from_be_bytes;
    __device_to_ne_bytes = to_ne_bytes, __device_from_ne_bytes = from_ne_bytes;
}

impl<T: NumberMath + ToBytes> ByteMethods<T> for &T {}

impl<T: NumberMath + ToBytes + FromBytes<Bytes: Sized>> ByteFunctions for T {}
