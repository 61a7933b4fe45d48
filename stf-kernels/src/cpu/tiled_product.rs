//! One worker's block of a matrix product, through tiles of sums that stay in vector registers.
//!
//! For each stretch of the terms, the block's part of `b` is copied into strips as wide as a tile,
//! which stay in the second-level cache. A few rows of `a` at a time then meet all those strips.

use stf_core::{Number, with_vectors};

use super::blocks::Block;
use super::lines::Lines;
use super::spares::Buffer;
use super::transpose::gather;
use crate::product::{RUN, Scaling, add, multiply_add};

/// With two vectors in each, the sums take 12 of AVX2's 16 registers, and with four 24 of AVX-512's 32.
pub(super) const TILE_ROWS: usize = 6;

/// An array with a value for each row of a tile. The rows are written out, since sums stay in registers
/// only if no loop indexes them.
macro_rules! for_rows {
    (|$row:ident| $value:expr) => { for_rows!($row, $value, 0 1 2 3 4 5) };
    ($row:ident, $value:expr, $($number:literal)*) => {{
        let all: [_; TILE_ROWS] = [$({ let $row: usize = $number; $value }),*];
        all
    }};
}

/// The terms that are copied at a time, for a block of the full width.
const STRETCH: usize = 4 * RUN;

/// The most columns of a block. It is a multiple of every tile's.
pub(super) const fn block_columns<T>() -> usize {
    if size_of::<T>() == 8 { 128 } else { 256 }
}

#[derive(Default)]
pub(super) struct Workspace<T> {
    of_a: Buffer<T>,
    of_b: Buffer<T>,
    pub sums: Buffer<T>,
}

/// Sets `block` from the sums over that many `terms`, which are at most a panel.
pub(super) fn multiply<T: Number>(
    a: Lines<'_, T>,
    b: Lines<'_, T>,
    terms: usize,
    scaling: Scaling<T>,
    block: &mut Block<'_, T>,
    workspace: &mut Workspace<T>,
) {
    let columns = block.columns.len();
    with_vectors(
        #[inline(always)]
        |bits| {
            macro_rules! in_tiles {
                ($narrow:literal if large, else $wide:literal) => {
                    if const { size_of::<T>() == 8 } {
                        multiply_tiles::<T, $narrow>(a, b, terms, scaling, block, workspace)
                    } else {
                        multiply_tiles::<T, $wide>(a, b, terms, scaling, block, workspace)
                    }
                };
            }
            if bits == 512 && columns * size_of::<T>() > 128 {
                in_tiles!(32 if large, else 64);
            } else if bits >= 256 && columns * size_of::<T>() > 32 {
                in_tiles!(8 if large, else 16);
            } else {
                in_tiles!(4 if large, else 8);
            }
        },
    );
}

type Tile<T, const WIDTH: usize> = [[T; WIDTH]; TILE_ROWS];

#[inline(always)]
fn multiply_tiles<T: Number, const WIDTH: usize>(
    a: Lines<'_, T>,
    b: Lines<'_, T>,
    terms: usize,
    scaling: Scaling<T>,
    block: &mut Block<'_, T>,
    Workspace { of_a, of_b, sums }: &mut Workspace<T>,
) {
    let (rows, columns) = (block.rows.len(), block.columns.len());
    let strips = columns.div_ceil(WIDTH);
    // A narrow block has room for more terms, and then reads longer parts of the rows of `a`.
    let room = if a.term_stride == 1 { block_columns::<T>() / (strips * WIDTH) } else { 1 };
    let stretch = STRETCH * room.max(1);
    // If there is only one stretch, each band of tiles is finished before the next begins.
    let bands = if terms <= stretch { 1 } else { rows.div_ceil(TILE_ROWS) };
    let sums = sums.take(bands * strips * TILE_ROWS * WIDTH).as_chunks_mut::<WIDTH>().0;
    let tiles = sums.as_chunks_mut::<TILE_ROWS>().0;
    for first in (0..terms).step_by(stretch) {
        let len = stretch.min(terms - first);
        let of_b = of_b.take(strips * len * WIDTH).as_chunks_mut::<WIDTH>().0;
        copy_strips(b.from(0, first), columns, of_b, len);
        let a = with_adjacent_terms(a.from(0, first), rows, len, of_a);
        for (band, top) in (0..rows).step_by(TILE_ROWS).enumerate() {
            // Rows past the end repeat the last, and their sums are dropped.
            let of_a = for_rows!(|row| &a.from((top + row).min(rows - 1), 0).values[..len]);
            let tiles = &mut tiles[band.min(bands - 1) * strips..][..strips];
            for (tile, strip) in tiles.iter_mut().zip(of_b.chunks_exact(len)) {
                if first == 0 {
                    *tile = [[T::ZERO; WIDTH]; TILE_ROWS];
                }
                add_products(of_a, strip, tile);
            }
            if first + len == terms {
                for row in 0..TILE_ROWS.min(rows - top) {
                    write_row(tiles, row, scaling, block.row(top + row));
                }
            }
        }
    }
}

