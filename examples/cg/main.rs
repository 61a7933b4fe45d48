//! Diagonally preconditioned conjugate gradient, as a pipeline of kernels, a plan, or a single kernel.

#[path = "../common/exit.rs"]
mod exit;
mod files;
mod fused;
#[path = "../common/market.rs"]
mod market;
mod matrix;
mod pipeline;
mod plan;
#[path = "../common/sparse.rs"]
mod sparse;
mod state;
mod system;

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};
use stf_core::prelude::*;

use crate::matrix::Matrix;
use crate::state::State;
use crate::system::System;

/// Solves A x = b, for a symmetric positive definite A, to a relative residual of 1e-10.
#[derive(Parser)]
#[command(name = "cg", after_help = "STF_DEVICES and STF_WORKERS choose where it runs.")]
struct Args {
    /// A, in Matrix Market format, plain or gzipped [default: a 2-D Poisson problem]
    #[arg(value_name = "MATRIX.mtx")]
    matrix: Option<PathBuf>,

    /// b, in Matrix Market format or one number a line [default: A * ones]
    #[arg(long, value_name = "FILE")]
    rhs: Option<PathBuf>,

    /// Write x here, one number a line
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Run the whole solve as one cooperative launch
    #[arg(long)]
    fused: bool,

    /// Record the whole solve as one plan, and run that
    #[arg(long, conflicts_with = "fused")]
    plan: bool,

    /// The side of the Poisson problem's grid
    #[arg(long, value_name = "N", default_value_t = 256, conflicts_with = "matrix")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=4096))]
    grid: u32,

    /// Give up after this many iterations [default: 10 for each row, and at least 1000]
    #[arg(long, value_name = "N")]
    max_iterations: Option<usize>,
}

fn main() -> std::process::ExitCode {
    exit::exit_code(run(&Args::parse()))
}

fn run(args: &Args) -> Result<()> {
    let flow = Flow::new()?;
    let matrix = match &args.matrix {
        Some(path) => market::read(path, &["real", "integer"])
            .and_then(Matrix::new)
            .with_context(|| path.display().to_string())?,
        None => Matrix::poisson(args.grid as usize)?,
    };
    let rows = matrix.rows();
    let read_rhs =
        |path| files::read_vector(path, rows).with_context(|| path.display().to_string());
    let rhs = args.rhs.as_deref().map(read_rhs).transpose()?;
    let system = System::new(&flow, matrix, rhs)?;
    let start = State::new(system.norm_squared, args.max_iterations.unwrap_or(10 * rows.max(100)));

    let progress = ProgressBar::new_spinner()
        .with_style(ProgressStyle::with_template("{spinner} solving, {elapsed} {msg}")?)
        .with_finish(indicatif::ProgressFinish::AndClear);
    if !progress.is_hidden() {
        progress.enable_steady_tick(Duration::from_millis(100));
    }
    let end = if args.fused {
        fused::solve(&flow, &system, start)?
    } else if args.plan {
        plan::solve(&flow, &system, start)?
    } else {
        pipeline::solve(&flow, &system, start, |state| {
            let (iterations, residual) = (state.iterations, state.residual());
            progress.set_message(format!("(iteration {iterations}, residual {residual:.1e})"));
        })?
    };
    progress.finish_and_clear();
    end.require_solved()?;

    let x = system.solution(&flow)?;
    if let Some(path) = &args.output {
        files::write_vector(path, &x)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    let mut out = stdout();
    writeln!(out, "rows: {rows}")?;
    writeln!(out, "iterations: {}", end.iterations)?;
    writeln!(out, "residual: {:.3e}", end.residual())?;
    writeln!(out, "device: {}", flow.all_devices())?;
    Ok(writeln!(out, "workers: {}", flow.workers())?)
}
