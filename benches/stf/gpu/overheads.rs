//! What launches, barriers across blocks and copies cost.

use anyhow::Result;
use stf_core::prelude::*;

use super::{Bench, input};

/// In four chains.
const GRAPH_KERNELS: usize = 256;

/// The warm-up and the samples.
const SAMPLES: usize = 10;

#[kernel]
fn increment(i: Point, x: ViewMut<u64>) {
    x[i] += 1;
}

/// The count is right only if the barriers hold.
#[kernel]
async fn barrier(th: thread_hierarchy![con(_), con(256)], rounds: u32, count: Shared<u64>) {
    let (block, last) = (th.rank_at(0) as u32, th.size_at(0) as u32 - 1);
    for round in 0..rounds {
        if th.inner().rank() == 0 && block == round & last {
            count[0] += 1;
        }
        th.sync().await;
    }
}

impl Bench<'_> {
    fn steps(&self) -> usize {
        10_000 >> self.shrink
    }

    pub fn chain(&self) -> Result<()> {
        let x = self.flow.data(vec![0; 256]);
        self.time_steps(self.steps(), 1, || self.flow.parallel_for(256, increment(x.rw())))?;
        self.verify(self.flow.take(x)?, [(SAMPLES * self.steps()) as u64; 256])
    }

    pub fn replay(&self) -> Result<()> {
        let (flow, launches) = (self.flow, self.steps().div_ceil(100));
        let chains = [(); 4].map(|()| flow.data(vec![0; 256]));
        let plan = flow.record(|| {
            let mut all = chains.iter().cycle().take(GRAPH_KERNELS);
            all.try_for_each(|x| flow.parallel_for(256, increment(x.rw())).map(drop))
        })?;
        self.time_steps(launches, GRAPH_KERNELS, || flow.run(&plan))?;
        let found = chains.into_iter().map(|x| flow.take(x)).collect::<Result<Vec<_>, _>>()?;
        self.verify(found.concat(), [(SAMPLES * launches * GRAPH_KERNELS / 4) as u64; 4 * 256])
    }

    pub fn barrier(&self) -> Result<()> {
        let (count, blocks) = (self.flow.data(vec![0]), (128 >> self.shrink).max(2));
        self.time_steps(1, self.steps(), || {
            self.flow.launch(barrier(self.steps() as u32, count.rw()).widths([blocks]))
        })?;
        self.verify(self.flow.take(count)?, [(SAMPLES * self.steps()) as u64])
    }

    /// The GPU and the host each change an array once, so it is copied there and back.
    pub fn round_trip(&self) -> Result<()> {
        let (flow, mut expected) = (self.flow, input::<u64>(0, self.len / 4));
        let x = flow.data(expected.clone());
        self.time_steps(1, 1, || {
            flow.parallel_for(256, increment(x.rw()))?;
            flow.task(x.rw(), |x| x[0] += 1)
        })?;
        expected[0] += SAMPLES as u64;
        expected[..256].iter_mut().for_each(|element| *element += SAMPLES as u64);
        self.verify(flow.take(x)?, expected)
    }
}
