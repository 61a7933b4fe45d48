//! Plans that run often enough for each rank to replay its own share.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use stf_core::ErrorKind;
use stf_core::prelude::*;

use crate::common::expect_error;
use crate::{cluster, on_clusters, run};

/// A share is captured by the fourth run at the latest.
const RUNS: u64 = 8;

#[kernel]
fn add(i: Point, x: View<u64>, y: ViewMut<u64>) {
    y[i] += x[i];
}

#[kernel]
fn divide(i: Point, divisor: u64, x: ViewMut<u64>) {
    x[i] = 12 / divisor;
}

#[kernel]
fn greet_next(_i: Point, count: u64, inbox: Remote<u64>) {
    inbox.on((inbox.rank() + 1) % inbox.ranks()).put(0, count);
}

#[test]
fn small_and_large_messages_and_tokens_arrive_in_every_run() {
    on_clusters(|flow| {
        for len in [3, 20_000] {
            let (x, y, token) = (flow.data(vec![1; len]), flow.data(vec![0; len]), flow.token());
            let plan = flow.record(|| {
                flow.parallel_for([len], add(&x, y.rw()).writing(&token).on_rank(1))?;
                flow.parallel_for([len], add(&y, x.rw()).writing(&token).on_rank(0))
            })?;
            (0..RUNS).try_for_each(|_| flow.run(&plan).map(drop))?;
            // They are neighbours in Fibonacci's sequence.
            assert_eq!((flow.wait(&y)?, flow.wait(&x)?), (vec![987; len], vec![1597; len]));
        }
        Ok(())
    });
}

#[test]
fn kernels_on_bands_find_their_rows_in_every_run() {
    #[kernel]
    fn add_neighbours(i: Point, x: View<u64>, y: ViewMut<u64>) {
        y[i] += x[i.offset(-2)] + x[i.offset(2)];
    }
    on_clusters(|flow| {
        let (mut xs, mut ys) = (Vec::from_iter(0..23), vec![1; 23]);
        let (x, y) = (flow.data(xs.clone()), flow.data(ys.clone()));
        flow.spread(&x).and(flow.spread(&y))?;
        let plan = flow.record(|| {
            flow.parallel_for(2..21, add_neighbours(x.halo(2), y.rw()))?;
            flow.parallel_for(23, add(y.halo(0), x.rw()))
        })?;
        for _ in 0..RUNS {
            flow.run(&plan)?;
            (2..21).for_each(|i| ys[i] += xs[i - 2] + xs[i + 2]);
            xs.iter_mut().zip(&ys).for_each(|(x, y)| *x += y);
        }
        assert_eq!((flow.wait(&x)?, flow.wait(&y)?), (xs, ys));
        Ok(())
    });
}

#[test]
fn a_share_serves_other_values_and_data() {
    on_clusters(|flow| {
        let [a, b, y] = [1, 10, 0].map(|value| flow.data(vec![value; 8]));
        let (divisor, z) = (flow.value(1), flow.data(vec![0; 8]));
        flow.spread(&z)?;
        let plan = flow.record(|| {
            flow.parallel_for([8], add(&a, y.rw()).on_rank(1))?;
            flow.parallel_for([8], add(&b, y.rw()).on_rank(1))?;
            flow.parallel_for([8], divide(&divisor, z.write()))
        })?;
        let mut sum = 0;
        for run in 1..=2 * RUNS {
            // Each input is on rank 0 alone. In every third run, one of them is in both places.
            let inputs = [run, 100].map(|_| flow.data(vec![0; 8]));
            for (input, value) in inputs.iter().zip([run, 100]) {
                flow.submit(Task::new(input.overwrite(), move |it| it.fill(value)).on_rank(0))?;
            }
            let (second, other) = (usize::from(run % 3 > 0), flow.data(vec![0; 8]));
            flow.spread(&other)?;
            let bound = plan.with(&a, &inputs[0])?.with(&b, &inputs[second])?;
            let target = if run % 4 == 0 { &other } else { &z };
            flow.run(&bound.with_value(&divisor, run)?.with(&z, target)?)?;
            sum += run + [run, 100][second];
            assert_eq!((flow.wait(&y)?, flow.wait(target)?), (vec![sum; 8], vec![12 / run; 8]));
        }
        Ok(())
    });
}

