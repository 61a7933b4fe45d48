//! A stable radix sort. Its kernels take one byte at a time, from the lowest.
//!
//! A pass counts the digits of each group of tiles, and scans the counts digit by digit, which gives
//! the place of each tile's run of each digit. A tile is ordered in scratch memory before it is moved,
//! so that those runs are written contiguously.

#[cfg(feature = "half")]
use half::{bf16, f16};
use stf_core::prelude::*;
use stf_core::{Handle, Result};

use crate::Algorithms;
use crate::algorithms::require_extents;
use crate::cpu::sort::{Pairs, sort};
use crate::tiles::{ITEMS, THREADS, TILE, is_whole, square_scan, tiles};

/// Thread `t` of a block looks after digit `t`.
const DIGITS: usize = THREADS;

/// A block counts this many tiles, so that the array which has to be scanned is short. Their counts
/// of one digit fit a `u64`.
const GROUP: usize = 4;

/// The room for a tile in scratch memory. A remainder by a power of two is an index with no check.
const SLOTS: usize = TILE.next_power_of_two();

/// Eight rows hold the counters of the 16 nibbles. The ninth makes each thread's share of the scan
/// start in another bank of a GPU's shared memory.
const COUNTER_ROWS: usize = 9;

/// Above this bit, an entry has the number of earlier ones in its thread's run with the same nibble.
const RANK_SHIFT: u32 = 28;

/// A type that [`Algorithms::sort`] can sort by its bytes, such as a number or a `bool`.
///
/// Floats are in the order of their `total_cmp`. An element of your own, such as an enum, can
/// implement this trait with `#[device]`.
#[device]
pub trait RadixKey: Element {
    /// Returns an integer whose lowest `size_of::<Self>()` bytes, or all 8 for a larger key, have
    /// the order of the keys.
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
    bool u8 u16 u32 u64 usize => |key| key;
    i8 i16 i32 i64 isize => |key| key ^ Self::MIN;
    f32 => |key| key.to_bits() ^ ((key.to_bits() as i32 >> 31) as u32 | 1 << 31);
    f64 => |key| key.to_bits() ^ ((key.to_bits() as i64 >> 63) as u64 | 1 << 63);
}
#[cfg(feature = "half")]
keys! {
    f16 bf16 => |key| key.to_bits() ^ ((key.to_bits() as i16 >> 15) as u16 | 1 << 15);
}

#[device]
fn digit(key: impl RadixKey, byte: usize) -> usize {
    (key.ordered_bits() >> (8 * byte)) as usize % DIGITS
}

/// Counts the digits of a group of tiles. `totals[digit * groups + group]` gets the group's count.
/// `moves[tile * DIGITS + digit]` gets what to add to a key's place in its ordered tile, to find its
/// place among the group's keys of that digit.
#[kernel(split)]
async fn count_digits<K: RadixKey>(
    th: thread_hierarchy![par(_), con(THREADS)],
    byte: usize,
    keys: View<K>,
    moves: Shared<i16>,
    totals: Shared<usize>,
) {
    let (block, group) = (th.inner(), th.rank_at(0));
    let (t, counts) = (block.rank(), block.scratch::<[u32; DIGITS], GROUP>());
    for own in 0..GROUP {
        counts[own][t] = 0;
    }
    block.sync().await;
    for own in 0..GROUP {
        let tile = group * GROUP + own;
        if is_whole(keys.len(), tile) {
            for item in 0..ITEMS {
                counts[own][digit(keys[tile * TILE + item * THREADS + t], byte)].fetch_add(1);
            }
        } else {
            for at in (tile * TILE + t..keys.len()).step_by(THREADS) {
                counts[own][digit(keys[at], byte)].fetch_add(1);
            }
        }
    }
    block.sync().await;
    let mut packed = 0;
    for tile in 0..GROUP {
        packed |= (counts[tile][t] as u64) << (16 * tile);
    }
    let in_tiles = square_scan::<op::Add, u64>(block, packed).await.exclusive;
    let mut earlier = 0;
    for tile in 0..GROUP {
        moves[(group * GROUP + tile) * DIGITS + t] = earlier - (in_tiles >> (16 * tile)) as i16;
        earlier += (packed >> (16 * tile)) as i16;
    }
    totals[t * th.size_at(0) + group] = earlier as usize;
}

