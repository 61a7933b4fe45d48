//! The cost of a task, as in `peers/tasks.h`.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, bail};
use stf_core::Cluster;
use stf_core::prelude::*;

use crate::measure::{self, Times, row};

const MUL: u64 = 6_364_136_223_846_793_005;
const CELLS: usize = 1024;
const TASKS: usize = 200_000;
const WIDTH: usize = 16;
const COARSE_TASKS: usize = 4096;
const COARSE_ROUNDS: u32 = 16_384;

/// One word, alone on its cache line.
#[derive(Clone, Copy, Element)]
#[repr(C, align(64))]
struct Cell([u64; 8]);

#[derive(Clone, Copy)]
enum Step {
    Update(usize),
    UpdateFromOne(usize, usize),
    UpdateFromThree(usize, [usize; 3]),
    ReplaceFromThree(usize, [usize; 3]),
}

struct Workload {
    /// Repeats until there are `tasks`.
    period: Vec<Step>,
    tasks: usize,
    rounds: u32,
}

#[inline(never)]
fn body(mut x: u64, rounds: u32, task: u64) -> u64 {
    for _ in 0..rounds {
        x = (x ^ (x >> 32)).wrapping_mul(MUL);
    }
    x.wrapping_mul(MUL).wrapping_add(task)
}

fn sum<const N: usize>(cells: [&Cell; N]) -> u64 {
    cells.iter().fold(0, |sum, cell| sum.wrapping_add(cell.0[0]))
}

impl Workload {
    fn new(topology: &str, tasks: usize, rounds: u32) -> Result<Self> {
        let period = match topology {
            "independent" => (0..CELLS).map(Step::Update).collect(),
            "chain" => vec![Step::Update(0)],
            "fanout" => {
                let readers = (1..=WIDTH).map(|cell| Step::UpdateFromOne(cell, 0));
                [Step::Update(0)].into_iter().chain(readers).collect()
            }
            "stencil" => (0..2 * WIDTH).map(stencil_step).collect(),
            "random" => random_steps(tasks),
            _ => bail!("unknown topology `{topology}`"),
        };
        Ok(Self { period, tasks, rounds })
    }

    fn steps(&self) -> impl Iterator<Item = (u64, Step)> {
        (0..).zip(self.period.iter().copied().cycle().take(self.tasks))
    }

    /// The checksum that every run must give.
    fn run_in_order(&self) -> u64 {
        self.run_in_order_times(1)
    }

    fn run_in_order_times(&self, times: usize) -> u64 {
        let mut cells: Vec<u64> = (1..=CELLS as u64).collect();
        for (task, step) in (0..times).flat_map(|_| self.steps()) {
            let (target, keeps, reads) = match &step {
                Step::Update(target) => (*target, true, &[][..]),
                Step::UpdateFromOne(target, read) => (*target, true, std::slice::from_ref(read)),
                Step::UpdateFromThree(target, reads) => (*target, true, &reads[..]),
                Step::ReplaceFromThree(target, reads) => (*target, false, &reads[..]),
            };
            let old = if keeps { cells[target] } else { 0 };
            let x = reads.iter().fold(old, |x, &read| x.wrapping_add(cells[read]));
            cells[target] = body(x, self.rounds, task);
        }
        measure::checksum(cells)
    }

    fn submit(&self, flow: &Flow, cells: &[Data<Cell, 0>]) -> stf_core::Result<()> {
        let rounds = self.rounds;
        let three = |reads: [usize; 3]| reads.map(|read| &cells[read]);
        for (task, step) in self.steps() {
            let finish = move |x| body(x, rounds, task);
            match step {
                Step::Update(to) => flow.task(cells[to].rw(), move |to| to.0[0] = finish(to.0[0])),
                Step::UpdateFromOne(to, from) => {
                    flow.task((cells[to].rw(), &cells[from]), move |(to, from)| {
                        to.0[0] = finish(sum([to, from]));
                    })
                }
                Step::UpdateFromThree(to, from) => {
                    flow.task((cells[to].rw(), three(from)), move |(to, [a, b, c])| {
                        to.0[0] = finish(sum([to, a, b, c]));
                    })
                }
                Step::ReplaceFromThree(to, from) => {
                    flow.task((cells[to].overwrite(), three(from)), move |(to, from)| {
                        to.0[0] = finish(sum(from));
                    })
                }
            }?;
        }
        Ok(())
    }

    fn sample(&self, flow: &Flow, expected: u64) -> Result<f64> {
        let cells = cells(flow);
        time(flow, &cells, expected, || self.submit(flow, &cells))
    }

