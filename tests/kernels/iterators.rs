//! Closures and iterators.

use stf_core::ErrorKind;
use stf_core::prelude::*;

use crate::as_rust::as_rust;
use crate::common::{everywhere, expect_error, output};

as_rust! {
    tests: bound_closures, hidden_names, moved_variables, one_type_for_all_calls, passed_closures, sums, extremes,
        searches, indexed_adapters, filtered_adapters, effects_in_order, loops_over_iterators, changed_items, arrays,
        nested_chains;
    shared: {
        use std::{array, cmp, mem};

        const WEIGHTS: [f32; 5] = [0.1, 0.2, 0.4, 0.2, 0.1];
    }

    fn sample(seed: u32) -> [i32; 7] {
        array::from_fn(|at| ((seed as usize * 31 + at * at * 17) % 23) as i32 - 9)
    }

    pub fn bound_closures(seed: u32) -> [f64; 4] {
        let mut calls = 0;
        let mut next = |step: u32| {
            calls += step;
            if calls > 100 {
                return 0;
            }
            calls
        };
        let (first, second) = (next(seed), next(2) * 1000 + next(3));
        let scale = |(a, b): (u32, u32)| -> f64 { a as f64 * 0.5 + b as f64 };
        let bump = |place: &mut u32, by: &u32| *place += by;
        bump(&mut calls, &first);
        [first as f64, second as f64, scale((seed, first)), calls as f64]
    }

    pub fn hidden_names(seed: u32) -> [f64; 4] {
        let x = seed + 1;
        let add = |y: u32| x + y;
        let x = 1000;
        let y = 7;
        let squares = (0..x / 250).map(|x| x * x).filter(|y| y + x > 1000);
        let x = add(y) + add(x);
        [x as f64, squares.sum::<u32>() as f64, (0..3).map(|y| add(y)).fold(y, |y, x| 10 * y + x) as f64, y as f64]
    }

    pub fn moved_variables(seed: u32) -> [f64; 4] {
        let mut count = seed;
        let old = move || count;
        let mut own = move || {
            count += 2;
            count
        };
        count += 100;
        [old() as f64, own() as f64, own() as f64, count as f64]
    }

    pub fn one_type_for_all_calls(seed: u32) -> [f64; 4] {
        let third = |x| x / 3.0;
        let first: f32 = third(seed as f32);
        [first as f64, third(0.1) as f64, 0.0, 0.0]
    }

    fn integrate(steps: u32, f: impl Fn(f64) -> f64) -> f64 {
        (0..steps).map(|k| f(k as f64 / steps as f64)).sum()
    }

    fn twice<F>(f: &F, x: f64) -> f64
    where
        F: Fn(f64) -> f64,
    {
        integrate(2, |y| f(f(x + y))) + integrate(1, f)
    }

    fn for_neighbours(at: u32, mut visit: impl FnMut(u32, &[u32; 2])) {
        for step in 1..4 {
            visit(at + step, &[step, at]);
        }
    }

    #[derive(Clone, Copy)]
    struct Line {
        slope: f64,
    }

    impl Line {
        fn area(&self, steps: u32) -> f64 {
            integrate(steps, |x| self.slope * x)
        }
    }

    pub fn passed_closures(seed: u32) -> [f64; 4] {
        let (offset, table) = (seed as f64, sample(seed));
        let curve = |x: f64| x * x + offset + table[2] as f64;
        let mut total = 0;
        for_neighbours(seed, |at, &[step, _]| total += at * step);
        [integrate(seed % 5, curve), twice(&curve, 0.5), total as f64, Line { slope: offset }.area(3)]
    }

    pub fn sums(seed: u32) -> [f64; 4] {
        let values = sample(seed);
        let weighted: f32 = WEIGHTS.iter().zip(values).map(|(weight, value)| weight * value as f32).sum();
        let product = (1..=seed as u64 % 6).product::<u64>();
        let empty: f64 = (0..seed % 2).map(|_| 1.0).sum();
        [weighted as f64, product as f64, empty, values.iter().sum::<i32>() as f64 + values.iter().filter(|&&it| it > 0).count() as f64]
    }

    pub fn extremes(seed: u32) -> [f64; 4] {
        let values = sample(seed);
        let range = values.iter().max().unwrap() - *values.iter().min().unwrap();
        let nearest = (0..7).min_by_key(|&at| values[at].abs()).unwrap() * 10 + values.iter().enumerate().max_by_key(|(_, it)| it.abs()).unwrap().0;
        let by_order = values.into_iter().enumerate().max_by(|a, b| if a.1 % 3 < b.1 % 3 { cmp::Ordering::Less } else { cmp::Ordering::Equal });
        let least = WEIGHTS.iter().map(|it| it * seed as f32).fold(f32::INFINITY, f32::min);
        let reduced = (0..seed % 4).reduce(|a, b| 3 * a + b).unwrap_or(99) + (0..seed % 2).max().unwrap_or(50);
        [range as f64 + least as f64, nearest as f64, by_order.map_or(-1.0, |it| it.0 as f64), (reduced + cmp::min(seed, 7)) as f64]
    }

    pub fn searches(seed: u32) -> [f64; 4] {
        let values = sample(seed);
        let flags = values.iter().any(|&it| it == 4) as u8 + 2 * values.iter().all(|it| *it > -8) as u8 + 4 * values.contains(&0) as u8
            + 8 * (0.25..=0.5).contains(&(seed as f32 / 300.0)) as u8;
        let found = values.iter().find(|it| **it > 9).copied().unwrap_or(0) + values.iter().rev().find_map(|&it| (it < 0).then_some(it * 100)).unwrap_or(0);
        let position = values.iter().skip(1).position(|it| it % 4 == 0).map_or(-1.0, |at| at as f64);
        let ends = values.iter().filter(|it| **it > 0).last().unwrap_or(&0) + (seed..).find(|it| it % 7 == 0).unwrap() as i32 + values.iter().nth(seed as usize % 9).unwrap_or(&50);
        [flags as f64, found as f64, position, ends as f64]
    }

    pub fn indexed_adapters(seed: u32) -> [f64; 4] {
        let (values, count) = (sample(seed), seed as usize % 9);
        let digits = |all: f64, it: i32| 30.0 * all + it as f64;
        [
            values.iter().skip(count).copied().rev().fold(0.0, digits),
            values.iter().enumerate().take(count).step_by(2).map(|(at, it)| at as i32 * it).fold(0.0, digits),
            (-3..count as i32).zip((0..20).rev().step_by(3)).map(|(a, b)| a * b).fold(0.0, digits),
            (5..).zip(&values).skip(2).map(|(a, b)| a - b).fold(0.0, digits),
        ]
    }

    pub fn filtered_adapters(seed: u32) -> [f64; 4] {
        let (values, count) = (sample(seed), seed as usize % 4);
        let digits = |all: f64, it: i32| 30.0 * all + it as f64;
        [
            values.into_iter().filter(|it| it % 2 == 0).enumerate().skip(count).map(|(at, it)| at as i32 + it).fold(0.0, digits),
            values.iter().skip_while(|it| **it > 0).take_while(|it| **it < 12).step_by(2).cloned().fold(0.0, digits),
            values.iter().filter_map(|it| (*it > -3).then(|| it * 2)).rev().take(count).fold(0.0, digits),
            (1..4).zip(values.iter().filter(|it| **it < 5)).map(|(a, b)| a * b).fold(0.0, digits),
        ]
    }

    fn noted(log: &mut u64, value: u32) -> u32 {
        *log = *log % 1_000_000_007 * 11 + value as u64;
        value
    }

    pub fn effects_in_order(seed: u32) -> [f64; 4] {
        let (mut log, mut taken) = (0, 0);
        let sum = noted(&mut log, 1) + (0..seed % 6).map(|it| noted(&mut log, it)).skip(2).sum::<u32>() * noted(&mut log, 2);
        let first = (0..9).filter(|it| noted(&mut taken, *it) % 2 == 1).take(seed as usize % 4).count();
        let mut total = seed;
        let both = total + (0..3).map(|it| { total += it; total }).sum::<u32>() + total;
        let skipped = seed % 2 == 0 && (0..3).any(|it| noted(&mut log, it) == 1);
        [sum as f64 + first as f64, log as f64, taken as f64, both as f64 + skipped as u8 as f64]
    }

    pub fn loops_over_iterators(seed: u32) -> [f64; 4] {
        let (values, mut total, mut visits) = (sample(seed), 0, 0);
        'rows: for (at, &value) in values.iter().enumerate().filter(|(at, _)| at % 3 != 1) {
            for (weight, other) in WEIGHTS.iter().zip(&values) {
                visits += 1;
                if other > &value {
                    continue 'rows;
                }
                if *weight > 0.3 && at > 4 {
                    break 'rows;
                }
                total += other * at as i32;
            }
        }
        let mut last = 0;
        values.iter().for_each(|it| last = 2 * last + it);
        [total as f64, visits as f64, last as f64, 0.0]
    }

    fn double(value: &mut i32) {
        *value *= 2;
    }

    fn shift(values: &mut [i32; 7], by: &[i32; 7]) {
        for (value, step) in values.iter_mut().zip(by) {
            *value += step;
        }
    }

    pub fn changed_items(seed: u32) -> [f64; 4] {
        let mut values = sample(seed);
        for (at, value) in values.iter_mut().enumerate() {
            *value += at as i32;
        }
        for value in &mut values {
            double(value);
        }
        values.iter_mut().filter(|it| **it < 0).for_each(|it| *it = -*it);
        shift(&mut values, &sample(seed + 1));
        let (mut a, mut b) = (values[0], values[6]);
        mem::swap(&mut a, &mut b);
        [a as f64, mem::replace(&mut b, 1) as f64 + b as f64, values[3] as f64, mem::take(&mut values[2]) as f64 + values[2] as f64]
    }

    fn square(value: i32) -> i32 {
        value * value
    }

    pub fn arrays(seed: u32) -> [f64; 4] {
        let mut squares = sample(seed).map(square).map(|it| it as f64 + seed as f64);
        squares.reverse();
        let none: [u32; 0] = array::from_fn(|at| 1 / (seed * 0) + at as u32);
        let grid: [[u32; 3]; 2] = array::from_fn(|row| array::from_fn(|column| seed * row as u32 + column as u32));
        [squares[0], squares[5], grid[1][2] as f64, none.len() as f64]
    }

    pub fn nested_chains(seed: u32) -> [f64; 4] {
        let rows = [sample(seed), sample(seed + 1), sample(seed + 2)];
        let row_sum = |row: &[i32; 7]| row.iter().map(|it| it * it).sum::<i32>();
        let largest = rows.iter().map(row_sum).max().unwrap();
        let pairs: usize = (0..seed % 5).map(|k| (0..k).filter(|k| k % 2 == 0).count()).sum();
        [largest as f64, pairs as f64, rows.iter().all(|row| row.iter().any(|&it| it > 10)) as u8 as f64, 0.0]
    }
}

