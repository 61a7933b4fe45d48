//! The order among streams.
//!
//! Every operation gets a tick, from one counter. Each stream has a vector clock: for every stream,
//! the last tick that it is known to follow. A wait that the clock already implies is left out. Events
//! are recorded only when something asks for one, so a chain of tasks on one stream has none.

use std::collections::VecDeque;
use std::ops::Index;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Decision, StreamId, stream_name};
use crate::backend::cuda::driver::{Event, Stream};
use crate::error::Result;

/// The moment when an operation on a stream has completed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SyncPoint {
    pub tick: u64,
    pub stream: StreamId,
}

pub(crate) type SyncPoints = SmallVec<[SyncPoint; 8]>;

pub(crate) struct RecordedEvent {
    pub event: Event,
    /// What has completed once the event has.
    clock: Box<[u64]>,
}

struct ClockedStream {
    stream: Stream,
    /// The stream's own entry is the tick of its last operation.
    clock: Box<[u64]>,
    /// The events that are not known to be complete, oldest first.
    recorded: VecDeque<Arc<RecordedEvent>>,
    spare_events: Vec<Event>,
}

pub(crate) struct Streams {
    all: Vec<ClockedStream>,
    /// The host's clock: what it knows to be complete.
    completed: Box<[u64]>,
    ticks: u64,
    /// The log of a dry run, which is all that comes of work on GPUs that execute nothing.
    pub(super) decisions: Option<Vec<Decision>>,
}

fn advance(clock: &mut [u64], to: &[u64]) {
    clock.iter_mut().zip(to).for_each(|(own, other)| *own = (*own).max(*other));
}

impl Index<StreamId> for Streams {
    type Output = Stream;

    fn index(&self, stream: StreamId) -> &Stream {
        &self.all[stream].stream
    }
}

impl Streams {
    pub(super) fn new(streams: Vec<Stream>) -> Self {
        let zero: Box<[u64]> = vec![0; streams.len()].into();
        let decisions = (!streams[0].gpu.executes()).then(Vec::new);
        let clocked = |stream| ClockedStream {
            stream,
            clock: zero.clone(),
            recorded: VecDeque::new(),
            spare_events: Vec::new(),
        };
        let all = streams.into_iter().map(clocked).collect();
        Self { all, completed: zero, ticks: 0, decisions }
    }

    /// Adds to the log of a dry run, and otherwise does nothing.
    pub fn note(&mut self, decision: impl FnOnce() -> Decision) {
        if let Some(decisions) = &mut self.decisions {
            decisions.push(decision());
        }
    }

    /// The last operation of each stream.
    pub(super) fn ends(&self) -> impl Iterator<Item = SyncPoint> {
        self.all.iter().enumerate().map(|(stream, it)| SyncPoint { tick: it.clock[stream], stream })
    }

    /// A new point, which follows all that has been enqueued on `stream`.
    pub fn sync_point(&mut self, stream: StreamId) -> SyncPoint {
        self.ticks += 1;
        self.all[stream].clock[stream] = self.ticks;
        SyncPoint { tick: self.ticks, stream }
    }

    /// Whether the host knows `point` to be complete. This asks no GPU.
    pub fn is_complete(&self, point: SyncPoint) -> bool {
        self.completed[point.stream] >= point.tick
    }

    /// Whether what comes next on `stream` follows `point` already.
    pub fn is_past(&self, stream: StreamId, point: SyncPoint) -> bool {
        self.all[stream].clock[point.stream] >= point.tick || self.is_complete(point)
    }

    /// Makes what comes next on `stream` follow `points`.
    pub fn follow(&mut self, stream: StreamId, points: &mut [SyncPoint]) -> Result<()> {
        // The latest goes first, since it may imply the others.
        points.sort_unstable();
        for &point in points.iter().rev() {
            if !self.is_past(stream, point) {
                let recorded = self.event_after(point)?;
                self[stream].wait(&recorded.event)?;
                advance(&mut self.all[stream].clock, &recorded.clock);
                let on = point.stream;
                self.note(|| Decision::Wait { stream: stream_name(stream), on: stream_name(on) });
            }
        }
        Ok(())
    }

    /// Like `follow`, for a wait that only delays a launch. No later decision relies on it, so the
    /// clocks and a dry run's log leave it out.
    pub fn delay(&mut self, stream: StreamId, until: SyncPoint) -> Result<()> {
        if self.is_past(stream, until) || self.decisions.is_some() {
            return Ok(());
        }
        let recorded = self.event_after(until)?;
        self[stream].wait(&recorded.event)
    }

    /// The first event that follows `point`, which is not known to be complete. If there is no such
    /// event, one is recorded now.
    pub fn event_after(&mut self, point: SyncPoint) -> Result<Arc<RecordedEvent>> {
        let ClockedStream { stream, clock, recorded, spare_events } = &mut self.all[point.stream];
        let at = recorded.partition_point(|it| it.clock[point.stream] < point.tick);
        if at == recorded.len() {
            let event = spare_events.pop().map_or_else(|| Event::new(stream.gpu), Ok)?;
            stream.record(&event)?;
            recorded.push_back(Arc::new(RecordedEvent { event, clock: clock.clone() }));
        }
        Ok(Arc::clone(&recorded[at]))
    }

    /// Advances the host's clock to an event that has completed, and recycles the events before it.
    pub(super) fn complete(&mut self, event: Arc<RecordedEvent>) {
        advance(&mut self.completed, &event.clock);
        drop(event);
        for (at, ClockedStream { recorded, spare_events, .. }) in self.all.iter_mut().enumerate() {
            while let Some(past) = recorded.pop_front_if(|it| it.clock[at] <= self.completed[at]) {
                spare_events.extend(Arc::into_inner(past).map(|past| past.event));
            }
        }
    }
}
