//! The workloads of `peers/gpu.cu`. Each size is divided by 2 to the power `shrink`, twice over for
//! an area.

mod blocks;
#[path = "../pipelines/chain.rs"]
mod chain;
mod counted;
mod library;
mod overheads;
mod points;

use std::env;

use anyhow::{Result, bail};
use stf_core::{Flow, Handle};

use crate::kernels::noise;
use crate::measure;

/// Launches in a sample of a large kernel, so that the one wait for them hardly counts.
const LAUNCHES: usize = 10;

struct Bench<'a> {
    flow: &'a Flow,
    name: String,
    shrink: u32,
    side: usize,
    /// The square of the side.
    len: usize,
}

/// Input number `which` continues the noise where the one before ends.
fn input<T: From<u8>>(which: usize, len: usize) -> Vec<T> {
    (which * len..(which + 1) * len).map(|i| noise(i).into()).collect()
}

impl Bench<'_> {
    /// With `COUNTED_LAUNCHES` set, it makes only that many for the simulated driver to count, and
    /// reports how many `elements` each has.
    fn time(&self, elements: usize, launch: impl Fn() -> stf_core::Result<Handle>) -> Result<()> {
        let Ok(launches) = env::var("COUNTED_LAUNCHES") else {
            return self.time_steps(LAUNCHES, 1, launch);
        };
        measure::row(&self.name, "elements", elements as f64, "count");
        (0..launches.parse()?).try_for_each(|_: u32| launch().map(drop))?;
        Ok(self.flow.wait_all()?)
    }

    /// Reports the time of one step, where each of `launches` makes that many `steps`.
    fn time_steps(
        &self,
        launches: usize,
        steps: usize,
        launch: impl Fn() -> stf_core::Result<Handle>,
    ) -> Result<()> {
        let sample = || {
            (0..launches).try_for_each(|_| launch().map(drop))?;
            Ok(self.flow.wait_all()?)
        };
        let times = measure::repeat(9, || measure::seconds(sample))?;
        measure::report(&self.name, &times, "us", 1e6 / (launches * steps) as f64);
        Ok(())
    }

    /// The checksum is of the bits of each element.
    fn verify<T: bytemuck::Pod>(
        &self,
        found: Vec<T>,
        expected: impl IntoIterator<Item = T>,
    ) -> Result<()> {
        let bits = |element: T| {
            let mut bytes = [0; 8];
            bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&element));
            u64::from_le_bytes(bytes)
        };
        let checksum = measure::checksum(found.into_iter().map(bits));
        measure::verify(&self.name, checksum, measure::checksum(expected.into_iter().map(bits)))?;
        measure::checksum_row(&self.name, checksum);
        Ok(())
    }
}

pub fn run(flow: &Flow, workload: &str, shrink: u32) -> Result<()> {
    let side = 8192 >> shrink;
    let bench = Bench { flow, name: format!("gpu-{workload}"), shrink, side, len: side * side };
    match workload {
        "triad" => bench.triad(),
        "jacobi" => bench.jacobi(),
        "stencil3" => bench.stencil3(),
        "sum" => bench.sum(),
        "sum-f32" => bench.sum_f32(),
        "fused-chain" => bench.fused_chain(),
        "csr" => bench.csr(false),
        "csr-by-points" => bench.csr(true),
        "block-reduce" => bench.block_reduce(),
        "warp-reduce" => bench.warp_reduce(),
        "matmul" => bench.matmul(),
        "chain" => bench.chain(),
        "replay" => bench.replay(),
        "barrier" => bench.barrier(),
        "round-trip" => bench.round_trip(),
        "scan" => bench.scan(),
        "sort" => bench.sort(),
        "histogram" => bench.histogram(),
        "compact" => bench.compact(),
        "transpose" => bench.transpose(),
        "row-sums" => bench.sums_along(1),
        "column-sums" => bench.sums_along(0),
        "product" => bench.product(),
        "axpy" => bench.axpy(),
        "dot" => bench.dot(),
        "random" => bench.random(),
        "collectives" => bench.collectives(),
        unknown => bail!("unknown workload `{unknown}`"),
    }
}
