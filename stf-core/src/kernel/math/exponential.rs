//! `exp`, `exp2` and `exp_m1`.
//!
//! With `x = n ln(2) + r` and a whole `n`, `e^x = 2^n e^r`, and a polynomial gives `e^r`.

use stf_macros::device;

use super::format::{Format, at_least, at_most, power_of_two, round_product, scale};
use super::wide::Wide;

#[device]
pub fn exp<T: Format>(x: T) -> T {
    let (significand, exponent) = exp_unscaled(at_least(at_most(x, T::EXP_LIMIT), -T::EXP_LIMIT));
    scale(significand, exponent)
}

#[device]
pub fn exp2<T: Format>(x: T) -> T {
    let limit = T::EXP_LIMIT * T::LOG2_E.high;
    let x = at_least(at_most(x, limit), -limit);
    let exponent = (x + T::ROUNDER) - T::ROUNDER;
    scale(exp_near_zero((x - exponent) * T::LN_2.high), exponent)
}

#[device]
pub fn exp_m1<T: Format>(x: T) -> T {
    // Below -40 the result rounds to -1.
    let (rest, exponent) = exp_m1_reduced(at_least(at_most(x, T::EXP_LIMIT), -40.0), 0.0);
    // e^x - 1 = 2^n (e^r - 1 + 1 - 2^-n), where 2^-n stops counting before it would underflow.
    let offset = 1.0 - power_of_two(-at_most(exponent, 60.0));
    scale(Wide::ordered_sum(offset, rest.high).plus(rest.low).rounded(), exponent).copysign(x)
}

/// The `(e^r, n)` of an `x` within `EXP_LIMIT`.
#[device]
pub fn exp_unscaled<T: Format>(x: T) -> (T, T) {
    let exponent = round_product(x, T::LOG2_E.high);
    let rest = exponent.mul_add(-T::LN_2.low, exponent.mul_add(-T::LN_2.high, x));
    (exp_near_zero(rest), exponent)
}

#[device]
fn exp_near_zero<T: Format>(x: T) -> T {
    T::exp_series(x).mul_add(x, 1.0).mul_add(x, 1.0)
}

/// The `(r, n)` of `high + low`, which is within `EXP_LIMIT`.
#[device]
pub fn reduce_by_ln_2<T: Format>(high: T, low: T) -> (Wide<T>, T) {
    let exponent = round_product(high, T::LOG2_E.high);
    // The high word cancels, so it is exact.
    let high = exponent.mul_add(-T::LN_2.high, high);
    (Wide { high, low: exponent.mul_add(-T::LN_2.low, low) }, exponent)
}

/// The `(e^r - 1, n)` of `high + low`. The first is not normalised.
#[device]
pub fn exp_m1_reduced<T: Format>(high: T, low: T) -> (Wide<T>, T) {
    let (rest, exponent) = reduce_by_ln_2(high, low);
    let r = rest.rounded();
    (Wide { high: rest.high, low: (r * r).mul_add(T::exp_m1_series(r), rest.low) }, exponent)
}
