//! A stable radix sort, one byte at a time from the lowest.
//!
//! A pass counts the digits of each tile, and scans the counts digit by digit, which gives the
//! place of each tile's run of each digit. A tile is ordered in scratch memory before it is moved,
//! so that those runs are written contiguously.

use stf_core::prelude::*;
use stf_core::{Handle, Result};

use crate::algorithms::{ITEMS, THREADS, TILE, require_extents, tile_of, tiles};
use crate::{Algorithms, block_scan};

/// Thread `t` of a block looks after digit `t`.
const DIGITS: usize = THREADS;
const NIBBLES: usize = 16;

/// A number that can be sorted by its bytes. Floats are in the order of their `total_cmp`. An
/// element of your own, of up to 8 bytes, can implement it with `#[device]`.
#[device]
pub trait RadixKey: Element {
    /// An integer whose lowest `size_of::<Self>()` bytes have the order of the keys.
    fn ordered_bits(self) -> u64;
}

macro_rules! keys {
    ($($($key:ident)* => |$value:ident| $bits:expr;)*) => {$($(
        #[device]
        impl RadixKey for $key {
            fn ordered_bits(self) -> u64 {
                let $value = self;
                $bits as u64
            }
        }
    )*)*};
}
keys! {
    u8 u16 u32 u64 usize => |key| key;
    i8 i16 i32 i64 isize => |key| key ^ Self::MIN;
    f32 => |key| key.to_bits() ^ ((key.to_bits() as i32 >> 31) as u32 | 1 << 31);
    f64 => |key| key.to_bits() ^ ((key.to_bits() as i64 >> 63) as u64 | 1 << 63);
}

#[device]
fn digit(key: impl RadixKey, byte: usize) -> u8 {
    (key.ordered_bits() >> (8 * byte)) as u8
}

#[kernel(split)]
async fn count_digits<K: RadixKey>(
    th: thread_hierarchy![par(_), con(THREADS)],
    byte: usize,
    keys: View<K>,
    counts: Shared<usize>,
) {
    let (block, tile) = (th.inner(), th.rank_at(0));
    let (t, own) = (block.rank(), block.scratch::<u32, DIGITS>());
    let (start, len) = tile_of(keys.len(), tile);
    own[t] = 0;
    block.sync().await;
    for item in 0..ITEMS {
        let at = item * THREADS + t;
        if at < len {
            own[digit(keys[start + at], byte) as usize].fetch_add(1);
        }
    }
    block.sync().await;
    counts[t * th.size_at(0) + tile] = own[t] as usize;
}

/// Orders a tile of entries by the four bits at `shift`. Each thread counts its own run.
#[device]
async fn order_by_nibble(
    block: thread_hierarchy![.., con(THREADS)],
    shift: u32,
    from: Scratch<u32>,
    to: Scratch<u32>,
) {
    let (t, counts) = (block.rank(), block.scratch::<u16, { NIBBLES * THREADS }>());
    for nibble in 0..NIBBLES {
        counts[nibble * THREADS + t] = 0;
    }
    for item in 0..ITEMS {
        let nibble = (from[t * ITEMS + item] >> shift) as usize % NIBBLES;
        counts[nibble * THREADS + t] += 1;
    }
    block.sync().await;

    let mut own = 0;
    for at in 0..NIBBLES {
        own += counts[t * NIBBLES + at];
    }
    let mut running = block_scan::<op::Add, u16>(block, own).await.exclusive;
    for at in 0..NIBBLES {
        (counts[t * NIBBLES + at], running) = (running, running + counts[t * NIBBLES + at]);
    }
    block.sync().await;

    for item in 0..ITEMS {
        let entry = from[t * ITEMS + item];
        let count = (entry >> shift) as usize % NIBBLES * THREADS + t;
        let place = counts[count];
        (to[place as usize], counts[count]) = (entry, place + 1);
    }
    block.sync().await;
}

#[derive(Clone, Copy, Bundle)]
struct Move<T> {
    from: View<T>,
    to: Shared<T>,
}

