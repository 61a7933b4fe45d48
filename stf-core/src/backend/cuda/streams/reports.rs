//! The pinned memory in which kernels report their faults, and through which the host aborts them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use smallvec::SmallVec;

use super::logs::Logs;
use super::{State, StreamId, StreamPool};
use crate::backend::cuda::codegen::Report;
use crate::backend::cuda::driver::{Gpu, Pinned};
use crate::error::Result;
use crate::sync::MutexGuard;

/// Each device's part of a task takes one report. Issuing waits when all are taken.
const REPORTS: usize = 4096;
const REPORTS_BYTES: usize = REPORTS * size_of::<Report>();

/// The size of `SystemBarrier` in `prelude/task.cuh`.
pub(crate) const SYSTEM_BARRIER_BYTES: usize = 2 * 64 * 8;

/// The positions of a task's reports.
pub(crate) type ReportSlots = SmallVec<[usize; 1]>;

pub(crate) struct Reports {
    /// The reports, and then a `SystemBarrier` for each stream.
    pub memory: Pinned,
    pub logs: Logs,
    vacant: Vec<usize>,
}

impl Reports {
    pub(super) fn new(gpu: &'static Gpu, streams: usize) -> Result<Self> {
        let memory = Pinned::zeroed(gpu, REPORTS_BYTES + streams * SYSTEM_BARRIER_BYTES)?;
        Ok(Self { memory, logs: Logs::default(), vacant: (0..REPORTS).collect() })
    }

    /// The address of a report, which is also that of its abort word.
    pub fn address(&self, slot: usize) -> u64 {
        self.memory.address() + (slot * size_of::<Report>()) as u64
    }

    /// The address of the barrier in host memory, for launches whose first part is on `stream`.
    pub fn system_barrier(&self, stream: StreamId) -> u64 {
        self.memory.address() + (REPORTS_BYTES + stream * SYSTEM_BARRIER_BYTES) as u64
    }

    fn words(&self, slot: usize) -> &[AtomicU64] {
        &self.memory.words()[slot * Report::WORDS..][..Report::WORDS]
    }

    pub(super) fn read(&self, slot: usize) -> Report {
        Report::read(self.words(slot))
    }

    /// Clears reports that no GPU uses any more, for later tasks.
    pub(super) fn put_back(&mut self, slots: &[usize]) {
        slots.iter().flat_map(|&slot| self.words(slot)).for_each(|word| word.store(0, Relaxed));
        self.vacant.extend_from_slice(slots);
        self.logs.put_back(slots);
    }
}

impl StreamPool {
    /// Locks the streams for issuing a task, once that many reports are vacant for it.
    pub(in crate::backend::cuda) fn lock_with_reports(
        &self,
        count: usize,
    ) -> Result<(MutexGuard<'_, State>, ReportSlots)> {
        loop {
            let mut state = self.lock()?;
            if let Some(kept) = state.reports.vacant.len().checked_sub(count) {
                let slots = state.reports.vacant.drain(kept..).collect();
                return Ok((state, slots));
            }
            let oldest = state.in_flight.oldest();
            drop(state);
            match oldest {
                Some(oldest) => self.wait(oldest)?,
                None => thread::yield_now(),
            }
        }
    }

    /// For a task that could not be issued in full: stops the kernels that it has `launched` on those
    /// streams, which may be waiting for the rest, and puts back its reports.
    pub(in crate::backend::cuda) fn abort<'a>(
        &'a self,
        mut state: MutexGuard<'a, State>,
        launched: &[StreamId],
        slots: &[usize],
    ) -> Result<()> {
        if !launched.is_empty() {
            // A graph that cannot fail has no report, and none of its kernels waits for another.
            slots.first().inspect(|&&slot| state.reports.words(slot)[0].store(1, Relaxed));
            let ends = Vec::from_iter(launched.iter().map(|&id| state.streams.sync_point(id)));
            drop(state);
            ends.into_iter().try_for_each(|end| self.wait(end))?;
            state = self.lock()?;
        }
        state.reports.logs.clear(slots);
        state.reports.put_back(slots);
        Ok(())
    }
}
