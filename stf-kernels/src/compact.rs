//! Keeping the elements that are flagged, in their order.

use stf_core::prelude::*;
use stf_core::{Handle, Result};

use crate::algorithms::require_extents;
use crate::tiles::{ITEMS, THREADS, square_scan, tile_of, tiles};
use crate::{Algorithms, block_reduce, cpu};

#[kernel(split)]
async fn count_flags<F: Integer>(
    th: thread_hierarchy![par(_), con(THREADS)],
    flags: View<F>,
    counts: Shared<usize>,
) {
    let (block, tile) = (th.inner(), th.rank_at(0));
    let (start, len) = tile_of(flags.len(), tile);
    let mut count = 0_u32;
    for item in 0..ITEMS {
        let at = item * THREADS + block.rank();
        if at < len {
            count += (flags[start + at] != 0) as u32;
        }
    }
    let count = block_reduce::<op::Add, u32>(block, count).await;
    if block.rank() == 0 {
        counts[tile] = count as usize;
    }
}

#[device]
pub(crate) fn require_room(flagged: usize, room: usize) {
    assert!(flagged <= room, "more is flagged than the output holds");
}

#[kernel(split)]
async fn move_flagged<T: Element, F: Integer>(
    th: thread_hierarchy![par(_), con(THREADS)],
    x: View<T>,
    flags: View<F>,
    offsets: View<usize>,
    kept: Shared<T>,
    count: Shared<usize, 0>,
) {
    let (block, tile) = (th.inner(), th.rank_at(0));
    let (start, len) = tile_of(x.len(), tile);
    let mut own = 0_u32;
    for item in 0..ITEMS {
        let at = block.rank() * ITEMS + item;
        if at < len {
            own |= ((flags[start + block.rank() * ITEMS + item] != 0) as u32) << item;
        }
    }
    let prefix = square_scan::<op::Add, u32>(block, own.count_ones()).await;
    let mut to = offsets[tile] + prefix.exclusive as usize;
    require_room(offsets[tile] + prefix.total as usize, kept.len());
    while own != 0 {
        kept[to] = x[start + block.rank() * ITEMS + own.trailing_zeros() as usize];
        (own, to) = (own & (own - 1), to + 1);
    }
    if th.rank() == th.size() - 1 {
        count[()] = to;
    }
}

impl Algorithms<'_> {
    /// Writes the elements of `x` whose flag is not zero to the start of `kept`, and their number
    /// to `count`. The rest of `kept` stays as it was. If it is too short, the task fails.
    #[track_caller]
    pub fn compact<T: Element, F: Integer>(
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
        let [counts, offsets] =
            ["counts", "offsets"].map(|name| self.flow.unwritten([tiles]).named(name));
        self.launch([tiles], count_flags(flags, counts.overwrite()))?;
        self.exclusive_scan::<op::Add, usize>(&counts, &offsets)?;
        self.launch([tiles], move_flagged(x, flags, &offsets, kept.write(), count.overwrite()))
    }
}