#[test]
fn every_run_reports_its_own_failure_before_older_poison() {
    on_clusters(|flow| {
        let [x, y, z] = [0; 3].map(|value| flow.data(vec![value; 8]));
        assert!(flow.parallel_for([8], divide(0, x.write()))?.wait().is_err());
        let plan = flow.record(|| {
            flow.parallel_for([8], add(&x, y.rw()).on_rank(0))?;
            flow.parallel_for([8], divide(0, z.write()).named("second").on_rank(0))
        })?;
        for _ in 0..RUNS {
            expect_error(flow.run(&plan)?.wait(), ErrorKind::Arithmetic, &["`second`"]);
        }
        Ok(())
    });
}

#[test]
fn a_kernel_with_remote_accesses_runs_in_every_run() {
    on_clusters(|flow| {
        let (count, inbox) = (flow.value(0), flow.symmetric(vec![0]));
        let plan = flow.record(|| {
            flow.task(count.rw(), |count| *count += 1)?;
            flow.parallel_for([1], greet_next(&count, inbox.remote()))
        })?;
        for run in 1..=RUNS {
            flow.run(&plan)?;
            assert_eq!(flow.wait(&inbox)?, [run]);
        }
        Ok(())
    });
}

#[test]
fn each_run_s_failure_is_reported_once() {
    on_clusters(|flow| {
        let (divisor, x, y) = (flow.value(0), flow.data(vec![0; 8]), flow.data(vec![0; 8]));
        flow.spread(&x).and(flow.spread(&y))?;
        // Both kernels run on every rank, and the first fails on each.
        let plan = flow.record(|| {
            flow.parallel_for([8], divide(&divisor, x.write()))?;
            flow.parallel_for([8], divide(&divisor, y.write()))
        })?;
        let run_with = |value| {
            flow.task(divisor.write(), move |divisor| *divisor = value)?;
            flow.run(&plan)
        };
        for _ in 0..RUNS {
            run_with(4)?.wait()?;
            assert_eq!(flow.wait(&x)?, [3; 8]);
            run_with(0)?;
            expect_error(flow.wait(&x), ErrorKind::Arithmetic, &["task `divide`"]);
            expect_error(flow.wait(&y), ErrorKind::Arithmetic, &["task `divide`"]);
            flow.wait_all()?;
            // No wait has seen this run's failures, though one has seen those of the same tasks before.
            run_with(0)?;
            expect_error(flow.wait_all(), ErrorKind::Arithmetic, &["task `divide`"]);
        }
        Ok(())
    });
}

#[test]
fn a_failure_in_a_late_turn_ends_a_loop() {
    on_clusters(|flow| {
        let (left, x) = (flow.value(RUNS), flow.data(vec![0; 8]));
        let turns = Arc::new(AtomicUsize::new(0));
        let counted = Arc::clone(&turns);
        let count_down = Task::new(left.rw(), move |left| {
            counted.fetch_add(1, Relaxed);
            *left -= 1;
        });
        let plan = flow.record(|| {
            flow.submit(count_down.on_rank(0))?;
            flow.parallel_for([8], divide(&left, x.write()).on_rank(1))
        })?;
        expect_error(flow.run(&plan.repeat(100)?)?.wait(), ErrorKind::Arithmetic, &["`divide`"]);
        assert_eq!(turns.load(Relaxed), if flow.rank() == 0 { RUNS as usize } else { 0 });
        Ok(())
    });
}

#[test]
fn a_prefetch_in_a_plan_runs_where_its_data_is() {
    on_clusters(|flow| {
        let x = flow.data(vec![1_u64; 8]);
        flow.set_owner(&x, 1)?;
        flow.run(&flow.record(|| flow.prefetch(&x, flow.device(0)?))?)?.wait()?;
        assert_eq!(flow.traffic().messages_sent(), 0);
        Ok(())
    });
}

#[test]
fn plans_that_differ_name_their_task_or_their_run() {
    let differing = |runs_before: u64| {
        run(cluster(2), move |flow| {
            let (x, y) = (flow.data(vec![1; 8]), flow.data(vec![0; 8]));
            let record = |len: usize| flow.record(|| flow.parallel_for([len], add(&x, y.rw())));
            let plans = [record(8)?, record(7)?];
            (0..runs_before)
                .try_for_each(|_| plans.iter().try_for_each(|it| flow.run(it).map(drop)))?;
            flow.run(&plans[flow.rank().min(1)])?.wait()
        })
    };
    expect_error(differing(0), ErrorKind::Cluster, &["submits `add`", "over 0..7"]);
    expect_error(differing(RUNS), ErrorKind::Cluster, &["runs `plan`", "checksum"]);
}
