//! `erf` and `erfc`.

use stf_macros::device;

use super::exponential::{exp_m1_reduced, exp_unscaled};
use super::format::{Format, at_most, power_of_two, scale};
use super::wide::Wide;

#[device]
pub fn erf<T: Format>(x: T) -> T {
    let size = at_most(x.abs(), T::ERF_LIMIT);
    let result = if size < 1.0 {
        size.mul_add(T::erf_series(size * size), size)
    } else {
        let ln_of_erfc = (-size).mul_add(size, T::erf_tail_series(size - 1.0));
        let (significand, exponent) = exp_unscaled(ln_of_erfc);
        (-significand).mul_add(power_of_two(exponent), 1.0)
    };
    result.copysign(x)
}

#[device]
pub fn erfc<T: Format>(x: T) -> T {
    if x.abs() < 0.5 {
        let leading = Wide::ordered_sum(1.0, -x);
        leading.high + (-x).mul_add(T::erf_series(x * x), leading.low)
    } else {
        let tail = upper_tail(at_most(x.abs(), T::EXP_LIMIT.sqrt()));
        if x < 0.0 { 2.0 - tail } else { tail }
    }
}

/// `erfc(x)`, from ½ to where it rounds to 0.
#[device]
fn upper_tail<T: Format>(x: T) -> T {
    let square = Wide::product(x, x);
    let (rest, exponent) = exp_m1_reduced(-square.high, -square.low);
    let gaussian = Wide::ordered_sum(1.0, rest.high).plus(rest.low).normalised();
    let correction = T::erfc_series((x - 2.0) / (x + 2.0));
    let above = Wide::product_plus(gaussian.high, correction, gaussian.high)
        .plus(gaussian.low.mul_add(correction, gaussian.low));
    scale(above.over(Wide::ordered_sum(x + x, 1.0)).rounded(), exponent)
}
