//! Learning how long things take, for placement.

use std::sync::Arc;
use std::time::Duration;

use crate::sync::Mutex;

/// The seconds that a unit of some kind of work has lately taken.
#[derive(Default)]
pub(crate) struct Gauge(Mutex<(f64, u32)>);

impl Gauge {
    pub fn seconds_per_unit(&self) -> Option<f64> {
        let (mean, samples) = *self.0.lock();
        (samples > 0).then_some(mean)
    }
}

/// Work that is to be timed.
#[derive(Clone)]
pub(crate) struct Meter {
    pub gauge: Arc<Gauge>,
    /// Above 0.
    pub units: f64,
}

impl Meter {
    pub fn note(&self, time: Duration) {
        let (mean, samples) = &mut *self.gauge.0.lock();
        // The second sample replaces the first, which pays for loading and for cold caches.
        *mean += (time.as_secs_f64() / self.units - *mean) / f64::from((*samples).max(1));
        *samples = (*samples + 1).min(8);
    }
}
