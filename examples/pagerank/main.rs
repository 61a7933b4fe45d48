//! PageRank by the power method. Each device ranks its own share of the nodes.

#[path = "../common/exit.rs"]
mod exit;
#[path = "../common/market.rs"]
#[allow(dead_code, reason = "a graph need not be symmetric")]
mod market;
#[path = "../common/sparse.rs"]
#[allow(dead_code, reason = "the graph builds its own rows")]
mod sparse;

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use stf_core::prelude::*;
use stf_kernels::{Csr, fill};

const DAMPING: f64 = 0.85;
const TOLERANCE: f64 = 1e-12;

/// Each iteration shrinks the change by `DAMPING` or more, so 175 are enough.
const MAX_ITERATIONS: usize = 500;

/// A file can claim any number, and each takes 40 bytes whether it has links or not.
const MAX_NODES: usize = 1 << 27;

/// `stranded` is the rank of the nodes that link to nothing, which goes to all alike.
#[kernel]
fn follow_links(
    i: Point,
    links: Csr<f64>,
    stranded: f64,
    old: View<f64>,
    new: ViewMut<f64>,
    change: Reduce<op::Add, f64>,
) {
    let anywhere = (1.0 - DAMPING + DAMPING * stranded) / old.len() as f64;
    new[i] = anywhere + DAMPING * links.row_product(i.index(), old);
    change.combine((new[i] - old[i]).abs());
}

#[kernel]
fn add_stranded(i: Point, degrees: View<u32>, ranks: View<f64>, sum: Reduce<op::Add, f64>) {
    sum.combine(if degrees[i] == 0 { ranks[i] } else { 0.0 });
}

struct Graph {
    nodes: usize,
    /// Each is its target and its source. They are sorted, and none is there twice.
    links: Vec<(u32, u32)>,
}

impl Graph {
    fn new(nodes: usize, links: impl Iterator<Item = (usize, usize)>) -> Result<Self> {
        ensure!(nodes > 0, "the graph has no nodes");
        ensure!(nodes <= MAX_NODES, "{nodes} nodes are more than the limit of {MAX_NODES}");
        let mut links: Vec<_> = links.map(|(from, to)| (to as u32, from as u32)).collect();
        links.sort_unstable();
        links.dedup();
        Ok(Self { nodes, links })
    }

    fn read(path: &Path) -> Result<Self> {
        let matrix = market::read(path, &["pattern", "real", "integer"])?;
        let links = matrix.entries.into_iter().filter(|&(.., value)| value != 0.0);
        Self::new(matrix.rows, links.map(|(from, to, _)| (from, to)))
    }

    /// Each number links to its proper divisors.
    fn of_divisors(nodes: usize) -> Result<Self> {
        let multiples =
            |it: usize| (2 * it..=nodes).step_by(it).map(move |many| (many - 1, it - 1));
        Self::new(nodes, (1..=nodes).flat_map(multiples))
    }

    /// Returns the ranks, and how many iterations they took.
    fn rank(&self, flow: &Flow) -> Result<(Vec<f64>, usize)> {
        let Self { nodes, ref links } = *self;
        let mut degrees = vec![0_u32; nodes];
        links.iter().for_each(|&(_, from)| degrees[from as usize] += 1);
        let starts = (0..=nodes).map(|node| links.partition_point(|it| (it.0 as usize) < node));
        let shares = links.iter().map(|&(_, from)| 1.0 / f64::from(degrees[from as usize]));
        let links = Csr::bundle(
            &flow.data(starts.collect()).named("starts"),
            &flow.data(links.iter().map(|it| it.1).collect()).named("sources"),
            &flow.data(shares.collect()).named("shares"),
        );
        let (degrees, all) = (flow.data(degrees).named("degrees"), || flow.all_devices());
        let [mut old, mut new] = ["even", "odd"].map(|name| flow.unwritten([nodes]).named(name));
        let [stranded, change] = ["stranded", "change"].map(|name| flow.scalar().named(name));

        flow.parallel_for(nodes, fill(1.0 / nodes as f64, old.write()).on(all()))?;
        for iteration in 1..=MAX_ITERATIONS {
            flow.parallel_for(
                nodes,
                add_stranded(degrees.halo(0), old.halo(0), stranded.write()).on(all()),
            )?;
            flow.parallel_for(
                nodes,
                follow_links(&links, &stranded, &old, new.write(), change.write()).on(all()),
            )?;
            std::mem::swap(&mut old, &mut new);
            if flow.wait(&change)? <= TOLERANCE {
                return Ok((flow.take(old)?, iteration));
            }
        }
        anyhow::bail!("the ranks still change after {MAX_ITERATIONS} iterations")
    }
}

/// Ranks the nodes of a directed graph by the links that lead to them.
#[derive(Parser)]
#[command(name = "pagerank", after_help = "STF_DEVICES and STF_WORKERS choose where it runs.")]
struct Args {
    /// In Matrix Market format: an entry that is not 0 links its row to its column
    /// [default: the numbers up to 10,000, which link to their divisors]
    #[arg(value_name = "GRAPH.mtx")]
    graph: Option<PathBuf>,

    /// How many of the best nodes to list
    #[arg(long, value_name = "N", default_value_t = 5)]
    top: usize,
}

fn main() -> std::process::ExitCode {
    exit::exit_code(run(&Args::parse()))
}

fn run(args: &Args) -> Result<()> {
    let flow = Flow::new()?;
    let graph = match &args.graph {
        Some(path) => Graph::read(path).with_context(|| path.display().to_string())?,
        None => Graph::of_divisors(10_000)?,
    };
    let (ranks, iterations) = graph.rank(&flow)?;
    let sum: f64 = ranks.iter().sum();
    ensure!((sum - 1.0).abs() < 1e-7, "the ranks add up to {sum}, not 1");

    // Rounded as they are printed, so that the order of equals does not depend on the devices.
    let mut best: Vec<_> =
        (1..).zip(ranks.iter().map(|rank| (rank * 1e10).round() / 1e10)).collect();
    best.sort_by(|a, b| b.1.total_cmp(&a.1));
    let mut out = stdout();
    writeln!(out, "nodes: {}", graph.nodes)?;
    writeln!(out, "links: {}", graph.links.len())?;
    writeln!(out, "iterations: {iterations}")?;
    for (node, rank) in best.into_iter().take(args.top) {
        writeln!(out, "node {node}: {rank:.10}")?;
    }
    Ok(())
}
