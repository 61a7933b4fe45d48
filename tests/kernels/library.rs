//! `stf-kernels`, against plain loops.

use stf_core::ErrorKind;
use stf_core::prelude::*;
use stf_kernels::*;

use crate::algorithms::{Parcel, both_ways, parcel};
use crate::common::{everywhere, expect_error, on, settings};
use crate::output;

#[test]
fn dense_kernels_work_at_any_size_and_rank() {
    everywhere(|flow| {
        for len in [0, 1, 1003, 100_000] {
            let x = flow.array([len, 1], (0..len as i64).collect())?;
            let (y, product) = (flow.unwritten([len, 1]), flow.scalar());
            flow.parallel_for(y.shape(), fill(7, y.write()))?;
            flow.parallel_for(y.shape(), axpy(-2, &x, y.rw()))?;
            flow.parallel_for(y.shape(), dot(&x, &y, product.write()))?;
            assert_eq!(flow.wait(&product)?, (0..len as i64).map(|x| x * (7 - 2 * x)).sum());
        }
        Ok(())
    });
}

#[test]
fn the_sparse_product_skips_empty_rows() {
    everywhere(|flow| {
        let (starts, columns) = (flow.data(vec![0, 2, 2, 3]), flow.data(vec![0, 3, 1]));
        let a = Csr::bundle(&starts, &columns, &flow.data(vec![2.0_f32, -1.0, 0.5]));
        let x = flow.data(vec![1.0, 10.0, 100.0, 1000.0]);
        let y = output(flow, 3, |y| flow.parallel_for(3, csr_product(&a, &x, y.write())))?;
        assert_eq!(y, [-998.0, 0.0, 5.0]);
        Ok(())
    });
}

#[test]
fn collectives_work_for_any_block_and_a_ragged_end() {
    #[kernel]
    async fn totals(th: thread_hierarchy![con(_), con(_)], x: View<u64>, out: Shared<[u64; 3]>) {
        let mine = if th.rank() < x.len() { x[th.rank()] } else { 0 };
        out[th.rank()] = [
            block_reduce::<op::Add, _>(th.inner(), mine).await,
            grid_reduce::<op::Add, _>(th.group(), mine).await,
            grid_reduce::<op::Add, _>(th.group(), 2 * mine).await,
        ];
    }
    everywhere(|flow| {
        let values: Vec<u64> = (1..=300).map(|n| n * n).collect();
        let (x, total) = (flow.data(values.clone()), values.iter().sum());
        for threads in [1, 32, 33, 64, 256] {
            let blocks = values.len().div_ceil(threads);
            let found = output(flow, blocks * threads, |out| {
                flow.launch(
                    totals(&x, out.write()).widths([blocks, threads]).on(flow.all_devices()),
                )
            })?;
            for (found, block) in found.chunks(threads).zip(values.chunks(threads)) {
                assert_eq!(found, vec![[block.iter().sum(), total, 2 * total]; threads]);
            }
        }
        Ok(())
    });
}

#[test]
fn block_and_warp_collectives_work_for_any_width() {
    #[kernel(split)]
    async fn collect(th: thread_hierarchy![par(2), con(_)], x: View<i32>, out: Shared<[i32; 9]>) {
        let (block, mine) = (th.inner(), x[th.rank()]);
        let of_block = block_scan::<op::Add, _>(block, mine).await;
        let of_warp = warp_scan::<op::Max, _>(block, mine).await;
        out[th.rank()] = [
            of_block.exclusive,
            of_block.inclusive,
            of_block.total,
            block_broadcast(block, mine, block.size() / 2).await,
            block_shuffle(block, mine, block.size() - 1 - block.rank()).await,
            of_warp.exclusive,
            of_warp.inclusive,
            of_warp.total,
            warp_reduce::<op::Add, _>(block, mine).await,
        ];
    }
    everywhere(|flow| {
        for threads in [1, 32, 33, 64, 256] {
            let values: Vec<_> = (0..2 * threads as i32).map(|n| n * n % 101 - 50).collect();
            let x = flow.data(values.clone());
            let work = |out: &Data<_>| collect(&x, out.write()).widths([threads]);
            let found = output(flow, 2 * threads, |out| flow.launch(work(out)))?;
            for (at, found) in found.into_iter().enumerate() {
                let (block, t) = (&values[at / threads * threads..][..threads], at % threads);
                let (warp, lane) = (block.chunks(32).nth(t / 32).unwrap(), t % 32);
                let sums = [t, t + 1, threads].map(|end| block[..end].iter().sum());
                let most = |end| warp[..end].iter().copied().max().unwrap_or(i32::MIN);
                assert_eq!(
                    found[..5],
                    [&sums[..], &[block[threads / 2], block[threads - 1 - t]]].concat()
                );
                assert_eq!(
                    found[5..],
                    [most(lane), most(lane + 1), most(warp.len()), warp.iter().sum()]
                );
            }
        }
        Ok(())
    });
}

