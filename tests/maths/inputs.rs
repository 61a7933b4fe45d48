//! Arguments: the special ones, and random ones where the functions are hard.

use std::f64::consts::FRAC_PI_2;

use fastrand::Rng;
use stf_core::Real;

use crate::errors::{narrow, widen};

/// Each with both signs.
pub fn special<T: Real>() -> Vec<T> {
    let (least_normal, large) = (T::min_positive_value(), T::EPSILON.recip());
    let limits = [least_normal * T::EPSILON, least_normal, T::MAX, T::INFINITY, T::NAN];
    // `large + 1` is odd, and its neighbours are whole.
    let near = [T::ONE - T::EPSILON, T::ONE + T::EPSILON, large + T::ONE, large + large];
    // An `f32` and an `f64` that are within 2^-29 and 2^-60 of a multiple of π/2.
    let angles = [16_367_173.0 * 2_f64.powi(72), 6_381_956_970_095_103.0 * 2_f64.powi(797)];
    let plain = [0.0, 0.5, 1.0, 2.0, 2.5, 3.0].into_iter().chain(angles).map(narrow);
    plain.chain(limits).chain(near).flat_map(|x| [x, -x]).collect()
}

/// Every pair of those, as the first arguments and the second.
pub fn special_pairs<T: Real>() -> (Vec<T>, Vec<T>) {
    let special = special::<T>();
    special.iter().flat_map(|&x| special.iter().map(move |&y| (x, y))).unzip()
}

/// `count` pairs, as the first arguments and the second.
pub fn random<T: Real>(rng: &mut Rng, count: usize) -> (Vec<T>, Vec<T>) {
    let pair = |_| {
        let x: T = narrow(first::<T>(rng));
        (x, narrow::<T>(second::<T>(rng, widen(x))))
    };
    (0..count).map(pair).unzip()
}

/// The exponents of the least and the greatest positive number.
fn exponents<T: Real>() -> (f64, f64) {
    (widen(T::min_positive_value() * T::EPSILON).log2(), widen(T::MAX).log2())
}

fn between(rng: &mut Rng, (low, high): (f64, f64)) -> f64 {
    // The second term fills the last bits of a small result.
    low + (high - low) * rng.f64() + (high - low) * rng.f64() * f64::EPSILON
}

fn either_sign(rng: &mut Rng, x: f64) -> f64 {
    if rng.bool() { x } else { -x }
}

/// Spread evenly over the binades between two exponents.
fn of_any_size(rng: &mut Rng, exponents: (f64, f64)) -> f64 {
    let size = between(rng, exponents).floor().exp2() * (1.0 + rng.f64());
    either_sign(rng, size)
}

fn first<T: Real>(rng: &mut Rng) -> f64 {
    let last_place = widen(T::EPSILON).log2();
    let size = match rng.u8(..8) {
        0 => of_any_size(rng, exponents::<T>()),
        1 => of_any_size(rng, (last_place - 4.0, 4.0 - last_place)),
        2 => 1.0 + of_any_size(rng, (last_place, 0.0)),
        3 => of_any_size(rng, (0.0, -last_place)).round() * FRAC_PI_2,
        // As far as `exp` and `erfc` take to reach 0.
        4 => between(rng, (0.0, -0.7 * exponents::<T>().0)),
        5 => between(rng, (0.0, (-0.7 * exponents::<T>().0).sqrt())),
        _ => between(rng, (0.0, 2.0)),
    };
    either_sign(rng, size)
}

fn second<T: Real>(rng: &mut Rng, x: f64) -> f64 {
    // With this exponent, a power of `x` is anywhere in the range.
    let exponent = between(rng, exponents::<T>()) / x.abs().log2();
    match rng.u8(..5) {
        0 => first::<T>(rng),
        1 => x * of_any_size(rng, (-4.0, 4.0)),
        2 => x * of_any_size(rng, (-1.0, 1.0)),
        3 => exponent.round(),
        _ => exponent,
    }
}