/// Orders a tile's entries, stably, by the four bits at `shift`. Each thread counts its own run.
///
/// A counter has 16 bits, so that a word serves the nibbles `n` and `n + 8`. A scan of the words,
/// by nibble and then thread, gives each run its place within the lower or the upper nibbles.
#[device]
async fn order_by_nibble(
    block: thread_hierarchy![.., con(THREADS)],
    shift: u32,
    entries: Scratch<u32>,
) {
    let (t, counters) = (block.rank(), block.scratch::<u32, { COUNTER_ROWS * THREADS }>());
    for row in 0..COUNTER_ROWS {
        counters[row * THREADS + t] = 0;
    }
    // Reads of scratch memory that follow each other are in flight together, so they get loops of their own.
    let (mut run, mut places) = ([0; ITEMS], [0; ITEMS]);
    for item in 0..ITEMS {
        run[item] = entries[t * ITEMS + item];
    }
    for item in 0..ITEMS {
        let entry = run[item];
        let (word, half) = counter_of(entry >> shift, t);
        let equal_before = counters[word].fetch_add(1 << half) >> half & 15;
        run[item] = entry | equal_before << RANK_SHIFT;
    }
    block.sync().await;

    let mut own = 0;
    for at in 0..COUNTER_ROWS {
        own += counters[t * COUNTER_ROWS + at];
    }
    let prefix = square_scan::<op::Add, u32>(block, own).await;
    let mut running = prefix.exclusive + (prefix.total << 16);
    for at in 0..COUNTER_ROWS {
        let count = counters[t * COUNTER_ROWS + at];
        counters[t * COUNTER_ROWS + at] = running;
        running += count;
    }
    block.sync().await;

    for item in 0..ITEMS {
        let (word, half) = counter_of(run[item] >> shift, t);
        places[item] = (counters[word] >> half) + (run[item] >> RANK_SHIFT);
    }
    for item in 0..ITEMS {
        // The remainder also drops the word's other counter.
        entries[places[item] as usize % SLOTS] = run[item] & ((1 << RANK_SHIFT) - 1);
    }
    block.sync().await;
}

/// The word in which thread `t` counts the lowest nibble of `bits`, and where in it.
#[device]
fn counter_of(bits: u32, t: usize) -> (usize, u32) {
    ((bits & 7) as usize * THREADS + t, (bits & 8) * 2)
}

#[derive(Clone, Copy, Bundle)]
struct Move<T> {
    from: View<T>,
    to: Shared<T>,
}

/// `offsets` is the exclusive scan of the groups' totals.
#[kernel(split)]
async fn move_by_digit<K: RadixKey, V: Element>(
    th: thread_hierarchy![par(_), con(THREADS)],
    byte: usize,
    moves: View<i16>,
    offsets: View<usize>,
    keys: Move<K>,
    has_values: bool,
    values: Move<V>,
) {
    let (block, tile) = (th.inner(), th.rank_at(0));
    let (t, shifts) = (block.rank(), block.scratch::<usize, DIGITS>());
    let (entries, unsorted) = (block.scratch::<u32, SLOTS>(), block.scratch::<K, SLOTS>());
    let (offset, within_group) =
        (offsets[t * (offsets.len() / DIGITS) + tile / GROUP], moves[tile * DIGITS + t]);

    // An entry is a digit above a position in the tile. Those past the end stay there.
    if is_whole(keys.from.len(), tile) {
        for item in 0..ITEMS {
            let at = item * THREADS + t;
            let key = keys.from[tile * TILE + at];
            (unsorted[at], entries[at]) = (key, (digit(key, byte) * SLOTS + at) as u32);
        }
    } else {
        for at in (t..TILE).step_by(THREADS) {
            entries[at] = (DIGITS * SLOTS - 1) as u32;
            let source = tile * TILE + at;
            if source < keys.from.len() {
                let key = keys.from[source];
                (unsorted[at], entries[at]) = (key, (digit(key, byte) * SLOTS + at) as u32);
            }
        }
    }
    shifts[t] = offset + within_group as usize;
    block.sync().await;
    for nibble in 0..2 {
        order_by_nibble(block, SLOTS.ilog2() + 4 * nibble, entries).await;
    }
    let len = TILE.min(keys.from.len() - tile * TILE) as u32;
    for item in 0..ITEMS {
        let at = item * THREADS + t;
        if (at as u32) < len {
            let entry = entries[at] as usize;
            keys.to[shifts[entry / SLOTS % DIGITS] + at] = unsorted[entry % SLOTS];
        }
    }
    if has_values {
        for at in (t..len as usize).step_by(THREADS) {
            let entry = entries[at % SLOTS] as usize;
            let value = values.from[tile * TILE + entry % SLOTS];
            values.to[shifts[entry / SLOTS % DIGITS] + at] = value;
        }
    }
}