    fn measure(&self, flow: &Flow) -> Result<(Times, u64)> {
        let expected = self.run_in_order();
        Ok((measure::repeat(5, || self.sample(flow, expected))?, expected))
    }
}

fn cells(flow: &Flow) -> Vec<Data<Cell, 0>> {
    (1..=CELLS as u64).map(|start| flow.value(Cell([start; 8]))).collect()
}

fn time(
    flow: &Flow,
    cells: &[Data<Cell, 0>],
    expected: u64,
    submit: impl FnOnce() -> stf_core::Result<()>,
) -> Result<f64> {
    let seconds = measure::seconds(|| Ok(submit().and_then(|()| flow.wait_all())?))?;
    let words = cells.iter().map(|cell| Ok(flow.wait(cell)?.0[0]));
    measure::verify("tasks", measure::checksum(words.collect::<Result<Vec<_>>>()?), expected)?;
    Ok(seconds)
}

fn stencil_step(task: usize) -> Step {
    let (x, source) = (task % WIDTH, task / WIDTH * WIDTH);
    let reads = [WIDTH - 1, 0, 1].map(|shift| source + (x + shift) % WIDTH);
    Step::ReplaceFromThree(WIDTH - source + x, reads)
}

fn random_steps(tasks: usize) -> Vec<Step> {
    let mut state = 1_u64;
    let mut step = || {
        let mut cells = Vec::new();
        while cells.len() < 4 {
            state = state.wrapping_mul(MUL).wrapping_add(1_442_695_040_888_963_407);
            let cell = (state >> 54) as usize;
            if !cells.contains(&cell) {
                cells.push(cell);
            }
        }
        Step::UpdateFromThree(cells[3], [cells[0], cells[1], cells[2]])
    };
    (0..tasks).map(|_| step()).collect()
}

pub fn overhead(flow: &Flow, topology: &str) -> Result<()> {
    let (times, checksum) = Workload::new(topology, TASKS, 0)?.measure(flow)?;
    measure::report(topology, &times, "ns/task", 1e9 / TASKS as f64);
    measure::checksum_row(topology, checksum);
    Ok(())
}

/// A stencil whose tasks take some microseconds, so that more workers can shorten it.
pub fn coarse(flow: &Flow) -> Result<()> {
    let (times, checksum) = Workload::new("stencil", COARSE_TASKS, COARSE_ROUNDS)?.measure(flow)?;
    measure::report("coarse", &times, "ns/task", 1e9 / COARSE_TASKS as f64);
    measure::checksum_row("coarse", checksum);
    Ok(())
}

/// The tasks of `overhead` as a plan that has run before.
pub fn replay(flow: &Flow, topology: &str) -> Result<()> {
    let (workload, cells) = (Workload::new(topology, TASKS, 0)?, cells(flow));
    let (plan, expected) =
        (flow.record(|| workload.submit(flow, &cells))?, workload.run_in_order());
    let times = measure::repeat(5, || {
        for (cell, start) in cells.iter().zip(1..) {
            flow.task(cell.overwrite(), move |cell| cell.0[0] = start)?;
        }
        flow.wait_all()?;
        time(flow, &cells, expected, || flow.run(&plan).map(drop))
    })?;
    measure::report_for("stf-replay", topology, &times, "ns/task", 1e9 / TASKS as f64);
    Ok(())
}

/// The stencil on two ranks that are threads, each of which owns half of every row. `stf` runs a plan
/// of some rows again and again, and `stf-eager` submits the same tasks.
pub fn on_ranks(peer: &str) -> Result<()> {
    const RUNS: usize = 50;
    let (part, all) = (Workload::new("stencil", 1024, 0)?, RUNS * 1024);
    let program = |flow: &Flow| {
        let cells = cells(flow);
        for (at, cell) in cells[..2 * WIDTH].iter().enumerate() {
            flow.set_owner(cell, at % WIDTH * 2 / WIDTH)?;
        }
        let plan = flow.record(|| part.submit(flow, &cells))?;
        let run =
            || if peer == "stf" { flow.run(&plan).map(drop) } else { part.submit(flow, &cells) };
        let expected = part.run_in_order_times(RUNS);
        measure::repeat(5, || {
            for (cell, start) in cells.iter().zip(1..) {
                flow.task(cell.overwrite(), move |cell| cell.0[0] = start)?;
            }
            flow.wait_all()?;
            time(flow, &cells, expected, || (0..RUNS).try_for_each(|_| run()))
        })
    };
    let cluster = Cluster::threads(2).settings(|_| Flow::builder().devices("cpu").workers(1));
    let times = cluster.run(|flow| program(flow).map_err(stf_core::Error::other))?;
    measure::report_for(peer, "ranks-plan", &times, "ns/task", 1e9 / all as f64);
    Ok(())
}

