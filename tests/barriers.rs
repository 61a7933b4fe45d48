//! Check mode finds nothing in the library. `scripts/remove-barriers` runs this on its mutants.

#![forbid(unsafe_code)]

mod common;

use stf_core::prelude::*;
use stf_kernels::*;

use crate::common::{cpu_settings, eagerly};

/// It does not say that it commutes, so collectives keep the order of its operands.
enum InOrder {}

#[device]
impl Reduction<u32> for InOrder {
    fn identity() -> u32 {
        0
    }

    fn combine(a: u32, b: u32) -> u32 {
        a + b
    }
}

/// Each is called twice in one place, which reuses its scratch memory.
#[kernel]
async fn collect(th: thread_hierarchy![con(3), con(_)], which: u8, out: Shared<u32>) {
    let (block, mut value) = (th.inner(), random::<u32>(1, th.rank() as u64));
    for round in 0..2 {
        let result = if which == 0 {
            block_reduce::<op::Add, _>(block, value).await
        } else if which == 1 {
            block_scan::<op::Add, _>(block, value).await.exclusive
        } else if which == 2 {
            block_shuffle(block, value, block.size() - 1 - block.rank()).await
        } else if which == 3 {
            block_broadcast(block, value, round).await
        } else if which == 4 {
            grid_reduce::<op::Add, _>(th.group(), value).await
        } else if which == 5 {
            block_reduce::<InOrder, _>(block, value).await
        } else {
            warp_scan::<op::Add, _>(block, value).await.total
                + warp_reduce::<op::Add, _>(block, value).await
        };
        value = value * 31 + result;
    }
    out[th.rank()] = value;
}

#[test]
fn the_library_has_no_race_and_reads_nothing_unwritten() {
    eagerly(cpu_settings(2, 1).check(1), |flow| {
        let (algorithms, len) = (Algorithms::new(flow).on(flow.all_devices()), 5000);
        // A scan of 40 ends in the buffer that it began with, and one of 70 in the other.
        for (which, threads) in (0..7).flat_map(|which| [(which, 40), (which, 70)]) {
            flow.launch(collect(which, flow.unwritten([210]).write()).widths([threads]))?;
        }
        let noise = || flow.data((0..len as u64).map(|at| random::<u8>(2, at)).collect());
        let matrix = || flow.array([40, 40], (0..1600).collect());
        algorithms.inclusive_scan::<op::Add, _>(&noise(), &flow.unwritten([len]))?;
        let in_place = noise();
        algorithms.exclusive_scan::<op::Add, _>(&in_place, &in_place)?;
        algorithms.compact(&noise(), &noise(), &flow.unwritten([len]), &flow.scalar())?;
        algorithms.histogram(&noise(), &flow.unwritten([256]))?;
        algorithms.histogram(&noise(), &flow.unwritten([5000]))?;
        algorithms.sort_pairs(&noise(), &noise())?;
        algorithms.transpose(&matrix()?, &flow.unwritten([40, 40]))?;
        algorithms.matrix_product(&matrix()?, &matrix()?, &flow.unwritten([40, 40]))?;
        let form = Product::new().transpose_a().transpose_b().accumulate(1);
        algorithms.general_product(form, &matrix()?, &matrix()?, &matrix()?)?;
        let (starts, columns) =
            (flow.data((0..=300).map(|row| 9 * row).collect()), flow.data(vec![7; 2700]));
        let sparse = Csr::bundle(&starts, &columns, &noise());
        algorithms.sparse_product(sparse, &noise(), &flow.unwritten([300]))?;
        algorithms.reduce_axis::<op::Add, _, _, _>(&noise(), 0, &flow.scalar())?;
        algorithms.norm(&flow.data(vec![1.0; len]), &flow.scalar()).map(drop)
    });
}
