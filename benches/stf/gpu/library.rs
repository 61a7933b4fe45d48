//! The algorithms of `stf-kernels`, whose peers are CUB's. They run as kernels on the CPU too, where they
//! show the cost of check mode.

use anyhow::Result;
use stf_core::prelude::*;
use stf_kernels::Algorithms;

use super::{Bench, input};
use crate::kernels::noise;

#[kernel]
fn copy(i: Point, from: View<u32>, to: ViewMut<u32>) {
    to[i] = from[i];
}

impl Bench<'_> {
    pub fn scan(&self) -> Result<()> {
        let (flow, values) = (self.flow, input::<u32>(0, self.len));
        let (x, sums) = (flow.data(values.clone()), flow.unwritten([self.len]));
        self.time(|| {
            Algorithms::new(flow).kernels_only().inclusive_scan::<op::Add, u32>(&x, &sums)
        })?;
        let running = |sum: &mut u32, value| {
            *sum = sum.wrapping_add(value);
            Some(*sum)
        };
        self.verify(flow.take(sums)?, values.into_iter().scan(0, running))
    }

    /// stf sorts in place, so its time includes a copy of the unsorted keys.
    pub fn sort(&self) -> Result<()> {
        let (flow, len) = (self.flow, self.len / 4);
        let key = |i: usize| u32::from_le_bytes([0, 1, 2, 3].map(|byte| noise(4 * i + byte)));
        let mut values: Vec<_> = (0..len).map(key).collect();
        let (x, keys) = (flow.data(values.clone()), flow.unwritten([len]));
        self.time(|| {
            flow.parallel_for(len, copy(&x, keys.write()))?;
            Algorithms::new(flow).kernels_only().sort(&keys)
        })?;
        values.sort_unstable();
        self.verify(flow.take(keys)?, values)
    }

    pub fn histogram(&self) -> Result<()> {
        let (values, mut expected) = (input::<u8>(0, 4 * self.len), [0; 256]);
        values.iter().for_each(|&value| expected[usize::from(value)] += 1);
        let (x, counts) = (self.flow.data(values), self.flow.unwritten([256]));
        self.time(|| Algorithms::new(self.flow).kernels_only().histogram(&x, &counts))?;
        self.verify(self.flow.take(counts)?, expected)
    }
}