#[test]
fn reduce_and_norm_work_at_any_size() {
    everywhere(|flow| {
        for len in [0, 1, 1003, 100_000] {
            let values: Vec<_> = (0..len).map(|i| f64::from(i % 7 - 3)).collect();
            let (x, least, norm) = (flow.data(values.clone()), flow.scalar(), flow.scalar());
            flow.parallel_for(x.shape(), reduce::<op::Min, _, 1>(&x, least.write()))?;
            Algorithms::new(flow).norm(&x, &norm)?;
            assert_eq!(flow.wait(&least)?, if len == 0 { f64::INFINITY } else { -3.0 });
            assert_eq!(flow.wait(&norm)?, values.iter().map(|x| x * x).sum::<f64>().sqrt());
        }
        Ok(())
    });
}

#[test]
fn the_sparse_product_works_at_any_size() {
    everywhere(|flow| {
        for rows in [0, 1, 1003, 30_000] {
            let row = |row: usize| (0..row % 4).map(move |k| ((row * 7 + k) % rows) as u32);
            let columns: Vec<_> = (0..rows).flat_map(row).collect();
            let starts = (0..=rows).map(|end| end / 4 * 6 + [0, 0, 1, 3][end % 4]).collect();
            let values = flow.data(vec![3; columns.len()]);
            let a = Csr::bundle(&flow.data(starts), &flow.data(columns), &values);
            let x = flow.data((0..rows as u32).collect());
            let y =
                output(flow, rows, |y| flow.parallel_for(rows, csr_product(&a, &x, y.write())))?;
            assert!(y.into_iter().eq((0..rows).map(|at| 3 * row(at).sum::<u32>())));
        }
        Ok(())
    });
}

/// Its rows are empty, short, longer than a run of `f32`s, and longer than what a block holds at a time.
#[test]
fn the_sparse_algorithm_gives_the_bits_and_the_errors_of_the_kernel() {
    on(settings(3, 2), |flow| {
        let x = flow.data((0..100).map(|at| random::<f32>(1, at) - 0.5).collect());
        for (algorithms, rows) in both_ways(flow).iter().flat_map(|it| [(it, 0), (it, 600)]) {
            let len = |row: usize| match row {
                300 => 2500,
                _ if row % 97 == 5 => 64 + row % 2,
                _ => row % 23,
            };
            let mut starts = Vec::from_iter((0..=rows).map(|end| (0..end).map(len).sum()));
            let entries = starts[rows] as u64;
            let mut columns = Vec::from_iter((0..entries).map(|at| random::<u32>(2, at) % 100));
            let values = flow.data((0..entries).map(|at| random(3, at)).collect());
            // Starts need not ascend: a row that ends before it starts is empty.
            if rows > 0 {
                starts.swap(10, 400);
            }
            let starts = flow.data(starts);
            let a = Csr::bundle(&starts, &flow.data(columns.clone()), &values);
            let expected =
                output(flow, rows, |y| flow.parallel_for(rows, csr_product(&a, &x, y.write())))?;
            assert_eq!(output(flow, rows, |y| algorithms.sparse_product(&a, &x, y))?, expected);

            let Some(last) = columns.last_mut() else { continue };
            *last = 100;
            let a = Csr::bundle(&starts, &flow.data(columns), &values);
            let outcome = output(flow, rows, |y| algorithms.sparse_product(&a, &x, y));
            expect_error(outcome, ErrorKind::Index, &["index 100 "]);
        }
        Ok(())
    });
}

/// The vectors that Random123 publishes.
#[test]
fn philox_gives_its_known_answers() {
    #[kernel]
    fn encrypt(i: Point, keys: View<[u32; 2]>, counters: ViewMut<[u32; 4]>) {
        counters[i] = philox(counters[i], keys[i]);
    }
    on(settings(1, 2), |flow| {
        let keys = flow.data(vec![[0; 2], [u32::MAX; 2], [0xa409_3822, 0x299f_31d0]]);
        let pi = [0x243f_6a88, 0x85a3_08d3, 0x1319_8a2e, 0x0370_7344];
        let counters = flow.data(vec![[0; 4], [u32::MAX; 4], pi]);
        flow.parallel_for(3, encrypt(&keys, counters.rw()))?;
        let published = [
            [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8],
            [0x408f_276d, 0x41c8_3b0e, 0xa20b_c7c6, 0x6d54_51fd],
            [0xd16c_fe09, 0x94fd_cceb, 0x5001_e420, 0x2412_6ea1],
        ];
        assert_eq!(flow.take(counters)?, published);
        Ok(())
    });
}

