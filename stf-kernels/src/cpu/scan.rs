//! Prefixes in two passes: the total of each part of the array, and then each part from its carry.
//!
//! Integers go through a part in order. For floats, and so for elements that may hold some, the
//! result depends on how the operands are grouped, so those follow the kernels step by step. That is
//! also faster than going in order, since the runs of a tile do not wait for each other.

use std::any::TypeId;
use std::{array, iter};

use stf_core::{Element, Reduction, Workers, with_vectors};

use super::chunk_len;
use crate::tiles::{ITEMS, SIDE, THREADS, TILE};

/// The chunks that each worker has in a round of a scan of integers.
const ROUND_CHUNKS: usize = 8;

/// Without `x`, it scans `y` in place.
pub(crate) fn scan<Op: Reduction<T>, T: Element>(
    workers: &Workers<'_>,
    is_inclusive: bool,
    x: Option<&[T]>,
    y: &mut [T],
) {
    macro_rules! is_any_of {
        ($($integer:ty)*) => { [$(TypeId::of::<$integer>()),*].contains(&TypeId::of::<T>()) };
    }
    if is_any_of!(u8 u16 u32 u64 usize i8 i16 i32 i64 isize) {
        scan_in_order::<Op, T>(workers, is_inclusive, x, y);
    } else {
        scan_in_tiles::<Op, T>(workers, is_inclusive, x, y);
    }
}

fn scan_in_order<Op: Reduction<T>, T: Element>(
    workers: &Workers<'_>,
    is_inclusive: bool,
    x: Option<&[T]>,
    y: &mut [T],
) {
    let len = chunk_len::<T>();
    if workers.count() == 1 || y.len() <= 2 * len {
        scan_part::<Op, T>(is_inclusive, Op::identity(), x, y);
        return;
    }
    // The array goes in rounds, so that the second pass finds the elements in the cache. It also makes
    // the next round's first pass, whose waits for memory then overlap its chain of operations.
    let round = (ROUND_CHUNKS * workers.count() * len).min(y.len());
    let mut totals = vec![Op::identity(); round.div_ceil(len)];
    workers.for_each(x.unwrap_or(y)[..round].chunks(len).zip(&mut totals), |(x, total)| {
        *total = with_vectors(
            #[inline(always)]
            |_| total_in_order::<Op, T>(x),
        );
    });
    let mut carry = Op::identity();
    for start in (0..y.len()).step_by(round) {
        // Each chunk finds its carry there, and leaves the total of the chunk that is a round later.
        for total in &mut totals {
            (*total, carry) = (carry, Op::combine(carry, *total));
        }
        let end = y.len().min(start + round);
        let (own, later) = y[start..].split_at_mut(end - start);
        let later = x.map_or(&*later, |x| &x[end..]).chunks(len).chain(iter::repeat(&[][..]));
        let chunks = own.chunks_mut(len).zip((start..).step_by(len)).zip(later);
        workers.for_each(chunks.zip(&mut totals), |(((y, start), later), slot)| {
            *slot = scan_and_total::<Op, T>(is_inclusive, *slot, x.map(|x| &x[start..]), y, later);
        });
    }
}

/// Scans a chunk, and returns the total of a `later` one that is no longer.
fn scan_and_total<Op: Reduction<T>, T: Element>(
    is_inclusive: bool,
    mut running: T,
    x: Option<&[T]>,
    y: &mut [T],
    later: &[T],
) -> T {
    /// It turns from the one to the other after this many elements.
    const STEP: usize = 64;
    let (steps, rest) = later.as_chunks::<STEP>();
    let (y, last) = y.split_at_mut(steps.len() * STEP);
    with_vectors(
        #[inline(always)]
        |_| {
            let mut total = Op::identity();
            for (at, (y, later)) in y.as_chunks_mut::<STEP>().0.iter_mut().zip(steps).enumerate() {
                total = Op::combine(total, total_in_order::<Op, T>(later));
                let x = x.map(|x| &x[at * STEP..][..STEP]);
                running = scan_part::<Op, T>(is_inclusive, running, x, y);
            }
            scan_part::<Op, T>(is_inclusive, running, x.map(|x| &x[y.len()..]), last);
            Op::combine(total, total_in_order::<Op, T>(rest))
        },
    )
}

