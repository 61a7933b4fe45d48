//! The workloads of `docs/performance.md` on stf, through its public interface.

mod apps;
mod comm;
mod gpu;
mod growth;
mod kernels;
mod measure;
mod spawn;
mod tasks;

// The solver that is measured is the example's own.
#[path = "../../examples/cg"]
#[allow(dead_code, reason = "its messages are not needed here")]
mod cg {
    pub mod matrix;
    pub mod pipeline;
    pub mod state;
    pub mod system;
}

#[path = "../../examples/common/market.rs"]
#[allow(dead_code, reason = "no file is read here")]
mod market;
#[path = "../../examples/common/sparse.rs"]
mod sparse;

use anyhow::{Result, bail};
use stf_core::Flow;

use self::cg::{matrix, pipeline, state, system};

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    if arguments == ["comm"] {
        return comm::run();
    }
    if let [group, peer] = &arguments[..]
        && group == "ranks-plan"
    {
        return tasks::on_ranks(peer);
    }
    if let [group, case @ ..] = &arguments[..]
        && group == "growth"
    {
        return growth::run(case.first().map(String::as_str));
    }
    let devices =
        if arguments.first().is_some_and(|group| group == "gpu") { "cuda:0" } else { "cpu" };
    // The optimiser would fuse the kernels whose launches this workload times.
    let times_launches =
        matches!(&arguments[..], [group, workload, _] if group == "gpu" && workload == "replay");
    let flow = Flow::builder()
        .devices(devices)
        .optimise(!times_launches)
        .workers(measure::threads()?)
        .build()?;
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["tasks", "metg"] => tasks::metg(&flow),
        ["tasks", "coarse"] => tasks::coarse(&flow),
        ["tasks", "growth"] => tasks::growth(&flow),
        ["tasks", "rss"] => tasks::peak_memory(&flow),
        ["tasks", "plans"] => tasks::large_plans(&flow),
        ["replay", topology] => tasks::replay(&flow, topology),
        ["tasks", topology] => tasks::overhead(&flow, topology),
        ["spawn", "fork-join", peer] => spawn::fork_join(&flow, peer),
        ["spawn", "queue-chain", peer] => spawn::queue_chain(&flow, peer),
        ["kernels", kernel] => kernels::run(&flow, kernel),
        ["apps", workload, peer] => apps::run(&flow, workload, peer),
        ["gpu" | "gpu-on-cpu", workload, shrink] => gpu::run(&flow, workload, shrink.parse()?),
        _ => {
            bail!(
                "usage: stf-bench tasks TOPOLOGY|coarse|metg|rss|growth|plans | replay TOPOLOGY | kernels KERNEL \
                | spawn fork-join|queue-chain PEER | apps WORKLOAD PEER | gpu|gpu-on-cpu WORKLOAD SHRINK | growth [CASE] | comm \
                | ranks-plan stf|stf-eager"
            )
        }
    }
}
