//! MG: V-cycles of multigrid for Poisson's equation, on a periodic grid.

use stf_core::Result;
use stf_core::prelude::*;

use crate::sequence::Sequence;

const CYCLES: usize = 4;

/// An operator's weights for a cell, and for those that share a face, an edge and a corner with it.
type Weights = [f64; 4];

const LAPLACIAN: Weights = [-8.0 / 3.0, 0.0, 1.0 / 6.0, 1.0 / 12.0];
const SMOOTHER: Weights = [-3.0 / 8.0, 1.0 / 32.0, -1.0 / 64.0, 0.0];
const RESTRICTION: Weights = [1.0 / 2.0, 1.0 / 4.0, 1.0 / 8.0, 1.0 / 16.0];

type Grid = Data<f64, 3>;

#[device]
fn apply(weights: Weights, u: View<f64, 3>, centre: Coord<3>) -> f64 {
    let mut sums = [0.0; 4];
    for z in -1..=1_i64 {
        for y in -1..=1_i64 {
            for x in -1..=1_i64 {
                sums[(z * z + y * y + x * x) as usize] += u[centre.offset([z, y, x])];
            }
        }
    }
    weights[0] * sums[0] + weights[1] * sums[1] + weights[2] * sums[2] + weights[3] * sums[3]
}

#[kernel]
fn subtract_laplacian(i: Point<3>, u: View<f64, 3>, r: ViewMut<f64, 3>) {
    r[i] -= apply(LAPLACIAN, u, i.offset([0; 3]));
}

#[kernel]
fn smooth(i: Point<3>, r: View<f64, 3>, u: ViewMut<f64, 3>) {
    u[i] += apply(SMOOTHER, r, i.offset([0; 3]));
}

/// Cell `i` of a coarse grid lies on cell `2 * i + 1` of the next finer one.
#[kernel]
fn restrict(i: Point<3>, fine: View<f64, 3>, coarse: ViewMut<f64, 3>) {
    coarse[i] = apply(RESTRICTION, fine, i.offset(i.coords()).offset([1; 3]));
}

#[kernel]
fn interpolate(i: Point<3>, coarse: View<f64, 3>, fine: ViewMut<f64, 3>) {
    let ([z, y, x], mut sum) = (i.coords(), 0.0);
    for corner in 0..8 {
        sum += coarse[[(z - corner / 4) >> 1, (y - corner / 2 % 2) >> 1, (x - corner % 2) >> 1]];
    }
    fine[i] += sum / 8.0;
}

#[kernel]
fn assign(i: Point<3>, from: View<f64, 3>, to: ViewMut<f64, 3>) {
    to[i] = from[i];
}

/// A charge of 1 where the ten largest of some random numbers are, and of -1 at the ten smallest.
pub fn charges(flow: &Flow, side: usize) -> Result<Grid> {
    let mut sequence = Sequence::new(314_159_265, 0);
    let mut cells = Vec::from_iter((0..side.pow(3)).map(|cell| (sequence.draw(), cell)));
    let mut charges = vec![0.0; cells.len()];
    for sign in [1.0, -1.0] {
        let (ten, ..) =
            cells.select_nth_unstable_by(10, |a, b| (sign * b.0).total_cmp(&(sign * a.0)));
        ten.iter().for_each(|&(_, cell)| charges[cell] = sign);
    }
    flow.array([side; 3], charges)
}

/// Adds to `u` an estimate of the solution for the residual `r`, which it uses up.
fn cycle(flow: &Flow, r: &Grid, u: &Grid) -> Result<()> {
    let side = r.extents()[0];
    if side > 2 {
        let [coarse_r, coarse_u] = [(); 2].map(|()| flow.unwritten([side / 2; 3]));
        flow.parallel_for(coarse_r.shape(), restrict(r.periodic(), coarse_r.write()))?;
        cycle(flow, &coarse_r, &coarse_u)?;
        flow.parallel_for(u.shape(), interpolate(coarse_u.periodic(), u.write()))?;
        flow.parallel_for(r.shape(), subtract_laplacian(u.periodic(), r.rw()))?;
    }
    flow.parallel_for(u.shape(), smooth(r.periodic(), u.write())).map(drop)
}

/// The root mean square of the residual after the last cycle.
pub fn residual_norm(flow: &Flow, charges: &Grid) -> Result<f64> {
    let (all, squares) = (charges.shape(), flow.scalar());
    let [r, u] = [(); 2].map(|()| flow.unwritten(charges.extents()));
    flow.parallel_for(all, assign(charges, r.write()))?;
    for _ in 0..CYCLES {
        let correction = flow.unwritten(charges.extents());
        cycle(flow, &r, &correction)?;
        flow.parallel_for(all, stf_kernels::axpy(1.0, &correction, u.write()))?;
        flow.parallel_for(all, assign(charges, r.write()))?;
        flow.parallel_for(all, subtract_laplacian(u.periodic(), r.rw()))?;
    }
    flow.parallel_for(all, stf_kernels::dot(&r, &r, squares.write()))?;
    Ok((flow.wait(&squares)? / all.len() as f64).sqrt())
}
