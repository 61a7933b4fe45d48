//! What each rank of a large cluster would have to do.

use std::io::{Write, stdout};

use stf_core::{Flow, Machine, RankShare};

type Figure = (&'static str, usize, fn(&RankShare) -> f64);

const MIB: f64 = (1 << 20) as f64;

/// Each with its decimals.
const FIGURES: [Figure; 6] = [
    ("tasks", 0, |it| it.traffic().tasks() as f64),
    ("memory_mib", 1, |it| it.peak_memory() as f64 / MIB),
    ("messages_sent", 0, |it| it.traffic().messages_sent() as f64),
    ("messages_received", 0, |it| it.traffic().messages_received() as f64),
    ("sent_mib", 1, |it| it.traffic().bytes_sent() as f64 / MIB),
    ("submission_ms", 2, |it| it.submission_time().as_secs_f64() * 1e3),
];

/// Prints a line for each rank, and then the range of each figure.
pub fn report(ranks: usize, program: impl Fn(&Flow) -> stf_core::Result<()>) -> anyhow::Result<()> {
    let (mut out, mut shares) = (stdout(), Vec::new());
    for rank in 0..ranks.max(1) {
        let share = shares.push_mut(Machine::cpu(1).dry_run_rank(rank, ranks, &program)?);
        let figures =
            FIGURES.map(|(name, decimals, of)| format!("{name} {:.decimals$}", of(share)));
        writeln!(out, "rank {rank}: {}", figures.join(", "))?;
    }
    for (name, decimals, of) in FIGURES {
        let mut all = Vec::from_iter(shares.iter().map(of));
        all.sort_by(f64::total_cmp);
        let [least, median, most] = [0, ranks / 2, ranks - 1].map(|at| all[at]);
        writeln!(
            out,
            "{name}: least {least:.decimals$}, median {median:.decimals$}, most {most:.decimals$}"
        )?;
    }
    Ok(())
}
