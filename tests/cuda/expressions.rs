//! The CPU and the generated C++ give the same bits, over every pair of boundary values.

use stf_core::prelude::*;
use stf_core::{Kernel, Work};
use stf_kernels::random;

use crate::common::{mixed_settings, on};

/// A value of each type.
#[derive(Clone, Copy, Debug, Element)]
#[repr(C)]
struct Values {
    u64: u64,
    i64: i64,
    f64: f64,
    u32: u32,
    i32: i32,
    f32: f32,
    u16: u16,
    i16: i16,
    u8: u8,
    i8: i8,
    unused: [u8; 6],
}

fn boundary_values() -> Vec<Values> {
    let powers = [7, 8, 15, 16, 31, 32, 63].map(|bits| 1_u64 << bits);
    let small = [0, 1, 2, 3, 5, 8, 16, 31, 32, 33, 64, 100, 0x1234_5678_9abc_def1];
    let words = powers.iter().flat_map(|&power| [power - 1, power, power + 1]).chain(small);
    let words = words.chain([1, 2, 7, 128, 300].map(u64::wrapping_neg));
    let reals = [0.0, 0.5, 1.0, 1.5, 2.5, 0.1, 127.9, 255.5, 300.0, 65_536.0, 2_147_483_648.0];
    let extremes = [4_294_967_296.0, 9.223_372_036_854_776e18, 1.9e19, 3e38, 1e300, 1e-40, 5e-324];
    let reals = reals.into_iter().chain(extremes).chain([f64::INFINITY]).flat_map(|x| [x, -x]);
    let values = |(word, real): (u64, f64)| Values {
        u64: word,
        i64: word as i64,
        f64: real,
        u32: word as u32,
        i32: word as i32,
        f32: real as f32,
        u16: word as u16,
        i16: word as i16,
        u8: word as u8,
        i8: word as i8,
        unused: [0; 6],
    };
    words.zip([f64::NAN].into_iter().chain(reals)).map(values).collect()
}

/// The bits of a NaN are the hardware's own.
#[device]
fn real_bits<T: Real>(x: T) -> u64 {
    if x.is_nan() { 1 } else { (x as f64).to_bits() }
}

/// Runs a kernel over all pairs on the CPU and on a GPU, and names the result that differs.
fn compare<K: Kernel<Thread = Point<2>>, const N: usize>(
    names: &'static [&str],
    kernel: impl Fn(&Data<Values>, &Data<[u64; N], 2>) -> Work<K> + Clone + Send + 'static,
) {
    on(mixed_settings(1), move |flow| {
        let values = boundary_values();
        let (inputs, side) = (flow.data(values.clone()), values.len());
        let results = |device| {
            let out = flow.unwritten([side, side]);
            flow.parallel_for(out.shape(), kernel(&inputs, &out).on(flow.device(device)?))?;
            flow.take(out)
        };
        for (pair, (cpu, gpu)) in results(0)?.into_iter().zip(results(1)?).enumerate() {
            let (a, b) = (values[pair / side], values[pair % side]);
            for at in 0..N {
                assert_eq!(cpu[at], gpu[at], "{} for a = {a:?} and b = {b:?}", names[at]);
            }
        }
        Ok(())
    });
}

macro_rules! alike {
    ($name:ident: |$a:ident, $b:ident| [$($result:expr),+]) => {
        alike! { $name<T: Number = u8>: |$a, $b| {} [$($result),+] }
    };
    ($name:ident<$T:ident: $bound:ident = $($type:ty),+>: |$a:ident, $b:ident| { $($setup:tt)* } [$($result:expr),+ $(,)?]) => {
        #[test]
        #[ignore = "needs a GPU, or `scripts/test-all cuda`"]
        #[allow(clippy::all, unused_parens, reason = "odd expressions are the point")]
        fn $name() {
            const NAMES: &[&str] = &[$(stringify!($result)),+];
            #[kernel]
            fn $name<$T: $bound>(i: Point<2>, inputs: View<Values>, out: ViewMut<[u64; NAMES.len()], 2>) {
                let [$a, $b] = [inputs[[i.coords()[0]]], inputs[[i.coords()[1]]]];
                $($setup)*
                out[i] = [$($result),+];
            }
            $(compare(NAMES, |inputs, out| $name::<$type>(inputs, out.write()));)+
        }
    }
}

include!(concat!(env!("OUT_DIR"), "/expressions.rs"));

