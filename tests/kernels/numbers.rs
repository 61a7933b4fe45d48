//! The methods of integers and floats, against rustc's own build of the same text, and integers as indices.

use std::cmp::Ordering;

use stf_core::ErrorKind;
use stf_core::prelude::*;

use crate::common::{eagerly, everywhere, expect_error, output, settings};

/// A result as one word.
#[device]
pub trait Digest: stf_core::Value {
    fn digest(self) -> u64;
}

macro_rules! digests {
    ($([$($generics:tt)*] $type:ty, |$value:ident| $digest:expr;)*) => {$(
        #[device]
        impl<$($generics)*> Digest for $type {
            #[inline(never)]
            fn digest(self) -> u64 {
                let $value = self;
                $digest
            }
        }
    )*};
    ($($integer:ty)*) => {
        digests!($([] $integer, |value| value as u64;)*);
    };
}
digests!(bool u8 u16 u32 u64 i8 i16 i32 i64 Ordering);
digests! {
    [] u128, |value| ((value >> 64) as u64, value as u64).digest();
    [] i128, |value| (value as u128).digest();
    [] f64, |value| if value.is_nan() { 1 << 63 | 0x7ff8 << 48 } else { value.to_bits() };
    [] f32, |value| (value as f64).digest();
    [T: Digest] Option<T>, |value| if let Some(inner) = value { (true, inner).digest() } else { 77 };
    [A: Digest, B: Digest] (A, B), |value| value.0.digest().wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ value.1.digest();
}

/// A test that each expression gives the same in kernel code as on the host, for all `$pairs` of bits.
macro_rules! agree {
    ($test:ident, $pairs:expr, |$a:ident, $b:ident| { $(let $name:ident = $value:expr;)* } $($result:expr),+ $(,)?) => {
        #[test]
        fn $test() {
            const TEXTS: &[&str] = &[$(stringify!($result)),+];

            #[device]
            #[inline(never)]
            fn in_a_kernel($a: u128, $b: u128) -> [u64; TEXTS.len()] {
                $(let $name = $value;)*
                [$($result.digest()),+]
            }

            #[kernel]
            fn at_points(i: Point, words: View<[u64; 4]>, out: ViewMut<[u64; TEXTS.len()]>) {
                let [a, b, c, d] = words[i];
                out[i] = in_a_kernel((a as u128) << 64 | b as u128, (c as u128) << 64 | d as u128);
            }

            $crate::common::eagerly($crate::common::settings(1, 2), |flow| {
                let pairs: Vec<(u128, u128)> = $pairs;
                let words = pairs.iter().map(|&(a, b)| [a >> 64, a, b >> 64, b].map(|it| it as u64));
                let (words, out) = (flow.data(Vec::from_iter(words)), flow.unwritten([pairs.len()]));
                flow.parallel_for(pairs.len(), at_points(&words, out.write()))?;
                for (bits, found) in pairs.into_iter().zip(flow.take(out)?) {
                    let ($a, $b) = bits;
                    $(let $name = $value;)*
                    for (at, expected) in [$($result.digest()),+].into_iter().enumerate() {
                        assert_eq!(found[at], expected, "{} for {bits:x?}", TEXTS[at]);
                    }
                }
                Ok(())
            });
        }
    };
}
pub(crate) use agree;

pub fn all_pairs(values: impl IntoIterator<Item = u128>) -> Vec<(u128, u128)> {
    let mut values = Vec::from_iter(values);
    values.sort_unstable();
    values.dedup();
    values.iter().flat_map(|&a| values.iter().map(move |&b| (a, b))).collect()
}

