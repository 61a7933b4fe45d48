//! Events. Each record is a task that writes a token of its own, which a waiting queue reads.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::Queue;
use crate::backend::cuda::{Cuda, Library, Timestamp};
use crate::data::{Mode, Token};
use crate::error::{Result, bail};
use crate::flow::Handle;
use crate::replay::Body;
use crate::sync::Mutex;

pub(super) enum Moment {
    Host(Instant),
    Gpu(Timestamp),
}

pub(super) struct Record {
    pub token: Token,
    pub task: Handle,
    pub moment: Arc<OnceLock<Moment>>,
}

/// The point in some queue at which it was last [recorded](Queue::record). One that has never been
/// recorded is complete. Clones are the same event.
#[derive(Clone, Default)]
pub struct Event(Arc<Mutex<Option<Arc<Record>>>>);

impl Event {
    /// One that has not been recorded.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether the queue has passed its latest record, well or not.
    pub fn is_finished(&self) -> bool {
        self.latest().is_none_or(|record| record.task.is_finished())
    }

    /// Waits for the record that it has now, and returns any failure that came before that.
    pub fn wait(&self) -> Result<()> {
        self.latest().map_or(Ok(()), |record| record.wait())
    }

    /// Waits for both, and returns the time from `earlier` to this one, or zero if that was later.
    /// They were recorded on one GPU, or both on the CPU.
    pub fn elapsed_since(&self, earlier: &Self) -> Result<Duration> {
        let (Some(start), Some(end)) = (earlier.latest(), self.latest()) else {
            bail!(Usage, "an event that has not been recorded has no time");
        };
        start.wait().and_then(|()| end.wait())?;
        match (start.moment.get(), end.moment.get()) {
            (Some(Moment::Host(start)), Some(Moment::Host(end))) => Ok(end.duration_since(*start)),
            (Some(Moment::Gpu(start)), Some(Moment::Gpu(end))) if end.has_clock_of(start) => {
                end.since(start)
            }
            (Some(_), Some(_)) => {
                bail!(
                    Usage,
                    "the events have different clocks: record both on one GPU or on the CPU"
                )
            }
            _ => bail!(Usage, "events have no time in a dry run: nothing runs"),
        }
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
    /// Makes `event` stand for all that the queue has been given so far, except deferred tasks.
    #[track_caller]
    pub fn record(&self, event: &Event) -> Result<()> {
        let (runtime, moment) = (&self.flow.runtime, Arc::new(OnceLock::new()));
        runtime.begin_waiting("record an event")?;
        let (mut step, time) = (self.marker("record"), Arc::clone(&moment));
        step.body = match self.gpu() {
            None => Body::Cpu(Arc::new(move |_, _| {
                time.get_or_init(|| Moment::Host(Instant::now()));
                Ok(())
            })),
            Some(device) => {
                let body = Arc::new(move |cuda: &Cuda<'_>, _: &[_], _: &[_]| {
                    cuda.timestamp().map(|now| _ = time.set(Moment::Gpu(now)))
                });
                Body::Library(Arc::new(Library { device, body, meter: None }))
            }
        };
        let token = self.flow.token().named("event");
        let task =
            runtime.submit_unrecorded(&step, &self.accesses([(&token, Mode::Overwrite)]).0)?;
        event.set(Record { token, task, moment });
        Ok(())
    }

    /// Makes later work wait for the record that `event` has now, or for a [`Gate`](crate::Gate).
    /// Recording the event again changes nothing here.
    #[track_caller]
    pub fn wait_for(&self, event: &impl AsRef<Event>) -> Result<()> {
        let Some(record) = event.as_ref().latest() else { return Ok(()) };
        let accesses = self.accesses([(&record.token, Mode::Read)]);
        self.add_step(&self.marker("wait_for"), &accesses).map(drop)
    }
}