/// Recording a plan of 100,000 tasks, running it once, and printing its reduced graph.
pub fn large_plans(flow: &Flow) -> Result<()> {
    for topology in ["independent", "chain", "stencil", "fanout", "random"] {
        let workload = Workload::new(topology, 100_000, 0)?;
        let times = measure::repeat(3, || {
            let cells = cells(flow);
            time(flow, &cells, workload.run_in_order(), || {
                let plan = flow.record(|| workload.submit(flow, &cells))?;
                std::hint::black_box(plan.graph().to_string());
                flow.run(&plan).map(drop)
            })
        })?;
        measure::report(&format!("plan-{topology}"), &times, "s", 1.0);
    }
    Ok(())
}

/// Shrinks the body step by step, and interpolates where efficiency last crosses each threshold.
pub fn metg(flow: &Flow) -> Result<()> {
    let probe = Workload::new("stencil", 64, 1 << 16)?;
    let in_order = || {
        measure::seconds(|| {
            std::hint::black_box(probe.run_in_order());
            Ok(())
        })
    };
    let round = measure::repeat(15, in_order)?.best / f64::from(64 << 16);
    let mut curve = Vec::new();
    for step in (10..=32).rev() {
        let rounds = (f64::from(step) / 2.0).exp2().round() as u32;
        let tasks = ((1 << 22) / rounds as usize).clamp(64, 2048) * WIDTH;
        let body = f64::from(rounds) * round;
        let time = Workload::new("stencil", tasks, rounds)?.measure(flow)?.0.median;
        let efficiency = tasks as f64 * body / measure::threads()? as f64 / time;
        row("stencil-efficiency", &format!("body_ns={:.0}", body * 1e9), efficiency * 100.0, "%");
        curve.push((body * 1e6, efficiency));
        if body < 10e-6 && efficiency < 0.3 {
            break;
        }
    }
    for (workload, goal) in [("metg50", 0.5), ("metg80", 0.8)] {
        let crossing = curve.windows(2).rfind(|pair| pair[0].1 >= goal && pair[1].1 < goal);
        let body = crossing.map_or(f64::NAN, |pair| {
            let ((long, above), (short, below)) = (pair[0], pair[1]);
            long + (short - long) * (above - goal) / (above - below)
        });
        row(workload, "body", body, "us");
        row(workload, "granularity", body / goal, "us");
    }
    Ok(())
}

/// What ten times the tasks, the data, or the readers of one datum cost.
pub fn growth(flow: &Flow) -> Result<()> {
    let tasks = |count| Ok(Workload::new("stencil", count, 0)?.measure(flow)?.0.median);
    let data = |count| {
        let cells: Vec<_> = (0..count).map(|_| flow.value(0)).collect();
        for cell in &cells {
            flow.task(cell.rw(), |cell| *cell += 1)?;
        }
        cells.iter().try_fold(0, |sum, cell| Ok(sum + flow.wait(cell)?))
    };
    let readers = |count| {
        let cell = flow.value(0);
        let reads = Arc::new(AtomicUsize::new(0));
        for _ in 0..count {
            let reads = Arc::clone(&reads);
            flow.task(&cell, move |_| reads.fetch_add(1, Relaxed))?;
        }
        Ok(flow.task(cell.rw(), move |_| reads.load(Relaxed))?.wait()?)
    };
    let counted = |run: &dyn Fn(usize) -> Result<usize>, count| {
        let check = || measure::verify("growth", run(count)? as u64, count as u64);
        Ok(measure::repeat(5, || measure::seconds(check))?.median)
    };
    let report = |workload, seconds: &dyn Fn(usize) -> Result<f64>| {
        row(workload, "tenfold", seconds(10 * TASKS)? / seconds(TASKS)?, "x");
        anyhow::Ok(())
    };
    let plan = |count| {
        let (workload, cells) = (Workload::new("random", count / 2, 0)?, cells(flow));
        let record = || Ok(flow.record(|| workload.submit(flow, &cells))?.graph().to_string());
        measure::seconds(|| record().map(drop))
    };
    report("growth-tasks", &tasks)?;
    report("growth-plan", &plan)?;
    report("growth-data", &|count| counted(&data, count))?;
    report("growth-readers", &|count| counted(&readers, count))
}

pub fn peak_memory(flow: &Flow) -> Result<()> {
    let chain = Workload::new("chain", 5_000_000, 0)?;
    chain.sample(flow, chain.run_in_order())?;
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    row("chain-5M", "peak-rss", peak.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0, "MiB");
    Ok(())
}
