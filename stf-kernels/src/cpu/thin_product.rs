//! One worker's block of a matrix product that is too small or too thin to pay for tiles. These loops
//! read the factors where they are. Each sets `block` from the sums over `terms`, at most a panel.

use stf_core::{Number, with_vectors};

use super::blocks::Block;
use super::lines::Lines;
use super::spares::Buffer;
use crate::product::{RUN, Scaling, add, multiply_add};

/// For a few long sums.
pub(super) fn by_elements<T: Number>(
    a: Lines<'_, T>,
    b: Lines<'_, T>,
    terms: usize,
    scaling: Scaling<T>,
    block: &mut Block<'_, T>,
) {
    with_vectors(
        #[inline(always)]
        |_| {
            for row in 0..block.rows.len() {
                for (column, c) in block.row(row).iter_mut().enumerate() {
                    let sum = sum_of_products(a.from(row, 0), b.from(column, 0), terms);
                    *c = scaling.apply(sum, *c);
                }
            }
        },
    );
}

/// Of the first lines of `a` and `b`.
#[inline(always)]
fn sum_of_products<T: Number>(a: Lines<'_, T>, b: Lines<'_, T>, terms: usize) -> T {
    /// This many runs go side by side, so that no addition waits for the one before.
    const RUNS: usize = 8;
    let (mut total, mut done) = (T::ZERO, 0);
    if a.term_stride == 1 && b.term_stride == 1 {
        let [of_a, of_b] = [a, b].map(|it| it.values[..terms].as_chunks::<{ RUNS * RUN }>().0);
        for (a, b) in of_a.iter().zip(of_b) {
            let mut sums = [T::ZERO; RUNS];
            for term in 0..RUN {
                for (run, sum) in sums.iter_mut().enumerate() {
                    *sum = multiply_add(a[run * RUN + term], b[run * RUN + term], *sum);
                }
            }
            (total, done) = (sums.into_iter().fold(total, add), done + RUNS * RUN);
        }
    }
    while done < terms {
        let mut sum = T::ZERO;
        for term in done..terms.min(done + RUN) {
            sum = multiply_add(a.at(0, term), b.at(0, term), sum);
        }
        (total, done) = (add(total, sum), done + RUN);
    }
    total
}

/// For a small block whose `terms` are one run. The lines of `b` lie side by side.
pub(super) fn in_one_run<T: Number>(
    a: Lines<'_, T>,
    b: Lines<'_, T>,
    terms: usize,
    scaling: Scaling<T>,
    block: &mut Block<'_, T>,
) {
    with_vectors(
        #[inline(always)]
        |_| {
            let done = fill_strips::<T, 8>(a, b, terms, scaling, block, 0);
            let done = fill_strips::<T, 4>(a, b, terms, scaling, block, done);
            fill_strips::<T, 1>(a, b, terms, scaling, block, done);
        },
    );
}

/// Sets `WIDTH` columns at a time from `left` on, and returns the first that is left over.
#[inline(always)]
fn fill_strips<T: Number, const WIDTH: usize>(
    a: Lines<'_, T>,
    b: Lines<'_, T>,
    terms: usize,
    scaling: Scaling<T>,
    block: &mut Block<'_, T>,
    mut left: usize,
) -> usize {
    while left + WIDTH <= block.columns.len() {
        // Two rows share the loads from `b`. An odd last row is paired with itself.
        for top in (0..block.rows.len()).step_by(2) {
            let bottom = (top + 1).min(block.rows.len() - 1);
            let (mut upper, mut lower) = ([T::ZERO; WIDTH], [T::ZERO; WIDTH]);
            for term in 0..terms {
                let b = &b.values[term * b.term_stride + left..][..WIDTH];
                let (of_upper, of_lower) = (a.at(top, term), a.at(bottom, term));
                for column in 0..WIDTH {
                    upper[column] = multiply_add(of_upper, b[column], upper[column]);
                    lower[column] = multiply_add(of_lower, b[column], lower[column]);
                }
            }
            // The kernel's sums start from zero, which turns a negative zero into a positive one.
            for column in 0..WIDTH {
                (upper[column], lower[column]) =
                    (add(T::ZERO, upper[column]), add(T::ZERO, lower[column]));
            }
            scaling.apply_to_all(&upper, &mut block.row(top)[left..][..WIDTH]);
            if bottom > top {
                scaling.apply_to_all(&lower, &mut block.row(bottom)[left..][..WIDTH]);
            }
        }
        left += WIDTH;
    }
    left
}

/// For a few long rows, with one pass over `b`, whose lines lie side by side.
pub(super) fn by_rows<T: Number>(
    a: Lines<'_, T>,
    b: Lines<'_, T>,
    terms: usize,
    scaling: Scaling<T>,
    block: &mut Block<'_, T>,
    buffer: &mut Buffer<T>,
) {
    let (rows, columns) = (block.rows.len(), block.columns.len());
    let stride = columns.next_multiple_of(16);
    let both = buffer.take(2 * rows * stride);
    both.fill(T::ZERO);
    let (totals, of_run) = both.split_at_mut(rows * stride);
    with_vectors(
        #[inline(always)]
        |_| {
            for first in (0..terms).step_by(RUN) {
                let (mut term, end) = (first, terms.min(first + RUN));
                while term + 4 <= end {
                    add_terms::<T, 4>(a.from(0, term), b.from(0, term), columns, of_run, stride);
                    term += 4;
                }
                for term in term..end {
                    add_terms::<T, 1>(a.from(0, term), b.from(0, term), columns, of_run, stride);
                }
                for (total, sum) in totals.iter_mut().zip(&mut *of_run) {
                    (*total, *sum) = (add(*total, *sum), T::ZERO);
                }
            }
            for (row, totals) in totals.chunks(stride).enumerate() {
                scaling.apply_to_all(totals, block.row(row));
            }
        },
    );
}

/// Adds the first `TERMS` terms to the rows of `sums`, which are `stride` apart.
#[inline(always)]
fn add_terms<T: Number, const TERMS: usize>(
    a: Lines<'_, T>,
    b: Lines<'_, T>,
    columns: usize,
    sums: &mut [T],
    stride: usize,
) {
    for (row, sums) in sums.chunks_mut(stride).enumerate() {
        let sums = &mut sums[..columns];
        let mut terms = [(T::ZERO, &b.values[..columns]); TERMS];
        for (term, own) in terms.iter_mut().enumerate() {
            *own = (a.at(row, term), &b.from(0, term).values[..columns]);
        }
        for (column, sum) in sums.iter_mut().enumerate() {
            for (a, b) in terms {
                *sum = multiply_add(a, b[column], *sum);
            }
        }
    }
}
