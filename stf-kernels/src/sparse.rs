//! Matrices in compressed sparse rows.

use stf_core::Accumulator;
use stf_core::prelude::*;

/// A plain loop sums this many entries of `f32` accurately, and any number of `f64`. Longer rows
/// are summed in such runs.
const RUN: usize = 64;

/// A sparse matrix as one kernel parameter. Make its argument with [`Csr::bundle`].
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
    /// One element of the product with the vector `x`.
    pub fn row_product(self, row: usize, x: impl Readable<T>) -> T {
        let (start, end) = (self.starts[row], self.starts[row + 1]);
        if const { size_of::<T>() == 8 } || end - start <= RUN {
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

/// Sets `y` to `a * x`. Run it with `parallel_for` over the rows.
#[kernel]
pub fn csr_product<T: Number>(row: Point, a: Csr<T>, x: View<T>, y: ViewMut<T>) {
    y[row] = a.row_product(row.index(), x);
}
