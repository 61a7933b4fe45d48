//! Described machines.

use stf_core::prelude::*;
use stf_core::{ErrorKind, GpuModel, Machine, Result, Schedule};
use stf_kernels::{axpy, dot, fill, grid_reduce};

use crate::common::expect_error;

const MIB: usize = 1 << 20;

#[kernel]
async fn centre(th: thread_hierarchy![con, con], x: ViewMut<f32>) {
    let mut sum = 0.0;
    for i in th.partition(x.shape()) {
        sum += x[i];
    }
    let mean = grid_reduce::<op::Add, f32>(th.group(), sum).await / x.len() as f32;
    for i in th.partition(x.shape()) {
        x[i] -= mean;
    }
}

#[kernel]
fn test(only: Point<0>, norm: f32, goes_on: ViewMut<u8, 0>) {
    goes_on[only] = (norm > 1.0) as u8;
}

fn loaded(flow: &Flow, name: &'static str, len: usize) -> Result<Data<f32>> {
    let data = flow.unwritten([len]).named(name);
    flow.submit(Task::new(data.write(), |_| unreachable!("nothing runs")).named("load"))?;
    Ok(data)
}

fn program(flow: &Flow, has_extra_task: bool) -> Result<()> {
    let (x, y) = (loaded(flow, "x", MIB)?, flow.unwritten([MIB]).named("y"));
    let (norm, goes_on) = (flow.scalar().named("norm"), flow.value(1).named("goes_on"));
    flow.parallel_for(MIB, fill(0.0, y.write()).on(flow.device(1)?))?;
    if has_extra_task {
        flow.parallel_for(MIB, fill(1.0, y.write()).named("extra").on(flow.device(1)?))?;
    }
    flow.parallel_for(MIB, axpy(2.0, &x, y.rw()).on(flow.device(1)?))?;
    flow.launch(centre(y.rw()).on(flow.all_devices()))?.wait()?;
    let step = flow.record(|| {
        flow.parallel_for(MIB, axpy(-0.1, &x, y.rw()))?;
        flow.parallel_for(MIB, dot(&y, &y, norm.write()))?;
        flow.parallel_for((), test(&norm, goes_on.write()))
    })?;
    flow.run(&step.repeat_while(&goes_on)?.named("descend"))?;
    flow.submit(Task::new(&y, |_| unreachable!("nothing runs")).named("save"))?;
    flow.wait_all()
}

fn schedule(machine: Machine, has_extra_task: bool) -> Schedule {
    machine.dry_run(|flow| program(flow, has_extra_task)).unwrap()
}

#[test]
fn the_text_shows_each_decision() {
    insta::assert_snapshot!(schedule(Machine::h100s(2), false));
}

#[test]
fn cpu_devices_share_the_host_s_memory() {
    let schedule = schedule(Machine::cpu(4).cpu_devices(2), false);
    assert!(schedule.transfers().is_empty());
    assert!(schedule.peak_memory().eq([("host", 8 * MIB + 5)]));
    assert!(schedule.to_string().contains("on cpu0-1 as 2 x 2 x 1,"), "{schedule}");
}

#[test]
fn a_small_change_is_a_small_diff() {
    let [old, new] = [false, true].map(|extra| schedule(Machine::h100s(2), extra).to_string());
    assert_eq!(old, schedule(Machine::h100s(2), false).to_string());
    let only_in = |one: &str, other: &str| -> Vec<String> {
        one.lines().filter(|line| !other.lines().any(|it| it == *line)).map(Into::into).collect()
    };
    assert_eq!(only_in(&old, &new), ["    after load, fill"]);
    let added =
        ["extra: parallel_for 0..1048576 on cuda1", "    after fill", "    after load, extra"];
    assert_eq!(only_in(&new, &old), added);
}

#[test]
fn the_model_decides_geometry_placement_and_time() {
    let small = GpuModel::A100.multiprocessors(3).peer_link(0).host_link(1 << 20);
    let schedule = schedule(Machine::gpus(2, small), false);
    assert!(
        schedule.to_string().contains("cuda0 stream 0 runs 24 cooperating blocks of 256"),
        "{schedule}"
    );
    // x goes up, y and x cross over, and y comes down, each in four seconds.
    assert_eq!(schedule.critical_time().as_secs(), 16);
}

