//! Memory stays flat, and no thread is left behind.

use std::time::{Duration, Instant};
use std::{fs, thread};

use stf_core::prelude::*;
use stf_core::{Cluster, Result};
use stf_kernels::axpy;

use crate::allocator::{live, peak_of};
use crate::alone;
use crate::common::{TIMEOUT, cpu_settings};

fn threads() -> usize {
    fs::read_dir("/proc/self/task").unwrap().count()
}

/// Once `warm_up` has run, `work` leaves no thread, and hardly a byte.
fn leaves_nothing(
    warm_up: impl FnOnce() -> Result<()>,
    work: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let before = threads();
    warm_up()?;
    let (bytes, start) = (live(), Instant::now());
    work()?;
    let seconds = start.elapsed().as_secs_f64();
    // Those of blocking tasks end by themselves.
    while threads() > before {
        assert!(start.elapsed() < TIMEOUT, "{} threads are left", threads() - before);
        thread::sleep(Duration::from_millis(1));
    }
    let left = live().saturating_sub(bytes);
    println!("{seconds:.1} s, no thread and {left} bytes left");
    assert!(left < 16 << 10);
    Ok(())
}

/// Host tasks and kernels on a few cells, and now and then on data that is made for them.
fn many_tasks(count: usize) -> Result<()> {
    let flow = cpu_settings(1, 2).build()?;
    let (cells, one) =
        (Vec::from_iter((0..61).map(|_| flow.data(vec![0_u64]))), flow.data(vec![1]));
    for (at, cell) in cells.iter().cycle().take(count).enumerate() {
        match at % 64 {
            0 => flow.parallel_for(1, axpy(1, &flow.data(vec![1]), cell.rw()))?,
            _ => flow.task((&one, cell.rw()), |(one, cell)| cell[0] += one[0])?,
        };
    }
    let total = cells.into_iter().map(|cell| Ok(flow.take(cell)?[0])).sum::<Result<u64>>()?;
    assert_eq!(total, count as u64);
    Ok(())
}

/// The peak follows how far the workers ever fall behind, which differs between runs. So the limit is
/// fixed, at about twice what the most tasks in flight take.
#[test]
#[ignore = "long: `scripts/test-all stress`"]
fn a_hundred_million_tasks_take_under_two_megabytes() {
    alone(|| {
        leaves_nothing(
            || many_tasks(1_000_000),
            || {
                let (peak, outcome) = peak_of(|| many_tasks(100_000_000));
                println!("a peak of {} KiB", peak >> 10);
                assert!(peak < 2 << 20);
                outcome
            },
        )
    });
}

/// With something of each kind that a flow could keep alive.
fn short_life(flow: &Flow) -> Result<()> {
    let (x, queue) = (flow.data(vec![1_u64; 8]), flow.queue(flow.device(0)?)?);
    flow.submit(Task::new(x.slice(0..4)?.rw(), |half| half[0] += 1).blocking())?;
    flow.run(&flow.record(|| queue.task(x.rw(), |x| x[1] = x[0]))?)?;
    flow.task(flow.symmetric(vec![0_u8]).remote(), |own| own.team().barrier())?;
    flow.wait(&x).map(|x| assert_eq!(x[..3], [2, 2, 1]))
}

#[test]
#[ignore = "long: `scripts/test-all stress`"]
fn ten_thousand_flows_are_made_and_dropped() {
    let flows =
        |count| (0..count).try_for_each(|at| short_life(&cpu_settings(1, 1 + at % 3).build()?));
    alone(move || leaves_nothing(|| flows(3), || flows(10_000)));
}

#[test]
#[ignore = "long: `scripts/test-all stress`"]
fn a_thousand_clusters_are_made_and_dropped() {
    let cluster = || Cluster::threads(3).settings(|_| cpu_settings(1, 1));
    let clusters = move |count| (0..count).try_for_each(|_| cluster().run(short_life));
    alone(move || leaves_nothing(|| clusters(3), || clusters(1000)));
}

fn submit_together(each: u64) -> Result<()> {
    let flow = cpu_settings(1, 2).build()?;
    let shared = flow.data(vec![0_u64; 16]);
    let submit = |own: usize| {
        let (sum, part) = (flow.value(0), shared.slice(own..own + 1)?);
        for turn in 1..=each {
            match turn % 1000 {
                0 => {
                    flow.task(shared.rw(), |all| all.iter_mut().for_each(|it| *it += 1))?.wait()?
                }
                _ => {
                    _ = flow.task((sum.rw(), part.rw()), move |(sum, part)| {
                        (*sum, part[0]) = (*sum * 3 % 1009 + turn, part[0] + 1)
                    })?
                }
            }
        }
        let expected =
            (1..=each).filter(|turn| turn % 1000 != 0).fold(0, |sum, turn| sum * 3 % 1009 + turn);
        flow.wait(&sum).map(|sum| assert_eq!(sum, expected))
    };
    thread::scope(|scope| {
        let submitters = Vec::from_iter((0..16).map(|own| scope.spawn(move || submit(own))));
        submitters.into_iter().try_for_each(|it| it.join().unwrap())
    })?;
    assert_eq!(flow.take(shared)?, [each + 15 * (each / 1000); 16]);
    Ok(())
}

#[test]
#[ignore = "long: `scripts/test-all stress`"]
fn sixteen_threads_submit_a_million_tasks_each() {
    alone(|| leaves_nothing(|| submit_together(1000), || submit_together(1_000_000)));
}
