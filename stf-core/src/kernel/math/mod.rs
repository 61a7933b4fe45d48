//! The methods of numbers, under the names that generated code calls.
//!
//! Each means the same in every build: where `std` would panic only in debug builds it wraps, and
//! where `std` leaves the result open it is pinned down.
//!
//! The transcendental functions are device code, in the modules below, so they give the same bits
//! on every back end. That code has to stay fit for a compiler's loop vectoriser: it has no loops,
//! no indexing and nothing that can fail, and both arms of each `if` are safe to run on any input.

#![allow(missing_docs, reason = "only generated code names these")]

mod angle;
mod cast;
#[rustfmt::skip]
mod double;
mod error_function;
mod exponential;
mod format;
mod from;
#[cfg(feature = "half")]
mod half_float;
mod hyperbolic;
mod int128;
mod integer;
mod inverse_trigonometric;
mod logarithm;
mod methods;
mod order;
mod overflow;
mod power;
mod real;
#[rustfmt::skip]
mod single;
mod trigonometric;
mod wide;

use std::ops::{Add, Div, Mul, Neg, Rem, Sub};

use num_traits::{Float, PrimInt};
use stf_macros::device;

pub use self::cast::Cast;
pub use self::methods::traits as number_methods;
use super::fault::{self, Arithmetic};
use super::number::{Builtin, Primitive};
use super::witness::{Called, Traced};
use super::{Integer, Real};

#[diagnostic::on_unimplemented(message = "`{Self}` is not a number")]
pub trait NumberMath: Builtin {
    /// The integer literals that the type accepts.
    const __LITERALS: (i128, i128) = (i128::MIN, i128::MAX);

    fn __convert(source: impl Primitive) -> Self;
    fn __device_wrapping_add(self, other: Self) -> Self;
    fn __device_wrapping_sub(self, other: Self) -> Self;
    fn __device_wrapping_mul(self, other: Self) -> Self;
    fn __device_wrapping_neg(self) -> Self;
    fn __device_abs(self) -> Self;
    fn __device_signum(self) -> Self;
    #[track_caller]
    fn __device_div_euclid(self, divisor: Self) -> Self;
    #[track_caller]
    fn __device_rem_euclid(self, divisor: Self) -> Self;
    #[track_caller]
    fn __quotient(self, divisor: Self) -> Self;
    #[track_caller]
    fn __remainder(self, divisor: Self) -> Self;

    /// NaN loses to a number, and `self` wins a tie between zeros.
    #[inline(always)]
    fn __device_min(self, other: Self) -> Self {
        let (a, b) = (self.__comparable(), other.__comparable());
        if b < a || a.partial_cmp(&a).is_none() { other } else { self }
    }

    #[inline(always)]
    fn __device_max(self, other: Self) -> Self {
        let (a, b) = (self.__comparable(), other.__comparable());
        if b > a || a.partial_cmp(&a).is_none() { other } else { self }
    }

    #[inline(always)]
    #[track_caller]
    fn __device_clamp(self, low: Self, high: Self) -> Self {
        let (value, least, most) = (self.__comparable(), low.__comparable(), high.__comparable());
        if least.partial_cmp(&most).is_none_or(|order| order.is_gt()) {
            fault::arithmetic(Arithmetic::Clamp);
        }
        if value < least {
            low
        } else if value > most {
            high
        } else {
            self
        }
    }
}

/// Defines twins that do just what the method of `$source` does.
macro_rules! forward {
    ($source:ident: $($twin:ident = $method:ident($($arg:ident: $type:ty),*) -> $output:ty;)*) => {$(
        #[inline(always)]
        fn $twin(self, $($arg: $type),*) -> $output {
            $source::$method(self, $($arg),*)
        }
    )*};
}

pub trait IntegerMath: NumberMath + PrimInt {
    /// The integers of the same width.
    type __Unsigned: IntegerMath;
    type __Signed: IntegerMath;

