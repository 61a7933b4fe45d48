//! `write()` keeps what a task leaves alone, and starts from zeros on unwritten or poisoned data.

use stf_core::prelude::*;
use stf_core::{ColumnMajor, ErrorKind, Result};
use stf_kernels::fill;

use crate::common::{cpu_settings, eagerly, everywhere_and_on_ranks, expect_error};

#[kernel]
pub fn increment(i: Point, y: ViewMut<u32>) {
    y[i] += 1;
}

#[kernel]
pub fn set_even(i: Point, value: u32, y: ViewMut<u32>) {
    if i.index() % 2 == 0 {
        y[i] = value;
    }
}

/// Only the last element's thread fails, so the others' stores are made.
#[kernel]
pub fn store_and_fail(i: Point, y: ViewMut<u32>) {
    y[i] = 666;
    assert!(i.index() + 1 < y.len(), "injected");
}

#[kernel]
fn set_one(_th: thread_hierarchy![con(1)], at: usize, y: Shared<u32>) {
    y[at] += 1;
}

#[kernel]
pub fn count_turn(only: Point<0>, left: ViewMut<u32, 0>) {
    left[only] -= 1;
}

fn sevens(flow: &Flow) -> Data<u32> {
    flow.data(vec![7; 8]).named("y")
}

/// Runs `scenario` on one device and on all, and with its array whole and spread over the ranks.
fn on_each_place(scenario: fn(&Flow, &Data<u32>, Place) -> Result<()>) {
    everywhere_and_on_ranks(move |flow| {
        scenario(flow, &sevens(flow), flow.device(flow.devices() - 1)?)?;
        let y = sevens(flow);
        flow.spread(&y)?;
        scenario(flow, &y, flow.all_devices())
    });
}

#[test]
fn an_array_keeps_what_a_kernel_leaves_alone() {
    on_each_place(|flow, y, place| {
        flow.parallel_for(y.shape().inner(1), fill(1, y.write()).on(place))?;
        assert_eq!(flow.wait(y)?, [7, 1, 1, 1, 1, 1, 1, 7]);
        flow.parallel_for(y.shape(), set_even(2, y.write()).on(place))?;
        flow.parallel_for(y.shape(), increment(y.write()).on(place))?;
        assert_eq!(flow.wait(y)?, [3, 2, 3, 2, 3, 2, 3, 8]);
        Ok(())
    });
}

#[test]
fn a_region_keeps_what_a_kernel_leaves_alone() {
    on_each_place(|flow, y, place| {
        let tile = y.slice(0..4)?;
        flow.parallel_for(tile.shape().inner(1), fill(1, tile.write()).on(place))?;
        assert_eq!(flow.wait(y)?, [7, 1, 1, 7, 7, 7, 7, 7]);
        // The tile's own memory is out of date after this.
        flow.parallel_for(y.shape(), fill(9, y.write()).on(place))?;
        flow.parallel_for(tile.shape().inner(1), fill(1, tile.write()).on(place))?;
        flow.parallel_for(4, increment(y.slice(4..8)?.write()).on(place))?;
        assert_eq!(flow.wait(y)?, [9, 1, 1, 9, 10, 10, 10, 10]);
        Ok(())
    });
}

#[test]
fn host_tasks_and_launches_keep_what_they_leave_alone() {
    on_each_place(|flow, y, place| {
        flow.parallel_for(y.shape(), increment(y.rw()).on(place))?;
        flow.submit(Task::new(y.write(), |y| y[0] = 0).on_rank(flow.ranks() - 1))?;
        flow.launch(set_one(1, y.write()))?;
        flow.task(y.slice(2..4)?.write(), |pair| pair[1] += 2)?;
        assert_eq!(flow.wait(y)?, [0, 9, 8, 10, 8, 8, 8, 8]);
        Ok(())
    });
}

