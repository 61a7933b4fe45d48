//! The algorithms of `stf-kernels`, beside CUB and cuBLAS. They run as kernels on the CPU too, where
//! they show the cost of check mode.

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
    fn algorithms(&self) -> Algorithms<'_> {
        Algorithms::new(self.flow).kernels_only()
    }

    pub fn scan(&self) -> Result<()> {
        let (flow, values) = (self.flow, input::<u32>(0, self.len));
        let (x, sums) = (flow.data(values.clone()), flow.unwritten([self.len]));
        self.time(self.len, || self.algorithms().inclusive_scan::<op::Add, u32>(&x, &sums))?;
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
        self.time(len, || {
            flow.parallel_for(len, copy(&x, keys.write()))?;
            self.algorithms().sort(&keys)
        })?;
        values.sort_unstable();
        self.verify(flow.take(keys)?, values)
    }

    pub fn histogram(&self) -> Result<()> {
        let (values, mut expected) = (input::<u8>(0, 4 * self.len), [0; 256]);
        values.iter().for_each(|&value| expected[usize::from(value)] += 1);
        let (x, counts) = (self.flow.data(values), self.flow.unwritten([256]));
        self.time(x.len(), || self.algorithms().histogram(&x, &counts))?;
        self.verify(self.flow.take(counts)?, expected)
    }

    /// Half of the elements are kept.
    pub fn compact(&self) -> Result<()> {
        let Self { flow, len, .. } = *self;
        let values = input::<u32>(0, len);
        let flags = Vec::from_iter(input::<u8>(1, len).into_iter().map(|it| it % 2));
        let flagged = values.iter().zip(&flags).filter(|it| *it.1 != 0).map(|it| *it.0);
        let mut expected = Vec::from_iter(flagged);
        expected.resize(len, 0);
        let (x, flags) = (flow.data(values), flow.data(flags));
        let (kept, count) = (flow.data(vec![0; len]), flow.scalar());
        self.time(len, || self.algorithms().compact(&x, &flags, &kept, &count))?;
        self.verify(flow.take(kept)?, expected)
    }

    pub fn transpose(&self) -> Result<()> {
        let Self { flow, side, len, .. } = *self;
        let (x, out) = (flow.array([side; 2], input::<f32>(0, len))?, flow.unwritten([side; 2]));
        self.time(len, || self.algorithms().transpose(&x, &out))?;
        self.verify(flow.take(out)?, (0..len).map(|i| noise(i % side * side + i / side).into()))
    }

    /// The sums are below 2^24, and so exact.
    pub fn sums_along(&self, axis: usize) -> Result<()> {
        let Self { flow, side, len, .. } = *self;
        let (values, mut expected) = (input::<f32>(0, len), vec![0.0; side]);
        values.iter().enumerate().for_each(|(i, it)| expected[[i % side, i / side][axis]] += it);
        let (x, sums) = (flow.array([side; 2], values)?, flow.unwritten([side]));
        self.time(len, || self.algorithms().reduce_axis::<op::Add, f32, 2, 1>(&x, axis, &sums))?;
        self.verify(flow.take(sums)?, expected)
    }

    pub fn product(&self) -> Result<()> {
        self.multiply(self.side / 4, |a, b, out| self.algorithms().matrix_product(a, b, out))
    }
}