#[kernel(split)]
async fn move_by_digit<K: RadixKey, V: Element>(
    th: thread_hierarchy![par(_), con(THREADS)],
    byte: usize,
    counts: View<usize>,
    offsets: View<usize>,
    keys: Move<K>,
    has_values: bool,
    values: Move<V>,
) {
    let (block, tile) = (th.inner(), th.rank_at(0));
    let (t, shifts) = (block.rank(), block.scratch::<usize, DIGITS>());
    let (entries, spare) = (block.scratch::<u32, TILE>(), block.scratch::<u32, TILE>());
    let (start, len) = tile_of(keys.from.len(), tile);

    // An entry is a digit above a position. Those past the end stay there.
    for item in 0..ITEMS {
        let at = item * THREADS + t;
        if at < len {
            entries[at] = (digit(keys.from[start + at], byte) as u32) << 16 | at as u32;
        } else {
            entries[at] = u32::MAX;
        }
    }
    let own = t * th.size_at(0) + tile;
    let in_tile = block_scan::<op::Add, u16>(block, counts[own] as u16).await.exclusive;
    shifts[t] = offsets[own] - in_tile as usize;
    let (mut from, mut to) = (entries, spare);
    for nibble in 0..2 {
        order_by_nibble(block, 16 + 4 * nibble, from, to).await;
        (from, to) = (to, from);
    }

    for item in 0..ITEMS {
        let at = item * THREADS + t;
        if at < len {
            let source = start + entries[at] as u16 as usize;
            let target = shifts[(entries[at] >> 16) as u8 as usize] + at;
            keys.to[target] = keys.from[source];
            if has_values {
                values.to[target] = values.from[source];
            }
        }
    }
}

#[kernel]
fn copy<T: Element>(i: Point, from: View<T>, to: ViewMut<T>) {
    to[i] = from[i];
}

impl Algorithms<'_> {
    /// Sorts `keys` in ascending order, with a second array of their size.
    #[track_caller]
    pub fn sort<K: RadixKey>(&self, keys: &Data<K>) -> Result<Handle> {
        self.sort_with(keys, &self.flow.data(Vec::<K>::new()), false)
    }

    /// The same, and `values` move with their keys. Those of equal keys keep their order.
    #[track_caller]
    pub fn sort_pairs<K: RadixKey, V: Element>(
        &self,
        keys: &Data<K>,
        values: &Data<V>,
    ) -> Result<Handle> {
        require_extents("sort_pairs", values, [keys.len()])?;
        self.sort_with(keys, values, true)
    }

    #[track_caller]
    fn sort_with<K: RadixKey, V: Element>(
        &self,
        keys: &Data<K>,
        values: &Data<V>,
        has_values: bool,
    ) -> Result<Handle> {
        let (flow, tiles) = (self.flow, tiles(keys.len()));
        let keys = [keys.clone(), flow.unwritten([keys.len()]).named("spare keys")];
        let values = [values.clone(), flow.unwritten([values.len()]).named("spare values")];
        let [counts, offsets] =
            ["counts", "offsets"].map(|name| flow.unwritten([DIGITS * tiles]).named(name));
        let mut byte = 0;
        loop {
            let (from, to) = (byte % 2, 1 - byte % 2);
            self.launch([tiles], count_digits(byte, &keys[from], counts.overwrite()))?;
            self.exclusive_scan::<op::Add, usize>(&counts, &offsets)?;
            let moved_keys = Move::bundle(&keys[from], keys[to].overwrite());
            let moved_values = Move::bundle(&values[from], values[to].overwrite());
            let work = move_by_digit(byte, &counts, &offsets, moved_keys, has_values, moved_values);
            let last = self.launch([tiles], work)?;
            byte += 1;
            match (byte == size_of::<K>().min(8), to) {
                (false, _) => {}
                (true, 0) => return Ok(last),
                (true, _) => {
                    self.parallel_for(values[0].shape(), copy(&values[1], values[0].write()))?;
                    return self.parallel_for(keys[0].shape(), copy(&keys[1], keys[0].write()));
                }
            }
        }
    }
}
