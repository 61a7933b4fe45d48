//! stf's side of `benches/run library`. A sample is one call and the wait for it.

#[path = "../measure.rs"]
#[allow(dead_code, reason = "another program uses the rest")]
mod measure;
mod workload;

use anyhow::Result;
use stf_core::Handle;
use stf_core::prelude::*;
use stf_kernels::{Algorithms, RadixKey};

use self::workload::{BINS, Sample, Workload, bins, flags, keys, terms, with_type};

fn main() -> Result<()> {
    let work = &Workload::from_arguments()?;
    let flow = &Flow::builder().devices("cpu").workers(measure::threads()?).build()?;
    match work.algorithm {
        "sort" => with_type!(work, [u32 u64 f32], sort(flow, work)),
        "sort_pairs" => with_type!(work, [u32], sort_pairs(flow, work)),
        "scan" => with_type!(work, [u32 f32 f64], scan(flow, work)),
        "dot" => with_type!(work, [f32 f64], dot(flow, work)),
        "compact" => with_type!(work, [u32], compact(flow, work)),
        "histogram" => histogram(flow, work),
        "transpose" => with_type!(work, [f32 f64], transpose(flow, work)),
        "row_sums" | "column_sums" => with_type!(work, [f32], sums(flow, work)),
        _ => with_type!(work, [f32 f64], product(flow, work)),
    }
}

fn seconds(flow: &Flow, submit: impl FnOnce() -> stf_core::Result<Handle>) -> Result<f64> {
    measure::seconds(|| Ok(submit().and_then(|_| flow.wait_all())?))
}

fn sort<T: Sample + RadixKey>(flow: &Flow, work: &Workload) -> Result<()> {
    let unsorted = keys::<T>(work.sizes::<1>()[0]);
    let x = flow.data(unsorted.clone());
    let times = work.time(|| {
        flow.freeze_mut(&x)?.copy_from_slice(&unsorted);
        seconds(flow, || Algorithms::new(flow).sort(&x))
    })?;
    work.report_sort(&times, &flow.take(x)?)
}

fn sort_pairs<T: Sample + RadixKey>(flow: &Flow, work: &Workload) -> Result<()> {
    let [len] = work.sizes();
    let (unsorted, positions) = (keys::<T>(len), Vec::from_iter(0..len as u32));
    let (x, values) = (flow.data(unsorted.clone()), flow.data(positions.clone()));
    let times = work.time(|| {
        flow.freeze_mut(&x)?.copy_from_slice(&unsorted);
        flow.freeze_mut(&values)?.copy_from_slice(&positions);
        seconds(flow, || Algorithms::new(flow).sort_pairs(&x, &values))
    })?;
    let pairs = flow.take(x)?.into_iter().zip(flow.take(values)?);
    work.report_sort_pairs(&times, &Vec::from_iter(pairs))
}

fn scan<T: Sample>(flow: &Flow, work: &Workload) -> Result<()> {
    let [len] = work.sizes();
    let (x, y) = (flow.data(terms::<T>(0, len)), flow.unwritten([len]));
    let scan = || Algorithms::new(flow).inclusive_scan::<op::Add, T>(&x, &y);
    let times = work.time(|| seconds(flow, scan))?;
    work.report_scan(&times, &flow.take(y)?)
}

fn dot<T: Sample>(flow: &Flow, work: &Workload) -> Result<()> {
    let ([len], sum) = (work.sizes(), flow.scalar());
    let [x, y] = [0, len].map(|first| flow.data(terms::<T>(first, len)));
    let dot = || flow.parallel_for(len, stf_kernels::dot(&x, &y, sum.write()));
    let times = work.time(|| seconds(flow, dot))?;
    work.report_dot(&times, flow.wait(&sum)?)
}

fn compact<T: Sample>(flow: &Flow, work: &Workload) -> Result<()> {
    let ([len], count) = (work.sizes(), flow.scalar());
    let (x, flags, kept) =
        (flow.data(keys::<T>(len)), flow.data(flags(len)), flow.unwritten([len]));
    let compact = || Algorithms::new(flow).compact(&x, &flags, &kept, &count);
    let times = work.time(|| seconds(flow, compact))?;
    work.report_compact(&times, &flow.take(kept)?[..flow.wait(&count)?])
}

fn histogram(flow: &Flow, work: &Workload) -> Result<()> {
    anyhow::ensure!(work.element == "u32", "histogram is measured for u32, not {}", work.element);
    let (x, counts) = (flow.data(bins(work.sizes::<1>()[0])), flow.unwritten([BINS]));
    let times = work.time(|| seconds(flow, || Algorithms::new(flow).histogram(&x, &counts)))?;
    work.report_histogram(&times, &flow.take(counts)?)
}

fn transpose<T: Sample>(flow: &Flow, work: &Workload) -> Result<()> {
    let [rows, columns] = work.sizes();
    let a = flow.array([rows, columns], keys::<T>(rows * columns))?;
    let turned = flow.unwritten([columns, rows]);
    let times = work.time(|| seconds(flow, || Algorithms::new(flow).transpose(&a, &turned)))?;
    work.report_transpose(&times, &flow.take(turned)?)
}

fn sums<T: Sample>(flow: &Flow, work: &Workload) -> Result<()> {
    let (extents @ [rows, columns], axis) = (work.sizes(), work.axis());
    let a = flow.array(extents, terms::<T>(0, rows * columns))?;
    let sums = flow.unwritten([extents[1 - axis]]);
    let reduce = || Algorithms::new(flow).reduce_axis::<op::Add, T, 2, 1>(&a, axis, &sums);
    let times = work.time(|| seconds(flow, reduce))?;
    work.report_sums(&times, &flow.take(sums)?)
}

fn product<T: Sample>(flow: &Flow, work: &Workload) -> Result<()> {
    let ([rows, inner, columns, batch], [a, b]) = (work.sizes(), work.factors::<T>());
    let (a, b) = (flow.array([batch, rows, inner], a)?, flow.array([batch, inner, columns], b)?);
    let c = flow.unwritten([batch, rows, columns]);
    let multiply =
        || Algorithms::new(flow).general_product(stf_kernels::Product::new(), &a, &b, &c);
    let times = work.time(|| seconds(flow, multiply))?;
    work.report_product(&times, &flow.take(c)?)
}