#[test]
fn unwritten_data_starts_as_zeros() {
    on_each_place(|flow, used, place| {
        // A device's pool hands this memory out again.
        flow.parallel_for(8, fill(666, flow.unwritten([8]).write()).on(place))?.wait()?;
        let y = flow.unwritten(used.shape());
        flow.spread(&y)?;
        flow.parallel_for(2..6, increment(y.write()).on(place))?;
        assert_eq!(flow.wait(&y)?, [0, 0, 1, 1, 1, 1, 0, 0]);
        let queue = flow.queue(place)?;
        assert_eq!(flow.wait(&queue.allocate::<u32, 1>([8])?)?, [0; 8]);
        Ok(())
    });
}

#[test]
fn nothing_that_a_failed_task_wrote_is_kept() {
    on_each_place(|flow, y, place| {
        let failed = flow.parallel_for(8, store_and_fail(y.rw()).on(place))?;
        flow.parallel_for(0, fill(1, y.write()).on(place))?;
        assert_eq!(flow.wait(y)?, [0; 8]);
        expect_error(failed.wait(), ErrorKind::Assertion, &["injected"]);

        // Now the failure is known before the write is submitted.
        flow.parallel_for(8, store_and_fail(y.rw()).on(place))?.wait().unwrap_err();
        flow.parallel_for(1..3, increment(y.write()).on(place))?;
        assert_eq!(flow.wait(y)?, [0, 1, 1, 0, 0, 0, 0, 0]);

        let failed = flow.parallel_for(8, store_and_fail(y.rw()).on(place))?;
        flow.task(y.write(), |y| y[7] += 5)?;
        assert_eq!(flow.wait(y)?, [0, 0, 0, 0, 0, 0, 0, 5]);
        failed.wait().unwrap_err();

        let tile = y.slice(0..4)?;
        let failed = flow.parallel_for(4, store_and_fail(tile.rw()).on(place))?;
        flow.parallel_for(1, increment(tile.write()).on(place))?;
        assert_eq!(flow.wait(y)?, [1, 0, 0, 0, 0, 0, 0, 5]);
        failed.wait().unwrap_err();
        Ok(())
    });
}

#[test]
fn a_failed_tile_takes_no_other_with_it_whatever_has_been_waited_for() {
    on_each_place(|flow, y, place| {
        let tiles = y.tiles([4])?;
        for (waits_for_whole, as_plan) in
            [(false, false), (true, false), (true, true), (false, true)]
        {
            flow.parallel_for(8, fill(7, y.write()).on(place))?;
            let failed = flow.parallel_for(4, store_and_fail(tiles[0].rw()).on(place))?;
            if waits_for_whole {
                expect_error(flow.wait(y), ErrorKind::Assertion, &["injected"]);
                assert!(flow.freeze_mut(y).is_err());
            }
            flow.parallel_for(2, increment(tiles[1].write()).on(place))?;
            let repair = || {
                flow.parallel_for(1, increment(y.write()).on(place))?;
                flow.parallel_for(7..8, increment(y.write()).on(place))
            };
            if as_plan { flow.run(&flow.record(repair)?) } else { repair() }?;
            assert_eq!(flow.wait(y)?, [1, 0, 0, 0, 8, 8, 7, 8]);
            failed.wait().unwrap_err();
        }
        Ok(())
    });
}

#[test]
fn a_repair_in_another_layout_and_earlier_accumulations_survive_a_failed_tile() {
    everywhere_and_on_ranks(|flow| {
        // The large array travels between ranks without a copy.
        for rows in [2, 5000] {
            let a = flow.array(ColumnMajor([rows, 4]), vec![7; 4 * rows])?;
            let tiles = a.tiles([rows, 2])?;
            flow.task(tiles[[0, 1]].accumulate::<op::Add>(), |mut tile| tile[[0, 0]] += 1)?;
            let fail = Task::new(tiles[[0, 0]].rw(), |_| Err::<(), _>("injected")).fallible();
            flow.submit(fail.on_rank(flow.ranks() - 1))?.wait().unwrap_err();
            flow.parallel_for([rows, 1], fill(1, tiles[[0, 0]].write()))?;
            flow.parallel_for([1, 1], fill(2, a.write()).on_rank(0))?;
            let mut expected = [1, 0, 7, 7].map(|value| vec![value; rows]).concat();
            (expected[0], expected[2 * rows]) = (2, 8);
            assert_eq!(flow.wait(&a)?, expected);
        }
        Ok(())
    });
}

