//! Three of the NAS Parallel Benchmarks, checked against their published values.

mod cg;
mod ep;
mod mg;
mod sequence;
#[path = "../common/sparse.rs"]
#[allow(dead_code, reason = "the host looks up no entry")]
mod sparse;

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use stf_core::prelude::*;

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    /// Embarrassingly parallel: sums of Gaussian deviates
    Ep,
    /// Conjugate gradient: an eigenvalue of a random sparse matrix
    Cg,
    /// Multigrid: Poisson's equation on a periodic 3-D grid
    Mg,
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "UPPER")]
enum Class {
    S,
    W,
    A,
}

/// Runs one of the NAS Parallel Benchmarks, and checks its result.
#[derive(Parser)]
#[command(name = "npb", after_help = "STF_DEVICES and STF_WORKERS choose where it runs.")]
struct Args {
    #[arg(ignore_case = true)]
    benchmark: Benchmark,

    /// The size of the problem
    #[arg(ignore_case = true)]
    class: Class,
}

fn report(name: &str, found: f64, published: f64, tolerance: f64) -> Result<()> {
    println!("{name}: {found:.15e}");
    ensure!((found / published - 1.0).abs() <= tolerance, "{name} should be {published:.15e}");
    Ok(())
}

fn timed<T>(work: impl FnOnce() -> stf_core::Result<T>) -> Result<T> {
    let start = Instant::now();
    let result = work()?;
    println!("seconds: {:.3}", start.elapsed().as_secs_f64());
    Ok(result)
}

fn main() -> Result<()> {
    let (Args { benchmark, class }, flow) = (Args::parse(), Flow::new()?);
    match benchmark {
        Benchmark::Ep => {
            let (power, published) = match class {
                Class::S => (24, [-3.247_834_652_034_74e3, -6.958_407_078_382_297e3]),
                Class::W => (25, [-2.863_319_731_645_753e3, -6.320_053_679_109_499e3]),
                Class::A => (28, [-4.295_875_165_629_892e3, -1.580_732_573_678_431e4]),
            };
            let [sx, sy] = timed(|| ep::sums(&flow, 1 << power))?;
            report("sx", sx, published[0], 1e-8)?;
            report("sy", sy, published[1], 1e-8)
        }
        Benchmark::Cg => {
            let (rows, entries, shift, published) = match class {
                Class::S => (1400, 7, 10.0, 8.597_177_507_864_8),
                Class::W => (7000, 8, 12.0, 10.362_595_087_124),
                Class::A => (14_000, 11, 20.0, 17.130_235_054_029),
            };
            let a = cg::matrix(&flow, rows, entries, shift);
            report("zeta", shift + timed(|| cg::eigenvalue(&flow, &a, rows))?, published, 1e-10)
        }
        Benchmark::Mg => {
            let (side, published) = match class {
                Class::S => (32, 0.530_770_700_573_4e-4),
                Class::W => (128, 0.646_732_937_533_9e-5),
                Class::A => (256, 0.243_336_530_906_9e-5),
            };
            let charges = mg::charges(&flow, side)?;
            report("residual", timed(|| mg::residual_norm(&flow, &charges))?, published, 1e-8)
        }
    }
}
