//! Kernels with loops whose lengths are known only when they run. Their peers are in ISPC.

use anyhow::{Result, ensure};
use stf_core::prelude::*;

use crate::measure::{checksum, checksum_row};
use crate::{Run, noise};

const SIDE: usize = 1024;
const TAPS: usize = 7;
const BODIES: usize = 4096;

#[device]
fn weighted_sum(image: View<f32, 2>, corner: Point<2>, weights: View<f32, 2>) -> f32 {
    let ([rows, columns], mut sum) = (weights.extents(), 0.0);
    for row in 0..rows {
        for column in 0..columns {
            sum += weights[[row, column]] * image[corner.offset([row, column])];
        }
    }
    sum
}

#[kernel]
fn convolve(i: Point<2>, image: View<f32, 2>, weights: View<f32, 2>, out: ViewMut<f32, 2>) {
    out[i] = weighted_sum(image, i, weights);
}

pub fn convolution(run: &Run<'_>) -> Result<()> {
    let noisy = |side: usize| {
        run.flow.array([side; 2], (0..side * side).map(|at| noise(at).into()).collect())
    };
    let (image, weights, out) =
        (noisy(SIDE + TAPS - 1)?, noisy(TAPS)?, run.flow.unwritten([SIDE; 2]));
    run.time_kernel(2, out.shape(), convolve(&image, &weights, out.write()))?;
    // All numbers are integers below 2^24, so the sums are exact.
    let sums = run.flow.take(out)?;
    for (at, &found) in sums.iter().enumerate().step_by(61) {
        let pixel = |tap: usize| {
            noise((at / SIDE + tap / TAPS) * (SIDE + TAPS - 1) + at % SIDE + tap % TAPS)
        };
        let expected: f32 =
            (0..TAPS * TAPS).map(|tap| f32::from(noise(tap)) * f32::from(pixel(tap))).sum();
        ensure!(found == expected, "pixel {at} is {found}, not {expected}");
    }
    checksum_row(run.workload, checksum(sums.into_iter().map(|sum| sum as u64)));
    Ok(())
}

#[kernel]
fn attract(i: Point, place: [View<f32>; 3], mass: View<f32>, pull: [ViewMut<f32>; 3]) {
    let ([x, y, z], mut sum) = (place, [0.0; 3]);
    for other in 0..mass.len() {
        let (dx, dy, dz) = (x[other] - x[i], y[other] - y[i], z[other] - z[i]);
        let square = dx * dx + dy * dy + dz * dz + 1.0;
        let strength = mass[other] / (square * square.sqrt());
        sum = [sum[0] + strength * dx, sum[1] + strength * dy, sum[2] + strength * dz];
    }
    [pull[0][i], pull[1][i], pull[2][i]] = sum;
}

pub fn n_body(run: &Run<'_>) -> Result<()> {
    let field = |field: usize, body: usize| f32::from(noise(field * BODIES + body));
    let [x, y, z, mass] =
        [0, 1, 2, 3].map(|at| run.flow.data((0..BODIES).map(|body| field(at, body)).collect()));
    let pull = [(); 3].map(|()| run.flow.unwritten([BODIES]));
    run.time_kernel(
        1,
        mass.shape(),
        attract([&x, &y, &z], &mass, pull.each_ref().map(Data::write)),
    )?;
    for (body, found) in run.flow.wait(&pull[0])?.into_iter().enumerate().step_by(61) {
        let term = |other: usize| {
            let [dx, dy, dz] =
                [0, 1, 2].map(|axis| f64::from(field(axis, other) - field(axis, body)));
            f64::from(field(3, other)) * dx / (dx * dx + dy * dy + dz * dz + 1.0).powf(1.5)
        };
        let expected: f64 = (0..BODIES).map(term).sum();
        ensure!(
            (f64::from(found) - expected).abs() < 1e-2,
            "body {body} is pulled by {expected}, not {found}"
        );
    }
    Ok(())
}