    const __WIDTH: u32 = 8 * size_of::<Self>() as u32;
    const __IS_SIGNED: bool = Self::__LITERALS.0 < 0;
    /// The least and the greatest value.
    const __RANGE: (Self, Self);

    /// The high half of the product, with both factors taken as unsigned.
    fn __high_product(self, other: Self) -> Self;
    fn __shift_left(self, bits: u32) -> Self;
    fn __shift_right(self, bits: u32) -> Self;
    fn __device_saturating_mul(self, other: Self) -> Self;

    forward! { PrimInt:
        __device_count_ones = count_ones() -> u32;
        __device_count_zeros = count_zeros() -> u32;
        __device_leading_zeros = leading_zeros() -> u32;
        __device_trailing_zeros = trailing_zeros() -> u32;
        __device_rotate_left = rotate_left(bits: u32) -> Self;
        __device_rotate_right = rotate_right(bits: u32) -> Self;
        __device_swap_bytes = swap_bytes() -> Self;
        __device_reverse_bits = reverse_bits() -> Self;
    }

    #[inline(always)]
    fn __device_saturating_add(self, other: Self) -> Self {
        self.saturating_add(other)
    }

    #[inline(always)]
    fn __device_saturating_sub(self, other: Self) -> Self {
        self.saturating_sub(other)
    }

    #[inline(always)]
    fn __device_pow(self, exponent: u32) -> Self {
        power(self, exponent, Self::one())
    }

    #[inline(always)]
    #[track_caller]
    fn __device_div_ceil(self, divisor: Self) -> Self {
        let (quotient, rest) = (self.__quotient(divisor), self.__remainder(divisor));
        let rounded_down = !rest.is_zero() && (rest < Self::zero()) == (divisor < Self::zero());
        if rounded_down { quotient.__device_wrapping_add(Self::one()) } else { quotient }
    }

    #[inline(always)]
    #[track_caller]
    fn __device_is_multiple_of(self, divisor: Self) -> bool {
        if divisor.is_zero() { self.is_zero() } else { self.__remainder(divisor).is_zero() }
    }

    #[inline(always)]
    fn __device_is_power_of_two(self) -> bool {
        self > Self::zero() && self.count_ones() == 1
    }

    #[inline(always)]
    fn __device_next_power_of_two(self) -> Self {
        if self <= Self::one() {
            return Self::one();
        }
        let below = Self::one().__shift_left((self - Self::one()).__device_ilog2());
        below.__device_wrapping_add(below)
    }

    #[inline(always)]
    #[track_caller]
    fn __device_ilog2(self) -> u32 {
        if self <= Self::zero() {
            fault::arithmetic(Arithmetic::Logarithm);
        }
        Self::zero().count_zeros() - 1 - self.leading_zeros()
    }
}

/// Calls the macro with each twin that is device code, and the function that it stands for. A
/// `#[device]` trait would also have methods of the plain names, which `Float` has already.
macro_rules! for_each_transcendental {
    ($macro:ident) => {
        $macro! {
            __device_cbrt = power::cbrt() -> Self;
            __device_hypot = power::hypot(other) -> Self;
            __device_powf = power::powf(exponent) -> Self;
            __device_exp = exponential::exp() -> Self;
            __device_exp2 = exponential::exp2() -> Self;
            __device_exp_m1 = exponential::exp_m1() -> Self;
            __device_ln = logarithm::ln() -> Self;
            __device_ln_1p = logarithm::ln_1p() -> Self;
            __device_log2 = logarithm::log2() -> Self;
            __device_log10 = logarithm::log10() -> Self;
            __device_sin = trigonometric::sin() -> Self;
            __device_cos = trigonometric::cos() -> Self;
            __device_tan = trigonometric::tan() -> Self;
            __device_sin_cos = trigonometric::sin_cos() -> (Self, Self);
            __device_asin = inverse_trigonometric::asin() -> Self;
            __device_acos = inverse_trigonometric::acos() -> Self;
            __device_atan = inverse_trigonometric::atan() -> Self;
            __device_atan2 = inverse_trigonometric::atan2(x) -> Self;
            __device_sinh = hyperbolic::sinh() -> Self;
            __device_cosh = hyperbolic::cosh() -> Self;
            __device_tanh = hyperbolic::tanh() -> Self;
            __device_asinh = hyperbolic::asinh() -> Self;
            __device_acosh = hyperbolic::acosh() -> Self;
            __device_atanh = hyperbolic::atanh() -> Self;
            __device_erf = error_function::erf() -> Self;
            __device_erfc = error_function::erfc() -> Self;
        }
    };
}

