//! The thread that explains a wait which has seen no progress for the flow's patience.
//!
//! It samples, so that tasks pay nothing for it. A few times in each period of patience it lists the
//! waits, and only if one has lasted since the last time does it look at the tasks.

mod report;
mod snapshot;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use self::report::Report;
use self::snapshot::Snapshot;
use super::Runtime;
use crate::error::{Result, bail};

/// Samples in one period of patience. Counting them, rather than the time, lets a process be
/// suspended without a report.
const SAMPLES: u32 = 8;

pub(super) struct Watchdog {
    /// Dropping it ends the thread.
    alive: mpsc::Sender<()>,
    thread: thread::JoinHandle<()>,
}

/// What the samples so far have shown of one wait.
#[derive(Default)]
struct History {
    progress: Option<u64>,
    samples_without_progress: u32,
    is_reported: bool,
}

impl Watchdog {
    pub fn start(runtime: &Arc<Runtime>, patience: Duration) -> Result<Self> {
        let runtime = Arc::clone(runtime);
        let (alive, stopped) = mpsc::channel();
        let watch = move || {
            let mut histories = HashMap::new();
            while stopped.recv_timeout(patience / SAMPLES) == Err(RecvTimeoutError::Timeout) {
                histories = sample(&runtime, patience, histories);
            }
        };
        match thread::Builder::new().name("stf-watchdog".to_owned()).spawn(watch) {
            Ok(thread) => Ok(Self { alive, thread }),
            Err(error) => bail!(Resources, "cannot start the watchdog thread: {error}"),
        }
    }

    pub fn stop(self) {
        drop(self.alive);
        // A panic there has been printed.
        _ = self.thread.join();
    }
}

/// Takes and returns the history of each wait, by its serial number.
fn sample(
    runtime: &Runtime,
    patience: Duration,
    mut histories: HashMap<u64, History>,
) -> HashMap<u64, History> {
    let mut waits = runtime.pool.waits.list();
    let serials = waits.iter().map(|wait| wait.serial).chain(runtime.pool.waits.helper_serial());
    let serials = Vec::from_iter(serials);
    if !serials.iter().any(|serial| histories.contains_key(serial)) {
        return serials.into_iter().map(|serial| (serial, History::default())).collect();
    }
    let snapshot = Snapshot::take(runtime);
    waits.extend(runtime.pool.waits.of_helper(|address| snapshot.node_at(address).cloned()));
    let mut updated = HashMap::new();
    waits.retain(|wait| {
        let progress = snapshot.progress_of(wait);
        let history = match histories.remove(&wait.serial) {
            Some(old) if progress.is_some() && progress == old.progress => {
                let samples_without_progress = old.samples_without_progress.saturating_add(1);
                History { samples_without_progress, ..old }
            }
            _ => History { progress, ..History::default() },
        };
        let is_stalled = history.samples_without_progress > 0;
        updated.insert(wait.serial, history);
        is_stalled
    });
    if updated.values().any(|it| it.samples_without_progress >= SAMPLES && !it.is_reported) {
        // One report covers all waits that are stalled, also those that have begun later.
        updated.values_mut().for_each(|it| it.is_reported = it.samples_without_progress > 0);
        // As one string, so that the reports of several processes do not mix.
        let report = Report { runtime, patience, snapshot: &snapshot, waits: &waits }.to_string();
        eprint!("{report}");
    }
    updated
}