alike! { integer_methods<T: Integer = u8, u16, u32, u64, usize, i8, i16, i32, i64, isize>: |a, b| {
    let (x, y) = (a.u64 as T, b.u64 as T);
    let divisor = if y == 0 || (y == !T::ZERO && x == T::MIN) { T::ONE } else { y };
    let mut walk = 0_u64;
    for item in (x..=y).step_by((1 << (T::BITS - 3)) + b.u8 as usize).rev() {
        walk = walk * 31 + item as u64;
    }
} [
    (x + y) as u64, (x - y) as u64, (x * y) as u64, (x / divisor) as u64, (x % divisor) as u64,
    (x / 7) as u64, (x % 7) as u64, (x << y) as u64, (x >> y) as u64, (x & y | !x ^ y) as u64,
    x.wrapping_add(y) as u64, x.wrapping_sub(y) as u64, x.wrapping_mul(y) as u64,
    x.wrapping_neg() as u64, x.saturating_add(y) as u64, x.saturating_sub(y) as u64,
    x.saturating_mul(y) as u64, x.abs() as u64, x.signum() as u64, x.min(y) as u64, x.max(y) as u64,
    x.clamp(y.min(divisor), y.max(divisor)) as u64, x.div_euclid(divisor) as u64,
    x.rem_euclid(divisor) as u64, x.div_ceil(divisor) as u64, x.is_multiple_of(divisor) as u64,
    x.is_multiple_of(T::ZERO) as u64, x.pow(b.u32) as u64, x.max(T::ONE).ilog2() as u64,
    x.is_power_of_two() as u64, x.next_power_of_two() as u64, x.count_ones() as u64,
    x.count_zeros() as u64, x.leading_zeros() as u64, x.trailing_zeros() as u64,
    x.rotate_left(b.u32) as u64, x.rotate_right(b.u32) as u64, x.swap_bytes() as u64,
    x.reverse_bits() as u64, (a.f32 as T) as u64, (a.f64 as T) as u64, real_bits(x as f32),
    real_bits(x as f64), (x..y).contains(&divisor) as u64, walk,
] }

alike! { real_methods<T: Real = f32, f64>: |a, b| {
    let (x, y) = (a.f64 as T, b.f64 as T);
    let sign = if y.is_nan() { 1.0 } else { y };
} [
    real_bits(x + y), real_bits(x - y), real_bits(x * y), real_bits(x / y), real_bits(x % y),
    real_bits(-x), real_bits(x.abs()), real_bits(x.signum()), real_bits(x.min(y)), real_bits(x.max(y)),
    real_bits(x.clamp(-sign.abs(), sign.abs())), real_bits(x.div_euclid(y)), real_bits(x.rem_euclid(y)),
    real_bits(x.floor()), real_bits(x.ceil()), real_bits(x.round()), real_bits(x.round_ties_even()),
    real_bits(x.trunc()), real_bits(x.fract()), real_bits(x.recip()), real_bits(x.copysign(sign)),
    real_bits(x.mul_add(y, x)), real_bits(x.sqrt()), real_bits(x.powi(b.i32)),
    real_bits(x.to_degrees()), real_bits(x.to_radians()), x.is_finite() as u64,
    x.is_infinite() as u64, sign.is_sign_negative() as u64, sign.is_sign_positive() as u64,
    (x < y) as u64, (x <= y) as u64, (x == y) as u64, (x != y) as u64,
] }

// A function of one argument would see each boundary value many times over, so most pairs give a
// random argument instead: one near 1, or one of any size.
alike! { transcendentals<T: Real = f32, f64>: |a, b| {
    let (boundary, y) = (a.f64 as T, b.f64 as T);
    let x = match b.u32 % 3 {
        0 => boundary,
        1 => (6.0 * random::<f64>(a.u64, b.u64) - 2.0) as T,
        _ => T::from_bits(random::<u64>(a.u64, b.u64) as T::Bits),
    };
} [
    real_bits(x.cbrt()), real_bits(x.hypot(y)), real_bits(x.powf(y)), real_bits(x.exp()),
    real_bits(x.exp2()), real_bits(x.exp_m1()), real_bits(x.ln()), real_bits(x.ln_1p()),
    real_bits(x.log2()), real_bits(x.log10()), real_bits(x.sin()), real_bits(x.cos()),
    real_bits(x.tan()), real_bits(x.sin_cos().1), real_bits(x.asin()), real_bits(x.acos()),
    real_bits(x.atan()), real_bits(x.atan2(y)), real_bits(x.sinh()), real_bits(x.cosh()),
    real_bits(x.tanh()), real_bits(x.asinh()), real_bits(x.acosh()), real_bits(x.atanh()),
    real_bits(x.erf()), real_bits(x.erfc()), real_bits(boundary.powf(y)),
    real_bits(boundary.atan2(y)), real_bits(boundary.hypot(y)),
] }

alike! { shapes<T: Number = u8>: |a, b| {
    let shape = Shape::new([a.i64..b.i64, b.i32 as i64..a.i32 as i64]);
    let (inner, line) = (shape.inner(b.u64 as usize), Shape::new(a.u64..b.u64));
} [
    shape.len() as u64, shape.is_empty() as u64, inner.start()[0] as u64, inner.extents()[1] as u64,
    shape.contains([a.i16 as i64, b.i8 as i64]) as u64, line.start()[0] as u64, line.len() as u64,
    Shape::new([a.u32 as usize; 3]).len() as u64, Shape::new(()).len() as u64,
] }
