//! The workloads whose peers are in ISPC.

use anyhow::{Result, ensure};
use stf_core::prelude::*;

use crate::measure::{checksum, checksum_row};
use crate::{Run, noise};

const OPTIONS: usize = 1 << 22;
const SIDE: usize = 1024;

/// The cumulative normal distribution.
#[device]
fn cnd<T: Real>(d: T) -> T {
    let k = 1.0 / (1.0 + 0.231_641_9 * d.abs());
    let series =
        0.319_381_53 + k * (-0.356_563_78 + k * (1.781_477_9 + k * (-1.821_256 + k * 1.330_274_5)));
    let tail = 0.398_942_28 * (-0.5 * d * d).exp() * k * series;
    if d > 0.0 { 1.0 - tail } else { tail }
}

#[device]
fn call_price<T: Real>(spot: T, strike: T, years: T) -> T {
    let d1 = ((spot / strike).ln() + 0.065 * years) / (0.3 * years.sqrt());
    spot * cnd(d1) - strike * (-0.02 * years).exp() * cnd(d1 - 0.3 * years.sqrt())
}

#[kernel]
fn price_views(i: Point, spot: View<f32>, strike: View<f32>, years: View<f32>, call: ViewMut<f32>) {
    call[i] = call_price(spot[i], strike[i], years[i]);
}

#[kernel]
fn price_views_mut(
    i: Point,
    spot: ViewMut<f32>,
    strike: ViewMut<f32>,
    years: ViewMut<f32>,
    call: ViewMut<f32>,
) {
    call[i] = call_price(spot[i], strike[i], years[i]);
}

fn price(run: &Run<'_>, reads_views: bool) -> Result<()> {
    let inputs = [(0, 5.0, 0.1), (1, 1.0, 0.4), (2, 0.25, 0.04)].map(|(input, least, step)| {
        Vec::from_iter((0..OPTIONS).map(|at| least + step * f32::from(noise(input * OPTIONS + at))))
    });
    let [spot, strike, years] = inputs.clone().map(|it| run.flow.data(it));
    let call = run.flow.unwritten([OPTIONS]);
    if reads_views {
        run.time_kernel(1, call.shape(), price_views(&spot, &strike, &years, call.write()))?;
    } else {
        run.time_kernel(
            1,
            call.shape(),
            price_views_mut(spot.rw(), strike.rw(), years.rw(), call.write()),
        )?;
    }
    for (at, found) in run.flow.take(call)?.into_iter().enumerate().step_by(61) {
        let [spot, strike, years] = inputs.each_ref().map(|it| f64::from(it[at]));
        let expected = call_price(spot, strike, years);
        ensure!(
            (f64::from(found) - expected).abs() < 1e-4,
            "option {at} costs {expected}, not {found}"
        );
    }
    Ok(())
}

pub fn black_scholes(run: &Run<'_>) -> Result<()> {
    if run.peer == "stf" { price(run, true) } else { run.unknown() }
}

pub fn views(run: &Run<'_>) -> Result<()> {
    match run.peer {
        "stf" => price(run, true),
        "view-mut" => price(run, false),
        _ => run.unknown(),
    }
}

#[device]
fn turns_to_escape(re: f32, im: f32) -> u32 {
    let (mut x, mut y, mut turns) = (re, im, 0);
    while turns < 256 && x * x + y * y <= 4.0 {
        (x, y) = (re + (x * x - y * y), im + 2.0 * x * y);
        turns += 1;
    }
    turns
}

#[kernel]
fn escape_times(i: Point<2>, image: ViewMut<u32, 2>) {
    let ([row, column], [rows, columns]) = (i.coords(), image.extents());
    let re = -2.0 + column as f32 * (3.0 / columns as f32);
    image[i] = turns_to_escape(re, -1.0 + row as f32 * (2.0 / rows as f32));
}

#[device]
#[derive(Clone, Copy)]
struct Seed(f32, f32);

#[device]
impl Seed {
    fn turns_to_escape(self) -> u32 {
        turns_to_escape(self.0, self.1)
    }
}

/// Lockstep does not follow a method, so the points meet as coroutines.
#[kernel]
fn escape_times_by_method(i: Point<2>, image: ViewMut<u32, 2>) {
    let ([row, column], [rows, columns]) = (i.coords(), image.extents());
    let re = -2.0 + column as f32 * (3.0 / columns as f32);
    image[i] = Seed(re, -1.0 + row as f32 * (2.0 / rows as f32)).turns_to_escape();
}

pub fn mandelbrot(run: &Run<'_>) -> Result<()> {
    let image = run.flow.unwritten([SIDE; 2]);
    match (run.workload, run.peer) {
        ("mandelbrot-method", "stf") => {
            run.time_kernel(1, image.shape(), escape_times_by_method(image.write()))?;
        }
        (_, "stf" | "function") => {
            run.time_kernel(1, image.shape(), escape_times(image.write()))?
        }
        _ => return run.unknown(),
    }
    let turns = run.flow.take(image)?;
    ensure!(turns.iter().sum::<u32>() == 72_783_836, "the image is wrong");
    checksum_row(run.workload, checksum(turns.into_iter().map(u64::from)));
    Ok(())
}
