//! One step of the lattice Boltzmann method, with nine velocities in two dimensions (D2Q9, BGK).

use stf_core::prelude::*;

/// The velocities, the number of the one that is opposite each, and their weights.
pub const EX: [i64; 9] = [0, 1, 0, -1, 0, 1, -1, -1, 1];
pub const EY: [i64; 9] = [0, 0, 1, 0, -1, 1, 1, -1, -1];
const OPPOSITE: [usize; 9] = [0, 3, 4, 1, 2, 7, 8, 5, 6];
pub const WEIGHTS: [f32; 9] = {
    let (rest, side, corner) = (4.0 / 9.0, 1.0 / 9.0, 1.0 / 36.0);
    [rest, side, side, side, side, corner, corner, corner, corner]
};

/// Relaxes a cell's populations at the rate `omega`, towards a flow that is faster by `push`. A solid
/// cell sends them back instead.
#[device]
pub fn collide(f: [f32; 9], is_solid: bool, omega: f32, push: f32) -> [f32; 9] {
    let density = f[0] + f[1] + f[2] + f[3] + f[4] + f[5] + f[6] + f[7] + f[8];
    let ux = (f[1] + f[5] + f[8] - f[3] - f[6] - f[7]) / density + push;
    let uy = (f[2] + f[5] + f[6] - f[4] - f[7] - f[8]) / density;
    let mut next = [0.0; 9];
    for q in 0..9 {
        let along = EX[q] as f32 * ux + EY[q] as f32 * uy;
        let series = 1.0 + 3.0 * along + 4.5 * along * along - 1.5 * (ux * ux + uy * uy);
        let relaxed = f[q] + omega * (WEIGHTS[q] * density * series - f[q]);
        next[q] = if is_solid { f[OPPOSITE[q]] } else { relaxed };
    }
    next
}

/// `old` and `new` have a plane for each velocity.
#[kernel]
pub fn stream_and_collide(
    i: Point<2>,
    [omega, push]: [f32; 2],
    solid: View<u8, 2>,
    old: View<f32, 3>,
    new: ColumnsMut<f32, 3>,
) {
    let mut f = [0.0; 9];
    for q in 0..9 {
        f[q] = old.column(i.offset([-EY[q], -EX[q]]))[q];
    }
    let next = collide(f, solid[i] != 0, omega, push);
    for q in 0..9 {
        new.column(i)[q] = next[q];
    }
}
