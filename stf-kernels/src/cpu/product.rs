//! Sharing a batch of matrix products among the workers.
//!
//! Every element is summed as the kernel sums it: in runs, panels of runs, and then the panels.

use std::ops::Range;

use stf_core::{Accumulator, Number, Workers, op};

use super::blocks::Block;
use super::lines::Lines;
use super::spares::Spares;
use super::thin_product;
use super::tiled_product::{self, TILE_ROWS, Workspace};
use crate::product::{PANEL, RUN, Scaling};

/// A job with fewer multiplications is not worth handing to another core.
const LEAST_TERMS: usize = 1 << 19;

/// A product with no more multiplications is done before its tiles would have been filled.
const SMALL_TERMS: usize = 2048;

/// The most rows of a block. They share the cost of copying part of `b`.
const BLOCK_ROWS: usize = 128 * TILE_ROWS;

/// The sizes of each product: `rows` by `inner`, times `inner` by `columns`.
#[derive(Clone, Copy)]
pub(crate) struct Sizes {
    pub rows: usize,
    pub inner: usize,
    pub columns: usize,
}

/// The left or the right factors of a batch.
#[derive(Clone, Copy)]
pub(crate) struct Factors<'a, T> {
    /// One matrix for each product, or one for all.
    pub values: &'a [T],
    /// Whether the terms of one sum lie side by side, as in a row of a row-major left factor.
    pub has_adjacent_terms: bool,
}

impl<'a, T> Factors<'a, T> {
    #[inline]
    fn lines(self, matrix: usize, lines: usize, inner: usize) -> Lines<'a, T> {
        let len = lines * inner;
        let values =
            if self.values.len() == len { self.values } else { &self.values[matrix * len..] };
        let (line_stride, term_stride) =
            if self.has_adjacent_terms { (inner, 1) } else { (1, lines) };
        Lines { values, line_stride, term_stride }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Batch<'a, T> {
    pub sizes: Sizes,
    pub a: Factors<'a, T>,
    pub b: Factors<'a, T>,
}

