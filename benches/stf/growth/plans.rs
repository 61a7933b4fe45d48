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

/// Records and runs tasks that each update a random datum from another. There is a datum for every
/// ten tasks, so edges grow longer with the plan.
pub fn random_edges(size: usize) -> Result<Duration> {
    let (flow, count) = (flow()?, size / 10);
    let mut state = 1_u64;
    let mut below = |end: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % end
    };
    let pairs = Vec::from_iter((0..size).map(|_| {
        let to = below(count);
        (to, (to + 1 + below(count - 1)) % count)
    }));
    let update = |to: u64, from: u64| to.wrapping_mul(31).wrapping_add(from);
    let mut expected = Vec::from_iter(0..count as u64);
    let cells = Vec::from_iter(expected.iter().map(|&value| flow.value(value)));
    let start = Instant::now();
    let plan = flow.record(|| {
        pairs.iter().try_for_each(|&(to, from)| {
            flow.task((cells[to].rw(), &cells[from]), move |(to, from)| *to = update(*to, *from))
                .map(drop)
        })
    })?;
    flow.run(&plan)?.wait()?;
    let time = start.elapsed();
    pairs.iter().for_each(|&(to, from)| expected[to] = update(expected[to], expected[from]));
    for (cell, expected) in cells.iter().zip(expected) {
        ensure!(flow.wait(cell)? == expected, "the tasks ran in a wrong order");
    }
    Ok(time)
}
