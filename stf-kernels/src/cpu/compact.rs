//! Compaction in two passes: count the flags of each chunk, and then move its elements.

use stf_core::{Element, Scalar, Workers, with_vectors};

use super::chunk_len;
use crate::compact::require_room;

/// Returns how many elements are flagged.
pub(crate) fn compact<T: Element, F: Scalar + Element + Default>(
    workers: &Workers<'_>,
    x: &[T],
    flags: &[F],
    mut kept: &mut [T],
) -> usize {
    let len = chunk_len::<T>().min(chunk_len::<F>());
    let mut counts = vec![0; x.len().div_ceil(len)];
    workers.for_each(flags.chunks(len).zip(&mut counts), |(flags, count)| {
        *count = with_vectors(
            #[inline(always)]
            |_| flags.iter().map(|&flag| u32::from(flag != F::default())).sum::<u32>() as usize,
        );
    });
    let total = counts.iter().sum();
    require_room(total, kept.len());
    let parts = counts.iter().filter_map(|&count| kept.split_off_mut(..count));
    workers.for_each(x.chunks(len).zip(flags.chunks(len)).zip(parts), |((x, flags), kept)| {
        // Every element is written, and the next replaces it unless it is flagged. That needs no branch.
        let mut next = 0;
        for (&value, &flag) in x.iter().zip(flags) {
            let Some(slot) = kept.get_mut(next) else { break };
            *slot = value;
            next += usize::from(flag != F::default());
        }
    });
    total
}
