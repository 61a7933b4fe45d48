//! Scans and collectives keep the order of their operands.

use stf_core::prelude::*;
use stf_kernels::{Algorithms, block_reduce, block_scan, grid_reduce, warp_reduce, warp_scan};

use crate::algorithms::both_ways;
use crate::common::{cpu_settings, eagerly, everywhere, on, settings};
use crate::output;

/// The last value that is not zero.
enum Latest {}

#[device]
impl Reduction<u32> for Latest {
    fn identity() -> u32 {
        0
    }

    fn combine(a: u32, b: u32) -> u32 {
        if b != 0 { b } else { a }
    }
}

/// Composes maps `x * scale + shift`, with the scale in the upper half. Any change of order shows.
enum Compose {}

#[device]
impl Reduction<u64> for Compose {
    fn identity() -> u64 {
        1 << 32
    }

    fn combine(a: u64, b: u64) -> u64 {
        let (scale, shift) = ((b >> 32) as u32, b as u32);
        ((((a >> 32) as u32 * scale) as u64) << 32) | (a as u32 * scale + shift) as u64
    }
}

/// Their scales are odd, so no product of them is zero.
fn maps(len: usize) -> Vec<u64> {
    let mut random = fastrand::Rng::with_seed(len as u64);
    (0..len).map(|_| random.u64(..) | 1 << 32).collect()
}

fn prefixes(maps: &[u64]) -> Vec<u64> {
    let mut total = Compose::identity();
    let next = |&map| {
        total = Compose::combine(total, map);
        total
    };
    maps.iter().map(next).collect()
}

#[test]
fn a_scan_carries_the_latest_value_into_the_next_tile() {
    everywhere(|flow| {
        let mut values = vec![0; 3841];
        (values[1], values[256]) = (1, 2);
        let x = flow.data(values);
        let y = output(flow, 3841, |y| Algorithms::new(flow).inclusive_scan::<Latest, _>(&x, y))?;
        assert_eq!([y[0], y[255], y[256], y[3840]], [0, 1, 2, 2]);
        Ok(())
    });
}

#[test]
fn scans_of_arrays_keep_the_order() {
    on(settings(3, 2), |flow| {
        let (ways, lens) = (both_ways(flow), [1, 257, 3840, 3841, 12_000]);
        for (algorithms, len) in ways.iter().flat_map(|way| lens.map(|len| (way, len))) {
            let (x, expected) = (flow.data(maps(len)), prefixes(&maps(len)));
            let inclusive = output(flow, len, |y| algorithms.inclusive_scan::<Compose, _>(&x, y))?;
            let exclusive = output(flow, len, |y| algorithms.exclusive_scan::<Compose, _>(&x, y))?;
            assert!(inclusive == expected, "the inclusive scan of {len}");
            assert!(exclusive[1..] == expected[..len - 1], "the exclusive scan of {len}");
            let total = flow.scalar();
            algorithms.reduce_axis::<Compose, _, _, _>(&x, 0, &total)?;
            assert_eq!(flow.wait(&total)?, expected[len - 1], "the reduction of {len}");
        }
        Ok(())
    });
}

#[test]
fn a_scan_that_workers_share_in_several_rounds_keeps_the_order() {
    eagerly(cpu_settings(1, 2), |flow| {
        let (len, algorithms) = (600_011, Algorithms::new(flow));
        let x = flow.data(maps(len));
        let found = output(flow, len, |y| algorithms.exclusive_scan::<Compose, _>(&x, y))?;
        assert!(found[1..] == prefixes(&maps(len))[..len - 1]);
        Ok(())
    });
}

#[test]
fn collectives_of_a_block_and_a_warp_keep_the_order() {
    #[kernel(split)]
    async fn all(th: thread_hierarchy![par(1), con(_)], x: View<u64>, out: Shared<[u64; 4]>) {
        let (block, map) = (th.inner(), x[th.rank()]);
        out[th.rank()] = [
            block_scan::<Compose, u64>(block, map).await.inclusive,
            block_reduce::<Compose, u64>(block, map).await,
            warp_scan::<Compose, u64>(block, map).await.inclusive,
            warp_reduce::<Compose, u64>(block, map).await,
        ];
    }
    everywhere(|flow| {
        for width in [1, 2, 7, 32, 45, 100] {
            let (x, of_block) = (flow.data(maps(width)), prefixes(&maps(width)));
            let of_warps = Vec::from_iter(maps(width).chunks(32).map(prefixes));
            let found = output(flow, width, |out| flow.launch(all(&x, out.rw()).widths([width])))?;
            for (thread, found) in found.into_iter().enumerate() {
                let warp = &of_warps[thread / 32];
                let expected = [
                    of_block[thread],
                    of_block[width - 1],
                    warp[thread % 32],
                    warp[warp.len() - 1],
                ];
                assert_eq!(found, expected, "thread {thread} of {width}");
            }
        }
        Ok(())
    });
}

#[test]
fn a_reduction_of_a_grid_keeps_the_order() {
    #[kernel]
    async fn compose(th: thread_hierarchy![con(_), con(_)], x: View<u64>, out: Shared<u64>) {
        out[th.rank()] = grid_reduce::<Compose, u64>(th.group(), x[th.rank()]).await;
    }
    everywhere(|flow| {
        for [blocks, threads] in [[1, 5], [3, 8], [5, 2], [4, 1]] {
            let len = blocks * threads;
            let x = flow.data(maps(len));
            let launch =
                |out: &Data<u64>| flow.launch(compose(&x, out.rw()).widths([blocks, threads]));
            assert_eq!(output(flow, len, launch)?, vec![prefixes(&maps(len))[len - 1]; len]);
        }
        Ok(())
    });
}
