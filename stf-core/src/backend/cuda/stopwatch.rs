//! Timing what runs on streams, by a pair of events. If one of those fails, the span is left out.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::driver::{Event, Stream};
use super::engine::track;
use super::lanes::{Lanes, Mark};
use crate::error::Result;
use crate::timeline::{Activity, Journal, Meter};

struct Timing {
    events: [Event; 2],
    end: Mark,
    activity: Activity,
    meter: Option<Meter>,
}

/// It does nothing without a journal, unless it `measures` for placement.
#[derive(Default)]
pub(super) struct Stopwatch {
    journal: Option<Arc<Journal>>,
    /// For each device, an event and the journal's time then.
    origins: Vec<(Event, Duration)>,
    /// For each lane, oldest first.
    pending: Vec<VecDeque<Timing>>,
}

/// The moment at which a stream has passed some point.
pub(crate) struct Timestamp(Event, usize);

impl Timestamp {
    pub(super) fn at_end_of(stream: &Stream) -> Result<Self> {
        Ok(Self(now(stream)?, stream.gpu.identity()))
    }

    pub fn has_clock_of(&self, other: &Self) -> bool {
        self.1 == other.1
    }

    /// Both have passed, and have one clock.
    pub fn since(&self, earlier: &Self) -> Result<Duration> {
        self.0.since(&earlier.0)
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
        let pending = streams.iter().filter(|_| is_on).map(|_| VecDeque::new()).collect();
        let Some(journal) = journal else { return Ok(Self { pending, ..Self::default() }) };
        let origin = |stream| {
            let event = now(stream)?;
            event.synchronize().map(|()| (event, journal.now()))
        };
        let origins = streams.iter().step_by(each).map(origin).collect::<Result<_>>()?;
        Ok(Self { journal: Some(Arc::clone(journal)), origins, pending })
    }

    #[inline]
    pub fn start(&self, stream: &Stream) -> Option<Event> {
        self.pending.first().and_then(|_| now(stream).ok())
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
            self.pending[lane].push_back(Timing { events, end, activity, meter });
        }
    }

    /// Enters what is known to be complete.
    pub fn read(&mut self, lanes: &Lanes) {
        for pending in &mut self.pending {
            while let Some(timing) = pending.pop_front_if(|it| lanes.is_complete(it.end)) {
                let ((device, track), [started, stopped]) = (track(timing.end.lane), timing.events);
                let Ok(length) = stopped.since(&started) else { continue };
                timing.meter.inspect(|meter| meter.note(length));
                if let (Some(journal), Some((origin, time))) =
                    (&self.journal, self.origins.get(device))
                    && let Ok(start) = started.since(origin)
                {
                    journal.add(track, timing.activity, *time + start, length);
                }
            }
        }
    }
}
