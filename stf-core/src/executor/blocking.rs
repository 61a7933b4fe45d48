//! Threads for tasks that are declared blocking, and for fetching the data of others from GPUs, so
//! that neither holds up a worker.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{Pool, Runnable, Running, Worker};
use crate::sync::Mutex;

/// Further blocking tasks wait for one of these to finish.
const MAX_THREADS: usize = 512;

#[derive(Default)]
pub(super) struct Blocking(Mutex<State>);

#[derive(Default)]
struct State {
    /// For each thread, the address of its task.
    threads: Vec<usize>,
    started: u64,
    queue: VecDeque<Runnable>,
}

impl State {
    fn start(&mut self, node: Runnable) {
        self.threads.push(node.address());
        self.started += 1;
    }
}

impl Blocking {
    pub fn running(&self) -> Running {
        let State { threads, started, .. } = &*self.0.lock();
        let tasks = threads.iter().copied().collect();
        Running { tasks, started: *started, blocking_threads: threads.len() }
    }

    pub fn is_busy(&self) -> bool {
        !self.0.lock().threads.is_empty()
    }

    pub fn run(&self, pool: &Arc<Pool>, node: Runnable) {
        let mut state = self.0.lock();
        if state.threads.len() < MAX_THREADS {
            let serve = move |pool: &Arc<Pool>| pool.blocking.serve(pool, node);
            if pool.spawn("stf-blocking".to_owned(), serve).is_ok() {
                return state.start(node);
            }
        }
        if !state.threads.is_empty() {
            return state.queue.push_back(node);
        }
        // The system has no thread to give, and a worker is better than never.
        pool.ready.push(node, 0);
        pool.announce_work();
    }

    fn serve(&self, pool: &Arc<Pool>, first: Runnable) {
        let mut worker = Worker::without_index(pool);
        let mut next = Some(first);
        while let Some(node) = next {
            if node.is_blocking() {
                // The workers have been pinned in the same way, so this does not fail.
                pool.domains.iter().for_each(|domains| _ = domains.pin(node.affinity()));
                worker.run_alone(node);
            } else {
                // SAFETY: the task is ready.
                unsafe { node.prefetch() };
                pool.schedule(node, 0);
            }
            let mut state = self.0.lock();
            let own = state.threads.iter().position(|&task| task == node.address());
            state.threads.swap_remove(own.expect("it was listed when it started"));
            next = state.queue.pop_front().inspect(|&next| state.start(next));
        }
    }
}
