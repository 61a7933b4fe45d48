//! Events. Each record is a task that writes a token of its own, which a waiting queue reads.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::Queue;
use crate::data::{Mode, Token};
use crate::error::{Result, bail};
use crate::flow::Handle;
use crate::sync::Mutex;
use crate::task::{Moment, Op, RankConstraint};

pub(super) struct Record {
    pub token: Token,
    pub task: Handle,
    pub moment: Arc<OnceLock<Moment>>,
}

/// A marker in a [`Queue`], for which other queues or the host can wait.
///
/// An event stands for the point at which it was last [recorded](Queue::record). An event that has
/// never been recorded is complete. Clones are the same event.
#[derive(Clone, Default)]
pub struct Event(Arc<Mutex<Option<Arc<Record>>>>);

impl Event {
    /// Creates an event that has not been recorded.
    pub fn new() -> Self {
        Self::default()
    }

    /// Returns whether the work before the event's latest record has finished, with or without a
    /// failure.
    pub fn is_finished(&self) -> bool {
        self.latest().is_none_or(|record| record.task.is_finished())
    }

    /// Waits for the work before the event's latest record, and returns any failure in that work.
    pub fn wait(&self) -> Result<()> {
        self.latest().map_or(Ok(()), |record| record.wait())
    }

    /// Waits for both events, and returns the time from `earlier` to this event, or zero if
    /// `earlier` came later.
    ///
    /// Both must have been recorded on one GPU, or both on the CPU.
    pub fn elapsed_since(&self, earlier: &Self) -> Result<Duration> {
        let (Some(start), Some(end)) = (earlier.latest(), self.latest()) else {
            bail!(Usage, "an event that has not been recorded has no time");
        };
        start.wait().and_then(|()| end.wait())?;
        let elapsed = match (start.moment.get(), end.moment.get()) {
            (Some(Moment::Host(start)), Some(Moment::Host(end))) => {
                Some(Ok(end.duration_since(*start)))
            }
            (Some(Moment::Device(start)), Some(Moment::Device(end))) => end.since(&**start),
            (Some(_), Some(_)) => None,
            _ => bail!(Usage, "events have no time in a dry run: nothing runs"),
        };
        let Some(elapsed) = elapsed else {
            bail!(Usage, "the events have different clocks: record both on one GPU or on the CPU")
        };
        elapsed
    }

    pub(super) fn set(&self, record: Record) {
        // Dropping the old one takes the flow's lock.
        let _old = self.0.lock().replace(Arc::new(record));
    }

    fn latest(&self) -> Option<Arc<Record>> {
        self.0.lock().clone()
    }
}

impl Record {
    fn wait(&self) -> Result<()> {
        self.task.settle().map_err(|error| error.root_cause().clone())
    }
}

impl AsRef<Self> for Event {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").field("complete", &self.is_finished()).finish()
    }
}

impl Queue<'_> {
    /// Records `event`, which then stands for all the work submitted to the queue so far, except
    /// [deferred](Self::defer) tasks.
    #[track_caller]
    pub fn record(&self, event: &Event) -> Result<()> {
        let (runtime, moment) = (&self.flow.runtime, Arc::new(OnceLock::new()));
        runtime.begin_waiting("record an event")?;
        let mut task = self.task_for("record", Op::Timestamp(Arc::clone(&moment)));
        task.ranks = RankConstraint::All;
        let token = self.flow.token().named("event");
        let task = runtime.submit(task, &self.accesses([(&token, Mode::Overwrite)]))?;
        event.set(Record { token, task, moment });
        Ok(())
    }

    /// Makes the queue's later work wait for `event`, or for a [`Gate`](crate::Gate).
    ///
    /// The queue waits for the event's current record: recording the event again does not change
    /// this wait.
    #[track_caller]
    pub fn wait_for(&self, event: &impl AsRef<Event>) -> Result<()> {
        let Some(record) = event.as_ref().latest() else { return Ok(()) };
        let accesses = self.accesses([(&record.token, Mode::Read)]);
        self.flow.runtime.submit(self.task_for("wait_for", Op::Marker), &accesses).map(drop)
    }
}
