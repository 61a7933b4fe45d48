//! The logs of the kernels in flight. Pinning memory is slow, so they are kept for later kernels.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use super::{ReportSlots, State, StreamPool};
use crate::backend::cuda::codegen::{LOG_COUNT_BYTES, Log};
use crate::backend::cuda::driver::{Gpu, Pinned, Stream};
use crate::error::Result;
use crate::sync::MutexGuard;

/// With this many in use, issuing waits for one rather than allocate another. Each takes half a MiB.
const MOST_IN_USE: usize = 16;

#[derive(Default)]
pub(crate) struct Logs {
    /// By the report of the same part of a task.
    in_use: HashMap<usize, Pinned>,
    vacant: Vec<Pinned>,
}

impl Logs {
    pub fn of(&self, slot: usize) -> Option<&Pinned> {
        self.in_use.get(&slot)
    }

    pub(super) fn words(&self, slot: usize) -> Log<'_> {
        self.of(slot).map_or(&[], Pinned::words)
    }

    /// Gives each of the `slots` a log of that many `words`, if enough are vacant.
    fn take(&mut self, slots: &[usize], words: usize) -> bool {
        let fits = |log: &Pinned| log.words().len() >= words;
        let has_enough = self.vacant.iter().filter(|log| fits(log)).count() >= slots.len();
        if has_enough {
            let logs = self.vacant.extract_if(.., |log| fits(log));
            self.in_use.extend(slots.iter().copied().zip(logs));
        }
        has_enough
    }

    /// For logs that will not be printed.
    pub(super) fn clear(&self, slots: &[usize]) {
        slots.iter().flat_map(|&slot| self.words(slot)).for_each(|word| word.store(0, Relaxed));
    }

    /// For logs that have been printed or cleared.
    pub(super) fn put_back(&mut self, slots: &[usize]) {
        self.vacant.extend(slots.iter().filter_map(|slot| self.in_use.remove(slot)));
    }

    /// # Safety
    ///
    /// No GPU uses them any more, and the host does not use them again.
    pub unsafe fn free(&self) {
        // SAFETY: the caller's contract.
        self.vacant.iter().for_each(|log| unsafe { log.free() });
    }
}

impl StreamPool {
    /// Like `lock_with_reports`, and each report has a log of that many `words`.
    pub(in crate::backend::cuda) fn lock_with_logs(
        &self,
        count: usize,
        words: usize,
        gpu: &'static Gpu,
    ) -> Result<(MutexGuard<'_, State>, ReportSlots)> {
        loop {
            let (mut state, slots) = self.lock_with_reports(count)?;
            if state.reports.logs.take(&slots, words) {
                return Ok((state, slots));
            }
            state.reports.put_back(&slots);
            let is_full = state.reports.logs.in_use.len() >= MOST_IN_USE;
            let oldest = state.in_flight.oldest().filter(|_| is_full);
            drop(state);
            match oldest {
                Some(oldest) => self.wait(oldest)?,
                None => {
                    // It may wait for running kernels, so the lock must not be held.
                    let log = Pinned::zeroed(gpu, 8 * words)?;
                    self.lock()?.reports.logs.vacant.push(log);
                }
            }
        }
    }
}

/// A log as one launch uses it.
#[derive(Clone, Copy)]
pub(crate) struct LaunchLog<'a> {
    pub memory: &'a Pinned,
    /// The device address at which the kernel counts its prints.
    pub counts: u64,
}

impl LaunchLog<'_> {
    /// For the kernel's arguments.
    pub fn addresses(self) -> [u64; 2] {
        [self.counts, self.memory.address()]
    }

    /// Comes before the kernel.
    ///
    /// # Safety
    ///
    /// The counts are allocated, and only `stream` uses them and the log until it has passed `close`.
    pub unsafe fn open(self, stream: &Stream) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { stream.zero(self.counts, LOG_COUNT_BYTES) }
    }

    /// Comes after the kernel.
    ///
    /// # Safety
    ///
    /// As for `open`.
    pub unsafe fn close(self, stream: &Stream) -> Result<()> {
        // SAFETY: the caller's contract, and the log starts with room for the counts.
        unsafe { stream.download(self.memory.start(), self.counts, LOG_COUNT_BYTES) }
    }
}
