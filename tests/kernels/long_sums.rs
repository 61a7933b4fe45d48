//! Long sums of floats stay accurate, however the terms are dealt out.

use std::env;

use num_complex::Complex;
use stf_core::prelude::*;
use stf_core::{Builder, Result};
use stf_kernels::{Algorithms, Csr, csr_product, dot, reduce};

use crate::common::{cpu_settings, eagerly, everywhere, on, settings};

const TERM: f32 = 0.1;

/// The full count needs a release build on the CPU, as in `scripts/test-all optimised`. Adding up
/// the smaller one in order is off by 1e-4.
fn terms() -> usize {
    let is_fast = !cfg!(debug_assertions) && env::var_os("STF_TEST_GPUS").is_none();
    if is_fast { 1 << 27 } else { 1 << 16 }
}

#[track_caller]
fn expect_sum(found: f32, terms: usize, what: &str) {
    let exact = f64::from(TERM) * terms as f64;
    let error = (f64::from(found) / exact - 1.0).abs();
    assert!(error < 1e-5, "{what} is {found} and not {exact}: off by {error:.1e}");
}

fn split_and_not() -> [Builder; 2] {
    [settings(3, 2), cpu_settings(1, 2).splitting(false)]
}

type Sum = Reduce<op::Add, f32>;

#[kernel]
fn repeat(_: Point, times: usize, term: f32, sum: Sum) {
    for _ in 0..times {
        sum.combine(term);
    }
}

#[test]
fn in_a_parallel_for() {
    on(settings(3, 2), |flow| {
        for points in [1, 3, terms()] {
            let (sum, times) = (flow.scalar(), terms() / points);
            flow.parallel_for(points, repeat(times, TERM, sum.write()).on(flow.all_devices()))?;
            expect_sum(flow.wait(&sum)?, points * times, &format!("the sum of {points} points"));
        }
        Ok(())
    });
}

#[test]
fn the_bits_do_not_depend_on_the_workers() -> Result<()> {
    let sum_on = |workers| {
        let flow = cpu_settings(1, workers).build()?;
        let sum = flow.scalar();
        flow.parallel_for(1000, repeat(77, TERM, sum.write()))?;
        flow.wait(&sum).map(f32::to_bits)
    };
    assert_eq!([sum_on(2)?, sum_on(7)?], [sum_on(1)?; 2]);
    Ok(())
}

#[test]
fn in_every_kind_of_launch() {
    #[kernel]
    fn plain(th: thread_hierarchy![par, par], terms: usize, sum: Sum) {
        for _ in th.partition(terms) {
            sum.combine(TERM);
        }
    }
    #[kernel]
    async fn in_blocks(th: thread_hierarchy![par(2), con(4)], terms: usize, sum: Sum) {
        th.inner().sync().await;
        for _ in th.partition(terms) {
            sum.combine(TERM);
        }
    }
    #[kernel]
    async fn in_a_grid(th: thread_hierarchy![con(2), con(4)], terms: usize, sum: Sum) {
        th.sync().await;
        for _ in th.partition(terms) {
            sum.combine(TERM);
        }
    }
    for settings in split_and_not() {
        eagerly(settings, |flow| {
            let sum = flow.scalar();
            flow.launch(plain(terms(), sum.write()).on(flow.all_devices()))?;
            expect_sum(flow.wait(&sum)?, terms(), "plain loops");
            flow.launch(in_blocks(terms(), sum.write()))?;
            expect_sum(flow.wait(&sum)?, terms(), "independent blocks");
            flow.launch(in_a_grid(terms(), sum.write()))?;
            expect_sum(flow.wait(&sum)?, terms(), "cooperating blocks");
            Ok(())
        });
    }
}

#[test]
fn over_many_cooperating_blocks() {
    #[kernel]
    async fn one_each(th: thread_hierarchy![con(_) in block], sum: Sum) {
        th.sync().await;
        sum.combine(TERM);
    }
    eagerly(cpu_settings(1, 2), |flow| {
        let sum = flow.scalar();
        flow.launch(one_each(sum.write()).widths([1 << 14]))?;
        expect_sum(flow.wait(&sum)?, 1 << 14, "a term from each block");
        Ok(())
    });
}

