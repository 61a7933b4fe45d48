//! CG: inverse iteration, with a fixed number of conjugate gradient steps for each solve.

use stf_core::Result;
use stf_core::prelude::*;
use stf_kernels::{Algorithms, Csr, dot, fill};

use crate::sequence::Sequence;
use crate::sparse::{self, Coo};

const SOLVES: usize = 15;
const STEPS: usize = 25;

/// The ratio of the last weight to the first, which bounds the condition number.
const DECAY: f64 = 0.1;

/// A weighted sum of the outer products of random vectors that have `entries` entries.
pub fn matrix(flow: &Flow, rows: usize, entries: usize, shift: f64) -> Bundled<Csr<f64>> {
    let (mut sequence, mut sum) = (Sequence::new(314_159_265, 1), Coo::new(rows, rows));
    for row in 0..rows {
        let mut vector: Vec<(usize, f64)> = Vec::new();
        while vector.len() < entries {
            let value = sequence.draw();
            let at = (sequence.draw() * rows.next_power_of_two() as f64) as usize;
            if at < rows && vector.iter().all(|entry| entry.0 != at) {
                vector.push((at, value));
            }
        }
        vector.retain(|entry| entry.0 != row);
        vector.push((row, 0.5));
        let weight = DECAY.powf(row as f64 / rows as f64);
        for &(i, left) in &vector {
            vector.iter().for_each(|&(j, right)| sum.push(i, j, weight * left * right));
        }
        sum.push(row, row, DECAY - shift);
    }
    let sparse::Csr { starts, columns, values } = sparse::Csr::new(sum);
    Csr::bundle(&flow.data(starts), &flow.data(columns), &flow.data(values))
}

#[kernel]
fn start(i: Point, x: View<f64>, z: ViewMut<f64>, r: ViewMut<f64>, p: ViewMut<f64>) {
    (z[i], r[i], p[i]) = (0.0, x[i], x[i]);
}

#[kernel]
fn multiply(i: Point, a: Csr<f64>, p: View<f64>, q: ViewMut<f64>, pq: Reduce<op::Add, f64>) {
    q[i] = a.row_product(i.index(), p);
    pq.combine(p[i] * q[i]);
}

#[kernel]
fn step(
    i: Point,
    rr: f64,
    pq: f64,
    p: View<f64>,
    q: View<f64>,
    z: ViewMut<f64>,
    r: ViewMut<f64>,
    new_rr: Reduce<op::Add, f64>,
) {
    z[i] += rr / pq * p[i];
    r[i] -= rr / pq * q[i];
    new_rr.combine(r[i] * r[i]);
}

#[kernel]
fn turn(i: Point, rr: f64, new_rr: f64, r: View<f64>, p: ViewMut<f64>) {
    p[i] = r[i] + new_rr / rr * p[i];
}

#[kernel]
fn normalise(i: Point, norm: f64, z: View<f64>, x: ViewMut<f64>) {
    x[i] = z[i] / norm;
}

/// The one that is closest to zero.
pub fn eigenvalue(flow: &Flow, a: &Bundled<Csr<f64>>, rows: usize) -> Result<f64> {
    let [x, z, r, p, q] = ["x", "z", "r", "p", "q"].map(|name| flow.unwritten([rows]).named(name));
    let [mut rr, mut new_rr, pq, xz, norm] = [(); 5].map(|()| flow.scalar());
    flow.parallel_for(rows, fill(1.0, x.write()))?;
    for _ in 0..SOLVES {
        flow.parallel_for(rows, start(&x, z.write(), r.write(), p.write()))?;
        flow.parallel_for(rows, dot(&r, &r, rr.write()))?;
        for _ in 0..STEPS {
            flow.parallel_for(rows, multiply(a, &p, q.write(), pq.write()).on(flow.all_devices()))?;
            flow.parallel_for(rows, step(&rr, &pq, &p, &q, z.rw(), r.rw(), new_rr.write()))?;
            flow.parallel_for(rows, turn(&rr, &new_rr, &r, p.rw()))?;
            (rr, new_rr) = (new_rr, rr);
        }
        flow.parallel_for(rows, dot(&x, &z, xz.write()))?;
        Algorithms::new(flow).norm(&z, &norm)?;
        flow.parallel_for(rows, normalise(&norm, &z, x.write()))?;
    }
    Ok(flow.wait(&xz)?.recip())
}
