//! `sinh`, `cosh`, `tanh` and their inverses.

use stf_macros::device;

use super::exponential::{exp_m1_reduced, reduce_by_ln_2};
use super::format::{Format, at_most, power_of_two, scale};
use super::logarithm::ln_of_wide;
use super::wide::Wide;

#[device]
pub fn sinh<T: Format>(x: T) -> T {
    mean_of_exponentials(x.abs(), -1.0).copysign(x)
}

#[device]
pub fn cosh<T: Format>(x: T) -> T {
    mean_of_exponentials(x.abs(), 1.0)
}

/// `(e^x + sign * e^-x) / 2`, for an `x` that is not negative. With `x = n ln(2) + r` and
/// `w = sign * 4^-n`, that is `2^(n - 1) ((1 + w) cosh(r) + (1 - w) sinh(r))`.
#[device]
fn mean_of_exponentials<T: Format>(x: T, sign: T) -> T {
    let (rest, exponent) = reduce_by_ln_2(at_most(x, T::EXP_LIMIT), 0.0);
    // This stops counting before it would underflow.
    let w = sign * power_of_two(-2.0 * at_most(exponent, 30.0));
    let r = rest.rounded();
    let square = r * r;
    let cosh_tail = square * T::cosh_series(square);
    let sinh_tail = (r * square).mul_add(T::sinh_series(square), rest.low);
    let (even, odd) = (1.0 + w, 1.0 - w);
    let tails = even.mul_add(cosh_tail, odd * sinh_tail);
    scale(even + odd.mul_add(rest.high, tails), exponent - 1.0)
}

/// With `2|x| = n ln(2) + r`, the size of the result is `(e^r - 2^-n) / (e^r + 2^-n)`.
#[device]
pub fn tanh<T: Format>(x: T) -> T {
    // From 20 on the result rounds to 1.
    let (rest, exponent) = exp_m1_reduced(2.0 * at_most(x.abs(), 20.0), 0.0);
    let w = power_of_two(-exponent);
    let above = Wide::ordered_sum(1.0 - w, rest.high).plus(rest.low).normalised();
    let below = Wide::sum(above.high, w + w).plus(above.low);
    above.over(below).rounded().copysign(x)
}

#[device]
pub fn asinh<T: Format>(x: T) -> T {
    ln_of_sum_with_root(x.abs(), 1.0).copysign(x)
}

#[device]
pub fn acosh<T: Format>(x: T) -> T {
    let special = if x == 1.0 { 0.0 } else { T::NAN };
    if x > 1.0 { ln_of_sum_with_root(x, -1.0) } else { special }
}

/// `ln(x + √(x² + offset))`, for an `x` that is not negative and a root that is positive.
#[device]
fn ln_of_sum_with_root<T: Format>(x: T, offset: T) -> T {
    let square = Wide::product(x, x);
    let root = Wide::sum(square.high, offset).plus(square.low).normalised().root();
    let sum = Wide::sum(x, root.high).plus(root.low);
    // Long before the square overflows, the sum is `2x` to the last bit.
    let (sum, doublings) =
        if x > T::SAFE_TO_SQUARE { (Wide { high: x, low: 0.0 }, 1.0) } else { (sum, 0.0) };
    if x < T::INFINITY { ln_of_wide(sum.normalised(), doublings) } else { x }
}

/// `atanh(x) = ln(1 + 2x / (1 - x)) / 2`.
#[device]
pub fn atanh<T: Format>(x: T) -> T {
    let size = x.abs();
    let ratio = Wide { high: size + size, low: -0.0 }.over(Wide::ordered_sum(1.0, -size));
    let sum = Wide::sum(1.0, ratio.high).plus(ratio.low);
    let special = if size == 1.0 { T::INFINITY } else { T::NAN };
    let result = if size < 1.0 { 0.5 * ln_of_wide(sum.normalised(), -0.0) } else { special };
    result.copysign(x)
}
