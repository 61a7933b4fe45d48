//! Checks on special arguments and on a small sample.

use fastrand::Rng;
use stf_core::prelude::*;
use stf_core::{Result, erf, erfc};

use crate::common::{eagerly, settings};
use crate::errors::{Worst, have_same_bits, narrow, ulps, widen};
use crate::functions::functions;
use crate::inputs;

const SAMPLES: usize = 10_000;

/// `slack` is for the reference's own error, in ULPs.
fn check_errors<T: Real>(flow: &Flow, slack: f64) -> Result<()> {
    let (x, y) = inputs::special_pairs::<T>();
    let (more_x, more_y) = inputs::random(&mut Rng::with_seed(1), SAMPLES);
    let (x, y) = ([x, more_x].concat(), [y, more_y].concat());
    for function in functions::<T>() {
        let mut worst = Worst::default();
        for ((found, &x), &y) in function.in_kernel(flow, &x, &y)?.into_iter().zip(&x).zip(&y) {
            worst.note(ulps(found, (function.reference)(widen(x), widen(y))), x, y);
            let on_host = (function.on_host)(x, y);
            let name = function.name;
            assert!(have_same_bits(found, on_host), "{name}({x:?}, {y:?}): {found:?}, {on_host:?}");
        }
        assert!(worst.ulps <= function.bound + slack, "{}: {worst}", function.name);
    }
    Ok(())
}

#[test]
fn f32_is_within_its_bounds_with_the_same_bits_as_on_the_host() {
    eagerly(settings(1, 1), |flow| check_errors::<f32>(flow, 0.0));
}

#[test]
fn f64_is_close_to_the_reference_with_the_same_bits_as_on_the_host() {
    eagerly(settings(1, 1), |flow| check_errors::<f64>(flow, 2.0));
}

/// A bound of an ULP or two would allow these to be off, which programs do not expect.
fn check_exact_results<T: Real>() {
    let all = functions::<T>();
    let check = |name: &str, x: f64, y: f64, exact: f64| {
        let function = all.iter().find(|function| function.name == name).unwrap();
        let found = (function.on_host)(narrow(x), narrow(y));
        assert!(have_same_bits(found, narrow(exact)), "{name}({x}, {y}) is {found}, not {exact}");
    };
    // The limits, and the values at 0 and 1, are whole numbers or rounded multiples of π/4.
    let edges = [0.0, -0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    for function in &all {
        for (x, y) in edges.into_iter().flat_map(|x| edges.map(|y| (x, y))) {
            check(function.name, x, y, (function.reference)(x, y));
        }
        for x in [1.0, -1.0].into_iter().filter(|&x| (function.reference)(x, x).fract() == 0.0) {
            check(function.name, x, x, (function.reference)(x, x));
        }
    }
    let (mut power, mut exponent) = (T::ONE, 0.0);
    while power > T::ZERO {
        (power, exponent) = (power * narrow(0.5), exponent - 1.0);
    }
    power = T::min_positive_value() * T::EPSILON;
    while power.is_finite() {
        exponent += 1.0;
        check("exp2", exponent, 0.0, widen(power));
        check("powf", 2.0, exponent, widen(power));
        check("log2", widen(power), 0.0, exponent);
        power += power;
    }
    let fits = |power: &(f64, i32)| power.0 <= 2.0 / widen(T::EPSILON);
    for base in (2..200).map(f64::from) {
        for (power, exponent) in (1..).map(|it| (base.powi(it), it)).take_while(fits) {
            check("powf", base, exponent.into(), power);
            if base == 10.0 {
                check("log10", power, 0.0, exponent.into());
            }
        }
        check("powf", base * base, 0.5, base);
        check("cbrt", -base.powi(3), 0.0, -base);
        check("hypot", 3.0 * base, 4.0 * base, 5.0 * base);
    }
}

#[test]
fn special_values_and_whole_powers_are_exact() {
    check_exact_results::<f32>();
    check_exact_results::<f64>();
}

#[test]
fn other_spellings_give_the_same_bits() {
    #[kernel]
    fn spellings(i: Point, x: View<f64>, out: ViewMut<[[f64; 2]; 6]>) {
        let (x, two) = (x[i], 2.0);
        out[i] = [
            [x.sin_cos().0, x.sin()],
            [x.sin_cos().1, x.cos()],
            [f64::exp(x), x.exp()],
            [two.ln(), 2_f64.ln()],
            [erf(x), x.erf()],
            [erfc(x), x.erfc()],
        ];
    }
    eagerly(settings(1, 1), |flow| {
        let x = flow.data(inputs::special());
        let out = flow.unwritten(x.shape().extents());
        flow.parallel_for(x.shape(), spellings(&x, out.write()))?;
        for pairs in flow.take(out)? {
            assert!(pairs.iter().all(|&[a, b]| have_same_bits(a, b)), "{pairs:?}");
        }
        Ok(())
    });
}