/// Small numbers, those around the limits and their roots, and some of no note, with both signs.
pub fn integer_edges(bits: u32) -> Vec<(u128, u128)> {
    let (all, root) = (u128::MAX >> (128 - bits), 1_u128 << (bits / 2));
    let squares = [(root - 1).pow(2), (all / 2).isqrt().pow(2), (root / 3).pow(2)];
    let middles = [1, 4, 9, bits.into(), root, (all / 2).isqrt(), all / 2, all / 7, all / 1001];
    let near = middles.into_iter().chain(squares).flat_map(|it| [it.wrapping_sub(1), it, it + 1]);
    let mut pairs = all_pairs(near.flat_map(|it| [it & all, it.wrapping_neg() & all]));
    let powers = (0..bits).flat_map(|at| [Some(1 << at), 10_u128.checked_pow(at)]).flatten();
    pairs.extend(powers.flat_map(|it| [(it - 1, 10), (it, 10), (it + 1, 3)]));
    pairs
}

/// The methods that signed and unsigned integers share, and then those of one kind.
macro_rules! integer_methods {
    ($test:ident, unsigned $type:ident, $signed:ident) => {
        $crate::numbers::integer_methods!($test, $type, |a, b| {
            a.overflowing_add_signed(b as $signed), a.overflowing_sub_signed(b as $signed),
            (a.checked_add_signed(b as $signed), a.checked_sub_signed(b as $signed)),
            (a.saturating_add_signed(b as $signed), a.saturating_sub_signed(b as $signed)),
            (a.wrapping_add_signed(b as $signed), a.wrapping_sub_signed(b as $signed)),
            a.checked_signed_diff(b), a.cast_signed(), a.isqrt(),
            a.carrying_add(b, true), a.borrowing_sub(b, a & 1 == 0), a.carrying_mul_add(b, a, b), a.carrying_mul(b, b),
            a.checked_next_power_of_two(), a.checked_next_multiple_of(b),
            if a.checked_next_multiple_of(b).is_some() { a.next_multiple_of(b) } else { 0 }
        });
    };
    ($test:ident, signed $type:ident, $unsigned:ident) => {
        $crate::numbers::integer_methods!($test, $type, |a, b| {
            a.overflowing_add_unsigned(b as $unsigned), a.overflowing_sub_unsigned(b as $unsigned),
            (a.checked_add_unsigned(b as $unsigned), a.checked_sub_unsigned(b as $unsigned)),
            (a.saturating_add_unsigned(b as $unsigned), a.saturating_sub_unsigned(b as $unsigned)),
            (a.wrapping_add_unsigned(b as $unsigned), a.wrapping_sub_unsigned(b as $unsigned)),
            a.overflowing_abs(), a.checked_abs(), (a.wrapping_abs(), a.saturating_abs()), a.saturating_neg(),
            (a.unsigned_abs(), a.cast_unsigned()), (a.is_positive(), a.is_negative()), a.checked_isqrt(), a.signum()
        });
    };
    ($test:ident, $type:ident, |$a:ident, $b:ident| { $($own:tt)* }) => {
        $crate::numbers::agree! {
            $test, $crate::numbers::integer_edges($type::BITS), |x, y| {
                let $a = x as $type;
                let $b = y as $type;
                let by = y as u32;
                let divisor = if $b == 0 { 7 } else { $b };
            }
            $a.overflowing_add($b), $a.overflowing_sub($b), $a.overflowing_mul($b), $a.overflowing_neg(),
            $a.overflowing_shl(by), $a.overflowing_shr(by), $a.overflowing_pow(by),
            ($a.overflowing_div(divisor), $a.overflowing_rem(divisor)),
            ($a.overflowing_div_euclid(divisor), $a.overflowing_rem_euclid(divisor)),
            ($a.checked_add($b), $type::checked_sub($a, $b)), ($a.checked_mul($b), $a.checked_neg()),
            ($a.checked_shl(by), $a.checked_shr(by)), $a.checked_pow(by),
            ($a.checked_div($b), $a.checked_rem($b)), ($a.checked_div_euclid($b), $a.checked_rem_euclid($b)),
            ($a.wrapping_shl(by), $a.wrapping_shr(by)), ($a.unbounded_shl(by), $a.unbounded_shr(by)),
            ($a.wrapping_div(divisor), $a.wrapping_rem(divisor)),
            ($a.wrapping_div_euclid(divisor), $a.wrapping_rem_euclid(divisor)),
            ($a.wrapping_pow(by), $a.saturating_pow(by)), ($a.saturating_mul($b), $a.saturating_div(divisor)),
            if $a.checked_mul($b).is_some() { $a.strict_mul($b) } else { 0 },
            $a.abs_diff($b), $a.midpoint($b), ($a.leading_ones(), $a.trailing_ones()),
            $a.checked_ilog2(), $a.checked_ilog10(), $a.checked_ilog($b),
            ($a.to_le(), $type::from_be($a)), ($a.to_le_bytes()[0], $a.to_be_bytes()[0]),
            $type::from_be_bytes($a.to_ne_bytes()), $type::from_le_bytes($type::to_be_bytes($a)),
            ($a.cmp(&$b), $a.partial_cmp(&$b)), ($a.eq(&$b), $type::max($a, $b)),
            $($own)*
        }
    };
}
pub(crate) use integer_methods;

