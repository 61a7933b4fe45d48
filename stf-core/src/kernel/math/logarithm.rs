//! `ln`, `ln_1p`, `log2` and `log10`.
//!
//! With `x = m 2^n` and `m` near 1, `ln(x) = n ln(2) + ln(m)`, and a polynomial gives `ln(m)`.

use stf_macros::device;

use super::format::{Format, decompose};
use super::wide::Wide;

#[device]
pub fn ln<T: Format>(x: T) -> T {
    with_special_values(x, ln_scaled(x, -0.0).rounded())
}

#[device]
pub fn log2<T: Format>(x: T) -> T {
    in_base(x, T::LOG2_E)
}

#[device]
pub fn log10<T: Format>(x: T) -> T {
    in_base(x, T::LOG10_E)
}

#[device]
pub fn ln_1p<T: Format>(x: T) -> T {
    let sum = Wide::sum(1.0, x);
    with_special_values(sum.high, ln_of_wide(sum, -0.0)).copysign(x)
}

#[device]
fn in_base<T: Format>(x: T, log_of_e: Wide<T>) -> T {
    let Wide { high, low } = ln_scaled(x, -0.0);
    let small = low.mul_add(log_of_e.high, high * log_of_e.low);
    with_special_values(x, high.mul_add(log_of_e.high, small))
}

/// `logarithm` if `x` is positive and finite, and otherwise the logarithm of `x` in any base.
#[device]
pub fn with_special_values<T: Format>(x: T, logarithm: T) -> T {
    let result = if x < T::INFINITY { logarithm } else { x };
    let result = if x < 0.0 { T::NAN } else { result };
    if x == 0.0 { T::NEG_INFINITY } else { result }
}

/// `ln(x * 2^doublings)`, not normalised, for a positive finite `x`. For no doublings pass -0,
/// which a compiler knows that it need not add.
#[device]
fn ln_scaled<T: Format>(x: T, doublings: T) -> Wide<T> {
    let (significand, exponent) = decompose(x);
    let excess = significand - 1.0;
    let Wide { high, low } = T::LN_2.multiple_plus(exponent + doublings, excess);
    Wide { high, low: (excess * excess).mul_add(T::ln_series(excess), low) }
}

/// `ln(x * 2^doublings)`, for a positive, finite and normalised `x`.
#[device]
pub fn ln_of_wide<T: Format>(x: Wide<T>, doublings: T) -> T {
    ln_scaled(x.high, doublings).plus(x.low / x.high).rounded()
}

/// `ln(x)`, normalised, for a positive finite `x`. It has some ten bits more than one word, which
/// `powf` loses when it multiplies by the exponent.
#[device]
pub fn precise_ln<T: Format>(x: T) -> Wide<T> {
    let (significand, exponent) = decompose(x);
    let excess = significand - 1.0;
    // ln(m) = 2 atanh(s), where s = (m - 1) / (m + 1).
    let s = Wide { high: excess, low: -0.0 }.over(Wide::ordered_sum(2.0, excess));
    let square = s.times(s);
    let series = T::atanh_series(square.high);
    let factor = Wide::product_plus(square.high, series, T::THIRD.high);
    let tail = square.times(s).times(factor.plus(square.low.mul_add(series, T::THIRD.low)));
    let half = Wide::ordered_sum(s.high, tail.high).plus(s.low + tail.low);
    T::LN_2.multiple_plus(exponent, 2.0 * half.high).plus(2.0 * half.low)
}
