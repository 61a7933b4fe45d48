//! Plans as CUDA graphs, and dry runs beside real ones.

use stf_core::prelude::*;
use stf_core::{Cluster, ErrorKind, GpuModel, Machine, Plan, Result, Transfer};
use stf_kernels::{axpy, dot, fill};

use crate::common::settings;
use crate::{alone, count, counting, fail_each_call, on_device, on_gpus, on_machine};

#[kernel]
fn take_one(only: Point<0>, left: ViewMut<u32, 0>) {
    left[only] -= 1;
}

fn adding(flow: &Flow, x: &Data<i64>, y: &Data<i64>, times: usize) -> Result<Plan> {
    let add = |_| flow.parallel_for(x.shape(), axpy(1, x, y.rw())).map(drop);
    flow.record(|| (0..times).try_for_each(add))
}

fn looping(flow: &Flow, body: &Plan, left: &Data<u32, 0>) -> Result<Plan> {
    let turn = || flow.run(body).and_then(|_| flow.parallel_for((), take_one(left.rw())));
    flow.record(turn)?.repeat_while(left)
}

#[test]
#[ignore = "needs the simulated driver: `scripts/test-all cuda`"]
fn a_graph_is_made_once_and_updated_in_place() {
    on_gpus(1, |flow| {
        let [x, y, other] = [1, 0, 10].map(|value| on_device(flow, value).unwrap());
        let plan = flow.record(|| {
            flow.parallel_for(100, fill(0, y.write()))?;
            flow.run(&adding(flow, &x, &y, 50)?)
        })?;
        let calls = [
            "cuGraphInstantiateWithFlags",
            "graph edges",
            "cuGraphExecKernelNodeSetParams_v2",
            "cuGraphLaunch",
        ];
        let run = |plan: &Plan| counting(calls, || flow.run(plan)?.wait());
        // The tasks are fused into four kernels.
        assert_eq!(run(&plan)?, [1, 3, 0, 1]);
        assert_eq!(run(&plan)?, [0, 0, 0, 1]);
        assert_eq!(run(&plan.with(&x, &other)?)?, [0, 0, 4, 1]);
        assert_eq!(flow.wait(&y)?, [500; 100]);
        flow.wait_all()?;
        let destroyed = count("cuGraphExecDestroy");
        drop(plan);
        assert_eq!(count("cuGraphExecDestroy"), destroyed + 1);
        Ok(())
    });
}

#[test]
#[ignore = "needs the simulated driver: `scripts/test-all cuda`"]
fn a_plan_in_which_nothing_can_fail_is_one_launch_and_still_passes_poison_on() {
    on_gpus(1, |flow| {
        let (x, y) = (on_device(flow, 1)?, on_device(flow, 0)?);
        let plan = adding(flow, &x, &y, 2)?;
        let calls = ["cuGraphLaunch", "cuLaunchKernel", "cuMemsetD8Async"];
        let run_twice =
            || counting(calls, || flow.run(&plan).and_then(|_| flow.run(&plan))?.wait());
        // Only the first run has to clear the graph's stamps.
        assert_eq!([run_twice()?, run_twice()?], [[2, 0, 1], [2, 0, 0]]);

        let short = flow.data(vec![1]);
        let failing = flow.parallel_for(100, axpy(1, &short, x.rw()))?;
        let (run, follower) = (flow.run(&plan)?, flow.parallel_for(100, axpy(1, &y, x.rw()))?);
        let kinds = [failing, run, follower].map(|task| task.wait().unwrap_err().kind());
        assert_eq!(kinds, [ErrorKind::Index, ErrorKind::Poisoned, ErrorKind::Poisoned]);

        flow.parallel_for(100, fill(3, x.write()))?;
        flow.parallel_for(100, fill(0, y.write()))?;
        assert_eq!(run_twice()?[0], 2);
        assert_eq!(flow.wait(&y)?, [12; 100]);
        Ok(())
    });
}

