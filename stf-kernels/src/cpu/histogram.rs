//! Histograms: each worker counts in tables of its own, which are added up at the end.

use stf_core::{Element, Workers};

use super::chunk_len;
use super::spares::Spares;
use crate::bins::Binning;

/// With few bins, neighbouring elements count in different tables, so that equal ones do not wait for
/// each other's additions.
const TABLES: usize = 4;
const FEW_BINS: usize = 1024;

pub(crate) fn count<T: Element, B: Binning<T>>(
    workers: &Workers<'_>,
    binning: B,
    x: &[T],
    counts: &mut [u64],
) {
    let bins = counts.len();
    counts.fill(0);
    // A worker's table must have more to count than it costs to clear and to add.
    let parts = (x.len() / (2 * bins).max(chunk_len::<T>())).max(1);
    if parts == 1 && x.len() < 16 * TABLES * FEW_BINS {
        return count_in_one_table(binning, x, counts);
    }
    let len = x.len().div_ceil(parts.min(8 * workers.count())).min(u32::MAX as usize);
    let tables = Spares::<Vec<u64>>::default();
    workers.for_each(x.chunks(len), |x| {
        tables.with(|table| {
            table.resize(bins, 0);
            if bins <= FEW_BINS {
                count_in_several_tables(binning, x, table);
            } else {
                count_in_one_table(binning, x, table);
            }
        });
    });
    let (tables, len) = (tables.into_all(), chunk_len::<u64>());
    workers.for_each(counts.chunks_mut(len).zip((0..).step_by(len)), |(counts, first)| {
        for table in &tables {
            counts.iter_mut().zip(&table[first..]).for_each(|(count, more)| *count += more);
        }
    });
}

fn count_in_one_table<T: Element, B: Binning<T>>(binning: B, x: &[T], counts: &mut [u64]) {
    let bins = counts.len();
    for &value in x {
        if let Some(count) = counts.get_mut(binning.bin(value, bins)) {
            *count += 1;
        }
    }
}

fn count_in_several_tables<T: Element, B: Binning<T>>(binning: B, x: &[T], counts: &mut [u64]) {
    // A further bin takes the values that are in none, which spares the loop a branch.
    let (bins, mut tables) = (counts.len(), [[0_u32; FEW_BINS + 16]; TABLES]);
    let (groups, rest) = x.as_chunks::<TABLES>();
    for group in groups {
        for (table, &value) in tables.iter_mut().zip(group) {
            table[binning.bin(value, bins).min(FEW_BINS)] += 1;
        }
    }
    for table in &tables {
        counts.iter_mut().zip(table).for_each(|(count, &more)| *count += u64::from(more));
    }
    count_in_one_table(binning, rest, counts);
}
