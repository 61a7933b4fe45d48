//! Policies, prefetching and eviction, as dry runs show them, and policies in real runs.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use stf_core::prelude::*;
use stf_core::{
    Choice, Cluster, EarliestFinish, ErrorKind, GpuModel, Machine, Place, Policy, Result,
    RoundRobin, Schedule,
};
use stf_kernels::{axpy, fill};

use crate::common::{cpu_settings, eagerly, expect_error, on, settings, within_timeout};

const MIB: usize = 1 << 20;

fn loaded(flow: &Flow, name: impl Into<String>, bytes: usize) -> Result<Data<u8>> {
    let data = flow.unwritten([bytes]).named(name.into());
    flow.submit(Task::new(data.write(), |_| ()).named("load")).map(|_| data)
}

fn places(schedule: &Schedule) -> Vec<String> {
    let text = schedule.to_string();
    text.lines().filter_map(|line| Some(line.split_once(" on ")?.1.to_owned())).collect()
}

#[test]
fn earliest_finish_weighs_speed_against_copies_and_queues() -> Result<()> {
    let [slow, fast] = [GpuModel::A100, GpuModel::H100].map(|it| it.host_link(1 << 32));
    let machine = Machine::gpus(1, slow).and_gpus(1, fast).cpu_devices(1);
    let schedule = machine.placement(EarliestFinish).dry_run(|flow| {
        let (x, y) = (loaded(flow, "x", 1000 * MIB)?, loaded(flow, "y", 1000 * MIB)?);
        let pass = |flops| flow.parallel_for(1, axpy(1, &x, y.rw()).flops(flops));
        // Copying would take longer than computing; then it is worth it; then the data is there.
        [0, 1 << 44, 0].into_iter().try_for_each(|flops| pass(flops).map(drop))?;
        (0..5).try_for_each(|_| {
            flow.parallel_for(1, fill(0_u8, flow.unwritten([1]).write()).flops(1 << 44)).map(drop)
        })
    })?;
    assert_eq!(places(&schedule)[..3], ["cpu0", "cuda1", "cuda1"]);
    // The slower GPU takes 3.4 times as long, and starts while the other is still busy.
    assert_eq!(places(&schedule)[3..], ["cuda0", "cuda1", "cuda1", "cuda1", "cuda0"]);
    Ok(())
}

#[test]
fn a_policy_is_asked_only_about_work_that_names_no_place_and_not_offered_what_is_too_small()
-> Result<()> {
    let machine = Machine::h100s(2).and_gpus(1, GpuModel::H100.memory(MIB, 1 << 40));
    let schedule = machine.placement(RoundRobin).dry_run(|flow| {
        let (small, large) = (flow.unwritten([1]), flow.unwritten([2 * MIB]));
        for data in [&small, &small, &small, &large, &large, &large] {
            flow.parallel_for(1, fill(0_u8, data.write()))?;
            flow.task(data, |_| ())?;
        }
        flow.parallel_for(1, fill(0, small.write()).on(flow.device(2)?))
    })?;
    assert_eq!(places(&schedule), [0, 1, 2, 1, 0, 1, 2].map(|gpu| format!("cuda{gpu}")));
    Ok(())
}

#[test]
fn a_policy_that_chooses_no_candidate_is_refused() {
    let foreign = cpu_settings(5, 1).build().unwrap().all_devices();
    on(settings(2, 2).placement(move |_: &Choice<'_>| foreign), |flow| {
        let refused = flow.parallel_for(1, fill(0, flow.unwritten([1]).write()));
        expect_error(refused, ErrorKind::Mapping, &["task `fill`", "policy chose cpu0-4"]);
        Ok(())
    });
}

#[test]
fn a_policy_sees_the_times_that_were_measured() {
    #[derive(Clone, Default)]
    struct Watcher(Arc<Mutex<Vec<(bool, Duration)>>>);

    impl Policy for Watcher {
        fn choose(&self, choice: &Choice<'_>) -> Place {
            let only = &choice.candidates()[0];
            assert_eq!(choice.task(), "nap");
            self.0.lock().unwrap().push((only.is_measured(), only.finish() - only.start()));
            only.place()
        }
    }
    let (watcher, nap) = (Watcher::default(), Duration::from_millis(20));
    eagerly(cpu_settings(1, 2).placement(watcher.clone()), move |flow| {
        let task =
            || Task::new((), move |()| std::thread::sleep(nap)).cuda(|_, ()| Ok(())).named("nap");
        (0..2).try_for_each(|_| flow.submit(task())?.wait())
    });
    let seen = watcher.0.lock().unwrap();
    assert!(
        matches!(seen[..], [(false, guess), (true, measured)] if guess < nap / 2 && measured > nap / 2),
        "{seen:?}"
    );
}

