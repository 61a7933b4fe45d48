//! The peers of `benches/run library`: rdst, faer, and plain programs with rayon.
//!
//! They run inside rayon's pool, so that no sample waits for a thread outside it to wake.

#[path = "../measure.rs"]
#[allow(dead_code, reason = "another program uses the rest")]
mod measure;
mod workload;

use anyhow::Result;
use faer::linalg::matmul::dot::inner_prod;
use faer::linalg::matmul::matmul;
use faer::traits::ComplexField;
use faer::{Accum, ColRef, Conj, MatMut, MatRef, Par, RowRef};
use rayon::prelude::*;
use rdst::{RadixKey, RadixSort};

use self::workload::{BINS, Sample, Workload, bins, flags, keys, terms, with_type};

const CHUNK: usize = 1 << 16;

fn main() -> Result<()> {
    let mut work = Workload::from_arguments()?;
    work.peer = match work.algorithm {
        "sort" => "rdst",
        "dot" => "rayon-faer",
        "matrix_product" => "faer",
        _ => "rayon",
    };
    let pool = rayon::ThreadPoolBuilder::new().num_threads(measure::threads()?).build()?;
    pool.install(|| run(&work))
}

fn run(work: &Workload) -> Result<()> {
    match work.algorithm {
        "sort" => with_type!(work, [u32 u64 f32], sort(work)),
        "sort_pairs" => with_type!(work, [u32], sort_pairs(work)),
        "scan" => with_type!(work, [u32 f32 f64], scan(work)),
        "dot" => with_type!(work, [f32 f64], dot(work)),
        "compact" => with_type!(work, [u32], compact(work)),
        "histogram" => histogram(work),
        "transpose" => with_type!(work, [f32 f64], transpose(work)),
        "row_sums" | "column_sums" => with_type!(work, [f32], sums(work)),
        _ => with_type!(work, [f32 f64], product(work)),
    }
}

fn seconds(work: impl FnOnce()) -> Result<f64> {
    measure::seconds(|| {
        work();
        Ok(())
    })
}

fn sort<T: Sample + RadixKey>(work: &Workload) -> Result<()> {
    let unsorted = keys::<T>(work.sizes::<1>()[0]);
    let mut x = unsorted.clone();
    let times = work.time(|| {
        x.copy_from_slice(&unsorted);
        seconds(|| x.radix_sort_unstable())
    })?;
    work.report_sort(&times, &x)
}

fn sort_pairs<T: Sample + Ord>(work: &Workload) -> Result<()> {
    let unsorted = Vec::from_iter(keys::<T>(work.sizes::<1>()[0]).into_iter().zip(0..));
    let mut pairs = unsorted.clone();
    let times = work.time(|| {
        pairs.copy_from_slice(&unsorted);
        seconds(|| pairs.par_sort_by_key(|pair| pair.0))
    })?;
    work.report_sort_pairs(&times, &pairs)
}

fn sum<T: Sample>(terms: &[T]) -> T {
    terms.iter().fold(T::ZERO, |sum, &term| sum.plus(term))
}

fn scan<T: Sample>(work: &Workload) -> Result<()> {
    let [len] = work.sizes();
    let (x, mut y) = (terms::<T>(0, len), vec![T::ZERO; len]);
    let mut scan = || {
        let (mut carries, mut total) = (x.par_chunks(CHUNK).map(sum).collect::<Vec<_>>(), T::ZERO);
        carries.iter_mut().for_each(|carry| (*carry, total) = (total, total.plus(*carry)));
        let chunks = y.par_chunks_mut(CHUNK).zip(x.par_chunks(CHUNK)).zip(carries);
        chunks.for_each(|((y, x), mut running)| {
            for (y, &x) in y.iter_mut().zip(x) {
                running = running.plus(x);
                *y = running;
            }
        });
    };
    let times = work.time(|| seconds(&mut scan))?;
    work.report_scan(&times, &y)
}

