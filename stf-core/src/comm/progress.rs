//! The thread that serves an endpoint, and how often anybody polls.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::Endpoint;
use crate::error::{Result, bail};

/// After this long without an event, a poller sleeps between looks.
const EAGER: Duration = Duration::from_micros(150);

const NAPS: [Duration; 2] = [Duration::from_micros(20), Duration::from_millis(1)];

/// While a waiter serves, a second poller would only take its core and its lock.
const STAND_BACK: Duration = Duration::from_millis(2);

/// Sleeps for an eighth of the time since the last event, which bounds what that adds to a wait.
pub(crate) struct Backoff(Instant);

impl Backoff {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn pause(&mut self, was_active: bool) {
        if was_active {
            self.0 = Instant::now();
        }
        match self.0.elapsed() {
            idle if idle < EAGER => thread::yield_now(),
            idle => thread::park_timeout((idle / 8).clamp(NAPS[0], NAPS[1])),
        }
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
        let serve = move || {
            let mut backoff = Backoff::start();
            while !stopped.load(Relaxed) {
                if own.is_helped.swap(false, Relaxed) {
                    thread::park_timeout(STAND_BACK);
                } else {
                    backoff.pause(own.serve() | own.has_sent.swap(false, Relaxed));
                }
            }
        };
        match thread::Builder::new().name("stf-progress".to_owned()).spawn(serve) {
            Ok(thread) => {
                endpoint.bell.get_or_init(|| thread.thread().clone());
                endpoint.with_core(|core| core.post.transport.wake_on_arrival(thread.thread()));
                Ok(Self { stops, thread: Some(thread) })
            }
            Err(error) => bail!(Resources, "cannot start the progress thread: {error}"),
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
