//! The sizes that the optimiser works with, which follow from the caches. None of them changes a result.

use crate::executor::Caches;

/// Fewer points do not repay the call of a kernel.
const LEAST_STRIP_POINTS: usize = 2048;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    pub workers: usize,
    pub caches: Caches,
    /// For stf's own tests: whatever can be joined is, whether that pays or not.
    pub joins_all: bool,
    /// Only tests that replay everything leave kernels on a GPU apart, to save compiling each combination.
    pub fuses_kernels: bool,
}

impl Tuning {
    /// The bytes of the smallest array for which a task is worth looking at, or memory is recycled.
    pub fn least_array(&self) -> usize {
        self.caches.own / 4
    }

    /// A group with fewer bytes of data stays in the workers' caches anyway.
    pub fn least_data(&self) -> usize {
        self.caches.own.saturating_mul(2 * self.workers)
    }

    /// How far along an axis with that many `rows` a point may reach, and still count as near.
    pub fn most_reach(&self, rows: usize) -> usize {
        if self.joins_all { rows / 2 } else { rows / 4 }
    }

    /// The most that one key stands for of any array.
    pub fn key_bytes(&self) -> usize {
        self.caches.own / 16
    }

    /// What a worker may keep in use besides its strip. The rest of its share is for what only passes through.
    pub fn window_bytes(&self) -> usize {
        self.caches.share(self.workers) / 4
    }

    /// The wedges must leave room for this many bands. With fewer, they would be much of the work.
    pub fn least_bands(&self) -> usize {
        self.workers.max(8)
    }

    /// The keys of a strip, if each has that many `bytes` of all arrays and that many `points`.
    pub fn strip(&self, bytes: usize, points: usize, keys: usize) -> usize {
        let fitting = self.caches.own / bytes;
        match self.joins_all {
            true => fitting.max(keys / 64).max(1),
            // A power of two keeps vectors whole, and agrees with the pieces of most reductions.
            false => 1 << fitting.max(LEAST_STRIP_POINTS.div_ceil(points)).ilog2(),
        }
    }

    /// How many bands to cut that many `keys` into. Each wedge takes `width` of them.
    pub fn bands(&self, keys: usize, width: usize, strip: usize) -> usize {
        // Workers that are held up, or have dearer points, leave bands to the others.
        let each = keys / self.workers / (width + strip) / if self.joins_all { 2 } else { 16 };
        self.workers * each.clamp(1, 16)
    }
}
