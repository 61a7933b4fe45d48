//! Operations in which every thread of a group takes part. All of them must make the call.
//! Values are combined in the order of the threads' ranks.

use stf_core::prelude::*;
use stf_core::{Accumulator, Scalar};

/// Combines one value from each thread of a block with `Op`, and gives every thread the result.
///
/// The block is a `con` level of any width. Every thread of the block must make the call.
///
/// ```
/// use stf_core::prelude::*;
/// use stf_kernels::block_reduce;
///
/// #[kernel]
/// async fn block_sums(th: thread_hierarchy![par(2), con(3)], x: Shared<u32>) {
///     let sum = block_reduce::<op::Add, u32>(th.inner(), x[th.rank()]).await;
///     x[th.rank()] = sum;
/// }
///
/// let flow = Flow::new()?;
/// let x = flow.data(vec![1, 2, 3, 10, 20, 30]);
/// flow.launch(block_sums(x.rw()))?;
/// assert_eq!(flow.take(x)?, [6, 6, 6, 60, 60, 60]);
/// # Ok::<(), stf_core::Error>(())
/// ```
#[device]
pub async fn block_reduce<Op: Reduction<T>, T: Element>(
    block: thread_hierarchy![.., con],
    value: T,
) -> T {
    let (thread, threads) = (block.rank(), block.size());
    let partial = block.member_scratch::<T>();
    partial[thread] = value;
    if Op::COMMUTES {
        // Folding the upper half onto the lower makes every access contiguous.
        let mut step = threads.next_power_of_two() / 2;
        while step > 0 {
            block.sync().await;
            if thread < step.min(threads - step) {
                partial[thread] = Op::combine(partial[thread], partial[thread + step]);
            }
            step /= 2;
        }
    } else {
        // Joining neighbouring runs of `step` values keeps their order.
        let mut step = 1;
        while step < threads {
            block.sync().await;
            if thread < (threads - step).div_ceil(2 * step) {
                let left = 2 * step * thread;
                partial[left] = Op::combine(partial[left], partial[left + step]);
            }
            step *= 2;
        }
    }
    block.sync().await;
    let total = partial[0];
    // The next call reuses the scratch memory.
    block.sync().await;
    total
}

/// The result of [`block_scan`] or [`warp_scan`] for one thread.
#[device]
#[derive(Clone, Copy, Debug)]
pub struct Prefix<T> {
    /// The values of all earlier threads, combined.
    pub exclusive: T,
    /// The values of all earlier threads and of this thread, combined.
    pub inclusive: T,
    /// The values of all threads, combined.
    pub total: T,
}

/// Scans one value from each thread of a block with `Op`, and gives each thread its [`Prefix`].
///
/// The block is a `con` level of any width. Every thread of the block must make the call.
#[device]
pub async fn block_scan<Op: Reduction<T>, T: Element>(
    block: thread_hierarchy![.., con],
    value: T,
) -> Prefix<T> {
    let (thread, threads) = (block.rank(), block.size());
    let (even, odd) = (block.member_scratch::<T>(), block.member_scratch::<T>());
    let (mut inclusive, mut step, mut is_even) = (value, 1, true);
    even[thread] = value;
    while step < threads {
        block.sync().await;
        let (old, new) = if is_even { (even, odd) } else { (odd, even) };
        // The index is the same for a thread that has a partner, and in this form needs no check.
        let earlier = old[thread.saturating_sub(step)];
        if thread >= step {
            inclusive = Op::combine(earlier, inclusive);
        }
        new[thread] = inclusive;
        is_even = !is_even;
        step *= 2;
    }
    block.sync().await;
    let all = if is_even { even } else { odd };
    let exclusive = if thread > 0 { all[thread - 1] } else { Op::identity() };
    let prefix = Prefix { exclusive, inclusive, total: all[threads - 1] };
    block.sync().await;
    prefix
}

/// Gives each thread of a block the `value` of the thread `source` that it chooses.
///
/// Every thread of the block must make the call.
#[device]
pub async fn block_shuffle<T: Element>(
    block: thread_hierarchy![.., con],
    value: T,
    source: usize,
) -> T {
    let values = block.member_scratch::<T>();
    values[block.rank()] = value;
    block.sync().await;
    let chosen = values[source];
    block.sync().await;
    chosen
}

/// Gives all threads of a block the `value` of one thread, `source`.
///
/// Every thread of the block must make the call, with the same `source`.
#[device]
pub async fn block_broadcast<T: Element>(
    block: thread_hierarchy![.., con],
    value: T,
    source: usize,
) -> T {
    assert!(source < block.size(), "the source is not a thread of the block");
    let shared = block.scratch::<T, 1>();
    if block.rank() == source {
        shared[0] = value;
    }
    block.sync().await;
    let chosen = shared[0];
    block.sync().await;
    chosen
}

/// Combines one value from each lane of a warp with `Op`, and gives every lane the result.
///
/// Every lane must make the call. To broadcast a value in a warp, use [`Warp::shuffle`].
#[device]
pub async fn warp_reduce<Op: Reduction<T>, T: Scalar + Element>(
    block: thread_hierarchy![.., con],
    mut value: T,
) -> T {
    let warp = block.warp();
    for distance in [1, 2, 4, 8, 16] {
        let other = warp.shuffle_down(value, distance).await;
        let has_partner = warp.rank() < warp.size().saturating_sub(distance);
        value = Op::combine(value, if has_partner { other } else { Op::identity() });
    }
    warp.shuffle(value, 0).await
}

/// Scans one value from each lane of a warp with `Op`, and gives each lane its [`Prefix`].
///
/// Every lane must make the call.
#[device]
pub async fn warp_scan<Op: Reduction<T>, T: Scalar + Element>(
    block: thread_hierarchy![.., con],
    mut value: T,
) -> Prefix<T> {
    let warp = block.warp();
    for distance in [1, 2, 4, 8, 16] {
        let other = warp.shuffle_up(value, distance).await;
        value = Op::combine(if warp.rank() >= distance { other } else { Op::identity() }, value);
    }
    let (before, total) =
        (warp.shuffle_up(value, 1).await, warp.shuffle(value, warp.size() - 1).await);
    let exclusive = if warp.rank() > 0 { before } else { Op::identity() };
    Prefix { exclusive, inclusive: value, total }
}

/// Combines one value from each thread of two `con` levels with `Op`, and gives every thread the
/// result.
///
/// Every thread must make the call. All threads get the same bits, so they can branch on the result
/// around a barrier.
#[device]
pub async fn grid_reduce<Op: Reduction<T>, T: Element>(
    grid: thread_hierarchy![.., con, con],
    value: T,
) -> T {
    let block = grid.inner();
    let of_blocks = grid.member_scratch::<T>();
    let of_this_block = block_reduce::<Op, T>(block, value).await;
    if block.rank() == 0 {
        of_blocks[grid.rank_at(0)] = of_this_block;
    }
    grid.sync().await;
    let run = of_blocks.len().div_ceil(block.size());
    let mut share = Accumulator::<Op, T>::new();
    for other in block.rank() * run..of_blocks.len().min((block.rank() + 1) * run) {
        share.combine(of_blocks[other]);
    }
    // The next call reuses the scratch memory.
    grid.sync().await;
    block_reduce::<Op, T>(block, share.total()).await
}