#[test]
#[ignore = "needs the simulated driver: `scripts/test-all cuda`"]
fn the_host_does_no_more_for_many_turns_than_for_one() {
    on_gpus(1, |flow| {
        let (x, y, left) = (on_device(flow, 1)?, on_device(flow, 0)?, flow.scalar());
        let plan = looping(flow, &adding(flow, &x, &y, 2)?.repeat(3)?, &left)?;
        let run = |turns| {
            flow.parallel_for((), fill(turns, left.write()))?.wait()?;
            let calls = ["cuGraphLaunch", "downloaded", "cuLaunchKernel"];
            counting(calls, || flow.run(&plan)?.wait())
        };
        let (once, often) = (run(1)?, run(200)?);
        assert!(once[..2] == [1, 0] && once == often, "{once:?} {often:?}");
        assert_eq!(flow.wait(&y)?, [201 * 6; 100]);
        Ok(())
    });
}

#[test]
#[ignore = "needs the simulated driver: `scripts/test-all cuda`"]
fn a_graph_is_made_again_if_the_driver_refuses_to_update_it() {
    on_machine(&[("SIM_QUIRKS", "NoGraphUpdates")], || {
        let flow = &settings(1, 2).build()?;
        let [x, y, other] = [1, 0, 10].map(|value| on_device(flow, value).unwrap());
        let plan = adding(flow, &x, &y, 2)?.repeat(3)?;
        flow.run(&plan)?;
        flow.run(&plan.with(&x, &other)?)?;
        assert_eq!(flow.wait(&y)?, [66; 100]);
        assert_eq!([count("cuGraphExecUpdate_v2"), count("cuGraphInstantiateWithFlags")], [1, 2]);
        Ok(())
    });
}

#[kernel]
async fn swap_and_count(th: thread_hierarchy![con(2), con(32)], x: Shared<usize>) {
    let other = x[th.rank() ^ 32];
    th.sync().await;
    x[th.rank()] = other + 1;
}

#[test]
#[ignore = "needs the simulated driver: `scripts/test-all cuda`"]
fn under_mps_the_host_runs_a_loop_of_cooperative_kernels() {
    on_machine(&[("SIM_QUIRKS", "Mps")], || {
        let flow = &settings(1, 2).build()?;
        let (x, left) = (flow.data((0..64).collect()), flow.value(4));
        let cooperative = flow.record(|| flow.launch(swap_and_count(x.rw())))?;
        flow.run(&looping(flow, &cooperative, &left)?)?;
        assert_eq!(flow.take(x)?, Vec::from_iter(4..68));

        let plain = adding(flow, &on_device(flow, 1)?, &on_device(flow, 0)?, 2)?.repeat(5)?;
        assert_eq!(counting(["cuGraphLaunch"], || flow.run(&plain)?.wait())?, [1]);
        Ok(())
    });
}

/// Each sum has an array of its own size, so that the bytes tell which was moved.
fn scattered(flow: &Flow) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(1);
    let pair = |len| [(); 2].map(|()| flow.data(vec![1_i64; len]));
    let pairs = [pair(1), pair(100), pair(10_000)];
    for _ in 0..100 {
        let (pair, from) = (&pairs[random.usize(..3)], random.usize(..2));
        let (x, y, place) = (&pair[from], &pair[1 - from], flow.device(random.usize(..3))?);
        let add = || flow.parallel_for(1, axpy(1, x, y.rw()).on(place));
        match random.u8(..4) {
            0 => flow.task((x, y.rw()), |_| ()),
            1 => flow.run(&flow.record(|| add().and_then(|_| add()))?.repeat(2)?),
            _ => add(),
        }?
        .wait()?;
    }
    Ok(())
}