#[test]
fn views_and_rows_are_iterated() {
    #[derive(Clone, Copy, Bundle)]
    struct Weights {
        all: View<f32>,
    }

    #[kernel]
    fn normalise(i: Point, x: View<f32, 2>, bias: View<f32>, weights: Weights, out: RowsMut<f32>) {
        let mut total: f32 = x.row(i).iter().zip(bias).map(|(x, bias)| x + bias).sum();
        for weight in weights.all {
            total *= weight;
        }
        for (out, x) in out.row(i).iter_mut().zip(x.row(i).iter().rev()) {
            *out = x / total;
        }
        for bias in bias {
            out.row(i)[0] += bias;
        }
    }

    everywhere(|flow| {
        let (x, out) =
            (flow.array([2, 3], vec![1.0, 2.0, 1.0, 4.0, 0.0, 8.0])?, flow.unwritten([2, 3]));
        let weights = Weights::bundle(&flow.data(vec![0.5, 1.0]));
        flow.parallel_for(
            2,
            normalise(&x, &flow.data(vec![1.0, 3.0, 0.0, 16.0]), &weights, out.write()),
        )?;
        assert_eq!(flow.take(out)?, [20.25, 0.5, 0.25, 21.0, 0.0, 0.5]);
        Ok(())
    });
}

