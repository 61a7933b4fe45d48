//! Cutting a matrix into blocks that different workers write.

use std::ops::Range;

/// Part of a row-major matrix.
pub(super) struct Block<'a, T> {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    values: Values<'a, T>,
}

enum Values<'a, T> {
    Adjacent(&'a mut [T]),
    Rows(Vec<&'a mut [T]>),
}

impl<'a, T> Block<'a, T> {
    /// One whose rows lie one after another in `values`.
    pub fn new(values: &'a mut [T], rows: Range<usize>, columns: Range<usize>) -> Self {
        Self { rows, columns, values: Values::Adjacent(values) }
    }

    /// Blocks of up to `height` by `width` that cover `matrix`, which is not empty.
    pub fn cut(matrix: &'a mut [T], columns: usize, [height, width]: [usize; 2]) -> Vec<Self> {
        let mut blocks = Vec::new();
        for (band, top) in matrix.chunks_mut(height * columns).zip((0..).step_by(height)) {
            let rows = top..top + band.len() / columns;
            if columns <= width {
                blocks.push(Self::new(band, rows, 0..columns));
                continue;
            }
            let mut pieces =
                Vec::from_iter(band.chunks_mut(columns).map(|row| row.chunks_mut(width)));
            for left in (0..columns).step_by(width) {
                let values = Values::Rows(pieces.iter_mut().filter_map(Iterator::next).collect());
                let columns = left..columns.min(left + width);
                blocks.push(Self { rows: rows.clone(), columns, values });
            }
        }
        blocks
    }

    /// `row` is counted from the top of the block.
    #[inline(always)]
    pub fn row(&mut self, row: usize) -> &mut [T] {
        let width = self.columns.len();
        match &mut self.values {
            Values::Adjacent(values) => &mut values[row * width..][..width],
            Values::Rows(rows) => rows[row],
        }
    }
}
