//! Prefix sums: the total of each tile, a scan of those, and then of each tile.

use stf_core::prelude::*;
use stf_core::{Handle, Result};

use crate::algorithms::require_extents;
use crate::tiles::{ITEMS, THREADS, TILE, is_whole, square_scan, tiles};
use crate::{Algorithms, Readable, cpu};

#[kernel(split)]
async fn total_tiles<Op: Reduction<T>, T: Element>(
    th: thread_hierarchy![par(_), con(THREADS)],
    x: View<T>,
    totals: Shared<T>,
) {
    // Going backwards leaves the first tiles in the cache for the kernel that scans them.
    let (block, tile) = (th.inner(), th.size_at(0) - 1 - th.rank_at(0));
    // Loads are fastest when the threads take the elements in turn, but only a run for each thread
    // keeps their order.
    let step = if Op::COMMUTES { THREADS } else { 1 };
    let first = if Op::COMMUTES { block.rank() } else { block.rank() * ITEMS };
    let mut total = Op::identity();
    // No tile follows one that is not whole, so its total is not needed.
    if is_whole(x.len(), tile) {
        for item in 0..ITEMS {
            total = Op::combine(total, x[tile * TILE + item * step + first]);
        }
    }
    let total = square_scan::<Op, T>(block, total).await.total;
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
    if is_whole(x.len(), tile) {
        for item in 0..ITEMS {
            values[item * THREADS + t] = x[tile * TILE + item * THREADS + t];
        }
    } else {
        load_last_tile::<Op, T>(x, x.len(), tile, t, values);
    }
    scan_values::<Op, T>(block, is_inclusive, tile, values, carries, y).await;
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
    if is_whole(y.len(), tile) {
        for item in 0..ITEMS {
            values[item * THREADS + t] = y[tile * TILE + item * THREADS + t];
        }
    } else {
        load_last_tile::<Op, T>(y, y.len(), tile, t, values);
    }
    scan_values::<Op, T>(block, is_inclusive, tile, values, carries, y).await;
}

/// Thread `t`'s part of a tile that is not whole. Past the end it loads the last element again, since
/// loads that are under no condition are in flight together.
#[device]
fn load_last_tile<Op: Reduction<T>, T: Element>(
    x: impl Readable<T>,
    len: usize,
    tile: usize,
    t: usize,
    values: Scratch<T>,
) {
    for item in 0..ITEMS {
        let at = tile * TILE + item * THREADS + t;
        let value = if len > 0 { x.get(at.min(len - 1)) } else { Op::identity() };
        values[item * THREADS + t] = if at < len { value } else { Op::identity() };
    }
}

/// Scans the `values` that the block has just loaded, into its tile of `y`.
#[device]
async fn scan_values<Op: Reduction<T>, T: Element>(
    block: thread_hierarchy![.., con(THREADS)],
    is_inclusive: bool,
    tile: usize,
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

    if is_whole(y.len(), tile) {
        for item in 0..ITEMS {
            y[tile * TILE + item * THREADS + t] = values[item * THREADS + t];
        }
    } else {
        for own in (t..TILE).step_by(THREADS) {
            let at = tile * TILE + own;
            if at < y.len() {
                y[at] = values[own];
            }
        }
    }
}

impl Algorithms<'_> {
    /// Computes running totals: `y[i]` becomes `x[0]` to `x[i]`, combined in order with `Op`.
    ///
    /// If `y` is `x`, the scan is in place. Floats give the same bits on any place. On a GPU, 4,129
    /// elements must fit in the shared memory of a block.
    ///
    /// ```
    /// # use stf_core::prelude::*;
    /// # use stf_kernels::Algorithms;
    /// # let flow = Flow::new()?;
    /// let (x, y) = (flow.data(vec![1, 2, 3]), flow.unwritten([3]));
    /// Algorithms::new(&flow).inclusive_scan::<op::Add, _>(&x, &y)?;
    /// assert_eq!(flow.wait(&y)?, [1, 3, 6]);
    /// Algorithms::new(&flow).exclusive_scan::<op::Add, _>(&x, &y)?;
    /// assert_eq!(flow.wait(&y)?, [0, 1, 3]);
    /// # Ok::<(), stf_core::Error>(())
    /// ```
    #[track_caller]
    pub fn inclusive_scan<Op: Reduction<T>, T: Element>(
        &self,
        x: &Data<T>,
        y: &Data<T>,
    ) -> Result<Handle> {
        self.scan::<Op, T>(true, x, y)
    }

    /// Computes running totals as [`inclusive_scan`](Self::inclusive_scan) does, except that `y[i]`
    /// leaves out `x[i]`.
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
        let x = (!x.is_same_as(y)).then_some(x);
        if self.has_cpu_body::<T>() {
            return self.scan_on_cpu::<Op, T>(is_inclusive, x, y);
        }
        self.scan_in_tiles::<Op, T>(is_inclusive, x, y, x)
    }

    /// Without `x`, it is in place. `other` is some array that is not `y`, if there is one.
    #[track_caller]
    fn scan_in_tiles<Op: Reduction<T>, T: Element>(
        &self,
        is_inclusive: bool,
        x: Option<&Data<T>>,
        y: &Data<T>,
        other: Option<&Data<T>>,
    ) -> Result<Handle> {
        let (tiles, terms) = (tiles(y.len()), x.unwrap_or(y));
        let carries = if tiles > 1 {
            let totals = self.flow.unwritten([tiles]).named("carries");
            self.launch([tiles], total_tiles::<Op, T>(terms, totals.overwrite()))?;
            self.scan_in_tiles::<Op, T>(true, None, &totals, Some(terms))?;
            totals
        } else {
            // A single tile reads no carry, so any array will do that the kernel does not write.
            other.map_or_else(|| self.flow.data(Vec::new()), Data::clone)
        };
        match x {
            None => {
                self.launch([tiles], scan_tiles_in_place::<Op, T>(is_inclusive, &carries, y.rw()))
            }
            Some(x) => {
                self.launch([tiles], scan_tiles::<Op, T>(is_inclusive, x, &carries, y.overwrite()))
            }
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
