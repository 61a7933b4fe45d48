//! Tasks that are issued one by one.

use stf_core::prelude::*;
use stf_core::{ErrorKind, Handle, Result};
use stf_kernels::{axpy, dot, fill, grid_reduce};

use crate::common::expect_error;
use crate::{ORDERING, alone, counting, fail_each_call, on_device, on_gpus};

#[test]
#[ignore = "needs the simulated driver: `scripts/test-all cuda`"]
fn a_chain_needs_no_events_and_a_long_one_few() {
    on_gpus(1, |flow| {
        let (x, y) = (on_device(flow, 1)?, on_device(flow, 0)?);
        let chain = |tasks| {
            (0..tasks).try_for_each(|_| flow.parallel_for(100, axpy(1, &x, y.rw())).map(drop))
        };
        assert_eq!(counting(ORDERING, || chain(200))?, [0, 0, 0]);
        let [records, waits, blocked] = counting(ORDERING, || chain(10_000))?;
        assert!(records <= 41 && waits == 0 && blocked <= 25, "{records} {waits} {blocked}");
        assert_eq!(flow.take(y)?, [10_200; 100]);
        Ok(())
    });
}

#[test]
#[ignore = "needs the simulated driver: `scripts/test-all cuda`"]
fn branches_overlap_and_join_with_no_wait_to_spare() {
    on_gpus(1, |flow| {
        let [a, b, c, d] = [(); 4].map(|()| on_device(flow, 1).unwrap());
        let add =
            |x: &Data<i64>, y: &Data<i64>| flow.parallel_for(100, axpy(1, x, y.rw())).map(drop);
        let [_, waits, blocked] = counting(ORDERING, || {
            flow.parallel_for(100, fill(2, a.write()))?;
            // The second branch waits once, for both its tasks.
            [(&a, &b), (&a, &c), (&a, &c)].into_iter().try_for_each(|(x, y)| add(x, y))?;
            // The join waits once, and that covers what else it and the next task follow.
            [(&b, &c), (&c, &a), (&a, &b)].into_iter().try_for_each(|(x, y)| add(x, y))
        })?;
        assert_eq!((waits, blocked), (2, 0));
        assert_eq!(flow.wait(&b)?, [13; 100]);

        let [overlaps] = counting(["overlaps"], || {
            for _ in 0..20 {
                add(&a, &d)?;
                add(&flow.data(vec![1; 100]), &c)?;
            }
            flow.wait_all()
        })?;
        assert!(overlaps > 0);
        Ok(())
    });
}

#[test]
#[ignore = "needs the simulated driver: `scripts/test-all cuda`"]
fn data_moves_only_when_the_copy_there_is_stale() {
    on_gpus(2, |flow| {
        let moves = |action: &dyn Fn() -> Result<()>| {
            counting(["uploaded", "downloaded", "cuMemcpyPeerAsync"], || {
                action().and_then(|()| flow.wait_all())
            })
        };
        let (x, y) = (flow.data(vec![1_u8; 1000]), flow.data(vec![0; 1000]));
        let add_on = |device| {
            flow.parallel_for(1000, axpy(1, &x, y.rw()).on(flow.device(device)?)).map(drop)
        };
        assert_eq!(moves(&|| add_on(0))?, [2000, 0, 0]);
        assert_eq!(moves(&|| add_on(0))?, [0, 0, 0]);
        assert_eq!(moves(&|| flow.wait(&x).map(drop))?, [0, 0, 0]);
        assert_eq!(moves(&|| flow.wait(&y).and_then(|_| flow.wait(&y)).map(drop))?, [0, 1000, 0]);
        assert_eq!(moves(&|| add_on(1))?, [0, 0, 2]);
        assert_eq!(moves(&|| add_on(0))?, [0, 0, 1]);
        assert_eq!(moves(&|| flow.task(y.overwrite(), |y| y.fill(7)).map(drop))?, [0, 0, 0]);
        assert_eq!(moves(&|| flow.parallel_for(1000, fill(3, x.write())).map(drop))?, [0, 0, 0]);
        assert_eq!(moves(&|| add_on(0))?, [1000, 0, 0]);
        assert_eq!(flow.wait(&y)?, [10; 1000]);
        Ok(())
    });
}

#[test]
#[ignore = "needs the simulated driver: `scripts/test-all cuda`"]
fn a_host_reader_does_not_hold_up_gpu_readers() {
    on_gpus(1, |flow| {
        let (x, y, (open, gate)) =
            (on_device(flow, 1)?, on_device(flow, 0)?, std::sync::mpsc::channel::<()>());
        flow.parallel_for(100, fill(2, x.write()))?;
        let reader = flow.submit(Task::new(&x, move |x| (gate.recv().ok(), x[0])).blocking())?;
        flow.parallel_for(100, axpy(1, &x, y.rw()))?;
        assert_eq!(flow.take(y)?, [2; 100]);
        drop(open);
        assert_eq!(reader.wait()?, (None, 2));
        Ok(())
    });
}

