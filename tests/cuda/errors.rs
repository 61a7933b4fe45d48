//! A fault on a GPU gives the CPU's error, word for word, and leaves the flow usable.

use std::time::Duration;

use stf_core::prelude::*;
use stf_core::{ErrorKind, Handle, Result};
use stf_kernels::{axpy, dot, fill};

use crate::common::{eagerly, expect_error, mixed_settings, on, settings};

/// Runs `submit` on the CPU, on one GPU and on all, for each case.
fn same_errors(cases: u32, submit: fn(&Flow, Place, u32) -> Result<Handle>) {
    on(mixed_settings(3), move |flow| {
        for case in 0..cases {
            let message = |place| Ok(submit(flow, place, case)?.wait().unwrap_err().to_string());
            let expected: Result<String> = message(flow.device(0)?);
            for place in [flow.device(2)?, flow.all_devices()] {
                assert_eq!(message(place)?, expected.clone()?);
            }
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn of_many_points_that_fail_the_first_is_reported() {
    #[kernel]
    fn fault(i: Point<2>, case: u32, x: View<i32, 2>, least: Reduce<op::Min, i32>) {
        let [row, column] = i.coords();
        let late = (row * column > 5000) as i32;
        least.combine(match case {
            0 => x[[row, column * 2]],
            1 => [1, 2][column as usize / 250 + late as usize],
            2 => 1 / (1 - late),
            3 => (i32::MIN + 1 - late) % -1,
            4 => i32::clamp(0, late, 0),
            5 => (1 - late).ilog2() as i32,
            6 => x[[row, 0]] + x[[column, 0]] / (1 - late),
            _ if late == 1 => panic!("\"late\" */ \\"),
            _ => 0,
        });
    }
    same_errors(8, |flow, place, case| {
        let (x, least) = (flow.array([90, 300], vec![1; 27_000])?, flow.scalar());
        flow.parallel_for(x.shape(), fault(case, &x, least.write()).on(place))
    });
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn faults_and_divergence_in_a_launch_name_the_same_threads() {
    #[kernel]
    async fn fault(
        th: thread_hierarchy![con(3), con(70) by cyclic along 1],
        case: u32,
        y: ViewMut<u8, 2>,
    ) {
        let (block, is_late) = (th.inner(), th.rank() >= 100);
        block.sync().await;
        match case {
            0 => block.scratch::<u8, 1>()[is_late as usize] = 0,
            1 if is_late => return,
            2 if !is_late => block.sync().await,
            3 if th.rank_at(0) == 0 => return,
            4 if th.rank_at(0) == 2 => return,
            5 if is_late => block.warp().sync().await,
            6 => _ = th.rank_at(2 * is_late as usize),
            7 => _ = th.partition(9),
            8 => {
                for i in th.partition([2, 9]) {
                    y[i] = 1;
                }
            }
            9 => {
                assert!(block.rank() != 40, "before the warp meets");
                block.warp().sync().await;
                assert!(block.rank() != 3, "after it");
            }
            _ => {}
        }
        th.sync().await;
    }
    same_errors(10, |flow, place, case| {
        flow.launch(fault(case, flow.unwritten([2, 2]).write()).on(place))
    });
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn tasks_already_enqueued_do_not_run_on_poisoned_data() {
    #[kernel]
    fn fail(i: Point, x: ViewMut<u32>) {
        x[i] = 1;
        assert!(i.index() != 3);
        x[i] = 0;
    }
    #[kernel]
    fn spin_on_ones(i: Point, x: Shared<u32>, y: Shared<u32>) {
        while x[i] == 1 || y[i] == 1 {}
    }
    on(mixed_settings(2), |flow| {
        let [x, y, z, other] =
            ["x", "y", "z", "other"].map(|name| flow.data(vec![0; 600]).named(name));
        let (first, second, total) = (flow.device(1)?, flow.device(2)?, flow.scalar());
        flow.parallel_for(600, fail(x.rw()).on(first))?;
        flow.parallel_for(600, axpy(1, &x, y.rw()).on(second))?;
        let skipped =
            flow.parallel_for(600, spin_on_ones(y.rw(), z.rw()).on(flow.all_devices()))?;
        flow.parallel_for(600, spin_on_ones(x.rw(), z.rw()).on(second))?;
        flow.parallel_for(600, dot(&z, &z, total.write()).on(first))?;
        flow.parallel_for(600, fill(5, other.write()).on(first))?;

        let error = expect_error(skipped.wait(), ErrorKind::Poisoned, &["`spin_on_ones`", "`y`"]);
        assert_eq!(error.root_cause().task(), Some("fail"));
        expect_error(flow.wait(&total), ErrorKind::Assertion, &["`fail`"]);
        assert_eq!(flow.take(other)?, [5; 600]);
        flow.parallel_for(600, fill(2, z.write()).on(second))?;
        flow.parallel_for(600, dot(&z, &z, total.write()).on(first))?;
        assert_eq!(flow.wait(&total)?, 2400);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn poison_passes_through_empty_tasks_and_tokens() {
    #[kernel]
    fn divide(i: Point, by: u32, x: ViewMut<u32>) {
        x[i] = 1 / by;
    }
    #[kernel]
    fn spin_on_zero(i: Point, x: Shared<u32>) {
        while x[i] == 0 {}
    }
    on(mixed_settings(2), |flow| {
        let ([x, y], token) = ([0; 2].map(|zero| flow.data(vec![zero])), flow.token());
        let (first, second) = (flow.device(1)?, flow.device(2)?);
        flow.parallel_for(1, divide(0, x.rw()).writing(&token).on(first))?;
        flow.parallel_for(0, divide(1, x.rw()).on(first))?;
        flow.parallel_for(1, spin_on_zero(x.rw()).on(first))?;
        flow.parallel_for(1, spin_on_zero(y.rw()).reading(&token).on(second))?;
        for data in [x, y] {
            expect_error(flow.take(data), ErrorKind::Arithmetic, &["`divide`"]);
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn a_thread_that_spins_for_a_failed_one_gives_up() {
    #[kernel]
    fn hand_over(th: thread_hierarchy![par(1), con(2)], flag: Atomic<u32>) {
        if th.rank() == 0 {
            flag[1].store(1);
        }
        while flag[0].load() == 0 {}
    }
    on(mixed_settings(1), |flow| {
        let failed = flow.launch(hand_over(flow.data(vec![0]).rw()).on(flow.all_devices()))?.wait();
        expect_error(failed, ErrorKind::Index, &["index 1"]);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn a_spin_that_nothing_ends_names_its_loop() {
    #[kernel]
    fn by_points(i: Point, flag: Atomic<u32>) {
        while flag[i].load() == 0 {}
    }
    /// The second block waits at the barrier, which is not the cause.
    #[kernel]
    async fn before_a_barrier(th: thread_hierarchy![con(2), con(2)], flag: Atomic<u32>) {
        while th.rank() == 0 && flag[0].load() == 0 {}
        th.sync().await;
    }
    #[spawnable]
    fn spawned(th: DeviceThread<Atomic<u32>>) {
        let flag = th.data();
        while flag[0].load() == 0 {}
    }
    eagerly(mixed_settings(1).patience(Duration::from_secs(1)), |flow| {
        let (flag, gpu) = (|| flow.data(vec![0]), flow.device(1)?);
        let message = |place| Ok(flow.parallel_for(1, by_points(flag().rw()).on(place))?.wait());
        let expected: Result<_> = message(flow.device(0)?);
        let phrases = ["for 1 s no thread has ended the wait", "errors.rs"];
        let error = expect_error(message(gpu)?, ErrorKind::Deadlock, &phrases);
        assert_eq!(error.to_string(), expected?.unwrap_err().to_string());

        let blocked = flow.launch(before_a_barrier(flag().rw()).on(gpu))?;
        expect_error(blocked.wait(), ErrorKind::Deadlock, &phrases);
        let threads = flow.open(ThreadScope::new(flag().rw()).on(gpu))?;
        expect_error(threads.spawn(spawned())?.join(), ErrorKind::Deadlock, &phrases);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn a_barrier_that_a_block_never_reaches_ends_in_an_error() {
    /// The loop counts, so it could be doing work, and is left to run.
    #[kernel]
    async fn stray(th: thread_hierarchy![con(2), con(2)], flag: Atomic<u32>) {
        while th.rank() == 0 && flag[0].load() == 0 {
            flag[1].fetch_add(1);
        }
        th.sync().await;
    }
    eagerly(settings(1, 2).patience(Duration::from_secs(1)), |flow| {
        let failed = flow.launch(stray(flow.data(vec![0; 2]).rw()))?.wait();
        expect_error(failed, ErrorKind::Deadlock, &["1 s at a barrier for the other blocks"]);
        Ok(())
    });
}

/// Such a plan has a second CUDA graph with no stamps, in the memory of the first.
#[test]
#[ignore = "needs a GPU, or `scripts/test-all cuda`"]
fn a_reduction_that_cannot_fail_is_right_after_a_run_on_poison() {
    #[kernel]
    fn set_if_positive(i: Point, value: u32, x: ViewMut<u32>) {
        assert!(value > 0);
        x[i] = value;
    }
    eagerly(settings(1, 2), |flow| {
        let (x, sum) = (flow.data(vec![1; 10]), flow.scalar());
        let plan = flow.record(|| {
            flow.parallel_for(10, stf_kernels::reduce::<op::Add, u32, 1>(&x, sum.write())).map(drop)
        })?;
        for value in [2, 0, 3, 4] {
            let task = flow.parallel_for(10, set_if_positive(value, x.write()))?;
            if value > 0 {
                task.wait()?;
            }
            flow.run(&plan)?;
            assert_eq!(flow.wait(&sum).ok(), (value > 0).then_some(10 * value));
            _ = flow.wait_all();
        }
        Ok(())
    });
}
