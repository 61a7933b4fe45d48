//! What the algorithms that go through an array tile by tile have in common.

use stf_core::prelude::*;

use crate::Prefix;

/// In a block.
pub(crate) const THREADS: usize = SIDE * SIDE;
pub(crate) const SIDE: usize = 16;

/// A thread's run of a tile. It is odd, so that a warp's runs start in different banks of a GPU's
/// shared memory.
pub(crate) const ITEMS: usize = 15;
pub(crate) const TILE: usize = THREADS * ITEMS;

/// An empty array has one, which writes what does not depend on the elements.
pub(crate) fn tiles(len: usize) -> usize {
    len.div_ceil(TILE).max(1)
}

/// Whether an array of `len` elements has all of tile number `tile`. In this form the test lets stf
/// prove that the indices from `tile * TILE` on are in bounds.
#[device]
pub(crate) fn is_whole(len: usize, tile: usize) -> bool {
    tile < len / TILE
}

/// Like `block_scan`, with three barriers for its ten: the values form a square, and one thread scans
/// each row. The block must pass another barrier before it calls this again.
#[device]
pub(crate) async fn square_scan<Op: Reduction<T>, T: Element>(
    block: thread_hierarchy![.., con(THREADS)],
    value: T,
) -> Prefix<T> {
    // Each row ends with its total, which also makes it start in another bank.
    let (t, rows) = (block.rank(), block.scratch::<[T; SIDE + 1], SIDE>());
    let starts = block.scratch::<T, { SIDE + 1 }>();
    rows[t / SIDE][t % SIDE] = value;
    block.sync().await;
    if t < SIDE {
        let mut running = Op::identity();
        for column in 0..SIDE {
            let value = rows[t % SIDE][column];
            rows[t % SIDE][column] = running;
            running = Op::combine(running, value);
        }
        rows[t % SIDE][SIDE] = running;
    }
    block.sync().await;
    if t == 0 {
        let mut running = Op::identity();
        for row in 0..SIDE {
            starts[row] = running;
            running = Op::combine(running, rows[row][SIDE]);
        }
        starts[SIDE] = running;
    }
    block.sync().await;
    let exclusive = Op::combine(starts[t / SIDE], rows[t / SIDE][t % SIDE]);
    Prefix { exclusive, inclusive: Op::combine(exclusive, value), total: starts[SIDE] }
}