macro_rules! declare_twins {
    ($($twin:ident = $module:ident::$function:ident($($arg:ident)?) -> $output:ty;)*) => {$(
        fn $twin(self $(, $arg: Self)?) -> Called<$output, impl Traced>;
    )*};
}

macro_rules! define_twins {
    ($($twin:ident = $module:ident::$function:ident($($arg:ident)?) -> $output:ty;)*) => {$(
        // A debug build has no vector code, and would only grow from a copy at each call.
        #[cfg_attr(debug_assertions, inline)]
        #[cfg_attr(not(debug_assertions), inline(always))]
        fn $twin(self $(, $arg: Self)?) -> Called<$output, impl Traced> {
            $module::$function::__device(self $(, $arg)?)
        }
    )*};
}

pub trait RealMath: NumberMath + Float {
    type Bits: Integer;

    for_each_transcendental!(declare_twins);

    fn __device_to_bits(self) -> Self::Bits;
    fn __device_from_bits(bits: Self::Bits) -> Self;
    fn __device_round_ties_even(self) -> Self;

    forward! { Float:
        __device_floor = floor() -> Self;
        __device_ceil = ceil() -> Self;
        __device_round = round() -> Self;
        __device_trunc = trunc() -> Self;
        __device_fract = fract() -> Self;
        __device_recip = recip() -> Self;
        __device_copysign = copysign(sign: Self) -> Self;
        __device_mul_add = mul_add(factor: Self, addend: Self) -> Self;
        __device_sqrt = sqrt() -> Self;
        __device_to_degrees = to_degrees() -> Self;
        __device_to_radians = to_radians() -> Self;
        __device_is_nan = is_nan() -> bool;
        __device_is_finite = is_finite() -> bool;
        __device_is_infinite = is_infinite() -> bool;
        __device_is_sign_negative = is_sign_negative() -> bool;
        __device_is_sign_positive = is_sign_positive() -> bool;
    }

    #[inline(always)]
    fn __device_powi(self, exponent: i32) -> Self {
        let power = power(self, exponent.unsigned_abs(), Self::one());
        if exponent < 0 { power.recip() } else { power }
    }
}

#[inline(always)]
fn power<T: NumberMath>(mut base: T, mut exponent: u32, one: T) -> T {
    let mut product = one;
    while exponent > 0 {
        if exponent & 1 == 1 {
            product = product.__device_wrapping_mul(base);
        }
        base = base.__device_wrapping_mul(base);
        exponent >>= 1;
    }
    product
}

/// Defines divisions that fail where Rust's would panic.
macro_rules! checked_divisions {
    ($($twin:ident = $checked:ident;)*) => {$(
        #[inline(always)]
        fn $twin(self, divisor: Self) -> Self {
            match self.$checked(divisor) {
                Some(result) => result,
                None if divisor == 0 => fault::arithmetic(Arithmetic::DivisionByZero),
                None => fault::arithmetic(Arithmetic::DivisionOverflow),
            }
        }
    )*};
}

