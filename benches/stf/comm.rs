//! Two ranks, as in `peers/comm_mpi.cpp`.

use anyhow::{Result, ensure};
use stf_core::Cluster;
use stf_core::prelude::*;

use crate::measure::{Times, repeat, report, row, seconds};

const SAMPLES: usize = 15;
const PUTS: usize = 5000;

/// Seconds one way. The array moves because tasks on the two ranks write it in turn.
fn ping_pong(flow: &Flow, words: u64, trips: u64) -> Result<Times> {
    let data = flow.unwritten([words as usize]);
    repeat(SAMPLES, || {
        let (rank, expected) = (flow.rank() as u64, move |at| if at == 0 { trips } else { at });
        let fill = move |data: &mut [u64]| (0..).zip(data).for_each(|(at, it)| *it = at + rank);
        flow.submit(Task::new(data.overwrite(), fill).on_rank(0))?.wait()?;
        let time = seconds(|| {
            for _ in 0..trips {
                flow.submit(Task::new(data.rw(), |data| data[0] += 1).on_rank(1))?;
                flow.submit(Task::new(data.rw(), |_| ()).on_rank(0))?;
            }
            Ok(flow.wait_all()?)
        })?;
        let is_right =
            flow.task(&data, move |data| (0..).zip(data).all(|(at, it)| *it == expected(at)))?;
        ensure!(is_right.wait()?, "the payload of the ping-pong is wrong");
        Ok(time / trips as f64 / 2.0)
    })
}

#[kernel]
fn put_and_quiet(_th: thread_hierarchy![con(1)], base: u64, slots: Remote<u64>) {
    if slots.rank() == 0 {
        for at in 0..slots.len() {
            slots.on(1).put(at, base + at as u64);
            slots.quiet();
        }
    }
}

fn puts(flow: &Flow) -> Result<Times> {
    let (slots, mut base) = (flow.symmetric(vec![0; PUTS]), 0);
    repeat(SAMPLES, || {
        base += PUTS as u64;
        flow.wait_all()?;
        let time = seconds(|| Ok(flow.launch(put_and_quiet(base, slots.remote()))?.wait()?))?;
        let is_right = flow.wait(&slots)?.into_iter().eq(base..base + PUTS as u64);
        ensure!(is_right || flow.rank() == 0, "the payload of the puts is wrong");
        Ok(time / PUTS as f64)
    })
}

fn measure(flow: &Flow) -> Result<()> {
    ensure!(flow.ranks() == 2, "it needs two ranks: use `benches/run comm`");
    let (small, large, put) =
        (ping_pong(flow, 1, 5000)?, ping_pong(flow, 1 << 19, 20)?, puts(flow)?);
    if flow.rank() == 0 {
        report("pingpong-8B", &small, "us", 1e6);
        for (parameter, time) in [("best", large.best), ("median", large.median)] {
            row("pingpong-4MiB", parameter, f64::from(4 << 20) / time / 1e9, "GB/s");
        }
        report("put-flush-8B", &put, "us", 1e6);
    }
    Ok(())
}

pub fn run() -> Result<()> {
    Cluster::new().settings(|_| Flow::builder().devices("cpu")).run(|flow| Ok(measure(flow)))?
}
