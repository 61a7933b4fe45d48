//! Growth of recording, rebinding and running plans.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::flow;

/// Rebinds each datum of a plan in turn, and runs it.
pub fn rebinding(size: usize) -> Result<Duration> {
    let flow = flow()?;
    let [old, new] = [0, 1].map(|value| Vec::from_iter((0..size).map(|_| flow.value(value))));
    let mut plan =
        flow.record(|| old.iter().try_for_each(|x| flow.task(x.rw(), |x| *x += 1).map(drop)))?;
    let start = Instant::now();
    for (old, new) in old.iter().zip(&new) {
        plan = plan.with(old, new)?;
    }
    flow.run(&plan)?.wait()?;
    let time = start.elapsed();
    for (old, new) in old.iter().zip(&new) {
        ensure!((flow.wait(old)?, flow.wait(new)?) == (0, 2), "a task ran on the wrong datum");
    }
    Ok(time)
}

/// Records plans that each hold the one before and a task, and runs the last.
pub fn nesting(size: usize) -> Result<Duration> {
    let flow = flow()?;
    let count = flow.value(0);
    let add = || flow.task(count.rw(), |count| *count += 1);
    let start = Instant::now();
    let mut plan = flow.record(add)?;
    for _ in 1..size {
        plan = flow.record(|| flow.run(&plan).and_then(|_| add()))?;
    }
    flow.run(&plan)?;
    ensure!(flow.wait(&count)? == size, "a task was lost");
    Ok(start.elapsed())
}

/// Records and runs tasks that each read the results of two random earlier ones.
pub fn random_edges(size: usize) -> Result<Duration> {
    let flow = flow()?;
    let mut state = 1_u64;
    let mut below = |end: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % end
    };
    let sources = Vec::from_iter((1..=size).map(|task| [below(task), below(task)]));
    let update = |one: u64, other: u64| one.wrapping_mul(31).wrapping_add(other);
    let cells = Vec::from_iter((0..=size).map(|_| flow.value(1)));
    let start = Instant::now();
    let plan = flow.record(|| {
        cells[1..].iter().zip(&sources).try_for_each(|(own, sources)| {
            let accesses = (own.rw(), sources.map(|at| &cells[at]));
            flow.task(accesses, move |(own, [one, other])| *own = update(*one, *other)).map(drop)
        })
    })?;
    flow.run(&plan)?.wait()?;
    let time = start.elapsed();
    let mut expected = vec![1];
    sources.iter().for_each(|&[one, other]| expected.push(update(expected[one], expected[other])));
    for (cell, expected) in cells.iter().zip(expected) {
        ensure!(flow.wait(cell)? == expected, "the tasks ran in a wrong order");
    }
    Ok(time)
}