#[test]
#[ignore = "needs the simulated driver: `scripts/test-all cuda`"]
fn compiling_ahead_leaves_nothing_for_the_first_launch() {
    on_gpus(2, |flow| {
        let x = flow.unwritten([5, 5, 5]);
        let work = fill(1_u16, x.write()).on(flow.all_devices());
        let calls = ["cuModuleLoadData", "cuLaunchKernel"];
        assert_eq!(counting(calls, || flow.compile(&work))?, [2, 0]);
        assert_eq!(counting(calls, || flow.parallel_for(x.shape(), work)?.wait())?, [0, 2]);
        Ok(())
    });
}

#[test]
#[ignore = "needs the simulated driver: `scripts/test-all cuda`"]
fn memory_that_earlier_tasks_free_is_waited_for() {
    on_gpus(1, |flow| {
        // The GPU holds two of these.
        let large = || flow.unwritten::<i64, 1>([50 << 20]).named("large");
        let total = flow.value(0);
        for _ in 0..4 {
            let temporary = large();
            flow.parallel_for(10, fill(2, temporary.write()))?;
            flow.parallel_for(10, dot(&temporary, &temporary, total.rw()))?;
        }
        assert_eq!(flow.wait(&total)?, 160);

        Ok(())
    });
}

#[test]
#[ignore = "needs the simulated driver: `scripts/test-all cuda`"]
fn work_stays_on_the_first_gpu_if_the_others_cannot_reach_it() {
    #[kernel]
    fn count(_: Point, total: Atomic<u32, 0>) {
        total[()].fetch_add(1);
    }
    #[kernel]
    fn keep(i: Point, x: Shared<i32>) {
        x[i] *= 1;
    }
    #[kernel]
    fn on_each(_: thread_hierarchy![par(2) in device]) {}

    alone(|| {
        for (devices, plain, atomic) in [("0,1", 2, 2), ("0,3", 2, 1), ("0,4", 1, 1), ("4,4", 2, 2)]
        {
            let flow = Flow::builder().devices(format!("cuda:{devices}")).build()?;
            let (x, total, all) = (flow.unwritten([10]), flow.value(0), flow.all_devices());
            let launches =
                |work: &dyn Fn() -> Result<Handle>| counting(["cuLaunchKernel"], || work()?.wait());
            assert_eq!(launches(&|| flow.parallel_for(10, fill(1, x.write()).on(all)))?, [2]);
            assert_eq!(launches(&|| flow.parallel_for(10, keep(x.rw()).on(all)))?, [plain]);
            assert_eq!(launches(&|| flow.parallel_for(10, count(total.rw()).on(all)))?, [atomic]);
            assert_eq!((flow.take(x)?, flow.wait(&total)?), (vec![1; 10], 10));
            if plain == 1 {
                expect_error(
                    flow.launch(on_each().on(all)),
                    ErrorKind::Mapping,
                    &["2 devices", "cannot reach"],
                );
            }
        }
        Ok(())
    });
}

#[kernel]
async fn add_total(
    th: thread_hierarchy![con(4), con(2)],
    x: ViewMut<i64>,
    threads: Reduce<op::Add, i64>,
) {
    let mut sum = 0;
    for i in th.partition(x.shape()) {
        sum += x[i];
    }
    let total = grid_reduce::<op::Add, i64>(th.group(), sum).await;
    for i in th.partition(x.shape()) {
        x[i] += total;
    }
    threads.combine(1);
}

/// Uses every kind of call. Each result is right or an error, and the host's own data is spared.
fn exercise(flow: &Flow) -> Result<bool> {
    let (x, y, threads) = (flow.data(vec![1; 10]), flow.data(vec![2; 10]), flow.scalar());
    let submit = || {
        flow.parallel_for(10, axpy(3, &x, y.rw()).on(flow.device(1)?))?;
        flow.launch(add_total(y.rw(), threads.write()).on(flow.all_devices()))?;
        flow.task(y.rw(), |y| y[0] = 0)?;
        flow.parallel_for(10, axpy(1, &x, y.rw()))?;
        Ok((flow.wait(&y)?, flow.wait(&threads)?))
    };
    let outcome: Result<_> = submit();
    match &outcome {
        Ok(results) => assert_eq!(*results, ([vec![1], vec![56; 9]].concat(), 8)),
        Err(error) => assert!(error.to_string().contains("simulated error"), "{error}"),
    }
    assert_eq!(flow.wait(&x)?, [1; 10]);
    Ok(outcome.is_ok())
}

#[test]
#[ignore = "needs the simulated driver: `scripts/test-all cuda`"]
fn any_call_can_fail() {
    fail_each_call(exercise);
}