macro_rules! integers {
    ($($unsigned:ident $signed:ident),*) => {$(
        integers!($unsigned: $unsigned $signed);
        integers!($signed: $unsigned $signed);
    )*};
    ($integer:ident: $unsigned:ident $signed:ident) => {
        impl NumberMath for $integer {
            const __LITERALS: (i128, i128) =
                (Self::MIN as i128, if Self::BITS < 128 { Self::MAX as i128 } else { i128::MAX });

            #[inline(always)]
            fn __convert(source: impl Primitive) -> Self {
                Cast::<Self>::cast_to(source)
            }

            forward! { $integer:
                __device_wrapping_add = wrapping_add(other: Self) -> Self;
                __device_wrapping_sub = wrapping_sub(other: Self) -> Self;
                __device_wrapping_mul = wrapping_mul(other: Self) -> Self;
                __device_wrapping_neg = wrapping_neg() -> Self;
            }

            checked_divisions! {
                __quotient = checked_div;
                __remainder = checked_rem;
                __device_div_euclid = checked_div_euclid;
                __device_rem_euclid = checked_rem_euclid;
            }

            #[inline(always)]
            fn __device_abs(self) -> Self {
                self.abs_diff(0) as Self
            }

            #[inline(always)]
            fn __device_signum(self) -> Self {
                self.cmp(&0) as i8 as Self
            }
        }

        impl IntegerMath for $integer {
            type __Unsigned = $unsigned;
            type __Signed = $signed;

            const __RANGE: (Self, Self) = (Self::MIN, Self::MAX);

            #[inline(always)]
            fn __high_product(self, other: Self) -> Self {
                (self as $unsigned).carrying_mul(other as $unsigned, 0).1 as Self
            }

            forward! { $integer:
                __shift_left = wrapping_shl(bits: u32) -> Self;
                __shift_right = wrapping_shr(bits: u32) -> Self;
                __device_saturating_mul = saturating_mul(other: Self) -> Self;
            }
        }
    };
}
integers!(u8 i8, u16 i16, u32 i32, u64 i64, u128 i128, usize isize);

macro_rules! reals {
    ($($real:ident $bits:ident)*) => {$(
        impl NumberMath for $real {
            #[inline(always)]
            fn __convert(source: impl Primitive) -> Self {
                Cast::<Self>::cast_to(source)
            }

            forward! { $real:
                __device_wrapping_add = add(other: Self) -> Self;
                __device_wrapping_sub = sub(other: Self) -> Self;
                __device_wrapping_mul = mul(other: Self) -> Self;
                __device_wrapping_neg = neg() -> Self;
                __device_abs = abs() -> Self;
                __device_signum = signum() -> Self;
                __device_div_euclid = div_euclid(divisor: Self) -> Self;
                __device_rem_euclid = rem_euclid(divisor: Self) -> Self;
                __quotient = div(divisor: Self) -> Self;
                __remainder = rem(divisor: Self) -> Self;
            }
        }

        impl RealMath for $real {
            type Bits = $bits;

            for_each_transcendental!(define_twins);

            forward! { $real:
                __device_to_bits = to_bits() -> $bits;
                __device_round_ties_even = round_ties_even() -> Self;
            }

            #[inline(always)]
            fn __device_from_bits(bits: $bits) -> Self {
                $real::from_bits(bits)
            }
        }
    )*};
}
reals!(f32 u32 f64 u64);

/// Computes the error function of `x`.
///
/// Kernel code can also write `x.erf()`, which on the host is an unstable method of `std`.
///
/// ```
/// assert!((stf_core::erf(0.5_f64) - 0.520_499_877_813_046_5).abs() < 1e-15);
/// ```
#[device]
pub fn erf<T: Real>(x: T) -> T {
    x.erf()
}

/// Computes the complementary error function, `1 - erf(x)`, accurately even where it is tiny.
///
/// Kernel code can also write `x.erfc()`.
#[device]
pub fn erfc<T: Real>(x: T) -> T {
    x.erfc()
}
