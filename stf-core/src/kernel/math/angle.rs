//! Reducing an angle of any size to quarter turns and a rest within about ±π/4.
//!
//! Some angles are only about 2^-30 (`f32`) or 2^-62 (`f64`) from a whole number of quarter turns,
//! so the rest needs that many bits more than its own.

use stf_macros::device;

use super::format::{Format, fraction_field};
use super::wide::Wide;
use super::{double, single};
use crate::kernel::Integer;

/// The steps for large angles that depend on the width of a word.
#[device]
pub trait Angle: Format {
    /// Seven words of `TWO_OVER_PI_WORDS`, from `index` rounded down to a multiple of 4.
    fn seven_words(index: Self::Bits) -> [Self::Bits; 7];

    /// The high word and the low word of the product.
    fn multiply_words(significand: Self::Bits, word: Self::Bits) -> (Self::Bits, Self::Bits);
}

#[device]
impl Angle for f32 {
    fn seven_words(_index: u32) -> [u32; 7] {
        single::TWO_OVER_PI_WORDS
    }

    fn multiply_words(significand: u32, word: u32) -> (u32, u32) {
        (((significand as u64 * word as u64) >> 32) as u32, significand * word)
    }
}

#[device]
impl Angle for f64 {
    fn seven_words(index: u64) -> [u64; 7] {
        let [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s] = double::TWO_OVER_PI_WORDS;
        let (a, b, c, d, e, f, g, h, i, j, k) = if index & 8 == 0 {
            (a, b, c, d, e, f, g, h, i, j, k)
        } else {
            (i, j, k, l, m, n, o, p, q, r, s)
        };
        if index & 4 == 0 { [a, b, c, d, e, f, g] } else { [e, f, g, h, i, j, k] }
    }

    fn multiply_words(significand: u64, word: u64) -> (u64, u64) {
        // Vector units multiply only halves of these words.
        const HALF: u64 = u32::MAX as u64;
        let (upper, lower) = (significand >> 32, significand & HALF);
        let lowest = lower * (word & HALF);
        let crossed = lower * (word >> 32);
        // With 21 bits in `upper`, this sum cannot overflow.
        let middle = upper * (word & HALF) + (lowest >> 32) + (crossed & HALF);
        (upper * (word >> 32) + (crossed >> 32) + (middle >> 32), middle << 32 | lowest & HALF)
    }
}

/// The rest, and a word whose lowest two bits count the quarter turns. `angle` is not negative.
///
/// Vector code works out both arms and selects, while a GPU skips the one that no thread takes.
#[device]
pub fn reduce_angle<T: Angle>(angle: T) -> (Wide<T>, T::Bits) {
    if (angle >= T::LARGE_ANGLE) & (angle < T::INFINITY) {
        reduce_large(angle)
    } else {
        reduce_small(angle)
    }
}

/// Cody and Waite's method: subtracts a multiple of π/2, word by word.
#[device]
fn reduce_small<T: Angle>(angle: T) -> (Wide<T>, T::Bits) {
    let shifted = angle.mul_add(T::TWO_OVER_PI, T::ROUNDER);
    let turns = shifted - T::ROUNDER;
    let first = turns.mul_add(-T::HALF_PI.high, angle);
    let second = Wide::product(turns, -T::HALF_PI.low);
    let third = turns.mul_add(-T::HALF_PI_REST, second.low);
    (Wide::ordered_sum(first, second.high).plus(third), shifted.to_bits())
}

/// Payne and Hanek's method: multiplies the significand, as an integer, by just those bits of 2/π
/// that give the last two bits of the quarter turns and their fraction.
#[device]
fn reduce_large<T: Angle>(angle: T) -> (Wide<T>, T::Bits) {
    let (width, bits) = (T::Bits::BITS, angle.to_bits());
    let significand = fraction_field::<T>(bits) | T::LEAST_NORMAL.to_bits();
    let [first, second, third] = window::<T>((bits - T::LARGE_ANGLE.to_bits()) >> T::FRACTION_BITS);
    let (upper, lower) = T::multiply_words(significand, second);
    let low = lower + T::multiply_words(significand, third).0;
    let high = significand * first + upper + (low < lower) as T::Bits;
    // Half a quarter turn is added here and taken from the fraction, which rounds to the nearest.
    let high = high + ((1 as T::Bits) << (width - 3));

    let taken = 2 + T::FRACTION_BITS;
    let leading = as_fraction::<T>(high << 2_u32) - 0.5;
    let middle = as_fraction::<T>(high << taken | low >> (width - taken)) * T::EPSILON;
    let last = as_fraction::<T>(low << (taken + T::FRACTION_BITS - width));
    let fraction = Wide::ordered_sum(leading, middle).plus(last * (T::EPSILON * T::EPSILON));
    (fraction.times(T::HALF_PI), high >> (width - 2))
}

/// Three words of `TWO_OVER_PI_WORDS`, starting `offset` bits in. Selections stand in for an index
/// into the table, which would take a gather and a bounds check.
#[device]
fn window<T: Angle>(offset: T::Bits) -> [T::Bits; 3] {
    let index = offset >> T::Bits::BITS.trailing_zeros();
    let [a, b, c, d, e, f, g] = T::seven_words(index);
    let (a, b, c, d, e) = if index & 2 == 0 { (a, b, c, d, e) } else { (c, d, e, f, g) };
    let (a, b, c, d) = if index & 1 == 0 { (a, b, c, d) } else { (b, c, d, e) };
    [shift_pair(a, b, offset), shift_pair(b, c, offset), shift_pair(c, d, offset)]
}

/// The high word of the pair, once that is shifted left by `count` modulo the width.
#[device]
fn shift_pair<Word: Integer>(high: Word, low: Word, count: Word) -> Word {
    high << count | (low >> 1_u32) >> !count
}

/// The highest `FRACTION_BITS` of `word`, as the bits after the point.
#[device]
fn as_fraction<T: Angle>(word: T::Bits) -> T {
    T::from_bits(T::ONE.to_bits() | word >> (T::Bits::BITS - T::FRACTION_BITS)) - 1.0
}
