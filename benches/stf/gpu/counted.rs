//! The library's kernels and collectives that have no peer here. `benches/run sass` holds them to a budget.

use anyhow::Result;
use stf_core::prelude::*;
use stf_kernels::{axpy, block_reduce, block_scan, dot, fill_random, random, warp_scan};

use super::{Bench, input};

#[kernel]
async fn collect(th: thread_hierarchy![par(_), con(256)], x: View<u32>, out: Shared<u32>) {
    let (block, own) = (th.inner(), x[th.rank()]);
    let total = block_reduce::<op::Add, u32>(block, own).await;
    let in_block = block_scan::<op::Add, u32>(block, own).await.inclusive;
    out[th.rank()] = total + in_block + warp_scan::<op::Add, u32>(block, own).await.inclusive;
}

impl Bench<'_> {
    /// The factor is a zero that the kernel does not know, so any number of launches gives one result.
    pub fn axpy(&self) -> Result<()> {
        let Self { flow, len, .. } = *self;
        let [x, y] = [0, 1].map(|which| flow.data(input::<f64>(which, len)));
        self.time(len, || flow.parallel_for(len, axpy(0.0, &x, y.rw())))?;
        self.verify(flow.take(y)?, input(1, len))
    }

    pub fn dot(&self) -> Result<()> {
        let Self { flow, len, .. } = *self;
        let [a, b] = [0, 1].map(|which| input::<f64>(which, len));
        let expected = a.iter().zip(&b).map(|(a, b)| a * b).sum::<f64>();
        let (x, y, sum) = (flow.data(a), flow.data(b), flow.scalar());
        self.time(len, || flow.parallel_for(len, dot(&x, &y, sum.write())))?;
        self.verify(flow.take(sum)?, [expected])
    }

    pub fn random(&self) -> Result<()> {
        let Self { flow, len, .. } = *self;
        let x = flow.unwritten::<u32, 1>([len]);
        self.time(len, || flow.parallel_for(len, fill_random(7, x.write())))?;
        self.verify(flow.take(x)?, (0..len as u64).map(|at| random(7, at)))
    }

    pub fn collectives(&self) -> Result<()> {
        let Self { flow, len, .. } = *self;
        let values = input::<u32>(0, len);
        let (x, out) = (flow.data(values.clone()), flow.unwritten([len]));
        self.time(len, || flow.launch(collect(&x, out.overwrite()).widths([len / 256])))?;
        let expected = |at: usize| {
            let [block, warp] = [256, 32].map(|size| at / size * size);
            let runs = [block..block + 256, block..at + 1, warp..at + 1];
            runs.map(|run| values[run].iter().sum::<u32>()).iter().sum()
        };
        self.verify(flow.take(out)?, (0..len).map(expected))
    }
}
