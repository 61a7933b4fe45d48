//! Reductions of data that fits the cache.

use anyhow::{Result, ensure};
use stf_core::prelude::*;

use crate::{Run, noise};

const SIDE: usize = 600;

#[kernel]
fn sum_floats(i: Point<2>, x: View<f32, 2>, sum: Reduce<op::Add, f32>) {
    sum.combine(x[i]);
}

#[kernel]
fn sum_integers(i: Point<2>, x: View<u32, 2>, sum: Reduce<op::Add, u32>) {
    sum.combine(x[i]);
}

pub fn float_sum(run: &Run<'_>) -> Result<()> {
    let (flow, values) = (&run.flow, (0..SIDE * SIDE).map(noise));
    let expected: f64 = values.clone().map(f64::from).sum();
    let found: f64 = match run.peer {
        "stf" => {
            let (x, sum) = (flow.array([SIDE; 2], values.map(f32::from).collect())?, flow.scalar());
            run.time_kernel(200, x.shape(), sum_floats(&x, sum.write()))?;
            flow.wait(&sum)?.into()
        }
        "u32" => {
            let (x, sum) = (flow.array([SIDE; 2], values.map(u32::from).collect())?, flow.scalar());
            run.time_kernel(200, x.shape(), sum_integers(&x, sum.write()))?;
            flow.wait(&sum)?.into()
        }
        _ => return run.unknown(),
    };
    ensure!((found / expected - 1.0).abs() < 1e-6, "the sum is {expected}, not {found}");
    Ok(())
}

#[kernel]
fn softmax_rows(i: Point, x: View<f32, 2>, y: RowsMut<f32, 2>) {
    let (x, y) = (x.row(i), y.row(i));
    let largest = x.reduce::<op::Max>();
    for column in 0..x.len() {
        y[column] = (x[column] - largest).exp();
    }
    let sum = y.reduce::<op::Add>();
    for column in 0..y.len() {
        y[column] /= sum;
    }
}

#[kernel]
fn exponentials(i: Point<2>, x: View<f32, 2>, y: ViewMut<f32, 2>) {
    y[i] = x[i].exp();
}

/// The peer computes only the exponentials, which is the least that a softmax takes.
pub fn softmax(run: &Run<'_>) -> Result<()> {
    let value = |at| f32::from(noise(at)) / 64.0;
    let x = run.flow.array([SIDE; 2], (0..SIDE * SIDE).map(value).collect())?;
    let y = run.flow.unwritten([SIDE; 2]);
    match run.peer {
        "stf" => run.time_kernel(20, Shape::new(SIDE), softmax_rows(&x, y.write()))?,
        "exp-alone" => run.time_kernel(20, y.shape(), exponentials(&x, y.write()))?,
        _ => return run.unknown(),
    }
    for (row, found) in run.flow.take(y)?.chunks(SIDE).enumerate() {
        let exact = (0..SIDE).map(|column| f64::from(value(row * SIDE + column)).exp());
        let sum = if run.peer == "stf" { exact.clone().sum() } else { 1.0 };
        let is_close =
            |(exact, &found): (f64, &f32)| (f64::from(found) * sum / exact - 1.0).abs() < 1e-5;
        ensure!(exact.zip(found).all(is_close), "row {row} is wrong");
    }
    Ok(())
}
