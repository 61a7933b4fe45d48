//! A flow's streams: the order among them, waiting for them, and the completion of their tasks.

mod choice;
mod clocks;
mod completion;
mod logs;
mod reports;
mod timing;

use std::ops::Range;
use std::sync::Arc;

pub(super) use self::choice::{ComputeStream, Workspace};
pub(super) use self::clocks::{Streams, SyncPoint, SyncPoints};
use self::completion::InFlight;
pub(super) use self::completion::{
    Completion, Faults, HasStreams, Issued, IssuedTask, TaskGroup, Work,
};
pub(super) use self::logs::LaunchLog;
pub(super) use self::reports::{ReportSlots, Reports, SYSTEM_BARRIER_BYTES};
use self::timing::Stopwatch;
pub(crate) use self::timing::Timestamp;
use super::driver::{Event, Gpu, Stream};
pub(super) use crate::backend::Decision;
use crate::error::{Error, Result, TaskLabel};
use crate::executor::Failures;
use crate::sync::{Mutex, MutexGuard};
use crate::timeline::Journal;

/// A device's streams, which are as many as a GPU has hardware queues by default.
const NAMES: [&str; 8] =
    ["stream 0", "stream 1", "stream 2", "stream 3", "uploads", "downloads", "copies", "frees"];
const COMPUTE_STREAMS: usize = 4;

/// A stream's position among those of all the flow's devices.
pub(super) type StreamId = usize;

/// The streams of a device that run none of the user's kernels.
#[derive(Clone, Copy)]
pub(super) enum ServiceStream {
    Upload,
    Download,
    Copy,
    Free,
}

impl ServiceStream {
    pub fn of(self, device: usize) -> StreamId {
        compute_streams(device).end + self as usize
    }
}

pub(super) fn compute_streams(device: usize) -> Range<StreamId> {
    device * NAMES.len()..device * NAMES.len() + COMPUTE_STREAMS
}

pub(super) fn device_of(stream: StreamId) -> usize {
    stream / NAMES.len()
}

pub(super) fn stream_name(stream: StreamId) -> String {
    format!("cuda{} {}", device_of(stream), NAMES[stream % NAMES.len()])
}

/// The streams of all a flow's devices, behind one lock. Nothing waits for a GPU while it holds that.
pub(crate) struct StreamPool {
    pub failures: Failures,
    state: Mutex<State>,
}

pub(super) struct State {
    pub streams: Streams,
    /// By stream. The entries of service streams are not used.
    pub compute: Vec<ComputeStream>,
    pub in_flight: InFlight,
    pub reports: Reports,
    pub stopwatch: Stopwatch,
    /// Set once it cannot be known what the GPUs are doing. Their memory is then left alone.
    lost: Option<Error>,
}

impl StreamPool {
    /// Tasks and copies are timed if there is a `journal`, or if the flow `measures` for placement.
    pub fn new(
        gpus: &[&'static Gpu],
        journal: Option<&Arc<Journal>>,
        measures: bool,
    ) -> Result<Self> {
        let streams = gpus.iter().flat_map(|gpu| NAMES.iter().map(|_| Stream::new(gpu)));
        let streams = streams.collect::<Result<Vec<_>>>()?;
        let state = State {
            compute: streams.iter().map(|_| ComputeStream::default()).collect(),
            in_flight: InFlight::new(streams.len()),
            reports: Reports::new(gpus[0], streams.len())?,
            stopwatch: Stopwatch::new(journal, measures, &streams)?,
            streams: Streams::new(streams),
            lost: None,
        };
        Ok(Self { failures: Failures::default(), state: Mutex::new(state) })
    }

    /// Fails if the GPUs are lost.
    pub(super) fn lock(&self) -> Result<MutexGuard<'_, State>> {
        let state = self.state.lock();
        state.lost.clone().map_or(Ok(state), Err)
    }

    /// Enqueues one operation on `stream`, after the points `after`.
    pub(super) fn enqueue<R>(
        &self,
        stream: StreamId,
        after: &mut [SyncPoint],
        operation: impl FnOnce(&Stream) -> Result<R>,
    ) -> Result<(R, SyncPoint)> {
        let streams = &mut self.lock()?.streams;
        streams.follow(stream, after)?;
        let result = operation(&streams[stream])?;
        Ok((result, streams.sync_point(stream)))
    }

    /// Blocks until `point` is complete.
    pub(super) fn wait(&self, point: SyncPoint) -> Result<()> {
        self.observe(point, |event| event.synchronize().map(|()| true)).map(drop)
    }

    pub(super) fn is_complete(&self, point: SyncPoint) -> Result<bool> {
        self.observe(point, Event::is_complete)
    }

    /// Calls `ask`, without the lock, on an event that follows `point`. If that finds the event
    /// complete, this retires all that came before it.
    fn observe(&self, point: SyncPoint, ask: impl FnOnce(&Event) -> Result<bool>) -> Result<bool> {
        let mut state = self.lock()?;
        if state.streams.is_complete(point) {
            return Ok(true);
        }
        let recorded = state.streams.event_after(point);
        drop(state);
        let answer = recorded.and_then(|recorded| Ok(ask(&recorded.event)?.then_some(recorded)));
        let Some(recorded) = answer.map_err(|error| self.lose(error))? else { return Ok(false) };
        let mut state = self.lock()?;
        let State { streams, in_flight, reports, stopwatch, .. } = &mut *state;
        streams.complete(recorded);
        stopwatch.read(streams);
        let _dropped_unlocked = in_flight.retire(streams, reports, &self.failures);
        drop(state);
        Ok(true)
    }

    /// Retires the oldest task in flight, if it has ended.
    pub fn look(&self) {
        let oldest = self.state.lock().in_flight.oldest();
        oldest.into_iter().for_each(|point| _ = self.is_complete(point));
    }

    /// Blocks until all that has been issued is complete.
    pub fn wait_all(&self) -> Result<()> {
        let mut ends: Vec<_> = self.lock()?.streams.ends().collect();
        ends.sort_unstable();
        ends.into_iter().rev().try_for_each(|end| self.wait(end))
    }

    /// The tasks that have been issued, and are not known to be complete. This asks no GPU.
    pub fn tasks_in_flight(&self) -> Vec<TaskLabel> {
        self.state.lock().in_flight.labels()
    }

    /// What a dry run has decided since the last call.
    pub fn take_decisions(&self) -> Vec<Decision> {
        self.state.lock().streams.decisions.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Fails every task in flight, and all later use of the GPUs.
    pub fn lose(&self, cause: Error) -> Error {
        let mut state = self.state.lock();
        let cause = cause.with_note("so this flow can no longer use its GPUs");
        let error = state.lost.get_or_insert(cause).clone();
        let _dropped_unlocked = state.in_flight.abandon(&error, &self.failures);
        drop(state);
        error
    }
}
