//! Random atomic updates to a table that is shared out among the ranks, as in HPCC's RandomAccess.

#[path = "common/exit.rs"]
mod exit;
#[path = "common/ranks.rs"]
mod ranks;

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Parser;
use stf_core::prelude::*;

/// The update with that number. Its high half says where it goes.
#[device]
fn random(number: u64) -> u64 {
    let x = (number + 1) * 0x9e37_79b9_7f4a_7c15;
    (x ^ (x >> 29)) * 0xbf58_476d_1ce4_e5b9
}

#[device]
fn place_of(update: u64, words: usize) -> usize {
    (update >> 32) as usize % words
}

#[kernel]
fn scatter_updates(i: Point, table: Remote<u64>) {
    let update = random((i.index() * table.ranks() + table.rank()) as u64);
    let place = place_of(update, table.len() * table.ranks());
    table.on(place / table.len()).atomic_add(place % table.len(), update);
}

#[kernel]
fn count_wrong(i: Point, table: View<u64>, expected: View<u64>, wrong: Reduce<op::Add, u64>) {
    wrong.combine((table[i] != expected[i]) as u64);
}

/// This rank's part of the table, from making every rank's updates in turn.
fn replay(flow: &Flow, words: usize, updates: usize) -> Vec<u64> {
    let mut part = vec![0_u64; words];
    for update in (0..(updates * flow.ranks()) as u64).map(random) {
        let place = place_of(update, words * flow.ranks());
        if place / words == flow.rank() {
            part[place % words] = part[place % words].wrapping_add(update);
        }
    }
    part
}

/// Makes random atomic updates to a table on all ranks, and verifies it.
#[derive(Parser)]
#[command(name = "gups", after_help = "STF_DEVICES and STF_WORKERS choose where it runs.")]
struct Args {
    /// The words of the table on each rank
    #[arg(long, value_name = "N", default_value_t = 1 << 18)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1 << 27))]
    words: u32,

    /// The updates that each rank makes
    #[arg(long, value_name = "N", default_value_t = 1 << 20)]
    updates: u32,

    #[command(flatten)]
    ranks: ranks::Ranks,
}

fn main() -> std::process::ExitCode {
    exit::exit_code(run(&Args::parse()))
}

fn run(args: &Args) -> Result<()> {
    let (words, updates) = (args.words as usize, args.updates as usize);
    let wrong = args.ranks.cluster().run(|flow| {
        let (table, wrong) = (flow.symmetric(vec![0; words]).named("table"), flow.scalar());
        let expected = flow.symmetric(replay(flow, words, updates));
        flow.wait_all()?;
        let start = Instant::now();
        flow.parallel_for([updates], scatter_updates(table.remote()))?.wait()?;
        let (seconds, all) = (start.elapsed().as_secs_f64(), updates * flow.ranks());

        flow.parallel_for(table.shape(), count_wrong(&table, &expected, wrong.write()))?;
        let wrong = flow.wait(&wrong)?;
        if flow.rank() == 0 {
            println!("ranks: {}\nupdates: {all}\nerrors: {wrong}", flow.ranks());
            println!("gups: {:.4}", all as f64 / seconds / 1e9);
        }
        Ok(wrong)
    })?;
    ensure!(wrong == 0, "{wrong} words of the table are wrong");
    Ok(())
}
