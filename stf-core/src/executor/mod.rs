//! The workers, and how ready tasks reach them.
//!
//! A pool has one *worker index* for each thread that may compute. Indices from 1 up belong to worker
//! threads. Worker index 0 is for a submitter that waits, and for the reserve thread when none does.

mod blocking;
mod caches;
mod commute;
mod domains;
mod failures;
mod graph;
mod holds;
mod idle;
mod node;
mod pace;
mod payload;
mod ready;
mod record;
mod reserve;
mod runnable;
mod running;
mod signal;
mod topology;
mod waits;
mod worker_loop;
mod workers;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Wake, Waker};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use self::blocking::Blocking;
pub(crate) use self::caches::Caches;
use self::commute::CommuteLocks;
pub(crate) use self::domains::{Affinity, Domains};
pub(crate) use self::failures::Failures;
pub(crate) use self::graph::{ExecutableGraph, LOOKAHEAD, Stages};
use self::holds::Holds;
use self::idle::Idle;
use self::node::NodeRef;
pub(crate) use self::node::{Node, SharedNode};
use self::pace::Paces;
use self::ready::Ready;
pub(crate) use self::record::{Options, Preparation, Record, fail, prepare};
use self::reserve::Reserve;
use self::runnable::Runnable;
pub(crate) use self::running::Running;
use self::running::WorkerStatus;
pub(crate) use self::signal::Signal;
pub(crate) use self::topology::Topology;
use self::waits::Waits;
pub(crate) use self::waits::{Awaited, Wait, Waiting};
use self::worker_loop::{WhenIdle, Worker};
use self::workers::Board;
pub(crate) use self::workers::Workers;
use crate::comm::Endpoint;
use crate::error::{Result, bail};
use crate::sync::{AtomicBool, Mutex, Ordering, STACK_BYTES, Spin, nap, thread};
use crate::timeline::{Journal, Meter};

/// How long a thread looks for work, or for what it waits for, before it sleeps.
const SPIN: Duration = Duration::from_micros(60);

/// How a pool is manned.
#[derive(Default)]
pub(crate) struct PoolConfig {
    pub workers: usize,
    /// Whether a submitter that waits computes in place of one of the workers.
    pub helping: bool,
    /// No submitter helps with these, since it is not pinned.
    pub domains: Option<Domains>,
    pub patience: Duration,
}

pub(crate) struct Pool {
    pub failures: CachePadded<Failures>,
    pub workers: usize,
    pub journal: Option<Arc<Journal>>,
    pub is_checking: bool,
    /// Whether it is for a dry run, whose data has no memory.
    is_dry: bool,
    pub patience: Duration,
    pub holds: Holds,
    pub waits: CachePadded<Waits>,
    pub domains: Option<Domains>,
    /// Workers that look for work serve it, which saves waking two threads for each message.
    pub endpoint: OnceLock<Arc<Endpoint>>,
    ready: Ready,
    board: Board,
    paces: Paces,
    idle: Idle,
    reserve: Reserve,
    blocking: Blocking,
    commute_locks: CommuteLocks,
    /// One for each worker.
    statuses: Box<[CachePadded<WorkerStatus>]>,
    /// Those of the plans that have run.
    graphs: Mutex<Vec<Weak<ExecutableGraph>>>,
    /// By the address of the task, whose record has no room for it.
    meters: Mutex<HashMap<usize, Meter>>,
    stopping: AtomicBool,
    threads: Mutex<Vec<thread::JoinHandle<()>>>,
}

impl Pool {
    fn new(
        PoolConfig { workers, helping, domains, patience }: PoolConfig,
        journal: Option<Arc<Journal>>,
        check: Option<u64>,
    ) -> Arc<Self> {
        Arc::new(Self {
            failures: CachePadded::default(),
            workers,
            journal,
            is_checking: check.is_some(),
            is_dry: false,
            patience,
            holds: Holds::default(),
            waits: CachePadded::default(),
            ready: Ready::new(workers, domains.as_ref().map_or(0, Domains::count), check),
            domains,
            endpoint: OnceLock::new(),
            board: Board::new(workers),
            paces: Paces::new(),
            idle: Idle::default(),
            reserve: Reserve::new(helping),
            blocking: Blocking::default(),
            commute_locks: CommuteLocks::default(),
            statuses: (0..workers).map(|_| CachePadded::default()).collect(),
            graphs: Mutex::default(),
            meters: Mutex::default(),
            stopping: AtomicBool::new(false),
            threads: Mutex::default(),
        })
    }