fn dot<T: Sample + ComplexField>(work: &Workload) -> Result<()> {
    let ([len], mut total) = (work.sizes(), T::ZERO);
    let [x, y] = [0, len].map(|first| terms::<T>(first, len));
    let of_chunk =
        |(x, y)| inner_prod(RowRef::from_slice(x), Conj::No, ColRef::from_slice(y), Conj::No);
    let dot =
        || x.par_chunks(CHUNK).zip(y.par_chunks(CHUNK)).map(of_chunk).reduce(|| T::ZERO, T::plus);
    let times = work.time(|| seconds(|| total = dot()))?;
    work.report_dot(&times, total)
}

fn compact<T: Sample>(work: &Workload) -> Result<()> {
    let [len] = work.sizes();
    let (x, flags, mut kept) = (keys::<T>(len), flags(len), Vec::new());
    let mut compact = || {
        kept.clear();
        kept.par_extend(x.par_iter().zip(&flags).filter(|it| *it.1 != 0).map(|it| *it.0));
    };
    let times = work.time(|| seconds(&mut compact))?;
    work.report_compact(&times, &kept)
}

fn histogram(work: &Workload) -> Result<()> {
    let (x, mut counts) = (bins(work.sizes::<1>()[0]), [0; BINS]);
    let of_chunk = |x: &[u32]| {
        let mut counts = [0; BINS];
        x.iter().for_each(|&bin| counts[bin as usize] += 1);
        counts
    };
    let add = |a: [u64; BINS], b: [u64; BINS]| std::array::from_fn(|bin| a[bin] + b[bin]);
    let count = || x.par_chunks(CHUNK).map(of_chunk).reduce(|| [0; BINS], add);
    let times = work.time(|| seconds(|| counts = count()))?;
    work.report_histogram(&times, &counts)
}

fn transpose<T: Sample>(work: &Workload) -> Result<()> {
    const SIDE: usize = 32;
    let [rows, columns] = work.sizes();
    let (a, mut turned) = (keys::<T>(rows * columns), vec![T::ZERO; rows * columns]);
    let mut transpose = || {
        turned.par_chunks_mut(SIDE * rows).enumerate().for_each(|(band, turned)| {
            for top in (0..rows).step_by(SIDE) {
                for (line, column) in turned.chunks_mut(rows).zip(band * SIDE..) {
                    (top..rows.min(top + SIDE))
                        .for_each(|row| line[row] = a[row * columns + column]);
                }
            }
        });
    };
    let times = work.time(|| seconds(&mut transpose))?;
    work.report_transpose(&times, &turned)
}

fn sums<T: Sample>(work: &Workload) -> Result<()> {
    let [rows, columns] = work.sizes();
    let (a, mut sums) = (terms::<T>(0, rows * columns), Vec::new());
    let zeros = || vec![T::ZERO; columns];
    let add = |mut sums: Vec<T>, row: &[T]| {
        sums.iter_mut().zip(row).for_each(|(sum, &term)| *sum = sum.plus(term));
        sums
    };
    let mut reduce = || match work.axis() {
        0 => sums = a.par_chunks(columns).fold(zeros, add).reduce(zeros, |a, b| add(a, &b)),
        _ => a.par_chunks(columns).map(sum).collect_into_vec(&mut sums),
    };
    let times = work.time(|| seconds(&mut reduce))?;
    work.report_sums(&times, &sums)
}

fn product<T: Sample + ComplexField>(work: &Workload) -> Result<()> {
    let ([rows, inner, columns, batch], [a, b]) = (work.sizes(), work.factors::<T>());
    let mut c = vec![T::ZERO; batch * rows * columns];
    let threads = if batch == 1 { Par::rayon(0) } else { Par::Seq };
    let mut multiply = || {
        let factors = a.par_chunks(rows * inner).zip(b.par_chunks(inner * columns));
        c.par_chunks_mut(rows * columns).zip(factors).for_each(|(c, (a, b))| {
            let a = MatRef::from_row_major_slice(a, rows, inner);
            let b = MatRef::from_row_major_slice(b, inner, columns);
            let c = MatMut::from_row_major_slice_mut(c, rows, columns);
            matmul(c, Accum::Replace, a, b, T::ONE, threads);
        });
    };
    let times = work.time(|| seconds(&mut multiply))?;
    work.report_product(&times, &c)
}
