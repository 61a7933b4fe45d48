//! Harris's measure of how much each pixel looks like a corner, as nine small kernels.

use stf_core::prelude::*;

pub type Image = Data<f32, 2>;

/// How much an edge counts against a corner.
const EDGE_WEIGHT: f32 = 0.04;

/// Sobel's operator, along a row.
#[kernel]
fn slope_across(i: Point<2>, x: View<f32, 2>, out: ViewMut<f32, 2>) {
    let above = x[i.offset([-1, 1])] - x[i.offset([-1, -1])];
    let beside = x[i.offset([0, 1])] - x[i.offset([0, -1])];
    let below = x[i.offset([1, 1])] - x[i.offset([1, -1])];
    out[i] = 0.125 * (above + 2.0 * beside + below);
}

#[kernel]
fn slope_down(i: Point<2>, x: View<f32, 2>, out: ViewMut<f32, 2>) {
    let left = x[i.offset([1, -1])] - x[i.offset([-1, -1])];
    let middle = x[i.offset([1, 0])] - x[i.offset([-1, 0])];
    let right = x[i.offset([1, 1])] - x[i.offset([-1, 1])];
    out[i] = 0.125 * (left + 2.0 * middle + right);
}

#[kernel]
fn product(i: Point<2>, a: View<f32, 2>, b: View<f32, 2>, out: ViewMut<f32, 2>) {
    out[i] = a[i] * b[i];
}

#[kernel]
fn box_sum(i: Point<2>, x: View<f32, 2>, out: ViewMut<f32, 2>) {
    let mut sum = 0.0;
    for down in -1..=1 {
        for across in -1..=1 {
            sum += x[i.offset([down, across])];
        }
    }
    out[i] = sum;
}

#[kernel]
fn response(
    i: Point<2>,
    xx: View<f32, 2>,
    yy: View<f32, 2>,
    xy: View<f32, 2>,
    out: ViewMut<f32, 2>,
) {
    let trace = xx[i] + yy[i];
    out[i] = xx[i] * yy[i] - xy[i] * xy[i] - EDGE_WEIGHT * trace * trace;
}

/// The images between the kernels. Made while a plan is recorded, they are its temporaries.
pub fn intermediates(flow: &Flow, shape: Shape<2>) -> [Image; 8] {
    ["dx", "dy", "xx", "yy", "xy", "sum_xx", "sum_yy", "sum_xy"]
        .map(|name| flow.unwritten(shape).named(name))
}

/// Sets `out`, but for a border of two pixels.
pub fn submit(
    flow: &Flow,
    grey: &Image,
    between: &[Image; 8],
    out: &Image,
) -> stf_core::Result<()> {
    let [dx, dy, xx, yy, xy, sum_xx, sum_yy, sum_xy] = between;
    let (sloped, summed) = (grey.shape().inner(1), grey.shape().inner(2));
    flow.parallel_for(sloped, slope_across(grey, dx.write()))?;
    flow.parallel_for(sloped, slope_down(grey, dy.write()))?;
    for (a, b, products, sums) in [(dx, dx, xx, sum_xx), (dy, dy, yy, sum_yy), (dx, dy, xy, sum_xy)]
    {
        flow.parallel_for(sloped, product(a, b, products.write()))?;
        flow.parallel_for(summed, box_sum(products, sums.write()))?;
    }
    flow.parallel_for(summed, response(sum_xx, sum_yy, sum_xy, out.write())).map(drop)
}
