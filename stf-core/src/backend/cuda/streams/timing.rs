//! Timing what runs on streams, by a pair of events. If one of those fails, the span is left out.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::{NAMES, StreamId, Streams, SyncPoint, device_of};
use crate::backend::cuda::driver::{Event, Stream};
use crate::error::Result;
use crate::task;
use crate::timeline::{Activity, Journal, Meter, Track};

/// The driver's times get coarser with their length, so a device's origin moves up this often.
const ORIGIN_LIFETIME_SECONDS: f64 = 1.0;

/// An event of a device, and the journal's time then.
struct Origin {
    event: Event,
    seconds: f64,
}

impl Origin {
    /// The journal's time at a complete `event`, which may become the origin.
    fn time_of(&mut self, event: Event) -> Result<Duration> {
        let distance = event.seconds_since(&self.event)?;
        let seconds = self.seconds + distance;
        if distance > ORIGIN_LIFETIME_SECONDS {
            *self = Self { event, seconds };
        }
        Ok(duration(seconds))
    }
}

fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}

struct Timing {
    started: Event,
    stopped: Event,
    end: SyncPoint,
    activity: Activity,
    meter: Option<Meter>,
}

/// Times spans for the journal and for placement.
#[derive(Default)]
pub(crate) struct Stopwatch {
    journal: Option<Arc<Journal>>,
    /// One for each device, if there is a journal.
    origins: Vec<Origin>,
    /// By stream, or empty if nothing is timed.
    streams: Vec<StreamTimings>,
}

#[derive(Default)]
struct StreamTimings {
    /// Oldest first.
    pending: VecDeque<Timing>,
    /// The end of the last span. Viewers drop a span that rounding has put before it.
    end: Duration,
}

/// The moment at which a stream has passed some point.
pub(crate) struct Timestamp(Event);

impl Timestamp {
    pub(crate) fn at_end_of(stream: &Stream) -> Result<Self> {
        stream.timed_end().map(Self)
    }
}

impl task::Timestamp for Timestamp {
    fn since(&self, earlier: &dyn task::Timestamp) -> Option<Result<Duration>> {
        let Self(earlier) = (earlier as &dyn Any).downcast_ref()?;
        let is_same_clock = self.0.gpu.identity() == earlier.gpu.identity();
        is_same_clock.then(|| self.0.seconds_since(earlier).map(duration))
    }
}

impl Stopwatch {
    pub fn new(journal: Option<&Arc<Journal>>, measures: bool, streams: &[Stream]) -> Result<Self> {
        let is_on = measures || journal.is_some();
        let timings = streams.iter().filter(|_| is_on).map(|_| StreamTimings::default()).collect();
        let Some(journal) = journal else {
            return Ok(Self { streams: timings, ..Self::default() });
        };
        let origin = |stream: &Stream| {
            let event = stream.timed_end()?;
            event.synchronize().map(|()| Origin { event, seconds: journal.now().as_secs_f64() })
        };
        let origins = streams.iter().step_by(NAMES.len()).map(origin).collect::<Result<_>>()?;
        Ok(Self { journal: Some(Arc::clone(journal)), origins, streams: timings })
    }

    #[inline]
    pub fn start(&self, stream: &Stream) -> Option<Event> {
        self.streams.first().and_then(|_| stream.timed_end().ok())
    }

    #[inline]
    pub fn stop(
        &mut self,
        started: Option<Event>,
        streams: &mut Streams,
        stream: StreamId,
        activity: &dyn Fn() -> (Activity, Option<Meter>),
    ) {
        if let Some(started) = started
            && let Ok(stopped) = streams[stream].timed_end()
        {
            let end = streams.sync_point(stream);
            let (activity, meter) = activity();
            let timing = Timing { started, stopped, end, activity, meter };
            self.streams[stream].pending.push_back(timing);
        }
    }

    /// Passes the spans that are known to be complete to their meters and to the journal.
    pub(super) fn read(&mut self, streams: &Streams) {
        for (stream, StreamTimings { pending, end }) in self.streams.iter_mut().enumerate() {
            let (device, index) = (device_of(stream), stream % NAMES.len());
            while let Some(timing) = pending.pop_front_if(|it| streams.is_complete(it.end)) {
                let Timing { started, stopped, activity, meter, .. } = timing;
                let Ok(length) = stopped.seconds_since(&started).map(duration) else { continue };
                meter.inspect(|meter| meter.note(length));
                if let (Some(journal), Some(origin)) = (&self.journal, self.origins.get_mut(device))
                    && let Ok(start) = origin.time_of(started)
                {
                    let start = start.max(*end);
                    *end = start + length;
                    journal.add(
                        Track::Stream(device, index, NAMES[index]),
                        activity,
                        start,
                        length,
                    );
                }
            }
        }
    }
}
