//! The workloads of `benches/run library`: their names, their inputs, and the checks of their results.
//!
//! A name is `ALGORITHM[:TYPE[:SIZES]]`, as in `sort`, `scan:f64` or `matrix_product:f32:100x5000x8`.
//! Sums are of small integers, so they are exact in any order.

use std::cmp::Ordering;

use anyhow::{Context, Result, bail, ensure};
use stf_core::Number;

use crate::measure::{self, Times};

pub const BINS: usize = 256;

/// Each algorithm, with its usual type and sizes. A product has `rows x inner x columns x batch`.
const DEFAULTS: [(&str, &str, &[usize]); 10] = [
    ("sort", "u32", &[10_000_000]),
    ("sort_pairs", "u32", &[10_000_000]),
    ("scan", "u32", &[10_000_000]),
    ("dot", "f32", &[10_000_000]),
    ("compact", "u32", &[10_000_000]),
    ("histogram", "u32", &[10_000_000]),
    ("transpose", "f32", &[3162, 3162]),
    ("row_sums", "f32", &[3162, 3162]),
    ("column_sums", "f32", &[3162, 3162]),
    ("matrix_product", "f32", &[3162, 3162, 3162, 1]),
];

pub trait Sample: Number {
    /// Any value of an integer type, or a float in `0.0..1.0`.
    fn from_noise(noise: u64) -> Self;
    fn order(&self, other: &Self) -> Ordering;
    /// Integers wrap around.
    fn plus(self, other: Self) -> Self;
}

macro_rules! samples {
    ($($type:ident: |$noise:ident| $value:expr, $order:ident, $plus:expr;)*) => {$(
        impl Sample for $type {
            fn from_noise($noise: u64) -> Self {
                $value
            }

            fn order(&self, other: &Self) -> Ordering {
                self.$order(other)
            }

            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }
        }
    )*};
}
samples! {
    u32: |noise| (noise >> 32) as u32, cmp, u32::wrapping_add;
    u64: |noise| noise, cmp, u64::wrapping_add;
    f32: |noise| (noise >> 40) as f32 / (1 << 24) as f32, total_cmp, std::ops::Add::add;
    f64: |noise| (noise >> 11) as f64 / (1_u64 << 53) as f64, total_cmp, std::ops::Add::add;
}

/// Calls `$function::<T>` for the workload's type, if that is among those listed.
macro_rules! with_type {
    ($workload:ident, [$($type:ident)*], $function:ident $arguments:tt) => {
        match $workload.element.as_str() {
            $(stringify!($type) => $function::<$type> $arguments,)*
            other => anyhow::bail!("{} is measured for {}, not {other}", $workload.algorithm, stringify!($($type),*)),
        }
    };
}
pub(crate) use with_type;

