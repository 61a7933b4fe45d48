//! What the pool's threads are running, for the watchdog to sample.

use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::{Pool, Runnable};
use crate::error::TaskLabel;
use crate::unwind;

/// Only the thread that has the index writes this, with plain stores to a cache line of its own.
#[derive(Default)]
pub(super) struct WorkerStatus {
    /// The address of the task that it runs, or 0. It may be stale, so it is only ever compared.
    task: AtomicUsize,
    started: AtomicU64,
}

impl WorkerStatus {
    #[inline]
    pub fn start(&self, task: Runnable) {
        self.task.store(task.address(), Relaxed);
        self.started.store(self.started.load(Relaxed) + 1, Relaxed);
    }

    #[inline]
    pub fn clear(&self) {
        self.task.store(0, Relaxed);
    }
}

#[derive(Default)]
pub(crate) struct Running {
    /// The addresses of the nodes, and of the stages of plans.
    pub tasks: HashSet<usize>,
    /// How many of those have ever been started.
    pub started: u64,
    pub blocking_threads: usize,
}

impl Pool {
    pub fn running(&self) -> Running {
        let mut running = self.blocking.running();
        for index in &self.statuses {
            running.tasks.insert(index.task.load(Relaxed));
            running.started += index.started.load(Relaxed);
        }
        running
    }

    /// The stages of plans among those that are `running`.
    pub fn running_stages(&self, running: &Running) -> Vec<TaskLabel> {
        let graphs = self.graphs.lock().clone();
        let mut labels = Vec::new();
        for graph in graphs.iter().filter_map(|graph| graph.upgrade()) {
            labels.extend(running.tasks.iter().filter_map(|&task| graph.label_at(task)).cloned());
            // If the plan has ended and been dropped meanwhile, this drops its closures.
            unwind::as_task(|| drop(graph));
        }
        labels
    }
}
