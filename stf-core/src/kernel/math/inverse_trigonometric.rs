//! `asin`, `acos`, `atan` and `atan2`.
//!
//! Each result is a multiple of π/4, plus or minus the function of an argument within ±½.

use stf_macros::device;

use super::format::Format;
use super::wide::Wide;

#[device]
pub fn asin<T: Format>(x: T) -> T {
    let size = x.abs();
    let (eighths, factor) = if size > 0.5 { (2.0, -2.0) } else { (0.0, 1.0) };
    eighths_plus(eighths, factor, reduced_asin(size)).copysign(x)
}

#[device]
pub fn acos<T: Format>(x: T) -> T {
    let size = x.abs();
    let (eighths, factor) = if size > 0.5 { (0.0, 2.0) } else { (2.0, -1.0) };
    let (eighths, factor) = if x < 0.0 { (4.0 - eighths, -factor) } else { (eighths, factor) };
    eighths_plus(eighths, factor, reduced_asin(size))
}

/// `asin(x)` up to ½. Above that it is `acos(x) / 2`, which is `asin(√((1 - x) / 2))`.
#[device]
fn reduced_asin<T: Format>(x: T) -> Wide<T> {
    let half_gap = x.mul_add(-0.5, 0.5);
    let (sine, square) = if x > 0.5 { (half_gap.sqrt(), half_gap) } else { (x, x * x) };
    Wide { high: sine, low: sine * square * T::asin_series(square) }
}

#[device]
pub fn atan<T: Format>(x: T) -> T {
    atan2(x, 1.0)
}

#[device]
pub fn atan2<T: Format>(y: T, x: T) -> T {
    let is_steep = y.abs() > x.abs();
    let (smaller, larger) = if is_steep { (x.abs(), y.abs()) } else { (y.abs(), x.abs()) };
    // From ½ on, atan(t) = π/4 + atan((t - 1) / (t + 1)). Halving keeps the sum finite.
    let is_diagonal = (smaller >= 0.5 * larger) & (smaller > 0.0);
    let shrink = if larger > 1.0 { 0.5 } else { 1.0 };
    let above = if is_diagonal { (smaller - larger) * shrink } else { smaller };
    let below = if is_diagonal { smaller.mul_add(shrink, larger * shrink) } else { larger };
    // Two zeros or two infinities would give NaN.
    let tangent = if smaller == larger { 0.0 } else { above / below };
    let square = tangent * tangent;
    let angle = Wide { high: tangent, low: tangent * square * T::atan_series(square) };

    let eighths = if is_diagonal { 1.0 } else { 0.0 };
    let (eighths, factor) = if is_steep { (2.0 - eighths, -T::ONE) } else { (eighths, T::ONE) };
    let is_left = x.is_sign_negative();
    let (eighths, factor) = if is_left { (4.0 - eighths, -factor) } else { (eighths, factor) };
    eighths_plus(eighths, factor, angle).copysign(y)
}

/// `eighths * π/4 + factor * angle`, where `factor` is ±1 or ±2.
#[device]
fn eighths_plus<T: Format>(eighths: T, factor: T, angle: Wide<T>) -> T {
    let eighth = Wide { high: 0.5 * T::HALF_PI.high, low: 0.5 * T::HALF_PI.low };
    let sum = eighth.multiple_plus(eighths, factor * angle.high);
    sum.high + factor.mul_add(angle.low, sum.low)
}