fn noise(index: usize) -> u64 {
    let mix = |bits: u64| (bits ^ bits >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mix(mix(mix(index as u64 + 1)))
}

pub fn keys<T: Sample>(len: usize) -> Vec<T> {
    (0..len).map(|at| T::from_noise(noise(at))).collect()
}

/// -1, 0 and 1, or for an unsigned type 0, 1 and 2. The noise starts at `first`.
pub fn terms<T: Sample>(first: usize, len: usize) -> Vec<T> {
    let lowest = if T::MIN < T::ZERO { -1 } else { 0 };
    let values = [0, 1, 2].map(|step| T::from(lowest + step).expect("the type holds it"));
    (first..first + len).map(|at| values[(noise(at) >> 32) as usize % 3]).collect()
}

/// Half of them are set.
pub fn flags(len: usize) -> Vec<u8> {
    (0..len).map(|at| (noise(len + at) >> 63) as u8).collect()
}

/// Each is less than `BINS`.
pub fn bins(len: usize) -> Vec<u32> {
    (0..len).map(|at| (noise(at) >> 32) as u32 % BINS as u32).collect()
}

pub struct Workload {
    name: String,
    pub algorithm: &'static str,
    pub element: String,
    sizes: Vec<usize>,
    /// Whose results are reported.
    pub peer: &'static str,
}

impl Workload {
    pub fn from_arguments() -> Result<Self> {
        let name = std::env::args().nth(1).context("name a workload: ALGORITHM[:TYPE[:SIZES]]")?;
        let mut parts = name.splitn(3, ':');
        let wanted = parts.next().unwrap_or_default();
        let Some((algorithm, element, usual)) = DEFAULTS.into_iter().find(|it| it.0 == wanted)
        else {
            bail!("there is no algorithm `{wanted}` among {:?}", DEFAULTS.map(|it| it.0));
        };
        let element = parts.next().unwrap_or(element).to_owned();
        let mut sizes = usual.to_vec();
        for (at, text) in parts.next().iter().flat_map(|sizes| sizes.split('x')).enumerate() {
            let size = sizes.get_mut(at).with_context(|| format!("`{name}` has too many sizes"))?;
            let given = text.parse().ok().filter(|&size| size > 0);
            *size = given.with_context(|| format!("`{text}` is not a positive size"))?;
        }
        Ok(Self { name, algorithm, element, sizes, peer: "stf" })
    }

    pub fn sizes<const N: usize>(&self) -> [usize; N] {
        std::array::from_fn(|at| self.sizes[at])
    }

    /// Each sample returns the seconds that it has measured. Short ones are taken more often.
    pub fn time(&self, mut sample: impl FnMut() -> Result<f64>) -> Result<Times> {
        let samples = (0.3 / sample()?) as usize;
        measure::repeat(samples.clamp(5, 2000), sample)
    }

    fn report<T: PartialEq>(&self, times: &Times, found: &[T], expected: &[T]) -> Result<()> {
        ensure!(found == expected, "{}: the result of {} is wrong", self.name, self.peer);
        measure::report_for(self.peer, &self.name, times, "us", 1e6);
        Ok(())
    }

    pub fn report_sort<T: Sample>(&self, times: &Times, found: &[T]) -> Result<()> {
        let mut expected = keys::<T>(self.sizes[0]);
        expected.sort_unstable_by(T::order);
        self.report(times, found, &expected)
    }

    /// The value of each key is its first position.
    pub fn report_sort_pairs<T: Sample>(&self, times: &Times, found: &[(T, u32)]) -> Result<()> {
        let mut expected = Vec::from_iter(keys::<T>(self.sizes[0]).into_iter().zip(0..));
        expected.sort_by(|a, b| a.0.order(&b.0));
        self.report(times, found, &expected)
    }

    pub fn report_scan<T: Sample>(&self, times: &Times, found: &[T]) -> Result<()> {
        let mut expected = terms::<T>(0, self.sizes[0]);
        (1..expected.len()).for_each(|at| expected[at] = expected[at].plus(expected[at - 1]));
        self.report(times, found, &expected)
    }

    pub fn report_dot<T: Sample>(&self, times: &Times, found: T) -> Result<()> {
        let [len] = self.sizes();
        self.report(times, &[found], &[dot(&terms(0, len), &terms(len, len))])
    }

    pub fn report_compact<T: Sample>(&self, times: &Times, found: &[T]) -> Result<()> {
        let pairs = keys(self.sizes[0]).into_iter().zip(flags(self.sizes[0]));
        self.report(times, found, &Vec::from_iter(pairs.filter(|it| it.1 != 0).map(|it| it.0)))
    }

    pub fn report_histogram(&self, times: &Times, found: &[u64]) -> Result<()> {
        let mut expected = [0; BINS];
        bins(self.sizes[0]).into_iter().for_each(|bin| expected[bin as usize] += 1);
        self.report(times, found, &expected)
    }

    pub fn report_transpose<T: Sample>(&self, times: &Times, found: &[T]) -> Result<()> {
        let [rows, columns] = self.sizes();
        let a = keys(rows * columns);
        let expected = (0..a.len()).map(|at| a[at % rows * columns + at / rows]);
        self.report(times, found, &Vec::from_iter(expected))
    }

    /// The axis that `row_sums` or `column_sums` sums along.
    pub fn axis(&self) -> usize {
        usize::from(self.algorithm == "row_sums")
    }

    pub fn report_sums<T: Sample>(&self, times: &Times, found: &[T]) -> Result<()> {
        let (extents @ [rows, columns], kept) = (self.sizes(), 1 - self.axis());
        let mut expected = vec![T::ZERO; extents[kept]];
        for (at, term) in terms(0, rows * columns).into_iter().enumerate() {
            let sum = &mut expected[[at / columns, at % columns][kept]];
            *sum = sum.plus(term);
        }
        self.report(times, found, &expected)
    }

    pub fn factors<T: Sample>(&self) -> [Vec<T>; 2] {
        let [rows, inner, columns, batch] = self.sizes();
        [terms(0, batch * rows * inner), terms(batch * rows * inner, batch * inner * columns)]
    }

    /// `c x` has to be `a (b x)`, for a random vector `x` of positive integers.
    pub fn report_product<T: Sample>(&self, times: &Times, c: &[T]) -> Result<()> {
        let [rows, inner, columns, _] = self.sizes();
        let apply = |matrix: &[T], x: &[f64]| {
            let exact = |row: &[T]| Vec::from_iter(row.iter().filter_map(T::to_f64));
            Vec::from_iter(matrix.chunks(x.len()).map(|row| dot(&exact(row), x)))
        };
        let x = Vec::from_iter((0..columns).map(|at| (1 + (noise(at) >> 54)) as f64));
        let [a, b] = self.factors::<T>();
        let pairs = a.chunks(rows * inner).zip(b.chunks(inner * columns));
        let expected = pairs.flat_map(|(a, b)| apply(a, &apply(b, &x)));
        self.report(times, &apply(c, &x), &Vec::from_iter(expected))
    }
}

fn dot<T: Sample>(x: &[T], y: &[T]) -> T {
    x.iter().zip(y).fold(T::ZERO, |sum, (&x, &y)| sum.plus(x * y))
}