/// What a worker writes at a time.
enum Job<'a, T> {
    Matrices { first: usize, values: &'a mut [T] },
    Block { matrix: usize, block: Block<'a, T> },
}

impl<T: Number> Batch<'_, T> {
    /// The products of the transposes in the other order, which are the transposed products.
    pub fn transposed(self) -> Self {
        let sizes = Sizes { rows: self.sizes.columns, columns: self.sizes.rows, ..self.sizes };
        Self { sizes, a: self.b, b: self.a }
    }

    /// Whether `b` meets so few rows that copying it would cost more than tiles gain.
    fn goes_by_rows(self) -> bool {
        self.sizes.rows <= 4 && self.sizes.columns >= 32 && !self.b.has_adjacent_terms
    }

    pub fn multiply(mut self, workers: &Workers<'_>, scaling: Scaling<T>, c: &mut [T]) {
        let Sizes { rows, inner, columns } = self.sizes;
        // A vector is stored as its transpose is, so take whichever form reads the matrix in order.
        if (rows == 1 && self.b.has_adjacent_terms) || (columns == 1 && !self.a.has_adjacent_terms)
        {
            self = self.transposed();
        }
        if c.is_empty() || inner == 0 {
            return c.iter_mut().for_each(|c| *c = scaling.apply(T::ZERO, *c));
        }
        let (workspaces, wanted) = (Spares::default(), workers.count());
        if inner <= PANEL {
            workers.for_each(self.jobs(c, inner, wanted), |job| {
                workspaces.with(|workspace| {
                    self.for_each_block(job, |matrix, block| {
                        self.sum_terms(matrix, 0..inner, scaling, block, workspace);
                    });
                });
            });
        } else if self.sizes.rows * self.sizes.columns <= 1 << 16 {
            self.multiply_panels_apart(workers, scaling, c);
        } else {
            workers.for_each(self.jobs(c, inner, wanted), |job| {
                workspaces.with(|workspace| {
                    self.for_each_block(job, |matrix, block| {
                        self.sum_panels(matrix, scaling, block, workspace);
                    });
                });
            });
        }
    }

    /// Small results have too few blocks for the workers, so those share out the panels too.
    fn multiply_panels_apart(self, workers: &Workers<'_>, scaling: Scaling<T>, c: &mut [T]) {
        let (panels, workspaces) = (Vec::from_iter(self.panels()), Spares::default());
        let mut parts = vec![T::ZERO; panels.len() * c.len()];
        let wanted = workers.count().div_ceil(panels.len().div_ceil(4));
        let jobs = panels.iter().zip(parts.chunks_mut(c.len())).flat_map(|(terms, part)| {
            self.jobs(part, terms.len(), wanted).into_iter().map(move |job| (terms, job))
        });
        workers.for_each(jobs, |(terms, job)| {
            workspaces.with(|workspace| {
                self.for_each_block(job, |matrix, block| {
                    self.sum_terms(matrix, terms.clone(), Scaling::NONE, block, workspace);
                });
            });
        });
        let (stride, len) = (c.len(), 1024);
        workers.for_each(c.chunks_mut(len).zip((0..).step_by(len)), |(c, first)| {
            for (c, at) in c.iter_mut().zip(first..) {
                let mut sum = Accumulator::<op::Add, T>::new();
                parts[at..].iter().step_by(stride).for_each(|&part| sum.combine(part));
                *c = scaling.apply(sum.total(), *c);
            }
        });
    }

    fn panels(self) -> impl Iterator<Item = Range<usize>> {
        let inner = self.sizes.inner;
        (0..inner).step_by(PANEL).map(move |first| first..inner.min(first + PANEL))
    }

    fn sum_panels(
        self,
        matrix: usize,
        scaling: Scaling<T>,
        block: &mut Block<'_, T>,
        workspace: &mut Workspace<T>,
    ) {
        let (rows, columns) = (block.rows.clone(), block.columns.clone());
        let mut sums = vec![Accumulator::<op::Add, T>::new(); rows.len() * columns.len()];
        let mut part = vec![T::ZERO; sums.len()];
        for terms in self.panels() {
            let of_panel = &mut Block::new(&mut part, rows.clone(), columns.clone());
            self.sum_terms(matrix, terms, Scaling::NONE, of_panel, workspace);
            sums.iter_mut().zip(&part).for_each(|(sum, &part)| sum.combine(part));
        }
        for (row, sums) in sums.chunks(columns.len()).enumerate() {
            let pairs = block.row(row).iter_mut().zip(sums);
            pairs.for_each(|(c, sum)| *c = scaling.apply(sum.total(), *c));
        }
    }

    /// The `terms` are one panel.
    #[inline]
    fn sum_terms(
        self,
        matrix: usize,
        terms: Range<usize>,
        scaling: Scaling<T>,
        block: &mut Block<'_, T>,
        workspace: &mut Workspace<T>,
    ) {
        let Sizes { rows, inner, columns } = self.sizes;
        let a = self.a.lines(matrix, rows, inner).from(block.rows.start, terms.start);
        let b = self.b.lines(matrix, columns, inner).from(block.columns.start, terms.start);
        let (terms, area) = (terms.len(), block.rows.len() * block.columns.len());
        if terms <= RUN && area * terms <= SMALL_TERMS && b.line_stride == 1 {
            thin_product::in_one_run(a, b, terms, scaling, block);
        } else if area <= 4 {
            thin_product::by_elements(a, b, terms, scaling, block);
        } else if self.goes_by_rows() {
            thin_product::by_rows(a, b, terms, scaling, block, &mut workspace.sums);
        } else {
            tiled_product::multiply(a, b, terms, scaling, block, workspace);
        }
    }

    /// Cuts `c`, whose sums have that many `terms`, into enough jobs to keep `workers` busy.
    fn jobs(self, c: &mut [T], terms: usize, workers: usize) -> Vec<Job<'_, T>> {
        let Sizes { rows, columns, .. } = self.sizes;
        // A thin matrix costs as much as one that fills the tiles.
        let cost = rows.max(TILE_ROWS) * columns.max(16) * terms.max(8);
        let matrices = c.len() / (rows * columns);
        let wanted = if workers == 1 { 1 } else { (2 * workers).div_ceil(matrices) };
        let wanted = wanted.min(cost / LEAST_TERMS).max(1);

        let width = if self.goes_by_rows() {
            columns.div_ceil(wanted).next_multiple_of(64).min(2048)
        } else {
            tiled_product::block_columns::<T>()
        };
        let strips = columns.div_ceil(width);
        let bands = rows.div_ceil(BLOCK_ROWS).max(wanted.div_ceil(strips));
        // A few jobs that do not divide among the workers would leave some idle at the end.
        let is_uneven = wanted > 1 && bands * strips < 8 * workers && bands * strips % workers != 0;
        let bands = if is_uneven { bands.next_multiple_of(workers) } else { bands };
        let height = rows.div_ceil(bands).next_multiple_of(TILE_ROWS);

        if rows <= height && columns <= width {
            let count = (LEAST_TERMS / cost).max(1);
            let groups = c.chunks_mut(count * rows * columns).zip((0..).step_by(count));
            return groups.map(|(values, first)| Job::Matrices { first, values }).collect();
        }
        let blocks = c.chunks_mut(rows * columns).enumerate().flat_map(|(matrix, c)| {
            let blocks = Block::cut(c, columns, [height, width]).into_iter();
            blocks.map(move |block| Job::Block { matrix, block })
        });
        blocks.collect()
    }

    fn for_each_block(self, job: Job<'_, T>, mut visit: impl FnMut(usize, &mut Block<'_, T>)) {
        let Sizes { rows, columns, .. } = self.sizes;
        match job {
            Job::Block { matrix, mut block } => visit(matrix, &mut block),
            Job::Matrices { first, values } => {
                for (c, matrix) in values.chunks_mut(rows * columns).zip(first..) {
                    visit(matrix, &mut Block::new(c, 0..rows, 0..columns));
                }
            }
        }
    }
}
