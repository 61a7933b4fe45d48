//! The long runs behind the table in `docs/maths.md`. They print its figures.
//!
//! `STF_TEST_FUNCTIONS=exp,ln` chooses functions, and `STF_TEST_SAMPLES` the size of each sample.

use std::env;
use std::process::Command;

use fastrand::Rng;
use libloading::{Library, Symbol};
use stf_core::Result;
use stf_core::prelude::*;

use crate::common::cpu_settings;
use crate::errors::{Worst, have_same_bits, ulps};
use crate::functions::{Function, Symmetry, functions};
use crate::inputs;

const BATCH: usize = 1 << 14;

/// Measures each chosen function with one of those numbers of `arguments`, and fails at the end if
/// any is beyond its bound.
fn check_each<T: Real>(
    arguments: &[usize],
    measure: impl Fn(&Flow, &Function<T>) -> Result<Worst>,
) -> Result<()> {
    let flow = cpu_settings(1, 1).build()?;
    let chosen = env::var("STF_TEST_FUNCTIONS").ok();
    let is_chosen = |name| chosen.as_ref().is_none_or(|all| all.split(',').any(|it| it == name));
    let mut beyond = Vec::new();
    for function in functions::<T>() {
        if arguments.contains(&function.arguments) && is_chosen(function.name) {
            let worst = measure(&flow, &function)?;
            println!("{} {}: {worst}", std::any::type_name::<T>(), function.name);
            beyond.extend((worst.ulps > function.bound).then_some(function.name));
        }
    }
    assert!(beyond.is_empty(), "beyond their bounds: {beyond:?}");
    Ok(())
}

/// `error` takes the two arguments and the result.
fn sample<T: Real>(
    flow: &Flow,
    function: &Function<T>,
    default_samples: usize,
    error: impl Fn(T, T, T) -> f64,
) -> Result<Worst> {
    let samples = env::var("STF_TEST_SAMPLES").map_or(default_samples, |it| it.parse().unwrap());
    let (mut rng, mut worst) = (Rng::with_seed(2), Worst::default());
    let batches = (0..samples.div_ceil(BATCH)).map(|_| inputs::random::<T>(&mut rng, BATCH));
    for (x, y) in batches.chain([inputs::special_pairs()]) {
        for ((found, &x), &y) in function.in_kernel(flow, &x, &y)?.into_iter().zip(&x).zip(&y) {
            worst.note(error(x, y, found), x, y);
        }
    }
    Ok(worst)
}

#[test]
#[ignore = "takes minutes: `scripts/test-all maths`"]
fn every_f32() -> Result<()> {
    check_each::<f32>(&[1], |flow, function| {
        let mut worst = Worst::default();
        for start in (0..1_u32 << 31).step_by(BATCH) {
            let positive = Vec::from_iter((start..start + BATCH as u32).map(f32::from_bits));
            let negative = Vec::from_iter(positive.iter().map(|x| -x));
            let of_positive = function.in_kernel(flow, &positive, &positive)?;
            let of_negative = function.in_kernel(flow, &negative, &negative)?;
            let mut measure = |x: f32, found: f32| {
                worst.note(ulps(found, (function.reference)(x.into(), 0.0)), x, 0.0);
            };
            for ((x, found), mirrored) in positive.into_iter().zip(of_positive).zip(of_negative) {
                measure(x, found);
                // The reference takes most of the time, and symmetry spares half of its calls.
                match function.symmetry {
                    Symmetry::Odd if have_same_bits(mirrored, -found) => {}
                    Symmetry::Even if have_same_bits(mirrored, found) => {}
                    _ => measure(-x, mirrored),
                }
            }
        }
        Ok(worst)
    })
}

#[test]
#[ignore = "takes minutes: `scripts/test-all maths`"]
fn sampled_pairs_of_f32() -> Result<()> {
    check_each::<f32>(&[2], |flow, function| {
        let error = |x: f32, y: f32, found| ulps(found, (function.reference)(x.into(), y.into()));
        sample(flow, function, 200_000_000, error)
    })
}

#[test]
#[ignore = "takes minutes, and needs GCC's libquadmath: `scripts/test-all maths`"]
fn sampled_f64() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("libquad.so");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/maths/quad.c");
    let mut compile = Command::new("gcc");
    compile.args(["-O2", "-shared", "-fPIC", source, "-lquadmath", "-o"]).arg(&path);
    assert!(compile.status().unwrap().success());
    // SAFETY: it is the library just built, which runs nothing when it is loaded.
    let library = unsafe { Library::new(&path) }.unwrap();
    check_each::<f64>(&[1, 2], |flow, function| {
        // SAFETY: each function in `quad.c` has this type.
        let error: Symbol<extern "C" fn(f64, f64, f64) -> f64> =
            unsafe { library.get(format!("ulps_of_{}", function.name).as_str()) }.unwrap();
        sample(flow, function, 20_000_000, |x, y, found| error(x, y, found))
    })
}