#[test]
fn memory_is_counted_while_handles_live_and_nothing_is_allocated() {
    let huge = 4 << 30;
    let temporaries = |flow: &Flow, kept: usize| {
        let (total, mut alive) = (flow.value(0.0), std::collections::VecDeque::new());
        for _ in 0..100 {
            let x = loaded(flow, "x", huge)?;
            flow.parallel_for(huge, dot(&x, &x, total.rw()))?;
            alive.push_front(x);
            alive.truncate(kept);
        }
        Ok(())
    };
    let schedule = Machine::h100s(1).dry_run(|flow| temporaries(flow, 2)).unwrap();
    assert!(
        schedule
            .peak_memory()
            .map(|(memory, bytes)| (memory, bytes >> 30))
            .eq([("host", 48), ("cuda0", 48)])
    );
    assert_eq!(schedule.transfers().len(), 101);
    assert_eq!(schedule.critical_path().len(), 101);

    let evicting = Machine::h100s(1).dry_run(|flow| temporaries(flow, 4)).unwrap();
    assert!(evicting.peak_memory().map(|(_, bytes)| bytes >> 30).eq([80, 64]));
    let small = Machine::gpus(1, GpuModel::H100.memory(1 << 30, 1));
    expect_error(
        small.dry_run(|flow| temporaries(flow, 1)),
        ErrorKind::Resources,
        &["task `dot`", "for `x` on cuda0"],
    );
}

#[test]
fn borrowed_memory_is_written_back_after_its_last_writer() {
    let mut values = [1.0; 100];
    let program = |flow: &Flow| {
        flow.scope(|scope| {
            flow.parallel_for(100, fill(2.0, scope.borrow_mut(&mut values).write()))
        })?;
        flow.parallel_for(1, fill(2.0, flow.unwritten([1]).write()).named("later"))
    };
    let schedule = Machine::h100s(1).dry_run(program).unwrap();
    assert!(schedule.transfers().iter().map(|it| (it.task(), it.to())).eq([("fill", "host")]));
    assert_eq!(values, [1.0; 100]);
}

#[test]
fn the_critical_path_takes_a_run_as_one_task() {
    let program = |flow: &Flow| {
        let (small, large) = (loaded(flow, "small", MIB)?, flow.unwritten([2 * MIB]));
        let plan = flow.record(|| {
            flow.parallel_for(1, fill(0.0, small.write()).named("short"))?;
            flow.parallel_for(1, fill(0.0, large.write()).named("long"))
        })?;
        flow.run(&plan)?;
        flow.submit(Task::new(&small, |_| ()).named("last"))
    };
    let schedule = Machine::cpu(2).dry_run(program).unwrap();
    assert!(schedule.critical_path().eq(["load", "plan/long", "last"]), "{schedule}");
}

#[test]
fn what_a_dry_run_cannot_do_is_an_error() {
    let on_one = |program: fn(&Flow) -> Result<i32>| Machine::h100s(1).dry_run(program);
    expect_error(on_one(|flow| flow.wait(&flow.value(1))), ErrorKind::Usage, &["in a dry run"]);
    expect_error(on_one(|flow| flow.task((), |()| 1)?.wait()), ErrorKind::Usage, &["in a dry run"]);
    expect_error(
        on_one(|flow| flow.task(&flow.scalar(), |x| *x)?.wait()),
        ErrorKind::Unwritten,
        &[],
    );
    expect_error(on_one(|flow| flow.device(1).map(|_| 0)), ErrorKind::Mapping, &["no device 1"]);
    let broken = Machine::gpus(1, GpuModel::H100.multiprocessors(0));
    for machine in [Machine::h100s(0), Machine::h100s(65), Machine::cpu(0), broken] {
        expect_error(machine.dry_run(|_| Ok(())), ErrorKind::Config, &[]);
    }
}

