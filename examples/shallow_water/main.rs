//! Waves on shallow water. A plan runs the fifteen kernels of a step strip by strip, and keeps the twelve
//! fields between them out of memory.

#[path = "../common/exit.rs"]
mod exit;
mod step;
#[path = "../common/timing.rs"]
mod timing;

use std::io::{Write, stdout};

use anyhow::{Result, ensure};
use clap::Parser;
use stf_core::prelude::*;
use stf_kernels::reduce;

use self::step::{Field, Intermediates, Water};

/// Lets a hump of water spread in a current, and checks that mass and momentum stay the same.
#[derive(Parser)]
#[command(name = "shallow_water", after_help = "STF_DEVICES and STF_WORKERS choose where it runs.")]
struct Args {
    /// The side of the grid
    #[arg(long, value_name = "N", default_value_t = 2048)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1 << 14))]
    size: u32,

    /// How many time steps
    #[arg(long, value_name = "S", default_value_t = 40)]
    steps: u32,

    /// Print what the optimiser does, on standard error
    #[arg(long)]
    explain: bool,
}

fn main() -> std::process::ExitCode {
    exit::exit_code(run(&Args::parse()))
}

fn reduced<Op: Reduction<f64>>(flow: &Flow, field: &Field) -> stf_core::Result<f64> {
    let total = flow.scalar();
    flow.parallel_for(field.shape(), reduce::<Op, _, _>(field, total.write()))?;
    flow.wait(&total)
}

fn run(&Args { size, steps, explain }: &Args) -> Result<()> {
    let ((before, after, crest), times) =
        timing::with_and_without_optimiser(explain, |flow, time| {
            let water = Water::new(flow, size as usize)?;
            let totals =
                || water.conserved().map(|it| reduced::<op::Add>(flow, it)).into_iter().collect();
            let before: stf_core::Result<Vec<_>> = totals();
            let step =
                flow.record(|| water.step(flow, &Intermediates::new(flow, water.depth.shape())))?;
            time(&step.named("step").repeat(steps.into())?)?;
            Ok((before?, totals()?, reduced::<op::Max>(flow, &water.depth)?))
        })?;

    let drifts =
        Vec::from_iter(before.iter().zip(&after).map(|(old, new)| (new / old - 1.0).abs()));
    for (drift, name) in drifts.iter().zip(["mass", "momentum down", "momentum across"]) {
        ensure!(*drift < 1e-10, "the {name} has drifted by {drift:e} of itself");
    }
    let mut out = stdout();
    writeln!(out, "mass: {:.9e}", after[0])?;
    writeln!(out, "crest: {crest:.9}")?;
    writeln!(out, "drift: {:.3e}", drifts.into_iter().fold(0.0, f64::max))?;
    Ok(write!(out, "{times}")?)
}
