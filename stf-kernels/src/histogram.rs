//! Counting the elements that fall in each bin.

use stf_core::prelude::*;
use stf_core::{Error, ErrorKind, Flat, Handle, Result};

use crate::bins::{BinRange, Binning, Even, FromZero};
use crate::tiles::THREADS;
use crate::{Algorithms, cpu, fill};

/// With no more bins, a block counts in scratch memory.
const FEW_BINS: usize = 4096;

/// Enough that adding a block's counts to the result hardly matters.
const BLOCK_ELEMENTS: usize = 1 << 16;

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
    /// Sets `counts[k]` to the number of elements of `x` that equal `k`. Values that are no index
    /// of `counts` are not counted.
    ///
    /// ```
    /// # use stf_core::prelude::*;
    /// # use stf_kernels::Algorithms;
    /// # let flow = Flow::new()?;
    /// let (x, counts) = (flow.data(vec![2, 0, 2, 7]), flow.unwritten([3]));
    /// Algorithms::new(&flow).histogram(&x, &counts)?;
    /// assert_eq!(flow.take(counts)?, [1, 0, 2]);
    /// # Ok::<(), stf_core::Error>(())
    /// ```
    #[track_caller]
    pub fn histogram<T: Integer, const N: usize>(
        &self,
        x: &Data<T, N>,
        counts: &Data<u64>,
    ) -> Result<Handle> {
        self.count(FromZero(0), x, counts)
    }

    /// Counts the elements of `x` in bins of equal width that cover `range`, which is `low..high`
    /// or `low..=high`.
    ///
    /// There is one bin for each element of `counts`. Values outside the range are not counted.
    ///
    /// An integer is in bin `(value - low) * bins / width`, exactly, where `width` is how many integers
    /// the range holds. For floats, `..=` puts `high` in the last bin, NaN is in none, and an infinite
    /// range is refused.
    #[track_caller]
    pub fn histogram_even<T: Number, const N: usize>(
        &self,
        x: &Data<T, N>,
        range: impl Into<BinRange<T>>,
        counts: &Data<u64>,
    ) -> Result<Handle> {
        self.count(Even::new(range.into(), counts.len())?, x, counts)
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
