//! Counting the elements that fall in each bin.

use stf_core::prelude::*;
use stf_core::{Error, ErrorKind, Flat, Handle, Result};

use crate::tiles::THREADS;
use crate::{Algorithms, cpu, fill};

/// With no more bins, a block counts in scratch memory.
const FEW_BINS: usize = 4096;

/// Enough that adding a block's counts to the result hardly matters.
const BLOCK_ELEMENTS: usize = 1 << 16;

#[device]
pub(crate) trait Binning<T: Element>: Element {
    /// A value that is in no bin gets `bins` or more.
    fn bin(self, value: T, bins: usize) -> usize;
}

#[derive(Clone, Copy, Element)]
#[repr(C)]
struct FromZero(u8);

#[device]
impl<T: Integer> Binning<T> for FromZero {
    fn bin(self, value: T, _: usize) -> usize {
        value as usize
    }
}

#[derive(Clone, Copy, Element)]
#[repr(C)]
struct Even<T> {
    low: T,
    high: T,
}

#[device]
impl<T: Real> Binning<T> for Even<T> {
    fn bin(self, value: T, bins: usize) -> usize {
        // Dividing last keeps a value that is exactly an edge out of the bin below.
        let width = self.high as f64 - self.low as f64;
        let position = (value as f64 - self.low as f64) * bins as f64 / width;
        let is_inside = self.low <= value && value < self.high;
        if is_inside { (position as usize).min(bins - 1) } else { bins }
    }
}

#[kernel(split)]
async fn count_bins<T: Element, B: Binning<T>, const N: usize>(
    th: thread_hierarchy![par(_), con(THREADS)],
    binning: B,
    x: View<T, N>,
    counts: Atomic<u64>,
) {
    let (block, bins) = (th.inner(), counts.len());
    let own = block.scratch::<u32, { FEW_BINS + 1 }>();
    // A block takes whole rows, and its counts in scratch memory have 32 bits.
    if bins > FEW_BINS || (N > 1 && x.len() > x.extents()[0].saturating_mul(i32::MAX as usize)) {
        for i in th.partition(x.shape()) {
            let bin = binning.bin(x[i], bins);
            if bin < bins {
                counts[bin].fetch_add(1);
            }
        }
        return;
    }
    // Values that are in no bin count in a spare one, which saves the loop a branch.
    let spare = bins.min(FEW_BINS);
    for bin in block.partition(spare + 1) {
        own[bin] = 0;
    }
    block.sync().await;
    for i in th.partition(x.shape()) {
        own[binning.bin(x[i], bins).min(spare)].fetch_add(1);
    }
    block.sync().await;
    for bin in block.partition(spare) {
        if own[bin] > 0 {
            counts[bin].fetch_add(own[bin] as u64);
        }
    }
}

impl Algorithms<'_> {
    /// Sets `counts[k]` to how many elements of `x` are `k`. Other values are not counted.
    #[track_caller]
    pub fn histogram<T: Integer, const N: usize>(
        &self,
        x: &Data<T, N>,
        counts: &Data<u64>,
    ) -> Result<Handle> {
        self.count(FromZero(0), x, counts)
    }

    /// The same for bins of equal width that cover `range`. NaN is in none.
    /// A range is refused if its width times the number of bins is infinite as an `f64`.
    #[track_caller]
    pub fn histogram_even<T: Real, const N: usize>(
        &self,
        x: &Data<T, N>,
        range: std::ops::Range<T>,
        counts: &Data<u64>,
    ) -> Result<Handle> {
        let [low, high] = [range.start, range.end].map(|end| end.to_f64().unwrap_or(f64::NAN));
        if ((high - low) * counts.len() as f64).is_infinite() {
            let message =
                format!("`histogram_even` cannot divide {low:e}..{high:e}: it is too wide");
            return Err(Error::new(ErrorKind::Usage, message));
        }
        self.count(Even { low: range.start, high: range.end }, x, counts)
    }

    #[track_caller]
    fn count<T: Element, B: Binning<T>, const N: usize>(
        &self,
        binning: B,
        x: &Data<T, N>,
        counts: &Data<u64>,
    ) -> Result<Handle> {
        if x.overlaps(counts) {
            let message = format!("arguments overlap: `{}` would count itself", x.name());
            return Err(Error::new(ErrorKind::Overlap, message));
        }
        if self.has_cpu_body::<T>() {
            // The order of the elements does not matter, so neither does their layout.
            let task =
                Task::parallel((Flat(x), counts.overwrite()), move |workers, (x, counts)| {
                    cpu::histogram::count(workers, binning, x, counts);
                });
            return self.submit(task.named("histogram"));
        }
        self.parallel_for(counts.shape(), fill(0, counts.write()))?;
        let rows = x.extents().first().copied().unwrap_or(1);
        let blocks = x.len().div_ceil(BLOCK_ELEMENTS).min(rows);
        self.launch([blocks], count_bins::<T, B, N>(binning, x, counts.rw()))
    }
}
