//! Streams, and the order among them.
//!
//! Every operation gets a tick, from one counter. Each lane has a vector clock: for every lane, the
//! last tick that it is known to follow. A wait that the clock already implies is left out. Events
//! are recorded only when something asks for one, so a chain of tasks on one lane has none.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::backend::cuda::driver::{Decision, Event, Stream};
use crate::backend::cuda::memory::lane_name;
use crate::error::Result;

/// The moment when an operation has completed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SyncPoint {
    pub tick: u64,
    pub lane: usize,
}

pub(crate) struct RecordedEvent {
    pub event: Event,
    /// What has completed once the event has.
    clock: Box<[u64]>,
}

struct Lane {
    stream: Stream,
    /// Its own entry is the tick of its last operation.
    clock: Box<[u64]>,
    /// Those not known to be complete, oldest first.
    recorded: VecDeque<Arc<RecordedEvent>>,
    spare_events: Vec<Event>,
}

pub(crate) struct Lanes {
    lanes: Vec<Lane>,
    /// The host's clock.
    completed: Box<[u64]>,
    ticks: u64,
    /// Only for a dry run.
    pub decisions: Option<Vec<Decision>>,
}

fn advance(clock: &mut [u64], to: &[u64]) {
    clock.iter_mut().zip(to).for_each(|(own, other)| *own = (*own).max(*other));
}

impl Lanes {
    pub fn new(streams: Vec<Stream>) -> Self {
        let zero: Box<[u64]> = vec![0; streams.len()].into();
        let decisions = (!streams[0].gpu.executes()).then(Vec::new);
        let lane = |stream| Lane {
            stream,
            clock: zero.clone(),
            recorded: VecDeque::new(),
            spare_events: Vec::new(),
        };
        Self {
            lanes: streams.into_iter().map(lane).collect(),
            completed: zero.clone(),
            ticks: 0,
            decisions,
        }
    }

    pub fn note(&mut self, decision: impl FnOnce() -> Decision) {
        if let Some(decisions) = &mut self.decisions {
            decisions.push(decision());
        }
    }

    pub fn stream(&self, lane: usize) -> &Stream {
        &self.lanes[lane].stream
    }

    /// The last operation of each lane.
    pub fn ends(&self) -> impl Iterator<Item = SyncPoint> {
        self.lanes.iter().enumerate().map(|(lane, it)| SyncPoint { tick: it.clock[lane], lane })
    }

    /// Stands for all that has been enqueued on `lane`.
    pub fn mark(&mut self, lane: usize) -> SyncPoint {
        self.ticks += 1;
        self.lanes[lane].clock[lane] = self.ticks;
        SyncPoint { tick: self.ticks, lane }
    }

    pub fn is_complete(&self, mark: SyncPoint) -> bool {
        self.completed[mark.lane] >= mark.tick
    }

    /// Whether what comes next on `lane` follows `mark` already.
    fn is_past(&self, lane: usize, mark: SyncPoint) -> bool {
        self.lanes[lane].clock[mark.lane] >= mark.tick || self.is_complete(mark)
    }

    /// Makes what comes next on `lane` follow `marks`.
    pub fn follow(&mut self, lane: usize, marks: &mut [SyncPoint]) -> Result<()> {
        // The latest goes first, since it may imply the others.
        marks.sort_unstable();
        for &mark in marks.iter().rev() {
            if !self.is_past(lane, mark) {
                let recorded = self.event_after(mark)?;
                self.lanes[lane].stream.wait(&recorded.event)?;
                advance(&mut self.lanes[lane].clock, &recorded.clock);
                self.note(|| Decision::Wait { lane: lane_name(lane), on: lane_name(mark.lane) });
            }
        }
        Ok(())
    }

    /// Like `follow`, for a wait that only delays a launch. No later decision relies on it, so the
    /// clocks and a dry run's text leave it out.
    pub fn hold(&mut self, lane: usize, mark: SyncPoint) -> Result<()> {
        if self.is_past(lane, mark) || self.decisions.is_some() {
            return Ok(());
        }
        let recorded = self.event_after(mark)?;
        self.lanes[lane].stream.wait(&recorded.event)
    }

    /// The first event that follows `mark`, which is not known to be complete.
    pub fn event_after(&mut self, mark: SyncPoint) -> Result<Arc<RecordedEvent>> {
        let lane = &mut self.lanes[mark.lane];
        let at = lane.recorded.partition_point(|recorded| recorded.clock[mark.lane] < mark.tick);
        if at == lane.recorded.len() {
            let event = lane.spare_events.pop().map_or_else(|| Event::new(lane.stream.gpu), Ok)?;
            lane.stream.record(&event)?;
            lane.recorded.push_back(Arc::new(RecordedEvent { event, clock: lane.clock.clone() }));
        }
        Ok(Arc::clone(&lane.recorded[at]))
    }

    /// Takes in that the event has completed.
    pub fn complete(&mut self, recorded: Arc<RecordedEvent>) {
        advance(&mut self.completed, &recorded.clock);
        drop(recorded);
        for (at, lane) in self.lanes.iter_mut().enumerate() {
            while let Some(past) =
                lane.recorded.pop_front_if(|it| it.clock[at] <= self.completed[at])
            {
                lane.spare_events.extend(Arc::into_inner(past).map(|past| past.event));
            }
        }
    }
}