#[test]
#[ignore = "needs the simulated driver: `scripts/test-all cuda`"]
fn a_dry_run_foretells_the_copies_and_makes_no_call() {
    on_gpus(3, |flow| {
        let (machine, mut foretold) = (Machine::gpus(3, GpuModel::H100), Vec::new());
        let rehearse = || machine.dry_run(scattered).map(|it| foretold = it.transfers().to_vec());
        let calls = ["cuCtxSetCurrent", "cuCtxPushCurrent_v2", "nvrtcCompileProgram", "allocated"];
        assert_eq!(counting(calls, rehearse)?, [0; 4]);

        let sum = |measure: fn(&Transfer) -> Option<usize>| {
            foretold.iter().filter_map(measure).sum::<usize>() as u64
        };
        let expected = [
            sum(|it| (it.from() == "host").then_some(it.bytes())),
            sum(|it| (it.to() == "host").then_some(it.bytes())),
            sum(|it| (it.from() != "host" && it.to() != "host").then_some(1)),
        ];
        // The first use of each link tests it, with copies of its own.
        scattered(flow)?;
        let moves = ["uploaded", "downloaded", "cuMemcpyPeerAsync"];
        assert_eq!(counting(moves, || scattered(flow))?, expected);
        assert!(expected.iter().all(|&count| count > 10));
        Ok(())
    });
}

/// Builds, updates and launches graphs, with a loop and without.
fn exercise(flow: &Flow) -> Result<bool> {
    let [x, y, other] = [1, 0, 2].map(|value| flow.data(vec![value; 10]));
    let (left, squares) = (flow.scalar(), flow.scalar());
    let submit = || {
        let plan = flow.record(|| {
            flow.parallel_for((), fill(2, left.write()))?;
            flow.run(&looping(flow, &adding(flow, &x, &y, 1)?, &left)?)?;
            flow.task(y.rw(), |y| y[0] = 0)?;
            flow.run(&adding(flow, &x, &y, 2)?)?;
            flow.parallel_for(10, dot(&y, &y, squares.write()).on(flow.device(1)?))
        })?;
        flow.run(&plan)?;
        flow.run(&plan.with(&x, &other)?)?;
        flow.wait(&squares)
    };
    let outcome = submit();
    match &outcome {
        Ok(squares) => assert_eq!(*squares, 4 * 4 + 9 * 12 * 12),
        Err(error) => assert!(error.to_string().contains("simulated error"), "{error}"),
    }
    assert_eq!(flow.wait(&x)?, [1; 10]);
    Ok(outcome.is_ok())
}

#[test]
#[ignore = "needs the simulated driver: `scripts/test-all cuda`"]
fn any_call_for_a_graph_can_fail() {
    fail_each_call(exercise);
}

#[test]
#[ignore = "needs the simulated driver: `scripts/test-all cuda`"]
fn each_rank_replays_its_own_kernels_as_a_graph() {
    alone(|| {
        let program = |flow: &Flow| {
            let [x, y, z] = [1, 0, 0].map(|value| flow.data(vec![value; 100]));
            flow.set_owner(&y, 0).and(flow.set_owner(&z, 1))?;
            let plan = flow.record(|| {
                flow.run(&adding(flow, &x, &y, 10)?)?;
                flow.run(&adding(flow, &y, &z, 10)?)
            })?;
            (0..4).try_for_each(|_| flow.run(&plan)?.wait())?;
            // The counts are of both ranks, which the waits keep in step.
            let calls = ["cuGraphInstantiateWithFlags", "cuGraphLaunch"];
            let before = calls.map(count);
            flow.wait_all()?;
            // Each of these is a new binding.
            (0..3).try_for_each(|_| flow.run(&plan.with(&x, &x)?)?.wait())?;
            assert_eq!(calls.map(count), [before[0], before[1] + 2 * 3]);
            assert_eq!(flow.wait(&z)?, [100 * (1..=7).sum::<i64>(); 100]);
            Ok(())
        };
        Cluster::threads(2).settings(|_| settings(1, 2)).run(program)
    });
}
