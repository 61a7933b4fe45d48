//! D2Q9 BGK lattice Boltzmann: periodic, with bounce-back obstacles and a body force.
use stf_core::prelude::*;

use super::noise;
use crate::common::everywhere;

const EX: [i64; 9] = [0, 1, 0, -1, 0, 1, -1, -1, 1];
const EY: [i64; 9] = [0, 0, 1, 0, -1, 1, 1, -1, -1];
const OPP: [usize; 9] = [0, 3, 4, 1, 2, 7, 8, 5, 6];
const W: [f32; 9] =
    [4. / 9., 1. / 9., 1. / 9., 1. / 9., 1. / 9., 1. / 36., 1. / 36., 1. / 36., 1. / 36.];

// Shared by both: the host can call device code.
#[device]
#[inline(always)]
fn collide(f: [f32; 9], solid: bool, omega: f32) -> [f32; 9] {
    let rho: f32 = f.iter().sum();
    let ux = (f[1] + f[5] + f[8] - f[3] - f[6] - f[7]) / rho + 1e-5;
    let uy = (f[2] + f[5] + f[6] - f[4] - f[7] - f[8]) / rho;
    let mut out = [0.0; 9];
    for q in 0..9 {
        let eu = EX[q] as f32 * ux + EY[q] as f32 * uy;
        let eq = W[q] * rho * (1.0 + 3.0 * eu + 4.5 * eu * eu - 1.5 * (ux * ux + uy * uy));
        out[q] = if solid { f[OPP[q]] } else { f[q] + omega * (eq - f[q]) };
    }
    out
}

// Structure of arrays, [9, ny, nx].
#[kernel]
fn step_soa(
    i: Point<2>,
    omega: f32,
    solid: View<bool, 2>,
    old: View<f32, 3>,
    new: ColumnsMut<f32, 3>,
) {
    let [y, x] = i.coords();
    let [ny, nx] = solid.extents();
    let mut f = [0.0; 9];
    for q in 0..9 {
        f[q] =
            old[[q as i64, (y - EY[q]).rem_euclid(ny as i64), (x - EX[q]).rem_euclid(nx as i64)]];
    }
    let out = collide(f, solid[i], omega);
    for q in 0..9 {
        new.column(i)[q] = out[q];
    }
}

/// `collide` as rustc builds it.
fn plain_collide(f: [f32; 9], solid: bool, omega: f32) -> [f32; 9] {
    let rho: f32 = f.iter().sum();
    let ux = (f[1] + f[5] + f[8] - f[3] - f[6] - f[7]) / rho + 1e-5;
    let uy = (f[2] + f[5] + f[6] - f[4] - f[7] - f[8]) / rho;
    std::array::from_fn(|q| {
        let eu = EX[q] as f32 * ux + EY[q] as f32 * uy;
        let eq = W[q] * rho * (1.0 + 3.0 * eu + 4.5 * eu * eu - 1.5 * (ux * ux + uy * uy));
        if solid { f[OPP[q]] } else { f[q] + omega * (eq - f[q]) }
    })
}

#[test]
fn a_step_is_that_of_plain_rust() {
    everywhere(|flow| {
        let (ny, nx) = (7, 19);
        let cells = ny * nx;
        let old = Vec::from_iter(noise(9 * cells, 1).into_iter().map(|it| 0.2 + 0.1 * it));
        let solid = Vec::from_iter((0..cells).map(|cell| cell % 11 == 0));
        let wrapped =
            |at: usize, by: i64, len: usize| (at as i64 - by).rem_euclid(len as i64) as usize;
        let pulled = |cell: usize, q: usize| {
            old[q * cells + wrapped(cell / nx, EY[q], ny) * nx + wrapped(cell % nx, EX[q], nx)]
        };
        let collided =
            |cell| plain_collide(std::array::from_fn(|q| pulled(cell, q)), solid[cell], 1.2);
        let expected = Vec::from_iter((0..9 * cells).map(|at| collided(at % cells)[at / cells]));

        let (solid, old) = (flow.array([ny, nx], solid)?, flow.array([9, ny, nx], old)?);
        let new = flow.unwritten([9, ny, nx]);
        flow.parallel_for(solid.shape(), step_soa(1.2, &solid, &old, new.write()))?;
        assert_eq!(flow.take(new)?, expected);
        Ok(())
    });
}