integer_methods!(methods_of_i8, signed i8, u8);
integer_methods!(methods_of_u32, unsigned u32, i32);
integer_methods!(methods_of_u64, unsigned u64, i64);
integer_methods!(methods_of_i64, signed i64, u64);

macro_rules! float_methods {
    ($test:ident, $type:ident, $bits:ident) => {
        agree! {
            $test, {
                let plain = [0.0, 1.0, 3.0, 0.1, $type::MIN_POSITIVE, $type::MAX, $type::INFINITY, $type::NAN];
                let near = plain.map($type::to_bits).into_iter().flat_map(|it| [it.wrapping_sub(1), it, it + 1]);
                all_pairs(near.flat_map(|it| [it, it ^ !($bits::MAX >> 1)]).map(u128::from))
            }, |x, y| {
                let a = $type::from_bits(x as $bits);
                let b = $type::from_bits(y as $bits);
            }
            a.midpoint(b), a.next_up(), $type::next_down(a), (a.is_normal(), a.is_subnormal()),
            a.total_cmp(&b), $type::partial_cmp(&a, &b), f64::from(a), a.to_be_bytes()[1],
            $type::from_le_bytes(a.to_le_bytes()), (a.log(b) * 16.0).round() as i8,
        }
    };
}
float_methods!(methods_of_f32, f32, u32);
float_methods!(methods_of_f64, f64, u64);

#[device]
fn widened<T: Copy + stf_core::Value, U: From<T>>(value: T) -> U {
    value.into()
}

#[device]
fn distance<T: Integer>(a: T, b: T) -> Option<u64> {
    Some(a.checked_sub(b)?.abs_diff(a.midpoint(b)).isqrt() as u64)
}

/// A program's own methods may have the names of those that numbers have.
mod own {
    use super::*;

    #[device]
    trait Own: stf_core::Value {
        fn abs_diff(&self, other: Self) -> Self;
        fn midpoint(self, other: Self) -> Self;
    }

    #[device]
    impl Own for f64 {
        fn abs_diff(&self, other: f64) -> f64 {
            (*self - other).abs()
        }

        fn midpoint(self, other: f64) -> f64 {
            (self + other) / 2.0
        }
    }

    agree! {
        conversions_and_methods, integer_edges(16), |x, y| {
            let a = x as i16;
            let b = y as u8;
        }
        (i64::from(a), f32::from(a)), i16::from(b), (u8::from(a < 0), f64::from(b > 9)),
        (widened::<i16, f64>(a), widened::<u8, u8>(b)), usize::from(b) as u64,
        (a as f64).abs_diff(b as f64), (a as f64).midpoint(b as f64), (a < 0).cmp(&(b > 9)),
    }
}

