//! Kernels of `parallel_for`, which are bound by memory.

use anyhow::Result;
use stf_core::prelude::*;
use stf_kernels::{Algorithms, Csr, csr_product, reduce};

use super::{Bench, chain, input};
use crate::kernels::{jacobi, noise, triad};

#[kernel]
fn stencil3(i: Point<3>, out: ViewMut<f64, 3>, x: View<f64, 3>) {
    let row = x[i.offset([0, 0, -1])] + x[i.offset([0, 0, 1])];
    let plane = row + x[i.offset([0, -1, 0])] + x[i.offset([0, 1, 0])];
    out[i] = 0.25 * x[i] + 0.125 * (plane + x[i.offset([-1, 0, 0])] + x[i.offset([1, 0, 0])]);
}

fn value(i: usize) -> f64 {
    noise(i).into()
}

impl Bench<'_> {
    pub fn triad(&self) -> Result<()> {
        let Self { flow, len, .. } = *self;
        let (b, c, out) =
            (flow.data(input(0, len)), flow.data(input(1, len)), flow.unwritten([len]));
        self.time(len, || flow.parallel_for(len, triad(out.write(), &b, &c)))?;
        self.verify(flow.take(out)?, (0..len).map(|i| value(i) + 3.0 * value(len + i)))
    }

    pub fn jacobi(&self) -> Result<()> {
        let Self { flow, side, len, .. } = *self;
        let (x, out) =
            (flow.array([side; 2], input(0, len))?, flow.array([side; 2], vec![0.0; len])?);
        self.time(len, || flow.parallel_for(out.shape().inner(1), jacobi(out.rw(), &x)))?;
        let is_inside = |i: usize| [i / side, i % side].iter().all(|at| (1..side - 1).contains(at));
        let mean =
            |i: usize| 0.2 * [i, i - 1, i + 1, i - side, i + side].map(value).iter().sum::<f64>();
        self.verify(flow.take(out)?, (0..len).map(|i| if is_inside(i) { mean(i) } else { 0.0 }))
    }

    pub fn stencil3(&self) -> Result<()> {
        let (flow, side) = (self.flow, self.side / 16);
        let (plane, len) = (side * side, side * side * side);
        let (x, out) =
            (flow.array([side; 3], input(0, len))?, flow.array([side; 3], vec![0.0; len])?);
        self.time(len, || flow.parallel_for(out.shape().inner(1), stencil3(out.rw(), &x)))?;
        let is_inside = |i: usize| {
            [i / plane, i / side % side, i % side].iter().all(|at| (1..side - 1).contains(at))
        };
        let around = |i: usize| [1, side, plane].map(|step| value(i - step) + value(i + step));
        let mean = |i: usize| 0.25 * value(i) + 0.125 * around(i).iter().sum::<f64>();
        self.verify(flow.take(out)?, (0..len).map(|i| if is_inside(i) { mean(i) } else { 0.0 }))
    }

    pub fn sum(&self) -> Result<()> {
        let values = input::<f64>(0, 2 * self.len);
        let expected = values.iter().sum();
        self.add_up(values, expected)
    }

    /// The terms have a mean of zero, so the partial sums stay small enough to be exact.
    pub fn sum_f32(&self) -> Result<()> {
        let values = Vec::from_iter((0..4 * self.len).map(|i| f32::from(noise(i) % 16) - 7.5));
        let expected = values.iter().map(|&term| f64::from(term)).sum::<f64>();
        self.add_up(values, expected as f32)
    }

    fn add_up<T: Number>(&self, values: Vec<T>, expected: T) -> Result<()> {
        let (x, total) = (self.flow.data(values), self.flow.scalar());
        self.time(x.len(), || {
            self.flow.parallel_for(x.shape(), reduce::<op::Add, T, 1>(&x, total.write()))
        })?;
        self.verify(self.flow.take(total)?, [expected])
    }

    /// The `chain` of the pipelines, as a plan. Its terms are multiples of a quarter, so their sum is exact.
    pub fn fused_chain(&self) -> Result<()> {
        let Self { flow, len, .. } = *self;
        let (inputs, total) = ([0, 1].map(|which| flow.data(input(which, len))), flow.scalar());
        let plan =
            flow.record(|| chain::submit(flow, &inputs, &chain::intermediates(flow, len), &total))?;
        self.time(len, || flow.run(&plan))?;
        let expected = (0..len).map(|i| chain::of_pair(value(i), value(len + i))).sum();
        self.verify(flow.wait(&total).map(|it| vec![it])?, [expected])
    }

    /// A row has 8 to 23 entries, within 256 columns of the diagonal.
    pub fn csr(&self, is_by_points: bool) -> Result<()> {
        let (flow, rows) = (self.flow, self.len / 16);
        let (mut starts, mut columns, mut expected) = (vec![0], Vec::new(), Vec::new());
        for row in 0..rows {
            let entries = columns.len()..columns.len() + 8 + usize::from(noise(row) % 16);
            let column = |entry| (row + usize::from(noise(entry))) % rows;
            columns.extend(entries.clone().map(|entry| column(entry) as u32));
            expected.push(entries.map(|entry| value(entry) * value(column(entry))).sum::<f64>());
            starts.push(columns.len());
        }
        let (values, x) = (flow.data(input(0, columns.len())), flow.data(input(0, rows)));
        let (starts, columns, y) = (flow.data(starts), flow.data(columns), flow.unwritten([rows]));
        self.time(values.len(), || {
            let a = Csr::bundle(&starts, &columns, &values);
            match is_by_points {
                true => flow.parallel_for(rows, csr_product(a, &x, y.write())),
                false => Algorithms::new(flow).sparse_product(a, &x, &y),
            }
        })?;
        self.verify(flow.take(y)?, expected)
    }
}
