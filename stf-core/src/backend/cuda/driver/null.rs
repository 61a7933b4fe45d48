//! The null driver, which answers for the GPUs of a dry run from their description.
//!
//! `Gpu::run` skips every call. Those whose answer matters are answered where they are made:
//! allocations, pinned memory, free memory, occupancy and links. The layers above run their usual
//! code, and learn only from `Gpu::executes` that nothing will run.

use crate::backend::GpuModel;

const THREADS_PER_MULTIPROCESSOR: usize = 2048;
const BLOCKS_PER_MULTIPROCESSOR: usize = 32;

/// What the driver keeps of a multiprocessor's shared memory for each block.
const RESERVED_SHARED_BYTES: usize = 1024;

impl GpuModel {
    /// Stands in for a real GPU, until its tasks have been timed.
    pub(super) fn guess(multiprocessors: usize) -> Self {
        let scaled = |rate: u64| rate / Self::H100.multiprocessors as u64 * multiprocessors as u64;
        let (flops, bandwidth) = (scaled(Self::H100.flops), scaled(Self::H100.bandwidth));
        Self { multiprocessors, flops, bandwidth, ..Self::H100 }
    }

    /// The occupancy by threads and shared memory. Registers are not known without compiling.
    pub(super) fn resident_blocks(self, threads: usize, shared_bytes: usize) -> usize {
        let by_threads = THREADS_PER_MULTIPROCESSOR / threads.max(1).next_multiple_of(32);
        let by_memory =
            (self.shared_bytes + RESERVED_SHARED_BYTES) / (shared_bytes + RESERVED_SHARED_BYTES);
        by_threads.min(by_memory).min(BLOCKS_PER_MULTIPROCESSOR) * self.multiprocessors
    }
}