#[kernel]
fn copy<T: Element>(i: Point, from: View<T>, to: ViewMut<T>) {
    to[i] = from[i];
}

impl Algorithms<'_> {
    /// Sorts `keys` in ascending order. The sort uses a temporary array of the same size.
    ///
    /// ```
    /// # use stf_core::prelude::*;
    /// # use stf_kernels::Algorithms;
    /// # let flow = Flow::new()?;
    /// let keys = flow.data(vec![2.5_f32, -1.0, 0.5]);
    /// Algorithms::new(&flow).sort(&keys)?;
    /// assert_eq!(flow.take(keys)?, [-1.0, 0.5, 2.5]);
    /// # Ok::<(), stf_core::Error>(())
    /// ```
    #[track_caller]
    pub fn sort<K: RadixKey>(&self, keys: &Data<K>) -> Result<Handle> {
        if self.has_cpu_body::<K>() {
            let spare = self.flow.unwritten([keys.len()]).named("spare keys");
            let task = Task::parallel((keys.rw(), spare.overwrite()), |workers, (keys, spare)| {
                // These have no size, and so no memory.
                let [values, spare_values] = &mut [(); 2].map(|()| vec![[0_u8; 0]; keys.len()]);
                sort(workers, Pairs { keys, values }, Pairs { keys: spare, values: spare_values });
            });
            return self.submit(task.named("sort"));
        }
        self.sort_with(keys, &self.flow.data(Vec::<K>::new()), false)
    }

    /// Sorts `keys` in ascending order, and moves each of the `values` with its key. Values with
    /// equal keys keep their order.
    ///
    /// ```
    /// # use stf_core::prelude::*;
    /// # use stf_kernels::Algorithms;
    /// # let flow = Flow::new()?;
    /// let (keys, values) = (flow.data(vec![2, 1, 2]), flow.data(vec![10, 20, 30]));
    /// Algorithms::new(&flow).sort_pairs(&keys, &values)?;
    /// assert_eq!(flow.take(values)?, [20, 10, 30]);
    /// # Ok::<(), stf_core::Error>(())
    /// ```
    #[track_caller]
    pub fn sort_pairs<K: RadixKey, V: Element>(
        &self,
        keys: &Data<K>,
        values: &Data<V>,
    ) -> Result<Handle> {
        require_extents("sort_pairs", values, [keys.len()])?;
        if self.has_cpu_body::<(K, V)>() {
            let spare_keys = self.flow.unwritten([keys.len()]).named("spare keys");
            let spare_values = self.flow.unwritten([keys.len()]).named("spare values");
            let accesses =
                (keys.rw(), values.rw(), spare_keys.overwrite(), spare_values.overwrite());
            let task =
                Task::parallel(accesses, |workers, (keys, values, spare_keys, spare_values)| {
                    let spare = Pairs { keys: spare_keys, values: spare_values };
                    sort(workers, Pairs { keys, values }, spare);
                });
            return self.submit(task.named("sort_pairs"));
        }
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
        let groups = tiles.div_ceil(GROUP);
        let moves = flow.unwritten([groups * GROUP * DIGITS]).named("moves");
        let offsets = flow.unwritten([DIGITS * groups]).named("offsets");
        let mut byte = 0;
        loop {
            let (from, to) = (byte % 2, 1 - byte % 2);
            let work = count_digits(byte, &keys[from], moves.overwrite(), offsets.overwrite());
            self.launch([groups], work)?;
            self.exclusive_scan::<op::Add, usize>(&offsets, &offsets)?;
            let moved_keys = Move::bundle(&keys[from], keys[to].overwrite());
            let moved_values = Move::bundle(&values[from], values[to].overwrite());
            let work = move_by_digit(byte, &moves, &offsets, moved_keys, has_values, moved_values);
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
