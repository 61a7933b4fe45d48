//! `powf`, `cbrt` and `hypot`.

use stf_macros::device;

use super::exponential::exp_m1_reduced;
use super::format::{Format, at_least, at_most, decompose, power_of_two, round_product, scale};
use super::logarithm::{precise_ln, with_special_values};
use super::wide::Wide;

#[device]
pub fn powf<T: Format>(x: T, y: T) -> T {
    let is_whole = y.trunc() == y;
    let is_odd = is_whole & ((0.5 * y).trunc() != 0.5 * y);
    let size = power_of_size(x.abs(), y);
    let power = if is_odd { size.copysign(x) } else { size };
    let is_complex = !is_whole & (x < 0.0) & (x > T::NEG_INFINITY);
    let power = if is_complex { T::NAN } else { power };
    let is_one = (y == 0.0) | (x == 1.0) | ((x == -1.0) & (y.abs() == T::INFINITY));
    if is_one { 1.0 } else { power }
}

/// `e^(y ln(x))`, for an `x` that is not negative.
#[device]
fn power_of_size<T: Format>(x: T, y: T) -> T {
    let logarithm = precise_ln(x);
    let product = Wide::product(y, with_special_values(x, logarithm.high));
    let high = at_least(at_most(product.high, T::EXP_LIMIT), -T::EXP_LIMIT);
    // Beyond the limit, the low word may be large or NaN.
    let low = if high == product.high { y.mul_add(logarithm.low, product.low) } else { 0.0 };
    let (rest, exponent) = exp_m1_reduced(high, low);
    scale(Wide::ordered_sum(1.0, rest.high).plus(rest.low).rounded(), exponent)
}

/// A polynomial gives half of the bits, and one step of Newton's method the rest.
#[device]
pub fn cbrt<T: Format>(x: T) -> T {
    let size = x.abs();
    let (significand, exponent) = decompose(size);
    let third = round_product(exponent, T::THIRD.high);
    let left_over = third.mul_add(-3.0, exponent);
    let factor = if left_over > 0.0 { T::CBRT_2 } else { 1.0 };
    let factor = if left_over < 0.0 { T::CBRT_2.recip() } else { factor };
    let guess = T::cbrt_series(significand - 1.0) * factor;
    let square = Wide::product(guess, guess);
    let cube = significand * power_of_two(left_over);
    let excess = square.low.mul_add(guess, square.high.mul_add(guess, -cube));
    let root = (guess - excess / (3.0 * square.high)) * power_of_two(third);
    if (size > 0.0) & (size < T::INFINITY) { root.copysign(x) } else { x }
}

#[device]
pub fn hypot<T: Format>(x: T, y: T) -> T {
    let (x, y) = (x.abs(), y.abs());
    let (larger, smaller) = if x < y { (y, x) } else { (x, y) };
    let step = T::SAFE_TO_SQUARE * T::SAFE_TO_SQUARE;
    let (factor, inverse) = if larger > T::SAFE_TO_SQUARE {
        (step.recip(), step)
    } else if larger < T::SAFE_TO_SQUARE.recip() {
        (step, step.recip())
    } else {
        (1.0, 1.0)
    };
    let (larger, smaller) = (larger * factor, smaller * factor);
    let length = larger.mul_add(larger, smaller * smaller).sqrt() * inverse;
    // Infinity wins even over NaN.
    if (x == T::INFINITY) | (y == T::INFINITY) { T::INFINITY } else { length }
}
