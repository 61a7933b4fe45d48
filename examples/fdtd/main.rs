//! Maxwell's equations in a closed metal box, on Yee's staggered 3-D grid, over all devices.

#[path = "../common/exit.rs"]
mod exit;
mod fields;

use std::io::{Write, stdout};

use anyhow::{Result, ensure};
use clap::Parser;
use stf_core::Flow;

use self::fields::Fields;

/// Follows a pulse of light in a metal box, and checks that its energy stays the same.
#[derive(Parser)]
#[command(name = "fdtd", after_help = "STF_DEVICES and STF_WORKERS choose where it runs.")]
struct Args {
    /// The side of the box
    #[arg(long, value_name = "N", default_value_t = 96)]
    #[arg(value_parser = clap::value_parser!(u32).range(5..=2048))]
    size: u32,

    /// How many time steps
    #[arg(long, value_name = "S", default_value_t = 100)]
    steps: u32,

    /// The axis that is dealt out among the devices
    #[arg(long, value_name = "A", default_value_t = 0)]
    #[arg(value_parser = clap::value_parser!(u8).range(0..3))]
    axis: u8,
}

fn main() -> std::process::ExitCode {
    exit::exit_code(run(&Args::parse()))
}

fn run(&Args { size, steps, axis }: &Args) -> Result<()> {
    let flow = Flow::new()?;
    let fields = Fields::new(&flow, size as usize, axis.into())?;
    let [initial, _] = fields.energy()?;
    flow.run(&flow.record(|| fields.step())?.repeat(steps.into())?)?;
    let [electric, magnetic] = fields.energy()?;

    let drift = ((electric + magnetic) / initial - 1.0).abs();
    ensure!(drift < 1e-9, "the energy has drifted by {drift:e} of itself");
    let mut out = stdout();
    writeln!(out, "energy: {:.9e}", electric + magnetic)?;
    writeln!(out, "electric: {electric:.9e}")?;
    writeln!(out, "drift: {drift:.3e}")?;
    Ok(writeln!(out, "device: {}", flow.all_devices())?)
}
