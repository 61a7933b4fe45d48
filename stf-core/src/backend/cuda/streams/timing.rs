//! Timing what runs on streams, by a pair of events. If one of those fails, the span is left out.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::clocks::{Lanes, SyncPoint};
use crate::backend::cuda::driver::{Event, Stream};
use crate::backend::cuda::memory::track;
use crate::error::Result;
use crate::timeline::{Activity, Journal, Meter};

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
    events: [Event; 2],
    end: SyncPoint,
    activity: Activity,
    meter: Option<Meter>,
}

/// It does nothing without a journal, unless it `measures` for placement.
#[derive(Default)]
pub(crate) struct Stopwatch {
    journal: Option<Arc<Journal>>,
    /// One for each device, if there is a journal.
    origins: Vec<Origin>,
    lanes: Vec<LaneTimings>,
}

#[derive(Default)]
struct LaneTimings {
    /// Oldest first.
    pending: VecDeque<Timing>,
    /// Of the last span. Rounding must not put the next one before it, or viewers drop that one.
    end: Duration,
}

/// The moment at which a stream has passed some point.
pub(crate) struct Timestamp(Event, usize);

impl Timestamp {
    pub(crate) fn at_end_of(stream: &Stream) -> Result<Self> {
        Ok(Self(now(stream)?, stream.gpu.identity()))
    }

    pub fn has_clock_of(&self, other: &Self) -> bool {
        self.1 == other.1
    }

    /// Both have passed, and have one clock.
    pub fn since(&self, earlier: &Self) -> Result<Duration> {
        self.0.seconds_since(&earlier.0).map(duration)
    }
}

fn now(stream: &Stream) -> Result<Event> {
    let event = Event::timed(stream.gpu)?;
    stream.record(&event).map(|()| event)
}

impl Stopwatch {
    pub fn new(
        journal: Option<&Arc<Journal>>,
        measures: bool,
        streams: &[Stream],
        each: usize,
    ) -> Result<Self> {
        let is_on = measures || journal.is_some();
        let lanes = streams.iter().filter(|_| is_on).map(|_| LaneTimings::default()).collect();
        let Some(journal) = journal else { return Ok(Self { lanes, ..Self::default() }) };
        let origin = |stream| {
            let event = now(stream)?;
            event.synchronize().map(|()| Origin { event, seconds: journal.now().as_secs_f64() })
        };
        let origins = streams.iter().step_by(each).map(origin).collect::<Result<_>>()?;
        Ok(Self { journal: Some(Arc::clone(journal)), origins, lanes })
    }

    #[inline]
    pub fn start(&self, stream: &Stream) -> Option<Event> {
        self.lanes.first().and_then(|_| now(stream).ok())
    }

    #[inline]
    pub fn stop(
        &mut self,
        started: Option<Event>,
        lanes: &mut Lanes,
        lane: usize,
        activity: &dyn Fn() -> (Activity, Option<Meter>),
    ) {
        if let Some(started) = started
            && let Ok(stopped) = now(lanes.stream(lane))
        {
            let (events, end) = ([started, stopped], lanes.mark(lane));
            let (activity, meter) = activity();
            self.lanes[lane].pending.push_back(Timing { events, end, activity, meter });
        }
    }

    /// Enters what is known to be complete.
    pub fn read(&mut self, lanes: &Lanes) {
        for LaneTimings { pending, end } in &mut self.lanes {
            while let Some(timing) = pending.pop_front_if(|it| lanes.is_complete(it.end)) {
                let ((device, track), [started, stopped]) = (track(timing.end.lane), timing.events);
                let Ok(length) = stopped.seconds_since(&started).map(duration) else { continue };
                timing.meter.inspect(|meter| meter.note(length));
                if let (Some(journal), Some(origin)) = (&self.journal, self.origins.get_mut(device))
                    && let Ok(start) = origin.time_of(started)
                {
                    let start = start.max(*end);
                    *end = start + length;
                    journal.add(track, timing.activity, start, length);
                }
            }
        }
    }
}