#[test]
fn stale_copies_are_evicted_first_and_modified_ones_last() -> Result<()> {
    let machine = Machine::gpus(1, GpuModel::H100.memory(3 * MIB + MIB / 2, 1 << 40));
    let schedule = machine.dry_run(|flow| {
        let [modified, shared, stale] =
            ["modified", "shared", "stale"].map(|name| loaded(flow, name, MIB).unwrap());
        flow.parallel_for(1, fill(0, modified.rw()))?;
        flow.prefetch(&shared, flow.device(0)?)?;
        flow.prefetch(&stale, flow.device(0)?)?;
        flow.task(stale.rw(), |_| ())?;
        let new = ["a", "b", "c", "d"].map(|name| flow.unwritten([MIB]).named(name));
        new.iter().try_for_each(|new| flow.parallel_for(1, fill(0_u8, new.write())).map(drop))
    })?;
    let text = schedule.to_string();
    let moves =
        text.lines().map(str::trim).filter(|it| it.starts_with("evict") || it.contains("to host"));
    let expected = [
        "evict stale from cuda0, stale",
        "evict shared from cuda0, shared",
        "copy modified from cuda0 to host, 1 MiB",
        "evict modified from cuda0, modified",
        "copy a from cuda0 to host, 1 MiB",
        "evict a from cuda0, modified",
    ];
    assert_eq!(Vec::from_iter(moves), expected);
    Ok(())
}

#[test]
fn data_that_is_prefetched_or_given_a_place_is_not_copied_for_its_task() -> Result<()> {
    let program = |flow: &Flow| {
        let (x, y) = (loaded(flow, "x", MIB)?, loaded(flow, "y", MIB)?);
        flow.prefetch(&x, flow.device(0)?)?;
        flow.prefetch(&y, flow.device(1)?)?;
        flow.parallel_for(1, axpy(1, &x, y.rw()).on(flow.device(1)?).data_on(&x, flow.device(0)?))
    };
    let schedule = Machine::h100s(2).dry_run(program)?;
    let copies = schedule.transfers().iter().map(|it| (it.task(), it.data(), it.to()));
    assert_eq!(Vec::from_iter(copies), [("prefetch", "x", "cuda0"), ("prefetch#2", "y", "cuda1")]);
    let unlinked = Machine::gpus(2, GpuModel::H100.peer_link(0)).dry_run(program);
    expect_error(unlinked, ErrorKind::Mapping, &["cuda1 cannot use `x` in the memory of cuda0"]);
    Ok(())
}

#[test]
fn places_for_data_and_for_host_tasks_are_checked() {
    on(settings(3, 2), |flow| {
        let (x, y) = (flow.data(vec![1; 99]).named("x"), flow.data(vec![2; 99]));
        flow.prefetch(&x, flow.grid(1..3)?)?;
        let work = axpy(3, &x, y.rw()).on(flow.grid(0..2)?);
        flow.parallel_for(99, work.data_on(&y, flow.device(2)?).data_on(&x, flow.device(1)?))?;
        assert_eq!(flow.wait(&y)?, [5; 99]);
        let stranger = flow.parallel_for(99, fill(0, y.write()).data_on(&x, flow.device(0)?));
        expect_error(stranger, ErrorKind::Usage, &["`x` is given a place, but is no argument"]);
        expect_error(flow.grid(2..4), ErrorKind::Mapping, &["no device 3"]);
        expect_error(flow.grid(1..1), ErrorKind::Mapping, &["one or more devices"]);
        Ok(())
    });
    let hostless = Machine::cpu(1).dry_run(|flow| flow.submit(Task::cuda_only((), |_, ()| Ok(()))));
    expect_error(hostless, ErrorKind::Mapping, &["only a `cuda` body, and cannot run on cpu0"]);
    let refused =
        Machine::h100s(1).dry_run(|flow| flow.submit(Task::new((), |()| ()).on(flow.device(0)?)));
    expect_error(refused, ErrorKind::Mapping, &["cannot run on cuda0 without a `cuda` body"]);
}

#[test]
fn a_cluster_times_its_tasks_on_the_cpu() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let noted = Arc::clone(&seen);
    let policy = move |choice: &Choice<'_>| {
        noted.lock().unwrap().push(choice.candidates()[0].is_measured());
        choice.candidates()[0].place()
    };
    // Only rank 0 has the policy, and it runs the task.
    let settings = move |rank| match rank {
        0 => cpu_settings(1, 2).placement(policy.clone()),
        _ => cpu_settings(1, 2),
    };
    within_timeout(|| {
        Cluster::threads(2).settings(settings).run(|flow| {
            let x = flow.data(vec![0; 1000]);
            (0..2).try_for_each(|_| flow.parallel_for(1000, fill(1, x.rw()))?.wait())
        })
    });
    assert_eq!(*seen.lock().unwrap(), [false, true]);
}
