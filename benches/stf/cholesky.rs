//! The factorisation of `peers/cholesky.cpp`, by the example's own code, on two threads and on one.

#[path = "../../examples/cholesky"]
#[allow(dead_code, reason = "no file is read here")]
mod example {
    pub mod cpu;
    pub mod factor;
    pub mod gpu;
    pub mod matrix;
    pub mod product;
}
#[allow(dead_code, reason = "the other program uses the rest")]
mod measure;
#[path = "../../examples/common/sparse.rs"]
#[allow(dead_code, reason = "no file is read here")]
mod sparse;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use stf_core::Flow;

use self::example::matrix::{Matrix, lower};
use self::example::{cpu, factor, gpu, product};

const SIDE: usize = 4096;
const SAMPLES: usize = 7;

/// Returns the seconds, and the sum of L.
fn sample(flow: &Flow, tile: usize, expected: &[f64]) -> Result<(f64, f64)> {
    let a = Arc::new(Matrix::Generated(SIDE)).load(flow, "a", tile)?;
    flow.wait_all()?;
    let seconds =
        measure::seconds(|| Ok(factor::factorise(flow, &a).and_then(|_| flow.wait_all())?))?;
    let mut sum = 0.0;
    for ([top, left], own) in lower(&a) {
        for (column, found) in (left..).zip(flow.freeze(own)?.chunks(own.shape().extents()[0])) {
            let first = column.max(top);
            let found = &found[first - top..];
            let mut pairs = found.iter().zip(&expected[column * SIDE + first..]);
            ensure!(
                pairs.all(|(a, b)| (a - b).abs() < 1e-10),
                "column {column} differs from the untiled factor"
            );
            sum += found.iter().sum::<f64>();
        }
    }
    Ok((seconds, sum))
}

fn main() -> Result<()> {
    let tile = std::env::args().nth(1).context("usage: stf-cholesky TILE")?.parse()?;
    let workload = if tile == 256 { "cholesky".to_owned() } else { format!("cholesky-{tile}") };
    let flow = |workers| Flow::builder().devices("cpu").workers(workers).build();
    let flows = [("stf", flow(measure::threads()?)?), ("stf-one-thread", flow(1)?)];
    let untiled = Arc::new(Matrix::Generated(SIDE)).load(&flows[1].1, "a", SIDE)?;
    factor::factorise(&flows[1].1, &untiled)?;
    let expected = flows[1].1.freeze(&untiled[[0, 0]])?;

    // They take turns, since the machine's speed drifts.
    let (mut rates, mut sum) = ([Vec::new(), Vec::new()], 0.0);
    for turn in 0..=SAMPLES {
        for ((_, flow), rates) in flows.iter().zip(&mut rates) {
            let seconds;
            (seconds, sum) = sample(flow, tile, &expected)?;
            rates.extend((turn > 0).then_some((SIDE as f64).powi(3) / 3e9 / seconds));
        }
    }
    for ((peer, _), mut rates) in flows.iter().zip(rates) {
        rates.sort_by(f64::total_cmp);
        let rates = measure::Times { best: rates[SAMPLES - 1], median: rates[SAMPLES / 2] };
        measure::report_for(peer, &workload, &rates, "GFLOP/s", 1.0);
    }
    println!("{workload}\tstf\tchecksum\t{sum:.4}\tsum");
    Ok(())
}