#[test]
fn of_arrays_complex_numbers_and_structs() {
    #[derive(Clone, Copy, Element)]
    #[repr(C)]
    struct Tally {
        count: u32,
        sum: f32,
    }
    enum Merge {}
    #[device]
    impl Reduction<Tally> for Merge {
        fn identity() -> Tally {
            Tally { count: 0, sum: 0.0 }
        }

        fn combine(a: Tally, b: Tally) -> Tally {
            Tally { count: a.count + b.count, sum: a.sum + b.sum }
        }
    }
    #[kernel]
    fn all(
        _: Point<0>,
        terms: usize,
        array: Reduce<op::Add, [f32; 2]>,
        complex: Reduce<op::Add, Complex<f32>>,
        tally: Reduce<Merge, Tally>,
    ) {
        for _ in 0..terms {
            array.combine([1.0, TERM]);
            complex.combine(Complex { re: 1.0, im: TERM });
            tally.combine(Tally { count: 1, sum: TERM });
        }
    }
    eagerly(settings(1, 2), |flow| {
        let (array, complex, tally) = (flow.scalar(), flow.scalar(), flow.scalar());
        flow.parallel_for((), all(terms(), array.write(), complex.write(), tally.write()))?;
        expect_sum(flow.wait(&array)?[1], terms(), "an array");
        expect_sum(flow.wait(&complex)?.im, terms(), "a complex number");
        expect_sum(flow.wait(&tally)?.sum, terms(), "a struct");
        assert_eq!(flow.wait(&tally)?.count as usize, terms());
        Ok(())
    });
}

#[test]
fn in_the_library() {
    eagerly(settings(1, 2), |flow| {
        let (algorithms, len, result) = (Algorithms::new(flow), terms(), flow.scalar());
        let (x, ones) = (flow.data(vec![TERM; len]), flow.data(vec![1.0; len]));
        flow.parallel_for(len, dot(&x, &ones, result.write()))?;
        expect_sum(flow.wait(&result)?, len, "`dot`");
        flow.parallel_for(len, reduce::<op::Add, _, _>(&x, result.write()))?;
        expect_sum(flow.wait(&result)?, len, "`reduce`");
        algorithms.norm(&x, &result)?;
        expect_sum(flow.wait(&result)?.powi(2) / TERM, len, "`norm`");
        algorithms.reduce_axis::<op::Add, _, _, _>(&x, 0, &result)?;
        expect_sum(flow.wait(&result)?, len, "`reduce_axis`");
        algorithms.inclusive_scan::<op::Add, _>(&x, &ones)?;
        for (at, prefix) in flow.take(ones)?.into_iter().enumerate() {
            expect_sum(prefix, at + 1, "a prefix");
        }
        Ok(())
    });
}

#[test]
fn in_a_long_row_of_a_matrix() {
    eagerly(settings(1, 2), |flow| {
        let (len, y) = (terms(), flow.data(vec![0.0]));
        let (starts, columns) = (flow.data(vec![0, len]), flow.data(vec![0; len]));
        let (values, one) = (flow.data(vec![TERM; len]), flow.data(vec![1.0]));
        flow.parallel_for(1, csr_product(Csr::bundle(&starts, &columns, &values), &one, y.rw()))?;
        expect_sum(flow.take(y)?[0], len, "a sparse row");

        // A whole tile of threads works for the one element, so this row is shorter.
        let (len, product) = (len / 32 + 5, flow.unwritten([1, 1]));
        let row = flow.array([1, len], vec![TERM; len])?;
        let column = flow.array([len, 1], vec![1.0; len])?;
        Algorithms::new(flow).matrix_product(&row, &column, &product)?;
        expect_sum(flow.take(product)?[0], len, "a dense row");
        Ok(())
    });
}

#[test]
fn arrays_of_arrays_and_conditions_are_reduced() {
    #[kernel]
    fn tensors(
        i: Point,
        small: Reduce<op::Add, [[f32; 3]; 3]>,
        large: Reduce<op::Max, [[u32; 20]; 20]>,
        all: Reduce<op::All, bool>,
        any: Reduce<op::Any, bool>,
    ) {
        let at = i.index();
        small.combine(std::array::from_fn(|row| [row as f32, 1.0, at as f32]));
        let mut marks = [[0; 20]; 20];
        marks[at % 20][at % 7] = at as u32;
        large.combine(marks);
        all.combine(at != 77);
        any.combine(at == 77);
    }

    everywhere(|flow| {
        let (small, large, all, any) = (flow.scalar(), flow.scalar(), flow.scalar(), flow.scalar());
        flow.parallel_for(100, tensors(small.write(), large.write(), all.write(), any.write()))?;
        assert_eq!(flow.wait(&small)?, [0.0, 100.0, 200.0].map(|rows| [rows, 100.0, 4950.0]));
        let mut expected = [[0; 20]; 20];
        (0..100).for_each(|at| expected[at % 20][at % 7] = at as u32);
        assert_eq!(flow.wait(&large)?, expected);
        assert_eq!((flow.wait(&all)?, flow.wait(&any)?), (false, true));
        Ok(())
    });
}
