//! Stencils on an image that fits the cache, in several spellings.

use anyhow::{Result, ensure};
use stf_core::prelude::*;

use crate::{Run, noise};

const SIDE: usize = 600;
const CALLS: usize = 50;

#[kernel]
fn box_loops(i: Point<2>, a: View<f32, 2>, b: ViewMut<f32, 2>) {
    let mut sum = 0.0;
    for dy in -1..=1 {
        for dx in -1..=1 {
            sum += a[i.offset([dy, dx])];
        }
    }
    b[i] = sum;
}

#[device]
fn three_across(a: View<f32, 2>, centre: Coord<2>) -> f32 {
    a[centre.offset([0, -1])] + a[centre] + a[centre.offset([0, 1])]
}

#[kernel]
fn box_helper(i: Point<2>, a: View<f32, 2>, b: ViewMut<f32, 2>) {
    b[i] = three_across(a, i.offset([-1, 0]))
        + three_across(a, i.offset([0, 0]))
        + three_across(a, i.offset([1, 0]));
}

#[kernel]
fn box_written_out(i: Point<2>, a: View<f32, 2>, b: ViewMut<f32, 2>) {
    b[i] = a[i.offset([-1, -1])]
        + a[i.offset([-1, 0])]
        + a[i.offset([-1, 1])]
        + a[i.offset([0, -1])]
        + a[i]
        + a[i.offset([0, 1])]
        + a[i.offset([1, -1])]
        + a[i.offset([1, 0])]
        + a[i.offset([1, 1])];
}

#[kernel]
fn four_neighbours(i: Point<2>, a: View<f32, 2>, b: ViewMut<f32, 2>) {
    b[i] = a[i.offset([-1, 0])] + a[i.offset([1, 0])] + a[i.offset([0, -1])] + a[i.offset([0, 1])];
}

#[kernel]
fn four_neighbours_shared(i: Point<2>, a: View<f32, 2>, b: Shared<f32, 2>) {
    b[i] = a[i.offset([-1, 0])] + a[i.offset([1, 0])] + a[i.offset([0, -1])] + a[i.offset([0, 1])];
}

fn images(flow: &Flow) -> Result<[Data<f32, 2>; 2]> {
    let pixels = (0..SIDE * SIDE).map(|at| noise(at).into()).collect();
    Ok([flow.array([SIDE; 2], pixels)?, flow.array([SIDE; 2], vec![0.0; SIDE * SIDE])?])
}

/// The pixels are small integers, so their sums are exact. `inside` brings a coordinate into the image.
fn verify(
    found: &[f32],
    shape: Shape<2>,
    offsets: &[[i64; 2]],
    inside: fn(i64) -> i64,
) -> Result<()> {
    let at = |row: i64, column: i64| inside(row) as usize * SIDE + inside(column) as usize;
    for [row, column] in shape {
        let sum: f32 =
            offsets.iter().map(|[dy, dx]| f32::from(noise(at(row + dy, column + dx)))).sum();
        ensure!(found[at(row, column)] == sum, "the pixel at [{row}, {column}] is wrong");
    }
    Ok(())
}

pub fn box_filter(run: &Run<'_>) -> Result<()> {
    let [a, b] = images(&run.flow)?;
    let inner = a.shape().inner(1);
    match (run.workload, run.peer) {
        ("stencil-loops", "stf") => run.time_kernel(CALLS, inner, box_loops(&a, b.rw()))?,
        (_, "stf") => run.time_kernel(CALLS, inner, box_helper(&a, b.rw()))?,
        (_, "written-out") => run.time_kernel(CALLS, inner, box_written_out(&a, b.rw()))?,
        _ => return run.unknown(),
    }
    verify(&run.flow.take(b)?, inner, &Vec::from_iter(Shape::new([-1..2, -1..2])), |it| it)
}

pub fn star(run: &Run<'_>) -> Result<()> {
    let [a, b] = images(&run.flow)?;
    let (mut shape, mut inside): (_, fn(i64) -> i64) = (a.shape().inner(1), |it| it);
    match (run.workload, run.peer) {
        ("periodic", "stf") => {
            (shape, inside) = (a.shape(), |it: i64| it.rem_euclid(SIDE as i64));
            run.time_kernel(CALLS, shape, four_neighbours(a.periodic(), b.rw()))?;
        }
        ("clamped", "stf") => {
            (shape, inside) = (a.shape(), |it: i64| it.clamp(0, SIDE as i64 - 1));
            run.time_kernel(CALLS, shape, four_neighbours(a.clamped(), b.rw()))?;
        }
        ("halo", "stf") => {
            run.time_kernel(
                CALLS,
                shape,
                four_neighbours(a.halo(1), b.rw()).on(run.flow.all_devices()),
            )?;
        }
        (_, "stf") => run.time_kernel(CALLS, shape, four_neighbours_shared(&a, b.rw()))?,
        (_, "interior") => run.time_kernel(CALLS, shape, four_neighbours(&a, b.rw()))?,
        _ => return run.unknown(),
    }
    verify(&run.flow.take(b)?, shape, &[[-1, 0], [1, 0], [0, -1], [0, 1]], inside)
}
