//! What a flow consists of, and its start and end.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::capture::Captures;
use super::cluster::Ranks;
use super::records::{Records, TaskId};
use super::watchdog::Watchdog;
use super::{Placer, Sink};
use crate::backend::Backend;
use crate::backend::cpu::Cpu;
use crate::comm::Endpoint;
use crate::data::Datum;
use crate::error::{Error, Result};
use crate::executor::{Awaited, Pool, Waiting};
use crate::graph::{Graph, Recorder, Tracker};
use crate::plan::{Recycler, Target, Tuning};
use crate::sync::{BriefMutex, Mutex, thread};
use crate::task::Place;

pub(crate) struct Runtime {
    pub pool: Arc<Pool>,
    cpu: Cpu,
    pub gpus: Option<Arc<dyn Backend>>,
    /// All devices of each kind.
    pub places: Vec<Place>,
    pub placer: Option<Placer>,
    /// Host tasks take the private copies in turn.
    pub(super) private_turn: AtomicUsize,
    pub captures: Captures,
    pub target: Target,
    /// The memory that the temporaries of plans pass on.
    pub(super) recycler: Arc<Recycler>,
    /// This flow's place in a cluster; `None` for a single rank.
    pub ranks: Option<Ranks>,
    pub(super) sink: Sink,
    /// Held from the first coherence copy or message of a task until the task is in the tracker.
    pub coherence: Mutex<()>,
    watchdog: Mutex<Option<Watchdog>>,
    /// Never held while user code runs or a thread waits: dropping a handle takes it.
    pub(super) state: CachePadded<BriefMutex<State>>,
}

pub(super) struct State {
    pub tracker: Tracker<TaskId>,
    pub records: Records,
    pub recorder: Option<Recorder>,
    /// Whether there has ever been a region or a private copy.
    pub has_regions: bool,
}

/// What a new `Runtime` is made of.
pub(crate) struct Parts {
    pub pool: Arc<Pool>,
    pub cpu: Cpu,
    pub gpus: Option<Arc<dyn Backend>>,
    pub places: Vec<Place>,
    pub placer: Option<Placer>,
    pub ranks: Option<Ranks>,
    pub sink: Sink,
    pub records_graph: bool,
    /// `None` if plans are not optimised.
    pub tuning: Option<Tuning>,
}

impl Runtime {
    pub fn new(
        Parts { pool, cpu, gpus, places, placer, ranks, sink, records_graph, tuning }: Parts,
    ) -> Arc<Self> {
        static FLOWS: AtomicUsize = AtomicUsize::new(1);
        let state = State {
            tracker: Tracker::new(FLOWS.fetch_add(1, Ordering::Relaxed)),
            records: Records::default(),
            recorder: records_graph.then(Recorder::default),
            has_regions: false,
        };
        Arc::new(Self {
            pool,
            cpu,
            target: Target { gpus: gpus.clone(), tuning },
            recycler: Arc::default(),
            gpus,
            places,
            placer,
            private_turn: AtomicUsize::new(0),
            captures: Captures::default(),
            ranks,
            sink,
            coherence: Mutex::default(),
            watchdog: Mutex::default(),
            state: CachePadded::new(BriefMutex::new(state)),
        })
    }

    /// The back end for tasks on `place`, which is one of this flow's; or for those on the host.
    pub fn backend_of(&self, place: Option<Place>) -> &dyn Backend {
        self.gpus.as_deref().filter(|_| place.is_some_and(|it| it.is_gpu())).unwrap_or(&self.cpu)
    }

    /// From now until `shut_down`, a wait that sees no progress for `patience` is explained.
    pub fn start_watchdog(self: &Arc<Self>, patience: Duration) -> Result<()> {
        // The model tests have no clock, and shuttle knows of no thread that it has not started.
        if !cfg!(test) {
            *self.watchdog.lock() = Some(Watchdog::start(self, patience)?);
        }
        Ok(())
    }

    /// Lists this thread as waiting for a GPU, if the flow has any.
    pub fn begin_wait_for_gpus(&self) -> Option<Waiting<&Pool>> {
        self.gpus.as_ref().map(|_| self.pool.begin_wait(Awaited::Gpu))
    }

    pub fn graph(&self) -> Option<Graph> {
        let mut graph = self.with_recorder(|recorder| recorder.graph.clone())?;
        self.pool.journal.iter().for_each(|journal| graph.set_times(journal.times()));
        Some(graph)
    }

    pub fn with_tracker<R>(&self, edit: impl FnOnce(&mut Tracker<TaskId>) -> R) -> R {
        edit(&mut self.state.lock().tracker)
    }

    pub fn with_recorder<R>(&self, edit: impl FnOnce(&mut Recorder) -> R) -> Option<R> {
        self.state.lock().recorder.as_mut().map(edit)
    }

    /// Whether the tasks that use the datum have all run, or been issued to GPUs.
    pub fn has_no_users(&self, datum: &Datum) -> bool {
        let State { tracker, records, .. } = &*self.state.lock();
        tracker.last_users(datum.id).iter().all(|&task| records.unfinished(task).is_none())
    }

    /// Waits for every task submitted so far, and tells whether there was none.
    pub fn drain(&self) -> bool {
        let nodes = self.state.lock().records.occupied();
        self.pool.wait_all(&nodes);
        nodes.is_empty()
    }

    /// Returns the failures that nobody saw.
    pub fn shut_down(&self) -> Option<Error> {
        self.pool.holds.release_all();
        self.ranks.iter().for_each(Ranks::shut_down);
        // Finishing tasks can drop handles, which adds tasks that free the data.
        while !self.drain() {
            thread::yield_now();
        }
        self.pool.stop();
        let failure = self.unseen_failure();
        let watchdog = self.watchdog.lock().take();
        watchdog.into_iter().for_each(Watchdog::stop);
        failure
    }

    /// Waits for what has been issued to GPUs, and takes the failures that no wait has returned.
    pub fn unseen_failure(&self) -> Option<Error> {
        if let Some(gpus) = &self.gpus {
            let _waiting = self.begin_wait_for_gpus();
            // If this fails, so have the tasks that were in flight.
            _ = gpus.wait_all();
            gpus.hand_over(&self.pool.failures);
        }
        let seen_elsewhere = self.endpoint().map(Endpoint::take_seen_tasks).unwrap_or_default();
        self.pool.failures.take_unseen(&seen_elsewhere)
    }
}
