//! What is worked out from the factor.

use stf_core::prelude::*;
use stf_core::{Result, Tiles};

use crate::matrix::lower;
use crate::{cpu, gpu};

pub fn log_determinant(flow: &Flow, l: &Tiles<f64, 2>) -> Result<f64> {
    let sum = flow.value(0.0).named("logdet");
    for k in 0..l.counts()[0] {
        let add = Task::new((&l[[k, k]], sum.rw()), |(tile, sum)| {
            *sum += (0..tile.extents()[0]).map(|i| 2.0 * tile[[i, i]].ln()).sum::<f64>();
        });
        flow.submit(add.named("logdet"))?;
    }
    flow.wait(&sum)
}

/// The largest magnitude in the lower half of A - L L', over that in A. It overwrites `a`.
pub fn residual(flow: &Flow, a: &Tiles<f64, 2>, l: &Tiles<f64, 2>) -> Result<f64> {
    let [count, _] = a.counts();
    let before = largest(flow, a)?;
    for k in 0..count {
        // The libraries may leave anything above the diagonal.
        let trim = Task::new(l[[k, k]].rw(), |mut tile| {
            let [side, _] = tile.extents();
            let columns = tile.as_mut_slice().chunks_mut(side).enumerate();
            columns.for_each(|(at, column)| column[..at].fill(0.0));
        });
        flow.submit(trim.named("trim"))?;
        for (j, right) in (k..count).map(|j| (j, &l[[j, k]])) {
            let syrk = Task::new((right, a[[j, j]].rw()), cpu::syrk).cuda(gpu::syrk);
            flow.submit(syrk.named("syrk"))?;
            for i in j + 1..count {
                let gemm = Task::new((&l[[i, k]], right, a[[i, j]].rw()), cpu::gemm);
                flow.submit(gemm.cuda(gpu::gemm).named("gemm"))?;
            }
        }
        (k..count).try_for_each(|i| flow.drop_copies(&l[[i, k]]))?;
    }
    Ok(flow.wait(&largest(flow, a)?)? / flow.wait(&before)?)
}

/// NaN counts as infinite.
fn largest(flow: &Flow, a: &Tiles<f64, 2>) -> Result<Data<f64, 0>> {
    let largest = flow.value(0.0_f64).named("largest");
    for (_, tile) in lower(a) {
        let look = Task::new((tile, largest.accumulate::<op::Max>()), |(tile, largest)| {
            let magnitudes = tile.as_slice().iter().map(|it| it.abs().min(f64::INFINITY));
            *largest = magnitudes.fold(*largest, f64::max);
        });
        flow.submit(look.named("largest"))?;
    }
    Ok(largest)
}
