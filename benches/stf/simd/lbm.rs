//! The step of the example `lbm`, beside one that is written out for nine arrays and their borders.

use std::array;

use anyhow::{Result, ensure};
use stf_core::prelude::*;

use crate::Run;
use crate::lattice::{EX, EY, WEIGHTS, collide, stream_and_collide};

const SIDE: usize = 500;
const CELLS: usize = SIDE * SIDE;
const OMEGA: f32 = 1.7;
const PUSH: f32 = 1e-5;

/// Each takes two steps.
const CALLS: usize = 5;

type Planes = [Data<f32, 2>; 9];

#[kernel]
fn step_views(i: Point<2>, solid: View<u8, 2>, old: [View<f32, 2>; 9], new: [ViewMut<f32, 2>; 9]) {
    let mut f = [0.0; 9];
    for q in 0..9 {
        f[q] = old[q][i.offset([-EY[q], -EX[q]])];
    }
    let next = collide(f, solid[i] != 0, OMEGA, PUSH);
    for q in 0..9 {
        new[q][i] = next[q];
    }
}

#[kernel]
fn step_inside(i: Point<2>, solid: View<u8, 2>, old: [View<f32, 2>; 9], new: [ViewMut<f32, 2>; 9]) {
    let ([a, b, c, d, e, f, g, h, k], [m, n, o, p, q, r, s, t, u]) = (old, new);
    let arriving = [
        a[i],
        b[i.offset([0, -1])],
        c[i.offset([-1, 0])],
        d[i.offset([0, 1])],
        e[i.offset([1, 0])],
        f[i.offset([-1, -1])],
        g[i.offset([-1, 1])],
        h[i.offset([1, 1])],
        k[i.offset([1, -1])],
    ];
    [m[i], n[i], o[i], p[i], q[i], r[i], s[i], t[i], u[i]] =
        collide(arriving, solid[i] != 0, OMEGA, PUSH);
}

#[kernel]
fn step_edge(i: Point<2>, solid: View<u8, 2>, old: [View<f32, 2>; 9], new: [ViewMut<f32, 2>; 9]) {
    let ([y, x], side, mut f) = (i.coords(), solid.extents()[0] as i64, [0.0; 9]);
    for q in 0..9 {
        f[q] = old[q][[(y - EY[q]).rem_euclid(side), (x - EX[q]).rem_euclid(side)]];
    }
    let next = collide(f, solid[i] != 0, OMEGA, PUSH);
    for q in 0..9 {
        new[q][i] = next[q];
    }
}

fn step_by_hand(
    flow: &Flow,
    solid: &Data<u8, 2>,
    old: &Planes,
    new: &Planes,
) -> stf_core::Result<()> {
    let (new, last) = (|| new.each_ref().map(Data::rw), SIDE - 1);
    flow.parallel_for(solid.shape().inner(1), step_inside(solid, old, new()))?;
    let edges = [[0..1, 0..SIDE], [last..SIDE, 0..SIDE], [1..last, 0..1], [1..last, last..SIDE]];
    edges
        .into_iter()
        .try_for_each(|edge| flow.parallel_for(edge, step_edge(solid, old, new())).map(drop))
}

/// The planes after that many steps from rest, in plain Rust.
fn expected(solid: &[u8], steps: usize) -> Vec<f32> {
    let mut cells = vec![WEIGHTS; CELLS];
    for _ in 0..steps {
        let from = |at: usize, by: i64| (at + SIDE).wrapping_add_signed(-by as isize) % SIDE;
        let pull = |cell: usize, q: usize| {
            cells[from(cell / SIDE, EY[q]) * SIDE + from(cell % SIDE, EX[q])][q]
        };
        let step = |cell| collide(array::from_fn(|q| pull(cell, q)), solid[cell] != 0, OMEGA, PUSH);
        cells = (0..CELLS).map(step).collect();
    }
    (0..9 * CELLS).map(|at| cells[at % CELLS][at / CELLS]).collect()
}

pub fn run(run: &Run<'_>) -> Result<()> {
    let flow = &run.flow;
    let is_solid = |cell: usize| {
        (cell / SIDE).abs_diff(SIDE / 2).pow(2) + (cell % SIDE).abs_diff(SIDE / 4).pow(2) < 2500
    };
    let obstacle = Vec::from_iter((0..CELLS).map(|cell| u8::from(is_solid(cell))));
    let (solid, mut steps) = (flow.array([SIDE; 2], obstacle.clone())?, 0);
    let mut time = |step: &dyn Fn(usize, usize) -> stf_core::Result<()>| {
        run.time(CALLS, || {
            steps += 2;
            step(0, 1).and_then(|()| step(1, 0))
        })
    };
    let found = if (run.workload, run.peer) == ("lbm", "stf") {
        let at_rest =
            || flow.array([9, SIDE, SIDE], (0..9 * CELLS).map(|at| WEIGHTS[at / CELLS]).collect());
        let grids = [at_rest()?, at_rest()?];
        let work = |old: usize, new: usize| {
            stream_and_collide([OMEGA, PUSH], &solid, grids[old].periodic(), grids[new].rw())
        };
        run.explain(solid.shape(), &work(0, 1));
        time(&|old, new| flow.parallel_for(solid.shape(), work(old, new)).map(drop))?;
        flow.wait(&grids[0])?
    } else {
        let at_rest =
            || WEIGHTS.map(|weight| flow.array([SIDE; 2], vec![weight; CELLS]).expect("it fits"));
        let grids = [at_rest(), at_rest()];
        let work = |old: usize, new: usize| {
            step_views(
                &solid,
                grids[old].each_ref().map(Data::periodic),
                grids[new].each_ref().map(Data::rw),
            )
        };
        match run.peer {
            "stf" => {
                run.explain(solid.shape(), &work(0, 1));
                time(&|old, new| flow.parallel_for(solid.shape(), work(old, new)).map(drop))?;
            }
            "written-out" => {
                time(&|old, new| step_by_hand(flow, &solid, &grids[old], &grids[new]))?
            }
            _ => return run.unknown(),
        }
        grids[0]
            .iter()
            .map(|plane| flow.wait(plane))
            .collect::<stf_core::Result<Vec<_>>>()?
            .concat()
    };
    ensure!(found == expected(&obstacle, steps), "the populations are wrong");
    Ok(())
}