/// Adds to `tile` the products of its rows of `a` and its strip of `b`, a run at a time.
#[inline(always)]
fn add_products<T: Number, const WIDTH: usize>(
    a: [&[T]; TILE_ROWS],
    b: &[[T; WIDTH]],
    tile: &mut Tile<T, WIDTH>,
) {
    for (run, b) in b.chunks(RUN).enumerate() {
        let a = for_rows!(|row| &a[row][run * RUN..][..b.len()]);
        let mut sums = [[T::ZERO; WIDTH]; TILE_ROWS];
        for term in 0..b.len() {
            let b = b[term];
            for_rows!(|row| {
                let a = a[row][term];
                for column in 0..WIDTH {
                    sums[row][column] = multiply_add(a, b[column], sums[row][column]);
                }
            });
        }
        for_rows!(|row| for column in 0..WIDTH {
            tile[row][column] = add(tile[row][column], sums[row][column]);
        });
    }
}

#[inline(always)]
fn write_row<T: Number, const WIDTH: usize>(
    tiles: &[Tile<T, WIDTH>],
    row: usize,
    scaling: Scaling<T>,
    c: &mut [T],
) {
    let (whole, rest) = c.as_chunks_mut::<WIDTH>();
    for (c, tile) in whole.iter_mut().zip(tiles) {
        scaling.apply_to_all(&{ tile[row] }, c);
    }
    if let Some(tile) = tiles.get(whole.len()) {
        scaling.apply_to_all(&tile[row], rest);
    }
}

/// Copies `len` terms of that many `columns` into `strips`, one strip after another. The columns past
/// the end are zero, since stale values could be subnormal, and so slow.
#[inline(always)]
fn copy_strips<T: Number, const WIDTH: usize>(
    b: Lines<'_, T>,
    columns: usize,
    strips: &mut [[T; WIDTH]],
    len: usize,
) {
    strips[columns / WIDTH * len..].fill([T::ZERO; WIDTH]);
    if b.line_stride == 1 {
        for term in 0..len {
            let (whole, rest) = b.from(0, term).values[..columns].as_chunks::<WIDTH>();
            for (strip, values) in whole.iter().enumerate() {
                strips[strip * len + term] = *values;
            }
            if let Some(last) = strips.get_mut(whole.len() * len + term) {
                last.iter_mut().zip(rest).for_each(|(to, &from)| *to = from);
            }
        }
    } else {
        for column in 0..columns {
            let pairs =
                strips[column / WIDTH * len..][..len].iter_mut().zip(b.from(column, 0).values);
            pairs.for_each(|(to, &from)| to[column % WIDTH] = from);
        }
    }
}

/// `len` terms of that many `rows`, copied into `buffer` unless the terms of each lie side by side.
fn with_adjacent_terms<'a, T: Number>(
    a: Lines<'a, T>,
    rows: usize,
    len: usize,
    buffer: &'a mut Buffer<T>,
) -> Lines<'a, T> {
    /// The terms that are read at a time. As many rows stay in one set of the cache.
    const TERMS: usize = 8;
    if a.term_stride == 1 {
        return a;
    }
    // The padding puts the rows in different sets.
    let line_stride = len + TERMS * 2;
    let values = buffer.take(rows * line_stride);
    for first in (0..len).step_by(TERMS) {
        let count = TERMS.min(len - first);
        for (row, copy) in values.chunks_exact_mut(line_stride).enumerate() {
            gather(a.from(row, first).values, a.term_stride, &mut copy[first..][..count]);
        }
    }
    Lines { values, line_stride, term_stride: 1 }
}
