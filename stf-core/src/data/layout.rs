//! The order of an array's elements in memory.

use std::fmt;

use crate::hierarchy::Shape;
use crate::sealed::Sealed;

/// The order of an array's elements in memory: row-major or column-major.
///
/// An array with fewer than two axes is always row-major.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Layout {
    /// The last axis is contiguous, as in C and `ndarray`.
    #[default]
    RowMajor,
    /// The first axis is contiguous, as in Fortran, BLAS and faer.
    ColumnMajor,
}

impl Layout {
    /// How many elements lie between neighbours along each axis.
    pub(crate) fn strides<const N: usize>(self, extents: [usize; N]) -> [usize; N] {
        std::array::from_fn(|axis| {
            let faster = match self {
                Self::RowMajor => &extents[axis + 1..],
                Self::ColumnMajor => &extents[..axis],
            };
            faster.iter().copied().fold(1, usize::saturating_mul)
        })
    }

    pub(super) fn at_rank(self, rank: usize) -> Self {
        if rank < 2 { Self::RowMajor } else { self }
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::RowMajor { "row-major" } else { "column-major" })
    }
}

/// The extents of a column-major array, as in `flow.unwritten(ColumnMajor([rows, columns]))`.
#[derive(Clone, Copy, Debug)]
pub struct ColumnMajor<const N: usize>(pub [usize; N]);

/// The extents and layout of a new array.
///
/// They are given as `[rows, columns]`, as [`ColumnMajor`] of that, as a length, or as a [`Shape`],
/// whose start is ignored.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not the extents of an array",
    note = "use a `usize`, `[rows, columns]`, `ColumnMajor([rows, columns])` or `data.shape()`"
)]
pub trait Extents<const N: usize>: Sealed + Copy {
    #[doc(hidden)]
    fn __parts(self) -> ([usize; N], Layout);
}

impl<const N: usize> Extents<N> for [usize; N] {
    fn __parts(self) -> ([usize; N], Layout) {
        (self, Layout::RowMajor)
    }
}

impl Extents<1> for usize {
    fn __parts(self) -> ([usize; 1], Layout) {
        [self].__parts()
    }
}

impl<const N: usize> Extents<N> for Shape<N> {
    fn __parts(self) -> ([usize; N], Layout) {
        self.extents().__parts()
    }
}

impl<const N: usize> Sealed for ColumnMajor<N> {}

impl<const N: usize> Extents<N> for ColumnMajor<N> {
    fn __parts(self) -> ([usize; N], Layout) {
        (self.0, Layout::ColumnMajor.at_rank(N))
    }
}
