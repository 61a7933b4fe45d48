//! Keeping the elements that are flagged, in their order.

use stf_core::prelude::*;
use stf_core::{Handle, Result, Scalar};

use crate::algorithms::require_extents;
use crate::tiles::{ITEMS, THREADS, TILE, is_whole, square_scan, tiles};
use crate::{Algorithms, cpu};

/// The place among those kept of an element that is not.
const DROPPED: u16 = u16::MAX;

#[kernel(split)]
async fn count_flags<F: Scalar + Element + Default>(
    th: thread_hierarchy![par(_), con(THREADS)],
    flags: View<F>,
    counts: Shared<usize>,
) {
    let (block, tile) = (th.inner(), th.rank_at(0));
    let mut count = 0_u32;
    // No tile follows one that is not whole, so its count is not needed.
    if is_whole(flags.len(), tile) {
        for item in 0..ITEMS {
            count += (flags[tile * TILE + item * THREADS + block.rank()] != F::default()) as u32;
        }
    }
    let count = square_scan::<op::Add, u32>(block, count).await.total;
    if block.rank() == 0 {
        counts[tile] = count as usize;
    }
}

#[device]
pub(crate) fn require_room(flagged: usize, room: usize) {
    assert!(flagged <= room, "more is flagged than the output holds");
}

#[kernel(split)]
async fn move_flagged<T: Element, F: Scalar + Element + Default>(
    th: thread_hierarchy![par(_), con(THREADS)],
    x: View<T>,
    flags: View<F>,
    offsets: View<usize>,
    kept: Shared<T>,
    count: Shared<usize, 0>,
) {
    let (block, tile) = (th.inner(), th.rank_at(0));
    let (t, places) = (block.rank(), block.scratch::<u16, TILE>());
    let mut own = 0_u32;
    if is_whole(x.len(), tile) {
        for item in 0..ITEMS {
            own |= ((flags[tile * TILE + t * ITEMS + item] != F::default()) as u32) << item;
        }
    } else {
        let first = tile * TILE + t * ITEMS;
        for at in first..x.len().min(first + ITEMS) {
            own |= ((flags[at] != F::default()) as u32) << (at - first);
        }
    }
    let prefix = square_scan::<op::Add, u32>(block, own.count_ones()).await;
    let (offset, end) = (offsets[tile], offsets[tile] + prefix.total as usize);
    require_room(end, kept.len());
    let mut place = prefix.exclusive;
    for item in 0..ITEMS {
        let flag = own >> item & 1;
        places[t * ITEMS + item] = if flag == 1 { place as u16 } else { DROPPED };
        place += flag;
    }
    block.sync().await;

    // The threads now take the elements in turn, so that a warp moves neighbours.
    if is_whole(x.len(), tile) {
        for item in 0..ITEMS {
            let (value, place) = (x[tile * TILE + item * THREADS + t], places[item * THREADS + t]);
            if place != DROPPED {
                kept[offset + place as usize] = value;
            }
        }
    } else {
        for at in (t..TILE).step_by(THREADS) {
            if places[at] != DROPPED {
                kept[offset + places[at] as usize] =
                    x[(tile * TILE + at).min(x.len().saturating_sub(1))];
            }
        }
    }
    if th.rank() == th.size() - 1 {
        count[()] = end;
    }
}

impl Algorithms<'_> {
    /// Copies the elements of `x` whose flag is `true` or not zero to the start of `kept`, in
    /// order, and writes their number to `count`.
    ///
    /// The rest of `kept` stays as it was. If `kept` is too short, the task fails.
    ///
    /// ```
    /// # use stf_core::prelude::*;
    /// # use stf_kernels::Algorithms;
    /// # let flow = Flow::new()?;
    /// let (x, flags) = (flow.data(vec![10, 20, 30]), flow.data(vec![true, false, true]));
    /// let (kept, count) = (flow.data(vec![0; 3]), flow.scalar());
    /// Algorithms::new(&flow).compact(&x, &flags, &kept, &count)?;
    /// assert_eq!(flow.wait(&count)?, 2);
    /// assert_eq!(flow.take(kept)?, [10, 30, 0]);
    /// # Ok::<(), stf_core::Error>(())
    /// ```
    #[track_caller]
    pub fn compact<T: Element, F: Scalar + Element + Default>(
        &self,
        x: &Data<T>,
        flags: &Data<F>,
        kept: &Data<T>,
        count: &Data<usize, 0>,
    ) -> Result<Handle> {
        require_extents("compact", flags, [x.len()])?;
        if self.has_cpu_body::<T>() {
            let accesses = (x, flags, kept.write(), count.overwrite());
            let task = Task::parallel(accesses, |workers, (x, flags, kept, count)| {
                *count = cpu::compact::compact(workers, x, flags, kept);
            });
            return self.submit(task.named("compact"));
        }
        let tiles = tiles(flags.len());
        let offsets = self.flow.unwritten([tiles]).named("offsets");
        self.launch([tiles], count_flags(flags, offsets.overwrite()))?;
        self.exclusive_scan::<op::Add, usize>(&offsets, &offsets)?;
        self.launch([tiles], move_flagged(x, flags, &offsets, kept.write(), count.overwrite()))
    }
}
