//! Prefix sums: the total of each tile, a scan of those, and then of each tile.

use stf_core::prelude::*;
use stf_core::{Handle, Result};

use crate::algorithms::require_extents;
use crate::tiles::{ITEMS, THREADS, TILE, square_scan, tile_of, tiles};
use crate::{Algorithms, block_reduce, cpu};

#[kernel(split)]
async fn total_tiles<Op: Reduction<T>, T: Element>(
    th: thread_hierarchy![par(_), con(THREADS)],
    x: View<T>,
    totals: Shared<T>,
) {
    // Going backwards leaves the first tiles in the cache for the kernel that scans them.
    let (block, tile) = (th.inner(), th.size_at(0) - 1 - th.rank_at(0));
    let (start, len) = tile_of(x.len(), tile);
    // Loads are fastest when the threads take the elements in turn, but only a run for each thread
    // keeps their order.
    let (item_stride, thread_stride) = if Op::COMMUTES { (THREADS, 1) } else { (1, ITEMS) };
    let mut total = Op::identity();
    if len == TILE {
        for item in 0..ITEMS {
            total =
                Op::combine(total, x[start + item * item_stride + block.rank() * thread_stride]);
        }
    } else {
        for item in 0..ITEMS {
            let at = item * item_stride + block.rank() * thread_stride;
            if at < len {
                total = Op::combine(total, x[start + at]);
            }
        }
    }
    let total = block_reduce::<Op, T>(block, total).await;
    if block.rank() == 0 {
        totals[tile] = total;
    }
}

/// `carries` is the inclusive scan of the tiles' totals.
#[kernel(split)]
async fn scan_tiles<Op: Reduction<T>, T: Element>(
    th: thread_hierarchy![par(_), con(THREADS)],
    is_inclusive: bool,
    x: View<T>,
    carries: View<T>,
    y: Shared<T>,
) {
    let (block, tile) = (th.inner(), th.rank_at(0));
    let (t, values) = (block.rank(), block.scratch::<T, TILE>());
    let (start, len) = tile_of(x.len(), tile);
    if len == TILE {
        for item in 0..ITEMS {
            values[item * THREADS + t] = x[start + item * THREADS + t];
        }
    } else {
        for at in (t..TILE).step_by(THREADS) {
            values[at] = if at < len { x[start + at] } else { Op::identity() };
        }
    }
    scan_values::<Op, T>(block, is_inclusive, tile, (start, len), values, carries, y).await;
}

/// A kernel cannot name one array twice, so this reads `y` where the other reads `x`.
#[kernel(split)]
async fn scan_tiles_in_place<Op: Reduction<T>, T: Element>(
    th: thread_hierarchy![par(_), con(THREADS)],
    is_inclusive: bool,
    carries: View<T>,
    y: Shared<T>,
) {
    let (block, tile) = (th.inner(), th.rank_at(0));
    let (t, values) = (block.rank(), block.scratch::<T, TILE>());
    let (start, len) = tile_of(y.len(), tile);
    for item in 0..ITEMS {
        let at = item * THREADS + t;
        values[at] = if at < len { y[start + at] } else { Op::identity() };
    }
    scan_values::<Op, T>(block, is_inclusive, tile, (start, len), values, carries, y).await;
}

/// Scans the `values` that the block has just loaded, into its tile of `y`.
#[device]
async fn scan_values<Op: Reduction<T>, T: Element>(
    block: thread_hierarchy![.., con(THREADS)],
    is_inclusive: bool,
    tile: usize,
    (start, len): (usize, usize),
    values: Scratch<T>,
    carries: View<T>,
    y: Shared<T>,
) {
    let t = block.rank();
    block.sync().await;

    let mut own = Op::identity();
    for item in 0..ITEMS {
        own = Op::combine(own, values[t * ITEMS + item]);
    }
    let before = square_scan::<Op, T>(block, own).await.exclusive;
    let mut running = if tile > 0 { Op::combine(carries[tile - 1], before) } else { before };
    for item in 0..ITEMS {
        let next = Op::combine(running, values[t * ITEMS + item]);
        values[t * ITEMS + item] = if is_inclusive { next } else { running };
        running = next;
    }
    block.sync().await;

    if len == TILE {
        for item in 0..ITEMS {
            y[start + item * THREADS + t] = values[item * THREADS + t];
        }
    } else {
        for at in (t..len).step_by(THREADS) {
            y[start + at] = values[at];
        }
    }
}

impl Algorithms<'_> {
    /// Writes to each element of `y` those of `x` up to the same index, combined in order. Floats
    /// give the same bits on any place. On a GPU 4,129 elements must fit in the shared memory of a
    /// block.
    ///
    /// If `y` is `x`, the scan is in place.
    #[track_caller]
    pub fn inclusive_scan<Op: Reduction<T>, T: Element>(
        &self,
        x: &Data<T>,
        y: &Data<T>,
    ) -> Result<Handle> {
        self.scan::<Op, T>(true, x, y)
    }

    /// Like [`inclusive_scan`](Self::inclusive_scan), but without the element at the same index.
    #[track_caller]
    pub fn exclusive_scan<Op: Reduction<T>, T: Element>(
        &self,
        x: &Data<T>,
        y: &Data<T>,
    ) -> Result<Handle> {
        self.scan::<Op, T>(false, x, y)
    }

    #[track_caller]
    fn scan<Op: Reduction<T>, T: Element>(
        &self,
        is_inclusive: bool,
        x: &Data<T>,
        y: &Data<T>,
    ) -> Result<Handle> {
        require_extents("scan", y, [x.len()])?;
        let is_in_place = x.is_same_as(y);
        if self.has_cpu_body::<T>() {
            return self.scan_on_cpu::<Op, T>(is_inclusive, (!is_in_place).then_some(x), y);
        }
        // A single tile reads no carry, so any array will do that the kernel does not write.
        let mut carries = if is_in_place { self.flow.data(Vec::new()) } else { x.clone() };
        let tiles = tiles(x.len());
        if tiles > 1 {
            let totals = self.flow.unwritten([tiles]).named("totals");
            carries = self.flow.unwritten([tiles]).named("carries");
            self.launch([tiles], total_tiles::<Op, T>(x, totals.overwrite()))?;
            self.scan::<Op, T>(true, &totals, &carries)?;
        }
        if is_in_place {
            self.launch([tiles], scan_tiles_in_place::<Op, T>(is_inclusive, &carries, y.rw()))
        } else {
            self.launch([tiles], scan_tiles::<Op, T>(is_inclusive, x, &carries, y.overwrite()))
        }
    }

    /// Without `x`, it is in place.
    #[track_caller]
    fn scan_on_cpu<Op: Reduction<T>, T: Element>(
        &self,
        is_inclusive: bool,
        x: Option<&Data<T>>,
        y: &Data<T>,
    ) -> Result<Handle> {
        let Some(x) = x else {
            let task = Task::parallel(y.rw(), move |workers, y| {
                cpu::scan::scan::<Op, T>(workers, is_inclusive, None, y);
            });
            return self.submit(task.named("scan"));
        };
        let task = Task::parallel((x, y.overwrite()), move |workers, (x, y)| {
            cpu::scan::scan::<Op, T>(workers, is_inclusive, Some(x), y);
        });
        self.submit(task.named("scan"))
    }
}