/// Returns what the next part starts from.
#[inline(always)]
fn scan_part<Op: Reduction<T>, T: Element>(
    is_inclusive: bool,
    mut running: T,
    x: Option<&[T]>,
    y: &mut [T],
) -> T {
    let mut next = |value| {
        let before = running;
        running = Op::combine(running, value);
        if is_inclusive { running } else { before }
    };
    match x {
        Some(x) => y.iter_mut().zip(x).for_each(|(y, &x)| *y = next(x)),
        None => y.iter_mut().for_each(|y| *y = next(*y)),
    }
    running
}

fn scan_in_tiles<Op: Reduction<T>, T: Element>(
    workers: &Workers<'_>,
    is_inclusive: bool,
    x: Option<&[T]>,
    y: &mut [T],
) {
    // No tile follows the last, so its total is not needed.
    let tiles = chunk_len::<T>().div_ceil(TILE);
    let mut carries = vec![Op::identity(); y.len().saturating_sub(1) / TILE];
    if !carries.is_empty() {
        let whole_tiles = x.unwrap_or(y).as_chunks::<TILE>().0;
        workers.for_each(
            whole_tiles.chunks(tiles).zip(carries.chunks_mut(tiles)),
            |(x, totals)| {
                x.iter().zip(totals).for_each(|(tile, total)| *total = total_of::<Op, T>(tile));
            },
        );
        // The kernels scan one more total, which changes no earlier prefix.
        scan_in_tiles::<Op, T>(workers, true, None, &mut carries);
    }
    workers.for_each(y.chunks_mut(tiles * TILE).zip((0_usize..).step_by(tiles)), |(y, first)| {
        for (y, tile) in y.chunks_mut(TILE).zip(first..) {
            let carry = tile.checked_sub(1).map(|earlier| carries[earlier]);
            scan_tile::<Op, T>(is_inclusive, carry, x.map(|x| &x[tile * TILE..][..y.len()]), y);
        }
    });
}

#[inline(always)]
fn total_in_order<Op: Reduction<T>, T: Element>(values: &[T]) -> T {
    values.iter().fold(Op::identity(), |total, &value| Op::combine(total, value))
}

/// As the kernel `total_tiles` and its `square_scan`.
fn total_of<Op: Reduction<T>, T: Element>(tile: &[T; TILE]) -> T {
    let mut partial = [Op::identity(); THREADS];
    if Op::COMMUTES {
        for row in tile.as_chunks::<THREADS>().0 {
            partial.iter_mut().zip(row).for_each(|(own, &value)| *own = Op::combine(*own, value));
        }
    } else {
        let runs = tile.as_chunks::<ITEMS>().0;
        partial.iter_mut().zip(runs).for_each(|(own, run)| *own = total_in_order::<Op, T>(run));
    }
    let rows: [T; SIDE] =
        array::from_fn(|row| total_in_order::<Op, T>(&partial[row * SIDE..][..SIDE]));
    total_in_order::<Op, T>(&rows)
}

/// As the kernel `scan_tiles` and its `square_scan`, a row of the square at a time.
fn scan_tile<Op: Reduction<T>, T: Element>(
    is_inclusive: bool,
    carry: Option<T>,
    x: Option<&[T]>,
    y: &mut [T],
) {
    let mut before_row = Op::identity();
    for (row, y) in y.chunks_mut(SIDE * ITEMS).enumerate() {
        let x = x.map(|x| &x[row * SIDE * ITEMS..][..y.len()]);
        let (runs, mut in_row) = (x.unwrap_or(y).as_chunks::<ITEMS>().0, Op::identity());
        let starts: [T; SIDE] = array::from_fn(|run| {
            let before = Op::combine(before_row, in_row);
            if let Some(run) = runs.get(run) {
                in_row = Op::combine(in_row, total_in_order::<Op, T>(run));
            }
            carry.map_or(before, |carry| Op::combine(carry, before))
        });
        before_row = Op::combine(before_row, in_row);
        let (whole, rest) = y.as_chunks_mut::<ITEMS>();
        for (run, y) in whole.iter_mut().enumerate() {
            let x = x.map(|x| &x[run * ITEMS..][..ITEMS]);
            scan_part::<Op, T>(is_inclusive, starts[run], x, y);
        }
        if let Some(&start) = starts.get(whole.len()) {
            scan_part::<Op, T>(is_inclusive, start, x.map(|x| &x[whole.len() * ITEMS..]), rest);
        }
    }
}