#[test]
fn methods_serve_generic_code_and_elements() {
    #[kernel]
    fn distances(i: Point, x: View<i32>, out: ViewMut<u64>) {
        out[i] = distance(x[i], 2).unwrap_or(u64::from(x[i].leading_ones()));
    }
    everywhere(|flow| {
        let x = flow.data(vec![i32::MIN, 206, -198]);
        let found = output(flow, 3, |out| flow.parallel_for(3, distances(&x, out.write())))?;
        assert_eq!(found, [1, 10, 10]);
        Ok(())
    });
}

#[test]
fn a_method_fails_at_the_line_that_calls_it() {
    const FIRST: u32 = line!() + 4;
    #[kernel]
    fn failing(i: Point, which: u32, x: i32, out: ViewMut<i32>) {
        out[i] = match which {
            0 => x.strict_sub(i32::MAX),
            1 => x.isqrt(),
            2 => x.ilog10() as i32,
            3 => 9_i32.ilog(x) as i32,
            _ => i32::wrapping_div(1, x + 2),
        };
    }
    eagerly(settings(1, 1), |flow| {
        for (which, cause) in (0..).zip(["overflows", "negative", "`ilog10`", "base", "zero"]) {
            let found =
                output(flow, 1, |out| flow.parallel_for(1, failing(which, -2, out.write())));
            let kind = if which == 4 { ErrorKind::Arithmetic } else { ErrorKind::Assertion };
            expect_error(found, kind, &[cause, &format!("numbers.rs:{}:", FIRST + which)]);
        }
        Ok(())
    });
}

#[test]
fn any_integer_indexes_a_view() {
    #[device]
    fn item<I: Integer>(x: View<u64>, at: I) -> u64 {
        x[at]
    }
    #[kernel]
    fn gather(i: Point, k: View<u32>, x: View<u64>, m: View<u64, 2>, out: ViewMut<u64>) {
        let mut sum = x[k[i]] + m.row(1)[k[i] as i8] + item(x, k[i] as i16) + [x, x][1][2_u8];
        // These are `usize`s: as `i32`s they would wrap, and have no methods yet.
        for at in 0..3 {
            sum += x[at] + (at << 40 >> 40) as u64 + at.count_zeros() as u64;
        }
        for at in 1..k[i] as i32 {
            sum += x[at];
        }
        out[i] = sum;
    }
    #[kernel]
    async fn reverse(th: thread_hierarchy![con(4)], out: Shared<u64>) {
        let (words, rank) = (th.scratch::<u64, 4>(), th.rank() as i32);
        words[rank] = rank as u64;
        th.sync().await;
        out[rank as u16] = words[3 - rank];
    }
    everywhere(|flow| {
        let (k, x) = (flow.data(vec![2_u32, 0]), flow.data(vec![100_u64, 200, 400]));
        let m = flow.array([2, 3], vec![0_u64, 0, 0, 1000, 2000, 4000])?;
        let gathered = |out: &Data<u64>| flow.parallel_for(2, gather(&k, &x, &m, out.write()));
        let shared = 400 + 700 + 3 + 64 + 63 + 63;
        assert_eq!(output(flow, 2, gathered)?, [shared + 5000, shared + 1200]);
        assert_eq!(output(flow, 4, |out| flow.launch(reverse(out.write())))?, [3, 2, 1, 0]);
        Ok(())
    });
}

#[test]
fn a_negative_index_is_out_of_bounds() {
    #[kernel]
    fn sum_from(i: Point, first: i8, x: View<u64>, out: ViewMut<u64>) {
        let mut sum = 0;
        for at in first..2 {
            sum += x[at];
        }
        out[i] = sum;
    }
    everywhere(|flow| {
        let x = flow.data(vec![1_u64; 300]);
        let sum =
            |first| output(flow, 1, |out| flow.parallel_for(1, sum_from(first, &x, out.write())));
        assert_eq!(sum(0)?, [2]);
        expect_error(sum(-1), ErrorKind::Index, &["-1", "out of bounds"]);
        Ok(())
    });
}