#[test]
fn random_numbers_are_uniform_and_depend_only_on_their_position() {
    assert_eq!(random::<u64>(0, 0), 0xe169_c58d_6627_e8d5);
    assert!(
        f32::from_random_bits([u32::MAX; 4]) < 1.0 && f64::from_random_bits([u32::MAX; 4]) < 1.0
    );
    on(settings(3, 2), |flow| {
        for extents in [[0, 3], [1, 1], [17, 59], [100, 300]] {
            let y = flow.unwritten::<f32, 2>(extents);
            flow.parallel_for(y.shape(), fill_random(7, y.write()).on(flow.all_devices()))?;
            let y = flow.take(y)?;
            assert!((0..).zip(&y).all(|(at, &value)| value == random(7, at)));
            let (count, excess) = (y.len() as f32, y.iter().map(|value| value - 0.5).sum::<f32>());
            assert!(excess.abs() <= count.sqrt(), "{excess} in {count}");
        }
        Ok(())
    });
}

#[test]
fn collectives_take_bools_and_enums() {
    enum Parity {}

    #[device]
    impl Reduction<bool> for Parity {
        fn identity() -> bool {
            false
        }

        fn combine(a: bool, b: bool) -> bool {
            a ^ b
        }
    }

    #[kernel]
    async fn exchange(
        th: thread_hierarchy![par(1), con(11)],
        parcels: Shared<Parcel>,
        odd: Shared<[bool; 3]>,
    ) {
        let own = parcel(th.rank());
        parcels[th.rank()] = block_shuffle(th.inner(), own, 10 - th.rank()).await;
        let is_lost = own == Parcel::Lost;
        let so_far = warp_scan::<Parity, _>(th.inner(), is_lost).await.inclusive;
        let in_warp = warp_reduce::<Parity, _>(th.inner(), is_lost).await;
        odd[th.rank()] = [so_far, in_warp, block_reduce::<Parity, _>(th.inner(), is_lost).await];
    }

    on(settings(1, 2), |flow| {
        let parcels = flow.unwritten([11]);
        let odd = output(flow, 11, |odd| flow.launch(exchange(parcels.write(), odd.write())))?;
        assert_eq!(odd, Vec::from_iter((0..11).map(|at| [at / 5 != 1, true, true])));
        assert_eq!(flow.take(parcels)?, Vec::from_iter((0..11).rev().map(parcel)));
        Ok(())
    });
}

#[test]
fn axpy_and_dot_take_complex_numbers_and_still_any_number() {
    use num_complex::Complex;

    /// `y` after `y += a * x`, times `x`. The bound is that of a caller who knows only numbers.
    fn of_numbers<T: Number>(flow: &Flow, [a, x, y]: [T; 3]) -> stf_core::Result<T> {
        let (x, y, sum) = (flow.data(vec![x]), flow.data(vec![y]), flow.scalar());
        flow.parallel_for(1, axpy(a, &x, y.rw()))?;
        flow.parallel_for(1, dot::<T, 1>(&x, &y, sum.write()))?;
        flow.wait(&sum)
    }

    on(settings(1, 2), |flow| {
        assert_eq!(of_numbers(flow, [100_u8, 3, 250])?, 114, "integers wrap around");
        let x = flow.data(vec![Complex::new(1.0, 2.0); 100]);
        let (y, sum) = (flow.data(vec![Complex::new(3.0, 0.0); 100]), flow.scalar());
        flow.parallel_for(100, axpy(Complex::new(0.0, 1.0), &x, y.rw()))?;
        flow.parallel_for(100, dot(&x, &y, sum.write()))?;
        assert_eq!(flow.wait(&sum)?, Complex::new(-100.0, 300.0));
        Ok(())
    });
}

#[test]
fn the_items_of_a_random_array_are_unrelated() {
    fn check<T: Uniform + Real>() {
        let draws =
            (0..2000).map(|at| random::<[T; 9]>(3, at).map(|it| it.to_f64().unwrap() - 0.5));
        let draws = Vec::from_iter(draws);
        for (a, b) in (0..9).flat_map(|a| (0..=a).map(move |b| (a, b))) {
            let correlation = 12.0 * draws.iter().map(|it| it[a] * it[b]).sum::<f64>() / 2000.0;
            assert!((correlation - f64::from(a == b)).abs() < 0.1, "items {a} and {b}");
        }
    }
    check::<f32>();
    check::<f64>();
}
