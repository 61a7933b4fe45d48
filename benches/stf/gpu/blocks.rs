//! Kernels with barriers and shuffles. Each peer has the same algorithm.

use anyhow::Result;
use stf_core::Handle;
use stf_core::prelude::*;
use stf_kernels::warp_reduce;

use super::{Bench, input};
use crate::kernels::{matmul, noise, reduce};

#[kernel]
async fn reduce_warps(th: thread_hierarchy![par(_), con(256)], out: Shared<f32>, x: View<f32>) {
    let total = warp_reduce::<op::Add, f32>(th.inner(), x[th.rank()]).await;
    if th.rank() % 32 == 0 {
        out[th.rank() / 32] = total;
    }
}

impl Bench<'_> {
    pub fn block_reduce(&self) -> Result<()> {
        self.reduce_runs(256, |out, x| {
            self.flow.launch(reduce(out.overwrite(), x).widths([self.len / 256]))
        })
    }

    pub fn warp_reduce(&self) -> Result<()> {
        self.reduce_runs(32, |out, x| {
            self.flow.launch(reduce_warps(out.overwrite(), x).widths([self.len / 256]))
        })
    }

    fn reduce_runs(
        &self,
        run: usize,
        launch: impl Fn(&Data<f32>, &Data<f32>) -> stf_core::Result<Handle>,
    ) -> Result<()> {
        let values = input::<f32>(0, self.len);
        let (x, out) = (self.flow.data(values.clone()), self.flow.unwritten([self.len / run]));
        self.time(self.len, || launch(&out, &x))?;
        self.verify(self.flow.take(out)?, values.chunks(run).map(|run| run.iter().sum()))
    }

    pub fn matmul(&self) -> Result<()> {
        let tiles = self.side / 64;
        self.multiply(16 * tiles, |a, b, out| {
            self.flow.launch(matmul(out.overwrite(), a, b).widths([tiles; 2]))
        })
    }

    /// The elements are small integers, so the sums are exact. What is counted is 16 terms of one.
    pub fn multiply(
        &self,
        side: usize,
        launch: impl Fn(&Data<f32, 2>, &Data<f32, 2>, &Data<f32, 2>) -> stf_core::Result<Handle>,
    ) -> Result<()> {
        let (flow, len) = (self.flow, side * side);
        let [a, b] = [0, len]
            .map(|first| Vec::from_iter((first..first + len).map(|i| f32::from(noise(i) % 16))));
        let mut expected = vec![0.0; len];
        for (sums, row) in expected.chunks_mut(side).zip(a.chunks(side)) {
            for (factor, other) in row.iter().zip(b.chunks(side)) {
                sums.iter_mut().zip(other).for_each(|(sum, term)| *sum += factor * term);
            }
        }
        let (a, b) = (flow.array([side; 2], a)?, flow.array([side; 2], b)?);
        let out = flow.unwritten([side; 2]);
        self.time(len * side / 16, || launch(&a, &b, &out))?;
        self.verify(flow.take(out)?, expected)
    }
}
