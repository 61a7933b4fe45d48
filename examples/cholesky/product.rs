//! `c -= a b'` for large column-major tiles, which is nine tenths of the factorisation's work.
//!
//! faer reads a transposed factor in place, a few numbers from each of its columns, which costs it a
//! quarter of its speed with AVX2. This copies both factors into the order in which it uses them, as
//! a BLAS does, and sums a small patch of `c` at a time in vector registers.

use std::cell::RefCell;
use std::ops::Range;

use stf_core::with_vectors;

/// A patch has this many columns. With two vectors in each it takes 12 of AVX2's 16 registers, and with
/// four 24 of AVX-512's 32.
const WIDTH: usize = 6;

/// `a` is copied this many rows and columns at a time, so that the copy stays in the cache.
const ROWS: usize = 256;
const DEPTH: usize = 256;

/// From one strip of a copy to the next. The gap puts the strips in different sets of the cache.
const STRIDE: usize = DEPTH + 4;

thread_local! {
    static COPIES: RefCell<Vec<f64>> = const { RefCell::new(Vec::new()) };
}

/// Which elements of `c` change.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    All,
    LowerHalf,
}

/// `c` has those extents, which are also the lengths of the columns of `a` and `b`.
pub fn subtract(a: &[f64], b: &[f64], c: &mut [f64], extents: [usize; 2], part: Part) {
    COPIES.with_borrow_mut(|copies| {
        // The slack lets the copies start a cache line, so that no vector straddles two.
        let len = STRIDE * (ROWS + extents[1].next_multiple_of(WIDTH));
        copies.resize(copies.len().max(len + 8), 0.0);
        let start = copies.as_ptr().align_offset(64).min(8);
        let copies = &mut copies[start..];
        with_vectors(
            #[inline(always)]
            |bits| match bits {
                512 => subtract_patches::<32>(a, b, c, extents, part, copies),
                256 => subtract_patches::<8>(a, b, c, extents, part, copies),
                _ => subtract_patches::<4>(a, b, c, extents, part, copies),
            },
        );
    });
}

#[inline(always)]
fn subtract_patches<const HEIGHT: usize>(
    a: &[f64],
    b: &[f64],
    c: &mut [f64],
    [rows, columns]: [usize; 2],
    part: Part,
    copies: &mut [f64],
) {
    let (of_a, of_b) = copies.split_at_mut(STRIDE * ROWS);
    for (a, b) in a.chunks(DEPTH * rows).zip(b.chunks(DEPTH * columns)) {
        let depth = a.len() / rows;
        let of_b = copy_strips::<WIDTH>(b, columns, 0..columns, of_b);
        for first in (0..rows).step_by(ROWS) {
            let of_a = copy_strips::<HEIGHT>(a, rows, first..rows.min(first + ROWS), of_a);
            for (b, left) in of_b.chunks(STRIDE).zip((0..).step_by(WIDTH)) {
                for (a, top) in of_a.chunks(STRIDE).zip((first..).step_by(HEIGHT)) {
                    if part == Part::LowerHalf && top + HEIGHT <= left {
                        continue;
                    }
                    let sums = sum_patch(&a[..depth], b);
                    for (column, sums) in (left..columns).zip(&sums) {
                        let c = &mut c[column * rows..][top..rows];
                        let above = if part == Part::All { 0 } else { column.saturating_sub(top) };
                        match c.first_chunk_mut::<HEIGHT>() {
                            Some(c) if above == 0 => (0..HEIGHT).for_each(|at| c[at] -= sums[at]),
                            _ => c.iter_mut().zip(sums).skip(above).for_each(|(c, sum)| *c -= sum),
                        }
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn sum_patch<const HEIGHT: usize>(
    a: &[[f64; HEIGHT]],
    b: &[[f64; WIDTH]],
) -> [[f64; HEIGHT]; WIDTH] {
    let mut sums = [[0.0; HEIGHT]; WIDTH];
    for (a, b) in a.iter().zip(b) {
        // The columns are written out, since the sums stay in registers only if no loop indexes them.
        macro_rules! columns {
            ($($column:literal)*) => {$(
                for row in 0..HEIGHT {
                    sums[$column][row] = a[row].mul_add(b[$column], sums[$column][row]);
                }
            )*};
        }
        columns!(0 1 2 3 4 5);
    }
    sums
}

/// Copies those `rows` of a matrix whose columns have `len` elements, in strips of `N` rows. The last
/// strip is filled up with zeros.
#[inline(always)]
fn copy_strips<'a, const N: usize>(
    matrix: &[f64],
    len: usize,
    rows: Range<usize>,
    room: &'a mut [f64],
) -> &'a [[f64; N]] {
    let strips = &mut room.as_chunks_mut().0[..rows.len().div_ceil(N) * STRIDE];
    for (at, column) in matrix.chunks(len).enumerate() {
        let (whole, rest) = column[rows.clone()].as_chunks::<N>();
        whole.iter().enumerate().for_each(|(strip, values)| strips[strip * STRIDE + at] = *values);
        if let Some(last) = strips.get_mut(whole.len() * STRIDE + at) {
            *last = [0.0; N];
            last[..rest.len()].copy_from_slice(rest);
        }
    }
    strips
}
