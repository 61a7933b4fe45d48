//! One step of a reduction along an axis.

use stf_core::{Element, Reduction, Workers, with_vectors};

use super::chunk_len;
use crate::axis::{LANES, RUN, Step};

/// `x` is taken as `[outer, step.len, inner]`, and `y` as `[outer, step.results(), inner]`.
pub(crate) fn reduce<Op: Reduction<T>, T: Element>(
    workers: &Workers<'_>,
    step: Step,
    inner: usize,
    x: &[T],
    y: &mut [T],
) {
    if x.is_empty() {
        return y.fill(Op::identity());
    }
    // Seen as rows of `width`, a group of up to `RUN` rows gives one row of results.
    let (width, slab) = (step.lanes * inner, step.len * inner);
    let groups = step.results() / step.lanes;
    let len = (chunk_len::<T>() / step.len.min(RUN)).max(1);
    if width == 1 && groups == 1 {
        // Short rows would spend their time in finding the next.
        return workers.for_each(y.chunks_mut(len).zip(x.chunks(len * slab)), |(y, x)| {
            y.iter_mut().zip(x.chunks_exact(slab)).for_each(|(y, row)| *y = total::<Op, T>(row));
        });
    }
    let len = if width <= len { len.next_multiple_of(width) } else { 4 * len };
    workers.for_each(y.chunks_mut(len).zip((0..).step_by(len)), |(mut y, first): (_, usize)| {
        let (row, mut column) = (first / width, first % width);
        let (mut outer, mut group) = (row / groups, row % groups);
        with_vectors(
            #[inline(always)]
            |_| {
                while let Some(results) = y.split_off_mut(..y.len().min(width - column))
                    && !results.is_empty()
                {
                    let start = group * RUN * width;
                    let rows = &x[outer * slab..][start..slab.min(start + RUN * width)];
                    combine_rows::<Op, T>(rows.get(column..).unwrap_or_default(), width, results);
                    (column, group) = (0, group + 1);
                    if group == groups {
                        (outer, group) = (outer + 1, 0);
                    }
                }
            },
        );
    });
}

#[inline(always)]
fn total<Op: Reduction<T>, T: Element>(terms: &[T]) -> T {
    terms.iter().fold(Op::identity(), |total, &term| Op::combine(total, term))
}

/// Combines the first columns of `rows`, whose last may be cut short.
#[inline(always)]
fn combine_rows<Op: Reduction<T>, T: Element>(rows: &[T], width: usize, results: &mut [T]) {
    let add = |results: &mut [T], row: &[T]| {
        results.iter_mut().zip(row).for_each(|(own, &value)| *own = Op::combine(*own, value));
    };
    // These two widths are those of the last axis. Their results stay in registers.
    if width == 1 {
        results[0] = total::<Op, T>(rows);
    } else if width == LANES && results.len() == LANES {
        let ((rows, rest), mut own) = (rows.as_chunks::<LANES>(), [Op::identity(); LANES]);
        rows.iter().for_each(|row| add(&mut own, row));
        results.copy_from_slice(&own);
        add(results, rest);
    } else {
        results.fill(Op::identity());
        rows.chunks(width).for_each(|row| add(results, row));
    }
}
