//! `sin`, `cos`, `sin_cos` and `tan`.

use stf_macros::device;

use super::angle::{Angle, reduce_angle};
use super::wide::Wide;
use crate::kernel::Integer;

#[device]
pub fn sin<T: Angle>(x: T) -> T {
    sin_cos(x).0
}

#[device]
pub fn cos<T: Angle>(x: T) -> T {
    sin_cos(x).1
}

#[device]
pub fn sin_cos<T: Angle>(x: T) -> (T, T) {
    let (rest, turns) = reduce_angle(x.abs());
    let (sine, cosine) = sin_cos_near_zero(rest);
    let (sine, cosine) = (sine.rounded(), cosine.high);
    let (sine, cosine) = if turns & 1 == 0 { (sine, cosine) } else { (cosine, sine) };
    let to_sign = T::Bits::BITS - 2;
    (flip_sign(sine, turns << to_sign ^ x.to_bits()), flip_sign(cosine, (turns + 1) << to_sign))
}

#[device]
pub fn tan<T: Angle>(x: T) -> T {
    let (rest, turns) = reduce_angle(x.abs());
    let (sine, cosine) = sin_cos_near_zero(rest);
    let sine = sine.normalised();
    let (above, below) = if turns & 1 == 0 { (sine, cosine) } else { (cosine, sine) };
    flip_sign(above.over(below).rounded(), turns << (T::Bits::BITS - 1) ^ x.to_bits())
}

/// Only the cosine is normalised.
#[device]
fn sin_cos_near_zero<T: Angle>(x: Wide<T>) -> (Wide<T>, Wide<T>) {
    let square = x.high.mul_add(x.high, (x.high + x.high) * x.low);
    let sine = Wide { high: x.high, low: (x.high * square).mul_add(T::sin_series(square), x.low) };
    (sine, Wide::product_plus(square, T::cos_series(square), 1.0))
}

/// Negates `x` if the highest bit of `word` is set.
#[device]
fn flip_sign<T: Angle>(x: T, word: T::Bits) -> T {
    T::from_bits(x.to_bits() ^ word & (-T::ZERO).to_bits())
}
