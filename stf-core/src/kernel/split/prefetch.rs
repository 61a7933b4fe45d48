//! Asking for the memory that a later block is likely to use.
//!
//! A block often loads its elements, computes in scratch memory, and then stores its results. The
//! processor cannot see past that computation, so it would wait for memory and compute in turns. An
//! access is taken to move on from block to block as far as it last did. A wrong guess only costs time.

use std::cell::Cell;

use crate::sync::prefetch_to_read;

/// Accesses of one kernel beyond this many share their history, and so are guessed badly.
const SITES: usize = 16;

/// How many blocks ahead it asks. The very next can start before the memory has answered.
const DISTANCE: usize = 2;

const LINE_BYTES: usize = 64;

/// A longer span is long enough for the processor's own prefetcher, or is only sparsely used.
const MAX_BYTES: usize = 4096;

/// Where an access has last been, and how far that was from the time before.
#[derive(Clone, Copy)]
struct History {
    address: usize,
    step: usize,
}

thread_local! {
    static HISTORY: [Cell<History>; SITES] =
        const { [const { Cell::new(History { address: 0, step: 0 }) }; SITES] };
}

/// The access number `site` of a kernel is about to use the indices `axes` of an array at `start`. Nothing
/// here reads memory, so they need not be inside the array.
///
/// Arrays of several axes are left alone: the rows of a tile often compete for a few sets of the cache,
/// and asking for more of them made a tiled transposition slower.
#[inline(always)]
pub(super) fn prefetch_later_span<T>(site: usize, start: *const T, axes: &[Option<(i64, i64)>]) {
    let &[Some((first, last))] = axes else { return };
    let bytes = (last.wrapping_sub(first) as usize).wrapping_add(1).wrapping_mul(size_of::<T>());
    if (LINE_BYTES..=MAX_BYTES).contains(&bytes) {
        prefetch_if_steady(site, start.wrapping_add(first as usize).cast(), bytes);
    }
}

/// It is not inlined, which keeps users' builds short.
#[inline(never)]
fn prefetch_if_steady(site: usize, span: *const u8, bytes: usize) {
    let is_steady = |own: &Cell<History>| {
        let step = span.addr().wrapping_sub(own.get().address);
        let last = own.replace(History { address: span.addr(), step });
        (step != 0 && step == last.step).then_some(step)
    };
    let Some(step) = HISTORY.with(|all| is_steady(&all[site % SITES])) else { return };
    let later = span.wrapping_add(step.wrapping_mul(DISTANCE));
    for line in 0..bytes.div_ceil(LINE_BYTES) {
        prefetch_to_read(later.wrapping_add(line * LINE_BYTES));
    }
}
