//! Transposing through tiles that stay in the first-level cache.

use stf_core::{Element, Workers};

use super::blocks::Block;
use super::chunk_len;
use super::spares::{Buffer, Spares};

/// A tile has this many rows and columns, unless the matrix is thin.
const SIDE: usize = 64;

/// `a` has those extents.
pub(crate) fn transpose<T: Element>(
    workers: &Workers<'_>,
    a: &[T],
    [rows, columns]: [usize; 2],
    transposed: &mut [T],
) {
    if rows <= 1 || columns <= 1 {
        let chunks = transposed.chunks_mut(chunk_len::<T>()).zip(a.chunks(chunk_len::<T>()));
        return workers.for_each(chunks, |(to, from)| to.copy_from_slice(from));
    }
    let area = (a.len() / (2 * workers.count())).clamp(chunk_len::<T>() / 4, 2 * chunk_len::<T>());
    let height = (area / rows).max(1).next_multiple_of(SIDE).min(columns);
    let width = (area / height).max(1).next_multiple_of(SIDE);
    let tiles = Spares::default();
    workers.for_each(Block::cut(transposed, rows, [height, width]), |mut block| {
        tiles.with(|tile| fill_block(a, columns, &mut block, tile));
    });
}

/// `block` is of the transpose, so its rows are columns of `a`.
fn fill_block<T: Element>(a: &[T], columns: usize, block: &mut Block<'_, T>, tile: &mut Buffer<T>) {
    let (all_rows, all_columns) = (block.rows.clone(), block.columns.clone());
    let tile_width = SIDE * (SIDE / all_rows.len()).max(1);
    for left in all_columns.clone().step_by(tile_width) {
        let width = tile_width.min(all_columns.end - left);
        for top in all_rows.clone().step_by(SIDE) {
            let height = SIDE.min(all_rows.end - top);
            // Many long rows can compete for a few sets of the cache, and their copies do not.
            let (source, stride) = if columns <= SIDE || width <= 8 {
                (&a[left * columns + top..], columns)
            } else {
                let tile = tile.take(width * height);
                for (row, copy) in (left..).zip(tile.chunks_exact_mut(height)) {
                    copy.copy_from_slice(&a[row * columns + top..][..height]);
                }
                (&*tile, height)
            };
            for row in 0..height {
                let target = &mut block.row(top - all_rows.start + row)[left - all_columns.start..];
                gather(&source[row..], stride, &mut target[..width]);
            }
        }
    }
}

/// Fills `target` with every `stride`th element of `source`.
#[inline(always)]
pub(super) fn gather<T: Copy>(source: &[T], stride: usize, target: &mut [T]) {
    let Some((last, others)) = target.split_last_mut() else { return };
    let mut source = source;
    for value in others {
        let (run, rest) = source.split_at(stride);
        (*value, source) = (run[0], rest);
    }
    *last = source[0];
}
