//! The thread that serves an endpoint, and how often anybody polls.
//!
//! Where the transport announces arrivals, an idle progress thread sleeps with no time limit. No
//! wake-up is lost, because whatever gives it work unparks it afterwards: an arrival, a new entry in
//! the audit, or the start of an epoch's body. If that comes just before it parks, `park` returns at once.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::endpoint::{Endpoint, Need};
use crate::error::{Result, bail};

/// After this long without an event, a poller sleeps between looks.
const EAGER: Duration = Duration::from_micros(150);

const SHORTEST_NAP: Duration = Duration::from_micros(20);
const USUAL_NAP: Duration = Duration::from_millis(1);
const LONGEST_NAP: Duration = Duration::from_millis(10);

/// While a waiter serves, a second poller would only take its core and its lock.
const STAND_BACK: Duration = Duration::from_millis(2);

/// Paces a poller by the time since the last event.
pub(super) struct Backoff(Instant);

impl Backoff {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    /// Yields if an event is still likely to come soon. Otherwise returns how long to sleep before
    /// the next look. That is a part of the idle time, which bounds what it adds to a wait: an
    /// eighth, and a 256th for naps that are longer than usual.
    pub fn yield_or_nap(&mut self, was_active: bool) -> Option<Duration> {
        if was_active {
            self.0 = Instant::now();
        }
        let idle = self.0.elapsed();
        if idle < EAGER {
            thread::yield_now();
            return None;
        }
        Some((idle / 8).min(USUAL_NAP).max(idle / 256).clamp(SHORTEST_NAP, LONGEST_NAP))
    }
}

/// Dropping it ends the thread.
pub(crate) struct Progress {
    stops: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Progress {
    pub fn start(endpoint: &Arc<Endpoint>) -> Result<Self> {
        let stops = Arc::new(AtomicBool::new(false));
        let (own, stopped) = (Arc::clone(endpoint), Arc::clone(&stops));
        let serve = move || serve(&own, &stopped);
        match thread::Builder::new().name("stf-progress".to_owned()).spawn(serve) {
            Ok(thread) => {
                endpoint.set_progress_thread(thread.thread());
                Ok(Self { stops, thread: Some(thread) })
            }
            Err(error) => bail!(Resources, "cannot start the progress thread: {error}"),
        }
    }
}

fn serve(endpoint: &Endpoint, stops: &AtomicBool) {
    let mut backoff = Backoff::start();
    while !stops.load(Relaxed) {
        if endpoint.is_helped.swap(false, Relaxed) {
            thread::park_timeout(STAND_BACK);
            continue;
        }
        let was_active = endpoint.serve() | endpoint.has_sent.swap(false, Relaxed);
        let Some(nap) = backoff.yield_or_nap(was_active) else { continue };
        match endpoint.serve_before_rest() {
            Need::Serving => backoff = Backoff::start(),
            Need::Polling => thread::park_timeout(nap),
            Need::Nothing => {
                thread::park();
                // Whoever has helped meanwhile may have left long ago.
                endpoint.is_helped.store(false, Relaxed);
            }
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.stops.store(true, Relaxed);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            // A panic there has been printed.
            _ = thread.join();
        }
    }
}
