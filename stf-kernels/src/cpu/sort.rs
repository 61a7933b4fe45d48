//! A stable radix sort that reads and writes main memory only twice.
//!
//! Each chunk of the array is ordered by the highest byte in which keys differ, into the spare array.
//! Each value of that byte then collects its runs from all chunks, which gives a bucket in its final
//! place, and one worker sorts that in its cache. A bucket that is too long for that is divided in the
//! same way.

use std::mem;
use std::ops::Range;

use stf_core::{Element, Workers, with_vectors};

use super::chunk_len;
use super::spares::{Buffer, Spares};
use crate::RadixKey;

const DIGIT_BITS: u32 = 8;
const DIGITS: usize = 1 << DIGIT_BITS;

/// No more keys than this are sorted by insertion.
const FEW_KEYS: usize = 32;

/// One worker sorts up to this many chunks' worth of keys and values by itself.
const LOCAL_CHUNKS: usize = 4;

/// A worker orders its keys by at most this many digits, and then looks at those that are still tied.
const MAX_PASSES: usize = 3;

/// The loops read this many keys before they write any. Where a processor does not let a load pass a
/// store whose address is still unknown, as on many virtual machines, that halves their time.
const GROUP: usize = 4;

/// Keys, and as many values. Without values, `V` has no size.
pub(crate) struct Pairs<'a, K, V> {
    pub keys: &'a mut [K],
    pub values: &'a mut [V],
}

impl<'a, K: Copy, V: Copy> Pairs<'a, K, V> {
    fn len(&self) -> usize {
        self.keys.len()
    }

    fn part(&mut self, range: Range<usize>) -> Pairs<'_, K, V> {
        Pairs { keys: &mut self.keys[range.clone()], values: &mut self.values[range] }
    }

    fn all(&mut self) -> Pairs<'_, K, V> {
        self.part(0..self.len())
    }

    /// Removes the first `len`, and returns them.
    fn split_off(&mut self, len: usize) -> Self {
        let (keys, values);
        (keys, self.keys) = mem::take(&mut self.keys).split_at_mut(len);
        (values, self.values) = mem::take(&mut self.values).split_at_mut(len);
        Self { keys, values }
    }

    fn chunks(&mut self, len: usize) -> impl Iterator<Item = Pairs<'_, K, V>> {
        let both = self.keys.chunks_mut(len).zip(self.values.chunks_mut(len));
        both.map(|(keys, values)| Pairs { keys, values })
    }

    fn copy_from(&mut self, source: &Pairs<'_, K, V>, range: Range<usize>) {
        self.keys.copy_from_slice(&source.keys[range.clone()]);
        self.values.copy_from_slice(&source.values[range]);
    }
}

/// The bytes that order `key`. `ordered_bits` leaves the others open.
#[inline(always)]
fn bits<K: RadixKey>(key: K) -> u64 {
    key.ordered_bits() & u64::MAX.unbounded_shr(64 - 8 * size_of::<K>().min(8) as u32)
}

#[inline(always)]
fn digit(bits: u64, shift: u32) -> usize {
    (bits >> shift) as usize % DIGITS
}

/// The bits in which some of `keys` differ from `first`.
fn differences<K: RadixKey>(keys: &[K], first: K) -> u64 {
    with_vectors(
        #[inline(always)]
        |_| keys.iter().fold(0, |all, &key| all | (bits(key) ^ bits(first))),
    )
}

/// How many bits there are up to the highest that is set.
fn width(bits: u64) -> u32 {
    u64::BITS - bits.leading_zeros()
}

/// `spare` is as long as `pairs`, and its contents do not matter.
pub(crate) fn sort<K: RadixKey, V: Element>(
    workers: &Workers<'_>,
    pairs: Pairs<'_, K, V>,
    spare: Pairs<'_, K, V>,
) {
    // An array that one worker could sort in its cache is shared if it is worth that.
    if pairs.len() <= chunk_len::<(K, V)>() * if workers.count() == 1 { LOCAL_CHUNKS } else { 2 } {
        sort_locally(pairs, spare);
    } else {
        sort_by_buckets(workers, pairs, spare);
    }
}

