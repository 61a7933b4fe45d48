//! A tiled Cholesky factorisation on all ranks and devices, with faer on the CPU and cuBLAS and
//! cuSOLVER on GPUs.

mod cpu;
#[path = "../common/dry_run.rs"]
mod dry_run;
#[path = "../common/exit.rs"]
mod exit;
mod factor;
mod gpu;
#[path = "../common/market.rs"]
mod market;
mod matrix;
mod product;
#[path = "../common/ranks.rs"]
mod ranks;
mod results;
#[path = "../common/sparse.rs"]
#[allow(dead_code, reason = "a matrix here is square")]
mod sparse;

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use stf_core::EarliestFinish;
use stf_core::prelude::*;

use crate::matrix::Matrix;

/// Two lower halves of this side take 32 GiB.
const MAX_SIDE: usize = 1 << 16;

/// This many make 180 million tasks.
const MAX_TILES_ACROSS: usize = 1024;

/// Factorises a symmetric positive definite A as L L'.
#[derive(Parser)]
#[command(name = "cholesky", after_help = "STF_DEVICES and STF_WORKERS choose where it runs.")]
struct Args {
    /// A, in Matrix Market format [default: a generated one]
    #[arg(value_name = "MATRIX.mtx")]
    matrix: Option<PathBuf>,

    /// The side of the generated matrix
    #[arg(long, value_name = "N", default_value_t = 2048, conflicts_with = "matrix")]
    n: usize,

    /// The side of a tile
    #[arg(long, value_name = "T", default_value_t = 256)]
    tile: usize,

    #[command(flatten)]
    ranks: ranks::Ranks,

    /// Run nothing, and report each rank's memory, messages and submission time
    #[arg(long, requires = "ranks")]
    dry_run: bool,
}

fn main() -> std::process::ExitCode {
    exit::exit_code(run(&Args::parse()))
}

fn read(path: &Path) -> Result<Matrix> {
    let matrix = market::read(path, &["real", "integer"])?;
    let (rows, count) = (matrix.rows, matrix.entries.len());
    check_side(rows)?;
    // Before the factor is allocated, whose size the file merely claims.
    ensure!(
        rows <= count,
        "the matrix is not positive definite: it has {rows} rows and {count} entries"
    );
    market::symmetric(matrix).map(Matrix::Sparse)
}

fn check_side(n: usize) -> Result<()> {
    ensure!(n <= MAX_SIDE, "{n} rows are more than the limit of {MAX_SIDE} for a dense factor");
    Ok(())
}

struct Results {
    seconds: f64,
    logdet: f64,
    residual: f64,
}

/// The inner error is the first pivot that is not positive.
fn solve(
    flow: &Flow,
    matrix: &Arc<Matrix>,
    tile: usize,
) -> stf_core::Result<Result<Results, usize>> {
    let l = matrix.load(flow, "l", tile)?;
    flow.wait_all()?;
    let start = Instant::now();
    let failures = factor::factorise(flow, &l)?;
    flow.wait_all()?;
    let seconds = start.elapsed().as_secs_f64();
    let failures = if matrix.side() > 0 { flow.take(failures)? } else { Vec::new() };
    if let Some((k, own)) = failures.into_iter().enumerate().find(|&(_, own)| own != 0) {
        return Ok(Err(k * tile + own as usize));
    }
    let logdet = results::log_determinant(flow, &l)?;
    let residual = results::residual(flow, &matrix.load(flow, "a", tile)?, &l)?;
    Ok(Ok(Results { seconds, logdet, residual }))
}

fn run(&Args { ref matrix, n, tile, ref ranks, dry_run }: &Args) -> Result<()> {
    let matrix = Arc::new(match matrix {
        Some(path) => read(path).with_context(|| path.display().to_string())?,
        None => check_side(n).map(|()| Matrix::Generated(n))?,
    });
    let (n, least) = (matrix.side(), matrix.side().div_ceil(MAX_TILES_ACROSS).max(1));
    ensure!(tile >= least, "tiles of {tile} are too small for {n} rows: the least is {least}");

    if dry_run {
        let program =
            |flow: &Flow| factor::factorise(flow, &matrix.load(flow, "l", tile)?).map(drop);
        return dry_run::report(ranks.ranks.unwrap_or(1), program);
    }
    let cluster = ranks.cluster().settings(|_| Flow::builder().placement(EarliestFinish));
    let (rank, outcome) = cluster.run(|flow| Ok((flow.rank(), solve(flow, &matrix, tile)?)))?;
    let Results { seconds, logdet, residual } = outcome.map_err(|pivot| {
        anyhow!("the matrix is not positive definite: pivot {pivot} of {n} is not positive")
    })?;
    let is_exact = n == 0 || residual <= 16.0 * n as f64 * f64::EPSILON;
    ensure!(is_exact, "L L' is not A: the residual is {residual:e}");
    if rank > 0 {
        return Ok(());
    }
    let mut out = stdout();
    writeln!(out, "rows: {n}")?;
    writeln!(out, "logdet: {logdet:.10}")?;
    writeln!(out, "residual: {:.3e}", if n > 0 { residual } else { 0.0 })?;
    Ok(writeln!(out, "gflops: {:.1}", (n as f64).powi(3) / 3e9 / seconds)?)
}

#[test]
fn automatic_placement_is_predicted_to_beat_round_robin() {
    use stf_core::{GpuModel, Machine, RoundRobin};

    let machine = Machine::h100s(1).and_gpus(2, GpuModel::A100).cpu_devices(1);
    let [automatic, in_turn, first_only] =
        [machine.clone().placement(EarliestFinish), machine.clone().placement(RoundRobin), machine]
            .map(|machine| {
                let program = |flow: &Flow| {
                    factor::factorise(
                        flow,
                        &Arc::new(Matrix::Generated(MAX_SIDE)).load(flow, "a", 4096)?,
                    )
                };
                machine.dry_run(program).unwrap().predicted_time()
            });
    println!("{automatic:?} against {in_turn:?} in turn, and {first_only:?} on the H100 alone");
    assert!(automatic < in_turn && automatic < first_only);

    let gpus = Machine::h100s(1).and_gpus(2, GpuModel::A100).placement(RoundRobin);
    let program = |flow: &Flow| {
        factor::factorise(flow, &Arc::new(Matrix::Generated(MAX_SIDE)).load(flow, "a", 4096)?)
    };
    let gpus_in_turn = gpus.dry_run(program).unwrap().predicted_time();
    println!("{gpus_in_turn:?} with the GPUs in turn");
    assert!(automatic < gpus_in_turn);
}