#[test]
fn an_index_in_a_closure_is_checked() {
    #[device]
    fn at_three(f: impl Fn(usize) -> u32) -> u32 {
        f(3)
    }

    #[kernel]
    fn gather(i: Point, x: View<u32>, out: ViewMut<u32>) {
        out[i] = (0..2).map(|k| x[i.index() + k]).sum::<u32>() + at_three(|k| x[i.index() + k]);
    }

    everywhere(|flow| {
        let x = flow.data((0..200).collect());
        let found = output(flow, 197, |out| flow.parallel_for(197, gather(&x, out.write())))?;
        assert_eq!(found, Vec::from_iter((0..197).map(|at| 3 * at + 4)));
        let result = output(flow, 198, |out| flow.parallel_for(198, gather(&x, out.write())));
        expect_error(result, ErrorKind::Index, &["index 200"]);
        Ok(())
    });
}

#[test]
fn a_function_that_waits_takes_a_closure() {
    #[device]
    async fn all_reduce(
        block: thread_hierarchy![.., con],
        value: u32,
        combine: impl Fn(u32, u32) -> u32,
    ) -> u32 {
        let tile = block.member_scratch::<u32>();
        tile[block.rank()] = value;
        block.sync().await;
        let total = tile.iter().copied().reduce(&combine).unwrap();
        block.sync().await;
        total
    }

    #[kernel(split)]
    async fn shared(th: thread_hierarchy![par(2), con(4)], base: u32, out: Shared<u32>) {
        out[th.rank()] = all_reduce(th.inner(), th.rank() as u32, |a, b| base * a + b).await;
    }

    #[kernel]
    async fn own(th: thread_hierarchy![par(2), con(4)], out: Shared<u32>) {
        let rank = th.rank() as u32;
        out[th.rank()] = all_reduce(th.inner(), 1, |a, b| a + b * rank).await;
    }

    everywhere(|flow| {
        assert_eq!(
            output(flow, 8, |out| flow.launch(shared(10, out.write())))?,
            [[123; 4], [4567; 4]].concat()
        );
        assert_eq!(
            output(flow, 8, |out| flow.launch(own(out.write())))?,
            [1, 4, 7, 10, 13, 16, 19, 22]
        );
        Ok(())
    });
}