fn sort_by_buckets<K: RadixKey, V: Element>(
    workers: &Workers<'_>,
    mut pairs: Pairs<'_, K, V>,
    mut spare: Pairs<'_, K, V>,
) {
    let most_local = LOCAL_CHUNKS * chunk_len::<(K, V)>();
    let len = (pairs.len() / (2 * workers.count())).clamp(1, 2 * chunk_len::<(K, V)>());
    let Some(shift) = highest_digit(workers, pairs.keys) else { return };

    // Where each digit's run starts in each chunk, and where the last ends.
    let mut starts = vec![[0; DIGITS + 1]; pairs.len().div_ceil(len)];
    let chunks = pairs.chunks(len).zip(spare.chunks(len)).zip(&mut starts);
    workers.for_each(chunks, |((chunk, mut ordered), starts)| {
        let [mut next] = first_places(chunk.keys, shift);
        starts[..DIGITS].copy_from_slice(&next);
        starts[DIGITS] = chunk.len() as u32;
        scatter(&chunk, shift, &mut next, &mut ordered);
    });

    let mut sizes = [0; DIGITS];
    for starts in &starts {
        (0..DIGITS).for_each(|at| sizes[at] += (starts[at + 1] - starts[at]) as usize);
    }
    let (mut rest, buffers) = (pairs.all(), Spares::<(Buffer<K>, Buffer<V>)>::default());
    let buckets = sizes.iter().map(|&size| rest.split_off(size)).enumerate();
    workers.for_each(buckets.filter(|(_, bucket)| bucket.len() > 0), |(digit, mut bucket)| {
        let mut unfilled = bucket.all();
        for (starts, first) in starts.iter().zip((0..).step_by(len)) {
            let run = first + starts[digit] as usize..first + starts[digit + 1] as usize;
            unfilled.split_off(run.len()).copy_from(&spare, run);
        }
        if shift > 0 && bucket.len() <= most_local {
            buffers.with(|(keys, values)| {
                let spare =
                    Pairs { keys: keys.take(bucket.len()), values: values.take(bucket.len()) };
                sort_locally(bucket, spare);
            });
        }
    });

    // The start of the spare array serves them all, since it has been in the cache lately.
    for bucket in sizes.map(|size| pairs.split_off(size)) {
        if shift > 0 && bucket.len() > most_local {
            let spare = spare.part(0..bucket.len());
            sort_by_buckets(workers, bucket, spare);
        }
    }
}

/// The shift of the digit that ends with the highest bit in which keys differ, if they do.
fn highest_digit<K: RadixKey>(workers: &Workers<'_>, keys: &[K]) -> Option<u32> {
    let mut all = differences(&keys[..keys.len().min(1024)], keys[0]);
    if width(all) < 8 * size_of::<K>() as u32 {
        let mut of_chunks = vec![0; keys.len().div_ceil(chunk_len::<K>())];
        let chunks = keys.chunks(chunk_len::<K>()).zip(&mut of_chunks);
        workers.for_each(chunks, |(chunk, own)| *own = differences(chunk, keys[0]));
        all = of_chunks.iter().fold(0, |all, own| all | own);
    }
    (all != 0).then(|| width(all).saturating_sub(DIGIT_BITS))
}

