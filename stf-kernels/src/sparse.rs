//! Matrices in compressed sparse rows.

use stf_core::prelude::*;
use stf_core::{Accumulator, Arg, Handle, Result};

use crate::Algorithms;
use crate::tiles::THREADS;

/// A plain loop sums this many entries of `f32` accurately, and any number of `f64`. Longer rows
/// are summed in such runs.
const RUN: usize = 64;

/// How many products of entries a block holds at a time.
const STAGED: usize = 8 * THREADS;

/// A sparse matrix in compressed sparse row (CSR) form, as one kernel parameter.
///
/// Make its argument with [`Csr::bundle`]; [`Algorithms::sparse_product`] has an example.
#[derive(Clone, Copy, Debug, Bundle)]
pub struct Csr<T> {
    /// Where each row starts in the other two arrays, and then where the last one ends.
    pub starts: View<usize>,
    /// The column of each entry.
    pub columns: View<u32>,
    /// The value of each entry.
    pub values: View<T>,
}

#[device]
impl<T: Number> Csr<T> {
    /// Returns element `row` of the product of this matrix and the vector `x`.
    pub fn row_product(self, row: usize, x: impl Readable<T>) -> T {
        let (start, end) = (self.starts[row], self.starts[row + 1]);
        if is_one_run::<T>(end - start) {
            return self.run_product(start, end, x);
        }
        rarely();
        let mut sum = Accumulator::<op::Add, T>::new();
        for first in (start..end).step_by(RUN) {
            sum.combine(self.run_product(first, end.min(first + RUN), x));
        }
        sum.total()
    }

    fn run_product(self, start: usize, end: usize, x: impl Readable<T>) -> T {
        let mut sum = T::ZERO;
        for entry in start..end {
            sum += self.values[entry] * x.get(self.columns[entry] as usize);
        }
        sum
    }
}

#[device]
#[inline(always)]
fn is_one_run<T: Number>(entries: usize) -> bool {
    (const { size_of::<T>() == 8 }) || entries <= RUN
}

/// Makes the compiler lay out the branch that does not call this as the usual one.
#[device]
#[cold]
#[inline(never)]
fn rarely() {}

mod sealed {
    pub trait Readable<T> {}

    impl<T> Readable<T> for stf_core::View<T> {}
    impl<T> Readable<T> for stf_core::Shared<T> {}
}

/// A vector that a device function can read, whichever kind of parameter it came in as.
#[device]
pub trait Readable<T>: stf_core::Value + sealed::Readable<T> {
    /// The element at `index`.
    fn get(self, index: usize) -> T;
}

#[device]
impl<T: Element> Readable<T> for View<T> {
    fn get(self, index: usize) -> T {
        self[index]
    }
}

#[device]
impl<T: Element> Readable<T> for Shared<T> {
    fn get(self, index: usize) -> T {
        self[index]
    }
}

/// A kernel that sets `y` to the product of the sparse matrix `a` and the vector `x`. Run it with
/// `parallel_for` over the rows.
///
/// On a GPU, [`Algorithms::sparse_product`] reads the matrix in a better order.
#[kernel]
pub fn csr_product<T: Number>(row: Point, a: Csr<T>, x: View<T>, y: ViewMut<T>) {
    y[row] = a.row_product(row.index(), x);
}

/// A block has a row for each thread. Its threads take those rows' entries in turn, so that their loads
/// are contiguous, and then each adds up its row in order.
#[kernel(split)]
async fn multiply_rows<T: Number>(
    th: thread_hierarchy![par(_), con(THREADS)],
    a: Csr<T>,
    x: View<T>,
    y: Shared<T>,
) {
    let (block, row, top) = (th.inner(), th.rank(), th.rank_at(0) * THREADS);
    let (t, products) = (block.rank(), block.scratch::<T, STAGED>());
    let (first, last) = (a.starts[top], a.starts[y.len().min(top + THREADS)]);
    let (start, end) = (a.starts[y.len().min(row)], a.starts[y.len().min(row + 1)]);
    let is_staged = first <= start && start <= end && end <= last && is_one_run::<T>(end - start);
    let mut sum = T::ZERO;
    for base in (first..last).step_by(STAGED) {
        let len = STAGED.min(last - base);
        for at in (t..len).step_by(THREADS) {
            products[at] = a.values[base + at] * x[a.columns[base + at] as usize];
        }
        block.sync().await;
        let (from, to) = (start.saturating_sub(base).min(len), end.saturating_sub(base).min(len));
        for at in from as u32..to as u32 {
            sum += products[at as usize];
        }
        block.sync().await;
    }
    if row < y.len() {
        y[row] = if is_staged { sum } else { a.row_product(row, x) };
    }
}

impl Algorithms<'_> {
    /// Sets `y` to the product of the sparse matrix `a`, from [`Csr::bundle`], and the vector `x`.
    ///
    /// The result has the same bits as that of [`csr_product`].
    ///
    /// ```
    /// # use stf_core::prelude::*;
    /// # use stf_kernels::{Algorithms, Csr};
    /// # let flow = Flow::new()?;
    /// // The matrix has the rows [1, 0, 2] and [0, 3, 0].
    /// let (starts, columns) = (flow.data(vec![0, 2, 3]), flow.data(vec![0, 2, 1]));
    /// let values = flow.data(vec![1.0, 2.0, 3.0]);
    /// let a = Csr::<f64>::bundle(&starts, &columns, &values);
    ///
    /// let (x, y) = (flow.data(vec![1.0, 10.0, 100.0]), flow.unwritten([2]));
    /// Algorithms::new(&flow).sparse_product(&a, &x, &y)?;
    /// assert_eq!(flow.take(y)?, [201.0, 30.0]);
    /// # Ok::<(), stf_core::Error>(())
    /// ```
    #[track_caller]
    pub fn sparse_product<T: Number>(
        &self,
        a: impl Arg<Csr<T>>,
        x: &Data<T>,
        y: &Data<T>,
    ) -> Result<Handle> {
        if self.has_cpu_body::<T>() {
            return self.parallel_for(y.shape(), csr_product(a, x, y.overwrite()));
        }
        self.launch([y.len().div_ceil(THREADS)], multiply_rows(a, x, y.overwrite()))
    }
}
