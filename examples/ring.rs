//! One kernel on each rank passes a payload round the ring, with a put and a signal for each hop.

#[path = "common/exit.rs"]
mod exit;
#[path = "common/ranks.rs"]
mod ranks;

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Parser;
use stf_core::Is;
use stf_core::prelude::*;

/// Each rank adds its number plus one to every word. The signal counts how often the payload has come.
#[kernel]
async fn pass_round(
    th: thread_hierarchy![con(32)],
    laps: u64,
    payload: Remote<u64>,
    signal: Remote<u64>,
) {
    let (rank, is_first) = (payload.rank(), th.rank() == 0);
    for lap in 1..=laps {
        if is_first && rank > 0 {
            signal.wait_until(0, Is::AT_LEAST, lap).await;
        }
        th.sync().await;
        for at in (th.rank()..payload.len()).step_by(th.size()) {
            payload.put(at, payload.get(at) + rank as u64 + 1);
        }
        th.sync().await;
        if is_first {
            payload.on((rank + 1) % payload.ranks()).put_with_signal(payload, signal, 0, lap);
            if rank == 0 {
                signal.wait_until(0, Is::AT_LEAST, lap).await;
            }
        }
    }
}

/// Passes a payload round all ranks, each of which adds to it.
#[derive(Parser)]
#[command(name = "ring", after_help = "STF_DEVICES and STF_WORKERS choose where it runs.")]
struct Args {
    /// The words of the payload
    #[arg(long, value_name = "N", default_value_t = 128)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1 << 27))]
    words: u32,

    /// How often it goes round
    #[arg(long, value_name = "N", default_value_t = 100)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    laps: u32,

    #[command(flatten)]
    ranks: ranks::Ranks,
}

fn main() -> std::process::ExitCode {
    exit::exit_code(run(&Args::parse()))
}

fn run(args: &Args) -> Result<()> {
    let (words, laps) = (u64::from(args.words), u64::from(args.laps));
    let wrong = args.ranks.cluster().run(|flow| {
        let (is_first, ranks) = (flow.rank() == 0, flow.ranks() as u64);
        let payload = flow.symmetric((0..words).map(|at| if is_first { at } else { 0 }).collect());
        let signal = flow.symmetric(vec![0]);
        let work = pass_round(laps, payload.remote(), signal.remote());
        flow.compile(&work)?;
        let start = Instant::now();
        flow.launch(work)?.wait()?;
        let hop = start.elapsed().as_secs_f64() / (laps * ranks) as f64;

        let (payload, added) = (flow.wait(&payload)?, laps * ranks * (ranks + 1) / 2);
        if !is_first {
            return Ok(0);
        }
        println!("ranks: {ranks}\nhops: {}\nadded: {}", laps * ranks, payload[0]);
        println!("microseconds per hop: {:.1}", hop * 1e6);
        Ok(payload.into_iter().zip(added..).filter(|(found, expected)| found != expected).count())
    })?;
    ensure!(wrong == 0, "{wrong} words have come back wrong");
    Ok(())
}