/// Sorts on one worker, from the lowest digit up. Only the highest digits take part: enough of them
/// that few keys are left tied.
fn sort_locally<K: RadixKey, V: Element>(mut pairs: Pairs<'_, K, V>, mut spare: Pairs<'_, K, V>) {
    let len = pairs.len();
    if len <= FEW_KEYS {
        return sort_by_insertion(pairs);
    }
    let differing = differences(pairs.keys, pairs.keys[0]);
    if differing == 0 {
        return;
    }
    let (top, bottom) = (width(differing), differing.trailing_zeros());
    let passes = (top - bottom).min(len.ilog2() + 4).div_ceil(DIGIT_BITS).min(MAX_PASSES as u32);
    let lowest = top.saturating_sub(passes * DIGIT_BITS);
    match passes {
        1 => order_by_digits::<K, V, 1>(pairs.all(), spare.all(), lowest),
        2 => order_by_digits::<K, V, 2>(pairs.all(), spare.all(), lowest),
        _ => order_by_digits::<K, V, MAX_PASSES>(pairs.all(), spare.all(), lowest),
    }
    if lowest <= bottom {
        return;
    }
    let mut start = 0;
    let is_tied = |a: K, b: K| (bits(a) ^ bits(b)) >> lowest == 0;
    while let Some(skipped) = pairs.keys[start..].windows(2).position(|it| is_tied(it[0], it[1])) {
        start += skipped;
        let first = pairs.keys[start];
        let tied = pairs.keys[start..].iter().take_while(|&&key| is_tied(first, key)).count();
        sort_locally(pairs.part(start..start + tied), spare.part(0..tied));
        start += tied;
    }
}

/// Orders the pairs by `PASSES` digits, from that at the shift `lowest` up.
fn order_by_digits<'a, K: RadixKey, V: Element, const PASSES: usize>(
    mut from: Pairs<'a, K, V>,
    mut to: Pairs<'a, K, V>,
    lowest: u32,
) {
    let places = &mut first_places::<K, PASSES>(from.keys, lowest);
    for (next, shift) in places.iter_mut().zip((lowest..).step_by(DIGIT_BITS as usize)) {
        scatter(&from, shift, next, &mut to);
        mem::swap(&mut from, &mut to);
    }
    if PASSES % 2 == 1 {
        to.copy_from(&from, 0..from.len());
    }
}

/// For each of `PASSES` digits from the shift `lowest` up, how many keys have a lower value of it.
fn first_places<K: RadixKey, const PASSES: usize>(
    keys: &[K],
    lowest: u32,
) -> [[u32; DIGITS]; PASSES] {
    let mut places = [[0; DIGITS]; PASSES];
    let mut count = |key| {
        let bits = bits(key) >> lowest;
        for (pass, counts) in places.iter_mut().enumerate() {
            counts[digit(bits, pass as u32 * DIGIT_BITS)] += 1;
        }
    };
    let (groups, rest) = keys.as_chunks::<GROUP>();
    groups.iter().for_each(|&group| group.into_iter().for_each(&mut count));
    rest.iter().copied().for_each(count);
    for counts in &mut places {
        let mut lower = 0;
        counts.iter_mut().for_each(|count| (*count, lower) = (lower, lower + *count));
    }
    places
}

/// Moves each pair to the `next` place of its digit.
#[inline(never)]
fn scatter<K: RadixKey, V: Element>(
    from: &Pairs<'_, K, V>,
    shift: u32,
    next: &mut [u32; DIGITS],
    to: &mut Pairs<'_, K, V>,
) {
    let (keys, values) = (&mut to.keys[..from.len()], &mut to.values[..from.len()]);
    let mut place_of = |key| {
        let next = &mut next[digit(bits(key), shift)];
        mem::replace(next, *next + 1) as usize
    };
    let (key_groups, last_keys) = from.keys.as_chunks::<GROUP>();
    let (value_groups, last_values) = from.values.as_chunks::<GROUP>();
    for (&own_keys, own_values) in key_groups.iter().zip(value_groups) {
        let mut places = [0; GROUP];
        (0..GROUP).for_each(|at| places[at] = place_of(own_keys[at]));
        for at in 0..GROUP {
            (keys[places[at]], values[places[at]]) = (own_keys[at], own_values[at]);
        }
    }
    for (&key, &value) in last_keys.iter().zip(last_values) {
        let place = place_of(key);
        (keys[place], values[place]) = (key, value);
    }
}

fn sort_by_insertion<K: RadixKey, V: Element>(Pairs { keys, values }: Pairs<'_, K, V>) {
    for next in 1..keys.len() {
        let (key, value, mut place) = (keys[next], values[next], next);
        while place > 0 && bits(keys[place - 1]) > bits(key) {
            (keys[place], values[place]) = (keys[place - 1], values[place - 1]);
            place -= 1;
        }
        (keys[place], values[place]) = (key, value);
    }
}
