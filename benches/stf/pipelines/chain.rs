//! Eight point-wise kernels and a sum.

use stf_core::prelude::*;
use stf_kernels::reduce;

#[kernel]
fn affine(i: Point, factor: f64, offset: f64, x: View<f64>, out: ViewMut<f64>) {
    out[i] = factor * x[i] + offset;
}

#[kernel]
fn plus(i: Point, x: View<f64>, y: View<f64>, out: ViewMut<f64>) {
    out[i] = x[i] + y[i];
}

#[kernel]
fn times(i: Point, x: View<f64>, y: View<f64>, out: ViewMut<f64>) {
    out[i] = x[i] * y[i];
}

#[kernel]
fn magnitude(i: Point, x: View<f64>, out: ViewMut<f64>) {
    out[i] = x[i].abs();
}

/// What the eight kernels make of one element of each input.
#[device]
pub fn of_pair(x: f64, y: f64) -> f64 {
    let distance = (0.25 * ((0.5 * x + -3.0) + y) + -40.0).abs();
    (2.0 * (distance * x) + 1.0 + y).abs()
}

pub fn intermediates(flow: &Flow, len: usize) -> [Data<f64>; 8] {
    [(); 8].map(|()| flow.unwritten(len))
}

pub fn submit(
    flow: &Flow,
    [x, y]: &[Data<f64>; 2],
    between: &[Data<f64>; 8],
    total: &Data<f64, 0>,
) -> stf_core::Result<()> {
    let (all, [a, b, c, d, e, f, g, h]) = (x.shape(), between);
    flow.parallel_for(all, affine(0.5, -3.0, x, a.write()))?;
    flow.parallel_for(all, plus(a, y, b.write()))?;
    flow.parallel_for(all, affine(0.25, -40.0, b, c.write()))?;
    flow.parallel_for(all, magnitude(c, d.write()))?;
    flow.parallel_for(all, times(d, x, e.write()))?;
    flow.parallel_for(all, affine(2.0, 1.0, e, f.write()))?;
    flow.parallel_for(all, plus(f, y, g.write()))?;
    flow.parallel_for(all, magnitude(g, h.write()))?;
    flow.parallel_for(all, reduce::<op::Add, _, _>(h, total.write())).map(drop)
}
