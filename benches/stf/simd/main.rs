//! Kernels as a user would write them, beside ISPC or beside the fastest spelling of the same kernel.

mod language;
#[path = "../../../examples/lbm/lattice.rs"]
mod lattice;
mod lbm;
mod loops;
mod maths;
#[path = "../measure.rs"]
#[allow(dead_code, reason = "the other benchmarks use the rest")]
mod measure;
mod spellings;
mod stencils;
mod sums;

use anyhow::{Result, bail};
use stf_core::prelude::*;
use stf_core::{Kernel, Work};

/// The same as in `peers/bench.h`: a fixed pseudo-random byte for each index.
fn noise(index: usize) -> u8 {
    const FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;
    let mixed = (index as u64 + 1).wrapping_mul(FACTOR);
    ((mixed ^ (mixed >> 32)).wrapping_mul(FACTOR) >> 56) as u8
}

/// One workload, as one peer runs it.
struct Run<'a> {
    flow: Flow,
    workload: &'a str,
    peer: &'a str,
}

impl Run<'_> {
    /// Reports the time for `submit`, of which each sample has that many `calls`.
    fn time(&self, calls: usize, mut submit: impl FnMut() -> stf_core::Result<()>) -> Result<()> {
        let times = measure::repeat(9, || {
            measure::seconds(|| {
                (0..calls).try_for_each(|_| submit())?;
                Ok(self.flow.wait_all()?)
            })
        })?;
        measure::report_for(self.peer, self.workload, &times, "us", 1e6 / calls as f64);
        Ok(())
    }

    /// The same for one kernel. It also reports what stf says of its vectors, for `scripts/check-vectors`.
    fn time_kernel<K: Kernel<Thread = Point<N>>, const N: usize>(
        &self,
        calls: usize,
        shape: Shape<N>,
        work: Work<K>,
    ) -> Result<()> {
        self.explain(shape, &work);
        self.time(calls, || self.flow.parallel_for(shape, work.clone()).map(drop))
    }

    fn explain<K: Kernel<Thread = Point<N>>, const N: usize>(
        &self,
        shape: Shape<N>,
        work: &Work<K>,
    ) {
        let explanation = work.explain(shape);
        let claim = match explanation.runs_in_vectors() {
            true if explanation.to_string().contains("gang of coroutines") => "coroutines",
            true => "vectors",
            false => "scalar",
        };
        println!("{}\t{}\tkernel\t{}\t{claim}", self.workload, self.peer, K::NAME);
    }

    fn unknown(&self) -> Result<()> {
        bail!("the workload \"{}\" has no peer \"{}\"", self.workload, self.peer)
    }
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [workload, peer] = &arguments[..] else { bail!("usage: stf-simd WORKLOAD PEER") };
    let devices = if workload == "halo" { "cpu:2" } else { "cpu" };
    let flow = Flow::builder().devices(devices).workers(measure::threads()?).build()?;
    let run = &Run { flow, workload, peer };
    match workload.as_str() {
        "black-scholes" => maths::black_scholes(run),
        "views" => maths::views(run),
        "mandelbrot" | "mandelbrot-method" => maths::mandelbrot(run),
        "convolution" if peer == "stf" => loops::convolution(run),
        "n-body" if peer == "stf" => loops::n_body(run),
        "stencil-loops" | "stencil-helper" => stencils::box_filter(run),
        "periodic" | "clamped" | "halo" | "shared" => stencils::star(run),
        "float-sum" => sums::float_sum(run),
        "softmax" => sums::softmax(run),
        "operators" | "enums" | "iterators" | "closures" | "zipping" => language::run(run),
        "lbm" | "lbm-views" => lbm::run(run),
        _ => bail!("unknown workload \"{workload}\""),
    }
}
