//! Random programs that mix the features give the result of running their tasks in order: partial
//! writes, regions, reshapes, swaps, plans and their loops, rebinding, queues, gates, commutative updates, spawned
//! threads, freezing and failures, from one thread, from several, from async code and on ranks.

mod model;
mod operation;
mod program;

use std::rc::Rc;
use std::thread;

use stf_core::{Builder, Cluster, Flow, Result};
use tokio::task::LocalSet;

use self::program::{Program, Totals};
use crate::common::{seeds, settings, within_timeout};

fn builder(seed: u64) -> Builder {
    let (devices, workers) = ([3, 1, 2][seed as usize % 3], [1, 2, 2, 5][seed as usize / 3 % 4]);
    settings(devices, workers).helping(!seed.is_multiple_of(5))
}

/// Every other seed injects failures.
fn for_each_seed(count: u64, run: fn(u64, bool) -> Result<()>) {
    for seed in seeds(count) {
        println!("seed {seed}");
        within_timeout(move || run(seed, seed % 2 == 1));
    }
}

fn run_alone(flow: &Flow, seed: u64, may_fail: bool) -> Result<()> {
    let totals = Totals::new(flow);
    Program::new(flow, &totals, seed, may_fail)?.run()?;
    totals.check(flow, may_fail)
}

#[test]
fn random_combinations_give_the_sequential_result() {
    for_each_seed(120, |seed, may_fail| run_alone(&builder(seed).build()?, seed, may_fail));
}

#[test]
fn random_combinations_on_ranks_give_the_sequential_result() {
    for_each_seed(36, |seed, may_fail| {
        let cluster = Cluster::threads(2 + seed as usize / 2 % 3).settings(move |_| builder(seed));
        let cluster = if seed % 7 == 0 { cluster.shuffled(seed) } else { cluster };
        cluster.run(|flow| run_alone(flow, seed, may_fail))
    });
}

#[test]
fn random_combinations_from_several_threads_give_the_sequential_result() {
    for_each_seed(12, |seed, may_fail| {
        let flow = &builder(seed).build()?;
        let totals = &Totals::new(flow);
        thread::scope(|scope| {
            let run = move |at| Program::new(flow, totals, 4 * seed + at, may_fail)?.run();
            let threads = Vec::from_iter((0..4).map(|at| scope.spawn(move || run(at))));
            threads.into_iter().try_for_each(|thread| thread.join().unwrap())
        })?;
        totals.check(flow, may_fail)
    });
}

#[test]
fn random_combinations_from_async_code_give_the_sequential_result() {
    for_each_seed(12, |seed, may_fail| {
        let (flow, futures) = (Rc::new(builder(seed).build()?), LocalSet::new());
        let totals = Rc::new(Totals::new(&flow));
        let handles = Vec::from_iter((0..4).map(|at| {
            let (flow, totals) = (Rc::clone(&flow), Rc::clone(&totals));
            futures.spawn_local(async move {
                Program::new(&flow, &totals, 4 * seed + at, may_fail)?.run_awaiting().await
            })
        }));
        let executor = tokio::runtime::Builder::new_current_thread().build().unwrap();
        handles.into_iter().try_for_each(|handle| futures.block_on(&executor, handle).unwrap())?;
        totals.check(&flow, may_fail)
    });
}
