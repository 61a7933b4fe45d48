//! A fluid that is pushed along a channel, by the lattice Boltzmann method.

#[path = "../common/exit.rs"]
mod exit;
mod lattice;

use std::io::{Write, stdout};
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Parser;
use stf_core::prelude::*;

use crate::lattice::{EX, WEIGHTS, stream_and_collide};

/// At this rate of relaxation, a wall lies exactly halfway between a solid cell and the fluid.
const OMEGA: f32 = 1.071_796_8;

/// The speed in the middle of the channel once the flow is steady.
const TOP_SPEED: f32 = 0.05;

/// Pushes a fluid along a periodic channel, and checks its mass and speed against the exact solution.
#[derive(Parser)]
#[command(name = "lbm", after_help = "STF_DEVICES and STF_WORKERS choose where it runs.")]
struct Args {
    /// The cells between the walls
    #[arg(long, value_name = "N", default_value_t = 64)]
    #[arg(value_parser = clap::value_parser!(u32).range(8..=8192))]
    width: u32,

    /// The cells along the channel
    #[arg(long, value_name = "N", default_value_t = 512)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=8192))]
    length: u32,

    /// How many time steps
    #[arg(long, value_name = "S", default_value_t = 4000)]
    steps: u32,
}

fn main() -> std::process::ExitCode {
    exit::exit_code(run(&Args::parse()))
}

fn run(&Args { width, length, steps }: &Args) -> Result<()> {
    let flow = Flow::new()?;
    let (rows, columns) = (width as usize + 1, length as usize);
    let cells = rows * columns;
    let viscosity = (1.0 / OMEGA - 0.5) / 3.0;
    let force = 8.0 * viscosity * TOP_SPEED / (width * width) as f32;

    // The grid wraps around, so its first row is both walls.
    let solid =
        flow.array([rows, columns], (0..cells).map(|at| u8::from(at < columns)).collect())?;
    let at_rest = || (0..9 * cells).map(|at| WEIGHTS[at / cells]).collect();
    let mut grids =
        [flow.array([9, rows, columns], at_rest())?, flow.unwritten([9, rows, columns])];
    let start = Instant::now();
    for _ in 0..steps {
        let [old, new] = &grids;
        let work =
            stream_and_collide([OMEGA, force / OMEGA], &solid, old.periodic(), new.overwrite());
        flow.parallel_for(solid.shape(), work.on(flow.all_devices()))?;
        grids.reverse();
    }
    let f = flow.wait(&grids[0])?;
    let seconds = start.elapsed().as_secs_f64();

    let drift = (f.iter().map(|&it| f64::from(it)).sum::<f64>() / cells as f64 - 1.0).abs();
    let middle = rows / 2;
    let momentum: f32 = (0..9).map(|q| EX[q] as f32 * f[q * cells + middle * columns]).sum();
    // The populations have had this step's push, of which the speed includes half.
    let speed = f64::from(momentum - force / 2.0);
    let time = f64::from(steps) * f64::from(viscosity) / f64::from(width).powi(2);
    let error = (speed / f64::from(TOP_SPEED)
        - exact_speed((middle as f64 - 0.5) / f64::from(width), time))
    .abs();
    let mut out = stdout();
    writeln!(out, "speed: {speed:.6e}")?;
    writeln!(out, "error: {error:.3e}")?;
    writeln!(out, "mass drift: {drift:.3e}")?;
    writeln!(out, "cells per second: {:.3e}", cells as f64 * f64::from(steps) / seconds)?;
    ensure!(drift < 1e-6 + 1e-7 * f64::from(steps), "the mass has drifted by {drift:e} of itself");
    ensure!(error < 0.03, "the speed is off by {error:e} of the steady one");
    Ok(())
}

/// Poiseuille flow that has started from rest, over its top speed. `across` goes from 0 to 1 between
/// the walls, and `time` is in units of the squared width over the viscosity.
fn exact_speed(across: f64, time: f64) -> f64 {
    let mode = |number: u32| {
        let wave = f64::from(number) * std::f64::consts::PI;
        32.0 / wave.powi(3) * (wave * across).sin() * (-wave * wave * time).exp()
    };
    4.0 * across * (1.0 - across) - (1..200).step_by(2).map(mode).sum::<f64>()
}