#[test]
fn a_sum_over_a_range_runs_as_its_loop_does() {
    #[kernel]
    fn by_loop(i: Point<2>, a: View<f32, 2>, b: View<f32, 2>, c: ViewMut<f32, 2>) {
        let ([row, column], mut sum) = (i.coords(), 0.0);
        for k in 0..a.extents()[1] as i64 {
            sum += a[[row, k]] * b[[k, column]];
        }
        c[i] = sum;
    }

    #[kernel]
    fn by_range(i: Point<2>, a: View<f32, 2>, b: View<f32, 2>, c: ViewMut<f32, 2>) {
        let [row, column] = i.coords();
        c[i] = (0..a.extents()[1] as i64).map(|k| a[[row, k]] * b[[k, column]]).sum();
    }

    #[kernel]
    fn by_zip(i: Point<2>, a: View<f32, 2>, b: View<f32, 2>, c: ViewMut<f32, 2>) {
        let [row, column] = i.coords();
        c[i] = a.row([row]).iter().zip(b.column([column])).map(|(a, b)| a * b).sum();
    }

    everywhere(|flow| {
        let (a, c) = (flow.array([64, 64], vec![1.0; 64 * 64])?, flow.unwritten([64, 64]));
        let shape = [64, 64];
        for explanation in [
            by_loop(&a, &a, c.write()).explain(shape),
            by_range(&a, &a, c.write()).explain(shape),
            by_zip(&a, &a, c.write()).explain(shape),
        ] {
            assert!(
                explanation.runs_in_vectors() && explanation.remaining_checks().is_empty(),
                "{explanation}"
            );
        }
        Ok(())
    });
}