    /// For a dry run, which submits nothing.
    pub fn without_threads(workers: usize) -> Arc<Self> {
        let mut pool = Self::new(PoolConfig { workers, ..PoolConfig::default() }, None, None);
        Arc::get_mut(&mut pool).expect("it has just been made").is_dry = true;
        pool
    }

    /// With a `check` seed, the pool is in check mode.
    pub fn start(
        config: PoolConfig,
        journal: Option<Arc<Journal>>,
        check: Option<u64>,
    ) -> Result<Arc<Self>> {
        let (workers, helping) = (config.workers, config.helping && config.domains.is_none());
        let pool = Self::new(PoolConfig { helping, ..config }, journal, check);
        let (pinned, outcomes) = std::sync::mpsc::channel();
        for index in 0..workers {
            let (is_reserve, pinned) = (helping && index == 0, pinned.clone());
            let spawned = pool.spawn(format!("stf-worker-{index}"), move |pool| {
                pool.domains.iter().for_each(|domains| _ = pinned.send(domains.pin_worker(index)));
                if is_reserve {
                    pool.reserve.serve(pool);
                } else {
                    Worker::new(pool, index).work(WhenIdle::Sleep, || pool.is_stopping());
                }
            });
            match spawned {
                Ok(handle) => {
                    if is_reserve {
                        pool.reserve.set_thread(handle.thread().clone());
                    }
                    pool.threads.lock().push(handle);
                }
                Err(error) => {
                    pool.stop();
                    bail!(Resources, "cannot start worker {} of {workers}: {error}", index + 1);
                }
            }
        }
        let mut outcomes = outcomes.iter().take(if pool.domains.is_some() { workers } else { 0 });
        outcomes.try_for_each(|pinned| pinned).inspect_err(|_| pool.stop())?;
        Ok(pool)
    }

    /// Ends the threads. Every task has finished.
    pub fn stop(&self) {
        self.stopping.store(true, Ordering::SeqCst);
        let threads = std::mem::take(&mut *self.threads.lock());
        threads.iter().for_each(|handle| handle.thread().unpark());
        for handle in threads {
            // Tasks cannot unwind a worker, so an error here would have been printed as a panic.
            let _ = handle.join();
        }
    }

    /// For a task that is loaded, and not submitted yet.
    #[cold]
    pub fn measure(&self, task: &mut Record, meter: &Meter) {
        task.set_measured();
        self.meters.lock().insert(std::ptr::from_ref(task).addr(), meter.clone());
    }

    /// Runs `node` once the tasks that it was told to follow, `edges` of them, have finished.
    ///
    /// # Safety
    ///
    /// The node is loaded, is submitted once, and stays alive until it is vacant. Calls do not
    /// overlap.
    #[inline]
    pub unsafe fn submit(self: &Arc<Self>, node: &Node, edges: usize) {
        self.reserve.count_submission();
        if node.seal(edges) {
            self.schedule(NodeRef::new(node).into(), 0);
        }
    }

    /// Takes away an edge that no task stands for.
    ///
    /// # Safety
    ///
    /// The node was submitted with such an edge, and this is called once.
    pub unsafe fn let_go(self: &Arc<Self>, node: &Node) {
        // SAFETY: the caller's contract.
        unsafe { self.let_go_of(NodeRef::new(node).into()) }
    }

    unsafe fn let_go_of(self: &Arc<Self>, task: Runnable) {
        if task.count_down() {
            self.schedule(task, 0);
            if self.reserve.is_zero_free() {
                self.expect_no_help();
            }
        }
    }

    /// Those whose workers may work on a task.
    #[inline]
    pub fn indices(&self, affinity: Affinity) -> Range<usize> {
        self.domains.as_ref().map_or(0..self.workers, |domains| domains.indices(affinity))
    }

    /// Like `submit`, but returns whether the task is ready. The caller must then `run_here`.
    ///
    /// # Safety
    ///
    /// As for `submit`.
    pub unsafe fn submit_unless_ready(&self, node: &Node, edges: usize) -> bool {
        node.seal(edges)
    }

    /// # Safety
    ///
    /// The task was ready when submitted, uses no workers, and is run only this once.
    pub unsafe fn run_here(self: &Arc<Self>, node: &Node) {
        Worker::without_index(self).run_alone(NodeRef::new(node).into());
    }

