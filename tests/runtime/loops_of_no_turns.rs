//! A loop that makes no turn leaves everything as it was.

use stf_core::prelude::*;
use stf_core::{ErrorKind, Plan, Result};
use stf_kernels::{axpy, fill};

use crate::common::{everywhere_and_on_ranks, expect_error};
use crate::partial_writes::{count_turn, increment, store_and_fail};

/// A `while` around `body` that makes that many turns.
fn turns_of<R>(flow: &Flow, turns: u32, body: impl FnOnce() -> Result<R>) -> Result<Plan> {
    let left = flow.value(turns);
    flow.record(|| body().and_then(|_| flow.parallel_for((), count_turn(left.rw()))))?
        .repeat_while(&left)
}

#[test]
fn it_loses_no_update_of_the_tasks_around_it() {
    everywhere_and_on_ranks(|flow| {
        let x = flow.value(0);
        let add = || flow.task(x.accumulate::<op::Add>(), |x| *x += 1);
        let plan = flow.record(|| {
            flow.run(&flow.record(add)?.repeat(0)?)?;
            add()?;
            add()
        })?;
        (0..5).try_for_each(|_| flow.run(&plan).map(drop))?;
        assert_eq!(flow.wait(&x)?, 10);
        Ok(())
    });
}

#[test]
fn it_leaves_no_region_out_of_date() {
    everywhere_and_on_ranks(|flow| {
        let (x, other) = (flow.data(vec![1; 4]), flow.data(vec![0; 4]));
        let half = x.slice(0..2)?;
        let bump_all = || flow.parallel_for(4, increment(x.rw()));
        let plan = flow.record(|| {
            flow.run(&flow.record(bump_all)?.repeat(0)?)?;
            flow.parallel_for(2, increment(half.rw()))
        })?;
        flow.run(&plan)?;
        bump_all()?;
        flow.run(&plan)?;
        flow.run(&plan.with(&x, &other)?)?;
        assert_eq!((flow.wait(&x)?, flow.wait(&other)?), (vec![4, 4, 2, 2], vec![1, 1, 0, 0]));
        Ok(())
    });
}

#[test]
fn what_only_it_would_write_stays_unwritten() {
    everywhere_and_on_ranks(|flow| {
        let (y, sum) = (flow.unwritten([4]).named("y"), flow.data(vec![5; 4]));
        let body = || {
            flow.parallel_for(4, fill(1, y.write()))?;
            flow.parallel_for(4, axpy(1, &y, sum.rw()))
        };
        flow.run(&turns_of(flow, 0, body)?)?.wait()?;
        assert_eq!(flow.wait(&sum)?, [5; 4]);
        flow.wait_all()?;
        expect_error(
            flow.wait(&y),
            ErrorKind::Unwritten,
            &["nothing has written `y`", "no iteration"],
        );

        // A task that reads it fails, and that is reported even if nobody waits for the task.
        flow.parallel_for(2, axpy(1, &y.slice(0..2)?, flow.data(vec![0; 2]).rw()))?;
        expect_error(
            flow.wait_all(),
            ErrorKind::Unwritten,
            &["task `axpy`", "nothing has written `y`"],
        );

        flow.parallel_for(2, increment(y.write()))?;
        assert_eq!(flow.wait(&y)?, [1, 1, 0, 0]);
        Ok(())
    });
}

#[test]
fn a_later_task_of_the_same_plan_does_not_run_on_what_it_has_left_unwritten() {
    everywhere_and_on_ranks(|flow| {
        for turns in [0, 2] {
            let (y, sum) = (flow.unwritten([4]).named("y"), flow.data(vec![5; 4]));
            let filling = turns_of(flow, turns, || flow.parallel_for(4, fill(1, y.write())))?;
            let plan = flow
                .record(|| flow.run(&filling).and(flow.parallel_for(4, axpy(1, &y, sum.rw()))))?;
            let ran = flow.run(&plan.repeat(2)?)?.wait();
            if turns == 0 {
                expect_error(ran, ErrorKind::Unwritten, &["nothing has written `y`"]);
                expect_error(flow.wait(&sum), ErrorKind::Unwritten, &["nothing has written `y`"]);
            } else {
                assert_eq!(flow.wait(&sum)?, [7; 4]);
            }
        }
        Ok(())
    });
}

#[test]
fn it_neither_spreads_nor_ends_poison() {
    everywhere_and_on_ranks(|flow| {
        let [read, written, good] = [1, 2, 3].map(|value| flow.data(vec![value; 4]));
        let failures = [&read, &written].map(|it| flow.parallel_for(4, store_and_fail(it.rw())));
        let body = || {
            flow.parallel_for(4, fill(0, written.write()))?;
            flow.parallel_for(4, axpy(1, &read, good.rw()))
        };
        flow.run(&turns_of(flow, 0, body)?)?.wait()?;
        assert_eq!(flow.wait(&good)?, [3; 4]);
        expect_error(flow.wait(&written), ErrorKind::Assertion, &["injected"]);
        failures.into_iter().for_each(|failure| _ = failure.unwrap().wait().unwrap_err());
        Ok(())
    });
}

#[test]
fn what_it_leaves_unwritten_takes_no_written_tile_with_it() {
    everywhere_and_on_ranks(|flow| {
        for loop_has_whole in [false, true] {
            let y = flow.unwritten([4]);
            let tiles = y.tiles([2])?;
            let target = if loop_has_whole { &y } else { &tiles[1] };
            flow.run(&turns_of(flow, 0, || {
                flow.parallel_for(target.shape(), fill(9, target.write()))
            })?)?;
            flow.parallel_for(2, fill(1, tiles[0].write()))?;
            flow.parallel_for(3..4, increment(y.write()))?;
            assert_eq!(flow.wait(&y)?, [1, 1, 0, 1]);
        }
        Ok(())
    });
}