#[test]
fn a_loop_clears_what_a_failure_has_left_only_before_its_first_turn() {
    on_each_place(|flow, y, place| {
        let left = flow.value(3);
        let turn = flow.record(|| {
            flow.parallel_for(2, increment(y.write()).on(place))?;
            flow.parallel_for((), count_turn(left.rw()).on(place))
        })?;
        let failed = flow.parallel_for(8, store_and_fail(y.rw()).on(place))?;
        flow.run(&turn.repeat_while(&left)?)?;
        assert_eq!(flow.wait(y)?, [3, 3, 0, 0, 0, 0, 0, 0]);
        failed.wait().unwrap_err();
        Ok(())
    });
}

#[test]
fn once_a_tile_is_written_the_others_are_zero_whatever_has_been_waited_for() {
    everywhere_and_on_ranks(|flow| {
        for waits_for_whole in [false, true] {
            let y = flow.unwritten([8]);
            let tiles = y.tiles([4])?;
            expect_error(flow.wait(&tiles[1]), ErrorKind::Unwritten, &["nothing has written"]);
            flow.parallel_for(4, fill(1_u32, tiles[0].write()))?;
            if waits_for_whole {
                assert_eq!(flow.wait(&y)?, [1, 1, 1, 1, 0, 0, 0, 0]);
            }
            assert_eq!(flow.wait(&tiles[1])?, [0; 4]);
        }
        Ok(())
    });
}

#[test]
fn a_plan_can_write_a_tile_of_an_unwritten_array_and_read_all_of_it() {
    everywhere_and_on_ranks(|flow| {
        let (y, sums) = (flow.unwritten([4]), flow.data(vec![0; 4]));
        let plan = flow.record(|| {
            flow.parallel_for(2, increment(y.slice(0..2)?.write()))?;
            flow.parallel_for(4, stf_kernels::axpy(1, &y, sums.rw()))
        })?;
        flow.run(&plan.repeat(2)?)?;
        assert_eq!(flow.wait(&sums)?, [3, 3, 0, 0]);
        Ok(())
    });
}

#[test]
fn each_rank_writes_as_much_of_its_symmetric_data_as_it_likes() {
    everywhere_and_on_ranks(|flow| {
        let own = flow.symmetric(vec![7; flow.ranks()]);
        flow.parallel_for(flow.rank() + 1, fill(1, own.write()))?;
        let expected = (0..flow.ranks()).map(|at| if at <= flow.rank() { 1 } else { 7 });
        assert_eq!(flow.wait(&own)?, Vec::from_iter(expected));
        Ok(())
    });
}

#[test]
fn check_mode_accepts_the_zeros_of_write_and_reports_what_overwrite_leaves_out() {
    eagerly(cpu_settings(1, 1).check(1), |flow| {
        let y = flow.unwritten([8]);
        flow.parallel_for(8, set_even(2, y.write()))?;
        flow.parallel_for(8, increment(y.write()))?;
        assert_eq!(flow.wait(&y)?, [3, 1, 3, 1, 3, 1, 3, 1]);
        flow.parallel_for(8, set_even(2, y.overwrite()))?;
        let read = flow.parallel_for(8, increment(y.rw()))?.wait();
        expect_error(read, ErrorKind::Unwritten, &["element 1"]);
        Ok(())
    });
}
