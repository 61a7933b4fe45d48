//! Matrices in compressed sparse rows.

use stf_core::prelude::*;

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
        let mut sum = T::ZERO;
        for entry in self.starts[row]..self.starts[row + 1] {
            sum += self.values[entry] * x.get(self.columns[entry] as usize);
        }
        sum
    }
}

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
