//! What differs between `f32` and `f64`, and the operations on exponents that the functions share.
//!
//! Whole numbers are kept as reals, and reach an exponent field through `ROUNDER`. A cast to an
//! integer would saturate, and AVX2 has no conversion of 64-bit integers at all.

use stf_macros::device;

use super::wide::Wide;
use crate::kernel::Real;

/// `scripts/maths_constants.py` writes the implementations. Each `_series` is a polynomial `P`.
#[device]
pub trait Format: Real {
    /// The width of the fraction field.
    const FRACTION_BITS: u32;
    /// The exponent field of 1.
    const BIAS: Self;
    /// Adding this rounds a small number to a whole one, which the sum has in its lowest bits.
    const ROUNDER: Self;
    const LEAST_NORMAL: Self;
    /// A power of two. The squares of numbers between it and its reciprocal are far from the ends
    /// of the range, and scaling by its square brings any other number about that close to 1.
    const SAFE_TO_SQUARE: Self;
    /// From here on, `e^x` overflows and `e^-x` rounds to 0.
    const EXP_LIMIT: Self;
    /// From here on, `erf` rounds to 1.
    const ERF_LIMIT: Self;
    /// A power of two, from which on three words of π/2 are too few to reduce an angle.
    const LARGE_ANGLE: Self;
    const SQRT_HALF: Self;
    const CBRT_2: Self;
    const TWO_OVER_PI: Self;
    /// The word of π/2 after the two in `HALF_PI`.
    const HALF_PI_REST: Self;
    const HALF_PI: Wide<Self>;
    const LN_2: Wide<Self>;
    const LOG2_E: Wide<Self>;
    const LOG10_E: Wide<Self>;
    const THIRD: Wide<Self>;

    /// `e^x = 1 + x + x² P(x)`, for `|x| ≤ ln(2) / 2`.
    fn exp_series(x: Self) -> Self;
    /// The same, with an error that is small beside `e^x - 1`.
    fn exp_m1_series(x: Self) -> Self;
    /// `ln(1 + x) = x + x² P(x)`, for `√½ ≤ 1 + x ≤ √2`.
    fn ln_series(x: Self) -> Self;
    /// `atanh(x) = x + x³ / 3 + x⁵ P(x²)`, for `|x| ≤ (√2 - 1) / (√2 + 1)`.
    fn atanh_series(square: Self) -> Self;
    /// `cbrt(1 + x) = P(x)` to half the precision, for `√½ ≤ 1 + x ≤ √2`.
    fn cbrt_series(x: Self) -> Self;
    /// `sin(x) = x + x³ P(x²)`, for `|x| ≤ π/4`.
    fn sin_series(square: Self) -> Self;
    /// `cos(x) = 1 + x² P(x²)`, for `|x| ≤ π/4`.
    fn cos_series(square: Self) -> Self;
    /// `asin(x) = x + x³ P(x²)`, for `|x| ≤ ½`.
    fn asin_series(square: Self) -> Self;
    /// `atan(x) = x + x³ P(x²)`, for `|x| ≤ ½`.
    fn atan_series(square: Self) -> Self;
    /// `sinh(x) = x + x³ P(x²)`, for `|x| ≤ ln(2) / 2`.
    fn sinh_series(square: Self) -> Self;
    /// `cosh(x) = 1 + x² P(x²)`, for `|x| ≤ ln(2) / 2`.
    fn cosh_series(square: Self) -> Self;
    /// `erf(x) = x + x P(x²)`, for `|x| ≤ 1`.
    fn erf_series(square: Self) -> Self;
    /// `erf(x) = 1 - e^(P(x - 1) - x²)`, for `1 ≤ x ≤ ERF_LIMIT`.
    fn erf_tail_series(excess: Self) -> Self;
    /// `erfc(x) = e^(-x²) (1 + P(t)) / (1 + 2x)` with `t = (x - 2) / (x + 2)`, for `x ≥ ½`.
    fn erfc_series(t: Self) -> Self;
}

/// Unlike `min`, this keeps a NaN.
#[device]
pub fn at_most<T: Format>(x: T, limit: T) -> T {
    if x > limit { limit } else { x }
}

/// Unlike `max`, this keeps a NaN.
#[device]
pub fn at_least<T: Format>(x: T, limit: T) -> T {
    if x < limit { limit } else { x }
}

/// The whole number nearest to `x * factor`, which must be well below `ROUNDER`.
#[device]
pub fn round_product<T: Format>(x: T, factor: T) -> T {
    x.mul_add(factor, T::ROUNDER) - T::ROUNDER
}

/// `2^exponent`, which must be a normal number.
#[device]
pub fn power_of_two<T: Format>(exponent: T) -> T {
    T::from_bits((exponent + (T::ROUNDER + T::BIAS)).to_bits() << T::FRACTION_BITS)
}

/// `x * 2^exponent`. It takes two factors, so that the result can overflow or be subnormal.
#[device]
pub fn scale<T: Format>(x: T, exponent: T) -> T {
    let both = (exponent + (T::ROUNDER + 2.0 * T::BIAS)).to_bits();
    let first = both >> 1_u32;
    x * T::from_bits(first << T::FRACTION_BITS) * T::from_bits((both - first) << T::FRACTION_BITS)
}

#[device]
pub fn fraction_field<T: Format>(bits: T::Bits) -> T::Bits {
    bits & (T::LEAST_NORMAL.to_bits() - 1)
}

/// The `(m, exponent)` with `x = m * 2^exponent` and `√½ ≤ m < √2`, for a positive finite `x`.
#[device]
pub fn decompose<T: Format>(x: T) -> (T, T) {
    let is_subnormal = x < T::LEAST_NORMAL;
    let normal = if is_subnormal { x * T::EPSILON.recip() } else { x };
    let bias = if is_subnormal { T::BIAS + T::FRACTION_BITS as T } else { T::BIAS };
    // The sum carries into the exponent field just where the significand reaches √2.
    let bits = normal.to_bits() + (T::ONE.to_bits() - T::SQRT_HALF.to_bits());
    let significand = T::from_bits(fraction_field::<T>(bits) + T::SQRT_HALF.to_bits());
    let field = T::from_bits(T::ROUNDER.to_bits() | bits >> T::FRACTION_BITS);
    (significand, field - (T::ROUNDER + bias))
}
