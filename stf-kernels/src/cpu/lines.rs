//! A factor of a matrix product, whichever way round it is stored.

/// The rows of a left factor, or the columns of a right one. Each line has a term for each step of a sum.
#[derive(Clone, Copy)]
pub(super) struct Lines<'a, T> {
    pub values: &'a [T],
    /// This or the next is 1.
    pub line_stride: usize,
    pub term_stride: usize,
}

impl<T: Copy> Lines<'_, T> {
    /// Leaves out the earlier lines and terms.
    #[inline(always)]
    pub fn from(self, line: usize, term: usize) -> Self {
        Self { values: &self.values[line * self.line_stride + term * self.term_stride..], ..self }
    }

    #[inline(always)]
    pub fn at(self, line: usize, term: usize) -> T {
        self.values[line * self.line_stride + term * self.term_stride]
    }
}