#[test]
fn a_gpu_that_wants_a_whole_array_keeps_the_part_that_it_wrote() -> Result<()> {
    let schedule = Machine::h100s(3).dry_run(|flow| {
        let (x, y) = (flow.unwritten(3 * MIB).named("x"), flow.unwritten(3 * MIB));
        flow.parallel_for(x.shape(), fill(1_u8, x.write()).on(flow.all_devices()))?;
        flow.parallel_for(y.shape(), fill(1_u8, y.write()).on(flow.all_devices()))?;
        flow.parallel_for(y.shape(), axpy(2, x.halo(x.len()), y.rw()).on(flow.all_devices()))
    })?;
    let linked = schedule.transfers().iter().filter(|it| it.from() != it.to());
    assert_eq!(linked.map(|it| it.bytes()).sum::<usize>(), 3 * 2 * MIB);
    Ok(())
}

#[test]
fn a_gpu_too_large_to_count_with_is_refused() {
    for model in [GpuModel::A100.multiprocessors(usize::MAX), GpuModel::A100.shared_memory(1 << 32)]
    {
        expect_error(
            Machine::gpus(1, model).dry_run(|_| Ok(())),
            ErrorKind::Config,
            &["below 2^32"],
        );
    }
}

#[test]
fn regions_that_are_cut_late_stay_on_the_gpu_of_their_whole() {
    let copy_a_corner = |flow: &Flow| {
        let queue = flow.queue(flow.device(1)?)?;
        let (x, y) = (queue.allocate([1024; 2])?, queue.allocate([512; 2])?);
        queue.fill(&x, 1_u8)?;
        queue.fill(&y, 2)?;
        queue.copy(&x.slice([8..16, 8..16])?, &y.slice([0..8, 0..8])?)?;
        queue.copy(&y, &queue.allocate([512; 2])?).map(drop)
    };
    for is_recorded in [false, true] {
        let schedule = Machine::h100s(2).dry_run(|flow| match is_recorded {
            true => flow.run(&flow.record(|| copy_a_corner(flow))?).map(drop),
            false => copy_a_corner(flow),
        });
        let schedule = schedule.unwrap();
        assert!(schedule.transfers().is_empty(), "{schedule}");
    }
}

#[test]
fn a_region_is_cut_where_tasks_that_ran_have_left_its_whole() {
    let schedule = Machine::h100s(2).dry_run(|flow| {
        let (recorded, x) = (flow.unwritten([MIB]), loaded(flow, "x", MIB)?);
        let filling = |data: &Data<f32>, device| {
            flow.record(|| flow.parallel_for(MIB, fill(1.0, data.write()).on(flow.device(device)?)))
        };
        flow.run(&filling(&recorded, 1)?.with(&recorded, &x)?)?;
        let _never_run = filling(&x, 0)?;
        expect_error(flow.task((x.rw(), &x), |_| ()), ErrorKind::Overlap, &["`x`"]);
        flow.task(&x.slice(0..4)?, |_| ()).map(drop)
    });
    let schedule = schedule.unwrap();
    assert!(schedule.transfers().iter().map(|it| it.bytes()).eq([16]), "{schedule}");
}

#[test]
fn a_kernel_with_remote_accesses_counts_as_work_of_its_gpu() -> Result<()> {
    #[kernel]
    fn post(i: Point, x: View<u32>, inbox: Remote<u32>) {
        inbox.put(0, x[i]);
    }

    let schedule = Machine::h100s(1).dry_run(|flow| {
        let x = flow.unwritten([1 << 30]);
        flow.parallel_for(x.shape(), fill(1, x.write()))?;
        flow.parallel_for(x.shape(), post(&x, flow.symmetric(vec![0]).remote()))
    })?;
    // On the host, 4 GiB would first be copied back, and then take 0.2 s to read.
    assert!(schedule.transfers().iter().all(|it| it.to() != "host"), "{schedule}");
    assert!(schedule.predicted_time().as_secs_f64() < 0.01, "{schedule}");
    Ok(())
}