    /// For a dry run, which shares no work.
    pub fn workers(self: &Arc<Self>) -> Workers<'_> {
        Workers { pool: self, index: 0, affinity: Affinity::default() }
    }

    /// Blocks until `node` has finished, and computes meanwhile if index 0 is free.
    #[inline]
    pub fn wait(self: &Arc<Self>, node: &SharedNode) {
        self.wait_for(node, false);
    }

    /// Like `wait`, for each of `nodes`, which are oldest first.
    pub fn wait_all(self: &Arc<Self>, nodes: &[SharedNode]) {
        // By the time the newest has finished, most others have too.
        nodes.iter().rev().for_each(|node| self.wait_for(node, true));
    }

    fn wait_for(self: &Arc<Self>, node: &SharedNode, is_one_of_all: bool) {
        let finished = || node.is_finished();
        if finished() {
            return;
        }
        let list = || self.begin_wait(Awaited::task(node.clone(), is_one_of_all));
        let mut listed = None;
        if !self.holds.is_empty() {
            match self.endpoint.get() {
                None => self.holds.release_through(node),
                Some(_) => self.holds.release_own(),
            }
            listed = Some(list());
            self.holds.release_in_cycle(node, &self.waits);
        }
        let mut prepare_to_sleep = || {
            listed.get_or_insert_with(list);
            node.wake_when_finished(&Waker::from(Arc::new(Unpark(thread::current()))));
        };
        let helped = self.reserve.as_worker_zero(self, finished, |worker| {
            self.waits.as_helper(node, is_one_of_all, || worker.work(WhenIdle::Leave, finished));
            if !finished() {
                prepare_to_sleep();
                worker.work(WhenIdle::Sleep, finished);
            }
        });
        if !helped && !finished() {
            prepare_to_sleep();
            while !finished() {
                thread::park();
            }
        }
    }

    /// For a submitter that is too far ahead: lets about `tasks` tasks run, on this thread if
    /// index 0 is free. It returns early when none is ready.
    pub fn catch_up(self: &Arc<Self>, tasks: usize) {
        let helped = self.reserve.as_worker_zero(self, || false, |worker| worker.work_off(tasks));
        if !helped {
            nap(SPIN);
        }
    }

    /// For a waiter that does not help.
    pub fn expect_no_help(&self) {
        self.reserve.summon();
    }

    /// Whether tasks are stuck behind blocking or held ones, which may be waiting for the submitter.
    pub fn is_only_blocking(&self) -> bool {
        let resting = self.idle.count() + usize::from(self.reserve.is_zero_free());
        resting >= self.workers
            && (self.blocking.is_busy() || !self.holds.is_empty())
            && !self.has_work()
    }

    fn spawn(
        self: &Arc<Self>,
        name: String,
        run: impl FnOnce(&Arc<Self>) + Send + 'static,
    ) -> std::io::Result<thread::JoinHandle<()>> {
        let pool = Arc::clone(self);
        thread::Builder::new().name(name).stack_size(STACK_BYTES).spawn(move || run(&pool))
    }

    #[inline]
    fn schedule(self: &Arc<Self>, node: Runnable, index: usize) {
        if node.is_blocking() {
            self.blocking.run(self, node);
        } else if let Some(domain) = node.affinity().first() {
            self.ready.push_bound(node, domain);
            self.idle.wake_one(self.indices(Affinity::to(&(domain..domain + 1))));
        } else {
            self.ready.push(node, index);
            self.announce_work();
        }
    }

    /// Makes sure that some thread will look for work; see the note in `idle.rs`.
    #[inline]
    fn announce_work(&self) {
        if self.has_sleepers() && !self.idle.has_searchers() && !self.idle.wake_one(0..self.workers)
        {
            self.reserve.rouse();
        }
    }

    #[inline]
    fn has_sleepers(&self) -> bool {
        self.idle.has_sleepers() || self.reserve.is_dormant()
    }

    fn has_work(&self) -> bool {
        self.board.has_open_job() || !self.ready.is_empty()
    }

    fn has_work_for(&self, index: usize) -> bool {
        let has_bound = |domains: &Domains| self.ready.has_bound(domains.of_worker(index));
        self.board.has_job_for(index)
            || !self.ready.is_empty()
            || self.domains.iter().any(has_bound)
    }

    fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::SeqCst)
    }
}

/// Spins for a short while, and tells whether `condition` came true.
fn spin_until(mut condition: impl FnMut() -> bool) -> bool {
    if condition() {
        return true;
    }
    let spin = Spin::start();
    while spin.within(SPIN) {
        if condition() {
            return true;
        }
    }
    false
}

struct Unpark(thread::Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
