//! Pipelines of small kernels: as a plan, as a plan without the optimiser, and eagerly.

mod chain;
mod components;
#[path = "../../../examples/fdtd/fields.rs"]
mod fields;
#[path = "../measure.rs"]
#[allow(dead_code, reason = "the other benchmarks use the rest")]
mod measure;
#[path = "../../../examples/harris/response.rs"]
mod response;
#[path = "../../../examples/shallow_water/step.rs"]
mod step;
mod workloads;

use anyhow::{Result, bail};
use stf_core::prelude::*;

/// One workload, as one peer runs it.
struct Run<'a> {
    flow: Flow,
    workload: &'a str,
    peer: &'a str,
    /// How often each sample runs the pipeline.
    calls: usize,
}

impl Run<'_> {
    /// Times that many `turns` of `submit`, which is given the arrays between its kernels. A plan has them as
    /// temporaries. Eager tasks use the same ones each time, and so allocate nothing.
    fn time<B>(
        &self,
        turns: u64,
        between: impl Fn() -> B,
        submit: impl Fn(&B) -> stf_core::Result<()>,
    ) -> Result<()> {
        let (flow, kept) = (&self.flow, between());
        let plan = flow.record(|| submit(&between()))?;
        let plan = if turns > 1 { plan.repeat(turns)? } else { plan };
        let call = || match self.peer {
            "stf" | "stf-unoptimised" => flow.run(&plan).map(drop),
            _ => (0..turns).try_for_each(|_| submit(&kept)),
        };
        if std::env::var_os("EXPLAIN").is_some() {
            eprint!("{}", plan.explain());
        }
        let times = measure::repeat(7, || {
            measure::seconds(|| {
                (0..self.calls).try_for_each(|_| call())?;
                Ok(flow.wait_all()?)
            })
        })?;
        measure::report_for(self.peer, self.workload, &times, "ms", 1e3 / self.calls as f64);
        Ok(())
    }

    /// `benches/run` fails unless all peers give the same.
    fn checksum<T: Element + bytemuck::Pod, const N: usize>(
        &self,
        arrays: &[&Data<T, N>],
    ) -> Result<()> {
        let mut sums = Vec::new();
        for &array in arrays {
            let bytes = bytemuck::pod_collect_to_vec::<T, u32>(&self.flow.take(array.clone())?);
            sums.push(measure::checksum(bytes.into_iter().map(u64::from)));
        }
        println!(
            "{}\t{}\tchecksum\t{:016x}\thex",
            self.workload,
            self.peer,
            measure::checksum(sums)
        );
        Ok(())
    }
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [workload, peer] = &arguments[..] else { bail!("usage: stf-pipelines WORKLOAD PEER") };
    let is_known = ["stf", "stf-eager", "stf-unoptimised"].contains(&&**peer);
    if !(is_known || (peer == "by-hand" && workload.starts_with("chain"))) {
        bail!("the workload \"{workload}\" has no peer \"{peer}\"");
    }
    let settings = Flow::builder().devices("cpu").workers(measure::threads()?);
    let flow = settings.optimise(peer != "stf-unoptimised").build()?;
    // The small sizes fit the second level of cache, and the medium ones the last.
    let (name, size) = workload.split_once('.').unwrap_or((workload, "large"));
    let Some(size) = ["small", "medium", "large"].iter().position(|&it| it == size) else {
        bail!("\"{size}\" is not small, medium or large")
    };
    let run = &Run { flow, workload, peer, calls: [100, 20, 1][size] };
    match name {
        "plate" => workloads::plate(run, [256, 1024, 4096][size]),
        "harris" => workloads::harris(run, [192, 640, 4096][size]),
        "heat" => workloads::heat(run, [256, 1024, 4096][size]),
        "chain" => workloads::chain(run, [1 << 14, 1 << 18, 1 << 24][size]),
        "fdtd" => workloads::fdtd(run, [32, 64, 192][size]),
        "fdtd-components" => workloads::fdtd_components(run, [32, 64, 192][size]),
        "shallow-water" => workloads::shallow_water(run, [96, 384, 2048][size]),
        "optimising" => workloads::optimising(run),
        _ => bail!("unknown workload \"{workload}\""),
    }
}
