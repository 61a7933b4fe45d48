//! The tiled factorisation. Each step has a body for the CPU and one for CUDA.

use stf_core::prelude::*;
use stf_core::{Result, Tiles};

use crate::{cpu, gpu};

/// Overwrites the lower half of `a`, whose tiles are square and column-major, with L. Returns for
/// each tile of the diagonal which of its pivots is not positive, counted from 1, or else 0.
pub fn factorise(flow: &Flow, a: &Tiles<f64, 2>) -> Result<Data<i32>> {
    let [count, _] = a.counts();
    let failures = flow.unwritten([count]).named("failures");
    let failure = failures.tiles([1])?;
    let side = |k| a[[k, k]].shape().extents()[0] as u64;
    for k in 0..count {
        let (corner, depth) = (&a[[k, k]], side(k));
        let potrf = Task::new((corner.rw(), failure[k].overwrite()), cpu::potrf).cuda(gpu::potrf);
        flow.submit(potrf.named("potrf").flops(depth.pow(3) / 3))?;
        for i in k + 1..count {
            let trsm = Task::new((corner, a[[i, k]].rw()), cpu::trsm).cuda(gpu::trsm);
            flow.submit(trsm.named("trsm").flops(side(i) * depth * depth))?;
        }
        for j in k + 1..count {
            let right = &a[[j, k]];
            let syrk = Task::new((right, a[[j, j]].rw()), cpu::syrk).cuda(gpu::syrk);
            flow.submit(syrk.named("syrk").flops(side(j) * side(j) * depth))?;
            for i in j + 1..count {
                let gemm =
                    Task::new((&a[[i, k]], right, a[[i, j]].rw()), cpu::gemm).cuda(gpu::gemm);
                flow.submit(gemm.named("gemm").flops(2 * side(i) * side(j) * depth))?;
            }
        }
        (k..count).try_for_each(|i| flow.drop_copies(&a[[i, k]]))?;
    }
    Ok(failures)
}
